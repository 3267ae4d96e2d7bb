"""The Crystal Ball family."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

from thetahat.engine.graph import Expr
from thetahat.engine.ops import exp, log1mexp, log1p, log_ndtr, logaddexp, where
from thetahat.engine.special.stable import LOG_ROOT_2PI, expm1_over, greater, lesser, ln, log1p_over, ndtri_exp, over
from thetahat.families.base import POSITIVE, REAL, Domain
from thetahat.families.family import LocationScaleFamily
from thetahat.families.summary import SampleSummary, Values


def _log_masses(beta: Expr, m: Expr) -> tuple[Expr, Expr]:
    """The logs of the tail's area and of the whole, where the core has the height of a standard normal density."""
    tail = -0.5 * (beta * beta) - ln(beta) - log1p(-over(1, m)) - LOG_ROOT_2PI
    return tail, logaddexp(tail, log_ndtr(beta))


def _fall(z: Expr, beta: Expr, m: Expr) -> Expr:
    """How far the log density lies below its value at z = -beta, in the tail."""
    return log1p_over(beta * greater(-z - beta, 0), over(1, m))


class CrystalBall(LocationScaleFamily):
    """A normal core that goes over smoothly into a power law, beta scales below loc. At m = inf that is exponential."""

    name = "crystal_ball"
    reliable = False
    arguments: ClassVar = {"loc": REAL, "scale": POSITIVE, "beta": POSITIVE, "m": POSITIVE}
    formula = "∝ exp(-z²/2) for z > -beta, else ∝ (m/beta - beta - z)^-m; z = (y - loc)/scale"
    scipy = "crystalball(beta, m, loc, scale)"
    r = ""
    aliases: ClassVar = {"mu": "loc", "sigma": "scale", "alpha": "beta", "n": "m"}
    is_line_shape = True

    def implied(self, loc: Expr, scale: Expr, beta: Expr, m: Expr) -> Mapping[str, tuple[Expr, Domain]]:
        """m is declared positive, so that the solver works in its logarithm and can follow it to infinity."""
        return {"exponent m": (m, Domain(1, closed_high=True))}

    def logpdf(self, y: Expr, loc: Expr, scale: Expr, beta: Expr, m: Expr) -> Expr:
        z = (y - loc) * (1 / scale)
        height = where(z < -beta, -0.5 * (beta * beta) - _fall(z, beta, m), -0.5 * (z * z))
        return height - (ln(scale) + _log_masses(beta, m)[1] + LOG_ROOT_2PI)

    def tails(self, y: Expr, loc: Expr, scale: Expr, beta: Expr, m: Expr) -> tuple[Expr, Expr]:
        z = (y - loc) / scale
        tail, whole = _log_masses(beta, m)
        in_tail = z < -beta
        direct = where(in_tail, tail - (1 - over(1, m)) * _fall(z, beta, m), log_ndtr(-z)) - whole
        rest = log1mexp(lesser(direct, 0))
        return where(in_tail, direct, rest), where(in_tail, rest, direct)

    def quantile(self, lower: Expr, upper: Expr, loc: Expr, scale: Expr, beta: Expr, m: Expr) -> Expr:
        tail, whole = _log_masses(beta, m)
        drop, k = tail - whole - lower, over(1, m)
        z = where(drop > 0, -beta - expm1_over(drop / (1 - k), k) / beta, -ndtri_exp(lesser(upper + whole, 0)))
        return loc + scale * z

    def moments(self, loc: Expr, scale: Expr, beta: Expr, m: Expr) -> tuple[Expr, Expr]:
        """In the tail, the distance from -beta follows a Lomax distribution."""
        tail, whole = _log_masses(beta, m)
        share, k = exp(tail - whole), over(1, m)
        edge = exp(-0.5 * (beta * beta) - LOG_ROOT_2PI - whole)
        distance = 1 / (beta * (1 - 2 * k))
        mean = edge - share * (beta + distance)
        in_tail = beta * beta + 2 * distance * (beta + 1 / (beta * (1 - 3 * k)))
        square = (1 - share) - beta * edge + share * in_tail
        variance = scale * scale * (square - mean * mean)
        return where(m > 2, loc + scale * mean, -math.inf), where(m > 3, variance, math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        # The tail is on the left, so the core's place and width come from the upper part.
        loc = summary.given("loc", summary.quantiles(summary.y, summary.choose(0.6, 0.3, 0.9))[0])
        low, high = summary.quantiles(summary.y - loc, 0.05, 0.93)
        scale = summary.given("scale", high / 1.3 if high > 0 else summary.spread(summary.y - loc))
        beta = 1.5 if low > -3 * summary.median(scale) else 0.9
        is_heavy = summary.quantiles(summary.y - loc, 0.01)[0] < -15 * summary.median(scale)
        return loc, scale, summary.vary(beta, 0.5), 1 + summary.vary(1 if is_heavy else 3)
