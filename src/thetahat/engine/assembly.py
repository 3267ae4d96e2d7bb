"""A weighted sum over rows, with its gradient and a curvature matrix, for a batch of problems.

A scalar parameter is the same on every row, and the evaluator sums the entries between such parameters. The entries of
an indexed parameter are computed by row and scattered. A long sum, such as the linear predictor of a wide regression,
is treated as one variable, a predictor, and joined to its parameters by the chain rule as JᵀWJ.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine.algebra import SUMS
from thetahat.engine.derivatives import Pairs, gradient, hessian
from thetahat.engine.graph import PARAMETER, ZERO, Expr, substitute, unknowns, walk
from thetahat.engine.levels import leaf_positions
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.ops import terms, times, where
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.bordered import BlockLayout, BorderedMatrix, Symmetric
from thetahat.numerics.chunks import chunk_size, chunks, slices

#: With more scalar parameters than this, a matrix product is quicker than an expression for each pair of them.
_MANY_PARAMETERS = 14
#: The terms that make a sum worth treating as a predictor.
_LONG_SUM = 6

#: (variable,) -> an entry of the gradient, and (variable, variable) -> one of the matrix. Predictors come first.
_Entries = dict[tuple[Expr, ...], Expr]


class _LongSum(NamedTuple):
    """The positions of the parameters in a long sum, and its derivatives by them."""

    positions: Index
    slopes: list[Expr]


class HessianAssembler:
    """Gives Σ w·value, its gradient, and minus its Hessian; or, with `squared`, Σ w·∇squared·∇squaredᵀ in its place.

    `squared` must be `value` or a node under it. Derivatives are taken by the names in `only`, by default all.
    """

    def __init__(
        self, value: Expr, layout: Mapping[str, int], squared: Expr | None, only: Collection[str] | None
    ) -> None:
        self._layout = layout
        leaves = [leaf for leaf in unknowns([value]) if only is None or leaf.name in only]
        scalars = {leaf for leaf in leaves if not leaf.by_row}
        root = value if squared is None else squared
        split = _split_sums(root, scalars) if len(scalars) > _MANY_PARAMETERS else {}
        value, root = substitute([value, root], {whole: part + rest for whole, (part, rest) in split.items()})
        predictors = list(dict.fromkeys(part for part, _ in split.values()))
        entries = _entries(value, None if squared is None else root, [*predictors, *leaves])

        self._predictors: dict[Expr, _LongSum] = {}
        for predictor in predictors:
            inside = _among(predictor, leaves)
            slopes, bends = hessian(predictor, inside) if squared is None else (gradient(predictor, inside), {})
            self._predictors[predictor] = _LongSum(self._positions(inside), slopes)
            for (i, j), bend in bends.items():  # the chain rule's other term, where the sum is not linear
                key = (inside[i], inside[j])
                entries[key] = entries.get(key, ZERO) - times(entries[predictor,], bend)

        keys = [key for key, entry in entries.items() if entry is not ZERO]
        singles = [key for key in keys if len(key) == 1 and scalars.issuperset(key)]
        pairs = [key for key in keys if len(key) == 2 and scalars.issuperset(key)]
        self._summed = program([value, *(entries[key] for key in singles + pairs)], layout, guarded=True)
        self._slopes = self._positions([key[0] for key in singles])
        self._pairs = self._positions([key[0] for key in pairs]), self._positions([key[1] for key in pairs])
        self._scattered = [key for key in keys if not scalars.issuperset(key)]
        self._by_row = program([entries[key] for key in self._scattered], layout)

    def _positions(self, scalars: list[Expr]) -> Index:
        offsets = [0 if leaf.op is PARAMETER else int(leaf.args[0].number) for leaf in scalars]
        return np.array([self._layout[x.name] + offset for x, offset in zip(scalars, offsets, strict=True)], np.intp)

    def _positions_by_row(self, leaf: Expr, rows: Rows, dataset_index: Index) -> Index:
        """Shape (problems, rows)."""
        position = leaf_positions(leaf, self._layout, rows)
        position = position[dataset_index] if position.ndim == 2 else position
        return np.broadcast_to(position, (len(dataset_index), rows.size))

    def __call__(self, theta: Array, rows: Rows, dataset_index: Index, size: int) -> tuple[Array, Array, Array]:
        """Shapes (problems,), (problems, size) and (problems, size, size). `theta` may have further columns."""
        matrix = np.zeros((len(theta), size, size))
        return *self._assemble(theta, rows, dataset_index, size, matrix), matrix

    def bordered(
        self, theta: Array, rows: Rows, dataset_index: Index, blocks: BlockLayout
    ) -> tuple[Array, Array, BorderedMatrix]:
        """The same with a bordered matrix. No row may read two of the `blocks`, and the scalars are in the border."""
        matrix = BorderedMatrix.zeros(blocks, (len(theta),))
        return *self._assemble(theta, rows, dataset_index, blocks.size, matrix), matrix

    def first_order(self, theta: Array, rows: Rows, dataset_index: Index, size: int) -> tuple[Array, Array]:
        """The same without the matrix."""
        return self._assemble(theta, rows, dataset_index, size, None)

    def _assemble(
        self, theta: Array, rows: Rows, dataset_index: Index, size: int, matrix: Symmetric | None
    ) -> tuple[Array, Array]:
        """The value and the gradient. It fills in the matrix, which starts as zeros."""
        sums = self._summed.sums(theta, rows, dataset_index)
        score = np.zeros((len(theta), size))
        score[:, self._slopes] = sums[:, 1 : 1 + len(self._slopes)]
        (first, second), pairs = self._pairs, sums[:, 1 + len(self._slopes) :]
        if isinstance(matrix, BorderedMatrix):
            place = matrix.layout.place
            matrix.edge[:, place[first], second] = matrix.edge[:, place[second], first] = pairs
        elif matrix is not None:
            matrix[:, first, second] = matrix[:, second, first] = pairs
        if self._scattered:
            with np.errstate(all="ignore"):
                for problems, part in self._chunks(len(theta), rows):
                    own = None if matrix is None else matrix[problems]
                    self._scatter(theta[problems], part, dataset_index[problems], score[problems], own)
        return sums[:, 0], score

    def _chunks(self, problems: int, rows: Rows) -> Iterator[tuple[slice, Rows]]:
        per_row = len(self._scattered) + sum(len(predictor.positions) for predictor in self._predictors.values())
        width = chunk_size(per_row)
        if width >= rows.size or needs_all_rows(self._by_row.outputs):
            width = rows.size
        for span in slices(rows.size, width):
            part = rows if width == rows.size else rows.take(np.arange(span.start, span.stop))
            for some in chunks(problems, per_row * width):
                yield some, part

    def _scatter(self, theta: Array, rows: Rows, dataset_index: Index, score: Array, matrix: Symmetric | None) -> None:
        """Add these rows' share of the entries that are computed by row."""
        size = score.shape[1]
        values = self._by_row.values(theta, rows, dataset_index)
        if rows.weights is not None:
            weights = rows.counts(dataset_index)
            values = np.where(weights == 0, 0.0, values * weights)
        predictors = self._predictors
        jacobians = {x: self._jacobian(predictors[x].slopes, theta, rows, dataset_index) for x in predictors}

        found: dict[Expr, Index] = {}

        def places(leaf: Expr) -> Index:
            if leaf not in found:
                found[leaf] = self._positions_by_row(leaf, rows, dataset_index)
            return found[leaf]

        for key, entry in zip(self._scattered, values, strict=True):
            a, b = key[0], key[-1]
            if len(key) == 1 and a in predictors:
                score[:, predictors[a].positions] += (jacobians[a] @ entry[..., None])[..., 0]
            elif len(key) == 1:
                score += sum_by_position(places(a), entry, size)
            elif matrix is None:
                continue
            elif a in predictors:
                weighted = jacobians[a] * entry[:, None, :]
                if b in predictors:
                    there = predictors[b].positions
                    block = weighted @ jacobians[b].swapaxes(-1, -2)
                elif b.by_row:
                    there = np.arange(size)
                    block = np.stack([sum_by_position(places(b), x, size) for x in weighted.swapaxes(0, 1)], axis=1)
                else:
                    there = self._positions([b])
                    block = weighted.sum(axis=2, keepdims=True)
                _add_rows(matrix, predictors[a].positions, there, block, mirrored=a is not b)
            elif isinstance(matrix, BorderedMatrix) and a is b:
                matrix.add_to_diagonal(sum_by_position(places(a), entry, size))
            elif isinstance(matrix, BorderedMatrix) and not (a.by_row and b.by_row):
                scalar, indexed = (b, a) if a.by_row else (a, b)
                row = sum_by_position(places(indexed), entry, size)[:, None]
                matrix.add_rows(self._positions([scalar]), np.arange(size), row, mirrored=True)
            else:
                _add_at(matrix, places(a), places(b), entry)
                if a is not b:
                    _add_at(matrix, places(b), places(a), entry)

    def _jacobian(self, slopes: list[Expr], theta: Array, rows: Rows, dataset_index: Index) -> Array:
        """Shape (problems or 1, parameters, rows)."""
        shared = rows.n_datasets == 1 and not any(slope.has_parameters for slope in slopes)
        chosen = slice(1) if shared else slice(None)
        values = program(slopes, self._layout).values(theta[chosen], rows, dataset_index[chosen]).swapaxes(0, 1)
        if rows.weights is None:
            return values
        return np.where(rows.counts(dataset_index[chosen])[:, None] == 0, 0.0, values)


