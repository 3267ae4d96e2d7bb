"""Laplace's approximation, and Pareto-smoothed importance sampling that starts from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.bayes.draws import Evidence, PosteriorDraws, shape_of
from thetahat.bayes.metric import Metric
from thetahat.bayes.modes import PosteriorMode, log_masses
from thetahat.bayes.target import Target
from thetahat.bayes.weighting import UNRELIABLE_K, ImportanceWeights, StandardT, effective_draws, proposal_shares
from thetahat.engine import ops
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.chunks import slices
from thetahat.work import progress

#: With up to so many unknowns the proposal gains components until it is close to the posterior.
FEW = 8
_ROUNDS, _RETRIES = 10, 3
_PILOT, _PIECE = 4_000, 4_000
#: Each metric has a nearly normal part, and a wide one that covers any long tail. These are they and their shares.
_PARTS = (StandardT(df=30.0), StandardT(df=2.0, scale=1.5))
_PART_SHARES = (0.85, 0.15)
#: This method is chosen unasked only if the weights have a variance, and this share of the draws counts.
_FINITE_VARIANCE_K = 0.5
_LEAST_EFFICIENCY = 0.25
#: A proposal with this k̂ and this efficiency has little to gain from more components.
_CLOSE_K = 0.3
_CLOSE_EFFICIENCY = 0.6
#: The effective sample size that Vehtari and others (2021) ask of chains.
_FEWEST_EFFECTIVE = 400
#: Laplace's normal is doubted if its mean is off by so many sds, or the log of its sd by so much.
_MEAN_OFF, _LOG_SD_OFF = 0.3, 0.2


class _WeightedSample:
    """Draws from a proposal, with their smoothed weights."""

    def __init__(self, v: Array, log_ratios: Array) -> None:
        found = ImportanceWeights.of(log_ratios[None])
        self.v = v
        self.weights = found.weights[0]
        self.pareto_k = float(found.pareto_k[0])
        self.effective = float(effective_draws(self.weights))
        self.efficiency = self.effective / len(v)
        self.is_reliable = bool(found.are_reliable(_FEWEST_EFFECTIVE)[0])
        error = math.sqrt(max(self.weights @ self.weights - 1 / len(v), 0))
        self.evidence = Evidence(float(found.log_evidence[0]), error)


class _StudentMixture(NamedTuple):
    """A mixture of Student's t distributions, with the `_PARTS` for each metric."""

    metrics: list[Metric]
    shares: Array

    def counts(self, count: int) -> Index:
        return np.ceil(count * np.outer(self.shares, _PART_SHARES)).astype(np.intp)

    def draw(self, counts: Index, rng: np.random.Generator) -> Array:
        parts = []
        for metric, own in zip(self.metrics, counts, strict=True):
            for part, count in zip(_PARTS, own, strict=True):
                parts.append(metric.forward(part.draw((count, len(metric.centre)), rng)))
        return np.concatenate(parts)

    def log_densities(self, v: Array, counts: Index) -> Array:
        """Each metric's term of the density of a sample that has these counts: shape (metrics, points)."""
        found = np.empty((len(self.metrics), len(v)))
        for i, metric in enumerate(self.metrics):
            x = metric.whiten(v)
            squared_lengths = np.vecdot(x, x)
            parts = zip(_PARTS, counts[i] / counts.sum(), strict=True)
            terms = [math.log(share) + part.log_density(squared_lengths, v.shape[1]) for part, share in parts]
            found[i] = ops.logaddexp.function(*terms) - metric.log_volume
        return found

    def weigh(
        self, target: Target, count: int, rng: np.random.Generator, tick: Callable[[int], None]
    ) -> _WeightedSample:
        counts = self.counts(count)
        v = self.draw(counts, rng)
        raw = np.empty(len(v))
        for some in slices(len(v), _PIECE):
            raw[some] = target.value(v[some]) - special.logsumexp(self.log_densities(v[some], counts), axis=0)
            tick(_PIECE)
        return _WeightedSample(v, raw)

    def refitted(self, sample: _WeightedSample) -> _StudentMixture:
        """One EM step on a weighted sample (Cappé, Douc, Guillin, Marin and Robert 2008). No share goes to 0."""
        owned = special.softmax(self.log_densities(sample.v, self.counts(len(sample.v))), axis=0) * sample.weights
        effective = effective_draws(owned)
        metrics = [
            metric.refit(sample.v, count, weights) if count > 10 + 3 * len(metric.centre) else metric
            for metric, count, weights in zip(self.metrics, effective, owned, strict=True)
        ]
        return _StudentMixture(metrics, proposal_shares(np.nan_to_num(owned.sum(axis=1))))

    def grown(self, target: Target, sample: _WeightedSample) -> _StudentMixture:
        """With components at the heaviest weights (Raftery and Bao 2010), shaped by the curvature there."""
        metrics, whole = list(self.metrics), self.metrics[0]
        heaviest = sample.v[np.argsort(-sample.weights)[:20]]
        for _ in range(2):
            if len(heaviest):
                local = whole.loadings @ target.value_grad_hess(heaviest[:1])[2][0] @ whole.loadings.T
                values, vectors = eigh(np.nan_to_num(local, posinf=0, neginf=0))
                loadings = (vectors / np.sqrt(np.clip(np.abs(values), 0.5, 1e8))).T @ whole.loadings
                metrics.append(replace(whole, centre=heaviest[0], loadings=loadings))
                heaviest = heaviest[np.linalg.norm(metrics[-1].whiten(heaviest), axis=1) > 2 + math.sqrt(target.size)]
        added = len(metrics) - len(self.metrics)
        return _StudentMixture(metrics, np.append(self.shares * (1 - 0.1 * added), [0.1] * added))


