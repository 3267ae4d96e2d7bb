"""Laplace's approximation, and Pareto-smoothed importance sampling that starts from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.bayes.diagnostics import pareto_smooth
from thetahat.bayes.frame import Frame
from thetahat.bayes.modes import Mode
from thetahat.bayes.outcome import Evidence, Outcome, shape_of
from thetahat.bayes.target import Target
from thetahat.engine import ops
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import slices
from thetahat.work import progress

#: k̂ above which weights are unreliable, and up to which this method is chosen unasked: they then have a variance.
_UNRELIABLE, _SAFE = 0.7, 0.5
#: The least share of the proposals that must count, for the same choice.
_EFFICIENT = 0.25
#: With up to so many unknowns the proposal grows, for so many rounds, until its efficiency and k̂ are these.
FEW, _ROUNDS, _CLOSE, _BOUNDED = 8, 10, 0.6, 0.3
#: How often it grows again when the full sample shows what the pilots missed.
_RETRIES = 3
_PILOT, _PIECE = 4_000, 4_000
#: Each peak has a nearly normal part, and a wide one that meets any long arm: share, degrees of freedom and width.
_PARTS = ((0.85, 30.0, 1.0), (0.15, 2.0, 1.5))


class _Weighted(NamedTuple):
    v: Array
    #: The smoothed weights, which add up to 1.
    weights: Array
    pareto_k: float
    evidence: Evidence

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def efficiency(self) -> float:
        return self.effective / len(self.v)


class _Proposal(NamedTuple):
    """A mixture of Student's t distributions, with the `_PARTS` for each frame."""

    frames: list[Frame]
    shares: Array

    def counts(self, count: int) -> Index:
        return np.ceil(count * np.outer(self.shares, [part[0] for part in _PARTS])).astype(np.intp)

    def draw(self, counts: Index, rng: np.random.Generator) -> Array:
        return np.concatenate(
            [
                frame.place(
                    rng.standard_normal((n, len(frame.centre))) * width * np.sqrt(df / rng.chisquare(df, (n, 1)))
                )
                for frame, own in zip(self.frames, counts, strict=True)
                for (_, df, width), n in zip(_PARTS, own, strict=True)
            ]
        )

    def log_densities(self, v: Array, counts: Index) -> Array:
        """Each frame's term of the density of a sample that has these counts: shape (frames, points)."""
        size, found = v.shape[1], np.empty((len(self.frames), len(v)))
        for i, frame in enumerate(self.frames):
            x = frame.whiten(v)
            distances, terms = np.vecdot(x, x), []
            for (_, df, width), share in zip(_PARTS, counts[i] / counts.sum(), strict=True):
                constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size * math.log(df * width**2 / 2) / 2
                terms.append(math.log(share) + constant - (df + size) / 2 * np.log1p(distances / (df * width**2)))
            found[i] = ops.logaddexp.function(*terms) - frame.log_volume
        return found

    def weigh(self, target: Target, count: int, rng: np.random.Generator, tick: Callable[[int], None]) -> _Weighted:
        v = self.draw(counts := self.counts(count), rng)
        raw = np.empty(len(v))
        for some in slices(len(v), _PIECE):
            raw[some] = target.value(v[some]) - special.logsumexp(self.log_densities(v[some], counts), axis=0)
            tick(_PIECE)
        smoothed, shape = pareto_smooth(raw)
        total = float(special.logsumexp(smoothed))
        weights = np.exp(smoothed - total)
        error = math.sqrt(max(weights @ weights - 1 / len(v), 0))
        return _Weighted(v, weights, shape, Evidence(total - math.log(len(v)), error))

    def refitted(self, sample: _Weighted) -> _Proposal:
        """One EM step on a weighted sample (Cappé, Douc, Guillin, Marin and Robert 2008). No share goes to 0."""
        owned = special.softmax(self.log_densities(sample.v, self.counts(len(sample.v))), axis=0) * sample.weights
        effective = owned.sum(axis=1) ** 2 / np.vecdot(owned, owned)
        frames = [
            frame.refit(sample.v, count, weights) if count > 10 + 3 * len(frame.centre) else frame
            for frame, count, weights in zip(self.frames, effective, owned, strict=True)
        ]
        return _Proposal(frames, 0.8 * np.nan_to_num(owned.sum(axis=1)) + 0.2 / len(frames))

    def grown(self, target: Target, sample: _Weighted) -> _Proposal:
        """With frames at the points that the proposal served worst (Raftery and Bao 2010), shaped by the curvature."""
        frames, whole = list(self.frames), self.frames[0]
        heaviest = sample.v[np.argsort(-sample.weights)[:20]]
        for _ in range(2):
            if len(heaviest):
                local = whole.loadings @ target.value_grad_hess(heaviest[:1])[2][0] @ whole.loadings.T
                values, vectors = np.linalg.eigh(np.nan_to_num(local, posinf=0, neginf=0))
                loadings = (vectors / np.sqrt(np.clip(np.abs(values), 0.5, 1e8))).T @ whole.loadings
                frames.append(replace(whole, centre=heaviest[0], loadings=loadings))
                heaviest = heaviest[np.linalg.norm(frames[-1].whiten(heaviest), axis=1) > 2 + math.sqrt(target.size)]
        added = len(frames) - len(self.frames)
        return _Proposal(frames, np.append(self.shares * (1 - 0.1 * added), [0.1] * added))


