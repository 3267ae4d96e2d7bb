"""Rough values of the latents, read off the responses. They start the search for the mode and for the parameters."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ONE, ZERO, Expr, column, substitute, unknowns
from thetahat.engine.implicit import INVERSES
from thetahat.engine.interpreter import on_rows
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.families.base import Sample
from thetahat.language.factor import Factor
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.likelihood.recording import has_response
from thetahat.numerics.arrays import Array, Index

_ESTIMATE = column("#estimate")
#: What an operand with parameters is taken to be while they are unknown. In any other operation it is 1.
_NEUTRAL = {ops.add: ZERO, ops.subtract: ZERO}


class _Reading(NamedTuple):
    """For each of a latent's nodes, a row near it, on which `solution` is the x that suits that row alone."""

    nodes: Index
    rows: Rows
    solution: Expr


class Proxies:
    """Where several latents add up to one argument, the first takes all of it. One that no response shows is 0."""

    @np.errstate(all="ignore")
    def __init__(self, system: LatentSystem) -> None:
        density, nodes = system.density, system.nodes
        self._layout = density.layout
        self._readings: list[_Reading] = []
        #: A value for each node that needs no parameters.
        self.values = np.zeros(system.size)
        integrand = density.integrand
        effects = [each for each in integrand.effects if each.leaf is density.own_leaf(each.name)]
        effects = [each for each in effects if each.name in density.model.processes]
        effects.sort(key=lambda effect: not system.unpaired[nodes.latents[effect.name].numbers].any())
        for factor in integrand.observations:
            if (linked := _linked(factor.map(integrand.standard), nodes.rows)) is None:
                continue
            argument, used, rows = linked
            for effect in effects:
                rough = _undone(argument, effect.z, with_parameters=False)
                solution = _undone(argument, effect.z, with_parameters=True)
                if rough is None or solution is None or not (finite := np.isfinite(on_rows(rough, rows))).any():
                    continue
                latent = nodes.latents[effect.name]
                nearest = np.minimum(np.searchsorted(used[finite], latent.rows), finite.sum() - 1)
                near = rows.take(np.flatnonzero(finite)[nearest])
                self.values[latent.numbers] = on_rows(rough, near)
                solution = substitute([solution], dict.fromkeys(integrand.variables, ZERO))[0]
                if solution.has_parameters and system.unpaired[latent.numbers].any():
                    self._readings.append(_Reading(latent.numbers, near, solution))
                break

    def at(self, theta: Array) -> Array:
        """The values that suit these parameters, shape (problems, nodes)."""
        values = np.tile(self.values, (len(theta), 1))
        for nodes, rows, solution in self._readings:
            found = program([solution], self._layout).values(theta, rows)[0]
            values[:, nodes] = np.where(np.isfinite(found), found, values[:, nodes])
        return values


_FOUND: WeakKeyDictionary[LatentSystem, Proxies] = WeakKeyDictionary()


def proxies_of(system: LatentSystem) -> Proxies:
    """Those of a system, which are found once."""
    if system not in _FOUND:
        _FOUND[system] = Proxies(system)
    return _FOUND[system]


def _linked(factor: Factor, rows: Rows) -> tuple[Expr, Index, Rows] | None:
    """The family's linked argument; and the rows that have a response, with a column of each one's estimate of it."""
    if not has_response(factor, rows):
        return None
    responses = on_rows(factor.response, rows)
    used = np.flatnonzero(np.isfinite(responses) & (rows.frequencies > 0))
    some = rows.take(used)
    sample = Sample(responses[used], some.frequencies, lambda x: None if x.has_parameters else on_rows(x, some))
    linked = factor.distribution.linked_argument(sample) if len(used) else None
    if linked is None:
        return None
    return linked[0], used, Rows(some.size, {**some.columns, _ESTIMATE.name: np.array(linked[1])})


def _undone(expr: Expr, z: Expr, with_parameters: bool) -> Expr | None:
    """z, given that the expression equals the estimate. None if its operations cannot be undone one by one."""
    value = _ESTIMATE
    while expr is not z:
        places = [at for at, argument in enumerate(expr.args) if z in unknowns([argument])]
        if len(places) != 1 or expr.op not in INVERSES:
            return None
        neutral = _NEUTRAL.get(expr.op, ONE)
        known = [neutral if argument.has_parameters and not with_parameters else argument for argument in expr.args]
        value = INVERSES[expr.op][places[0]](value, known[0], known[-1])
        expr = expr.args[places[0]]
    return value
