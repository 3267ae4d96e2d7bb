"""The von Mises family, for angles in radians."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, constant, substitute
from thetahat.engine.implicit import Integral, variable
from thetahat.engine.ops import (
    log1mexp,
    sin,
    sqrt,
    times,
    where,
)
from thetahat.engine.special.stable import LOG_ROOT_2PI, log_i0e
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.traits import (
    Fisher,
    diagonal,
)
from thetahat.numerics.arrays import Array


def _log_height(angle: Expr, kappa: Expr) -> Expr:
    return -2 * kappa * sin(angle / 2) ** 2  # kappa·(cos - 1), which would cancel


class VonMises(Family):
    """Density exp(kappa·cos(y - loc)) / (2π·I₀(kappa)).

    Any real angle is valid, and an interval is an arc. Tails, quantiles and moments are those of loc ± π.
    """

    name = "von_mises"
    group = "bounded"
    linked_argument = "loc"
    period = 2 * math.pi
    arguments: ClassVar = {"loc": REAL, "kappa": POSITIVE}
    formula = "exp(kappa cos(y - loc)) / (2π I₀(kappa))"
    scipy = "vonmises(kappa, loc)"
    r = "circular::dvonmises(y, loc, kappa)"
    aliases: ClassVar = {"mu": "loc", "concentration": "kappa"}
    locations = ("loc",)

    def support_bounds(self, loc: Expr, kappa: Expr) -> tuple[Expr, Expr]:
        return loc - math.pi, loc + math.pi

    def logpdf(self, y: Expr, loc: Expr, kappa: Expr) -> Expr:
        return _log_height(y - loc, kappa) - (log_i0e(kappa) + 2 * LOG_ROOT_2PI)

    def tails(self, y: Expr, loc: Expr, kappa: Expr) -> tuple[Expr, Expr]:
        angle, left = variable(), y < loc
        outside = Integral(_log_height(angle, kappa), angle, where(left, loc - y, y - loc), constant(math.pi))
        tail = outside.log_total() - (log_i0e(kappa) + 2 * LOG_ROOT_2PI)
        return where(left, tail, log1mexp(tail)), where(left, log1mexp(tail), tail)

    def quantile_start(self, lower: Expr, upper: Expr, loc: Expr, kappa: Expr) -> Expr:
        return loc + normal_quantile(lower, upper) / sqrt(kappa + 0.5)

    def moments(self, loc: Expr, kappa: Expr) -> tuple[Expr, Expr]:
        angle = variable()
        return loc, Integral(_log_height(angle, kappa), angle, ZERO, constant(math.pi)).average(angle * angle)

    def draw(self, rng: np.random.Generator, loc: Array, kappa: Array) -> Array:
        normal = rng.standard_normal(np.shape(kappa)) / np.sqrt(kappa)  # NumPy's own wrapping would round these off
        return loc + np.where(kappa > 1e8, normal, rng.vonmises(0, np.minimum(kappa, 1e8)))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        loc = summary.given("loc", math.atan2(summary.mean(np.sin(summary.y)), summary.mean(np.cos(summary.y))))
        spread = min(summary.mean(2 * np.sin((summary.y - loc) / 2) ** 2) if np.ptp(summary.y) else 0.5, 0.99) or 0.5
        length = 1 - spread
        kappa = length * (2 - length**2) / (spread * (1 + length))  # nearly the one with this mean resultant length
        return loc + summary.choose(0, -1, 1) * math.sqrt(spread), summary.vary(kappa)

    def mustart(self, y: Array, loc: Values, kappa: Values) -> Array:
        return np.asarray(y - 2 * math.pi * np.round((y - loc) / (2 * math.pi)))

    def fisher(self, loc: Expr, kappa: Expr) -> Fisher:
        x = variable()
        (first,) = gradient(log_i0e(x), [x])
        first, second = substitute([first, *gradient(first, [x])], {x: kappa})
        return diagonal((loc, times(kappa, 1 + first)), (kappa, second))
