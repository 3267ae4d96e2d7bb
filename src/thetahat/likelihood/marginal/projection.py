"""The closed form of a linear mixed model with one grouping, from a QR factorisation of each group's Z.

In units of the noise, y = Xβ + ZΛz + e. With Z = QR in a group, the residuals r = y - Xβ split into Qᵀr, which is
normal with covariance V = I + (RΛ)(RΛ)ᵀ, and a rest that no latent enters (Pinheiro and Bates 2000, chapter 2). The
data are projected once, and the rest is reduced to one triangle, so the solver never passes over the rows.

Derivatives are first taken by the coefficients: those of r, those in Λ, and the log of the noise's sd. The chain rule
leads on to the coordinates. The last axis of an array runs over the blocks, and the first over problems or data sets.
"""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ONE, ZERO, Expr, gather, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.ops import times
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS
from thetahat.likelihood.marginal.blocks import BLOCK, BlockBatch
from thetahat.likelihood.marginal.linear_form import LinearMixedForm
from thetahat.likelihood.marginal.method import Integrals, IntegrationMethod
from thetahat.likelihood.terms import Term
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.trust_region import first_dataset

#: The vector of the scores by the coefficients. In a program's inputs it follows the coordinates.
_SCORES = "#scores"


class _ChainRule:
    """Expressions that do not vary by row, as functions of `size` coordinates."""

    def __init__(self, exprs: tuple[Expr, ...], layout: dict[str, int], size: int) -> None:
        self._count, self._size = len(exprs), size
        slopes, places = [], []
        for at, expr in enumerate(exprs):
            leaves = unknowns([expr])
            slopes += gradient(expr, leaves)
            places += [at * size + layout[x.name] + (int(x.args[0].number) if x.args else 0) for x in leaves]
        self._places = np.array(places, dtype=np.intp)
        self._values, self._with_slopes = program(exprs, layout), program([*exprs, *slopes], layout)
        weighted = sum((times(gather(_SCORES, at), expr) for at, expr in enumerate(exprs)), ZERO)
        self._weighted = assembler(weighted, layout | {_SCORES: size}, None, tuple(layout))

    def values(self, theta: Array) -> Array:
        """Shape (problems, expressions)."""
        return self._values.values(theta, NO_ROWS)[..., 0].T

    def with_jacobian(self, theta: Array) -> tuple[Array, Array]:
        """The values, and their derivatives of shape (problems, expressions, coordinates)."""
        found = self._with_slopes.values(theta, NO_ROWS)[..., 0].T
        jacobian = np.zeros((len(theta), self._count * self._size))
        jacobian[:, self._places] = found[:, self._count :]
        return found[:, : self._count], jacobian.reshape(len(theta), self._count, self._size)

    def derivatives(self, theta: Array, scores: Array) -> tuple[Array, Array]:
        """Given a function's scores by the expressions: its score, and what their curvature adds to its information."""
        return self._weighted(np.hstack([theta, scores]), NO_ROWS, first_dataset(len(theta)), self._size)[1:]


@lru_cache(maxsize=64)
def _chain_rule(form: LinearMixedForm, layout: tuple[tuple[str, int], ...], size: int) -> _ChainRule:
    return _ChainRule(
        (*form.residual, *(each for row in form.loadings for each in row), form.log_sd), dict(layout), size
    )


class _ProjectedData:
    """A batch's columns, by modified Gram-Schmidt in each block. That keeps inner products even where Z lacks rank."""

    def __init__(self, form: LinearMixedForm, batch: BlockBatch) -> None:
        self._batch, term = batch, batch.table
        rows = term.rows
        weights = rows.counts(np.arange(rows.n_datasets))
        exprs = *form.columns, form.constant, ONE
        columns = np.stack([np.broadcast_to(data_values(expr, rows), weights.shape) for expr in exprs], axis=1)
        if rows.weights is not None:  # a row of weight 0 may hold NaN
            columns = np.where(weights[:, None] == 0, 0.0, columns)
            columns[:, :-2] *= np.sqrt(weights[:, None])
            columns[:, -2:] *= weights[:, None]
        #: By block: the sum of the rows' constants, and their number.
        self.constant, self.counts = self.by_block(columns[:, -2:]).swapaxes(0, 1)
        #: Qᵀ times the columns, of which the first make R: shape (data sets, columns of Z, columns, blocks).
        self.along = np.zeros((len(columns), form.n_random, len(form.columns), batch.blocks))
        for k in range(form.n_random):
            length = self.along[:, k, k] = np.sqrt(self.by_block(columns[:, k] ** 2))
            unit = (columns[:, k] * np.where(length > 0, 1 / length, 0.0).take(term.block, axis=-1))[:, None]
            self.along[:, k, k + 1 :] = self.by_block(unit * columns[:, k + 1 : -2])
            columns[:, k + 1 : -2] -= unit * self.along[:, k, k + 1 :].take(term.block, axis=-1)
        #: What Q leaves of the columns after Z's, by row.
        self.across = columns[:, form.n_random : -2]

    def by_block(self, by_row: Array) -> Array:
        """Sums along the last axis."""
        totals = np.zeros((*by_row.shape[:-1], self._batch.blocks))
        self._batch.table.scatter(BLOCK).add(totals, by_row)
        return totals

    @cached_property
    def triangle(self) -> Array:
        """A few rows that have the cross-products of `across`, with each block counted as often as its copies say."""
        copies = self._batch.copies(np.arange(len(self.across)))[:, self._batch.table.block]
        counted = np.where(copies[:, None] > 0, self.across * np.sqrt(copies[:, None]), 0.0)
        return np.asarray(np.linalg.qr(counted.swapaxes(1, 2), mode="r"))


