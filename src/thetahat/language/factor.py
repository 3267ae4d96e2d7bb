"""One factor of a model's density: a quantity, the distribution that it follows, and how it was recorded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, constant, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.ops import equal, floor, where
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.engine.special.tails import takes_integral
from thetahat.families.base import Distribution
from thetahat.numerics.arrays import Mask

#: Stands for the limits on rows whose value was seen. It lies inside most supports.
_ANY_VALUE = 0.5


class Recording(StrEnum):
    """How a value was recorded. Each says what a factor's `parts` are."""

    #: (y,)
    EXACT = "exact"
    #: (t, event): y is t where the event was seen, and above t elsewhere.
    CENSORED = "censored"
    #: (lo, hi): y lies in that bin, which may be a point or lack an end.
    BETWEEN = "between"
    #: (y, step): the value lies within half a step of y.
    ROUNDED = "rounded"


#: A way of recording a value -> the names of its two arguments.
RECORDINGS: dict[str, tuple[str, str]] = {
    Recording.CENSORED: ("t", "event"),
    Recording.BETWEEN: ("lo", "hi"),
    Recording.ROUNDED: ("y", "step"),
}


class Constraint(NamedTuple):
    """A condition, `slack >= 0` if closed and `slack > 0` if not."""

    slack: Expr
    closed: bool
    label: str
    #: Whether it is an end of a distribution's support, rather than a bound or the range of an argument.
    edge: bool = False

    @property
    def holds(self) -> Expr:
        """1 where the condition is met, else 0."""
        return self.slack >= 0 if self.closed else self.slack > 0


