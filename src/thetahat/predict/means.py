"""Predictive margins (Graubard and Korn 1999): the mean response over the rows, with a column set to each level."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
from scipy import special

from thetahat.engine.averages import average_and_gradient
from thetahat.engine.graph import column, column_names, constant
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.traits import Event
from thetahat.findings import Finding
from thetahat.inference.coefficients import student_scale
from thetahat.inference.intervals import Interval
from thetahat.inference.quantities import Quantities
from thetahat.inference.simultaneous import LargestT
from thetahat.inference.test_result import doubts
from thetahat.language.competing import response_factor
from thetahat.language.model import Model
from thetahat.language.new_rows import choose_response, covariates, only_latents
from thetahat.language.steps import depends_on_past, lagged_columns
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.blas import eigh
from thetahat.numerics.bordered import require_dense
from thetahat.numerics.covariance import FactoredCovariance
from thetahat.numerics.curvature import is_change
from thetahat.numerics.differences import central_difference
from thetahat.options import check_level
from thetahat.predict.links import fixed_ends, move
from thetahat.tables.data import Data, codes_of, header_of

#: A column of numbers with more values than this is a measurement, and has no levels to compare.
_MOST_VALUES = 20
#: All the pairs of 100 levels.
_MOST_CONTRASTS = 4_950
#: The step of a difference, in standard errors.
_STEP = 1e-3
#: The relative rounding error of such a difference. A slope below it is 0, as is that of a linear mean in a variance.
_ROUNDING = 2e-12


@dataclass(frozen=True, eq=False)
class _Linearised:
    """Quantities at the estimate, and their gradients in the coordinates."""

    optimum: Optimum
    names: list[str]
    values: Array
    gradients: Array

    @property
    def aliased(self) -> Mask:
        along_ridges = np.abs(self.gradients @ self.optimum.ridges).max(axis=1, initial=0.0)
        return is_change(along_ridges, np.linalg.norm(self.gradients * self.optimum.unit, axis=1))

    @property
    def loadings(self) -> Array:
        """Rows whose inner products are the covariances. They are NaN for a quantity without a standard error."""
        lost = self.optimum.undetermined(self.gradients) | ~np.isfinite(self.gradients).all(axis=1)
        used, covariance = (self.gradients[~lost] != 0).any(axis=0), self.optimum.compact_covariance
        if isinstance(covariance, FactoredCovariance):
            loadings = covariance.whitened(np.where(used, self.gradients, 0.0))
        else:
            unit = self.optimum.unit[used]
            sizes, vectors = eigh(covariance[np.ix_(used, used)] / np.outer(unit, unit))
            loadings = (self.gradients[:, used] * unit) @ (vectors * np.sqrt(np.maximum(sizes, 0)))
        return np.where(lost[:, None], np.nan, np.column_stack([loadings, np.zeros(len(lost))]))

    def intervals(self, ends: Array, level: float, detail: str, frame: str) -> dict[str, Interval]:
        estimates = np.where(self.aliased, np.nan, self.values).tolist()
        return {
            name: Interval(name, estimate, low, high, level, "wald", detail=detail, frame=frame)
            for name, estimate, (low, high) in zip(self.names, estimates, ends.T.tolist(), strict=True)
        }

    def findings(self, errors: Array) -> tuple[Finding, ...]:
        found = doubts(self.optimum)
        if self.aliased.any():
            names = listing([name for name, lost in zip(self.names, self.aliased, strict=True) if lost])
            message = f"The data do not determine the result for {names}: it rests on an empty cell or an aliased term."
            found += (Finding("unidentified", (), message, grave=True),)
        if (no_error := np.isnan(errors) & ~self.aliased).any():
            names = listing([name for name, lost in zip(self.names, no_error, strict=True) if lost])
            message = f'There is no standard error for {names}. fit.interval("average(mean(...))") needs none.'
            found += (Finding("boundary", (), message),)
        return found


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Means(Quantities):
    """Each of `estimate`, `se` and `intervals` maps a level to its value."""

    _linearised: _Linearised

    @np.errstate(all="ignore")
    def contrasts(self, reference: object = None, level: float = 0.95) -> Quantities:
        """The differences of all pairs (Tukey), or of each level from a `reference` (Dunnett), named as "b - a".

        The intervals hold all together with probability `level`, and the p-values are adjusted to match.
        """
        check_level(level)
        means = self._linearised
        first, second = np.array(_pairs(means.names, reference)).T
        differences = _Linearised(
            means.optimum,
            [f"{means.names[b]} - {means.names[a]}" for a, b in zip(first, second, strict=True)],
            means.values[second] - means.values[first],
            means.gradients[second] - means.gradients[first],
        )
        loadings = differences.loadings
        errors = np.linalg.norm(loadings, axis=1)
        inflation, df = student_scale(means.optimum, differences.gradients)
        half_width = np.where(errors == 0, 0.0, np.nan)
        pvalues = np.full(len(errors), np.nan)
        if (tested := (errors > 0) & (df > 0)).any():
            largest, scales = LargestT(loadings[tested]), inflation * errors[tested]
            half_width[tested] = largest.critical(level, df[tested]) * scales
            pvalues[tested] = largest.tail(differences.values[tested] / scales, df[tested])
        ends = differences.values + np.array([-half_width, half_width])
        return Quantities(
            title="Differences of the means, with simultaneous intervals and adjusted p-values",
            se=dict(zip(differences.names, errors.tolist(), strict=True)),
            intervals=differences.intervals(ends, level, "simultaneous", self.frame),
            pvalue=dict(zip(differences.names, pvalues.tolist(), strict=True)),
            findings=differences.findings(errors),
            frame=self.frame,
        )


def _pairs(levels: list[str], reference: object) -> list[tuple[int, int]]:
    if len(levels) < 2:
        raise ModelError(f"There is only the level {levels[0]}, so there is nothing to compare.")
    if reference is not None:
        base = _position(reference, levels, "reference")
        return [(base, other) for other in range(len(levels)) if other != base]
    if len(levels) * (len(levels) - 1) // 2 > _MOST_CONTRASTS:
        raise ModelError(f"{len(levels):,} levels have too many pairs. Name a reference level to compare them with.")
    return list(combinations(range(len(levels)), 2))


def _label(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _position(value: object, levels: list[str], role: str) -> int:
    label = _label(value)
    if label not in levels:
        raise ModelError(f"The {role} {label} is not among the levels.{suggestion(label, levels)}")
    return levels.index(label)


@np.errstate(all="ignore")
def means(optimum: Optimum, fitted: Data, by: str, level: float, response: str | None, category: object) -> Means:
    """What `Fit.means` returns."""
    check_level(level)
    fitted.require_all_rows("fit.means")
    doubts(optimum)
    likelihood, model = optimum.likelihood, optimum.likelihood.model
    which = choose_response(model, response)
    if depends_on_past(model) or (model.series and lagged_columns(model)):
        raise ModelError(
            "means sets a column on rows that stand alone. In a series a row's mean depends on the rows before it. "
            "Use fit.interval on the coefficients, or predict."
        )
    header = _header(model, which, by)
    _check_smooths(optimum, which, header)
    chosen = _category(model, which, category)
    fitted = fitted.only(model.observations[which].describes(fitted.rows))
    names = _levels(model, fitted.rows, header)
    require_dense(len(names), len(optimum.theta))
    found = [_margin(optimum, which, chosen, _rows_at(model, fitted.rows, header, name)) for name in names]
    values, gradients = map(np.array, zip(*found, strict=True))
    margins = _Linearised(optimum, names, values, gradients)

    errors = np.linalg.norm(margins.loadings, axis=1)
    inflation, df = student_scale(optimum, gradients)
    half_width = special.stdtrit(df, (1 + level) / 2) * inflation * errors
    low, high = np.zeros(1), np.ones(1)
    if chosen is None:
        low, high = fixed_ends(response_factor(likelihood.observations, which).distribution, fitted.rows)
    support = (np.full(len(names), np.average(end, weights=_weights(fitted.rows, end))) for end in (low, high))
    ends = move(values, np.array([-half_width, half_width]), *support)
    label = model.observations[which].label
    subject = f"Mean of {label}" if chosen is None else f"Probability that {label} is {_label(category)}"
    over = "the rows" if likelihood.factorises else "the rows and the population of groups"
    return Means(
        title=f"{subject} at each {header}, averaged over {over}",
        se=dict(zip(names, errors.tolist(), strict=True)),
        intervals=margins.intervals(ends, level, "", fitted.table.kind),
        findings=margins.findings(errors),
        frame=fitted.table.kind,
        _linearised=margins,
    )


def _weights(rows: Rows, end: Array) -> Array | None:
    """The weights by which to average an end of the support. An infinite end needs none, and 0·inf would be NaN."""
    return rows.frequencies if len(end) == rows.size and np.isfinite(end).all() else None


def _header(model: Model, which: int, by: str) -> str:
    """The column that `by` names. It must bear on the response through parameters."""
    exprs = covariates([response_factor(model.observations, which), *model.latent_laws.values()])
    used = [header_of(name) for name in column_names(exprs)]
    used += [part for joined, join in model.joins.items() if joined in used for part in join.headers]
    headers = [header for header in model.headers if header in used]
    header = model.columns.get(str(by), str(by))
    if header not in headers:
        label = model.observations[which].label
        raise ModelError(f"The model for {label} has no column {by} on its right side.{suggestion(str(by), headers)}")
    if only_latents(model, header) and header not in model.numeric_columns:
        raise ModelError(f"{header} only groups latents, which means averages over. See fit.latent or fit.predict.")
    return header


def _check_smooths(optimum: Optimum, which: int, header: str) -> None:
    """The errors here leave out a smooth's latents, which is right only if they average to 0 over the rows."""
    likelihood = optimum.likelihood
    for smooth in (smooth for predictor in likelihood.model.predictors.values() for smooth in predictor.smooths):
        if header in smooth.columns or not likelihood.predictive(optimum.theta, likelihood.rows).is_normal(which):
            raise ModelError(
                f"These means depend on the curve {smooth.label}, whose uncertainty means cannot carry. "
                "Use fit.predict, or put a spline(...) with a fixed number of coefficients in its place."
            )


