"""A kernel density estimate: its density, distribution function, draws and bootstrap."""

import math
from typing import Any

import numpy as np
from scipy import linalg, special, stats
from scipy.optimize.elementwise import find_root
from scipy.spatial.distance import cdist

from thetahat.learn.base import Floats, WeightedRows
from thetahat.learn.covariance import LOG_2PI
from thetahat.learn.kernels import EXACT_ROWS, PAIRS, Kernels, blocks
from thetahat.learn.mirrors import Mirrors, mass_within

_FAR = 1e150  # bandwidths: the square of this is still a float
_NODES = 128  # of the quadrature over a correlated kernel


class KernelEstimate:
    """Normal kernels of covariance `root @ root.T` on a sample's rows, cut to a box and normalised.

    `root` is lower triangular, and diagonal in the columns that have a bound, so whitening keeps the box a box.
    """

    def __init__(self, sample: WeightedRows, origin: Floats, root: Floats, low: Floats, high: Floats) -> None:
        self.sample = sample
        self.origin = origin
        self.root = root
        self.low = low
        self.high = high
        self.box = (low - origin) / np.diag(root), (high - origin) / np.diag(root)
        self.bounded = np.isfinite(low) | np.isfinite(high)
        centres = self.whiten(sample.rows)
        weights = sample.weights
        if self.bounded.any():
            mirrors = Mirrors.of(centres, *self.box)
            order = np.argsort(mirrors.centres[:, 0], kind="stable")
            centres = mirrors.centres[order]
            weights = mirrors.weights(weights)[order]
        self.total = weights @ mass_within(centres, *self.box) if self.bounded.any() else weights.sum()
        self.kernels = Kernels(centres, weights, len(sample.rows) > EXACT_ROWS)
        #: What the kernels' sum is divided by to give a density.
        self.log_scale = float(np.log(np.diag(root)).sum() + np.log(self.total))

    @property
    def binning_error(self) -> float:
        """A bound on what binning changes in the density."""
        if self.kernels.lattice is None:
            return 0.0
        return self.kernels.lattice.error * float(self.total * np.exp(-self.log_scale))

    def whiten(self, rows: Floats) -> Floats:
        """Rows in the coordinates in which a kernel is standard normal."""
        widths = np.diag(self.root)
        with np.errstate(over="ignore"):
            scaled = rows - self.origin
            scaled /= widths
        if max(-scaled.min(initial=0), scaled.max(initial=0)) > _FAR:
            scaled = scaled.clip(-_FAR, _FAR)
        if len(widths) == 1:
            return scaled
        return np.asarray(linalg.solve_triangular(self.root / widths[:, None], scaled.T, lower=True).T)

    def contains(self, rows: Floats) -> np.ndarray:
        """Which rows lie within the bounds."""
        return np.asarray(((rows >= self.low) & (rows <= self.high)).all(axis=1))

    def log_density(self, rows: Floats) -> Floats:
        """The log density: -inf outside the bounds."""
        result = np.full(len(rows), -np.inf)
        inside = self.contains(rows)
        result[inside] = self.kernels.log_density(self.whiten(rows[inside])) - self.log_scale
        return result

    def cdf(self, rows: Floats) -> Floats:
        """The probability that no column exceeds its value in the row."""
        rows = np.clip(rows, self.low, self.high)
        if rows.shape[1] == 1:
            return self._share_below(self.whiten(rows)[:, 0])
        return np.clip([self._orthant(row) for row in rows], 0, 1)

    def _effective_support(self) -> Floats:
        centres = self.kernels.centres[:, 0]
        margin = 40 + 1e-9 * np.abs(centres[[0, -1]])
        return np.array([max(self.box[0][0], centres[0] - margin[0]), min(self.box[1][0], centres[-1] + margin[1])])

    def _share_below(self, points: Floats) -> Floats:
        ends = self._effective_support()
        masses = self.kernels.mass_below(np.r_[ends, np.clip(points, *ends)])
        return np.asarray(np.clip((masses[2:] - masses[0]) / (masses[1] - masses[0]), 0, 1))

    def _orthant(self, row: Floats) -> float:
        """Genz's (1992) conditioning, column by column. It is exact, on one node, if the kernel is not correlated."""
        centres = self.kernels.centres
        d = len(row)
        shear = np.tril(self.root / np.diag(self.root)[:, None], -1)
        count = _NODES if shear.any() else 1
        nodes = stats.qmc.Sobol(d, scramble=False).random(count) + 0.5 / count
        total = 0.0
        for part in blocks(len(centres), count * d):
            gaps = (row - self.origin) / np.diag(self.root) - centres[part] @ (shear + np.eye(d)).T
            mass = np.ones((len(gaps), count))
            noise = np.zeros((len(gaps), count, d))
            for j in range(d):
                below = special.ndtr(gaps[:, j, None] - noise @ shear[j])
                mass *= below - special.ndtr(self.box[0][j] - centres[part, j, None])
                if shear[:, j].any():
                    noise[..., j] = special.ndtri(below * nodes[:, j]).clip(-40, 40)
            total += self.kernels.weights[part] @ mass.mean(axis=1)
        return float(total / self.total)

    def quantile(self, p: Floats) -> Floats:
        """The inverse of the distribution function of one column."""
        result = np.where(p < 0.5, self.low[0], self.high[0])
        inner = (p > 0) & (p < 1)
        if inner.any():
            # On an arcsinh scale the search takes as few steps for a long tail as for a short one.
            ends = np.arcsinh(self._effective_support()) + np.array([-1e-6, 1e-6])

            def excess(t: Floats, /, *args: Any, **_: Any) -> Floats:
                return np.asarray(self._share_below(np.sinh(t).ravel()).reshape(t.shape) - args[0])

            found = find_root(excess, (float(ends[0]), float(ends[1])), args=(p[inner],), tolerances={"xatol": 1e-12})
            result[inner] = np.clip(self.origin[0] + self.root[0, 0] * np.sinh(found.x), self.low[0], self.high[0])
        return np.asarray(result)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Random rows."""
        shares = self.kernels.weights * mass_within(self.kernels.centres, *self.box)
        centres = self.kernels.centres[rng.choice(len(shares), size, p=shares / shares.sum())]
        low, high = (special.ndtr(end - centres) for end in self.box)
        noise = special.ndtri(low + (high - low) * rng.random(centres.shape)).clip(-40, 40)
        return np.asarray(np.clip(self.origin + (centres + noise) @ self.root.T, self.low, self.high))

    def resampled(self, rows: Floats, count: int, rng: np.random.Generator) -> Floats:
        """The density at the rows in `count` bootstrap samples, with the bandwidth held: shape (count, rows).

        Many rows are first merged within cells a quarter of a bandwidth wide. That touches only the deviations from
        the estimate, so its error is a small share of a small quantity.
        """
        centres = self.whiten(self.sample.rows)
        counts = self.sample.weights
        if len(centres) > EXACT_ROWS:
            merged = WeightedRows.tally((np.floor(4 * centres) + 0.5) / 4, counts, ())
            centres = np.clip(merged.rows, *self.box)
            counts = merged.weights
        mirrors = Mirrors.of(centres, *self.box)
        points = self.whiten(rows)
        inside = mass_within(mirrors.centres, *self.box)
        n = max(round(float(counts.sum())), 1)

        def densities(resamples: Floats) -> Floats:
            weights = mirrors.weights(resamples)
            weights /= (weights @ inside)[:, None]
            parts = (cdist(mirrors.centres, points[part], "sqeuclidean") for part in blocks(len(points), len(inside)))
            return np.hstack([weights @ np.exp(-squares / 2) for squares in parts])

        step = max(4 * PAIRS // len(inside), 1)
        sizes = [min(step, count - start) for start in range(0, count, step)]
        found = np.vstack([densities(rng.multinomial(n, counts / counts.sum(), size).astype(float)) for size in sizes])
        kernel_height = math.exp(-rows.shape[1] * LOG_2PI / 2 - self.log_scale) * self.total
        moved = np.exp(self.log_density(rows)) + kernel_height * (found - densities(counts[None]))
        return np.asarray(np.maximum(moved, 0) * self.contains(rows))
