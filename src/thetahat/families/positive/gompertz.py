"""The Gompertz family."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.engine.ops import (
    where,
)
from thetahat.engine.special.stable import (
    expm1_over,
    ln,
    log1p_over,
)
from thetahat.families.base import NON_NEGATIVE, POSITIVE, REAL
from thetahat.families.family import Family
from thetahat.families.summary import SampleSummary, Values, positive
from thetahat.families.traits import (
    ProbabilityPaper,
    StandardLaw,
)
from thetahat.numerics.arrays import Array


class Gompertz(Family):
    """Hazard rate·exp(shape·y) for y >= 0.

    With shape < 0 the hazard dies away, and a share exp(rate/shape) never fails. That share is a mass at +inf: it
    counts for a right-censored row and in a truncation with no upper limit, and it makes the mean infinite.
    """

    name = "gompertz"
    group = "positive"
    linked_argument = "rate"
    support = NON_NEGATIVE
    arguments: ClassVar = {"shape": REAL, "rate": POSITIVE}
    formula = "rate exp(shape y - rate (exp(shape y) - 1)/shape)"
    scipy = "gompertz(rate/shape, scale=1/shape)"
    r = "flexsurv::dgompertz(y, shape, rate)"
    dimensions: ClassVar = {"shape": -1, "rate": -1}
    hazard_factor = "rate"
    paper = ProbabilityPaper(StandardLaw.SMALLEST_EXTREME_VALUE, logarithmic=True)

    def logpdf(self, y: Expr, shape: Expr, rate: Expr) -> Expr:
        return ln(rate) + shape * y - rate * expm1_over(y, shape)

    def logsf(self, y: Expr, shape: Expr, rate: Expr) -> Expr:
        return -rate * expm1_over(y, shape)

    def quantile(self, lower: Expr, upper: Expr, shape: Expr, rate: Expr) -> Expr:
        return where(shape * upper >= rate, math.inf, log1p_over(-upper / rate, shape))

    def log_mass_at_infinity(self, shape: Expr, rate: Expr) -> Expr:
        return where(shape < 0, rate / shape, -math.inf)

    def start(self, summary: SampleSummary) -> Sequence[Values]:
        # The best rate for a shape has a closed form, so the best of a few shapes is cheap to find.
        y, best = np.abs(summary.y), 4 / summary.size(summary.y.max())
        for step in (2, 1.1):
            shapes = best * step ** np.arange(-5.0, 6)
            exposures = [summary.mean(summary.given("rate", 1.0) * y * special.exprel(shape * y)) for shape in shapes]
            logliks = shapes * summary.mean(y) - (exposures if "rate" in summary.known else np.log(exposures))
            best = shapes[np.argmax(logliks)]
        shape = summary.given("shape", best * summary.choose(1, -0.5, 2))
        return shape, 1 / summary.size(y * special.exprel(shape * y))

    def mustart(self, y: Array, shape: Values, rate: Values) -> Array:
        return np.asarray(1 / (positive(y) * special.exprel(shape * y)))
