"""Below a shape of -1, a GEV or GPD density has a pole at its upper end, and the likelihood is infinite (Smith 1985).

A profile or a refit that strays there never comes back, so they all keep to the floor of each regular region.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.engine import ops
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.families.base import Domain
from thetahat.families.traits import RegularRegion
from thetahat.inference.profiles import involved
from thetahat.language.affine import preimage
from thetahat.language.factor import Constraint, Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.recording import observed_intervals
from thetahat.numerics.arrays import Array, Index, Mask

#: A shape this near its floor is on it. A barrier method stops a little inside a constraint.
_ON_FLOOR = 1e-4


def regions_with_poles(likelihood: LogLikelihood) -> list[RegularRegion]:
    """The regular regions of the estimated shapes whose pole can lie on a value, in the user's parameters."""
    if not likelihood.factorises:
        return []
    return [
        region
        for factor in likelihood.model.observations
        for region in factor.distribution.regular_regions()
        if region.argument.has_parameters and _may_end_on_a_value(factor, likelihood.rows)
    ]


def _may_end_on_a_value(factor: Factor, rows: Rows) -> bool:
    """Whether the upper end can come down to an exact value. A row that is known to lie above them all prevents it."""
    if factor.is_exact:
        return True
    rows = rows if factor.by_row else NO_ROWS
    low, _, seen = observed_intervals(factor, rows)
    used = rows.counts(np.arange(rows.n_datasets)) > 0
    if factor.distribution.support().high.by_row:
        return bool((used & seen).any())
    exact, passed = (low.max(axis=1, where=used & kind, initial=-np.inf) for kind in (seen, ~seen))
    return bool((exact > passed).any())


def _clearance(likelihood: LogLikelihood, region: RegularRegion, theta: Array, dataset_index: Index) -> Array:
    """How far the lowest shape on any row is above the floor, at each point."""
    shape = likelihood.transform.rewrite(region.argument)
    rows = likelihood.rows if shape.by_row else NO_ROWS
    return np.asarray(likelihood.evaluate([shape], theta, rows, dataset_index)[0].min(axis=1) - region.bounded_above)


def _above_floor(likelihood: LogLikelihood, region: RegularRegion) -> LogLikelihood:
    """The floor as a bound if the shape is an affine function of a coordinate or of its exp, else as a constraint."""
    if affine := preimage(region.argument, Domain(region.bounded_above, np.inf, True, False)):
        leaf, allowed = affine
        coordinate = likelihood.transform.rewrite(leaf)
        ends = np.array([allowed.low, allowed.high])
        if coordinate.op is ops.exp:
            coordinate = coordinate.args[0]
            with np.errstate(divide="ignore"):
                ends = np.log(np.maximum(ends, 0))
        if coordinate is leaf:
            bounded = involved(likelihood, leaf) & likelihood.free
            low = np.where(bounded, np.maximum(likelihood.low, ends[0]), likelihood.low)
            high = np.where(bounded, np.minimum(likelihood.high, ends[1]), likelihood.high)
            return likelihood.within(low, high)
    label = f"{region.label} = {region.bounded_above:g}"
    return likelihood.subject_to([Constraint(region.argument - region.bounded_above, True, label)])


def without_poles(estimates: Estimates) -> LogLikelihood:
    """The likelihood with each shape kept above its floor, if it is above that at all the estimates."""
    likelihood = estimates.likelihood
    for region in regions_with_poles(likelihood):
        if (_clearance(likelihood, region, estimates.theta, estimates.dataset_index) > 0).all():
            likelihood = _above_floor(likelihood, region)
    return likelihood


def clear_of_poles(optimum: Optimum) -> Optimum:
    """The same fit, with the likelihood `without_poles`."""
    likelihood = without_poles(Estimates.of(optimum))
    return optimum if likelihood is optimum.likelihood else replace(optimum, likelihood=likelihood)


def at_poles(likelihood: LogLikelihood, theta: Array, dataset_index: Index) -> Mask:
    """Which points have a shape on its floor."""
    found = np.zeros(len(theta), dtype=bool)
    for region in regions_with_poles(likelihood):
        found |= np.abs(_clearance(likelihood, region, theta, dataset_index)) < _ON_FLOOR
    return found
