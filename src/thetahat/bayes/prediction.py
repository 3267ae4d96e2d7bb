"""What a posterior says of rows: predictions with bands, predictive densities, and simulated data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.bayes.exact import Exact
from thetahat.bayes.new_groups import over_new_groups, with_new_latents
from thetahat.bayes.priors import draw_prior, improper_names
from thetahat.bayes.series_prediction import series_bands
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ZERO, Expr, column_names, constant
from thetahat.engine.interpreter import on_rows
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.ops import times
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.families import FAMILIES
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.language.competing import response_factor
from thetahat.language.factor import Factor, expressions_of
from thetahat.language.new_rows import covariates
from thetahat.language.steps import needs_forecast
from thetahat.language.summaries import SummaryFunction
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.predictive import checked_loglik
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.predict.curves import predict_expression
from thetahat.predict.driver import COLUMNS, Predictor, row_chunks
from thetahat.predict.simulation import drawn_table
from thetahat.predict.targets import PredictedExpression
from thetahat.tables.data import Data, codes_of

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

#: The new values behind one band, and behind all the bands together. There are never fewer than the draws.
_VALUES = 40_000
_VALUES_IN_ALL = 4_000_000


class PosteriorPredictor(Predictor):
    """Closed forms where the posterior is conjugate, and otherwise averages over its draws."""

    def __init__(self, post: Posterior) -> None:
        _check_proper(post)
        super().__init__(post.likelihood, post.dataset, post.findings)
        self._post = post

    def _distinct(self, which: int, rows: Rows) -> tuple[Rows, Index]:
        """The rows that differ in their covariates, and each row's place among them. Equal rows get equal results."""
        model = self.likelihood.model
        if needs_all_rows(expressions_of(model.observations)):
            return rows, np.arange(rows.size)
        used = column_names(covariates([response_factor(model.observations, which), *model.latent_laws.values()]))
        table = np.array([np.zeros(rows.size), *(rows.columns[name] for name in used)])
        _, first, places = np.unique(table, axis=1, return_index=True, return_inverse=True)
        return rows.take(first), places

    def _has_new_groups(self, rows: Rows) -> bool:
        counts = {codes_of(header): np.float64(len(levels)) for header, levels in self.fitted.levels.items()}
        return any(np.any(rows.columns.get(name, -1) >= count) for name, count in counts.items())

    def _exact_on(self, rows: Rows) -> Exact | None:
        """The conjugate posterior, if there is one and all the rows' levels were fitted."""
        return None if self._has_new_groups(rows) else self._post.exact

    def bands(self, which: int, rows: Rows, level: float) -> tuple[Array, Mapping[str, Mask]]:
        ends = (1 - level) / 2, (1 + level) / 2
        if self.likelihood.stepwise is not None:
            return series_bands(self._post, which, rows, ends), {}
        rows, places = self._distinct(which, rows)
        exact = self._exact_on(rows)
        values = (
            _closed_bands(exact, response_factor(self.likelihood.model.observations, which), rows, ends)
            if exact
            else None
        )
        if values is None:
            values = _drawn_bands(self._post, which, rows, ends)
        undrawn = np.isnan(values[COLUMNS.index("low"), places])
        if self.likelihood.model.observations[which].distribution.known_covariance:  # new rows have no variance
            undrawn[:] = False
        return values[:, places], {"An argument of the family": undrawn} if undrawn.any() else {}

    def category_band(self, which: int, category: int, rows: Rows, level: float) -> Array:
        ends = (1 - level) / 2, (1 + level) / 2
        if needs_forecast(rows).any():
            raise FitError("A posterior predicts categories one step ahead. For later steps, use its simulate.")
        rows, places = self._distinct(which, rows)
        weights = self.likelihood.model.observations[which].distribution.category_weights()
        assert weights is not None
        probability = weights.probabilities[category]
        if self._post.exact and (marginal := self._post.exact.marginal(probability, rows)):
            return np.array([marginal.moments()[0], *map(marginal.quantile, ends)])[:, places]
        return _drawn_moments(self._post, self.likelihood.transform.rewrite(probability), ZERO, rows, ends)[:3, places]

    @np.errstate(all="ignore")
    def expression_bands(self, target: PredictedExpression, rows: Rows, level: float) -> Array:
        parts = []
        for some in row_chunks(self.likelihood, rows, len(self._post.theta)):
            values = self._expression_draws(target, some)
            ends = _quantiles(values, ((1 - level) / 2, (1 + level) / 2))
            parts.append(np.vstack([values.mean(axis=0), values.std(axis=0), ends]))
        return np.hstack(parts)

    def _expression_draws(self, target: PredictedExpression, rows: Rows) -> Array:
        """Shape (draws, rows). For a new group, each draw gives the value for all groups together."""

        def mean(expr: Expr) -> Array:
            rewritten = self.likelihood.transform.rewrite(expr)
            means, _ = over_new_groups(self.likelihood, rewritten, ZERO, rows, self._post.theta, self._post.seed)
            return np.asarray(means)

        if not (target.has_latents and target.summaries and self._has_new_groups(rows)):
            return mean(target.expr)
        summary = target.summaries.get(target.outer)
        if summary is None or summary.function in (SummaryFunction.QUANTILE, SummaryFunction.SD):
            raise FitError(
                f"A posterior cannot predict {target.text} for a new group, only one survival, cdf, incidence, hazard "
                "or mean. Name a fitted group in each row, or predict from th.fit."
            )
        if summary.function is SummaryFunction.HAZARD:
            return mean(times(summary.expr, summary.at_risk)) / mean(summary.at_risk)
        return mean(summary.expr)

    def log_density(self, rows: Rows) -> Array:
        post = self._post
        exact = self._exact_on(rows)
        if exact and (closed := _closed_densities(exact, rows)) is not None:
            return closed
        loglik = checked_loglik(self.likelihood.observations)
        pieces = _pieces(post, rows, post.theta, np.random.default_rng(post.seed))
        with np.errstate(invalid="ignore"):
            sums = [np.logaddexp.reduce(_evaluate(likelihood, theta, loglik), axis=0) for likelihood, theta in pieces]
        return np.asarray(np.concatenate(sums) - math.log(len(post.theta)))


