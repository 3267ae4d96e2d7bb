"""Accelerated EM for many Gaussian mixtures at once, on rows of unit spread.

A batch is one array (mixtures, components, numbers). A component's numbers are its weight, its mean and its
covariance: a flattened matrix if the type is full or tied, and else the diagonal.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thetahat.learn.base import Flags, Floats
from thetahat.learn.covariance import FLAT, LOG_2PI
from thetahat.numerics.blas import eigh

_ROWS = 4096  # rows in a block
_BLOCK = 2**16  # numbers in a block, so that it stays in the cache
_PRODUCTS = 2**25  # the most products of columns to keep
_THIN = 1e-8  # moments about the origin lose too many digits of a variance below this share of them
_ROUNDING = 1e-14  # bounds the relative error of a sum of moments
_TINY = 1e-300
_LOWEST_LOG = -200.0  # of a responsibility: to go on to underflow would be slow
_STEP_GROWTH = 4.0  # SQUAREM's limit on the step length starts at this, and grows or shrinks by this factor
_STALLED_CYCLES = 2  # a run has converged after this many cycles running that gain under the tolerance
_NO_GAIN = 1e-4  # or at once, if a cycle gains under this share of the tolerance


@dataclass(frozen=True)
class EMRuns:
    """A batch of EM runs: each one's current mixture, mean log-likelihood and collapsed components."""

    batch: Floats
    loglik: Floats
    collapsed: Flags
    converged: Flags
    steps: NDArray[np.int64]

    def take(self, chosen: NDArray[np.intp] | list[int]) -> "EMRuns":
        """Some of the mixtures."""
        return EMRuns(*(part[chosen] for part in vars(self).values()))

    def join(self, other: "EMRuns") -> "EMRuns":
        """These mixtures and the other's."""
        return EMRuns(*(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))


