"""How a response would be recorded whatever its value: the design behind a censored, binned or rounded column.

It is read off the observed rows by the rules that simulation follows, unless the rows state it in columns of their own.
"""

from __future__ import annotations

import math
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import ZERO, Expr, column, constant
from thetahat.engine.ops import floor
from thetahat.engine.rows import Rows
from thetahat.families.derived import INF, MINUS_INF
from thetahat.language.factor import Factor
from thetahat.likelihood.recording import common_bins, has_response, inspections, later_limits, observed_intervals
from thetahat.numerics.arrays import Array, Mask

#: A row whose censoring time is unknown stands for this many, spread evenly over that time's distribution.
_STRATA = 4


class CensoringDesign(NamedTuple):
    """`edges` cut the line into stretches (low, high]. In one that is `watched`, a value is seen to the nearest of
    origin + k·step, or exactly where the step is 0. Of a value in any other, only the stretch is known.
    """

    edges: tuple[Expr, ...] = (MINUS_INF, INF)
    watched: tuple[bool, ...] = (True,)
    step: Expr = ZERO
    origin: Expr = ZERO


EXACT = CensoringDesign()


def stated_name(factor: Factor, what: str) -> str:
    """The column in which rows state a factor's "first" or "last" limit, or "edge0", "edge1", … of its bins."""
    return f"#{what} of {factor.label} {factor.event_label}"


def _window(first: Expr, last: Expr, step: Expr = ZERO, origin: Expr = ZERO) -> CensoringDesign:
    return CensoringDesign((MINUS_INF, first, last, INF), (False, True, False), step, origin)


def stated_edges(factor: Factor, rows: Rows) -> list[str]:
    """The columns in which the rows state a factor's two limits, or the edges of its bins. Empty if they do not."""
    if stated_name(factor, "last") in rows.columns:
        return [stated_name(factor, "first"), stated_name(factor, "last")]
    return list(takewhile(rows.columns.__contains__, (stated_name(factor, f"edge{k}") for k in count())))


def _stated(factor: Factor, rows: Rows) -> CensoringDesign | None:
    edges = [column(name) for name in stated_edges(factor, rows)]
    if stated_name(factor, "last") in rows.columns:
        return _window(*edges)
    return CensoringDesign((MINUS_INF, *edges, INF), (False,) * (len(edges) + 1)) if edges else None


def schemes(factor: Factor, rows: Rows) -> tuple[list[CensoringDesign], dict[str, Array]]:
    """Equally likely designs for a factor, and the columns that they read besides the rows' own."""
    observed = has_response(factor, rows)
    if factor.is_rounded:
        value, step = factor.parts
        offset = value / step - floor(value / step + 0.5) if observed else ZERO
        return [CensoringDesign(step=step, origin=step * floor(offset * 1e6 + 0.5) / 1e6)], {}
    if stated := _stated(factor, rows):
        return [stated], {}
    if factor.is_exact or factor.is_optional or not observed:
        return [EXACT], {}
    low, high, seen = observed_intervals(factor, rows)
    used = rows.counts(np.arange(rows.n_datasets)) > 0
    if seen[used].all():
        return [EXACT], {}
    if factor.is_between and (bins := common_bins(low[used], high[used], seen[used])):
        return [CensoringDesign(tuple(map(constant, bins.edges)), tuple(bins.exact.tolist()))], {}
    table = np.zeros((4, _STRATA, *seen.shape))
    for which, kept in enumerate(used):
        repeats = rows.counts(np.array([which]))[0, kept]
        repeats = np.ceil(repeats * min(1.0, 1e6 / max(repeats.sum(), 1))).astype(np.intp)
        given = (np.repeat(x[which, kept], repeats) for x in (low, high, seen))
        found = _schedules(factor.is_censored, *given)
        table[:, :, which, kept] = found[..., np.cumsum(repeats) - 1]
    table = table[:, :1] if (table == table[:, :1]).all() else table
    columns: dict[str, Array] = {}

    def as_expr(values: Array, name: str) -> Expr:
        if (values[used] == values[used][0]).all():
            return constant(values[used][0])
        columns[stated_name(factor, name)] = values if rows.n_datasets > 1 else values[0]
        return column(stated_name(factor, name))

    return [
        _window(*(as_expr(x, f"{k}.{i}") for i, x in enumerate(table[:, k]))) for k in range(table.shape[1])
    ], columns


def _schedules(censored: bool, low: Array, high: Array, seen: Mask) -> Array:
    """Each row's first and last inspection, and the spacing and origin of the others: shape (4, strata, rows)."""
    even = np.broadcast_to((np.arange(_STRATA)[:, None] + 0.5) / _STRATA, (3, _STRATA, len(low)))
    if censored:
        return np.array(np.broadcast_arrays(-math.inf, later_limits(low, ~seen, even[0]), 0.0, 0.0))
    first, last, step, own = inspections(low, high, seen, even)
    origin = np.where(step > 0, own + step / 2, 0.0)
    return np.array([np.broadcast_to(x, even.shape[1:]) for x in (first, last, step, origin)])
