"""A weighted sum over rows, with its gradient and a curvature matrix, for a batch of problems.

Entries between single parameters are summed by the evaluator. Those of an indexed parameter are computed by row and
scattered. A long sum of terms, as in a wide regression, is cut out of the graph and joined by the chain rule as JᵀWJ.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

import numpy as np

from thetahat.engine.algebra import SUMS
from thetahat.engine.derivatives import Pairs, gradient, hessian
from thetahat.engine.graph import PARAMETER, ZERO, Expr, substitute, unknowns, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.ops import terms, times, where
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Array, Index

_WIDE = 14  # single parameters, past which long sums are cut out
_LONG = 6  # terms
_BLOCK = 1 << 22  # numbers held at once


class HessianAssembler:
    """Gives Σ w·value, its gradient, and minus its Hessian; or, with `squared`, Σ w·∇squared·∇squaredᵀ in its place.

    `squared` must be `value` or a node under it. Derivatives are taken by the names in `only`, by default all.
    """

    def __init__(
        self, value: Expr, layout: Mapping[str, int], squared: Expr | None, only: Collection[str] | None
    ) -> None:
        self._layout = layout
        leaves = [leaf for leaf in unknowns([value]) if only is None or leaf.name in only]
        single = {leaf for leaf in leaves if not leaf.by_row}
        split = _split_sums(squared if squared is not None else value, single) if len(single) > _WIDE else {}
        roots = substitute(
            [value, squared if squared is not None else value], {k: cut + rest for k, (cut, rest) in split.items()}
        )
        cuts = list(dict.fromkeys(cut for cut, _ in split.values()))
        variables = [*cuts, *leaves]

        if squared is None:
            slopes, curvatures = hessian(_unguarded(roots[0]), variables)
            curvatures = {key: -entry for key, entry in curvatures.items()}
        else:
            slopes, curvatures = gradient(roots[0], variables), _products(gradient(roots[1], variables))
        #: (variable,) or (variable, variable) -> entry of the gradient or the matrix.
        entries: dict[tuple[Expr, ...], Expr] = {(v,): slope for v, slope in zip(variables, slopes, strict=True)}
        entries |= {(variables[i], variables[j]): entry for (i, j), entry in curvatures.items()}
        #: Cut -> the positions of its parameters, and its derivatives by them.
        self._cuts: dict[Expr, tuple[Index, list[Expr]]] = {}
        for cut in cuts:
            inside = _among(cut, leaves)
            first, second = hessian(cut, inside) if squared is None else (gradient(cut, inside), {})
            self._cuts[cut] = np.array([self._position(leaf) for leaf in inside]), first
            for (i, j), entry in second.items():
                key = (inside[i], inside[j])
                entries[key] = entries.get(key, ZERO) - times(entries[cut,], entry)

        entries = {key: entry for key, entry in entries.items() if entry is not ZERO}
        summed = sorted((key for key in entries if single.issuperset(key)), key=len)
        self._summed = program([roots[0], *(entries[key] for key in summed)], layout, guarded=True)
        self._slopes = np.array([self._position(key[0]) for key in summed if len(key) == 1], dtype=np.intp)
        self._pairs = (
            np.array([[self._position(v) for v in key] for key in summed if len(key) == 2], dtype=np.intp)
            .reshape(-1, 2)
            .T
        )
        self._scattered = [key for key in entries if not single.issuperset(key)]
        self._by_row = program([entries[key] for key in self._scattered], layout)

    def _position(self, leaf: Expr) -> int:
        return self._layout[leaf.name] + (0 if leaf.op is PARAMETER else int(leaf.args[0].number))

    def __call__(self, theta: Array, rows: Rows, dataset_index: Index, size: int) -> tuple[Array, Array, Array]:
        """Shapes (problems,), (problems, size) and (problems, size, size). `theta` may have further columns."""
        sums = self._summed.sums(theta, rows, dataset_index)
        score, matrix = np.zeros((len(theta), size)), np.zeros((len(theta), size, size))
        score[:, self._slopes] = sums[:, 1 : 1 + len(self._slopes)]
        first, second = self._pairs
        matrix[:, first, second] = matrix[:, second, first] = sums[:, 1 + len(self._slopes) :]
        if self._scattered:
            with np.errstate(all="ignore"):
                for problems, part in self._blocks(len(theta), rows):
                    self._scatter(theta[problems], part, dataset_index[problems], score[problems], matrix[problems])
        return sums[:, 0], score, matrix

    def _blocks(self, problems: int, rows: Rows) -> Iterator[tuple[slice, Rows]]:
        per_row = len(self._scattered) + sum(len(positions) for positions, _ in self._cuts.values())
        rowwise = rows.size * per_row > _BLOCK and not needs_all_rows(self._by_row.outputs)
        width = max(1, _BLOCK // per_row) if rowwise else rows.size
        height = max(1, _BLOCK // (per_row * width))
        for row in range(0, rows.size, width):
            part = rows if width == rows.size else rows.take(np.arange(row, min(row + width, rows.size)))
            for first in range(0, problems, height):
                yield slice(first, first + height), part

    def _scatter(self, theta: Array, rows: Rows, dataset_index: Index, score: Array, matrix: Array) -> None:
        count, size = score.shape
        values = self._by_row.values(theta, rows, dataset_index)
        if rows.weights is not None:
            weights = rows.counts(dataset_index)
            values = np.where(weights == 0, 0.0, values * weights)
        jacobians = {cut: self._jacobian(first, theta, rows, dataset_index) for cut, (_, first) in self._cuts.items()}

        def places(leaf: Expr) -> Index:
            index = (
                np.broadcast_to(data_values(leaf.args[0], rows), (rows.n_datasets, rows.size))[dataset_index]
                if leaf.args
                else 0
            )
            return np.broadcast_to(self._layout[leaf.name] + np.asarray(index, dtype=np.intp), (count, rows.size))

        def by_place(place: Index, entry: Array, width: int) -> Array:
            flat = (place + width * np.arange(count)[:, None]).ravel()
            return np.bincount(flat, entry.ravel(), count * width).reshape(count, width).astype(float, copy=False)

        for key, entry in zip(self._scattered, values, strict=True):
            a, b = key[0], key[-1]  # cuts come first
            if len(key) == 1 and a in jacobians:
                score[:, self._cuts[a][0]] += (jacobians[a] @ entry[..., None])[..., 0]
            elif len(key) == 1:
                score += by_place(places(a), entry, size)
            elif a in jacobians:
                weighted, here = jacobians[a] * entry[:, None, :], self._cuts[a][0]
                if b in jacobians:
                    block, there = weighted @ jacobians[b].swapaxes(-1, -2), self._cuts[b][0]
                elif b.by_row:
                    block = np.stack([by_place(places(b), row, size) for row in weighted.swapaxes(0, 1)], axis=1)
                    there = np.arange(size)
                else:
                    block, there = weighted.sum(axis=2, keepdims=True), np.array([self._position(b)])
                matrix[:, here[:, None], there] += block
                if a is not b:
                    matrix[:, there[:, None], here] += block.swapaxes(1, 2)
            else:
                problem = np.arange(count)[:, None]
                np.add.at(matrix, (problem, places(a), places(b)), entry)
                if a is not b:
                    np.add.at(matrix, (problem, places(b), places(a)), entry)

    def _jacobian(self, first: list[Expr], theta: Array, rows: Rows, dataset_index: Index) -> Array:
        """Shape (problems or 1, parameters, rows)."""
        shared = rows.n_datasets == 1 and not any(slope.has_parameters for slope in first)
        chosen = slice(1) if shared else slice(None)
        values = program(first, self._layout).values(theta[chosen], rows, dataset_index[chosen]).swapaxes(0, 1)
        return (
            values if rows.weights is None else np.where(rows.counts(dataset_index[chosen])[:, None] == 0, 0.0, values)
        )


def _unguarded(value: Expr) -> Expr:
    """The value without the conditions that make it -inf. Where one fails, nobody reads the derivatives."""
    while value.op is where and value.args[2].number == -math.inf:
        value = value.args[1]
    return value


def _among(cut: Expr, leaves: list[Expr]) -> list[Expr]:
    inside = set(unknowns([cut]))
    return [leaf for leaf in leaves if leaf in inside]


def _products(slopes: list[Expr]) -> Pairs:
    live = [(i, slope) for i, slope in enumerate(slopes) if slope is not ZERO]
    return {(i, j): times(a, b) for i, a in live for j, b in live if i <= j}


def _split_sums(root: Expr, single: set[Expr]) -> dict[Expr, tuple[Expr, Expr]]:
    """Each long sum under root -> its terms in single parameters alone, and the rest."""
    scattered = set(unknowns([root])) - single
    has_single, has_other = set(single), {leaf for leaf in scattered if leaf.by_row}
    for node in walk([root]):
        for marked in (has_single, has_other):
            if not marked.isdisjoint(node.args):
                marked.add(node)

    found, seen, stack = {}, set(), [root]
    while stack:
        if (node := stack.pop()) in seen or node not in has_single:
            continue
        seen.add(node)
        # In y - (a + b*x + ...) the sum to cut is the inner one, which the rest of the graph shares.
        parts = terms(node) if node.op in SUMS and has_single.issuperset(node.args) else []
        inside = [part for part in parts if part in has_single and part not in has_other]
        if len(inside) >= _LONG:
            rest = [part for part in parts if part not in has_single or part in has_other]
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
    """An Expansion, shared with earlier callers that asked for the same one, so that it is derived once."""
    return _cached(value, tuple(layout.items()), squared, None if only is None else tuple(only))
