"""The audit of estimators and intervals: its trials, and the tables and findings made of what they gave."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thetahat.errors import FitError, ModelError, listing, suggestion
from thetahat.findings import Finding
from thetahat.inference.intervals import METHODS, check_request
from thetahat.numerics.arrays import Array
from thetahat.studies.audits import figures
from thetahat.studies.audits.figures import Row
from thetahat.studies.audits.functions import BARE
from thetahat.studies.audits.plan import AuditPlan, named
from thetahat.studies.audits.result import Audit, Key
from thetahat.studies.audits.simulation import Simulation
from thetahat.studies.audits.trial import SPOT_CHECKS, Method, Trial, TrialResults, join, replicate_batches, run_trial
from thetahat.studies.information import Information, check_size, information_of
from thetahat.studies.setting import Setting
from thetahat.work import Workers, run_each

ESTIMATORS = ("ml", "map", "posterior_mean")
#: Past this share of failures, the other replicates no longer stand for the estimator.
_GRAVE = 0.2
#: The rank correlation with an ML estimate that shows which target a bare number follows.
_FOLLOWS = 0.3
#: Rank correlations this near the highest count as equal to it.
_EQUAL_CORRELATION = 0.02


def audit_estimators(
    plan: AuditPlan,
    estimators: object,
    intervals: object,
    targets: object,
    level: float,
    prior: str | None,
    workers: Workers,
) -> Audit:
    """Run the trials, and sum them up."""
    simulations = {n: Simulation(*specs) for n, specs in plan.specs.items()}
    found = simulations[max(simulations)].model
    notes = list(plan.notes)
    methods, target_of = _estimators(estimators)
    wanted = _intervals(intervals, methods, level)
    names = _targets(found, targets, target_of)
    if "posterior_mean" in methods.values() or "credible" in wanted.values():
        from thetahat.bayes.posterior import joint_problem

        joint_problem(found.likelihood.model, found.dataset, prior)  # refuses a parameter that has no prior
    plan.check_memory(2 * len(names) * (len(methods) + len(wanted)) + len(found.theta))
    informations = {n: _information(simulation, plan.seed, notes) for n, simulation in simulations.items()}
    trials = []
    for n, info in informations.items():
        unidentified = all(_bound(info, name) == math.inf for name in names)
        options = methods, wanted, names, level, prior, info is not None, unidentified
        batches = replicate_batches(*plan.specs[n], plan.reps, plan.seed, simulations[n].chunk)
        trials += [Trial(batch, *options) for batch in batches]
    parts: dict[int, list[TrialResults]] = {n: [] for n in simulations}
    for trial, part in zip(trials, run_each(run_trial, trials, workers, "audit"), strict=True):
        parts[trial.batch.model.n].append(part)
    results_by_n = {n: join(own) for n, own in parts.items()}

    summary = _AuditTables(found, names, target_of, results_by_n[max(results_by_n)], notes)
    for n, results in results_by_n.items():
        summary.add(n, results, informations[n], level)
    doubts = [f for info in informations.values() if info for f in info.findings]
    findings = dict.fromkeys([*plan.findings, *doubts, *summary.findings(results_by_n, plan.reps)])
    head = (*plan.texts, summary.truth, tuple(simulations), plan.reps, plan.seed, tuple(summary.rows))
    return Audit(
        *head,
        tuple(dict.fromkeys(notes)),
        tuple(findings),
        plan.kind,
        float(level),
        tuple(summary.intervals),
        summary.convergence(),
        summary.replicates,
    )


def _estimators(given: object) -> tuple[dict[str, Method], dict[str, str]]:
    """Name -> method, and name -> the target that was stated for a function."""
    methods, target_of = named(given, "estimators"), {}
    if not methods:
        raise ModelError('estimators is empty. Give at least one, such as {"ml": "ml"}.')
    for name, method in methods.items():
        if isinstance(method, tuple) and len(method) == 2 and callable(method[0]) and isinstance(method[1], str):
            methods[name], target_of[name] = method
        elif not callable(method) and not (isinstance(method, str) and method in ESTIMATORS):
            curve = hasattr(method, "fit") or (isinstance(method, str) and "~" in method)
            hint = ' For an estimate of a curve, add curve="density" or curve="mean".' if curve else ""
            raise ModelError(
                f'The estimator {name} is {method!r:.60}, but must be "ml", "map", "posterior_mean", a function of '
                f"the data, or a pair (function, target).{hint}"
            )
    return methods, target_of


def _intervals(given: object, estimators: Mapping[str, Method], level: float) -> dict[tuple[str, str], Method]:
    """(estimator, name) -> method. A fit's methods go with each "ml" and "map" estimator, or else with ML."""
    check_request(level, "auto", "both")
    found: dict[tuple[str, str], Method] = {}
    for name, method in named(given, "intervals").items():
        if callable(method):
            found[name, name] = method
            continue
        if not isinstance(method, str) or method not in (*METHODS, "credible"):
            raise ModelError(f"There is no interval {method!r:.60}.{suggestion(str(method), [*METHODS, 'credible'])}")
        kinds = ("posterior_mean",) if method == "credible" else ("ml", "map")
        if not (owners := [owner for owner, kind in estimators.items() if kind in kinds]):
            if kinds[0] in estimators:
                raise ModelError(f'The {name} interval belongs to "{kinds[0]}", so give your estimator another name.')
            owners = [kinds[0]]
        found |= {(owner, name): method for owner in owners}
    return found


