"""The residuals of the fitted rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.interpreter import on_rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.families.traits import Event
from thetahat.language.competing import response_factor
from thetahat.language.new_rows import choose_response, positions
from thetahat.likelihood.predictive import Predictive
from thetahat.likelihood.ranks import Ranks, has_ranks, log_tails, ranks
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Data

KINDS = ("quantile", "response", "pearson")
#: A residual that keeps less than this share of its variance is mostly the rounding error of a difference.
_LEAST_VARIANCE_LEFT = 1e-10


@np.errstate(all="ignore")
def residuals(optimum: Optimum, kind: str, response: str | None, seed: int) -> Array:
    """What `Fit.residuals` returns: one for each fitted row of the response's own table."""
    likelihood = optimum.likelihood
    factor = likelihood.observations[choose_response(likelihood.model, response)]
    return _of_all_rows(optimum, kind, response, seed)[factor.describes(likelihood.rows)]


def _of_all_rows(optimum: Optimum, kind: str, response: str | None, seed: int) -> Array:
    if kind not in KINDS:
        raise ModelError(f"There are no residuals of the kind {kind!r}.{suggestion(str(kind), KINDS)}")
    optimum = optimum.stepwise
    likelihood = optimum.likelihood
    which = choose_response(likelihood.model, response)
    if not np.isfinite(optimum.loglik):
        raise FitError("This fit has no finite maximum, so it has no residuals. Its findings say what to change.")
    factor = response_factor(likelihood.observations, which)
    predictive = likelihood.predictive(optimum.theta, likelihood.rows, seed)
    if kind == "quantile" and not (factor.is_exact and predictive.is_normal(which)):
        return normal_scores(_ranks(optimum, which, predictive), np.random.default_rng(seed))
    if factor.distribution.event is Event.LABEL:
        raise ModelError(f'{factor.label} holds labels, which have no mean to differ from. Use kind="quantile".')
    mean, noise, latent = predictive.one_step_ahead(which) or predictive.moments(which)
    known = factor.response if factor.is_rounded else ops.where(factor.seen, factor.response, np.nan)
    differences = on_rows(known, likelihood.rows) - mean
    if kind == "response":
        return differences
    if kind == "pearson":
        return np.asarray(differences / np.sqrt(noise))
    # The latents have moved toward the row, which leaves its residual this much variance.
    left = noise - latent
    return np.where(left > _LEAST_VARIANCE_LEFT * noise, differences / np.sqrt(left), np.nan)


def residual_table(optimum: Optimum, fitted: Data, response: str | None, seed: int) -> Any:
    """A frame of each fitted row's number in its table, and its residuals of every kind that the response has."""
    fitted.require_all_rows("A table of residuals")
    model = optimum.likelihood.model
    factor = model.observations[choose_response(model, response)]
    kinds = KINDS[:1] if factor.distribution.event is Event.LABEL else KINDS
    columns = {kind: residuals(optimum, kind, response, seed) for kind in kinds}
    ordered = {kind: fitted.in_table_order(values) for kind, values in columns.items()}
    counted = fitted.counted()
    own = positions(counted.only(factor.describes(counted.rows)))
    return fitted.table.frame({"row": fitted.table.in_own_table(own) + 1, **ordered})


def _ranks(optimum: Optimum, which: int, predictive: Predictive) -> Ranks:
    """Each row's place in its distribution, averaged over any latents given the data."""
    likelihood = optimum.likelihood
    factor = response_factor(likelihood.observations, which)
    if has_ranks(factor.distribution):
        if likelihood.factorises:
            return Ranks(*(part[0] for part in ranks(likelihood, factor, optimum.theta[None], likelihood.rows)))
        tails = [ops.exp(tail) for tail in log_tails(factor)]
        means = predictive.expectations(tails, np.arange(likelihood.rows.size))
        if means is not None:
            return Ranks(*np.log(means))
    raise FitError(f'This kind of model gives {factor.label} no quantile residuals. Use kind="pearson".')


def normal_scores(place: Ranks, rng: np.random.Generator) -> Array:
    """The normal quantile of a random rank in each row's range (Dunn and Smyth 1996), from the nearer tail."""
    share = rng.random(len(place.below))
    lower = np.logaddexp(np.log1p(-share) + place.below, np.log(share) + place.up_to)
    upper = np.logaddexp(np.log1p(-share) + place.from_, np.log(share) + place.above)
    return np.where(lower < upper, special.ndtri_exp(lower), -special.ndtri_exp(upper))
