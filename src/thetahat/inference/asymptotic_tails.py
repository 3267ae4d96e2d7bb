"""Tail probabilities of a likelihood-ratio statistic that is not χ², beyond the reach of a simulation."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine.graph import constant
from thetahat.engine.implicit import blank, compute
from thetahat.engine.special.tails import gamma_tails
from thetahat.numerics.arrays import Array

#: The reference level is one that this share of the replicates pass, and at least this many of them.
_REFERENCE_SHARE, _FEWEST_ABOVE = 0.1, 20
#: A law is given up if so many replicates lie in one of these tails of it that the chance is below `_DISAGREES`.
_CHECKED_TAILS, _DISAGREES = np.array([0.1, 0.01, 1e-3, 1e-5]), 1e-3


def log_chi2_tail(df: int, statistic: Array) -> Array:
    """log P(χ² > statistic), which does not underflow."""
    with np.errstate(all="ignore"):
        ratios = np.log(np.asarray(statistic, dtype=float) / df)
        (upper,) = compute([gamma_tails(constant(df / 2), blank(0)).upper], {blank(0): np.atleast_1d(ratios)})
    return np.where(statistic > 0, np.where(statistic < math.inf, upper.reshape(ratios.shape), -math.inf), 0.0)


@dataclass(frozen=True)
class TailLaw:
    """χ², or half of it at a bound (Chernoff 1954), plus what a search over `searched` parameters adds.

    That excess is the expected number of separate regions in which the statistic passes a level c. It falls as
    c^((df + searched)/2 - 1)·exp(-c/2), so its value at one low level settles it at all the higher ones (Davies 1987;
    Gross and Vitells 2010; for several parameters, the leading term of Vitells and Gross 2011).
    """

    df: int
    is_halved: bool
    searched: int = 0
    #: The low level, and the excess there.
    reference: float = 0.0
    excess: float = 0.0

    def log_local(self, statistic: Array) -> Array:
        """The log of the p-value if there were no search."""
        return log_chi2_tail(self.df, statistic) - np.where(statistic > 0, self.is_halved * math.log(2), 0.0)

    def log_tail(self, statistic: Array) -> Array:
        """The log of the p-value. With a search, it holds from the reference level on."""
        local = self.log_local(statistic)
        if not self.excess:
            return local
        level = np.clip(statistic, self.reference, 1e300)
        power = (self.df + self.searched) / 2 - 1
        regions = math.log(self.excess) + power * np.log(level / self.reference) - (level - self.reference) / 2
        return np.asarray(np.minimum(np.logaddexp(local, regions), 0.0))

    def calibrated(self, drawn: Array) -> TailLaw | None:
        """With the excess that simulated statistics show. None if they are too few, or nearly all 0.

        High regions come as a Poisson process does, so a share P of the data sets with any means -log(1 - P) each.
        """
        above = max(_FEWEST_ABOVE, round(_REFERENCE_SHARE * len(drawn)))
        if 2 * above > len(drawn) or not (reference := float(np.sort(drawn)[-above - 1])) > 0:
            return None
        regions = -math.log1p(-(above + 1) / (len(drawn) + 1))
        excess = max(regions - math.exp(self.log_local(np.asarray(reference))), 0.0)
        return TailLaw(self.df, self.is_halved, self.searched, reference, excess)

    def agrees_with(self, drawn: Array) -> bool:
        """Whether its tails are no thinner than those of the simulated statistics."""
        tails = np.exp(self.log_tail(drawn[drawn > self.reference]))
        counts = (tails[:, None] <= _CHECKED_TAILS).sum(axis=0)
        return bool((special.bdtrc(counts - 1, len(drawn), _CHECKED_TAILS) >= _DISAGREES).all())
