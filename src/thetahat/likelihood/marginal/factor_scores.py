"""Rough values of a latent that has a loading for each item, as in item response and factor models.

With such a latent at 0 the data say nothing of the loadings, so a pooled fit would leave them anywhere.
"""

from __future__ import annotations

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import GATHER, ZERO, Expr, unknowns, walk
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm, codes_in
from thetahat.numerics.arrays import Array, Index

#: Steps of the power method. A start needs little more than the loadings' signs.
_POWER_STEPS = 20


@np.errstate(all="ignore")
def factor_scores(
    likelihood: LogLikelihood, integrand: Integrand, effect: RandomEffectTerm, rows: Rows
) -> Array | None:
    """A standard score on each row. None unless the latent's law is known, and its loading is one of several."""
    if effect.per_row or unknowns([effect.value]) != [effect.z]:
        return None
    for factor in (factor for factor in integrand.observations if factor.is_exact and not factor.is_partial):
        arguments = [integrand.standard(argument.expr) for argument in factor.distribution.arguments()]
        loading = _loading(arguments, integrand, effect)
        by_item = [leaf for leaf in unknowns([loading]) if leaf.op is GATHER and leaf.by_row]
        response = data_values(factor.response, rows)
        if by_item and response.shape == (rows.size,):
            scores = rest_scores(response, codes_in(by_item[0].args[0], rows), codes_in(effect.leaf.args[0], rows))
            # The scores rise with the responses, which the latent does if loadings that are positive make it so.
            positive = np.ones((1, integrand.size)).clip(likelihood.low, likelihood.high)
            scores *= np.copysign(1.0, likelihood.evaluate([loading], positive, rows).mean())
            return scores if np.isfinite(scores).all() else None
    return None


def _loading(arguments: list[Expr], integrand: Integrand, effect: RandomEffectTerm) -> Expr:
    """The latent's coefficient in the largest part of the arguments that is linear in it."""
    slopes = (gradient(node, [effect.z])[0] for node in reversed(list(walk(arguments))))
    return next((slope for slope in slopes if slope is not ZERO and not integrand.varies(slope)), ZERO)


def rest_scores(response: Array, item: Index, level: Index) -> Array:
    """For each row, the standardised sum of its level's other responses, weighted as the items' first principal axis.

    Leaving out the row's own response keeps its item's loading from being positive by construction.
    """

    def item_means(values: Array) -> Array:
        return np.asarray(np.bincount(item, values)[item] / np.bincount(item)[item])

    deviations = response - item_means(response)
    standard = np.nan_to_num(deviations / np.sqrt(item_means(deviations**2)))
    loadings = np.ones(len(response))
    for _ in range(_POWER_STEPS):
        rest = np.bincount(level, loadings * standard)[level] - loadings * standard
        rest /= rest.std()
        loadings = item_means(standard * rest)
    return np.asarray(np.copysign(1.0, loadings.sum()) * rest)