def _adapted(
    target: Target, modes: Sequence[PosteriorMode], rng: np.random.Generator
) -> tuple[_StudentMixture, _WeightedSample]:
    """A proposal and a sample of it. It starts as Laplace's normals, and with few unknowns it gains components."""
    proposal = _StudentMixture([mode.metric for mode in modes], proposal_shares(special.softmax(log_masses(modes))))
    if parts := modes[0].slices:
        proposal = _StudentMixture(
            [part.metric for part in parts], special.softmax([0.8 * part.log_mass for part in parts])
        )
    rounds = _ROUNDS if target.size <= FEW else 1
    with progress("Shaping the proposal", (rounds + 1) * _PILOT) as tick:
        pilot = proposal.weigh(target, _PILOT, rng, tick)
        for left in range(rounds - 1, -1, -1):
            if not pilot.effective > 1:
                break
            proposal = proposal.refitted(pilot)
            settled = pilot.efficiency > _CLOSE_EFFICIENCY and pilot.pareto_k < _CLOSE_K
            if left and not settled:
                proposal = proposal.grown(target, pilot)
            pilot = proposal.weigh(target, _PILOT, rng, tick)
            if settled and pilot.pareto_k < _CLOSE_K:
                break
    return proposal, pilot


def importance(
    target: Target, modes: Sequence[PosteriorMode], draws: int, rng: np.random.Generator, forced: bool
) -> PosteriorDraws | None:
    """Equally weighted draws, resampled from several times as many. Unless forced, None if there is any doubt."""
    shape = shape_of(draws)
    count = math.prod(shape)
    total = max(4 * draws, 16_000)
    with np.errstate(all="ignore"):
        proposal, pilot = _adapted(target, modes, rng)
        if not (forced or pilot.efficiency > _LEAST_EFFICIENCY):
            return None
        total *= 1 if len(proposal.metrics) == len(modes) else 2  # far from normal, the tails need more
        for left in range(_RETRIES if target.size <= FEW else 0, -1, -1):
            with progress("Weighing draws", total) as tick:
                sample = proposal.weigh(target, total, rng, tick)
            if not left or sample.pareto_k < _CLOSE_K or not sample.effective > 1:
                break
            proposal = proposal.refitted(sample).grown(target, sample)
    if not (forced or (sample.pareto_k < _FINITE_VARIANCE_K and sample.efficiency > _LEAST_EFFICIENCY)):
        return None
    chosen = _resample(sample.weights, count, rng)
    effective = min(sample.effective, count**2 / (np.bincount(chosen) ** 2).sum())
    findings = []
    if not sample.is_reliable:
        message = (
            f"A few draws carry the importance weights (k̂ = {sample.pareto_k:.2f}, and {sample.effective:.0f} of "
            f'{len(sample.v):,} count): the posterior is far from normal. Use method="nuts".'
        )
        findings.append(Finding("poor_sampling", tuple(target.likelihood.transform.labels), message, grave=True))
    theta = target.transform.to_inner(sample.v[rng.permutation(chosen)]).reshape(*shape, -1)
    diagnostics = {"pareto_k": sample.pareto_k, "effective_draws": float(effective)}
    return PosteriorDraws("importance", theta, sample.evidence, tuple(findings), diagnostics)


