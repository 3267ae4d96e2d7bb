"""What a combinator declares, and the checks on a call that all of them share."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from thetahat.engine.graph import Expr
from thetahat.errors import ModelError, suggestion
from thetahat.families.base import Distribution, Domain
from thetahat.families.derived import Derived

Positional: TypeAlias = Sequence[Expr | Distribution]
Named: TypeAlias = Mapping[str, Expr | Distribution]

#: A limit, which may be infinite.
LIMIT = Domain(closed_low=True, closed_high=True)
_ALIASES = {"lower": "low", "upper": "high", "family": "f"}


class Combinator(NamedTuple):
    """A way to make a distribution from others. `build` takes the call's arguments and the response's leaf."""

    name: str
    signature: str
    summary: str
    build: Callable[[Positional, Named, Expr], Derived]


class Call:
    """A call's arguments, matched to the names in a signature such as "shifted(f, by)"."""

    def __init__(self, signature: str, args: Positional, named: Named, names: Sequence[str] | None = None) -> None:
        self.signature, self.name = signature, signature.partition("(")[0]
        names = signature[len(self.name) + 1 : -1].split(", ") if names is None else names
        if len(args) > len(names):
            raise self.error(f"{self.name} takes {len(names)} arguments, but has {len(args) + len(named)}.")
        self.given = dict(zip(names, args, strict=False))
        for written, value in named.items():
            name = _ALIASES.get(written, written)
            if name not in names:
                raise ModelError(f"{self.name} has no argument called {written}.{suggestion(written, names)}")
            if name in self.given:
                raise self.error(f"{self.name} is given its {name} twice.")
            self.given[name] = value

    def error(self, message: str) -> ModelError:
        """The message, followed by the right form of the call."""
        return ModelError(f"{message} Write {self.signature}.")

    def expression(self, name: str, default: Expr | None = None) -> Expr:
        """An argument that must be an expression."""
        value = self.given.get(name, default)
        if value is None:
            raise self.error(f"{self.name} needs its {name}.")
        if not isinstance(value, Expr):
            raise self.error(f"{self.name}'s {name} must be a number or an expression, not a distribution.")
        return value

    def distribution(self, name: str) -> Derived:
        """An argument that must be a distribution."""
        value = self.given.get(name)
        if not isinstance(value, Derived):
            raise self.error(f"{self.name}'s {name} must be a distribution, such as normal(mean, sd).")
        if value.expected_events() is not None:
            raise ModelError(f"{value.name} goes outermost: {value.name}(n1, {self.name}(...), ...).")
        if value.is_semicontinuous:
            raise ModelError(self._no_mass_and_density(value))
        return value

    def _no_mass_and_density(self, value: Derived) -> str:
        both = "which has both a mass and a density"
        if not value.mixture_components():
            return f"{self.name} cannot take {value.name}, {both}. Write {value.name}(...) alone."
        outermost = f"Put {value.name} outermost: {value.name}({self.name}(...), p_zero)."
        return f"{self.name} cannot take {value.name} of a continuous family, {both}. {outermost}"
