"""A density given by any non-negative expression, normalised numerically."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from thetahat.engine import ops
from thetahat.engine.cumulative import log_cumulative
from thetahat.engine.graph import Expr, substitute
from thetahat.engine.implicit import Integral, compute, dependents, free_parts, variable
from thetahat.engine.ops import where
from thetahat.engine.special.stable import greater, is_non_negative, lesser, ln
from thetahat.errors import ModelError
from thetahat.families.base import REAL, Argument, Sample, Support
from thetahat.families.combinators.call import Call, Combinator, Named, Positional
from thetahat.families.combinators.truncated import guess_limits, limit_arguments
from thetahat.families.derived import INF, MINUS_INF, Derived, is_constant
from thetahat.families.member import interior
from thetahat.families.summary import SampleSummary
from thetahat.numerics.arrays import Array

_Y = variable()
_MOST_SIGNS = 3  # factors for which a guess tries both signs


class Density(Derived):
    """Proportional to an expression of y between two limits. It is NaN if the expression is negative anywhere there."""

    name = "density"
    discrete = False
    reliable = False

    def __init__(self, height: Expr, low: Expr, high: Expr) -> None:
        self.height, self.low, self.high = height, low, high
        self.parts = free_parts([height], [_Y])

    def _integral(self, low: Expr = MINUS_INF, high: Expr = INF) -> Integral:
        return Integral(ln(self.height), _Y, greater(low, self.low), lesser(high, self.high))

    def log_area(self) -> Expr:
        """The log of the area under the expression: NaN if more than a rounding error's worth is below the axis."""
        area = self._integral().log_total()
        if is_non_negative(self.height):
            return area
        below = Integral(where(self.height < 0, ops.log(-self.height), MINUS_INF), _Y, self.low, self.high)
        return where(below.log_total() > area - 25, math.nan, area)

    def arguments(self) -> list[Argument]:
        terms = [Argument(part, REAL, "a term of density's expression") for part in self.parts]
        return terms + limit_arguments(self.name, self.low, self.high)

    def map(self, change: Callable[[Expr], Expr]) -> Density:
        (height,) = substitute([self.height], {part: change(part) for part in self.parts})
        return Density(height, change(self.low), change(self.high))

    def support(self) -> Support:
        return Support(self.low, self.high, self.low is not MINUS_INF, self.high is not INF)

    def logpdf_inside(self, y: Expr) -> Expr:
        return substitute([ln(self.height)], {_Y: y})[0] - self.log_area()

    def logcdf(self, y: Expr) -> Expr:
        return self.log_between(MINUS_INF, y)

    def logsf(self, y: Expr) -> Expr:
        return self.log_between(y, INF)

    def log_between(self, low: Expr, high: Expr) -> Expr:
        g = ln(self.height)
        g = where(ops.equal(g, g), g, MINUS_INF)  # an overflow far out in a tail; `log_area` finds any real fault
        log_part = log_cumulative(g, _Y, greater(low, self.low), lesser(high, self.high))
        share = lesser(log_part - self.log_area(), 0)
        empty = lesser(high, self.high) <= greater(low, self.low)
        return where(empty, MINUS_INF, where((low <= self.low) * (self.high <= high), 0, share))

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        return self._integral().average(_Y)

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        return self._integral().draw(evaluate, rng)

    def draw_between(self, low: Expr, high: Expr, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        return self._integral(low, high).draw(evaluate, rng)

    def linked_argument(self, sample: Sample) -> None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """Each unknown term gets the size of what it meets, and the factors among them their best signs."""
        limits = guess_limits(self.low, self.high, sample, rng)
        known = {str(i): x for i, part in enumerate(self.parts) if (x := sample.known(part)) is not None}
        with np.errstate(all="ignore"):
            summary = SampleSummary(sample.values, sample.weights, known, rng)
            values = {self.parts[int(i)]: summary.median(x) for i, x in summary.known.items()}
            factors = []
            for node in dependents([self.height], [_Y]):
                for part in [arg for arg in node.args if arg in self.parts and arg not in values]:
                    others = [arg for arg in node.args if arg is not part]
                    met = compute(others[:1], values | {_Y: summary.y})[0] if len(others) == 1 else 1.0
                    weighs_exponential = any(arg.op is ops.exp for arg in others)
                    values[part] = float(interior(REAL, _size(summary, node, met, weighs_exponential)))
                    if node.op in (ops.multiply, ops.divide, ops.power):
                        factors.append(part)
            ends = {
                end: np.nanmax(x, initial=-np.inf)
                for end in (self.low, self.high)
                if (x := sample.known(end)) is not None
            }
            self._choose_signs(summary, factors[:_MOST_SIGNS], values, ends | dict(limits))
        return [(part, values.get(part, 1.0)) for i, part in enumerate(self.parts) if str(i) not in known] + limits

    def _choose_signs(
        self, summary: SampleSummary, factors: list[Expr], values: dict[Expr, float], ends: dict[Expr, float]
    ) -> None:
        if not factors:
            return
        signs = np.array(list(itertools.product((1, -1) if summary.rng else (1, -1, 5, -5), repeat=len(factors))))
        trials = {part: values[part] * signs[:, i, None] for i, part in enumerate(factors)}
        leaves = {part: variable() for part in self.parts}
        low, high = variable(), variable()
        logpdf = Density(substitute([self.height], leaves)[0], low, high).logpdf_inside(_Y)
        given = {leaves[part]: np.asarray(x) for part, x in (values | trials).items()}
        given |= {
            _Y: summary.y,
            low: np.asarray(min(ends[self.low], summary.y.min())),
            high: np.asarray(ends[self.high]),
        }
        scores = (compute([logpdf], given)[0] * summary.weights).sum(axis=-1)
        best = np.argmax(np.where(np.isfinite(scores), scores, -np.inf))
        values.update({part: float(trials[part][best, 0]) for part in factors})


def _size(summary: SampleSummary, node: Expr, met: Array | float, weighs_exponential: bool) -> float:
    """A value for the part that suits the values that it meets in the node."""
    if node.op is ops.multiply:
        return summary.choose(0.5, 0.05, 0.95) if weighs_exponential else summary.vary(0.5 / summary.size(met))
    if node.op is ops.add or node.op is ops.divide:
        return summary.vary(summary.size(met))
    if node.op is ops.power:
        return summary.vary(1.5)
    return summary.locate(met)


def _build(args: Positional, named: Named, response: Expr) -> Density:
    call = Call(DENSITY.signature, args, named)
    height, low, high = call.expression("expr"), call.expression("low"), call.expression("high")
    if dependents([low, high], [response]):
        raise call.error("density's limits cannot depend on the response.")
    if any(not node.op.rowwise for node in dependents([height], [response])):
        raise ModelError(
            "density cannot integrate a Python function that is not traced. "
            "Write it with NumPy's elementwise functions, or in the model text."
        )
    built = Density(substitute([height], {response: _Y})[0], low, high)
    if not built.parts and is_constant(low) and is_constant(high) and low.number < high.number:
        total = built.log_area().number
        if not np.isfinite(total):
            fault = "is negative in places" if np.isnan(total) else "has an infinite area" if total > 0 else "is 0"
            raise ModelError(f"density's expression {fault} between its limits. Change it, or narrow them.")
    return built


DENSITY = Combinator(
    "density", "density(expr, low, high)", "any non-negative expression of the response, normalised", _build
)
