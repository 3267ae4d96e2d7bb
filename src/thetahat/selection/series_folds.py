"""Folds for models of series. A fold may test whole series, or what follows its training rows, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from thetahat.errors import ModelError
from thetahat.language.model import Model
from thetahat.language.series import SERIES
from thetahat.language.steps import depends_on_past
from thetahat.selection.folds import Folds, Splitting
from thetahat.tables.data import Data


def split_rows(splitting: Splitting, models: Iterable[Model], dataset: Data, seed: int) -> Folds:
    """The folds of the rows that count, in the order of the table. Series are split in time unless told otherwise."""
    orders = [model.series.order for model in models if model.series and depends_on_past(model)]
    by_column = isinstance(splitting.folds or splitting.holdout, str)
    if orders and not (splitting.order or splitting.groups or by_column):
        splitting = replace(splitting, order=orders[0])
    return splitting.split(dataset.counted(), seed)


def on_own_rows(folds: Folds, model: Model, dataset: Data) -> Folds:
    """The folds that `split_rows` made, for the rows as one model holds them."""
    if dataset.steps is None:
        return folds
    rows = dataset.counted_rows()
    parts = np.full(dataset.rows.size, -1)
    parts[rows] = folds.parts
    if depends_on_past(model):
        counted = np.sort(rows)
        changes = np.diff(parts[counted])[np.diff(dataset.rows.columns[SERIES][counted]) == 0]
        trains_on_the_past = folds.ordered or folds.count == 1
        if (changes < 0).any() or (changes.any() and not trains_on_the_past):
            raise ModelError(
                "These folds would train on rows that follow the tested ones in a series, and so have seen them. Hold "
                "out whole series with `groups`, or give no column, and each fold is trained on the rows before it."
            )
    groups = None
    if folds.groups is not None:
        groups = np.zeros(dataset.rows.size, dtype=np.intp)
        groups[rows] = folds.groups
    return replace(folds, counts=dataset.rows.frequencies, parts=parts, groups=groups)
