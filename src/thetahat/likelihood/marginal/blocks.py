"""The rows, cut into blocks that share no latent, and the blocks gathered into batches of a convenient size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import PARAMETER, ZERO, Expr, unknowns
from thetahat.engine.program import Evaluator, program
from thetahat.engine.rows import Rows
from thetahat.errors import DataError
from thetahat.likelihood.marginal.integrand import Integrand, codes_in
from thetahat.likelihood.marginal.layout import LATENT_VECTOR, N_LEVELS, entry_column
from thetahat.likelihood.simulation import MAX_ROWS
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.numerics.sparse import Pattern, Scatter
from thetahat.tables.units import COPIES

#: Rows from which a kernel repays its cost, since each Newton step passes over them several times.
_WORTH_COMPILING = 4_000
#: Columns of a batch: each row's block; and where the integrand jumps, the row's own number and the number of rows.
BLOCK, ROW_NUMBER, N_ROWS = "#block", "#row", "#rows"


class LevelBlocks:
    """Which latent each row uses, and which block it is in. The level index numbers the levels of all the latents."""

    def __init__(self, integrand: Integrand, rows: Rows) -> None:
        self.integrand = integrand
        self.rows = integrand.with_lookups(_with_own_levels(integrand, rows))
        effects = integrand.effects
        codes = np.array([codes_in(effect.leaf.args[0], self.rows) for effect in effects])
        self.level_index = np.empty_like(codes)
        #: Name -> its first level, and the code of each of its levels.
        self.levels: dict[str, tuple[int, Index]] = {}
        count = 0
        for name in dict.fromkeys(effect.name for effect in effects):
            own = [effect.name == name for effect in effects]
            present = np.bincount(codes[own].ravel()) > 0
            self.level_index[own] = count + np.cumsum(present)[codes[own]] - 1
            self.levels[name] = count, np.flatnonzero(present)
            count += len(self.levels[name][1])
        self.block_of_level = _components(self.level_index, count)
        self.block_of_row = self.block_of_level[self.level_index[0]]
        self.blocks = int(self.block_of_level.max()) + 1
        #: The most levels in any block.
        self.width = int(np.bincount(self.block_of_level).max())

    def batches(self, height: int) -> list[BlockBatch]:
        """Whole blocks, in batches of about `height` rows."""
        if not self.integrand.rowwise:  # a Python function sees all the rows, in their order
            return [BlockBatch(self, np.arange(self.rows.size))]
        order = np.argsort(self.block_of_row, kind="stable")
        starts = np.searchsorted(self.block_of_row[order], np.arange(self.blocks))
        cuts = starts[np.flatnonzero(np.diff(starts // height)) + 1]
        return [BlockBatch(self, chosen) for chosen in np.split(order, cuts)]


def _with_own_levels(integrand: Integrand, rows: Rows) -> Rows:
    """A row of weight 3 stands for three rows, and each of them has a `u[row]` of its own."""
    own = [effect.leaf.args[0].name for effect in integrand.effects if effect.per_row]
    if not own or rows.weights is None or (rows.weights <= 1).all():
        return rows
    if len(own) == len(integrand.effects):
        copies = np.maximum(rows.weights, 1) * rows.columns.get(COPIES, 1.0)
        return Rows(rows.size, {**rows.columns, COPIES: copies}, (rows.weights > 0).astype(float))
    repeats = np.maximum(rows.weights, 1)
    if repeats.sum() > MAX_ROWS:
        raise DataError(
            f"With a latent per row inside groups, the weights stand for {repeats.sum():,.0f} rows, and the limit is "
            f"{MAX_ROWS:,}. Use a family that has the extra scatter built in, such as negative_binomial."
        )
    again = np.repeat(np.arange(rows.size), repeats.astype(np.intp) - 1)
    longer = rows.take(np.concatenate([np.arange(rows.size), again]))
    codes = rows.columns[own[0]]
    fresh = {own[0]: np.concatenate([codes, np.nanmax(codes) + 1 + np.arange(len(again))])}
    return Rows(longer.size, {**longer.columns, **fresh}, np.minimum(longer.frequencies, 1.0))


def _components(level_index: Index, count: int) -> Index:
    """The block of each level."""
    shifted = level_index - level_index.min(axis=1, keepdims=True)
    if (shifted == shifted[0]).all() and count == len(level_index) * (shifted.max() + 1):  # all go by one column
        return np.arange(count) % (count // len(level_index))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = np.tile(level_index[0], len(level_index)), level_index.ravel()
    graph = coo_array((np.ones(level_index.size, dtype=bool), ends), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)


class BlockBatch:
    """Some whole blocks. `block_ids`, `level_ids` and `row_ids` are the LevelBlocks's numbers for what it holds."""

    def __init__(self, grouping: LevelBlocks, chosen: Index) -> None:
        self.integrand = grouping.integrand
        self.row_ids = chosen
        self.block_ids, block = _renumbered(grouping.block_of_row[chosen])
        #: Each random-effect term's level on each row.
        self.level_ids, self.level_index = _renumbered(grouping.level_index[:, chosen])
        self.blocks, self.n_levels = len(self.block_ids), len(self.level_ids)
        self.block_of_level = np.searchsorted(self.block_ids, grouping.block_of_level[self.level_ids])
        self._to_block = Scatter(self.block_of_level)
        #: The table's rows with their blocks. Unlike `terms`, this needs no sparsity pattern.
        self.table = BlockTerm(self, ZERO, _with_positions(grouping.rows.take(chosen), {BLOCK: block}))
        self._first = np.full(self.blocks, len(chosen))
        np.minimum.at(self._first, block, np.arange(len(chosen)))
        columns = self.table.rows.columns
        self._copies = columns[COPIES][..., self._first] if COPIES in columns else np.ones(self.blocks)

        #: By level: 1 if z is standard normal, and 0 if its density is among the terms.
        self.normal = np.ones(self.n_levels)
        self._densities = []
        for effect, levels in zip(self.integrand.effects, self.level_index, strict=True):
            if effect.density is None:
                continue
            present, first_row = np.unique(levels, return_index=True)
            first_row = first_row[self.normal[present] == 1]  # another term may have reached the same levels
            if len(first_row):
                self.normal[present] = 0
                self._densities.append((effect.density, first_row))

    @cached_property
    def pattern(self) -> Pattern:
        """Of the curvature in the standard variables."""
        first, second = (self.level_index[terms].ravel() for terms in np.triu_indices(len(self.level_index), 1))
        return Pattern(self.n_levels, first, second, self._outside_largest_factor())

    @cached_property
    def terms(self) -> list[BlockTerm]:
        """The table's rows, and then one row a level for each latent whose z is not standard normal."""
        size, level_index = len(self.row_ids), self.level_index
        positions = {N_LEVELS: np.full(size, self.n_levels)}
        positions |= {entry_column(a, a): levels for a, levels in enumerate(level_index)}
        for a, b in combinations(range(len(level_index)), 2):
            positions[entry_column(a, b)] = self.pattern.place(level_index[a], level_index[b])
        if self.integrand.jumps:
            positions |= {ROW_NUMBER: np.arange(size), N_ROWS: np.full(size, size)}
        rows = _with_positions(self.table.rows, positions)
        densities = (BlockTerm(self, density, _unweighted(rows, chosen)) for density, chosen in self._densities)
        return [BlockTerm(self, self.integrand.formula, rows), *densities]

    def _outside_largest_factor(self) -> Mask:
        """All the levels but those of the index that reaches the most, whose own curvature is block diagonal."""
        reached: dict[Expr, Mask] = {}
        for effect, levels in zip(self.integrand.effects, self.level_index, strict=True):
            reached.setdefault(effect.leaf.args[0], np.zeros(self.n_levels, dtype=bool))[levels] = True
        return ~max(reached.values(), key=np.count_nonzero)

    @cached_property
    def first_rows(self) -> BlockTerm:
        """One row for each block."""
        return BlockTerm(self, ZERO, _unweighted(self.terms[0].rows, self._first))

    @cached_property
    def axis(self) -> Index:
        """Each level's place within its block."""
        return places_within(self.block_of_level)

    @property
    def room(self) -> int:
        """About how many numbers the largest array of one problem holds."""
        effects = len(self.integrand.effects)
        by_row = self.terms[0].rows.size * (effects + 1) * (effects + 2) // 2
        return max(by_row, self.pattern.room, self.blocks * self.integrand.size)

    def total(self, scores: Array, dataset_index: Index) -> Array:
        """The sum of (problems, coordinates, blocks) over the blocks, each as often as it counts."""
        copies = self.copies(dataset_index)[:, None]
        return np.asarray(np.where(copies > 0, scores * copies, 0.0).sum(axis=2))

    def copies(self, dataset_index: Index) -> Array:
        """How often each block counts, shape (problems, blocks)."""
        if self._copies.ndim == 2:
            return self._copies[dataset_index]
        return np.broadcast_to(self._copies, (len(dataset_index), self.blocks))

    def by_block(self, by_level: Array) -> Array:
        """Sums over each block's levels, along the last axis."""
        totals = np.zeros((*by_level.shape[:-1], self.blocks))
        self._to_block.add(totals, by_level)
        return totals


