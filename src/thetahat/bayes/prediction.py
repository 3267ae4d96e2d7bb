"""What a posterior says of rows: predictions with bands, predictive densities, and simulated data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from thetahat.bayes.exact import Exact
from thetahat.bayes.new_groups import over_new_groups, with_new_latents
from thetahat.bayes.priors import draw_prior, improper_names
from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ZERO, Expr, column_names, constant
from thetahat.engine.interpreter import on_rows
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.families import FAMILIES
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.families.vector import Categorical
from thetahat.findings import warn
from thetahat.language.factor import Factor, expressions_of
from thetahat.language.new_rows import aligned, choose_response, covariates, new_rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.predict import simulation as by_row
from thetahat.predict.from_fit import COLUMNS
from thetahat.tables.data import Data, codes_of
from thetahat.tables.output import indexed_like

if TYPE_CHECKING:
    from thetahat.bayes.result import Posterior

_BLOCK = 1 << 21  # numbers held at once
#: New values behind a band: as many as this where the rows are few, and never fewer than the draws.
_VALUES, _VALUES_IN_ALL = 40_000, 4_000_000


def pointwise(likelihood: LogLikelihood, theta: Array, rows: slice) -> Array:
    """The log-likelihood of some of the problem's rows: shape (draws, rows)."""
    chosen = np.arange(likelihood.rows.size)[rows]
    if not _rowwise(likelihood):
        return likelihood.pointwise(theta)[:, chosen]
    return likelihood.on(likelihood.rows.take(chosen)).pointwise(theta)


def _rowwise(likelihood: LogLikelihood) -> bool:
    return not needs_all_rows(expressions_of(likelihood.observations))


