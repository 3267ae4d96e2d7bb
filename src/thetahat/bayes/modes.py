"""The posterior's modes on the real line: where Laplace's method expands, and where the chains start."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.bayes.diagonal import NONE_HELD, diagonal_metric, lbfgs_steps
from thetahat.bayes.funnels import funnel, short_of_tip
from thetahat.bayes.maxima import OUT_OF_REACH, SAME_PLACE, Maxima, affordable_runs, explore, with_images
from thetahat.bayes.metric import DENSE, Metric
from thetahat.bayes.priors import unconditioned
from thetahat.bayes.target import Target
from thetahat.errors import FitError, ModelError
from thetahat.estimate.search import is_unimodal, plausible_points, search
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.trust_region import trust_region_newton

#: The most modes that a method works with: enough for the relabellings of five components.
_MOST_MODES = 128
#: The most of them that may be irregular. Each needs a probe, and runs that stall at kinks leave very many.
_MOST_IRREGULAR = 8
#: The fewest and the most runs of the first round, and the draws from the prior among them if one mode is presumed.
_FEWEST_STARTS, _MOST_STARTS, _UNIMODAL_DRAWS = 2, 48, 6
#: About how many points a call of `plausible_points` gives that are worth a run.
_PLAUSIBLE_PER_CALL = 16
#: Rounds of maximising and non-centring anew: with L-BFGS, past DENSE unknowns, and with Newton's method.
_LBFGS_ROUNDS, _NEWTON_ROUNDS = 6, 3
#: A mode whose mass is this far below the largest, in logarithms, is left out.
_NEGLIGIBLE = 9.0
#: A logarithm with this standard deviation lies on a plateau.
_PLATEAU_SD = 20.0
#: Two maxima are one if the log density dips by no more than this at these shares of the way between them.
_DIP = 0.05
_BETWEEN = np.linspace(0, 1, 17)[1:-1]
#: Among runs that end equally high but for the solver's tolerance, a regular one stands for the others.
_TIE = 1e-6
#: The steps that probe an irregular mode, as multiples of a coordinate's size, and the widest result for a logarithm.
_PROBES = 4.0 ** np.arange(-20, 21)
_WIDEST_LOGARITHM = 3.0


class PosteriorMode(NamedTuple):
    """A mode. If it is regular, the density is smooth and strictly concave there and the metric is Laplace's."""

    metric: Metric
    value: float
    regular: bool
    #: Where the true mode is the tip of a funnel: the slices across it, of which this is the one of most mass.
    slices: tuple[PosteriorMode, ...] = ()
    #: Where that funnel is one of latents: the scales that a maximisation must hold, or it would end at the tip.
    held: Index = NONE_HELD

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the mass around it."""
        return self.value + self.metric.log_volume


class FoundModes(NamedTuple):
    """The modes that matter, the one of most mass first. There are none if the density is 0 wherever it was tried."""

    modes: list[PosteriorMode]
    #: The estimated mass of the modes that were left out or never reached, as a multiple of the mass of these.
    missed: float = 0.0


def log_masses(modes: Sequence[PosteriorMode]) -> Array:
    """Laplace's estimate for each."""
    return np.array([mode.log_mass for mode in modes])


@np.errstate(all="ignore")
def find_modes(target: Target, rng: np.random.Generator, thorough: bool = False) -> FoundModes:
    """Maximise from the search's optima and from other starts, and from many more if they end in different places."""
    v = _starts(target, rng, thorough)
    if not len(v):
        return FoundModes([])
    start = target.transform.to_centred(v[:1])[0]
    if target.size > DENSE:
        v = v[:1]
        for _ in range(_LBFGS_ROUNDS):
            v = lbfgs_steps(target, v)
        v, held = short_of_tip(target, start, v) if target.likelihood.has_latent_coordinates else (v, NONE_HELD)
        return FoundModes([_approximate_mode(target, v, held)])
    for _ in range(_NEWTON_ROUNDS if target.transform.noncentred else 0):
        ends = trust_region_newton(target, target.retune(v), iterations=25, tolerance=1e-3)
        v = ends.theta
        if not ends.converged[ends.value.argmax()]:
            v, held = short_of_tip(target, start, v)
            if len(held):
                return FoundModes([_approximate_mode(target, v, held)])
    maxima = Maxima.reached(target, v)
    if not is_unimodal(target.likelihood):
        if target.likelihood.has_latent_coordinates and maxima.regular.sum() > 1:
            maxima = _with_marginal_optima(target, maxima, rng, thorough)
        maxima = with_images(target, explore(target, maxima, rng), _MOST_MODES)
    found = select_modes(target, maxima)
    main = found.modes[0] if found.modes else None
    if main and _may_be_tip(target, main) and (parts := funnel(target, main.metric.centre)):
        slices = tuple(PosteriorMode(metric, value, False) for metric, value in parts)
        return FoundModes([slices[0]._replace(slices=slices)])
    return found


