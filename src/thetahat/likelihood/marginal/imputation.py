"""Starts for a model with a discrete latent: the maxima when a guess at each level is taken as data."""

from __future__ import annotations

import numpy as np
from scipy import special

from thetahat.engine.graph import CONSTANT, column, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.language.factor import Factor, Recording
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm, codes_in
from thetahat.likelihood.rows import RowSum
from thetahat.numerics.arrays import Array
from thetahat.numerics.curvature import conditional_errors

#: The guess as the latent's own distribution sees it, and as the rows do.
_WHOLE, _SOFT = column("#guess"), column("#soft guess")
#: The rows see a guess this far inside the ends of its range, so that a wrong one makes no row impossible.
_DOUBT = 0.05
#: Steps from a maximum to further starts, in units of the error that one row would leave.
_STEPS = np.array([0, 0.1, 0.3, 0.6])


class ImputedPilot:
    """A number of trials is guessed from the most successes at its level, and any other latent by the level's rank."""

    def __init__(self, likelihood: LogLikelihood, integrand: Integrand) -> None:
        effect = integrand.effects[0]
        rows = integrand.with_lookups(likelihood.rows)
        guesses = dict(zip((_WHOLE.name, _SOFT.name), _guesses(effect, integrand.observations, rows), strict=True))
        seen = {each.leaf: _SOFT for each in integrand.effects}
        factors = [factor.map(lambda expr: substitute([expr], seen)[0]) for factor in likelihood.observations]
        factors.append(Factor(effect.name, Recording.EXACT, (_WHOLE,), effect.distribution))
        imputed = Rows(rows.size, {**rows.columns, **guesses}, rows.weights)
        self.likelihood = RowSum(likelihood.transformed, imputed).with_observations(factors)

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        """The maxima, and random points ever farther from them."""
        steps = np.repeat(_STEPS[:variants], len(maxima))
        return self._moved(np.resize(maxima, (len(steps), maxima.shape[1])), steps, rng)

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        """The pilot has all the parameters, so its plausible points serve as they are."""
        return points

    def _moved(self, theta: Array, steps: Array, rng: np.random.Generator) -> Array:
        likelihood = self.likelihood
        unit = conditional_errors(likelihood.value_grad_hess(theta)[2]) * np.sqrt(likelihood.rows.frequencies.sum())
        moved = theta + steps[:, None] * np.minimum(unit, likelihood.max_step) * rng.standard_normal(theta.shape)
        margin = np.nan_to_num(_DOUBT * (likelihood.high - likelihood.low), posinf=0.0)
        return np.asarray(np.clip(moved, likelihood.low + margin, likelihood.high - margin))


def _guesses(effect: RandomEffectTerm, observations: list[Factor], rows: Rows) -> tuple[Array, Array]:
    """By row: a whole number in the latent's support, and the value that the row's own factors get."""
    codes = np.unique(codes_in(effect.leaf.args[0], rows), return_inverse=True)[1]
    ends = effect.distribution.support()[:2]
    low, high = (
        far if end.has_parameters else data_values(end, rows) for end, far in zip(ends, (0, np.inf), strict=True)
    )
    users = [factor for factor in observations if effect.leaf in unknowns(factor.expressions)]
    values = [np.nan_to_num(np.broadcast_to(data_values(factor.response, rows), rows.size)) for factor in users]
    counted = [y for factor, y in zip(users, values, strict=True) if _has_latent_trials(factor, effect)]
    if counted:
        most = np.zeros(codes.max() + 1)
        np.maximum.at(most, codes, np.max(counted, axis=0))
        guess = np.clip(most[codes] + (most[codes] > 0), low, high)
        return guess, guess
    means = np.bincount(codes, values[0]) / np.bincount(codes)
    ranks = (np.searchsorted(np.sort(means), means) + 0.5) / len(means)  # ties share the lowest rank
    if ends[1].op is CONSTANT and ends[1].number <= 1:
        lowest = means == means.min()  # many such are the levels at which nothing was seen
        guess = 1.0 * (~lowest if lowest.mean() > _DOUBT and lowest.sum() > 1 else ranks > 0.5)
    else:
        guess = np.floor(special.gammaincinv(2, ranks) * 1.5)
    guess = np.clip(low + guess[codes], low, high)
    return guess, np.clip(guess, low + _DOUBT, high - _DOUBT)


def _has_latent_trials(factor: Factor, effect: RandomEffectTerm) -> bool:
    return any(domain.whole and effect.leaf in unknowns([expr]) for expr, domain, _ in factor.distribution.arguments())
