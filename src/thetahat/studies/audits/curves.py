"""The audit of estimated densities and regression curves: integrated squared error as bias² plus variance."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import DataError, Error, FitError, ModelError
from thetahat.estimate.search import check_default_prior, search
from thetahat.language.binder import bind
from thetahat.language.prepare import prepare
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunk_size
from thetahat.studies.audits.estimators import failures
from thetahat.studies.audits.figures import Row
from thetahat.studies.audits.functions import named_columns, outcomes
from thetahat.studies.audits.grids import Grid, curve_of, make_grid
from thetahat.studies.audits.plan import AuditPlan, named
from thetahat.studies.audits.refits import AuditFits
from thetahat.studies.audits.result import CurveAudit, CurveSummary
from thetahat.studies.audits.simulation import Simulation
from thetahat.studies.audits.trial import ReplicateBatch, replicate_batches
from thetahat.work import Workers, run_each

#: Replicates are summed in this many groups, and the Monte Carlo errors come from leaving out each in turn.
_GROUPS = 20
_EXAMPLES = 12
#: The most replicates × grid points in a batch. It fixes what a seed draws.
_BATCH_CELLS = 1 << 20
#: A model text starts from the first of this many replicates that its search can fit.
_PILOTS = 20


@dataclass(frozen=True, eq=False)
class CurveTrial:
    """A batch, and the estimators to evaluate on the grid."""

    batch: ReplicateBatch
    estimators: Mapping[str, Any]
    grid: Grid
    prior: str | None


@dataclass
class _ErrorSums:
    """By group: the replicates that succeeded, the sum of their errors on the grid, and of their integrated squares."""

    counts: Array
    errors: Array
    squares: Array
    #: On the grid: the sum of the squared errors, and the first few curves.
    pointwise: Array
    examples: Array
    reasons: Counter[str]


def audit_curves(
    plan: AuditPlan, estimators: object, curve: str, points: object, prior: str | None, workers: Workers
) -> CurveAudit:
    """Run the trials, and sum them up."""
    if not (methods := named(estimators, "estimators")):
        raise ModelError('estimators is empty. Give at least one, such as {"ml": "ml"}.')
    simulations = {n: Simulation(*specs) for n, specs in plan.specs.items()}
    grid = make_grid(simulations[max(simulations)], curve, points)
    for name, method in methods.items():
        if not (isinstance(method, str) or callable(method) or hasattr(method, "fit")) or method == "posterior_mean":
            raise ModelError(
                f'The estimator {name} is {method!r:.60}, but for a curve it must be "ml", "map", a model text, a '
                "scikit-learn estimator, or a function of the data that returns a function."
            )
        if isinstance(method, str) and "~" in method:
            for header in sorted(set(bind(method, None).unknowns).intersection(plan.headers) - grid.named.keys()):
                raise ModelError(
                    f"The estimator {name} uses {header}, but only the model's own covariates are simulated. "
                    f"Add {header} to the model with a coefficient of 0."
                )
    sizes = {n: min(simulation.chunk, chunk_size(grid.size, _BATCH_CELLS)) for n, simulation in simulations.items()}
    plan.check_memory(math.ceil(len(methods) * grid.size * _GROUPS / min(500, *sizes.values())))
    batches = [
        batch for n in simulations for batch in replicate_batches(*plan.specs[n], plan.reps, plan.seed, sizes[n])
    ]
    trials = [CurveTrial(batch, methods, grid, prior) for batch in batches]
    parts: list[dict[str, _ErrorSums]] = run_each(run_curves, trials, workers, "audit")

    rows, pictures = [], {}
    findings = list(plan.findings)
    reasons: dict[str, dict[int, Counter[str]]] = {name: {} for name in methods}
    for n in simulations:
        for name in methods:
            own = [part[name] for part, batch in zip(parts, batches, strict=True) if batch.model.n == n]
            figures, pictures[n, name] = _decomposed(own, grid, plan.reps)
            rows.append({"n": n, "estimator": name, "target": grid.labels[1]} | figures)
            reasons[name][n] = sum((sums.reasons for sums in own), Counter())
    for name in methods:
        findings += failures(name, [row for row in rows if row["estimator"] == name], reasons[name], plan.reps)
    source = simulations[max(simulations)].source
    head = (
        *plan.texts,
        {x: source.value(x) for x in source.names},
        tuple(simulations),
        plan.reps,
        plan.seed,
        tuple(rows),
    )
    return CurveAudit(
        *head, plan.notes, tuple(findings), plan.kind, curve, grid.labels, grid.axis, grid.truth, pictures
    )


@np.errstate(all="ignore")
def _decomposed(parts: Sequence[_ErrorSums], grid: Grid, reps: int) -> tuple[Row, CurveSummary]:
    counts, errors, squares, pointwise = (
        np.sum([getattr(part, name) for part in parts], axis=0) for name in ("counts", "errors", "squares", "pointwise")
    )
    # The first row is of all the replicates, and each other leaves out one group: the jackknife.
    kept = np.vstack([np.ones(_GROUPS), 1 - np.eye(_GROUPS)[counts > 0]])
    bias = kept @ errors / (kept @ counts)[:, None]
    mse = kept @ squares / (kept @ counts)
    # Without Bessel's factor, variance/reps would pass for bias², and swamp that of a flexible estimator.
    variance = (mse - bias**2 @ grid.weights) / (1 - 1 / (kept @ counts))
    figures = {"bias_squared": mse - variance, "variance": variance, "mse": mse}
    row: Row = {}
    for name, values in figures.items():
        error = float(values[1:].std() * math.sqrt(len(values) - 2)) if len(values) > 2 else math.nan
        row |= {name: float(np.clip(values[0], 0, mse[0])), f"{name}_se": error}
    row |= {"noise": grid.noise, "prediction_error": row["mse"] + grid.noise}
    row |= {"prediction_error_se": row["mse_se"] if math.isfinite(grid.noise) else math.nan}
    row["failed"] = reps - int(counts.sum())
    sd = np.sqrt(np.maximum(pointwise / counts.sum() - bias[0] ** 2, 0))
    return row, CurveSummary(grid.truth + bias[0], sd, parts[0].examples)


def run_curves(trial: CurveTrial) -> dict[str, _ErrorSums]:
    """Draw the batch, and evaluate each estimate on the grid."""
    batch, grid = trial.batch, trial.grid
    found = {}
    simulation = Simulation(batch.model, batch.source)
    rows = simulation.draw(batch.count, batch.rng())
    groups = np.arange(_GROUPS)[:, None] == (batch.number + np.arange(batch.count)) % _GROUPS
    for name, method in trial.estimators.items():
        if isinstance(method, str):
            curves, reasons = _of_model(name, method, simulation, rows, trial)
        else:
            curves, reasons = _of_function(name, method, simulation, rows, grid)
        good = np.isfinite(curves).all(axis=1)
        with np.errstate(all="ignore"):
            errors = curves[good] - grid.truth
            members = groups[:, good].astype(float)
            sums = members.sum(axis=1), members @ errors, members @ (errors**2 @ grid.weights), (errors**2).sum(axis=0)
        found[name] = _ErrorSums(*sums, curves[good][: 0 if batch.number else _EXAMPLES].copy(), reasons)
    return found


def _of_model(
    name: str, text: str, simulation: Simulation, rows: Rows, trial: CurveTrial
) -> tuple[Array, Counter[str]]:
    """The curves of the audited model, or of another, fitted as one batch."""
    rng = trial.batch.rng(1)
    jeffreys = trial.prior == "jeffreys"
    if text in ("ml", "map"):
        likelihood = simulation.likelihood(text == "map", text == "map" and jeffreys)
        start = simulation.model.theta
    else:
        try:
            likelihood, rows, start = _other_model(text, simulation, rows, jeffreys, rng)
        except ModelError as error:
            raise ModelError(f"In the estimator {name}: {error.message}", error.text, error.position) from None
        except Error as error:
            reason = str(error).splitlines()[0]
            return np.full((rows.n_datasets, trial.grid.size), np.nan), Counter({reason: rows.n_datasets})
    fits = AuditFits(likelihood, rows, start, rng)
    theta = fits.points()
    curves = curve_of(likelihood, np.where(np.isnan(theta), start, theta), trial.grid)
    return np.where(np.isnan(theta).any(axis=1, keepdims=True), np.nan, curves), fits.reasons


def _other_model(
    text: str, simulation: Simulation, rows: Rows, jeffreys: bool, rng: np.random.Generator
) -> tuple[LogLikelihood, Rows, Array]:
    """Another text's likelihood, the data sets as it reads them, and a start."""
    columns = named_columns(simulation, rows)
    drawn = {name: values for name, values in columns.items() if values.ndim == 2}
    fault: Error = FitError("no maximum was found")
    for i in range(min(_PILOTS, rows.n_datasets)):
        table = columns | {name: values[i] for name, values in drawn.items()}
        try:
            model, dataset = prepare(text, table, functions=simulation.spec.model.functions)
        except DataError as error:  # this data set, or all, are outside the family's support
            fault = error
            continue
        if any(simulation.levels.get(header, levels) != levels for header, levels in dataset.levels.items()):
            raise ModelError("These rows lack some levels of the model's. Raise n.")
        likelihood = make_likelihood(model, dataset.rows, jeffreys=jeffreys)
        check_default_prior(likelihood)
        maxima = search(likelihood, rng)
        heights = np.where(maxima.converged, maxima.value, -np.inf)
        if np.isfinite(heights).any():
            own = {name: drawn.get(name, values) for name, values in dataset.rows.columns.items()}
            return likelihood, Rows(rows.size, own, rows.weights), maxima.theta[heights.argmax()]
    raise fault


