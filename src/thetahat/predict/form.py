"""How far a new observation may fall, when the arguments of its distribution are themselves uncertain.

A new value is a function of independent normal scores: one for its own noise, and one for each argument. Its
quantile at the normal score r is close to the most extreme value on the sphere of radius r (the first-order
reliability method; Hasofer and Lind 1974). That is a quantile of the family, so it lies in the support.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column, is_costly, substitute
from thetahat.engine.implicit import variable, whole_root
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.families.base import Distribution
from thetahat.families.derived import Derived
from thetahat.numerics.arrays import Array
from thetahat.predict.links import inner_part, move

_POINT = "#point"
_START = "#start"
#: The most steps towards the extreme point. One is enough where the noise takes this share of the radius.
_STEPS = 3
_SETTLED = 0.97


def _count_quantile(law: Derived, side: int, has_start: bool) -> Expr:
    """The count beyond which the log probability is the column _POINT.

    Most counts' quantiles are found by search. `law.quantile` evaluates both tails at each step, and takes no start.
    """
    y, tail = variable(), column(_POINT)
    excess = law.logcdf(y) - tail if side < 0 else tail - law.logsf(y)
    lower, upper = (tail, ops.log1mexp(tail)) if side < 0 else (ops.log1mexp(tail), tail)
    start = column(_START) if has_start else law.quantile_start(lower, upper)
    return whole_root(excess + 1e-12, y, *law.span(), start)  # the margin is that of `Derived.solve`


@dataclass(frozen=True)
class _UncertainArgument:
    """An argument that depends on the parameters. Its `inner` part is taken as normal, within a range."""

    expr: Expr
    inner: Expr
    low: float
    high: float


class FormQuantiles:
    """A distribution whose uncertain arguments are given row by row. `centre` is always (arguments, rows)."""

    def __init__(self, distribution: Distribution) -> None:
        held: dict[Expr, Expr] = {}
        distribution.map(lambda expr: held.setdefault(expr, expr))
        domains = {argument.expr: argument.domain for argument in distribution.arguments()}
        self._uncertain = []
        for expr in (expr for expr in held if expr.has_parameters):
            inner = inner_part(expr)
            domain = domains.get(expr) if inner is expr else None
            low, high = (domain.low, domain.high) if domain else (-math.inf, math.inf)
            self._uncertain.append(_UncertainArgument(expr, inner, max(low, 0) if inner.op is ops.exp else low, high))
        #: The expressions whose values and covariance the methods take.
        self.inner = [argument.inner for argument in self._uncertain]
        columns = {a.expr: substitute([a.expr], {a.inner: column(f"#{i}")})[0] for i, a in enumerate(self._uncertain)}
        self._law = distribution.map(lambda expr: columns.get(expr, expr))
        point = column(_POINT)
        self._quantile = self._law.quantile(point)
        self._searched = self._law.discrete and is_costly([self._quantile])
        self._tails = {-1: self._law.logcdf(point), 1: self._law.logsf(point)}

    def _at(self, expr: Expr, rows: Rows, centre: Array, point: Array | float = 0.0) -> Array:
        added = {f"#{i}": values for i, values in enumerate(centre)}
        return on_rows(expr, rows, added | {_POINT: np.broadcast_to(point, rows.size)})

    def _moved(self, centre: Array, steps: Array) -> Array:
        moved = [move(x, step, a.low, a.high) for x, step, a in zip(centre, steps, self._uncertain, strict=True)]
        return np.array(moved).reshape(centre.shape)

    def _end(self, rows: Rows, centre: Array, radius: Array, side: int, near: Array | None = None) -> Array:
        """The quantile at the normal score side·radius, with the arguments known. A search starts from `near`."""
        law, radius = self._law, np.clip(radius, -7.5, 7.5)
        if not (self._searched and isinstance(law, Derived)):
            return self._at(self._quantile, rows, centre, special.ndtr(side * radius))
        if near is not None:
            rows = Rows(rows.size, {**rows.columns, _START: near})
        return self._at(_count_quantile(law, side, near is not None), rows, centre, special.log_ndtr(-radius))

    def log_tail(self, rows: Rows, centre: Array, y: Array, side: int) -> Array:
        """The log probability of a value beyond y: above it if `side` is 1, below it if -1."""
        return self._at(self._tails[side], rows, centre, y - (self._law.discrete and side < 0))

    def quantile(
        self, rows: Rows, centre: Array, covariance: Array, radius: Array | float, side: int, best: Array | None = None
    ) -> Array:
        """The most extreme value within the radius, or `best` if that is further out.

        `covariance` is (rows, arguments, arguments).
        """
        radii = np.broadcast_to(radius, rows.size)
        steps = np.zeros(centre.shape)
        active = np.arange(rows.size)
        best = self._end(rows, centre, radii, side) if best is None else best.copy()
        for _ in range(_STEPS if covariance.any() else 1):
            own, middle = rows.take(active), centre[:, active]
            with np.errstate(all="ignore"):
                slopes = self._slopes(own, middle, covariance[active], steps[:, active], best[active], side)
                direction = np.einsum("nij,jn->in", covariance[active], slopes)
                share = 1 / np.sqrt(1 + (slopes * direction).sum(axis=0))  # of the radius, that goes to the noise
                noise, step = radii[active] * share, radii[active] * share * direction
                moved = self._moved(middle, step)
                gains = self.log_tail(own, moved, best[active], side) > special.log_ndtr(-noise)
            if gains.any():
                trial = self._end(own.take(gains), moved[:, gains], noise[gains], side, best[active[gains]])
                best[active[gains]] = side * np.fmax(side * trial, side * best[active[gains]])
            # A step that overshoots, or leaves the arguments' joint range, is halved to take the next slopes.
            steps[:, active] = np.where(gains, step, (steps[:, active] + step) / 2)
            active = active[share < _SETTLED]
            if not len(active):
                break
        return best

    def _slopes(self, rows: Rows, centre: Array, covariance: Array, steps: Array, y: Array, side: int) -> Array:
        """How the normal score of the tail beyond y changes with each argument, once those have taken `steps`."""
        errors = np.sqrt(np.einsum("nii->in", covariance))
        differences = np.where(errors > 0, np.maximum(1e-4 * errors, 1e3 * np.abs(np.spacing(centre))), 0.0)

        def score(offsets: Array | float) -> Array:
            return np.asarray(special.ndtri_exp(self.log_tail(rows, self._moved(centre, steps + offsets), y, side)))

        here = score(0.0)
        slopes = np.zeros(centre.shape)
        for at in np.flatnonzero(differences.any(axis=1)):
            slopes[at] = (score(differences * (np.arange(len(centre)) == at)[:, None]) - here) / differences[at]
        return np.nan_to_num(slopes, posinf=0.0, neginf=0.0)
