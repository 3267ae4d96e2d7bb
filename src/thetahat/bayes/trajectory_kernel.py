"""The trajectories of `trajectories.py` as machine code, one chain at a time, with the same moves.

    kernel(table, chain, steps, gradient's memory, gradient's table, head, map)

`table` holds some sizes, and `chain` the chain's state and numbers, which the kernel updates. A subtree's points are
kept side by side in `steps`, so BuildTree's recursion becomes a look back from each new point. The kernel knows no
model: it calls a `GradientKernel`. So one serves all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np

from thetahat.bayes.metric import Metric
from thetahat.bayes.trajectories import (
    CHOICE,
    DIRECTION,
    ENTRY,
    GRADIENT,
    MAX_DEPTH,
    MAX_ENERGY_ERROR,
    MOMENTUM,
    POSITION,
    Launches,
    Moves,
    State,
)
from thetahat.engine.kernel import jit
from thetahat.engine.kernel.code import Value, muladd, select
from thetahat.engine.kernel.elementary import exp, log, logaddexp
from thetahat.engine.kernel.gradient import GradientKernel, call_gradient
from thetahat.engine.kernel.loop import add_lanes, module
from thetahat.engine.kernel.run import WORTH_A_THREAD
from thetahat.engine.kernel.vector_code import VectorCode
from thetahat.engine.threads import share
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunk_size

#: Vectors are filled up with zeros to a multiple of this. It spans several registers, whose sums then overlap.
_LANES = 16
#: One chain's share of a call, in rows × instructions, and the most transitions in it.
_WORK_IN_A_BLOCK, _LONGEST_BLOCK = 100_000_000, 100
#: The table.
_WIDTH, _HEAD_SIZE, _DEPTH, _HAS_CONSTRAINTS, _GRADIENT_PLACE = range(5)
#: A point is a block of numbers, followed by a state and the sum of the momenta up to it.
_MOMENTUM_SUM, _VECTORS = 3, 4
_LOG_DENSITY, _LOG_CUMULATIVE_WEIGHT = range(2)
#: The chain is a point with these further numbers, and then its uniform numbers.
_STEP_SIZE, _ACCEPTANCE_SUM, _POINTS_SEEN, _DIVERGED, _AT_MAX_DEPTH, _GRADIENTS = range(2, 8)
#: The points in `steps`: the trajectory's two ends, one that is all zeros, and a copy of the end from which a subtree
#: grows. Then comes the subtree.
_BACKWARD_END, _FORWARD_END, _ZEROS, _NEAR_END = range(4)
#: The rows of a map.
_CENTRE, _DIAGONAL, _LOADINGS = range(3)


class TrajectoryKernel:
    """Holds the memory of so many chains."""

    def __init__(self, gradient: GradientKernel, chains: int, has_constraints: bool) -> None:
        self._gradient, self._function = gradient, _compiled()
        self._width = width = gradient.size + -gradient.size % _LANES
        point = _LANES + _VECTORS * width
        self._table = np.array([width, 0, 0, has_constraints, gradient.length - gradient.size], dtype=np.int64)
        self._chains = np.zeros((chains, point + 3 * MAX_DEPTH))
        self._states = self._chains[:, _LANES:point].reshape(chains, _VECTORS, width)[..., : gradient.size]
        self._uniforms = self._chains[:, point:].reshape(chains, MAX_DEPTH, 3)
        steps = np.zeros((chains, _NEAR_END + 1 + 2 ** (MAX_DEPTH - 1), point))  # only the pages in use take memory
        self._inputs = np.zeros((chains, gradient.length + _LANES))
        self._memory = list(zip(self._chains, steps, self._inputs, strict=True))
        self._maps: list[tuple[Index, Array]] = []
        #: Rows × instructions in a recent transition of one chain.
        self._work = 0.0

    def set_metrics(self, metrics: Sequence[Metric], inputs: Array) -> None:
        """The maps from x to v, whose heads are equally long; and the gradient's inputs at any one point."""
        size = self._gradient.size
        self._inputs[:, : len(inputs)] = inputs
        self._table[_HEAD_SIZE] = len(metrics[0].head)
        self._maps = []
        for metric in metrics:
            rows = np.zeros((_LOADINGS + len(metric.head), self._width))
            rows[:, :size] = np.vstack([metric.centre, metric.diagonal, metric.loadings])
            rows[_CENTRE, size : len(inputs)] = inputs[size : self._width]  # the last vector of v reaches into them
            self._maps.append((metric.head.astype(np.int64), rows))

    @property
    def block_length(self) -> int:
        """How many transitions to make in one call, so that threads repay their start and Ctrl-C is still seen."""
        most = chunk_size(self._states[:, POSITION].size)
        return int(np.clip(_WORK_IN_A_BLOCK // max(self._work, 1.0), 1, min(most, _LONGEST_BLOCK)))

    def __call__(self, state: State, launches: Launches, metric_index: Sequence[int]) -> Moves:
        """Move every chain, under its own metric."""
        numbers, states = self._chains, self._states
        count, chains, depth, _ = launches.uniforms.shape
        states[:, POSITION], states[:, GRADIENT], numbers[:, _LOG_DENSITY] = state
        numbers[:, _ACCEPTANCE_SUM:_LANES] = 0.0
        self._table[_DEPTH] = depth
        path = np.empty(launches.momentum.shape)

        def run(chain: int) -> None:
            arguments = self._table, *self._memory[chain], self._gradient.table, *self._maps[metric_index[chain]]
            own, uniforms = numbers[chain], self._uniforms[chain, :depth]
            position, momentum = states[chain, POSITION], states[chain, MOMENTUM]
            for i, launch in enumerate(zip(*(part[:, chain] for part in launches), strict=True)):
                momentum[:], own[_STEP_SIZE], uniforms[:] = launch
                self._function(*arguments)
                path[i, chain] = position

        if count * self._work > WORTH_A_THREAD:
            share(run, range(chains))
        else:
            for chain in range(chains):
                run(chain)
        sums, seen, diverged, at_max_depth, gradients = numbers[:, _ACCEPTANCE_SUM : _GRADIENTS + 1].T.tolist()
        self._work = self._gradient.work * sum(gradients) / (count * chains)
        return Moves(
            State(path[-1], states[:, GRADIENT].copy(), numbers[:, _LOG_DENSITY].copy()),
            path,
            sum(each / points for each, points in zip(sums, seen, strict=True)) / chains,
            int(sum(diverged)),
            int(sum(at_max_depth)),
            int(max(gradients)),
        )


@cache
def _compiled() -> Callable[..., int]:
    return jit.build(module(_TrajectoryWriter().code, jit.lanes()))


class _TrajectoryWriter(VectorCode):
    """Writes the kernel as it is made. Points are named by pointers."""

    def __init__(self) -> None:
        super().__init__(_LANES, jit.has_fma())
        table, self.chain, self.steps, self.inputs, self.gradient_table, self.head, self.map = map(self.array, range(7))
        self.width, self.head_size, max_depth = (self.read(table, k, "i64") for k in (_WIDTH, _HEAD_SIZE, _DEPTH))
        self.has_constraints = self.read(table, _HAS_CONSTRAINTS, "i64") > 0
        self.by_v = self.offset(self.inputs, self.read(table, _GRADIENT_PLACE, "i64"))
        self.length = self.width * _VECTORS + _LANES
        self.zero = Value(self.code, "", 1).like(0)
        with self.without_gil():
            self.initial_energy = self._begin()
            with self.loop(self.integer(0), max_depth) as depth:
                self._double(depth)
            self._add(_AT_MAX_DEPTH, 1)
            self.code.write("br label %stop")
            self.code.begin("stop")
        self.finish()

    # Points and their vectors

    def _point(self, index: Value | int) -> str:
        return self.offset(self.steps, self.length * index)

    def _vector(self, point: str, which: int) -> str:
        return self.offset(point, self.width * which + _LANES)

    def _get(self, point: str, which: int, at: Value) -> Value:
        return self.read(self._vector(point, which), at, lanes=_LANES)

    def _set(self, point: str, which: int, at: Value, value: Value) -> None:
        self.write(value, self._vector(point, which), at)

    def _map_row(self, row: Value | int, at: Value) -> Value:
        return self.read(self.offset(self.map, self.width * row), at, lanes=_LANES)

    def _coordinates(self, carried: Sequence[Value] = ()) -> AbstractContextManager[Value]:
        return self.loop(self.integer(0), self.width, _LANES, carried)

    def _copy(self, source: str, target: str, vectors: Sequence[int] = (POSITION, MOMENTUM, GRADIENT)) -> None:
        with self._coordinates() as at:
            for which in vectors:
                self._set(target, which, at, self._get(source, which, at))

    def _add(self, number: int, change: Value | float) -> None:
        self.write(self.read(self.chain, number) + change, self.chain, number)

    # The trajectory

    def _begin(self) -> Value:
        """Make a trajectory of one point, and give its energy."""
        near = self._point(_NEAR_END)
        self._copy(self.chain, self._point(_BACKWARD_END))
        self._copy(self.chain, self._point(_FORWARD_END))
        self.write(self.zero, self.chain, _LOG_CUMULATIVE_WEIGHT)
        (squares,) = self.accumulators(1)
        with self._coordinates([squares]) as at:
            momentum = self._get(self.chain, MOMENTUM, at)
            self._set(near, _MOMENTUM_SUM, at, momentum)
            squares = self.carry(squares, muladd(momentum, momentum, squares))
        return add_lanes(squares) * 0.5 - self.read(self.chain, _LOG_DENSITY)

    def _double(self, depth: Value) -> None:
        uniforms = self.offset(self.chain, self.length + depth * 3)
        forward = self.read(uniforms, DIRECTION) < 0.5
        side = forward.cast("zext", "i64")
        step_size = self.read(self.chain, _STEP_SIZE)
        step = select(forward, step_size, -step_size)
        near, count = self._point(_NEAR_END), self.integer(1).apply("shl", depth)
        self._copy(self._point(side), near)
        self.write(self.zero.like(-math.inf), near, _LOG_CUMULATIVE_WEIGHT)
        with self.loop(self.integer(1), count + 1) as taken:
            before, point = self._subtree(taken - 1), self._subtree(taken)
            log_weight = self._leapfrog(before, point, step)
            self._check_accuracy(log_weight, point, count)
            cumulative = logaddexp(self.read(before, _LOG_CUMULATIVE_WEIGHT), log_weight)
            self.write(cumulative, point, _LOG_CUMULATIVE_WEIGHT)
            self._check_subtrees(taken)
        last = self._subtree(count)
        self._sample(uniforms, count)
        self._stop_at_u_turn([self._point(1 - side), near, self._subtree(1), last], self._point(_ZEROS))
        self._copy(last, self._point(side))
        self._copy(last, near, [_MOMENTUM_SUM])

    def _subtree(self, taken: Value | int) -> str:
        """The point after so many steps."""
        return self._point(taken + _NEAR_END)

    def _leapfrog(self, before: str, point: str, step: Value) -> Value:
        """Take one step, and give the new point's log weight."""
        whole, half = step.spread(_LANES), (step * 0.5).spread(_LANES)
        with self._coordinates() as at:
            momentum = muladd(half, self._get(before, GRADIENT, at), self._get(before, MOMENTUM, at))
            self._set(point, MOMENTUM, at, momentum)
            self._set(point, POSITION, at, muladd(whole, momentum, self._get(before, POSITION, at)))
        self._forward(point)
        log_density = call_gradient(self, self.inputs, self.gradient_table)
        self.write(log_density, point, _LOG_DENSITY)
        self._add(_GRADIENTS, 1)
        self._vjp(point)
        (squares,) = self.accumulators(1)
        with self._coordinates([squares]) as at:
            momentum = muladd(half, self._get(point, GRADIENT, at), self._get(point, MOMENTUM, at))
            self._set(point, MOMENTUM, at, momentum)
            self._set(point, _MOMENTUM_SUM, at, self._get(before, _MOMENTUM_SUM, at) + momentum)
            squares = self.carry(squares, muladd(momentum, momentum, squares))
        return log_density - add_lanes(squares) * 0.5 + self.initial_energy

    def _forward(self, point: str) -> None:
        """As `Metric.forward`, into the gradient's inputs."""
        x = self._vector(point, POSITION)
        with self._coordinates() as at:
            own = muladd(self._map_row(_DIAGONAL, at), self._get(point, POSITION, at), self._map_row(_CENTRE, at))
            self.write(own, self.inputs, at)
            with self.when(self.head_size > 0):
                (total,) = self.accumulators(1)
                with self.loop(self.integer(0), self.head_size, carried=[total]) as k:
                    factor = self.read(x, self.read(self.head, k, "i64")).spread(_LANES)
                    total = self.carry(total, muladd(factor, self._map_row(k + _LOADINGS, at), total))
                self.write(own + total, self.inputs, at)

    def _vjp(self, point: str) -> None:
        """As `Metric.vjp`."""
        with self._coordinates() as at:
            self._set(point, GRADIENT, at, self.read(self.by_v, at, lanes=_LANES) * self._map_row(_DIAGONAL, at))
        with self.when(self.head_size > 0), self.loop(self.integer(0), self.head_size) as k:
            (total,) = self.accumulators(1)
            with self._coordinates([total]) as at:
                product = muladd(self.read(self.by_v, at, lanes=_LANES), self._map_row(k + _LOADINGS, at), total)
                total = self.carry(total, product)
            self.write(add_lanes(total), self._vector(point, GRADIENT), self.read(self.head, k, "i64"))

    def _check_accuracy(self, log_weight: Value, point: str, count: Value) -> None:
        """Stop at a divergence or beyond a constraint, and else count the point's Metropolis probability."""
        with self.when(log_weight.compare("ule", -MAX_ENERGY_ERROR), then_to="stop"):
            crossed = self.has_constraints & self.read(point, _LOG_DENSITY).compare("oeq", -math.inf)
            self._add(_DIVERGED, select(crossed, 0, 1))
            self._add(_POINTS_SEEN, select(crossed & (count > 1), 0, 1))
        self._add(_ACCEPTANCE_SUM, exp(select(log_weight < 0, log_weight, 0)))
        self._add(_POINTS_SEEN, 1)

    def _check_subtrees(self, taken: Value) -> None:
        """Stop if a subtree that ends here makes a U-turn. There is one for each factor 2 in the number of steps."""
        levels = self.integer(self.code.call("i64", "llvm.cttz.i64", ("i64", taken.text), ("i1", "false")))
        with self.when(levels > 0), self.loop(self.integer(0), levels) as level:
            half = self.integer(1).apply("shl", level)
            before, middle = taken - half * 2, taken - half
            ends = [self._subtree(at) for at in (before + 1, middle, middle + 1, taken)]
            self._stop_at_u_turn(ends, self._subtree(before))

    def _stop_at_u_turn(self, ends: Sequence[str], before: str) -> None:
        """For two adjoining trees, given their four ends and the point that has the sum of the momenta before them."""
        products = self.accumulators(6)
        with self._coordinates(products) as at:
            momenta = [self._get(end, MOMENTUM, at) for end in ends]
            first, middle, last = (self._get(point, _MOMENTUM_SUM, at) for point in (before, ends[1], ends[3]))
            left, right = middle - first, last - middle
            spans = {(0, 2): left + momenta[2], (0, 3): left + right, (1, 3): momenta[1] + right}
            pairs = [(momenta[end], span) for both, span in spans.items() for end in both]
            products = [self.carry(old, muladd(*pair, old)) for pair, old in zip(pairs, products, strict=True)]
        turns, *others = (add_lanes(product).compare("ole", 0) for product in products)
        for other in others:
            turns |= other
        with self.when(turns, then_to="stop"):
            pass

    def _sample(self, uniforms: str, count: Value) -> None:
        """Biased progressive sampling. The chain's own cumulative weight is that of the trajectory so far."""
        old, new = (self.read(point, _LOG_CUMULATIVE_WEIGHT) for point in (self.chain, self._subtree(count)))
        self.write(logaddexp(old, new), self.chain, _LOG_CUMULATIVE_WEIGHT)
        with self.when(new - old > log(self.read(uniforms, ENTRY))):
            level = new + log(self.read(uniforms, CHOICE))
            with self.loop(self.integer(1), count + 1) as taken:
                point = self._subtree(taken)
                with self.when(self.read(point, _LOG_CUMULATIVE_WEIGHT).compare("oge", level), then_to="sampled"):
                    self._copy(point, self.chain, [POSITION, GRADIENT])
                    self.write(self.read(point, _LOG_DENSITY), self.chain, _LOG_DENSITY)
        self.code.write("br label %sampled")
        self.code.begin("sampled")