class EM:
    """The EM map for weighted rows. A variance at or below `floor` has collapsed."""

    def __init__(self, rows: Floats, weights: Floats, covariance_type: str, floor: float) -> None:
        self.rows = rows
        self.weights = weights / weights.sum()
        self.type = covariance_type
        self.floor = floor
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
        variances, axes = eigh(self.square(covariances))
        floor = np.maximum(self.floor, FLAT * variances[..., -1:])
        return np.maximum(variances, floor), axes, variances[..., 0] <= floor[..., 0]

    def step(self, batch: Floats) -> tuple[Floats, Floats, Flags]:
        """The next batch, and this one's mean log-likelihoods and collapsed components."""
        weights, means, covariances = self.unpack(batch)
        variances, axes, collapsed = self.spectrum(covariances)
        log_constants = np.log(np.maximum(weights, _TINY)) - (np.log(variances).sum(axis=-1) + self.d * LOG_2PI) / 2
        whiteners = variances**-0.5 if axes is None else axes.mT / np.sqrt(variances)[..., None]
        if self._products:
            centred = (variances.min(axis=-1) < _THIN * (1 + (means**2).sum(axis=-1))).any(axis=1)
        else:
            centred = np.ones(len(batch), dtype=bool)
        moments = np.empty_like(batch)
        loglik = np.empty(len(batch))
        at_once = max(1, _BLOCK // (batch.shape[1] * min(self.n, _ROWS)))
        wide = len(self._pairs[0]) // (4 * batch.shape[1])  # many products are worth reading for many mixtures
        for sum_moments, members, count in (
            (self._moments_about_origin, np.flatnonzero(~centred), max(at_once, wide)),
            (self._moments_about_means, np.flatnonzero(centred), max(1, at_once // self.d)),
        ):
            for first in range(0, len(members), count):
                some = members[first : first + count]
                moments[some], loglik[some] = sum_moments(log_constants[some], means[some], whiteners[some])
        mass = np.maximum(moments[..., 0], _TINY)
        _, shifts, squares = self.unpack(moments / mass[..., None])
        # Adding the rounding error keeps cancellation from passing for a collapse. The next step removes it.
        error = _ROUNDING * (shifts**2).sum(axis=-1, keepdims=True) * self.identity
        new_means = shifts + np.where(centred[:, None, None], means, 0.0)
        following = self.pack(mass, new_means, squares - self.outer(shifts) + error)
        return following, loglik, collapsed

    def _responsibilities(self, joint: Floats, first: int) -> Floats:
        """Turn a block's joint log densities into weighted responsibilities in place; return its log-likelihoods."""
        weights = self.weights[first : first + _ROWS]
        top = joint.max(axis=1, keepdims=True)
        joint -= top
        np.exp(np.maximum(joint, _LOWEST_LOG, out=joint), out=joint)
        total = joint.sum(axis=1, keepdims=True)
        joint *= weights / total
        return np.asarray((np.log(total) + top)[:, 0] @ weights)

    def _moments_about_origin(self, log_constants: Floats, means: Floats, whiteners: Floats) -> tuple[Floats, Floats]:
        i, j = self._pairs
        if self.matrices:
            precisions = whiteners.mT @ whiteners
            linear = (precisions @ means[..., None])[..., 0]
            quadratic = precisions[..., i, j] * np.where(i == j, -0.5, -1)
        else:
            linear = whiteners**2 * means
            quadratic = -(whiteners**2) / 2
        constant = log_constants - (linear * means).sum(axis=-1) / 2
        natural = np.concatenate([constant[..., None], linear, quadratic], axis=-1).reshape(log_constants.size, -1)
        sums = np.zeros_like(natural)
        loglik = np.zeros(len(log_constants))
        for block, products in enumerate(self._products):
            joint = natural @ products
            loglik += self._responsibilities(joint.reshape(*log_constants.shape, -1), block * _ROWS)
            sums += joint @ products.T
        if self.matrices:
            places = np.empty((self.d, self.d), dtype=np.intp)
            places[i, j] = places[j, i] = 1 + self.d + np.arange(len(i))
            sums = sums[:, np.concatenate([np.arange(1 + self.d), places.ravel()])]
        return sums.reshape(*log_constants.shape, -1), loglik

    def _moments_about_means(self, log_constants: Floats, means: Floats, whiteners: Floats) -> tuple[Floats, Floats]:
        sums = np.zeros((*log_constants.shape, 1 + self.d + len(self.identity)))
        loglik = np.zeros(len(log_constants))
        mass, shifts, squares = self.unpack(sums)
        for first in range(0, self.n, _ROWS):
            residuals = self._columns[:, first : first + _ROWS] - means[..., None]
            white = whiteners @ residuals if self.matrices else whiteners[..., None] * residuals
            joint = log_constants[..., None] - np.einsum("bkdn,bkdn->bkn", white, white) / 2
            loglik += self._responsibilities(joint, first)
            weighted = residuals * joint[:, :, None]
            mass += joint.sum(axis=-1)
            shifts += weighted.sum(axis=-1)
            products = weighted @ residuals.mT if self.matrices else (weighted * residuals).sum(axis=-1)
            squares += products.reshape(squares.shape)
        return sums, loglik

    def run(self, batch: Floats, steps: int, tol: float, *, past_collapse: bool = False) -> EMRuns:
        """Run each mixture until it collapses, or gains under `tol` twice running, or has had about `steps` steps.

        A cycle is SQUAREM (Varadhan and Roland, 2008): two EM steps, an extrapolation along them, and a third step.
        If the extrapolation lowers the likelihood or collapses, the second step stands.
        """
        batch = batch.copy()
        size = len(batch)
        loglik = np.full(size, -np.inf)
        collapsed = np.zeros(batch.shape[:2], dtype=bool)
        max_length = np.full(size, _STEP_GROWTH)
        stalled = np.zeros(size, dtype=np.int64)
        taken = np.zeros(size, dtype=np.int64)
        active = np.arange(size)
        while active.size:
            start = batch[active]
            first, start_loglik, _ = self.step(start)
            second, first_loglik, first_collapsed = self.step(first)
            trial, length, feasible = _extrapolate(start, first, second, max_length[active])
            third, trial_loglik, trial_collapsed = self.step(trial)

            has_collapsed = first_collapsed.any(axis=1)
            accepted = (trial_loglik >= first_loglik) & ~trial_collapsed.any(axis=1) & ~has_collapsed
            longer = np.maximum(max_length[active], _STEP_GROWTH * length)
            max_length[active] = np.where(accepted & feasible, longer, 1 + length / _STEP_GROWTH)

            new_loglik = np.where(accepted, trial_loglik, first_loglik)
            stalled[active] = np.where(new_loglik - loglik[active] < tol, stalled[active] + 1, 0)
            stalled[active[np.abs(new_loglik - start_loglik) < _NO_GAIN * tol]] = _STALLED_CYCLES
            batch[active] = np.where(accepted[:, None, None], third, second)
            loglik[active] = new_loglik
            collapsed[active] = first_collapsed
            taken[active] += 3

            unfinished = (stalled[active] < _STALLED_CYCLES) & (taken[active] < steps)
            if not past_collapse:
                unfinished &= ~has_collapsed
            active = active[unfinished]
        return EMRuns(batch, loglik, collapsed, stalled >= _STALLED_CYCLES, taken)


def _extrapolate(start: Floats, first: Floats, second: Floats, max_length: Floats) -> tuple[Floats, Floats, Flags]:
    """SQUAREM's trial mixtures, their step lengths, and which have positive weights. The rest stay at `second`."""
    difference = first - start
    second_difference = second - 2 * first + start
    squared_ratio = (difference**2).sum(axis=(1, 2)) / np.maximum((second_difference**2).sum(axis=(1, 2)), _TINY)
    length = np.clip(np.sqrt(squared_ratio), 1, max_length)[:, None, None]
    trial = start + 2 * length * difference + length**2 * second_difference
    feasible = (trial[..., 0] > 0).all(axis=1)
    trial[~feasible] = second[~feasible]
    trial[..., 0] /= trial[..., 0].sum(axis=1, keepdims=True)
    return trial, length.ravel(), feasible
