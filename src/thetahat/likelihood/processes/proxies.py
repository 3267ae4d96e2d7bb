"""Rough values of the latents, read off the responses. They start the search for the mode and for the parameters."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ONE, ZERO, Expr, column, unknowns
from thetahat.engine.implicit import INVERSES
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.families.base import Sample
from thetahat.language.factor import Factor
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.likelihood.recording import has_response
from thetahat.numerics.arrays import Array, Index

_FOUND: WeakKeyDictionary[LatentSystem, Array] = WeakKeyDictionary()
_ESTIMATE = column("#estimate")
#: What an unknown operand is taken to be.
_NEUTRAL = {ops.add: ZERO, ops.subtract: ZERO, ops.multiply: ONE, ops.divide: ONE}


def proxies_of(system: LatentSystem) -> Array:
    """A value of x for each node. Those of a latent that the responses do not show are 0."""
    if system not in _FOUND:
        _FOUND[system] = _proxies(system)
    return _FOUND[system]


@np.errstate(all="ignore")
def _proxies(system: LatentSystem) -> Array:
    """Where several latents add up to one argument, the first takes all of it."""
    density, nodes = system.density, system.nodes
    values = np.zeros(system.size)
    effects = [each for each in density.integrand.effects if each.leaf is density.own_leaf(each.name)]
    effects.sort(key=lambda effect: not system.unpaired[nodes.latents[effect.name].numbers].any())
    for factor in density.integrand.observations:
        for effect in effects:
            latent = nodes.latents[effect.name]
            found = _solved(factor.map(density.integrand.standard), effect.z, nodes.rows)
            if found is not None and latent.of_row is not None:
                rows, estimates = found
                values[latent.numbers] = np.interp(latent.rows, rows, estimates)
                break
    return values


def _solved(factor: Factor, z: Expr, rows: Rows) -> tuple[Index, Array] | None:
    """Some rows, and on each the z at which the family's linked argument suits that row alone."""
    if not has_response(factor, rows):
        return None
    responses = on_rows(factor.response, rows)
    used = np.flatnonzero(np.isfinite(responses) & (rows.frequencies > 0))
    some = rows.take(used)
    sample = Sample(responses[used], some.frequencies, lambda x: None if x.has_parameters else on_rows(x, some))
    linked = factor.distribution.linked_argument(sample) if len(used) else None
    solution = None if linked is None else _undone(linked[0], z)
    if linked is None or solution is None:
        return None
    estimates = on_rows(solution, some, {_ESTIMATE.name: linked[1]})
    finite = np.isfinite(estimates)
    return (used[finite], estimates[finite]) if finite.any() else None


def _undone(expr: Expr, z: Expr) -> Expr | None:
    """z, given that the expression equals the estimate. None if its operations cannot be undone one by one."""
    value = _ESTIMATE
    while expr is not z:
        places = [at for at, argument in enumerate(expr.args) if z in unknowns([argument])]
        if len(places) != 1 or expr.op not in INVERSES:
            return None
        known = [_NEUTRAL.get(expr.op, ONE) if argument.has_parameters else argument for argument in expr.args]
        value = INVERSES[expr.op][places[0]](value, known[0], known[-1])
        expr = expr.args[places[0]]
    return value
