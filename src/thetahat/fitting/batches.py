"""Many groups fitted as one batch, from the maxima of a few that were searched in full.

A group whose climb ends on anything but a plain peak gets the full search. So do the groups that fit worst, until
several in a row confirm the batch; each that does not gives all groups one more start.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.engine.kinks import has_change_points
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import batch_size_hint
from thetahat.errors import DataError, Error, FitError
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import refit, widened_starts
from thetahat.estimate.search import family_start_count, is_unimodal
from thetahat.estimate.starts.least_squares import is_least_squares, regress
from thetahat.findings import Finding
from thetahat.fitting.fit import fit_prepared, likelihood_for
from thetahat.fitting.groups import Groups
from thetahat.fitting.result import Fit
from thetahat.fitting.settled import GroupBatch, Outcome
from thetahat.language.factor import arguments_of, expressions_of
from thetahat.language.model import Model
from thetahat.language.prepare import prepare
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.maximise import maximise
from thetahat.tables import Table
from thetahat.tables.data import Data
from thetahat.work import Workers, run_each

#: Up to this many groups are each searched in full.
_FEW = 6
_CONFIRMATIONS = 2
_ITERATIONS = 60


@dataclass(frozen=True)
class Job:
    """A model text with the options of `fit`."""

    text: str
    by: tuple[str, ...]
    start: Mapping[str, float] | None
    fixed: Mapping[str, float] | None
    weights: str | None
    functions: Mapping[str, Callable[..., object]] | None
    method: str | None
    prior: str | None
    seed: int

    def prepare(self, table: Table) -> tuple[Model, Data]:
        """The model and the usable rows of a table."""
        return prepare(
            self.text, table, fixed=self.fixed, weights=self.weights, functions=self.functions, reserved=self.by
        )

    def fit(self, model: Model, dataset: Data) -> Fit | Error:
        """The full search on one group, or why there can be none."""
        start = {name: value for name, value in (self.start or {}).items() if "[" not in name or _has(model, name)}
        try:
            return fit_prepared(model, dataset, start=start, method=self.method, prior=self.prior, seed=self.seed)
        except (DataError, FitError) as error:
            return error


def _has(model: Model, label: str) -> bool:
    return any(label in unknown.labels for unknown in model.parameters.values())


def fit_groups(job: Job, table: Table, rows: Mapping[str, Index], workers: Workers) -> dict[str, Outcome]:
    """The outcome for each group of the table's rows. Raises only if no group can be fitted."""
    outcomes: dict[str, Outcome | Error] = {}
    try:
        model, dataset = job.prepare(table.take(np.concatenate(list(rows.values()))))
    except DataError:
        outcomes = {label: error for label, own in rows.items() if (error := _fault(job, table.take(own)))}
        if not (rows := {label: own for label, own in rows.items() if label not in outcomes}):
            raise
        model, dataset = job.prepare(table.take(np.concatenate(list(rows.values()))))

    groups = Groups(dataset, {label: len(own) for label, own in rows.items()})
    numbers = {label: group for group, label in enumerate(groups.labels)}
    outcomes |= {label: DataError("Each of its rows has an empty cell.") for label in rows if label not in numbers}
    batchable = not (model.latents or needs_all_rows(expressions_of(model.observations)))
    batchable &= not has_change_points(arguments_of(model.observations))
    # A group that lacks a level has fewer parameters, so it needs a model of its own.
    whole = groups.have_all_levels(model.binding)
    if batchable and whole.sum() > _FEW:
        outcomes |= _Batch(job, model, groups, np.flatnonzero(whole)).run()
    left = {label: groups.dataset(group) for label, group in numbers.items() if label not in outcomes}
    tasks = [(model, part) if whole[numbers[label]] else part.table for label, part in left.items()]
    outcomes |= zip(left, run_each(partial(_fit_one, job), tasks, workers, "Fitting groups"), strict=True)
    errors = {label: error for label, error in outcomes.items() if isinstance(error, Error)}
    if len(errors) == len(outcomes):
        raise next(iter(errors.values()))
    return {label: found for label, found in outcomes.items() if not isinstance(found, Error)} | {
        label: _failed(job, model, groups.dataset(numbers[label]) if label in numbers else None, dataset, error)
        for label, error in errors.items()
    }


def _fault(job: Job, table: Table) -> DataError | None:
    try:
        job.prepare(table)
    except DataError as error:
        return error
    except Error:  # such as a level that only other groups have
        return None
    return None


