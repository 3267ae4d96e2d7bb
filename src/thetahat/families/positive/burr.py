"""The Burr type XII family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    expm1,
    lgamma,
    log,
    log_expit,
    where,
)
from thetahat.engine.special.stable import (
    lgamma_remainder,
    ln,
    log1mexp_exp,
    log_gamma_ratio,
    softplus,
)
from thetahat.families.base import POSITIVE
from thetahat.families.family import Family
from thetahat.families.real.gumbel import log_hazard
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.numerics.arrays import Array


def burr_moments(c: Expr, k: Expr, scale: Expr) -> tuple[Expr, Expr]:
    """The mean and the variance, from E[Yʳ] = scaleʳ·Γ(1 + r/c)·Γ(k - r/c)/Γ(k)."""
    step = 1 / c
    once, twice = log_gamma_ratio(k, -step), log_gamma_ratio(k, -2 * step)
    mean = scale * exp(lgamma(1 + step) + once - step * ln(k))
    excess = step * step * (4 * lgamma_remainder(-2 * step) - 2 * lgamma_remainder(-step)) + twice - 2 * once
    return where(c * k > 1, mean, math.inf), where(c * k > 2, mean * mean * expm1(excess), math.inf)


class Burr(Family):
    """P(Y > y) = (1 + (y/scale)^c)^-k for y > 0. It tends to a Weibull as k grows, and to a Pareto as c does."""

    name = "burr"
    group = "positive"
    linked_argument = "scale"
    support = POSITIVE
    reliable = False
    arguments: ClassVar = {"c": POSITIVE, "k": POSITIVE, "scale": POSITIVE}
    formula = "(c k/y) t / (1 + t)^(k + 1), t = (y/scale)^c"
    scipy = "burr12(c, k, scale=scale)"
    r = "actuar::dburr(y, k, c, scale = scale)"
    dimensions: ClassVar = {"scale": 1}

    def logpdf(self, y: Expr, c: Expr, k: Expr, scale: Expr) -> Expr:
        z = c * (log(y) - ln(scale))
        return log_expit(z) - k * softplus(z) + (ln(c) + ln(k)) - log(y)

    def tails(self, y: Expr, c: Expr, k: Expr, scale: Expr) -> tuple[Expr, Expr]:
        z = c * (log(y) - ln(scale))
        return log1mexp_exp(ln(k) + where(z < -30, z - exp(z) / 2, log(softplus(z)))), -k * softplus(z)

    def quantile(self, lower: Expr, upper: Expr, c: Expr, k: Expr, scale: Expr) -> Expr:
        return scale * exp((log1mexp_exp(log_hazard(upper, lower) - ln(k)) - upper / k) / c)

    def moments(self, c: Expr, k: Expr, scale: Expr) -> tuple[Expr, Expr]:
        return burr_moments(c, k, scale)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        # c·log(Y/scale) has cumulants ψ⁽ʲ⁾(1) ± ψ⁽ʲ⁾(k), so its skewness gives k.
        logs = summary.logs() - np.log(summary.given("scale", 1.0))
        candidates = np.array([1, 0.2, 0.5, 2, 4, 10])
        variances = special.zeta(2) + special.zeta(2, candidates)
        skews = 2 * (special.zeta(3, candidates) - special.zeta(3)) / variances**1.5
        k = summary.median(
            summary.given("k", summary.vary(candidates[np.argmin(np.abs(skews - summary.skewness(logs)))], 1.2))
        )
        c = summary.given("c", np.sqrt(special.zeta(2) + special.zeta(2, k)) / summary.log_sd(logs))
        if "scale" in summary.known:
            return c, 1 / summary.mean(np.logaddexp(0, c * logs)), summary.known["scale"]
        return c, k, np.exp(summary.mean(summary.logs() - (special.digamma(1) - special.digamma(k)) / c))

    def mustart(self, y: Array, c: Values, k: Values, scale: Values) -> Array:
        return np.asarray(positive(y) * np.exp((special.digamma(k) - special.digamma(1)) / c))
