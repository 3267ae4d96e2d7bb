"""Least-squares curves with no start values, by variable projection (Golub and Pereyra 1973; Kaufman 1975).

The parameters that enter linearly are solved for exactly. The others are drawn in their thousands, screened by value
and polished in one batch. Then one additive term at a time is drawn again while that helps.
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
from thetahat.optimize.trust_region import OptimizeResult, distinct, first_dataset, trust_region_newton

#: By the number of nonlinear parameters (1, 2, more): candidates drawn, and candidates polished.
_EFFORT = ((200, 12), (800, 40), (2000, 128))
#: Candidates × coordinates² past which fewer are drawn.
_MOST_ENTRIES = 2e7
#: Candidates polished when each evaluation is a Python call.
_MOST_OPAQUE = 24
_TINY = np.finfo(float).tiny


class VariableProjection:
    """The normal log-likelihood of a curve, maximised over the noise level and the linear parameters.

    It is a function of the nonlinear coordinates alone, and `base` holds the rest. The information is Gauss-Newton's.
    """

    def __init__(
        self, curve: Expr, transform: Transform, rows: Rows, base: Array, linear: list[str], nonlinear: list[str]
    ) -> None:
        self.rows, self.linear, self.moving = rows, transform.positions(linear), transform.positions(nonlinear)
        self.low, self.high = transform.low[self.moving], transform.high[self.moving]
        self.max_step = transform.max_step[self.moving]
        self._base = base.copy()
        self._base[self.linear] = 0.0
        self._box = transform.low[self.linear], transform.high[self.linear]
        fit = guarded = -0.5 * (column(WORKING) - curve) ** 2
        for condition in transform.conditions:
            holds = transform.rewrite(condition.holds)
            if set(names_in(holds)) <= {*linear, *nonlinear}:
                guarded = ops.where(holds, guarded, -math.inf)
        self._fit, self._curve = program([guarded], transform.layout), program([curve], transform.layout)
        self._in_linear = assembler(fit, transform.layout, curve, linear)
        self._in_all = cache(partial(assembler, guarded, transform.layout, curve, linear + nonlinear))
        self._half_n = rows.size / 2
        #: For each set, a sum of squares that rounding alone would leave.
        self._exact = 1e-32 * (rows.counts(np.arange(rows.n_datasets)) * rows.columns[WORKING] ** 2).sum(axis=1) + _TINY

    def complete(self, points: Array, dataset_index: Index | None = None) -> Array:
        """All the coordinates, with the best linear ones. One that would pass its bound stays on it."""
        theta, at, (low, high) = self._base[None].repeat(len(points), axis=0), self.linear, self._box
        theta[:, self.moving] = points
        if len(at):
            dataset_index = first_dataset(len(theta)) if dataset_index is None else dataset_index
            _, score, gram = self._in_linear(theta, self.rows, dataset_index, len(self._base))
            score, gram = score[:, at, None], gram[:, at[:, None], at]
            free, best = low < high, np.minimum(np.maximum(0.0, low), high)
            for _ in range(2):
                raw = best + _solve(gram, score - gram @ best[..., None] if best.any() else score, free)[..., 0]
                best = np.minimum(np.maximum(raw, low), high)
                if not (passed := (raw < best) | (raw > best)).any():
                    break
                free = free & ~passed
            theta[:, at] = best
        return theta

    def residual(self, theta: Array) -> Array:
        """What one complete candidate leaves unexplained, by row."""
        fitted: Array = self._curve.values(theta[None], self.rows)[0, 0]
        return np.nan_to_num(self.rows.columns[WORKING] - fitted)

    def squares(self, theta: Array, dataset_index: Index) -> Array:
        """The weighted sum of squared residuals, for complete candidates."""
        return -2 * self._fit.sums(theta, self.rows, dataset_index)[:, 0]

    def value(self, theta: Array, dataset_index: Index) -> Array:
        misfit: Array = (
            self._exact[dataset_index] + self.squares(self.complete(theta, dataset_index), dataset_index) / 2
        )
        return -self._half_n * np.log(misfit)

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        theta, at, moving = self.complete(theta, dataset_index), self.linear, self.moving
        fit, score, gram = self._in_all()(theta, self.rows, dataset_index, len(self._base))
        joint = np.concatenate([gram[:, :, moving], score[..., None]], axis=2)
        reduced = joint[:, moving]
        if len(at):
            free, coupling = (theta[:, at] > self._box[0]) & (theta[:, at] < self._box[1]), joint[:, at]
            reduced -= coupling[..., :-1].swapaxes(1, 2) @ _solve(gram[:, at[:, None], at], coupling, free)
        misfit = self._exact[dataset_index] - fit
        reduced *= (self._half_n / misfit)[:, None, None]
        return -self._half_n * np.log(misfit), reduced[..., -1], reduced[..., :-1]

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        return None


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

    def attempt(names: Sequence[str], around: Array, residual: Array, share: float) -> OptimizeResult:
        drawn, polished = (math.ceil(share * count) for count in _EFFORT[min(len(names), 3) - 1])
        polished = min(polished, _MOST_OPAQUE) if opaque else polished
        theta = np.tile(around, (max(16, min(drawn, int(_MOST_ENTRIES / transform.size**2))), 1))
        StartSampler(transform, rows, theta, names, rng, linear=linear, residual=residual).aim_curve(curve)
        points = theta[:, objective.moving]
        chosen = distinct(
            objective.value(points, first_dataset(len(points))), min(polished, len(points) // 8), apart=0.0
        )
        rough = trust_region_newton(objective, points[chosen], iterations=12, tolerance=1e-5, prune=True)
        best = rough[distinct(np.where(rough.dominated, -np.inf, rough.value), 8, 1e-3)]
        if not best.converged.all():
            best = trust_region_newton(objective, best.theta, iterations=60, tolerance=1e-7, prune=True)
        return best

    working = rows.columns[WORKING]
    found = attempt(nonlinear, base, working - np.median(working), 1.0)
    groups = _term_groups(curve, nonlinear)
    for _ in range(len(groups) + 1 if len(groups) > 1 and len(found) else 0):
        before = found.value.max()
        for names in groups:
            best = objective.complete(found.theta[[found.value.argmax()]])[0]
            found = OptimizeResult.join([found, attempt(names, best, objective.residual(best), 0.4)])
        if found.value.max() < before + 1e-3:
            break
    best = found.theta[distinct(found.value, 5, 1e-3)]
    if len(best):
        best[0] = _positive_twin(objective, best[0])
    return objective.complete(best)


def _positive_twin(objective: VariableProjection, point: Array) -> Array:
    """The same curve with positive widths and frequencies, where a sign, or a pair of them, makes no difference."""
    each = np.arange(min(len(point), 30))
    for at in each:
        if point[at] < 0 < objective.high[at]:
            twins = np.tile(point, (len(each) + 1, 1))
            twins[each, each], twins[:-1, at] = -point[each], -point[at]
            twins = twins.clip(objective.low, objective.high)
            values = objective.value(twins, first_dataset(len(twins)))
            same = np.flatnonzero((np.abs(values[:-1] - values[-1]) < 1e-7) & (each >= at))
            point = twins[same[0]] if len(same) else point
    return point


def _seem_linear(
    curve: Expr, transform: Transform, rows: Rows, base: Array, names: Sequence[str], rng: np.random.Generator
) -> list[str]:
    """Parameters in which an opaque curve is jointly linear, as far as second differences at a few points show."""
    theta = np.tile(base, (40, 1))
    StartSampler(transform, rows, theta, names, rng).aim_curve(curve)
    evaluate, linear = program([curve], transform.layout), list[str]()
    for name in names:
        at, step = transform.positions([*linear, name]), np.zeros(theta.shape)
        step[:, at] = theta[:, at] * rng.uniform(0.5, 2, (len(theta), len(at)))
        down, middle, up = (evaluate.values(theta + k * step, rows)[0] for k in (-1, 0, 1))
        change, bend = np.abs(up - down).max(axis=1), np.abs(up + down - 2 * middle).max(axis=1)
        telling = change > 1e-4 * np.abs(middle).max(axis=1)
        if telling.any() and (bend < 1e-9 * change)[telling].all():
            linear.append(name)
    return linear


def _term_groups(curve: Expr, nonlinear: list[str]) -> list[list[str]]:
    """The nonlinear parameters of each additive term, such as one peak's position and width."""
    groups = ([name for name in names_in(term) if name in nonlinear] for term in ops.terms(curve))
    return [list(group) for group in dict.fromkeys(map(tuple, groups)) if group]
