"""`thetahat predict`."""

import warnings
from dataclasses import replace
from json import dumps
from typing import Any

from thetahat.cli.common import DataPath, Limits, Switch, say, tell
from thetahat.cli.outputs import with_blank_rows, write_csv
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import DataError, FitWarning, ModelError
from thetahat.language.new_rows import only_latents
from thetahat.plain import plain
from thetahat.report.files import load
from thetahat.tables import Table


def predict(
    fit: str,
    data: DataPath,
    /,
    *,
    level: float | None = None,
    response: str | None = None,
    of: str | None = None,
    at: Limits = None,
    population: Switch = False,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Predict new rows from a saved fit, as CSV with one row for each.

    Args:
        fit: A file that --save wrote.
        data: The new rows: a CSV, TSV, Excel or Parquet file, or - for standard input.
        level: The probability of the bands. The default is 0.95.
        response: Which response to predict, if the model has several.
        of: What to predict in place of the mean: survival, hazard, incidence, quantile, or any expression.
        at: Times or probabilities for --of, between commas. Each new row then gives one row for each.
        population: Ignore the columns that group latents, and predict for a new group. So do rows that lack them.
        json: Print JSON: each column as a list, then findings and ok.
    """
    saved = load(fit)
    if not hasattr(saved, "predict"):
        raise DataError(f"{fit} holds a {type(saved).__name__}, which makes no predictions.")
    given = {"level": level, "response": response, "of": of, "at": None if at is None else _numbers(at)}
    options = {name: value for name, value in given.items() if value is not None}
    new = reading.table(data)
    if population:
        new = _without_groups(saved, new)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        frame = saved.predict(new, **options)
        if len(frame) == new.size:  # the output can then be pasted beside the input
            frame = with_blank_rows(frame, new.blank_rows)
    if json:
        columns = frame.to_dict(as_series=False)
        say(dumps(plain(columns | {"findings": saved.findings, "ok": saved.ok}), allow_nan=False))
    else:
        write_csv(frame)
    tell([*new.notes, *new.doubts, *dict.fromkeys(str(warning.message) for warning in caught)])
    return 0 if saved.ok else 3


def _numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in text.split(",")]
    except ValueError:
        raise ModelError(f"--at takes numbers between commas, such as 1,2,5, not {text!r}.") from None


def _without_groups(saved: Any, new: Table) -> Table:
    """The table without the columns that only group the latents of a saved fit or posterior."""
    holder = getattr(saved, "optimum", saved)
    model = holder.likelihood.model if hasattr(holder, "likelihood") else None
    groupings = {header.casefold() for header in model.label_columns if only_latents(model, header)} if model else set()
    if not groupings:
        raise DataError("--population is for a model with groups, such as (1 | subject), and this one has none.")
    kept = [at for at, name in enumerate(new.names) if name.casefold() not in groupings]
    return replace(new, names=tuple(new.names[at] for at in kept), columns=[new.columns[at] for at in kept])
