"""The trust-region subproblem for each problem of a batch, inside a box (Nocedal and Wright, section 4.3).

The step maximises the quadratic model gᵀp - ½·pᵀHp subject to |p| <= trust_radius, in scaled coordinates. Negative
eigenvalues of H are replaced by their absolute values (section 3.4), so the book's "hard case" does not arise.
"""

from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.bordered import BorderedMatrix, Symmetric, multiply, restricted
from thetahat.numerics.curvature import LARGEST_ENTRY
from thetahat.numerics.stacked import FEW_COORDINATES, eliminate, is_crowded
from thetahat.optimize.bordered_step import ModifiedSystem

#: Eigenvalues of the scaled information below this are rounding error.
_LEAST_EIGENVALUE = 1e-14
#: The objective counts as concave unless an eigenvalue is below minus this.
_CONCAVITY_TOLERANCE = 1e-7
#: A factorisation with a pivot below this has lost half its digits, and the eigenvectors are used instead.
_LEAST_PIVOT = 1e-8
#: A step may be this many times the trust radius. The radius is a rough guess, so an exact solve would be wasted.
_RADIUS_SLACK = 1.1
#: A point that is not concave and has a decrement below this is near a saddle.
_SADDLE_DECREMENT = 1e-2
#: Above this many coordinates, eigenvectors cost so much that a Cholesky factorisation is tried first.
_MANY_COORDINATES = 40
_DAMPING_ITERATIONS = 12
_ACTIVE_SET_ITERATIONS = 3


class Step(NamedTuple):
    """A proposed step for each problem."""

    #: Where it leads, its length in scaled coordinates, and its gain by the quadratic model.
    theta: Array
    length: Array
    predicted_gain: Array
    #: The Newton decrement where it starts, and whether the objective is concave there, in the free coordinates.
    decrement: Array
    concave: Mask


def blocked(theta: Array, direction: Array, low: Array, high: Array) -> Mask:
    """Coordinates on a side of the box that `direction` does not lead away from."""
    return ((theta <= low) & ~(direction > 0)) | ((theta >= high) & ~(direction < 0))


def trust_region_step(
    theta: Array,
    score: Array,
    information: Symmetric,
    scale: Array,
    trust_radius: Array,
    low: Array,
    high: Array,
    max_step: Array,
) -> Step:
    """The step of at most `trust_radius`, in coordinates multiplied by `scale`. A radius of NaN is not yet known."""
    free = scale > 0
    on_bound = ((theta <= low) | (theta >= high)).any()
    if on_bound:
        free &= ~blocked(theta, score, low, high)
    if free.all():
        gradient, matrix = score / scale, _scaled(information, scale)
    else:
        scale = np.where(free, scale, 1.0)
        gradient, matrix = _restricted(score / scale, _scaled(information, scale), free)
    move, decrement, concave = _solve_subproblem(gradient, matrix, trust_radius)
    move *= free
    if on_bound:  # the step may leave the box although the gradient points into it: fix those coordinates too
        for _ in range(_ACTIVE_SET_ITERATIONS):
            outward = free & blocked(theta, move, low, high)
            again = np.flatnonzero(outward.any(axis=1))
            if not len(again):
                break
            free &= ~outward
            equations = _restricted(gradient[again], matrix[again], free[again])
            move[again] = _solve_subproblem(*equations, trust_radius[again])[0] * free[again]

    def predicted_gain(end: Array) -> Array:
        scaled = (end - theta) * scale
        return _dot(gradient - 0.5 * multiply(matrix, scaled), scaled)

    delta = move / scale
    delta /= (np.abs(delta) / max_step).max(axis=1, initial=1.0, keepdims=True)
    end = theta + delta
    if ((end < low) | (end > high)).any():
        projected = end.clip(low, high)
        truncated = _to_first_bound(theta, delta, low, high)
        end = np.where((predicted_gain(projected) >= predicted_gain(truncated))[:, None], projected, truncated)
    return Step(end, _norm(delta * scale), predicted_gain(end), decrement, concave)


def _to_first_bound(theta: Array, delta: Array, low: Array, high: Array) -> Array:
    """The end of the step `delta`, stopped exactly on the first side of the box that it meets."""
    side = np.where(delta > 0, high, low)
    room = np.where(delta == 0, np.inf, (side - theta) / delta)
    fraction = np.minimum(room.min(axis=1, keepdims=True), 1.0)
    return np.where(room <= fraction, side, theta + fraction * delta)


def _dot(a: Array, b: Array) -> Array:
    product: Array = np.add.reduce(a * b, axis=1)
    return product


def _norm(vectors: Array) -> Array:
    return np.sqrt(_dot(vectors, vectors))


def _scaled(information: Symmetric, scale: Array) -> Symmetric:
    if isinstance(information, BorderedMatrix):
        return information.scaled(1 / scale)
    return information / scale[:, None] / scale[..., None]


def _restricted(gradient: Array, matrix: Symmetric, free: Mask) -> tuple[Array, Symmetric]:
    """The same equations, with a step of zero for each coordinate that is not free."""
    matrix = restricted(matrix, free)
    if isinstance(matrix, BorderedMatrix):
        matrix.add_to_diagonal(np.where(free, 0.0, 1.0))
    else:
        np.einsum("bii->bi", matrix)[~free] = 1.0
    return np.where(free, gradient, 0.0), matrix


