"""The posterior's modes on the real line: where Laplace's method expands, and where the chains start."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from thetahat.bayes.diagonal import NONE_HELD, diagonal_metric, lbfgs_steps
from thetahat.bayes.funnels import funnel, short_of_tip
from thetahat.bayes.metric import DENSE, Metric
from thetahat.bayes.priors import unconditioned
from thetahat.bayes.target import Target
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import PARAMETER
from thetahat.estimate.search import is_unimodal, plausible_points, search
from thetahat.families.base import Distribution
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.trust_region import trust_region_newton

_MOST_MODES, _MOST_STARTS = 8, 48
#: A mode whose mass is this far below the largest, in logarithms, is left out.
_NEGLIGIBLE = 9.0
#: A logarithm with this standard deviation lies on a plateau.
_PLATEAU_SD = 20.0
#: A point this far below the best in log density is no rival: no difference in width could make up for it.
_OUT_OF_REACH = 50.0
#: Two maxima are one if they are within so many sds, or if the log density dips by no more than so much between them.
_SAME_PLACE, _DIP = 0.5, 0.05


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


def find_modes(target: Target, rng: np.random.Generator) -> list[PosteriorMode]:
    """The modes that matter, the one of most mass first. Empty if the density is 0 wherever it was tried."""
    with np.errstate(all="ignore"):
        v = _starts(target, rng)
        if not len(v):
            return []
        start = target.transform.to_centred(v[:1])[0]
        if target.size > DENSE:
            v = v[:1]
            for _ in range(6):
                v = lbfgs_steps(target, v)
            v, held = short_of_tip(target, start, v) if target.likelihood.model.latents else (v, NONE_HELD)
            return [_approximate_mode(target, v, held)]
        for _ in range(3 if target.transform.noncentred else 0):
            ends = trust_region_newton(target, target.retune(v), iterations=25, tolerance=1e-3)
            v = ends.theta
            if not ends.converged[ends.value.argmax()]:
                v, held = short_of_tip(target, start, v)
                if len(held):
                    return [_approximate_mode(target, v, held)]
        modes = _distinct(target, v)
        mirrored = _mirrors(target, modes)
        if len(mirrored):
            modes = _distinct(target, np.concatenate([[mode.metric.centre for mode in modes], mirrored]))
        if modes and _may_be_tip(target, modes[0]) and (found := funnel(target, modes[0].metric.centre)):
            slices = tuple(PosteriorMode(metric, value, False) for metric, value in found)
            return [slices[0]._replace(slices=slices)]
    return modes


def _approximate_mode(target: Target, v: Array, held: Index) -> PosteriorMode:
    return PosteriorMode(diagonal_metric(target, v), float(target.value(v)[0]), regular=False, held=held)


def _may_be_tip(target: Target, mode: PosteriorMode) -> bool:
    """Whether a smooth density has no proper mode here, so that a scale must have run off."""
    if mode.regular:
        return bool((mode.metric.scales[target.bounded] > _PLATEAU_SD).any())
    return not (target.has_constraints or any(term.kinks for term in target.likelihood.terms))


def _affordable(target: Target) -> int:
    """How many maximisations cost about as much as the sampling will."""
    work = target.size**2 * (target.size + target.likelihood.rows.size / 10)
    return int(np.clip(3e6 / work, 2, _MOST_STARTS))


def _starts(target: Target, rng: np.random.Generator) -> Array:
    """Possible points, the best first: the search's optima, plausible points, and draws from the prior."""
    likelihood = target.likelihood
    count, simple = _affordable(target), is_unimodal(likelihood)
    # With latents, the mode of the joint density in the parameters as written is the tip of the funnel.
    ends = None if likelihood.model.latents or target.size > DENSE else search(likelihood, rng)
    found = [] if ends is None else [target.transform.from_inner(ends.theta, conditional_errors(ends.information))]
    if ends is None or not simple or not np.isfinite(target.value(found[0])).any():
        found += [
            target.transform.from_inner(plausible_points(likelihood, rng))
            for _ in range(1 if simple else 1 + count // 16)
        ]
    best = _best(target, np.concatenate(found), count if ends is None else max(count, len(ends)))
    if likelihood.priors:
        base = target.transform.constrain(best[:1])[0] if len(best) else np.ones(target.size)
        drawn = target.transform.unconstrain(unconditioned(likelihood, 4 * count, rng, base))
        drawn = drawn[np.isfinite(target.value(drawn))][: min(count, 6) if simple else count // 2]
        best = np.concatenate([best, drawn])
    return best


def _best(target: Target, v: Array, count: int) -> Array:
    values = target.value(v)
    order = np.argsort(-values)[:count]
    return v[order[np.isfinite(values[order])]]


def _distinct(target: Target, starts: Array) -> list[PosteriorMode]:
    ends = trust_region_newton(target, starts, iterations=100, tolerance=1e-9)
    if len(again := np.flatnonzero(~ends.converged & (ends.value > ends.value.max() - _OUT_OF_REACH))):
        ends[again] = trust_region_newton(target, ends.theta[again], iterations=100, tolerance=1e-9)
    regular = ends.converged & ~DenseCurvature(ends.information).is_singular
    modes: list[PosteriorMode] = []
    for at in np.argsort(-(ends.value + 1e-6 * regular)):
        v, value = ends.theta[at], float(ends.value[at])
        if not value > ends.value.max() - (_OUT_OF_REACH if regular[at] else _NEGLIGIBLE):
            continue
        if all(is_separate_mode(target, mode, v, value) for mode in modes):
            metric = Metric.of_information(v, ends.information[at]) if regular[at] else _probed(target, v)
            modes.append(PosteriorMode(metric, value, bool(regular[at])))
            if len(modes) == 3 * _MOST_MODES:
                break
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes[:_MOST_MODES] if mode.log_mass >= modes[0].log_mass - _NEGLIGIBLE]


def is_separate_mode(target: Target, mode: PosteriorMode, v: Array, value: float) -> bool:
    """Whether the density dips on the way from a mode to a point."""
    if np.linalg.norm(mode.metric.whiten(v[None])) < _SAME_PLACE:
        return False
    line = mode.metric.centre + np.linspace(0, 1, 17)[1:-1, None] * (v - mode.metric.centre)
    return bool(target.value(line).min() < min(value, mode.value) - _DIP)


def _mirrors(target: Target, modes: list[PosteriorMode]) -> Array:
    """The modes with signs flipped or components swapped. The search for a maximum counts such images as one."""
    likelihood, transform = target.likelihood, target.likelihood.transform
    if is_unimodal(likelihood) or not modes:
        return np.empty((0, target.size))
    natural = target.transform.constrain(np.array([mode.metric.centre for mode in modes]))
    swapped = [image for values in natural for image in _swaps(likelihood, values)]
    signed = [transform.positions([name]) for name, unknown in transform.parameters.items() if (unknown.low < 0).all()]
    flipped = []
    for at in [*signed, *map(np.concatenate, combinations(signed[:8], 2))]:
        flipped.append(natural[0].copy())
        flipped[-1][at] *= -1
    images = target.transform.unconstrain(np.array([*swapped, *flipped]).reshape(-1, target.size))
    # A flip that lands far below the mode is no symmetry, and the other starts serve as well.
    return _best(target, images[target.value(images) > modes[0].value - _OUT_OF_REACH], _MOST_STARTS)


def _swaps(likelihood: LogLikelihood, values: Array) -> Iterator[Array]:
    """The user's parameters with those of two components of a mixture exchanged, for each pair."""
    transform = likelihood.transform
    for factor in likelihood.model.observations:
        components = factor.distribution.mixture_components()
        if not components or any(weight.by_row for weight, _ in components):
            continue
        weights, parts = zip(*components, strict=True)
        rewritten = [transform.rewrite(weight) for weight in weights]
        shares = likelihood.evaluate(rewritten, transform.unconstrain(values[None]))[:, 0, 0]
        for i, j in combinations(range(len(weights)), 2):
            first = transform.positions(_own_names(parts[i], parts[j]))
            second = transform.positions(_own_names(parts[j], parts[i]))
            if len(first) == len(second):
                image = values.copy()
                image[first], image[second] = values[second], values[first]
                for k, other in ((i, j), (j, i)):
                    if weights[k].op is PARAMETER:
                        image[transform.layout[weights[k].name]] = shares[other]
                yield image


def _own_names(component: Distribution, other: Distribution) -> list[str]:
    """The parameters that one component has and another has not."""
    own, others = (names_in(*(argument.expr for argument in each.arguments())) for each in (component, other))
    return [name for name in own if name not in others]


def _probed(target: Target, v: Array) -> Metric:
    """A metric for a point with no useful curvature: how far each coordinate can go before the density falls by e."""
    steps = np.where(target.bounded | (v == 0), 1.0, np.abs(v))[:, None] * 4.0 ** np.arange(-20, 21)
    scales, top = np.empty(target.size), target.value(v[None])[0]
    for at, lengths in enumerate(steps):
        points = np.tile(v, (2, len(lengths), 1))
        points[:, :, at] += [lengths, -lengths]
        high = np.logical_and.accumulate(target.value(points.reshape(-1, target.size)).reshape(2, -1) > top - 1, axis=1)
        never_falls = high[:, -1].any()
        scales[at] = lengths[len(lengths) // 2 if never_falls else max(0, high.sum(axis=1).max() - 1)]
    return Metric.of_scales(v, np.where(target.bounded, np.minimum(scales, 3), scales), np.arange(target.size))
