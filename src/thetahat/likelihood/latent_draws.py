"""Fresh values of the latents, for a simulated data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

import numpy as np

from thetahat.engine.graph import ONE, Expr, gather, substitute, unknowns, walk
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.families.base import Distribution
from thetahat.families.vector import Evaluate
from thetahat.language.covariance import standard_score
from thetahat.language.factor import arguments_of
from thetahat.language.model import Model
from thetahat.likelihood.transformed import TransformedModel, level_rows
from thetahat.numerics.arrays import Array
from thetahat.tables.data import codes_of


def evaluator(theta: Array, layout: Mapping[str, int], rows: Rows) -> Evaluate:
    """An expression's values (problems, rows). If the rows hold several data sets, each problem has its own."""
    dataset_index = np.arange(len(theta)) if rows.n_datasets > 1 else None
    return lambda expr: program([expr], layout).values(theta, rows, dataset_index)[0]


def draw_latents(
    transformed: TransformedModel, names: Sequence[str], theta: Array, rows: Rows, rng: np.random.Generator
) -> tuple[Array, dict[str, int]]:
    """`theta` followed by a draw of these latents at each level of the rows, and the layout of both."""
    model, transform = transformed.model, transformed.transform
    layout = dict(transform.layout)
    parents = {
        name: {leaf.name for leaf in unknowns(model.latent_laws[name].expressions)} & (set(names) - {name})
        for name in names
    }
    laws = {name: model.latent_laws[name].map(transform.rewrite) for name in names}
    read = set(walk(arguments_of(laws.values())))
    #: The standard score of a member of a normal chain -> the variable from which that member was made.
    scores: dict[Expr, Expr] = {}
    for name in TopologicalSorter(parents).static_order():
        leaf = model.latent_laws[name].response
        score = standard_score(leaf, laws[name].distribution)
        distribution = laws[name].distribution.map(lambda expr: substitute([expr], scores)[0])
        low, high = _bounds_by_level(model, name, rows)
        by_level = level_rows(model, name, rows.single(0), len(low))
        evaluate = evaluator(theta, layout, by_level)
        if score is not None and score is not leaf and score in read:
            scores[score] = gather(f"#score {name}", leaf.args[0])
            layout[scores[score].name] = theta.shape[1]
            theta = np.hstack([theta, rng.standard_normal((len(theta), len(low)))])
            drawn = evaluator(theta, layout, by_level)(distribution.standardised(scores[score]).value)
        elif (value := distribution.point_mass()) is not None:
            drawn = evaluate(value)
        elif np.isinf([low, high]).all():
            drawn = distribution.draw(evaluate, rng)
        else:
            drawn = _draw_within(distribution, low, high, evaluate, rng)
        layout[name] = theta.shape[1]
        theta = np.hstack([theta, drawn])
    return theta, layout


def _bounds_by_level(model: Model, name: str, rows: Rows) -> tuple[Array, Array]:
    """A latent's bounds at each level in the rows. New levels have its general bounds, not those of a fixed level."""
    latent = model.latents[name]
    indices = rows.columns.keys() & map(codes_of, model.index_columns[name])
    count = 1 + max((int(np.nanmax(rows.columns[index])) for index in indices), default=0)
    added = max(count - latent.size, 0)
    return np.append(latent.low, [latent.low.min()] * added), np.append(latent.high, [latent.high.max()] * added)


def _draw_within(
    distribution: Distribution, low: Array, high: Array, evaluate: Evaluate, rng: np.random.Generator
) -> Array:
    """By rejection. What is still outside the bounds after many tries is NaN."""
    drawn = np.where(low == high, low, np.nan * evaluate(ONE))
    for _ in range(1000):
        fresh = distribution.draw(evaluate, rng)
        drawn = np.where(np.isnan(drawn) & (low <= fresh) & (fresh <= high), fresh, drawn)
        if not np.isnan(drawn).any():
            break
    return drawn