def _resample(weights: Array, count: int, rng: np.random.Generator) -> Index:
    """Systematic resampling, which repeats no position whose weight is below 1/count."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count * (1 - 1e-9))


def moments_differ(draws: Array, reference: Array, weights: Array) -> Mask:
    """For each column, whether the draws miss the mean or the sd of a weighted reference sample."""
    mean = weights @ reference
    sd = np.sqrt(weights @ (reference - mean) ** 2)
    same_mean = np.abs(draws.mean(axis=0) - mean) < _MEAN_OFF * sd
    same_sd = np.abs(np.log(draws.std(axis=0) / sd)) < _LOG_SD_OFF
    return np.asarray(~(same_mean & same_sd))


def _normal_draws(metric: Metric, count: int, rng: np.random.Generator) -> Array:
    """If there are enough of them, their mean and covariance are the normal's exactly."""
    x = rng.standard_normal((count, len(metric.centre)))
    if count > 4 * x.shape[1]:
        x -= x.mean(axis=0)
        x = np.linalg.solve(np.linalg.cholesky(x.T @ x / (count - 1)), x.T).T
    return metric.forward(x)


def laplace(target: Target, modes: Sequence[PosteriorMode], draws: int, rng: np.random.Generator) -> PosteriorDraws:
    """Draws from the normal at each regular mode, by its mass. Importance sampling checks them and the evidence."""
    shape = shape_of(draws)
    regular = [mode for mode in modes if mode.regular]
    masses = log_masses(regular)
    counts = np.bincount(_resample(special.softmax(masses), math.prod(shape), rng), minlength=len(regular))
    parts = [_normal_draws(mode.metric, count, rng) for mode, count in zip(regular, counts, strict=True)]
    v = rng.permutation(np.concatenate(parts))
    with np.errstate(all="ignore"):
        check = _adapted(target, modes, rng)[1]
        reweighted = np.where(check.weights[:, None] > 0, target.transform.to_centred(check.v), 0)
        off = moments_differ(target.transform.to_centred(v), reweighted, check.weights)
    findings = []
    if off.any() or not check.pareto_k <= UNRELIABLE_K:
        names = np.array(target.likelihood.transform.labels)[off | ~off.any()].tolist()
        moves = ", and moves their mean or spread" if off.any() else ""
        message = (
            f"The posterior of {listing(names)} is not close to Laplace's normal: reweighting its draws gives "
            f'k̂ = {check.pareto_k:.2f}{moves}. Use method="auto".'
        )
        findings.append(Finding("poor_sampling", tuple(names), message, grave=True))
    total = float(special.logsumexp(masses))
    evidence = Evidence(total, math.hypot(total - check.evidence.value, check.evidence.se))
    theta = target.transform.to_inner(v).reshape(*shape, -1)
    return PosteriorDraws("laplace", theta, evidence, tuple(findings), {"pareto_k": check.pareto_k})
