"""One `~` statement: a quantity, the distribution that it follows, and how exactly it was seen."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, constant
from thetahat.engine.ops import equal, floor, where
from thetahat.families.base import Argument, Distribution
from thetahat.families.vector import Component

Kind = Literal["exact", "censored", "between", "rounded"]


class Constraint(NamedTuple):
    """A condition, `slack >= 0` if closed and `slack > 0` if not. An edge is where a support ends."""

    slack: Expr
    closed: bool
    label: str
    edge: bool = False

    @property
    def holds(self) -> Expr:
        """1 where the condition is met, else 0."""
        return self.slack >= 0 if self.closed else self.slack > 0


@dataclass(frozen=True)
class Factor:
    """`label ~ distribution`. The left side is data, or, in a prior, a parameter.

    `parts` is (y,) if exact, (t, event) if censored, (lo, hi) if between, and (y, step) if rounded.
    """

    label: str
    kind: Kind
    parts: tuple[Expr, ...]
    distribution: Distribution

    @property
    def response(self) -> Expr:
        """The value, on rows where it was seen exactly."""
        return self.parts[0]

    @property
    def seen(self) -> Expr:
        """1 on rows where the value was seen exactly, else 0."""
        if self.kind == "between":
            return equal(*self.parts)
        return self.parts[1] if self.kind == "censored" else ONE if self.kind == "exact" else ZERO

    @property
    def ends(self) -> tuple[Expr, Expr]:
        """What is known on the other rows: low < y <= high."""
        first, second = self.parts[0], self.parts[-1]
        if self.kind == "censored":
            return first, constant(math.inf)
        if self.kind == "rounded":
            low, high = first - second / 2, first + second / 2
        else:  # an empty cell is NaN, which does not equal itself
            low, high = where(equal(first, first), first, -math.inf), where(equal(second, second), second, math.inf)
        if self.distribution.discrete:  # a bin of counts includes its lower end
            return -floor(-low) - 1, high if self.kind == "between" else -floor(-high) - 1
        return low, high

    @property
    def expressions(self) -> list[Expr]:
        """Everything that the statement holds."""
        return [*self.parts, *(argument.expr for argument in self.distribution.arguments())]

    @property
    def by_row(self) -> bool:
        """False for an outside measurement, or a prior on one number."""
        return any(expr.by_row for expr in self.expressions)

    def map(self, change: Callable[[Expr], Expr]) -> Factor:
        """The statement with `change` applied to each of its expressions."""
        return replace(self, parts=tuple(map(change, self.parts)), distribution=self.distribution.map(change))

    def loglik(self) -> Expr:
        """The log-likelihood of one row, given that `edges` and the arguments' ranges hold."""
        if isinstance(self.distribution, Component):
            return self.distribution.share(self.response)
        exact = self.distribution.logpdf_inside(self.response)
        if self.kind == "exact":
            return exact
        if self.kind == "censored":
            return where(self.seen, exact, self.distribution.logsf(self.response))
        return where(self.seen, exact, self.distribution.log_between(*self.ends))

    def edges(self) -> list[Constraint]:
        """The ends of the support, as conditions on the exactly seen rows.

        A constant end is left out: the data were checked against it, and for a prior it is the parameter's bound.
        """
        if isinstance(self.distribution, Component):
            return []
        low, high, closed_low, closed_high = self.distribution.support()
        sides = [(low, self.response - low, closed_low, "lower"), (high, high - self.response, closed_high, "upper")]
        return [
            Constraint(
                where(self.seen, slack, math.inf), closed, f"the {side} end of {self.distribution.name}", edge=True
            )
            for end, slack, closed, side in sides
            if end.op is not CONSTANT
        ]


def expressions_of(observations: Iterable[Factor]) -> list[Expr]:
    """Everything that the statements hold."""
    return [expr for observation in observations for expr in observation.expressions]


def arguments_of(observations: Iterable[Factor]) -> list[Expr]:
    """The arguments of the statements' families."""
    return [argument.expr for observation in observations for argument in observation.distribution.arguments()]


def end_shapes(observations: Iterable[Factor]) -> list[Argument]:
    """The statements' GEV and GPD shapes, which set an upper end when they are negative."""
    arguments = (argument for observation in observations for argument in observation.distribution.arguments())
    return [argument for argument in arguments if argument.label in ("gev's shape", "gpd's shape")]
