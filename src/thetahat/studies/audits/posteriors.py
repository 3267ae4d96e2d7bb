"""Posterior means, sds and central intervals on a chunk of replicates.

Conjugate posteriors are exact. Others come by Pareto-smoothed importance sampling of the whole chunk, from each
replicate's mode, and a replicate whose weights are poor gets `posterior` itself.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.bayes.exact import Exact
from thetahat.bayes.posterior import closed_form, joint_problem, posterior_prepared
from thetahat.bayes.summaries import values_of
from thetahat.bayes.weighting import ImportanceWeights, StandardT, effective_draws
from thetahat.engine.graph import Expr, column_names
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks
from thetahat.numerics.curvature import DenseCurvature
from thetahat.studies.audits.refits import AuditFits
from thetahat.studies.audits.simulation import Simulation, drawn_bytes, possible
from thetahat.tables import Table
from thetahat.tables.data import Data

#: The draws of each round of importance sampling. Each round moves the proposal to the moments that it finds.
_ROUNDS = (256, 256, 2048)
_PROPOSAL = StandardT(df=4.0)
#: With this many effective draws, the Monte Carlo error adds a third of 1 % to the variance of an estimator.
_FEWEST_EFFECTIVE = 300
_NUMBERS = 1 << 19  # replicates × draws × parameters
_DRAWS = 2000


def posterior_summaries(
    stage: Simulation, rows: Rows, exprs: Sequence[Expr], prior: str | None, level: float, rng: np.random.Generator
) -> Array:
    """Shape (sets, expressions, 4): the mean, the sd and the interval's ends. NaN for a replicate that failed."""
    model, tails = stage.model.likelihood.model, np.array([1 - level, 1 + level]) / 2
    likelihood = stage.likelihood(priors=True, jeffreys=prior == "jeffreys")
    result, pending = np.full((rows.n_datasets, len(exprs), 4), np.nan), possible(likelihood, rows)
    # The model as written cannot read simulated outside measurements, nor censoring that is only stated.
    as_written = all(factor.by_row for factor in model.observations) and rows.columns.keys() >= set(
        column_names(expressions_of(model.observations))
    )

    def dataset(i: int) -> Data:
        return Data(Table((), rows.size, []), rows.single(i), model.levels, None, 0)

    joint = joint_problem(model, dataset(0), prior) if as_written else None
    for tried, i in enumerate(np.flatnonzero(pending).tolist() if joint else ()):
        assert joint is not None
        if exact := closed_form(joint.on(rows.single(i))):
            result[i], pending[i] = _exact(exact, exprs, tails, rng), False
        elif tried > 10 and pending[:i].all():
            break
    if pending.any():
        modes = AuditFits(likelihood, rows, stage.model.theta, rng)
        usable = pending & np.isfinite(modes.points()).all(axis=1)
        usable[[i for i, found in modes.diagnosed.items() if found is not None and found.diverging]] = False
        roots = _first_roots(modes, usable)
        at = np.flatnonzero(usable)
        for some in chunks(len(at), _ROUNDS[-1] * max(likelihood.transform.size, len(exprs)), _NUMBERS):
            result[at[some]] = _by_importance(modes, at[some], roots[at[some]], exprs, tails, rng)
        pending &= np.isnan(result[..., 0]).all(axis=1)
    known: dict[bytes, Array] = {}
    for i in np.flatnonzero(pending & as_written).tolist():
        if (key := drawn_bytes(rows, i)) not in known:
            known[key] = _in_full(likelihood, dataset(i), exprs, prior, tails, int(rng.integers(1 << 31)))
        result[i] = known[key]
    return result


def _of_draws(values: Array, tails: Array) -> list[float]:
    return [values.mean(), values.std(ddof=1), *np.quantile(values, tails)]


@np.errstate(all="ignore")
def _exact(exact: Exact, exprs: Sequence[Expr], tails: Array, rng: np.random.Generator) -> Array:
    found, theta = [], None
    for expr in exprs:
        if marginal := exact.marginal(expr):
            mean, variance = marginal.moments()
            found.append([mean.item(), np.sqrt(variance).item(), *marginal.quantile(tails[:, None])[:, 0]])
        else:
            theta = exact.draw(_DRAWS, rng) if theta is None else theta
            found.append(_of_draws(values_of(exact.likelihood, expr, theta), tails))
    return np.array(found)