def _targets(found: Setting, given: object, target_of: Mapping[str, str]) -> list[str]:
    model = found.likelihood.model
    if given is None:
        labels = [x for x in found.likelihood.transform.labels if x not in model.fixed]
        given = [x for x in (*labels, *model.derived) if x in labels or _varies(found, x)]
    listed: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not found.names:
        raise ModelError('The model has no free parameter to estimate. For its curve, add curve="density" or "mean".')
    if not listed:
        raise ModelError("targets is empty. Leave it out for all the parameters and derived quantities.")
    check_size(found)
    for name in (*listed, *target_of.values()):
        if not found.target(name).has_parameters:
            raise ModelError(f"The target {name} does not depend on a free parameter, so there is nothing to estimate.")
        _truth(found, name)
    return list(dict.fromkeys([*listed, *target_of.values()]))


def _varies(found: Setting, name: str) -> bool:
    return found.target(name).has_parameters and math.isfinite(found.value(name))


def _truth(found: Setting, target: str) -> float:
    if not math.isfinite(value := found.value(target)):
        raise ModelError(f"The target {target} is {value} at the true values, so its errors cannot be measured.")
    return value


def _information(simulation: Simulation, seed: int, notes: list[str]) -> Information | None:
    if not simulation.well_specified:
        notes.append("There is no Cramér-Rao bound, since the data do not come from the model.")
        return None
    try:
        info = information_of(simulation.model, seed=seed)
    except FitError as error:
        notes.append(str(error).partition(". ")[0].rstrip(".") + ".")
        return None
    if info.simulation_error:
        notes.append("The bounds are simulated, as the model has latents. th.information gives their error.")
    return info


def _bound(info: Information | None, target: str) -> float:
    try:
        return math.nan if info is None else info.bound(target)
    except FitError:  # the target is not smooth there
        return math.nan


