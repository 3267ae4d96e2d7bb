"""Where each observed value stands in its own distribution: uniform on (0, 1) if the model is right."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.families.base import Distribution
from thetahat.families.member import Member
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
    return isinstance(distribution, Member) or not any("von_mises" in a.label for a in distribution.arguments())


def on_turn(distribution: Distribution, y: Expr) -> Expr:
    """y, or for an angle its equal on the turn over which the cdf rises."""
    if isinstance(distribution, Member) and (period := distribution.family.period):
        return ops.where(abs(y) < np.inf, y - period * ops.floor((y - distribution.span()[0]) / period), y)
    return y


def ranks(
    likelihood: LogLikelihood, law: Factor, theta: Array, rows: Rows, dataset_index: Index | None = None
) -> Ranks:
    """The ranks of one line's values."""
    family, y = law.distribution, law.response
    ends = (y - 1 if family.discrete else y), y
    if family.hurdle:  # its 0 has a mass, so like a count it takes a range of ranks
        ends = ops.where(ops.equal(y, 0), -np.finfo(float).tiny, y), y
    if law.kind != "exact":
        ends = ops.where(law.seen, ends[0], law.ends[0]), ops.where(law.seen, y, law.ends[1])
    low, high = (on_turn(family, end) for end in ends)
    tails = [family.logcdf(low), family.logcdf(high), family.logsf(low), family.logsf(high)]
    return Ranks(*likelihood.evaluate(tails, theta, rows, dataset_index))
