"""The expected information as Σ Xᵀ·M(η)·X over rows, for linear predictors η = X·θ, with its derivatives in θ."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import GATHER, PARAMETER, ZERO, Expr, Operand, column_names, lift, substitute, walk
from thetahat.engine.implicit import compute, free_parts, variable
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.information.expected import InformationTerm
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: The graph's derivatives grow as the cube of the number of predictors.
_MOST_PREDICTORS = 10
#: The hat matrix has the square of this many entries for each problem.
_MOST_HAT_ROWS = 4000


class PredictorGraph(NamedTuple):
    """M over blanks for the predictors. Matrices are listed in full, row by row."""

    predictors: list[Expr]
    blanks: list[Expr]
    matrix: list[Expr]
    #: Blanks for a symmetric H; the gradient of each entry of M, and then the Hessian of tr(H·M).
    weights: list[Expr]
    derivatives: list[Expr]
    #: The parts that hold data alone.
    data: list[Expr]


def _predictors(roots: Sequence[Expr]) -> list[Expr]:
    """The largest linear sums of coordinates under the roots, and the coordinates that stand outside them."""
    linear: set[Expr] = set()
    for node in walk(roots):
        moving = [arg for arg in node.args if arg.has_parameters]
        scaled = node.op in (ops.multiply, ops.times) or (node.op is ops.divide and not node.args[1].has_parameters)
        summed = node.op in (ops.add, ops.subtract, ops.negative)
        combines = moving and linear.issuperset(moving) and (summed or (scaled and len(moving) == 1))
        if node.op in (PARAMETER, GATHER) or combines:
            linear.add(node)
    whole = {node for node in linear if sum(arg.has_parameters for arg in node.args) != 1}
    return [node for node in walk(roots, stop=whole) if node in whole]


@lru_cache(maxsize=64)
def predictor_graph(
    inputs: tuple[Expr, ...], entries: tuple[tuple[tuple[int, int], Operand], ...]
) -> PredictorGraph | None:
    """A row's information about its predictors. None if they are too many, or a Python function hides them."""
    roots = [*inputs, *(lift(entry) for _, entry in entries)]
    predictors = _predictors(roots)
    if len(predictors) > _MOST_PREDICTORS or needs_all_rows(roots):
        return None
    blanks = [variable() for _ in predictors]
    roots = substitute(roots, dict(zip(predictors, blanks, strict=True)))
    slopes = [gradient(x, blanks) for x in roots[: len(inputs)]]
    # The chain rule takes the information about the inputs to that about the predictors.
    own = {}
    for ((i, j), _), entry in zip(entries, roots[len(inputs) :], strict=True):
        own[i, j] = own[j, i] = entry
    places = [(min(pair), max(pair)) for pair in itertools.product(range(len(blanks)), repeat=2)]
    upper = {
        (a, b): sum((ops.times(ops.times(entry, slopes[i][a]), slopes[j][b]) for (i, j), entry in own.items()), ZERO)
        for a, b in dict.fromkeys(places)
    }
    weights = {key: variable() for key in upper}
    first = {key: gradient(entry, blanks) for key, entry in upper.items()}
    trace = ZERO
    for (a, b), entry in upper.items():
        copies = 1 if a == b else 2
        trace += copies * ops.times(weights[a, b], entry)
    second = hessian(trace, blanks)[1]
    matrix = [upper[key] for key in places]
    derivatives = [slope for key in places for slope in first[key]] + [second.get(key, ZERO) for key in places]
    data = free_parts(matrix + derivatives, [*blanks, *weights.values()])
    return PredictorGraph(predictors, blanks, matrix, [weights[key] for key in places], derivatives, data)


class PredictorDesign:
    """A graph on its rows. The information is taken along `directions`, and differentiated by every coordinate."""

    def __init__(
        self, likelihood: LogLikelihood, graph: PredictorGraph, term: InformationTerm, directions: Array
    ) -> None:
        self.graph, self.term = graph, term
        rows = term.rows
        with np.errstate(all="ignore"):
            self.data = {part: data_values(part, rows) for part in graph.data}
        varies = any(x.ndim == 2 for name, x in rows.columns.items() if name in column_names(graph.predictors))
        dataset_index = np.arange(rows.n_datasets if varies else 1)
        zero = np.zeros((len(dataset_index), likelihood.transform.size))
        offsets = likelihood.evaluate(graph.predictors, zero, rows, dataset_index)
        jacobians = [likelihood.jacobian(eta, zero, rows, dataset_index) for eta in graph.predictors]
        #: Shapes (sets or 1, rows, predictors) and (sets or 1, rows, predictors, coordinates).
        self.offset = np.nan_to_num(np.moveaxis(offsets, 0, -1))
        self.x = np.nan_to_num(np.stack(jacobians, axis=2))
        self.along = self.x @ directions
        #: The numbers that one problem needs.
        self.cells = self.x[0].size + rows.size * len(graph.predictors) ** 3