def _solve_subproblem(gradient: Array, matrix: Symmetric, trust_radius: Array) -> tuple[Array, Array, Mask]:
    """The step without regard to the box, the Newton decrement, and whether the model is concave."""
    count, size = gradient.shape
    if not size:
        return gradient.copy(), np.zeros(count), np.ones(count, dtype=bool)
    if isinstance(matrix, BorderedMatrix):
        clipped = BorderedMatrix(matrix.layout, matrix.entries.clip(-LARGEST_ENTRY, LARGEST_ENTRY))
        return _eliminated_steps(gradient, ModifiedSystem(clipped), trust_radius)
    matrix = np.minimum(np.maximum(matrix, -LARGEST_ENTRY), LARGEST_ENTRY)  # so that products do not overflow
    if size <= _MANY_COORDINATES and not is_crowded(count, size):
        return _damped_steps(gradient, matrix, trust_radius)
    move = _newton_steps(gradient, matrix)
    decrement = _dot(gradient, move)
    concave = np.ones(count, dtype=bool)
    rest = ~(_norm(move) <= np.fmin(_RADIUS_SLACK * trust_radius, np.inf))
    if rest.any():
        move[rest], decrement[rest], concave[rest] = _damped_steps(gradient[rest], matrix[rest], trust_radius[rest])
    return move, decrement, concave


def _newton_steps(gradient: Array, matrix: Array) -> Array:
    """Newton's steps, or NaN where a matrix is not safely positive definite. Far cheaper than eigenvectors."""
    if gradient.shape[1] <= FEW_COORDINATES:
        return eliminate(matrix, gradient[..., None], _LEAST_PIVOT)[..., 0]
    from scipy.linalg import lapack

    steps = np.full(gradient.shape, np.nan)
    for at in range(len(steps)):
        cholesky, step, failed = lapack.dposv(matrix[at], gradient[at])
        if not failed and np.diag(cholesky).min() ** 2 > _LEAST_PIVOT:
            steps[at] = step
    return steps


def _damped_steps(gradient: Array, matrix: Array, trust_radius: Array) -> tuple[Array, Array, Mask]:
    """Solve (|H| + λI)·p = g along the eigenvectors of H, with the least λ >= 0 that keeps p within the radius."""
    eigenvalues, vectors = eigh(matrix)
    slope = (gradient[:, None] @ vectors)[:, 0]
    curvature = np.maximum(np.abs(eigenvalues), _LEAST_EIGENVALUE)
    move = slope / curvature
    decrement = _dot(slope, move)
    least = eigenvalues[:, 0]
    concave = least > -_CONCAVITY_TOLERANCE

    unknown = np.isnan(trust_radius)
    if unknown.any():  # a first step is Newton's if the model has a maximum, and else a few times the gradient
        first_radius = np.where(least > 10 * _LEAST_EIGENVALUE, np.inf, 1 + 3 * _norm(slope))
        trust_radius = np.where(unknown, first_radius, trust_radius)
    longest = _RADIUS_SLACK * trust_radius
    length = _norm(move)
    damped = curvature
    for _ in range(_DAMPING_ITERATIONS):  # Newton's method on 1/length, which is nearly linear in λ (algorithm 4.3)
        too_long = length > longest
        if not too_long.any():
            break
        direction = move / length[:, None]
        increase = (length / trust_radius - 1) / _dot(direction, direction / damped)
        damped = damped + np.where(too_long, increase, 0.0)[:, None]
        move = slope / damped
        length = _norm(move)

    if not concave.all():  # near a saddle the gradient is tiny, so follow the direction of negative curvature
        escape = np.copysign(np.minimum(trust_radius, 1 / np.sqrt(curvature[:, 0])), slope[:, 0])
        move[:, 0] = np.where(~concave & (decrement < _SADDLE_DECREMENT), escape, move[:, 0])
    return (vectors @ move[..., None])[..., 0], decrement, concave


def _eliminated_steps(gradient: Array, system: ModifiedSystem, trust_radius: Array) -> tuple[Array, Array, Mask]:
    """As `_damped_steps`, for matrices that are too large for their eigenvectors. Each λ takes a factorisation."""
    move = system.solve(gradient)
    decrement = _dot(gradient, move)
    concave = system.least > -_CONCAVITY_TOLERANCE
    first_radius = np.where(system.least > 10 * system.floor, np.inf, 1 + 3 * _norm(gradient))
    trust_radius = np.where(np.isnan(trust_radius), first_radius, trust_radius)
    damping = np.zeros(len(move))
    for _ in range(_DAMPING_ITERATIONS):
        length = _norm(move)
        too_long = length > _RADIUS_SLACK * trust_radius
        if not too_long.any():
            break
        direction = np.where(too_long[:, None], move / length[:, None], 0.0)
        increase = (length / trust_radius - 1) / _dot(direction, system.solve(direction))
        damping += np.where(too_long & np.isfinite(increase), increase, 0.0)
        system.damp(damping)
        move = system.solve(gradient)

    near_saddle = ~concave & (decrement < _SADDLE_DECREMENT)
    if near_saddle.any():
        direction, curvature = system.most_convex()
        escape = np.copysign(np.minimum(trust_radius, 1 / np.sqrt(-curvature)), _dot(direction, gradient))
        move[near_saddle] += ((escape - _dot(direction, move))[:, None] * direction)[near_saddle]
    return move, decrement, concave
