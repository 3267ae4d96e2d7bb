"""The negative binomial family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.ops import (
    log,
    log1mexp,
    log1p,
    sqrt,
    times,
    where,
)
from thetahat.engine.special.stable import (
    lesser,
    ln,
    log1p_over,
    log1pmx,
    over,
    stirling,
)
from thetahat.engine.special.tails import beta_tails
from thetahat.families.base import NON_NEGATIVE, POSITIVE, Domain
from thetahat.families.counts.poisson import CountFamily, log_saturated, poisson_draws
from thetahat.families.family import Family, Spelling
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.families.traits import (
    AlternativeFamilies,
)
from thetahat.numerics.arrays import Array

_POISSON = 1e40  # a size past which nothing changes, and at which nothing overflows
SUCCESS = Domain(0, 1, closed_high=True)


class NegativeBinomial(CountFamily):
    """A Poisson count whose mean is gamma with shape `size`. Its variance is mean + mean²/size."""

    name = "negative_binomial"
    linked_argument = "mean"
    arguments: ClassVar = {"mean": NON_NEGATIVE, "size": POSITIVE}
    formula = "Γ(y + size) / (Γ(size) y!) p^size (1 - p)^y, p = size/(size + mean)"
    scipy = "nbinom(size, size/(size + mean))"
    r = "dnbinom(y, size, mu = mean)"
    aliases: ClassVar = {"mu": "mean", "n": "size", "r": "size", "theta": "size"}
    spellings = (
        Spelling({"p": SUCCESS, "size": POSITIVE}, lambda p, k: (k * (1 - p) / p, k), lambda m, k: (k / (k + m), k)),
        Spelling({"mean": NON_NEGATIVE, "dispersion": POSITIVE}, lambda m, d: (m, 1 / d), lambda m, k: (m, 1 / k)),
    )
    alternatives = AlternativeFamilies(
        dict.fromkeys(("spread", "zeros"), "zero_inflated(negative_binomial({0}, {1}), [p_zero])"),
        narrower="normal({0}, [spread])",
    )
    common_forms = ("zero_inflated",)

    def logpdf(self, y: Expr, mean: Expr, size: Expr) -> Expr:
        # The saddle-point form, arranged so that every term with the size in it vanishes as the size grows.
        k, some = over(1, size), where(y > 0, y, 1)
        shrink, log_gain = 1 / (1 + mean * k), log1p(some * k) - log1p(mean * k)
        successes = times(size, log1pmx((some - mean) * k * shrink, log_gain))
        failures = some * log1pmx((mean - some) / some * shrink, ln(mean) - log(some) + log_gain)
        height = stirling(size + some) - stirling(size) - log1p(some * k) / 2
        return where(y > 0, successes + failures + height + log_saturated(y), -log1p_over(mean, k))

    def tails(self, y: Expr, mean: Expr, size: Expr) -> tuple[Expr, Expr]:
        none = -log1p_over(mean, over(1, size))
        if y is ZERO:
            return none, log1mexp(none)
        above, below = beta_tails(y + 1, lesser(size, _POISSON), ln(mean) - log(lesser(size, _POISSON)))
        return where(y * mean > 0, below, where(y > 0, 0, none)), where(mean > 0, above, -math.inf)

    def quantile_start(self, lower: Expr, upper: Expr, *args: Expr) -> Expr:
        mean, size = args
        ninth = (1 / mean + 1 / size) / 9  # as for a gamma with these moments, by Wilson and Hilferty (1931)
        return mean * (1 - ninth + sqrt(ninth) * normal_quantile(lower, upper)) ** 3

    def moments(self, mean: Expr, size: Expr) -> tuple[Expr, Expr]:
        return mean, mean + mean * mean / size

    def size_biased(self, mean: Expr, size: Expr) -> tuple[Family, Sequence[Expr]]:
        return self, (mean + mean / size, size + 1)

    def draw(self, rng: np.random.Generator, mean: Array, size: Array) -> Array:
        size = np.minimum(size, _POISSON)
        return poisson_draws(rng, mean * rng.standard_gamma(size) / size)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        average = summary.mean(summary.y) or 0.5 / len(summary.y)
        if "p" in summary.known:
            odds = (1 - summary.known["p"]) / summary.known["p"]
            size = summary.vary(average / summary.size(odds))
            return size * odds, size
        mean = summary.given("mean", average)
        excess = summary.mean((summary.y - mean) ** 2 - mean) / summary.size(mean, 2) ** 2
        size = 1 / clip(excess, 0.05 / max(average, 1), 100)
        return summary.given("mean", summary.vary(average, 0.3)), summary.vary(size, 1)

    def mustart(self, y: Array, mean: Values, size: Values) -> Array:
        return y + 0.5