def integrated(joint: LogLikelihood) -> LogLikelihood | None:
    """The likelihood with its latents integrated out. None if they can only be sampled.

    The joint density is highest at the tip of a funnel, and its profiles follow the latents there. This one has neither
    fault, so it serves to search for modes and to test for a finite mass. It is too slow to sample.
    """
    try:
        marginal = make_likelihood(joint.model, joint.rows)
        return marginal if marginal.units.n else None  # counting the units plans the integrals, which may be refused
    except (ModelError, FitError):
        return None


def search_optima(target: Target, rng: np.random.Generator, thorough: bool = False) -> Array:
    """Where the search that `fit` runs ends, in v."""
    ends = search(target.likelihood, rng, thorough=thorough)
    return target.transform.from_inner(ends.theta, conditional_errors(ends.information))


def _with_marginal_optima(target: Target, maxima: Maxima, rng: np.random.Generator, thorough: bool) -> Maxima:
    """Add the maxima near those that `fit` finds with the latents integrated out, and non-centre for the best."""
    marginal = integrated(target.likelihood)
    if marginal is None:
        return maxima
    optima = marginal.transform.constrain(search(marginal, rng, thorough=thorough).theta)
    if not len(optima):
        return maxima
    at = target.likelihood.transform.positions(marginal.transform.parameters)
    best = maxima.ends.theta[[maxima.ends.value.argmax()]]
    values = np.repeat(target.transform.constrain(best), len(optima), axis=0)
    values[:, at] = optima
    # The latents move first, or they might drag the parameters back to another maximum.
    held = np.isin(np.arange(target.size), at)
    settled = trust_region_newton(target, target.transform.unconstrain(values), held=held, iterations=25)
    return Maxima.reached(target, target.retune(np.concatenate([settled.theta, maxima.ends.theta])))


def _approximate_mode(target: Target, v: Array, held: Index) -> PosteriorMode:
    return PosteriorMode(diagonal_metric(target, v), float(target.value(v)[0]), regular=False, held=held)


def _may_be_tip(target: Target, mode: PosteriorMode) -> bool:
    """Whether a smooth density has no proper mode here, so that a scale must have run off."""
    if mode.regular:
        return bool((mode.metric.scales[target.bounded] > _PLATEAU_SD).any())
    return not (target.has_constraints or any(term.kinks for term in target.likelihood.terms))


def _starts(target: Target, rng: np.random.Generator, thorough: bool) -> Array:
    """Possible points, the best first: the search's optima, plausible points, and draws from the prior."""
    likelihood, transform = target.likelihood, target.transform
    count = int(np.clip(affordable_runs(target), _FEWEST_STARTS, _MOST_STARTS))
    unimodal = is_unimodal(likelihood)
    optima = np.empty((0, target.size))
    # With latents, the mode of the joint density in the parameters as written is the tip of the funnel.
    if not likelihood.has_latent_coordinates and target.size <= DENSE:
        optima = search_optima(target, rng, thorough)
    found = [optima]
    if not unimodal or not np.isfinite(target.value(optima)).any():
        calls = 1 if unimodal else 1 + count // _PLAUSIBLE_PER_CALL
        found += [transform.from_inner(plausible_points(likelihood, rng)) for _ in range(calls)]
    best = _best(target, np.concatenate(found), max(count, len(optima)))
    if not likelihood.priors:
        return best
    base = transform.constrain(best[:1])[0] if len(best) else np.ones(target.size)
    drawn = transform.unconstrain(unconditioned(likelihood, 4 * count, rng, base))
    possible = drawn[np.isfinite(target.value(drawn))]
    wanted = min(count, _UNIMODAL_DRAWS) if unimodal else count // 2
    return np.concatenate([best, possible[:wanted]])


