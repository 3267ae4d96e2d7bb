"""Starts for a hidden chain: each state is fitted to its own part of a split of the rows, as in one step of EM.

The rows are split by their scores in the fit without states, since those say which way each row would move the
parameters that may differ. States that overlap but last stand out in a moving average of the scores.
"""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import Expr, unknowns
from thetahat.engine.rows import Rows
from thetahat.language.chains import HiddenChain
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.chain_sum import lines_of, path_logs, weight_columns, with_weights
from thetahat.likelihood.terms import Term, TermSum
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.trust_region import trust_region_newton

#: The lengths of the moving averages.
_WINDOWS = (1, 1, 3, 7, 21)
#: The share of each row's weight that all states get alike, which keeps any from collapsing on tied values.
_SHARED_WEIGHT = 0.01
#: The fits to the parts end after this many iterations, or at this Newton decrement.
_ITERATIONS, _ROUGH = 8, 1.0


def chain_starts(
    likelihood: LogLikelihood, chain: HiddenChain, theta: Array, count: int, rng: np.random.Generator
) -> Array:
    """That many starts from one point, of which only the first state's parameters need be sensible."""
    series, transform = likelihood.model.series, likelihood.transform
    lines = lines_of(chain, likelihood.observations)
    if series is None or not lines:
        return np.tile(theta, (count, 1))
    logs = path_logs(lines, chain, series.seen)
    theta = theta.copy()
    for name in likelihood.model.by_state(chain):
        theta[transform.positions([name])] = theta[transform.layout[name]]
    alike = np.full((len(logs), 1, likelihood.rows.size), 1 / len(logs))
    pooled = _fitted(likelihood, logs, alike, theta[None])

    states = _splits(_scores(likelihood, logs, pooled), likelihood.rows.frequencies > 0, chain.size, count, rng)
    paths = np.zeros_like(states)
    for steps in range(chain.memory_of(len(logs)) + 1):
        paths = paths * chain.size + np.roll(states, steps, axis=1)
    weights = _SHARED_WEIGHT * alike + (1 - _SHARED_WEIGHT) * (paths == np.arange(len(logs))[:, None, None])
    starts = _fitted(likelihood, logs, weights, np.repeat(pooled, count, axis=0))

    at = transform.positions([chain.matrix])
    matrix = transform.joint[chain.matrix]
    counted = matrix.unconstrain(_shares_of_moves(states, chain.size))
    low, high = matrix.box()
    starts[:, at] = np.clip(counted, 0.99 * low + 0.01 * high, 0.01 * low + 0.99 * high)
    return starts


def _fitted(likelihood: LogLikelihood, logs: list[Expr], weights: Array, theta: Array) -> Array:
    """Near the maximum of Σ weight·log, for weights of shape (paths, problems, rows). The priors count too."""
    rows = Rows(likelihood.rows.size, {**likelihood.rows.columns, **weight_columns(weights)}, likelihood.rows.weights)
    term = Term(with_weights(logs), likelihood.row_term.constraints, (), rows)
    objective = TermSum([term, *likelihood.other_terms], likelihood.transform)
    return trust_region_newton(objective, theta, np.arange(len(theta)), iterations=_ITERATIONS, tolerance=_ROUGH).theta


def _scores(likelihood: LogLikelihood, logs: list[Expr], pooled: Array) -> Array:
    """Standardised, by the parameters that the first or the last state has to itself: shape (rows, parameters)."""
    transform = likelihood.transform
    first, last = (likelihood.jacobian(log, pooled, likelihood.rows)[0] for log in (logs[0], logs[-1]))
    own = {leaf.name for leaf in set(unknowns(logs[:1])) ^ set(unknowns(logs[-1:]))}
    at = transform.positions(name for name in transform.layout if name in own or not own)
    scores = np.nan_to_num(first[:, at], posinf=0, neginf=0)
    if not scores.any():
        scores = np.nan_to_num(last[:, at], posinf=0, neginf=0)
    scores = scores[:, scores.any(axis=0)]
    return np.asarray(scores / np.sqrt((scores**2).mean(axis=0)))


def _splits(scores: Array, counted: Mask, size: int, count: int, rng: np.random.Generator) -> Index:
    """A state for each start and row. The first starts cut each score alone into equal parts."""
    columns = scores.shape[1]
    states = np.empty((count, len(scores)), dtype=np.intp)
    for k in range(count):
        if k < min(columns, count // 4):
            key, shares = scores[:, k], np.full(size, 1 / size)
        else:
            direction = rng.standard_normal(columns) * rng.exponential(size=columns) ** 2
            key = scores @ direction if columns else rng.random(len(scores))
            key = np.convolve(key, np.ones(min(rng.choice(_WINDOWS), len(key))), "same")
            shares = rng.dirichlet(np.full(size, rng.choice([1.0, 5.0])))
        key = key + 1e-9 * rng.random(len(key))  # ties, as among counts, are split at random
        states[k] = np.searchsorted(np.quantile(key[counted], np.cumsum(shares)[:-1]), key)
    return states


def _shares_of_moves(states: Index, size: int) -> Array:
    """Each start's transition matrix, flat. Every move counts once more than it occurs."""
    counts = 1.0 + np.array([np.bincount(own[:-1] * size + own[1:], minlength=size**2) for own in states])
    by_origin = counts.reshape(-1, size, size)
    return np.asarray((by_origin / by_origin.sum(axis=2, keepdims=True)).reshape(counts.shape))
