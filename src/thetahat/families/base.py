"""What every distribution offers to the layers above."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.numerics.arrays import Array


@dataclass(frozen=True)
class Domain:
    """The values that an argument, or a response, may take. An end belongs to it only if it is marked closed."""

    low: float = -math.inf
    high: float = math.inf
    closed_low: bool = False
    closed_high: bool = False
    whole: bool = False


REAL = Domain()
POSITIVE = Domain(0)
NON_NEGATIVE = Domain(0, closed_low=True)
PROBABILITY = Domain(0, 1, closed_low=True, closed_high=True)
COUNT = Domain(0, closed_low=True, whole=True)


class Argument(NamedTuple):
    """An expression that a distribution holds, the values it may take, and its name in messages ("gamma's shape")."""

    expr: Expr
    domain: Domain
    label: str


class Support(NamedTuple):
    """Where a distribution lives. An end that is constant and infinite is no limit."""

    low: Expr
    high: Expr
    closed_low: bool
    closed_high: bool


@dataclass(frozen=True)
class Sample:
    """Observed values from which to guess arguments. A censored row stands as a typical value of its interval."""

    values: Array
    weights: Array
    #: An expression's values on these rows, if they are given (columns, constants) or already fitted; otherwise None.
    known: Callable[[Expr], Array | None]


class Distribution(ABC):
    """A family, or a combinator, applied to its arguments. Immutable. Formulas may assume valid arguments."""

    #: The family's or combinator's name in the model text.
    name: str
    #: Whether it has masses on whole numbers rather than a density.
    discrete: bool
    #: Whether it has both a density and a mass at 0.
    hurdle = False
    #: Whether, with constant arguments, Newton's method from the first guess reaches the only maximum.
    reliable: bool

    @abstractmethod
    def arguments(self) -> list[Argument]:
        """Every expression held, at any depth, and any implied one that has a range (a mixture's last weight)."""

    @abstractmethod
    def map(self, change: Callable[[Expr], Expr]) -> Distribution:
        """The same distribution with `change` applied to every expression held."""

    @abstractmethod
    def support(self) -> Support:
        """The smallest interval that holds all the probability."""

    @abstractmethod
    def logpdf_inside(self, y: Expr) -> Expr:
        """The log density or mass, with all its constants, for y in the support. It has no guard, so it is cheap."""

    @abstractmethod
    def logpdf(self, y: Expr) -> Expr:
        """The log density or mass for any y: -inf outside the support."""

    @abstractmethod
    def logcdf(self, y: Expr) -> Expr:
        """log P(Y <= y) for any y, infinities included."""

    @abstractmethod
    def logsf(self, y: Expr) -> Expr:
        """log P(Y > y) for any y, infinities included."""

    @abstractmethod
    def log_between(self, low: Expr, high: Expr) -> Expr:
        """log P(low < Y <= high), accurate in both tails; either limit may be infinite."""

    @abstractmethod
    def quantile(self, p: Expr) -> Expr:
        """The smallest y with P(Y <= y) >= p."""

    @abstractmethod
    def mean(self) -> Expr:
        """The mean: infinite or NaN where there is none."""

    @abstractmethod
    def variance(self) -> Expr:
        """The variance: infinite or NaN where there is none."""

    @abstractmethod
    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        """Random values. `evaluate` gives an expression's values, always in one shape, which the result has too."""

    @abstractmethod
    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        """The argument that regressions usually model, and a rough estimate of it from each row alone.

        The estimates lie strictly inside the argument's domain: y for a normal mean, log y for a meanlog, y + ½ for a
        Poisson mean, (y + ½)/(n + 1) for a binomial p. The start search fits a curve to them.
        """

    @abstractmethod
    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """A start value for each argument that is not known, given those that are, such that every row is possible.

        Without `rng` it is the best single guess. With it, it is a random one, and many calls cover the places
        where the maximum may be (the splits of a mixture, the distance of a threshold from the smallest value).
        """
