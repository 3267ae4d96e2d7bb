"""Survival, hazard, cumulative incidence and probability paper by group, each beside its nonparametric estimate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr, column, column_names
from thetahat.engine.opaque import needs_all_rows
from thetahat.errors import FitError, ModelError
from thetahat.estimate.optimum import Optimum
from thetahat.families.base import Distribution
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import MINUS_INF
from thetahat.language.competing import causes_of
from thetahat.language.new_rows import covariates
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.product_limit import aalen_johansen, event_rates, number_at_risk
from thetahat.predict.views.cohorts import PREVIOUS, TIME, Cohort
from thetahat.predict.views.covariates import ResponseColumns
from thetahat.predict.views.empirical import Recorded, Steps, estimate_steps
from thetahat.predict.views.marginal import Paper, paper_of, without_entry
from thetahat.predict.views.plot_data import Series
from thetahat.predict.views.strata import Stratum, strata_of
from thetahat.tables.data import Data

_START = column("#start")
#: With late entry the curves start once each group has this many at risk. One failure among fewer ruins an estimate.
_LEAST_AT_RISK = 10
_MOST_RATES = 12


@dataclass(frozen=True)
class Followed:
    """What was recorded of one group from the time `start` on. `causes` has a row of events for each cause."""

    data: Recorded
    causes: Mask
    entry: Array | None
    start: float

    @cached_property
    def steps(self) -> Steps:
        """The Kaplan-Meier or Turnbull estimate."""
        return estimate_steps(self.data, self.entry)

    @property
    def last(self) -> float:
        """The latest time on record."""
        ends = np.concatenate([self.data.low, self.data.high])
        return float(ends.max(where=np.isfinite(ends), initial=self.start))

    def at_risk(self, times: Array) -> Array:
        """How many are at risk at each time. At the start, that includes those who enter then."""
        entry = None if self.entry is None else np.where(self.entry <= self.start, -np.inf, self.entry)
        return np.where(times < self.start, np.nan, number_at_risk(times, self.data.low, self.data.weights, entry))


@dataclass(frozen=True)
class LifetimeCurve:
    """One group's fitted curve, and the estimate from its data alone."""

    name: str
    fit: Series
    observed: Series | None
    followed: Followed | None


def may_never_fail(distribution: Distribution) -> bool:
    """Whether the formulas leave room for a share that never fails, so that the mean may be infinite."""
    return distribution.log_mass_at_infinity() is not MINUS_INF


def starting_time(times: Array, weights: Array, entry: Array) -> float:
    """The first entry after which enough are at risk, or half as many as ever are."""
    entries = np.unique(entry)
    at_risk = number_at_risk(np.nextafter(entries, np.inf), times, weights, entry)
    return float(entries[np.argmax(at_risk >= min(_LEAST_AT_RISK, at_risk.max() / 2))])


