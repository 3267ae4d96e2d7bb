"""Ordered categories: the cumulative link model (McCullagh 1980)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE, Expr, Primitive
from thetahat.engine.ops import exp, expit, log, log1mexp, log_expit, log_ndtr, ndtr, where
from thetahat.families.base import REAL, Argument, Sample
from thetahat.families.vector import Categorical, choose
from thetahat.numerics.arrays import Array


class CumulativeLink(NamedTuple):
    """A distribution that is symmetric about 0."""

    cdf: Primitive
    quantile: Callable[[Array], Array]
    #: (low, high, eta): log P(low < eta + Z <= high), for finite limits.
    log_between: Callable[[Expr, Expr, Expr], Expr]


def _logistic_between(low: Expr, high: Expr, eta: Expr) -> Expr:
    return log_expit(high - eta) + log_expit(eta - low) + log1mexp(low - high)


def _normal_between(low: Expr, high: Expr, eta: Expr) -> Expr:
    mirrored = low + high > 2 * eta  # the difference is taken in the tail where both terms are small
    larger = log_ndtr(where(mirrored, eta - low, high - eta))
    smaller = log_ndtr(where(mirrored, eta - high, low - eta))
    return larger + log1mexp(smaller - larger)


LINKS = {
    "ordered_logit": CumulativeLink(expit, special.logit, _logistic_between),
    "ordered_probit": CumulativeLink(ndtr, special.ndtri, _normal_between),
}


class Ordinal(Categorical):
    """A label, as its position k = 0, 1, … among the levels, with P(Y <= k) = F(cuts[k] - eta)."""

    def __init__(self, name: str, eta: Expr, cuts: Sequence[Expr]) -> None:
        self.name = name
        self.eta = eta
        self.cuts = tuple(cuts)
        self._link = LINKS[name]
        first, last = self._link.cdf(cuts[0] - eta), self._link.cdf(eta - cuts[-1])
        middle = [exp(self._link.log_between(low, high, eta)) for low, high in pairwise(cuts)]
        super().__init__((first, *middle, last), ONE)

    def arguments(self) -> list[Argument]:
        cuts = [Argument(cut, REAL, f"{self.name}'s cut") for cut in self.cuts]
        return [Argument(self.eta, REAL, f"{self.name}'s eta"), *cuts]

    def map(self, change: Callable[[Expr], Expr]) -> Ordinal:
        return Ordinal(self.name, change(self.eta), [change(cut) for cut in self.cuts])

    def logpdf_inside(self, y: Expr) -> Expr:
        # Each row picks its own cuts, so the link is evaluated as often for many levels as for three.
        cuts = self.cuts
        is_first = y < 1
        at_an_end = log(self._link.cdf(where(is_first, cuts[0] - self.eta, self.eta - cuts[-1])))
        if len(cuts) == 1:
            return at_an_end
        low, high = choose(cuts[:-1], y - 1), choose(cuts[1:], y - 1)
        return where(is_first + (y >= len(cuts)), at_an_end, self._link.log_between(low, high, self.eta))

    def _shares_below(self, sample: Sample, rng: np.random.Generator | None) -> Array:
        """The share of the rows before each level, and 1. Every level gets some, so the shares rise."""
        counts = np.bincount(sample.values.astype(np.intp), sample.weights, len(self.weights)) + 0.5
        if rng is not None:
            counts *= rng.lognormal(0, 0.5, len(counts))
        return np.append(0, np.cumsum(counts) / counts.sum())

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array]:
        shares = self._shares_below(sample, None)
        scores = self._link.quantile((shares[:-1] + shares[1:]) / 2)
        return self.eta, scores[sample.values.astype(np.intp)]

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        eta = sample.known(self.eta)
        centre = 0.0 if eta is None else np.average(eta, weights=sample.weights)
        values = centre + self._link.quantile(self._shares_below(sample, rng)[1:-1])
        found = [(cut, float(x)) for cut, x in zip(self.cuts, values, strict=True) if sample.known(cut) is None]
        return found if eta is not None else [(self.eta, 0.0), *found]

    def compound(self, *prior: Expr) -> None:
        return None