@np.errstate(all="ignore")
def _in_full(
    likelihood: LogLikelihood, dataset: Data, exprs: Sequence[Expr], prior: str | None, tails: Array, seed: int
) -> Array:
    try:
        post = posterior_prepared(likelihood.model, dataset, prior=prior, draws=_DRAWS, seed=seed)
    except FitError:
        return np.full((len(exprs), 4), np.nan)
    found = np.array([_of_draws(values_of(post.likelihood, expr, post.theta), tails) for expr in exprs])
    return found if post.ok else np.full_like(found, np.nan)


def _root(covariance: Array) -> Array:
    """R with R·Rᵀ = covariance, for a stack of matrices in any units."""
    values, vectors = DenseCurvature(covariance).spectrum
    variances = np.abs(np.einsum("bii->bi", covariance))
    return np.asarray(variances[..., None] * vectors * np.sqrt(np.maximum(values, 1e-12))[:, None])


@np.errstate(all="ignore")
def _first_roots(modes: AuditFits, usable: Mask) -> Array:
    """First proposals: each mode's own covariance, or for a mode on an edge the scatter of the modes."""
    free = modes.likelihood.free
    covariance = DenseCurvature(modes.batch.result.information, free).inverse()
    if usable.sum() > 1:
        covariance[~modes.regular] = np.diag(modes.points()[usable].var(axis=0))
    return _root(covariance[:, free][:, :, free])


@np.errstate(all="ignore")
def _by_importance(
    modes: AuditFits, dataset_index: Index, root: Array, exprs: Sequence[Expr], tails: Array, rng: np.random.Generator
) -> Array:
    """The summaries of some replicates, or NaN for one whose weights are not reliable."""
    likelihood = modes.likelihood
    mode = modes.points()[dataset_index]
    free = likelihood.free
    centre = mode[:, free]
    count, size = centre.shape
    for draws in _ROUNDS:
        half = _PROPOSAL.draw((count, draws // 2, size), rng)
        x = np.concatenate([half, -half], axis=1)  # antithetic pairs
        points = centre[:, None] + x @ root.swapaxes(1, 2)
        theta = np.repeat(mode[:, None], draws, axis=1)
        theta[..., free] = points
        inside = np.clip(theta, likelihood.low, likelihood.high)
        flat = inside.reshape(-1, len(free))
        log_ratios = likelihood.value(flat, dataset_index.repeat(draws)).reshape(count, draws)
        log_ratios += likelihood.transform.log_jacobian(theta)
        log_ratios -= _PROPOSAL.log_density(np.einsum("bdi,bdi->bd", x, x), size)
        has_density = (theta == inside).all(axis=2) & np.isfinite(log_ratios)
        sample = ImportanceWeights.of(np.where(has_density, log_ratios, -np.inf))

        mean = (sample.weights[:, None] @ points)[:, 0]
        deviations = points - mean[:, None]
        covariance = (deviations * sample.weights[..., None]).swapaxes(1, 2) @ deviations
        moves = effective_draws(sample.weights) > 3 * size + 5
        centre = np.where(moves[:, None], mean, centre)
        root = np.where(moves[:, None, None], _root(covariance), root)
    values = likelihood.evaluate([likelihood.transform.rewrite(expr) for expr in exprs], flat)
    found = _of_weighted_draws(values.reshape(-1, count, draws), sample.weights, tails)
    return np.where(sample.are_reliable(_FEWEST_EFFECTIVE)[:, None, None], found.swapaxes(0, 1), np.nan)


def _of_weighted_draws(values: Array, weights: Array, tails: Array) -> Array:
    """The mean, the sd and the quantiles, in place of the last of the three axes."""
    values = np.where(weights > 0, values, 0.0)
    means = np.vecdot(values, weights)[..., None]
    sds = np.sqrt(np.vecdot((values - means) ** 2, weights))[..., None]
    order = values.argsort(axis=2)
    shares = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=2).cumsum(axis=2)
    ranks = np.stack([(shares < tail).sum(axis=2) for tail in tails], axis=2).clip(max=weights.shape[1] - 1)
    ends = np.take_along_axis(values, np.take_along_axis(order, ranks, axis=2), axis=2)
    return np.concatenate([means, sds, ends], axis=2)
