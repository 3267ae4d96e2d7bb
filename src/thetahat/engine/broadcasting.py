"""Many points of an untraced function in one call, where NumPy's broadcasting happens to give the right values.

A function that merely starts with `np.asarray`, or calls `scipy.stats`, cannot be traced, but it takes a column of
values for each number that it expects. One that sums, sorts or branches does not, and may not raise either. So every
batch is checked against single calls, and only a search for start values relies on it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from thetahat.numerics.arrays import Array

#: A smaller batch does not repay its check.
_LEAST_BATCH = 4
#: Batches are checked at all their points until this many have agreed, and then at one each.
_FULLY_CHECKED = 50
#: Values that differ by less than this share of their largest differ by rounding.
_ROUNDING = 1e-10


class BroadcastCaller:
    """Evaluates a function at many points. `single` calls it at one, and gives None if it raises."""

    def __init__(
        self, function: Callable[..., object], by_row: Sequence[bool], single: Callable[[Sequence[Array]], Array | None]
    ) -> None:
        self._function, self._by_row, self._single = function, by_row, single
        self._broadcasts = True
        self._agreed = 0

    def values(self, grids: Sequence[Array]) -> Array:
        """Each argument has shape (points or 1, rows or 1). The result has shape (points, rows)."""
        count = max(map(len, grids))
        if not self._broadcasts or count < _LEAST_BATCH:
            return self._one_by_one(grids, range(count))
        together = self._together(grids)
        if together is not None:
            defined = np.asarray(np.isfinite(together).all(axis=1))
            checked = range(count) if self._agreed < _FULLY_CHECKED else [int(defined.argmax())]
            if _agree(together[checked], self._one_by_one(grids, checked)):
                self._agreed += int(defined[checked].sum())
                return together
        self._broadcasts = False
        return self._one_by_one(grids, range(count))

    def _together(self, grids: Sequence[Array]) -> Array | None:
        shape = max(map(len, grids)), max(grid.shape[1] for grid in grids)
        args = []
        for grid, by_row in zip(grids, self._by_row, strict=True):
            if len(grid) > 1:
                args.append(grid.copy())
            else:
                args.append(grid[0].copy() if by_row else grid[0, 0])
        try:
            result = np.asarray(self._function(*args))
        except Exception:  # a user's code may raise anything at a column in place of a number
            return None
        return result.astype(float) if result.shape == shape and result.dtype.kind in "biuf" else None

    def _one_by_one(self, grids: Sequence[Array], points: Sequence[int]) -> Array:
        found = np.empty((len(points), max(grid.shape[1] for grid in grids)))
        for row, point in zip(found, points, strict=True):
            values = self._single([grid[point % len(grid)] for grid in grids])
            row[:] = np.nan if values is None else values
        return found


def _agree(together: Array, single: Array) -> bool:
    finite = np.isfinite(single)
    if (finite != np.isfinite(together)).any():
        return False
    single, together = np.where(finite, single, 0.0), np.where(finite, together, 0.0)
    return bool((np.abs(together - single) <= _ROUNDING * np.abs(single).max(axis=1, keepdims=True)).all())
