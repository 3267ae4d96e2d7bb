"""The search for the maximum of a likelihood with recursions.

Its pilot holds the states still, and so says how large the parameters are but little of their dynamics. So the pilot
is not maximised. Its candidates are screened by the likelihood itself, on stretches of the series if those are long.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.estimate.multistart import SAMPLE_ROWS, finalists, leaders
from thetahat.estimate.starts.candidates import StartCandidates
from thetahat.estimate.starts.data_scales import with_data_scales
from thetahat.estimate.starts.given import with_start
from thetahat.estimate.starts.labels import renumbered, without_orderings
from thetahat.estimate.tally import SearchResult, gathered, needs_another_round, starts_reaching
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: Guesses at the families' arguments, and solutions drawn for each guess.
_GUESSES, _COPIES = 8, 12
#: The runs of one round: from the best candidates, and from random ones for variety.
_BEST_RUNS, _RANDOM_RUNS = 5, 3
#: The iterations of a run at first and if it goes on, and the Newton decrement at which it ends.
_SHORT_RUN, _LONG_RUN, _ROUGH = 14, 40, 1e-5
#: The best candidates lead to one start each on this many rows, and to more on fewer rows, up to a limit.
_ROWS_FOR_VARIANTS, _MOST_VARIANTS = 2_000, 6
#: The values of `shrink` that are tried until some candidate is possible.
_SHRINKS = (1.0, 0.5, 0.1, 0.0, 0.0, 0.0)


def search_recursions(
    likelihood: LogLikelihood, rng: np.random.Generator, start: Mapping[str, float], thorough: bool
) -> SearchResult:
    """Rounds of runs until enough of them agree, and then the best on all the rows. Any from `start` comes first."""
    rows = likelihood.subsample(SAMPLE_ROWS, rng)
    ordered = likelihood if rows is likelihood.rows else likelihood.on(rows)
    screen = without_orderings(ordered)
    starts = np.empty((0, likelihood.transform.size))
    runs: list[OptimizeResult] = []
    while len(theta := _starts(screen, rng, len(runs))):
        starts = np.vstack([starts, theta])
        runs.append(_runs(screen, theta, thorough))
        values = np.concatenate([run.value for run in runs])
        tried = max(len(values), _BEST_RUNS + _RANDOM_RUNS)  # a lone possible start does not confirm itself
        if not needs_another_round(len(runs), starts_reaching(values, values.max()), tried, False, thorough):
            break

    theta, counts = starts, np.empty(0)
    if runs:
        rough = OptimizeResult.join(runs)
        chosen = finalists(rough) if ordered is likelihood or thorough else leaders(rough)
        counts = gathered(np.ones(len(rough)), rough.value, chosen)
        theta = renumbered(ordered, rough.theta[chosen])
        if ordered is not likelihood:  # a maximum of the stretches may be impossible on all the rows
            theta = best_of(likelihood, np.stack([theta, starts[chosen]]), first_dataset(len(chosen)))[0]
    if start:
        base = theta[likelihood.value(theta).argmax()] if len(theta) else np.zeros(likelihood.transform.size)
        theta = np.vstack([with_start(likelihood.transform, start, base)[0], theta])
        counts = np.append(1.0, counts)
    return SearchResult(maximise(likelihood, theta), counts, len(starts) + bool(start))


def _runs(screen: LogLikelihood, theta: Array, thorough: bool) -> OptimizeResult:
    """Short runs. The unfinished ones go on, unless enough of the others agree on a higher maximum."""
    found = trust_region_newton(screen, theta, iterations=_SHORT_RUN, tolerance=_ROUGH, prune=True)
    going = ~found.converged & ~found.dominated & np.isfinite(found.value)
    reached = starts_reaching(found.value[found.converged], found.value.max())
    if going.any() and needs_another_round(0, reached, len(theta), False, thorough):
        found[going] = trust_region_newton(
            screen, found.theta[going], iterations=_LONG_RUN, tolerance=_ROUGH, prune=True
        )
    return found


def _starts(screen: LogLikelihood, rng: np.random.Generator, earlier_rounds: int) -> Array:
    """One round's starts. A fitted curve gives the same ones each time, so every other round draws them all."""
    pilot = screen.pilot()
    assert pilot is not None
    static = pilot.likelihood
    for shrink in _SHRINKS[3 * (earlier_rounds % 2) :]:
        candidates = StartCandidates(static, static.rows, rng, _GUESSES, copies=_COPIES, shrink=shrink).theta
        if earlier_rounds or shrink < 1:  # sizes near 1 have been tried
            candidates = with_data_scales(static, candidates, rng)
        theta = pilot.scattered(candidates, rng)
        values = screen.value(theta)
        possible = np.flatnonzero(np.isfinite(values))
        if len(possible):
            best = distinct(values, _BEST_RUNS, apart=0.0)
            others = rng.permutation(np.setdiff1d(possible, best))[:_RANDOM_RUNS]
            variants = int(np.clip(_ROWS_FOR_VARIANTS // screen.rows.size, 1, _MOST_VARIANTS))
            return np.vstack([pilot.starts(theta[best], variants, rng), theta[others]])
    return np.empty((0, screen.transform.size))
