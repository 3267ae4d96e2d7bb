"""Where each observed value stands in its own distribution: uniform on (0, 1) if the model is right."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.families.base import Distribution
from thetahat.families.derived import Derived
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index


class Ranks(NamedTuple):
    """log P(Y < y), log P(Y <= y), log P(Y >= y) and log P(Y > y), each of shape (problems, rows).

    For a censored or binned row, y is its whole interval. The first two are equal for an exact value of a density.
    """

    below: Array
    up_to: Array
    from_: Array
    above: Array


def has_ranks(distribution: Distribution) -> bool:
    """Whether values have a place in the distribution: a mixture of angles has no one turn to measure it on."""
    return distribution.period is not None or not distribution.is_circular


def on_turn(distribution: Distribution, y: Expr) -> Expr:
    """y, or for an angle its equal on the turn over which the cdf rises."""
    if isinstance(distribution, Derived) and (period := distribution.period):
        return ops.where(abs(y) < np.inf, y - period * ops.floor((y - distribution.span()[0]) / period), y)
    return y


def ranks(
    likelihood: LogLikelihood, factor: Factor, theta: Array, rows: Rows, dataset_index: Index | None = None
) -> Ranks:
    """The ranks of one factor's values."""
    return Ranks(*likelihood.evaluate(log_tails(factor), theta, rows, dataset_index))


def log_tails(factor: Factor) -> list[Expr]:
    """The four parts of `Ranks`, as expressions."""
    distribution, y = factor.distribution, factor.response
    ends = (y - 1 if distribution.discrete else y), y
    if distribution.is_semicontinuous:  # its 0 has a mass, so like a count it takes a range of ranks
        ends = ops.where(ops.equal(y, 0), -np.finfo(float).tiny, y), y
    if not factor.is_exact:
        ends = ops.where(factor.seen, ends[0], factor.ends[0]), ops.where(factor.seen, y, factor.ends[1])
    low, high = (on_turn(distribution, end) for end in ends)
    return [distribution.logcdf(low), distribution.logcdf(high), distribution.logsf(low), distribution.logsf(high)]