@dataclass
class _AuditTables:
    found: Setting
    targets: Sequence[str]
    target_of: dict[str, str]
    largest: TrialResults
    notes: list[str]
    truth: dict[str, float] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    intervals: list[Row] = field(default_factory=list)
    replicates: dict[Key, tuple[Array, Array | None]] = field(default_factory=dict)

    def _bare_target(self, name: str, values: Array | None) -> str:
        """The target of a function that returns a bare number."""
        if name not in self.target_of:
            obvious = name in self.targets or len(self.targets) == 1
            self.target_of[name] = name if name in self.targets else self.targets[0]
            if not obvious and values is not None:
                self.target_of[name] = _followed(values, self.largest.guide, self.found) or self.targets[0]
                advice = f"To say otherwise, return a dict, or in the command write {name}:TARGET."
                self.notes.append(f"{name} is taken to estimate {self.target_of[name]}. {advice}")
        return self.target_of[name]

    def _by_target(self, name: str, given: Mapping[str, Array], bare: Array | None, blank: Array) -> dict[str, Array]:
        """The values by target, once each target's truth is known."""
        pairs = given.items() if given else [(BARE, blank)]
        values = {self._bare_target(name, bare) if target == BARE else target: x for target, x in pairs}
        for target in values.keys() - self.truth.keys():
            try:
                self.truth[target] = _truth(self.found, target)
            except ModelError as error:
                raise ModelError(f"{name} returns {target!r}, which is no target. {error.message}") from None
        self.truth = {
            target: self.truth[target] for target in (*self.targets, *sorted(self.truth)) if target in self.truth
        }
        return values

    def add(self, n: int, results: TrialResults, info: Information | None, level: float) -> None:
        scores = None if info is None or results.scores is None else info.standardised(results.scores)
        for name, given in results.estimates.items():
            bare = self.largest.estimates[name].get(BARE)
            for target, values in self._by_target(name, given, bare, np.full(results.count, np.nan)).items():
                errors = results.errors.get(name, {}).get(target)
                self.replicates[n, name, target] = values, errors
                row = figures.accuracy(values, errors, self.truth[target], _bound(info, target), scores)
                self.rows.append({"n": n, "estimator": name, "target": target} | row)
        for (owner, name), given in results.intervals.items():
            bare = self.largest.intervals[owner, name].get(BARE)
            with np.errstate(invalid="ignore"):
                middles = None if bare is None else bare.mean(axis=1)
            for target, ends in self._by_target(name, given, middles, np.full((results.count, 2), np.nan)).items():
                head = {"n": n, "estimator": owner, "interval": name, "target": target, "level": float(level)}
                self.intervals.append(head | figures.coverage(ends, self.truth[target]))

    def convergence(self) -> tuple[Row, ...]:
        series: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            series.setdefault((row["estimator"], row["target"]), []).append(row)
        return tuple(
            {"estimator": name, "target": target} | figures.convergence(rows)
            for (name, target), rows in series.items()
            if len(rows) > 1
        )

    def findings(self, results_by_n: Mapping[int, TrialResults], reps: int) -> list[Finding]:
        found = []
        for name in self.largest.estimates:
            rows = [row for row in self.rows if row["estimator"] == name]
            found += failures(name, rows, {n: own.reasons.get(name) for n, own in results_by_n.items()}, reps)
            missed = sum(own.missed.get(name, 0) for own in results_by_n.values())
            if missed:
                message = (
                    f"{name} starts from the true values and from a few points near its maximum. In {missed} of the "
                    f"{SPOT_CHECKS * len(results_by_n)} worst-fitting replicates a full search found a higher maximum, "
                    "so these figures may flatter it. To search every replicate, give a function that calls th.fit."
                )
                found.append(Finding("multimodal", (name,), message))
        for key in self.largest.intervals:
            reasons = {n: own.reasons.get(key) for n, own in results_by_n.items()}
            if any(reasons.values()):
                found += failures(key[1], [x for x in self.intervals if x["interval"] == key[1]], reasons, reps)
        return found


def failures(name: str, rows: Sequence[Row], reasons: Mapping[int, Counter[str] | None], reps: int) -> list[Finding]:
    """The finding on one estimator's failed replicates, at the n where they are most."""
    worst = max(rows, key=lambda row: row["failed"])
    if not worst["failed"]:
        return []
    targets: Any = dict.fromkeys(row["target"] for row in rows if row["failed"] and row["n"] == worst["n"])
    causes = [f"{cause} in {count:,}" for cause, count in (reasons[worst["n"]] or Counter()).most_common(3)]
    message = (
        f"At n = {worst['n']:,}, {name} gave no finite value of {listing(targets, 4)} in {worst['failed']:,} of "
        f"{reps:,} replicates{f' ({listing(causes)})' if causes else ''}."
    )
    if worst["failed"] < reps:
        message += (
            " Its figures are those of the others. Failures tend to be the extreme cases, so they may flatter it."
        )
    return [Finding("failed_replicates", tuple(targets), message, grave=worst["failed"] > _GRAVE * reps)]


def _followed(values: Array, guide: Mapping[str, Array], found: Setting) -> str | None:
    """The target whose ML estimates rank the replicates most as these values do; of equals, the nearest in value."""
    agreement = {}
    for target, estimates in guide.items():
        pair = np.stack([values[: len(estimates)], estimates])
        pair = pair[:, np.isfinite(pair).all(axis=0)]
        if pair.shape[1] > 2 and np.ptp(pair, axis=1).all():
            agreement[target] = float(np.corrcoef([np.searchsorted(np.sort(x), x) for x in pair]).min())
    best = max(agreement.values(), default=0.0)
    if best < _FOLLOWS:
        return None
    middle = np.median(values[np.isfinite(values)])
    return min(
        (x for x in agreement if agreement[x] > best - _EQUAL_CORRELATION), key=lambda x: abs(found.value(x) - middle)
    )
