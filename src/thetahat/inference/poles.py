"""Below a shape of -1, a GEV or GPD density is infinite at its upper end, and so is the likelihood (Smith 1985).

A profile or a refit that strays there never comes back, so they all keep to shapes of -1 or more.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.engine.graph import GATHER, PARAMETER
from thetahat.engine.rows import Excerpt
from thetahat.estimate.optimum import Optimum
from thetahat.language.factor import end_shapes
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask

LEAST_SHAPE = -1.0


def shape_coordinates(likelihood: LogLikelihood) -> Mask:
    """The free coordinates that are themselves such a shape, of exact values."""
    transform = likelihood.transform
    found = np.zeros(transform.size, dtype=bool)
    if not likelihood.model.latents and not isinstance(likelihood.rows, Excerpt):
        shapes = end_shapes(line for line in likelihood.observations if line.kind == "exact")
        found[transform.positions({shape.name for shape, _, _ in shapes if shape.op in (PARAMETER, GATHER)})] = True
    return np.asarray(found & (transform.low < transform.high))


def without_poles(likelihood: LogLikelihood, theta: Array) -> LogLikelihood:
    """The problem with each shape bounded by -1, if it is above that at all the maxima `theta`."""
    low, high = likelihood.transform.low, likelihood.transform.high
    raised = shape_coordinates(likelihood) & (low < LEAST_SHAPE) & (theta > LEAST_SHAPE).all(axis=0)
    return likelihood.within(np.where(raised, LEAST_SHAPE, low), high) if raised.any() else likelihood


def clear_of_poles(optimum: Optimum) -> Optimum:
    """The same fit, as one of that problem."""
    likelihood = without_poles(optimum.likelihood, optimum.theta[None])
    return optimum if likelihood is optimum.likelihood else replace(optimum, likelihood=likelihood)


def at_poles(likelihood: LogLikelihood, points: Array) -> Mask:
    """Which points have a shape of -1."""
    return np.asarray((shape_coordinates(likelihood) & (np.abs(points - LEAST_SHAPE) < 1e-6)).any(axis=1))
