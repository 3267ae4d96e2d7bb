"""Credible intervals and probabilities: from the closed form where the target has one, else from the draws."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.errors import ModelError, suggestion
from thetahat.inference.intervals import SIDES, Interval
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.options import check_level

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

METHODS = ("central", "shortest")
#: How many draws an exact posterior makes for a probability that has no closed form, and how many numbers at most.
_FRESH, _MOST_NUMBERS = 400_000, 4_000_000


def values_of(likelihood: LogLikelihood, expr: Expr, theta: Array) -> Array:
    """An expression in the user's parameters, at each row of `theta`."""
    return np.asarray(likelihood.evaluate([likelihood.transform.rewrite(expr)], theta)[0, :, 0])


def credible_interval(post: Posterior, target: str, level: float, method: str, side: str) -> Interval:
    """Its estimate is the posterior mean. `side="lower"` gives a lower limit, with the upper end open."""
    check_level(level)
    for value, choices, option in ((method, METHODS, "method"), (side, SIDES, "side")):
        if value not in choices:
            raise ModelError(f"A credible interval has no {option} {value!r}.{suggestion(str(value), choices)}")
    known = isinstance(target, str) and target in post.draws
    marginal = post.exact.marginal(post.target(target)) if post.exact else None
    shares = np.linspace(0, 1, 2001) if method == "shortest" else np.array([0.5])
    below = (1 - level) * {"both": shares, "lower": np.ones(1), "upper": np.zeros(1)}[side]
    probabilities = np.clip([below, below + level], 0, 1)
    with np.errstate(all="ignore"):
        if marginal:
            mean, ends = marginal.moments()[0].item(), marginal.quantile(probabilities)
        else:
            values = post.draws[target] if known else values_of(post.likelihood, post.target(target), post.theta)
            finite = bool(np.isfinite(values).all())
            mean, ends = values.mean(), np.quantile(values, probabilities, method="linear" if finite else "nearest")
        low, high = ends[:, np.nan_to_num(ends[1] - ends[0], nan=np.inf).argmin()].tolist()
    findings = tuple(finding for finding in post.findings if finding.grave or target in finding.names)
    low, high = -math.inf if side == "upper" else low, math.inf if side == "lower" else high
    return Interval(
        target, float(mean), low, high, level, f"{method} credible", findings, frame=post.dataset.table.kind
    )


def probability(post: Posterior, statement: str) -> float:
    """The posterior mean of an expression that is 0 or 1."""
    expr, theta = post.target(statement), post.theta
    if post.exact:
        gap = expr.args[1] - expr.args[0] if expr.op in (ops.less, ops.less_equal) else None
        if gap is not None and (marginal := post.exact.marginal(gap)):
            return float(marginal.tail(0.0, upper=True).item())
        count = max(len(theta), min(_FRESH, _MOST_NUMBERS // theta.shape[1]))
        theta = post.exact.draw(count, np.random.default_rng(post.seed))
    if np.isnan(theta).all():
        return math.nan
    values = values_of(post.likelihood, expr, theta)
    if not np.isin(values, (0, 1)).all():
        raise ModelError(f'prob takes a comparison, such as "{statement} > 0", and {statement} is not one.')
    return float(values.mean())