@dataclass(frozen=True)
class Factor:
    """`label ~ distribution`. The left side is data, or, in a prior, a parameter."""

    label: str
    kind: Recording
    parts: tuple[Expr, ...]
    distribution: Distribution
    #: 1 on the rows that it describes. Of several stacked tables, they are those of the tables that have its response.
    present: Expr = ONE
    #: The text of a censored factor's event, which tells it from the others on the same time.
    event_label: str = ""

    @property
    def is_partial(self) -> bool:
        """Whether it describes only some of the rows."""
        return self.present is not ONE

    @property
    def unmasked(self) -> Factor:
        """The factor for rows that are all its own."""
        return replace(self, present=ONE) if self.is_partial else self

    def describes(self, rows: Rows) -> Mask:
        """Which rows are its own, shape (rows,) or (data sets, rows)."""
        return data_values(self.present, rows) > 0 if self.is_partial else np.ones(rows.size, dtype=bool)

    def counted(self, rows: Rows) -> Rows:
        """The rows, with a weight of 0 on those that are not its own. An outside measurement is a table of one row."""
        if not self.by_row:
            return NO_ROWS
        if not self.is_partial:
            return rows
        weights = np.where(self.describes(rows), 1.0 if rows.weights is None else rows.weights, 0.0)
        return Rows(rows.size, rows.columns, weights)

    def own(self, rows: Rows) -> Rows:
        """Its own rows alone, of data sets that agree on which those are."""
        return rows.take(np.atleast_2d(self.describes(rows))[0]) if self.is_partial else rows

    def within_rows(self, constraint: Constraint) -> Constraint:
        """A condition on its arguments or its response, which holds by default on other rows."""
        return constraint._replace(slack=where(self.present, constraint.slack, math.inf))

    @property
    def is_exact(self) -> bool:
        """Whether every row has the value itself."""
        return self.kind == Recording.EXACT

    @property
    def is_censored(self) -> bool:
        """Whether each row has the value or a lower limit of it."""
        return self.kind == Recording.CENSORED

    @property
    def is_between(self) -> bool:
        """Whether each row has the two ends of a bin."""
        return self.kind == Recording.BETWEEN

    @property
    def is_rounded(self) -> bool:
        """Whether each row has the value to the nearest step."""
        return self.kind == Recording.ROUNDED

    @property
    def is_binned(self) -> bool:
        """Whether rows are known only to lie in intervals: given ones, or those of a rounding."""
        return self.is_between or self.is_rounded

    @property
    def is_optional(self) -> bool:
        """Whether each row has the value itself or nothing: a bin whose two ends are one column."""
        return self.is_between and self.parts[0] is self.parts[1]

    @property
    def marginal(self) -> Factor:
        """The factor of this response alone, which a prediction is about."""
        return replace(self, distribution=self.distribution.marginal)

    @property
    def response(self) -> Expr:
        """The value, on rows where it was seen exactly."""
        return self.parts[0]

    @property
    def drawn_parts(self) -> tuple[Expr, ...]:
        """The parts that a simulation draws. A rounded value's step is given, and an optional value is one part."""
        return self.parts[:1] if self.is_rounded or self.is_optional else self.parts

    @property
    def seen(self) -> Expr:
        """1 on rows where the value was seen exactly, else 0."""
        if self.is_between:
            return equal(*self.parts)
        if self.is_censored:
            return self.parts[1]
        return ONE if self.is_exact else ZERO

    @property
    def ends(self) -> tuple[Expr, Expr]:
        """What is known on the other rows: low < y <= high."""
        first, second = self.parts[0], self.parts[-1]
        if self.is_censored:
            return first, constant(math.inf)
        if self.is_rounded:
            low, high = first - second / 2, first + second / 2
        else:  # an empty cell is NaN, which does not equal itself
            low = where(equal(first, first), first, -math.inf)
            high = where(equal(second, second), second, math.inf)
        if not self.distribution.discrete:
            return low, high
        # A bin of counts includes both its ends, and a rounded count only the lower one.
        return _count_below(low), high if self.is_between else _count_below(high)

    def has_event(self, text: str) -> bool:
        """Whether a text is the factor's event, but for its spaces and the kind of its quotes."""
        spellings = {"".join(each.split()).replace("'", '"') for each in (text, self.event_label)}
        return self.is_censored and len(spellings) == 1

    @property
    def latest(self) -> Expr:
        """The largest finite value that the row is known to reach, or not to pass."""
        if not self.is_binned:
            return self.response
        low, high = self.ends
        return where(high < math.inf, high, low)

    @property
    def expressions(self) -> list[Expr]:
        """Everything that the factor holds."""
        return [*self.parts, *(argument.expr for argument in self.distribution.arguments())]

    @property
    def by_row(self) -> bool:
        """False for an outside measurement, or a prior on one number."""
        return any(expr.by_row for expr in self.expressions)

    def map(self, change: Callable[[Expr], Expr]) -> Factor:
        """The factor with `change` applied to each of its expressions."""
        return replace(self, parts=tuple(map(change, self.parts)), distribution=self.distribution.map(change))

    def loglik(self) -> Expr:
        """The log-likelihood of one row, given that `edges` and the arguments' ranges hold."""
        if self.is_partial:
            return where(self.present, self.unmasked.loglik(), 0)
        exact = self.distribution.share(self.response)
        if self.is_exact:
            return exact
        if self.is_optional:
            return where(self.seen, exact, 0)
        if self.is_censored:
            return self._unless_seen(exact, self.distribution.logsf, self.response)
        return self._unless_seen(exact, self.distribution.log_between, *self.ends)

    def _unless_seen(self, exact: Expr, log_probability: Callable[..., Expr], *limits: Expr) -> Expr:
        """Both sides are evaluated on every row. Equal limits on the seen rows make one integral serve all of them."""
        unseen = log_probability(*limits)
        if any(map(takes_integral, set(walk([unseen])) - set(walk([exact])))):
            unseen = log_probability(*(where(self.seen, _ANY_VALUE, limit) for limit in limits))
        return where(self.seen, exact, unseen)

    def edges(self) -> list[Constraint]:
        """The ends of the support, as conditions on the exactly seen rows.

        A constant end is left out: the data were checked against it, and for a prior it is the parameter's bound.
        """
        if self.distribution.event.is_vector:
            return []
        low, high, closed_low, closed_high = self.distribution.support()
        sides = [("lower", low, self.response - low, closed_low), ("upper", high, high - self.response, closed_high)]
        found = []
        for side, end, slack, closed in sides:
            if end.op is not CONSTANT:
                label = f"the {side} end of {self.distribution.name}"
                found.append(self.within_rows(Constraint(where(self.seen, slack, math.inf), closed, label, edge=True)))
        return found


def _count_below(x: Expr) -> Expr:
    """The largest whole number that is less than x."""
    return -floor(-x) - 1


def expressions_of(observations: Iterable[Factor]) -> list[Expr]:
    """Everything that the factors hold."""
    return [expr for observation in observations for expr in observation.expressions]


def arguments_of(observations: Iterable[Factor]) -> list[Expr]:
    """The arguments of the factors' families."""
    return [argument.expr for observation in observations for argument in observation.distribution.arguments()]


def hazards_of(observations: Iterable[Factor]) -> list[Expr]:
    """The hazards that are written as expressions, at each row's own time."""
    return [hazard.value for factor in observations for hazard in factor.distribution.written_hazards(factor.latest)]
