"""A posterior's bands for the rows of a series, at any number of steps ahead."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from thetahat.bayes.new_groups import with_new_latents
from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.language.steps import needs_forecast
from thetahat.likelihood.series.forecasts import SeriesPredictive
from thetahat.numerics.arrays import Array
from thetahat.numerics.chunks import chunks

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

#: The new values behind one band, and behind all the bands together. Many rows get by with fewer draws.
_VALUES, _VALUES_IN_ALL, _FEWEST_DRAWS = 40_000, 4_000_000, 400


@np.errstate(all="ignore")
def series_bands(post: Posterior, which: int, rows: Rows, ends: tuple[float, float]) -> Array:
    """The columns of `predict`, shape (7, rows). They are NaN on the rows of weight 0."""
    rng = np.random.default_rng(post.seed)
    asked = np.flatnonzero(rows.frequencies)
    affordable = max(_FEWEST_DRAWS, min(_VALUES, _VALUES_IN_ALL // len(asked)))
    likelihood, theta = with_new_latents(post.likelihood, rows, post.theta[:: -(-len(post.theta) // affordable)], rng)
    law = likelihood.observations[which].distribution.marginal

    def evaluate(expr: Expr) -> Array:
        parts = [likelihood.evaluate([expr], theta[some], rows)[0][:, asked] for some in chunks(len(theta), rows.size)]
        return np.concatenate(parts)

    columns = np.full((7, rows.size), np.nan)
    copies = max(1, affordable // len(theta))
    values = law.draw(lambda expr: np.tile(evaluate(expr), (copies, 1)), rng)
    columns[:, asked] = _summaries(evaluate(law.mean()), values, evaluate(law.variance()).mean(axis=0), ends)
    if needs_forecast(rows).any():
        predictive = SeriesPredictive(likelihood.transformed, theta[0], rows, post.seed)
        ahead, means, values = predictive.by_draw(which, theta)
        columns[:, ahead] = _summaries(means, values, values.var(axis=0) - means.var(axis=0), ends)
    return columns


def _summaries(means: Array, values: Array, noise: Array, ends: tuple[float, float]) -> Array:
    of_means, of_values = (np.quantile(x, ends, axis=0, method="inverted_cdf") for x in (means, values))
    return np.vstack([means.mean(axis=0), of_means, of_values, noise, means.var(axis=0)])
