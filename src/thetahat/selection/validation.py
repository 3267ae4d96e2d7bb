"""Cross-validation: all folds of a model, for any number of settings, fitted as one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.selection.folds import Folds
from thetahat.work import progress

_BLOCK = 1 << 21  # numbers held at once
#: The training rows hold less than this share of the information in a direction that they do not determine.
_BLIND = 1e-9

#: From training rows with one set a fold, to the estimates of each setting: shape (settings, folds, coordinates).
Trainer = Callable[[Rows], Array]


@dataclass(frozen=True, eq=False)
class Losses:
    """Minus the log predictive density of each tested unit, which stands for `counts` like ones."""

    values: Array
    counts: Array

    @property
    def total(self) -> float:
        """Their sum."""
        return float(self.values @ self.counts)

    def error(self, other: Losses | None = None) -> float:
        """The standard error of the total, or of its difference from that of another model on the same units."""
        n = float(self.counts.sum())
        if n < 2:
            return math.nan
        with np.errstate(all="ignore"):
            values = self.values if other is None else self.values - other.values
            return float(np.sqrt((values - values @ self.counts / n) ** 2 @ self.counts * n / (n - 1)))


@dataclass(frozen=True, eq=False)
class Validation:
    """One setting's results: its losses on `tested` observations, and its mean loss on a training observation."""

    losses: Losses
    tested: float
    training: float


def validate(likelihood: LogLikelihood, folds: Folds, train: Trainer, settings: int, by_fold: bool) -> list[Validation]:
    """Train and test each setting on each fold.

    The units are the folds if `by_fold`, which latents call for, since they tie rows together; else groups or rows.
    """
    values, counts, trained = [], [], np.zeros(settings)
    n_tested = n_trained = 0.0
    with progress("Cross-validating", folds.count) as advance, np.errstate(all="ignore"):
        for used, held_out in _batches(likelihood, folds, settings):
            theta = train(_weighted(likelihood, used)).reshape(settings * len(used), likelihood.transform.size)
            dataset_index = np.tile(np.arange(len(used)), settings)
            before = _loglik(likelihood, used, theta, dataset_index)
            if not likelihood.factorises:  # p(test | training) = p(both) / p(training)
                found = (before - _loglik(likelihood, used + held_out, theta, dataset_index)).reshape(settings, -1)
                repeats = np.ones(len(used))
            else:
                by_row = -likelihood.on(_weighted(likelihood, held_out)).pointwise(theta, dataset_index)
                found, repeats = _by_unit(by_row.reshape(settings, *used.shape), held_out, folds.groups, by_fold)
            values.append(np.where(np.isnan(found), np.inf, found))
            counts.append(repeats)
            trained -= before.reshape(settings, -1).sum(axis=1)
            n_tested, n_trained = n_tested + float(held_out.sum()), n_trained + float(used.sum())
            advance(len(used))
        return [
            Validation(Losses(own, np.concatenate(counts)), n_tested, float(loss / n_trained))
            for own, loss in zip(np.concatenate(values, axis=1), trained, strict=True)
        ]


def _batches(likelihood: LogLikelihood, folds: Folds, settings: int = 1) -> Iterator[tuple[Array, Array]]:
    """The training and the test weights, for as many folds at a time as memory allows."""
    step = max(1, _BLOCK // (settings * max(likelihood.rows.size, likelihood.transform.size**2)))
    for first in range(0, folds.count, step):
        yield folds.weights(np.arange(first, min(first + step, folds.count)))


def _weighted(likelihood: LogLikelihood, weights: Array) -> Rows:
    """The problem's rows with other weights."""
    return Rows(likelihood.rows.size, likelihood.rows.columns, weights)


def _loglik(likelihood: LogLikelihood, weights: Array, theta: Array, dataset_index: Index) -> Array:
    return likelihood.on(_weighted(likelihood, weights)).loglik(theta, dataset_index)


def _by_unit(losses: Array, weights: Array, groups: Index | None, by_fold: bool) -> tuple[Array, Array]:
    fold, row = np.nonzero(weights)
    values, counts = losses[:, fold, row], weights[fold, row]
    if groups is None and not by_fold:
        return values, counts
    units = fold if by_fold or groups is None else np.unique(groups[row], return_inverse=True)[1]
    size = len(weights) if by_fold else units.max() + 1
    return np.array([np.bincount(units, own * counts, size) for own in values]), np.ones(size)


def unlearnt(likelihood: LogLikelihood, theta: Array, free: Mask, folds: Folds) -> tuple[Finding, ...]:
    """A finding if some fold's test rows need a parameter that its training rows do not determine.

    The fold would then keep the value in `theta`, which was fitted to all the rows, the test rows among them.
    """
    with np.errstate(all="ignore"):
        leaks = np.any([_leaks(likelihood, theta, free, *batch) for batch in _batches(likelihood, folds)], axis=0)
    if not (names := np.array(likelihood.transform.labels)[leaks].tolist()):
        return ()
    message = (
        f"Some fold's training rows do not determine {listing(names, 6)}, so the model cannot predict that fold. Give "
        "priors, make the levels latent (u[group] ~ normal(0, tau)), or split the rows otherwise."
    )
    return (Finding("too_few_data", tuple(names), message, grave=True),)


def _leaks(likelihood: LogLikelihood, theta: Array, free: Mask, used: Array, held_out: Array) -> Mask:
    """The coordinates along which, from `theta`, a fold's test rows fit differently and its training rows do not."""
    found, training = np.zeros(len(theta), dtype=bool), _weighted(likelihood, used)
    objective, both = likelihood.on(training), likelihood.on(_weighted(likelihood, used + held_out))
    for fold, step in _blind_steps(likelihood, theta, free, training):
        points, dataset_index = (
            np.clip([theta, theta + step, theta - step], objective.low, objective.high),
            np.full(3, fold),
        )
        inside, overall = (
            np.abs(x[1:] - x[0]).max()
            for x in (objective.value(points, dataset_index), both.value(points, dataset_index))
        )
        if inside < 1e-7 and overall > 1e-3:
            moved = np.abs(step) / np.maximum(np.abs(theta), np.abs(step) + 1e-300)
            found |= moved > 1e-6 * moved.max()
    return found


def _blind_steps(likelihood: LogLikelihood, theta: Array, free: Mask, training: Rows) -> Iterator[tuple[int, Array]]:
    """Folds, each with a step of one standard error of the whole fit along which it has no information."""

    def curvature(rows: Rows) -> Array:
        objective, dataset_index = likelihood.on(rows), np.arange(rows.n_datasets)
        points = np.tile(theta, (len(dataset_index), 1))
        found = objective.value_grad_hess(points, dataset_index)[2]
        kinked = likelihood.factorises and likelihood.row_term.kinks
        return np.nan_to_num(
            found + objective.score_outer_product(points, dataset_index) if kinked else found, posinf=0.0, neginf=0.0
        )

    eigenvalues, vectors = DenseCurvature(curvature(likelihood.rows)[0], free).spectrum
    kept = (eigenvalues > 1e-13) & vectors.any(axis=0)
    basis = vectors[:, kept] / np.sqrt(eigenvalues[kept])
    shares, directions = np.linalg.eigh(np.clip(basis.T @ curvature(training) @ basis, -1e100, 1e100))
    for fold in np.flatnonzero((blind := np.abs(shares) < _BLIND).any(axis=1)).tolist():
        yield fold, basis @ directions[fold][:, blind[fold]].sum(axis=1)
