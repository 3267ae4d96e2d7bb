"""The lognormal family."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    exp,
    expm1,
    log,
    log1p,
    log_ndtr,
    sqrt,
)
from thetahat.engine.special.stable import LOG_ROOT_2PI, ln
from thetahat.families.base import POSITIVE, REAL
from thetahat.families.family import Family, Spelling
from thetahat.families.real.normal import STUDENT_T, Normal, normal_quantile
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    LOG,
    AlternativeFamilies,
    Fisher,
    LocationScale,
    Standardised,
    StandardLaw,
)
from thetahat.numerics.arrays import Array


class Lognormal(Family):
    """log y is normal(meanlog, sdlog)."""

    name = "lognormal"
    group = "positive"
    linked_argument = "meanlog"
    support = POSITIVE
    arguments: ClassVar = {"meanlog": REAL, "sdlog": POSITIVE}
    formula = "exp(-z²/2) / (y sdlog √(2π)), z = (log y - meanlog)/sdlog"
    scipy = "lognorm(sdlog, scale=exp(meanlog))"
    r = "dlnorm(y, meanlog, sdlog)"
    aliases: ClassVar = {"mu": "meanlog", "sigma": "sdlog"}
    spellings = (
        Spelling({"median": POSITIVE, "sdlog": POSITIVE}, lambda m, s: (ln(m), s), lambda m, s: (exp(m), s)),
        Spelling(
            {"mean": POSITIVE, "sd": POSITIVE},
            lambda mean, sd: (ln(mean) - log1p((sd / mean) ** 2) / 2, sqrt(log1p((sd / mean) ** 2))),
            lambda m, s: (exp(m + s * s / 2), exp(m + s * s / 2) * sqrt(expm1(s * s))),
        ),
    )
    dimensions: ClassVar = {"median": 1, "mean": 1, "sd": 1}
    vanishing_scale = "sdlog"
    alternatives = AlternativeFamilies(
        dict.fromkeys(("skew", "tails"), "burr([c], [k], exp({0}))"), robust_for_log=STUDENT_T
    )
    common_forms = ("shifted", "mixture")

    def logpdf(self, y: Expr, meanlog: Expr, sdlog: Expr) -> Expr:
        z = (log(y) - meanlog) * (1 / sdlog)
        return -0.5 * (z * z) - (ln(sdlog) + LOG_ROOT_2PI) - log(y)

    def tails(self, y: Expr, meanlog: Expr, sdlog: Expr) -> tuple[Expr, Expr]:
        return log_ndtr((log(y) - meanlog) / sdlog), log_ndtr((meanlog - log(y)) / sdlog)

    def quantile(self, lower: Expr, upper: Expr, meanlog: Expr, sdlog: Expr) -> Expr:
        return exp(meanlog + sdlog * normal_quantile(lower, upper))

    def moments(self, meanlog: Expr, sdlog: Expr) -> tuple[Expr, Expr]:
        return exp(meanlog + sdlog * sdlog / 2), exp(2 * meanlog + sdlog * sdlog) * expm1(sdlog * sdlog)

    def draw(self, rng: np.random.Generator, meanlog: Array, sdlog: Array) -> Array:
        return rng.lognormal(meanlog, sdlog)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        logs = summary.logs()
        if "mean" in summary.known:
            sdlog = summary.vary(summary.log_sd(logs - np.log(summary.known["mean"])))
            return np.log(summary.known["mean"]) - sdlog**2 / 2, sdlog
        meanlog = summary.given("meanlog", summary.locate(logs) if summary.rng else summary.mean(logs))
        return meanlog, summary.vary(summary.size(logs - meanlog, 2) if np.ptp(logs) else 1.0)

    def mustart(self, y: Array, meanlog: Values, sdlog: Values) -> Array:
        return np.log(positive(y))

    def scaled(self, by: Expr, named: Mapping[str, Expr]) -> dict[str, Expr] | None:
        if "meanlog" in named:
            return {**named, "meanlog": named["meanlog"] + ln(by)}
        return super().scaled(by, named)

    def location_scale(self, meanlog: Expr, sdlog: Expr) -> LocationScale:
        return LocationScale(meanlog, sdlog, LOG, StandardLaw.NORMAL)

    def standardised(self, z: Expr, meanlog: Expr, sdlog: Expr) -> Standardised:
        return Standardised(exp(meanlog + sdlog * z))

    def fisher(self, meanlog: Expr, sdlog: Expr) -> Fisher:
        return Normal().fisher(meanlog, sdlog)

    def entropy(self, meanlog: Array, sdlog: Array) -> Array:
        return Normal().entropy(meanlog, sdlog) + meanlog

    def divergence(self, *args: Array) -> Array:
        return Normal().divergence(*args)
