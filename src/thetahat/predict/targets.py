"""An expression that is to be predicted on new rows: its graph, the functions of a response in it, and its range."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import (
    GATHER,
    PARAMETER,
    Expr,
    Primitive,
    column,
    column_names,
    constant,
    declare,
    substitute,
    walk,
)
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.binding import AVERAGE
from thetahat.language.model import Model
from thetahat.language.statements import CONSTANTS
from thetahat.language.summaries import RESPONSE, ResponseSummary, SummaryFunction
from thetahat.language.syntax import parse
from thetahat.numerics.arrays import Array
from thetahat.predict.links import fixed_ends

#: The column that holds each row's value of `at`.
AT = "#at"

#: The identity. It keeps a function of a response from being merged into the expression around it.
_marked = declare(Primitive("marked", np.positive, lambda out, x: (1,)))
#: Operations that are monotone in each argument, so that their extremes are at the corners of the arguments' ranges.
_MONOTONE = (
    *(ops.add, ops.subtract, ops.multiply, ops.negative, ops.minimum, ops.maximum, ops.less, ops.less_equal),
    *(ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt, ops.expit, ops.ndtr),
)
_Limits = tuple[Array | float, Array | float]
_ANYTHING = -math.inf, math.inf


def name_of_at(model: Model) -> str:
    """What an expression calls the values of `at`. The model's own names keep their meaning."""
    name = "at"
    while name in model.names or name in model.columns or name in model.headers:
        name += "_"
    return name


def summary_text(model: Model, which: int, function: str, cause: bool = False) -> str:
    """The call of a function such as survival on a response, at `at`. With `cause`, it names that factor's event."""
    factor = model.observations[which]
    response = factor.label
    if response in model.headers and (not response.isidentifier() or response in CONSTANTS):
        response = f"`{response}`"
    arguments = [response] if SummaryFunction(function).is_moment else [response, name_of_at(model)]
    if cause:
        arguments.append(factor.event_label)
    return f"{function}({', '.join(arguments)})"


def takes_average(model: Model, text: str) -> bool:
    """Whether a text takes a mean over the fitted rows. Those rows have no column for `at`."""
    return AVERAGE not in model.functions and any(node.calls(AVERAGE) for each in parse(text) for node in each.walk())


class PredictedExpression:
    """A text in the model's names, as graphs in the user's parameters. `rows` are those of an average(...).

    `at` is a column, unless it is given one value.
    """

    def __init__(self, model: Model, text: str, rows: Rows | None = None, at: float | None = None) -> None:
        self.model = model
        self.text = text
        self._fitted = rows
        self._at = at
        #: The nodes of `outer` that are functions of a response.
        self.summaries: dict[Expr, ResponseSummary] = {}
        self.outer = model.summarised(
            text, {name_of_at(model): column(AT) if at is None else constant(at)}, self._mark, rows
        )
        reached = set(walk([self.outer], stop=self.summaries))
        self.summaries = {node: summary for node, summary in self.summaries.items() if node in reached}
        #: Its value given the parameters and any latents.
        self.expr = model.with_scans(substitute([self.outer], {node: node.args[0] for node in self.summaries})[0])

        if self.has_latents and takes_average(model, text):
            raise ModelError(f"{text} averages a latent over the rows, which predict cannot do. Use fit.means.")

    def _mark(self, summary: ResponseSummary) -> Expr:
        node = _marked(summary.expr)
        if node.op is _marked:
            self.summaries[node] = summary
        return node

    @property
    def uses_at(self) -> bool:
        """Whether it depends on `at`."""
        return AT in column_names([self.expr])

    @property
    def has_latents(self) -> bool:
        """Whether it depends on a latent."""
        return not self.model.latents.keys().isdisjoint(names_in(self.expr))

    def check_at(self, at: Array | None) -> None:
        """Refuse values that it does not use or cannot take, and their absence where it needs them."""
        name = name_of_at(self.model)
        if at is None and self.uses_at:
            raise ModelError(f"{self.text} needs the values of {name}. Give them, as in at=[1, 2, 5].")
        if at is not None and not self.uses_at:
            raise ModelError(f"{self.text} does not depend on {name}. Use it, as in mean(min(t, {name})), or drop at.")
        if at is None:
            return
        for summary in self.summaries.values():
            is_probability = summary.function is SummaryFunction.QUANTILE and summary.argument is column(AT)
            if is_probability and len(outside := at[(at < 0) | (at > 1)]):
                raise ModelError(f"A quantile's probability lies between 0 and 1, not at {outside[0]:g}.")

    def limits(self, rows: Rows) -> tuple[Array, Array]:
        """Values that it cannot leave on each row, by interval arithmetic."""
        (call,) = parse(self.text)
        if call.calls(AVERAGE) and takes_average(self.model, self.text) and self._fitted is not None:
            inner = PredictedExpression(self.model, str(call.children[0]), self._fitted, self._at)
            lows, highs = inner.limits(self._fitted)
            return np.full(rows.size, lows.min()), np.full(rows.size, highs.max())
        known = {node: self._summary_limits(summary, rows) for node, summary in self.summaries.items()}
        low, high = self._limits(self.outer, known, rows)
        return np.broadcast_to(low, rows.size), np.broadcast_to(high, rows.size)

    def _summary_limits(self, summary: ResponseSummary, rows: Rows) -> _Limits:
        if summary.function in (SummaryFunction.HAZARD, SummaryFunction.SD):
            return 0.0, 1.0 if summary.function is SummaryFunction.HAZARD and summary.first.discrete else math.inf
        if summary.function is SummaryFunction.QUANTILE:
            return fixed_ends(summary.distribution, rows)
        if summary.function is SummaryFunction.MEAN:
            return self._limits(summary.argument, {RESPONSE: fixed_ends(summary.distribution, rows)}, rows)
        return 0.0, 1.0

    @np.errstate(all="ignore")
    def _limits(self, expr: Expr, known: dict[Expr, _Limits], rows: Rows) -> _Limits:
        found = dict(known)
        for node in walk([expr], stop=known):
            if node in known:
                continue
            if not node.has_parameters:
                found[node] = (on_rows(node, rows),) * 2
            elif node.op in (PARAMETER, GATHER) and node.name in self.model.parameters:
                unknown = self.model.parameters[node.name]
                found[node] = unknown.low.min(), unknown.high.max()
            elif node.op in _MONOTONE or (node.op is ops.divide and np.all(found[node.args[1]][0] >= 0)):
                found[node] = _corners(node.op, [found[arg] for arg in node.args])
            else:
                found[node] = _ANYTHING
        return found[expr]


def _corners(op: Primitive, arguments: list[_Limits]) -> _Limits:
    """The extremes of a monotone operation. The other corners span one that is undefined, such as 0/0."""
    if op in (ops.log, ops.sqrt, ops.log1p):
        arguments = [(np.maximum(arguments[0][0], -1.0 if op is ops.log1p else 0.0), arguments[0][1])]
    corners = np.broadcast_arrays(*(op.function(*map(np.asarray, corner)) for corner in product(*arguments)))
    low, high = np.fmin.reduce(corners), np.fmax.reduce(corners)
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
