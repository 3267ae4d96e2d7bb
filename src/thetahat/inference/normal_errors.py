"""Cut-offs from the t, F and χ² distributions, for a curve with normal errors. They are exact if it is linear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.estimate.estimates import Estimates
from thetahat.inference.profiles import Profiles, involved
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.bordered_curvature import curvature_of


@dataclass(frozen=True)
class NormalErrors:
    """A fit of y ~ normal(curve, sd), where one parameter scales the sd and none of the curve's is in it."""

    #: The coordinates of the curve, and that of the sd.
    curve: Mask
    noise: Mask
    sd: Expr
    #: For each member: its rows, and the degrees of freedom that the curve leaves.
    n: Array
    df: Array

    @np.errstate(all="ignore")
    def curve_roots(self, profiles: Profiles, z: Array) -> Array:
        """The signed roots at which t has the tail probability of z. NaN for a target that involves the sd."""
        n, df = self.n[profiles.member], self.df[profiles.member]
        t = special.stdtrit(df, special.ndtr(-np.abs(z)))
        roots = np.sign(z) * np.sqrt(n * np.log1p(t * t / df))
        return np.where(profiles.involved()[:, self.noise].any(axis=1), np.nan, roots)

    @np.errstate(all="ignore")
    def noise_roots(self, profiles: Profiles, z: Array) -> Array:
        """The same for targets in the sd alone, from the χ² distribution of the residual sum of squares."""
        used = profiles.involved()
        suits = used[:, self.noise].any(axis=1) & ~used[:, self.curve].any(axis=1)
        if not suits.any():
            return np.full(len(z), np.nan)
        slopes = profiles.gradients(np.arange(len(z)))[:, self.noise][:, 0]
        rising = np.sign(slopes * np.nansum(_slopes(profiles.estimates, self.sd, self.noise)))
        n = self.n[profiles.member]
        ratio = special.chdtri(self.df[profiles.member], special.ndtr(rising * z)) / n
        roots = rising * np.sign(1 - ratio) * np.sqrt(n * (ratio - 1 - np.log(ratio)))
        return np.where(suits & (rising != 0), roots, np.nan)


def sole_factor(likelihood: LogLikelihood) -> Factor | None:
    """The factor, if the whole model is one of exact values on independent rows, without priors."""
    factor, *others = likelihood.observations
    if others or likelihood.has_prior or likelihood.is_restricted or not likelihood.factorises:
        return None
    return factor if factor.is_exact and factor.by_row else None


def normal_errors(estimates: Estimates) -> NormalErrors | None:
    """The structure, if the model has it, for the response or for its logarithm."""
    likelihood = estimates.likelihood
    factor = sole_factor(likelihood)
    form = factor.distribution.gaussian() if factor else None
    if form is None:
        return None
    curve, noise = involved(likelihood, form.mean), involved(likelihood, form.sd)
    if noise.sum() != 1 or (curve & noise).any() or not likelihood.interior(estimates.theta)[:, noise].all():
        return None
    if form.sd.by_row:  # the parameter must scale all the rows alike
        slopes = _slopes(estimates, ops.log(form.sd), noise)
        if not np.ptp(slopes) <= 1e-9 * np.abs(slopes).max():
            return None
    free = curve & likelihood.free
    rank = free.sum() - curvature_of(estimates.result.compact_information, free[None]).nullity
    n = estimates.rows.counts(estimates.dataset_index).sum(axis=1)
    return NormalErrors(curve, noise, form.sd, n, np.where(n > rank, n - rank, np.nan))


def _slopes(estimates: Estimates, expr: Expr, coordinate: Mask) -> Array:
    """An expression's slope in one coordinate, on each row that the first member uses."""
    rows, first = estimates.rows, estimates.dataset_index[:1]
    if estimates.likelihood.blocks is None:
        slopes = estimates.likelihood.jacobian(expr, estimates.theta[:1], rows, first)[0][:, coordinate]
    else:
        jacobian = estimates.likelihood.sparse_jacobian(expr, estimates.theta[0], rows, int(first[0]))
        slopes = jacobian[:, np.flatnonzero(coordinate)].toarray()
    return np.asarray(slopes[rows.counts(first)[0] > 0])


def f_tail(deviance: float, constraints: int, n: float, df: float) -> float:
    """The p-value of the F test whose likelihood-ratio statistic is `deviance`."""
    return float(special.betainc(df / 2, constraints / 2, np.exp(-deviance / n)))
