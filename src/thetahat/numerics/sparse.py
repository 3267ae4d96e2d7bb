"""Curvature that is sparse with a dense border: a batch of symmetric matrices with one pattern, as L·D·Lᵀ.

Each round eliminates a set of variables of low degree that share no entry, so it is a few array operations for the
whole batch. Nested groups go in one round a level. What crossed groups and shared parameters leave is the dense
border, or core, which goes to LAPACK. scipy's sparse LU takes no batch, and gives no entries of the inverse.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.border_links import BorderLinks, border_links
from thetahat.numerics.curvature import Curvature, singular_below
from thetahat.numerics.dense_core import DenseCore

MOST_CROSSED = 5_000
_MOST_UPDATES = 60_000_000
#: One indexed update costs as much as this many dense operations.
_SPARSE_COST = 200
#: Variables are a dense border from the start if elimination would join at least this share of their pairs.
_DENSE_SHARE = 0.1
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
    #: The links that end in the border.
    to_border: Index
    #: By pair of links with one owner, unless both end in the border: the two links, and the entry between their ends.
    first: Index
    second: Index
    between: Index
    to_owner: Scatter
    to_end: Scatter
    to_first: Scatter
    to_second: Scatter
    to_between: Scatter


class Pattern:
    """The diagonal, the entries (i, j), and those that elimination fills in. Entry k < size is the diagonal's k.

    `last` marks variables to leave to the core if the others tie them closely together, as crossed groups do. They
    are then the `border`, within which nothing counts as filled in.
    """

    def __init__(self, size: int, i: Index, j: Index, last: Mask | None = None) -> None:
        self.size = size
        edges = _distinct(self._keys(i, j)[i != j])
        self.border = last if last is not None and self._is_dense(edges, last) else np.zeros(size, dtype=bool)
        left, found, steps = np.ones(size, dtype=bool), [edges], []
        shuffled = np.random.default_rng(0).permutation(size) if len(edges) else np.arange(size)
        while len(edges) and (step := self._choose(edges, left, shuffled)):
            chosen, owners, ends, first, second = step
            steps.append(step)
            left = left & ~chosen
            found.append(_distinct(self._keys(ends[first], ends[second])[first != second]))
            edges = _distinct(np.concatenate([edges[left[edges // size] & left[edges % size]], found[-1]]))
        self._edges = _distinct(np.concatenate(found))
        self.entries = size + len(self._edges)
        #: The row and the column of each entry, in the upper triangle.
        self.row = np.concatenate([np.arange(size), self._edges // size])
        self.column = np.concatenate([np.arange(size), self._edges % size])
        self.rounds = []
        for chosen, owners, ends, first, second in steps:
            between = self.place(ends[first], ends[second])
            links = self.place(owners, ends), owners, ends, np.flatnonzero(self.border[ends])
            scatters = map(Scatter, (owners, ends, first, second, between))
            self.rounds.append(_Round(np.flatnonzero(chosen), *links, first, second, between, *scatters))
        self.outside: Mask = ~self.border
        self.outside[edges // size] = self.outside[edges % size] = False
        #: The variables that are left joined, and among them the rows, columns and places of the entries.
        self.core = np.flatnonzero(~self.outside)
        own = np.arange(len(self.core))
        rows, columns = (np.concatenate([own, np.searchsorted(self.core, end)]) for end in divmod(edges, size))
        self.dense = rows, columns, self.place(self.core[rows], self.core[columns])

    def _is_dense(self, edges: Index, last: Mask) -> bool:
        """Whether the other variables join many of the pairs of `last`, and some of them more than two."""
        count = int(np.count_nonzero(last))
        low, high = divmod(edges, self.size)
        others, ends = np.where(last[high], [low, high], [high, low])[:, last[low] != last[high]]
        degrees = np.bincount(others)
        if count > MOST_CROSSED or degrees.max(initial=0) <= 2 or degrees @ degrees > 2 * _MOST_UPDATES:
            return False
        from scipy.sparse import csr_array

        links = csr_array((np.ones(len(ends), dtype=bool), (others, ends)), shape=(self.size, self.size))
        return bool((links.T @ links).nnz >= _DENSE_SHARE * count**2)

    @cached_property
    def border_links(self) -> BorderLinks | None:
        """Those of all the rounds in turn, with their ends as places in the core."""
        if not any(len(step.to_border) for step in self.rounds):
            return None
        owners = np.concatenate([step.owners[step.to_border] for step in self.rounds])
        ends = np.concatenate([step.ends[step.to_border] for step in self.rounds])
        return border_links(owners, np.searchsorted(self.core, ends), len(self.core))

    @property
    def room(self) -> int:
        """About how many numbers the largest array in the factorisation of one matrix holds."""
        updates = max((len(step.first) for step in self.rounds), default=0)
        return max(self.entries, updates, len(self.core) ** 2, self.border_links.room if self.border_links else 0)

    def _keys(self, i: Index, j: Index) -> Index:
        return np.asarray(np.minimum(i, j) * self.size + np.maximum(i, j))

    def place(self, i: Index, j: Index) -> Index:
        """Where the entries (i, j) are kept."""
        return np.where(i == j, i, self.size + np.searchsorted(self._edges, self._keys(i, j)))

    def _choose(self, edges: Index, left: Mask, shuffled: Index) -> tuple[Mask, Index, Index, Index, Index] | None:
        """The next round, or None if the rest is better done densely."""
        low, high = divmod(edges, self.size)
        degree = np.bincount(low, minlength=self.size) + np.bincount(high, minlength=self.size)
        rank = (degree + self.size * self.border) * self.size + shuffled
        chosen = left & (degree > 0) & ~self.border
        joined = int(np.count_nonzero(chosen | self.border))
        chosen[np.where(rank[low] > rank[high], low, high)] = False
        if not chosen.any():
            return None
        to_border = np.bincount(low, self.border[high], self.size) + np.bincount(high, self.border[low], self.size)
        updates = int((degree * (degree + 1) - to_border * (to_border + 1))[chosen].sum()) // 2
        saved = joined**3 - (joined - int(np.count_nonzero(chosen))) ** 3
        if degree[chosen].max() > 2 and (_SPARSE_COST * updates > saved or updates > _MOST_UPDATES):
            if joined > MOST_CROSSED:
                raise ModelError(
                    f"The crossed latents tie {joined:,} levels together, and the limit is {MOST_CROSSED:,}. "
                    "Pool the levels of the smaller factors, or fit a part of the data."
                )
            return None
        return chosen, *links_of(chosen, low, high, self.border)


def _distinct(keys: Index) -> Index:
    """np.unique, by a sort, which is many times quicker than its hash table."""
    ordered = np.sort(keys)
    return np.asarray(ordered[np.diff(ordered, prepend=-1) != 0])


def links_of(chosen: Mask, low: Index, high: Index, border: Mask | None = None) -> tuple[Index, Index, Index, Index]:
    """For the edges at chosen variables: their owners and ends, both rising, and all pairs of them with one owner.

    An owner's links to the `border` come after its others, and make no pairs with each other.
    """
    touched = chosen[low] | chosen[high]
    owners, ends = np.where(chosen[low], [low, high], [high, low])[:, touched]
    is_last = np.zeros(len(ends), dtype=bool) if border is None else border[ends]
    order = np.argsort(2 * owners + is_last, kind="stable")
    owners, ends = owners[order], ends[order]
    partners = np.where(is_last[order], 0, np.searchsorted(owners, owners, side="right") - np.arange(len(owners)))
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
        self._last_traces: tuple[Array, Array, Array] | None = None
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
            by_round = [entries[:, None, step.entries] for step in pattern.rounds]
            self._core = DenseCore(self._on_core(entries[:, None], by_round)[:, 0])
            self.modified_pivots[:, pattern.core] = self._core.modified
            self.pivots[:, pattern.core] = self._core.pivots

    def has_entries(self, entries: Array) -> bool:
        """Whether it is the factorisation of these matrices."""
        return np.array_equal(self._entries, entries)

    def _to_border(self, by_round: list[Array]) -> Array:
        """Of values on each round's links, those on the `border_links`."""
        rounds = zip(self.pattern.rounds, by_round, strict=True)
        return np.concatenate([values.take(step.to_border, axis=-1) for step, values in rounds], axis=-1)

    def _on_core(self, entries: Array, links: list[Array]) -> Array:
        """Entries (problems, matrices, entries) as matrices on the core, less L·linksᵀ on the border."""
        pattern = self.pattern
        rows, columns, places = pattern.dense
        if pattern.border_links:
            dense = pattern.border_links.outer(-self._to_border(self._lower), self._to_border(links))
        else:
            dense = np.zeros((*entries.shape[:2], len(pattern.core), len(pattern.core)))
        dense[..., rows, columns] += entries[..., places]
        dense[..., columns, rows] += entries[..., places] * (rows != columns)
        return dense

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
        return self.solve_each(right[:, None])[:, 0]

    def solve_each(self, rights: Array) -> Array:
        """The same for several vectors, shape (problems, vectors, size)."""
        x, core = rights.swapaxes(0, 1).copy(), self.pattern.core
        for step, lower in zip(self.pattern.rounds, self._lower, strict=True):
            step.to_end.add(x, -lower * x[..., step.owners])
        scaled = x / self.pivots
        if len(core):
            scaled[..., core] = self._core.solve(x[..., core].swapaxes(0, 1)).swapaxes(0, 1)
        return self._back(scaled, slice(None)).swapaxes(0, 1)

    def solve_Lt(self, white: Array, problems: Index) -> Array:
        """Vectors of covariance H⁻¹ from ones of covariance 1, shape (..., problems, size). There must be no core."""
        return self._back(white / np.sqrt(self.pivots[problems]), problems)

    def _back(self, x: Array, problems: Index | slice) -> Array:
        for step, lower in zip(self.pattern.rounds[::-1], self._lower[::-1], strict=True):
            step.to_owner.add(x, -lower[problems] * x[..., step.ends])
        return x

    def inverse(self) -> Array:
        """The entries of H⁻¹ that lie in the pattern. They must not be changed."""
        return self._inverse

    @cached_property
    def _inverse(self) -> Array:
        """By Takahashi's recurrence."""
        pattern = self.pattern
        entries = np.zeros((len(self.pivots), pattern.entries))
        entries[:, : pattern.size] = 1 / self.pivots
        if len(pattern.core):
            rows, columns, places = pattern.dense
            entries[:, places] = self._core.inverse[:, rows, columns]
        lowers = [lower[:, None] for lower in self._lower]
        for step, lower, links in reversed(
            list(zip(pattern.rounds, lowers, self._through_border(lowers), strict=True))
        ):
            _add_through_pairs(links, step, entries, lower)
            entries[:, step.entries] = -links[:, 0]
            step.to_owner.add(entries, (links * lower)[:, 0])
        return entries

    def _through_border(self, by_round: list[Array]) -> list[Array]:
        """For vectors on each owner's links: the part of H⁻¹ times them that lies within the border."""
        pattern = self.pattern
        products = [np.zeros(vectors.shape) for vectors in by_round]
        if pattern.border_links:
            whole = pattern.border_links.applied(self._core.inverse, self._to_border(by_round))
            cuts = np.cumsum([len(step.to_border) for step in pattern.rounds])[:-1]
            for step, product, part in zip(pattern.rounds, products, np.split(whole, cuts, axis=-1), strict=True):
                product[..., step.to_border] = part
        return products

    def trace_products(self, directions: Array, weights: Array) -> Array:
        """trace(W·H⁻¹·A·H⁻¹·B) for each pair of symmetric matrices A and B, shape (problems, directions, directions).

        It is minus the second derivative of log det H along them. `directions` has their entries, and shape (problems,
        directions, entries). W has the diagonal `weights`, which must be equal for variables that are joined.
        """
        last = self._last_traces
        if last is None or not (np.array_equal(last[0], directions) and np.array_equal(last[1], weights)):
            last = self._last_traces = directions, weights, self._trace_products(directions, weights)
        return last[2]

    def _trace_products(self, directions: Array, weights: Array) -> Array:
        """Each round takes A to L⁻¹·A·L⁻ᵀ, in which the pivots, the links and the rest have separate shares."""
        pattern, directions = self.pattern, directions.copy()
        halves, remainders = [], []
        for step, lower in zip(pattern.rounds, self._lower, strict=True):
            shift = lower[:, None] * directions[..., step.owners] / 2
            half = directions[..., step.entries] - shift
            update = half[..., step.first] * lower[:, None, step.second]
            update += half[..., step.second] * lower[:, None, step.first]
            step.to_between.add(directions, -update)
            halves.append(half)
            remainders.append(half - shift)
        relative = directions[..., : pattern.size] / self.pivots[:, None] * pattern.outside
        traces = (relative * weights[:, None]) @ relative.swapaxes(1, 2)
        for step, remainder, links in zip(pattern.rounds, remainders, self._through_border(remainders), strict=True):
            _add_through_pairs(links, step, self._inverse, remainder)
            traces += 2 * (remainder * (weights / self.pivots)[:, None, step.owners]) @ links.swapaxes(1, 2)
        if len(pattern.core):
            traces += self._core.trace_products(self._on_core(directions / 2, halves), weights[:, pattern.core])
        return np.asarray(traces)


def _add_through_pairs(products: Array, step: _Round, inverse: Array, vectors: Array) -> None:
    """For vectors on each owner's links: add the part of H⁻¹ times them that lies outside the border."""
    between = inverse[:, None, step.between]
    step.to_first.add(products, between * vectors[..., step.second])
    step.to_second.add(products, between * (step.first != step.second) * vectors[..., step.first])
