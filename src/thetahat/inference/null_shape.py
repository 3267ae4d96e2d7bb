"""What a model is like at a null hypothesis, and the search that simulated data then need.

Twice the log-likelihood ratio is χ² only if the null is inside the parameter space and every parameter still matters
there (Self and Liang 1987; Davies 1987).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import plausible_points
from thetahat.estimate.starts.candidates import StartCandidates
from thetahat.estimate.status import Status
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import Symmetric, diagonal
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.numerics.chunks import chunks
from thetahat.optimize.approximate import approximate_maxima, is_spike
from thetahat.optimize.objective import Objective
from thetahat.optimize.trust_region import trust_region_newton

#: Start values that are screened on each simulated data set, and how many of them are then optimised.
_SCREENED, _OPTIMISED = 150, 4
#: A coordinate has no effect if the variance of its score is below this: absolutely for a logarithm, and otherwise as
#: a share of the variance at the estimate.
_NO_EFFECT_OF_LOGARITHM, _NO_EFFECT = 1e-5, 1e-8
#: A coordinate within this many conditional standard errors of a bound is on it. For a constraint, it is the share of
#: the slack at the estimate.
_ON_BOUNDARY = 1e-4
#: A coordinate at a limit is moved by up to this many factors of e (a logarithm) or 2, until the log-likelihood changes
#: by `_NOTICED`: well above rounding, and still inside any interval.
_MOST_MOVES, _NOTICED = 60, 0.3
#: Each coordinate of a screened start keeps the fit's own value with this chance, so that some starts are near it.
_FROM_FIT = 0.2
#: The starts are drawn from this many rows, which show the data's scales well enough, and in this many copies.
_START_ROWS, _COPIES = 1000, 5
#: In refits: screening one start takes a single pass of the usual six, and a run from a poor start takes this many.
_PASSES_PER_REFIT, _REFITS_PER_RUN = 6, 4


@dataclass(frozen=True)
class NullShape:
    """A fit's model at the point `theta` of a null hypothesis."""

    optimum: Optimum
    theta: Array
    #: `theta`, with each coordinate that is at a limit brought in to where the likelihood changes with it.
    start: Array
    on_boundary: bool
    #: Coordinates that have no effect, and whether any combination of the others has none.
    vanished: Mask
    singular: bool

    @property
    def is_regular(self) -> bool:
        """Whether the χ² distribution holds in large samples."""
        return not (self.on_boundary or self.needs_search or self.optimum.has(Status.NONREGULAR))

    @property
    def needs_search(self) -> bool:
        """Whether the full model has many local maxima on data from the null."""
        return bool(self.vanished.any()) or self.singular

    @property
    def cost(self) -> int:
        """The work of `maximum`, in ordinary refits."""
        return _SCREENED // _PASSES_PER_REFIT + _REFITS_PER_RUN * _OPTIMISED if self.needs_search else 2

    def maximum(self, objective: Objective, dataset_index: Index, rng: np.random.Generator, rough: bool) -> Array:
        """The full model's highest regular maximum on each data set: NaN if none was found."""
        starts = [np.tile(self.start, (len(dataset_index), 1))]
        if self.needs_search:
            starts.append(np.tile(self.optimum.theta, (len(dataset_index), 1)))
            starts.extend(self._screened(objective, dataset_index, rng))
        results = approximate_maxima(
            objective, np.concatenate(starts), np.tile(dataset_index, len(starts)), rough=rough
        )
        # Toward a limit, such as a pulse of no width, a run gains ever less and never converges.
        usable = (results.converged | self.needs_search) & ~is_spike(results, self.optimum.likelihood.transform.logged)
        best = np.where(usable, results.value, -np.inf).reshape(len(starts), -1).max(axis=0)
        return np.where(np.isfinite(best), best, np.nan)

    def _screened(self, objective: Objective, dataset_index: Index, rng: np.random.Generator) -> Array:
        """The starts from which one Newton step predicts most, shape (starts, data sets, coordinates)."""
        likelihood = self.optimum.likelihood
        if not likelihood.factorises:
            drawn = plausible_points(likelihood, rng)
        else:
            drawn = StartCandidates(
                likelihood,
                likelihood.subsample(_START_ROWS, rng),
                rng,
                _SCREENED // _COPIES,
                copies=_COPIES,
                shrink=0.0,
            ).theta
        if self.vanished.any():  # the score test, at many places
            drawn = np.where(rng.random(drawn.shape) < _FROM_FIT, self.optimum.theta, drawn)
            drawn = np.where(self.vanished, drawn, self.start)
        predicted = np.empty((len(dataset_index), len(drawn)))
        for at in chunks(len(dataset_index), len(drawn) * drawn.shape[1] ** 2):
            index = dataset_index[at]
            starts = np.tile(drawn, (len(index), 1))
            held = np.broadcast_to(self.vanished, starts.shape)
            first = trust_region_newton(objective, starts, index.repeat(len(drawn)), held=held, iterations=0)
            gain = np.where(np.isfinite(first.decrement) & self.vanished.any(), first.decrement / 2, 0.0)
            predicted[at] = (first.value + gain).reshape(len(index), -1)
        return np.asarray(drawn[np.argsort(-predicted, axis=1)[:, :_OPTIMISED].T])


