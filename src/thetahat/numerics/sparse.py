"""Curvature that is sparse with a dense border: a batch of symmetric matrices with one pattern, as L·D·Lᵀ.

Each round eliminates a set of variables of low degree that share no entry, so it is a few array operations for the
whole batch. Nested groups go in one round a level. What crossed groups and shared parameters leave is the dense
border, or core, which goes to LAPACK. scipy's sparse LU takes no batch, and gives no entries of the inverse.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import Curvature, singular_below

MOST_CROSSED = 5_000
_MOST_UPDATES = 60_000_000
#: One indexed update costs as much as this many dense operations.
_SPARSE_COST = 200
#: Each step of inverse iteration shrinks a direction of ordinary curvature by many orders of magnitude.
_INVERSE_ITERATIONS = 4


class Scatter:
    """Sums along the last axis, by a fixed index."""

    def __init__(self, index: Index) -> None:
        self._order = None if (index[1:] >= index[:-1]).all() else np.argsort(index, kind="stable")
        ordered = index if self._order is None else index[self._order]
        self._starts = np.flatnonzero(np.diff(ordered, prepend=-1))
        self.targets = ordered[self._starts]
        whole = len(self.targets) and self.targets[-1] - self.targets[0] == len(self.targets) - 1
        self._place = slice(self.targets[0], self.targets[-1] + 1) if whole else self.targets

    def add(self, totals: Array, values: Array) -> None:
        """totals[..., index[i]] += values[..., i], for every i."""
        if self._order is not None:
            values = values.take(self._order, axis=-1)
        if len(self._starts) < values.shape[-1]:
            values = np.add.reduceat(values, self._starts, axis=-1)
        totals[..., self._place] += values


class _Round(NamedTuple):
    """Variables eliminated together. A link joins one of them, its owner, to a variable that stays, its end."""

    pivots: Index
    #: By link: its entry, its owner and its end.
    entries: Index
    owners: Index
    ends: Index
    #: By pair of links with one owner: the two links, and the entry between their ends.
    first: Index
    second: Index
    between: Index
    to_owner: Scatter
    to_end: Scatter
    to_first: Scatter
    to_second: Scatter
    to_between: Scatter


class Pattern:
    """The diagonal, the entries (i, j), and those that elimination fills in. Entry k < size is the diagonal's k."""

    def __init__(self, size: int, i: Index, j: Index) -> None:
        self.size = size
        edges = np.unique(self._keys(i, j)[i != j])
        left, found, steps = np.ones(size, dtype=bool), [edges], []
        shuffled = np.random.default_rng(0).permutation(size) if len(edges) else np.arange(size)
        while len(edges) and (step := self._choose(edges, left, shuffled)):
            chosen, owners, ends, first, second = step
            steps.append(step)
            left = left & ~chosen
            found.append(np.unique(self._keys(ends[first], ends[second])[first != second]))
            edges = np.union1d(edges[left[edges // size] & left[edges % size]], found[-1])
        self._edges = np.unique(np.concatenate(found))
        self.entries = size + len(self._edges)
        #: The row and the column of each entry, in the upper triangle.
        self.row = np.concatenate([np.arange(size), self._edges // size])
        self.column = np.concatenate([np.arange(size), self._edges % size])
        self.rounds = []
        for chosen, owners, ends, first, second in steps:
            between = self.place(ends[first], ends[second])
            indices = np.flatnonzero(chosen), self.place(owners, ends), owners, ends, first, second, between
            self.rounds.append(_Round(*indices, *map(Scatter, (owners, ends, first, second, between))))
        #: The variables that are left joined, and among them the rows, columns and places of the entries.
        self.core = np.unique([edges // size, edges % size])
        own = np.arange(len(self.core))
        rows, columns = (np.concatenate([own, np.searchsorted(self.core, end)]) for end in divmod(edges, size))
        self.dense = rows, columns, self.place(self.core[rows], self.core[columns])
        self.outside: Mask = ~np.isin(np.arange(size), self.core)

    def _keys(self, i: Index, j: Index) -> Index:
        return np.asarray(np.minimum(i, j) * self.size + np.maximum(i, j))

    def place(self, i: Index, j: Index) -> Index:
        """Where the entries (i, j) are kept."""
        return np.where(i == j, i, self.size + np.searchsorted(self._edges, self._keys(i, j)))

    def _choose(self, edges: Index, left: Mask, shuffled: Index) -> tuple[Mask, Index, Index, Index, Index] | None:
        """The next round, or None if the rest is better done densely."""
        low, high = divmod(edges, self.size)
        degree = np.bincount(low, minlength=self.size) + np.bincount(high, minlength=self.size)
        rank, chosen = degree * self.size + shuffled, left & (degree > 0)
        joined = int(np.count_nonzero(chosen))
        chosen[np.where(rank[low] > rank[high], low, high)] = False
        updates = int((degree * (degree + 1) // 2)[chosen].sum())
        saved = joined**3 - (joined - int(np.count_nonzero(chosen))) ** 3
        if degree[chosen].max() > 2 and (_SPARSE_COST * updates > saved or updates > _MOST_UPDATES):
            if joined > MOST_CROSSED:
                raise ModelError(
                    f"The crossed latents tie {joined:,} levels together, and the limit is {MOST_CROSSED:,}. "
                    "Pool the levels of the smaller factors, or fit a part of the data."
                )
            return None
        return chosen, *links_of(chosen, low, high)


def links_of(chosen: Mask, low: Index, high: Index) -> tuple[Index, Index, Index, Index]:
    """For the edges at chosen variables: their owners and ends, both rising, and all pairs of them with one owner."""
    touched = chosen[low] | chosen[high]
    owners, ends = np.where(chosen[low], [low, high], [high, low])[:, touched]
    order = np.argsort(owners, kind="stable")
    owners, ends = owners[order], ends[order]
    partners = np.searchsorted(owners, owners, side="right") - np.arange(len(owners))
    first = np.repeat(np.arange(len(owners)), partners)
    return owners, ends, first, first + np.arange(len(first)) - (np.cumsum(partners) - partners)[first]


class SparseCurvature(Curvature):
    """The factors of matrices given by their entries, shape (problems, entries), which it overwrites.

    A pivot that is not positive is replaced by one that is, so that Newton's step still leads uphill.
    """

    def __init__(self, pattern: Pattern, entries: Array) -> None:
        size = pattern.size
        self.pattern = pattern
        self._entries = entries.copy()
        self._lower = []
        #: The variables whose pivot had to be replaced.
        self.modified_pivots = np.zeros((len(entries), size), dtype=bool)
        for step in pattern.rounds:
            self._make_positive(entries, step.pivots)
            links = entries[:, step.entries]
            self._lower.append(links / entries[:, step.owners])
            step.to_between.add(entries, -links[:, step.first] * self._lower[-1][:, step.second])
        self._make_positive(entries, np.flatnonzero(pattern.outside) if len(pattern.core) else slice(size))
        self.pivots = entries[:, :size]
        if len(pattern.core):
            rows, columns, places = pattern.dense
            dense = np.zeros((len(entries), len(pattern.core), len(pattern.core)))
            dense[:, rows, columns] = dense[:, columns, rows] = entries[:, places]
            self._root, self.modified_pivots[:, pattern.core] = _cholesky(dense)
            self.pivots[:, pattern.core] = np.einsum("bii->bi", self._root) ** 2

    def _make_positive(self, entries: Array, at: Index | slice) -> None:
        if (bad := ~(entries[:, at] > 0)).any():
            self.modified_pivots[:, at] |= bad
            entries[:, at] = np.where(bad, np.fmax(-entries[:, at], 1.0), entries[:, at])

    @cached_property
    def is_singular(self) -> Mask:
        # By Sylvester's law of inertia, the least scaled eigenvalue exceeds t if H - t·diag(H) has positive pivots.
        shifted = self._entries.copy()
        shifted[:, : self.pattern.size] *= 1 - singular_below(self.pattern.size)
        return np.asarray(SparseCurvature(self.pattern, shifted).modified_pivots.any(axis=1))

    def log_determinant(self) -> Array:
        """log det H: -inf if it is singular."""
        return np.where(self.is_singular, -np.inf, np.log(self.pivots).sum(axis=1))

    def inverse_diagonal(self) -> Array:
        return self.inverse()[:, : self.pattern.size]

    def null_directions(self) -> Array:
        """By inverse subspace iteration, on ever more vectors until one of them has curvature."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        pattern, size = self.pattern, self.pattern.size
        threshold = singular_below(size)
        diagonal = np.abs(self._entries[0, :size])
        scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        entries = self._entries[0] * scale[pattern.row] * scale[pattern.column]
        upper = sparse.csc_array((entries, (pattern.row, pattern.column)), shape=(size, size))
        scaled = upper + sparse.triu(upper, 1).T
        factors = splu(sparse.csc_array(scaled + threshold * sparse.eye_array(size)))
        count = 1
        while True:
            count = min(4 * count, size)
            basis = np.random.default_rng(0).standard_normal((size, count))
            for _ in range(_INVERSE_ITERATIONS):
                basis = np.linalg.qr(factors.solve(basis))[0]
            values, vectors = np.linalg.eigh(basis.T @ (scaled @ basis))
            null = np.abs(values) <= threshold
            if count == size or not null.all():
                return np.asarray(scale[:, None] * (basis @ vectors[:, null]))

    def solve(self, right: Array) -> Array:
        """H⁻¹·right, shape (problems, size)."""
        x, core = right.copy(), self.pattern.core
        for step, lower in zip(self.pattern.rounds, self._lower, strict=True):
            step.to_end.add(x, -lower * x[:, step.owners])
        scaled = x / self.pivots
        if len(core):
            scaled[:, core] = _solve_factored(self._root, x[:, core])
        return self._back(scaled, slice(None))

    def solve_Lt(self, white: Array, problems: Index) -> Array:
        """Vectors of covariance H⁻¹ from ones of covariance 1, shape (..., problems, size). There must be no core."""
        return self._back(white / np.sqrt(self.pivots[problems]), problems)

    def _back(self, x: Array, problems: Index | slice) -> Array:
        for step, lower in zip(self.pattern.rounds[::-1], self._lower[::-1], strict=True):
            step.to_owner.add(x, -lower[problems] * x[..., step.ends])
        return x

    def inverse(self) -> Array:
        """The entries of H⁻¹ that lie in the pattern, by Takahashi's recurrence."""
        pattern = self.pattern
        entries = np.zeros((len(self.pivots), pattern.entries))
        entries[:, : pattern.size] = 1 / self.pivots
        if len(pattern.core):
            rows, columns, places = pattern.dense
            entries[:, places] = _invert_factored(self._root)[:, rows, columns]
        for step, lower in zip(pattern.rounds[::-1], self._lower[::-1], strict=True):
            between, links = entries[:, step.between], np.zeros(lower.shape)
            step.to_first.add(links, -between * lower[:, step.second])
            step.to_second.add(links, -between * (step.first != step.second) * lower[:, step.first])
            entries[:, step.entries] = links
            step.to_owner.add(entries, -links * lower)
        return entries


def _cholesky(dense: Array) -> tuple[Array, Mask]:
    """Lower factors, and which matrices needed a shift. One bad matrix makes NumPy raise for the whole stack."""
    dense = np.where(np.isfinite(dense), dense, 0.0)
    with suppress(np.linalg.LinAlgError):
        return np.asarray(np.linalg.cholesky(dense), dtype=float), np.zeros((len(dense), 1), dtype=bool)
    if len(dense) > 1:
        roots, modified = zip(*map(_cholesky, np.array_split(dense, 2)), strict=True)
        return np.concatenate(roots), np.concatenate(modified)
    values, vectors = np.linalg.eigh(dense)
    values = np.maximum(np.abs(values), np.maximum(1.0, 1e-10 * np.abs(values).max()))
    root = np.linalg.cholesky((vectors * values[:, None]) @ vectors.swapaxes(1, 2))
    return np.asarray(root, dtype=float), np.ones((1, 1), dtype=bool)


def _solve_factored(roots: Array, right: Array) -> Array:
    from scipy.linalg.lapack import dpotrs

    return np.array([dpotrs(root.T, vector)[0] for root, vector in zip(roots, right, strict=True)])


def _invert_factored(roots: Array) -> Array:
    """The upper triangles of the inverses."""
    from scipy.linalg.lapack import dpotri

    return np.array([dpotri(root.T)[0] for root in roots])
