"""Whether a posterior has finite mass.

Each suspect unknown is profiled outwards, with the others integrated out by Laplace's method. The mass of each decade
of distance must fall. A profile ends once that mass is negligible, so a plateau far below the mode, as where a rate
with a flat prior grows without limit, does not count: any sane upper limit would give the same posterior.
"""

from __future__ import annotations

import numpy as np

from thetahat.bayes.metric import DENSE
from thetahat.bayes.modes import PosteriorMode
from thetahat.bayes.priors import improper_names
from thetahat.bayes.target import Target
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.trust_region import trust_region_newton

#: Distances in standard deviations, and the longest that they may be in a logarithm.
_DISTANCES = ((12, 2), (1e2, 4), (1e3, 6), (1e4, 8), (1e5, 10), (1e6, 12))
#: A log mass this far below the mode's is lost in the rounding of their sum.
_NEGLIGIBLE = 40.0
#: A change in log mass from one distance to the next that is within the error of Laplace's method.
_LEVEL = 0.1
_MOST_PROFILED = 40


def has_infinite_mass(growth: Array, improper_prior: Mask) -> Mask:
    """By the last change in log mass. An improper prior needs the mass to fall, and a proper one only not to rise."""
    return np.asarray(growth > np.where(improper_prior, -_LEVEL, _LEVEL))


def improper(target: Target, mode: PosteriorMode) -> Finding | None:
    """The finding, if the posterior has no finite mass."""
    likelihood, transform = target.likelihood, target.likelihood.transform
    flat = np.isin(np.arange(target.size), transform.positions(improper_names(likelihood)))
    # Under proper priors only an infinite likelihood can do it, and then the mass has no mode.
    has_mode = mode.regular or bool(mode.slices) or len(mode.held) > 0 or target.size > DENSE
    suspect = (flat | (not has_mode)) & (transform.low < transform.high)
    few = suspect.sum() <= _MOST_PROFILED
    single = np.array([unknown.levels is None for unknown in transform.parameters.values() for _ in unknown.low])
    profiled = suspect & (few | single) & (target.size <= DENSE)
    runs_off = np.zeros(target.size, dtype=bool)
    with np.errstate(all="ignore"):
        for chosen, profile in ((profiled, True), (suspect & ~profiled, False)):
            for at in np.array_split(np.flatnonzero(chosen), 1 + chosen.sum() // 200) if chosen.any() else ():
                growth = _growth(target, mode, np.tile(at, 2), np.repeat([1.0, -1.0], len(at)), profile)
                runs_off[at] = has_infinite_mass(growth.reshape(2, -1).max(axis=0), flat[at])
    if not runs_off.any():
        return None
    names = tuple(label for label, off in zip(transform.labels, runs_off, strict=True) if off)
    run, them, each = ("runs", "it", "it") if len(names) == 1 else ("run", "them", "each")
    cause = (
        f"the data do not bound {them} there, and neither does the prior. "
        f"Give {each} a proper prior in the text, or two bounds"
        if (runs_off & flat).any()
        else "the likelihood grows there faster than the prior falls. Look for tied values or a perfect fit"
    )
    message = (
        f"The posterior has no finite mass, so there is nothing to draw from. As {listing(names)} {run} off, {cause}."
    )
    return Finding("improper", names, message, grave=True)


def _growth(target: Target, mode: PosteriorMode, at: Index, sign: Array, profile: bool) -> Array:
    """For each profile, the change in log mass between its last two distances; -inf if it ended early."""
    metric = mode.metric
    live = np.arange(len(at))
    moved = np.arange(target.size) == at[:, None]
    held = moved | np.isin(np.arange(target.size), mode.held)
    scale, logged = metric.scales[at], target.bounded[at]
    direction = (metric.loadings[:, at].T @ metric.loadings + moved * metric.diagonal**2) / scale[:, None] ** 2
    masses = np.full((len(_DISTANCES), len(at)), -np.inf)
    v = np.tile(metric.centre, (len(at), 1))
    volume = metric.log_volume - np.log(scale)
    covered = np.zeros(len(at))
    for stage, (distance, longest) in enumerate(_DISTANCES):
        far = np.where(logged, np.minimum(distance * scale, longest), distance * scale)[live]
        step = (sign[live] * (far - covered[live]))[:, None]
        options = np.stack([v[live] + step * direction[live], v[live] + step * moved[live]])
        values = target.value(options.reshape(-1, target.size)).reshape(2, -1)
        reached, value = options[values.argmax(axis=0), np.arange(len(live))], values.max(axis=0)
        if profile:
            ends = trust_region_newton(target, reached, held=held[live], iterations=60 if stage else 25, tolerance=1e-4)
            reached, value = ends.theta, ends.value
            curvature = DenseCurvature(ends.information, ~held[live])
            laplace = ((target.size - 1) * np.log(2 * np.pi) - curvature.log_determinant()) / 2
            volume[live] = np.where(ends.converged & ~curvature.is_singular, laplace, volume[live])
        direction[live] = np.where(step != 0, (reached - v[live]) / step, direction[live])
        v[live], covered[live] = reached, far
        masses[stage, live] = value + volume[live] + np.where(logged[live], 0, np.log(far))
        # Where the mode is no regular one its own mass is a guess, and the first distance is the better reference.
        reference = mode.log_mass if mode.regular else np.fmin(mode.log_mass, masses[0, live])
        live = live[masses[stage, live] > reference - _NEGLIGIBLE]
        if not len(live):
            break
    return np.where(np.isfinite(masses[-1]), masses[-1] - masses[-2], -np.inf)
