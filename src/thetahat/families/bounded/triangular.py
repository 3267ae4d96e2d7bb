"""The triangular family."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    log,
    log1p,
    minimum,
    sqrt,
    where,
)
from thetahat.families.base import NON_NEGATIVE, POSITIVE, REAL, Domain
from thetahat.families.bounded.triangular_maximum import triangular_maximum
from thetahat.families.bounded.uniform import enclose
from thetahat.families.family import Family
from thetahat.families.profiles import Points, SortedSample
from thetahat.families.summary import SampleSummary, Values, clip


def _log_tail(gone: Expr, left: Expr, rise: Expr, fall: Expr) -> Expr:
    """The tail at a distance `gone` from one end and `left` from the other, where the mode is `rise` from the first."""
    width, rest = rise + fall, left / fall * (left / (rise + fall))
    past = where(rest < 0.5, log1p(-rest), log((rise + (gone - rise) * (1 + left / fall)) / width))
    return where(gone <= rise, log(gone / rise) + log(gone / width), past)


class Triangular(Family):
    """A density that rises in a straight line from low to the mode, and falls in one to high."""

    name = "triangular"
    group = "bounded"
    reliable = False
    arguments: ClassVar = {"low": REAL, "mode": REAL, "high": REAL}
    formula = "2 min((y - low)/(mode - low), (high - y)/(high - mode)) / (high - low)"
    scipy = "triang((mode - low)/(high - low), low, high - low)"
    r = "extraDistr::dtriang(y, low, high, mode)"
    aliases: ClassVar = {"min": "low", "max": "high", "lower": "low", "upper": "high", "peak": "mode"}
    kink = "mode"
    locations = ("low", "mode", "high")
    dimensions: ClassVar = {"low": 1, "mode": 1, "high": 1}

    def special_case(self, low: Expr, mode: Expr, high: Expr) -> Family:
        return _FALLING if mode is low else _RISING if mode is high else self

    def support_bounds(self, low: Expr, mode: Expr, high: Expr) -> tuple[Expr, Expr]:
        return low, high

    def implied(self, low: Expr, mode: Expr, high: Expr) -> Mapping[str, tuple[Expr, Domain]]:
        width = {"width (high - low)": (high - low, POSITIVE)}
        if mode is low or mode is high:
            return width
        return width | {"mode - low": (mode - low, NON_NEGATIVE), "high - mode": (high - mode, NON_NEGATIVE)}

    def logpdf(self, y: Expr, low: Expr, mode: Expr, high: Expr) -> Expr:
        return log(minimum((y - low) / (mode - low), (high - y) / (high - mode))) + (math.log(2) - log(high - low))

    def tails(self, y: Expr, low: Expr, mode: Expr, high: Expr) -> tuple[Expr, Expr]:
        rise, fall = mode - low, high - mode
        return _log_tail(y - low, high - y, rise, fall), _log_tail(high - y, y - low, fall, rise)

    def quantile(self, lower: Expr, upper: Expr, low: Expr, mode: Expr, high: Expr) -> Expr:
        width = high - low
        rise, fall = (mode - low) / width, (high - mode) / width
        return where(
            lower < log(rise), low + width * sqrt(rise) * exp(lower / 2), high - width * sqrt(fall) * exp(upper / 2)
        )

    def moments(self, low: Expr, mode: Expr, high: Expr) -> tuple[Expr, Expr]:
        return (low + mode + high) / 3, ((high - low) ** 2 + (mode - low) ** 2 + (high - mode) ** 2) / 36

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        low, high = enclose(summary)
        margin = np.ptp(summary.y) / math.sqrt(4 * len(summary.y))  # the density vanishes at the ends
        mode = summary.given("mode", summary.median(summary.y))
        low = summary.given("low", min(np.min(low), np.min(mode)) - margin)
        high = summary.given("high", max(np.max(high), np.max(mode)) + margin)
        start, width = np.max(low), np.min(high) - np.max(low)
        place = clip((summary.mean(3 * summary.y - low - high) - start) / width, 0.05, 0.95)
        return low, start + width * summary.choose(place, 0.01, 0.99), high

    def maxima(self, sample: SortedSample) -> Points:
        return [triangular_maximum(sample)]


class _Falling(Triangular):
    """The mode is the lower end, which is then the likeliest value and not an impossible one."""

    support = Domain(closed_low=True)

    def logpdf(self, y: Expr, low: Expr, mode: Expr, high: Expr) -> Expr:
        return log(2 * (high - y) / (high - low)) - log(high - low)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        low, _, high = super().start(summary)
        return low, low, high


class _Rising(Triangular):
    """The mode is the upper end."""

    support = Domain(closed_high=True)

    def logpdf(self, y: Expr, low: Expr, mode: Expr, high: Expr) -> Expr:
        return log(2 * (y - low) / (high - low)) - log(high - low)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        low, _, high = super().start(summary)
        return low, high, high


_FALLING, _RISING = _Falling(), _Rising()
