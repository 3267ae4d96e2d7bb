"""The search for a Gaussian mixture's best regular maximum."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.special import betaln, chdtri

from thetahat.learn.base import Floats
from thetahat.learn.mixture_em import EM, Climb
from thetahat.learn.mixture_starts import fresh, rearranged

_SCREEN_ROWS = 2000  # starts are screened on a subsample of about this size
_GROWTH = 8  # the survivors go on to a subsample this many times larger
_WORK = 2e7  # products in one step of all the starts
_STARTS = (32, 320)
_FINALISTS = 10
_SAME = 2e-5  # mean log-likelihoods this close belong to one maximum
_FEW = 5  # a component is small with under this many times the rows that define its covariance
_SLIVER = 1e-2  # and thin with under this share of the pooled variance in some direction
_ALIKE = 1e-3  # a squared distance, in a component's own spread, within which another is its copy


class Grade(IntEnum):
    """What a stationary point is worth, best first. A redundant one is a smaller mixture in disguise."""

    REGULAR = 0
    SPURIOUS = 1
    COLLAPSED = 2
    REDUNDANT = 3


@dataclass(frozen=True)
class Outcome:
    """The best mixture first, then rivals of its grade. `tied` is the largest weight that any start collapsed onto."""

    ranking: Climb
    grade: Grade
    tied: float


class Search:
    """Successive halving over many starts, then over rearrangements of the best, then over more and more rows."""

    def __init__(self, em: EM, metric: Floats, size: int, tol: float, max_iter: int, rng: np.random.Generator) -> None:
        self.em, self.metric, self.size, self.tol, self.max_iter, self.rng = em, metric, size, tol, max_iter, rng
        self.tied = 0.0

    def run(self, starts: int | None) -> Outcome:
        """Search from so many starts, or from as many as the size of the problem affords."""
        if self.size == 1:
            start = self.em.pack(np.ones((1, 1)), np.zeros((1, 1, self.em.d)), self.em.identity[None, None])
            only = self.em.climb(start, 9, self.tol)
            return Outcome(only, self._grade(self.em, only, 0), 0.0)
        rows = max(_SCREEN_ROWS, 20 * self.size * self.em.d)
        em = self._subsample(rows)
        if starts is None:
            starts = int(np.clip(_WORK / (em.n * self.size * (20 + len(em.identity))), *_STARTS))
        best = self._screen(em, fresh(em, self.size, starts, self.metric, self.rng))
        best = screened = self._rearrange(em, best, starts)
        while em is not self.em:
            rows *= _GROWTH
            em = self._subsample(rows)
            best = self._leaders(em, self._climb(em, best.batch, 12), 3)
            best = self._leaders(em, self._climb(em, best.batch, 12), 3)
            # A start that trails by many times the noise of a log-likelihood will not catch up.
            best = best.take(np.flatnonzero((best.loglik[0] - best.loglik) * em.n < 20))
        outcome = self._finish(best)
        if outcome.grade != Grade.REGULAR and best is not screened:  # what led on a subsample failed on all the rows
            again = self._finish(self._leaders(em, self._climb(em, screened.batch, 30), _FINALISTS))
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

    def _climb(self, em: EM, batch: Floats, steps: int) -> Climb:
        climb = em.climb(batch, min(steps, self.max_iter), max(self.tol, _SAME / 100))
        self.tied = max(self.tied, float(climb.batch[..., 0][climb.collapsed].max(initial=0.0)))
        return climb

    def _screen(self, em: EM, batch: Floats) -> Climb:
        climb = self._leaders(em, self._climb(em, batch, 12), max(_FINALISTS, len(batch) // 3))
        climb = self._leaders(em, self._climb(em, climb.batch, 18), _FINALISTS)
        return self._leaders(em, self._climb(em, climb.batch, 150 if em is self.em else 30), _FINALISTS)

    def _rearrange(self, em: EM, best: Climb, starts: int) -> Climb:
        """Rearrange the best mixture until that stops helping. On a subsample, a small gain is only noise."""
        worthwhile = _SAME if em is self.em else 5 / em.n
        patience = 2 if em is self.em and starts > _STARTS[0] else 1
        count, failures = starts // 2, 0
        for _ in range(6 + 2 * self.size if count >= 4 else 0):
            before = (self._grade(em, best, 0), -best.loglik[0] - worthwhile)
            parent = best.batch[min(failures, len(best.batch) - 1)]
            best = self._leaders(em, best.join(self._screen(em, rearranged(em, parent, count, self.rng))), _FINALISTS)
            failures = 0 if (self._grade(em, best, 0), -best.loglik[0]) < before else failures + 1
            if failures == patience:
                break
        return best

    def _finish(self, best: Climb) -> Outcome:
        em = self.em
        if best.collapsed[0].any():
            climb = em.climb(best.batch[:3], min(60, self.max_iter), self.tol, past_collapse=True)
            climb = self._leaders(em, climb, 1)
            return Outcome(climb, self._grade(em, climb, 0), self.tied)
        close = (best.loglik[0] - best.loglik) * em.n < 5
        if em.n > 2 * _SCREEN_ROWS:
            close[2:] = False
        climb = em.climb(best.batch[close], self.max_iter, self.tol)
        if not close.all() and all(self._grade(em, climb, member) for member in range(len(climb.batch))):
            climb = climb.join(em.climb(best.batch[~close], self.max_iter, self.tol))
        climb = self._leaders(em, climb, _FINALISTS)
        if em.n <= 2 * _SCREEN_ROWS and climb.converged[0]:  # the last digits are cheap here
            climb.batch[0] = em.climb(climb.batch[:1], 60, 0.0).batch[0]
        return Outcome(climb, self._grade(em, climb, 0), self.tied)

    def _leaders(self, em: EM, climb: Climb, count: int) -> Climb:
        """The best distinct mixtures of the best grade there is."""
        graded: list[list[int]] = [[] for _ in Grade]
        for member in np.argsort(-climb.loglik, kind="stable").tolist():
            peers = graded[self._grade(em, climb, member)]
            if not peers or climb.loglik[peers[-1]] - climb.loglik[member] > _SAME:
                peers.append(member)
            if len(graded[Grade.REGULAR]) == count:
                break
        return climb.take(next(peers for peers in graded if peers)[:count])

    @staticmethod
    def _grade(em: EM, climb: Climb, member: int) -> Grade:
        if climb.collapsed[member].any():
            return Grade.COLLAPSED
        if _is_redundant(em, climb.batch[member]):
            return Grade.REDUNDANT
        return Grade.SPURIOUS if _is_spurious(em, climb.batch[member]) else Grade.REGULAR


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
    defining, counts = em.d + 1 if em.matrices else 2, weights * em.n
    small = np.flatnonzero(counts < _FEW * defining)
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
        if shares.min() > _SLIVER:
            continue
        apart = np.delete((offsets**2 / variances[:-1]).sum(axis=1), component).min() > chdtri(em.d, 0.01 / em.n)
        rows = counts[component]
        log_subsets = -math.log(em.n + 1) - betaln(em.n - rows + 1, rows + 1)
        log_chance = max(rows - defining, 0) * np.log(np.clip(shares, em.floor, 1)).sum() / 2
        if not apart and log_subsets + log_chance > math.log(1e-3):
            return True
    return False
