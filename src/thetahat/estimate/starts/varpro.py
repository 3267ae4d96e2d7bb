"""Variable projection (Golub and Pereyra 1973; Kaufman 1975): least squares with the linear parameters solved for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.assembly import assembler
from thetahat.engine.graph import Expr, column
from thetahat.engine.levels import find_blocks
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.amplitudes import Amplitudes
from thetahat.estimate.starts.differenced import DifferencedSquares
from thetahat.estimate.starts.sampler import WORKING
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import BlockLayout, BorderedMatrix, Symmetric, diagonal, multiply, submatrix
from thetahat.numerics.bordered_curvature import BorderedCurvature
from thetahat.numerics.stacked import eliminate, is_crowded
from thetahat.optimize.trust_region import first_dataset

#: An amplitude that may not be 0 stops where its term is this share of the data, so that its logarithm is finite.
_LEAST_TERM = 1e-9

#: From points, rows, data sets and a size: minus half the sum of squares, its gradient, and Gauss-Newton's matrix.
_NormalEquations = Callable[[Array, Rows, Index, int], tuple[Array, Array, Symmetric]]


class VariableProjection:
    """The normal log-likelihood of a curve, maximised over the noise level and the linear parameters.

    It is a function of the nonlinear coordinates alone, and `base` holds the rest. The information is Gauss-Newton's.
    With `amplitudes`, some of the `linear` parameters are so only after that change of variables.
    """

    def __init__(
        self,
        curve: Expr,
        transform: Transform,
        rows: Rows,
        base: Array,
        linear: list[str],
        nonlinear: list[str],
        amplitudes: Amplitudes | None = None,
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
        form = amplitudes.curve if amplitudes else curve
        of_form = -0.5 * (column(WORKING) - form) ** 2
        self._in_linear: _NormalEquations
        self._in_all: Callable[[], _NormalEquations]
        all_scalars = len(self.linear) + len(self.moving) == len(linear) + len(nonlinear)
        if needs_all_rows([curve]) and all_scalars and nonlinear:
            self._in_linear = DifferencedSquares(of_form, form, transform, self.linear, self.moving[:0])
            self._in_all = cache(partial(DifferencedSquares, constrained, curve, transform, self.linear, self.moving))
        else:
            blocks = find_blocks([(of_form, rows), (constrained, rows)], transform.layout, transform.size)
            self._in_linear = _equations(blocks, of_form, transform.layout, form, linear)
            self._in_all = cache(partial(_equations, blocks, constrained, transform.layout, curve, linear + nonlinear))
        self._amplitudes = amplitudes
        if amplitudes:
            place = {at: i for i, at in enumerate(self.linear.tolist())}
            #: Where each level's amplitudes are among the linear coordinates, and the box of what is solved for.
            self._changed = np.array([[place[at] for at in transform.positions([name])] for name in amplitudes.names]).T
            self._coefficient_box = np.array(self._box)
            for level in self._changed:
                self._coefficient_box[:, level] = amplitudes.box(*self._coefficient_box[:, level])
        self._half_n = rows.size / 2
        #: For each data set, the sum of squares that rounding alone would leave. It keeps an exact fit's value finite.
        total_squares = (rows.counts(np.arange(rows.n_datasets)) * rows.columns[WORKING] ** 2).sum(axis=1)
        self._floor = 1e-32 * total_squares + np.finfo(float).tiny
        self._norm = np.sqrt(total_squares)

    def complete(self, points: Array, dataset_index: Index | None = None) -> Array:
        """All the coordinates, with the best linear ones. One that would pass its bound stays on it."""
        return self._completed(points, first_dataset(len(points)) if dataset_index is None else dataset_index)[0]

    def _completed(self, points: Array, dataset_index: Index) -> tuple[Array, Mask]:
        """The same, and which of the linear coordinates no bound holds."""
        theta = self._base[None].repeat(len(points), axis=0)
        theta[:, self.moving] = points
        linear = self.linear
        if not len(linear):
            return theta, np.empty((len(points), 0), dtype=bool)
        _, score, gram = self._in_linear(theta, self.rows, dataset_index, len(self._base))
        gram, right = submatrix(gram, linear), score[:, linear, None]
        low, high = self._box
        if self._amplitudes is None:
            theta[:, linear] = solution = solve_in_box(gram, right, low, high)
            return theta, (solution > low) & (solution < high)

        least = _LEAST_TERM * self._norm[dataset_index, None] / np.sqrt(diagonal(gram))
        least = np.where((least > 0) & (least < np.inf), least, _LEAST_TERM)
        floor, ceiling = self._coefficient_box
        floor, ceiling = np.where(floor == 0, least, floor), np.where(ceiling == 0, -least, ceiling)
        solution = solve_in_box(gram, right, floor, ceiling)
        free = (solution > floor) & (solution < ceiling)
        solution[:, self._changed] = self._amplitudes.coordinates(solution[:, self._changed])
        theta[:, linear] = solution.clip(low, high)
        return theta, free & (solution > low) & (solution < high)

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
        theta, free = self._completed(theta, dataset_index)
        minus_half_squares, score, gram = self._in_all()(theta, self.rows, dataset_index, len(self._base))
        # With the score as a last column, one Schur complement eliminates the linear coordinates from both.
        columns = gram.rows(moving).swapaxes(1, 2) if isinstance(gram, BorderedMatrix) else gram[:, :, moving]
        augmented = np.concatenate([columns, score[..., None]], axis=2)
        reduced = augmented[:, moving]
        if len(linear):
            coupling = augmented[:, linear]
            reduced -= coupling[..., :-1].swapaxes(1, 2) @ _solve(submatrix(gram, linear), coupling, free)
        half_squares = self._floor[dataset_index] - minus_half_squares
        reduced *= (self._half_n / half_squares)[:, None, None]
        return -self._half_n * np.log(half_squares), reduced[..., -1], reduced[..., :-1]

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        return None


def _equations(
    blocks: BlockLayout | None, value: Expr, layout: Mapping[str, int], curve: Expr, names: list[str]
) -> _NormalEquations:
    assemble = assembler(value, layout, curve, names)
    if blocks is None:
        return assemble
    return lambda theta, rows, dataset_index, _: assemble.bordered(theta, rows, dataset_index, blocks)


def solve_in_box(gram: Symmetric, right: Array, low: Array, high: Array) -> Array:
    """Bounded least squares, roughly: solve, hold the unknowns that passed a bound on it, and solve once more."""
    free = low < high
    solution = np.minimum(np.maximum(0.0, low), high)
    for _ in range(2):
        remaining = right - multiply(gram, solution)[..., None] if solution.any() else right
        unbounded = solution + _solve(gram, remaining, free)[..., 0]
        solution = np.minimum(np.maximum(unbounded, low), high)
        passed = (unbounded < solution) | (unbounded > solution)
        if not passed.any():
            break
        free = free & ~passed
    return np.asarray(solution)


def _solve(gram: Symmetric, right: Array, free: Mask) -> Array:
    """Normal equations in the free unknowns. A ridge at the rounding level lets collinear terms share their effect."""
    if isinstance(gram, BorderedMatrix):
        return BorderedCurvature(gram, free).solve_rows(right.swapaxes(1, 2)).swapaxes(1, 2)
    size = np.sqrt(gram.diagonal(0, 1, 2))
    unit = np.where(free & (size > 0) & (size < np.inf), 1 / size, 0.0)[..., None]
    scaled = gram * unit * unit.swapaxes(1, 2)
    scaled[~np.isfinite(scaled)] = 0.0
    np.einsum("bii->bi", scaled)[:] = 1 + 1e-14 * gram.shape[1]
    solve = partial(eliminate, least=0.0) if is_crowded(*size.shape) else np.linalg.solve
    return np.asarray(unit * solve(scaled, right * unit))