def _blocks(post: Posterior, rows: Rows, draws: int) -> Iterator[Rows]:
    """So few of the rows at a time that each can have a number for every draw."""
    step = max(1, _BLOCK // draws if _rowwise(post.likelihood) else rows.size)
    for first in range(0, rows.size, step):
        yield rows.take(np.arange(first, min(first + step, rows.size)))


def _pieces(
    post: Posterior, rows: Rows, theta: Array, rng: np.random.Generator
) -> Iterator[tuple[LogLikelihood, Array]]:
    """The problem on a few of the rows at a time, each with its draws."""
    model = post.likelihood.model
    for some in _blocks(post, rows, len(theta)):
        columns = dict(some.columns)
        for name, unknown in model.latents.items():  # number the new levels of these rows without gaps
            keys = [key for key in map(codes_of, model.binding.indexed[name]) if key in columns]
            levels = np.union1d(np.arange(len(unknown.low)), [columns[key] for key in keys])
            columns |= {key: np.searchsorted(levels, columns[key]).astype(float) for key in keys}
        yield with_new_latents(post.likelihood, Rows(some.size, columns), theta, rng)


def _check_proper(post: Posterior) -> None:
    if post.method == "none":
        raise FitError("The posterior is improper, so it predicts nothing. Give the parameters proper priors.")


def _read(post: Posterior, new: object, exprs: Sequence[Expr]) -> Data:
    """The new table, with the columns that the expressions and their latents' laws use."""
    _check_proper(post)
    model = post.likelihood.model
    return new_rows(model, post.dataset, new, [*exprs, *covariates(model.latent_laws.values())])


def predict(post: Posterior, new: object, level: float, response: str | None) -> Any:
    """The frame that `Posterior.predict` returns."""
    check_level(level)
    which = choose_response(post.likelihood.model, response)
    dataset = _read(post, new, covariates([post.likelihood.model.observations[which]]))
    columns = predict_rows(post, which, dataset.rows, level)
    if bad := np.count_nonzero(np.isnan(columns.get("low", 0.0))):
        message = f"On {bad:,} of the rows the family's arguments leave their range, so nothing is predicted there."
        warn(message)
    frame = dataset.table.frame({name: aligned(dataset, post.dataset, values) for name, values in columns.items()})
    return indexed_like(frame, new)


def predict_rows(post: Posterior, which: int, rows: Rows, level: float) -> dict[str, Array]:
    """The columns of a prediction, for the observation at position `which`."""
    line, ends = post.likelihood.model.observations[which], ((1 - level) / 2, (1 + level) / 2)
    used = column_names(covariates([line, *post.likelihood.model.latent_laws.values()]))
    size, back = rows.size, np.arange(rows.size)
    if rows.size and _rowwise(post.likelihood):  # equal rows get one prediction
        table = np.array([np.zeros(size), *(rows.columns[name] for name in used)])
        _, first, back = np.unique(table, axis=1, return_index=True, return_inverse=True)
        rows = rows.take(first)
    if isinstance(line.distribution, Categorical):
        found = _category_bands(post, which, rows, ends)
    else:
        closed = _closed_bands(post.exact, line, rows, ends) if post.exact and _seen(post, rows) else None
        found = dict(zip(COLUMNS, _drawn_bands(post, which, rows, ends) if closed is None else closed, strict=True))
    return {name: values[back] for name, values in found.items()}


def _seen(post: Posterior, rows: Rows) -> bool:
    """Whether there are rows, and all their levels were fitted."""
    counts = {codes_of(header): len(levels) for header, levels in post.dataset.levels.items()}
    return rows.size > 0 and all((rows.columns[key] < counts[key]).all() for key in counts.keys() & rows.columns.keys())


def _closed_bands(exact: Exact, line: Factor, rows: Rows, ends: tuple[float, float]) -> Array | None:
    found = exact.predictive(line, rows)
    if found is None or found.mean is None:
        return None
    mean, doubt = found.mean.moments()
    low, high = (on_rows(found.law.quantile(constant(p)), found.rows) for p in ends)
    with np.errstate(invalid="ignore"):
        noise = np.where(np.isinf(doubt), np.inf, on_rows(found.law.variance(), found.rows) - doubt)
    return np.array([mean, *map(found.mean.quantile, ends), low, high, noise, doubt])


def _drawn_bands(post: Posterior, which: int, rows: Rows, ends: tuple[float, float]) -> Array:
    law = post.likelihood.observations[which].distribution
    with np.errstate(all="ignore"):
        *for_mean, noise, doubt = _drawn_moments(post, law.mean(), law.variance(), rows, ends)
        return np.array([*for_mean, *_drawn_ends(post, law, rows, ends), noise, doubt])


def _drawn_moments(post: Posterior, mean: Expr, variance: Expr, rows: Rows, ends: tuple[float, float]) -> Array:
    """By row: the mean, the two ends of its band, the noise variance and the parameter variance."""
    parts = [np.empty((5, 0))]
    for some in _blocks(post, rows, len(post.theta)):
        means, noise = over_new_groups(post.likelihood, mean, variance, some, post.theta, post.seed)
        doubt = np.where(np.isinf(means).any(axis=0), np.inf, means.var(axis=0))
        parts.append(np.vstack([means.mean(axis=0), _quantiles(means, ends), noise.mean(axis=0), doubt]))
    return np.concatenate(parts, axis=1)


def _drawn_ends(post: Posterior, law: Distribution, rows: Rows, ends: tuple[float, float]) -> Array:
    """The band of a new observation. Each draw gives several, unless the rows or the unknowns are many."""
    rng, width = np.random.default_rng(post.seed), max(rows.size, post.likelihood.transform.size // 4, 1)
    copies = max(1, min(_VALUES, _VALUES_IN_ALL // width) // len(post.theta))
    parts = [np.empty((2, 0))]
    for likelihood, theta in _pieces(post, rows, np.tile(post.theta, (copies, 1)), rng):
        parts.append(_quantiles(law.draw(partial(_evaluate, likelihood, theta), rng), ends))
    return np.concatenate(parts, axis=1)


def _evaluate(likelihood: LogLikelihood, theta: Array, expr: Expr) -> Array:
    return np.asarray(likelihood.evaluate([expr], theta, likelihood.rows)[0])


def _quantiles(values: Array, ends: tuple[float, float]) -> Array:
    """Values that were drawn, not ones between them, so that a count's are whole and an infinity stays one."""
    return np.quantile(values, ends, axis=0, method="inverted_cdf")


def _category_bands(post: Posterior, which: int, rows: Rows, ends: tuple[float, float]) -> dict[str, Array]:
    """p[label], low[label] and high[label]: each category's probability and its band."""
    written, found = post.likelihood.model.observations[which], dict[str, Array]()
    assert isinstance(written.distribution, Categorical)
    labels = post.dataset.levels[written.response.name[1:-1]]
    for label, share in zip(labels, written.distribution.probabilities, strict=True):
        if post.exact and rows.size and (marginal := post.exact.marginal(share, rows)):
            columns = np.array([marginal.moments()[0], *map(marginal.quantile, ends)])
        else:
            columns = _drawn_moments(post, post.likelihood.transform.rewrite(share), ZERO, rows, ends)[:3]
        found |= zip((f"{name}[{label}]" for name in ("p", "low", "high")), columns, strict=True)
    return found


def log_predictive(post: Posterior, new: object) -> Array:
    """Each row's log density or probability, averaged over the posterior. NaN where a cell is empty."""
    dataset = _read(post, new, expressions_of(post.likelihood.model.observations))
    by_row.check_recording(post.likelihood, dataset)
    values = _closed_densities(post.exact, dataset.rows) if post.exact and _seen(post, dataset.rows) else None
    if values is None:
        total = sum((by_row.log_density(law) for law in post.likelihood.observations if law.by_row), ZERO)
        parts = [np.empty(0)]
        for likelihood, theta in _pieces(post, dataset.rows, post.theta, np.random.default_rng(post.seed)):
            with np.errstate(invalid="ignore"):
                parts.append(np.logaddexp.reduce(_evaluate(likelihood, theta, total), axis=0))
        values = np.concatenate(parts) - math.log(len(post.theta))
    return aligned(dataset, post.dataset, values)


def _closed_densities(exact: Exact, rows: Rows) -> Array | None:
    """The sum of the lines' closed forms, unless two lines share a parameter. A vector's columns are one line."""
    lines = [law for law in exact.likelihood.model.observations if law.by_row]
    owners = {
        (exact.block_of(name), getattr(law.distribution, "group", law.label))
        for law in lines
        for name in names_in(*law.expressions)
    }
    if len(owners) > len(dict(owners)):
        return None
    total = np.zeros(rows.size)
    for line in lines:
        if line.distribution.name == "lognormal" and line.kind == "exact":
            line, total = _logged(line), total - on_rows(ops.log(line.response), rows)
        if (found := exact.predictive(line, rows)) is None:
            return None
        total = total + on_rows(by_row.log_density(replace(line, distribution=found.law)), found.rows)
    return None if np.isnan(total).any() else total


def _logged(line: Factor) -> Factor:
    assert isinstance(line.distribution, Member)
    return replace(
        line, parts=(ops.log(line.response),), distribution=Member(FAMILIES["normal"], line.distribution.args)
    )


def simulated_table(post: Posterior, new: object, reps: int, prior: bool, seed: int) -> Any:
    """Data sets from the posterior predictive distribution, or from the prior's, whose latents are drawn too."""
    if prior and (names := improper_names(post.likelihood)):
        raise FitError(f"{listing(names)} cannot be drawn from a {post.prior} prior. Give each a prior in the text.")
    if not prior:
        _check_proper(post)

    def source(dataset: Data, rng: np.random.Generator) -> tuple[LogLikelihood, Array]:
        if prior:
            theta = post.likelihood.transform.unconstrain(draw_prior(post.likelihood, reps, rng))
        else:
            theta = post.theta[rng.choice(len(post.theta), reps, replace=reps > len(post.theta))]
        return with_new_latents(post.likelihood, dataset.rows, theta, rng)

    return by_row.drawn_table(post.likelihood, post.dataset, new, reps, seed, source)
