"""Boundary correction: mirror images that carry the density's slope across a bound.

Plain reflection flattens the density at a bound, which costs a bias of the order of the bandwidth. If the log density
has slope s there, the image of a row at depth t gets exp(-2st) times the row's weight, which continues the slope and
leaves a bias of second order. The estimate stays a positive mixture of normals, cut to the bounds.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.errors import ModelError
from thetahat.learn.base import Floats, Indices

_DEEPEST = 6.0  # bandwidths: an image further out adds nothing inside
_WINDOW = 2.0  # bandwidths over which the slope is measured
_NOISY_MASS = 5  # a slope is halved if its window holds only this many rows
_SLOPE_LIMITS = (-0.5, 2)  # of the log density, per bandwidth
_MOST_IMAGES = 5_000_000
# A normal window times exp(st) is a normal cut at 0. These are its means, at each slope that is allowed.
_SLOPES = np.linspace(-1.0, 4.0, 201)
_MEANS = _SLOPES + np.sqrt(2 / np.pi) / special.erfcx(-_SLOPES / np.sqrt(2))


@dataclass(frozen=True)
class Mirrors:
    """Rows and their images in a box, in bandwidths. The rows themselves come first."""

    centres: Floats
    sources: Indices
    depths: Floats  # (centres, bounds): how far behind each bound a centre lies, or 0
    distances: Floats  # (rows, bounds), in windows
    windows: Floats

    @classmethod
    def of(cls, rows: Floats, low: Floats, high: Floats) -> "Mirrors":
        """Reflect the rows in each finite bound, and those images in the bounds of the other axes."""
        bounds = [(axis, end[axis]) for axis in range(len(low)) for end in (low, high) if np.isfinite(end[axis])]
        centres = rows
        sources = np.arange(len(rows))
        depths = np.zeros((len(rows), len(bounds)))
        size = len(rows)
        for k, (axis, bound) in enumerate(bounds):
            depth = np.abs(centres[:, axis] - bound).clip(max=_DEEPEST)
            near = (depths**2).sum(axis=1) + depth**2 < _DEEPEST**2
            if k and bounds[k - 1][0] == axis:
                near[size:] = False  # the images in the opposite bound
            size = len(centres)
            if size + np.count_nonzero(near) > 9 * len(rows) + _MOST_IMAGES:
                raise ModelError(f"These bounds need over {_MOST_IMAGES:,} mirror images. Bound fewer columns.")
            images = centres[near]
            behind = depths[near]
            images[:, axis] = 2 * bound - images[:, axis]
            behind[:, k] = depth[near]
            centres = np.r_[centres, images]
            sources = np.r_[sources, sources[near]]
            depths = np.r_[depths, behind]
        windows = np.array([min(_WINDOW, (high[axis] - low[axis]) / 3) for axis, _ in bounds])
        distances = np.abs(rows[:, [axis for axis, _ in bounds]] - [bound for _, bound in bounds]) / windows
        return cls(centres, sources, depths, distances.clip(max=30), windows)

    def weights(self, counts: Floats) -> Floats:
        """The centres' weights, for rows with these counts: shape (..., rows) -> (..., centres)."""
        window = np.exp(-(self.distances**2) / 2)
        mass = counts @ window
        slopes = np.interp(counts @ (window * self.distances) / mass, _MEANS, _SLOPES) / self.windows
        # A slope from a handful of rows is mostly noise. A bandwidth as wide as the box must not magnify it.
        slopes = np.clip(slopes * mass / (mass + _NOISY_MASS), *_SLOPE_LIMITS)
        return np.asarray(counts[..., self.sources] * np.exp(-2 * slopes @ self.depths.T))


def mass_within(centres: Floats, low: Floats, high: Floats) -> Floats:
    """Each unit kernel's mass inside the box."""
    mass = np.ones(len(centres))
    for axis in np.flatnonzero(np.isfinite(low) | np.isfinite(high)):
        near = np.flatnonzero((centres[:, axis] < low[axis] + 9) | (centres[:, axis] > high[axis] - 9))
        mass[near] *= special.ndtr(high[axis] - centres[near, axis]) - special.ndtr(low[axis] - centres[near, axis])
    return mass
