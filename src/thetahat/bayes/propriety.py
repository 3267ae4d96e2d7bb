"""Whether a posterior has finite mass.

Each suspect unknown is profiled outwards, with the others integrated out by Laplace's method. The mass of each decade
of distance must fall. A profile ends once that mass is negligible, so a plateau far below the mode, as where a rate
with a flat prior grows without limit, does not count: any sane upper limit would give the same posterior.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.bayes.maxima import Maxima
from thetahat.bayes.metric import DENSE
from thetahat.bayes.modes import PosteriorMode, integrated, search_optima, select_modes
from thetahat.bayes.priors import improper_names
from thetahat.bayes.target import Target
from thetahat.engine.interpreter import data_values
from thetahat.errors import listing
from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.search import is_unimodal
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import slices
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.resolution import recorded_step
from thetahat.tables.data import Data

#: Distances in standard deviations, and the longest that they may be in a logarithm.
_DISTANCES = ((12, 2), (1e2, 4), (1e3, 6), (1e4, 8), (1e5, 10), (1e6, 12))
#: A log mass this far below the mode's is lost in the rounding of their sum.
_NEGLIGIBLE = 40.0
#: A change in log mass from one distance to the next that is within the error of Laplace's method.
_LEVEL = 0.1
_MOST_PROFILED = 40
#: The unknowns that are followed outwards in one batch, which limits its memory.
_AT_ONCE = 200
#: The modes from which the test sets out. Each costs a profile of every suspect unknown.
_MOST_TESTED = 8
#: A step below this share of the values is that of floating point, and not of a record.
_FINEST_STEP = 1e-12


def has_infinite_mass(growth: Array, improper_prior: Mask) -> Mask:
    """By the last change in log mass. An improper prior needs the mass to fall, and a proper one only not to rise."""
    return np.asarray(growth > np.where(improper_prior, -_LEVEL, _LEVEL))


def improper(target: Target, modes: Sequence[PosteriorMode], dataset: Data, rng: np.random.Generator) -> Finding | None:
    """The finding, if the posterior has no finite mass."""
    tested, modes = _density_to_test(target, modes, rng)
    for mode in modes[:_MOST_TESTED]:
        upwards, downwards = _runs_off(tested, mode)
        if (upwards | downwards).any():
            advice = _advice_on_ties(target.likelihood, dataset) if (downwards & tested.bounded).any() else ""
            return _finding(tested.likelihood, upwards | downwards, advice)
    return None


def _density_to_test(
    target: Target, modes: Sequence[PosteriorMode], rng: np.random.Generator
) -> tuple[Target, Sequence[PosteriorMode]]:
    """The joint density, unless a flat prior meets latents that Laplace's method cannot be trusted to integrate."""
    joint = target.likelihood
    if not (joint.has_latent_coordinates and improper_names(joint)) or (is_unimodal(joint) and not len(modes[0].held)):
        return target, modes
    marginal = integrated(joint)
    if marginal is None or marginal.is_approximate or marginal.transform.size > DENSE:
        return target, modes
    tested = Target(marginal)
    with np.errstate(all="ignore"):
        optima = search_optima(tested, rng)
        found = select_modes(tested, Maxima.reached(tested, optima)).modes if len(optima) else []
    return (tested, found) if found else (target, modes)


def _has_improper_prior(likelihood: LogLikelihood) -> Mask:
    transform = likelihood.transform
    return np.isin(np.arange(transform.size), transform.positions(improper_names(likelihood)))


def _runs_off(target: Target, mode: PosteriorMode) -> Mask:
    """For each coordinate, whether there is infinite mass above the mode, and below it: shape (2, size)."""
    transform = target.likelihood.transform
    flat = _has_improper_prior(target.likelihood)
    # Under proper priors only an infinite likelihood can do it, and then the mass has no mode.
    has_mode = mode.regular or bool(mode.slices) or len(mode.held) > 0 or target.size > DENSE
    suspect = (flat | (not has_mode)) & (transform.low < transform.high)
    few = suspect.sum() <= _MOST_PROFILED
    single = np.array([unknown.levels is None for unknown in transform.parameters.values() for _ in unknown.low])
    profiled = suspect & (few | single) & (target.size <= DENSE)
    runs_off = np.zeros((2, target.size), dtype=bool)
    with np.errstate(all="ignore"):
        for chosen, profile in ((profiled, True), (suspect & ~profiled, False)):
            positions = np.flatnonzero(chosen)
            for some in slices(len(positions), _AT_ONCE):
                at = positions[some]
                growth = _growth(target, mode, np.tile(at, 2), np.repeat([1.0, -1.0], len(at)), profile)
                runs_off[:, at] = has_infinite_mass(growth.reshape(2, -1), flat[at])
    return runs_off


def _finding(likelihood: LogLikelihood, runs_off: Mask, advice_on_ties: str) -> Finding:
    names = tuple(label for label, off in zip(likelihood.transform.labels, runs_off, strict=True) if off)
    run, them, each = ("runs", "it", "it") if len(names) == 1 else ("run", "them", "each")
    if (runs_off & _has_improper_prior(likelihood)).any():
        cause = f"the data do not bound {them} there, and neither does the prior."
        advice = f"Give {each} a proper prior in the text, or two bounds. {advice_on_ties}".strip()
    else:
        cause = "the likelihood grows there faster than the prior falls."
        advice = advice_on_ties or "Look for tied values or a perfect fit."
    opening = "The posterior has no finite mass, so there is nothing to draw from."
    return Finding("improper", names, f"{opening} As {listing(names)} {run} off, {cause} {advice}", grave=True)


def _advice_on_ties(likelihood: LogLikelihood, dataset: Data) -> str:
    """If a response with a density has equal values: the statement with its rounding, whose likelihood is bounded."""
    model, rows = likelihood.model, likelihood.rows
    for factor in model.observations:
        if factor.distribution.discrete or not (factor.is_exact and factor.by_row):
            continue
        values = np.unique(data_values(factor.response, rows))
        if not 1 < len(values) < rows.frequencies.sum():
            continue
        step = recorded_step(values)
        if step > _FINEST_STEP * np.abs(values).max():
            suggestion = Alternatives(model, factor, dataset.table.names).for_ties(step)
            return f"A density can collapse on the tied values of {factor.label}. {suggestion}".strip()
    return ""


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
