"""The models of a comparison, read on the rows that all of them can use."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.errors import DataError, ModelError, suggestion
from thetahat.language.binder import bind, response_names
from thetahat.language.functions import Functions
from thetahat.language.model import Model
from thetahat.language.new_rows import positions
from thetahat.language.prepare import model_text, prepare
from thetahat.language.steps import conditioned_on
from thetahat.numerics.arrays import Index, Mask
from thetahat.tables import Table
from thetahat.tables.data import Data

#: A model on its rows, or why those rows cannot come from it.
Prepared = tuple[Model, Data] | DataError

MAX_MODELS = 1_000


@dataclass(frozen=True)
class Candidate:
    """A named model text, with the options that reading it takes."""

    name: Hashable
    text: str
    fixed: Mapping[str, float] | None = None
    functions: Functions | None = None
    weights: str | None = None
    #: Columns that say how to split the rows.
    reserved: tuple[str, ...] = ()

    def prepare(self, table: Table, part_of: tuple[Table, Index] | None = None) -> Prepared:
        """A mistake in the text, or a cell that cannot be read, is raised."""
        try:
            return prepare(
                self.text,
                table,
                fixed=self.fixed,
                weights=self.weights,
                functions=self.functions,
                reserved=self.reserved,
                part_of=part_of,
            )
        except ModelError as error:
            if self.name == self.text and error.text:
                raise
            raise ModelError(f"In the model {self.name}: {error.message}", error.text, error.position) from None
        except DataError as error:
            if error.column in table.names and not table.is_numeric(str(error.column)):
                raise
            return error


def named_texts(models: object) -> dict[Hashable, str]:
    """A dict as it is, and a list with each text as its own name."""
    if isinstance(models, Mapping):
        pairs = list(models.items())
    elif isinstance(models, Sequence | np.ndarray) and not isinstance(models, str | bytes):
        pairs = [(text, text) for text in models]
    else:
        raise ModelError(
            f"The models are a list of texts, or a dict of names and texts, not a {type(models).__name__}."
        )
    if not 0 < len(pairs) <= MAX_MODELS:
        raise ModelError(f"A comparison takes from 1 to {MAX_MODELS:,} models, not {len(pairs):,}.")
    found: dict[Hashable, str] = {}
    for name, text in pairs:
        if not isinstance(text, str):
            hint = " Give its text: fit.model." if hasattr(text, "model") else ""
            raise ModelError(f"A model is text, such as 'y ~ normal(mu, sd)', not a {type(text).__name__}.{hint}")
        if name in found:
            raise ModelError(f"The model {name} is listed twice, which would double its weight. Remove one.")
        found[name] = text
    return found


def share_fixed(
    texts: Sequence[str], table: Table, fixed: object, reserved: Sequence[str], functions: Functions | None = None
) -> list[dict[str, float]]:
    """For each model, those of the fixed values whose parameters it has."""
    if not fixed:
        return [{} for _ in texts]
    if not isinstance(fixed, Mapping):
        raise ModelError(f"fixed is a dict of names and numbers, not a {type(fixed).__name__}.")
    own = [unknown_names(model_text(text, table, reserved, functions), table, reserved) for text in texts]
    known = dict.fromkeys(name for names in own for name in names)
    for label in fixed:
        if not _is_among(str(label), known):
            raise ModelError(f"fixed names {label}, which no model has.{suggestion(str(label), known)}")
    return [{label: x for label, x in fixed.items() if _is_among(label, names)} for names in own]


def _is_among(label: str, names: Collection[str]) -> bool:
    """Whether a label is one of the names, or a level of one."""
    return label in names or label.partition("[")[0] in names


def unknown_names(text: str, table: Table, reserved: Sequence[str]) -> tuple[str, ...]:
    """The names in a text that are neither columns nor defined."""
    return bind(text, response_names(text)[:1] if table.unnamed else table.names, reserved).unknowns


def on_common_rows(candidates: Sequence[Candidate], table: Table, usable: Mask) -> tuple[list[Prepared], int]:
    """Each model on the `usable` rows that no model drops, and how many rows an empty cell has cost.

    Raises if the rows suit none of the models.
    """
    dropped = 0
    whole, origins = table, np.arange(table.size)
    while True:
        if not usable.any():
            raise DataError("No row is complete for all the models. Leave out a model whose columns are mostly empty.")
        dropped += int(np.count_nonzero(~usable))
        table = table if usable.all() else table.take(usable)
        origins = origins[usable]
        found = [candidate.prepare(table, (whole, origins)) for candidate in candidates]
        datasets = [each[1] for each in found if isinstance(each, tuple)]
        if not datasets:
            raise next(each for each in found if isinstance(each, DataError))
        if any(dataset.steps is not None for dataset in datasets):
            return _on_common_steps(candidates, table, found, dropped)
        users = np.sum([np.bincount(positions(dataset), minlength=table.size) for dataset in datasets], axis=0)
        common = users == len(datasets)
        usable = common | (users == 0)  # a row that no model uses is counted by the models themselves
        if usable.all():
            return found, dropped + datasets[0].dropped
        if not common.any():
            usable[:] = False


def _on_common_steps(
    candidates: Sequence[Candidate], table: Table, found: Sequence[Prepared], dropped: int
) -> tuple[list[Prepared], int]:
    """No row can be taken out of a series, so its model conditions on the rows that some other model does not count."""
    counted = [positions(each[1].counted()) for each in found if isinstance(each, tuple)]
    users = np.bincount(np.concatenate(counted), minlength=table.size)
    common = users == len(counted)
    if not common.any():
        raise DataError("No row is complete for all the models. Leave out a model whose columns are mostly empty.")

    def restricted(candidate: Candidate, prepared: Prepared) -> Prepared:
        if isinstance(prepared, DataError) or prepared[1].counted().size == common.sum():
            return prepared
        model, dataset = prepared
        if dataset.steps is None:
            return candidate.prepare(table.take(common), (table, np.flatnonzero(common)))
        return model, conditioned_on(model, dataset, ~common)

    unplaced = max(each[1].dropped for each in found if isinstance(each, tuple) and each[1].steps is not None)
    return list(map(restricted, candidates, found)), dropped + unplaced
