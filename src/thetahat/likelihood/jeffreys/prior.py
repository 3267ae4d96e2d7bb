"""Jeffreys' prior: ½·log det of the expected information, in the parameters as written.

In a regression with a canonical link, its maximum is Firth's (1993) estimate.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np

from thetahat.errors import FitError, listing
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.information.expected import InformationTerm, total_information, why_no_information
from thetahat.likelihood.jeffreys.predictors import PredictorDerivatives, PredictorDesign, cut
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import slices
from thetahat.numerics.curvature import DenseCurvature, conditional_errors

_BLOCK = 1 << 21  # numbers held at once
_SINGULAR = 1e-13


class JeffreysPrior:
    """The log prior, its gradient and minus its Hessian. It is -inf where the information is singular or infinite."""

    def __init__(self, likelihood: LogLikelihood, parts: Sequence[InformationTerm], covered: Mask) -> None:
        self._likelihood, self._shares, self._covered = likelihood, parts, covered
        self.rows = [likelihood.rows.take(np.arange(0)), *(term.rows for term in parts)]
        transform = likelihood.transform
        self._free = transform.low < transform.high
        self._logged = transform.logged & covered
        mixing = transform.jvp(np.zeros(transform.size), np.eye(transform.size))
        #: Whether moving the covered coordinates moves a parameter that has a prior of its own.
        self._entangled = bool(mixing[np.ix_(self._free & ~covered, covered)].any())
        self._bent = self._entangled and np.count_nonzero(mixing[:, self._logged]) > self._logged.sum()
        self._directions = self._basis(np.zeros((1, transform.size)))[0]

    def _basis(self, theta: Array) -> Array:
        """Directions in the coordinates that move one covered parameter, or its logarithm, and no uncovered one."""
        identity = np.broadcast_to(np.eye(theta.shape[1]), (len(theta), theta.shape[1], theta.shape[1]))
        if not self._entangled:
            return identity[..., self._covered]
        jacobian = np.where(self._free & self._free[:, None], self._likelihood.transform.jvp(theta, identity), identity)
        return np.asarray(np.linalg.inv(jacobian) * np.exp(theta * self._logged)[:, None])[..., self._covered]

    @cached_property
    def _designs(self) -> list[PredictorDesign] | None:
        """None where differences must serve."""
        if self._bent or any(term.feeding for term in self._shares):
            return None
        graphs = [cut(term.fisher.inputs, tuple(term.fisher.entries.items())) for term in self._shares]
        if any(graph is None for graph in graphs):
            return None
        pairs = zip(graphs, self._shares, strict=True)
        return [PredictorDesign(self._likelihood, graph, term, self._directions) for graph, term in pairs if graph]

    def check(self, points: Array) -> None:
        """Refuse a model whose information is infinite, or singular, at all of these points."""
        likelihood, theta = self._likelihood, points
        matrices = total_information(likelihood, self._shares, theta, np.zeros(len(theta), dtype=np.intp))
        matrices = np.where(self._covered & self._covered[:, None], matrices, 0.0)
        finite = np.isfinite(matrices).all(axis=(1, 2))
        if not finite.any():
            if len(infinite := matrices[np.isinf(np.einsum("bii->bi", matrices)).any(axis=1)]):
                raise why_no_information(likelihood, infinite[0], "Jeffreys' prior")
            return
        values, vectors = DenseCurvature(matrices[finite], self._covered).spectrum
        if (values[:, 0] < _SINGULAR).all():
            best = values[:, 1:].prod(axis=1).argmax()
            ridges, unit = vectors[best][:, values[best] < _SINGULAR], conditional_errors(matrices[finite][best])
            names = np.array(likelihood.transform.labels)[
                likelihood.transform.changes_along(theta[finite][best], ridges, unit)
            ]
            raise FitError(
                f"Jeffreys' prior does not exist: the data cannot determine {listing(names.tolist())}, so the "
                "information is singular. Remove a parameter, hold it with `fixed`, or give it a prior in the text."
            )

    def derivatives(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """The value, the gradient and minus the Hessian, up to this order of derivative."""
        size, designs = theta.shape[1], self._designs
        work = sum(design.cells for design in designs or ()) + size ** (3 if order == 2 else 2)
        height, parts = max(1, _BLOCK // work), []
        with np.errstate(all="ignore"):
            for at in slices(len(theta), height):
                if designs is not None:
                    parts.append(self._exact(designs, theta[at], dataset_index[at], order))
                elif order:
                    parts.append(self._differenced(theta[at], dataset_index[at], order))
                else:
                    parts.append(self._plain(theta[at], dataset_index[at])[:1])
        value, *rest = map(np.concatenate, zip(*parts, strict=True))
        value -= theta[:, self._logged].sum(axis=1)
        return (value, rest[0] - self._logged, *rest[1:]) if order else (value,)

    def _exact(
        self, designs: Sequence[PredictorDesign], theta: Array, dataset_index: Index, order: int
    ) -> tuple[Array, ...]:
        states = [PredictorDerivatives(design, theta, dataset_index) for design in designs]
        value, whitener = _half_log_det(reduce(np.add, (state.information() for state in states)))
        if order == 0:
            return (value,)
        if order == 1:
            return value, reduce(np.add, (state.score(whitener) for state in states)) / 2
        terms = [state.derivatives(whitener, len(states) == 1) for state in states]
        score, bend, slopes = (reduce(np.add, parts) for parts in zip(*terms, strict=True))
        return value, score / 2, (slopes.swapaxes(1, 2) @ slopes - bend) / 2

    def _plain(self, theta: Array, dataset_index: Index) -> tuple[Array, Array]:
        matrices, basis = total_information(self._likelihood, self._shares, theta, dataset_index), self._basis(theta)
        used = np.asarray(basis.any(axis=(0, 2)))
        inner = basis.swapaxes(1, 2) @ np.where(used & used[:, None], matrices, 0.0) @ basis
        return _half_log_det(inner)[0], matrices

    def _differenced(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """Central differences, with steps so short that the log prior changes by a few thousandths."""
        (count, size), free = theta.shape, np.flatnonzero(self._free)
        centre, matrices = self._plain(theta, dataset_index)

        def sides(moves: Array) -> Array:
            trials = theta + np.stack([moves, -moves])
            values = (
                self._plain(trials.reshape(-1, size), np.tile(dataset_index, 2 * len(moves)))[0]
                if len(moves)
                else np.empty(0)
            )
            return values.reshape(2, len(moves), count) - centre

        rows = max(float(rows.frequencies.sum()) for rows in self.rows)
        step = (
            2e-3
            * np.minimum(conditional_errors(matrices) * np.sqrt(rows), self._likelihood.transform.max_step / 3).T[free]
        )
        axes = np.eye(size)[free, None]
        for left in range(5, -1, -1):
            near = sides(axes * step[..., None])
            rough = ~((np.abs(near).max(axis=0) < 0.02) & (np.abs(near.sum(axis=0)) < 1e-4)) & np.isfinite(centre)
            if not left or not rough.any():
                break
            step = np.where(rough, step / 8, step)
        moves = axes * step[..., None]
        far, bends, (i, j) = sides(2 * moves), near.sum(axis=0), np.triu_indices(len(free), 1)
        score, curvature = np.zeros(theta.shape), np.zeros((count, size, size))
        score[:, free] = ((8 * (near[0] - near[1]) - (far[0] - far[1])) / (12 * step)).T
        if order == 1:
            return centre, score
        curvature[:, free, free] = (bends / step**2).T
        mixed = (sides(moves[i] + moves[j]).sum(axis=0) - bends[i] - bends[j]) / (2 * step[i] * step[j])
        curvature[:, free[i], free[j]] = curvature[:, free[j], free[i]] = mixed.T
        return centre, score, -curvature


def _half_log_det(matrices: Array) -> tuple[Array, Array]:
    """½·log det, and L with L·Lᵀ the inverse."""
    unit = conditional_errors(matrices)
    scaled = matrices * unit[:, None] * unit[..., None]
    values, vectors = np.linalg.eigh(np.where(np.isfinite(scaled).all(axis=(1, 2), keepdims=True), scaled, 0.0))
    value = np.where(values[:, 0] > _SINGULAR / 100, np.log(values).sum(axis=1) / 2 - np.log(unit).sum(axis=1), -np.inf)
    return value, vectors * unit[..., None] / np.sqrt(values)[:, None]
