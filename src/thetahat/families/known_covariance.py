"""One row of a column that is a single draw from a multivariate normal with a known covariance matrix."""

from __future__ import annotations

from collections.abc import Callable

from thetahat.engine.graph import Expr
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES


class CorrelatedNormal(Member):
    """The row's marginal distribution. `matrix` names the covariance matrix of all the rows."""

    def __init__(self, mean: Expr, sd: Expr, matrix: str) -> None:
        super().__init__(FAMILIES["normal"], [mean, sd])
        self.known_covariance: str = matrix

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        return CorrelatedNormal, (*self.written, self.known_covariance)

    def map(self, change: Callable[[Expr], Expr]) -> CorrelatedNormal:
        mean, sd = map(change, self.written)
        return CorrelatedNormal(mean, sd, self.known_covariance)
