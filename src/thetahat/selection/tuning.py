"""`Tuning`: the errors over a grid of settings, and the model at the best one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.engine.graph import constant
from thetahat.findings import Finding, warn_of
from thetahat.fitting.result import Fit
from thetahat.language.competing import response_factor
from thetahat.language.new_rows import aligned, choose_response, covariates, new_rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.result import Result
from thetahat.selection.settings import by_label
from thetahat.tables.data import Data
from thetahat.tables.output import indexed_like


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """The outcome of `tune`. Arrays have one element a setting. `likelihood`, `theta` and `dataset` are internal."""

    _exported = ("criterion", "best", "estimate", "grid", "training", "scores", "se", "n", "dropped", "findings")

    criterion: str
    #: Name -> its value in each setting.
    grid: dict[str, Array]
    #: Minus the log density per row: on the rows trained on; and on those held out, or minus the log evidence.
    training: Array
    scores: Array
    #: The standard error of each score's difference from the best. NaN under "evidence".
    se: Array
    #: Where the best setting stands in the arrays.
    position: int
    #: The fit to all the rows at the best setting. None for `steps` and `noise`, which maximise no likelihood.
    fit: Fit | None
    likelihood: LogLikelihood
    theta: Array
    dataset: Data
    dropped: int
    splitting: str
    findings: tuple[Finding, ...]

    @property
    def best(self) -> dict[str, float]:
        """Name -> its value in the best setting."""
        return {name: float(values[self.position]) for name, values in self.grid.items()}

    @property
    def estimate(self) -> dict[str, float]:
        """The parameters, from all the rows at the best setting."""
        if self.fit is not None:
            return self.fit.estimate
        model = self.likelihood.model
        values = by_label(self.likelihood, self.theta) | model.fixed
        for name, expr in model.derived.items():
            values[name] = self.likelihood.evaluate([self.likelihood.transform.rewrite(expr)], self.theta[None]).item()
        return values

    @property
    def n(self) -> int:
        """The number of rows used, counted with their weights."""
        return self.dataset.n

    def predict(self, new: object = None, level: float = 0.95, *, response: str | None = None) -> Any:
        """As `Fit.predict`. With no `fit` the columns are mean, low and high, and the band is for the noise alone."""
        if self.fit is not None:
            return self.fit.predict(new, level, response=response)
        check_level(level)
        model = self.likelihood.model
        which = choose_response(model, response)
        dataset = new_rows(model, self.dataset, new, covariates([response_factor(model.observations, which)]))
        distribution = response_factor(self.likelihood.observations, which).distribution
        limits = [distribution.quantile(constant((1 + side * level) / 2)) for side in (-1, 1)]
        values = np.empty((3, 0))
        if dataset.rows.size:
            values = self.likelihood.evaluate([distribution.mean(), *limits], self.theta[None], dataset.rows)[:, 0]
        warn_of(self.findings)
        columns = dict(zip(("mean", "low", "high"), aligned(dataset, self.dataset, values), strict=True))
        return indexed_like(dataset.table.frame(columns), new)

    def table(self) -> Any:
        """A frame with a row for each setting: the tuned names, training, score and se."""
        errors = {"training": self.training, "score": self.scores, "se": self.se}
        return self.dataset.table.frame({f"{k}_" if k in errors else k: x for k, x in self.grid.items()} | errors)

    def plot(self, ax: Any = None) -> Any:
        """A matplotlib figure of the training and the validation error, along each tuned name."""
        from thetahat.report.choice_plots import plot_tuning

        return plot_tuning(self, ax)

    def _repr_html_(self) -> str:
        from thetahat.report.choice import tuning_html

        return tuning_html(self)

    def _text(self) -> str:
        from thetahat.report.choice import tuning_text

        return tuning_text(self)