def _fit_one(job: Job, task: tuple[Model, Data] | Table) -> Fit | Error:
    try:
        prepared = job.prepare(task) if isinstance(task, Table) else task
    except Error as error:
        return error
    return job.fit(*prepared)


def _failed(job: Job, model: Model, part: Data | None, pooled: Data, error: Error) -> Fit:
    """A Fit with no estimates, whose finding is the error."""
    likelihood = likelihood_for(model, pooled.rows, job.method, job.prior)
    optimum = Optimum.failed(
        likelihood, Finding("bad_data", tuple(likelihood.transform.labels), str(error), grave=True)
    )
    return Fit(optimum, part or replace(pooled, rows=pooled.rows.take(np.arange(0)), dropped=0), job.seed)


class _Batch:
    """Climbs for the `members` among the groups."""

    def __init__(self, job: Job, model: Model, groups: Groups, members: Index) -> None:
        self.job, self.model, self.groups, self.members = job, model, groups, members
        self.likelihood: LogLikelihood = likelihood_for(model, groups.pooled.rows, job.method, job.prior)
        # Groups of like size share a block, so that padding at most quadruples a group.
        classes = np.ceil(np.log(np.maximum(groups.sizes[members], 32) / 32) / np.log(4))
        blocks = (members[classes == each] for each in np.unique(classes))
        self.blocks = [(at, self.likelihood.on(groups.stack(at))) for at in blocks]
        self.searched: dict[int, Fit | Error] = {}
        self.estimates: list[Estimates] = []

    def run(self) -> dict[str, Outcome | Error]:
        by_size = self.members[np.argsort(-self.groups.counts[self.members], kind="stable")].tolist()
        start = next((theta for theta in map(self._search, by_size[:_FEW]) if theta is not None), None)
        outcomes: dict[int, Outcome | Error] = {}
        if start is not None:
            self._climb(start)
            smallest = self.likelihood.on(self.groups.dataset(by_size[-1]).rows)
            if not is_unimodal(smallest) and family_start_count(smallest) != 1:
                self._confirm()
            for (at, _), estimates in zip(self.blocks, self.estimates, strict=True):
                batch = GroupBatch(estimates, at, self.groups, self.job.seed)
                regular = np.flatnonzero(estimates.regular)
                outcomes |= {
                    group: (batch, member) for group, member in zip(at[regular].tolist(), regular.tolist(), strict=True)
                }
        return {self.groups.labels[group]: outcome for group, outcome in (outcomes | self.searched).items()}

    def _search(self, group: int) -> Array | None:
        """Search one group in full. Gives its optimum in the batch's coordinates if that makes a good start."""
        with batch_size_hint(datasets=len(self.members)):
            found = self.searched[group] = self.job.fit(self.model, self.groups.dataset(group))
        if isinstance(found, Error) or not found.ok or found.optimum.diverging:
            return None
        own = found.optimum.likelihood.transform
        return self.likelihood.transform.unconstrain(own.constrain(found.optimum.theta))

    def _climb(self, start: Array) -> None:
        """Climb in every group from one more start, and keep each group's best end."""
        for block, (at, likelihood) in enumerate(self.blocks):
            if is_least_squares(likelihood):
                options = np.stack([regress(likelihood, start), np.tile(start, (len(at), 1))])
            else:
                options = widened_starts(likelihood, start)
            found = refit(likelihood, options, partial(maximise, iterations=_ITERATIONS))
            if block == len(self.estimates):
                self.estimates.append(found)
            else:
                best = self.estimates[block]
                self.estimates[block] = best.replaced(found.value > best.value + 1e-6, found)

    def _confirm(self) -> None:
        counts = self.groups.counts
        values, converged = np.zeros(len(counts)), np.zeros(len(counts), dtype=bool)
        streak, needed = 0, _CONFIRMATIONS
        while streak < needed:
            for (at, _), estimates in zip(self.blocks, self.estimates, strict=True):
                values[at], converged[at] = estimates.value, estimates.converged
            converged[list(self.searched)] = False
            if not converged.any():
                return
            worst = int(np.where(converged, values / counts, np.inf).argmin())
            theta, found = self._search(worst), self.searched[worst]
            if theta is None or isinstance(found, Error):
                continue
            if found.optimum.value > values[worst] + 1e-4:
                streak, needed = 0, needed + 2  # each miss makes others likelier
                self._climb(theta)
            else:
                streak += 1
