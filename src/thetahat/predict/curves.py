"""`predict(new, of=..., at=...)`: a long frame of an expression on each new row, at each of some values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.engine.opaque import isolating_failed_rows, needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.competing import causes_of
from thetahat.language.model import Model
from thetahat.language.new_rows import aligned, choose_response
from thetahat.language.summaries import SUMMARIES, SummaryFunction
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.predict.driver import Predictor, read_rows
from thetahat.predict.targets import AT, PredictedExpression, name_of_at, summary_text, takes_average
from thetahat.tables.data import Data, codes_of
from thetahat.tables.output import indexed_like

COLUMNS = ("estimate", "se", "low", "high")


def predict_expression(
    predictor: Predictor, new: object, level: float, response: str | None, of: object, at: object
) -> Any:
    """The frame. Its rows run through `at`, then through any causes, then through the rows of `new`."""
    check_level(level)
    likelihood, fitted = predictor.likelihood, predictor.fitted
    model = likelihood.model
    points = _points(at)
    texts = _texts(model, of, response)
    at_each_point = points is not None and takes_average(model, str(of))
    if points is not None and at_each_point:
        targets = [PredictedExpression(model, str(of), fitted.rows, point) for point in points]
    else:
        targets = [PredictedExpression(model, text, fitted.rows) for text in texts.values()]
        for target in targets:
            target.check_at(points)
    exprs = [target.expr for target in targets]
    used = set(column_names(exprs)) - {AT}
    data = read_rows(likelihood, fitted, {} if new is None and not used else new, exprs, "predict")

    grids = [_on_grid(predictor, target, data.rows, None if at_each_point else points, level) for target in targets]
    values = np.stack(grids, axis=2 if at_each_point else 1)
    values = np.moveaxis(aligned(data, fitted, values), -1, 1)
    size, _, count = values.shape[1:]
    columns: dict[str, Any] = {}
    if "" not in texts:
        columns["event"] = np.tile(np.repeat(list(texts), count), size)
    if points is not None:
        columns[name_of_at(model)] = np.tile(points, size * len(texts))
    columns |= dict(zip(COLUMNS, values.reshape(len(COLUMNS), -1), strict=True))
    given = {
        f"{name}_" if name in columns else name: np.repeat(cells, len(texts) * count)
        for name, cells in _covariates(model, data, fitted, used).items()
    }
    return indexed_like(data.table.frame(given | columns), new)


def _points(at: object) -> Array | None:
    if at is None:
        return None
    try:
        points = np.atleast_1d(np.asarray(at, dtype=float))
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 1 or not len(points) or np.isnan(points).any():
        raise ModelError(f"at is a number or a list of numbers, such as [1, 2, 5], not {at!r:.60}.")
    return points


def _texts(model: Model, of: object, response: str | None) -> dict[str, str]:
    """The expressions, by the event that each is about if there are several. A function's name stands for its call."""
    if not isinstance(of, str):
        got = "is missing" if of is None else f"is a {type(of).__name__}"
        raise ModelError(f'of is the text of what to predict, such as "survival" or "mean(min(t, at))", but {got}.')
    name = of.strip()
    if name not in SUMMARIES or name in model.names or name in model.columns:
        if response is not None:
            raise ModelError(
                f'response goes with a function\'s name alone, such as of="survival". {name} names its own.'
            )
        return {"": of}
    which = choose_response(model, response, events=True)
    causes = causes_of(model.observations, which)
    names_cause = response is not None and model.observations[which].has_event(response)
    if name == SummaryFunction.INCIDENCE and len(causes) > 1 and not names_cause:
        return {model.observations[at].event_label: summary_text(model, at, name, cause=True) for at in causes}
    return {"": summary_text(model, which, name, names_cause and len(causes) > 1)}


def _on_grid(
    predictor: Predictor, target: PredictedExpression, rows: Rows, points: Array | None, level: float
) -> Array:
    """The `COLUMNS` at each point on each row: shape (4, points, rows)."""
    count = 1 if points is None else len(points)
    if not rows.size:
        return np.empty((len(COLUMNS), count, 0))
    grids: Sequence[Rows]
    if points is None:
        grids = [rows]
    elif needs_all_rows([target.expr]):
        grids = [Rows(rows.size, {**rows.columns, AT: np.full(rows.size, point)}) for point in points]
    else:
        repeated = rows.take(np.tile(np.arange(rows.size), count))
        grids = [Rows(repeated.size, {**repeated.columns, AT: np.repeat(points, rows.size)})]
    with isolating_failed_rows():
        values = np.hstack([predictor.expression_bands(target, grid, level) for grid in grids])
    return values.reshape(len(COLUMNS), count, rows.size)


def _covariates(model: Model, data: Data, fitted: Data, used: set[str]) -> dict[str, Any]:
    """The columns that the expression reads, by which a reader tells the rows of a long frame apart."""
    found: dict[str, Any] = {}
    present = {name.casefold() for name in data.table.names}
    for header in model.headers:
        if codes_of(header) in data.rows.columns and codes_of(header) in used:
            if header.casefold() in present or data.table.unnamed:
                codes = np.nan_to_num(aligned(data, fitted, data.rows.columns[codes_of(header)]), nan=-1)
                found[header] = np.array([*data.levels[header], None], dtype=object)[codes.astype(np.intp)]
        elif header in used:
            found[header] = aligned(data, fitted, data.rows.columns[header])
    return found
