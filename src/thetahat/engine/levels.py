"""Which coordinates of a sum over rows belong to one level each, so that its Hessian is block diagonal in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.engine.graph import Expr, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.numerics.arrays import Index
from thetahat.numerics.bordered import BlockLayout

#: With fewer coordinates in the blocks, LAPACK is as quick on the whole matrix.
MANY_LEVELS = 200
#: The border may hold this many times the coordinates of the blocks. Eliminating fewer would save little.
_WIDEST_BORDER = 3
#: The most coordinates in a block.
_WIDEST_BLOCK = 12


def leaf_positions(leaf: Expr, layout: Mapping[str, int], rows: Rows) -> Index:
    """The coordinate that a leaf reads: shape (), (rows,) or (data sets, rows)."""
    return np.asarray(layout[leaf.name] + (data_values(leaf.args[0], rows).astype(np.intp) if leaf.args else 0))


def find_blocks(sums: Sequence[tuple[Expr, Rows]], layout: Mapping[str, int], size: int) -> BlockLayout | None:
    """The layout of the Hessian of some formulas, each summed over its rows. None if it is better left dense.

    The leaf with the most levels in the first formula makes the blocks. Any leaf that mostly follows it joins them.
    """
    if size < MANY_LEVELS:
        return None
    if needs_all_rows(formula for formula, _ in sums):
        return None
    read = [[leaf_positions(leaf, layout, rows) for leaf in unknowns([formula])] for formula, rows in sums]
    indexed = [positions.ravel() for positions in np.broadcast_arrays(*(at for at in read[0] if at.ndim))]
    if not indexed:
        return None
    indexed.sort(key=lambda positions: -np.count_nonzero(np.bincount(positions)))
    levels = np.flatnonzero(np.bincount(indexed[0]))
    block_of = np.full(size, -1)
    block_of[levels] = np.arange(len(levels))
    columns = [levels]
    for positions in indexed[1:]:
        column = _followers(positions, block_of[indexed[0]], len(levels), block_of)
        if len(columns) < _WIDEST_BLOCK and 2 * np.count_nonzero(column >= 0) > len(levels):
            block_of[column[column >= 0]] = np.flatnonzero(column >= 0)
            columns.append(column)
    for leaves in read:
        _separate(block_of, leaves)
    slots = np.column_stack(columns)
    found = BlockLayout(size, np.where(block_of[slots] >= 0, slots, -1))
    in_blocks = size - len(found.border)
    return found if in_blocks >= max(MANY_LEVELS, len(found.border) / _WIDEST_BORDER) else None


def _followers(positions: Index, blocks: Index, count: int, block_of: Index) -> Index:
    """For each block: a coordinate among `positions` that is in no block yet and on no other block's rows, or -1."""
    owner = np.full(len(block_of), -1)
    owner[positions] = blocks
    owner[positions[owner[positions] != blocks]] = -1
    own = np.flatnonzero((owner >= 0) & (block_of < 0))
    column = np.full(count, -1)
    column[owner[own]] = own
    return column


def _separate(block_of: Index, leaves: Sequence[Index]) -> None:
    """Move coordinates to the border, in place, until no row of one formula reads two blocks."""
    block_of[[int(at) for at in leaves if not at.ndim]] = -1
    indexed = np.broadcast_arrays(*(at for at in leaves if at.ndim))
    if len(indexed) < 2:
        return
    of_row = block_of[indexed[0]]
    for positions in indexed[1:]:
        block = block_of[positions]
        of_row = np.where(of_row < 0, block, of_row)
        block_of[positions[block != of_row]] = -1


def blocks_of_rows(formula: Expr, rows: Rows, layout: Mapping[str, int], blocks: BlockLayout) -> Index:
    """The block that each row reads, or -1: shape (), (rows,) or (data sets, rows)."""
    found = np.array(-1)
    for leaf in unknowns([formula]):
        if leaf.by_row:
            found = np.maximum(found, blocks.cell[leaf_positions(leaf, layout, rows)] // blocks.slots.shape[1])
    return found