def predict(
    post: Posterior, new: object, level: float, response: str | None, of: object = None, at: object = None
) -> Any:
    """The frame that `Posterior.predict` returns."""
    if of is None and at is None:
        return PosteriorPredictor(post).predict(new, level, response)
    return predict_expression(PosteriorPredictor(post), new, level, response, of, at)


def predict_rows(post: Posterior, which: int, rows: Rows, level: float) -> dict[str, Array]:
    """Its columns on rows that are already read, for the numeric response at position `which`."""
    return dict(zip(COLUMNS, PosteriorPredictor(post).bands(which, rows, level)[0], strict=True))


def log_predictive(post: Posterior, new: object) -> Array:
    """What `Posterior.log_predictive` returns."""
    return PosteriorPredictor(post).log_predictive(new)


def pointwise(likelihood: LogLikelihood, theta: Array, rows: slice) -> Array:
    """The log-likelihood of some of the fitted rows: shape (draws, rows)."""
    chosen = np.arange(likelihood.rows.size)[rows]
    if not likelihood.factorises:
        return likelihood.terms_by_row(theta)[:, chosen]
    if needs_all_rows(expressions_of(likelihood.observations)):
        return likelihood.pointwise(theta)[:, chosen]
    return likelihood.on(likelihood.rows.take(chosen)).pointwise(theta)


def _pieces(
    post: Posterior, rows: Rows, theta: Array, rng: np.random.Generator
) -> Iterator[tuple[LogLikelihood, Array]]:
    """The likelihood on a few of the rows at a time, each with its draws."""
    model = post.likelihood.model
    for some in row_chunks(post.likelihood, rows, len(theta)):
        columns = dict(some.columns)
        for name, unknown in model.latents.items():  # number the new levels of these rows without gaps
            keys = [key for key in map(codes_of, model.index_columns[name]) if key in columns]
            levels = np.union1d(np.arange(unknown.size), [columns[key] for key in keys])
            columns |= {key: np.searchsorted(levels, columns[key]).astype(float) for key in keys}
        yield with_new_latents(post.likelihood, Rows(some.size, columns), theta, rng)


def _check_proper(post: Posterior) -> None:
    if post.method == "none":
        raise FitError("The posterior is improper, so it predicts nothing. Give the parameters proper priors.")


def _closed_bands(exact: Exact, factor: Factor, rows: Rows, ends: tuple[float, float]) -> Array | None:
    found = exact.predictive(factor, rows)
    if found is None or found.mean is None:
        return None
    mean, parameter_variance = found.mean.moments()
    low, high = (on_rows(found.law.quantile(constant(p)), found.rows) for p in ends)
    with np.errstate(invalid="ignore"):
        noise = np.where(
            np.isinf(parameter_variance), np.inf, on_rows(found.law.variance(), found.rows) - parameter_variance
        )
    return np.array([mean, *map(found.mean.quantile, ends), low, high, noise, parameter_variance])


