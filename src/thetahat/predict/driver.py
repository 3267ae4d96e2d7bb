"""What every kind of prediction shares: reading the new rows, and turning the results into a frame."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column_names
from thetahat.engine.interpreter import on_rows
from thetahat.engine.opaque import isolating_failed_rows, needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.families.traits import Event
from thetahat.findings import Finding, warn
from thetahat.language.competing import response_factor
from thetahat.language.factor import Factor, expressions_of
from thetahat.language.new_rows import aligned, choose_response, covariates, new_rows, positions
from thetahat.language.steps import needs_forecast
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.chunks import chunk_size, chunks
from thetahat.options import check_level
from thetahat.predict.targets import PredictedExpression
from thetahat.tables.data import Data, header_of
from thetahat.tables.output import indexed_like

COLUMNS = ("mean", "mean_low", "mean_high", "low", "high", "noise_variance", "parameter_variance")


class Predictor(ABC):
    """A fit or a posterior, as a source of predictions. Its abstract methods get at least one row.

    `which` is a response's position among the model's observations.
    """

    def __init__(self, likelihood: LogLikelihood, fitted: Data, findings: Sequence[Finding]) -> None:
        self.likelihood = likelihood
        self.fitted = fitted
        self.findings = findings

    @abstractmethod
    def bands(self, which: int, rows: Rows, level: float) -> tuple[Array, Mapping[str, Mask]]:
        """The `COLUMNS`, shape (7, rows); and by an argument's name, the rows on which it is out of its range."""

    @abstractmethod
    def category_band(self, which: int, category: int, rows: Rows, level: float) -> Array:
        """The probability of one category and the ends of its band, shape (3, rows)."""

    @abstractmethod
    def expression_bands(self, target: PredictedExpression, rows: Rows, level: float) -> Array:
        """An expression's estimate, its standard error and the ends of its band, shape (4, rows)."""

    @abstractmethod
    def log_density(self, rows: Rows) -> Array:
        """Each row's log density or probability."""

    def read_response(self, new: object, response: str | None) -> tuple[int, Data]:
        """The position of a response, and the columns of `new` that predict it."""
        model = self.likelihood.model
        which = choose_response(model, response)
        factor = response_factor(model.observations, which)
        return which, read_rows_of(factor, self.likelihood, self.fitted, new, covariates([factor]), "predict")

    def predict(self, new: object, level: float, response: str | None) -> Any:
        """The frame that `predict` returns."""
        check_level(level)
        which, data = self.read_response(new, response)
        return indexed_like(data.table.frame(self.columns(which, data, level)), new)

    def columns(self, which: int, data: Data, level: float) -> dict[str, Array]:
        """The columns of that frame. A row is NaN if it has an empty cell, or an argument out of its range."""
        factor = self.likelihood.model.observations[which]
        rows = data.rows
        found: dict[str, Array] = {}
        if self.likelihood.stepwise is None and needs_forecast(rows).any():
            raise FitError(
                "With latents and lags of the response together, predict reaches one step ahead, and these rows lie "
                "further. Use th.posterior, or give each level its own parameter by dropping the latent's family."
            )
        if factor.distribution.event is Event.LABEL:
            for category, label in enumerate(self.fitted.levels[header_of(factor.response.name)]):
                band = self.category_band(which, category, rows, level) if rows.size else np.empty((3, 0))
                found.update(zip((f"p[{label}]", f"low[{label}]", f"high[{label}]"), band, strict=True))
        else:
            with isolating_failed_rows():
                values, out_of_range = self.bands(which, rows, level) if rows.size else (np.empty((7, 0)), {})
            for label, bad in out_of_range.items():
                warn(f"{label} is out of its range on {bad.sum():,} of the rows, so the model predicts nothing there.")
                values = np.where(bad, np.nan, values)
            found.update(zip(COLUMNS, values, strict=True))
        return {name: aligned(data, self.fitted, values) for name, values in found.items()}

    def log_predictive(self, new: object) -> Array:
        """Each row's log density or probability: -inf if it is impossible, NaN if a cell is empty."""
        factors = self.likelihood.model.observations
        exprs = [*expressions_of(factors), *(factor.present for factor in factors)]
        data = read_rows(self.likelihood, self.fitted, new, exprs, "log_predictive")
        check_recording(self.likelihood.observations, data)
        with isolating_failed_rows():
            values = self.log_density(data.rows) if data.rows.size else np.empty(0)
        return aligned(data, self.fitted, values)


def read_rows(likelihood: LogLikelihood, fitted: Data, new: object, exprs: Iterable[Expr], method: str) -> Data:
    """The columns of `new` that the expressions and the latents' laws use. With None, the fitted rows."""
    if new is None:
        fitted.require_all_rows(f"Without new rows, fit.{method}")
    model = likelihood.model
    return new_rows(model, fitted, new, [*exprs, *covariates(model.latent_laws.values())], method == "log_predictive")


def read_rows_of(
    factor: Factor, likelihood: LogLikelihood, fitted: Data, new: object, exprs: Iterable[Expr], method: str
) -> Data:
    """The same for one response. With None for `new`, the fitted rows of its own table."""
    data = read_rows(likelihood, fitted, new, exprs, method)
    if data is not fitted or not factor.is_partial:
        return data
    own = fitted.only(factor.describes(fitted.rows))
    return replace(own, table=own.table.take(positions(own)), kept=None)


def row_chunks(likelihood: LogLikelihood, rows: Rows, each: int) -> Iterator[Rows]:
    """The rows in chunks that can hold `each` numbers a row. All at once if a row's value depends on the others."""
    if rows.size <= chunk_size(each) or needs_all_rows(expressions_of(likelihood.observations)):
        yield rows
    else:
        yield from (rows.take(np.arange(some.start, some.stop)) for some in chunks(rows.size, each))


def check_recording(factors: Iterable[Factor], data: Data) -> None:
    """Refuse new rows whose events, intervals or steps make no sense."""
    for factor in factors:
        last = factor.parts[-1]
        if factor.is_exact or not last.by_row:
            continue
        if factor.is_censored:
            wrong, rule = 1 - ops.equal(last, 0) - ops.equal(last, 1), "censored needs {} to be 0 or 1"
        elif factor.is_between:
            wrong, rule = last < factor.parts[0], "between needs {} to be at least the lower end"
        else:
            wrong, rule = last <= 0, "rounded needs {} to be above 0"
        bad = (on_rows(wrong, data.rows) > 0) & factor.describes(data.rows) & (data.rows.frequencies > 0)
        if bad.any():
            header = column_names([last])[0]
            raise data.error(rule.format(header), header, bad, on_rows(last, data.rows))
