"""Profiles of a fit's quantities, and the shares of a vector response."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.families.vector import Categorical, VectorPart
from thetahat.numerics.arrays import Array
from thetahat.predict.links import inner_part, outer_part
from thetahat.predict.row_profiles import profile_rows

_ROOTS = np.array([0.12, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.15, 1.3])  # as multiples of the cut-off


@dataclass(frozen=True)
class Profile:
    """How far the objective drops at each value, how far a normal approximation says it does, and the χ² cut-off."""

    values: Array
    drops: Array
    parabola: tuple[Array, Array]
    cutoff: float
    #: Whether the profile levels off below the cut-off, on the left and on the right.
    open: tuple[bool, bool]


def profile_of(optimum: Optimum, expr: Expr, level: float) -> Profile:
    """The profile of an expression in the user's parameters."""
    z, internal = float(special.ndtri((1 + level) / 2)), optimum.likelihood.transform.rewrite(expr)
    roots, inner = z * np.concatenate([-_ROOTS[::-1], _ROOTS]), inner_part(internal, (ops.exp,))
    ends = profile_rows(optimum, inner, Rows(1), roots).target
    values = outer_part(internal, inner, np.where(np.isfinite(ends), ends, np.nan), Rows(len(ends)))
    estimate, error = optimum.values([expr])[0], optimum.errors([expr])[0]
    values, drops = np.insert(values, len(_ROOTS), estimate), np.insert(roots**2 / 2, len(_ROOTS), 0)
    # At a bound the profile stops short of the wanted drop, and all further ends are the same point.
    inward = np.concatenate([values[1 : len(_ROOTS) + 1], [np.nan], values[len(_ROOTS) : -1]])
    reached, steps = np.isfinite(values) & (values != inward), np.linspace(roots[0], roots[-1], 81)
    at_cutoff = np.isinf(ends[np.abs(roots) == z])
    with np.errstate(invalid="ignore"):
        parabola = estimate + error * steps, steps**2 / 2
    return Profile(values[reached], drops[reached], parabola, z * z / 2, (bool(at_cutoff[0]), bool(at_cutoff[1])))


def category_shares(optimum: Optimum, which: int) -> tuple[str, tuple[str, ...], Array, Array]:
    """A vector response's name, its categories, and the observed and the fitted share of each over all rows."""
    likelihood = optimum.likelihood
    law, rows = likelihood.observations[which], likelihood.rows
    weights = rows.frequencies
    if isinstance(law.distribution, Categorical):
        name, means = law.label, law.distribution.probabilities
        labels = likelihood.model.scope.levels[law.response.name[1:-1]]
        observed = np.bincount(on_rows(law.response, rows).astype(np.intp), weights, len(labels))
    else:
        assert isinstance(law.distribution, VectorPart)
        name = law.distribution.group
        parts = [
            o
            for o in likelihood.observations
            if isinstance(o.distribution, VectorPart) and o.distribution.group == name
        ]
        labels, means = tuple(part.label for part in parts), [part.distribution.mean() for part in parts]
        observed = np.array([on_rows(part.response, rows) @ weights for part in parts])
    fitted = likelihood.evaluate(means, optimum.theta[None], rows)[:, 0] @ weights
    return name, labels, observed / observed.sum(), fitted / observed.sum()
