"""The triangular family's maximum likelihood. The mode is one of the values (Oliver 1972), and all are compared.

With the values scaled to [0, 1], the ends lie at the `margins` -s and 1 + t. Given those, cumulative sums give the
likelihood of every mode at once.
"""

import numpy as np

from thetahat.families.profiles import SortedSample
from thetahat.numerics.arrays import Array, Index

#: The margins on the first grid, from this share of 1/n up to the whole range.
_GRID_SIZE, _LEAST_MARGIN = 20, 0.1
#: The grid's own error is below this, in log-likelihood, so any mode that it puts so close to the best may win.
_GRID_ERROR = 10.0
#: The modes whose margins are solved for in one round, and the most rounds.
_CANDIDATES, _MOST_ROUNDS = 6, 10
#: Newton's method ends with a step this short in the margins' logarithms.
_LAST_STEP, _MOST_STEPS = 1e-4, 50
#: The margin beside a mode that is the least or the greatest value. At 0 the density would have no derivatives. This
#: is about what a barrier continuation leaves, so that those of a profile can start from it.
_NO_MARGIN = 2e-7
#: The share of that margin by which such a mode clears the value, whose derivatives are then those of the long side.
_MODE_CLEARANCE = 2e-5


def triangular_maximum(sample: SortedSample) -> tuple[float, float, float]:
    """Low, mode and high."""
    first, last = sample.y[0], sample.y[-1]
    width = last - first
    sides = (
        _Side((sample.y - first) / width, sample.shares),
        _Side((last - sample.y[::-1]) / width, sample.shares[::-1]),
    )
    modes, margins = _best_on_grid(sides, sample.n)
    heights = np.full(len(sample.y), -np.inf)  # a lower bound on each mode's profile, and the margins that reach it
    best_margins = np.empty((2, len(sample.y)))
    is_solved = np.zeros(len(sample.y), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        s, t = margins = _solved_margins(sides, modes, margins)
        is_solved[modes] = True
        found = sides[0].log_heights(s) + sides[1].log_heights(t)[:, ::-1] - np.log1p(s + t)[:, None]
        is_higher = found.max(axis=0) > heights
        best_margins[:, is_higher] = margins[:, found.argmax(axis=0)[is_higher]]
        heights = np.maximum(heights, found.max(axis=0))
        leaders = np.argsort(-heights)[:_CANDIDATES]
        if is_solved[leaders[: _CANDIDATES // 2]].all():
            break
        modes = leaders[~is_solved[leaders]]
        margins = best_margins[:, modes]
    at = heights.argmax()
    s, t = best_margins[:, at] * width
    mode = sample.y[at] + _MODE_CLEARANCE * (-s if at == 0 else t if at == len(heights) - 1 else 0.0)
    return min(first - s, np.nextafter(first, -np.inf)), mode, max(last + t, np.nextafter(last, np.inf))


class _Side:
    """The values as distances from one end of their range, rising."""

    def __init__(self, distances: Array, shares: Array) -> None:
        self.distances, self.shares, self.reached = distances, shares, shares.cumsum()

    def log_heights(self, margins: Array) -> Array:
        """By margin and mode: the sum, over the values on this side, of their log density over that of the mode."""
        logs = np.log(self.distances + margins[:, None])
        return np.asarray((self.shares * logs).cumsum(axis=1) - self.reached * logs)

    def slopes(self, margins: Array, modes: Index) -> tuple[Array, Array]:
        """Its first two derivatives by the margin, for one margin and mode each."""
        count = modes.max() + 1
        inverses = 1 / (self.distances[:count] + margins[:, None])
        own = inverses[np.arange(len(modes)), modes, None]
        excess = np.maximum(inverses - own, 0.0)
        return excess @ self.shares[:count], -(excess * (inverses + own)) @ self.shares[:count]


def _best_on_grid(sides: tuple[_Side, _Side], n: float) -> tuple[Index, Array]:
    """Some modes from across those that may win, with their margins."""
    grid = np.geomspace(_LEAST_MARGIN / n, 1.0, _GRID_SIZE)
    left, right = sides[0].log_heights(grid).T, sides[1].log_heights(grid).T[::-1]
    log_widths = np.log1p(grid + grid[:, None])
    t_at = np.zeros(len(left), dtype=np.intp)
    for _ in range(2):  # the margins hardly depend on each other
        s_at = (left - log_widths[t_at]).argmax(axis=1)
        t_at = (right - log_widths[s_at]).argmax(axis=1)
    each = np.arange(len(left))
    heights = n * (left[each, s_at] + right[each, t_at] - log_widths[s_at, t_at])
    near = np.flatnonzero(heights > heights.max() - _GRID_ERROR)
    modes = np.array([part[heights[part].argmax()] for part in np.array_split(near, min(len(near), _CANDIDATES))])
    return modes, grid[np.array([s_at[modes], t_at[modes]])]


def _solved_margins(sides: tuple[_Side, _Side], modes: Index, margins: Array) -> Array:
    """At the maximum, each side's slope times the width is 1. In logarithms, that is nearly linear in the margins."""
    own_modes = np.array([modes, len(sides[0].distances) - 1 - modes])
    is_empty = own_modes == 0
    margins = np.where(is_empty, _NO_MARGIN, margins)
    for _ in range(_MOST_STEPS):
        slope, bend = np.swapaxes(
            [side.slopes(*own) for side, *own in zip(sides, margins, own_modes, strict=True)], 0, 1
        )
        width = 1 + margins.sum(axis=0)
        error = np.where(is_empty, 0.0, np.log(slope * width))
        diagonal = np.where(is_empty, -1.0, margins * (bend / slope + 1 / width))
        across = np.where(is_empty, 0.0, margins[::-1] / width)
        step = (across * error[::-1] - diagonal[::-1] * error) / (diagonal.prod(axis=0) - across.prod(axis=0))
        margins = margins * np.exp(step.clip(-2, 2))
        if not np.abs(step).max() > _LAST_STEP:
            break
    return margins
