"""Rounds of starts for a model with differential equations.

Many random candidates are solved roughly, and the best are fitted by Gauss-Newton steps: some to all the data, and some
to a growing stretch of time, which finds a cycle's period before its phase can slip. Slope matching adds further ones.
The best that they reach are finished on the likelihood itself.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.engine.ode.solver import SolverLimits
from thetahat.engine.ode.states import PRECISE, ROUGH, solved_in, solver_limits
from thetahat.estimate.starts.candidates import StartCandidates
from thetahat.estimate.starts.change_points import scan_switches
from thetahat.estimate.starts.dynamics.draws import RateSampler
from thetahat.estimate.starts.dynamics.slopes import slope_squares
from thetahat.estimate.starts.dynamics.squares import ConcentratedSquares, Residuals, working_curves
from thetahat.estimate.starts.given import with_start
from thetahat.estimate.tally import SAME_MAXIMUM, SearchResult, best_maxima, is_likely_miss, needs_another_round
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

_SAMPLE_ROWS = 400
#: A round draws this many batches of this many candidates,
_BATCHES, _DRAWS = 4, 128
#: and fits this many to all the times, to a growing stretch, and to the slopes.
_DIRECT, _GROWING, _MATCHED = 16, 20, 4
#: The shares of the times in the growing stretch. If the first round leaves doubt it grows slowly, as chaos needs.
_FIRST_STRETCHES = (0.12, 0.25, 0.5)
_LATER_STRETCHES = (0.06, 0.12, 0.2, 0.3, 0.42, 0.55, 0.7, 0.85)
#: The least noise on a stretch and on all the times, as a share of the values' spread.
_LEAST_EARLY_NOISE, _LEAST_NOISE = 0.02, 1e-4
#: If this share of the starts agree, the likelihood has one maximum to speak of, however poor the fit.
_UNANIMOUS = 0.8
#: The factor on the solver's limits while a fit misses the pattern.
_MORE_STEPS = 8
#: Rough runs that end this close in log-likelihood have reached one maximum. Those further than the second number
#: below the best are not finished, and no more than the third are.
_SAME_ROUGH, _HOPELESS, _FINALISTS = 0.05, 10.0, 4
#: A finalist that has not converged goes on if it is this close to the best.
_CLOSE_RIVAL = 1.0
#: The Newton decrement at which a rough run ends.
_ROUGH_TOLERANCE = 5e-3
#: The candidates that are handed on as plausible points.
_PLAUSIBLE = 8


def has_states(likelihood: LogLikelihood) -> bool:
    """Whether the data depend on the solution of a differential equation."""
    return bool(solved_in(expressions_of(likelihood.observations)))


def needs_more_search(rounds: int, reached: int, tried: int, fit: Residuals, thorough: bool) -> bool:
    """As for a curve, except that many starts may agree on a fit that misses the pattern, such as a flat line."""
    if fit is Residuals.PATTERN and reached < _UNANIMOUS * tried:
        reached = min(reached, tried // 2)
    return needs_another_round(rounds, reached, tried, fit is not Residuals.NOISE, thorough)


def is_doubtful(reached: int, tried: int, fit: Residuals) -> bool:
    """Whether a better maximum is likely to exist."""
    if fit is Residuals.PATTERN:
        return reached < _UNANIMOUS * tried
    return is_likely_miss(reached, tried, fit is Residuals.STRUCTURE)


def _with_more_steps(limits: SolverLimits) -> SolverLimits:
    """A pattern may have been missed because it has more cycles than a candidate is allowed to go through."""
    most_steps = min(_MORE_STEPS * limits.most_steps, PRECISE.most_steps)
    most_switches = min(_MORE_STEPS * limits.most_switches, PRECISE.most_switches)
    return limits._replace(most_steps=most_steps, most_switches=most_switches)


class DynamicsSearch:
    """One search. Unless it is `by_squares`, its runs are on the likelihood itself."""

    def __init__(
        self, likelihood: LogLikelihood, rng: np.random.Generator, thorough: bool = False, by_squares: bool = True
    ) -> None:
        self.likelihood, self.rng, self.thorough = likelihood, rng, thorough
        self.rows = likelihood.subsample(_SAMPLE_ROWS, rng)
        self.curves = working_curves(likelihood.observations, self.rows)
        self.sampler = RateSampler(likelihood, self.rows, self.curves, rng)
        self.squares = None
        if by_squares and self.curves:
            self.squares = ConcentratedSquares(likelihood, self.rows, self.curves, _LEAST_NOISE)
        self.objective: Objective = self.squares or likelihood.on(self.rows)
        self.held = np.ones(likelihood.transform.size, dtype=bool)
        self.held[likelihood.transform.positions(self.sampler.names)] = False
        self.held &= self.squares is not None
        #: The noise has values that its priors allow.
        self.base = np.clip(0.0, likelihood.low, likelihood.high)
        if likelihood.other_terms or self.squares is None:
            with solver_limits(ROUGH):
                self.base = self._with_noise(self.sampler.draw(_DIRECT, self.base)[:1])[0]

    def plausible_points(self) -> Array:
        """Random points whose solutions are about as large as the data."""
        with solver_limits(ROUGH):
            theta = self.sampler.draw(_DRAWS, self.base)
            best = self._best(self.objective, theta, _PLAUSIBLE)
            return self._with_noise(best if len(best) else theta[:_PLAUSIBLE])

    def run(self, start: Mapping[str, float]) -> SearchResult:
        """The results of the best runs. Any from the user's `start` comes first."""
        for limits in (ROUGH, PRECISE):  # the equations may need many steps or switches wherever they are
            with solver_limits(limits):
                runs, counts, fit = self._rounds(start, limits)
            if np.isfinite(runs.value).any():
                break
        found = self._finished(runs, counts, fit)
        if self.squares is not None and not np.isfinite(found.maxima.value).any():
            # Least squares know no limits on an argument, such as p <= 1.
            return DynamicsSearch(self.likelihood, self.rng, self.thorough, by_squares=False).run(start)
        if len(found.maxima):
            found = found.extended_to(scan_switches(self.likelihood, found.maxima))
        if not start:
            return found
        base = found.maxima.theta[found.maxima.value.argmax()] if len(found.maxima) else self.base
        given = maximise(self.likelihood, with_start(self.likelihood.transform, start, base)[0][None])
        return SearchResult(given, np.ones(1), 1, found.likely_miss).followed_by(found)

    def _rounds(self, start: Mapping[str, float], limits: SolverLimits) -> tuple[OptimizeResult, Array, Residuals]:
        """All the runs, how many independent starts each counts as, and what the best one leaves."""
        runs = self._round(_FIRST_STRETCHES, start)
        counts = np.ones(len(runs))
        rounds = 1
        while np.isfinite(runs.value).any():
            best = runs[[int(runs.value.argmax())]]
            fit = Residuals.NOISE if self.squares is None else self.squares.judged(best.theta[0])
            if fit is Residuals.PATTERN and self.likelihood.model.latents:  # a pilot leaves out what they explain
                fit = Residuals.STRUCTURE
            reached = int(counts[runs.value > best.value - _SAME_ROUGH].sum())
            if not needs_more_search(rounds, reached, int(counts.sum()), fit, self.thorough):
                return runs, counts, fit
            with solver_limits(_with_more_steps(limits) if fit is Residuals.PATTERN else limits):
                fresh, varied = self._round(_LATER_STRETCHES, {}), self._varied(best.theta[0])
            # A variation of the best point is no independent start, unless it finds something new.
            counts = np.concatenate([counts, np.ones(len(fresh)), varied.value > best.value + _SAME_ROUGH])
            runs = OptimizeResult.join([runs, fresh, varied])
            rounds += 1
        return runs, counts, Residuals.NOISE

    def _round(self, shares: Sequence[float], start: Mapping[str, float]) -> OptimizeResult:
        theta = np.concatenate([self.sampler.draw(_DRAWS, self.base) for _ in range(_BATCHES)])
        chosen = []
        if start:
            given = [with_start(self.likelihood.transform, start, row)[0] for row in theta[: 4 * _MATCHED]]
            chosen.append(self._best(self.objective, np.array(given), _MATCHED))
        if self.squares is not None:
            chosen.append(self._matched(theta))
            stretches = [self.squares.early(share, self._least_times, _LEAST_EARLY_NOISE) for share in shares]
            growing = np.concatenate([*chosen, self._best(stretches[1], theta, _GROWING)])
            for stretch in stretches:
                growing = self._fitted(stretch, growing, iterations=8).theta
            chosen.append(growing)
        chosen.append(self._best(self.objective, theta, _DIRECT))
        return self._fitted(self.objective, np.concatenate(chosen), iterations=40)

    @property
    def _least_times(self) -> int:
        """A stretch holds more values than there are parameters."""
        return 2 + len(self.sampler.names) // len(self.curves)

    def _matched(self, theta: Array) -> Array:
        """Some of the candidates, with their right sides fitted to the data's slopes."""
        slopes = slope_squares(self.likelihood, self.rows, self.curves)
        if slopes is None:
            return theta[:0]
        fitted = self._fitted(slopes, self._best(slopes, theta, 2 * _MATCHED), iterations=10)
        return fitted.theta[distinct(fitted.value, _MATCHED, apart=0.0)]

    def _varied(self, best: Array) -> OptimizeResult:
        """Runs from the best point with some coordinates drawn afresh, which frees a rate that has gone to 0."""
        drawn = self.sampler.draw(2 * _DIRECT, self.base)
        moving = np.flatnonzero(~self.held)
        redrawn = self.rng.random(drawn.shape) * len(moving) < 1
        if len(moving):
            redrawn[np.arange(len(drawn)), np.resize(moving, len(drawn))] = True
        return self._fitted(self.objective, np.where(redrawn, drawn, best), iterations=30)

    def _best(self, objective: Objective, theta: Array, count: int) -> Array:
        return theta[distinct(objective.value(theta, first_dataset(len(theta))), count, apart=0.0)]

    def _fitted(self, objective: Objective, theta: Array, iterations: int) -> OptimizeResult:
        is_last = objective is self.objective
        return trust_region_newton(
            objective, theta, held=self.held, iterations=iterations, tolerance=_ROUGH_TOLERANCE, prune=is_last
        )

    def _with_noise(self, theta: Array) -> Array:
        """The points with the families' own guesses at the other parameters."""
        completed = (
            StartCandidates(self.likelihood, self.rows, self.rng, 1, base=row, given=self.sampler.names).theta
            for row in theta
        )
        return np.concatenate([theta[:0], *completed])

    def _finished(self, runs: OptimizeResult, counts: Array, fit: Residuals) -> SearchResult:
        """The best distinct runs and their twins, maximised on all the rows with the precise solver."""
        chosen = best_maxima(runs, _SAME_ROUGH, twins=True)
        chosen = chosen[runs.value[chosen] > runs.value.max(initial=-np.inf) - _HOPELESS]
        chosen = chosen[: _FINALISTS * (2 if self.thorough else 1)]
        maxima = trust_region_newton(self.likelihood, self._with_noise(runs.theta[chosen]), iterations=25, prune=True)
        is_rival = maxima.value > maxima.value.max(initial=-np.inf) - _CLOSE_RIVAL
        unfinished = np.flatnonzero(is_rival & ~maxima.converged)
        if len(unfinished):
            maxima[unfinished] = maximise(self.likelihood, maxima.theta[unfinished], iterations=100)
        tried = int(counts.sum())
        if not len(chosen):
            return SearchResult(maxima, np.empty(0), tried)
        gaps = np.nan_to_num(np.abs(runs.value[:, None] - runs.value[chosen]), nan=np.inf)
        own = np.bincount(gaps.argmin(axis=1), counts * (gaps.min(axis=1) < _SAME_ROUGH), len(chosen)).astype(float)
        reached = int(own[maxima.value > maxima.value.max() - SAME_MAXIMUM].sum())
        return SearchResult(maxima, own, tried, is_doubtful(reached, tried, fit))
