"""Gauss-Hermite product rules for log-linear models, such as counts or hazards with a log link and normal latents.

Such a row is conjugate to a gamma: as the log of its rate moves by δ from the mode, its log-likelihood gains
A·δ - B·(exp(δ) - 1). On the rule's grid δ is a sum over the axes, so exp(δ) is a product. A row then needs one
exponential for each point of an axis, not for each node, and the sum over a block's rows is a matrix product.

The sums are those of `Quadrature`. An item is a row of one problem, and the leading axes are all but the last.
"""

from __future__ import annotations

from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.algebra import factors
from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, substitute
from thetahat.engine.interpreter import data_values
from thetahat.engine.ops import exp, times
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.special.stable import ln
from thetahat.families.traits import Conjugacy
from thetahat.likelihood.marginal.blocks import BlockBatch, coordinate_slopes
from thetahat.likelihood.marginal.integrand import Integrand, is_affine
from thetahat.likelihood.marginal.method import Integrals
from thetahat.likelihood.marginal.modes import LatentMode
from thetahat.likelihood.marginal.quadrature import MORE_NODES, Quadrature, hermite, normalised, score_moments
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: Each coordinate takes a product over all the rows, which repays only while they are few.
_MOST_COORDINATES = 40
#: The most numbers in an array of one problem: 128 MB. The general sums can cut a huge block into parts.
_MOST_HELD = 1 << 24


class LogLinearForm(NamedTuple):
    """Each row's graphs at the mode. They read it, and the axes of the rule, from columns."""

    loglik: Expr
    a: Expr
    b: Expr
    #: The derivative of δ along each axis.
    slopes: tuple[Expr, ...]


def log_linear_form(integrand: Integrand, width: int) -> LogLinearForm | None:
    """The form for blocks of up to `width` latents, if the model has it."""
    # No latent changes the sign of exposure*exp(...), so a constraint on that holds at all the nodes if at the mode.
    in_edges = [base for edge in integrand.edges for base in factors(edge.slack) if base.op is not exp]
    is_plain = integrand.rowwise and not integrand.breaks and not integrand.varies(*in_edges)
    if not is_plain or len(integrand.observations) != 1 or integrand.size > _MOST_COORDINATES:
        return None
    factor, variables = integrand.observations[0].map(integrand.standard), integrand.variables
    if factor.is_partial or factor.is_binned or any(effect.density is not None for effect in integrand.effects):
        return None
    kernel = factor.distribution.conjugate_kernel(factor.response, factor.seen if factor.is_censored else None)
    if kernel is None or kernel.conjugacy is not Conjugacy.GAMMA or integrand.varies(*factor.parts, *kernel.others):
        return None
    log_rate = ln(kernel.argument) / kernel.power
    if not is_affine(log_rate, variables):
        return None
    loadings = list(enumerate(gradient(log_rate, variables)))
    slopes = (sum((times(each, column(f"#axis{a}.{e}")) for e, each in loadings), ZERO) for a in range(width))
    at_mode = {z: column(f"#mode{e}") for e, z in enumerate(variables)}
    loglik, a, b = substitute([integrand.formula, kernel.a, kernel.b], at_mode)
    return LogLinearForm(loglik, a, b, tuple(slopes))


def _monomials(width: int) -> list[tuple[int, ...]]:
    """The axes in each product of up to two of them: first none, then each alone, then the pairs."""
    return [axes for degree in range(3) for axes in combinations_with_replacement(range(width), degree)]


@lru_cache(maxsize=64)
def _mean_loglik(form: LogLinearForm) -> Expr:
    """A row's mean log-likelihood over the nodes, to second order in the coordinates.

    Its columns hold the means of the axes, and those of exp(δ) times each of the `_monomials`.
    """
    shifts = [slope - column(f"#slope{a}") for a, slope in enumerate(form.slopes)]
    mean_exponential = ZERO
    for k, axes in enumerate(_monomials(len(shifts))):
        term = column(f"#moment{k}") / (2 if len(set(axes)) < len(axes) else 1)
        for a in axes:
            term *= shifts[a]
        mean_exponential += term
    mean_shift = sum((slope * column(f"#mean{a}") for a, slope in enumerate(form.slopes)), ZERO)
    return form.loglik + times(form.a, mean_shift) - times(form.b, mean_exponential - 1)


