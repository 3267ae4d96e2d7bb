"""The search for the best maximum, with or without start values. It spends little where the likelihood is simple."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.estimate.multistart import SAMPLE_ROWS, Multistart
from thetahat.estimate.starts.candidates import StartCandidates, behind_link, is_bare, is_linear
from thetahat.estimate.starts.given import with_start
from thetahat.families.member import Member
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood, Pilot
from thetahat.numerics.arrays import Array
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import OptimizeResult, distinct

#: Rows × cost up to which a likelihood with a pilot is maximised from more starts.
_CHEAP = 40_000
#: Maxima of a pilot that are closer than this in log-likelihood would lead to much the same start.
_SAME_PILOT_MAXIMUM = 0.5
#: On fewer rows the moments behind a family's own starts are too noisy to rely on.
_FEWEST_FOR_FAMILY_STARTS = 60


@np.errstate(all="ignore")
def search(
    likelihood: LogLikelihood, rng: np.random.Generator, start: Mapping[str, float] | None = None
) -> OptimizeResult:
    """The results of the most promising runs, in order of preference among equals. Empty if no start is possible."""
    if (pilot := likelihood.pilot()) is not None:
        return _search_from_pilot(likelihood, pilot, rng, start or {})
    return Multistart(likelihood, rng, is_unimodal(likelihood), family_start_count(likelihood)).run(start or {})


def _search_from_pilot(
    likelihood: LogLikelihood, pilot: Pilot, rng: np.random.Generator, start: Mapping[str, float]
) -> OptimizeResult:
    """Search the pilot in full, and maximise the costly likelihood from the best few starts that this gives."""
    n_maxima = 1 if is_unimodal(pilot.likelihood) else 3
    cheap = likelihood.rows.size * likelihood.cost <= _CHEAP
    found = search(pilot.likelihood, rng)
    maxima = found.theta[distinct(found.value, n_maxima, _SAME_PILOT_MAXIMUM)]
    if not len(maxima):
        maxima = plausible_points(pilot.likelihood, rng)[:3]
    theta = pilot.starts(maxima, 4 if cheap else 2, rng)
    values = likelihood.value(theta)
    if not np.isfinite(values).any():
        theta = plausible_points(likelihood, rng)
        values = likelihood.value(theta)
    ranked = theta[distinct(values, len(values), apart=0.0)]
    starts, reserves = np.split(ranked, [n_maxima + 1 if cheap else n_maxima])
    if start:
        base = starts[0] if len(starts) else np.zeros(likelihood.transform.size)
        starts = np.vstack([with_start(likelihood.transform, start, base)[0], starts])
    found = maximise(likelihood, starts)
    if len(reserves) and not found.converged.any():
        found = OptimizeResult.join([found, maximise(likelihood, reserves[:3])])
    return found


def plausible_points(likelihood: LogLikelihood, rng: np.random.Generator) -> Array:
    """Random points of sizes that suit the data, with nothing special about them."""
    if (pilot := likelihood.pilot()) is not None:
        with np.errstate(all="ignore"):
            theta = pilot.scattered(plausible_points(pilot.likelihood, rng), rng)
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
