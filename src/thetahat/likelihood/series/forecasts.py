"""The distribution of a row given the responses that are known before it, however many steps back those end.

Where the factors can be evaluated they are that distribution: one step ahead, and at any horizon for a filter, which
takes the rows between for gaps. Elsewhere the series is run forward. If the mean is linear in the earlier noise, the
path without noise is the exact mean; if the noise has fixed variances too, impulse responses give the exact variance.
All else is estimated from simulated paths.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.families.traits import IDENTITY
from thetahat.families.vector import Evaluate
from thetahat.language.factor import Factor
from thetahat.language.series import AHEAD, SERIES, positions_in
from thetahat.language.steps import needs_forecast
from thetahat.likelihood.predictive import FactorPredictive, Moments
from thetahat.likelihood.series.simulation import drawing
from thetahat.likelihood.series.stepping import Choose, Stepper, with_stand_ins
from thetahat.numerics.arrays import Array, Index, Mask

#: Paths × rows that are simulated, and the fewest and the most paths.
_CELLS, _FEWEST_PATHS, _MOST_PATHS = 4_000_000, 1_000, 20_000
#: Where a mean has to be simulated for each draw of a posterior, about this many draws are used.
_DRAWS_WITH_PATHS = 100
#: Linearity is tried on this many random sequences of noise, with this many times its own spread.
#: It must hold to within this share of the values.
_PROBES, _PROBE_SIZE, _ROUNDING = 8, 4.0, 1e-9


class _Paths(NamedTuple):
    """For each observation, path and row of the tail: the response, and its mean and variance given the path so far."""

    values: Array
    means: Array
    variances: Array


class _Linearity(NamedTuple):
    """Whether the means are linear in the earlier noise, and whether the variances are free of it as well."""

    has_linear_means: bool = False
    has_fixed_variances: bool = False


@dataclass(frozen=True)
class SeriesPredictive(FactorPredictive):
    """The rows are a likelihood's own, or new ones as `continued` lays them out."""

    seed: int = 0

    @cached_property
    def _unknown(self) -> Mask:
        return needs_forecast(self.rows)

    @cached_property
    def _stepper(self) -> Stepper:
        series = self.transformed.model.series
        assert series is not None
        observations, rows = with_stand_ins(self.transformed.observations, series, self.rows)
        return Stepper(observations, series, rows, rows.columns[AHEAD] > 0)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.transformed.observations), len(self._stepper.tail)

    def _run(self, count: int, choose: Choose) -> None:
        transform, theta = self.transformed.transform, np.array(self.theta, ndmin=2)
        own = theta[:, : len(transform.low)]  # a long step of the delta method may have left the box
        own.clip(transform.low, transform.high, out=own)
        self._stepper.run(theta, transform.layout, count, choose)

    def _paths(self, count: int, value_of: Callable[[Factor, Evaluate, Index, Array], Sequence[Array]]) -> _Paths:
        paths = _Paths(*np.full((3, self._shape[0], count, self._shape[1]), np.nan))
        moments = {
            factor: (factor.distribution.mean(), factor.distribution.variance())
            for factor in self._stepper.factors
            if factor.distribution.category_weights() is None
        }

        def choose(factor: Factor, evaluate: Evaluate, at: Index) -> Sequence[Array]:
            which = self._stepper.which[factor]
            if factor in moments:
                paths.means[which][:, at], paths.variances[which][:, at] = map(evaluate, moments[factor])
            parts = value_of(factor, evaluate, at, paths.means[which][:, at])
            paths.values[which][:, at] = parts[0]
            return parts

        self._run(count, choose)
        return paths

    def _with_noise(self, noise: Array) -> _Paths:
        """The paths on which each response is its mean plus the given noise (observations, paths, rows)."""
        which = self._stepper.which
        return self._paths(noise.shape[1], lambda factor, _, at, mean: [mean + noise[which[factor]][:, at]])

    @property
    def _count(self) -> int:
        if self.theta.ndim == 2:
            return len(self.theta)
        return int(np.clip(_CELLS // self._shape[1], _FEWEST_PATHS, _MOST_PATHS))

    def _drawing(self) -> tuple[Choose, dict[str, Array]]:
        return drawing(self._stepper, self.rows, np.zeros(self._count, np.intp), np.random.default_rng(self.seed))

    @cached_property
    def _simulated(self) -> _Paths:
        choose, drawn = self._drawing()
        paths = self._paths(self._count, lambda factor, evaluate, at, _: choose(factor, evaluate, at))
        for factor, which in self._stepper.which.items():  # before any censoring or rounding
            paths.values[which] = drawn[factor.label]
        return paths

    @cached_property
    def _noiseless(self) -> _Paths:
        return self._with_noise(np.zeros((self._shape[0], 1, self._shape[1])))

    @cached_property
    @np.errstate(all="ignore")
    def _linearity(self) -> _Linearity:
        """As trials with random noise show it."""
        stepper = self._stepper
        laws = [factor.distribution for factor in stepper.factors]
        are_numbers = not any(law.event.is_vector or law.category_weights() is not None for law in laws)
        are_exact = all(factor.is_exact for factor in stepper.factors)
        if not (are_numbers and are_exact and stepper.is_smooth([law.mean() for law in laws])):
            return _Linearity()
        centre = self._noiseless
        scores = np.random.default_rng(0).standard_normal((self._shape[0], _PROBES, self._shape[1]))
        noise = _PROBE_SIZE * scores * np.sqrt(np.where(np.isfinite(centre.variances), centre.variances, 1.0))
        probed = self._with_noise(np.concatenate([noise, -noise / 2], axis=1))
        forth, back = np.split(probed.means - centre.means, 2, axis=1)
        size = np.abs(centre.means) + np.abs(forth) + np.abs(noise)
        is_linear = bool((np.isnan(centre.means) | (np.abs(forth + 2 * back) <= _ROUNDING * size)).all())
        is_fixed = np.allclose(probed.variances, centre.variances, _ROUNDING, 0, equal_nan=True)
        is_fixed = is_fixed and stepper.is_smooth([law.variance() for law in laws])
        return _Linearity(is_linear, is_linear and is_fixed)

    @cached_property
    def _exact_variances(self) -> Array | None:
        """The sum of the squared responses to an impulse of one standard deviation at each step."""
        factors, size = self._shape
        step = positions_in(self.rows.columns[SERIES][self._stepper.tail])
        count = factors * (step.max() + 1)
        if not self._linearity.has_fixed_variances or count * size > _CELLS:
            return None
        impulses = np.arange(count)[:, None] == step * factors + np.arange(factors)[:, None, None]
        paths = self._with_noise(np.where(impulses, np.sqrt(self._noiseless.variances), 0.0))
        return np.asarray(((paths.values - self._noiseless.values) ** 2).sum(axis=1))

    def _merged(self, known: Array, on_tail: Callable[[], Array]) -> Array:
        if not self._unknown.any():
            return known
        values = np.full(self.rows.size, np.nan)
        values[self._stepper.tail] = on_tail()
        return np.where(self._unknown, values, known)

    def mean(self, which: int) -> Array:
        def ahead() -> Array:
            paths = self._noiseless if self._linearity.has_linear_means else self._simulated
            return np.asarray(paths.means[which].mean(axis=0))

        return self._merged(super().mean(which), ahead)

    @np.errstate(all="ignore")
    def moments(self, which: int) -> Moments:
        def ahead() -> Array:
            if self._exact_variances is not None:
                return np.asarray(self._exact_variances[which])
            return np.asarray(self._simulated.variances[which].mean(axis=0) + self._simulated.means[which].var(axis=0))

        mean, variance, none = super().moments(which)
        return Moments(mean, self._merged(variance, ahead), none)

    def category_moments(self, which: int, category: int) -> Moments:
        def probability(factor: Factor) -> Expr:
            weights = factor.distribution.category_weights()
            assert weights is not None
            return weights.probabilities[category]

        def ahead() -> Array:
            found, (draw, _) = np.full(self._shape[1], np.nan), self._drawing()

            def choose(factor: Factor, evaluate: Evaluate, at: Index) -> Sequence[Array]:
                if self._stepper.which[factor] == which:
                    found[at] = evaluate(probability(factor)).mean(axis=0)
                return draw(factor, evaluate, at)

            self._run(self._count, choose)
            return found

        mean = self._merged(self._values(probability(self.transformed.observations[which]))[0], ahead)
        return Moments(mean, mean * (1 - mean), np.zeros(self.rows.size))

    def is_normal(self, which: int) -> bool:
        if not self._unknown.any():
            return _is_normal(self.transformed.observations[which].marginal)
        return all(map(_is_normal, self._stepper.factors)) and self._linearity.has_fixed_variances

    @property
    def is_simulated(self) -> bool:
        return bool(self._unknown.any()) and not self._linearity.has_linear_means

    def quantiles(self, which: int, tail: Array) -> tuple[Array, Array]:
        def ahead(probability: Array) -> Array:
            ordered = np.sort(self._simulated.values[which], axis=0)
            rank = np.nan_to_num(probability[self._stepper.tail] * len(ordered)).clip(0, len(ordered) - 1)
            ends = ordered[rank.astype(np.intp), np.arange(self._shape[1])]
            return np.where(np.isnan(ordered[-1] + probability[self._stepper.tail]), np.nan, ends)

        low, high = super().quantiles(which, tail)
        return self._merged(low, lambda: ahead(tail)), self._merged(high, lambda: ahead(1 - tail))

    @np.errstate(all="ignore")
    def by_draw(self, which: int, draws: Array) -> tuple[Index, Array, Array]:
        """For draws of the parameters near `theta`: the rows that need a forecast, their means, and new values.

        The means have a row for each of the draws, or for some of them if each needs paths of its own.
        """
        rows = np.flatnonzero(self._unknown)
        at = np.searchsorted(self._stepper.tail, rows)
        is_linear = self._linearity.has_linear_means
        thinned = draws if is_linear else draws[:: max(1, len(draws) // _DRAWS_WITH_PATHS)]
        copies = max(1, self._count // len(thinned))
        paths = replace(self, theta=np.repeat(thinned, copies, axis=0))._simulated
        if is_linear:
            no_noise = np.zeros((self._shape[0], len(draws), self._shape[1]))
            means = replace(self, theta=draws)._with_noise(no_noise).means[which][:, at]
        else:
            means = paths.means[which][:, at].reshape(len(thinned), copies, -1).mean(axis=1)
        return rows, means, paths.values[which][:, at]

    def out_of_range(self, which: int) -> dict[str, Mask]:
        asked = (self.rows.frequencies > 0) & ~self._unknown
        found = {label: bad & asked for label, bad in super().out_of_range(which).items() if (bad & asked).any()}
        if (lost := self._unknown & np.isnan(self.moments(which).mean)).any():
            found["On some paths of the forecast, an argument"] = lost
        return found

    def expectations(self, exprs: Sequence[Expr], chosen: Index, rough: bool = False) -> Array | None:
        return np.asarray(self._values(*exprs)[:, chosen])


def _is_normal(factor: Factor) -> bool:
    form = factor.distribution.gaussian()
    return form is not None and form.link == IDENTITY