class _Grid:
    """Some problems on the product rule of `count` points an axis. Arrays run over (problems × blocks) or items."""

    def __init__(
        self, form: LogLinearForm, count: int, batch: BlockBatch, theta: Array, dataset_index: Index, mode: _Modes
    ) -> None:
        self._form, self._batch, self._theta, self._dataset_index = form, batch, theta, dataset_index
        width = len(form.slopes)
        rule = hermite(count, width, corners=True)
        self._leading, self._last = rule.points[::count, :-1], rule.points[:count, -1]
        self._powers = np.array([rule.points[:, list(axes)].prod(axis=1) for axes in _monomials(width)])
        self._columns = {}
        for e, levels in enumerate(batch.level_index):
            self._columns[f"#mode{e}"] = mode.z[:, levels]
            self._columns |= {f"#axis{a}.{e}": axis[:, levels] for a, axis in enumerate(mode.axes)}
        self._rows = batch.table.for_problems(dataset_index, self._columns)
        self._weights = self._rows.counts(np.arange(len(theta))).ravel()
        self._block = (batch.blocks * np.arange(len(theta))[:, None] + batch.table.block).ravel()
        self._places: dict[int, tuple[Index, Index]] = {}
        self._to_block = self._sparse(np.ones((len(self._block), 1)))

        a, b, *slopes = self._by_item([form.a, form.b, *form.slopes])
        self._a, self._b, self._slopes = a, b, np.array(slopes)
        self._leading_excess = np.expm1(self._slopes[:-1].T @ self._leading.T)
        last_excess = np.expm1(self._slopes[-1][:, None] * self._last)
        self._last_factor = last_excess + 1

        # exp(δ) - 1 is kept apart from 1 throughout, since B may be huge.
        b = (b * self._weights)[:, None]
        exponentials = self._sparse(self._leading_excess) @ (b * self._last_factor)
        exponentials = exponentials.reshape(-1, len(self._leading), count)
        exponentials += (self._to_block @ (b * last_excess))[:, None]
        polynomial = _log_normal_density(batch, mode)
        polynomial[:, 1 : 1 + width] += self._to_block @ (self._slopes * a * self._weights).T
        logs = polynomial @ self._powers
        logs -= exponentials.reshape(logs.shape)
        logs = logs.reshape(len(theta), batch.blocks, -1)
        logs += rule.weights.T[np.bincount(batch.block_of_level) - 1]
        logs[logs == np.inf] = -np.inf  # of two factors that overflow, one should have cancelled the other
        values, self.probabilities = normalised(np.moveaxis(logs, -1, 0))
        self.values = values + mode.laplace

    def _by_item(self, exprs: list[Expr]) -> Array:
        """Unweighted, but 0 where the weight is."""
        run = program(exprs, self._batch.integrand.layout, self._batch.table.evaluator)
        values = run.values(self._theta, self._rows, np.arange(len(self._theta))).reshape(len(exprs), -1)
        return values if self._rows.weights is None else np.where(self._weights == 0, 0.0, values)

    def _sparse(self, left: Array) -> Any:
        """A matrix with a column for each item, which holds the item's values in the rows of its block."""
        from scipy.sparse import csc_array

        items, count = left.shape
        if count not in self._places:
            rows = (count * self._block[:, None] + np.arange(count)).ravel()
            self._places[count] = rows, count * np.arange(items + 1)
        shape = count * len(self._theta) * self._batch.blocks, items
        return csc_array((left.ravel(), *self._places[count]), shape=shape)

    @cached_property
    def _leading_factor(self) -> Any:
        return self._sparse(self._leading_excess + 1)

    def _jacobians(self, exprs: list[Expr]) -> Array:
        """Weighted, shape (expressions, coordinates, items)."""
        layout, items = self._batch.integrand.layout, np.arange(len(self._block))
        entries = [(at, *pair) for at, expr in enumerate(exprs) for pair in zip(*coordinate_slopes(expr), strict=True)]
        jacobians = np.zeros((len(exprs), self._batch.integrand.size, len(items)))
        for (at, leaf, _), slope in zip(entries, self._by_item([slope for _, _, slope in entries]), strict=True):
            if leaf.by_row:
                elements = np.broadcast_to(data_values(leaf.args[0], self._rows), (len(self._theta), self._rows.size))
                jacobians[at, layout[leaf.name] + np.fmax(elements.ravel(), 0).astype(np.intp), items] += slope
            else:
                jacobians[at, layout[leaf.name] + (int(leaf.args[0].number) if leaf.args else 0)] += slope
        return jacobians * self._weights

    def scores(self) -> Array:
        """Shape (problems, coordinates, blocks, nodes). An item adds a line in the axes, less another times exp(δ)."""
        form = self._form
        jacobians = self._jacobians([form.loglik, form.a, form.b, *form.slopes])
        (of_loglik, of_a, of_b), of_slopes = jacobians[:3], jacobians[3:]
        lines = np.array([of_loglik + of_b, *(self._a * of_slopes + self._slopes[:, None] * of_a)])
        totals = (self._to_block @ lines.reshape(-1, len(self._block)).T).reshape(-1, *lines.shape[:2])
        scores = totals.transpose(2, 0, 1) @ self._powers[: len(lines)]
        lefts = [self._leading_factor, *(self._sparse((self._leading_excess + 1) * each) for each in self._leading.T)]
        for k, own in enumerate(scores):
            *leading, last = self._b[:, None] * of_slopes[:, k, :, None]
            for left, factor in zip(lefts, [of_b[k, :, None] + last * self._last, *leading], strict=True):
                if factor.any():
                    own -= (left @ (factor * self._last_factor)).reshape(own.shape)
        return np.asarray(scores.reshape(len(scores), len(self._theta), self._batch.blocks, -1).swapaxes(0, 1))

    def information(self) -> Array:
        """The mean of the information given z."""
        batch, count, width = self._batch, len(self._theta), len(self._slopes)
        probabilities = np.moveaxis(self.probabilities, 0, -1).reshape(count * batch.blocks, -1)
        columns = {f"#slope{a}": slope for a, slope in enumerate(self._slopes)}
        columns |= {f"#mean{a}": (probabilities @ self._powers[1 + a])[self._block] for a in range(width)}
        summed: dict[tuple[int, ...], Array] = {}  # over the leading axes, for each monomial in them
        for k, axes in enumerate(monomials := _monomials(width)):
            leading = tuple(a for a in axes if a < width - 1)
            if leading not in summed:
                weighted = (probabilities * self._powers[monomials.index(leading)]).reshape(-1, len(self._last))
                summed[leading] = (self._leading_factor.T @ weighted) * self._last_factor
            columns[f"#moment{k}"] = summed[leading] @ self._last ** (len(axes) - len(leading))
        columns = self._columns | {name: values.reshape(count, -1) for name, values in columns.items()}
        rows = batch.table.for_problems(self._dataset_index, columns)
        weights = self._weights.reshape(count, -1) * batch.copies(self._dataset_index)[:, batch.table.block]
        assemble = assembler(_mean_loglik(self._form), batch.integrand.layout)
        return assemble(self._theta, Rows(rows.size, rows.columns, weights), np.arange(count), batch.integrand.size)[2]


