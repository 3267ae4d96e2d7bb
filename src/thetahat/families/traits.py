"""The values by which a distribution says what it can do, so that no other layer need know it by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

from thetahat.engine.graph import ZERO, Expr, Operand
from thetahat.engine.ops import exp, log


class Link(NamedTuple):
    """The identity, or log(y - threshold). The threshold holds no unknown, though it may be a column."""

    logarithmic: bool
    threshold: Expr = ZERO

    def __call__(self, y: Expr) -> Expr:
        """The value on the scale of the link."""
        return log(y - self.threshold) if self.logarithmic else y

    def inverse(self, x: Expr) -> Expr:
        """The value on the scale of the response."""
        return self.threshold + exp(x) if self.logarithmic else x


IDENTITY = Link(logarithmic=False)
LOG = Link(logarithmic=True)


class StandardLaw(Enum):
    """The distribution of Z in a location-scale family."""

    NORMAL = auto()
    LOGISTIC = auto()
    #: P(Z > z) = exp(-exp(z)): the logarithm of a Weibull.
    SMALLEST_EXTREME_VALUE = auto()
    #: P(Z <= z) = exp(-exp(-z)): the Gumbel. Its negative is the smallest extreme value.
    LARGEST_EXTREME_VALUE = auto()
    #: Any other, which may have shape arguments of its own.
    OTHER = auto()


class LocationScale(NamedTuple):
    """link(Y) = location + scale·Z, where Z follows the standard law."""

    location: Expr
    scale: Expr
    link: Link = IDENTITY
    standard: StandardLaw = StandardLaw.OTHER


class GaussianForm(NamedTuple):
    """link(Y) is normal with this mean and standard deviation."""

    mean: Expr
    sd: Expr
    link: Link


class ProbabilityPaper(NamedTuple):
    """The axes of a probability plot: the quantiles of a standard law, against y or log y."""

    standard: StandardLaw
    logarithmic: bool


class Standardised(NamedTuple):
    """The non-centred form: the variable as a function of a z on the whole line, whose spread is about 1."""

    value: Expr
    #: The log of √(2π) times the density of z. None means that z is standard normal.
    density: Expr | None = None
    #: Expressions in z that are 0 where that density has a kink.
    kinks: tuple[Expr, ...] = ()


class UnconstrainedForm(NamedTuple):
    """The rough centre and spread of y, log y or logit y, for a support (low, high) of ℝ, (0, ∞) or (0, 1)."""

    location: Expr
    scale: Expr
    low: float
    high: float


class RegularRegion(NamedTuple):
    """Where maximum likelihood is regular, for a shape that sets an end of the support (Smith 1985)."""

    argument: Expr
    #: The argument's name in messages.
    label: str
    #: At or below this value the information is infinite.
    regular_above: float
    #: Below this value the likelihood is unbounded.
    bounded_above: float


class WrittenHazard(NamedTuple):
    """A hazard that the text gives as an expression, at some time."""

    value: Expr
    #: Whether it may be negative at one time and not at another, so that the times limit the parameters.
    may_turn_negative: bool


class KernelForm(NamedTuple):
    """A Gaussian process with mean 0. Each coordinate of a point has a length, in which distances are measured."""

    kernel: str
    sd: Expr
    lengths: tuple[Expr, ...]
    coordinates: tuple[Expr, ...]

    @property
    def places(self) -> list[Expr]:
        """The coordinates, in lengths."""
        return [coordinate / length for coordinate, length in zip(self.coordinates, self.lengths, strict=True)]

    @property
    def spread_and_shape(self) -> list[Expr]:
        """All that its covariances depend on."""
        return [self.sd, *self.places]


@dataclass(frozen=True)
class ArmaForm:
    """A stationary ARMA process, with R's signs. `sd` is that of the innovations."""

    mean: Expr
    sd: Expr
    ar: tuple[Expr, ...]
    ma: tuple[Expr, ...]

    @property
    def spread_and_shape(self) -> list[Expr]:
        """All that its covariances depend on."""
        return [self.sd, *self.ar, *self.ma]

    def map(self, change: Callable[[Expr], Expr]) -> Self:
        """The process with `change` applied to each of its expressions."""
        return type(self)(change(self.mean), change(self.sd), tuple(map(change, self.ar)), tuple(map(change, self.ma)))


class Trials(NamedTuple):
    """The response counts the successes in n trials. p is None unless they are independent, each with that chance."""

    n: Expr
    p: Expr | None