def _adapted(target: Target, modes: Sequence[Mode], rng: np.random.Generator) -> tuple[_Proposal, _Weighted]:
    """A proposal that starts as Laplace's normals and, with few unknowns, grows along any arms. And a sample of it."""
    proposal = _Proposal([mode.frame for mode in modes], np.full(len(modes), 1 / len(modes)))
    if slices := modes[0].slices:
        proposal = _Proposal([part.frame for part in slices], special.softmax([0.8 * part.log_mass for part in slices]))
    rounds = _ROUNDS if target.size <= FEW else 1
    with progress("Shaping the proposal", (rounds + 1) * _PILOT) as tick:
        pilot = proposal.weigh(target, _PILOT, rng, tick)
        for left in range(rounds - 1, -1, -1):
            if not pilot.effective > 1:
                break
            proposal, settled = proposal.refitted(pilot), pilot.efficiency > _CLOSE and pilot.pareto_k < _BOUNDED
            if left and not settled:
                proposal = proposal.grown(target, pilot)
            pilot = proposal.weigh(target, _PILOT, rng, tick)
            if settled and pilot.pareto_k < _BOUNDED:
                break
    return proposal, pilot


def importance(
    target: Target, modes: Sequence[Mode], draws: int, rng: np.random.Generator, forced: bool
) -> Outcome | None:
    """Equally weighted draws, resampled from several times as many. Unless forced, None if there is any doubt."""
    shape = shape_of(draws)
    count, total = math.prod(shape), max(4 * draws, 16_000)
    with np.errstate(all="ignore"):
        proposal, pilot = _adapted(target, modes, rng)
        if not (forced or pilot.efficiency > _EFFICIENT):
            return None
        total *= 1 if len(proposal.frames) == len(modes) else 2  # far from normal, the tails need more
        for left in range(_RETRIES if target.size <= FEW else 0, -1, -1):
            with progress("Weighing draws", total) as tick:
                sample = proposal.weigh(target, total, rng, tick)
            if not left or sample.pareto_k < _BOUNDED or not sample.effective > 1:
                break
            proposal = proposal.refitted(sample).grown(target, sample)
    if not (forced or (sample.pareto_k < _SAFE and sample.efficiency > _EFFICIENT)):
        return None
    # Systematic resampling repeats no point whose weight is below 1/count.
    chosen = np.searchsorted(np.cumsum(sample.weights), (np.arange(count) + rng.random()) / count * (1 - 1e-9))
    effective = min(sample.effective, count**2 / (np.bincount(chosen) ** 2).sum())
    findings = []
    if not (sample.pareto_k <= _UNRELIABLE and sample.effective >= 400):
        message = (
            f"A few draws carry the importance weights (k̂ = {sample.pareto_k:.2f}, and {sample.effective:.0f} of "
            f'{len(sample.v):,} count): the posterior is far from normal. Use method="nuts".'
        )
        findings.append(Finding("poor_sampling", tuple(target.likelihood.transform.labels), message, grave=True))
    theta = target.transform.to_inner(sample.v[rng.permutation(chosen)]).reshape(*shape, -1)
    diagnostics = {"pareto_k": sample.pareto_k, "effective_draws": float(effective)}
    return Outcome("importance", theta, sample.evidence, tuple(findings), diagnostics)


def laplace(target: Target, modes: Sequence[Mode], draws: int, rng: np.random.Generator) -> Outcome:
    """Draws from the normal at the weightiest peak. Importance sampling checks them, and gives the evidence's error."""
    frame, shape = modes[0].frame, shape_of(draws)
    x = rng.standard_normal((math.prod(shape), target.size))
    if len(x) > 4 * target.size:  # the draws' mean and covariance are then the normal's exactly
        x -= x.mean(axis=0)
        x = np.linalg.solve(np.linalg.cholesky(x.T @ x / (len(x) - 1)), x.T).T
    with np.errstate(all="ignore"):
        check = _adapted(target, modes, rng)[1]
        z, truth = (
            target.transform.to_centred(frame.place(x)),
            np.where(check.weights[:, None] > 0, target.transform.to_centred(check.v), 0),
        )
        mean = check.weights @ truth
        sd = np.sqrt(check.weights @ (truth - mean) ** 2)
        off = ~((np.abs(z.mean(axis=0) - mean) < 0.3 * sd) & (np.abs(np.log(z.std(axis=0) / sd)) < 0.2))
    findings = []
    if off.any() or not check.pareto_k <= _UNRELIABLE:
        names = [
            label for label, bad in zip(target.likelihood.transform.labels, off, strict=True) if bad or not off.any()
        ]
        message = (
            f"The posterior of {listing(names)} is not close to Laplace's normal: reweighting its draws gives "
            f'k̂ = {check.pareto_k:.2f}{", and moves their mean or spread" * bool(off.any())}. Use method="auto".'
        )
        findings.append(Finding("poor_sampling", tuple(names), message, grave=True))
    evidence = Evidence(modes[0].log_mass, math.hypot(modes[0].log_mass - check.evidence.value, check.evidence.se))
    theta = target.transform.to_inner(frame.place(x)).reshape(*shape, -1)
    return Outcome("laplace", theta, evidence, tuple(findings), {"pareto_k": check.pareto_k})
