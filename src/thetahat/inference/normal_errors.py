"""Cut-offs from the t, F and χ² distributions, for a curve with normal errors. They are exact if it is linear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.estimate.estimates import Estimates
from thetahat.families.member import Member
from thetahat.inference.profiles import involved
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import DenseCurvature

_FAMILIES = ("normal", "lognormal")


@dataclass(frozen=True)
class NormalErrors:
    """A fit of y ~ normal(curve, sd), where one parameter scales the sd and none of the curve's is in it."""

    #: The coordinates of the curve, and that of the sd.
    curve: Mask
    noise: Mask
    #: For each peak: its rows, and the degrees of freedom that the curve leaves.
    n: Array
    df: Array


def sole_family(likelihood: LogLikelihood, names: tuple[str, ...]) -> Member | None:
    """The family, if the whole model is one line of exact values from one of these, without priors or latents."""
    law = likelihood.observations[0]
    if len(likelihood.observations) > 1 or likelihood.has_prior or likelihood.model.latents:
        return None
    suits = law.kind == "exact" and law.by_row and law.distribution.name in names
    return law.distribution if suits and isinstance(law.distribution, Member) else None


def normal_errors(estimates: Estimates) -> NormalErrors | None:
    """The structure, if the peaks' problem has it."""
    likelihood = estimates.likelihood
    if (family := sole_family(likelihood, _FAMILIES)) is None:
        return None
    curve, noise = (involved(estimates, expr) for expr in family.args)
    if noise.sum() != 1 or (curve & noise).any() or not estimates.likelihood.interior(estimates.theta)[:, noise].all():
        return None
    counts = estimates.rows.counts(estimates.dataset_index)
    if (sd := family.args[1]).by_row:
        slopes = likelihood.jacobian(ops.log(sd), estimates.theta[:1], estimates.rows, estimates.dataset_index[:1])[
            0, counts[0] > 0
        ][:, noise]
        if not np.ptp(slopes) <= 1e-9 * np.abs(slopes).max():
            return None
    free = curve & (estimates.likelihood.low < estimates.likelihood.high)
    rank = free.sum() - (np.abs(DenseCurvature(estimates.result.information, free[None]).spectrum[0]) < 1e-12).sum(
        axis=1
    )
    n = counts.sum(axis=1)
    return NormalErrors(curve, noise, n, np.where(n > rank, n - rank, np.nan))


def curve_root(z: Array, n: Array, df: Array) -> Array:
    """The signed root at which a function of the curve has the tail probability of the normal deviate z."""
    t = special.stdtrit(df, special.ndtr(-np.abs(z)))
    return np.asarray(np.sign(z) * np.sqrt(n * np.log1p(t * t / df)))


def noise_root(z: Array, n: Array, df: Array) -> Array:
    """The same for the sd, from the χ² distribution of the residual sum of squares."""
    ratio = special.chdtri(df, special.ndtr(z)) / n
    return np.asarray(np.sign(1 - ratio) * np.sqrt(n * (ratio - 1 - np.log(ratio))))


def f_tail(deviance: float, constraints: int, n: float, df: float) -> float:
    """The p-value of the F test whose likelihood-ratio statistic is `deviance`."""
    return float(special.betainc(df / 2, constraints / 2, np.exp(-deviance / n)))
