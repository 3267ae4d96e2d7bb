"""The prior of a vector in which some elements have a distribution of their own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from thetahat.engine.graph import CONSTANT, Expr, constant
from thetahat.engine.ops import equal, where
from thetahat.families.base import Argument, Distribution, Sample, Support
from thetahat.families.derived import Derived
from thetahat.families.member import Member
from thetahat.numerics.arrays import Array


def by_element(index: Expr, usual: Distribution, own: Mapping[int, Distribution]) -> Distribution:
    """`usual`, but `own[j]` where `index` is j. Members of one family stay a member, and so keep all its traits."""
    combined = ByElement(index, usual, tuple(own.items()))
    if not isinstance(usual, Member):
        return combined
    if not all(isinstance(other, Member) and other.family is usual.family for other in own.values()):
        return combined
    if any(other.support() != usual.support() for other in own.values()):
        return combined
    return Member(usual.family, [combined.chosen(lambda part, at=at: part.args[at]) for at in range(len(usual.args))])


@dataclass(frozen=True)
class ByElement(Derived):
    """Each formula is that of the element's own distribution. The parameter's bounds keep it in its own support."""

    index: Expr
    usual: Distribution
    own: tuple[tuple[int, Distribution], ...]

    name = "prior"
    discrete = False
    reliable = False

    @property
    def parts(self) -> list[Distribution]:
        """Every distribution that is used."""
        return [self.usual, *(distribution for _, distribution in self.own)]

    def chosen(self, formula: Callable[..., Expr]) -> Expr:
        """A formula of a distribution, for each element."""
        result = formula(self.usual)
        for position, distribution in self.own:
            result = where(equal(self.index, position), formula(distribution), result)
        return result

    def arguments(self) -> list[Argument]:
        return [argument for part in self.parts for argument in part.arguments()]

    def map(self, change: Callable[[Expr], Expr]) -> ByElement:
        own = tuple((position, distribution.map(change)) for position, distribution in self.own)
        return ByElement(change(self.index), self.usual.map(change), own)

    def support(self) -> Support:
        supports = [part.support() for part in self.parts]
        low, high = self.chosen(lambda part: part.support().low), self.chosen(lambda part: part.support().high)
        if all(support.low.op is CONSTANT for support in supports):
            low = constant(min(support.low.number for support in supports))
        if all(support.high.op is CONSTANT for support in supports):
            high = constant(max(support.high.number for support in supports))
        return Support(low, high, any(each.closed_low for each in supports), any(each.closed_high for each in supports))

    def logpdf_inside(self, y: Expr) -> Expr:
        return self.chosen(lambda part: part.logpdf_inside(y))

    def logpdf(self, y: Expr) -> Expr:
        return self.chosen(lambda part: part.logpdf(y))

    def logcdf(self, y: Expr) -> Expr:
        return self.chosen(lambda part: part.logcdf(y))

    def logsf(self, y: Expr) -> Expr:
        return self.chosen(lambda part: part.logsf(y))

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return self.chosen(lambda part: part.log_between(low, high))

    def quantile(self, p: Expr) -> Expr:
        return self.chosen(lambda part: part.quantile(p))

    def mean(self) -> Expr:
        return self.chosen(lambda part: part.mean())

    def variance(self) -> Expr:
        return self.chosen(lambda part: part.variance())

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        drawn = self.usual.draw(evaluate, rng)
        for position, distribution in self.own:
            drawn = np.where(evaluate(self.index) == position, distribution.draw(evaluate, rng), drawn)
        return drawn

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return []