class _Modes(NamedTuple):
    """For some problems: the modes, the steps in z along each axis of the rule, and Laplace's approximation."""

    z: Array
    axes: Array
    laplace: Array


def _log_normal_density(batch: BlockBatch, mode: _Modes) -> Array:
    """The change of -z²/2 from the mode, by block, as coefficients of the `_monomials`."""
    coefficients = [np.zeros_like(mode.z), *(mode.z * mode.axes)]
    for a, b in combinations_with_replacement(range(len(mode.axes)), 2):
        coefficients.append(mode.axes[a] * mode.axes[b] / (2 if a == b else 1))
    return -batch.by_block(np.array(coefficients)).reshape(len(coefficients), -1).T


class LogLinearQuadrature(Quadrature):
    """For blocks of two or three latents."""

    def __init__(self, form: LogLinearForm, coarse: bool) -> None:
        super().__init__(len(form.slopes), gaussian=False, coarse=coarse)
        self._form = form

    def about(self, mode: LatentMode, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        assert self.points_per_axis is not None
        if self._room(batch, self.points_per_axis) > _MOST_HELD:
            return super().about(mode, batch, theta, dataset_index, order)
        count, size = theta.shape
        values, scores = np.empty((count, batch.blocks)), np.zeros((count, size, batch.blocks))
        information = np.zeros((count, size, size))
        unit_steps = np.eye(len(self._form.slopes))[:, None, batch.axis]
        laplace, rough = mode.laplace(batch), np.zeros(count, dtype=bool)
        for points in (self.points_per_axis, MORE_NODES):
            chosen = np.flatnonzero(rough) if points == MORE_NODES else np.arange(count)
            for some in chunks(len(chosen), self._room(batch, points)):
                at = chosen[some]
                modes = _Modes(mode.z[at], mode.factor.solve_Lt(unit_steps, at), laplace[at])
                grid = _Grid(self._form, points, batch, theta[at], dataset_index[at], modes)
                values[at] = grid.values
                if points != MORE_NODES:
                    rough[at] = self.needs_more_nodes(batch, grid.probabilities, corners=True)
                    if rough[at].all():
                        continue
                if order:
                    copies = batch.copies(dataset_index[at])
                    scores[at], variance = score_moments(grid.scores(), grid.probabilities, copies, order)
                    information[at] = grid.information() - variance if order == 2 else 0
        return Integrals(values, scores, information)

    def _room(self, batch: BlockBatch, points: int) -> int:
        by_row = max(points ** (len(self._form.slopes) - 1), 6 * batch.integrand.size)
        by_block = points ** len(self._form.slopes) * batch.integrand.size
        return int(max(by_row * batch.table.rows.size, by_block * batch.blocks))