def _of_problems(by_dataset: Array, dataset_index: Index) -> Array:
    return by_dataset[dataset_index] if len(by_dataset) > 1 else by_dataset


def _inner(first: Array, second: Array) -> Array:
    """firstᵀ·second in each block, for shapes (problems, rows, columns, blocks)."""
    return np.asarray(np.einsum("bkig,bkjg->bijg", first, second))


def _summed_outer(first: Array, second: Array, copies: Array) -> Array:
    """Σ copies·first[i, j]·second[k, l] over the blocks, shape (problems, i, j, k, l)."""
    count, blocks = copies.shape
    product = (first.reshape(count, -1, blocks) * copies[:, None]) @ second.reshape(count, -1, blocks).swapaxes(1, 2)
    return product.reshape(*first.shape[:-1], *second.shape[1:-1])


def _whitened(loadings: Array, columns: Array) -> tuple[Array, Array]:
    """For V = I + loadings·loadingsᵀ in each block: log det V, and the inverse of its Cholesky factor times columns.

    The factor comes from one update of rank 1 for each latent (Gill et al. 1974, method C1). V itself would lose its
    identity to rounding where the latents dwarf the noise.
    """
    count, size, _, blocks = loadings.shape
    pivots, lower = np.ones((count, size, blocks)), np.zeros((count, size, size, blocks))
    for vector in np.moveaxis(loadings, 2, 0).copy():
        share = np.ones((count, blocks))
        for k in range(size):
            scaled = share * vector[:, k]
            pivot = pivots[:, k] + scaled * vector[:, k]
            if k + 1 < size:
                vector[:, k + 1 :] -= vector[:, k, None] * lower[:, k + 1 :, k]
                lower[:, k + 1 :, k] += (scaled / pivot)[:, None] * vector[:, k + 1 :]
                share *= pivots[:, k] / pivot
            pivots[:, k] = pivot
    white = np.array(np.broadcast_to(columns, (count, *columns.shape[1:])))
    for k in range(size - 1):
        white[:, k + 1 :] -= lower[:, k + 1 :, k, None] * white[:, k, None]
    white /= np.sqrt(pivots)[:, :, None]
    return np.log(pivots).sum(axis=1), white


class _Between:
    """The log density of Qᵀr in each block, but for its constant, and its derivatives."""

    def __init__(self, along: Array, residual: Array, loadings: Array) -> None:
        size = loadings.shape[1]
        log_determinant, self._columns = _whitened(loadings.swapaxes(1, 2)[:, None] @ along[:, :, :size], along)
        #: All that follows is whitened, so that an inner product holds V⁻¹.
        self._design, self._loadings = self._columns[:, :, :size], loadings
        self._errors = residual[:, None, None] @ self._columns
        self.values = -(log_determinant + (self._errors**2).sum(axis=(1, 2))) / 2

    @cached_property
    def _effects(self) -> Array:
        """RΛ."""
        return self._loadings.swapaxes(1, 2)[:, None] @ self._design

    @cached_property
    def _moments(self) -> tuple[Array, Array, Array]:
        """The scores by the coefficients of Z in the mean, the conditional means of z, and RᵀV⁻¹RΛ."""
        design, effects = self._design, self._effects
        return _inner(design, self._errors), _inner(self._errors, effects), _inner(design, effects)

    def scores(self) -> Array:
        """By the coefficients of r, and then by those in Λ."""
        slopes, means, cross = self._moments
        by_loadings = (slopes * means - cross).reshape(len(cross), -1, cross.shape[-1])
        return np.concatenate([-_inner(self._errors, self._columns)[:, 0], by_loadings], axis=1)

    def information(self, of_residual: Array, of_loadings: Array, copies: Array) -> Array:
        """In the coordinates, given the Jacobians of the coefficients, and as if those were constant."""
        slopes, means, cross = self._moments
        design, effects = self._design, self._effects
        # The columns are combined before they are multiplied: y and the intercept's may cancel to many digits.
        moves = of_residual.swapaxes(1, 2)[:, None] @ self._columns
        information = ((moves * copies[:, None, None]) @ moves.swapaxes(2, 3)).sum(axis=1)

        mixed = _summed_outer(means, _inner(design, moves), copies)[:, 0].swapaxes(1, 2)
        mixed = mixed + _summed_outer(slopes, _inner(effects, moves), copies)[:, :, 0]
        mixed = of_loadings.swapaxes(1, 2) @ mixed.reshape(of_loadings.shape)

        covariance = np.eye(means.shape[2])[..., None] - _inner(effects, effects)
        second_moments = covariance + means * means.swapaxes(1, 2)
        paired = _summed_outer(_inner(design, design), second_moments, copies)
        paired -= _summed_outer(slopes * slopes.swapaxes(1, 2), covariance, copies)
        crossed = _summed_outer(cross, slopes * means - cross / 2, copies)
        crossed = crossed + crossed.transpose(0, 3, 4, 1, 2)
        by_loadings = paired.swapaxes(2, 3) + crossed.swapaxes(2, 4)
        by_loadings = by_loadings.reshape(len(copies), of_loadings.shape[1], -1)
        information += of_loadings.swapaxes(1, 2) @ by_loadings @ of_loadings
        return np.asarray(information - mixed - mixed.swapaxes(1, 2))


