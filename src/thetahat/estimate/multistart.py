"""Multistart maximisation: many candidates are screened on a sample, and the best are finished on all the rows."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import walk
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import batch_size_hint
from thetahat.estimate.edges import pole_coordinates
from thetahat.estimate.starts.candidates import StartCandidates, is_bare
from thetahat.estimate.starts.change_points import scan_switches
from thetahat.estimate.starts.curves import CurveFits
from thetahat.estimate.starts.given import with_start
from thetahat.estimate.starts.least_squares import is_least_squares
from thetahat.estimate.starts.plain_sample import censored_starts, family_maxima
from thetahat.estimate.starts.structure import leaves_clusters
from thetahat.estimate.symmetries import EXCHANGE_ROUNDS, term_exchanges
from thetahat.estimate.tally import (
    SAME_MAXIMUM,
    SearchResult,
    best_maxima,
    gathered,
    is_likely_miss,
    needs_another_round,
)
from thetahat.language.factor import arguments_of, expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.maximise import is_stationary, maximise, smoothed_maxima
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult, distinct, optimistic_value
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: A large table is searched on a sample of this size, and the best maxima go by way of a middle one to all the rows.
SAMPLE_ROWS, _MIDDLE_ROWS = 1_000, 40_000
#: From a middle sample more than this many times smaller than the table, the last run would need one more pass.
_MOST_SHRUNK = 25
#: While a sample leaves no clear winner, the search starts again on a larger one, until it has this many rows.
_GROWTH, _LARGEST_SAMPLE = 8, 50_000
#: From this many rows on, a family's own starts are trusted even if they all lead to a limit or a spike.
_AMPLE_ROWS = 240
#: Guesses at the families' arguments, solutions drawn for each guess, and the most candidates that are maximised.
_GUESSES, _COPIES, _MOST_RUNS = 40, 24, 32
#: Converged and unfinished runs that go on to the end. Fewer starts than the first need no screening.
_FINALISTS, _UNFINISHED_FINALISTS = 5, 4
#: Few parameters that still move after so many iterations are on their way to a limit, which a scan finds sooner.
_FEW_PARAMETER_ITERATIONS = 60
#: The iterations that suffice from a point that is known to be near a regular maximum.
_POLISHING_ITERATIONS = 6
#: A logarithm with less curvature than this is on its way to a limit.
_LEVEL_CURVATURE = 1e-4
#: The values of `shrink` that are tried until some candidate is possible.
_SHRINKS = (1.0, 0.5, 0.1, 0.001, 0.0, 0.0)

# These are in units of log-likelihood.
#: A lead that more rows are not expected to reverse.
_CLEAR_LEAD = 10.0
#: Runs closer than this are taken for one: if screened, from a family's starts, on the middle sample, or unfinished.
_SAME_SCREENED, _SAME_FINISHED, _SAME_ON_MIDDLE, _SAME_UNFINISHED = 1e-4, 1e-3, 0.1, 0.3
#: A run leads to another maximum if it is, or at best will be, this far from the best one.
_ELSEWHERE = 1e-2


class StartPoints(NamedTuple):
    """Where runs begin, and the search for a curve from which the first of them come, if there was one."""

    theta: Array
    curve: CurveFits | None = None
    #: How many independent starts each stands for, if not 1.
    counts: Array | None = None


class Multistart:
    """One search. `n_family_starts` is how many of the family's own starts suffice, or 0 if they do not."""

    def __init__(
        self,
        likelihood: LogLikelihood,
        rng: np.random.Generator,
        unimodal: bool,
        n_family_starts: int,
        thorough: bool = False,
    ) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.unimodal = unimodal
        self.thorough = thorough
        self.n_family_starts = n_family_starts
        self.ample = n_family_starts > 0 and likelihood.rows.size >= _AMPLE_ROWS
        self.expressions = expressions_of(likelihood.observations)
        self.opaque = needs_all_rows(self.expressions)
        term = likelihood.row_term
        density_has_kinks = bool(term.kinks) and not set(term.kinks) <= set(walk(self.expressions))
        #: Whether the maximum is likely at a kink or an edge, where Newton's method would only stall.
        self.nonsmooth = density_has_kinks or any(each.edge and each.closed for each in term.constraints)
        self._draw_sample(SAMPLE_ROWS)

    def _draw_sample(self, size: int) -> None:
        likelihood = self.likelihood
        middle_size = max(_MIDDLE_ROWS, 4 * size, likelihood.rows.size // _MOST_SHRUNK)
        self.middle_rows = likelihood.subsample(middle_size, self.rng)
        self.rows = likelihood.on(self.middle_rows).subsample(size, self.rng)
        #: The likelihood on which candidates are screened.
        self.screen = likelihood if self.rows is likelihood.rows else likelihood.on(self.rows)
        if likelihood.has_default_prior and not self.unimodal:  # it costs a quadrature, and moves a maximum little
            self.screen = likelihood.on(self.rows).without_default_prior()
        #: Whether the last runs on the sample left no clear winner.
        self.undecided = False

    def run(self, start: Mapping[str, float]) -> SearchResult:
        """The results of the best runs. Any from the user's `start` come first."""
        if self.opaque and not self.thorough and self._names_in_opaque_calls() <= start.keys():
            return self._maximise(self._near_given(start))
        found = self._from_family()
        if found is None:
            found = self._from_starts()
        elif self.thorough:
            found = found.followed_by(self._from_starts())
        if start:
            maxima = found.maxima
            base = maxima.theta[maxima.value.argmax()] if len(maxima) else np.zeros(self.likelihood.transform.size)
            found = self._maximise(StartPoints(self._from_given(start, base))).followed_by(found)
        return found

    def _from_family(self) -> SearchResult | None:
        """The maxima of a plain sample, if its family finds them itself."""
        likelihood = self.likelihood
        if not self.n_family_starts:
            return None
        theta = family_maxima(likelihood)
        if theta is None:
            return self._from_censored_sample()
        if not self.nonsmooth:
            return self._polished(theta)
        counts = np.ones(len(theta))
        exact = OptimizeResult(theta, *likelihood.value_grad_hess(theta), np.zeros(len(theta)), counts > 0)
        return SearchResult(exact, counts, len(theta))

    def _from_censored_sample(self) -> SearchResult | None:
        """From near those maxima. No run returns from a limit, so one stands only if the usual start does no better."""
        theta = None if self.nonsmooth or self.n_family_starts == 1 else censored_starts(self.likelihood)
        if theta is None:
            return None
        found = self._polished(theta)
        if not is_degenerate(self.likelihood, found.maxima):
            return found
        usual = StartCandidates(self.likelihood, self.rows, self.rng, 1).theta
        reached = trust_region_newton(self.likelihood, usual, iterations=2 * _POLISHING_ITERATIONS)
        return found if reached.value[0] < found.maxima.value.max() + _SAME_SCREENED else None

    def _polished(self, theta: Array) -> SearchResult:
        likelihood = self.likelihood
        results = trust_region_newton(likelihood, theta, iterations=_POLISHING_ITERATIONS)
        going = ~results.converged
        # A run into a pole would only stall there, at great length.
        going[going] = [not pole_coordinates(likelihood, end[None], poles=False).any() for end in results.theta[going]]
        if going.any():
            results[going] = maximise(likelihood, results.theta[going], iterations=_FEW_PARAMETER_ITERATIONS)
        return SearchResult(results, np.ones(len(theta)), len(theta))

    def _from_starts(self) -> SearchResult:
        """The family's own starts, and random ones unless those suffice."""
        results = []
        if self.unimodal or self.n_family_starts:
            results.append(self._maximise(self._first_starts()))
        if self.thorough or not results or not first_runs_suffice(results[0].maxima, self.ample and not self.unimodal):
            results.append(self._broad_search())
            # A faint or narrow feature is lost in a small sample, whose maxima are then all noise and about as high.
            while self.undecided and self.rows is not self.likelihood.rows and self.rows.size < _LARGEST_SAMPLE:
                self._draw_sample(_GROWTH * self.rows.size)
                results.append(self._maximise(self._broad_starts()))
        found = reduce(SearchResult.followed_by, results)
        if len(found.maxima) and not self.unimodal:
            found = found.extended_to(scan_switches(self.likelihood, found.maxima))
        return found

    def _broad_search(self) -> SearchResult:
        """Rounds of random starts, until enough agree. A search for a curve has made its own rounds."""
        starts = self._broad_starts()
        found = self._maximise(starts)
        rounds = 1
        while starts.curve is None and (self.thorough or found.maxima.converged.any()):
            reached = found.starts(found.maxima.best_value).reached
            structured = self._leaves_clusters(found.maxima)
            if not needs_another_round(rounds, reached, found.tried, structured, self.thorough):
                return replace(found, likely_miss=is_likely_miss(reached, found.tried, structured))
            found = found.followed_by(self._maximise(self._broad_starts()))
            rounds += 1
        return found if starts.curve is None or is_least_squares(self.likelihood) else self._with_exchanges(found)

    def _with_exchanges(self, found: SearchResult) -> SearchResult:
        """Exchange the curve's like terms while that helps. Least squares could not say which belongs where."""
        for _ in range(EXCHANGE_ROUNDS):
            maxima, before = found.maxima, found.maxima.value.max(initial=-np.inf)
            if not np.isfinite(before):
                break
            theta = term_exchanges(self.likelihood, maxima.theta[maxima.value.argmax()])
            if len(theta):
                found = found.extended_to(OptimizeResult.join([maxima, maximise(self.likelihood, theta)]))
            if found.maxima.value.max() < before + SAME_MAXIMUM:
                break
        return found

    def _leaves_clusters(self, maxima: OptimizeResult) -> bool:
        regular = np.flatnonzero(maxima.value == maxima.best_value)
        return bool(len(regular)) and leaves_clusters(self.screen, maxima.theta[regular[0]], self.rng)

    def _names_in_opaque_calls(self) -> set[str]:
        calls = [node for node in walk(self.expressions) if not node.op.rowwise]
        return self.likelihood.transform.layout.keys() & names_in(*calls)

    # Starts

    def _first_starts(self) -> StartPoints:
        count = 1 if self.unimodal else self.n_family_starts
        if self.n_family_starts and count == 1:  # this needs no screening, as the broad search backs it up
            return StartPoints(StartCandidates(self.likelihood, self.rows, self.rng, 1).theta)
        return self._possible_starts(count, 1)

    def _broad_starts(self) -> StartPoints:
        if is_least_squares(self.likelihood):
            candidates = StartCandidates(
                self.likelihood, self.rows, self.rng, _MOST_RUNS, only_best=True, thorough=self.thorough
            )
            theta = candidates.theta[: candidates.n_deterministic]
            if np.isfinite(self.screen.value(theta)).any():
                return _chosen_from(candidates, np.arange(len(theta)))
        if self.opaque or self.likelihood.transform.size > 100:  # each run is costly
            return self._possible_starts(6, 1)
        bare = all(map(is_bare, arguments_of(self.likelihood.observations)))
        return self._possible_starts(_GUESSES, 1 if bare else _COPIES)

    def _possible_starts(
        self, count: int, copies: int, base: Array | None = None, given: Collection[str] = ()
    ) -> StartPoints:
        """The deterministic guesses first, then the best of the others, and some at random for variety."""
        for shrink in _SHRINKS:
            candidates = StartCandidates(
                self.likelihood,
                self.rows,
                self.rng,
                count,
                copies=copies,
                shrink=shrink,
                base=base,
                given=given,
                thorough=self.thorough,
            )
            values = self.screen.value(candidates.theta)
            possible = np.flatnonzero(np.isfinite(values))
            if len(possible):
                deterministic = possible[possible < candidates.n_deterministic]
                best = distinct(values, _MOST_RUNS // 2, apart=0.0)
                order = np.concatenate([deterministic, best, self.rng.permutation(possible)])
                chosen = list(dict.fromkeys(order.tolist()))[: min(count, _MOST_RUNS)]
                return _chosen_from(candidates, np.array(chosen))
        return StartPoints(np.empty((0, self.likelihood.transform.size)))

    def _from_given(self, start: Mapping[str, float], base: Array) -> Array:
        """The user's start, completed."""
        transform = self.likelihood.transform
        base, given = with_start(transform, start, base)
        names = {transform.leaf(int(at)).name for at in np.flatnonzero(given)}
        if self.opaque or self.unimodal or len(names) >= len(transform.layout) - 1:
            return self._possible_starts(1, 1, base, names).theta
        # The others are fitted around the given values first, or they might take over those parameters' roles.
        theta = self._possible_starts(12, 2, base, names).theta
        reached = trust_region_newton(self.screen, theta, held=given, iterations=30)
        return reached.theta[distinct(reached.value, 1)]

    def _near_given(self, start: Mapping[str, float]) -> StartPoints:
        """An opaque function may be slow, or hang at absurd values, so a start for it keeps the search nearby."""
        transform = self.likelihood.transform
        given = self._from_given(start, np.zeros(transform.size))
        if not len(given):
            return self._broad_starts()
        spreads = self.rng.choice([0.03, 0.3, 1.2], (3 * _GUESSES, transform.size))
        values = transform.constrain(given) * np.exp(self.rng.normal(0, spreads))
        theta = np.clip(transform.unconstrain(values), transform.low, transform.high)
        return StartPoints(np.concatenate([given, theta[distinct(self.screen.value(theta), 2)]]))

    # Runs

    def _maximise(self, starts: StartPoints) -> SearchResult:
        curve = starts.curve
        counts = np.ones(len(starts.theta)) if starts.counts is None else starts.counts
        maxima, counts = self._narrowed_and_finished(starts.theta, counts, curve)
        if curve is None:
            return SearchResult(maxima, counts, len(starts.theta))
        return SearchResult(maxima, counts, curve.tried, curve.likely_miss)

    def _narrowed_and_finished(
        self, theta: Array, counts: Array, curve: CurveFits | None
    ) -> tuple[OptimizeResult, Array]:
        """Narrow the starts down by short runs, and finish the rest on all the rows. The counts go along."""
        likelihood = self.likelihood
        if len(theta) > _FINALISTS or self.screen is not likelihood:
            theta, counts = self._screened(theta, counts, curve)
        elif len(theta) > 1 and not self.nonsmooth:
            results = trust_region_newton(likelihood, theta, iterations=25)
            if results.converged.all():
                return results, counts
            chosen = finalists(results, curve)
            theta, counts = results.theta[chosen], gathered(counts, results.value, chosen)
        elif len(theta) > 1:
            smoothed = smoothed_maxima(likelihood, theta)
            if smoothed and smoothed.converged.all():  # starts that have met there go on as one
                chosen = np.sort(distinct(smoothed.value, _FINALISTS))
                theta, counts = smoothed.theta[chosen], gathered(counts, smoothed.value, chosen)
        if self.nonsmooth:
            results = maximise(likelihood, theta, iterations=0)  # by the barrier continuation alone
            if results.converged.all():
                return results, counts
        iterations = 200 if likelihood.transform.size > 3 else _FEW_PARAMETER_ITERATIONS
        return maximise(likelihood, theta, iterations=iterations), counts

    def _screened(self, theta: Array, counts: Array, curve: CurveFits | None) -> tuple[Array, Array]:
        """The most promising points that runs on the sample reach, and their counts."""
        iterations = 12 if self.nonsmooth else 50
        with batch_size_hint(self.likelihood.rows.size // self.rows.size):  # the kernel for all rows serves here too
            rough = trust_region_newton(self.screen, theta, iterations=iterations, tolerance=1e-7, prune=True)
        self.undecided = not self.ample and has_close_rival(rough, self.nonsmooth)
        chosen = finalists(rough, curve)
        counts = gathered(counts, rough.value, chosen)
        if self.screen is self.likelihood:
            return rough.theta[chosen], counts
        # A maximum of the sample may be impossible on more rows, where its start is not.
        options, dataset_index = np.stack([rough.theta[chosen], theta[chosen]]), first_dataset(len(chosen))
        if self.middle_rows is self.likelihood.rows or not len(chosen):
            return best_of(self.likelihood, options, dataset_index)[0], counts
        middle = self.likelihood.on(self.middle_rows)
        starts = best_of(middle, options, dataset_index)[0]
        reached = trust_region_newton(middle, starts, iterations=30, tolerance=1e-2, prune=True)
        chosen = leaders(reached)
        return reached.theta[chosen], gathered(counts, reached.value, chosen)


def _chosen_from(candidates: StartCandidates, chosen: Index) -> StartPoints:
    """Some of the candidates. Those that repeat a fitted curve are no independent starts."""
    curve = candidates.curve
    if curve is None:
        return StartPoints(candidates.theta[chosen])
    counts = np.append(curve.counts, 0.0)[np.minimum(chosen, len(curve.counts))]
    return StartPoints(candidates.theta[chosen], curve, counts)


def first_runs_suffice(results: OptimizeResult, trusted: bool) -> bool:
    """Whether the runs found just one maximum; or, if their starts are `trusted`, all went to a limit or a spike.

    A majority is not enough: on flat or bimodal data most starts for a skew normal reach the same lesser maximum.
    """
    n_maxima = len(distinct(results.value[is_stationary(results)], 2, _SAME_FINISHED))
    return n_maxima == 1 or (n_maxima == 0 and trusted and bool(np.isfinite(results.value).any()))


def is_degenerate(likelihood: LogLikelihood, results: OptimizeResult) -> bool:
    """Whether the best run leaves a coordinate undetermined, as at a limit or when a part of a curve has vanished."""
    best = results[[int(results.value.argmax())]]
    is_level = likelihood.transform.logged & (best.information_diagonal < _LEVEL_CURVATURE)
    singular = DenseCurvature(best.information, likelihood.free[None]).is_singular
    return bool(singular[0] or not best.converged[0] or (is_level & likelihood.free).any())


def has_close_rival(results: OptimizeResult, nonsmooth: bool) -> bool:
    """Whether a run that leads elsewhere ended near the best maximum. One that stalled at a kink shows nothing."""
    best = results.best_value if results.converged.any() else results.value.max(initial=-np.inf)
    lower = optimistic_value(results.value, results.decrement) < best - _ELSEWHERE
    higher = results.value > best + _ELSEWHERE
    rivals = (lower | higher) & (results.value > best - _CLEAR_LEAD)
    return bool((rivals & results.converged if nonsmooth else rivals).any())


def finalists(results: OptimizeResult, curve: CurveFits | None = None) -> Index:
    """The best distinct maxima, and the best unfinished runs: they may lead to an edge, a limit or a spike."""
    values = np.where(results.dominated, -np.inf, results.value)
    if curve is None:
        maxima = distinct(np.where(results.converged, values, -np.inf), _FINALISTS, _SAME_SCREENED)
    else:  # a curve may have twins and many aliases, which are all cheap to finish
        done = np.flatnonzero(results.converged & ~results.dominated)
        maxima = done[best_maxima(results[done], _SAME_SCREENED, twins=curve.has_twins)]
    unfinished = distinct(np.where(results.converged, -np.inf, values), _UNFINISHED_FINALISTS, _SAME_UNFINISHED)
    chosen = np.concatenate([maxima, unfinished])
    # The first run stands for those that end with it, so that results repeat and angles stay in their first turn.
    gaps = np.abs(results.value[chosen] - results.value[:1])
    if 0 not in chosen and gaps.min(initial=np.inf) < _SAME_SCREENED:
        chosen[gaps.argmin()] = 0
    return np.sort(chosen)


def leaders(results: OptimizeResult) -> Index:
    """The few runs on the middle sample that may yet win. Unfinished ones count only if none converged."""
    values = np.where(results.converged | ~results.converged.any(), results.value, -np.inf)
    chosen = distinct(values, 3, _SAME_ON_MIDDLE)
    return np.sort(chosen[values[chosen] > values.max() - _CLEAR_LEAD])
