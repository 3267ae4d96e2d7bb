"""Student's t family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    polygamma,
    series,
    where,
)
from thetahat.engine.special.inverses import stdtrit
from thetahat.engine.special.stable import lesser, ln
from thetahat.engine.special.tails import log_student_density, student_tails
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import LocationScaleFamily
from thetahat.families.profiles import NEAR_LIMIT, Points, SortedSample, peaks
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    Fisher,
)
from thetahat.numerics.arrays import Array

#: The grid of a profile. From 1 on, the location and the scale have a single maximum (Kent and Tyler 1991).
_DFS = np.geomspace(1, 300, 18)
_EM_STEPS = 25
#: With fewer degrees of freedom, a cluster may have a maximum of its own: this share of the values, within that share
#: of the range of their middle half.
_CLUSTER_SHARE, _CLUSTER_WIDTH = 0.125, 0.03


def _has_cluster(sample: SortedSample) -> bool:
    reached = sample.shares.cumsum()
    first, last = sample.y[np.searchsorted(reached, [0.25, 0.75])]
    ends = np.searchsorted(reached, reached - sample.shares + _CLUSTER_SHARE)
    whole = ends < len(reached)
    return bool((sample.y[ends[whole]] - sample.y[whole]).min() <= _CLUSTER_WIDTH * (last - first))


def _profile(sample: SortedSample) -> tuple[Array, Array, Array]:
    """For each of `_DFS`, the best location and scale and their mean log-likelihood, by the EM algorithm of Kent, Tyler
    and Vardi (1994)."""
    first, middle, last = sample.y[np.searchsorted(sample.shares.cumsum(), [0.25, 0.5, 0.75])]
    unit = (last - first) / 2
    y, df = (sample.y - middle) / unit, _DFS[:, None]
    loc, variance = np.zeros(df.shape), np.ones(df.shape)
    squares = y * y
    for _ in range(_EM_STEPS):
        weights = sample.shares / (df * variance + squares)
        weights /= weights.sum(axis=1, keepdims=True)
        loc = weights @ y[:, None]
        squares = np.square(y - loc)
        variance = np.vecdot(weights, squares)[:, None]
    kernel = (_DFS + 1) * sample.average(np.log1p(squares / (df * variance))) + np.log(_DFS * variance[:, 0])
    return middle + unit * loc[:, 0], unit * np.sqrt(variance[:, 0]), -kernel / 2 - special.betaln(_DFS / 2, 0.5)


class StudentT(LocationScaleFamily):
    """Density proportional to (1 + z²/df)^(-(df + 1)/2), with z = (y - loc)/scale. It is normal at df = inf."""

    name = "student_t"
    reliable = False
    arguments: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}
    formula = "(1 + z²/df)^(-(df + 1)/2) / (scale √df B(df/2, 1/2)), z = (y - loc)/scale"
    scipy = "t(df, loc, scale)"
    r = "dt((y - loc)/scale, df)/scale"
    aliases: ClassVar = {"nu": "df", "mu": "loc", "sigma": "scale"}
    vanishing_scale = "scale"

    def logpdf(self, y: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        return log_student_density(df, (y - loc) * (1 / scale)) - ln(scale)

    def tails(self, y: Expr, df: Expr, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return student_tails(df, (y - loc) / scale)

    def quantile_start(self, lower: Expr, upper: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
        return loc + where(lower < upper, scale, -scale) * stdtrit(df, exp(lesser(lower, upper)))

    def moments(self, df: Expr, loc: Expr, scale: Expr) -> tuple[Expr, Expr]:
        variance = where(df > 2, scale * scale / (1 - 2 / df), math.inf)
        return where(df > 1, loc, math.nan), where(df > 1, variance, math.nan)

    def draw(self, rng: np.random.Generator, df: Array, loc: Array, scale: Array) -> Array:
        return loc + scale * rng.standard_t(np.minimum(df, 1e30))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        loc = summary.given("loc", summary.locate(summary.y))
        middle = summary.spread(summary.y - loc)
        candidates = np.array([0.3, 0.5, 1, 2, 3, 5, 10, 30])
        ratios = special.stdtrit(candidates, 0.95) / special.stdtrit(candidates, 0.75)
        observed = summary.quantiles(np.abs(summary.y - loc), 0.9)[0] / middle
        df = summary.given("df", summary.vary(float(candidates[np.argmin(np.abs(np.log(ratios / observed)))]), 1))
        return df, loc, summary.vary(middle / float(special.stdtrit(summary.median(df), 0.75)))

    def maxima(self, sample: SortedSample) -> Points:
        """By a profile over df. The normal is a local maximum unless the values have excess kurtosis."""
        if _has_cluster(sample):
            return []
        loc, scale, profile = _profile(sample.condensed())
        excess = float(sample.average(np.square(sample.standardised().y ** 2))) - 3
        beyond_grid = max(6 / excess, _DFS[-1]) if excess > 0 else NEAR_LIMIT, sample.mean, sample.sd
        found = peaks(profile, sample.n)
        return [beyond_grid if at == len(_DFS) - 1 else (_DFS[at], loc[at], scale[at]) for at in found]

    def tail_index(self, df: Expr, loc: Expr, scale: Expr) -> Expr:
        return df

    def fisher(self, df: Expr, loc: Expr, scale: Expr) -> Fisher:
        # Lange, Little and Taylor (1989). The entry of df cancels to 3.5/df⁴, so a series takes over.
        exact = (polygamma(1, df / 2) - polygamma(1, (df + 1) / 2)) / 4 - (df + 5) / (2 * df * (df + 1) * (df + 3))
        own = where(df > 100, series(1 / df, 0, 0, 3.5, -13, 39.5, -119, 363.5, -1101), df * df * exact)
        share = 1 / (1 + 3 / df)
        entries = {
            (0, 0): own,
            (0, 2): -2 * share / (df + 1),
            (1, 1): (1 + 1 / df) * share * scale**-2,
            (2, 2): 2 * share,
        }
        return Fisher((ln(df), loc, ln(scale)), entries)
