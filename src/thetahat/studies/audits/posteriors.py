"""Posterior means, sds and central intervals on a chunk of replicates.

Conjugate posteriors are exact. Others come by adaptive importance sampling of the whole chunk from each replicate's
mode, and a replicate whose weights are poor gets `posterior` itself.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from thetahat.bayes.exact import Exact
from thetahat.bayes.posterior import closed_form, joint_problem, posterior_prepared
from thetahat.bayes.summaries import values_of
from thetahat.engine.graph import Expr, column_names
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.language.factor import expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature
from thetahat.studies.audits.refits import AuditFits
from thetahat.studies.audits.simulation import Simulation, drawn_bytes, possible
from thetahat.tables import Table
from thetahat.tables.data import Data

#: The draws of each round of importance sampling, the proposal's degrees of freedom, and the fewest effective draws.
_ROUNDS, _DF, _ENOUGH = (256, 256, 2048), 4.0, 300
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
    as_written = all(law.by_row for law in model.observations) and rows.columns.keys() >= set(
        column_names(expressions_of(model.observations))
    )

    def dataset(i: int) -> Data:
        return Data(Table((), rows.size, []), rows.single(i), model.scope.levels, None, 0)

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
        size = max(1, _NUMBERS // (_ROUNDS[-1] * max(likelihood.transform.size, len(exprs))))
        roots, at = _roots(modes, usable), np.flatnonzero(usable)
        for dataset_index in (at[first : first + size] for first in range(0, len(at), size)):
            result[dataset_index] = _weighed(modes, dataset_index, roots[dataset_index], exprs, tails, rng)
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
    scale = np.sqrt(np.abs(np.einsum("bii->bi", covariance)))
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance / scale[:, None] / scale[..., None], posinf=0, neginf=0))
    return np.asarray(scale[..., None] * vectors * np.sqrt(np.maximum(values, 1e-12))[:, None])


@np.errstate(all="ignore")
def _roots(modes: AuditFits, usable: Mask) -> Array:
    """First proposals: each peak's own covariance, or for a mode on an edge the scatter of the modes."""
    free = modes.likelihood.low < modes.likelihood.high
    covariance = DenseCurvature(
        modes.batch.result.information, np.broadcast_to(free, modes.batch.theta.shape)
    ).inverse()
    if usable.sum() > 1:
        covariance[~modes.regular] = np.diag(modes.points()[usable].var(axis=0))
    return _root(covariance[:, free][:, :, free])


@np.errstate(all="ignore")
def _weighed(
    modes: AuditFits, dataset_index: Index, root: Array, exprs: Sequence[Expr], tails: Array, rng: np.random.Generator
) -> Array:
    objective, likelihood, mode = modes.likelihood, modes.likelihood, modes.points()[dataset_index]
    free = objective.low < objective.high
    centre, size = mode[:, free], int(free.sum())
    for draws in _ROUNDS:
        half = rng.standard_normal((len(dataset_index), draws // 2, size))
        half /= np.sqrt(rng.chisquare(_DF, (*half.shape[:2], 1)) / _DF)
        z = np.concatenate([half, -half], axis=1)
        theta = np.repeat(mode[:, None], draws, axis=1)
        theta[..., free] = points = centre[:, None] + z @ root.swapaxes(1, 2)
        flat = np.clip(theta, objective.low, objective.high).reshape(-1, len(free))
        logs = objective.value(flat, dataset_index.repeat(draws)).reshape(len(dataset_index), draws)
        logs += theta[..., likelihood.transform.logged & free].sum(axis=2)  # the Jacobian
        logs += (_DF + size) / 2 * np.log1p((z * z).sum(axis=2) / _DF)
        within = ((theta >= objective.low) & (theta <= objective.high)).all(axis=2) & np.isfinite(logs)
        weights = special.softmax(np.where(within, logs, -np.inf), axis=1)
        effective = 1 / (weights**2).sum(axis=1)
        mean = (weights[:, None] @ points)[:, 0]
        apart = points - mean[:, None]
        moved = effective > 3 * size + 5
        centre = np.where(moved[:, None], mean, centre)
        root = np.where(moved[:, None, None], _root((apart * weights[..., None]).swapaxes(1, 2) @ apart), root)
    values = likelihood.evaluate([likelihood.transform.rewrite(expr) for expr in exprs], flat).reshape(
        -1, *weights.shape
    )
    values = np.where(weights > 0, values, 0.0)
    means = (values * weights).sum(axis=2)
    sds = np.sqrt(((values - means[..., None]) ** 2 * weights).sum(axis=2))
    order = values.argsort(axis=2)
    shares = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=2).cumsum(axis=2)
    ranks = np.stack([(shares < tail).sum(axis=2) for tail in tails], axis=2).clip(max=weights.shape[1] - 1)
    ends = np.take_along_axis(values, np.take_along_axis(order, ranks, axis=2), axis=2)
    found = np.concatenate([means[..., None], sds[..., None], ends], axis=2).swapaxes(0, 1)
    return np.where((effective >= _ENOUGH)[:, None, None], found, np.nan)
