"""Many groups fitted as one batch, from the maxima of a few that were searched in full.

A group that does not end on a regular maximum gets the full search. So do the groups that fit worst, and those whose
residuals show structure, until several in a row confirm the batch; each that does not gives all groups one more start.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from thetahat.engine.kinks import has_change_points
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import batch_size_hint
from thetahat.engine.scan import opened
from thetahat.errors import DataError, Error, FitError
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import refit, widened_starts
from thetahat.estimate.search import family_start_count, is_unimodal
from thetahat.estimate.starts.least_squares import is_least_squares, regress
from thetahat.estimate.starts.structure import serial_scores
from thetahat.findings import Finding
from thetahat.fitting.fit import fit_prepared, likelihood_for
from thetahat.fitting.groups import Groups
from thetahat.fitting.result import Fit
from thetahat.language.factor import arguments_of, expressions_of, hazards_of
from thetahat.language.functions import Functions
from thetahat.language.model import Model
from thetahat.language.prepare import prepare
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.maximise import maximise
from thetahat.options import is_thorough
from thetahat.tables import Table
from thetahat.tables.data import Data
from thetahat.work import Workers, run_each

#: Up to this many groups are each searched in full.
_FEW = 6
#: This many full searches in a row must find nothing higher than the batch did.
_CONFIRMATIONS = 2
#: One will do for a curve if this share of the starts agreed in every search, and no group's residuals show structure.
_EASY_SHARE = 0.75
#: The serial score from which they do. A fitted curve lowers the score, so noise seldom passes this in a short series.
_STRUCTURED = 2.0
#: A gain in log-likelihood that is more than the solver's tolerance, and so shows another local maximum.
_OTHER_MAXIMUM = 1e-4
#: The starts of a filter that every group gets.
_FILTER_STARTS = 10
_ITERATIONS = 60


@dataclass(frozen=True)
class FitOptions:
    """A model text with the options of `fit`."""

    text: str
    by: tuple[str, ...]
    start: Mapping[str, float] | None
    fixed: Mapping[str, float] | None
    weights: str | None
    functions: Functions | None
    method: str | None
    prior: str | None
    seed: int
    search: str = "auto"

    def prepare(self, table: Table) -> tuple[Model, Data]:
        """The model and the usable rows of a table."""
        return prepare(
            self.text,
            table,
            fixed=self.fixed,
            weights=self.weights,
            functions=self.functions,
            reserved=self.by,
            apart=self.by,
        )

    def fit(self, model: Model, dataset: Data) -> Fit | Error:
        """The full search on one group, or why there can be none."""
        start = {
            name: value for name, value in (self.start or {}).items() if "[" not in name or _has_parameter(model, name)
        }
        try:
            return fit_prepared(
                model, dataset, start=start, method=self.method, prior=self.prior, seed=self.seed, search=self.search
            )
        except (DataError, FitError) as error:
            return error


def _has_parameter(model: Model, label: str) -> bool:
    return any(label in unknown.labels for unknown in model.parameters.values())


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """Groups that were fitted as one batch. A Fit is made only when it is asked for."""

    estimates: Estimates
    #: A group's label -> its position in the estimates.
    members: Mapping[str, int]
    groups: Groups
    seed: int

    def fit(self, label: str) -> Fit:
        """One group's Fit."""
        dataset = self.groups.dataset(self.groups.numbers[label])
        return Fit(self.estimates.optimum(self.members[label], dataset.rows), dataset, self.seed)


