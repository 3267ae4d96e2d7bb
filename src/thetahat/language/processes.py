"""Latents whose levels depend on each other. A lag of a latent is a gather at a lagged column of its codes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from thetahat.engine.graph import GATHER, Expr, unknowns
from thetahat.language.factor import Factor, arguments_of
from thetahat.language.series import LaggedColumn

GP = "gp"


def steps_back(leaf: Expr) -> int:
    """By how many rows an unknown is lagged."""
    return LaggedColumn.named(leaf.args[0].name).steps if leaf.op is GATHER else 0


def present_names(factor: Factor) -> list[str]:
    """The unknowns that a factor's family reads, but for those that it reads only on earlier rows."""
    return list(dict.fromkeys(leaf.name for leaf in unknowns(arguments_of([factor])) if not steps_back(leaf)))


def process_names(
    laws: Mapping[str, Factor], observations: Iterable[Factor], per_row: Iterable[str]
) -> tuple[str, ...]:
    """The latents that are Gaussian processes or series, and those that feed a series from earlier rows."""
    found = {name for name, law in laws.items() if law.distribution.process_form() is not None}
    for name, law in laws.items():
        if lagged := {leaf.name for leaf in unknowns(law.expressions) if steps_back(leaf)} & laws.keys():
            found |= {name, *lagged}
    if own_rows := laws.keys() & set(per_row):
        found |= {leaf.name for leaf in unknowns(arguments_of(observations)) if steps_back(leaf)} & own_rows
    return tuple(name for name in laws if name in found)