def _best(target: Target, v: Array, count: int) -> Array:
    values = target.value(v)
    order = np.argsort(-values)[:count]
    return v[order[np.isfinite(values[order])]]


def select_modes(target: Target, maxima: Maxima) -> FoundModes:
    """The maxima that have mass and that a dip sets apart, and how much mass they leave out."""
    ends, regular = maxima.ends, maxima.regular
    within_reach = ends.value > ends.value.max(initial=-np.inf) - np.where(regular, OUT_OF_REACH, _NEGLIGIBLE)
    candidates = np.flatnonzero(within_reach)
    heaviest = maxima.log_masses[candidates].max(initial=-np.inf)
    modes: list[PosteriorMode] = []
    left_out = [maxima.log_unseen_mass]
    for at in candidates[np.argsort(-(ends.value + _TIE * regular)[candidates])]:
        v, value = ends.theta[at], float(ends.value[at])
        if regular[at] and (maxima.log_masses[at] < heaviest - _NEGLIGIBLE or len(modes) >= 2 * _MOST_MODES):
            left_out.append(maxima.log_masses[at])
            continue
        has_room = regular[at] or sum(not mode.regular for mode in modes) < _MOST_IRREGULAR
        if has_room and is_separate_mode(target, modes, v, value):
            metric = Metric.of_information(v, ends.information[at]) if regular[at] else _probed(target, v)
            modes.append(PosteriorMode(metric, value, bool(regular[at])))
    if not modes:
        return FoundModes([])
    modes.sort(key=lambda mode: -mode.log_mass)
    masses = log_masses(modes)
    count = min(_MOST_MODES, int((masses >= masses[0] - _NEGLIGIBLE).sum()))
    missed = special.logsumexp([*left_out, *masses[count:]]) - special.logsumexp(masses[:count])
    return FoundModes(modes[:count], float(np.exp(missed)))


def is_separate_mode(target: Target, modes: Sequence[PosteriorMode], v: Array, value: float) -> bool:
    """Whether the density dips on the way from each of the modes to a point."""
    if not modes:
        return True
    if any(np.linalg.norm(mode.metric.whiten(v[None])) < SAME_PLACE for mode in modes):
        return False
    centres = np.array([mode.metric.centre for mode in modes])
    lines = centres + _BETWEEN[:, None, None] * (v - centres)
    lowest = target.value(lines.reshape(-1, target.size)).reshape(len(_BETWEEN), -1).min(axis=0)
    lower_ends = np.minimum(value, [mode.value for mode in modes])
    return bool((lowest < lower_ends - _DIP).all())


def _probed(target: Target, v: Array) -> Metric:
    """A metric for a point with no useful curvature: how far each coordinate can go before the density falls by e."""
    sizes = np.where(target.bounded | (v == 0), 1.0, np.abs(v))
    top = target.value(v[None])[0]
    scales = sizes.copy()
    for at, size in enumerate(sizes):
        lengths = size * _PROBES
        points = np.tile(v, (2, len(lengths), 1))
        points[:, :, at] += [lengths, -lengths]
        values = target.value(points.reshape(-1, target.size)).reshape(2, -1)
        steps_before_fall = np.logical_and.accumulate(values > top - 1, axis=1).sum(axis=1).max()
        if steps_before_fall < len(lengths):
            scales[at] = lengths[max(0, steps_before_fall - 1)]
    scales = np.where(target.bounded, np.minimum(scales, _WIDEST_LOGARITHM), scales)
    return Metric.of_scales(v, scales, np.arange(target.size))