def _drawn_bands(post: Posterior, which: int, rows: Rows, ends: tuple[float, float]) -> Array:
    law = response_factor(post.likelihood.observations, which).distribution
    with np.errstate(all="ignore"):
        *for_mean, noise, parameter_variance = _drawn_moments(post, law.mean(), law.variance(), rows, ends)
        return np.array([*for_mean, *_drawn_ends(post, law, rows, ends), noise, parameter_variance])


def _drawn_moments(post: Posterior, mean: Expr, variance: Expr, rows: Rows, ends: tuple[float, float]) -> Array:
    """By row: the mean, the two ends of its band, the noise variance and the parameter variance."""
    parts = []
    for some in row_chunks(post.likelihood, rows, len(post.theta)):
        means, noise = over_new_groups(post.likelihood, mean, variance, some, post.theta, post.seed)
        parameter_variance = np.where(np.isinf(means).any(axis=0), np.inf, means.var(axis=0))
        parts.append(np.vstack([means.mean(axis=0), _quantiles(means, ends), noise.mean(axis=0), parameter_variance]))
    return np.concatenate(parts, axis=1)


def _drawn_ends(post: Posterior, law: Distribution, rows: Rows, ends: tuple[float, float]) -> Array:
    """The band of a new observation. Each draw gives several, unless the rows or the unknowns are many."""
    rng = np.random.default_rng(post.seed)
    width = max(rows.size, post.likelihood.transform.size // 4, 1)
    copies = max(1, min(_VALUES, _VALUES_IN_ALL // width) // len(post.theta))
    parts = []
    for likelihood, theta in _pieces(post, rows, np.tile(post.theta, (copies, 1)), rng):
        parts.append(_quantiles(law.draw(partial(_evaluate, likelihood, theta), rng), ends))
    return np.concatenate(parts, axis=1)


def _evaluate(likelihood: LogLikelihood, theta: Array, expr: Expr) -> Array:
    return np.asarray(likelihood.evaluate([expr], theta, likelihood.rows)[0])


def simulated_table(post: Posterior, new: object, reps: int, prior: bool, seed: int) -> Any:
    """Data sets from the posterior predictive distribution, or from the prior's, whose latents are drawn too."""
    if prior and (names := improper_names(post.likelihood)):
        raise FitError(f"{listing(names)} cannot be drawn from a {post.prior} prior. Give each a prior in the text.")
    if prior and post.likelihood.model.processes:
        from thetahat.bayes.processes import check_proper_latents

        check_proper_latents(post.likelihood)
    if not prior:
        _check_proper(post)

    def source(dataset: Data, reps: int, rng: np.random.Generator) -> tuple[LogLikelihood, Array]:
        if prior:
            theta = post.likelihood.transform.unconstrain(draw_prior(post.likelihood, reps, rng))
        else:
            theta = post.theta[rng.choice(len(post.theta), reps, replace=reps > len(post.theta))]
        return with_new_latents(post.likelihood, dataset.rows, theta, rng, prior)

    return drawn_table(post.likelihood, post.dataset, new, reps, seed, source)


def _quantiles(values: Array, ends: tuple[float, float]) -> Array:
    """Values that were drawn, not ones between them, so that a count's are whole and an infinity stays one."""
    return np.quantile(values, ends, axis=0, method="inverted_cdf")


def _closed_densities(exact: Exact, rows: Rows) -> Array | None:
    """The sum of the factors' closed forms, unless two of them share a parameter. A vector's columns count as one."""
    factors = [factor for factor in exact.likelihood.model.observations if factor.by_row]
    owners = set()
    for factor in factors:
        vector = factor.distribution.vector_column()
        owner = vector.group if vector else factor.label
        owners |= {(exact.block_of(name), owner) for name in names_in(*factor.expressions)}
    if len(owners) > len(dict(owners)):
        return None
    total = np.zeros(rows.size)
    for factor in factors:
        form = factor.distribution.gaussian()
        if form and form.link.logarithmic and factor.is_exact:
            logged = form.link(factor.response)
            total -= on_rows(logged, rows)  # the Jacobian
            factor = replace(factor, parts=(logged,), distribution=Member(FAMILIES["normal"], [form.mean, form.sd]))
        found = exact.predictive(factor, rows)
        if found is None:
            return None
        total += on_rows(checked_loglik([replace(factor, distribution=found.law)]), found.rows)
    return None if np.isnan(total).any() else total
