"""One NUTS trajectory for each chain (Hoffman and Gelman 2014, algorithm 3; Betancourt 2017, A.3), on NumPy.

It moves in x, where v = metric.forward(x), so the mass matrix is the identity. All chains double their trajectories in
step. In place of the recursion of BuildTree, a doubling is integrated whole, and the U-turns of all its subtrees are
then found at once, so that a leapfrog step costs Python little more than the call for the gradient.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index, Mask

MAX_DEPTH = 10
#: Hoffman and Gelman's Δmax: a larger error in the energy is a divergence.
MAX_ENERGY_ERROR = 1000.0
#: A state is these three along its first axis.
POSITION, MOMENTUM, GRADIENT = range(3)
#: What the uniform numbers of a doubling decide: its direction, whether the chain moves into it, and to which point.
DIRECTION, ENTRY, CHOICE = range(3)
#: The first and the last of the four ends, for each of the three spans that `_makes_u_turn` tries.
_SPAN_ENDS = np.array([[0, 0, 1], [2, 3, 3]])

#: Given some of the chains and an x for each: the gradients by x, and the log densities.
Density = Callable[[Index, Array], tuple[Array, Array]]


class State(NamedTuple):
    """Where the chains are. Each array has a row for each."""

    x: Array
    gradient: Array
    log_density: Array


class Launches(NamedTuple):
    """The random numbers of some transitions in a row. The first two axes are the transitions and the chains."""

    momentum: Array
    step_size: Array
    #: Three for each depth that a trajectory may reach.
    uniforms: Array


class Moves(NamedTuple):
    """Where some transitions took the chains, and what they met."""

    state: State
    #: The x after each transition.
    path: Array
    #: The mean Metropolis probability along a chain's trajectories, averaged over the chains.
    acceptance: float
    divergences: int
    at_max_depth: int
    #: The leapfrog steps of the chain that took the most.
    gradients: int


def follow_trajectories(density: Density, state: State, launch: Launches, has_constraints: bool) -> Moves:
    """Make one transition. With constraints, a point of no density ends a trajectory but is no divergence."""
    (momentum,), (step_size,), (uniforms,) = launch
    chains, max_depth, _ = uniforms.shape
    x, gradient, log_density = (part.copy() for part in state)
    momentum_sum = momentum.copy()  # Betancourt's rho, of a trajectory of one point so far
    initial_energy = np.vecdot(momentum_sum, momentum_sum) / 2 - log_density
    ends = np.array([[x, momentum_sum, gradient]] * 2)  # the backward and the forward end
    log_total_weight, acceptance_sum, points_seen = np.zeros((3, chains))
    sides = (uniforms[..., DIRECTION] < 0.5).astype(np.intp)
    log_uniforms = np.log(uniforms)
    live = np.arange(chains)
    divergences = gradients = 0
    for depth in range(max_depth):
        # Build a subtree of 2^depth points at one end. A point's weight is exp(initial energy - its energy).
        count = 1 << depth
        side = sides[live, depth]
        near = ends[side, :, live].swapaxes(0, 1)
        step = ((2 * side - 1) * step_size[live])[:, None]
        states, log_densities, taken = _leapfrog(density, live, near, step, count)
        gradients += taken
        momenta = states[MOMENTUM]
        log_weights = log_densities - np.vecdot(momenta, momenta) / 2 + initial_energy[live]
        partial_sums = momenta.cumsum(axis=0)

        # It is rejected whole if it holds a U-turn or a divergence. BuildTree would have stopped at the first.
        length = _length_to_u_turn(momenta, partial_sums)
        valid = length > count
        accurate = log_weights > -MAX_ENERGY_ERROR
        if not accurate.all():
            length, diverged = _length_to_divergence(accurate, has_constraints & (log_densities == -np.inf), length)
            divergences += diverged
            valid &= accurate.all(axis=0)
            log_weights = np.where(accurate, log_weights, -MAX_ENERGY_ERROR)
        seen = np.arange(count)[:, None] < length
        acceptance_sum[live] += (np.exp(np.minimum(log_weights, 0)) * seen).sum(axis=0)
        points_seen[live] += seen.sum(axis=0)

        # Biased progressive sampling: enter the subtree with probability min(1, its weight / the old tree's),
        # at a point drawn in proportion to the weights.
        cumulative = np.logaddexp.accumulate(log_weights, axis=0)
        moves = valid & (cumulative[-1] - log_total_weight[live] > log_uniforms[live, depth, ENTRY])
        chosen = (cumulative >= cumulative[-1] + log_uniforms[live, depth, CHOICE]).argmax(axis=0)
        point = chosen[moves], moves.nonzero()[0]
        moved = live[moves]
        x[moved] = states[POSITION][point]
        gradient[moved] = states[GRADIENT][point]
        log_density[moved] = log_densities[point]
        log_total_weight[live] = np.logaddexp(log_total_weight[live], cumulative[-1])

        # Join the subtree to the tree. A chain stops if the two together make a U-turn.
        four_ends = np.array([ends[1 - side, MOMENTUM, live], near[MOMENTUM], momenta[0], momenta[-1]])
        old_sum = momentum_sum[live]
        valid &= ~_makes_u_turn(four_ends, old_sum, partial_sums[-1])
        momentum_sum[live] = old_sum + partial_sums[-1]
        ends[side, :, live] = states[:, -1].swapaxes(0, 1)
        live = live[valid]
        if not len(live):
            break
    acceptance = float((acceptance_sum / points_seen).sum() / chains)
    return Moves(State(x, gradient, log_density), x[None], acceptance, divergences, len(live), gradients)


def _leapfrog(density: Density, chains: Index, start: Array, step: Array, count: int) -> tuple[Array, Array, int]:
    """The state after each step, shape (3, count, chains, size), its log density, and how many steps were taken.

    The two half steps of the momentum between one position and the next are taken as one.
    """
    x, momentum, gradient = start
    states = np.empty((3, count, *x.shape))
    log_densities = np.empty((count, len(x)))
    momentum = momentum + step / 2 * gradient
    for i in range(count):
        states[POSITION, i] = x = x + step * momentum
        gradient, log_densities[i] = density(chains, x)
        states[GRADIENT, i] = gradient
        states[MOMENTUM, i] = momentum = momentum + step * gradient
        if i % 16 == 15 and not np.isfinite(gradient).any():  # every chain has diverged
            states[:, i + 1 :] = log_densities[i + 1 :] = np.nan
            break
    states[MOMENTUM] -= step / 2 * states[GRADIENT]  # back from half a step ahead of the position
    return states, log_densities, i + 1


def _length_to_divergence(accurate: Mask, is_outside: Mask, to_u_turn: Array) -> tuple[Array, int]:
    """How many points of each subtree bear on adaptation, and the number of divergences that precede a U-turn."""
    count, chains = accurate.shape
    first = np.where(accurate.all(axis=0), count, accurate.argmin(axis=0))
    # Crossing a constraint ends the trajectory, but shorter steps would not have helped.
    crossed = is_outside[np.minimum(first, count - 1), np.arange(chains)]
    divergences = int(((first < np.minimum(to_u_turn, count)) & ~crossed).sum())
    return np.minimum(to_u_turn, first + (~crossed | (count == 1))), divergences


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
