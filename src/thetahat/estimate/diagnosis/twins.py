"""Twins: maxima that fit every unit alike. Most are one solution under other labels, which the user need not hear of.

Swapped components or peaks, the sign of a width and a phase plus 2π are such relabellings. A twin that reports other
values, such as a volume when absorption and elimination change places, is another solution.
"""

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr, unknowns, walk
from thetahat.estimate.optimum import Optimum
from thetahat.language.factor import arguments_of
from thetahat.numerics.arrays import Array, Mask

#: In standard errors: two values that are the same to the solver's precision, and two that differ enough to matter.
_SAME_VALUE, APART = 0.02, 0.5
#: The share of a half turn by which two phases may miss being a whole number of half turns apart.
_SAME_PHASE = 1e-4
#: Arguments of a family that differ by this share are not the same ones.
_OTHER_ARGUMENT = 1e-2


def is_relabelling(optimum: Optimum, twin: Array) -> bool:
    """Whether a point that fits every unit as the optimum does also tells the user the same."""
    likelihood = optimum.likelihood
    transform = likelihood.transform
    points = np.stack([optimum.theta, twin])
    if _moves_components(optimum, points):
        return True
    values = transform.constrain(points)
    errors = optimum.parameter_errors()
    errors[_angles(optimum)] = np.nan
    if derived := list(likelihood.model.derived.values()):
        found = likelihood.evaluate([transform.rewrite(expr) for expr in derived], points)[..., 0]
        values = np.hstack([values, found.T])
        errors = np.append(errors, optimum.errors(derived))
    return not new_values(values[0], values[1], errors).any()


def new_values(own: Array, twin: Array, errors: Array) -> Mask:
    """Which of the reported values the twin does not have, in any place. Those with no error are not compared."""
    moved = np.abs(twin - own) > APART * errors
    tolerance = _SAME_VALUE * errors
    flipped = own[moved & (np.abs(own + twin) < tolerance)]
    shares = own[moved & (own > 0) & (own < 1)]
    spare = twin[moved].tolist()
    lost = moved.copy()
    for at in np.flatnonzero(moved):
        gaps = np.abs(np.abs(spare) - abs(own[at]))
        if gaps.min() < tolerance[at]:
            del spare[gaps.argmin()]
            lost[at] = False
    for at in np.flatnonzero(lost):
        # A start that is measured from the other end, as in a + b and -b, or the share that the others leave.
        equivalents = [*(own[at] + flipped), *(own[at] - flipped)]
        if 0 < own[at] < 1:
            equivalents += [1 - own[at], 1 - shares.sum()]
        half_turns = np.concatenate([spare + own[at], spare - own[at]]) / np.pi
        turned = np.abs(half_turns - half_turns.round()) < _SAME_PHASE
        lost[at] = not (turned.any() or (np.abs(np.subtract.outer(equivalents, spare)) < tolerance[at]).any())
    return lost


def _moves_components(optimum: Optimum, points: Array) -> bool:
    """Whether the twin gives a mixture or an angle other arguments, and so differs by that family's own symmetry."""
    likelihood = optimum.likelihood
    symmetric = [
        factor
        for factor in likelihood.observations
        if factor.distribution.mixture_components() or factor.distribution.is_circular
    ]
    if not symmetric or not likelihood.factorises:
        return False
    values = likelihood.evaluate(arguments_of(symmetric), points, likelihood.rows)
    return bool((np.ptp(values, axis=1).max(axis=1) > _OTHER_ARGUMENT * np.abs(values).max(axis=(1, 2))).any())


def _angles(optimum: Optimum) -> Mask:
    """The parameters that act only through sines and cosines: phases, and frequencies with their endless aliases.

    A frequency with a stated range is left out, as the user then expects just one alias in it.
    """
    transform = optimum.likelihood.transform
    arguments = arguments_of(optimum.likelihood.model.observations)
    waves: set[Expr] = {node for node in walk(arguments) if node.op in (ops.sin, ops.cos, ops.tan)}
    outside = {node.name for node in walk(arguments, stop=waves)}
    names = (set(names_in(*waves)) - outside) & transform.layout.keys()
    for angle in (wave.args[0] for wave in waves):
        leaves = [leaf for leaf in unknowns([angle]) if leaf.name in names]
        for leaf, slope in zip(leaves, gradient(angle, leaves), strict=True):
            if slope.by_row and np.isfinite(transform.range_of(leaf.name)).all():
                names.discard(leaf.name)
    return np.isin(np.arange(transform.size), transform.positions(names))
