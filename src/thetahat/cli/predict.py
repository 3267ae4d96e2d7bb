"""`thetahat predict`."""

import warnings
from json import dumps

from thetahat.cli.common import DataPath, Switch, say, tell
from thetahat.cli.outputs import with_blank_rows, write_csv
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import DataError, FitWarning
from thetahat.plain import plain
from thetahat.report.files import load


def predict(
    fit: str,
    data: DataPath,
    /,
    *,
    level: float | None = None,
    response: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Predict new rows from a saved fit, as CSV with one row for each.

    Args:
        fit: A file that --save wrote.
        data: The new rows: a CSV, TSV, Excel or Parquet file, or - for standard input.
        level: The probability of the bands. The default is 0.95.
        response: Which response to predict, if the model has several.
        json: Print JSON: each column as a list, then findings and ok.
    """
    saved = load(fit)
    if not hasattr(saved, "predict"):
        raise DataError(f"{fit} holds a {type(saved).__name__}, which makes no predictions.")
    options = {name: value for name, value in (("level", level), ("response", response)) if value is not None}
    new = reading.table(data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        frame = with_blank_rows(saved.predict(new, **options), new.blank_rows)
    if json:
        columns = frame.to_dict(as_series=False)
        say(dumps(plain(columns | {"findings": saved.findings, "ok": saved.ok}), allow_nan=False))
    else:
        write_csv(frame)
    tell([*new.notes, *new.doubts, *dict.fromkeys(str(warning.message) for warning in caught)])
    return 0 if saved.ok else 3
