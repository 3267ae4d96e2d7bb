"""Whether a posterior has finite mass.

Each suspect unknown is walked outwards, with the others at their best and integrated out by Laplace's method. The mass
of each decade of distance must fall. A walk ends once that mass is negligible, so a plateau far below the peak, as
where a rate with a flat prior grows without limit, does not count: any sane upper limit would give the same posterior.
"""

from __future__ import annotations

import numpy as np

from thetahat.bayes.metric import DENSE
from thetahat.bayes.modes import PosteriorMode
from thetahat.bayes.priors import improper_names
from thetahat.bayes.target import Target
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.trust_region import trust_region_newton

#: Distances in standard deviations, and the longest that they may be in a logarithm.
_RUNGS = ((12, 2), (1e2, 4), (1e3, 6), (1e4, 8), (1e5, 10), (1e6, 12))
_NEGLIGIBLE = 40.0
_MOST_PROFILED = 40


def improper(target: Target, mode: PosteriorMode) -> Finding | None:
    """The finding, if the posterior has no finite mass."""
    likelihood, transform = target.likelihood, target.likelihood.transform
    flat = np.isin(np.arange(target.size), transform.positions(improper_names(likelihood)))
    # Under proper priors only an infinite likelihood can do it, and then the mass has no peak.
    peaked = mode.regular or bool(mode.slices) or len(mode.held) > 0 or target.size > DENSE
    suspect = (flat | (not peaked)) & (transform.low < transform.high)
    few = suspect.sum() <= _MOST_PROFILED
    single = np.array([unknown.levels is None for unknown in transform.parameters.values() for _ in unknown.low])
    profiled = suspect & (few | single) & (target.size <= DENSE)
    runs_off = np.zeros(target.size, dtype=bool)
    with np.errstate(all="ignore"):
        for chosen, profile in ((profiled, True), (suspect & ~profiled, False)):
            for at in np.array_split(np.flatnonzero(chosen), 1 + chosen.sum() // 200) if chosen.any() else ():
                growth = _growth(target, mode, np.tile(at, 2), np.repeat([1.0, -1.0], len(at)), profile)
                runs_off[at] = growth.reshape(2, -1).max(axis=0) > np.where(flat[at], -0.1, 0.1)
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
    """For each walk, the change in log mass over its last rung; -inf if it ended early."""
    metric, walks = mode.metric, np.arange(len(at))
    moved = np.arange(target.size) == at[:, None]
    held = moved | np.isin(np.arange(target.size), mode.held)
    scale, logged = metric.scales[at], target.bounded[at]
    direction = (metric.loadings[:, at].T @ metric.loadings + moved * metric.diagonal**2) / scale[:, None] ** 2
    masses, v = np.full((len(_RUNGS), len(at)), -np.inf), np.tile(metric.centre, (len(at), 1))
    volume, gone = np.full(len(at), metric.log_volume) - np.log(scale), np.zeros(len(at))
    for rung, (distance, longest) in enumerate(_RUNGS):
        far = np.where(logged, np.minimum(distance * scale, longest), distance * scale)[walks]
        step = (sign[walks] * (far - gone[walks]))[:, None]
        options = np.stack([v[walks] + step * direction[walks], v[walks] + step * moved[walks]])
        values = target.value(options.reshape(-1, target.size)).reshape(2, -1)
        reached, value = options[values.argmax(axis=0), np.arange(len(walks))], values.max(axis=0)
        if profile:
            ends = trust_region_newton(target, reached, held=held[walks], iterations=60 if rung else 25, tolerance=1e-4)
            reached, value = ends.theta, ends.value
            spectrum = DenseCurvature(ends.information, ~held[walks]).spectrum[0]
            own = (
                np.log(conditional_errors(ends.information)).sum(axis=1, where=~held[walks])
                - np.log(spectrum).sum(axis=1) / 2
            )
            own += (target.size - 1) * np.log(2 * np.pi) / 2
            volume[walks] = np.where(ends.converged & (spectrum[:, 0] > 1e-14), own, volume[walks])
        direction[walks] = np.where(step != 0, (reached - v[walks]) / step, direction[walks])
        v[walks], gone[walks] = reached, far
        masses[rung, walks] = value + volume[walks] + np.where(logged[walks], 0, np.log(far))
        # Where the peak is no regular one its own mass is a guess, and the first rung is the better yardstick.
        peak = mode.log_mass if mode.regular else np.fmin(mode.log_mass, masses[0, walks])
        if not len(walks := walks[(masses[rung, walks] > peak - _NEGLIGIBLE)]):
            break
    return np.where(np.isfinite(masses[-1]), masses[-1] - masses[-2], -np.inf)
