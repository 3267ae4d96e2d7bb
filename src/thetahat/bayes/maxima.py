"""The local maxima of a posterior density: reaching them from many starts, and estimating what no start reached."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.bayes.priors import improper_names, unconditioned
from thetahat.bayes.symmetries import images_of
from thetahat.bayes.target import Target
from thetahat.estimate.search import plausible_points
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import trust_region_newton

#: A point this far below the best in log density is no rival: no difference in width could make up for it.
OUT_OF_REACH = 50.0
#: Two maxima are one if they are within so many standard deviations.
SAME_PLACE = 0.5
#: Runs to one regular maximum end closer than this in log density.
_SAME_VALUE = 1e-3
#: The arithmetic, in the units of `affordable_runs`, that costs about as much as the sampling will.
_WORK = 3e6
#: The runs from random starts in the first round, which each later round doubles, and the most in all.
_FIRST_ROUND, _MOST_RUNS = 64, 4096
#: The rounds end once a further start has less than this chance of leading to a new maximum.
_NEW_MAXIMUM_CHANCE = 0.01
#: By then the maxima not yet reached must have less than this share of the mass, which is below Monte Carlo error.
_UNSEEN_SHARE = 1e-3
#: Draws from the prior for each start that is wanted. An ordering or a support makes many of them impossible.
_DRAWS_PER_START = 4
#: Exchanges of two components that lead from one labelling to any other, for as many as can be held.
_MOST_EXCHANGES = 6


def affordable_runs(target: Target) -> float:
    """How many maximisations cost about as much as the sampling will."""
    return _WORK / (target.size**2 * (target.size + target.likelihood.rows.size / 10))


def unseen_count(visits: Index) -> float:
    """How many maxima no run reached, from how often each of the others was (Chao 1987, corrected for bias)."""
    once = int((visits == 1).sum())
    twice = int((visits == 2).sum())
    return once * (once - 1) / (2 * (twice + 1))


def is_explored(visits: Index, runs: int, log_unseen_share: float) -> bool:
    """Whether a further run is unlikely to reach a new maximum (Good 1953), and those left have hardly any mass."""
    return bool((visits == 1).sum() < _NEW_MAXIMUM_CHANCE * runs and log_unseen_share < math.log(_UNSEEN_SHARE))


@dataclass(frozen=True, eq=False)
class Maxima:
    """Where optimisation runs ended. Those that reached the same regular maximum are held once."""

    ends: OptimizeResult
    #: Whether the run converged where the density is strictly concave.
    regular: Mask
    #: How many runs from random starts reached it. It is 0 unless it is regular.
    visits: Index

    @staticmethod
    def reached(target: Target, starts: Array, at_random: bool = False) -> Maxima:
        """Those to which these starts lead."""
        ends = trust_region_newton(target, starts, iterations=100, tolerance=1e-9)
        again = np.flatnonzero(~ends.converged & (ends.value > ends.value.max() - OUT_OF_REACH))
        if len(again) and not at_random:
            ends[again] = trust_region_newton(target, ends.theta[again], iterations=100, tolerance=1e-9)
        regular = ends.converged & ~DenseCurvature(ends.information).is_singular
        maxima = Maxima(ends, regular, (regular & at_random).astype(np.intp))
        # Runs from far out stall in many places that are no maxima.
        return maxima._without_repeats(regular if at_random else np.isfinite(ends.value))

    def joined(self, other: Maxima) -> Maxima:
        """These and the others."""
        ends = OptimizeResult.join([self.ends, other.ends])
        both = Maxima(ends, np.append(self.regular, other.regular), np.append(self.visits, other.visits))
        return both._without_repeats(np.full(len(ends), True))

    def _without_repeats(self, wanted: Mask) -> Maxima:
        kept, visits = wanted.copy(), self.visits.copy()
        order = np.flatnonzero(self.regular & wanted)
        order = order[np.argsort(-self.ends.value[order], kind="stable")]
        depths = -self.ends.value[order]
        stops = np.searchsorted(depths, depths + _SAME_VALUE, side="right")
        for place, (at, stop) in enumerate(zip(order.tolist(), stops, strict=True)):
            if kept[at]:
                level = order[place + 1 : stop]
                repeats = level[kept[level] & self.is_at(at, self.ends.theta[level])]
                visits[at] += visits[repeats].sum()
                kept[repeats] = False
        return Maxima(self.ends[kept], self.regular[kept], visits[kept])

    def is_at(self, at: int, v: Array) -> Mask:
        """Which points lie at one of the regular maxima."""
        offsets = v - self.ends.theta[at]
        return np.asarray(np.vecdot(offsets @ self.ends.information[at], offsets) < SAME_PLACE**2)

    @cached_property
    def log_masses(self) -> Array:
        """Laplace's estimate of the mass around each regular maximum, and -inf for the others."""
        size = self.ends.theta.shape[1]
        volumes = (size * math.log(math.tau) - DenseCurvature(self.ends.information).log_determinant()) / 2
        return np.where(self.regular, self.ends.value + volumes, -np.inf)

    @property
    def log_unseen_mass(self) -> float:
        """The mass of the maxima that no run reached, if they are like those that just one did."""
        count = unseen_count(self.visits)
        if not count:
            return -math.inf
        rare = self.log_masses[self.visits == 1]
        return float(special.logsumexp(rare)) + math.log(count / len(rare))


