"""The search for the best maximum, with or without start values. It spends little where the likelihood is simple."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.estimate.multistart import SAMPLE_ROWS, Multistart
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.recursions import search_recursions
from thetahat.estimate.starts.candidates import StartCandidates, behind_link, is_bare, is_linear
from thetahat.estimate.starts.dynamics.search import DynamicsSearch, has_states
from thetahat.estimate.starts.given import with_start
from thetahat.estimate.tally import SAME_MAXIMUM, SearchResult, Starts, best_maxima, best_of_each
from thetahat.families.member import Member
from thetahat.findings import Finding
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood, Pilot
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import trust_region_newton

#: Rows × cost up to which a likelihood with a pilot is maximised from more starts.
_CHEAP = 40_000
#: Maxima of a pilot that are closer than this in log-likelihood would lead to much the same start.
_SAME_PILOT_MAXIMUM = 0.5
#: How many of a pilot's maxima go on beside those that tie with the best.
_LESSER_PILOT_MAXIMA = 2
#: The most coordinates whose sign is changed in a search for such ties.
_MOST_MIRRORED = 20
#: On fewer rows the moments behind a family's own starts are too noisy to rely on.
_FEWEST_FOR_FAMILY_STARTS = 60


def search(
    likelihood: LogLikelihood,
    rng: np.random.Generator,
    start: Mapping[str, float] | None = None,
    *,
    thorough: bool = False,
) -> OptimizeResult:
    """The results of the most promising runs, in order of preference among equals. Empty if no start is possible.

    They include the maxima that are nearly as high as the best, and any twins of a curve.
    """
    return counted_search(likelihood, rng, start, thorough=thorough).maxima


@np.errstate(all="ignore")
def counted_search(
    likelihood: LogLikelihood,
    rng: np.random.Generator,
    start: Mapping[str, float] | None = None,
    *,
    thorough: bool = False,
) -> SearchResult:
    """As `search`, with the count of the starts."""
    if likelihood.is_recursive:
        return search_recursions(likelihood, rng, start or {}, thorough)
    likelihood = likelihood.stepwise or likelihood  # with lags of columns alone, it is a regression
    if (pilot := likelihood.pilot()) is not None:
        return _search_from_pilot(likelihood, pilot, rng, start or {}, thorough)
    if has_states(likelihood):
        return DynamicsSearch(likelihood, rng, thorough).run(start or {})
    multistart = Multistart(likelihood, rng, is_unimodal(likelihood), family_start_count(likelihood), thorough)
    return multistart.run(start or {})


def _search_from_pilot(
    likelihood: LogLikelihood, pilot: Pilot, rng: np.random.Generator, start: Mapping[str, float], thorough: bool
) -> SearchResult:
    """Search the pilot in full, and maximise the costly likelihood from near each of its good maxima."""
    cheap = likelihood.rows.size * likelihood.cost <= _CHEAP
    pooled = counted_search(pilot.likelihood, rng, thorough=thorough)
    if is_unimodal(pilot.likelihood) or not len(pooled.maxima):
        chosen = distinct(pooled.maxima.value, 1)
    else:
        pooled = pooled.extended_to(_with_mirror_images(pilot.likelihood, pooled.maxima))
        chosen = _going_on(pooled.maxima, thorough)
    maxima = pooled.maxima.theta[chosen] if len(chosen) else plausible_points(pilot.likelihood, rng)[:3]
    theta = pilot.starts(maxima, 4 if cheap or thorough else 2, rng)
    values = likelihood.value(theta)
    if not np.isfinite(values).any():
        theta = plausible_points(likelihood, rng)
        values = likelihood.value(theta)
    origins = np.arange(len(theta)) % len(maxima)
    first = best_of_each(values, origins)
    others = [at for at in distinct(values, len(values), apart=0.0) if at not in first]
    n_starts = len(theta) if thorough else len(first) + int(cheap)
    starts, reserves = np.split(theta[np.array([*first, *others], dtype=np.intp)], [n_starts])
    if start:
        base = starts[0] if len(starts) else np.zeros(likelihood.transform.size)
        starts = np.vstack([with_start(likelihood.transform, start, base)[0], starts])
    found = maximise(likelihood, starts)
    if len(reserves) and not found.converged.any():
        found = OptimizeResult.join([found, maximise(likelihood, reserves[:3])])

    counts = np.ones(len(found))
    if not len(chosen) or not len(first):
        return SearchResult(found, counts, len(found))
    # The starts that reached one height of the pilot count for the best run that went on from there.
    runs = int(bool(start)) + np.arange(len(first))
    heights = pooled.maxima.value[chosen[origins[first]]]
    counts[runs] = 0
    for at in distinct(heights, len(heights), SAME_MAXIMUM):
        tied = runs[np.abs(heights - heights[at]) <= SAME_MAXIMUM]
        counts[tied[found.value[tied].argmax()]] = pooled.starts(heights[at]).reached
    likely_miss = pooled.likely_miss and not start and not likelihood.expects_structure
    return SearchResult(found, counts, pooled.tried + len(found) - len(first), likely_miss)


def _with_mirror_images(likelihood: LogLikelihood, maxima: OptimizeResult) -> OptimizeResult:
    """The maxima, and those that tie with the best after one change of sign, as a sigmoid does when its ends swap."""
    best = maxima.value.argmax()
    theta = maxima.theta[best]
    flippable = (maxima.information[best].diagonal() > 0) & (likelihood.low < -theta) & (-theta < likelihood.high)
    flipped = np.eye(len(theta), dtype=bool)[flippable & ~likelihood.transform.logged][:_MOST_MIRRORED]
    if not len(flipped):
        return maxima
    images = trust_region_newton(likelihood, np.where(flipped, -theta, theta), held=flipped, iterations=40)
    return OptimizeResult.join([maxima, images[np.abs(images.value - maxima.value[best]) < SAME_MAXIMUM]])


def _going_on(maxima: OptimizeResult, thorough: bool) -> Index:
    """The maxima of a pilot that lead to starts. All ties do, as when two rates change places and one has a latent."""
    chosen = best_maxima(maxima, _SAME_PILOT_MAXIMUM, twins=True)
    n_tied = np.count_nonzero(maxima.value[chosen] > maxima.value.max(initial=-np.inf) - _SAME_PILOT_MAXIMUM)
    return chosen if thorough else chosen[: n_tied + _LESSER_PILOT_MAXIMA]


def as_failed_search(optimum: Optimum, starts: Starts, thorough: bool) -> Optimum:
    """The optimum with the finding of a likely miss, in place of any that would blame the data for it."""
    remedies = "bounds or start values" if thorough else 'search="thorough", bounds or start values'
    message = (
        f"The search has probably missed a better fit: only {starts.reached} of {starts.tried} starts reached this "
        f"one, and its residuals still show structure. Try {remedies}. If they find nothing better, the curve does "
        "not suit the data."
    )
    others = tuple(finding for finding in optimum.findings if finding.kind != "unidentified")
    return replace(optimum, findings=others).with_findings([Finding("search_failed", (), message, grave=True)])


def plausible_points(likelihood: LogLikelihood, rng: np.random.Generator) -> Array:
    """Random points of sizes that suit the data, with nothing special about them."""
    if (pilot := likelihood.pilot()) is not None:
        with np.errstate(all="ignore"):
            theta = pilot.scattered(plausible_points(pilot.likelihood, rng), rng)
    elif has_states(likelihood):
        with np.errstate(all="ignore"):
            theta = DynamicsSearch(likelihood, rng).plausible_points()
    else:
        rows = likelihood.subsample(SAMPLE_ROWS, rng)
        drawn = StartCandidates(likelihood, rows, rng, 6, copies=4, shrink=0.0).theta
        fitted = StartCandidates(likelihood, rows, rng, 6, copies=4, shrink=0.5).theta
        theta = np.concatenate([fitted[:3], drawn[1:]])
    jitter = 0.05 * rng.standard_normal(theta.shape) * np.where(likelihood.transform.logged, 1.0, np.abs(theta))
    return np.clip(theta + jitter, likelihood.low, likelihood.high)


def check_default_prior(likelihood: LogLikelihood) -> None:
    """Refuse a likelihood whose default prior does not exist on its rows."""
    if likelihood.default_prior is not None:
        likelihood.default_prior.check(plausible_points(likelihood, np.random.default_rng(0)))


def is_unimodal(likelihood: LogLikelihood) -> bool:
    """Whether one maximum can be presumed: the families are `reliable`, and any predictors are linear behind a link."""
    factors = [*likelihood.observations, *likelihood.priors.values()]
    linear = (is_linear(behind_link(argument)) for argument in arguments_of(likelihood.observations))
    return all(factor.distribution.reliable for factor in factors) and all(linear)


def family_start_count(likelihood: LogLikelihood) -> int:
    """How many starts a family needs when each argument is a parameter and the sample is not small; otherwise 0."""
    factor, *others = likelihood.observations
    if others or likelihood.has_prior or likelihood.rows.size < _FEWEST_FOR_FAMILY_STARTS:
        return 0
    if not isinstance(factor.distribution, Member):
        return 0
    family = factor.distribution.family
    arguments = arguments_of([factor])[: len(family.arguments)]
    bare = all(is_bare(argument) and not argument.by_row for argument in arguments)
    return family.guesses if bare and likelihood.transform.size == len(family.arguments) else 0
