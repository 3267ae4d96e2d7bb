"""What follows for any distribution from its density and its two tails."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, Operand, constant, lift
from thetahat.engine.implicit import Integral, compute, free_parts, frozen, root, variable, whole_root
from thetahat.engine.ops import (
    equal,
    exp,
    floor,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    times,
    where,
)
from thetahat.engine.special.stable import (
    greater,
    lesser,
)
from thetahat.families.base import Distribution, Support
from thetahat.families.traits import (
    Standardised,
)
from thetahat.numerics.arrays import Array

INF, MINUS_INF = constant(math.inf), constant(-math.inf)
LOG_HALF = math.log(0.5)

_UNIFORM = variable()


def is_finite(x: Expr) -> Expr:
    """1 where x is neither infinite nor NaN."""
    return (x > MINUS_INF) * (x < INF)


def within(y: Expr, support: Support) -> Expr:
    """1 where y lies between the support's ends."""
    low, high, closed_low, closed_high = support
    return (low <= y if closed_low else low < y) * (y <= high if closed_high else y < high)


def log_difference(larger: Expr, smaller: Expr) -> Expr:
    """log(exp(larger) - exp(smaller)), and -inf unless that is positive."""
    return where(larger <= smaller, MINUS_INF, larger + log1mexp(smaller - larger))


def log_weighted_sum(weights: Sequence[Expr], logs: Sequence[Expr]) -> Expr:
    """log Σ w·exp(l). The weights stay outside the logarithms, so the derivative by a weight of 0 is right."""
    top = MINUS_INF
    for weight, value in zip(weights, logs, strict=True):
        top = greater(top, value + log(weight))
    shift = -floor(-where(is_finite(top), top, 0))  # it cancels, and floor has no derivative to carry
    return shift + log(sum((times(w, exp(value - shift)) for w, value in zip(weights, logs, strict=True)), ZERO))


class Derived(Distribution):
    """A distribution with a default, built on its density and tails, for each method that can have one."""

    @abstractmethod
    def map(self, change: Callable[[Expr], Expr]) -> Derived: ...

    def logpdf(self, y: Expr) -> Expr:
        possible = within(y, self.support()) * (equal(y, floor(y)) if self.discrete else ONE)
        return where(possible, self.logpdf_inside(y), where(equal(y, y), MINUS_INF, y))

    def log_between(self, low: Expr, high: Expr) -> Expr:
        if low is MINUS_INF or high is INF:
            return self.logcdf(high) if low is MINUS_INF else self.logsf(low)
        above = self.logsf(low)
        upper = above < LOG_HALF
        larger, smaller = where(upper, above, self.logcdf(high)), where(upper, self.logsf(high), self.logcdf(low))
        return self.refine_between(low, high, log_difference(larger, smaller), larger - smaller)

    def refine_between(self, low: Expr, high: Expr, difference: Expr, gap: Expr) -> Expr:
        """The log probability of an interval, from the difference of two tails whose logarithms are `gap` apart."""
        return difference

    def quantile(self, p: Expr) -> Expr:
        return where((p >= 0) * (p <= 1), self.invert(log(p), log1p(-p)), math.nan)

    def invert(self, lower: Expr, upper: Expr) -> Expr:
        """The quantile, from the logarithms of both p and 1 - p, so that either tail is within reach."""
        low, high = self.span()
        first, last = equal(lower, MINUS_INF), equal(upper, MINUS_INF)
        inside = self.solve(*(where(first + last, LOG_HALF, tail) for tail in (lower, upper)))
        return where(first, low, where(last, high, inside))

    def span(self) -> tuple[Expr, Expr]:
        """The quantiles at 0 and 1."""
        return self.support()[:2]

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        """`invert`, for 0 < p < 1."""
        y = variable()
        left = lower < upper
        tail = where(left, self.logcdf(y), self.logsf(y))
        excess = where(left, tail - lower, upper - tail)
        if self.discrete:  # the margin keeps rounding from pushing the quantile of an exact P(Y <= y) up to y + 1
            return whole_root(excess + 1e-12, y, *self.span(), frozen(self.quantile_start(lower, upper)))
        return root(excess, y, *self.span(), frozen(self.quantile_start(lower, upper)), exp(self.logpdf(y) - tail))

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        """A cheap value near the quantile, or NaN."""
        return constant(math.nan)

    def mean(self) -> Expr:
        return self.moments_between(MINUS_INF, INF)[0]

    def variance(self) -> Expr:
        return self.moments_between(MINUS_INF, INF)[1]

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """The mean and the variance given low < Y <= high."""
        y = variable()
        span = self.span()
        inputs = [argument.expr for argument in self.arguments()]
        endless = (self.log_mass_at_infinity() > MINUS_INF) * equal(high, INF)
        moments = integrated_moments(self.logpdf_inside(y), y, greater(low, span[0]), lesser(high, span[1]), inputs)
        return where(endless, INF, moments[0]), where(endless, INF, moments[1])

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        value = self.quantile(_UNIFORM)
        given = {part: evaluate(part) for part in free_parts([value], [_UNIFORM])}
        uniform = rng.uniform(2.0**-54, 1, np.shape(evaluate(ZERO)))
        return np.array(np.broadcast_to(compute([value], given | {_UNIFORM: uniform})[0], uniform.shape))

    def draw_between(
        self, low: Expr, high: Expr, evaluate: Callable[[Expr], Array], rng: np.random.Generator
    ) -> Array | None:
        """Random values given low <= Y <= high, if there is a better way than by quantiles."""
        return None

    def standardised(self, z: Expr) -> Standardised:
        return Standardised(self.solve(log_ndtr(z), log_ndtr(-z)))

    def compound(self, *prior: Expr) -> Derived | None:
        return None

    def mixture_components(self) -> Sequence[tuple[Expr, Derived]]:
        return []

    def given_above(self, low: Expr) -> Derived | None:
        """The distribution given Y >= low, if it has a form that does not divide by that probability."""
        return None

    def simplified(self) -> Derived:
        """The same distribution as a member of a family, if it is one."""
        return self


def integrated_moments(g: Expr, y: Expr, low: Operand, high: Operand, inputs: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The mean and the variance of the density proportional to exp(g) from low to high.

    Each moment is an integral of its own, about a rough mean, so heavy tails are followed and divergence shows.
    """
    low, high = lift(low), lift(high)
    whole = Integral(g, y, low, high, inputs=inputs)
    total = whole.log_total()
    centre = frozen(whole.average(y))

    def moment(distance: Expr, start: Expr, end: Expr) -> Expr:
        return exp(Integral(g + log(distance), y, start, end, inputs=[*inputs, centre]).log_total() - total)

    shift = moment(y - centre, centre, high) - moment(centre - y, low, centre)
    square = moment((y - centre) ** 2, low, high)
    return centre + shift, where(square < INF, square - shift * shift, square)


def is_constant(x: Expr) -> bool:
    """Whether x is a number."""
    return x.op is CONSTANT
