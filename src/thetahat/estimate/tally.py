"""How many independent starts agree on a maximum, and the rules that turn this into more search or into a doubt."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.result import OptimizeResult, distinct

#: Runs that end this close in log-likelihood have reached one maximum, for every purpose of inference.
SAME_MAXIMUM = 0.01
#: A maximum that this many starts reach is easy to find, so one that none has reached is unlikely to exist.
_AGREEING = 4
#: A maximum that a smaller share of the starts reach is so hard to find that there may be harder ones.
_RARE_SHARE = 0.015
#: Rounds of a search: the most while too few starts agree, and the least and the most while residuals show structure.
_MOST_ROUNDS, _LEAST_STRUCTURED, _MOST_STRUCTURED = 3, 3, 8
#: The most rounds while no second start has reached the best maximum.
_MOST_UNCONFIRMED = 5
#: A thorough search makes at least this many rounds, and multiplies the limits by it.
_THOROUGH = 4
#: The maxima that are kept in any case; and the most that are kept within `_RIVAL` of the best, in log-likelihood,
#: where a posterior may still have mass.
_LEAST_KEPT, _MOST_KEPT, _RIVAL = 5, 16, 8.0
#: The most twins that are kept, and the relative difference in some coordinate that makes one.
_MOST_TWINS, _TWIN_DIFFERENCE = 5, 0.02


@dataclass(frozen=True)
class Starts:
    """Of the independent starts that a search `tried`, how many `reached` the optimum."""

    reached: int
    tried: int

    def to_dict(self) -> dict[str, int]:
        """The counts as plain values."""
        return {"reached": self.reached, "tried": self.tried}


@dataclass(frozen=True)
class SearchResult:
    """The most promising runs of a search, in order of preference among equals."""

    maxima: OptimizeResult
    #: How many independent starts led to each run, and how many there were in all.
    counts: Array
    tried: int
    #: Whether a better maximum is likely to exist: see `is_likely_miss`.
    likely_miss: bool = False

    def starts(self, value: float) -> Starts:
        """The count for the maximum of this value."""
        reached = int(self.counts[np.abs(self.maxima.value - value) < SAME_MAXIMUM].sum())
        return Starts(max(reached, 1), max(self.tried, reached, 1))

    def extended_to(self, maxima: OptimizeResult) -> SearchResult:
        """With further runs after its own, which went on from its best one and so share that one's starts."""
        counts = np.pad(self.counts, (0, len(maxima) - len(self.maxima)))
        before = self.maxima.value.max()
        if maxima.value.max() > before + SAME_MAXIMUM:
            counts[maxima.value.argmax()] = self.starts(before).reached
        return SearchResult(maxima, counts, self.tried, self.likely_miss)

    def followed_by(self, other: SearchResult) -> SearchResult:
        """Two searches as one. Any doubt is that of the better, or of the first among equals."""
        gain = other.maxima.value.max(initial=-np.inf) - self.maxima.value.max(initial=-np.inf)
        doubt = other.likely_miss if gain > SAME_MAXIMUM else self.likely_miss
        maxima = OptimizeResult.join([self.maxima, other.maxima])
        return SearchResult(maxima, np.concatenate([self.counts, other.counts]), self.tried + other.tried, doubt)


def starts_reaching(ends: Array, value: float) -> int:
    """How many of the runs, which ended on these values, reached the maximum of this value."""
    return int(np.count_nonzero(np.abs(ends - value) < SAME_MAXIMUM))


def gathered(counts: Array, values: Array, chosen: Index) -> Array:
    """The counts of the chosen runs, when each other run's count has gone to a chosen one that ended with it."""
    if not len(chosen):
        return np.empty(0)
    gaps = np.nan_to_num(np.abs(values[:, None] - values[chosen]), nan=np.inf)
    gaps[chosen, np.arange(len(chosen))] = -1.0
    passed_on = np.where(gaps.min(axis=1) < SAME_MAXIMUM, counts, 0.0)
    return np.bincount(gaps.argmin(axis=1), passed_on, len(chosen)).astype(float)


def is_easy(reached: int, tried: int) -> bool:
    """Whether most starts reach the best maximum."""
    return 2 * reached > tried


def needs_another_round(rounds: int, reached: int, tried: int, structured: bool, thorough: bool) -> bool:
    """Whether to search on, after some rounds in which `reached` of the `tried` starts found the best maximum."""
    scale = _THOROUGH if thorough else 1
    if thorough and rounds < _THOROUGH:
        return True
    if not structured:
        most_rounds = _MOST_ROUNDS if reached > 1 else _MOST_UNCONFIRMED
        return reached < min(tried, scale * _AGREEING) and rounds < scale * most_rounds
    if is_easy(reached, tried):  # the curve does not suit the data
        return False
    return rounds < scale * _LEAST_STRUCTURED or (reached < 4 * scale * _AGREEING and rounds < scale * _MOST_STRUCTURED)


def is_likely_miss(reached: int, tried: int, structured: bool) -> bool:
    """Whether a better maximum is likely: the residuals show structure, and this one was hard to find."""
    return structured and reached < max(_AGREEING, _RARE_SHARE * tried) and 2 * reached < tried


def best_of_each(values: Array, labels: Index) -> Index:
    """The position of the highest finite value that has each label, in the order of the labels."""
    order = np.argsort(-values, kind="stable")
    order = order[np.isfinite(values[order])]
    return order[np.unique(labels[order], return_index=True)[1]]


def best_maxima(results: OptimizeResult, apart: float, *, twins: bool, least: int = _LEAST_KEPT) -> Index:
    """The best runs whose values differ, best first, with any `twins` of the best one right after it.

    A twin is as high, and differs in more than signs in some coordinate that matters.
    """
    chosen = distinct(results.value, _MOST_KEPT, apart)
    if not len(chosen):
        return chosen
    best = results.value[chosen[0]]
    is_rival = results.converged[chosen] & (results.value[chosen] > best - _RIVAL)
    chosen = chosen[(np.arange(len(chosen)) < least) | is_rival]
    found = [chosen[0]]
    sizes = np.abs(results.theta[:, results.information_diagonal[chosen[0]] > 0])
    tied = np.flatnonzero(results.converged & (results.value > best - apart) & twins)
    while len(found) <= _MOST_TWINS:
        last = sizes[found[-1]]
        tied = tied[(np.abs(sizes[tied] - last) > _TWIN_DIFFERENCE * (sizes[tied] + last)).any(axis=1)]
        if not len(tied):
            break
        found.append(tied[0])
    return np.concatenate([found, chosen[1:]])
