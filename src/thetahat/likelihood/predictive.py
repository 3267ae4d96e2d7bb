"""`Predictive`: the distribution of new rows given the fitted data, with the parameters taken as known."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr, column
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.families.base import Distribution, Domain
from thetahat.families.member import holds
from thetahat.language.competing import response_factor
from thetahat.language.factor import Factor
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index, Mask


class Moments(NamedTuple):
    """A response's moments on each row. The two variances add up to its variance."""

    mean: Array
    #: The variance that would remain if the latents that the data bear on were known.
    noise_variance: Array
    #: The variance that not knowing those latents adds.
    latent_variance: Array


class LatentEstimate(NamedTuple):
    """A latent's mean and standard deviation given the data, with the parameters at their estimates."""

    estimate: float
    se: float


class LatentDeviates(NamedTuple):
    """A latent as a function of a standard normal: that variable's mean and variance at each level, given the data."""

    name: str
    level_of_row: Index
    levels: Index
    mean: Array
    variance: Array


class Predictive(ABC):
    """Each row is taken on its own. `which` is a response's position among the likelihood's `observations`.

    A column of a vector has its marginal distribution. Where a result is undefined it is NaN, without a warning.
    """

    @abstractmethod
    def moments(self, which: int) -> Moments:
        """The mean and the variances of a response."""

    @abstractmethod
    def quantiles(self, which: int, tail: Array) -> tuple[Array, Array]:
        """The value with each row's probability `tail` below it, and the one with as much above it."""

    @abstractmethod
    def log_density(self) -> Array:
        """Of all the responses that the rows hold: -inf if impossible, and NaN if an argument is out of range."""

    def mean(self, which: int) -> Array:
        """The mean alone."""
        return self.moments(which).mean

    def covers(self, which: int, tail: Array, value: float) -> Mask:
        """The rows whose `quantiles` have the value between them."""
        low, high = self.quantiles(which, tail)
        return (low <= value) & (value <= high)

    def category_moments(self, which: int, category: int) -> Moments:
        """The moments of the indicator that a response of labels is this category. Its mean is the probability."""
        raise FitError("This kind of model cannot predict a category. Use simulate or log_predictive.")

    def expression_moments(self, expr: Expr) -> Moments:
        """The moments of an expression that holds latents. The spread of a new group's latents counts as noise."""
        raise FitError("This kind of model cannot average an expression over its latents. Predict without `of`.")

    def is_normal(self, which: int) -> bool:
        """Whether the response is known to be normal, so that its moments give its quantiles."""
        return False

    @property
    def is_simulated(self) -> bool:
        """Whether its means come from random draws, so that they are no smooth function of the parameters."""
        return False

    def out_of_range(self, which: int) -> dict[str, Mask]:
        """An argument's name in messages -> the rows on which it is outside its range, for those that ever are."""
        return {}

    def expectations(self, exprs: Sequence[Expr], chosen: Index, rough: bool = False) -> Array | None:
        """The means, given the data, of expressions that hold latents: (expressions, chosen rows). None if unknown.

        If `rough`, the latents' first two moments suffice.
        """
        return None

    def linearised_mean(self, which: int) -> tuple[Array, Array] | None:
        """If the latents may be so uncertain that the mean is skewed: its value and its variance at their mode."""
        return None

    def one_step_ahead(self, which: int) -> Moments | None:
        """For the fitted rows of latent series: a response's moments given the earlier rows alone, if known."""
        return None

    def latent_by_row(self, name: str) -> tuple[Array, Array]:
        """The mean and the standard deviation, on each row, of a latent that is a process."""
        raise FitError(f"{name} is no Gaussian process or latent series.")

    def latent_deviates(self) -> list[LatentDeviates]:
        """For each latent that is a function of a standard normal."""
        return []

    def latents(self, limit: Array) -> dict[str, LatentEstimate]:
        """Label, such as "u[north]" -> its estimate. `limit` is theta with -inf for the log of each vanished spread.

        If `limit` is NaN there is no estimate, and the results are NaN.
        """
        return {}


#: Weights that add up to 1 may miss it by this much in rounding.
_ROUNDING = 1e-15


def in_range(domain: Domain, values: Array) -> Mask:
    """Where an argument is usable: in its domain, or on an end of it, as an estimate may be."""
    on_end = (values == domain.low) | (values == domain.high)
    remainder = (np.abs(values) < _ROUNDING) & (domain.high == 1)
    return np.asarray(holds(domain, values) | on_end | remainder, dtype=bool)


def checked_loglik(factors: Iterable[Factor]) -> Expr:
    """A new row's log-likelihood. `Factor.loglik` assumes that the data were checked and the arguments are in range."""
    total = ZERO
    for factor in (factor for factor in factors if factor.by_row):
        impossible = factor.seen * ops.equal(factor.distribution.logpdf(factor.response), -math.inf)
        loglik = ops.where(impossible, -math.inf, factor.loglik())
        for expr, domain, _ in factor.distribution.arguments():
            slack = _ROUNDING if domain.high == 1 else 0.0
            usable = (expr >= domain.low - slack) * (expr <= domain.high + slack)
            if domain.whole:
                usable *= ops.equal(expr, ops.floor(expr))
            loglik = ops.where(usable, loglik, math.nan)
        total += ops.where(factor.present, loglik, 0)
    return total


def weighted_sum(weights: Array, values: Array) -> Array:
    """The sum over the first axis. A value of weight 0 does not count, even if it is infinite or NaN."""
    return np.asarray(np.where(weights > 0, weights * values, 0.0).sum(axis=0))


def mixture_moments(weights: Array, means: Array, variances: Array | float = 0.0) -> tuple[Array, Array]:
    """The mean and the variance of a mixture whose components lie along the first axis: the law of total variance."""
    with np.errstate(all="ignore"):
        mean = weighted_sum(weights, means)
        deviations = np.where(means == mean, 0.0, means - mean)  # both may be infinite
        return mean, weighted_sum(weights, variances + deviations**2)


@dataclass(frozen=True)
class FactorPredictive(Predictive):
    """For a likelihood that factorises: a new row follows its factors, whatever the fitted data were."""

    transformed: TransformedModel
    theta: Array
    rows: Rows

    def _values(self, *exprs: Expr, tail: Array | None = None) -> Array:
        rows = self.rows if tail is None else Rows(self.rows.size, {**self.rows.columns, "#tail": tail})
        return program(exprs, self.transformed.transform.layout).values(self.theta[None], rows)[:, 0]

    def _law(self, which: int) -> Distribution:
        return response_factor(self.transformed.observations, which).distribution

    def mean(self, which: int) -> Array:
        return np.asarray(self._values(self._law(which).mean())[0])

    def moments(self, which: int) -> Moments:
        return Moments(self.mean(which), self._values(self._law(which).variance())[0], np.zeros(self.rows.size))

    def quantiles(self, which: int, tail: Array) -> tuple[Array, Array]:
        law = self._law(which)
        low, high = self._values(law.quantile(column("#tail")), law.quantile(1 - column("#tail")), tail=tail)
        return low, high

    def log_density(self) -> Array:
        return np.asarray(self._values(checked_loglik(self.transformed.observations))[0])

    def out_of_range(self, which: int) -> dict[str, Mask]:
        found: dict[str, Mask] = {}
        for expr, domain, label in self._law(which).arguments():
            outside = ~in_range(domain, self._values(expr)[0])
            if outside.any():
                found[label] = found.get(label, False) | outside
        return found
