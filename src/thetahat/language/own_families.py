"""The `families` option. A user's families travel among the `functions`, as the text calls both by name."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from thetahat.errors import ModelError
from thetahat.families import COMBINATORS, Family
from thetahat.families.vector_registry import VECTORS
from thetahat.language.arma import ARMA
from thetahat.language.chains import MARKOV
from thetahat.language.factor import RECORDINGS
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.multi_normal import LKJ, MULTI_NORMAL
from thetahat.language.processes import GP

#: Name in the text -> what `thetahat.family` gives, or what it takes.
Families: TypeAlias = Mapping[str, Any]

#: These decide how a statement is read before any family is looked up.
_RESERVED: Collection[str] = {*COMBINATORS, *VECTORS, *RECORDINGS, MULTI_NORMAL, LKJ, ARMA, GP, MARKOV}


def with_families(functions: Functions | None, families: Families | None) -> Functions | None:
    """The two options as one mapping."""
    if families is None:
        return functions
    from thetahat.families.user.family import family

    if not isinstance(families, Mapping):
        raise ModelError(
            f"families is a dict of names and families, not a {type(families).__name__}. "
            'Give each the name that the text calls it by: families={"mine": th.family(logpdf)}.'
        )
    joined: dict[str, Any] = dict(checked_functions(functions))
    for name, given in families.items():
        if not isinstance(name, str) or not name.isidentifier():
            raise ModelError(f"A key of families is the name that the text calls, not {name!r:.60}.")
        if name in joined or name in _RESERVED:
            other = "one of the functions" if name in joined else "a word of the model text"
            raise ModelError(f"{name} is {other}. Give the family another name.")
        joined[name] = _named(given if isinstance(given, Family) else family(given), name)
    return joined


@lru_cache(maxsize=64)
def _named(family: Any, name: str) -> Family:
    """The same object for each fit of a loop, so that they share its formulas."""
    named: Family = family.changed(name=name)
    return named


def own_families(functions: Mapping[str, object] | None) -> dict[str, Family]:
    """The families among the functions."""
    named: Mapping[str, object] = checked_functions(functions)
    return {name: given for name, given in named.items() if isinstance(given, Family)}
