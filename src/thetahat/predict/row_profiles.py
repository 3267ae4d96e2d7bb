"""Profile-likelihood limits of an expression on each of some rows, for fits that lack standard errors."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import Expr, column_names
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.inference.poles import clear_of_poles
from thetahat.inference.profiles import rough_scales
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.constrained import Targets
from thetahat.optimize.profile import ProfileLimits, profile_limits
from thetahat.optimize.trust_region import first_dataset
from thetahat.predict.delta_method import working_covariance


def profile_rows(optimum: Optimum, expr: Expr, rows: Rows, roots: Array) -> ProfileLimits:
    """Where the profile of an expression in the coordinates reaches each signed root, ordered by root, then by row."""
    likelihood = optimum.likelihood
    slopes = np.nan_to_num(likelihood.jacobian(expr, optimum.theta[None], rows)[0])
    with np.errstate(all="ignore"):
        scales = np.sqrt(np.abs(((slopes @ working_covariance(optimum)) * slopes).sum(axis=1)))
        if len(lost := np.flatnonzero(optimum.doubtful & slopes.any(axis=0))):
            scales += np.linalg.norm(slopes[:, lost] * _scales(optimum, lost), axis=1)
    scales = np.where((scales > 0) & np.isfinite(scales), scales, 1.0)
    datasets = Rows(1, {name: np.ascontiguousarray(rows.columns[name][:, None]) for name in column_names([expr])})
    which = np.tile(np.arange(rows.size), len(roots))
    return _follow(optimum, Targets([expr], likelihood.transform.layout, which, datasets), roots, scales)


def profile_coordinates(optimum: Optimum, positions: Index, roots: Array) -> ProfileLimits:
    """As `profile_rows`, for some of the coordinates themselves."""
    transform = optimum.likelihood.transform
    which = np.tile(np.arange(len(positions)), len(roots))
    targets = Targets([transform.leaf(at) for at in positions], transform.layout, which)
    return _follow(optimum, targets, roots, _scales(optimum, positions))


def _scales(optimum: Optimum, positions: Index) -> Array:
    return rough_scales(optimum, [optimum.likelihood.transform.leaf(at) for at in positions])


def _follow(optimum: Optimum, targets: Targets, roots: Array, scales: Array) -> ProfileLimits:
    count = len(targets.which)
    start, wanted = np.tile(optimum.theta, (count, 1)), np.repeat(roots, len(scales))
    likelihood = clear_of_poles(optimum).likelihood
    return profile_limits(likelihood, targets, start, first_dataset(count), wanted, scales[targets.which])