def _of_function(name: str, method: Any, simulation: Simulation, rows: Rows, grid: Grid) -> tuple[Array, Counter[str]]:
    reasons: Counter[str] = Counter()
    curves = np.full((rows.n_datasets, grid.size), np.nan)
    points = {header: values.copy() for header, values in grid.named.items()}

    def matrix(columns: Mapping[str, Any]) -> Array:
        return np.column_stack([columns[header] for header in points])

    def estimate(data: Any) -> Any:
        if not hasattr(method, "fit"):
            found = method(data)
        elif grid.density:
            found = copy.deepcopy(method).fit(matrix(data))
        else:
            found = copy.deepcopy(method).fit(matrix(data), np.asarray(data))
        if hasattr(found, "score_samples") and grid.density:
            return np.exp(found.score_samples(matrix(points)))
        if hasattr(found, "predict") and not grid.density:
            return found.predict(matrix(points))
        fresh = {header: values.copy() for header, values in points.items()}
        if not callable(found):
            return found
        values = np.asarray(found(fresh if len(fresh) > 1 else next(iter(fresh.values()))))
        return values if values.ndim else np.full(grid.size, values)

    for i, given in enumerate(outcomes(estimate, simulation, rows, reasons)):
        try:
            curves[i] = np.nan if given is None else np.asarray(given, dtype=float).reshape(grid.size)
        except (TypeError, ValueError):
            raise ModelError(
                f"{name} must return a function that gives the curve at the grid's {grid.size:,} points, or those "
                f"values, not {given!r:.60}."
            ) from None
    return curves, reasons
