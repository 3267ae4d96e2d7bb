"""Random starts for a least-squares curve: what its form, or trials of it, show of its parameters, and the draws."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import components, factors, linear_names, names_in
from thetahat.engine.graph import ZERO, Expr, substitute, unknowns, walk
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import program
from thetahat.estimate.starts.amplitudes import find_amplitudes
from thetahat.estimate.starts.by_dimension import DimensionSampler
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.estimate.starts.hints import Hints
from thetahat.estimate.starts.opaque import opaque_amplitudes, partly_redrawn
from thetahat.estimate.starts.sampler import WAVES
from thetahat.estimate.starts.sizes import NaturalSizes
from thetahat.estimate.tally import best_of_each
from thetahat.numerics.arrays import Array
from thetahat.optimize.result import distinct
from thetahat.optimize.trust_region import first_dataset

#: By the number of nonlinear parameters (1, 2, more): candidates drawn, and candidates refined.
_EFFORT = ((200, 12), (800, 40), (2000, 128))
#: Candidates × coordinates² past which fewer are drawn, down to `_LEAST_DRAWN`.
_MOST_ENTRIES = 2e7
_LEAST_DRAWN = 16
#: The candidates that are refined when each evaluation is a Python call. A first draw by dimension has twice as many.
_MOST_OPAQUE = 24
#: Draws by dimension have their heights fitted, so this share of the usual number will do.
_DIMENSIONED_SHARE = 0.25
#: Blind draws from which an opaque curve's natural sizes are learnt, and the share of later draws that uses those.
_SIZE_STARTS, _SIZED_SHARE = 60, 0.75


class CurveDraws:
    """Draws a problem's nonlinear parameters, and screens them by `objective`."""

    def __init__(self, problem: CurveProblem) -> None:
        self.problem, curve = problem, problem.curve
        self.opaque = needs_all_rows([curve])
        if self.opaque:
            self.linear, amplitudes = opaque_amplitudes(problem)
        else:
            amplitudes = find_amplitudes(curve, tuple(problem.names))
            self.linear = linear_names(amplitudes.curve if amplitudes else curve, problem.names)
        self.nonlinear = problem.other_than(self.linear)
        self.objective = problem.projection(self.linear, amplitudes)
        #: The curve for which values are drawn.
        self.form = amplitudes.curve if amplitudes else curve
        #: For an opaque curve whose parameters' units can be found by trials.
        self.dimensioned = None
        if self.opaque and self.nonlinear:
            self.dimensioned = DimensionSampler.of(problem)
        parts = self.dimensioned.components if self.dimensioned else components(self.form)
        groups = (tuple(name for name in group if name in self.nonlinear) for group in parts)
        #: The nonlinear parameters of each component.
        self.groups = [list(group) for group in dict.fromkeys(groups) if 0 < len(group) < len(self.nonlinear)]
        #: Whether a part of the curve has no linear parameter to scale it, as in (1 + a*f)/(b + c*g).
        self.has_unscaled_part = not self.opaque and _has_unscaled_part(self.form, self.linear)
        #: For an opaque curve, once blind draws have left it in doubt.
        self.sizes: NaturalSizes | None = None
        self.waves = [node for node in walk([curve]) if node.op in WAVES and node.by_row and node.has_parameters]
        #: The parameters that are known to be in waves.
        self.in_waves = set(self.dimensioned.waves if self.dimensioned else names_in(*self.waves))
        #: Whether draws are needed that know nothing of what the parameters do.
        self.is_blind = self.opaque and self.dimensioned is None

    def first_hints(self) -> Hints:
        """What guides a draw of all the parameters."""
        working = self.problem.working
        return Hints(working - np.median(working), ranges=self.problem.ranges, beats=self._n_waves(self.nonlinear) > 1)

    def _n_waves(self, names: Collection[str]) -> int:
        """How many waves these parameters shape."""
        if self.dimensioned:
            return len(self.in_waves.intersection(names))
        return len({wave.args[0] for wave in self.waves if not set(names).isdisjoint(names_in(wave))})

    def hints_around(self, best: Array, names: list[str], short_waves: bool) -> Hints:
        """What guides a draw of some parameters of the best curve so far."""
        problem, without_wave = self.problem, None
        if self.dimensioned and self.in_waves.intersection(names):
            without_wave = np.nan_to_num(problem.working - self.dimensioned.without_waves(best, names))
        elif waves := [wave for wave in self.waves if set(names).intersection(names_in(wave))]:
            rest = program(
                substitute([problem.curve], dict.fromkeys(waves, ZERO)), problem.transform.layout, "interpreter"
            )
            without_wave = np.nan_to_num(problem.working - rest.values(best[None], problem.rows)[0, 0])
        return Hints(self.objective.residual(best), without_wave, problem.ranges, short_waves, self._n_waves(names) > 1)

    def learn_sizes(self) -> None:
        """Find the natural sizes of an opaque curve's parameters, for the blind draws that follow."""
        problem, names = self.problem, [*self.linear, *self.nonlinear]
        theta = np.tile(problem.base, (_SIZE_STARTS, 1))
        hints = Hints(ranges=problem.ranges)
        problem.sampler(theta, names, hints=hints).match_curve(problem.curve)
        self.sizes = NaturalSizes(problem, theta, names)

    def draw(self, names: list[str], around: Array, hints: Hints, effort: float) -> Array:
        """Draw `names`, and keep the other parameters as in `around`. Gives the most promising draws, best first."""
        problem = self.problem
        is_first, draws_all = around is problem.base, names is self.nonlinear
        n_drawn, n_refined = (math.ceil(effort * count) for count in _EFFORT[min(len(names), len(_EFFORT)) - 1])
        n_drawn = max(_LEAST_DRAWN, min(n_drawn, int(_MOST_ENTRIES / problem.transform.size**2)))
        n_refined = min(n_refined, n_drawn // 8)
        theta = np.tile(around, (n_drawn, 1))
        sampler = problem.sampler(theta, names, self.linear, hints)
        sampler.match_curve(self.form)
        if self.has_unscaled_part:  # the data's size must then guide some of the draws
            drawn = [*self.linear, *names] if is_first else names
            half = theta[: n_drawn // 2]
            problem.sampler(half, drawn, hints=hints).match_curve(problem.curve)
        moving = self.objective.moving
        points = theta[:, moving]
        lobes = sampler.lobes
        if self.opaque:
            n_refined = min(n_refined, 2 * _MOST_OPAQUE if self.dimensioned and is_first else _MOST_OPAQUE)
        if self.dimensioned and not (self.is_blind and draws_all and not is_first):
            count = math.ceil(_DIMENSIONED_SHARE * n_drawn)
            theta, lobes = self.dimensioned.draw(names, around, count, hints, self.linear)
            points = np.concatenate([theta[:, moving], points[: count // 4]])
            lobes = np.pad(lobes, (0, count // 4))
        elif self.is_blind:
            if self.sizes and draws_all:
                n_sized = int(_SIZED_SHARE * n_drawn)
                points[:n_sized] = self.sizes.draw(n_sized, sampler.waves)[:, moving]
            if draws_all and not is_first and len(moving) > 2:
                points = partly_redrawn(around[moving], points, problem.rng)
        values = self.objective.value(points, first_dataset(len(points)))
        chosen = np.union1d(distinct(values, n_refined, apart=0.0), best_of_each(values, lobes))
        return np.asarray(points[chosen[np.argsort(-values[chosen])]])


def _has_unscaled_part(curve: Expr, linear: Sequence[str]) -> bool:
    """Whether the curve has linear parameters, and still depends on others when those are 0."""
    zeros = {leaf: ZERO for leaf in unknowns([curve]) if leaf.name in linear}
    left = ops.terms(substitute([curve], zeros)[0]) if zeros else []
    return any(term.has_parameters and ZERO not in factors(term) for term in left)
