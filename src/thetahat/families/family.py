"""What a family declares. Censoring, truncation, derivatives and information all follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from thetahat.engine.graph import Expr, Operand
from thetahat.engine.ops import log1mexp
from thetahat.families.base import REAL, Domain
from thetahat.families.summary import SampleSummary, Values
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


class Family:
    """A family of distributions. Its methods take the usual arguments, in order, after their own.

    It gives `logpdf`, `start`, and `tails` or one of `logcdf` and `logsf`. These need hold only inside the support.
    Quantiles, moments and draws are found numerically unless it gives them too.
    """

    name: ClassVar[str]
    group: ClassVar[Group]
    arguments: ClassVar[Mapping[str, Domain]] = {}
    #: The density in one line, and the same distribution in scipy.stats and in R.
    formula: ClassVar[str]
    scipy: ClassVar[str]
    r: ClassVar[str]
    #: The values that it can take for some arguments. `support_bounds` narrows the ends.
    support: ClassVar[Domain] = REAL
    #: Other sets of arguments, and other names for single ones. Both go by name only.
    spellings: ClassVar[Sequence[Spelling]] = ()
    aliases: ClassVar[Mapping[str, str]] = {}
    #: The argument that regressions usually model. `mustart` estimates it row by row.
    linked_argument: ClassVar[str | None] = None
    #: Whether Newton's method from `start` reaches the only maximum.
    reliable: ClassVar[bool] = True
    #: If it is not reliable: how many starts suffice on an ample sample when all its arguments are free.
    guesses: ClassVar[int] = 4
    #: Whether the density has no kink.
    smooth: ClassVar[bool] = True
    #: The period of an angle. Any real value is then valid, and `support_bounds` gives the turn on which the cdf rises.
    period: ClassVar[float | None] = None

    @property
    def discrete(self) -> bool:
        """Whether it has masses on whole numbers."""
        return self.support.whole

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

    def is_defective(self, *args: Any, **kwargs: Any) -> Operand:
        """1 where some of the probability lies at +inf."""
        return 0

    def size_biased(self, *args: Any, **kwargs: Any) -> tuple[Family, Sequence[Expr]]:
        """For counts: the family and arguments whose mass at y - 1 is y·P(y)/mean. It gives truncated moments."""
        raise NotImplementedError

    def draw(self, *args: Any, **kwargs: Any) -> Array | None:
        """(generator, ...): random values for arrays of valid arguments, if there is a better way than by quantiles."""
        return None

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        """A guess at each usual argument, under which every row is possible."""
        raise NotImplementedError

    def mustart(self, y: Array, *args: Any, **kwargs: Any) -> Array:
        """The pilot argument from each row alone, given typical values of all the arguments."""
        return y