class PredictorDerivatives:
    """A design at some values of the coordinates."""

    def __init__(self, design: PredictorDesign, theta: Array, dataset_index: Index) -> None:
        self._graph = design.graph
        dataset_index = design.term.dataset_index(dataset_index)
        arrays = design.x, design.along, design.offset
        self._x, self._along, offset = (x[dataset_index] if len(x) > 1 else x for x in arrays)
        #: Problems, rows and predictors.
        self._shape = len(theta), *offset.shape[1:]
        eta = offset + (_flat(self._x) @ theta[..., None]).reshape(self._shape)
        self._given = {part: x[dataset_index] if x.ndim == 2 else x for part, x in design.data.items()}
        self._given |= {blank: eta[..., k] for k, blank in enumerate(self._graph.blanks)}
        rows = design.term.rows
        self._counts = None if rows.weights is None else rows.counts(dataset_index)[..., None]

    def _weighted(self, exprs: Sequence[Expr], given: dict[Expr, Array]) -> Array:
        values = np.empty((*self._shape[:2], len(exprs)))
        for k, value in enumerate(compute(exprs, given)):
            values[..., k] = value
        return values if self._counts is None else np.where(self._counts == 0, 0.0, values * self._counts)

    def information(self) -> Array:
        """Shape (problems, directions, directions)."""
        matrix = self._weighted(self._graph.matrix, self._given).reshape(*self._shape, -1)
        unused = ~self._along.any(axis=(0, 1, 3))  # such a predictor may move an edge, and have infinite information
        matrix[:, :, unused] = 0.0
        matrix[:, :, :, unused] = 0.0
        return _flat(self._along).swapaxes(1, 2) @ _flat(_product(matrix, self._along))

    def _leverage(self, whitener: Array) -> tuple[Array, Array]:
        """Z = X·L for each row, and its leverage Z·Zᵀ, which is a matrix over the predictors."""
        z = (_flat(self._along) @ whitener).reshape(*self._shape, -1)
        return z, np.einsum("nrai,nrbi->nrab", z, z).reshape(*self._shape[:2], -1)

    def _first(self, values: Array, leverage: Array) -> tuple[Array, Array]:
        """The gradients of M's entries by row, and tr(G·∂I)."""
        count, rows, size = self._shape
        first = values[..., : size**3].reshape(count, rows, size * size, size)
        first = np.where(leverage[..., None] == 0, np.nan_to_num(first, posinf=0, neginf=0), first)
        by_predictor = np.einsum("nrk,nrkc->nrc", leverage, first)
        score = by_predictor.reshape(count, 1, -1) @ _flat(self._x)
        return first, score[:, 0]

    def score(self, whitener: Array) -> Array:
        """The first of `derivatives` alone."""
        values = self._weighted(self._graph.derivatives[: self._shape[2] ** 3], self._given)
        return self._first(values, self._leverage(whitener)[1])[1]

    def derivatives(self, whitener: Array, alone: bool) -> tuple[Array, Array, Array]:
        """With G = L·Lᵀ the inverse of the whole information I, for L the `whitener`: tr(G·∂I), tr(G·∂²I), and S for
        which SᵀS is tr(G·∂I·G·∂I). Unless this term is `alone`, S is Lᵀ·∂I·L, to which the others' can be added.
        """
        count, rows, size = self._shape
        z, leverage = self._leverage(whitener)
        given = self._given | {blank: leverage[..., k] for k, blank in enumerate(self._graph.weights)}
        values = self._weighted(self._graph.derivatives, given)
        first, score = self._first(values, leverage)
        second = values[..., size**3 :].reshape(*self._shape, size)
        x = _flat(self._x)
        trace = x.swapaxes(1, 2) @ _flat(_product(second, self._x))
        width = z.shape[-1]
        if alone and size == 1 and rows < min(width * width, _MOST_HAT_ROWS):
            # The hat matrix is smaller than S, so SᵀS is taken from the second trace here, and S is left at 0.
            moved = first[:, :, 0] * x
            hat = _flat(z) @ _flat(z).swapaxes(1, 2)
            squared = moved.swapaxes(1, 2) @ (hat * hat @ moved)
            return score, trace - squared, np.zeros((count, 1, x.shape[-1]))
        slopes = np.zeros((count, width * width, x.shape[-1]))
        for at in chunks(rows, count * size * width * width):
            by_predictor = np.moveaxis(first[:, at], -1, 2).reshape(count, -1, size, size, size)
            near = z[:, at, None]
            outer = _product(near.swapaxes(-1, -2), _product(by_predictor, near))
            slopes += outer.reshape(count, -1, width * width).swapaxes(1, 2) @ _flat(self._x[:, at])
        return score, trace, slopes


def _flat(x: Array) -> Array:
    """The rows and the predictors along one axis."""
    return x.reshape(len(x), -1, x.shape[-1])


def _product(a: Array, b: Array) -> Array:
    """a @ b, which NumPy is slow to take for stacks of single numbers."""
    return a * b if a.shape[-1] == 1 else a @ b
