"""What a fit says row by row: log densities, scores, and simulated data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import COLUMN, Expr, column, column_names
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError
from thetahat.estimate.optimum import Optimum
from thetahat.findings import warn_of
from thetahat.language.factor import Factor
from thetahat.language.new_rows import aligned, covariates, new_rows
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.simulation import MAX_ROWS
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Data, codes_of
from thetahat.tables.output import indexed_like

Source = Callable[[Data, np.random.Generator], tuple[LogLikelihood, Array]]


def _lines(likelihood: LogLikelihood) -> list[Factor]:
    return [law for law in likelihood.observations if law.by_row]


def log_density(law: Factor) -> Expr:
    """As `law.loglik`, which takes for granted that the data were checked and the arguments are in range."""
    outside = law.seen * ops.equal(law.distribution.logpdf(law.response), -math.inf)
    result = ops.where(outside, -math.inf, law.loglik())
    for expr, domain, _ in law.distribution.arguments():
        slack = 1e-15 * (domain.high == 1)  # weights that add up to 1 but for rounding
        usable = (expr >= domain.low - slack) * (expr <= domain.high + slack)
        result = ops.where(usable * ops.equal(expr, ops.floor(expr)) if domain.whole else usable, result, math.nan)
    return result


def check_recording(likelihood: LogLikelihood, dataset: Data) -> None:
    """Refuse new rows whose events, intervals or steps make no sense."""
    check_lines(_lines(likelihood), dataset)


def check_lines(lines: Sequence[Factor], dataset: Data) -> None:
    """The same for some of the lines."""
    for law in lines:
        first, last = law.parts[0], law.parts[-1]
        rules = {
            "censored": (1 - ops.equal(last, 0) - ops.equal(last, 1), "censored needs {} to be 0 or 1"),
            "between": (last < first, "between needs {} to be at least the lower end"),
            "rounded": (last <= 0, "rounded needs {} to be above 0"),
        }
        if law.kind in rules and last.by_row and (bad := on_rows(rules[law.kind][0], dataset.rows) > 0).any():
            header = column_names([last])[0]
            raise dataset.error(rules[law.kind][1].format(header), header, bad, on_rows(last, dataset.rows))


def simulated_table(optimum: Optimum, fitted: Data, new: object, reps: int, seed: int) -> Any:
    """A frame of the model's columns with the responses drawn afresh, and a column `rep` if there are several sets."""
    likelihood = optimum.likelihood

    def source(dataset: Data, rng: np.random.Generator) -> tuple[LogLikelihood, Array]:
        return likelihood, np.tile(optimum.theta, (reps, 1))

    frame = drawn_table(likelihood, fitted, new, reps, seed, source)
    warn_of(optimum.findings)
    return frame


def drawn_table(likelihood: LogLikelihood, fitted: Data, new: object, reps: int, seed: int, source: Source) -> Any:
    """The same, from the problem and the coordinates, shape (reps, size), that `source` gives for the rows."""
    for name, value, least in (("reps", reps, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise ModelError(f"{name} is a whole number, {least} or more, not {value!r}.")
    model, rng = likelihood.model, np.random.default_rng(seed)
    if isinstance(new, int | np.integer) and not _needed(likelihood):
        raise ModelError(f"new is a table, not a count. For {new} values, write simulate({{}}, reps={new}).")
    dataset = new_rows(model, fitted, new, _needed(likelihood))
    size = fitted.n if dataset is fitted else dataset.table.size
    if size * reps > MAX_ROWS:
        raise FitError(f"That is {size * reps:,} rows, and at most {MAX_ROWS:,} can be simulated at once.")
    if not dataset.rows.size:
        raise FitError("Every new row has an empty cell, so there is nothing to simulate.")
    likelihood, theta = source(dataset, rng)
    simulator = likelihood.simulator(dataset.rows)
    drawn = simulator.rows(theta, rng)

    columns: dict[str, Any] = {}
    for name, values in _recorded(likelihood, simulator, drawn).items():
        cells = aligned(dataset, fitted, np.broadcast_to(values, (reps, drawn.size))).flatten()
        header = next((header for header in model.binding.labelled if codes_of(header) == name), None)
        if header is not None:
            labels = np.array([*dataset.levels[header], None], dtype=object)
            columns.setdefault(header, labels[np.nan_to_num(cells, nan=-1).astype(np.intp)])
        elif name not in map(codes_of, dataset.levels):
            columns[name] = cells
    if reps > 1:
        columns = {"rep" + "_" * ("rep" in columns): np.repeat(np.arange(1, reps + 1), size)} | columns
    return indexed_like(dataset.table.frame(columns), new)


def _needed(likelihood: LogLikelihood) -> list[Expr]:
    """The columns that a simulation reads: the covariates, but for those that another line draws."""
    lines = _lines(likelihood)
    steps = [law.parts[1] for law in lines if law.kind == "rounded"]
    names = column_names([*covariates([*lines, *likelihood.model.latent_laws.values()]), *steps])
    own = {name for law in lines for name in column_names([law.response]) if name in column_names(covariates([law]))}
    drawn = set(column_names(law.response for law in lines)) - own
    return [column(name) for name in names if name not in drawn]


def _recorded(likelihood: LogLikelihood, simulator: Simulator, drawn: Rows) -> dict[str, Array]:
    """The columns by name. A left side that cannot be turned back into its column goes under its own text."""
    found = {name: values for name, values in drawn.columns.items() if not name.startswith("#")}
    for law, simulated in zip(likelihood.observations, simulator.likelihood.observations, strict=True):
        names = {"censored": (law.label, "event"), "between": ("low", "high")}.get(law.kind, (law.label,))
        for part, stand_in, name in zip(law.parts, simulated.parts, names if law.by_row else (), strict=False):
            under = column_names([part])
            if part.op is COLUMN:
                found[part.name] = drawn.columns[stand_in.name]
            elif not any(np.ndim(found.get(header, 0.0)) == 2 for header in under):
                found = {header: values for header, values in found.items() if header not in under}
                found[name] = drawn.columns[stand_in.name]
    return found
