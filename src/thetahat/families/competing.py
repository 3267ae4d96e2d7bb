"""The first of several independent times (Prentice et al. 1978), and the chance that it is a given one of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from thetahat.engine.cumulative import log_cumulative
from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.implicit import variable
from thetahat.engine.ops import exp, log1mexp, logaddexp, where
from thetahat.engine.special.stable import lesser
from thetahat.families.base import Argument, Distribution, Sample, Support
from thetahat.families.derived import INF, MINUS_INF, Derived
from thetahat.numerics.arrays import Array


class FirstOf(Derived):
    """The smallest of independent continuous variables, so that its hazard is the sum of theirs."""

    name = "competing risks"
    discrete = False
    reliable = False

    def __init__(self, causes: Sequence[Distribution]) -> None:
        self.causes = tuple(causes)

    def arguments(self) -> list[Argument]:
        return [argument for cause in self.causes for argument in cause.arguments()]

    def map(self, change: Callable[[Expr], Expr]) -> FirstOf:
        return FirstOf([cause.map(change) for cause in self.causes])

    def support(self) -> Support:
        supports = [cause.support() for cause in self.causes]
        low = reduce(lesser, (support.low for support in supports))
        high = reduce(lesser, (support.high for support in supports))
        return Support(low, high, any(support.closed_low for support in supports), False)

    def _log_subdensity(self, cause: int, y: Expr) -> Expr:
        """The log density that the first time is y, and is that of this cause."""
        others = (other.logsf(y) for at, other in enumerate(self.causes) if at != cause)
        return sum(others, self.causes[cause].logpdf(y))

    def logpdf_inside(self, y: Expr) -> Expr:
        return reduce(logaddexp, (self._log_subdensity(at, y) for at in range(len(self.causes))))

    def log_hazard(self, y: Expr) -> Expr:
        return reduce(logaddexp, (cause.log_hazard(y) for cause in self.causes))

    def logsf(self, y: Expr) -> Expr:
        return sum((cause.logsf(y) for cause in self.causes), ZERO)

    def logcdf(self, y: Expr) -> Expr:
        return log1mexp(self.logsf(y))

    def log_mass_at_infinity(self) -> Expr:
        logs = [cause.log_mass_at_infinity() for cause in self.causes]
        return MINUS_INF if MINUS_INF in logs else sum(logs, ZERO)

    def incidence(self, cause: int, y: Expr) -> Expr:
        """The cumulative incidence: the probability of a first time up to y that is this cause's."""
        time = variable()
        low, high = self.causes[cause].support().low, lesser(y, self.support().high)
        inputs = [argument.expr for argument in self.arguments()]
        return exp(lesser(log_cumulative(self._log_subdensity(cause, time), time, low, high, inputs), 0))

    def solve(self, lower: Expr, upper: Expr) -> Expr:
        never = upper <= self.log_mass_at_infinity()
        return where(never, INF, super().solve(lower, upper))

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        return reduce(lesser, (cause.quantile(exp(lower)) for cause in self.causes))

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        return np.asarray(np.min([cause.draw(evaluate, rng) for cause in self.causes], axis=0))

    def linked_argument(self, sample: Sample) -> None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return [pair for cause in self.causes for pair in cause.guess(sample, rng)]


def first_of(causes: Sequence[Distribution]) -> Distribution:
    """The distribution of the smallest, which of one variable is its own."""
    return causes[0] if len(causes) == 1 else FirstOf(causes)
