"""`Audit`: how estimators and intervals did on simulated data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from thetahat.errors import FitError, ModelError, suggestion
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array
from thetahat.result import Result
from thetahat.studies.audits.figures import Row
from thetahat.tables.output import make_frame

Key = tuple[int, str, str]
Option = TypeVar("Option")
_SHARED = ("model", "true_model", "truth", "n", "reps", "seed", "rows")


@dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """What every audit has. `rows` are those of `table()`, and `kind` is internal."""

    model: str
    true_model: str | None
    #: The true value of each target; for a curve, of each parameter.
    truth: dict[str, float]
    n: tuple[int, ...]
    reps: int
    seed: int
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    kind: str

    def _frame(self, rows: Sequence[Row]) -> Any:
        return make_frame({name: [row[name] for row in rows] for name in rows[0]}, self.kind)


def choose(given: Option | None, choices: Sequence[Option], what: str) -> Option:
    """The given one of the choices, by default the first."""
    if given is not None and given not in choices:
        raise ModelError(f"The audit has no {what} {given!r}.{suggestion(str(given), map(str, choices))}")
    return choices[0] if given is None else given


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Study):
    """Bias, variance and efficiency, coverage, and their change with n. `replicates` is internal."""

    _exported = (*_SHARED, "level", "intervals", "convergence", "notes", "findings")

    level: float
    intervals: tuple[Row, ...]
    convergence: tuple[Row, ...]
    #: (n, estimator, target) -> the estimates, and their standard errors if there are any.
    replicates: Mapping[Key, tuple[Array, Array | None]]

    def table(self, of: str = "estimators") -> Any:
        """A frame with a row for each n, estimator and target; or that of the "intervals" or of "convergence"."""
        tables = {"estimators": self.rows, "intervals": self.intervals, "convergence": self.convergence}
        if not (rows := tables[choose(of, list(tables), "table")]):
            need = 'intervals=["wald", "profile"]' if of == "intervals" else "several n, as in n=[10, 40, 160]"
            raise FitError(f"This audit has no table of {of}. Run it with {need}.")
        return self._frame(rows)

    def _key(self, target: str | None, estimator: str | None, n: int | None) -> Key:
        keys = [key for key in self.replicates if key[0] == choose(n, self.n[::-1], "n")]
        for place, given, what in ((1, estimator, "estimator"), (2, target, "target")):
            choose(given, list(dict.fromkeys(key[place] for key in keys)), what)
            keys = [key for key in keys if given in (None, key[place])]
        return keys[0]

    def estimates(self, target: str | None = None, estimator: str | None = None, n: int | None = None) -> Array:
        """Each replicate's estimate, NaN if it failed. By default: the first estimator and target, the last n."""
        values = self.replicates[self._key(target, estimator, n)][0]
        return np.where(np.isfinite(values), values, np.nan)

    def pulls(self, target: str | None = None, estimator: str | None = None, n: int | None = None) -> Array:
        """Each replicate's (estimate - truth)/standard error, which is standard normal if the error bars hold."""
        key = self._key(target, estimator, n)
        values, errors = self.replicates[key]
        if errors is None:
            raise FitError(f"{key[1]} gives no standard errors, so it has no pulls.")
        with np.errstate(all="ignore"):
            pulls = (values - self.truth[key[2]]) / errors
        return np.where(np.isfinite(pulls), pulls, np.nan)

    def plot(self, target: str | None = None) -> Any:
        """A matplotlib figure with a row of panels for one target, or for each of the first three."""
        from thetahat.report.audit_plots import plot_audit

        targets = list(dict.fromkeys(row["target"] for row in self.rows))
        return plot_audit(self, targets[:3] if target is None else [choose(target, targets, "target")])

    def _text(self) -> str:
        from thetahat.report.audit_text import audit_text

        return audit_text(self)


@dataclass(frozen=True, eq=False)
class CurveSummary:
    """An estimator's curves on the grid: their mean and sd, and the first few."""

    mean: Array
    sd: Array
    examples: Array


@dataclass(frozen=True, eq=False, repr=False)
class CurveAudit(Study):
    """The integrated squared error of estimates of a density or of a mean, and its parts. The rest is internal."""

    _exported = (*_SHARED, "curve", "best", "notes", "findings")

    curve: str
    #: The names of the axes, the grid's positions along the first, and the true curve there.
    axes: tuple[str, str]
    grid: Array
    true_curve: Array
    pictures: Mapping[tuple[int, str], CurveSummary]

    @property
    def best(self) -> str | None:
        """The estimator with the least mean integrated squared error at the largest n."""
        rows = [row for row in self.rows if row["n"] == self.n[-1] and np.isfinite(row["mse"])]
        return str(min(rows, key=lambda row: row["mse"])["estimator"]) if rows else None

    def table(self) -> Any:
        """A frame with a row for each n and estimator."""
        return self._frame(self.rows)

    def plot(self, n: int | None = None) -> Any:
        """A matplotlib figure: the error's parts by estimator, and some estimates. By default n is the largest."""
        from thetahat.report.audit_plots import plot_curves

        return plot_curves(self, choose(n, self.n[::-1], "n"))

    def _text(self) -> str:
        from thetahat.report.audit_text import curves_text

        return curves_text(self)
