"""Running NUTS: where the chains start, whether their draws will do, and trying harder if not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.bayes.bridge import bridge
from thetahat.bayes.diagnostics import Mixing, mixing
from thetahat.bayes.modes import PosteriorMode
from thetahat.bayes.nuts import Chains, TransitionCounts
from thetahat.bayes.draws import PosteriorDraws, shape_of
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
#: Calls for the gradient, for each draw, that a further attempt may be expected to take.
_PATIENCE = 15


class _MixingThresholds(NamedTuple):
    """What the draws must reach. R-hat is noisier the fewer they are, and the largest of many is larger."""

    rhat: float
    ess: float

    @staticmethod
    def of(draws: int, size: int) -> _MixingThresholds:
        return _MixingThresholds(1 + min(0.05, max(0.01 if size <= 100 else 0.02, 20 / draws)), np.clip(draws / 4, 100, 400))

    def missed(self, found: Mixing) -> Mask:
        return ~((found.rhat <= self.rhat) & (np.minimum(found.bulk, found.tail) >= self.ess))


def sample(target: Target, modes: Sequence[PosteriorMode], draws: int, rng: np.random.Generator) -> PosteriorDraws:
    """Draws by NUTS. Divergences lead to a run with shorter steps, and slow mixing to a longer one."""
    # A gradient for more chains costs little more while Python's overhead outweighs the arithmetic.
    cheap = target.likelihood.rows.size + 4 * target.size < 4_000
    count, length = shape_of(draws, 16 if cheap and draws >= 3_200 else 8 if cheap and draws >= 1_000 else 4)
    chains = Chains(target, modes[0].metric, _starts(target, modes, count, rng), rng)
    transform, standard = target.likelihood.transform, _MixingThresholds.of(draws, target.size)
    care, thinning, warm_up, v = 0, 1, 50 + 800 // count, np.empty((count, 0, target.size))
    for attempt in range(_ATTEMPTS):
        step = thinning if warm_up else thinning // 2
        with progress("Sampling again" if attempt else "Sampling", warm_up + length * step) as tick:
            if warm_up:
                chains.warm_up(warm_up, _ACCEPTANCES[care], tick)
            drawn = chains.sample(length, step, tick)
        v, used = drawn if warm_up else np.concatenate([v, drawn], axis=1)[:, 1::2], thinning
        theta = target.transform.to_inner(v.reshape(-1, target.size)).reshape(v.shape)
        found, counts = mixing(np.moveaxis(transform.constrain(theta), 2, 0)), chains.counts
        harder = counts.divergences > _DIVERGING * counts.transitions and care + 1 < len(_ACCEPTANCES)
        longer = bool(standard.missed(found).any()) and thinning < _MOST_THINNING
        hopeless = draws < standard.ess or (len(modes) > 1 and found.rhat.max() > 1.3)
        if hopeless or not (harder or longer) or counts.gradients * (1 + longer) > _PATIENCE * max(draws, 4_000):
            break
        # Chains that only fall a little short go on from where they are, and every other draw is kept.
        anew = harder or (not attempt and not found.rhat.max() < 1.1)
        care, thinning, warm_up = care + harder, thinning * (1 + longer), (200 + 1600 // count) * anew
    findings = _verdict(transform.labels, found, standard, counts, len(modes))
    diagnostics = {"divergences": counts.divergences, "thinning": used, "step_size": chains.step_size}
    return PosteriorDraws("nuts", theta, bridge(target, chains.metric, v, rng), findings, diagnostics)


def _starts(target: Target, modes: Sequence[PosteriorMode], count: int, rng: np.random.Generator) -> Array:
    """Points around each peak in turn, spread wider than the posterior where that is possible."""
    starts = np.empty((count, target.size))
    for i in range(count):
        mode = modes[i % len(modes)]
        options = mode.metric.forward(np.array([1.5, 1, 0.5, 0.1, 0.01, 0])[:, None] * rng.standard_normal(target.size))
        starts[i] = options[np.argmax(target.value(options) > mode.value - 10 - 2 * target.size)]
    return starts


def _verdict(
    labels: Sequence[str], found: Mixing, standard: _MixingThresholds, counts: TransitionCounts, peaks: int
) -> tuple[Finding, ...]:
    names = tuple(label for label, missed in zip(labels, standard.missed(found), strict=True) if missed)
    faults = []
    if names:
        faults.append(
            f"The chains have not mixed for {listing(names)}: R-hat is up to {found.rhat.max():.3f} (at most "
            f"{standard.rhat:.3f} would do) and the effective sample size down to {np.min(found[1:]):.0f} (at least "
            f"{standard.ess:.0f} would). "
            + (
                f"They started from {peaks} peaks, whose shares of the draws then mean nothing. Bound or order the "
                "parameters so that one peak is left."
                if peaks > 1
                else "Ask for more draws, or give tighter priors."
            )
        )
    if counts.divergences > _DIVERGING * counts.transitions:
        faults.append(
            f"{counts.divergences:,} of {counts.transitions:,} transitions diverged, so the chains miss a narrow part of "
            "the posterior, such as a funnel. Priors that keep scales away from 0, or other parameters, often help."
        )
    if faults and counts.at_max_depth > counts.transitions / 10:
        faults.append("Many paths reached the greatest length: some parameters may be nearly redundant.")
    return (Finding("poor_sampling", names or tuple(labels), " ".join(faults), grave=True),) if faults else ()
