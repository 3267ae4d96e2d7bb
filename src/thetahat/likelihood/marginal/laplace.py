"""Laplace's method on large blocks: the integrand at its mode, and the determinant of its sparse curvature H.

It is exact when the latents are normal given the data. Its gradient is always exact, and needs only those entries of
H⁻¹ that lie in the sparsity pattern (Kristensen et al. 2016). It is that of a Lagrangian: the log integrand, less
½·trace(H⁻¹H), plus an adjoint times the slopes in z, with H⁻¹ and the adjoint held fixed.

As a coordinate moves, the mode moves with it. Along two such paths, the second derivative of Laplace's approximation is
that of the Lagrangian plus ½·trace(H⁻¹·H'·H⁻¹·H'), where H' is the change of H along each. So the information needs no
further factorisation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.derivatives import directional, gradient
from thetahat.engine.graph import ZERO, Expr, gather, is_costly, parameter, unknowns
from thetahat.engine.ops import times
from thetahat.likelihood.marginal.blocks import BlockBatch, BlockTerm, coordinate_slopes
from thetahat.likelihood.marginal.differences import differenced_information
from thetahat.likelihood.marginal.layout import LATENT_VECTOR, LatentLayout, entry_column
from thetahat.likelihood.marginal.method import Integrals, IntegrationMethod
from thetahat.likelihood.marginal.modes import LatentMode, find_modes, latent_derivatives
from thetahat.likelihood.marginal.quadrature import Quadrature
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks, slices
from thetahat.numerics.dense_core import LARGE_CORE

#: A latent's variance, over its variance given the data, past which Louis's formula keeps fewer than six digits.
_LARGEST_VARIANCE_RATIO = 1e6
#: The most numbers in the changes of H by all the coordinates, which the exact information holds at once: 512 MB.
_MOST_HELD = 1 << 26
#: The adjoint is H⁻¹ times the slopes in z. The move is the mode's along a path. The inverse is H⁻¹, by entry.
_LAYOUT = LatentLayout("adjoint", "move", "inverse")
#: Put before a coordinate's name, it names that coordinate's own move along a path.
_MOVE = "#move "


@lru_cache(maxsize=256)
def _score_graphs(formula: Expr, variables: tuple[Expr, ...]) -> tuple[list[Expr], Expr]:
    """With H⁻¹ held fixed: the slopes of -½·trace(H⁻¹H) in z, and the Lagrangian."""
    slopes, curvatures = latent_derivatives(formula, variables)
    trace = implicit = ZERO
    for (a, b), curvature in curvatures.items():
        trace -= times(_LAYOUT.read("inverse", entry_column(a, b)), curvature) * (0.5 if a == b else 1)
    for a, slope in slopes.items():
        implicit += times(_LAYOUT.read("adjoint", entry_column(a, a)), slope)
    return gradient(trace, variables), formula + trace + implicit


@lru_cache(maxsize=256)
def _along_path(exprs: tuple[Expr, ...], variables: tuple[Expr, ...]) -> list[Expr]:
    """The derivatives of the expressions as the coordinates and these standard variables move."""
    moves = {z: _LAYOUT.read("move", entry_column(a, a)) for a, z in enumerate(variables)}
    for leaf in unknowns(exprs):
        if leaf.name != LATENT_VECTOR:
            moves[leaf] = gather(_MOVE + leaf.name, *leaf.args) if leaf.args else parameter(_MOVE + leaf.name)
    return directional(exprs, moves)


class _Lagrangian:
    """At the modes of some problems."""

    def __init__(self, batch: BlockBatch, theta: Array, dataset_index: Index, mode: LatentMode) -> None:
        self._batch, self._theta, self._dataset_index, self._mode = batch, theta, dataset_index, mode
        self._variables = batch.integrand.variables
        self._inverse = mode.factor.inverse()
        slope = mode.slope.copy()  # 0 but for rounding, which this then cancels
        if not batch.integrand.gaussian:
            inputs = _LAYOUT.pack(theta, mode.z, inverse=self._inverse)
            for term in batch.terms:
                trace_slopes = _score_graphs(term.formula, self._variables)[0]
                for a, values in enumerate(term.values(trace_slopes, inputs, dataset_index)):
                    term.scatter(entry_column(a, a)).add(slope, values)
        self._adjoint = mode.factor.solve(slope)

    def _formula(self, term: BlockTerm) -> Expr:
        return _score_graphs(term.formula, self._variables)[1]

    def scores(self) -> Array:
        """Shape (problems, coordinates, blocks)."""
        inputs = _LAYOUT.pack(self._theta, self._mode.z, adjoint=self._adjoint, inverse=self._inverse)
        terms = self._batch.terms
        return np.asarray(sum(term.scores(self._formula(term), inputs, self._dataset_index) for term in terms))

    def information(self) -> Array:
        """Minus the Hessian of the sum over the blocks. There is a path for each problem and coordinate."""
        batch, (count, size) = self._batch, self._theta.shape
        moves = self._mode_moves()
        changes = np.zeros((count * size, batch.pattern.entries))
        by_z = -moves * batch.normal
        by_coordinate = np.zeros((count * size, size, batch.blocks))
        for term in batch.terms:
            curvatures = latent_derivatives(term.formula, self._variables).curvatures
            leaves, scores = coordinate_slopes(self._formula(term))
            slopes = gradient(self._formula(term), self._variables)
            for paths, by_row in self._along(term, [*curvatures.values(), *slopes, *scores], moves):
                of_curvatures, of_slopes, of_scores = np.split(by_row, np.cumsum([len(curvatures), len(slopes)]))
                for (a, b), values in zip(curvatures, of_curvatures, strict=True):
                    term.add_curvature(changes[paths], a, b, values)
                for a, values in enumerate(of_slopes):
                    term.scatter(entry_column(a, a)).add(by_z[paths], values)
                term.add_scores(by_coordinate[paths], leaves, of_scores)

        copies = batch.copies(self._dataset_index)[:, batch.block_of_level]
        changes, by_z, moves = (each.reshape(count, size, -1) for each in (changes, by_z, moves))
        hessian = batch.total(by_coordinate.reshape(count, size * size, -1), self._dataset_index)
        hessian = hessian.reshape(count, size, size) + (by_z * copies[:, None]) @ moves.swapaxes(1, 2)
        varying = np.flatnonzero(changes.any(axis=(0, 2)))  # a normal model's fixed effects leave H as it is
        hessian[:, varying[:, None], varying] += self._mode.factor.trace_products(changes[:, varying], copies) / 2
        return np.asarray(-(hessian + hessian.swapaxes(1, 2)) / 2)

    def _mode_moves(self) -> Array:
        """The derivative of the mode along each path, by the implicit function theorem: shape (paths, levels)."""
        count, size = self._theta.shape
        changes = np.zeros((count * size, self._batch.n_levels))
        for term in self._batch.terms:
            slopes = latent_derivatives(term.formula, self._variables).slopes
            for paths, by_row in self._along(term, list(slopes.values()), None):
                for a, values in zip(slopes, by_row, strict=True):
                    term.scatter(entry_column(a, a)).add(changes[paths], values)
        return self._mode.factor.solve_each(changes.reshape(count, size, -1)).reshape(changes.shape)

    def _along(self, term: BlockTerm, exprs: Sequence[Expr], moves: Array | None) -> Iterator[tuple[slice, Array]]:
        """Some paths, and the derivatives of the expressions along them by row. Without `moves`, the mode stays."""
        integrand, (count, size) = self._batch.integrand, self._theta.shape
        own = integrand.transform.layout
        layout = own | {_MOVE + name: size + at for name, at in own.items()} | {LATENT_VECTOR: 2 * size}
        derivatives = _along_path(tuple(exprs), () if moves is None else self._variables)
        for paths in chunks(count * size, len(exprs) * term.rows.size + self._batch.pattern.entries):
            at, coordinate = np.divmod(np.arange(paths.start, paths.stop), size)
            coordinates = np.hstack([self._theta[at], np.arange(size) == coordinate[:, None]])
            others = {}
            if moves is not None:
                others = {"adjoint": self._adjoint[at], "move": moves[paths], "inverse": self._inverse[at]}
            inputs = _LAYOUT.pack(coordinates, self._mode.z[at], **others)
            yield paths, term.values(derivatives, inputs, self._dataset_index[at], layout=layout)


class LaplaceIntegral(IntegrationMethod):
    """For blocks of any size."""

    effort = 40
    arrays_held = 4

    def __init__(self, gaussian: bool) -> None:
        self.is_exact = gaussian
        self.approximates_by_normal = not gaussian

    def _goes_singly(self, batch: BlockBatch) -> bool:
        """Normal models that differ only in their fixed effects share H, as those behind one REML evaluation do."""
        return self.is_exact and len(batch.pattern.core) >= LARGE_CORE

    def room(self, batch: BlockBatch, order: int) -> int:
        if self._goes_singly(batch):
            return batch.integrand.size * max(batch.blocks, batch.integrand.size)
        return batch.room * (batch.integrand.size if order == 2 else 1)

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        found, factor = [], None
        for some in slices(len(theta), 1 if self._goes_singly(batch) else len(theta)):
            mode = find_modes(batch, theta[some], dataset_index[some], earlier=factor)
            found.append(self.about(mode, batch, theta[some], dataset_index[some], order))
            factor = mode.factor
        return Integrals(*map(np.concatenate, list(zip(*found, strict=True))[: order + 1]))

    def about(self, mode: LatentMode, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        """`integrate`, given the modes."""
        values = np.where(mode.converged, mode.laplace(batch), -np.inf)
        if not order:
            return Integrals(values)
        lagrangian = _Lagrangian(batch, theta, dataset_index, mode)
        scores = lagrangian.scores()
        if order < 2:
            return Integrals(values, scores)
        if _has_exact_information(batch):
            return Integrals(values, scores, lagrangian.information())

        def near(points: Array, problems: Index) -> tuple[Array, Array]:
            moved = find_modes(batch, points, dataset_index[problems], mode.z[problems])
            return moved.value, _Lagrangian(batch, points, dataset_index[problems], moved).scores()

        return Integrals(values, scores, differenced_information(near, batch, theta, dataset_index, mode.z, scores))


def _has_exact_information(batch: BlockBatch) -> bool:
    """It takes fourth derivatives, which a user's function or an integral may lack, and memory for each coordinate."""
    integrand, pattern = batch.integrand, batch.pattern
    if not integrand.rowwise or is_costly(term.formula for term in batch.terms):
        return False
    n_changing = integrand.size
    if integrand.gaussian:
        curvatures = latent_derivatives(integrand.formula, integrand.variables).curvatures
        n_changing = len(integrand.transform.positions(set(names_in(*curvatures.values())) - {LATENT_VECTOR}))
    held = integrand.size * (pattern.entries + integrand.size * batch.blocks) + n_changing * len(pattern.core) ** 2
    return held <= _MOST_HELD


class LinearGaussian(IntegrationMethod):
    """For small blocks of latents that are normal given the data, on which three nodes an axis are exact.

    Their information is then a difference of two sums. Where that would cancel, Laplace's method takes over.
    """

    is_exact = True

    def __init__(self, width: int) -> None:
        self._quadrature = Quadrature(width, gaussian=True)
        self.effort = self._quadrature.effort

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        mode = find_modes(batch, theta, dataset_index)
        if not order:
            return Integrals(mode.laplace(batch))
        if (mode.factor.pivots > _LARGEST_VARIANCE_RATIO).any():
            return LaplaceIntegral(gaussian=True).about(mode, batch, theta, dataset_index, order)
        return self._quadrature.about(mode, batch, theta, dataset_index, order)
