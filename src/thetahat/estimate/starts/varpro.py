"""Least-squares curves with no start values, by variable projection (Golub and Pereyra 1973; Kaufman 1975).

The parameters that enter linearly are solved for exactly. The others are drawn in their thousands, screened by value
and refined in one batch. Then the parameters of one additive term at a time are drawn again, while that helps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.assembly import assembler
from thetahat.engine.graph import Expr, column
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.sampler import WORKING, StartSampler
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.stacked import eliminate, is_crowded
from thetahat.optimize.result import OptimizeResult, distinct
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: By the number of nonlinear parameters (1, 2, more): candidates drawn, and candidates refined.
_EFFORT = ((200, 12), (800, 40), (2000, 128))
#: The share of that effort which goes into drawing one term again.
_REDRAW_EFFORT = 0.4
#: Candidates × coordinates² past which fewer are drawn, down to `_LEAST_DRAWN`.
_MOST_ENTRIES = 2e7
_LEAST_DRAWN = 16
#: Candidates refined when each evaluation is a Python call.
_MOST_OPAQUE = 24
#: The runs that are continued after their first few iterations, and the fits that are returned.
_FINALISTS = 8
_MOST_FITS = 5
#: Log-likelihoods closer than the first belong to one local maximum, and closer than the second to one curve.
_SAME_MAXIMUM = 1e-3
_SAME_CURVE = 1e-7
#: The parameters whose signs are examined. The work grows with the square of their number.
_MOST_SIGNS = 30
#: An opaque curve is linear along a step if its second difference is below this share of its first difference,
_LINEAR_TOLERANCE = 1e-9
#: at every point where the first difference is above this share of the curve, and so well above rounding.
_LEAST_CHANGE = 1e-4


class VariableProjection:
    """The normal log-likelihood of a curve, maximised over the noise level and the linear parameters.

    It is a function of the nonlinear coordinates alone, and `base` holds the rest. The information is Gauss-Newton's.
    """

    def __init__(
        self, curve: Expr, transform: Transform, rows: Rows, base: Array, linear: list[str], nonlinear: list[str]
    ) -> None:
        self.rows = rows
        #: The positions of the linear and the nonlinear coordinates.
        self.linear = transform.positions(linear)
        self.moving = transform.positions(nonlinear)
        self.low, self.high = transform.low[self.moving], transform.high[self.moving]
        self.max_step = transform.max_step[self.moving]
        self._base = base.copy()
        self._base[self.linear] = 0.0
        self._box = transform.low[self.linear], transform.high[self.linear]
        minus_half_square = -0.5 * (column(WORKING) - curve) ** 2
        constrained = minus_half_square
        for condition in transform.conditions:
            holds = transform.rewrite(condition.holds)
            if set(names_in(holds)) <= {*linear, *nonlinear}:
                constrained = ops.where(holds, constrained, -math.inf)
        self._minus_half_square = program([constrained], transform.layout)
        self._curve = program([curve], transform.layout)
        self._in_linear = assembler(minus_half_square, transform.layout, curve, linear)
        self._in_all = cache(partial(assembler, constrained, transform.layout, curve, linear + nonlinear))
        self._half_n = rows.size / 2
        #: For each data set, the sum of squares that rounding alone would leave. It keeps an exact fit's value finite.
        total_squares = (rows.counts(np.arange(rows.n_datasets)) * rows.columns[WORKING] ** 2).sum(axis=1)
        self._floor = 1e-32 * total_squares + np.finfo(float).tiny

    def complete(self, points: Array, dataset_index: Index | None = None) -> Array:
        """All the coordinates, with the best linear ones. One that would pass its bound stays on it."""
        theta = self._base[None].repeat(len(points), axis=0)
        theta[:, self.moving] = points
        linear = self.linear
        if len(linear):
            dataset_index = first_dataset(len(theta)) if dataset_index is None else dataset_index
            _, score, gram = self._in_linear(theta, self.rows, dataset_index, len(self._base))
            theta[:, linear] = _solve_in_box(gram[:, linear[:, None], linear], score[:, linear, None], *self._box)
        return theta

    def residual(self, theta: Array) -> Array:
        """What one complete candidate leaves unexplained, by row."""
        fitted: Array = self._curve.values(theta[None], self.rows)[0, 0]
        return np.nan_to_num(self.rows.columns[WORKING] - fitted)

    def squares(self, theta: Array, dataset_index: Index) -> Array:
        """The weighted sum of squared residuals, for complete candidates."""
        return -2 * self._minus_half_square.sums(theta, self.rows, dataset_index)[:, 0]

    def value(self, theta: Array, dataset_index: Index) -> Array:
        squares = self.squares(self.complete(theta, dataset_index), dataset_index)
        half_squares: Array = self._floor[dataset_index] + squares / 2
        return -self._half_n * np.log(half_squares)

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        linear, moving = self.linear, self.moving
        theta = self.complete(theta, dataset_index)
        minus_half_squares, score, gram = self._in_all()(theta, self.rows, dataset_index, len(self._base))
        # With the score as a last column, one Schur complement eliminates the linear coordinates from both.
        augmented = np.concatenate([gram[:, :, moving], score[..., None]], axis=2)
        reduced = augmented[:, moving]
        if len(linear):
            low, high = self._box
            free = (theta[:, linear] > low) & (theta[:, linear] < high)
            coupling = augmented[:, linear]
            reduced -= coupling[..., :-1].swapaxes(1, 2) @ _solve(gram[:, linear[:, None], linear], coupling, free)
        half_squares = self._floor[dataset_index] - minus_half_squares
        reduced *= (self._half_n / half_squares)[:, None, None]
        return -self._half_n * np.log(half_squares), reduced[..., -1], reduced[..., :-1]

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        return None


def _solve_in_box(gram: Array, right: Array, low: Array, high: Array) -> Array:
    """Bounded least squares, roughly: solve, hold the unknowns that passed a bound on it, and solve once more."""
    free = low < high
    solution = np.minimum(np.maximum(0.0, low), high)
    for _ in range(2):
        remaining = right - gram @ solution[..., None] if solution.any() else right
        unbounded = solution + _solve(gram, remaining, free)[..., 0]
        solution = np.minimum(np.maximum(unbounded, low), high)
        passed = (unbounded < solution) | (unbounded > solution)
        if not passed.any():
            break
        free = free & ~passed
    return np.asarray(solution)


def _solve(gram: Array, right: Array, free: Mask) -> Array:
    """Normal equations in the free unknowns. A ridge at the rounding level lets collinear terms share their effect."""
    size = np.sqrt(gram.diagonal(0, 1, 2))
    unit = np.where(free & (size > 0) & (size < np.inf), 1 / size, 0.0)[..., None]
    scaled = gram * unit * unit.swapaxes(1, 2)
    scaled[~np.isfinite(scaled)] = 0.0
    np.einsum("bii->bi", scaled)[:] = 1 + 1e-14 * gram.shape[1]
    solve = partial(eliminate, least=0.0) if is_crowded(*size.shape) else np.linalg.solve
    return np.asarray(unit * solve(scaled, right * unit))


def fit_curve(
    curve: Expr, transform: Transform, rows: Rows, base: Array, open_names: Sequence[str], rng: np.random.Generator
) -> Array:
    """The best few fits of `curve` to the column WORKING, best first: copies of `base` with the open parameters set."""
    opaque = needs_all_rows([curve])
    linear = _seem_linear(curve, transform, rows, base, open_names, rng) if opaque else linear_names(curve, open_names)
    nonlinear = [name for name in open_names if name not in linear]
    objective = VariableProjection(curve, transform, rows, base, linear, nonlinear)
    if not nonlinear:
        return objective.complete(np.empty((1, 0)))

    def multistart(names: Sequence[str], around: Array, residual: Array, effort: float) -> OptimizeResult:
        """Draw `names`, keep the other parameters as in `around`, and refine the most promising draws."""
        n_drawn, n_refined = (math.ceil(effort * count) for count in _EFFORT[min(len(names), len(_EFFORT)) - 1])
        n_drawn = max(_LEAST_DRAWN, min(n_drawn, int(_MOST_ENTRIES / transform.size**2)))
        n_refined = min(n_refined, n_drawn // 8)
        if opaque:
            n_refined = min(n_refined, _MOST_OPAQUE)
        theta = np.tile(around, (n_drawn, 1))
        StartSampler(transform, rows, theta, names, rng, linear=linear, residual=residual).match_curve(curve)
        return _refine(objective, theta[:, objective.moving], n_refined)

    working = rows.columns[WORKING]
    found = multistart(nonlinear, base, working - np.median(working), 1.0)
    groups = _term_groups(curve, nonlinear)
    if len(groups) > 1 and len(found):
        for _ in range(len(groups) + 1):
            before = found.value.max()
            for names in groups:
                best = objective.complete(found.theta[[found.value.argmax()]])[0]
                found = OptimizeResult.join([found, multistart(names, best, objective.residual(best), _REDRAW_EFFORT)])
            if found.value.max() < before + _SAME_MAXIMUM:
                break
    fits = found.theta[distinct(found.value, _MOST_FITS, _SAME_MAXIMUM)]
    if len(fits):
        fits[0] = _with_positive_signs(objective, fits[0])
    return objective.complete(fits)


def _refine(objective: VariableProjection, points: Array, count: int) -> OptimizeResult:
    """Take a few steps from the best `count` of the points, and run the best of those to convergence."""
    chosen = distinct(objective.value(points, first_dataset(len(points))), count, apart=0.0)
    rough = trust_region_newton(objective, points[chosen], iterations=12, tolerance=1e-5, prune=True)
    finalists = rough[distinct(np.where(rough.dominated, -np.inf, rough.value), _FINALISTS, _SAME_MAXIMUM)]
    if finalists.converged.all():
        return finalists
    return trust_region_newton(objective, finalists.theta, iterations=60, tolerance=1e-7, prune=True)


def _with_positive_signs(objective: VariableProjection, point: Array) -> Array:
    """The same curve with positive widths and frequencies, where a sign, or a pair of them, makes no difference."""
    each = np.arange(min(len(point), _MOST_SIGNS))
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


def _seem_linear(
    curve: Expr, transform: Transform, rows: Rows, base: Array, names: Sequence[str], rng: np.random.Generator
) -> list[str]:
    """Parameters in which an opaque curve is jointly linear, as far as second differences at a few points show."""
    theta = np.tile(base, (40, 1))
    StartSampler(transform, rows, theta, names, rng).match_curve(curve)
    evaluate = program([curve], transform.layout)
    linear: list[str] = []
    for name in names:
        at = transform.positions([*linear, name])
        step = np.zeros(theta.shape)
        step[:, at] = theta[:, at] * rng.uniform(0.5, 2, (len(theta), len(at)))
        down, middle, up = (evaluate.values(theta + k * step, rows)[0] for k in (-1, 0, 1))
        first_difference = np.abs(up - down).max(axis=1)
        second_difference = np.abs(up + down - 2 * middle).max(axis=1)
        informative = first_difference > _LEAST_CHANGE * np.abs(middle).max(axis=1)
        if informative.any() and (second_difference < _LINEAR_TOLERANCE * first_difference)[informative].all():
            linear.append(name)
    return linear


def _term_groups(curve: Expr, nonlinear: list[str]) -> list[list[str]]:
    """The nonlinear parameters of each additive term, such as one peak's position and width."""
    groups = ([name for name in names_in(term) if name in nonlinear] for term in ops.terms(curve))
    return [list(group) for group in dict.fromkeys(map(tuple, groups)) if group]
