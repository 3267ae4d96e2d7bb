"""The latents of groups that a posterior has not seen: drawn from their laws, or averaged over them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.bayes.priors import draw_law, in_order
from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import ZERO, Expr, column_names, constant, gather, parameter, substitute, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.families.base import Distribution
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import Derived
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.predictive import mixture_moments
from thetahat.numerics.arrays import Array
from thetahat.numerics.quadrature.rules import normal_rule
from thetahat.predict.driver import row_chunks
from thetahat.tables.data import codes_of

#: The quantiles over which a new level of a discrete latent is averaged.
_DISCRETE_SCORES = 500


def with_new_latents(
    likelihood: LogLikelihood, rows: Rows, theta: Array, rng: np.random.Generator, from_prior: bool = False
) -> tuple[LogLikelihood, Array]:
    """The likelihood on other rows, and the draws with a latent, drawn from its law, for each level that is new."""
    model, layout = likelihood.model, likelihood.transform.layout
    if model.processes:
        from thetahat.bayes.processes import at_new_levels, has_new_levels

        if has_new_levels(likelihood, rows):
            return at_new_levels(likelihood, rows, theta, rng, from_prior)
    for name in (name for name in in_order(model) if name in model.latents):
        unknown, index = model.latents[name], model.latent_laws[name].response.args[0].name
        codes = [rows.columns[key] for key in map(codes_of, model.index_columns[name]) if key in rows.columns]
        levels = np.arange(unknown.size, np.max(codes, initial=0) + 1)
        if not len(levels):
            continue
        places = rows.columns.get(index, codes[0]) == levels[:, None]
        own = Rows(len(levels), {**rows.take(places.argmax(axis=1)).columns, index: levels})
        ends = np.full(len(levels), unknown.low.min()), np.full(len(levels), unknown.high.max())
        drawn = draw_law(likelihood.priors[name].distribution, ends, theta, layout, own, rng)
        if _has_covariates(likelihood, name):
            drawn = np.where(places.any(axis=1), drawn, np.nan)
        with np.errstate(all="ignore"):
            offset = program([_offset(likelihood, name)], layout).values(theta, own)[0]
            fresh = np.log(drawn) if unknown.positive else drawn - offset
        layout = layout | {name: theta.shape[1]}  # a latent's levels stand side by side, so the seen ones move too
        theta = np.hstack([theta, theta[:, likelihood.transform.positions([name])], fresh])
    transformed = replace(likelihood.transformed, transform=likelihood.transform.laid_out(layout, theta.shape[1]))
    return likelihood.on(rows).with_model(transformed), theta


def _offset(likelihood: LogLikelihood, name: str) -> Expr:
    """What centring adds to a latent's coordinate, unless that is a logarithm."""
    return substitute([likelihood.priors[name].response], {likelihood.model.latent_laws[name].response: ZERO})[0]


def _has_covariates(likelihood: LogLikelihood, name: str) -> bool:
    """Whether a latent's law reads columns. They hold for its own index alone, not for s[away] beside s[home]."""
    return len(column_names(likelihood.priors[name].expressions)) > 1


def over_new_groups(
    likelihood: LogLikelihood, mean: Expr, variance: Expr, rows: Rows, theta: Array, seed: int
) -> Array:
    """A mean and a variance, in the coordinates, at each draw and row: shape (2, draws, rows).

    For a new group they are those over all groups, so the spread of its latents is part of the variance.
    """
    if likelihood.model.processes:  # a new point is tied to the fitted ones, so its latent is drawn like theirs
        likelihood, theta = with_new_latents(likelihood, rows, theta, np.random.default_rng(seed))
        return likelihood.evaluate([mean, variance], theta, rows)
    scores = _NewLatentScores(likelihood, rows)
    mean, variance = scores.rewritten(mean), scores.rewritten(variance)
    if not scores.names:
        return likelihood.evaluate([mean, variance], theta, rows)
    linear = set(linear_names(mean, scores.names)) - set(names_in(variance)) == set(scores.names)
    if any(law.distribution.discrete for law in likelihood.model.latent_laws.values()):
        points, weights = _equally_likely_scores()
    else:
        points, weights = normal_rule(len(scores.names), None if linear else 0, seed)
    size = theta.shape[1]
    layout = likelihood.transform.layout | {name: size + k for k, name in enumerate(scores.names)}
    moments = program([mean, variance], layout)
    inputs = np.pad(theta, ((0, 0), (0, len(scores.names))))
    parts = []
    for some in row_chunks(likelihood, rows, len(points) * len(theta)):
        values = np.empty((2, len(points), len(theta), some.size))
        for node, point in enumerate(points):
            inputs[:, size:] = point
            values[:, node] = moments.values(inputs, some)
        parts.append(mixture_moments(weights[:, None, None], *values))
    return np.concatenate(parts, axis=2)


def _equally_likely_scores() -> tuple[Array, Array]:
    """A rule for a discrete latent, the only one of its row, whose quantiles are a step function."""
    shares = (np.arange(_DISCRETE_SCORES) + 0.5) / _DISCRETE_SCORES
    return special.ndtri(shares)[:, None], np.full(_DISCRETE_SCORES, 1 / _DISCRETE_SCORES)


class _NewLatentScores:
    """Writes the latents of new levels as quantiles of their laws, at normal scores that are parameters."""

    def __init__(self, likelihood: LogLikelihood, rows: Rows) -> None:
        self._likelihood, self._rows = likelihood, rows
        self._leaves: dict[Expr, Expr] = {}
        #: One score for each latent, and each index, that meets a new level.
        self.names: list[str] = []

    def rewritten(self, expr: Expr) -> Expr:
        for leaf in unknowns([expr]):
            if leaf.name in self._likelihood.model.latents and leaf not in self._leaves:
                self._leaves[leaf] = self._coordinate(leaf)
        return substitute([expr], self._leaves)[0]

    def _coordinate(self, leaf: Expr) -> Expr:
        likelihood, name, index = self._likelihood, leaf.name, leaf.args[0]
        unknown, own = likelihood.model.latents[name], likelihood.model.latent_laws[name].response.args[0]
        last = unknown.size - 1
        if not (on_rows(index, self._rows) > last).any():
            return leaf
        fresh = constant(math.nan)
        if index is own or not _has_covariates(likelihood, name):
            self.names.append(f"#score{len(self.names)}")
            score = parameter(self.names[-1])
            value = _quantile(likelihood.priors[name].distribution, unknown.low.min(), unknown.high.max(), score)
            fresh = ops.log(value) if unknown.positive else value - _offset(likelihood, name)
            fresh = self.rewritten(substitute([fresh], {own: index})[0])
        return ops.where(index > last, fresh, gather(name, ops.minimum(index, last)))


def _quantile(law: Distribution, low: float, high: float, score: Expr) -> Expr:
    """The value at a normal score of a law that is kept between two bounds."""
    assert isinstance(law, Derived)
    if (ends := (constant(low), constant(high))) != law.support()[:2]:
        law = Truncated(law, *ends)
    form = law.standardised(score)
    if form.density is None:  # its z is standard normal
        return form.value
    return law.solve(ops.log_ndtr(score), ops.log_ndtr(-score))
