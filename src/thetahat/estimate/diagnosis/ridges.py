"""Parameters that no data of this kind could tell apart, and the combinations of them that are determined.

Far along a limit the information is singular too. What tells a true ridge from that is that the rows' scores are
linearly dependent at every point, not just at the optimum (Catchpole and Morgan 1997).
"""

from dataclasses import dataclass

import numpy as np

from thetahat.estimate.search import plausible_points
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import DenseCurvature, conditional_errors


@dataclass(frozen=True)
class Ridges:
    """Columns of `directions` span the ridge at the optimum. Holding the `pinned` coordinates leaves a single point."""

    directions: Array
    pinned: Mask
    determined: tuple[str, ...] = ()


def find_ridges(likelihood: LogLikelihood, theta: Array, curvature: Array, free: Mask) -> Ridges:
    """`curvature` is the information at the optimum `theta`, or any matrix with the same null space."""
    size = len(theta)
    none = Ridges(np.empty((size, 0)), np.zeros(size, dtype=bool))
    if DenseCurvature(curvature, free).large_inverse is not None:
        return none
    eigenvalues, vectors = DenseCurvature(curvature, free).spectrum
    if not (weak := int(np.count_nonzero(np.abs(eigenvalues) < 1e-6))):
        return none
    points = plausible_points(likelihood, np.random.default_rng(0))
    points = points[np.isfinite(likelihood.value(points))][: 12 if size < 300 else 2]
    outer = likelihood.score_outer_product(points)
    usable = np.isfinite(outer).all(axis=(1, 2))
    if not usable.any():
        return none
    generic_values, generic_vectors = DenseCurvature(
        outer[usable], np.broadcast_to(free, points[usable].shape)
    ).spectrum
    nulls = np.count_nonzero(generic_values < 2e-14 * size, axis=1)
    if not (count := min(weak, int(nulls.min()))):
        return none
    clearest = int(generic_values[:, min(count, size - 1)].argmax())
    directions = vectors[:, np.argsort(np.abs(eigenvalues))[:count]]
    # On a curved ridge the information is singular only at the exact maximum, but the scores are dependent anywhere.
    here, exact = DenseCurvature(likelihood.score_outer_product(theta[None])[0], free).spectrum
    if np.count_nonzero(here < 2e-14 * size) == count:
        directions = exact[:, :count] / np.linalg.norm(
            exact[:, :count] / conditional_errors(curvature)[:, None], axis=0
        )
    pinned = np.zeros(size, dtype=bool)
    pinned[_echelon((directions / conditional_errors(curvature)[:, None]).T)[1]] = True
    elsewhere = points[usable][clearest], generic_vectors[clearest, :, :count]
    named = likelihood.transform.changes_along(theta, directions, conditional_errors(curvature))
    return Ridges(
        directions,
        pinned,
        determined_combinations(likelihood, named, [(theta, directions), elsewhere], conditional_errors(curvature)),
    )


def _echelon(matrix: Array) -> tuple[Array, list[int]]:
    """The reduced row echelon form of independent rows, and its pivots: each row's last large entry."""
    matrix, pivots = matrix.copy(), []
    for i, row in enumerate(matrix):
        pivots.append(int(np.flatnonzero(np.abs(row) >= 0.3 * np.abs(row).max())[-1]))
        row /= row[pivots[-1]]
        matrix -= np.outer(matrix[:, pivots[-1]] * (np.arange(len(matrix)) != i), row)
    return matrix, pivots


def determined_combinations(
    likelihood: LogLikelihood, named: Mask, ridges: list[tuple[Array, Array]], unit: Array
) -> tuple[str, ...]:
    """Sums or products of the named parameters that stay constant along the ridge, at both of two points."""
    transform = likelihood.transform
    labels = [label for label, flag in zip(transform.labels, named, strict=True) if flag]
    moves = [transform.jvp(theta, directions)[named].T for theta, directions in ridges]
    sizes = np.linalg.norm(transform.jvp(ridges[0][0], np.diag(unit))[named], axis=1)
    with np.errstate(all="ignore"):
        relative = [move / transform.constrain(theta)[named] for move, (theta, _) in zip(moves, ridges, strict=True)]
        if len(labels) <= len(moves[0]):
            return ()
        pivots = _echelon(moves[0] / sizes)[1]
        rest = [i for i in range(len(labels)) if i not in pivots]
        sums, products = (
            [np.linalg.pinv(np.nan_to_num(m[:, pivots])) @ m[:, rest] for m in pair] for pair in (moves, relative)
        )
    straight, curved = (
        np.allclose(pair[0], pair[1], rtol=1e-4, atol=1e-6 * np.abs(pair[0]).max()) for pair in (sums, products)
    )
    weights = products[0] if curved and not straight else sums[0]
    texts = []
    for column, i in zip(-weights.T, rest, strict=True):
        scale = 1.0 if curved and not straight else sizes[pivots] / sizes[i]
        parts = [
            (w, labels[pivot])
            for w, pivot, seen in zip(column, pivots, np.abs(column * scale) > 1e-6, strict=True)
            if seen
        ]
        texts.append(labels[i] + "".join(_factor(*part) if curved and not straight else _term(*part) for part in parts))
    return tuple(texts if straight or curved else (f"{text} (near the estimate)" for text in texts))


def _term(weight: float, label: str) -> str:
    size = f"{abs(weight):.4g}"
    return f" {'+' if weight > 0 else '-'} {'' if size == '1' else size + '*'}{label}"


def _factor(power: float, label: str) -> str:
    size = f"{abs(power):.4g}"
    return f"{'*' if power > 0 else '/'}{label}{'' if size == '1' else '^' + size}"