def _category(model: Model, which: int, category: object) -> int | None:
    """For a response of labels, the position of the one whose probability is averaged."""
    factor = model.observations[which]
    if factor.distribution.event is not Event.LABEL:
        if category is not None:
            raise ModelError(f"category is for a response of labels, and {factor.label} holds numbers.")
        return None
    labels = list(model.levels[header_of(factor.response.name)])
    if category is None:
        raise ModelError(
            f"{factor.label} holds labels, which have no mean. For the probability of one of {listing(labels)}, "
            f'give it as the category: category="{labels[-1]}".'
        )
    return _position(category, labels, "category")


def _levels(model: Model, rows: Rows, header: str) -> list[str]:
    if header in model.levels:
        return list(model.levels[header])
    values = np.unique(rows.columns[header][rows.frequencies > 0])
    if len(values) > _MOST_VALUES:
        raise ModelError(
            f"{header} has {len(values):,} different values, which are too many for levels. For the mean at one, "
            f'use fit.interval("average(mean(y, {header}={np.median(values):g}))"), with the response for y.'
        )
    return [_label(value) for value in values.tolist()]


def _rows_at(model: Model, fitted: Rows, header: str, label: str) -> Rows:
    """The fitted rows with one column set to a level, and in groups that the fit has not seen."""
    columns = dict(fitted.columns)
    if header in model.numeric_columns:
        columns[header] = np.full(fitted.size, float(label))
    if header in model.levels:
        code = model.levels[header].index(label)
        columns[codes_of(header)] = np.full(fitted.size, float(code))
        for joined, join in model.joins.items():
            if header in join.headers and not only_latents(model, joined):
                codes = join.codes({column(codes_of(header)): constant(code)}, model.levels)
                columns[codes_of(joined)] = on_rows(codes, fitted)
    for grouping, labels in model.levels.items():
        if only_latents(model, grouping):
            columns[codes_of(grouping)] = np.full(fitted.size, float(len(labels)))
    return Rows(fitted.size, columns, fitted.weights)