def explore(target: Target, maxima: Maxima, rng: np.random.Generator) -> Maxima:
    """If there are several maxima, add those that random starts lead to, until new ones are rare or cost too much."""
    if maxima.regular.sum() < 2:
        return maxima
    most = int(min(affordable_runs(target), _MOST_RUNS))
    runs = 0
    while runs < most:
        count = min(max(runs, _FIRST_ROUND), most - runs)
        starts = _random_starts(target, count, rng)
        if len(starts):
            maxima = maxima.joined(Maxima.reached(target, starts, at_random=True))
        runs += count
        if is_explored(maxima.visits, runs, maxima.log_unseen_mass - special.logsumexp(maxima.log_masses)):
            break
    return maxima


def _random_starts(target: Target, count: int, rng: np.random.Generator) -> Array:
    """Up to so many possible draws from the prior. Where that is improper, plausible values stand in."""
    likelihood = target.likelihood
    tried = _DRAWS_PER_START * count
    base = None
    if improper_names(likelihood):
        plausible = likelihood.transform.constrain(plausible_points(likelihood, rng))
        base = np.take_along_axis(plausible, rng.integers(len(plausible), size=(tried, target.size)), axis=0)
    drawn = target.transform.unconstrain(unconditioned(likelihood, tried, rng, base))
    return drawn[np.isfinite(target.value(drawn))][:count]


def with_images(target: Target, maxima: Maxima, most: int) -> Maxima:
    """Add the maxima that symmetries lead to, starting from the `most` highest. A search counts such images as one."""
    sources = _highest(maxima.ends.value, most)
    points = maxima.ends.theta[sources[maxima.regular[sources] | (sources == sources[:1])]]
    for _ in range(_MOST_EXCHANGES):
        if not len(points):
            break
        images = images_of(target, points)
        values = target.value(images)
        # An image that lies far below the mode shows no symmetry, and the other starts serve as well.
        unknown = values > maxima.ends.value.max() - OUT_OF_REACH
        for at in np.flatnonzero(maxima.regular & (maxima.ends.value > maxima.ends.value.max() - OUT_OF_REACH)):
            unknown &= ~maxima.is_at(int(at), images)
        if not unknown.any():
            break
        count = int(np.clip(affordable_runs(target), most, _MOST_RUNS))
        added = Maxima.reached(target, images[unknown][_highest(values[unknown], count)])
        known = maxima.regular.sum()
        maxima = maxima.joined(added)
        if maxima.regular.sum() == known:
            break
        sources = _highest(added.ends.value, most)
        points = added.ends.theta[sources[added.regular[sources]]]
    return maxima


def _highest(values: Array, count: int) -> Index:
    """The positions of up to so many of the largest values, as far as they are within reach of the first."""
    order = np.argsort(-values, kind="stable")[:count]
    return np.compress(values[order] > values.max(initial=-np.inf) - OUT_OF_REACH, order)
