"""The No-U-Turn sampler (Hoffman and Gelman 2014): its chains, and their warm-up.

The trajectories run as machine code where the gradient is compiled (`trajectory_kernel.py`), and else on NumPy
(`trajectories.py`).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.bayes.bridge import bridge
from thetahat.bayes.draws import Evidence
from thetahat.bayes.metric import Metric
from thetahat.bayes.target import Target
from thetahat.bayes.trajectories import MAX_DEPTH, Launches, Moves, State, follow_trajectories
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: The shares of the warm-up after which the metric is fitted anew.
_WINDOWS = (0.15, 0.35, 0.75)
#: The leapfrog steps that a run may take for each of its transitions, and the depth once those are spent.
_GRADIENTS_PER_TRANSITION = 200
_SHORT_DEPTH = 5


@dataclass
class TransitionCounts:
    """What some transitions met, summed over the chains."""

    transitions: int = 0
    divergences: int = 0
    #: Trajectories that reached the greatest depth without a U-turn.
    at_max_depth: int = 0
    #: The leapfrog steps of each transition's longest trajectory.
    gradients: int = 0


class Chains:
    """Several chains with one metric and one step size."""

    def __init__(self, target: Target, metric: Metric, v: Array, rng: np.random.Generator) -> None:
        self.target, self.rng = target, rng
        self.counts = TransitionCounts()
        self.step_size = 0.8 / target.size**0.25
        self._gradient_budget = 0
        self._kernel = None
        if target.compiled_gradient is not None:
            from thetahat.bayes.trajectory_kernel import TrajectoryKernel

            self._kernel = TrajectoryKernel(target.compiled_gradient, len(v), target.has_constraints)
        self._set_metric(metric)
        self._start_at(v)

    def _set_metric(self, metric: Metric) -> None:
        self.metric = metric
        if self._kernel is not None:
            self._kernel.set_metrics(self._metrics_of_v(), self.target.transform.inputs(metric.centre[None])[0])

    def _metrics_of_v(self) -> Sequence[Metric]:
        """The maps from x to v."""
        return [self.metric]

    def _metric_index(self) -> Sequence[int]:
        """Which of those each chain is under."""
        return [0] * len(self.state.x)

    def _start_at(self, v: Array) -> None:
        x = self.metric.whiten(v)
        with np.errstate(all="ignore"):
            self.state = State(x, *self._density(np.arange(len(v)), x))

    def _density(self, chains: Index, x: Array) -> tuple[Array, Array]:
        """The gradient by x and the log density, at one point for each of these chains."""
        found = self.target.gradient_and_value(self.metric.forward(x))
        return self.metric.vjp(found[:, :-1]), found[:, -1]

    def position(self) -> Array:
        """Each chain's v."""
        return self.metric.forward(self.state.x)

    def evidence(self, v: Array) -> Evidence:
        """From these chains' draws, shape (chains, length, size)."""
        values = self._log_densities(v.reshape(-1, self.target.size)).reshape(v.shape[:2])
        return bridge(self._log_densities, self.metric, v, values, self.rng)

    def _log_densities(self, v: Array) -> Array:
        """As `Target.value`. A gradient that is compiled already gives them sooner."""
        if self._kernel is None:
            return self.target.value(v)
        values = np.concatenate([self.target.gradient_and_value(v[some])[:, -1] for some in chunks(*v.shape)])
        return np.where(np.isfinite(values), values, -np.inf)

    def transition(self, max_depth: int = MAX_DEPTH) -> float:
        """Move every chain once. Gives the mean Metropolis probability along the trajectories, for adaptation."""
        return self._move(1, max_depth).acceptance

    def _move(self, count: int, max_depth: int) -> Moves:
        """Make so many transitions. More than one need the kernel."""
        rng, counts, (chains, size) = self.rng, self.counts, self.state.x.shape
        depth = max_depth if counts.gradients < self._gradient_budget else _SHORT_DEPTH
        # Varying the step keeps a trajectory from circling back to its start, and lets a chain into narrow places.
        step_sizes = rng.uniform(0.7 * self.step_size, 1.1 * self.step_size, (count, chains))
        momenta, uniforms = rng.standard_normal((count, chains, size)), rng.random((count, chains, depth, 3))
        launches = Launches(momenta, step_sizes, uniforms)
        if self._kernel is None:
            moves = follow_trajectories(self._density, self.state, launches, self.target.has_constraints)
        else:
            moves = self._kernel(self.state, launches, self._metric_index())
        self.state = moves.state
        counts.transitions += count * chains
        counts.divergences += moves.divergences
        counts.at_max_depth += moves.at_max_depth
        counts.gradients += moves.gradients
        return moves

    def _next_positions(self, most: int) -> Array:
        """Make one transition or more, and give the v after each: shape (transitions, chains, size)."""
        path = self._move(1 if self._kernel is None else min(most, self._kernel.block_length), MAX_DEPTH).path
        return self.metric.forward(path.reshape(-1, self.target.size)).reshape(path.shape)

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
                draws.append(self.metric.forward(self.state.x))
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
        self._set_metric(self.metric.refit(usable, len(usable) / 2))
        self._start_at(points[-len(self.state.x) :])

    def sample(self, length: int, thinning: int, tick: Callable[[int], None]) -> Array:
        """Draws of v, shape (chains, length, size). `counts` run from the end of the warm-up."""
        draws = np.empty((len(self.state.x), length, self.target.size))
        self._gradient_budget = self.counts.gradients + _GRADIENTS_PER_TRANSITION * length * thinning
        with np.errstate(all="ignore"):
            done = 0
            while done < length * thinning:
                positions = self._next_positions(length * thinning - done)
                kept = positions[(thinning - 1 - done) % thinning :: thinning]
                draws[:, done // thinning : done // thinning + len(kept)] = kept.swapaxes(0, 1)
                done += len(positions)
                tick(len(positions))
        return draws