def has_no_effect(at_null: Array, at_fit: Array, logged: Mask) -> Mask:
    """Which coordinates do not matter at the null, given the variances of their scores there and at the estimate."""
    return at_null <= np.where(logged, _NO_EFFECT_OF_LOGARITHM, _NO_EFFECT * at_fit)


def is_noticed(changes: Array) -> Mask:
    """Which changes of the log-likelihood show that a coordinate matters, at a point where the data are possible."""
    return np.isfinite(changes) & (changes > _NOTICED)


def null_shape(optimum: Optimum, theta: Array, tested: Mask) -> NullShape:
    """Examine a null's point. Only the `tested` coordinates can put it on a boundary."""
    objective, logged, free = optimum.likelihood, optimum.likelihood.transform.logged, optimum.free
    outer = _score_variance(objective, np.stack([optimum.theta, theta]))
    at_fit, at_null = np.nan_to_num(diagonal(outer))
    faint = free & has_no_effect(at_null, at_fit, logged)

    start, vanished = theta.copy(), faint.copy()
    base = objective.value(theta[None])[0]
    moves = np.arange(1.0, _MOST_MOVES + 1).repeat(2) * np.tile([1, -1], _MOST_MOVES)
    own = np.flatnonzero(faint)[:, None]
    moved = np.where(logged[own], theta[own] + moves, theta[own] / 2 ** np.abs(moves))
    inside = np.clip(moved, objective.low[own], objective.high[own])
    values = objective.values_when_moved(theta, own.repeat(len(moves)), inside.ravel()).reshape(moved.shape)
    with np.errstate(invalid="ignore"):
        changes = np.abs(values - base)
    for at, places, noticed in zip(own[:, 0].tolist(), moved, is_noticed(changes), strict=True):
        if noticed.any() and (tested[at] or at in optimum.diverging):
            start[at] = places[noticed.argmax()]
            vanished[at] = False

    margin = _ON_BOUNDARY * optimum.unit
    outermost = (theta <= objective.low + margin) | (theta >= objective.high - margin) | (faint & ~vanished)
    ranks = (curvature_of(outer, free & ~faint).eigenvalues < _NO_EFFECT).sum(axis=1)
    on_boundary = bool((outermost & tested & free).any()) or _on_constraint(optimum, theta)
    return NullShape(optimum, theta, start, on_boundary, vanished, bool(ranks[1] > ranks[0]))


def _score_variance(likelihood: LogLikelihood, points: Array) -> Symmetric:
    """The score of a single block is 0 in every coordinate that is fitted, so there the curvatures stand in for it."""
    if likelihood.factorises or likelihood.stepwise is not None or likelihood.units.n > 1:
        return likelihood.compact_outer_product(points)
    curvatures = np.abs(diagonal(likelihood.compact_derivatives(points)[2]))
    return np.asarray(curvatures[..., None] * np.eye(points.shape[1]))


def _on_constraint(optimum: Optimum, theta: Array) -> bool:
    """Whether a constraint that is no bound, such as a*b < 1, is reached at the null and not at the estimate."""
    likelihood = optimum.likelihood
    for term in likelihood.terms if likelihood.factorises else ():
        for constraint in (constraint for constraint in term.constraints if not constraint.edge):
            at_fit, at_null = likelihood.evaluate([constraint.slack], np.stack([optimum.theta, theta]), term.rows)[0]
            if not constraint.slack.by_row and (at_null <= _ON_BOUNDARY * at_fit).any():
                return True
    return False
