"""One trust-region step for each problem of a batch, inside a box."""

from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.stacked import FEW_COORDINATES, eliminate, is_crowded

#: Eigenvalues of the scaled information below this are rounding error.
_FLOOR = 1e-14
_MANY_COORDINATES = 40


class Step(NamedTuple):
    """Where each step leads, its scaled length and its predicted gain; and the decrement and concavity at its start."""

    to: Array
    length: Array
    gain: Array
    decrement: Array
    concave: Mask


def blocked(theta: Array, direction: Array, low: Array, high: Array) -> Mask:
    """Coordinates on a side of the box that `direction` does not lead away from."""
    return ((theta <= low) & ~(direction > 0)) | ((theta >= high) & ~(direction < 0))


def step_from(
    theta: Array,
    score: Array,
    information: Array,
    scale: Array,
    radius: Array,
    low: Array,
    high: Array,
    max_step: Array,
) -> Step:
    """The step, in coordinates multiplied by `scale`, of at most `radius`. A radius of NaN is not yet known."""
    free = scale > 0
    if touching := ((theta <= low) | (theta >= high)).any():
        free &= ~blocked(theta, score, low, high)
    if free.all():
        gradient, matrix = score / scale, information / scale[:, None] / scale[..., None]
    else:
        scale = np.where(free, scale, 1.0)
        gradient, matrix = _restricted(score / scale, information / scale[:, None] / scale[..., None], free)
    move, decrement, concave = _subproblem(gradient, matrix, radius)
    move *= free
    for _ in range(3 if touching else 0):  # the step may leave the box although the gradient points into it
        outward = free & blocked(theta, move, low, high)
        if not len(again := np.flatnonzero(outward.any(axis=1))):
            break
        free &= ~outward
        fewer = _restricted(gradient[again], matrix[again], free[again])
        move[again] = _subproblem(*fewer, radius[again])[0] * free[again]

    def gain(to: Array) -> Array:
        scaled = (to - theta) * scale
        return _dot(gradient - 0.5 * np.einsum("bij,bj->bi", matrix, scaled), scaled)

    delta = move / scale
    delta /= (np.abs(delta) / max_step).max(axis=1, initial=1.0, keepdims=True)
    length, to = _length(delta * scale), theta + delta
    if ((to < low) | (to > high)).any():
        # Either clip the step or stop it at the first side that it meets, whichever gains more.
        side = np.where(delta > 0, high, low)
        room = np.where(delta == 0, np.inf, (side - theta) / delta)
        fraction = np.minimum(room.min(axis=1, keepdims=True), 1.0)
        stopped, clipped = np.where(room <= fraction, side, theta + fraction * delta), to.clip(low, high)
        to = np.where((gain(clipped) >= gain(stopped))[:, None], clipped, stopped)
    return Step(to, length, gain(to), decrement, concave)


def _dot(a: Array, b: Array) -> Array:
    product: Array = np.add.reduce(a * b, axis=1)
    return product


def _length(vectors: Array) -> Array:
    return np.sqrt(_dot(vectors, vectors))


def _restricted(gradient: Array, matrix: Array, free: Mask) -> tuple[Array, Array]:
    """The same equations, with a step of zero for each coordinate that is not free."""
    matrix = np.where(free[:, None] & free[..., None], matrix, 0.0)
    np.einsum("bii->bi", matrix)[~free] = 1.0
    return np.where(free, gradient, 0.0), matrix


def _subproblem(gradient: Array, matrix: Array, radius: Array) -> tuple[Array, Array, Mask]:
    """The damped Newton step of at most `radius`, with each curvature taken as positive; the decrement; concavity."""
    count, size = gradient.shape
    if not size:
        return gradient.copy(), np.zeros(count), np.ones(count, dtype=bool)
    matrix = np.minimum(np.maximum(matrix, -1e100), 1e100)
    if size <= _MANY_COORDINATES and not is_crowded(count, size):
        return _damped_steps(gradient, matrix, radius)
    move = _plain_steps(gradient, matrix)
    decrement, concave = _dot(gradient, move), np.ones(count, dtype=bool)
    if (rest := ~(_length(move) <= np.fmin(1.1 * radius, np.inf))).any():
        move[rest], decrement[rest], concave[rest] = _damped_steps(gradient[rest], matrix[rest], radius[rest])
    return move, decrement, concave


def _plain_steps(gradient: Array, matrix: Array) -> Array:
    """Newton's steps, or NaN where a matrix is not safely positive definite. Far cheaper than eigenvectors."""
    if gradient.shape[1] <= FEW_COORDINATES:
        return eliminate(matrix, gradient[..., None], 1e-8)[..., 0]
    from scipy.linalg import lapack

    solved = [lapack.dposv(each, right) for each, right in zip(matrix, gradient, strict=True)]
    return np.array([x * (1 if not failed and np.diag(root).min() > 1e-4 else np.nan) for root, x, failed in solved])


def _damped_steps(gradient: Array, matrix: Array, radius: Array) -> tuple[Array, Array, Mask]:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    along, curvature = (gradient[:, None] @ vectors)[:, 0], np.maximum(np.abs(eigenvalues), _FLOOR)
    move, least = along / curvature, eigenvalues[:, 0]
    decrement, concave, length = _dot(along, move), least > -1e-7, _length(move)
    if (unknown := np.isnan(radius)).any():
        radius = np.where(unknown, np.where(least > 10 * _FLOOR, np.inf, 1 + 3 * _length(along)), radius)
    damped, longest = curvature, 1.1 * radius
    for _ in range(12):  # Newton on 1/length, which is nearly linear in the damping (Moré and Sorensen 1983)
        if not (long := length > longest).any():
            break
        direction = move / length[:, None]
        damped = damped + np.where(long, (length / radius - 1) / _dot(direction, direction / damped), 0.0)[:, None]
        move = along / damped
        length = _length(move)
    if not concave.all():  # from near a saddle, the gradient alone would take long to lead away
        leap = np.copysign(np.minimum(radius, 1 / np.sqrt(curvature[:, 0])), along[:, 0])
        move[:, 0] = np.where(~concave & (decrement < 1e-2), leap, move[:, 0])
    return (vectors @ move[..., None])[..., 0], decrement, concave
