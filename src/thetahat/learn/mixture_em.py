"""Accelerated EM for many Gaussian mixtures at once, on rows of unit spread.

A batch is one array (mixtures, components, numbers). A component's numbers are its weight, its mean and its
covariance: a flattened matrix if the type is full or tied, and else the diagonal.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thetahat.learn.base import Flags, Floats
from thetahat.learn.covariance import FLAT, LOG_2PI

_ROWS = 4096  # rows in a block
_BLOCK = 2**16  # numbers in a block, so that it stays in the cache
_PRODUCTS = 2**25  # the most products of columns to keep
_THIN = 1e-8  # moments about the origin lose too many digits of a variance below this share of them
_ROUNDING = 1e-14  # bounds the relative error of a sum of moments
_TINY = 1e-300


@dataclass(frozen=True)
class Climb:
    """Where each mixture of a batch stands, with its mean log-likelihood and its collapsed components."""

    batch: Floats
    loglik: Floats
    collapsed: Flags
    converged: Flags
    steps: NDArray[np.int64]

    def take(self, chosen: NDArray[np.intp] | list[int]) -> "Climb":
        """Some of the mixtures."""
        return Climb(*(part[chosen] for part in vars(self).values()))

    def join(self, other: "Climb") -> "Climb":
        """These mixtures and the other's."""
        return Climb(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


class EM:
    """The EM map for weighted rows. A variance at or below `floor` has collapsed."""

    def __init__(self, rows: Floats, weights: Floats, covariance_type: str, floor: float) -> None:
        self.rows, self.weights, self.type, self.floor = rows, weights / weights.sum(), covariance_type, floor
        self.n, self.d = rows.shape
        self.matrices = covariance_type in ("full", "tied")
        self.identity = np.eye(self.d).ravel() if self.matrices else np.ones(self.d)
        self._pairs = np.triu_indices(self.d) if self.matrices else np.diag_indices(self.d)
        self._columns = np.ascontiguousarray(rows.T)
        # A log density is linear in 1, x and the products xx', so each half of a step is one matrix product.
        self._products: list[Floats] = []
        if not self.matrices or self.n * len(self._pairs[0]) <= _PRODUCTS:
            for first in range(0, self.n, _ROWS):
                x = self._columns[:, first : first + _ROWS]
                self._products.append(np.vstack([np.ones(x.shape[1]), x, x[self._pairs[0]] * x[self._pairs[1]]]))

    def unpack(self, batch: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of the weights, the means and the flattened covariances."""
        return batch[..., 0], batch[..., 1 : 1 + self.d], batch[..., 1 + self.d :]

    def square(self, covariances: Floats) -> Floats:
        """Flattened covariances as matrices."""
        if self.matrices:
            return covariances.reshape(*covariances.shape[:-1], self.d, self.d)
        return covariances[..., None] * np.eye(self.d)

    def pack(self, weights: Floats, means: Floats, covariances: Floats) -> Floats:
        """A batch, with its weights normalised and its covariances held to their type."""
        weights = weights / weights.sum(axis=-1, keepdims=True)
        if self.type == "tied":
            covariances = np.broadcast_to((weights[..., None] * covariances).sum(-2, keepdims=True), covariances.shape)
        elif self.type == "spherical":
            covariances = np.broadcast_to(covariances.mean(axis=-1, keepdims=True), covariances.shape)
        return np.concatenate([weights[..., None], means, covariances], axis=-1)

    def outer(self, vectors: Floats) -> Floats:
        """Each vector's outer product, flattened like a covariance."""
        if not self.matrices:
            return vectors**2
        return (vectors[..., :, None] * vectors[..., None, :]).reshape(*vectors.shape[:-1], -1)

    def spectrum(self, covariances: Floats) -> tuple[Floats, Floats | None, Flags]:
        """Principal variances lifted to the floor, their axes (None for the columns'), and what has collapsed."""
        if not self.matrices:
            return np.maximum(covariances, self.floor), None, np.asarray(covariances.min(axis=-1) <= self.floor)
        variances, axes = np.linalg.eigh(self.square(covariances))
        floor = np.maximum(self.floor, FLAT * variances[..., -1:])
        return np.maximum(variances, floor), axes, variances[..., 0] <= floor[..., 0]

    def step(self, batch: Floats) -> tuple[Floats, Floats, Flags]:
        """The next batch, and this one's mean log-likelihoods and collapsed components."""
        weights, means, covariances = self.unpack(batch)
        variances, axes, collapsed = self.spectrum(covariances)
        heights = np.log(np.maximum(weights, _TINY)) - (np.log(variances).sum(axis=-1) + self.d * LOG_2PI) / 2
        whiteners = variances**-0.5 if axes is None else axes.mT / np.sqrt(variances)[..., None]
        thin = (variances.min(axis=-1) < _THIN * (1 + (means**2).sum(axis=-1))).any(axis=1) | (not self._products)
        moments, loglik = np.empty_like(batch), np.empty(len(batch))
        at_once = max(1, _BLOCK // (batch.shape[1] * min(self.n, _ROWS)))
        wide = len(self._pairs[0]) // (4 * batch.shape[1])  # many products are worth reading for many mixtures
        for sums, members, count in (
            (self._about_origin, np.flatnonzero(~thin), max(at_once, wide)),
            (self._about_means, np.flatnonzero(thin), max(1, at_once // self.d)),
        ):
            for first in range(0, len(members), count):
                some = members[first : first + count]
                moments[some], loglik[some] = sums(heights[some], means[some], whiteners[some])
        mass = np.maximum(moments[..., 0], _TINY)
        _, shifts, squares = self.unpack(moments / mass[..., None])
        # Adding the rounding error keeps cancellation from passing for a collapse. The next step removes it.
        error = _ROUNDING * (shifts**2).sum(axis=-1, keepdims=True) * self.identity
        following = self.pack(mass, shifts + means * thin[:, None, None], squares - self.outer(shifts) + error)
        return following, loglik, collapsed

    def _share(self, joint: Floats, first: int) -> Floats:
        """Turn a block's joint log densities into weighted responsibilities in place; return its log-likelihoods."""
        weights = self.weights[first : first + _ROWS]
        top = joint.max(axis=1, keepdims=True)
        joint -= top
        np.exp(np.maximum(joint, -200.0, out=joint), out=joint)  # underflow is slow
        total = joint.sum(axis=1, keepdims=True)
        joint *= weights / total
        return np.asarray((np.log(total) + top)[:, 0] @ weights)

    def _about_origin(self, heights: Floats, means: Floats, whiteners: Floats) -> tuple[Floats, Floats]:
        i, j = self._pairs
        if self.matrices:
            precisions = whiteners.mT @ whiteners
            linear = (precisions @ means[..., None])[..., 0]
            quadratic = precisions[..., i, j] * np.where(i == j, -0.5, -1)
        else:
            linear, quadratic = whiteners**2 * means, -(whiteners**2) / 2
        constant = heights - (linear * means).sum(axis=-1) / 2
        natural = np.concatenate([constant[..., None], linear, quadratic], axis=-1).reshape(heights.size, -1)
        sums, loglik = np.zeros_like(natural), np.zeros(len(heights))
        for block, products in enumerate(self._products):
            joint = natural @ products
            loglik += self._share(joint.reshape(*heights.shape, -1), block * _ROWS)
            sums += joint @ products.T
        if self.matrices:
            places = np.empty((self.d, self.d), dtype=np.intp)
            places[i, j] = places[j, i] = 1 + self.d + np.arange(len(i))
            sums = sums[:, np.concatenate([np.arange(1 + self.d), places.ravel()])]
        return sums.reshape(*heights.shape, -1), loglik

    def _about_means(self, heights: Floats, means: Floats, whiteners: Floats) -> tuple[Floats, Floats]:
        sums, loglik = np.zeros((*heights.shape, 1 + self.d + len(self.identity))), np.zeros(len(heights))
        mass, shifts, squares = self.unpack(sums)
        for first in range(0, self.n, _ROWS):
            residuals = self._columns[:, first : first + _ROWS] - means[..., None]
            white = whiteners @ residuals if self.matrices else whiteners[..., None] * residuals
            joint = heights[..., None] - np.einsum("bkdn,bkdn->bkn", white, white) / 2
            loglik += self._share(joint, first)
            weighted = residuals * joint[:, :, None]
            mass += joint.sum(axis=-1)
            shifts += weighted.sum(axis=-1)
            products = weighted @ residuals.mT if self.matrices else (weighted * residuals).sum(axis=-1)
            squares += products.reshape(squares.shape)
        return sums, loglik

    def climb(self, batch: Floats, steps: int, tol: float, *, past_collapse: bool = False) -> Climb:
        """Run each mixture until it collapses, or gains under `tol` twice running, or has had about `steps` steps.

        A cycle is SQUAREM (Varadhan and Roland, 2008): two steps, a leap along their curve, and a step to settle.
        """
        batch, size = batch.copy(), len(batch)
        loglik, collapsed = np.full(size, -np.inf), np.zeros(batch.shape[:2], dtype=bool)
        reach, quiet, taken = np.full(size, 4.0), np.zeros(size, dtype=np.int64), np.zeros(size, dtype=np.int64)
        live = np.arange(size)
        while live.size:
            start = batch[live]
            once, began, _ = self.step(start)
            twice, reached, fallen = self.step(once)
            first, bend = once - start, twice - 2 * once + start
            ratio = np.sqrt((first**2).sum(axis=(1, 2)) / np.maximum((bend**2).sum(axis=(1, 2)), _TINY))
            length = np.clip(ratio, 1, reach[live])[:, None, None]
            leap = start + 2 * length * first + length**2 * bend
            inside = (leap[..., 0] > 0).all(axis=1)
            leap[~inside] = twice[~inside]
            leap[..., 0] /= leap[..., 0].sum(axis=1, keepdims=True)
            settled, leapt, broken = self.step(leap)
            good = (leapt >= reached) & ~broken.any(axis=1) & ~fallen.any(axis=1)
            reach[live] = np.where(good & inside, np.maximum(reach[live], 4 * length.ravel()), 1 + length.ravel() / 4)
            reached = np.where(good, leapt, reached)
            quiet[live] = np.where(reached - loglik[live] < tol, quiet[live] + 1, 0)
            quiet[live[np.abs(reached - began) < 1e-4 * tol]] = 2
            batch[live], loglik[live], collapsed[live] = np.where(good[:, None, None], settled, twice), reached, fallen
            taken[live] += 3
            live = live[(quiet[live] < 2) & (taken[live] < steps) & (past_collapse | ~fallen.any(axis=1))]
        return Climb(batch, loglik, collapsed, quiet >= 2, taken)
