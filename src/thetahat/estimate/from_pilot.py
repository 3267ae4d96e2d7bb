"""The search of a costly likelihood, by way of cheap ones that have about the same maxima."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from thetahat.estimate.multistart import SAMPLE_ROWS, finalists, has_close_rival, is_degenerate
from thetahat.estimate.starts.candidates import StartCandidates
from thetahat.estimate.starts.dynamics.search import has_states
from thetahat.estimate.starts.given import with_start
from thetahat.estimate.starts.structure import leaves_structure
from thetahat.estimate.symmetries import EXCHANGE_ROUNDS, PhaseShifts, mirror_images, phase_shifts, term_exchanges
from thetahat.estimate.tally import SAME_MAXIMUM, SearchResult, best_maxima, best_of_each, gathered, is_easy
from thetahat.likelihood.base import LogLikelihood, Pilot
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import OptimizeResult, distinct, optimistic_value
from thetahat.optimize.trust_region import trust_region_newton

#: Rows × cost up to which the likelihood is maximised from more starts.
_CHEAP = 40_000
#: How many of a pilot's maxima go on beside those that tie with the best, if the likelihood is costly or cheap.
_LESSER_MAXIMA = {False: 2, True: 5}
#: More starts than this are screened by runs of so many iterations, and the best get so many more.
_FEW_STARTS, _SCREENING_ITERATIONS, _FINISHING_ITERATIONS = 3, 15, 100
#: The rough fits that are tried if the pilot was hard to search, or leaves a doubt.
_ROUGH_FITS = 10
#: The most moves from one epoch of a wave to a better one.
_MOST_SHIFTS = 8
#: The iterations of a run on a coarse likelihood, and the Newton decrement at which it hands over.
_COARSE_ITERATIONS, _COARSE_TOLERANCE = 15, 1e-2

# These are in units of log-likelihood.
#: Maxima of a pilot that are closer than this would lead to much the same start, if the likelihood is costly or cheap.
_SAME_PILOT_MAXIMUM = {False: 0.5, True: 0.1}
#: Starts that are closer than this in the costly likelihood are images of each other there too.
_SAME_START = 1e-4
#: A screened run that cannot come this near to the best is of no use, even to a posterior.
_HOPELESS = 10.0
#: Latents that gain less than this over the pilot leave its residuals much as they were.
_LEAST_GAIN = 2.0


class PilotSearch:
    """One search. `search` is that of a cheap likelihood, and `plausible` gives random points of any likelihood."""

    def __init__(
        self,
        likelihood: LogLikelihood,
        pilot: Pilot,
        rng: np.random.Generator,
        search: Callable[[LogLikelihood], SearchResult],
        plausible: Callable[[LogLikelihood], Array],
        *,
        unimodal: bool,
        thorough: bool,
    ) -> None:
        self.likelihood, self.pilot, self.rng = likelihood, pilot, rng
        self.search, self.plausible = search, plausible
        self.unimodal, self.thorough = unimodal, thorough
        self.cheap = likelihood.rows.size * likelihood.cost <= _CHEAP
        self.variants = 4 if self.cheap or thorough else 2
        # Where there may be several maxima, a coarse likelihood could lead to another one.
        self.coarse = likelihood.coarse() if unimodal and not self.cheap else None

    def run(self, start: Mapping[str, float]) -> SearchResult:
        """Search the pilot in full, and maximise the costly likelihood from near each of its good maxima."""
        pooled = self.search(self.pilot.likelihood)
        found = self._from_pooled(pooled, start)
        if not self.unimodal and np.isfinite(found.maxima.value).any():
            found = self._with_exchanges(found)
            is_hard = self.thorough or not is_easy(pooled.starts(pooled.maxima.best_value).reached, pooled.tried)
            has_rival = is_hard and has_close_rival(pooled.maxima, nonsmooth=False)
            in_doubt = self.thorough or has_rival or is_degenerate(self.likelihood, found.maxima)
            if self.thorough or (self.cheap and (is_hard or in_doubt)):
                found = self._from_rough_fits(found)
            found = self._with_other_epochs(found)
            gain = found.maxima.value.max() - pooled.maxima.value.max(initial=-np.inf)
            if is_hard and gain > _LEAST_GAIN:
                found = self._with_search_given_latents(found, in_doubt)
        return replace(found, likely_miss=found.likely_miss and not start and not self.likelihood.expects_structure)

    def _from_pooled(self, pooled: SearchResult, start: Mapping[str, float]) -> SearchResult:
        likelihood = self.likelihood
        maxima, n_own = self._going_on(pooled.maxima)
        points = maxima.theta if len(maxima) else self.plausible(self.pilot.likelihood)[:3]
        theta = self.pilot.starts(points, self.variants, self.rng)
        values = (self.coarse or likelihood).value(theta)
        if not np.isfinite(values).any():
            theta = self.plausible(likelihood)
            values = likelihood.value(theta)
        origins = np.arange(len(theta)) % len(points)
        first = best_of_each(values, origins)
        if n_own < len(maxima):
            repeats = np.tril(np.abs(values[first, None] - values[first]) < _SAME_START, -1).any(axis=1)
            first = first[~repeats | (origins[first] < n_own)]
        others = [at for at in distinct(values, len(values), apart=0.0) if at not in first]
        n_starts = len(theta) if self.thorough else len(first) + int(self.cheap)
        starts, reserves = np.split(theta[np.array([*first, *others], dtype=np.intp)], [n_starts])
        if start:
            base = starts[0] if len(starts) else np.zeros(likelihood.transform.size)
            starts = np.vstack([with_start(likelihood.transform, start, base)[0], starts])
        found, kept = self._maximised(starts)
        if len(reserves) and not found.converged.any():
            found = OptimizeResult.join([found, maximise(likelihood, reserves[:3])])
            kept = np.concatenate([kept, len(found) - len(reserves[:3]) + np.arange(len(reserves[:3]))])

        counts = np.ones(len(found))
        if not len(maxima) or not len(first):
            return SearchResult(found[kept], counts[kept], len(found))
        # The starts that reached one height of the pilot count for the best run that went on from there.
        runs = int(bool(start)) + np.arange(len(first))
        heights = maxima.value[origins[first]]
        counts[runs] = 0
        for at in distinct(heights, len(heights), SAME_MAXIMUM):
            tied = runs[np.abs(heights - heights[at]) <= SAME_MAXIMUM]
            counts[tied[found.value[tied].argmax()]] = pooled.starts(heights[at]).reached
        tried = pooled.tried + len(found) - len(first)
        return SearchResult(found[kept], gathered(counts, found.value, kept), tried, pooled.likely_miss)

    def _going_on(self, maxima: OptimizeResult) -> tuple[OptimizeResult, int]:
        """The maxima of the pilot that lead to starts, and how many of them come before their mirror images.

        All ties do, as when two rates change places and one has a latent.
        """
        if self.unimodal or not np.isfinite(maxima.value).any():
            chosen = distinct(maxima.value, 1)
            return maxima[chosen], len(chosen)
        apart = _SAME_PILOT_MAXIMUM[self.cheap]
        chosen = best_maxima(maxima, apart, twins=True)
        n_tied = np.count_nonzero(maxima.value[chosen] > maxima.value.max() - apart)
        if not self.thorough:
            chosen = chosen[: n_tied + _LESSER_MAXIMA[self.cheap]]
        mirrored = chosen if self.cheap else chosen[:1]
        images = [mirror_images(self.pilot.likelihood, maxima[[at]]) for at in mirrored if maxima.converged[at]]
        return OptimizeResult.join([maxima[chosen], *images]), len(chosen)

    def _maximised(self, starts: Array, best: float = -np.inf) -> tuple[OptimizeResult, Index]:
        """A run from each start, and which of them were worth finishing beside a maximum of the value `best`."""
        if self.coarse is not None and len(starts):
            starts = _near_maxima(self.coarse, starts)
        if self.unimodal or (len(starts) <= _FEW_STARTS and best == -np.inf):
            return maximise(self.likelihood, starts), np.arange(len(starts))
        found = trust_region_newton(self.likelihood, starts, iterations=_SCREENING_ITERATIONS, prune=True)
        is_hopeless = optimistic_value(found.value, found.decrement) < max(best, found.value.max()) - _HOPELESS
        going = np.array([at for at in finalists(found) if not (found.converged[at] or is_hopeless[at])], dtype=np.intp)
        if len(going):
            found[going] = maximise(self.likelihood, found.theta[going], iterations=_FINISHING_ITERATIONS)
        going = going[found.value[going] > max(best, found.value.max()) - _HOPELESS]
        return found, np.union1d(np.flatnonzero(found.converged), going)

    def _extended(self, found: SearchResult, starts: Array) -> SearchResult:
        more, kept = self._maximised(starts, found.maxima.value.max())
        return found.extended_to(OptimizeResult.join([found.maxima, more[kept]]))

    def _from_rough_fits(self, found: SearchResult) -> SearchResult:
        """What the latents would explain may have driven all the pilot's maxima to extremes, so stop short of them."""
        pilot = self.pilot.likelihood
        if has_states(pilot):
            return found
        rows = pilot.subsample(SAMPLE_ROWS, self.rng)
        candidates = StartCandidates(pilot, rows, self.rng, _ROUGH_FITS, only_best=True, rough=True)
        points = candidates.theta[: candidates.n_deterministic]
        return self._extended(found, self._with_best_spreads(points))

    def _with_exchanges(self, found: SearchResult) -> SearchResult:
        """Exchange the pilot's like terms while that helps. The spreads start afresh, as a wrong place leaves none."""
        for _ in range(EXCHANGE_ROUNDS):
            before = found.maxima.value.max()
            start = self.pilot.starts(_best(found)[None], 1, self.rng)[0]
            theta = term_exchanges(self.likelihood, start, self.pilot.likelihood)
            if len(theta):
                found = self._extended(found, self._with_best_spreads(theta))
            if found.maxima.value.max() < before + SAME_MAXIMUM:
                break
        return found

    def _with_other_epochs(self, found: SearchResult) -> SearchResult:
        """Try the equal phases of each wave, where the costly likelihood tells them apart."""
        likelihood = self.likelihood
        for number in range(len(phase_shifts(self.pilot.likelihood, _best(found)))):
            for shifts in phase_shifts(self.pilot.likelihood, _best(found))[number : number + 1]:
                values = likelihood.value(shifts.points(np.array([0, 2, -2])))
                if not (np.abs(values - values[0]) < _SAME_START).all():
                    found = self._along(found, shifts)
        return found

    def _along(self, found: SearchResult, shifts: PhaseShifts) -> SearchResult:
        """The likely numbers of steps first, and then those between the best so far and its neighbours."""
        likelihood = self.likelihood
        heights = {0: found.maxima.value.max()}
        steps = np.setdiff1d(shifts.likely, 0)
        for _ in range(_MOST_SHIFTS):
            points = shifts.points(steps)
            inside = ((likelihood.low <= points) & (points <= likelihood.high)).all(axis=1)
            heights |= dict.fromkeys(steps.tolist(), -np.inf)
            if inside.any():
                more, kept = self._maximised(self._with_best_spreads(points[inside]), found.maxima.value.max())
                heights |= dict(zip(steps[inside].tolist(), more.value, strict=True))
                found = found.extended_to(OptimizeResult.join([found.maxima, more[kept]]))
            steps = steps_to_try(heights)
            if not len(steps):
                break
        return found

    def _with_best_spreads(self, points: Array) -> Array:
        """For each point, the best of itself and the pilot's starts near it."""
        theta = np.concatenate([points, self.pilot.starts(points, 2, self.rng)])
        values = np.fmax(self.likelihood.value(theta), -np.inf).reshape(-1, len(points))
        return np.asarray(theta[values.argmax(axis=0) * len(points) + np.arange(len(points))])

    def _with_search_given_latents(self, found: SearchResult, in_doubt: bool) -> SearchResult:
        """Search again with the latents held at their estimates, if the pilot left a doubt or they leave structure.

        The noise is then less, and may show a feature that it had hidden.
        """
        best = _best(found)
        given = self.likelihood.given_latents(best)
        if given is None:
            return found
        if not (in_doubt or leaves_structure(given, best)):
            return found
        again = self.search(given)
        before = given.value(best[None])[0]
        own = trust_region_newton(given, best[None], iterations=30, tolerance=1e-6)
        maxima = again.maxima[distinct(again.maxima.value, _FEW_STARTS, SAME_MAXIMUM)]
        is_new = (maxima.value > before - _LEAST_GAIN) & (np.abs(maxima.value - own.value[0]) > SAME_MAXIMUM)
        if is_new.any():
            is_used = own.information[0].diagonal() != 0
            found = self._extended(found, np.where(is_used, maxima.theta[is_new], best))
        if maxima.value.max(initial=-np.inf) < own.value[0] - SAME_MAXIMUM:  # this search failed, and shows nothing
            return found
        return replace(found, likely_miss=again.likely_miss)