def fit_groups(
    options: FitOptions, table: Table, rows: Mapping[str, Index], workers: Workers
) -> dict[str, Fit | GroupEstimates]:
    """For each group of the table's rows: its Fit, or the batch that has it. Raises only if no group can be fitted."""
    thorough = is_thorough(options.search)
    found: dict[str, Fit | GroupEstimates | Error] = {}
    try:
        model, dataset = options.prepare(table.take(np.concatenate(list(rows.values()))))
    except DataError:
        found = {label: error for label, own in rows.items() if (error := _data_error(options, table.take(own)))}
        rows = {label: own for label, own in rows.items() if label not in found}
        if not rows:
            raise
        model, dataset = options.prepare(table.take(np.concatenate(list(rows.values()))))

    groups = Groups(dataset, {label: len(own) for label, own in rows.items()})
    numbers = groups.numbers
    cause = "an empty cell" if model.series is None else "an empty cell, or too few rows before it for its lags"
    found |= {label: DataError(f"Each of its rows has {cause}.") for label in rows if label not in numbers}
    # A group that lacks a level has fewer parameters, so it needs a model of its own.
    complete = groups.have_all_levels(model)
    if complete.sum() > _FEW and not thorough and _suits_a_batch(model):
        found |= _BatchSearch(options, model, groups, np.flatnonzero(complete)).run()
    left = {label: groups.dataset(group) for label, group in numbers.items() if label not in found}
    if _reads_all_rows(model):  # it must be given its own group's rows alone
        complete[:] = False
    if model.smooth_latents:  # a smooth's basis sums to 0 over its own group's rows
        complete[:] = False
    tasks = [(model, part) if complete[numbers[label]] else part.table for label, part in left.items()]
    found |= zip(left, run_each(partial(_fit_one, options), tasks, workers, "Fitting groups"), strict=True)

    errors = [each for each in found.values() if isinstance(each, Error)]
    if len(errors) == len(found):
        raise errors[0]
    return {
        label: _failed(options, model, groups, label, each) if isinstance(each, Error) else each
        for label, each in found.items()
    }


def _reads_all_rows(model: Model) -> bool:
    """Whether an average, or a user's function, takes in all the rows at once."""
    return model.has_averages or needs_all_rows(opened(expressions_of(model.observations)).everything)


def _suits_a_batch(model: Model) -> bool:
    """Whether groups can be padded to one length, and Newton's method alone leads from one's maximum to another's."""
    if model.latents or model.matrices or _reads_all_rows(model):
        return False
    return not has_change_points([*arguments_of(model.observations), *hazards_of(model.observations)])


def _data_error(options: FitOptions, table: Table) -> DataError | None:
    try:
        options.prepare(table)
    except DataError as error:
        return error
    except Error:  # such as a level that only other groups have
        return None
    return None


def _fit_one(options: FitOptions, task: tuple[Model, Data] | Table) -> Fit | Error:
    try:
        prepared = options.prepare(task) if isinstance(task, Table) else task
    except Error as error:
        return error
    return options.fit(*prepared)


def _failed(options: FitOptions, model: Model, groups: Groups, label: str, error: Error) -> Fit:
    """A Fit with no estimates, whose finding is the error."""
    pooled = groups.pooled
    likelihood = likelihood_for(model, pooled.rows, options.method, options.prior)
    finding = Finding("bad_data", tuple(likelihood.transform.labels), str(error), grave=True)
    if label in groups.numbers:
        dataset = groups.dataset(groups.numbers[label])
    else:
        dataset = replace(pooled, rows=pooled.rows.take(np.arange(0)), dropped=0)
    return Fit(Optimum.failed(likelihood, finding), dataset, options.seed)


