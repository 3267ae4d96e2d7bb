"""A density that is highest where it has no mass: at the tip of a funnel, as when a regression can fit exactly.

One scale is stepped along, with the other unknowns at their best and integrated out by Laplace's method (Tierney and
Kadane 1986). The normals at those steps together cover the funnel.
"""

from __future__ import annotations

import numpy as np

from thetahat.bayes.diagonal import NONE_HELD, diagonal_metric, lbfgs_steps
from thetahat.bayes.metric import Metric
from thetahat.bayes.target import Target
from thetahat.engine.algebra import names_in
from thetahat.language.factor import expressions_of
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.trust_region import trust_region_newton

#: Logarithms of the scale at which its mass is first sought, and the finer steps around the best of them.
_COARSE = np.arange(-90.0, 91.0, 3.0)
_STEP = 0.5
_FINE = np.arange(-12.0, 12.1, _STEP)
#: How far the log mass must fall on both sides, and how far down slices are kept.
_FALL, _KEPT = 4.0, 10.0
#: Scales tried alone, and the most funnels that are sliced at once.
_MOST_TRIED, _MOST_FUNNELS = 3, 8
#: A curvature in a logarithm below which the data no longer hold it.
_SLACK = 1e-2
#: A slice with a smaller scaled eigenvalue is so near singular that rounding would show in its mass.
_LEAST_CURVATURE = 1e-11
#: A scale has run off if its logarithm ends this far from where the mass is.
_RUN_OFF = 3.0
#: How far from its start that mass is sought. Further on, rounding would make false modes.
_FARTHEST = 18.0
#: How far behind the start the steps towards the tip begin, since the start may itself be past the mass.
_BEHIND = 2.0
#: The sd of a slice along the funnel. At this share of a step, neighbours add up to a smooth density.
_THICKNESS = 0.6 * _STEP
#: A slice whose width is below this share of its centre would lose mass to rounding.
_NARROWEST = 1e-12

#: A normal across the funnel, and the log density at its centre.
Slice = tuple[Metric, float]


def funnel(target: Target, tip: Array) -> list[Slice]:
    """The slices that hold the mass, the one of most mass first. Empty if no scale's mass falls away on both sides."""
    transform = target.likelihood.transform
    scales = np.flatnonzero(target.bounded & (transform.low < transform.high))
    information = target.value_grad_hess(tip[None])[2][0]
    slack = scales[np.abs(information[scales, scales]) < _SLACK]
    farthest_first = scales[np.argsort(-np.abs(tip[scales]))]
    groups = list(farthest_first[:_MOST_TRIED, None])
    if 1 < len(slack) <= _MOST_FUNNELS:
        groups.insert(0, slack)
    for group in groups:
        slices, masses = _slices(target, tip, group, group, _COARSE)
        if not has_interior_maximum(masses):
            continue
        found: list[Slice] = []
        for at in group[:, None]:
            best = slices[masses.argmax()][0].centre
            slices, masses = _slices(target, best, group, at, best[at] + _FINE)
            if len(group) > 1 and not has_interior_maximum(masses):
                break
            found += [part for part, mass in zip(slices, masses, strict=True) if mass > masses.max() - _KEPT]
        else:
            return sorted(found, key=lambda part: -part[1] - part[0].log_volume)
    return []


def short_of_tip(target: Target, start: Array, ends: Array) -> tuple[Array, Index]:
    """Where the mass is, if the latents can fit the data exactly and maximising has so taken the data's scales to 0.

    The runs began at z = `start` and reached the points `ends`. Gives one point and those scales, or else the ends
    and no scales. Either way the target is tuned for the points given.
    """
    z = target.transform.to_centred(ends)
    tip = z[[target.value(ends).argmax()]]
    scales = _run_off(target, tip[0] - start)
    if not len(scales):
        return ends, NONE_HELD
    # A poor start moves scales far too. Only at a tip is there less mass than on the way to it.
    at_tip = _log_mass(target, target.retune(target.transform.from_centred(tip)))
    moves = (tip[0] - start)[scales]
    length = np.abs(moves).max()
    point = tip.copy()
    best, highest = tip, -np.inf
    for distance in np.arange(-_BEHIND, min(length - _RUN_OFF, _FARTHEST), _STEP):
        point[:, scales] = start[scales] + moves * distance / length
        v = lbfgs_steps(target, target.transform.from_centred(point), scales)
        point = target.transform.to_centred(v)
        mass = _log_mass(target, v)
        if mass > highest:
            best, highest = point.copy(), mass
        elif mass < highest - _FALL:
            break
    if highest > max(at_tip, mass):  # the mass has a mode, and falls from there
        return target.retune(target.transform.from_centred(best)), scales
    return target.retune(target.transform.from_centred(z)), NONE_HELD


def _run_off(target: Target, moves: Array) -> Index:
    """The bounded parameters of the observations that have moved far, and about as far as any."""
    likelihood = target.likelihood
    names = [name for name in names_in(*expressions_of(likelihood.observations)) if name in likelihood.model.parameters]
    at = likelihood.transform.positions(name for name in names if name not in target.transform.noncentred)
    lengths = np.abs(moves[at]) * target.bounded[at]
    return np.compress(lengths > max(_RUN_OFF, lengths.max(initial=0) / 2), at)


def _log_mass(target: Target, v: Array) -> float:
    return float(target.value(v)[0] + diagonal_metric(target, v).log_volume)


def has_interior_maximum(masses: Array) -> bool:
    """Whether a row of log masses falls well away at both ends."""
    return bool(len(masses) and masses[[0, -1]].max() < masses.max() - _FALL)


def _slices(target: Target, start: Array, group: Index, moved: Index, steps: Array) -> tuple[list[Slice], Array]:
    """With a group of scales held, and some of them at each step: the slices that are regular, and their log masses."""
    starts = np.tile(start, (len(steps), 1))
    starts[:, moved] = steps[:, None]
    held = np.zeros(starts.shape, dtype=bool)
    held[:, group] = True
    ends = trust_region_newton(target, starts, held=held, iterations=40, tolerance=1e-6)
    information = np.where(held[:, None] | held[..., None], 0.0, ends.information)
    information[:, group, group] = 1.0
    information[:, moved, moved] = _THICKNESS**-2
    sound = ends.converged & np.isfinite(ends.value)
    sound &= DenseCurvature(ends.information, ~held).spectrum.values[:, 0] > _LEAST_CURVATURE
    sound &= (conditional_errors(information) > _NARROWEST * np.abs(ends.theta)).all(axis=1)
    slices = [
        (Metric.of_information(ends.theta[i], information[i]), float(ends.value[i])) for i in np.flatnonzero(sound)
    ]
    return slices, np.array([value + metric.log_volume for metric, value in slices])
