"""A classifier's accuracy and log-loss on rows that it has not seen."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import clone

from thetahat.errors import DataError, FitWarning
from thetahat.learn.base import Floats, Indices
from thetahat.learn.naive_bayes import NaiveBayes
from thetahat.selection.folds import deal
from thetahat.selection.validation import Losses
from thetahat.tables import Table
from thetahat.work import ignore_warnings, progress


def cross_validate(
    classifier: NaiveBayes, table: Table, classes: Indices, counts: Floats, folds: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Scores over stratified folds. The copies of a counted row are dealt out one by one, like any other rows.

    `classes` numbers the classes from 0 with no gap. A class of one row is learnt, but cannot be scored.
    """
    totals = np.bincount(classes, counts)
    dealt = np.where(totals[classes] >= 2, counts, 0)
    if not dealt.any():
        raise DataError("No class has two rows, so none can be held out. Is the target an identifier or a measurement?")
    folds = min(folds, int(dealt.sum()))
    confusion = np.zeros((len(totals), len(totals)))
    losses = []
    weights = []
    with progress("Cross-validating", folds) as advance, ignore_warnings(FitWarning):
        for held in _stratified(classes, dealt, folds, rng):
            rows = np.flatnonzero(held)
            logs = clone(classifier).fit(table, classes, counts - held).predict_log_proba(table.take(rows))
            np.add.at(confusion, (classes[rows], logs.argmax(axis=1)), held[rows])
            losses.append(-logs[np.arange(len(rows)), classes[rows]])
            weights.append(held[rows])
            advance(1)
    loss = Losses(np.concatenate(losses), np.concatenate(weights))
    n = float(dealt.sum())
    accuracy = float(np.trace(confusion)) / n
    shares = confusion.sum(axis=1) / n
    return {
        "folds": folds,
        "accuracy": accuracy,
        "accuracy_se": (accuracy * (1 - accuracy) / n) ** 0.5,
        "log_loss": loss.total / n,
        "log_loss_se": loss.error() / n,
        "baseline_accuracy": float(shares.max()),
        "baseline_log_loss": float(special.entr(shares).sum()),
        "confusion": confusion,
    }


def _stratified(classes: Indices, counts: Floats, folds: int, rng: np.random.Generator) -> Iterator[Floats]:
    """Each fold's test weights. Folds differ by at most one observation, in all and within each class."""
    members = [np.flatnonzero(classes == k) for k in range(classes.max() + 1)]
    ends = np.cumulative_sum(np.bincount(classes, counts).astype(np.int64), include_initial=True)
    sizes = np.diff((ends[:, None] + np.arange(folds)) // folds, axis=0)
    hands = [deal(counts[rows], own, rng) for rows, own in zip(members, sizes, strict=True)]
    for drawn in zip(*hands, strict=True):
        held = np.empty(len(classes))
        held[np.concatenate(members)] = np.concatenate(drawn)
        yield held
