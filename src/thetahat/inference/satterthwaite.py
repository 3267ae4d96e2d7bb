"""Student's t and F for the fixed effects of a REML fit, on Satterthwaite's degrees of freedom.

The method is that of Fai and Cornelius (1996), as Kuznetsova, Brockhoff and Christensen (2017) set it out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr
from thetahat.estimate.optimum import Optimum
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.curvature import DenseCurvature


class WaldF(NamedTuple):
    """Wald's χ² over its degrees of freedom, and its tail probability in the F distribution."""

    statistic: float
    df: int
    denominator_df: float
    pvalue: float


def of_fixed_effects(likelihood: LogLikelihood, exprs: Sequence[Expr]) -> Mask:
    """Which expressions in the user's parameters depend on the fixed effects of a restricted likelihood alone."""
    transform = likelihood.transform
    others = likelihood.free & ~likelihood.fixed_effects
    used = (transform.positions(names_in(expr)) for expr in exprs)
    return np.array([likelihood.fixed_effects[at].any() and not others[at].any() for at in used], dtype=bool)


@np.errstate(all="ignore")
def degrees_of_freedom(optimum: Optimum, gradients: Array) -> Array:
    """2·v²/Var(v) for the estimated variance v of each quantity, given its gradient in the coordinates.

    They are infinite unless the fit is by REML and the quantity depends on its fixed effects alone.
    """
    fixed = optimum.likelihood.fixed_effects
    if not fixed.any() or fixed.all():
        return np.full(len(gradients), math.inf)
    own = gradients[:, fixed]
    variances = (own @ optimum.covariance[np.ix_(fixed, fixed)] * own).sum(axis=1)
    changes = optimum.likelihood.fixed_covariance_slopes(optimum.theta)
    relative = np.array([(own @ change * own).sum(axis=1) for change in changes]).T / variances[:, None]
    spread = (relative @ optimum.covariance[np.ix_(~fixed, ~fixed)] * relative).sum(axis=1)
    suits = (spread > 0) & ~gradients[:, optimum.free & ~fixed].any(axis=1)
    return np.where(suits, 2 / spread, math.inf)


def t_deviates(df: float, z: Array) -> Array:
    """The values of Student's t that have the tail probabilities of these normal deviates."""
    return np.where(np.isinf(z), z, -np.sign(z) * special.stdtrit(df, special.ndtr(-np.abs(z))))


def t_roots(df: float, z: Array) -> Array:
    """The signed roots of the restricted likelihood's deviance at those values of t. They are exact in one stratum."""
    return z if math.isinf(df) else np.sign(z) * np.sqrt(df * np.log1p(t_deviates(df, z) ** 2 / df))


def pooled_df(dfs: Array) -> float:
    """The denominator df of the F that has the mean of these independent t², or the least df if they have no mean."""
    if dfs.min() <= 2:
        return float(dfs.min())
    excess = np.mean(1 / (dfs - 2))
    return float(2 + 1 / excess) if excess else math.inf


def wald_f(optimum: Optimum, gradients: Array, values: Array) -> WaldF:
    """The test that some quantities are all 0, from their estimates and their gradients in the coordinates."""
    covariance = gradients @ optimum.covariance @ gradients.T
    df = len(values) - int(DenseCurvature(covariance).nullity)
    if not df or optimum.undetermined(gradients).any():
        return WaldF(math.nan, max(df, 1), math.nan, math.nan)
    statistic = float(values @ DenseCurvature(covariance).solve(values)) / df
    uncorrelated = eigh(covariance)[1][:, -df:].T @ gradients
    denominator_df = pooled_df(degrees_of_freedom(optimum, uncorrelated))
    if math.isinf(denominator_df):
        return WaldF(statistic, df, denominator_df, float(special.chdtrc(df, df * statistic)))
    return WaldF(statistic, df, denominator_df, float(special.fdtrc(df, denominator_df, statistic)))
