"""What the rows say about a model's vectors before any fit: the counts of the categories, and start values."""

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import GATHER
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.language.counts import counted_elements, tally
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.numerics.arrays import Array

#: The count at which a category that never occurs starts, so that its logarithm is finite.
_UNSEEN = 0.5


def category_counts(model: Model, rows: Rows, name: str) -> Array | None:
    """The counts on which a probability vector's likelihood depends, or None if it depends on more than those."""
    users = [factor for factor in model.observations if name in names_in(*factor.expressions)]
    if users and all(_only_counts(factor, name) for factor in users):
        return tally(users, rows, name, model.parameters[name].size)
    return None


def _only_counts(factor: Factor, name: str) -> bool:
    weights = factor.distribution.category_weights() or factor.distribution.vector_column()
    if weights is None or counted_elements(factor, name) is None:
        return False
    return factor.distribution.discrete and not weights.total.has_parameters


def starts(model: Model, rows: Rows) -> dict[str, Array]:
    """Start values for probability vectors, concentrations and the standard deviations of jointly normal columns."""
    concentrations = set()
    for factor in model.observations:
        part = factor.distribution.vector_column()
        if part and part.concentrations and part.weight.op is GATHER:
            concentrations.add(part.weight.name)
    found = _column_sds(model, rows)
    for name, vector in model.parameters.items():
        if vector.remainder is None and name not in concentrations:
            continue
        counts = tally(model.observations, rows, name, vector.size)
        counts = np.where(counts > 0, counts, _UNSEEN)
        if vector.remainder is None:
            found[name] = np.clip(2 * counts / counts.mean(), vector.low, vector.high)
        else:
            found[name] = _shares_within(counts / counts.sum(), vector.low, vector.high)
    return found


def _column_sds(model: Model, rows: Rows) -> dict[str, Array]:
    """The standard deviations of a free covariance matrix of columns start at those of the columns."""
    names = {block.sd_name for unknown in model.parameters.values() for block in unknown.blocks}
    found: dict[str, Array] = {}
    for factor in model.observations if names else ():
        normal = factor.distribution.marginal.gaussian()
        if normal is not None and normal.sd.name in names and not normal.sd.by_row:
            vector = model.parameters[normal.sd.name]
            sds = found.setdefault(vector.name, np.ones(vector.size))
            sds[int(normal.sd.args[0].number)] = np.nanstd(data_values(factor.response, rows)) or 1.0
            np.clip(sds, vector.low, vector.high, out=sds)
    return found


def _shares_within(shares: Array, low: Array, high: Array) -> Array:
    """Values that add up to 1, and exceed `low` in proportion to `shares` as far as `high` allows."""
    scales = np.geomspace(1e-6, 1e6, 400)[:, None]
    options = np.minimum(scales * shares, 0.99 * (high - low))
    spare = 1 - low.sum()
    chosen = options[np.abs(options.sum(axis=1) - spare).argmin()]
    return np.asarray(np.clip(low + chosen * spare / max(chosen.sum(), 1e-300), low, high))
