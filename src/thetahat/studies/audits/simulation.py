"""What an audit simulates: as a specification that can go to another process, and as the likelihoods made of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.language.binding import ROW
from thetahat.language.factor import expressions_of
from thetahat.language.model import Model
from thetahat.language.new_rows import positions
from thetahat.language.series import POSITION, SERIES, positions_in, with_lagged
from thetahat.language.steps import lagged_columns
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.studies.setting import Setting
from thetahat.tables import Table, read
from thetahat.tables.data import Data, Levels, find_column, header_of


@dataclass(frozen=True, eq=False)
class SimulationSpec:
    """A model with its rows and the true values of its parameters, to be simulated with `n` rows."""

    model: Model
    rows: Rows
    values: Array
    n: int
    #: The order in which rows are thinned to n. A model and its source share it, and so keep the same rows.
    order: Index | None
    censoring: object
    bins: object
    #: The columns that `censoring` names.
    limits: Mapping[str, Array]

    @staticmethod
    def of(found: Setting, n: int, order: Index | None, censoring: object, bins: object) -> SimulationSpec:
        """The specification of a setting whose censoring is not yet stated."""
        found.censored(censoring, bins)  # refuses what is wrong with it
        likelihood = found.likelihood
        dataset = found.dataset
        if n != found.n and ROW in dataset.levels:
            raise ModelError(f"The model has an unknown for each of its {found.n:,} rows, so n cannot be {n:,}.")
        limits = {
            name: dataset.table.numbers(find_column(dataset.table, name, "censoring"))[positions(dataset)]
            for name in (censoring if isinstance(censoring, tuple | list) else [censoring])
            if isinstance(name, str)
        }
        values = likelihood.transform.constrain(found.theta)
        return SimulationSpec(likelihood.model, likelihood.rows, values, n, order, censoring, bins, limits)

    def setting(self, priors: bool = False, jeffreys: bool = False) -> Setting:
        """The setting, censored as stated."""
        likelihood = make_likelihood(self.model, self.rows, priors=priors, jeffreys=jeffreys)
        transform = likelihood.transform
        table = read(self.limits) if self.limits else Table((), self.rows.size, [])
        dataset = Data(table, self.rows, self.model.levels, None, 0)
        theta = np.clip(transform.unconstrain(self.values), transform.low, transform.high)
        found = Setting(likelihood, dataset, theta).censored(self.censoring, self.bins)
        return found if found.n == self.n else found.resized(self.n, self.order)


class Simulation:
    """The model that is fitted, and the source of the data, which is that model unless another is given."""

    def __init__(self, model: SimulationSpec, source: SimulationSpec | None = None) -> None:
        self.spec = model
        self.model = model.setting()
        self.source = self.model if source is None else source.setting()
        #: Whether the data come from the model itself.
        self.well_specified = source is None

    @property
    def chunk(self) -> int:
        """The most replicates to draw at once. It depends on neither the workers nor the estimators."""
        return min(self.source.simulator.chunk, self.model.simulator.chunk)

    def likelihood(self, priors: bool = False, jeffreys: bool = False) -> LogLikelihood:
        """The likelihood to fit to the drawn rows."""
        found = self.spec.setting(priors, jeffreys) if priors else self.model
        return found.simulator.likelihood if self.well_specified else found.likelihood.on(found.simulator.base)

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        """`count` data sets."""
        rows = self.source.draw(count, rng)
        if self.well_specified:
            return rows
        own = self.model.simulator.base.columns
        columns = {**rows.columns, **own} | {name: x for name, x in rows.columns.items() if x.ndim == 2}
        needed = column_names(expressions_of(self.model.likelihood.observations))
        if missing := [header_of(name).lstrip("#") for name in needed if name not in columns]:
            raise ModelError(f"true_model does not give {listing(missing)}. Give both models the same left side of ~.")
        if lags := lagged_columns(self.spec.model):  # they must follow the values that were drawn
            if (own[POSITION] != positions_in(own[SERIES])).any():
                raise ModelError("With true_model, no row can be conditioned on. Give each lag a value with first=.")
            columns = with_lagged(columns, lags)
        return Rows(rows.size, columns, rows.weights)

    @cached_property
    def levels(self) -> Levels:
        """The labels of the columns of either model."""
        return {**self.model.dataset.levels, **self.source.dataset.levels}


def drawn_bytes(rows: Rows, i: int) -> bytes:
    """What was drawn for one data set, as a key: counts often repeat one, whose work is then done once."""
    arrays = [*rows.columns.values(), *([] if rows.weights is None else [rows.weights])]
    return b"".join(values[i].tobytes() for values in arrays if values.ndim == 2)


def possible(likelihood: LogLikelihood, rows: Rows) -> Mask:
    """The data sets whose values all lie within the family's fixed support, which the likelihood takes for granted."""
    fine = np.ones((rows.n_datasets, rows.size), dtype=bool)
    for factor in likelihood.observations:
        if factor.by_row and not factor.is_binned:
            y = data_values(factor.response, rows)
            low, high = factor.distribution.support()[:2]
            inside = np.isfinite(y) & ((y == np.floor(y)) | (not factor.distribution.discrete))
            if not low.has_parameters:
                inside = inside & (y >= data_values(low, rows))
            if not high.has_parameters:
                inside = inside & (y <= data_values(high, rows))
            fine &= inside | (data_values(factor.seen, rows) == 0) | ~factor.describes(rows)
    return np.asarray((fine | (rows.frequencies == 0)).all(axis=1))
