"""What a family declares. Censoring, truncation, derivatives and information all follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from thetahat.engine.graph import ONE, ZERO, Expr, Operand
from thetahat.engine.ops import (
    log1mexp,
)
from thetahat.engine.special.stable import LOG_ROOT_2PI
from thetahat.families.base import REAL, Domain
from thetahat.families.profiles import Points, SortedSample
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    IDENTITY,
    AlternativeFamilies,
    ConjugateKernel,
    ConjugatePrior,
    Fisher,
    LocationScale,
    ProbabilityPaper,
    Standardised,
    StandardLaw,
    Trials,
    UnconstrainedForm,
)
from thetahat.numerics.arrays import Array

Group = Literal["real", "positive", "bounded", "counts"]


class Spelling(NamedTuple):
    """A set of arguments by which a family may be given, and the conversions to and from its usual ones."""

    arguments: Mapping[str, Domain]
    to_usual: Callable[..., Sequence[Expr]]
    from_usual: Callable[..., Sequence[Expr]]
    #: The argument that regressions model, if it is not the one in the usual one's place.
    linked_argument: str | None = None


def _same(*args: Expr) -> Sequence[Expr]:
    return args


def _times_power(x: Expr, by: Expr, power: int) -> Expr:
    if power == 0 or x is ZERO:
        return x
    factor = by if abs(power) == 1 else by ** abs(power)
    return factor * x if power > 0 else x / factor


class Family:
    """A family of distributions. Its methods take the usual arguments, in order, after their own.

    It gives `logpdf`, `start`, and `tails` or one of `logcdf` and `logsf`. These need hold only inside the support.
    Quantiles, moments and draws are found numerically unless it gives them too.
    """

    name: ClassVar[str]
    group: ClassVar[Group]
    arguments: ClassVar[Mapping[str, Domain]] = {}
    #: The density in one line, and the same distribution in scipy.stats (if it has one) and in R.
    formula: ClassVar[str]
    scipy: ClassVar[str]
    r: ClassVar[str]
    #: The values that it can take for some arguments. `support_bounds` narrows the ends.
    support: ClassVar[Domain] = REAL
    #: Other sets of arguments, and other names for single ones. Both go by name only.
    spellings: ClassVar[Sequence[Spelling]] = ()
    aliases: ClassVar[Mapping[str, str]] = {}
    #: The values of the arguments that may be left out.
    defaults: ClassVar[Mapping[str, float]] = {}
    #: The argument that regressions usually model. `mustart` estimates it row by row.
    linked_argument: ClassVar[str | None] = None
    #: Whether Newton's method from `start` reaches the only maximum.
    reliable: ClassVar[bool] = True
    #: If it is not reliable: how many starts suffice on an ample sample when all its arguments are free.
    guesses: ClassVar[int] = 4
    #: Whether the standard law of its `location_scale` has a concave log density, whatever its shapes are.
    is_log_concave: ClassVar[bool] = False
    #: The argument at which the density has a kink.
    kink: ClassVar[str | None] = None
    #: The period of an angle. Any real value is then valid, and `support_bounds` gives the turn on which the cdf rises.
    period: ClassVar[float | None] = None
    #: The arguments that a shift of Y is added to. It is closed under shifts if there are any.
    locations: ClassVar[Sequence[str]] = ()
    #: The power of Y's unit that each argument has, in any spelling, where it is not 0. It is closed under scaling if
    #: there are any.
    dimensions: ClassVar[Mapping[str, int]] = {}
    #: The argument that a latent may hold at 0, which leaves a point mass.
    vanishing_scale: ClassVar[str | None] = None
    #: The argument to which the hazard is proportional. It has a gamma kernel, with or without right censoring.
    hazard_factor: ClassVar[str | None] = None
    #: The argument that is the number of trials.
    trials_argument: ClassVar[str | None] = None
    #: The shape that sets an end of the support, with the two limits of `RegularRegion`.
    regular_region: ClassVar[tuple[str, float, float] | None] = None
    #: Whether the density falls to 0 at the ends of the support, wherever maximum likelihood is regular.
    vanishes_at_ends: ClassVar[bool] = False
    #: Whether a tail takes a quadrature, so that truncated values are drawn by rejection and not by quantiles.
    has_costly_tails: ClassVar[bool] = False
    #: See `Distribution` for these five.
    cost: ClassVar[float] = 1.0
    is_semicontinuous: ClassVar[bool] = False
    is_flat: ClassVar[bool] = False
    is_extreme_value: ClassVar[bool] = False
    is_linear_in_count: ClassVar[bool] = False
    #: Whether it is the shape of a line in a spectrum. `rank` then tries it only if it is asked for by name.
    is_line_shape: ClassVar[bool] = False
    #: The probability paper to use, if it is not the one that `location_scale` implies.
    paper: ClassVar[ProbabilityPaper | None] = None
    #: What to suggest when it fits badly.
    alternatives: ClassVar[AlternativeFamilies] = AlternativeFamilies()
    #: The combinators in which it is commonly used, and so is ranked: "shifted", "mixture" and "zero_inflated".
    common_forms: ClassVar[Sequence[str]] = ()

    @property
    def discrete(self) -> bool:
        """Whether it has masses on whole numbers."""
        return self.support.whole

    @property
    def smooth(self) -> bool:
        """Whether the density has no kink."""
        return self.kink is None

    @property
    def has_own_units(self) -> bool:
        """Whether a density takes its values to be in given units, such as proportions or radians."""
        return not self.discrete and not self.dimensions

    @property
    def usual(self) -> Spelling:
        """The usual arguments, as a spelling."""
        return Spelling(self.arguments, _same, _same)

    @property
    def signature(self) -> str:
        """How it is written in a model."""
        return f"{self.name}({', '.join(self.arguments)})"

    @property
    def other_signatures(self) -> list[str]:
        """How its other spellings are written."""
        return [f"{self.name}({', '.join(f'{name}=' for name in other.arguments)})" for other in self.spellings]

    def special_case(self, *args: Any, **kwargs: Any) -> Family:
        """The family to use for these arguments, where the way they are written changes its support."""
        return self

    def limit(self, *args: Any, **kwargs: Any) -> tuple[str, Sequence[Expr]] | None:
        """The name and arguments of the family that it becomes, if an argument is written as an end of its range."""
        return None

    def support_bounds(self, *args: Any, **kwargs: Any) -> tuple[Operand, Operand]:
        """The ends of the support."""
        return self.support.low, self.support.high

    def implied(self, *args: Any, **kwargs: Any) -> Mapping[str, tuple[Expr, Domain]]:
        """Combinations of the arguments that have a range of their own, by their name in messages."""
        return {}

    def logpdf(self, *args: Any, **kwargs: Any) -> Expr:
        """(y, ...): the log density or mass."""
        raise NotImplementedError

    def logcdf(self, *args: Any, **kwargs: Any) -> Expr:
        """(y, ...): log P(Y <= y)."""
        return log1mexp(self.logsf(*args))

    def logsf(self, *args: Any, **kwargs: Any) -> Expr:
        """(y, ...): log P(Y > y)."""
        return log1mexp(self.logcdf(*args))

    def tails(self, *args: Any, **kwargs: Any) -> tuple[Expr, Expr]:
        """(y, ...): both of those."""
        return self.logcdf(*args), self.logsf(*args)

    def quantile(self, *args: Any, **kwargs: Any) -> Expr | None:
        """(log p, log(1 - p), ...): the quantile in closed form."""
        return None

    def quantile_start(self, *args: Any, **kwargs: Any) -> Operand:
        """(log p, log(1 - p), ...): where the search for a quantile starts. It needs no derivative."""
        return math.nan

    def moments(self, *args: Any, **kwargs: Any) -> tuple[Expr, Expr] | None:
        """The mean and the variance in closed form."""
        return None

    def log_mass_at_infinity(self, *args: Any, **kwargs: Any) -> Operand:
        """log P(Y = inf), if the distribution is defective."""
        return -math.inf

    def size_biased(self, *args: Any, **kwargs: Any) -> tuple[Family, Sequence[Expr]]:
        """For counts: the family and arguments whose mass at y - 1 is y·P(y)/mean. It gives truncated moments."""
        raise NotImplementedError

    def count_moments(self, *args: Any, **kwargs: Any) -> tuple[Expr, Expr] | None:
        """(low, high, ...): for counts that have no size-biased family, the mean and variance given low < Y <= high."""
        return None

    def log_mass(self, *args: Any, **kwargs: Any) -> Expr:
        """The log of the density's integral, where that has to be checked."""
        return ZERO

    def draw(self, *args: Any, **kwargs: Any) -> Array | None:
        """(generator, ...): random values for arrays of valid arguments, if there is a better way than by quantiles."""
        return None

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        """A guess at each usual argument, under which every row is possible."""
        raise NotImplementedError

    def maxima(self, sample: SortedSample) -> Points:
        """The maxima of the likelihood of a plain sample, if it has a way to find them all. Otherwise none.

        One at a kink or on an end of the support must be exact. Any other is a start for Newton's method, and a limit
        or a pole is given by a point far towards it. NumPy's warnings are off.
        """
        return []

    @property
    def finds_maxima(self) -> bool:
        """Whether it has `maxima` of its own."""
        return type(self).maxima is not Family.maxima

    def mustart(self, y: Array, *args: Any, **kwargs: Any) -> Array:
        """The linked argument estimated from each row alone, given typical values of all the arguments."""
        return y

    def shifted(self, by: Expr, named: Mapping[str, Expr]) -> dict[str, Expr] | None:
        """The arguments of by + Y, in the spelling of `named`. None if that is not in the family."""
        if not self.locations:
            return None
        return {name: by + x if name in self.locations else x for name, x in named.items()}

    def scaled(self, by: Expr, named: Mapping[str, Expr]) -> dict[str, Expr] | None:
        """The arguments of by·Y, in the spelling of `named`. None if that is not in the family."""
        if not self.dimensions:
            return None
        return {name: _times_power(x, by, self.dimensions.get(name, 0)) for name, x in named.items()}

    def location_scale(self, *args: Any, **kwargs: Any) -> LocationScale | None:
        """The location and the scale of Y or of log Y."""
        return None

    def standardised(self, *args: Any, **kwargs: Any) -> Standardised | None:
        """(z, ...): the non-centred form, if there is a better one than the quantile at Φ(z)."""
        return None

    def unconstrained_form(self, *args: Any, **kwargs: Any) -> UnconstrainedForm | None:
        """The rough centre and spread of Y, log Y or logit Y."""
        form = self.location_scale(*args)
        ends = self.support_bounds(*args)
        if form is None or any(isinstance(end, Expr) for end in ends):
            return None
        return UnconstrainedForm(form.location, form.scale, self.support.low, self.support.high)

    def tail_index(self, *args: Any, **kwargs: Any) -> Expr | None:
        """The k for which both tails fall as |y|^-k."""
        return None

    def trials(self, *args: Any, **kwargs: Any) -> Trials | None:
        """The trials whose successes it counts."""
        return None

    def fisher(self, *args: Any, **kwargs: Any) -> Fisher | None:
        """The expected information in closed form."""
        return None

    def conjugate_kernel(self, *args: Any, **kwargs: Any) -> ConjugateKernel | None:
        """(y, ...): the gamma or beta kernel of the density in one of its arguments."""
        return None

    def conjugate_prior(self, *args: Any, **kwargs: Any) -> ConjugatePrior | None:
        """The gamma or beta distribution that it is."""
        return None

    def compound(self, *args: Any, **kwargs: Any) -> tuple[str, Sequence[Expr]] | None:
        """(a, b, ...): the name and arguments of the family that Y follows if its kernel's variable has this prior."""
        return None

    def entropy(self, *args: Any, **kwargs: Any) -> Array | None:
        """The entropy in closed form, for arrays of arguments."""
        return None

    def divergence(self, *args: Any, **kwargs: Any) -> Array | None:
        """(..., ...): the Kullback-Leibler divergence in closed form, for the arrays of one member and then another."""
        return None


class LocationScaleFamily(Family):
    """Y = loc + scale·Z. Any other argument is a shape of Z."""

    group = "real"
    linked_argument = "loc"
    locations = ("loc",)
    dimensions: ClassVar = {"loc": 1, "scale": 1}
    standard: ClassVar[StandardLaw] = StandardLaw.OTHER

    def location_scale(self, *args: Expr) -> LocationScale:
        named = dict(zip(self.arguments, args, strict=True))
        return LocationScale(named["loc"], named["scale"], IDENTITY, self.standard)

    def standardised(self, z: Expr, *args: Expr) -> Standardised | None:
        named = dict(zip(self.arguments, args, strict=True))
        standard = named | {"loc": ZERO, "scale": ONE}
        density = self.logpdf(z, *standard.values()) + LOG_ROOT_2PI
        kinks = () if self.kink is None else (z - standard[self.kink],)
        return Standardised(named["loc"] + named["scale"] * z, density, kinks)