class LifetimeView(ResponseColumns):
    """One time, with all its competing causes unless `one_cause` makes the others count as censoring."""

    def __init__(
        self,
        optimum: Optimum,
        dataset: Data,
        which: int,
        seed: int,
        *,
        by: str | None = None,
        at: Mapping[str, object] | None = None,
        one_cause: bool = False,
    ) -> None:
        likelihood = optimum.likelihood
        factors = [likelihood.observations[each] for each in causes_of(likelihood.observations, which)]
        factors = [likelihood.observations[which]] if one_cause else factors
        split = [without_entry(factor, factor.own(likelihood.rows)) for factor in factors]
        self._laws = [law for law, _ in split]
        exprs = covariates(replace(each, distribution=law) for each, law in zip(factors, self._laws, strict=True))
        super().__init__(optimum, dataset, which, seed, exprs)
        self._check(exprs)
        self._keys = column_names(exprs)
        #: The event of each cause, as it was written.
        self.events = [factor.event_label for factor in factors]
        entries = [entry for _, entry in split if entry is not None]
        self._entry = np.max(entries, axis=0) if entries else None

        recorded = [Recorded.of(factor, self.rows, unround=True) for factor in factors]
        self._causes = np.array([each.seen for each in recorded])
        seen = np.asarray(self._causes.any(axis=0))
        self.data = replace(recorded[0], seen=seen, high=np.where(seen, recorded[0].low, recorded[0].high))
        ends = np.concatenate([self.data.low, self.data.high])
        self.values = ends[np.isfinite(ends)]
        self.is_positive = bool(self.values.min() >= 0)
        self.strata = strata_of(self, by, at)
        self._given = self.given(at)

    def _check(self, exprs: Sequence[Expr]) -> None:
        law = self._laws[0]
        if law.discrete or law.is_circular:
            raise FitError(f'This plot is of a continuous time, and {self.label} follows {law.name}. Plot "qq".')
        is_cut_by_row = isinstance(law, Truncated) and (law.low.by_row or law.high.by_row)
        split = law.late_entry()
        if needs_all_rows(exprs) or is_cut_by_row or (split and split[1].by_row):
            raise FitError(
                f"The distribution of {self.label} differs from row to row by more than covariates and late entry, so "
                'the data give no estimate to draw beside it. Plot "qq" or "residuals".'
            )

    @property
    def note(self) -> str:
        """What the fitted curves hold and average over."""
        split = self.strata[-1].held.keys() - self.strata[0].held.keys()
        held = [self.setting_text(key, value) for key, value in self._given.items() if key not in split]
        averaged = [key for key in self.covariates if key not in self.strata[0].held and self._varies_in_strata(key)]
        averaged += [key for key in self.new_groups if key in self.strata[0].held]
        notes = [f"The fit is at {', '.join(held)}, and the data are as they are."] if held else []
        if averaged:
            notes.append(f"The fit is averaged over {', '.join(map(self.name, averaged))}.")
        return " ".join(notes)

    def _varies_in_strata(self, key: str) -> bool:
        return any(np.ptp(self.rows.columns[key][each.among]) > 0 for each in self.strata if each.has_data)

    @cached_property
    def starts(self) -> list[float]:
        """When each stratum's curves begin. With late entry that is one time for all, if all are followed past it."""
        origin = 0.0 if self.is_positive else float(self.values.min() - 0.05 * np.ptp(self.values))
        if self._entry is None:
            return [origin] * len(self.strata)
        groups = [(self.data.low[s.among], self.data.weights[s.among], self._entry[s.among]) for s in self.strata]
        own = [max(origin, starting_time(*group)) for group in groups]
        return [max(own)] * len(own) if all(times.max() > max(own) for times, _, _ in groups) else own

    @property
    def is_conditional(self) -> bool:
        """Whether the curves are those of the rows that survive to their start."""
        return self._entry is not None and (max(self.starts) > 0 or not self.is_positive)

    def _log_survival(self, time: Expr, conditional: bool = True) -> Expr:
        total = sum((law.logsf(time) for law in self._laws), ZERO)
        return total - self._log_survival(_START, False) if conditional and self.is_conditional else total

    @cached_property
    def _groups(self) -> list[tuple[Stratum, Cohort, Followed]]:
        return [self._group(stratum, start) for stratum, start in zip(self.strata, self.starts, strict=True)]

    def _group(self, stratum: Stratum, start: float) -> tuple[Stratum, Cohort, Followed]:
        among = stratum.among & (self.data.low > start) if self.is_conditional else stratum.among
        data = Recorded(*(part[among] for part in vars(self.data).values()))
        entry = None if self._entry is None else self._entry[among]
        count = len(data.low)
        columns = {key: values[among] for key, values in self.rows.columns.items()}
        columns |= {key: np.full(count, value) for key, value in stratum.held.items()}
        if not self.join(columns).all():
            raise ModelError("With the values in at, some rows have a combination of labels that no fitted row has.")
        columns = {key: columns[key] for key in self._keys} | {_START.name: np.full(count, start)}
        survival = ops.exp(self._log_survival(TIME))
        cohort = Cohort.of(self.optimum, columns, data.weights, self.seed)
        cohort = cohort.thinned(survival, max(start, float(np.median(self.values))))
        if entry is not None:
            cohort = cohort.before_entry(survival, np.maximum(entry, start), data.weights)
        return stratum, cohort, Followed(data, self._causes[:, among], entry, start)

    def _grid(self, start: float) -> Array:
        """Even steps, and more where the events are."""
        dense = np.quantile(self.values, np.linspace(0, 1, 41))
        return np.unique(np.append(np.linspace(start, self.values.max(), 70), dense[dense > start]))

    def _require_exact(self, kind: str) -> None:
        if not self.data.only_right_censored:
            raise FitError(f'"{kind}" needs times that are exact or right-censored. For intervals, plot "survival".')

    def _curve(
        self, stratum: Stratum, fit: Series, observed: Series | None, followed: Followed, cause: int | None = None
    ) -> LifetimeCurve:
        """A group without events may take its parameters to a limit, where Wald's band would have no width."""
        events = np.isfinite(followed.data.high) if cause is None or len(self.events) == 1 else followed.causes[cause]
        if self.optimum.doubtful.any() and not events.any():
            fit = Series(fit.x, fit.y)
        if not stratum.has_data:
            return LifetimeCurve(stratum.name, fit, None, None)
        return LifetimeCurve(stratum.name, fit, observed, followed)

    def survival(self, level: float) -> list[LifetimeCurve]:
        """The probability of no event, and the corners of its Kaplan-Meier or Turnbull estimate."""
        curves = []
        for stratum, cohort, followed in self._groups:
            fit = cohort.curve([ops.exp(self._log_survival(TIME))], self._grid(followed.start), _first, level)
            curves.append(self._curve(stratum, fit, followed.steps.survival(followed.start, followed.last), followed))
        return curves

    def hazard(self, cause: int, level: float) -> list[LifetimeCurve]:
        """The rate of one cause among those who are left, and the steps of the events per time at risk."""
        law, log_survival = self._laws[cause], self._log_survival(TIME)
        exprs = [ops.exp(law.log_hazard(TIME) + log_survival), ops.exp(log_survival)]
        curves = []
        for stratum, cohort, followed in self._groups:
            grid = self._grid(followed.start)
            grid[0] += (grid[1] - grid[0]) / 10  # a hazard may be infinite at 0
            fit = cohort.curve(exprs, grid, lambda means: means[0] / means[1], level, (0, np.inf))
            rates = _observed_rates(followed, cause) if self.data.only_right_censored else None
            curves.append(self._curve(stratum, fit, rates, followed, cause))
        return curves

    def incidence(self, cause: int, level: float) -> list[LifetimeCurve]:
        """The probability of one cause by each time, and the steps of its Aalen-Johansen estimate.

        The fit shares the failures of each short step among the causes, as their cumulative hazards rise in it.
        """
        self._require_exact("incidence")
        law = self._laws[cause]
        before, after = self._log_survival(PREVIOUS), self._log_survival(TIME)
        share = (law.logsf(PREVIOUS) - law.logsf(TIME)) / (before - after) if len(self._laws) > 1 else 1.0
        step = ops.where(after < before, (ops.exp(before) - ops.exp(after)) * share, 0.0)
        curves = []
        for stratum, cohort, followed in self._groups:
            fit = cohort.curve([step], self._grid(followed.start), lambda means: np.cumsum(means[0]), level)
            data = followed.data
            times, shares = aalen_johansen(data.low, data.seen, followed.causes[cause], data.weights, followed.entry)
            heights = np.pad(np.append(0.0, shares), (0, 1), "edge")
            steps = Series(np.concatenate([[followed.start], times, [followed.last]]), heights)
            curves.append(self._curve(stratum, fit, steps, followed, cause))
        return curves

    @cached_property
    def paper(self) -> Paper:
        """The probability paper of the first cause's family."""
        return paper_of(self._laws[0], bool(self.values[self.values != 0].min(initial=1) > 0))

    def on_paper(self, level: float) -> tuple[list[LifetimeCurve], tuple[float, float]]:
        """The heights of the probability of failure, and those to show. Before a late start the fit has to stand in."""
        failure = -ops.expm1(self._log_survival(TIME, conditional=False))
        forward = self.paper.forward
        points = []
        for _, cohort, followed in self._groups:
            early = cohort.averages([failure], np.array([followed.start])).item() if self.is_conditional else 0.0
            found = followed.steps.points()
            points.append(Series(found.x, early + (1 - early) * found.y))
        shares = np.concatenate([each.y for each in points])
        top = 0.6 if 0 < shares.max(initial=0) < 0.3 else max(0.98, (1 + shares.max(initial=0)) / 2)
        limits = min(0.02, shares.min(initial=1) / 2), top
        curves = []
        for (stratum, cohort, followed), observed in zip(self._groups, points, strict=True):
            grid = self._paper_grid(cohort, failure, limits)
            fit = cohort.curve([failure], grid, lambda means: forward(means[0]), level, (-np.inf, np.inf))
            curves.append(self._curve(stratum, fit, replace(observed, y=forward(observed.y)), followed))
        bottom, top = forward(np.array(limits))
        return curves, (bottom, top)

    def _paper_grid(self, cohort: Cohort, failure: Expr, limits: tuple[float, float]) -> Array:
        """Times that take a curve across the paper, or as far as it rises. At a low stress they lie past the data."""
        logged = self.paper.logged
        values = np.log(self.values[self.values > 0]) if logged else self.values
        reach = np.geomspace(0.02, 1, 16) * (12 if logged else 10 * np.ptp(values))
        coarse = np.concatenate(
            [values.min() - reach[::-1], np.linspace(values.min(), values.max(), 20), values.max() + reach]
        )
        shares = np.fmax.accumulate(np.nan_to_num(cohort.averages([failure], np.exp(coarse) if logged else coarse)[0]))
        first, last = np.searchsorted(shares, [limits[0], min(limits[1], 0.995 * shares[-1])])
        ends = coarse[np.clip([min(first, last) - 1, last], 0, len(coarse) - 1)]
        if shares[-1] < limits[1]:
            ends[1] = max(ends[1], values.max())
        grid = np.linspace(ends[0] - 0.25 * np.ptp(ends), ends[1] + 0.25 * np.ptp(ends), 90)  # with room for the band
        return np.exp(grid) if logged else grid


def _first(means: Array) -> Array:
    return np.asarray(means[0])


def _observed_rates(followed: Followed, cause: int) -> Series | None:
    """Steps with equally many events. With more events there are more steps, and more events in each."""
    data, is_event = followed.data, followed.causes[cause]
    if not is_event.any():
        return None
    count = int(np.clip(np.sqrt(data.weights[is_event].sum()) / 2, 1, _MOST_RATES))
    shares = np.linspace(0, 1, count + 1)[1:-1]
    cuts = np.quantile(data.low[is_event], shares, weights=data.weights[is_event], method="inverted_cdf")
    edges = np.unique([followed.start, *cuts, followed.last])
    rates = event_rates(edges, data.low, is_event, data.weights, followed.entry)
    return Series(edges, np.append(rates, rates[-1:])) if len(rates) else None
