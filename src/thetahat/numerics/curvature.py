"""Curvature."""

from __future__ import annotations

import numpy as np

from thetahat.numerics.arrays import Array, Mask

FEW_COORDINATES = 12


def is_crowded(problems: int, size: int) -> bool:
    """Whether NumPy does better to loop over the coordinates, with all problems at once, than over the problems."""
    return problems > 8 * size and size <= FEW_COORDINATES


def eliminate(matrix: Array, right: Array, least: float) -> Array:
    """matrix⁻¹ × right for a stack of small positive definite matrices. NaN where a pivot is `least` or less.

    NumPy's stacked solvers take the matrices one by one, and raise for the whole batch.
    """
    count, size, _ = matrix.shape
    rows = np.empty((size, size + right.shape[2], count))
    rows[:, :size], rows[:, size:] = matrix.transpose(1, 2, 0), right.transpose(1, 2, 0)
    for k in range(size):
        pivot = rows[k, k + 1 :] / np.where(rows[k, k] > least, rows[k, k], np.nan)
        rows[:, k + 1 :] -= rows[:, k, None] * pivot
        rows[k, k + 1 :] = pivot
    return rows[:, size:].transpose(2, 0, 1)


_LARGE = 200  # coordinates


def units(information: Array) -> Array:
    """1/√diagonal, or 1 where that is not a positive number. Works on stacks."""
    diagonal = np.abs(information.diagonal(0, -2, -1))
    return np.asarray(1 / np.sqrt(np.where((diagonal > 0) & (diagonal < np.inf), diagonal, 1.0)))


def _scaled(information: Array, free: Mask) -> tuple[Array, Array]:
    """The free part with a unit diagonal, the identity elsewhere; and the unit of each coordinate that is free."""
    unit = units(information) * free
    with np.errstate(all="ignore"):
        scaled = information * unit[..., None] * unit[..., None, :]
    scaled = np.where(np.isnan(scaled), 0.0, scaled.clip(-1e100, 1e100))
    np.einsum("...ii->...i", scaled)[...] += ~free
    return scaled, unit


def scaled_spectrum(information: Array, free: Mask) -> tuple[Array, Array]:
    """Eigenvalues of the free part with a unit diagonal, and eigenvectors in the coordinates. Works on stacks.

    Each coordinate that is not free gives an eigenvalue of 1 and a vector of zeros.
    """
    scaled, unit = _scaled(information, free)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    return eigenvalues, vectors * unit[..., None]


def large_inverse(information: Array, free: Mask) -> Array | None:
    """As `invert`, for one large matrix that is far from singular, at a tenth of the cost. Otherwise None."""
    size = information.shape[-1]
    if size < _LARGE or information.size != size**2:
        return None
    from scipy.linalg import lapack

    unit = (units(information) * free).ravel()
    scaled = information.reshape(size, size) * unit * unit[:, None]
    scaled[np.diag_indices(size)] += ~free.ravel()
    root, failed = lapack.dpotrf(scaled)
    if failed or not lapack.dpocon(root, np.abs(scaled).sum(axis=0).max())[0] > 1e-6 / size:
        return None
    upper = lapack.dpotri(root, overwrite_c=True)[0]
    return np.asarray((upper + np.triu(upper, 1).T) * unit * unit[:, None]).reshape(information.shape)


def invert(information: Array, free: Mask, floor: float = 1e-14) -> Array:
    """The inverse of the free part, leaving out directions with no curvature; 0 elsewhere. Works on stacks."""
    if (inverse := large_inverse(information, free)) is not None:
        return inverse
    with np.errstate(all="ignore"):
        if information.ndim != 3 or not is_crowded(*information.shape[:2]):
            return _by_spectrum(information, free, floor)
        scaled, unit = _scaled(information, free)
        inverse = eliminate(scaled, np.eye(unit.shape[1])[None], 0.0)
        hard = ~(np.einsum("bii->b", inverse) < 1 / max(floor, 1e-6))  # the trace bounds the least eigenvalue
        inverse = inverse * unit[..., None] * unit[:, None]
        inverse[hard] = _by_spectrum(information[hard], np.broadcast_to(free, unit.shape)[hard], floor)
        return inverse


def _by_spectrum(information: Array, free: Mask, floor: float) -> Array:
    eigenvalues, vectors = scaled_spectrum(information, free)
    weighted = vectors * np.where(eigenvalues > floor, 1 / eigenvalues, 0.0)[..., None, :]
    return np.asarray(weighted @ vectors.swapaxes(-1, -2))