def _margin(optimum: Optimum, which: int, category: int | None, rows: Rows) -> tuple[float, Array]:
    """The mean over the rows, and its gradient in the coordinates."""
    likelihood = optimum.likelihood
    if likelihood.factorises:
        weights = likelihood.observations[which].distribution.category_weights()
        distribution = response_factor(likelihood.observations, which).distribution
        mean = distribution.mean() if category is None or not weights else weights.probabilities[category]
        return average_and_gradient(mean, likelihood.transform.layout, optimum.theta, rows)

    present = rows.take(rows.frequencies > 0)

    def margin_along(direction: Array, step: float) -> Array:
        predictive = likelihood.predictive(optimum.theta + step * direction, present)
        mean = predictive.mean(which) if category is None else predictive.category_moments(which, category).mean
        return np.asarray(np.average(mean, weights=present.frequencies))

    # A variance of 0 or a correlation of ±1 is held where it is.
    units = np.minimum(optimum.unit, likelihood.max_step)
    changes = np.zeros(len(units))
    for at in np.flatnonzero(optimum.free & ~optimum.where(Status.BOUNDARY)):
        direction = np.where(np.arange(len(units)) == at, units, 0.0)
        changes[at] = central_difference(partial(margin_along, direction), _STEP)
    value = float(margin_along(units, 0.0))
    rounding = _ROUNDING * (abs(value) + 1e3 * np.abs(changes).max())
    return value, np.where(np.abs(changes) <= rounding, 0.0, changes / units)
