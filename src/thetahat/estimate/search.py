"""The search for the best maximum, with or without start values. It spends little where the likelihood is simple."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.estimate.from_pilot import PilotSearch
from thetahat.estimate.multistart import SAMPLE_ROWS, Multistart
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.recursions import search_recursions
from thetahat.estimate.starts.candidates import StartCandidates, behind_link, is_bare, is_linear
from thetahat.estimate.starts.dynamics.search import DynamicsSearch, has_states
from thetahat.estimate.tally import SearchResult, Starts
from thetahat.families.member import Member
from thetahat.findings import Finding
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.optimize.result import OptimizeResult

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
        cheap_search = partial(counted_search, rng=rng, thorough=thorough)
        plausible = partial(plausible_points, rng=rng)
        unimodal = is_unimodal(pilot.likelihood)
        from_pilot = PilotSearch(likelihood, pilot, rng, cheap_search, plausible, unimodal=unimodal, thorough=thorough)
        return from_pilot.run(start or {})
    if has_states(likelihood):
        return DynamicsSearch(likelihood, rng, thorough).run(start or {})
    multistart = Multistart(likelihood, rng, is_unimodal(likelihood), family_start_count(likelihood), thorough)
    return multistart.run(start or {})


def as_failed_search(optimum: Optimum, starts: Starts, thorough: bool) -> Optimum:
    """The optimum with the finding of a likely miss, in place of any that would blame the data for it."""
    remedies = "bounds or start values" if thorough else 'search="thorough", bounds or start values'
    reached = f"only {starts.reached}" if 2 * starts.reached < starts.tried else starts.reached
    message = (
        f"The search has probably missed a better fit: {reached} of {starts.tried} starts reached this "
        f"one, and its residuals still show structure. Try {remedies}. If they find nothing better, the model does "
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
        fitted = StartCandidates(likelihood, rows, rng, 6, copies=4, shrink=0.5, rough=True).theta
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
    """How many starts a family needs when each argument is a parameter and the sample is not small; otherwise 0.

    The location of a log-concave family may be a linear predictor, which adds no maxima (Pratt 1981).
    """
    factor, *others = likelihood.observations
    if others or likelihood.has_prior or likelihood.rows.size < _FEWEST_FOR_FAMILY_STARTS:
        return 0
    if not isinstance(factor.distribution, Member):
        return 0
    family = factor.distribution.family
    arguments = arguments_of([factor])[: len(family.arguments)]
    size = likelihood.transform.size
    form = factor.distribution.location_scale() if family.is_log_concave else None
    if form is not None and form.location in arguments and is_linear(form.location):
        arguments.remove(form.location)
        size -= len(likelihood.transform.positions(names_in(form.location)))
    bare = all(is_bare(argument) and not argument.by_row for argument in arguments)
    return family.guesses if bare and size == len(arguments) else 0
