"""The largest of several correlated |t| statistics, for single-step inference (Hothorn, Bretz and Westfall 2008)."""

from __future__ import annotations

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunks

#: This many quasi-random directions give a critical value to about three decimals.
_DIRECTIONS = 1 << 15
#: The directions are pooled into this many groups of similar reach, so that a tail probability is cheap.
_GROUPS = 512
#: Student's t on this many degrees of freedom is normal for any purpose.
_NORMAL_DF = 1e8
#: A singular value below this share of the largest is rounding.
_NEGLIGIBLE = 1e-7


class LargestT:
    """Of the statistics `loadings @ z`, each standardised, for a spherical t vector z.

    z is a direction times a radius. The radius is integrated exactly, and the directions by Sobol points (Genz and
    Bretz 2009, 4.1.1).
    """

    def __init__(self, loadings: Array) -> None:
        from scipy.stats import qmc

        unit = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
        left, sizes, _ = np.linalg.svd(unit, full_matrices=False)
        reduced = (left * sizes)[:, sizes > _NEGLIGIBLE * sizes[0]]
        self._rank = reduced.shape[1]
        points = qmc.Sobol(self._rank, bits=52, rng=np.random.default_rng(0)).random(_DIRECTIONS)
        directions = special.ndtri(points)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        reach = [np.abs(directions[some] @ reduced.T).max(axis=1) for some in chunks(_DIRECTIONS, len(reduced))]
        self._reach = np.sort(np.concatenate(reach)).reshape(_GROUPS, -1).mean(axis=1)
        self._count = len(loadings)

    def tail(self, t: Array, df: Array) -> Array:
        """The chance that the largest exceeds each |t|. It lies between that of one statistic and Bonferroni's."""
        df = np.minimum(df, _NORMAL_DF)
        radii = (t[:, None] / self._reach) ** 2 / self._rank
        single = 2 * special.stdtr(df, -np.abs(t))
        largest = special.fdtrc(self._rank, df[:, None], radii).mean(axis=1)
        return np.asarray(np.clip(largest, single, self._count * single))

    def critical(self, level: float, df: Array) -> Array:
        """For each df, the value that the largest stays below with probability `level`."""
        from scipy.optimize import elementwise

        distinct, which = np.unique(np.minimum(df, _NORMAL_DF), return_inverse=True)
        beyond_bonferroni = -special.stdtrit(distinct, (1 - level) / (4 * self._count))
        bracket = np.zeros(len(distinct)), beyond_bonferroni

        def excess(t: Array, df: Array) -> Array:
            return self.tail(t, df) - (1 - level)

        root = elementwise.find_root(excess, bracket, args=(distinct,))
        return np.asarray(root.x[which])
