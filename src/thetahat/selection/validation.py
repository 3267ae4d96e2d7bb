"""Cross-validation: all folds of a model, for any number of settings, fitted as one batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.chunks import chunks
from thetahat.numerics.curvature import DenseCurvature, is_change
from thetahat.selection.folds import Folds
from thetahat.tables.units import UnitKind
from thetahat.work import progress

#: Training rows with less than this share of the information in a direction may not determine it.
_NO_INFORMATION = 1e-9
#: Over one standard error, a log-likelihood that changes by less than the first is flat. One past the second is not.
_ROUNDING, _REAL_CHANGE = 1e-7, 1e-3

#: From training rows with one data set a fold, to the estimates of each setting: shape (settings, folds, coordinates).
Trainer = Callable[[Rows], Array]


@dataclass(frozen=True, eq=False)
class Losses:
    """Minus the log predictive density of each tested unit, which stands for `counts` like ones."""

    values: Array
    counts: Array
    #: The fold of each unit, where units are smaller than folds.
    fold: Index | None = None

    def by_fold(self) -> Losses:
        """The same losses, with whole folds as the units."""
        if self.fold is None:
            return self
        totals = np.bincount(self.fold, self.values * self.counts).astype(float)
        return Losses(totals, np.ones(len(totals)))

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


def refuse_random_size(likelihood: LogLikelihood) -> None:
    """Rows that are held out would be missing from the yields."""
    if likelihood.has_random_size:
        raise ModelError("The events of extended cannot be held out, as their number is data. Use AIC, or bin them.")


def validate(likelihood: LogLikelihood, folds: Folds, train: Trainer, settings: int = 1) -> list[Validation]:
    """Train and test each setting on each fold.

    There is a loss for each tested row or group; or, if rows have a joint likelihood, for each fold.
    """
    refuse_random_size(likelihood)
    units = likelihood.units
    joint = units.kind is UnitKind.BLOCKS
    values, counts, fold_numbers = [], [], []
    training_loss = np.zeros(settings)
    n_tested = n_trained = 0.0
    with progress("Cross-validating", folds.count) as advance, np.errstate(all="ignore"):
        for numbers, training, test in _batches(likelihood, folds, settings):
            rows = units.reweighted(training)
            theta = train(rows).reshape(settings * len(numbers), likelihood.transform.size)
            dataset_index = np.tile(np.arange(len(numbers)), settings)
            trained = likelihood.on(rows).loglik(theta, dataset_index).reshape(settings, -1)
            if joint:  # p(test | training) = p(both) / p(training)
                both = likelihood.on(units.reweighted(training + test)).loglik(theta, dataset_index)
                losses = trained - both.reshape(settings, -1)
                repeats = np.ones(len(numbers))
            else:
                by_row = -likelihood.on(units.reweighted(test)).pointwise(theta, dataset_index)
                losses, repeats, fold = _tested(by_row.reshape(settings, *test.shape), test, folds.groups)
                fold_numbers.append(numbers[fold])
            values.append(np.where(np.isnan(losses), np.inf, losses))
            counts.append(repeats)
            training_loss -= trained.sum(axis=1)
            n_tested += float(test.sum())
            n_trained += float(training.sum())
            advance(len(numbers))
    all_counts = np.concatenate(counts)
    all_folds = None if joint else np.concatenate(fold_numbers)
    return [
        Validation(Losses(own, all_counts, all_folds), n_tested, float(loss / n_trained))
        for own, loss in zip(np.concatenate(values, axis=1), training_loss, strict=True)
    ]


def _batches(likelihood: LogLikelihood, folds: Folds, settings: int = 1) -> Iterator[tuple[Index, Array, Array]]:
    """The numbers of as many folds as memory allows at a time, with their training and test weights."""
    for some in chunks(folds.count, settings * max(likelihood.rows.size, likelihood.transform.size**2)):
        numbers = np.arange(folds.count)[some]
        yield numbers, *folds.weights(numbers)


def _tested(losses: Array, weights: Array, groups: Index | None) -> tuple[Array, Array, Index]:
    """From losses (settings, folds, rows): those of the tested rows or groups, with each one's count and fold."""
    fold, row = np.nonzero(weights)
    values, counts = losses[:, fold, row], weights[fold, row]
    if groups is None:
        return values, counts, fold
    _, first, group = np.unique(groups[row], return_index=True, return_inverse=True)
    return np.array([np.bincount(group, own * counts) for own in values]), np.ones(len(first)), fold[first]


@np.errstate(all="ignore")
def leakage(likelihood: LogLikelihood, theta: Array, free: Mask, folds: Folds) -> tuple[Finding, ...]:
    """A finding if some fold's test rows need a parameter that its training rows do not determine.

    The fold would then keep the value in `theta`, which was fitted to all the rows, the test rows among them.
    """
    root = DenseCurvature(_information(likelihood, theta)[0], free).inverse_root()
    root = root[:, root.any(axis=0)]
    leaks = np.zeros(len(theta), dtype=bool)
    for _, training, test in _batches(likelihood, folds):
        trained = likelihood.on(likelihood.units.reweighted(training))
        both = likelihood.on(likelihood.units.reweighted(training + test))
        for fold, step in _uninformed_steps(_information(trained, theta), root):
            points = np.clip([theta, theta + step, theta - step], likelihood.low, likelihood.high)
            if is_leak(trained.value(points, np.full(3, fold)), both.value(points, np.full(3, fold))):
                relative = np.abs(step) / np.maximum(np.abs(theta), np.abs(step) + 1e-300)
                leaks |= is_change(relative, relative.max())
    names = np.array(likelihood.transform.labels)[leaks].tolist()
    if not names:
        return ()
    message = (
        f"Some fold's training rows do not determine {listing(names, 6)}, so the model cannot predict that fold. Give "
        "priors, make the levels latent (u[group] ~ normal(0, tau)), or split the rows otherwise."
    )
    return (Finding("too_few_data", tuple(names), message, grave=True),)


def is_leak(training: Array, both: Array) -> bool:
    """Whether steps change the fit of the test rows alone, given log-likelihoods at the estimate and then at each."""
    return bool(np.abs(training - training[0]).max() < _ROUNDING and np.abs(both - both[0]).max() > _REAL_CHANGE)


def _information(likelihood: LogLikelihood, theta: Array) -> Array:
    """Each data set's information at one point. A kink has no curvature, so there the scores supply it."""
    dataset_index = np.arange(likelihood.rows.n_datasets)
    points = np.tile(theta, (len(dataset_index), 1))
    information = likelihood.value_grad_hess(points, dataset_index)[2]
    if likelihood.row_term.kinks:
        information = information + likelihood.score_outer_product(points, dataset_index)
    return np.nan_to_num(information, posinf=0.0, neginf=0.0)


def _uninformed_steps(information: Array, root: Array) -> Iterator[tuple[int, Array]]:
    """Folds, each with a step along which it has no information, in standard errors (`root`) of the whole fit."""
    shares, directions = eigh(np.clip(root.T @ information @ root, -1e100, 1e100))
    uninformed = np.abs(shares) < _NO_INFORMATION
    for fold in np.flatnonzero(uninformed.any(axis=1)).tolist():
        yield fold, root @ directions[fold][:, uninformed[fold]].sum(axis=1)
