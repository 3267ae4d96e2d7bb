"""Known errors: the χ² of a fit, and whether the scatter agrees with the error bars."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr
from thetahat.estimate.adequacy.alternatives import Alternatives, Misfit
from thetahat.estimate.adequacy.fitted import FALSE_ALARM_RATE, SCREEN_SLACK, chance
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.families.traits import Event
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.numerics.arrays import Array, Mask

#: In each tail: the level of the χ² test alone, and that at which it explains a misfit that another test found.
_LEVEL, _LEVEL_AS_CAUSE = FALSE_ALARM_RATE / 2, 0.025
#: Geary's ratio of the mean absolute deviation to the sd has this mean in a normal sample, and this sd times √n.
_GEARY_MEAN, _GEARY_SD = math.sqrt(2 / math.pi), math.sqrt(1 - 3 / math.pi)
#: Tails are heavy if the ratio is this many of its standard deviations too low.
_HEAVY_SCORE = 2.5


@dataclass(frozen=True)
class ChiSquare:
    """The sum of the squared residuals over their known errors, its degrees of freedom, and the chance of more."""

    statistic: float
    df: int
    pvalue: float

    def __str__(self) -> str:
        return f"χ² {self.statistic:.5g} on {self.df:,} degree{'' if self.df == 1 else 's'} of freedom"

    def to_dict(self) -> dict[str, float]:
        """The three numbers as plain values."""
        return {"statistic": self.statistic, "df": self.df, "pvalue": self.pvalue}


class Pulls(NamedTuple):
    """One factor's residuals over their errors, and how often each occurs."""

    factor: Factor
    values: Array
    weights: Array

    @property
    def squares(self) -> float:
        """Their share of χ²."""
        return float(self.weights @ self.values**2)


def pulls_of(optimum: Optimum) -> list[Pulls]:
    """Empty unless the fit is by maximum likelihood, and all values are normal with a known covariance."""
    likelihood = optimum.likelihood
    whitened = {} if likelihood.factorises else likelihood.whitened_residuals(optimum.theta)
    if whitened is None or likelihood.has_prior or not likelihood.has_all_rows:
        return []
    found = []
    for factor in likelihood.observations:
        if factor.label in whitened:
            found.append(Pulls(factor, whitened[factor.label], np.ones(len(whitened[factor.label]))))
            continue
        if (pull := _pull(factor)) is None:
            return []
        rows = factor.counted(likelihood.rows)
        weights = np.asarray(rows.frequencies)
        values = likelihood.evaluate([pull], optimum.theta[None], rows)[0, 0]
        found.append(Pulls(factor, values[weights > 0], weights[weights > 0]))
    return found


def _pull(factor: Factor) -> Expr | None:
    """A residual over its error, if that is known and normal."""
    form = factor.distribution.gaussian()
    if form is None or form.sd.has_parameters or not factor.is_exact or factor.distribution.event is not Event.NUMBER:
        return None
    return (form.link(factor.response) - form.mean) / form.sd


def chi_squares(estimates: Estimates) -> list[ChiSquare | None]:
    """As `chi_square`, for regular optima of a likelihood that factorises."""
    likelihood, index = estimates.likelihood, estimates.dataset_index
    statistics, counts = np.zeros((2, len(estimates)))
    for factor in likelihood.observations:
        if likelihood.has_prior or (pull := _pull(factor)) is None:
            return [None] * len(estimates)
        rows = factor.counted(likelihood.rows)
        own = index if rows.n_datasets > 1 else np.zeros_like(index)
        weights, squares = rows.counts(own), likelihood.evaluate([pull], estimates.theta, rows, own)[0] ** 2
        statistics += np.vecdot(weights, np.where(weights > 0, squares, 0.0))
        counts += weights.sum(axis=1)
    dfs = counts.round().astype(int) - likelihood.free.sum()
    return list(map(_tested, statistics.tolist(), dfs.tolist()))


def may_contradict_error_bars(estimates: Estimates) -> Mask:
    """The members for which `check_error_bars` may give a verdict though no other check suspects a misfit."""
    pvalues = np.array([total.pvalue if total else 0.5 for total in chi_squares(estimates)])
    return np.asarray(np.minimum(pvalues, 1 - pvalues) < SCREEN_SLACK * _LEVEL)


def chi_square(optimum: Optimum) -> ChiSquare | None:
    """None unless the errors are known, and there are more values than the parameters can take up."""
    return _total(pulls_of(optimum), optimum)


def _total(pulls: list[Pulls], optimum: Optimum) -> ChiSquare | None:
    df = round(sum(each.weights.sum() for each in pulls)) - optimum.n_determined
    return _tested(sum(each.squares for each in pulls), df)


def _tested(statistic: float, df: int) -> ChiSquare | None:
    if df < 1 or not math.isfinite(statistic):
        return None
    return ChiSquare(statistic, df, float(special.chdtrc(df, statistic)))


def has_heavy_tails(pulls: Array, weights: Array) -> bool:
    """Geary's (1935) test. It does not depend on the scale, so error bars that are all too small do not sway it."""
    ratio = np.average(np.abs(pulls), weights=weights) / np.sqrt(np.average(pulls**2, weights=weights))
    return bool((_GEARY_MEAN - ratio) * np.sqrt(weights.sum()) > _HEAVY_SCORE * _GEARY_SD)


class ScatterVerdict(NamedTuple):
    """The factor whose scatter is most at odds with its errors, and how."""

    factor: Factor
    kind: Misfit
    finding: Finding


def check_error_bars(optimum: Optimum, headers: Iterable[str], suspected: bool) -> ScatterVerdict | None:
    """The verdict, if χ² is too large or too small. `suspected` says that the ranks have the wrong spread or tails."""
    pulls = pulls_of(optimum)
    total = _total(pulls, optimum)
    if total is None:
        return None
    tail = min(total.pvalue, float(special.chdtr(total.df, total.statistic)))
    if not tail < (_LEVEL_AS_CAUSE if suspected else _LEVEL):
        return None
    too_large = total.pvalue < 0.5
    excess = [each.squares - each.weights.sum() for each in pulls]
    worst = pulls[int(np.argmax(excess) if too_large else np.argmin(excess))]
    ratio = math.sqrt(total.statistic / total.df)
    if len(pulls) > 1:
        ratio *= math.sqrt(worst.squares / worst.weights.sum() * (total.df + optimum.n_determined) / total.statistic)

    label = worst.factor.label
    if not too_large:
        kind = Misfit.NARROW
        cause = f"The errors of {label} are too large: the scatter is {ratio:.2g} times as wide as they say."
    elif has_heavy_tails(worst.values, worst.weights):
        kind = Misfit.TAILS
        cause = f"The values of {label} have heavier tails than their errors allow: a few rows make up the excess."
    else:
        kind = Misfit.SPREAD
        cause = f"The errors of {label} are too small by a factor of {ratio:.2g}, or else the curve misses the data."
    advice = Alternatives(optimum.likelihood.model, worst.factor, headers).for_error_bars(kind)
    message = f"{total} is too {'large' if too_large else 'small'} ({chance(tail)}). {cause} {advice}"
    return ScatterVerdict(worst.factor, kind, Finding("misfit", (), message.rstrip()))
