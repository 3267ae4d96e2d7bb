"""The No-U-Turn sampler (Hoffman and Gelman 2014, algorithm 3), with multinomial sampling (Betancourt 2017, A.3).

It moves in x, where v = metric.forward(x), so the mass matrix is the identity. All chains double their trajectories in
step. In place of the recursion of BuildTree, a doubling is integrated whole, and the U-turns of all its subtrees are
then found at once, so that a leapfrog step costs Python little more than the call for the gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from thetahat.bayes.bridge import bridge
from thetahat.bayes.draws import Evidence
from thetahat.bayes.metric import Metric
from thetahat.bayes.target import Target
from thetahat.numerics.arrays import Array, Index, Mask

MAX_DEPTH = 10
#: Hoffman and Gelman's Δmax: a larger error in the energy is a divergence.
_MAX_ENERGY_ERROR = 1000.0
#: The shares of the warm-up after which the metric is fitted anew.
_WINDOWS = (0.15, 0.35, 0.75)
#: Calls for the gradient that a run may take for each of its transitions, and the depth once those are spent.
_GRADIENTS_PER_TRANSITION = 200
_SHORT_DEPTH = 5
#: A state is these three along its first axis.
_POSITION, _MOMENTUM, _GRADIENT = range(3)
#: The first and the last of the four ends, for each of the three spans that `_makes_u_turn` tries.
_SPAN_ENDS = np.array([[0, 0, 1], [2, 3, 3]])


@dataclass
class TransitionCounts:
    """What some transitions met, summed over the chains."""

    transitions: int = 0
    divergences: int = 0
    #: Trajectories that reached the greatest depth without a U-turn.
    at_max_depth: int = 0
    #: Calls for the gradient, each for all the chains that were still going.
    gradients: int = 0


class Chains:
    """Several chains with one metric and one step size."""

    def __init__(self, target: Target, metric: Metric, v: Array, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self.counts = TransitionCounts()
        self.step_size = 0.8 / target.size**0.25
        self._gradient_budget = 0
        self._start_at(metric, v)

    def _start_at(self, metric: Metric, v: Array) -> None:
        self.metric = metric
        self.x = metric.whiten(v)
        with np.errstate(all="ignore"):
            found = self._density_of(np.arange(len(v)))(v)
            self.gradient = metric.vjp(found[:, :-1])
        self.log_density = found[:, -1]

    def _density_of(self, chains: Index) -> Callable[[Array], Array]:
        """What gives the gradient and the log density at one point for each of these chains."""
        return self.target.gradient_and_value

    def position(self) -> Array:
        """Each chain's v."""
        return self.metric.forward(self.x)

    def evidence(self, v: Array) -> Evidence:
        """From these chains' draws, shape (chains, length, size)."""
        values = self.target.value(v.reshape(-1, self.target.size)).reshape(v.shape[:2])
        return bridge(self.target.value, self.metric, v, values, self.rng)

    def _leapfrog(
        self, chains: Index, x: Array, momentum: Array, gradient: Array, step: Array, count: int
    ) -> tuple[Array, Array]:
        """The state after each step, shape (3, count, chains, size), and its log density.

        The two half steps of the momentum between one position and the next are taken as one.
        """
        states = np.empty((3, count, *x.shape))
        log_densities = np.empty((count, len(x)))
        evaluate, forward, vjp = self._density_of(chains), self.metric.forward, self.metric.vjp
        momentum = momentum + step / 2 * gradient
        for i in range(count):
            states[_POSITION, i] = x = x + step * momentum
            found = evaluate(forward(x))
            states[_GRADIENT, i] = gradient = vjp(found[:, :-1])
            states[_MOMENTUM, i] = momentum = momentum + step * gradient
            log_densities[i] = found[:, -1]
            if i % 16 == 15 and not np.isfinite(gradient).any():  # every chain has diverged
                states[:, i + 1 :] = log_densities[i + 1 :] = np.nan
                break
        states[_MOMENTUM] -= step / 2 * states[_GRADIENT]  # back from half a step ahead of the position
        self.counts.gradients += i + 1
        return states, log_densities

    def transition(self, max_depth: int = MAX_DEPTH) -> float:
        """Move every chain once. Gives the mean Metropolis probability along the trajectories, for adaptation."""
        rng = self.rng
        chains = len(self.x)
        momentum_sum = rng.standard_normal(self.x.shape)  # Betancourt's rho, of a trajectory of one point so far
        initial_energy = np.vecdot(momentum_sum, momentum_sum) / 2 - self.log_density
        ends = np.array([[self.x, momentum_sum, self.gradient]] * 2)  # the backward and the forward end
        log_total_weight, acceptance_sum, points_seen = np.zeros((3, chains))
        # Varying the step keeps a trajectory from circling back to its start, and lets a chain into narrow places.
        step_sizes = self.step_size * rng.uniform(0.7, 1.1, chains)
        sides = (rng.random((MAX_DEPTH, chains)) < 0.5).astype(np.intp)
        live = np.arange(chains)
        for depth in range(max_depth if self.counts.gradients < self._gradient_budget else _SHORT_DEPTH):
            # Build a subtree of 2^depth points at one end. A point's weight is exp(initial energy - its energy).
            count = 1 << depth
            side = sides[depth, live]
            x, near_momentum, gradient = ends[side, :, live].swapaxes(0, 1)
            step = ((2 * side - 1) * step_sizes[live])[:, None]
            states, log_densities = self._leapfrog(live, x, near_momentum, gradient, step, count)
            momenta = states[_MOMENTUM]
            log_weights = log_densities - np.vecdot(momenta, momenta) / 2 + initial_energy[live]
            partial_sums = momenta.cumsum(axis=0)

            # It is rejected whole if it holds a U-turn or a divergence. BuildTree would have stopped at the first.
            length = _length_to_u_turn(momenta, partial_sums)
            valid = length > count
            accurate = log_weights > -_MAX_ENERGY_ERROR
            if not accurate.all():
                length = self._length_to_divergence(accurate, log_densities, length)
                valid &= accurate.all(axis=0)
                log_weights = np.where(accurate, log_weights, -_MAX_ENERGY_ERROR)
            seen = np.arange(count)[:, None] < length
            acceptance_sum[live] += (np.exp(np.minimum(log_weights, 0)) * seen).sum(axis=0)
            points_seen[live] += seen.sum(axis=0)

            # Biased progressive sampling: enter the subtree with probability min(1, its weight / the old tree's),
            # at a point drawn in proportion to the weights, by the Gumbel-max method.
            log_subtree_weight = np.logaddexp.reduce(log_weights, axis=0)
            moves = valid & (log_subtree_weight - log_total_weight[live] > -rng.standard_exponential(len(live)))
            chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=0)
            point = chosen[moves], moves.nonzero()[0]
            moved = live[moves]
            self.x[moved] = states[_POSITION][point]
            self.gradient[moved] = states[_GRADIENT][point]
            self.log_density[moved] = log_densities[point]
            log_total_weight[live] = np.logaddexp(log_total_weight[live], log_subtree_weight)

            # Join the subtree to the tree. A chain stops if the two together make a U-turn.
            four_ends = np.array([ends[1 - side, _MOMENTUM, live], near_momentum, momenta[0], momenta[-1]])
            old_sum = momentum_sum[live]
            valid &= ~_makes_u_turn(four_ends, old_sum, partial_sums[-1])
            momentum_sum[live] = old_sum + partial_sums[-1]
            ends[side, :, live] = states[:, -1].swapaxes(0, 1)
            live = live[valid]
            if not len(live):
                break
        self.counts.transitions += chains
        self.counts.at_max_depth += len(live)
        return float((acceptance_sum / points_seen).sum() / chains)

    def _length_to_divergence(self, accurate: Mask, log_densities: Array, to_u_turn: Array) -> Array:
        """Count the divergences that precede a U-turn, and give how many points of each subtree bear on adaptation."""
        count, chains = accurate.shape
        first = np.where(accurate.all(axis=0), count, accurate.argmin(axis=0))
        has_no_density = log_densities[np.minimum(first, count - 1), np.arange(chains)] == -np.inf
        # Crossing a constraint ends the trajectory, but shorter steps would not have helped.
        crossed = self.target.has_constraints & has_no_density
        self.counts.divergences += int(((first < np.minimum(to_u_turn, count)) & ~crossed).sum())
        return np.asarray(np.minimum(to_u_turn, first + (~crossed | (count == 1))))

    def warm_up(self, length: int, acceptance: float, tick: Callable[[int], None]) -> None:
        """Adapt the step size, the metric and the non-centring of the latents, from all the chains together."""
        window_ends = [round(share * length) for share in _WINDOWS]
        draws, log_steps = [], []  # of the current window
        self.counts = TransitionCounts()
        self._gradient_budget = _GRADIENTS_PER_TRANSITION * length
        with np.errstate(all="ignore"):
            for i in range(1, length + 1):
                max_depth = 6 if i <= window_ends[0] else 8 if i <= window_ends[1] else MAX_DEPTH
                error = self.transition(max_depth) - acceptance
                draws.append(self.metric.forward(self.x))
                # Robbins and Monro's rule, in place of dual averaging. Near an acceptance of 1 the error is small,
                # and so counts for more.
                self.step_size *= math.exp(max(-1.0, error * 0.5 / (1 - acceptance) ** 0.7 / len(draws) ** 0.5))
                log_steps.append(math.log(self.step_size))
                if i in window_ends:
                    self._adapt_metric(np.array(draws[len(draws) // 4 :]))
                    draws, log_steps = [], []
                tick(1)
        self.step_size = math.exp(np.mean(log_steps[len(log_steps) // 2 :]))
        self.counts = TransitionCounts()

    def _retuned(self, points: Array) -> Array:
        """Non-centre the latents to suit these points, and give them in the new coordinates."""
        if not self.target.transform.noncentred:
            return points
        z = self.target.transform.to_centred(points)
        self.target.tune(points[:: max(1, len(points) // 16)])
        return self.target.transform.from_centred(z)

    def _adapt_metric(self, draws: Array) -> None:
        points = self._retuned(draws.reshape(-1, self.target.size))
        usable = points[np.isfinite(points).all(axis=1)]
        self._start_at(self.metric.refit(usable, len(usable) / 2), points[-len(self.x) :])

    def sample(self, length: int, thinning: int, tick: Callable[[int], None]) -> Array:
        """Draws of v, shape (chains, length, size). `counts` run from the end of the warm-up."""
        draws = np.empty((len(self.x), length, self.target.size))
        self._gradient_budget = self.counts.gradients + _GRADIENTS_PER_TRANSITION * length * thinning
        with np.errstate(all="ignore"):
            for i in range(length):
                for _ in range(thinning):
                    self.transition()
                draws[:, i] = self.position()
                tick(thinning)
        return draws


def _makes_u_turn(ends: Array, left_sum: Array, right_sum: Array) -> Mask:
    """Betancourt's criterion (A.4.2) for two adjoining trees, given the momenta at their four ends and their sums.

    Each is also tried with one point of the other, since a full circle would pass the test on the outer ends alone.
    """
    spans = np.array([left_sum + ends[2], left_sum + right_sum, ends[1] + right_sum])
    return np.asarray(np.vecdot(ends[_SPAN_ENDS], spans).min(axis=(0, 1)) <= 0)


@cache
def _subtrees(count: int) -> tuple[Index, Array]:
    """For each subtree of a doubling: the four ends of its halves, and how many points there are up to its last."""
    halves = 1 << np.arange(count.bit_length() - 1)
    half = np.repeat(halves, count // (2 * halves))
    start = np.concatenate([np.arange(0, count, 2 * h) for h in halves.tolist()])
    return np.array([start, start + half - 1, start + half, start + 2 * half - 1]), (start + 2.0 * half)[:, None]


def _length_to_u_turn(momenta: Array, partial_sums: Array) -> Array:
    """For each chain, how many points there are up to the end of the first subtree that turns; inf if none does."""
    if len(momenta) == 1:
        return np.full(momenta.shape[1], np.inf)
    places, lengths = _subtrees(len(momenta))
    ends, sums = momenta[places], partial_sums[places]
    turns = _makes_u_turn(ends, sums[1] - sums[0] + ends[0], sums[3] - sums[1])
    return np.asarray(np.where(turns, lengths, np.inf).min(axis=0))
