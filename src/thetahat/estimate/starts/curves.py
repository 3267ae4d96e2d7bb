"""Least-squares curves with no start values.

The parameters that enter linearly are solved for exactly. In one round the others are drawn in their thousands,
screened by value and refined in one batch; then one component at a time is drawn again, while that helps. Rounds are
independent, and more follow while few starts agree on the best curve or its residuals still show structure.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.estimate.starts.curve_draws import CurveDraws
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.estimate.starts.frequencies import band_beyond
from thetahat.estimate.starts.like_terms import MANY_TERMS, TermwiseSearch, in_order, like_terms
from thetahat.estimate.starts.lines import placed_lines
from thetahat.estimate.starts.structure import has_serial_structure, has_wave
from thetahat.estimate.starts.varpro import VariableProjection
from thetahat.estimate.tally import SAME_MAXIMUM, best_maxima, is_likely_miss, needs_another_round, starts_reaching
from thetahat.numerics.arrays import Array
from thetahat.optimize.result import OptimizeResult, distinct, optimistic_value
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: The share of a first draw's effort which goes into drawing one component again.
_REDRAW_EFFORT = 0.4
#: The runs that are continued when each evaluation is a Python call.
_OPAQUE_FINALISTS = 4
#: If structure is left after so many rounds of draws by dimension, its trials may have misled: blind draws join in.
_DIMENSIONED_ROUNDS = 3
#: The runs that are continued after their first few iterations.
_FINALISTS = 8
#: The steps from a draw to a rough fit.
_ROUGH_ITERATIONS = 4
#: The exchanges of components that a round follows up, while the residuals show structure.
_MOST_EXCHANGES = 3
#: The parameters whose signs and exchanges are examined. The work grows with the square of their number.
_MOST_PAIRED = 30
#: The waves that are drawn again in pairs.
_MOST_PAIRED_WAVES = 4

# These are in units of log-likelihood.
#: Values closer than the first belong to one local maximum, and closer than the second to one curve.
_SAME_MAXIMUM = 1e-3
_SAME_CURVE = 1e-7
#: A smaller gain from drawing a component again is a slow run that has gone on, and no new maximum.
_PROGRESS = 0.3
#: A local maximum this far below the best is another curve, and no variant of it.
_OTHER_CURVE = 1.0
#: A run that is to improve on a curve is not continued if at best it would end this far below it.
_HOPELESS = 10.0
#: A lesser fit of an opaque curve is too costly to finish if it is this far below the best.
_OPAQUE_RIVAL = 8.0
#: What a frequency above the usual band must gain. Noise alone offers about this much among so many aliases.
_ALIAS_HANDICAP = 5.0
#: Residuals below this share of the values are those of rounding, whose structure means nothing.
_EXACT = 1e-7


@dataclass(frozen=True)
class CurveFits:
    """The best few fits, best first."""

    theta: Array
    #: How many independent starts reached each, and how many there were. A linear curve needs none.
    counts: Array
    tried: int = 0
    likely_miss: bool = False
    #: Whether some of the fits are twins of the best.
    has_twins: bool = False


class CurveSearch:
    """The rounds of draws and refinements for one curve."""

    def __init__(self, problem: CurveProblem) -> None:
        self.problem = problem
        self.transform, self.rows, self.base = problem.transform, problem.rows, problem.base
        self.draws = CurveDraws(problem)
        self.objective, self.groups, self.nonlinear = self.draws.objective, self.draws.groups, self.draws.nonlinear
        #: The terms that can change places.
        self.like = None
        if len(self.groups) > 1 and not self.draws.opaque:
            self.like = like_terms(problem.curve, problem.transform, problem.names)
        self.termwise = TermwiseSearch(problem, self.like) if self.like and len(self.like.terms) >= MANY_TERMS else None
        self.columns = [problem.rows.columns[name] for name in column_names([problem.curve])]

    def run(self, thorough: bool = False) -> CurveFits:
        """Copies of `base` with the open parameters set."""
        if not self.nonlinear:
            return CurveFits(self.objective.complete(np.empty((1, 0))), np.ones(1))
        found, ends = self._from_lines() or self._round()
        rounds = 1
        while len(found):
            structured = self._leaves_structure(found)
            reached = starts_reaching(ends, found.value.max())
            if not needs_another_round(rounds, reached, len(ends), structured, thorough):
                break
            if self.draws.opaque and structured and rounds >= _DIMENSIONED_ROUNDS:
                self.draws.is_blind = True
            more, more_ends = self._round(with_exchanges=structured)
            found = OptimizeResult.join([found, more])
            ends = np.concatenate([ends, more_ends])
            rounds += 1
        if not len(found):
            return CurveFits(np.empty((0, len(self.base))), np.empty(0))
        if self.draws.in_waves:  # a phase has endless equal values, which are no other solutions
            found = found[best_maxima(found, _SAME_MAXIMUM, twins=False)]
        found = OptimizeResult.join([found, *self._exchanged(found, ties_only=True)])
        chosen = best_maxima(found, _SAME_MAXIMUM, twins=True)
        if self.draws.opaque:
            is_rival = found.converged[chosen] & (found.value[chosen] > found.value.max() - _OPAQUE_RIVAL)
            chosen = chosen[is_rival | (chosen == chosen[0])][:_OPAQUE_FINALISTS]
        points = found.theta[chosen]
        points[0] = _with_positive_signs(self.objective, points[0])
        theta = self.objective.complete(points)
        if self.like:
            theta = in_order(theta, self.like, self.transform, self.draws.linear)
        counts = np.zeros(len(chosen))
        for at in distinct(found.value[chosen], len(chosen), SAME_MAXIMUM):
            counts[at] = starts_reaching(ends, found.value[chosen[at]])
        likely_miss = is_likely_miss(reached, len(ends), structured)
        has_twins = starts_reaching(found.value[chosen], found.value.max()) > 1
        return CurveFits(theta, counts, len(ends), likely_miss, has_twins)

    def rough_fits(self, count: int) -> CurveFits:
        """Good curves that are only a few steps from their draws, and so have not yet gone to any extreme."""
        points = np.empty((1, 0))
        if self.nonlinear:
            drawn = self.draws.draw(self.nonlinear, self.base, self.draws.first_hints(), 1.0)
            rough = trust_region_newton(self.objective, drawn, iterations=_ROUGH_ITERATIONS, tolerance=1.0)
            points = rough.theta[distinct(rough.value, count)]
        return CurveFits(self.objective.complete(points), np.ones(len(points)))

    def _best(self, found: OptimizeResult) -> Array:
        return np.asarray(self.objective.complete(found.theta[[found.value.argmax()]])[0])

    def _leaves_structure(self, found: OptimizeResult) -> bool:
        residual = self.objective.residual(self._best(found))
        if np.abs(residual).max() <= _EXACT * np.abs(self.problem.working).max():
            return False
        residual = residual * np.sqrt(self.rows.frequencies)
        if has_serial_structure(residual, self.columns):
            return True
        return bool(self.draws.in_waves or self.draws.opaque) and has_wave(residual, self.columns)

    def _is_in_doubt(self, found: OptimizeResult, ends: Array) -> bool:
        reached = starts_reaching(ends, found.value.max())
        return needs_another_round(1, reached, len(ends), self._leaves_structure(found), thorough=False)

    def _round(self, with_exchanges: bool = False) -> tuple[OptimizeResult, Array]:
        """The maxima of one round, and the value on which each of its independent starts ended."""
        if self.termwise:
            found, ends = self._refine(self.termwise.run()[:, self.objective.moving])
            if (
                len(found)
                and self.draws.in_waves
                and any(map(band_beyond, self.columns))
                and self._leaves_structure(found)
            ):
                found = self._with_short_waves(found, self.groups)
                ends[ends.argmax()] = found.value.max()
            return found, ends
        hints = self.draws.first_hints()
        if self.draws.sizes:  # each round learns its own, so that the rounds stay independent
            self.draws.learn_sizes()
        found, ends = self._refine(self.draws.draw(self.nonlinear, self.base, hints, 1.0))
        groups = list(self.groups)
        if self.draws.is_blind and (self.draws.sizes or not len(found) or self._is_in_doubt(found, ends)):
            groups.append(self.nonlinear)
            if self.draws.sizes is None:
                self.draws.learn_sizes()
                more, more_ends = self._refine(self.draws.draw(self.nonlinear, self.base, hints, 1.0))
                found, ends = OptimizeResult.join([found, more]), np.concatenate([ends, more_ends])
        if not len(found):
            return found, ends
        found = self._improved(found, groups)
        lesser = found[found.value < found.value.max() - _OTHER_CURVE]
        if self.draws.has_unscaled_part and len(lesser):
            # The other parts have adapted to a wrong one, and no linear parameter can take that back in a draw.
            found = OptimizeResult.join([found, self._improved(lesser, groups)])
        may_have_waves = self.draws.in_waves or (self.draws.is_blind and self._leaves_structure(found))
        if may_have_waves and any(map(band_beyond, self.columns)):
            found = self._with_short_waves(found, groups)
        if with_exchanges and self._leaves_structure(found):
            # Two components may each have the other's place, which shows only once the rest has been drawn again.
            for point in self._exchanges(found, single=False)[:_MOST_EXCHANGES]:
                if len(exchanged := self._refine(point[None])[0]):
                    found = OptimizeResult.join([found, self._improved(exchanged, groups)])
        ends[ends.argmax()] = found.value.max()
        return found, ends

    def _from_lines(self) -> tuple[OptimizeResult, Array] | None:
        """As `_round`, for a curve of densities, from the lines that the data show. None if it has no such start."""
        moving = self.objective.moving
        theta = placed_lines(
            self.draws.form,
            self.rows,
            self.base,
            lambda theta: self.problem.sampler(theta, self.nonlinear, self.draws.linear),
            lambda theta: self.objective.value(theta[:, moving], first_dataset(len(theta))),
        )
        if not len(theta):
            return None
        found, ends = self._refine(theta[:, moving])
        if len(found) and not self._leaves_structure(found):
            return found, ends
        more, more_ends = self._round()  # these starts share their places, so their agreement shows little
        return OptimizeResult.join([found, more]), np.append(ends.max(), more_ends)

    def _improved(self, found: OptimizeResult, groups: list[list[str]]) -> OptimizeResult:
        """Draw each group of parameters again in turn, until all have failed to improve the best curve."""
        failures = 0
        for turn in range(len(groups) * (len(groups) + 3)):
            before = found.value.max()
            found = OptimizeResult.join([found, self._redrawn(found, groups[turn % len(groups)])])
            if turn % len(groups) == len(groups) - 1 and not self.draws.is_blind:
                found = OptimizeResult.join([found, *self._exchanged(found, ties_only=False)])
            failures = 0 if found.value.max() > before + _PROGRESS else failures + 1
            if failures == len(groups):
                break
        return found

    def _with_short_waves(self, found: OptimizeResult, groups: list[list[str]]) -> OptimizeResult:
        """Try each wave above the usual band of frequencies, and then each pair: neither shows alone in a product."""
        waves = [group for group in groups if self.draws.in_waves.intersection(group)] or [self.nonlinear]
        pairs = [list(dict.fromkeys(one + other)) for one, other in combinations(waves[:_MOST_PAIRED_WAVES], 2)]
        for number, names in enumerate(waves + pairs):
            if number >= len(waves) and not self._leaves_structure(found):
                break
            short = self._redrawn(found, names, short_waves=True)
            if short.value.max(initial=-np.inf) > found.value.max() + _ALIAS_HANDICAP:
                found = self._improved(OptimizeResult.join([found, short]), groups)
        return found

    def _redrawn(self, found: OptimizeResult, names: list[str], *, short_waves: bool = False) -> OptimizeResult:
        """The maxima that come of drawing some parameters of the best curve again."""
        best = self._best(found)
        hints = self.draws.hints_around(best, names, short_waves)
        return self._refine(self.draws.draw(names, best, hints, _REDRAW_EFFORT), found.value.max())[0]

    def _refine(self, points: Array, to_beat: float = -np.inf) -> tuple[OptimizeResult, Array]:
        """Take a few steps from each point, and run the best to convergence. Also gives each run's last value."""
        rough = trust_region_newton(self.objective, points, iterations=12, tolerance=1e-5, prune=True)
        is_hopeless = optimistic_value(rough.value, rough.decrement) < to_beat - _HOPELESS
        alive = np.flatnonzero(~rough.dominated & ~is_hopeless)
        chosen = alive[best_maxima(rough[alive], _SAME_MAXIMUM, twins=not self.draws.in_waves, least=_FINALISTS)]
        if self.draws.opaque:
            chosen = chosen[:_OPAQUE_FINALISTS]
        finalists = rough[chosen]
        if not finalists.converged.all():
            finalists = trust_region_newton(self.objective, finalists.theta, iterations=60, tolerance=1e-7, prune=True)
        ends = rough.value.copy()
        ends[chosen] = finalists.value
        return finalists, ends

    def _exchanges(self, found: OptimizeResult, single: bool) -> Array:
        """The best curve with two components of one size exchanged, or any two `single` parameters."""
        point = found.theta[found.value.argmax()]
        if len(point) > _MOST_PAIRED:
            return np.empty((0, len(point)))
        place = {at: i for i, at in enumerate(self.objective.moving.tolist())}
        blocks = [[place[at] for at in self.transform.positions(group).tolist()] for group in self.groups]
        pairs = [([i], [j]) for i, j in combinations(range(len(point)), 2)] if single else []
        pairs += [(one, other) for one, other in combinations(blocks, 2) if len(one) == len(other) > 1]
        points = np.tile(point, (len(pairs), 1))
        for row, (one, other) in zip(points, pairs, strict=True):
            row[one + other] = point[other + one]
        return points.clip(self.objective.low, self.objective.high)

    def _exchanged(self, found: OptimizeResult, ties_only: bool) -> list[OptimizeResult]:
        """The maxima that come of exchanging two parameters of the best curve, such as two rates, or two components."""
        points, best = self._exchanges(found, single=True), found.value.max()
        if not len(points):
            return []
        values = self.objective.value(points, first_dataset(len(points)))
        if ties_only:
            chosen = np.flatnonzero(np.abs(values - best) < _SAME_MAXIMUM)[:_FINALISTS]
        else:
            chosen = distinct(values, _FINALISTS, apart=0.0)
        return [self._refine(points[chosen], best)[0]] if len(chosen) else []


def _with_positive_signs(objective: VariableProjection, point: Array) -> Array:
    """The same curve with positive widths and frequencies, where a sign, or a pair of them, makes no difference."""
    each = np.arange(min(len(point), _MOST_PAIRED))
    for at in each:
        if point[at] < 0 < objective.high[at]:
            # Row i has the signs of the coordinates i and `at` changed. The last row is the point itself.
            flipped = np.tile(point, (len(each) + 1, 1))
            flipped[each, each] = -point[each]
            flipped[:-1, at] = -point[at]
            flipped = flipped.clip(objective.low, objective.high)
            values = objective.value(flipped, first_dataset(len(flipped)))
            same = np.flatnonzero((np.abs(values[:-1] - values[-1]) < _SAME_CURVE) & (each >= at))
            if len(same):
                point = flipped[same[0]]
    return point