def _near_maxima(coarse: LogLikelihood, starts: Array) -> Array:
    """Where runs on a coarse likelihood end, and then Newton's step further, which needs no evaluation."""
    ends = trust_region_newton(coarse, starts, iterations=_COARSE_ITERATIONS, tolerance=_COARSE_TOLERANCE)
    curvature = DenseCurvature(ends.information, coarse.interior(ends.theta))
    stepped = ends.theta + curvature.solve(ends.score)
    is_safe = ends.converged & ~curvature.is_singular & (np.abs(stepped - ends.theta) < coarse.max_step).all(axis=1)
    is_safe &= (coarse.interior(stepped) == coarse.interior(ends.theta)).all(axis=1)
    return np.where(is_safe[:, None], stepped, ends.theta)


def _best(found: SearchResult) -> Array:
    return np.asarray(found.maxima.theta[found.maxima.value.argmax()])


def steps_to_try(heights: Mapping[int, float]) -> Index:
    """A search for the maximum over whole numbers: halve the gaps beside the best, or step twice as far past an end."""
    tried = sorted(heights)
    at = int(np.argmax([heights[step] for step in tried]))
    best = tried[at]
    wanted = []
    for side, other in ((at - 1, at + 1), (at + 1, at - 1)):
        if 0 <= side < len(tried):
            wanted.append((best + tried[side]) // 2)
        elif 0 <= other < len(tried) and heights[best] > heights[tried[other]] + SAME_MAXIMUM:
            wanted.append(best + 2 * (best - tried[other]))
    return np.setdiff1d(np.array(wanted, dtype=np.intp), tried)
