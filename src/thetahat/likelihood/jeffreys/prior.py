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
from thetahat.likelihood.jeffreys.predictors import PredictorDerivatives, PredictorDesign, predictor_graph
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.numerics.differences import CentralDifferences

#: A step of a difference is short enough if it changes the log prior, and its slope, by no more than these.
_LARGEST_CHANGE, _LARGEST_SECOND_DIFFERENCE = 0.02, 1e-4


class JeffreysPrior:
    """The log prior, its gradient and minus its Hessian. It is -inf where the information is singular or infinite."""

    def __init__(self, likelihood: LogLikelihood, terms: Sequence[InformationTerm], covered: Mask) -> None:
        self._likelihood = likelihood
        self._terms = terms
        self._covered = covered
        self.rows = [likelihood.rows.take(np.arange(0)), *(term.rows for term in terms)]
        transform = likelihood.transform
        self._free = likelihood.free
        self._logged = transform.logged & covered
        mixing = transform.jvp(np.zeros(transform.size), np.eye(transform.size))
        #: Whether moving the covered coordinates moves a parameter that has a prior of its own.
        self._coupled = bool(mixing[np.ix_(self._free & ~covered, covered)].any())
        #: Whether the directions that undo that depend on theta.
        self._basis_varies = self._coupled and np.count_nonzero(mixing[:, self._logged]) > self._logged.sum()
        self._directions = self._basis(np.zeros((1, transform.size)))[0]

    def _basis(self, theta: Array) -> Array:
        """Directions in the coordinates that move one covered parameter, or its logarithm, and no uncovered one."""
        identity = np.broadcast_to(np.eye(theta.shape[1]), (len(theta), theta.shape[1], theta.shape[1]))
        if not self._coupled:
            return identity[..., self._covered]
        jacobian = np.where(self._free & self._free[:, None], self._likelihood.transform.jvp(theta, identity), identity)
        return np.asarray(np.linalg.inv(jacobian) * np.exp(theta * self._logged)[:, None])[..., self._covered]

    @cached_property
    def _designs(self) -> list[PredictorDesign] | None:
        """None where differences must serve."""
        if self._basis_varies or any(term.parents for term in self._terms):
            return None
        graphs = [predictor_graph(term.fisher.inputs, tuple(term.fisher.entries.items())) for term in self._terms]
        if any(graph is None for graph in graphs):
            return None
        pairs = zip(graphs, self._terms, strict=True)
        return [PredictorDesign(self._likelihood, graph, term, self._directions) for graph, term in pairs if graph]

    def check(self, points: Array) -> None:
        """Refuse a model whose information is infinite, or singular, at all of these points."""
        likelihood = self._likelihood
        matrices = total_information(likelihood, self._terms, points, np.zeros(len(points), dtype=np.intp))
        matrices = np.where(self._covered & self._covered[:, None], matrices, 0.0)
        finite = np.isfinite(matrices).all(axis=(1, 2))
        if not finite.any():
            if len(infinite := matrices[np.isinf(np.einsum("bii->bi", matrices)).any(axis=1)]):
                raise why_no_information(likelihood, infinite[0], "Jeffreys' prior")
            return
        matrices, points = matrices[finite], points[finite]
        curvature = DenseCurvature(matrices, self._covered)
        if curvature.is_singular.all():
            values, vectors = curvature.spectrum
            best = values[:, 1:].prod(axis=1).argmax()
            ridges = vectors[best][:, values[best] <= curvature.threshold]
            changed = likelihood.transform.changes_along(points[best], ridges, conditional_errors(matrices[best]))
            names = np.array(likelihood.transform.labels)[changed]
            raise FitError(
                f"Jeffreys' prior does not exist: the data cannot determine {listing(names.tolist())}, so the "
                "information is singular. Remove a parameter, hold it with `fixed`, or give it a prior in the text."
            )

    def derivatives(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """The value, the gradient and minus the Hessian, up to this order of derivative."""
        size, designs = theta.shape[1], self._designs
        work = sum(design.cells for design in designs or ()) + size ** (3 if order == 2 else 2)
        parts = []
        with np.errstate(all="ignore"):
            for at in chunks(len(theta), work):
                if designs is not None:
                    parts.append(self._exact(designs, theta[at], dataset_index[at], order))
                elif order:
                    parts.append(self._differenced(theta[at], dataset_index[at], order))
                else:
                    parts.append(self._value(theta[at], dataset_index[at])[:1])
        value, *rest = map(np.concatenate, zip(*parts, strict=True))
        value -= theta[:, self._logged].sum(axis=1)
        return (value, rest[0] - self._logged, *rest[1:]) if order else (value,)

    def _exact(
        self, designs: Sequence[PredictorDesign], theta: Array, dataset_index: Index, order: int
    ) -> tuple[Array, ...]:
        derivatives = [PredictorDerivatives(design, theta, dataset_index) for design in designs]
        information = DenseCurvature(reduce(np.add, (each.information() for each in derivatives)))
        value = _half_log_det(information)
        if order == 0:
            return (value,)
        whitener = information.inverse_root()
        if order == 1:
            return value, reduce(np.add, (each.score(whitener) for each in derivatives)) / 2
        terms = [each.derivatives(whitener, alone=len(derivatives) == 1) for each in derivatives]
        score, second, slopes = (reduce(np.add, parts) for parts in zip(*terms, strict=True))
        return value, score / 2, (slopes.swapaxes(1, 2) @ slopes - second) / 2

    def _value(self, theta: Array, dataset_index: Index) -> tuple[Array, Array]:
        """½·log det along the covered directions, and the whole information."""
        matrices = total_information(self._likelihood, self._terms, theta, dataset_index)
        basis = self._basis(theta)
        used = np.asarray(basis.any(axis=(0, 2)))
        projected = basis.swapaxes(1, 2) @ np.where(used & used[:, None], matrices, 0.0) @ basis
        return _half_log_det(DenseCurvature(projected)), matrices

    def _differenced(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """Central differences, with steps so short that the log prior changes by a few thousandths."""
        count, size = theta.shape
        free = np.flatnonzero(self._free)
        centre, matrices = self._value(theta, dataset_index)

        def change(moves: Array) -> Array:
            points = np.repeat(theta[None], len(moves), axis=0)
            points[..., free] += moves.swapaxes(1, 2)
            values = self._value(points.reshape(-1, size), np.tile(dataset_index, len(moves)))[0]
            return values.reshape(len(moves), count) - centre

        n = max(float(rows.frequencies.sum()) for rows in self.rows)
        steps = 2e-3 * np.minimum(conditional_errors(matrices) * np.sqrt(n), self._likelihood.max_step / 3).T[free]
        for _ in range(6):
            differences = CentralDifferences(change, np.zeros(count), steps)
            down, up = np.array([(stencil.down, stencil.up) for stencil in differences.stencils]).swapaxes(0, 1)
            short = (np.maximum(abs(down), abs(up)) < _LARGEST_CHANGE) & (abs(down + up) < _LARGEST_SECOND_DIFFERENCE)
            too_long = ~short & np.isfinite(centre)
            if not too_long.any():
                break
            steps = np.where(too_long, steps / 8, steps)
        score = np.zeros(theta.shape)
        score[:, free] = differences.extrapolated_gradient().T
        if order == 1:
            return centre, score
        information = np.zeros((count, size, size))
        information[:, free[:, None], free] = -differences.hessian().transpose(2, 0, 1)
        return centre, score, information


def _half_log_det(information: DenseCurvature) -> Array:
    """-inf where a matrix is singular or not finite."""
    return np.where(np.isfinite(information.matrix).all(axis=(1, 2)), information.log_determinant() / 2, -np.inf)