class Fisher(NamedTuple):
    """The information of one exactly seen value about `inputs`: its nonzero entries, keyed by (i, j) with i <= j.

    The inputs are whichever functions of the arguments keep it simple: the logarithm of a scale, the logit of a
    probability. Links then cancel in the graph, so nothing overflows far out in a tail. An infinite entry marks an
    argument that moves an end of the support.
    """

    inputs: tuple[Expr, ...]
    entries: Mapping[tuple[int, int], Operand]


def diagonal(*pairs: tuple[Expr, Operand]) -> Fisher:
    """The information about orthogonal inputs, each given with its own entry."""
    return Fisher(tuple(x for x, _ in pairs), {(i, i): entry for i, (_, entry) in enumerate(pairs)})


def two_by_two(x: Expr, y: Expr, xx: Operand, xy: Operand, yy: Operand) -> Fisher:
    """The information about two inputs."""
    return Fisher((x, y), {(0, 0): xx, (0, 1): xy, (1, 1): yy})


class Conjugacy(Enum):
    """The conjugate family."""

    GAMMA = auto()
    BETA = auto()


class ConjugateKernel(NamedTuple):
    """How one row's log-likelihood depends on one argument.

    Gamma: multiplying the argument by r^power adds a·log r - b·(r - 1). So b changes with the argument, and a does not.
    Beta: it is a·log(argument) + b·log(1 - argument), plus a term that is free of the argument.
    """

    conjugacy: Conjugacy
    argument: Expr
    a: Expr
    b: Expr
    #: The distribution's other arguments. A variable is conjugate only if they do not hold it.
    others: tuple[Expr, ...] = ()
    power: float = 1.0
    #: Jeffreys' prior is gamma(jeffreys, 0) for r, or beta(jeffreys, jeffreys). None if it has no such form.
    jeffreys: float | None = None


class ConjugatePrior(NamedTuple):
    """Y^power is gamma(shape=a, rate=b), or Y is beta(a, b). `standardised` puts z = 0 where Y^power is at its mean."""

    conjugacy: Conjugacy
    a: Expr
    b: Expr
    power: float = 1.0


class AlternativeFamilies(NamedTuple):
    """Model text to try when a family fits badly. {0} and {1} are its usual arguments, and [name] is a new name."""

    #: A family with more freedom, for any misfit or by its kind: "tails", "skew", "flat", "spread" or "zeros".
    wider: str | Mapping[str, str] | None = None
    #: For counts that scatter too little: a family for `rounded(y, 1)`.
    narrower: str | None = None
    #: A family that resists outliers, for y and for log y.
    robust: str | None = None
    robust_for_log: str | None = None
    #: The family with errors that are correlated from one row to the next.
    serial: str | None = None

    def wider_for(self, misfit: str) -> str | None:
        """The family that allows for this kind of misfit."""
        if self.wider is None or isinstance(self.wider, str):
            return self.wider
        return self.wider.get(misfit)


class Event(Enum):
    """What one observation is."""

    NUMBER = auto()
    #: One of several categories, coded 0, 1, …
    LABEL = auto()
    #: A vector of counts with a given total.
    COUNTS = auto()
    #: A vector of positive shares that add up to 1.
    COMPOSITION = auto()

    @property
    def is_vector(self) -> bool:
        """Whether the distribution is that of one element of a vector."""
        return self in (Event.COUNTS, Event.COMPOSITION)


class StateChances(NamedTuple):
    """The chances of a hidden chain's states at a row: given the row's earlier responses too, and without them."""

    chain: str
    given: tuple[Expr, ...]
    predicted: tuple[Expr, ...]

    @property
    def alone(self) -> StateChances:
        """The same for a response that is the row's only one."""
        return self._replace(given=self.predicted)

    def map(self, change: Callable[[Expr], Expr]) -> StateChances:
        """The same with `change` applied to each expression."""
        return StateChances(self.chain, tuple(map(change, self.given)), tuple(map(change, self.predicted)))


class CategoryWeights(NamedTuple):
    """One weight for each category, and their sum. They are Dirichlet concentrations, or else relative chances."""

    weights: tuple[Expr, ...]
    total: Expr
    concentrations: bool

    @property
    def probabilities(self) -> list[Expr]:
        """Each weight's share of the total."""
        return [weight / self.total for weight in self.weights]


class VectorColumn(NamedTuple):
    """The place of a response in a group of columns that is observed as one vector."""

    group: str
    position: int
    #: This column's weight, and the sum of those of all. They are Dirichlet concentrations, or else relative chances.
    weight: Expr
    total: Expr
    concentrations: bool
    #: The sum of the group's counts, or 1 in a composition.
    trials: Expr