def _renumbered(codes: Index) -> tuple[Index, Index]:
    """The codes that occur, and each one's place among them."""
    shifted = codes - codes.min()
    present = np.bincount(shifted.ravel()) > 0
    return codes.min() + np.flatnonzero(present), (np.cumsum(present) - 1)[shifted]


def places_within(block: Index) -> Index:
    """Each item's place among those of its block."""
    order = np.argsort(block, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(block[order], block[order])
    return places


def _with_positions(rows: Rows, positions: Mapping[str, Index]) -> Rows:
    columns = {name: values.astype(float) for name, values in positions.items()}
    return Rows(rows.size, {**rows.columns, **columns}, rows.weights)


def _unweighted(rows: Rows, chosen: Index) -> Rows:
    return Rows(len(chosen), rows.take(chosen).columns)


class BlockTerm:
    """A log density, and rows of a batch over which to sum it. `inputs` come from `LatentLayout.pack`."""

    def __init__(self, batch: BlockBatch, formula: Expr, rows: Rows) -> None:
        self.integrand = batch.integrand
        self.blocks = batch.blocks
        self.formula = formula
        self.rows = rows
        self.block = rows.columns[BLOCK].astype(np.intp)
        self.evaluator: Evaluator = "kernel" if rows.size > _WORTH_COMPILING else "auto"
        self._scatters: dict[object, Scatter] = {}

    def scatter(self, name: str) -> Scatter:
        """Sums by one of the columns of positions."""
        if name not in self._scatters:
            self._scatters[name] = Scatter(self.rows.columns[name].astype(np.intp))
        return self._scatters[name]

    @cached_property
    def cells(self) -> tuple[Index, Index]:
        """A cell is the rows that have all their levels in common. Each row's cell, and one row of each cell."""
        cell = np.zeros(self.rows.size, dtype=np.intp)
        for effect in self.integrand.effects:
            keys = self.rows.columns[effect.level_column].astype(np.intp) * self.rows.size + cell
            _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        return cell, first

    def add_curvature(self, entries: Array, a: int, b: int, by_row: Array) -> None:
        """Add a second derivative by the z of two random-effect terms to the entries of the sparse curvature."""
        effects, columns = self.integrand.effects, self.rows.columns
        if a != b and effects[a].name == effects[b].name:
            # Where both terms are at one level, their mixed derivative falls on the diagonal twice.
            by_row = by_row * (1 + (columns[entry_column(a, b)] < columns[N_LEVELS]))
        self.scatter(entry_column(a, b)).add(entries, by_row)

    def values(
        self,
        exprs: Sequence[Expr],
        inputs: Array,
        dataset_index: Index,
        evaluator: Evaluator = "auto",
        layout: Mapping[str, int] | None = None,
    ) -> Array:
        """By row and weighted, shape (expressions, problems, rows)."""
        evaluator = self.evaluator if evaluator == "auto" else evaluator
        dataset_index = self.own_index(dataset_index)
        values = program(exprs, layout or self.integrand.layout, evaluator).values(inputs, self.rows, dataset_index)
        if self.rows.weights is None:
            return values
        weights = self.rows.counts(dataset_index)
        return np.where(weights == 0, 0.0, values * weights)

    def for_problems(self, dataset_index: Index, columns: Mapping[str, Array]) -> Rows:
        """The rows with a data set for each problem, and further columns of shape (problems, rows)."""
        own = self.own_index(dataset_index)

        def chosen(values: Array) -> Array:
            return values[own] if values.ndim == 2 else values

        given = {name: chosen(values) for name, values in self.rows.columns.items()}
        weights = None if self.rows.weights is None else chosen(self.rows.weights)
        return Rows(self.rows.size, {**given, **columns}, weights)

    def own_index(self, dataset_index: Index) -> Index:
        """The data set of these rows that each problem runs on."""
        return dataset_index if self.rows.n_datasets > 1 else np.zeros_like(dataset_index)

    def totals(
        self, exprs: Sequence[Expr], inputs: Array, dataset_index: Index, evaluator: Evaluator = "auto"
    ) -> Array:
        """By block, shape (expressions, problems, blocks)."""
        totals = np.zeros((len(exprs), len(inputs), self.blocks))
        for some in chunks(len(inputs), len(exprs) * self.rows.size):
            self.scatter(BLOCK).add(totals[:, some], self.values(exprs, inputs[some], dataset_index[some], evaluator))
        return totals

    def scores(self, expr: Expr, inputs: Array, dataset_index: Index, evaluator: Evaluator = "auto") -> Array:
        """The gradient in the coordinates of each block's total, shape (problems, coordinates, blocks)."""
        leaves, slopes = coordinate_slopes(expr)
        totals = np.zeros((len(inputs), self.integrand.size, self.blocks))
        for some in chunks(len(inputs), len(slopes) * self.rows.size) if slopes else ():
            self.add_scores(totals[some], leaves, self.values(slopes, inputs[some], dataset_index[some], evaluator))
        return totals

    def add_scores(self, totals: Array, leaves: Sequence[Expr], by_row: Array) -> None:
        """Add the derivatives by some leaves to contiguous totals of shape (problems, coordinates, blocks)."""
        for leaf, slope in zip(leaves, by_row, strict=True):
            self._by_coordinate(leaf).add(totals.reshape(len(totals), -1), slope)

    def _by_coordinate(self, leaf: Expr) -> Scatter:
        """Sums by block and by the coordinate that the leaf is on each row."""
        if leaf not in self._scatters:
            element = 0 if leaf.op is PARAMETER else codes_in(leaf.args[0], self.rows)
            position = self.integrand.layout[leaf.name] + element
            self._scatters[leaf] = Scatter(position * self.blocks + self.block)
        return self._scatters[leaf]

    def curvature(self, expr: Expr, inputs: Array, dataset_index: Index, squared: bool = False) -> Array:
        """Minus the Hessian in the coordinates of the sum over all rows; or the sum of the squared scores."""
        assemble = assembler(expr, self.integrand.layout, expr if squared else None, self.integrand.names)
        return assemble(inputs, self.rows, self.own_index(dataset_index), self.integrand.size)[2]


@lru_cache(maxsize=256)
def coordinate_slopes(expr: Expr) -> tuple[list[Expr], list[Expr]]:
    """The leaves that are coordinates, and the derivatives by them."""
    leaves = [leaf for leaf in unknowns([expr]) if leaf.name != LATENT_VECTOR]
    return leaves, gradient(expr, leaves)
