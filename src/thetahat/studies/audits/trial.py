"""One chunk of replicates: the task, which pickles, and the function that runs it."""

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
from thetahat.studies.audits.stage import Recipe, Stage

Method = str | Callable[[Any], Any]
#: In the first chunk, this many replicates are also searched in full.
SPOT_CHECKS = 3
#: The first chunks are small, so that workers can share a short audit. Later ones are large, which is faster.
_FIRST, _SMALL, _LARGE = 4, 500, 2000


@dataclass(frozen=True, eq=False)
class Chunk:
    """Which data sets to draw. They depend on the seed, n and the chunk's number alone."""

    model: Recipe
    source: Recipe | None
    seed: int
    number: int
    count: int

    def rng(self, use: int = 0) -> np.random.Generator:
        """A generator for the data (0), or for an estimator."""
        return np.random.default_rng([self.seed, self.model.n, self.number, use])


def chunks_of(model: Recipe, source: Recipe | None, reps: int, seed: int, size: int) -> list[Chunk]:
    """The chunks that make up `reps` replicates, none larger than `size`."""
    chunks: list[Chunk] = []
    while reps:
        count = min(reps, size, _SMALL if len(chunks) < _FIRST else _LARGE)
        chunks.append(Chunk(model, source, seed, len(chunks), count))
        reps -= count
    return chunks


@dataclass(frozen=True, eq=False)
class Trial:
    """What to apply to a chunk. An interval is keyed by its estimator and its name."""

    chunk: Chunk
    estimators: Mapping[str, Method]
    intervals: Mapping[tuple[str, str], Method]
    targets: Sequence[str]
    level: float
    prior: str | None
    #: Whether the score exists, and whether the rows cannot determine any target.
    scored: bool
    hopeless: bool


@dataclass
class Tally:
    """What replicates gave. The inner keys are targets, and each array has a row for each replicate."""

    count: int
    estimates: dict[str, dict[str, Array]] = field(default_factory=dict)
    errors: dict[str, dict[str, Array]] = field(default_factory=dict)
    intervals: dict[tuple[str, str], dict[str, Array]] = field(default_factory=dict)
    reasons: dict[Any, Counter[str]] = field(default_factory=dict)
    #: The score at the true values.
    scores: Array | None = None
    #: ML estimates of the first chunk, by which to tell what a bare number estimates.
    guide: dict[str, Array] = field(default_factory=dict)
    #: Estimator -> the spot checks in which the full search did better.
    missed: dict[str, int] = field(default_factory=dict)


def run_trial(trial: Trial) -> Tally:
    """Draw the chunk, and apply each estimator and interval to the same data sets."""
    chunk, tally = trial.chunk, Tally(trial.chunk.count)
    stage = Stage(chunk.model, chunk.source)
    rows, targets = stage.draw(chunk.count, chunk.rng()), {name: stage.model.target(name) for name in trial.targets}
    exprs = list(targets.values())

    def by_target(values: Array) -> dict[str, Array]:
        return dict(zip(targets, values.swapaxes(0, 1), strict=True))

    @cache
    def refits(method: str) -> AuditFits:
        likelihood = stage.likelihood(method == "map", method == "map" and trial.prior == "jeffreys")
        return AuditFits(likelihood, rows, stage.model.theta, chunk.rng(1))

    @cache
    def posterior() -> Array:
        from thetahat.studies.audits.posteriors import posterior_summaries

        return posterior_summaries(stage, rows, exprs, trial.prior, trial.level, chunk.rng(2))

    for name, method in trial.estimators.items():
        if callable(method):
            found, tally.reasons[name] = apply(name, method, stage, rows)
            tally.estimates[name] = {target: values[:, 0] for target, values in found.items()}
        elif method == "posterior_mean":
            tally.estimates[name], tally.errors[name] = by_target(posterior()[..., 0]), by_target(posterior()[..., 1])
        elif method == "ml" and trial.hopeless:
            tally.estimates[name] = by_target(np.full((chunk.count, len(targets)), np.nan))
            tally.reasons[name] = Counter(unidentified=chunk.count)
        else:
            tally.estimates[name], tally.errors[name] = map(by_target, refits(method).estimates(exprs))
            tally.reasons[name] = refits(method).reasons
            tally.missed[name] = 0 if chunk.number else refits(method).missed(SPOT_CHECKS)
    for key, method in trial.intervals.items():
        if callable(method):
            tally.intervals[key], tally.reasons[key] = apply(key[1], method, stage, rows, width=2)
        elif method == "credible":
            tally.intervals[key] = by_target(posterior()[..., 2:])
        else:
            fitted = refits(str(trial.estimators.get(key[0], key[0])))
            tally.intervals[key] = by_target(fitted.intervals(targets, trial.level, method))
    bare = any(BARE in found for found in (*tally.estimates.values(), *tally.intervals.values()))
    if bare and len(targets) > 1 and not chunk.number and not trial.hopeless:
        tally.guide = by_target(refits("ml").estimates(exprs)[0])
    if trial.scored:
        theta = np.tile(stage.model.theta, (chunk.count, 1))
        tally.scores = stage.likelihood().on(rows).value_grad_hess(theta, np.arange(chunk.count))[1]
    return tally


def join(parts: Sequence[Tally]) -> Tally:
    """Chunks as one. A target that a function left out of a whole chunk has failed there."""
    whole = Tally(sum(part.count for part in parts), guide=parts[0].guide, missed=parts[0].missed)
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
