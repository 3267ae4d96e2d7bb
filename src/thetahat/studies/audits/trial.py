"""One batch of replicates: the task, which pickles, and the function that runs it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from thetahat.numerics.arrays import Array
from thetahat.studies.audits.functions import BARE, apply
from thetahat.studies.audits.refits import AuditFits
from thetahat.studies.audits.simulation import Simulation, SimulationSpec

Method = str | Callable[[Any], Any]
#: In the first batch, this many replicates are also searched in full.
SPOT_CHECKS = 3
#: The first batches are small, so that workers can share a short audit. Later ones are large, which is faster.
#: These sizes fix what a seed draws.
_SMALL_BATCHES = 4
_SMALL = 500
_LARGE = 2000


@dataclass(frozen=True, eq=False)
class ReplicateBatch:
    """Which data sets to draw. They depend on the seed, n and the batch's number alone."""

    model: SimulationSpec
    source: SimulationSpec | None
    seed: int
    number: int
    count: int

    def rng(self, use: int = 0) -> np.random.Generator:
        """A generator for the data (0), or for an estimator."""
        return np.random.default_rng([self.seed, self.model.n, self.number, use])


def replicate_batches(
    model: SimulationSpec, source: SimulationSpec | None, reps: int, seed: int, size: int
) -> list[ReplicateBatch]:
    """The batches that make up `reps` replicates, none larger than `size`."""
    batches: list[ReplicateBatch] = []
    while reps:
        count = min(reps, size, _SMALL if len(batches) < _SMALL_BATCHES else _LARGE)
        batches.append(ReplicateBatch(model, source, seed, len(batches), count))
        reps -= count
    return batches


@dataclass(frozen=True, eq=False)
class Trial:
    """What to apply to a batch. An interval is keyed by its estimator and its name."""

    batch: ReplicateBatch
    estimators: Mapping[str, Method]
    intervals: Mapping[tuple[str, str], Method]
    targets: Sequence[str]
    level: float
    prior: str | None
    #: Whether the score exists, and whether the rows cannot determine any target.
    scored: bool
    unidentified: bool


@dataclass
class TrialResults:
    """What replicates gave. The inner keys are targets, and each array has a row for each replicate."""

    count: int
    estimates: dict[str, dict[str, Array]] = field(default_factory=dict)
    errors: dict[str, dict[str, Array]] = field(default_factory=dict)
    intervals: dict[tuple[str, str], dict[str, Array]] = field(default_factory=dict)
    reasons: dict[Any, Counter[str]] = field(default_factory=dict)
    #: The score at the true values.
    scores: Array | None = None
    #: ML estimates of the first batch, by which to tell what a bare number estimates.
    guide: dict[str, Array] = field(default_factory=dict)
    #: Estimator -> the spot checks in which the full search did better.
    missed: dict[str, int] = field(default_factory=dict)


def run_trial(trial: Trial) -> TrialResults:
    """Draw the batch, and apply each estimator and interval to the same data sets."""
    batch = trial.batch
    results = TrialResults(batch.count)
    simulation = Simulation(batch.model, batch.source)
    rows = simulation.draw(batch.count, batch.rng())
    targets = {name: simulation.model.target(name) for name in trial.targets}
    exprs = list(targets.values())

    def by_target(values: Array) -> dict[str, Array]:
        return dict(zip(targets, values.swapaxes(0, 1), strict=True))

    @cache
    def refits(method: str) -> AuditFits:
        likelihood = simulation.likelihood(method == "map", method == "map" and trial.prior == "jeffreys")
        return AuditFits(likelihood, rows, simulation.model.theta, batch.rng(1))

    @cache
    def posterior() -> Array:
        from thetahat.studies.audits.posteriors import posterior_summaries

        return posterior_summaries(simulation, rows, exprs, trial.prior, trial.level, batch.rng(2))

    for name, method in trial.estimators.items():
        if callable(method):
            found, results.reasons[name] = apply(name, method, simulation, rows)
            results.estimates[name] = {target: values[:, 0] for target, values in found.items()}
        elif method == "posterior_mean":
            results.estimates[name] = by_target(posterior()[..., 0])
            results.errors[name] = by_target(posterior()[..., 1])
        elif method == "ml" and trial.unidentified:
            results.estimates[name] = by_target(np.full((batch.count, len(targets)), np.nan))
            results.reasons[name] = Counter(unidentified=batch.count)
        else:
            results.estimates[name], results.errors[name] = map(by_target, refits(method).estimates(exprs))
            results.reasons[name] = refits(method).reasons
            results.missed[name] = 0 if batch.number else refits(method).missed(SPOT_CHECKS)
    for key, method in trial.intervals.items():
        if callable(method):
            results.intervals[key], results.reasons[key] = apply(key[1], method, simulation, rows, width=2)
        elif method == "credible":
            results.intervals[key] = by_target(posterior()[..., 2:])
        else:
            fitted = refits(str(trial.estimators.get(key[0], key[0])))
            results.intervals[key] = by_target(fitted.intervals(targets, trial.level, method))
    bare = any(BARE in found for found in (*results.estimates.values(), *results.intervals.values()))
    if bare and len(targets) > 1 and not batch.number and not trial.unidentified:
        results.guide = by_target(refits("ml").estimates(exprs)[0])
    if trial.scored:
        theta = np.tile(simulation.model.theta, (batch.count, 1))
        results.scores = simulation.likelihood().on(rows).value_grad_hess(theta, np.arange(batch.count))[1]
    return results


def join(parts: Sequence[TrialResults]) -> TrialResults:
    """Batches as one. A target that a function left out of a whole batch has failed there."""
    whole = TrialResults(sum(part.count for part in parts), guide=parts[0].guide, missed=parts[0].missed)
    for kind, shape in (("estimates", ()), ("errors", ()), ("intervals", (2,))):
        for key in getattr(parts[0], kind):
            pieces = [(getattr(part, kind)[key], part.count) for part in parts]
            getattr(whole, kind)[key] = {
                target: np.concatenate([x.get(target, np.full((count, *shape), np.nan)) for x, count in pieces])
                for target in dict.fromkeys(target for x, _ in pieces for target in x)
            }
    whole.reasons = {key: sum((part.reasons[key] for part in parts), Counter()) for key in parts[0].reasons}
    if scores := [part.scores for part in parts if part.scores is not None]:
        whole.scores = np.concatenate(scores)
    return whole
