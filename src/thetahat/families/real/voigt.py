"""The Voigt family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr, constant
from thetahat.engine.ops import log, log1p, where
from thetahat.engine.special.voigt import voigt_real, voigt_tail
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.real.cauchy import Cauchy
from thetahat.families.real.normal import normal_quantile
from thetahat.families.summary import SampleSummary, Values, clip
from thetahat.families.traits import UnconstrainedForm
from thetahat.numerics.arrays import Array


class Voigt(Family):
    """The sum of a normal value of sd sigma and a Cauchy value of half width gamma, about loc."""

    name = "voigt"
    group = "real"
    reliable = False
    arguments: ClassVar = {"loc": REAL, "sigma": POSITIVE, "gamma": POSITIVE}
    formula = "Re w((y - loc + i gamma)/(sigma √2)) / (sigma √(2π)), with Faddeeva's w"
    scipy = "special.voigt_profile(y - loc, sigma, gamma)"
    r = "RcppFaddeeva::Voigt(y, loc, sigma, gamma)"
    aliases: ClassVar = {"mu": "loc"}
    linked_argument = "loc"
    locations = ("loc",)
    dimensions: ClassVar = {"loc": 1, "sigma": 1, "gamma": 1}
    has_costly_tails = True
    is_line_shape = True
    cost = 3.0

    def limit(self, loc: Expr, sigma: Expr, gamma: Expr) -> tuple[str, Sequence[Expr]] | None:
        if (sigma is ZERO) == (gamma is ZERO):
            return None
        return ("normal", (loc, sigma)) if gamma is ZERO else ("cauchy", (loc, gamma))

    def logpdf(self, y: Expr, loc: Expr, sigma: Expr, gamma: Expr) -> Expr:
        return log(voigt_real(0, y - loc, sigma, gamma))

    def tails(self, y: Expr, loc: Expr, sigma: Expr, gamma: Expr) -> tuple[Expr, Expr]:
        left = y < loc
        beyond = voigt_tail(where(left, loc - y, y - loc), sigma, gamma)
        return where(left, log(beyond), log1p(-beyond)), where(left, log1p(-beyond), log(beyond))

    def quantile_start(self, lower: Expr, upper: Expr, loc: Expr, sigma: Expr, gamma: Expr) -> Expr:
        return Cauchy().quantile(lower, upper, loc, gamma) + sigma * normal_quantile(lower, upper)

    def moments(self, loc: Expr, sigma: Expr, gamma: Expr) -> tuple[Expr, Expr]:
        return constant(math.nan), constant(math.nan)

    def draw(self, rng: np.random.Generator, loc: Array, sigma: Array, gamma: Array) -> Array:
        return loc + sigma * rng.standard_normal(np.shape(loc)) + gamma * rng.standard_cauchy(np.shape(loc))

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        loc = summary.given("loc", summary.locate(summary.y))
        spread = summary.spread(summary.y - loc)
        # Nine in ten values lie within 2.4 times that spread for a normal, and 6.3 times for a Cauchy.
        ratio = summary.quantiles(np.abs(summary.y - loc), 0.9)[0] / spread
        share = clip((ratio - 2.2) / 4.5, 0.1, 0.8)
        return loc, summary.vary(spread * math.sqrt(1 - share) / 0.8), summary.vary(spread * share)

    def unconstrained_form(self, loc: Expr, sigma: Expr, gamma: Expr) -> UnconstrainedForm:
        return UnconstrainedForm(loc, sigma + gamma, -math.inf, math.inf)

    def tail_index(self, loc: Expr, sigma: Expr, gamma: Expr) -> Expr:
        return ONE
