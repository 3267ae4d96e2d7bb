"""Start values for a Gaussian mixture: random ones, and rearrangements of a good one."""

import numpy as np

from thetahat.learn.base import Floats
from thetahat.learn.mixture_em import EM


def random_starts(em: EM, size: int, count: int, metric: Floats, rng: np.random.Generator) -> Floats:
    """Starts of four kinds, since each finds maxima that the others miss.

    `metric` is the covariance that is round when the columns are standardised but not decorrelated.
    """
    separated, local, scattered, overlapping = (np.arange(count) % 4 == kind for kind in range(4))
    means = em.rows[rng.choice(em.n, (count, size), p=em.weights)]
    covariances = np.empty((count, size, len(em.identity)))

    standardised = em.rows @ np.linalg.cholesky(np.linalg.inv(em.square(metric))) if em.matrices else em.rows
    means[separated] = em.rows[_kmeans_plus_plus(standardised, em.weights, size, int(separated.sum()), rng)]
    covariances[separated] = metric / (4 * size)

    means[local], covariances[local] = _neighbourhoods(em, means[local], size, rng)

    covariances[scattered] = em.identity / 2

    means[overlapping] *= 0.3
    covariances[overlapping] = em.identity * np.exp(rng.normal(0, 0.7, (count, size, 1)))[overlapping]
    return em.pack(np.ones((count, size)), means, covariances)


def split_merge_starts(em: EM, mixture: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Starts that keep most of a mixture, and move one component to split another or to a new place.

    After Ueda, Nakano, Ghahramani and Hinton (2000), with the moves drawn at random. One in four perturbs all
    the components instead.
    """
    size = len(mixture)
    each = np.arange(count)
    weights, means, covariances = em.unpack(np.tile(mixture, (count, 1, 1)))
    moved = rng.integers(size, size=count)
    divided = (moved + rng.integers(1, size, size=count)) % size
    variances, axes, _ = em.spectrum(covariances)
    offsets = np.sqrt(variances) * rng.normal(size=means.shape) / np.sqrt(em.d)
    if axes is not None:
        offsets = (axes @ offsets[..., None])[..., 0]

    split = each[each % 2 == 0]
    new, old = (split, moved[split]), (split, divided[split])
    weights[new] = weights[old] = weights[old] / 2
    means[new], means[old] = means[old] + offsets[old], means[old] - offsets[old]
    covariances[new] = covariances[old] * rng.uniform(0.2, 1, (len(split), 1))

    placed = each[each % 4 == 1]
    new = (placed, moved[placed])
    means[new], covariances[new] = _neighbourhoods(em, em.rows[rng.integers(em.n, size=len(placed))], size, rng)
    weights[new] = 0.5 / size

    perturbed = each % 4 == 3
    means[perturbed] += offsets[perturbed]
    covariances[perturbed] *= np.exp(rng.normal(0.3, 0.5, (count, size, 1)))[perturbed]
    return em.pack(weights, means, covariances)


def _kmeans_plus_plus(rows: Floats, weights: Floats, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Sets of rows by k-means++ (Arthur and Vassilvitskii, 2007): each drawn by its squared distance from the rest."""
    chosen = np.empty((count, size), dtype=np.intp)
    nearest = np.ones((count, len(rows)))
    for component in range(size):
        cumulative = np.cumsum(nearest * weights, axis=1)
        chosen[:, component] = (cumulative < rng.random((count, 1)) * cumulative[:, -1:]).sum(axis=1)
        distances = _squared_distances(rows[chosen[:, component]], rows)
        nearest = np.minimum(nearest, distances) if component else distances
    return chosen


def _neighbourhoods(em: EM, centres: Floats, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The mean and covariance of the rows nearest each centre, from a handful up to a component's fair share."""
    flat = centres.reshape(-1, em.d)
    fewest = min(2 * em.d + 2, em.n)
    counts = np.geomspace(fewest, max(fewest, em.n / size), 16)[rng.integers(16, size=len(flat))].round().astype(int)
    means = np.empty_like(flat)
    covariances = np.empty((len(flat), len(em.identity)))
    distances = _squared_distances(flat, em.rows)
    for count in np.unique(counts):
        near = em.rows[np.argpartition(distances[counts == count], count - 1, axis=1)[:, :count]]
        means[counts == count] = near.mean(axis=1)
        near = near - near.mean(axis=1, keepdims=True)
        squares = (near.mT @ near).reshape(len(near), -1) if em.matrices else (near**2).sum(axis=1)
        # A little roundness, in case the neighbours are tied in some direction.
        covariances[counts == count] = squares / count + 0.02 * (near**2).mean(axis=(1, 2))[:, None] * em.identity
    return means.reshape(centres.shape), covariances.reshape(*centres.shape[:-1], len(em.identity))


def _squared_distances(centres: Floats, rows: Floats) -> Floats:
    """By one matrix product, which for many columns is much faster than scipy's cdist."""
    return np.asarray(np.maximum((centres**2).sum(axis=1)[:, None] - 2 * centres @ rows.T + (rows**2).sum(axis=1), 0))
