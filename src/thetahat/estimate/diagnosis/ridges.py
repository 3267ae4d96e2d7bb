"""Parameters that no data of this kind could tell apart, and the combinations of them that are determined.

Far along a limit the information is singular too. What tells a true ridge from that is that the rows' scores are
linearly dependent at every point, not just at the optimum (Catchpole and Morgan 1997).
"""

from dataclasses import dataclass

import numpy as np

from thetahat.estimate.search import plausible_points
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.bordered import Symmetric, entry_sums
from thetahat.numerics.bordered_curvature import BorderedCurvature, curvature_of
from thetahat.numerics.curvature import DenseCurvature, conditional_errors

#: A scaled eigenvalue below this calls for the test. The solver stops only near a curved ridge, where it is not yet 0.
_SUSPECT_EIGENVALUE = 1e-6
#: A pivot is at least this share of its row's largest entry, which keeps the elimination stable.
_PIVOT_SHARE = 0.3
#: Weights that differ by less than this share between two points are constants.
_SAME_WEIGHT = 1e-4
#: A weight below this, in standard errors or as a power, is rounding error.
_NO_WEIGHT = 1e-6


@dataclass(frozen=True)
class Ridges:
    """Columns of `directions` span the ridge at the optimum. Fixing the `redundant` coordinates leaves one point."""

    directions: Array
    redundant: Mask
    determined: tuple[str, ...] = ()


def find_ridges(likelihood: LogLikelihood, theta: Array, information: Symmetric, free: Mask) -> Ridges:
    """`information` is that at the optimum `theta`, or any matrix with the same null space."""
    size = len(theta)
    none = Ridges(np.empty((size, 0)), np.zeros(size, dtype=bool))
    curvature = curvature_of(information, free)
    if curvature.is_well_conditioned:
        return none
    eigenvalues = curvature.eigenvalues
    n_suspect = int(np.count_nonzero(np.abs(eigenvalues) < _SUSPECT_EIGENVALUE))
    if not n_suspect:
        return none
    points, elsewhere = _score_variance_elsewhere(likelihood, free)
    count = min(n_suspect, *(int(each.nullity) for each in elsewhere)) if elsewhere else 0
    if not count:
        return none

    unit = conditional_errors(information)
    directions = curvature.eigenvectors(np.argsort(np.abs(eigenvalues))[:count])
    # On a curved ridge the information is singular only at the exact maximum, but the scores are dependent anywhere.
    here = curvature_of(likelihood.compact_outer_product(theta[None])[0], free)
    if here.nullity == count:
        exact = here.null_directions()
        directions = exact / np.linalg.norm(exact / unit[:, None], axis=0)
    redundant = np.isin(np.arange(size), echelon_pivots((directions / unit[:, None]).T))
    clearest = int(np.argmax([np.sort(each.eigenvalues)[min(count, size - 1)] for each in elsewhere]))
    there = elsewhere[clearest].eigenvectors(np.argsort(elsewhere[clearest].eigenvalues, kind="stable")[:count])
    at_two_points = [(theta, directions), (points[clearest], there)]
    named = likelihood.transform.changes_along(theta, directions, unit)
    return Ridges(directions, redundant, determined_combinations(likelihood, named, at_two_points, unit))


def _score_variance_elsewhere(
    likelihood: LogLikelihood, free: Mask
) -> tuple[Array, list[DenseCurvature | BorderedCurvature]]:
    """Some points with nothing special about them, and the variance of the score at each."""
    points = plausible_points(likelihood, np.random.default_rng(0))
    count = 12 if len(free) < 300 else 2
    points = points[np.isfinite(likelihood.value(points))][:count]
    variances = likelihood.compact_outer_product(points)
    usable = np.flatnonzero(np.isfinite(entry_sums(variances)))
    return points[usable], [curvature_of(variances[at], free) for at in usable]


def echelon_pivots(matrix: Array) -> list[int]:
    """The pivots of a Gauss-Jordan elimination of independent rows. Each is its row's last large entry."""
    matrix = matrix.copy()
    pivots = []
    for i, row in enumerate(matrix):
        pivot = int(np.flatnonzero(np.abs(row) >= _PIVOT_SHARE * np.abs(row).max())[-1])
        row /= row[pivot]
        others = np.flatnonzero((matrix[:, pivot] != 0) & (np.arange(len(matrix)) != i))
        matrix[others] -= np.outer(matrix[others, pivot], row)
        pivots.append(pivot)
    return pivots


def determined_combinations(
    likelihood: LogLikelihood, named: Mask, ridges: list[tuple[Array, Array]], unit: Array
) -> tuple[str, ...]:
    """Sums or products of the named parameters that are constant along the ridge, given at two (point, directions)."""
    transform = likelihood.transform
    labels = np.array(transform.labels)[named].tolist()
    moves = [transform.jvp(theta, directions)[named].T for theta, directions in ridges]
    if len(labels) <= len(moves[0]):
        return ()
    sizes = transform.conditional_errors(ridges[0][0], unit)[named]
    with np.errstate(all="ignore"):
        pivots = echelon_pivots(moves[0] / sizes)
        rest = np.setdiff1d(np.arange(len(labels)), pivots).tolist()
        relative = [move / transform.constrain(theta)[named] for move, (theta, _) in zip(moves, ridges, strict=True)]
        weights = [-np.linalg.pinv(np.nan_to_num(move[:, pivots])) @ move[:, rest] for move in moves]
        powers = [-np.linalg.pinv(np.nan_to_num(move[:, pivots])) @ move[:, rest] for move in relative]
    are_sums = _agree(*weights)
    are_products = not are_sums and _agree(*powers)
    texts = []
    for column, i in enumerate(rest):
        text = labels[i]
        for row, pivot in enumerate(pivots):
            if are_products and abs(powers[0][row, column]) > _NO_WEIGHT:
                text += _factor(powers[0][row, column], labels[pivot])
            elif not are_products and abs(weights[0][row, column] * sizes[pivot] / sizes[i]) > _NO_WEIGHT:
                text += _term(weights[0][row, column], labels[pivot])
        texts.append(text if are_sums or are_products else f"{text} (near the estimate)")
    return tuple(texts)


def _agree(first: Array, second: Array) -> bool:
    return np.allclose(first, second, rtol=_SAME_WEIGHT, atol=_NO_WEIGHT * np.abs(first).max())


def _term(weight: float, label: str) -> str:
    size = f"{abs(weight):.4g}"
    return f" {'+' if weight > 0 else '-'} {'' if size == '1' else size + '*'}{label}"


def _factor(power: float, label: str) -> str:
    size = f"{abs(power):.4g}"
    return f"{'*' if power > 0 else '/'}{label}{'' if size == '1' else '^' + size}"