class _BatchSearch:
    """The optimisation runs for the `members` among the groups."""

    def __init__(self, options: FitOptions, model: Model, groups: Groups, members: Index) -> None:
        self.options, self.model, self.groups, self.members = options, model, groups, members
        self.likelihood: LogLikelihood = likelihood_for(model, groups.pooled.rows, options.method, options.prior)
        # Groups of like size share a block, so that padding at most quadruples a group.
        classes = np.ceil(np.log(np.maximum(groups.sizes[members], 32) / 32) / np.log(4))
        blocks = (members[classes == each] for each in np.unique(classes))
        self.blocks = [(at, self.likelihood.on(groups.stack(at))) for at in blocks]
        self.searched: dict[int, Fit | Error] = {}
        self.estimates: list[Estimates] = []

    def run(self) -> dict[str, Fit | GroupEstimates | Error]:
        """By label: the groups that were searched in full, and those whose maximum in the batch is regular."""
        by_size = self.members[np.argsort(-self.groups.counts[self.members], kind="stable")].tolist()
        start = next((theta for theta in map(self._search, by_size[:_FEW]) if theta is not None), None)
        labels = self.groups.labels
        found: dict[str, Fit | GroupEstimates | Error] = {}
        if start is not None:
            self._refit(start)
            if self.likelihood.is_recursive:
                self._vary_dynamics(start, by_size[0])
            smallest = self.likelihood.on(self.groups.dataset(by_size[-1]).rows)
            if not is_unimodal(smallest) and family_start_count(smallest) != 1:
                self._confirm()
            for (at, _), estimates in zip(self.blocks, self.estimates, strict=True):
                regular = {labels[at[member]]: member for member in np.flatnonzero(estimates.regular).tolist()}
                found |= dict.fromkeys(regular, GroupEstimates(estimates, regular, self.groups, self.options.seed))
        return found | {labels[group]: fit for group, fit in self.searched.items()}

    def _search(self, group: int) -> Array | None:
        """Search one group in full. Gives its optimum in the batch's coordinates if that makes a good start."""
        with batch_size_hint(datasets=len(self.members)):
            found = self.searched[group] = self.options.fit(self.model, self.groups.dataset(group))
        if isinstance(found, Error) or not found.ok or found.optimum.diverging:
            return None
        own = found.optimum.likelihood.transform
        return self.likelihood.transform.unconstrain(own.constrain(found.optimum.theta))

    def _refit(self, start: Array) -> None:
        """Fit every group from one more start, and keep each one's best maximum."""
        for block, (at, likelihood) in enumerate(self.blocks):
            if is_least_squares(likelihood) and not likelihood.is_recursive:
                starts = np.stack([regress(likelihood, start), np.tile(start, (len(at), 1))])
            else:
                starts = widened_starts(likelihood, start)
            found = refit(likelihood, starts, partial(maximise, iterations=_ITERATIONS))
            if block == len(self.estimates):
                self.estimates.append(found)
            else:
                self._keep_better(block, found)

    def _keep_better(self, block: int, found: Estimates) -> None:
        best = self.estimates[block]
        self.estimates[block] = best.replaced(found.value > best.value + 1e-6, found)

    def _vary_dynamics(self, start: Array, group: int) -> None:
        """A filter has several maxima in many a short series, so every group also gets the starts of one group's."""
        pilot = self.likelihood.on(self.groups.dataset(group).rows).pilot()
        assert pilot is not None
        for variant in pilot.starts(start[None], _FILTER_STARTS, np.random.default_rng(self.options.seed))[1:]:
            own = (variant == start) | self.likelihood.transform.logged  # each group keeps its mean and its scale
            for block, (_, likelihood) in enumerate(self.blocks):
                starts = np.where(own, self.estimates[block].theta, variant)
                self._keep_better(block, refit(likelihood, starts, partial(maximise, iterations=_ITERATIONS)))

    def _confirm(self) -> None:
        """Search the most doubtful groups, until enough in a row confirm the batch."""
        streak = 0
        needed = _CONFIRMATIONS
        while streak < needed:
            values, scores, candidates = self._standing()
            if not candidates.any():
                return
            scores = np.where(candidates, scores, -np.inf)
            is_structured = scores.max() > _STRUCTURED
            if streak and needed == _CONFIRMATIONS and -np.inf < scores.max() <= _STRUCTURED and self._is_easy():
                return
            # The likelihood finds a miss among groups of like noise, and the residuals among groups of any.
            worst = int(np.where(candidates, values / self.groups.counts, np.inf).argmin())
            chosen = int(scores.argmax()) if is_structured and streak % 2 else worst
            theta = self._search(chosen)
            found = self.searched[chosen]
            if theta is None or isinstance(found, Error):
                continue
            if found.optimum.value > values[chosen] + _OTHER_MAXIMUM:
                streak = 0
                needed += 2  # each miss makes others likelier
                self._refit(theta)
            else:
                streak += 1

    @np.errstate(all="ignore")
    def _standing(self) -> tuple[Array, Array, Mask]:
        """By group: its value in the batch, its residuals' serial score, and whether it has converged unsearched."""
        values, scores = np.zeros((2, len(self.groups.counts)))
        candidates = np.zeros(len(values), dtype=bool)
        for (at, likelihood), estimates in zip(self.blocks, self.estimates, strict=True):
            values[at], candidates[at] = estimates.value, estimates.converged
            scores[at] = -np.inf
            if self.likelihood.factorises:
                scores[at] = serial_scores(likelihood, estimates.theta, estimates.dataset_index)
        candidates[list(self.searched)] = False
        return values, scores, candidates

    def _is_easy(self) -> bool:
        """Whether nearly every start reached the maximum, in each group that was searched."""
        tallies = [None if isinstance(fit, Error) else fit.starts for fit in self.searched.values()]
        return all(starts is not None and starts.reached >= _EASY_SHARE * starts.tried > 1 for starts in tallies)
