"""The Tweedie family with a power between 1 and 2."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import exp, expm1, log, log1mexp, where
from thetahat.engine.special.poisson_gamma import log_density_at_mean, poisson_gamma_tails
from thetahat.engine.special.stable import expm1mx_over, lesser, ln
from thetahat.families.base import NON_NEGATIVE, POSITIVE, Domain
from thetahat.families.family import Family
from thetahat.families.positive.gamma import gamma_quantile_start
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.families.traits import AlternativeFamilies
from thetahat.numerics.arrays import Array

#: A sum of this many gamma variables is the gamma limit, for any purpose. NumPy's Poisson generator stays accurate.
_LARGEST_COUNT = 1e12


def _precision(log_mean: Expr, dispersion: Expr, power: Expr) -> Expr:
    """The squared mean over the variance."""
    return exp((2 - power) * log_mean - ln(dispersion))


def _log_zero(mean: Expr, dispersion: Expr, power: Expr) -> Expr:
    """log P(Y = 0), which is minus the mean number of gamma variables in the sum."""
    return -_precision(ln(mean), dispersion, power) / (2 - power)


def _shape(power: Expr) -> Expr:
    """The shape of each gamma variable."""
    return (2 - power) / (power - 1)


class Tweedie(Family):
    """The sum of a Poisson number of gamma variables, with variance dispersion·mean^power (Jørgensen 1987).

    It has a mass at 0, where the sum is empty, and a density above 0.
    """

    name = "tweedie"
    group = "positive"
    linked_argument = "mean"
    support = NON_NEGATIVE
    is_semicontinuous = True
    cost = 300.0
    arguments: ClassVar = {"mean": POSITIVE, "dispersion": POSITIVE, "power": Domain(1, 2)}
    formula = "a Poisson sum of gammas, which may be 0, with variance dispersion mean^power; 1 < power < 2"
    scipy = ""
    r = "tweedie::dtweedie(y, mu=mean, phi=dispersion, power=power)"
    aliases: ClassVar = {"mu": "mean", "phi": "dispersion", "p": "power"}
    dimensions: ClassVar = {"mean": 1}
    alternatives = AlternativeFamilies(
        "zero_inflated(lognormal(log({0}), [sdlog]), [p_zero])",
        robust="zero_inflated(loglogistic([shape], {0}), [p_zero])",
    )

    def logpdf(self, y: Expr, mean: Expr, dispersion: Expr, power: Expr) -> Expr:
        # As in any exponential dispersion model, f(y; mean) = f(y; y)·exp(-deviance/(2·dispersion)).
        log_y = log(where(y > 0, y, 1))
        log_ratio = ln(mean) - log_y
        shortfall = (2 - power) * expm1mx_over(log_ratio, 2 - power) + (power - 1) * expm1mx_over(log_ratio, 1 - power)
        precision = where(y > 0, _precision(log_y, dispersion, power), 1)
        saturated = log_density_at_mean(precision / (power - 1), _shape(power)) - log_y
        return where(y > 0, saturated - precision * shortfall, _log_zero(mean, dispersion, power))

    def tails(self, y: Expr, mean: Expr, dispersion: Expr, power: Expr) -> tuple[Expr, Expr]:
        total_shape = _precision(ln(mean), dispersion, power) / (power - 1)
        lower, upper = poisson_gamma_tails(total_shape, _shape(power), log(y) - ln(mean))
        log_zero = _log_zero(mean, dispersion, power)
        return where(y <= 0, log_zero, lower), where(y <= 0, log1mexp(log_zero), upper)

    def quantile_start(self, lower: Expr, upper: Expr, mean: Expr, dispersion: Expr, power: Expr) -> Expr:
        # The values above 0 are roughly gamma, with their own mean and variance.
        above_zero = -expm1(_log_zero(mean, dispersion, power))
        shape = 1 / (above_zero * (1 + dispersion * mean ** (power - 2)) - 1)
        upper = lesser(upper - log(above_zero), 0)
        return gamma_quantile_start(log1mexp(upper), upper, shape) * mean / (above_zero * shape)

    def moments(self, mean: Expr, dispersion: Expr, power: Expr) -> tuple[Expr, Expr]:
        return mean, dispersion * mean**power

    def draw(self, rng: np.random.Generator, mean: Array, dispersion: Array, power: Array) -> Array:
        total_shape = mean ** (2 - power) / (dispersion * (power - 1))
        expected = np.fmin(total_shape * (power - 1) / (2 - power), _LARGEST_COUNT)
        count = rng.poisson(expected)
        total = rng.standard_gamma(total_shape * count / expected) * mean / total_shape
        return np.where(count > 0, np.maximum(total, np.finfo(float).tiny), 0)  # a small shape underflows to 0

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        y = np.abs(summary.y)
        mean = summary.given("mean", summary.size(y))
        ratios = y / mean
        squared_cv = summary.mean((ratios - 1) ** 2) or 1.0
        # The chance of a zero is exp(-count), and count·(2 - power)·cv² = 1.
        count = -np.log(max(summary.mean(1.0 * (y == 0)), 0.5 / len(y)))
        best = clip(2 - 1 / (count * squared_cv), 1.1, 1.9) if (y == 0).any() else 1.7
        power = summary.given("power", summary.choose(best, 1.1, 1.9))
        pearson = summary.mean((ratios - 1) ** 2 * mean ** (2 - power)) or summary.mean(mean ** (2 - power))
        return mean, summary.vary(pearson), power

    def mustart(self, y: Array, mean: Values, dispersion: Values, power: Values) -> Array:
        return np.asarray((y + mean) / 2)

    def scaled(self, by: Expr, named: Mapping[str, Expr]) -> dict[str, Expr]:
        return {**named, "mean": by * named["mean"], "dispersion": named["dispersion"] * by ** (2 - named["power"])}
