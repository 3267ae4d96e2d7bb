"""The prior on its own: which parameters lack one, its mass, and draws from it."""

from __future__ import annotations

import math
from graphlib import TopologicalSorter

import numpy as np

from thetahat.engine.graph import Expr, column
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.families.base import Distribution
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import Derived
from thetahat.language.model import Model
from thetahat.language.processes import present_names
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.chunks import chunk_size, chunks

_ROUNDS = 50


def without_prior(model: Model) -> list[str]:
    """The free parameters to which the text gives no prior."""
    free = (name for name, unknown in model.parameters.items() if (unknown.low < unknown.high).any())
    return [name for name in free if name not in model.priors]


def improper_names(likelihood: LogLikelihood) -> list[str]:
    """The parameters whose prior has no known finite mass. A flat one between two bounds is a uniform."""
    parameters = likelihood.model.parameters
    open_ended = {name for name, unknown in parameters.items() if np.isinf([unknown.low, unknown.high]).any()}
    return [name for name in without_prior(likelihood.model) if likelihood.has_default_prior or name in open_ended]


def cut_vectors(model: Model) -> list[str]:
    """The probability vectors and correlation matrices with bounds or fixed levels, which renormalise no prior."""
    vectors = (unknown for unknown in model.parameters.values() if unknown.n_simplexes)
    cut = [unknown.name for unknown in vectors if unknown.low.any() or (unknown.high < 1).any()]
    matrices = (unknown for name, unknown in model.parameters.items() if unknown.blocks and name in model.priors)
    return cut + [unknown.name for unknown in matrices if (unknown.high - unknown.low < 2).any()]


def in_order(model: Model) -> list[str]:
    """The names that have a distribution, each after those on which it depends."""
    factors = model.priors | model.latent_laws
    uses = {name: present_names(factor) for name, factor in factors.items()}
    return [name for name in TopologicalSorter(uses).static_order() if name in factors]


def log_flat(likelihood: LogLikelihood) -> float:
    """The log density of the flat priors, if each has two bounds."""
    total = 0.0
    for unknown in (likelihood.model.parameters[name] for name in without_prior(likelihood.model)):
        widths = (unknown.high - unknown.low)[unknown.low < unknown.high]
        if count := unknown.n_simplexes:
            total += count * math.lgamma(len(widths) / count)
        else:
            total -= np.log(widths).sum()
    return float(total)


def draw_law(
    distribution: Distribution,
    ends: tuple[Array, Array],
    values: Array,
    layout: dict[str, int],
    rows: Rows,
    rng: np.random.Generator,
) -> Array:
    """A draw for each row of `values` and each of `rows`, from a distribution kept between two ends."""

    def evaluate(expr: Expr) -> Array:
        return np.asarray(program([expr], layout).values(values, rows)[0])

    with np.errstate(all="ignore"):
        drawn = distribution.draw(evaluate, rng)
        low, high = ends
        outside = ((drawn < low) | (drawn > high)) & (low < high)
        if outside.any() and isinstance(distribution, Derived):
            limits = {"#low": np.where(low < high, low, -np.inf), "#high": np.where(low < high, high, np.inf)}
            rows = Rows(rows.size, {**rows.columns, **limits})
            drawn = np.where(
                outside, Truncated(distribution, column("#low"), column("#high")).draw(evaluate, rng), drawn
            )
    return drawn


def unconditioned(likelihood: LogLikelihood, count: int, rng: np.random.Generator, base: Array | None = None) -> Array:
    """Draws of the user's parameters that heed their bounds, but no ordering or other condition.

    Those with an improper prior keep their values in `base`, or are NaN. So do the latents of a model with a process.
    """
    model, transform = likelihood.model, likelihood.transform
    values = np.full((count, transform.size), np.nan if base is None else base)
    improper, factors = improper_names(likelihood), model.priors | model.latent_laws
    together = model.latents if model.processes else ()
    distributed = (name for name in in_order(model) if name in transform.parameters and name not in together)
    for name in (*(name for name in model.parameters if name not in factors), *distributed):
        unknown, at = transform.parameters[name], transform.positions([name])
        held = unknown.low == unknown.high
        if name in factors:
            rows, ends = likelihood.transformed.prior_term(name).rows, (unknown.low, unknown.high)
            values[:, at] = draw_law(factors[name].distribution, ends, values, transform.layout, rows, rng)
        elif name not in improper and (rows_of_chances := unknown.n_simplexes):
            shares = rng.dirichlet(np.ones(len(at) // rows_of_chances), count * rows_of_chances)
            values[:, at] = shares.reshape(count, len(at))
        elif name not in improper:
            values[:, at] = rng.uniform(unknown.low, unknown.high, (count, len(at)))
        values[:, at[held]] = unknown.low[held]
    return values


def _allowed(likelihood: LogLikelihood, values: Array) -> Mask:
    """Which draws meet the text's conditions. One that involves a NaN is taken to hold."""
    allowed = np.ones(len(values), dtype=bool)
    for condition in likelihood.model.conditions:
        rows = likelihood.rows if condition.slack.by_row else Rows(1)
        slack = program([condition.slack], likelihood.transform.layout)
        for some in chunks(len(values), rows.size):
            allowed[some] &= ~(slack.values(values[some], rows)[0] < 0).any(axis=1)
    return allowed


def draw_prior(likelihood: LogLikelihood, count: int, rng: np.random.Generator, processes: bool = True) -> Array:
    """Draws of the user's parameters and latents, shape (count, size). NaN where a prior is improper.

    The latents of a model with a process are costly, and are NaN unless `processes` asks for them.
    """
    kept = np.empty((0, likelihood.transform.size))
    for _ in range(_ROUNDS):
        values = unconditioned(likelihood, max(count, 2000) if likelihood.model.conditions else count, rng)
        kept = np.concatenate([kept, values[_allowed(likelihood, values)]])
        if len(kept) >= count and processes and likelihood.model.processes:
            from thetahat.bayes.processes import with_prior_latents

            return with_prior_latents(likelihood, kept[:count], rng)
        if len(kept) >= count:
            return kept[:count]
    conditions = listing(condition.label for condition in likelihood.model.conditions)
    raise FitError(f"Too few draws from the priors meet {conditions}. Choose priors that favour it.")


def log_allowed(likelihood: LogLikelihood, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the prior probability of the conditions, by which they renormalise it, and its standard error."""
    if not likelihood.model.conditions:
        return 0.0, 0.0
    step = min(40_000, 2 * chunk_size(likelihood.transform.size))
    hits = tried = 0
    while hits < 10_000 and tried < _ROUNDS * step:
        hits += int(_allowed(likelihood, unconditioned(likelihood, step, rng)).sum())
        tried += step
    return (math.log(hits / tried), math.sqrt(1 / hits - 1 / tried)) if hits >= 10 else (math.nan, math.nan)
