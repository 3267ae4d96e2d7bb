"""What trials show of a curve with a Python function in it, whose graph shows nothing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr, parameter, substitute, walk
from thetahat.engine.program import program
from thetahat.estimate.starts.amplitudes import Amplitudes
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.numerics.arrays import Array

#: A curve is linear along a step if its second difference is below this share of its first difference,
_LINEAR_TOLERANCE = 1e-9
#: at every point where the first difference is above this share of the curve, and so well above rounding.
_LEAST_CHANGE = 1e-4
#: The most parameters that are drawn again together: a height, a position, a width and one more.
_LARGEST_COMPONENT = 4


def opaque_amplitudes(problem: CurveProblem) -> tuple[list[str], Amplitudes | None]:
    """Parameters in which the curve is jointly linear, and the change of variables if any of them is a logarithm."""
    curve, transform, names = problem.curve, problem.transform, problem.names
    exponentials = {name: ops.exp(parameter(name)) for name in names}
    outside = set(walk([curve], stop=set(exponentials.values())))
    logged = [name for name in names if exponentials[name] in outside and parameter(name) not in outside]

    def unlogged(chosen: Sequence[str]) -> Expr:
        return substitute([curve], {exponentials[name]: parameter(name) for name in chosen})[0]

    theta = np.tile(problem.base, (40, 1))
    problem.sampler(theta, names).match_curve(curve)
    theta[:, transform.positions(logged)] = np.exp(theta[:, transform.positions(logged)])
    linear = _seem_linear(replace(problem, curve=unlogged(logged)), theta)
    changed = [name for name in linear if name in logged]
    if not changed:
        return linear, None
    return linear, Amplitudes(unlogged(changed), changed, np.eye(len(changed)), np.ones(len(changed), dtype=bool))


def _seem_linear(problem: CurveProblem, theta: Array) -> list[str]:
    """A large set of parameters in which second differences at the points `theta` vanish."""
    transform, rows, rng = problem.transform, problem.rows, problem.rng
    evaluate = program([problem.curve], transform.layout)
    middle = evaluate.values(theta, rows)[0]

    def is_linear_in(chosen: list[str]) -> bool:
        at = transform.positions(chosen)
        step = np.zeros(theta.shape)
        step[:, at] = theta[:, at] * rng.uniform(0.3, 0.9, (len(theta), len(at)))
        down, up = (evaluate.values(theta + k * step, rows)[0] for k in (-1, 1))
        first_difference = np.abs(up - down).max(axis=1)
        second_difference = np.abs(up + down - 2 * middle).max(axis=1)
        informative = first_difference > _LEAST_CHANGE * np.abs(middle).max(axis=1)
        return bool(informative.any() and (second_difference < _LINEAR_TOLERANCE * first_difference)[informative].all())

    def greedily(candidates: list[str]) -> list[str]:
        chosen = candidates[:1]
        for name in candidates[1:]:
            if is_linear_in([*chosen, name]):
                chosen.append(name)
        return chosen

    alone = [name for name in problem.names if is_linear_in([name])]
    first = greedily(alone)
    if len(first) == len(alone):
        return first
    # A factor of the whole curve, if it is taken first, shuts out the heights of all its parts.
    return max(first, greedily([name for name in alone if name not in first] + first), key=len)


def partly_redrawn(point: Array, drawn: Array, rng: np.random.Generator) -> Array:
    """Copies of `point`, each with a few coordinates from a row of `drawn`: neighbours as written, or any."""
    count, size = drawn.shape
    lengths = rng.integers(1, min(size, _LARGEST_COMPONENT + 1), size=(count, 1))
    in_order = (np.arange(size) - rng.integers(size, size=(count, 1))) % size
    ranks = np.where(rng.random((count, 1)) < 0.6, in_order, rng.permuted(in_order, axis=1))
    return np.where(ranks < lengths, drawn, point)
