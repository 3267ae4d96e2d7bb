"""Bands for the mean and for a new observation, on rows that are already read."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column_names
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.predict import small_sample
from thetahat.predict.delta_method import Propagated, has_edges, only_kinked, propagate, working_covariance
from thetahat.predict.form import FormQuantiles
from thetahat.predict.links import SQUASHING, fixed_ends, inner_part, move, outer_part
from thetahat.predict.row_profiles import profile_coordinates, profile_rows

SIDES = (-1, 1)
#: Without standard errors, at most this many distinct rows and coordinates are profiled, and fewer on a large table.
_MOST_ROWS, _MOST_COORDINATES, _WORK = 250, 20, 2_000_000
#: The shares of the radius that a parameter without a standard error takes. The rest goes to noise and the others.
_SHARES = (0.5, 0.8)


class FactorBands:
    """One response on some rows. `distribution`, in the coordinates, replaces the response's own."""

    def __init__(
        self, optimum: Optimum, which: int, rows: Rows, level: float, distribution: Distribution | None = None
    ) -> None:
        self.optimum, self.which, self.rows, self.level = optimum, which, rows, level
        self.law = optimum.likelihood.observations[which]
        self.distribution = (distribution or self.law.distribution).marginal
        self.forecast, self._mean = FormQuantiles(self.distribution), self.distribution.mean()
        self._covariance = working_covariance(optimum)
        #: Whether the fit says nothing about its own errors, and whether some of them may be endless.
        self._lost = optimum.has(Status.NOT_CONVERGED | Status.BAD_DATA) or optimum.degenerate
        self._grave = optimum.has(Status.SEPARATED | Status.UNIDENTIFIED)
        self._irregular = bool(optimum.doubtful.any()) and not self._lost

    def _values(self, expr: Expr, theta: Array | None = None) -> Array:
        points = self.optimum.theta[None] if theta is None else theta
        found: Array = self.optimum.likelihood.evaluate([expr], points, self.rows)[0]
        return found.ravel() if theta is None else found

    def _propagate(self, *exprs: Expr) -> Propagated:
        return propagate(self.optimum, exprs, self.rows, self._covariance)

    @cached_property
    def _arguments(self) -> Propagated:
        return self._propagate(*self.forecast.inner)

    @cached_property
    def _delta(self) -> Propagated:
        """The mean, and its argument if it has a link."""
        return self._propagate(*dict.fromkeys([self._mean, inner_part(self._mean)]))

    @cached_property
    def impossible(self) -> dict[str, Mask]:
        """An argument's name -> the rows on which it is outside its range, for those that ever are."""
        return self.forecast.impossible(self.rows, self._arguments.values)

    @cached_property
    def _range(self) -> dict[int, Array]:
        """The ends of the support, or infinite where the parameters move them."""
        return dict(zip(SIDES, fixed_ends(self.distribution, self.rows), strict=True))

    @cached_property
    def _student(self) -> Array | None:
        """The exact multiplier, for normal or lognormal errors."""
        law = self.distribution
        if not isinstance(law, Member) or law.name not in ("normal", "lognormal"):
            return None
        return small_sample.exact_multiplier(self.optimum, self.which, law.args[0], law.args[1], self.rows, self.level)

    @cached_property
    def _freedom(self) -> tuple[float, float]:
        return small_sample.degrees_of_freedom(self.optimum, self.law, self.forecast)

    @cached_property
    def _root(self) -> float:
        """The cut-off of a profile's signed root."""
        if has_edges(self.optimum):  # the deviance at an edge is χ² on 2 degrees of freedom
            return math.sqrt(-2 * math.log1p(-self.level))
        n, spare = self._freedom
        multiplier = float(small_sample.student(n, spare, self.level))
        return multiplier if math.isinf(spare) else math.sqrt(n * math.log1p(multiplier**2 / n))

    def _likely(self, share: float) -> Array:
        """Points at which the coordinates without a standard error are as far out as a share of the cut-off allows."""
        positions = np.flatnonzero(self.optimum.doubtful)[:_MOST_COORDINATES]
        return profile_coordinates(self.optimum, positions, share * self._root * np.array(SIDES)).theta

    @cached_property
    def _anchors(self) -> tuple[Index, Index]:
        """The distinct rows whose mean is profiled, and each row's place among them, or -1."""
        wanted = np.flatnonzero(self._delta.doubtful[-1] & ~self._delta.unidentified[-1])
        place = np.full(self.rows.size, -1)
        if not len(wanted) or only_kinked(self.optimum) or needs_all_rows([self._mean]):
            return wanted[:0], place
        keys = [np.zeros(len(wanted)), *(self.rows.columns[name][wanted] for name in column_names([self._mean]))]
        _, first, same = np.unique(np.nan_to_num(keys), axis=1, return_index=True, return_inverse=True)
        affordable = _WORK // (self.optimum.likelihood.rows.size * len(self.optimum.theta))
        count = min(len(first), max(4, min(affordable, _MOST_ROWS if self._grave else 24)))
        chosen, ranks = np.linspace(0, len(first) - 1, count).round().astype(np.intp), np.full(len(first), -1)
        ranks[chosen] = np.arange(count)
        place[wanted] = ranks[same]
        return wanted[first[chosen]], place

    @cached_property
    def _profiled(self) -> tuple[dict[int, Array], Array]:
        """Each side's end for the anchors, NaN for other rows, and the points reached by all profiles."""
        (anchors, place), points = self._anchors, self._likely(1.0)
        if not len(anchors):
            return dict.fromkeys(SIDES, np.full(self.rows.size, np.nan)), points
        rows, inner = self.rows.take(anchors), inner_part(self._mean, (*SQUASHING, ops.exp))
        found = profile_rows(self.optimum, inner, rows, self._root * np.array(SIDES))
        targets = np.where(np.isnan(found.target), np.repeat(SIDES, len(anchors)) * np.inf, found.target)
        ends = np.sort([outer_part(self._mean, inner, values, rows) for values in targets.reshape(2, -1)], axis=0)
        spread = {side: np.append(values, np.nan)[place] for side, values in zip(SIDES, ends, strict=True)}
        return spread, np.concatenate([points, found.theta[:: -(-len(anchors) // 24)]])

    @cached_property
    def _open(self) -> Mask:
        """Rows about which the data are not known to say anything."""
        unprofiled = self._delta.doubtful[-1] & (self._anchors[1] < 0)
        uncovered = self._grave or np.count_nonzero(self.optimum.doubtful) > _MOST_COORDINATES
        return np.asarray(self._delta.unidentified[-1] | (unprofiled & uncovered & (not only_kinked(self.optimum))))

    def moments(self) -> dict[str, Array]:
        """The mean, the variance of the noise, and that of the estimated mean."""
        delta = self._delta
        unknown = delta.doubtful[-1] | delta.unidentified[-1] | self._lost | ~np.isfinite(delta.values[0])
        return {
            "mean": delta.values[0],
            "noise_variance": self._values(self.distribution.variance()),
            "parameter_variance": np.where(unknown, np.nan, np.maximum(delta.covariance[:, 0, 0], 0)),
        }

    def for_mean(self) -> tuple[Array, Array]:
        """The ends of the band for the mean."""
        return self._mean_ends[-1], self._mean_ends[1]

    @cached_property
    def _mean_ends(self) -> dict[int, Array]:
        delta, inner, span = self._delta, inner_part(self._mean), self._range
        multiplier = small_sample.student(*self._freedom, self.level) if self._student is None else self._student
        with np.errstate(all="ignore"):
            step = multiplier * np.sqrt(np.maximum(delta.covariance[:, -1, -1], 0))
        if inner is self._mean:
            pair = [move(delta.values[0], side * step, span[-1], span[1]) for side in SIDES]
        else:
            pair = [outer_part(self._mean, inner, delta.values[1] + side * step, self.rows) for side in SIDES]
        ends = {-1: np.minimum(*pair), 1: np.maximum(*pair)}
        if self._irregular:
            profiled, points = self._profiled
            for point in points:
                means = self._values(self._mean, point[None])[0]
                ends = {-1: np.fmin(ends[-1], means), 1: np.fmax(ends[1], means)}
            ends = {side: np.where(np.isnan(profiled[side]), ends[side], profiled[side]) for side in SIDES}
        known = np.isfinite(delta.values[0]) & (not self._lost)
        ends = {side: np.where(self._open, side * np.inf, ends[side]) for side in SIDES}
        return {side: np.where(known, np.clip(ends[side], span[-1], span[1]), np.nan) for side in SIDES}

    def for_observation(self, seed: int) -> tuple[Array, Array]:
        """The ends of the band for one new observation."""
        if self._lost:
            return np.full(self.rows.size, np.nan), np.full(self.rows.size, np.nan)
        if self._student is not None and not self._irregular:
            ends = self._t_band(self._student)
        else:
            radii, given = (
                small_sample.radii(self.optimum, self.which, self.forecast, self.level, seed),
                self._arguments,
            )
            ends = {
                s: self.forecast.form_quantile(self.rows, given.values, given.covariance, radii[s], s) for s in SIDES
            }
            if self._irregular:
                ends = self._widened(ends, radii)
        endless = self._arguments.unidentified.any(axis=0) & (self._open | ~np.isfinite(self._delta.values[0]))
        for side in SIDES:
            unbounded = self._open | endless | (self._irregular and self._mean_ends[side] == side * np.inf)
            ends[side] = np.where(unbounded & (self._grave or self._open), self._range[side], ends[side])
        return ends[-1], ends[1]

    def _t_band(self, multiplier: Array) -> dict[int, Array]:
        assert isinstance(self.distribution, Member)
        centre, sd = self._propagate(self.distribution.args[0]), self._values(self.distribution.args[1])
        with np.errstate(all="ignore"):
            half = multiplier * np.hypot(sd, np.sqrt(np.maximum(centre.covariance[:, 0, 0], 0)))
            ends = {side: centre.values[0] + side * half for side in SIDES}
            return ends if self.distribution.name == "normal" else {side: np.exp(x) for side, x in ends.items()}

    def _widened(self, ends: dict[int, Array], radii: dict[int, float]) -> dict[int, Array]:
        """Each row's band, stretched to hold the one from the likely point that is worst for that row."""
        likelihood, forecast, rows = self.optimum.likelihood, self.forecast, self.rows
        # A profile far from a parabola cannot be traded against the noise, so after a grave finding both count fully.
        rounds = (
            [(self._profiled[1], 1.0)] if self._grave else [(self._likely(s), math.sqrt(1 - s * s)) for s in _SHARES]
        )
        for points, rest in rounds:
            centres = dict.fromkeys(SIDES, self._arguments.values)
            tails = {side: np.full(rows.size, -np.inf) for side in SIDES}
            for point in points:
                centre = likelihood.evaluate(forecast.inner, point[None], rows)[:, 0]
                for side in SIDES:
                    tail = forecast.log_tail(rows, centre, ends[side], side)
                    centres[side] = np.where(tail > tails[side], centre, centres[side])
                    tails[side] = np.fmax(tail, tails[side])
            for side in SIDES:
                spread, radius = self._arguments.covariance, rest * radii[side]
                ends[side] = forecast.form_quantile(rows, centres[side], spread, radius, side, ends[side])
        return ends
