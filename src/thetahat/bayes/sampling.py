"""Running NUTS: where the chains start, whether their draws will do, and trying harder if not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.bayes.diagnostics import Mixing, mixing
from thetahat.bayes.draws import PosteriorDraws, shape_of
from thetahat.bayes.jumps import JumpingChains
from thetahat.bayes.modes import PosteriorMode
from thetahat.bayes.nuts import Chains, TransitionCounts
from thetahat.bayes.target import Target
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array, Mask
from thetahat.work import progress

#: The acceptance to aim at, first and after each run with divergences.
_ACCEPTANCES = (0.85, 0.95, 0.99)
#: The share of transitions that may diverge.
_DIVERGING = 5e-4
_MOST_THINNING, _ATTEMPTS = 16, 6
_FEWEST_CHAINS = 4
#: Calls for the gradient, for each draw, that a further attempt may be expected to take.
_GRADIENTS_PER_DRAW = 15
#: Below the first R-hat, longer chains will do. Above the second, chains from different modes have not met.
_NEARLY_MIXED_RHAT, _SEPARATE_RHAT = 1.1, 1.3


class MixingThresholds(NamedTuple):
    """What the draws must reach. R-hat is noisier the fewer they are, and the largest of many is larger."""

    rhat: float
    ess: float

    @staticmethod
    def of(draws: int, size: int) -> MixingThresholds:
        return MixingThresholds(
            1 + min(0.05, max(0.01 if size <= 100 else 0.02, 20 / draws)), np.clip(draws / 4, 100, 400)
        )

    def missed(self, found: Mixing) -> Mask:
        return ~((found.rhat <= self.rhat) & (np.minimum(found.bulk, found.tail) >= self.ess))


def diverges_often(counts: TransitionCounts) -> bool:
    """Whether the chains may be missing a part of the posterior."""
    return counts.divergences > _DIVERGING * counts.transitions


def sample(target: Target, modes: Sequence[PosteriorMode], draws: int, rng: np.random.Generator) -> PosteriorDraws:
    """Draws by NUTS. Divergences lead to a run with shorter steps, and slow mixing to a longer one."""
    # More chains cost little more while Python's overhead outweighs the arithmetic.
    cheap = target.likelihood.rows.size + 4 * target.size < 4_000
    in_step = 16 if cheap and draws >= 3_200 else 8 if cheap and draws >= 1_000 else _FEWEST_CHAINS
    needs_python = target.compiled_gradient is None or len(modes) > 1
    count, length = shape_of(draws, in_step if needs_python else _FEWEST_CHAINS)
    affordable_gradients = _GRADIENTS_PER_DRAW * max(draws, 4_000) * max(1, in_step / count)
    starts = _starts(target, modes, count, rng)
    chains = (
        JumpingChains(target, modes, starts, rng) if len(modes) > 1 else Chains(target, modes[0].metric, starts, rng)
    )
    transform = target.likelihood.transform
    thresholds = MixingThresholds.of(draws, target.size)
    acceptance_level, thinning = 0, 1
    warm_up = 50 + 800 // count
    v = np.empty((count, 0, target.size))
    for attempt in range(_ATTEMPTS):
        step = thinning if warm_up else thinning // 2
        with progress("Sampling again" if attempt else "Sampling", warm_up + length * step) as tick:
            if warm_up:
                chains.warm_up(warm_up, _ACCEPTANCES[acceptance_level], tick)
            drawn = chains.sample(length, step, tick)
        v = drawn if warm_up else np.concatenate([v, drawn], axis=1)[:, 1::2]
        used = thinning
        theta = target.transform.to_inner(v.reshape(-1, target.size)).reshape(v.shape)
        found = mixing(np.moveaxis(transform.constrain(theta), 2, 0))
        shorter_steps = diverges_often(chains.counts) and acceptance_level + 1 < len(_ACCEPTANCES)
        longer = bool(thresholds.missed(found).any()) and thinning < _MOST_THINNING
        futile = draws < thresholds.ess or (len(modes) > 1 and found.rhat.max() > _SEPARATE_RHAT)
        too_costly = chains.counts.gradients * (2 if longer else 1) > affordable_gradients
        if futile or too_costly or not (shorter_steps or longer):
            break
        if shorter_steps:
            acceptance_level += 1
        if longer:
            thinning *= 2
        # Chains that only fall a little short go on from where they are, and every other draw is kept.
        restart = shorter_steps or (attempt == 0 and not found.rhat.max() < _NEARLY_MIXED_RHAT)
        warm_up = 200 + 1600 // count if restart else 0
    findings = _findings(transform.labels, found, thresholds, chains.counts, len(modes))
    diagnostics = {"divergences": chains.counts.divergences, "thinning": used, "step_size": chains.step_size}
    return PosteriorDraws("nuts", theta, chains.evidence(v), findings, diagnostics)


def _starts(target: Target, modes: Sequence[PosteriorMode], count: int, rng: np.random.Generator) -> Array:
    """Points around each mode in turn, spread wider than the posterior where that is possible."""
    starts = np.empty((count, target.size))
    for i in range(count):
        mode = modes[i % len(modes)]
        options = mode.metric.forward(np.array([1.5, 1, 0.5, 0.1, 0.01, 0])[:, None] * rng.standard_normal(target.size))
        starts[i] = options[np.argmax(target.value(options) > mode.value - 10 - 2 * target.size)]
    return starts


def _findings(
    labels: Sequence[str], found: Mixing, thresholds: MixingThresholds, counts: TransitionCounts, n_modes: int
) -> tuple[Finding, ...]:
    names = tuple(label for label, missed in zip(labels, thresholds.missed(found), strict=True) if missed)
    faults = []
    if names:
        faults.append(
            f"The chains have not mixed for {listing(names)}: R-hat is up to {found.rhat.max():.3f} (at most "
            f"{thresholds.rhat:.3f} would do) and the effective sample size down to {np.min(found[1:]):.0f} "
            f"(at least {thresholds.ess:.0f} would). "
            + (
                f"They may not have found the right shares of the {n_modes} modes. Ask for more draws, or bound or "
                "order the parameters so that one mode is left."
                if n_modes > 1
                else "Ask for more draws, or give tighter priors."
            )
        )
    if diverges_often(counts):
        faults.append(
            f"{counts.divergences:,} of {counts.transitions:,} transitions diverged, so the chains miss a narrow part "
            "of the posterior, such as a funnel. Priors that keep scales away from 0, or other parameters, often help."
        )
    if faults and counts.at_max_depth > counts.transitions / 10:
        faults.append("Many paths reached the greatest length: some parameters may be nearly redundant.")
    return (Finding("poor_sampling", names or tuple(labels), " ".join(faults), grave=True),) if faults else ()
