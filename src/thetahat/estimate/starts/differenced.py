"""Gauss-Newton's equations for a curve with a Python function in it, by forward differences.

They take one call for each coordinate, where the engine's central differences take four or more. That is accurate
enough for start values.
"""

import numpy as np

from thetahat.engine.graph import Expr, column, substitute
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.sampler import WORKING
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index

#: A step, as a share of its coordinate; and the share of the curve's size by which it should change the curve.
_STEP = 1e-6
#: A step is taken again if the change is lost in rounding, or is so large that the curve may bend within it.
_LEAST_CHANGE, _MOST_CHANGE = 1e-11, 1e-2
#: The points whose Jacobians are held at once.
_BLOCK = 200


class DifferencedSquares:
    """Gives what a `HessianAssembler` gives for `minus_half_square`. Steps in `linear` coordinates may be long."""

    def __init__(self, minus_half_square: Expr, curve: Expr, transform: Transform, linear: Index, other: Index) -> None:
        # With the curve equal to the data, what is left is 0, or -inf where a condition fails. That costs no call.
        self._penalty = program(substitute([minus_half_square], {curve: column(WORKING)}), transform.layout)
        self._curve = program([curve], transform.layout)
        self._at = np.concatenate([linear, other])
        self._is_linear = np.arange(len(self._at)) < len(linear)
        self._logged = transform.logged[self._at]

    def __call__(self, theta: Array, rows: Rows, dataset_index: Index, size: int) -> tuple[Array, Array, Array]:
        score, gram = np.zeros((len(theta), size)), np.zeros((len(theta), size, size))
        value = self._penalty.sums(theta, rows, dataset_index)[:, 0]
        for block in np.array_split(np.arange(len(theta)), 1 + len(theta) // _BLOCK):
            centre = self._curve.values(theta[block], rows)[0]
            squares = np.where(rows.frequencies > 0, (rows.columns[WORKING] - centre) ** 2, 0.0)
            value[block] -= squares @ rows.frequencies / 2
            defined = np.isfinite(centre).all(axis=1)
            block, centre = block[defined], centre[defined]
            if len(block):
                slopes = self._slopes(theta[block], centre, rows)
                weighted = slopes * rows.frequencies
                score[np.ix_(block, self._at)] = (weighted @ (rows.columns[WORKING] - centre)[..., None])[..., 0]
                gram[np.ix_(block, self._at, self._at)] = weighted @ slopes.swapaxes(1, 2)
        return value, score, gram

    def _slopes(self, theta: Array, centre: Array, rows: Rows) -> Array:
        """The Jacobian, of shape (problems, coordinates, rows)."""
        own = theta[:, self._at]
        steps = _STEP * np.where(self._logged | (own == 0), 1.0, own)
        steps[self._is_linear & (own == 0)] = 1.0
        changes = np.empty((*steps.shape, rows.size))

        def take(problem: Index, coordinate: Index) -> None:
            moved = theta[problem]
            moved[np.arange(len(moved)), self._at[coordinate]] += steps[problem, coordinate]
            changes[problem, coordinate] = self._curve.values(moved, rows)[0] - centre[problem]

        take(*np.nonzero(np.ones(steps.shape)))
        shares = np.abs(changes).max(axis=2) / np.abs(centre).max(axis=1, keepdims=True)
        too_long = (shares > _MOST_CHANGE) & ~self._is_linear
        too_short = (shares < _LEAST_CHANGE) & self._is_linear
        again = too_long | too_short | np.isnan(changes).any(axis=2)
        if again.any():
            steps *= np.where(too_long | too_short, _STEP / np.maximum(shares, 1e-16), np.where(again, -1.0, 1.0))
            take(*np.nonzero(again))
        return changes / steps[..., None]
