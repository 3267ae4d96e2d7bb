"""The No-U-Turn sampler (Hoffman and Gelman 2014), with multinomial choice along the path (Betancourt 2017).

All chains double their paths in step. A doubling is first integrated whole, and its U-turns, weights and divergences
are then found for all its points at once, so that a leapfrog step costs Python little more than the gradient's call.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from thetahat.bayes.frame import Frame
from thetahat.bayes.target import Target
from thetahat.numerics.arrays import Array, Index, Mask

MAX_DEPTH = 10
_DIVERGENT = 1000.0  # error in the energy
#: The shares of the warm-up after which the metric is fitted anew.
_WINDOWS = (0.15, 0.35, 0.75)
_ENDS = np.array([[0, 0, 1], [2, 3, 3]])
#: Calls for the gradient that a run may take for each of its transitions. Past that, paths are kept short.
_ALLOWANCE, _SHORT = 200, 5


@dataclass
class Tally:
    """What some transitions met, summed over the chains."""

    transitions: int = 0
    divergences: int = 0
    #: Paths that reached the greatest length without turning.
    cut_short: int = 0
    #: Calls for the gradient, each for all the chains that were still going.
    calls: int = 0


class Chains:
    """Several chains with one metric and one step size."""

    def __init__(self, target: Target, frame: Frame, v: Array, rng: np.random.Generator) -> None:
        self.target, self.rng, self.tally = target, rng, Tally()
        self.step, self._allowed = 0.8 / target.size**0.25, 0
        self._settle(frame, v)

    def _settle(self, frame: Frame, v: Array) -> None:
        self.frame, self.x = frame, frame.whiten(v)
        with np.errstate(all="ignore"):
            found = self.target.gradient_and_value(v)
            self.force, self.value = frame.pull(found[:, :-1]), found[:, -1]

    def _integrate(self, x: Array, p: Array, force: Array, step: Array, count: int) -> tuple[Array, Array]:
        """Leapfrog steps: position, momentum and force at each, shape (3, count, chains, size), and the density."""
        path, values = np.empty((3, count, *x.shape)), np.empty((count, len(x)))
        slope, place, pull = self.target.gradient_and_value, self.frame.place, self.frame.pull
        moving = p + step / 2 * force
        for i in range(count):
            path[0, i] = x = x + step * moving
            found = slope(place(x))
            path[2, i] = force = pull(found[:, :-1])
            path[1, i] = moving = moving + step * force
            values[i] = found[:, -1]
            if i % 16 == 15 and not np.isfinite(force).any():
                path[:, i + 1 :], values[i + 1 :] = np.nan, np.nan
                break
        path[1] -= step / 2 * path[2]
        self.tally.calls += i + 1
        return path, values

    def advance(self, depth: int = MAX_DEPTH) -> float:
        """One transition of every chain. Gives the mean probability of acceptance along the paths."""
        rng, (chains, size) = self.rng, self.x.shape
        total = rng.standard_normal((chains, size))
        energy = np.vecdot(total, total) / 2 - self.value
        ends = np.array([[self.x, total, self.force]] * 2)
        log_weight, accepted, visited = np.zeros((3, chains))
        # Varying the step keeps a path from circling back to its start, and lets a chain into narrow places.
        steps = self.step * rng.uniform(0.7, 1.1, chains)
        live, sides = np.arange(chains), (rng.random((MAX_DEPTH, chains)) < 0.5).astype(np.intp)
        for level in range(depth if self.tally.calls < self._allowed else _SHORT):
            count, each, side = 1 << level, np.arange(len(live)), sides[level, live]
            x, near, force = ends[side, :, live].swapaxes(0, 1)
            path, values = self._integrate(x, near, force, ((2 * side - 1) * steps[live])[:, None], count)
            p = path[1]
            gain = values - np.vecdot(p, p) / 2 + energy[live]
            sums = p.cumsum(axis=0)
            reached = _until_turn(p, sums)
            valid = reached > count
            counted = np.arange(count)[:, None] < reached
            if not (sound := gain > -_DIVERGENT).all():
                first = np.where(sound.all(axis=0), count, sound.argmin(axis=0))
                broken = first < np.minimum(reached, count)
                wall = self.target.has_constraints & (values[np.minimum(first, count - 1), each] == -np.inf)
                self.tally.divergences += int((broken & ~wall).sum())
                # Running into a wall ends the path, but shorter steps would not have helped.
                counted &= np.arange(count)[:, None] < first + (~wall | (level == 0))
                valid &= first == count
                gain = np.where(sound, gain, -_DIVERGENT)
            accepted[live] += (np.exp(np.minimum(gain, 0)) * counted).sum(axis=0)
            visited[live] += counted.sum(axis=0)

            weight = np.logaddexp.reduce(gain, axis=0)
            moves = valid & (weight - log_weight[live] > -rng.standard_exponential(len(live)))
            at, to = ((gain + rng.gumbel(size=gain.shape)).argmax(axis=0)[moves], each[moves]), live[moves]
            self.x[to], self.force[to], self.value[to] = path[0][at], path[2][at], values[at]
            log_weight[live] = np.logaddexp(log_weight[live], weight)

            far, old = ends[1 - side, 1, live], total[live]
            valid &= ~_turned(np.array([far, near, p[0], p[-1]]), old, sums[-1])
            total[live], ends[side, :, live] = old + sums[-1], path[:, -1].swapaxes(0, 1)
            if not len(live := live[valid]):
                break
        self.tally.transitions += chains
        self.tally.cut_short += len(live)
        return float((accepted / visited).sum() / chains)

    def warm_up(self, length: int, acceptance: float, tick: Callable[[int], None]) -> None:
        """Find the step size, the metric and the rescaling of the latents, from all the chains together."""
        refits = [round(share * length) for share in _WINDOWS]
        seen, logs, since = [], [], 0
        self.tally, self._allowed = Tally(), _ALLOWANCE * length
        with np.errstate(all="ignore"):
            for i in range(1, length + 1):
                since += 1
                error = self.advance(6 if i <= refits[0] else 8 if i <= refits[1] else MAX_DEPTH) - acceptance
                # Robbins and Monro's rule. Near an acceptance of 1 the error is small, and so counts for more.
                self.step *= math.exp(max(-1.0, error * 0.5 / (1 - acceptance) ** 0.7 / since**0.5))
                seen.append(self.frame.place(self.x))
                logs.append(math.log(self.step))
                if i in refits:
                    self._refit(np.array(seen[len(seen) // 4 :]))
                    seen, logs, since = [], [], 0
                tick(1)
        self.step, self.tally = math.exp(np.mean(logs[len(logs) // 2 :])), Tally()

    def _refit(self, seen: Array) -> None:
        points, chains = seen.reshape(-1, seen.shape[-1]), seen.shape[1]
        if self.target.transform.noncentred:
            z = self.target.transform.to_centred(points)
            self.target.tune(points[:: max(1, len(points) // 16)])
            points = self.target.transform.from_centred(z)
        usable = points[np.isfinite(points).all(axis=1)]
        self._settle(self.frame.refit(usable, len(usable) / 2), points[-chains:])

    def sample(self, length: int, thinning: int, tick: Callable[[int], None]) -> Array:
        """Draws of v, shape (chains, length, size). The tally counts from the end of the warm-up."""
        draws = np.empty((len(self.x), length, self.target.size))
        self._allowed = self.tally.calls + _ALLOWANCE * length * thinning
        with np.errstate(all="ignore"):
            for i in range(length):
                for _ in range(thinning):
                    self.advance()
                draws[:, i] = self.frame.place(self.x)
                tick(thinning)
        return draws


def _turned(ends: Array, left: Array, right: Array) -> Mask:
    """Whether two adjoining stretches turn back, given their sums of momenta and the four momenta at their ends.

    Each is also tried with one point of the other, since a whole turn would pass the test on the outer ends alone.
    """
    spans = np.array([left + ends[2], left + right, ends[1] + right])
    return np.asarray(np.vecdot(ends[_ENDS], spans).min(axis=(0, 1)) <= 0)


@cache
def _subtrees(count: int) -> tuple[Index, Array]:
    """For each subtree of a doubling: the four ends of its halves, and how many points there are up to its last."""
    halves = 1 << np.arange(count.bit_length() - 1)
    half = np.repeat(halves, count // (2 * halves))
    start = np.concatenate([np.arange(0, count, 2 * h) for h in halves.tolist()])
    return np.array([start, start + half - 1, start + half, start + 2 * half - 1]), (start + 2.0 * half)[:, None]


def _until_turn(p: Array, sums: Array) -> Array:
    """For each chain, how many points there are up to the end of the first subtree that turns; inf if none does."""
    if len(p) == 1:
        return np.full(p.shape[1], np.inf)
    places, lengths = _subtrees(len(p))
    ends, totals = p[places], sums[places]
    turned = _turned(ends, totals[1] - totals[0] + ends[0], totals[3] - totals[1])
    return np.asarray(np.where(turned, lengths, np.inf).min(axis=0))
