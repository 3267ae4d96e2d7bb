"""Bands for a likelihood that factorises: Student's t, the delta method, FORM, and profiles."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr, column, column_names, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.levels import leaf_positions
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.base import Distribution
from thetahat.language.competing import response_factor
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.predict import small_sample
from thetahat.predict.delta_method import Propagated, has_edges, only_kinked, propagate, working_covariance
from thetahat.predict.form import FormQuantiles
from thetahat.predict.links import SQUASHING, fixed_ends, inner_part, move, outer_part
from thetahat.predict.row_profiles import profile_coordinates, profile_rows

SIDES = (-1, 1)
#: Profiles are costly, so they are limited: to distinct rows where errors may be infinite; to rows where they are
#: only irregular; to coordinates; and to a product of profiled rows, fitted rows and coordinates.
_MOST_ROWS = 250
_FEW_ROWS = 24
_MOST_COORDINATES = 20
_WORK = 2_000_000
#: The shares of the radius that a parameter without a standard error takes. The rest goes to noise and the others.
_SHARES = (0.5, 0.8)


class FactorBands:
    """One response on some rows. `distribution`, in the coordinates, replaces the response's own."""

    def __init__(
        self, optimum: Optimum, which: int, rows: Rows, level: float, distribution: Distribution | None = None
    ) -> None:
        self.optimum = optimum
        self.which = which
        self.rows = rows
        self.level = level
        self.factor = response_factor(optimum.likelihood.observations, which)
        self.distribution = (distribution or self.factor.distribution).marginal
        self.form = FormQuantiles(self.distribution)
        self._mean = self.distribution.mean()
        self._gaussian = self.distribution.gaussian()
        self._covariance = working_covariance(optimum)
        #: Whether the fit says nothing about its own errors, and whether some of them may be infinite.
        self._no_errors = optimum.has(Status.NOT_CONVERGED | Status.BAD_DATA) or optimum.degenerate
        self._infinite_errors = optimum.has(Status.SEPARATED | Status.UNIDENTIFIED)
        self._irregular = bool(optimum.doubtful.any()) and not self._no_errors

    def _values(self, expr: Expr, theta: Array) -> Array:
        return np.asarray(self.optimum.likelihood.evaluate([expr], theta[None], self.rows)[0, 0])

    def _propagate(self, *exprs: Expr) -> Propagated:
        return propagate(self.optimum, exprs, self.rows, self._covariance)

    @cached_property
    def _arguments(self) -> Propagated:
        return self._propagate(*self.form.inner)

    @cached_property
    def _delta(self) -> Propagated:
        """The mean, and its argument if it has a link."""
        return self._propagate(*dict.fromkeys([self._mean, inner_part(self._mean)]))

    @cached_property
    def _range(self) -> dict[int, Array]:
        """The ends of the support, or infinite where the parameters move them."""
        return dict(zip(SIDES, fixed_ends(self.distribution, self.rows), strict=True))

    @cached_property
    def _student(self) -> Array | None:
        """The exact multiplier, for normal or lognormal errors."""
        if self._gaussian is None:
            return None
        centre, sd, _ = self._gaussian
        return small_sample.exact_multiplier(self.optimum, self.which, centre, sd, self.rows, self.level)

    @cached_property
    def _df(self) -> tuple[float, float]:
        return small_sample.degrees_of_freedom(self.optimum, self.factor, self.form)

    @cached_property
    def _cutoff(self) -> float:
        """The cut-off of a profile's signed root."""
        if has_edges(self.optimum):  # the deviance at an edge is χ² on 2 degrees of freedom
            return math.sqrt(-2 * math.log1p(-self.level))
        n, spare = self._df
        multiplier = float(small_sample.student(n, spare, self.level))
        return multiplier if math.isinf(spare) else math.sqrt(n * math.log1p(multiplier**2 / n))

    @property
    def _has_too_many_doubts(self) -> bool:
        """Whether the profiles of the coordinates leave a row's errors unknown, unless it has a profile of its own."""
        return self._infinite_errors or int(self.optimum.doubtful.sum()) > _MOST_COORDINATES

    @cached_property
    def _doubtful_coordinates(self) -> Index:
        """Of many levels, only those on which some band depends."""
        likelihood, doubtful = self.optimum.likelihood, self.optimum.doubtful
        if likelihood.blocks is None:
            return np.flatnonzero(doubtful)
        rows = self.rows.take(self._profiled_rows[0]) if self._has_too_many_doubts else self.rows
        matters = likelihood.blocks.place >= 0
        for leaf in unknowns(self.form.inner):
            matters[leaf_positions(leaf, likelihood.transform.layout, rows)] = True
        return np.flatnonzero(doubtful & matters)

    def _profile_points(self, share: float) -> Array:
        """Points at which the coordinates without a standard error are as far out as a share of the cut-off allows."""
        positions = self._doubtful_coordinates[:_MOST_COORDINATES]
        if not len(positions):
            return np.empty((0, len(self.optimum.theta)))
        return profile_coordinates(self.optimum, positions, share * self._cutoff * np.array(SIDES)).theta

    @cached_property
    def _profiled_rows(self) -> tuple[Index, Index]:
        """The distinct rows whose mean is profiled, and each row's place among them, or -1."""
        wanted = np.flatnonzero(self._delta.doubtful[-1] & ~self._delta.unidentified[-1])
        place = np.full(self.rows.size, -1)
        if not len(wanted) or only_kinked(self.optimum) or needs_all_rows([self._mean]):
            return wanted[:0], place
        keys = [np.zeros(len(wanted)), *(self.rows.columns[name][wanted] for name in column_names([self._mean]))]
        _, first, same = np.unique(np.nan_to_num(keys), axis=1, return_index=True, return_inverse=True)
        affordable = _WORK // (self.optimum.likelihood.rows.size * len(self.optimum.theta))
        count = min(len(first), max(4, min(affordable, _MOST_ROWS if self._infinite_errors else _FEW_ROWS)))
        chosen = np.linspace(0, len(first) - 1, count).round().astype(np.intp)
        ranks = np.full(len(first), -1)
        ranks[chosen] = np.arange(count)
        place[wanted] = ranks[same]
        return wanted[first[chosen]], place

    @cached_property
    def _profiled(self) -> tuple[dict[int, Array], Array]:
        """Each side's end on the profiled rows, NaN on the others, and the points reached by all profiles."""
        profiled_rows, place = self._profiled_rows
        points = self._profile_points(1.0)
        if not len(profiled_rows):
            return dict.fromkeys(SIDES, np.full(self.rows.size, np.nan)), points
        rows = self.rows.take(profiled_rows)
        inner = inner_part(self._mean, (*SQUASHING, ops.exp))
        found = profile_rows(self.optimum, inner, rows, self._cutoff * np.array(SIDES))
        targets = np.where(np.isnan(found.target), np.repeat(SIDES, len(profiled_rows)) * np.inf, found.target)
        ends = np.sort([outer_part(self._mean, inner, values, rows) for values in targets.reshape(2, -1)], axis=0)
        spread = {side: np.append(values, np.nan)[place] for side, values in zip(SIDES, ends, strict=True)}
        return spread, np.concatenate([points, found.theta[:: math.ceil(len(profiled_rows) / _FEW_ROWS)]])

    @cached_property
    def _undetermined(self) -> Mask:
        """Rows about which the data are not known to say anything."""
        unprofiled = self._delta.doubtful[-1] & (self._profiled_rows[1] < 0)
        uncovered = self._has_too_many_doubts
        return np.asarray(self._delta.unidentified[-1] | (unprofiled & uncovered & (not only_kinked(self.optimum))))

    def estimate(self) -> tuple[Array, Array]:
        """The mean, and the variance of its estimate."""
        delta = self._delta
        unknown = delta.doubtful[-1] | delta.unidentified[-1] | self._no_errors | ~np.isfinite(delta.values[0])
        return delta.values[0], np.where(unknown, np.nan, np.maximum(delta.covariance[:, 0, 0], 0))

    def moments(self) -> tuple[Array, Array, Array]:
        """The mean, the variance of the noise, and that of the estimated mean."""
        mean, parameter_variance = self.estimate()
        return mean, self._values(self.distribution.variance(), self.optimum.theta), parameter_variance

    def for_mean(self) -> tuple[Array, Array]:
        """The ends of the band for the mean."""
        return self._mean_ends[-1], self._mean_ends[1]

    @cached_property
    def _mean_ends(self) -> dict[int, Array]:
        delta, span = self._delta, self._range
        inner = inner_part(self._mean)
        multiplier = small_sample.student(*self._df, self.level) if self._student is None else self._student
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
                means = self._values(self._mean, point)
                ends = {-1: np.fmin(ends[-1], means), 1: np.fmax(ends[1], means)}
            ends = {side: np.where(np.isnan(profiled[side]), ends[side], profiled[side]) for side in SIDES}
        known = np.isfinite(delta.values[0]) & (not self._no_errors)
        ends = {side: np.where(self._undetermined, side * np.inf, ends[side]) for side in SIDES}
        return {side: np.where(known, np.clip(ends[side], span[-1], span[1]), np.nan) for side in SIDES}

    def for_observation(self, seed: int) -> tuple[Array, Array]:
        """The ends of the band for one new observation."""
        if self._no_errors:
            return np.full(self.rows.size, np.nan), np.full(self.rows.size, np.nan)
        if self._student is not None and not self._irregular:
            ends = self._t_band(self._student)
        else:
            radii = small_sample.radii(self.optimum, self.which, self.form, self.level, seed)
            given = self._arguments
            ends = {s: self.form.quantile(self.rows, given.values, given.covariance, radii[s], s) for s in SIDES}
            if self._irregular:
                ends = self._widened(ends, radii)
        unidentified = self._arguments.unidentified.any(axis=0) & (
            self._undetermined | ~np.isfinite(self._delta.values[0])
        )
        for side in SIDES:
            unbounded = self._undetermined | unidentified | (self._irregular and self._mean_ends[side] == side * np.inf)
            ends[side] = np.where(
                unbounded & (self._infinite_errors or self._undetermined), self._range[side], ends[side]
            )
        return ends[-1], ends[1]

    def covers_observation(self, value: float, seed: int) -> Mask:
        """The rows whose band for one new observation holds the value."""
        low, high = self.for_observation(seed)
        return (low <= value) & (value <= high)

    def _t_band(self, multiplier: Array) -> dict[int, Array]:
        assert self._gaussian is not None
        centre = self._propagate(self._gaussian.mean)
        sd = self._values(self._gaussian.sd, self.optimum.theta)
        with np.errstate(all="ignore"):
            half = multiplier * np.hypot(sd, np.sqrt(np.maximum(centre.covariance[:, 0, 0], 0)))
            ends = {side: centre.values[0] + side * half for side in SIDES}
        response = self._gaussian.link.inverse(column("#end"))
        return {side: on_rows(response, self.rows, {"#end": end}) for side, end in ends.items()}

    def _widened(self, ends: dict[int, Array], radii: dict[int, float]) -> dict[int, Array]:
        """Each row's band, stretched to hold the one from the profile point that is worst for that row."""
        likelihood, form, rows = self.optimum.likelihood, self.form, self.rows
        # A profile far from a parabola cannot be traded against the noise, so after a grave finding both count fully.
        if self._infinite_errors:
            rounds = [(self._profiled[1], 1.0)]
        else:
            rounds = [(self._profile_points(share), math.sqrt(1 - share**2)) for share in _SHARES]
        for points, rest in rounds:
            centres = dict.fromkeys(SIDES, self._arguments.values)
            tails = {side: np.full(rows.size, -np.inf) for side in SIDES}
            for point in points:
                centre = likelihood.evaluate(form.inner, point[None], rows)[:, 0]
                for side in SIDES:
                    tail = form.log_tail(rows, centre, ends[side], side)
                    centres[side] = np.where(tail > tails[side], centre, centres[side])
                    tails[side] = np.fmax(tail, tails[side])
            for side in SIDES:
                spread, radius = self._arguments.covariance, rest * radii[side]
                ends[side] = form.quantile(rows, centres[side], spread, radius, side, ends[side])
        return ends
