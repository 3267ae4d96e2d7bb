"""From a call in the model text to a distribution, or to a message that says what is wrong with the call."""

import math
from collections.abc import Mapping, Sequence

from thetahat.engine.graph import Expr, constant
from thetahat.errors import ModelError, suggestion
from thetahat.families.base import Distribution, Domain
from thetahat.families.combinators import COMBINATORS
from thetahat.families.derived import Derived, is_constant
from thetahat.families.family import Family
from thetahat.families.member import Member, holds
from thetahat.families.registry import FAMILIES

_ALIASES = {"location": "loc", "prob": "p", "probability": "p"}


def build(
    name: str,
    args: Sequence[Expr | Distribution],
    named: Mapping[str, Expr | Distribution],
    response: Expr,
    own: Family | None = None,
) -> Distribution:
    """The family or combinator `name` with these arguments. `response` stands for y inside `density`.

    `own` is the user's family of that name, if there is one.
    """
    built: Derived
    if family := own or FAMILIES.get(name):
        built = _member(family, args, named)
    elif name in COMBINATORS:
        built = COMBINATORS[name].build(args, named, response)
    else:
        raise ModelError(f"There is no family called {name}.{suggestion(name, [*FAMILIES, *COMBINATORS])}")
    for expr, domain, label in built.arguments():
        if is_constant(expr) and not holds(domain, expr.number):
            raise ModelError(f"{label} must be {_describe(domain, expr.number)}, but it is {expr.number:.10g}.")
    return built.simplified()


def _member(family: Family, args: Sequence[Expr | Distribution], named: Mapping[str, Expr | Distribution]) -> Member:
    usual = list(family.arguments)
    spellings = [family.usual, *family.spellings]
    forms = " or ".join([family.signature, *family.other_signatures])
    if len(args) > len(usual):
        count = "1 argument" if len(usual) == 1 else f"{len(usual)} arguments"
        raise ModelError(f"{family.name} takes {count}, but has {len(args) + len(named)}. Write {family.signature}.")
    given = dict(zip(usual, args, strict=False))
    names = list(dict.fromkeys(name for spelling in spellings for name in spelling.arguments))
    for written, value in named.items():
        name = written if written in names else _ALIASES.get(written, written)
        name = family.aliases.get(name, name)
        if name not in names:
            raise ModelError(f"{family.name} has no argument called {written}.{suggestion(written, names)}")
        if name in given:
            raise ModelError(f"{family.name} is given its {name} twice. Write {forms}.")
        given[name] = value
    given = {name: constant(value) for name, value in family.defaults.items()} | given
    values = {name: value for name, value in given.items() if isinstance(value, Expr)}
    if wrong := [name for name in given if name not in values]:
        raise ModelError(
            f"{family.name}'s {wrong[0]} must be a number or an expression, not a distribution. "
            "To give it one, name it and write a line of its own: name ~ family(...)."
        )
    for spelling in spellings:
        if values.keys() == spelling.arguments.keys():
            own = [values[name] for name in spelling.arguments]
            if limit := family.limit(*spelling.to_usual(*own)):
                return Member(FAMILIES[limit[0]], limit[1])
            return Member(family.special_case(*spelling.to_usual(*own)), own, spelling)
    for spelling in spellings:
        if values.keys() < spelling.arguments.keys():
            missing = " and ".join(name for name in spelling.arguments if name not in values)
            raise ModelError(f"{family.name} needs its {missing}. Write {forms}.")
    raise ModelError(f"{family.name} cannot take {' and '.join(values)} together. Write {forms}.")


def _describe(domain: Domain, value: float) -> str:
    ends = []
    if math.isinf(value) and domain.low == 0 and domain.high == math.inf:
        ends.append("finite")
    if domain.low > -math.inf:
        ends.append(f"{'at least' if domain.closed_low else 'above'} {domain.low:g}")
    if domain.high < math.inf:
        ends.append(f"{'at most' if domain.closed_high else 'below'} {domain.high:g}")
    if domain.whole:
        return ", ".join(["a whole number", *ends])
    return " and ".join(ends) or ("a number" if domain.closed_high else "a finite number")
