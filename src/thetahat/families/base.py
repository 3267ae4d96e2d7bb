"""What every distribution offers to the layers above."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr, constant
from thetahat.families.traits import (
    ArmaForm,
    CategoryWeights,
    ConjugateKernel,
    ConjugatePrior,
    Event,
    Fisher,
    GaussianForm,
    KernelForm,
    LocationScale,
    ProbabilityPaper,
    RegularRegion,
    Standardised,
    StandardLaw,
    StateChances,
    Trials,
    UnconstrainedForm,
    VectorColumn,
    WrittenHazard,
)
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


class EventBin(NamedTuple):
    """The response counts the events of `process` that have low < y <= high."""

    process: Distribution
    low: Expr
    high: Expr


@dataclass(frozen=True)
class Sample:
    """Observed values from which to guess arguments. A censored row stands as a typical value of its interval."""

    values: Array
    weights: Array
    #: An expression's values on these rows, if they are given (columns, constants) or already fitted; otherwise None.
    known: Callable[[Expr], Array | None]
    #: The number of rows that these stand for, if they may be a subsample.
    size: float | None = None


class Distribution(ABC):
    """A family, or a combinator, applied to its arguments. Immutable. Formulas may assume valid arguments.

    Whatever has a default is a trait: it says what the distribution can do, and the default promises nothing.
    """

    #: The family's or combinator's name in the model text.
    name: str
    #: Whether it has masses on whole numbers rather than a density.
    discrete: bool
    #: Whether it has both a density and a mass at 0.
    is_semicontinuous = False
    #: Whether, with constant arguments, Newton's method from the first guess reaches the only maximum.
    reliable: bool
    #: What one observation is.
    event = Event.NUMBER
    #: The period of an angle, if the cdf rises over one turn. `is_circular` holds if there is an angle at any depth.
    period: float | None = None
    is_circular = False
    #: Whether the density is constant on the support.
    is_flat = False
    #: Whether it is a limit law of maxima or of excesses over a threshold, so that return levels are of interest.
    is_extreme_value = False
    #: Whether the log mass is linear in the count, as in a natural exponential family.
    is_linear_in_count = False
    #: Roughly the time that its density takes, against one in closed form.
    cost = 1.0
    #: The name of a known covariance matrix of all the rows, if this is only the distribution of each on its own.
    known_covariance: str | None = None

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

    @property
    def may_jump_at_ends(self) -> bool:
        """Whether the density may be above 0 at an end of the support."""
        return not self.discrete

    def log_mass_at_infinity(self) -> Expr:
        """log P(Y = inf): for a defective lifetime, the share that never fails.

        `logsf` includes it at any finite y, and `logcdf` only at y = inf, so an interval with no upper end holds it.
        """
        return constant(-math.inf)

    def log_hazard(self, y: Expr) -> Expr:
        """The log of the density over P(Y > y), or for counts of the mass over P(Y >= y)."""
        return self.logpdf(y) - self.logsf(y - 1 if self.discrete else y)

    def late_entry(self) -> tuple[Distribution, Expr] | None:
        """If it is a lifetime given that it passes some time: the lifetime from its origin, and that time."""
        return None

    def written_hazards(self, y: Expr) -> list[WrittenHazard]:
        """The hazards, at any depth, that are given as expressions: each where the response is y."""
        return []

    def location_scale(self) -> LocationScale | None:
        """The location and the scale of Y or of its logarithm."""
        return None

    def gaussian(self) -> GaussianForm | None:
        """The mean and the sd, if Y or its logarithm is normal."""
        form = self.location_scale()
        if form is None or form.standard is not StandardLaw.NORMAL:
            return None
        return GaussianForm(form.location, form.scale, form.link)

    def probability_paper(self) -> ProbabilityPaper | None:
        """The axes on which a sample lies on or near a straight line."""
        return None

    def point_mass(self) -> Expr | None:
        """The only value that it takes, if its scale is held at 0."""
        return None

    def standardised(self, z: Expr) -> Standardised:
        """The variable as a function of z, which keeps its size as the variable's own spread shrinks to 0."""
        raise NotImplementedError(f"{self.name} has no non-centred form")

    def unconstrained_form(self) -> UnconstrainedForm | None:
        """The rough centre and spread after the support is mapped to the whole line."""
        return None

    def regular_regions(self) -> list[RegularRegion]:
        """The shapes, at any depth, that make maximum likelihood non-regular when they are too low."""
        return []

    def kinks(self) -> list[Expr]:
        """The values of y, other than the ends of a support, at which the density has a kink."""
        return []

    def tail_index(self) -> Expr | None:
        """The k for which both tails are heavy, with P(|Y| > y) falling as y^-k."""
        return None

    def binomial_trials(self) -> Trials | None:
        """The trials whose successes it counts."""
        return None

    def fisher(self) -> Fisher | None:
        """The expected information of one exactly seen value, in closed form."""
        return None

    def conjugate_kernel(self, y: Expr, seen: Expr | None = None) -> ConjugateKernel | None:
        """The gamma or beta kernel of the likelihood of y. If `seen` is given, y is right-censored where that is 0."""
        return None

    def conjugate_prior(self) -> ConjugatePrior | None:
        """The gamma or beta distribution that this is."""
        return None

    def compound(self, *prior: Expr) -> Distribution | None:
        """The distribution of Y averaged over a conjugate prior, if that is a family.

        `prior` is the shape and the rate of a gamma kernel's r, the two shapes of a beta kernel's argument, or the
        Dirichlet concentrations of the categories' chances.
        """
        return None

    def entropy(self, evaluate: Callable[[Expr], Array]) -> Array | None:
        """The entropy in nats, in closed form."""
        return None

    def divergence(self, other: Distribution, evaluate: Callable[[Expr], Array]) -> Array | None:
        """KL(self ‖ other) in nats, in closed form."""
        return None

    def process_form(self) -> KernelForm | ArmaForm | None:
        """How the levels of a latent depend on each other, if this is only the distribution of each on its own."""
        return None

    def mixture_components(self) -> Sequence[tuple[Expr, Distribution]]:
        """The weights and the components of a mixture, each moved and truncated as the mixture is."""
        return []

    def state_chances(self) -> StateChances | None:
        """The weights of a mixture over the states of a hidden chain."""
        return None

    def expected_events(self) -> Expr | None:
        """The mean of the number of rows, if they are the events of a Poisson process."""
        return None

    def event_bin(self) -> EventBin | None:
        """The process and the bin, if the response is the count of its events there."""
        return None

    def category_weights(self) -> CategoryWeights | None:
        """The weights of all the categories, for a label or for the prior of a vector of chances."""
        return None

    def vector_column(self) -> VectorColumn | None:
        """Its place in a group of columns that is observed as one vector."""
        return None

    @property
    def marginal(self) -> Distribution:
        """The distribution of this response alone. It differs only for an element of a vector."""
        return self

    @property
    def stationary(self) -> Distribution:
        """The distribution of this response given no other row. It differs from `marginal` only for a process."""
        return self.marginal

    def effective_share(self) -> Expr:
        """The share of an independent row that one row of a process is worth, for estimating its mean."""
        return constant(1)

    def share(self, y: Expr) -> Expr:
        """This response's term of the joint log density. It differs from `logpdf_inside` only for such an element."""
        return self.logpdf_inside(y)
