"""Functions of a response, such as survival(t, 365) and mean(min(t, 50))."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.engine.implicit import variable
from thetahat.families.base import Distribution
from thetahat.families.competing import FirstOf, first_of
from thetahat.families.expectation import expectation

#: Stands for the response, in an expression whose mean or sd is wanted.
RESPONSE = variable()


class SummaryFunction(StrEnum):
    """The functions, by their names in the text."""

    QUANTILE = "quantile"
    CDF = "cdf"
    SURVIVAL = "survival"
    HAZARD = "hazard"
    INCIDENCE = "incidence"
    MEAN = "mean"
    SD = "sd"

    @property
    def is_moment(self) -> bool:
        """Whether it takes any expression of a response, and no further argument."""
        return self in (SummaryFunction.MEAN, SummaryFunction.SD)

    @property
    def signature(self) -> str:
        """How it is written."""
        if self.is_moment:
            return f"{self}(y)"
        return f"{self}(y, {'probability' if self is SummaryFunction.QUANTILE else 'value'})"


SUMMARIES = tuple(function.value for function in SummaryFunction)


@dataclass(frozen=True, eq=False)
class ResponseSummary:
    """One call. `argument` is a value or a probability; for a moment it is an expression of `RESPONSE`."""

    function: SummaryFunction
    argument: Expr
    #: The response's distribution, or those of its competing causes; and the one among them that the call names.
    causes: tuple[Distribution, ...]
    cause: int | None = None

    @cached_property
    def first(self) -> Distribution:
        """The distribution of the response as it is observed."""
        return first_of(self.causes)

    @property
    def distribution(self) -> Distribution:
        """That of the named cause, as if there were no others; or else that of the response."""
        return self.first if self.cause is None else self.causes[self.cause]

    @cached_property
    def expr(self) -> Expr:
        """The graph."""
        distribution, argument = self.distribution, self.argument
        match self.function:
            case SummaryFunction.QUANTILE:
                return distribution.quantile(argument)
            case SummaryFunction.SURVIVAL:
                return survival(distribution, argument)
            case SummaryFunction.HAZARD:
                return ops.exp(distribution.log_hazard(argument))
            case SummaryFunction.INCIDENCE if self.cause is not None and isinstance(self.first, FirstOf):
                return self.first.incidence(self.cause, argument)
            case SummaryFunction.CDF | SummaryFunction.INCIDENCE:
                return _cdf(distribution, argument)
            case SummaryFunction.MEAN:
                return self.mean
        if argument is RESPONSE:
            return ops.sqrt(distribution.variance())
        return ops.sqrt(expectation(distribution, (argument - self.mean) ** 2, RESPONSE))

    @property
    def at_risk(self) -> Expr:
        """The chance that the response reaches the argument, by which a mixture weights its components' hazards."""
        return survival(self.first, self.argument - 1 if self.first.discrete else self.argument)

    @cached_property
    def mean(self) -> Expr:
        """The mean of a moment's expression."""
        if self.argument is RESPONSE:
            return self.distribution.mean()
        return expectation(self.distribution, self.argument, RESPONSE)


def _cdf(distribution: Distribution, value: Expr) -> Expr:
    """P(Y <= value). At inf it is the limit, which leaves out the share that never fails."""
    limit = -ops.expm1(distribution.log_mass_at_infinity())
    return ops.where(ops.equal(value, math.inf), limit, ops.exp(distribution.logcdf(value)))


def survival(distribution: Distribution, value: Expr) -> Expr:
    """P(Y > value). At inf it is the limit: the share that never fails."""
    at_infinity = ops.equal(value, math.inf)
    return ops.exp(ops.where(at_infinity, distribution.log_mass_at_infinity(), distribution.logsf(value)))
