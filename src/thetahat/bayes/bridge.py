"""The evidence from a chain's draws, by bridge sampling (Meng and Wong 1996)."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from thetahat.bayes.diagnostics import effective_size
from thetahat.bayes.draws import Evidence
from thetahat.bayes.metric import Metric
from thetahat.bayes.target import Target
from thetahat.numerics.arrays import Array


def bridge(target: Target, metric: Metric, v: Array, rng: np.random.Generator) -> Evidence:
    """The first third of each chain shapes a normal, and the rest is bridged to it. `v` is (chains, length, size)."""
    early, late = (part.reshape(-1, target.size) for part in np.split(v, [v.shape[1] // 3], axis=1))
    with np.errstate(all="ignore"):
        metric = metric.refit(early, len(early) / 2)
        x = np.concatenate([metric.whiten(late), rng.standard_normal(late.shape)])
        ratios = target.value(metric.forward(x)) + (x * x).sum(axis=1) / 2 + metric.log_volume
        own, other = ratios[: len(late)], ratios[len(late) :]
        estimate = float(np.median(own))
        for _ in range(200):
            from_own, from_other = special.expit(estimate - own), special.expit(other - estimate)
            change = float(np.log(from_other.mean() / from_own.mean()))
            estimate += change
            if not abs(change) > 1e-8:
                break
        # Frühwirth-Schnatter (2004): the relative variances of the two means add.
        effective = min(len(late), effective_size(from_own.reshape(1, len(v), -1))[0])
        variance = sum(f.var() / f.mean() ** 2 / n for f, n in ((from_own, effective), (from_other, len(other))))
    if not math.isfinite(estimate + variance) or variance > 0.25:
        return Evidence(refusal="the posterior is too far from normal for bridge sampling. Ask for more draws.")
    return Evidence(estimate, math.sqrt(variance))