def _add_rows(matrix: Symmetric, rows: Index, columns: Index, values: Array, *, mirrored: bool) -> None:
    if isinstance(matrix, BorderedMatrix):
        matrix.add_rows(rows, columns, values, mirrored=mirrored)
        return
    matrix[:, rows[:, None], columns] += values
    if mirrored:
        matrix[:, columns[:, None], rows] += values.swapaxes(1, 2)


def _add_at(matrix: Symmetric, rows: Index, columns: Index, values: Array) -> None:
    if isinstance(matrix, BorderedMatrix):
        matrix.add_at(rows, columns, values)
    else:
        np.add.at(matrix, (np.arange(len(matrix))[:, None], rows, columns), values)


def _entries(value: Expr, squared: Expr | None, variables: list[Expr]) -> _Entries:
    """One row's gradient and matrix."""
    if squared is None:
        slopes, bends = hessian(unguarded(value), variables)
        pairs = {key: -bend for key, bend in bends.items()}
    else:
        slopes = gradient(value, variables)
        pairs = _products(gradient(squared, variables))
    entries: _Entries = {(variable,): slope for variable, slope in zip(variables, slopes, strict=True)}
    return entries | {(variables[i], variables[j]): entry for (i, j), entry in pairs.items()}


def sum_by_position(positions: Index, values: Array, size: int) -> Array:
    """Each problem's values (problems, rows) added up by position: shape (problems, size)."""
    count = len(positions)
    flat = (positions if count == 1 else positions + size * np.arange(count)[:, None]).ravel()
    return np.bincount(flat, values.ravel(), count * size).reshape(count, size).astype(float, copy=False)


