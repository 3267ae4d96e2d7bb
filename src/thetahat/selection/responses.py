"""Whether models describe the same data, so that their likelihoods can be set against each other."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import COLUMN, Expr, column, column_names, substitute
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.language.competing import causes_of
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Data, header_of


class _Response(NamedTuple):
    label: str
    widths: Array
    #: Whether the total of a group of columns is taken as given.
    tied: bool
    #: Whether the number of rows is data too.
    counted: bool


def event_widths(observation: Factor, rows: Rows) -> Array:
    """By row, the width of the interval whose probability the likelihood is: 1 for a count, and 0 for a density."""
    seen = on_rows(observation.seen, rows) != 0
    point = np.full(rows.size, float(observation.distribution.discrete))
    if observation.distribution.is_semicontinuous:
        point[on_rows(observation.response, rows) == 0] = np.nan  # a mass with no width
    if observation.is_exact:
        return point
    low, high = observation.ends
    return np.where(seen, point, on_rows(high - low, rows))


def _responses(model: Model, dataset: Data) -> dict[Expr, _Response]:
    found = {}
    for which, observation in enumerate(model.observations):
        key = observation.response
        if dataset.table.unnamed:  # each text may call the one column what it likes
            key = substitute([key], {column(name): column("y") for name in column_names([key])})[0]
        elif key.op is COLUMN:  # labels, or numbers
            key = column(header_of(key.name))
        if len(causes_of(model.observations, which)) > 1:  # each cause is a response of its own
            key += observation.seen
        widths = dataset.in_table_order(event_widths(observation, observation.own(dataset.rows)))
        distribution = observation.distribution
        counted = distribution.expected_events() is not None
        found[key] = _Response(observation.label, widths, distribution.event.is_vector, counted)
    return found


def check_responses(prepared: Mapping[Hashable, tuple[Model, Data]]) -> None:
    """Refuse different responses, and densities against probabilities."""
    (first, ours), *others = ((name, _responses(*each)) for name, each in prepared.items())
    for name, theirs in others:
        pair = f"The models `{first}` and `{name}`"
        if ours.keys() != theirs.keys():
            labels = [listing(response.label for response in side.values()) for side in (ours, theirs)]
            transformed = set(column_names(ours)) == set(column_names(theirs)) and len(ours) == len(theirs)
            hint = " Keep the response as it is: log(y) ~ normal(m, s) is y ~ lognormal(m, s)." if transformed else ""
            raise ModelError(
                f"{pair} have different responses ({labels[0]} against {labels[1]}), so their likelihoods cannot be "
                f"compared.{hint}"
            )
        for (label, widths, tied, counted), other in ((ours[key], theirs[key]) for key in ours):
            if counted != other.counted:
                raise ModelError(f"{pair} cannot be compared: only one describes the number of events. Extend both.")
            if tied != other.tied:
                raise ModelError(f"{pair} have different responses: only one takes each row's total as given.")
            if ((widths == 0) != (other.widths == 0)).any():
                raise ModelError(
                    f"{pair} cannot be compared: one gives {label} a density where the other gives it a probability "
                    "mass, and a density changes with the units. Censor or round both alike; against a family of "
                    f"counts, write rounded({label}, 1) ~ ... for the continuous one."
                )
            if not np.allclose(widths, other.widths, rtol=1e-6, atol=0, equal_nan=True):
                raise ModelError(f"{pair} have different responses: they round or censor {label} differently.")
