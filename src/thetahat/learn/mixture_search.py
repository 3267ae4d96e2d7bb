"""The search for a Gaussian mixture's best regular maximum."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.special import betaln, chdtri

from thetahat.learn.base import Floats
from thetahat.learn.mixture_em import EM, EMRuns
from thetahat.learn.mixture_starts import random_starts, split_merge_starts

_SCREEN_ROWS = 2000  # starts are screened on a subsample of about this size
_GROWTH = 8  # the survivors go on to a subsample this many times larger
_WORK = 2e7  # products in one step of all the starts
_STARTS = (32, 320)
_FINALISTS = 10
_SAME = 2e-5  # mean log-likelihoods this close belong to one maximum
_SMALL_MULTIPLE = 5  # a component is small with under this many times the rows that define its covariance
_THIN_SHARE = 1e-2  # and thin with under this share of the pooled variance in some direction
_ALIKE = 1e-3  # a squared distance, in a component's own spread, within which another is its copy
_CLUSTER_LEVEL = 0.01  # a component stands apart if the others would put a row that far out with this chance
_CHANCE_LEVEL = 1e-3  # a thin component is real if fewer subsets than this are expected to be as thin
# Differences in total log-likelihood. Its noise between subsamples is a few units.
_NOISE = 5
_FAR_BEHIND = 20


class Grade(IntEnum):
    """What a stationary point is worth, best first. In a redundant one, two components coincide."""

    REGULAR = 0
    SPURIOUS = 1
    COLLAPSED = 2
    REDUNDANT = 3


@dataclass(frozen=True)
class MixtureOptimum:
    """The best mixture first, then the other local maxima of its grade."""

    ranking: EMRuns
    grade: Grade
    #: The largest weight of a component that collapsed, in any run. A large one means tied rows.
    collapsed_weight: float


class MixtureSearch:
    """Successive halving over many starts, then over rearrangements of the best, then over more and more rows."""

    def __init__(self, em: EM, metric: Floats, size: int, tol: float, max_iter: int, rng: np.random.Generator) -> None:
        self.em = em
        self.metric = metric
        self.size = size
        self.tol = tol
        self.max_iter = max_iter
        self.rng = rng
        self.collapsed_weight = 0.0

    def run(self, starts: int | None) -> MixtureOptimum:
        """Search from so many starts, or from as many as the size of the problem affords."""
        if self.size == 1:
            start = self.em.pack(np.ones((1, 1)), np.zeros((1, 1, self.em.d)), self.em.identity[None, None])
            only = self.em.run(start, 9, self.tol)
            return MixtureOptimum(only, _grade(self.em, only, 0), 0.0)
        rows = max(_SCREEN_ROWS, 20 * self.size * self.em.d)
        em = self._subsample(rows)
        if starts is None:
            work_per_start = em.n * self.size * (20 + len(em.identity))
            starts = int(np.clip(_WORK / work_per_start, *_STARTS))
        best = self._screen(em, random_starts(em, self.size, starts, self.metric, self.rng))
        best = screened = self._rearrange(em, best, starts)
        while em is not self.em:
            rows *= _GROWTH
            em = self._subsample(rows)
            best = _best_distinct(em, self._advance(em, best.batch, 12), 3)
            best = _best_distinct(em, self._advance(em, best.batch, 12), 3)
            best = best.take(np.flatnonzero((best.loglik[0] - best.loglik) * em.n < _FAR_BEHIND))
        outcome = self._finish(best)
        if outcome.grade != Grade.REGULAR and best is not screened:  # what led on a subsample failed on all the rows
            again = self._finish(_best_distinct(em, self._advance(em, screened.batch, 30), _FINALISTS))
            return min(outcome, again, key=lambda each: each.grade)
        return outcome

    def _subsample(self, rows: int) -> EM:
        """A weighted subsample that favours remote rows, lest it miss a small far cluster (Bachem et al., 2018)."""
        em = self.em
        if em.n <= 2 * rows:
            return em
        remoteness = em.weights * (em.rows**2).sum(axis=1)
        chance = np.minimum(1, rows * (0.75 * em.weights + 0.25 * remoteness / max(remoteness.sum(), em.floor)))
        kept = self.rng.random(em.n) < chance
        return EM(em.rows[kept], em.weights[kept] / chance[kept], em.type, em.floor)

    def _advance(self, em: EM, batch: Floats, steps: int) -> EMRuns:
        runs = em.run(batch, min(steps, self.max_iter), max(self.tol, _SAME / 100))
        self.collapsed_weight = max(self.collapsed_weight, float(runs.batch[..., 0][runs.collapsed].max(initial=0.0)))
        return runs

    def _screen(self, em: EM, batch: Floats) -> EMRuns:
        """Three rounds of EM, each longer than the last and for fewer of the starts."""
        runs = _best_distinct(em, self._advance(em, batch, 12), max(_FINALISTS, len(batch) // 3))
        runs = _best_distinct(em, self._advance(em, runs.batch, 18), _FINALISTS)
        return _best_distinct(em, self._advance(em, runs.batch, 150 if em is self.em else 30), _FINALISTS)

    def _rearrange(self, em: EM, best: EMRuns, starts: int) -> EMRuns:
        """Rearrange the best mixture until that stops helping. On a subsample, a small gain is only noise."""
        worthwhile = _SAME if em is self.em else _NOISE / em.n
        patience = 2 if em is self.em and starts > _STARTS[0] else 1
        count = starts // 2
        if count < 4:  # too few for one of each kind of move
            return best
        failures = 0
        for _ in range(6 + 2 * self.size):
            to_beat = (_grade(em, best, 0), -best.loglik[0] - worthwhile)
            parent = best.batch[min(failures, len(best.batch) - 1)]
            children = self._screen(em, split_merge_starts(em, parent, count, self.rng))
            best = _best_distinct(em, best.join(children), _FINALISTS)
            improved = (_grade(em, best, 0), -best.loglik[0]) < to_beat
            failures = 0 if improved else failures + 1
            if failures == patience:
                break
        return best

    def _finish(self, best: EMRuns) -> MixtureOptimum:
        """Run the leading mixtures to convergence on all the rows, and the others only if none of those is regular."""
        em = self.em
        if best.collapsed[0].any():
            runs = em.run(best.batch[:3], min(60, self.max_iter), self.tol, past_collapse=True)
            runs = _best_distinct(em, runs, 1)
            return MixtureOptimum(runs, _grade(em, runs, 0), self.collapsed_weight)
        close = (best.loglik[0] - best.loglik) * em.n < _NOISE
        if em.n > 2 * _SCREEN_ROWS:
            close[2:] = False
        runs = em.run(best.batch[close], self.max_iter, self.tol)
        grades = (_grade(em, runs, member) for member in range(len(runs.batch)))
        if not close.all() and Grade.REGULAR not in grades:
            runs = runs.join(em.run(best.batch[~close], self.max_iter, self.tol))
        runs = _best_distinct(em, runs, _FINALISTS)
        if em.n <= 2 * _SCREEN_ROWS and runs.converged[0]:  # the last digits are cheap here
            runs.batch[0] = em.run(runs.batch[:1], 60, 0.0).batch[0]
        return MixtureOptimum(runs, _grade(em, runs, 0), self.collapsed_weight)


def _best_distinct(em: EM, runs: EMRuns, count: int) -> EMRuns:
    """The best distinct mixtures of the best grade there is."""
    graded: list[list[int]] = [[] for _ in Grade]
    for member in np.argsort(-runs.loglik, kind="stable").tolist():
        peers = graded[_grade(em, runs, member)]
        if not peers or runs.loglik[peers[-1]] - runs.loglik[member] > _SAME:
            peers.append(member)
        if len(graded[Grade.REGULAR]) == count:
            break
    return runs.take(next(peers for peers in graded if peers)[:count])


def _grade(em: EM, runs: EMRuns, member: int) -> Grade:
    if runs.collapsed[member].any():
        return Grade.COLLAPSED
    if _is_redundant(em, runs.batch[member]):
        return Grade.REDUNDANT
    return Grade.SPURIOUS if _is_spurious(em, runs.batch[member]) else Grade.REGULAR


def _is_redundant(em: EM, mixture: Floats) -> bool:
    """Whether a component is a copy of another."""
    _, means, covariances = em.unpack(mixture)
    # Close in a component's own spread implies close in its total variance, which is quicker to rule out.
    near = ((means[:, None] - means) ** 2).sum(axis=-1) < _ALIKE * (covariances @ em.identity)[:, None]
    for one, other in np.argwhere(np.triu(near, 1)):
        variances, axes, _ = em.spectrum(covariances[one])
        whitener = (np.eye(em.d) if axes is None else axes) / np.sqrt(variances)
        shift = (means[other] - means[one]) @ whitener
        stretch = whitener.T @ em.square(covariances[other] - covariances[one]) @ whitener
        if shift @ shift + (stretch**2).sum() / 2 < _ALIKE:
            return True
    return False


def _is_spurious(em: EM, mixture: Floats) -> bool:
    """Whether a component rests on a few rows that line up by chance (McLachlan and Peel, 2000, on spurious maxima).

    Such a component is small, thin, amid the others, and no thinner than the best of all subsets of its size would be.
    """
    weights, means, covariances = em.unpack(mixture)
    defining = em.d + 1 if em.matrices else 2
    counts = weights * em.n
    small = np.flatnonzero(counts < _SMALL_MULTIPLE * defining)
    if em.type == "tied" or not small.size:
        return False
    variances, axes, _ = em.spectrum(np.vstack([covariances, weights @ covariances]))
    for component in small:
        offsets = means[component] - means
        if axes is None:
            shares = variances[component] / variances[-1]
        else:
            whitener = axes[-1] / np.sqrt(variances[-1])
            shares = np.linalg.eigvalsh(whitener.T @ em.square(covariances[component]) @ whitener)
            offsets = (offsets[:, None] @ axes[:-1])[:, 0]
        if shares.min() > _THIN_SHARE:
            continue
        distances = np.delete((offsets**2 / variances[:-1]).sum(axis=1), component)
        if distances.min() > chdtri(em.d, _CLUSTER_LEVEL / em.n):
            continue
        rows = counts[component]
        log_subsets = -math.log(em.n + 1) - betaln(em.n - rows + 1, rows + 1)
        log_chance = max(rows - defining, 0) * np.log(np.clip(shares, em.floor, 1)).sum() / 2
        if log_subsets + log_chance > math.log(_CHANCE_LEVEL):
            return True
    return False