def unguarded(value: Expr) -> Expr:
    """The value without the conditions that make it -inf. Where one fails, nobody reads the derivatives."""
    while value.op is where and value.args[2].number == -math.inf:
        value = value.args[1]
    return value


def _among(root: Expr, leaves: list[Expr]) -> list[Expr]:
    inside = set(unknowns([root]))
    return [leaf for leaf in leaves if leaf in inside]


def _products(slopes: list[Expr]) -> Pairs:
    live = [(i, slope) for i, slope in enumerate(slopes) if slope is not ZERO]
    return {(i, j): times(a, b) for i, a in live for j, b in live if i <= j}


def _split_sums(root: Expr, scalars: set[Expr]) -> dict[Expr, tuple[Expr, Expr]]:
    """Each long sum under root -> its terms in scalar parameters alone, and the rest."""
    has_scalar = set(scalars)
    has_indexed = {leaf for leaf in unknowns([root]) if leaf.by_row}
    for node in walk([root]):
        for marked in (has_scalar, has_indexed):
            if not marked.isdisjoint(node.args):
                marked.add(node)
    only_scalars = has_scalar - has_indexed

    found = {}
    seen = set()
    stack = [root]
    while stack:
        node = stack.pop()
        if node in seen or node not in has_scalar:
            continue
        seen.add(node)
        # In y - (a + b*x + ...) the predictor is the inner sum, which the rest of the graph shares.
        parts = terms(node) if node.op in SUMS and has_scalar.issuperset(node.args) else []
        inside = [part for part in parts if part in only_scalars]
        if len(inside) >= _LONG_SUM:
            rest = [part for part in parts if part not in only_scalars]
            found[node] = sum(inside, ZERO), sum(rest, ZERO)
        else:
            stack.extend(parts or node.args)
    return found


@lru_cache(maxsize=256)
def _cached(
    value: Expr, layout: tuple[tuple[str, int], ...], squared: Expr | None, only: tuple[str, ...] | None
) -> HessianAssembler:
    return HessianAssembler(value, dict(layout), squared, only)


def assembler(
    value: Expr, layout: Mapping[str, int], squared: Expr | None = None, only: Collection[str] | None = None
) -> HessianAssembler:
    """A HessianAssembler, shared with earlier callers that asked for the same one, so that it is derived once."""
    return _cached(value, tuple(layout.items()), squared, None if only is None else tuple(only))
