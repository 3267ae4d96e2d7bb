"""Whether two likelihoods have the same rows, where the rows cannot be laid side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from thetahat.engine.graph import Expr, column
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.likelihood.base import LogLikelihood
from thetahat.tables.data import header_of, refuse_sample

#: 2⁶⁴ over the golden ratio, the multiplier of Fibonacci hashing (Knuth, volume 3, section 6.4).
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def check_same_rows(small: LogLikelihood, large: LogLikelihood) -> None:
    """Refuse unless the responses, their recording, the weights and all the small model's columns agree, row for row.

    The order of the rows does not matter.
    """
    shared = sorted(name for name in small.rows.columns if not name.startswith("#"))
    for name in shared:
        if name not in large.rows.columns:
            refuse_sample(f"A test of a smaller model that alone uses {header_of(name)}")

    def summary(likelihood: LogLikelihood) -> tuple[list[tuple[Any, bool]], int]:
        factors = sorted(likelihood.observations, key=lambda factor: factor.label)
        exprs = [*(part for factor in factors for part in factor.parts), *map(column, shared)]
        recording = [(factor.kind, factor.distribution.discrete) for factor in factors]
        return recording, int(likelihood.sum_over_rows(partial(_checksum, exprs))[0].item())

    if summary(small) != summary(large):
        raise FitError(
            "The fits are not of the same observations, so their likelihoods cannot be compared. Look for empty cells."
        )


def _checksum(exprs: Sequence[Expr], rows: Rows) -> list[Any]:
    """The weighted sum of the rows' hashes. Modulo 2⁶⁴ it is exact, so it does not depend on the partitions."""
    hashes = np.zeros(rows.size, dtype=np.uint64)
    for expr in exprs:
        values = np.broadcast_to(data_values(expr, rows), rows.size) + 0.0  # so that -0 is 0
        hashes ^= values.view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ hashes >> np.uint64(32)) * _MULTIPLIER
    return [(hashes * rows.frequencies.astype(np.uint64)).sum(keepdims=True)]
