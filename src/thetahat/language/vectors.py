"""What the rows say about a model's vectors before any fit: the counts of the categories, and start values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import GATHER, Expr, gather
from thetahat.engine.rows import Rows
from thetahat.families.vector import Categorical, Part
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array

if TYPE_CHECKING:
    from thetahat.language.model import Model


def _elements(law: Factor, name: str) -> slice | int | None:
    """Which elements of the vector a statement counts, if the vector as it stands is its family's argument."""
    family = law.distribution
    if isinstance(family, Categorical) and all(w is gather(name, j) for j, w in enumerate(family.weights)):
        return slice(len(family.weights))
    return family.position if isinstance(family, Part) and family.own is gather(name, family.position) else None


def tally(observations: Sequence[Factor], rows: Rows | None, name: str, size: int) -> Array:
    """How often each of a vector's categories occurs in the first data set, or its total share of the compositions."""
    counts = np.zeros(size)
    if rows is None:
        return counts
    for law in observations:
        at = _elements(law, name)
        if at is None or law.response.name not in rows.columns:
            continue
        values, weights = np.atleast_2d(rows.columns[law.response.name])[0], rows.frequencies
        values = np.where((weights > 0) & (values > 0), values, 0)
        counts[at] += np.bincount(values.astype(np.intp), weights, size) if isinstance(at, slice) else values @ weights
    return counts


def category_counts(model: Model, rows: Rows, name: str) -> Array | None:
    """The counts on which a probability vector's likelihood depends, or None if it depends on more than those."""
    users = [law for law in model.observations if name in names_in(*law.expressions)]
    plain = all(
        _elements(law, name) is not None and not _whole(law).has_parameters and law.distribution.name != "dirichlet"
        for law in users
    )
    return tally(users, rows, name, len(model.parameters[name].low)) if users and plain else None


def _whole(law: Factor) -> Expr:
    assert isinstance(law.distribution, Categorical | Part)
    return law.distribution.whole


def starts(model: Model, rows: Rows) -> dict[str, Array]:
    """Start values for the probability vectors and the concentrations, strictly inside their ranges."""
    parts = [law.distribution for law in model.observations if isinstance(law.distribution, Part)]
    concentrations = {part.own.name for part in parts if part.name != "multinomial" and part.own.op is GATHER}
    found = {}
    for name, unknown in model.parameters.items():
        if unknown.remainder is None and name not in concentrations:
            continue
        counts = tally(model.observations, rows, name, len(unknown.low))
        counts = np.where(counts > 0, counts, 0.5)
        if unknown.remainder is None:
            found[name] = np.clip(2 * counts / counts.mean(), unknown.low, unknown.high)
            continue
        low, high = unknown.low, unknown.high
        scales = np.geomspace(1e-6, 1e6, 400)[:, None]
        options = low + np.minimum(scales * counts / counts.sum(), 0.99 * (high - low))
        chosen = options[np.abs(options.sum(axis=1) - 1).argmin()] - low
        found[name] = np.clip(low + chosen * (1 - low.sum()) / max(chosen.sum(), 1e-300), low, high)
    return found
