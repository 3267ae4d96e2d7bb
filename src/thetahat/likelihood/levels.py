"""A sum over rows with many fixed levels. Its information is a bordered matrix, with a block for each level."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.engine.assembly import assembler, sum_by_position
from thetahat.engine.levels import blocks_of_rows, find_blocks
from thetahat.engine.rows import Rows
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.terms import TermSum
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.bordered import BlockLayout, Symmetric, require_dense
from thetahat.numerics.chunks import chunks


@dataclass(frozen=True, eq=False)
class LevelSum(RowSum):
    """It is a `RowSum` in all but the form of its matrices, and can give each level's share of its value."""

    @cached_property
    def blocks(self) -> BlockLayout | None:
        sums = [(term.guarded, term.rows) for term in self.terms]
        return find_blocks(sums, self.transform.layout, self.transform.size)

    @cached_property
    def _sum(self) -> TermSum:
        return TermSum(self.terms, self.transform, blocks=self.blocks)

    def compact_derivatives(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Symmetric]:
        if self.blocks is None:
            return self.value_grad_hess(theta, dataset_index)
        return self._sum.compact_derivatives(theta, dataset_index)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        require_dense(self.transform.size, self.transform.size)
        return super().value_grad_hess(theta, dataset_index)

    def value_grad(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array]:
        return self.compact_derivatives(theta, dataset_index)[:2]

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        require_dense(self.transform.size, self.transform.size)
        return super().score_outer_product(theta, dataset_index)

    def compact_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Symmetric:
        if self.blocks is None:
            return self.score_outer_product(theta, dataset_index)
        formula, index = self.row_term.guarded, self.row_term.own_index(dataset_index, len(theta))
        total = assembler(formula, self.transform.layout, formula).bordered(theta, self.rows, index, self.blocks)[2]
        if not self.other_terms:
            return total
        with np.errstate(invalid="ignore"):
            return total + self._sum.with_terms(self.other_terms).compact_derivatives(theta, dataset_index)[2]

    def level_values(self, theta: Array, dataset_index: Index | None = None) -> Array:
        blocks = self.blocks
        if blocks is None:
            return super().level_values(theta, dataset_index)
        count, width = blocks.slots.shape
        totals = np.zeros((len(theta), 1 + count))  # the first column takes the rows that read no block
        for term, of_rows in zip(self.terms, self._blocks_of_rows, strict=True):
            if not of_rows.ndim:
                continue
            index = term.own_index(dataset_index, len(theta))
            for some in chunks(len(theta), term.rows.size):
                values = self.evaluate([term.guarded], theta[some], term.rows, index[some])[0]
                own = np.broadcast_to(of_rows[index[some]] if of_rows.ndim == 2 else of_rows, values.shape)
                with np.errstate(invalid="ignore"):
                    if term.rows.weights is not None:
                        counts = term.rows.counts(index[some])
                        values = np.where(counts > 0, counts * values, 0.0)
                    totals[some] += sum_by_position(1 + own, values, 1 + count)
        totals[:, 0] = np.nan
        return totals[:, 1 + blocks.cell // width]

    def values_when_moved(self, theta: Array, positions: Index, moved: Array) -> Array:
        """No row reads two blocks, so one pass over the rows serves for one move in every block."""
        if self.blocks is None:
            return super().values_when_moved(theta, positions, moved)
        block = self.blocks.cell[positions] // self.blocks.slots.shape[1]
        values = np.empty(len(positions))
        values[block < 0] = super().values_when_moved(theta, positions[block < 0], moved[block < 0])
        own = np.argsort(block, kind="stable")[np.count_nonzero(block < 0) :]
        if len(own):
            turn = 1 + np.arange(len(own)) - np.searchsorted(block[own], block[own])
            points = np.tile(theta, (1 + turn.max(), 1))
            points[turn, positions[own]] = moved[own]
            shares = self.level_values(points)
            with np.errstate(invalid="ignore"):
                values[own] = self.value(theta[None])[0] + (shares[turn, positions[own]] - shares[0, positions[own]])
        return values

    @cached_property
    def _blocks_of_rows(self) -> list[Index]:
        assert self.blocks is not None
        return [blocks_of_rows(term.guarded, term.rows, self.transform.layout, self.blocks) for term in self.terms]

    def subsample(self, size: int, rng: np.random.Generator) -> Rows:
        """All the rows. In a sample some levels would have only zeros, and would run off far from their maxima."""
        return self.rows
