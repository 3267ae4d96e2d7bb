"""One column of a multivariate normal, given the columns before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from thetahat.engine.graph import Expr
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES


class ConditionalNormal(Member):
    """A normal whose arguments read the earlier columns. `alone` has the mean and the sd of the column on its own."""

    def __init__(self, conditional: Sequence[Expr], alone: Sequence[Expr]) -> None:
        super().__init__(FAMILIES["normal"], conditional)
        self._alone = Member(FAMILIES["normal"], alone)

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        return ConditionalNormal, (self.written, self._alone.written)

    def map(self, change: Callable[[Expr], Expr]) -> ConditionalNormal:
        return ConditionalNormal([*map(change, self.written)], [*map(change, self._alone.written)])

    @property
    def marginal(self) -> Member:
        return self._alone