class ProjectedIntegral(IntegrationMethod):
    """For the batches of one plan, each of which is projected on first use."""

    is_exact = True

    def __init__(self, form: LinearMixedForm) -> None:
        self.effort = 3 * form.n_random
        self._form = form
        self._data: dict[BlockBatch, _ProjectedData] = {}

    def room(self, batch: BlockBatch, order: int) -> int:
        width = max(len(self._form.columns), batch.integrand.size)
        return width * max(batch.table.rows.size, self._form.n_random * batch.blocks)

    def _prepared(self, batch: BlockBatch) -> tuple[_ProjectedData, _ChainRule]:
        if batch not in self._data:
            self._data[batch] = _ProjectedData(self._form, batch)
        transform = batch.integrand.transform
        return self._data[batch], _chain_rule(self._form, tuple(transform.layout.items()), transform.size)

    def _between(
        self, batch: BlockBatch, theta: Array, dataset_index: Index, coefficients: Array
    ) -> tuple[_Between, Array, Array]:
        """With it, each block's count of rows, and its log-likelihood but for the rest of its residuals."""
        data, width = self._data[batch], len(self._form.columns)
        loadings = coefficients[:, width:-1].reshape(len(theta), self._form.n_random, -1)
        between = _Between(_of_problems(data.along, dataset_index), coefficients[:, :width], loadings)
        counts = np.broadcast_to(_of_problems(data.counts, dataset_index), between.values.shape)
        values = between.values + _of_problems(data.constant, dataset_index) - counts * coefficients[:, -1:]
        guard = Term(ZERO, batch.integrand.constraints, (), NO_ROWS).guarded
        if guard is not ZERO:
            rows = batch.table.rows if guard.by_row else NO_ROWS
            values += program([guard], batch.integrand.layout).sums(theta, rows, dataset_index % rows.n_datasets)
        return between, counts, values

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        data, chain = self._prepared(batch)
        coefficients, jacobian = chain.with_jacobian(theta) if order else (chain.values(theta), None)
        between, counts, values = self._between(batch, theta, dataset_index, coefficients)
        others = slice(self._form.n_random, len(self._form.columns))
        across = _of_problems(data.across, dataset_index)
        rest = coefficients[:, None, others] @ across
        values -= data.by_block(rest[:, 0] ** 2) / 2
        if jacobian is None:
            return Integrals(values)
        scores = np.concatenate([between.scores(), -counts[:, None]], axis=1)
        scores[:, others] -= data.by_block(rest * across)
        information = self.total(batch, theta, dataset_index)[2] if order == 2 else None
        return Integrals(values, jacobian.swapaxes(1, 2) @ scores, information)

    def total(self, batch: BlockBatch, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        data, chain = self._prepared(batch)
        coefficients, jacobian = chain.with_jacobian(theta)
        between, counts, values = self._between(batch, theta, dataset_index, coefficients)
        width = len(self._form.columns)
        others = slice(self._form.n_random, width)
        triangle = _of_problems(data.triangle, dataset_index)
        rest, moves = triangle @ coefficients[:, others, None], triangle @ jacobian[:, others]

        value = batch.total(values[:, None], dataset_index)[:, 0] - (rest**2).sum(axis=(1, 2)) / 2
        scores = batch.total(np.concatenate([between.scores(), -counts[:, None]], axis=1), dataset_index)
        scores[:, others] -= (rest * triangle).sum(axis=1)
        score, information = chain.derivatives(theta, scores)
        information += moves.swapaxes(1, 2) @ moves
        information += between.information(jacobian[:, :width], jacobian[:, width:-1], batch.copies(dataset_index))
        return np.where(np.isnan(value), -np.inf, value), score, information
