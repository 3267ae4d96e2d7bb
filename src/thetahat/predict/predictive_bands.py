"""What a fit says about its latents, and about new rows of a seen or a new group."""

from __future__ import annotations

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr, column
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.base import REAL, Distribution
from thetahat.families.derived import INF, MINUS_INF, within
from thetahat.language.factor import Factor
from thetahat.likelihood.marginal.conditional import Cloud, Conditional
from thetahat.likelihood.marginal.integrand import RandomEffectTerm, codes_in
from thetahat.likelihood.predictive import LatentEstimate, in_range
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.trust_region import first_dataset
from thetahat.predict.links import fixed_ends, move
from thetahat.tables.data import Data

#: The step of the delta method's differences, in standard errors.
_STEP = 1e-3
#: A variance of a logarithm that says nothing of its size.
_ENDLESS = 1e4
_POINT = "#point"


def _average(shares: Array, values: Array, axis: int | tuple[int, ...] = 0) -> Array:
    return np.asarray(np.where(shares > 0, shares * values, 0.0).sum(axis=axis))


def _is_linear(conditional: Conditional, expr: Expr) -> bool:
    integrand = conditional.integrand
    return integrand.gaussian and not integrand.varies(*gradient(expr, [effect.z for effect in integrand.effects]))


def latent_estimates(optimum: Optimum) -> dict[str, LatentEstimate]:
    """Label, such as "u[north]" -> its estimate and standard error."""
    likelihood = optimum.likelihood
    conditional, latents = Conditional(likelihood, optimum.theta, likelihood.rows), likelihood.model.latents
    found = {name: np.full((2, len(latent.low)), np.nan) for name, latent in latents.items()}
    limit = optimum.theta.copy()  # a spread of 0 leaves the latents exactly at their mean
    limit[[at for at, end in optimum.diverging.items() if end == -np.inf and likelihood.transform.logged[at]]] = -np.inf
    with np.errstate(all="ignore"):
        for effect in conditional.integrand.effects if np.isfinite(optimum.loglik) else ():
            codes = codes_in(effect.leaf.args[0], likelihood.rows)
            first = np.unique(codes, return_index=True)[1]
            for cloud in conditional.clouds([effect.value], first, _is_linear(conditional, effect.value)):
                z = dict(zip(cloud.seen, cloud.z, strict=True))
                values = conditional.at_nodes([effect.value], cloud.rows, z, limit)[0]
                if optimum.diverging and np.isnan(values).any():
                    values = conditional.at_nodes([effect.value], cloud.rows, z)[0]
                mean = _average(cloud.shares, values)
                found[effect.name][:, codes[cloud.positions]] = (
                    mean,
                    np.sqrt(_average(cloud.shares, (values - mean) ** 2)),
                )
    return {
        label: LatentEstimate(*pair)
        for name, latent in latents.items()
        for label, pair in zip(latent.labels, found[name].T.tolist(), strict=True)
    }


def _rows_of(optimum: Optimum, fitted: Data, new: Data) -> Rows:
    """`Conditional` knows the fitted rows by their being the problem's own."""
    return optimum.likelihood.rows if new is fitted else new.rows


def impossible_rows(optimum: Optimum, fitted: Data, new: Data, law: Distribution) -> dict[str, Mask]:
    """An argument's name -> the rows on which it is more likely outside its range than in it, if there are any."""
    conditional = Conditional(optimum.likelihood, optimum.theta, _rows_of(optimum, fitted, new))
    found: dict[str, Mask] = {}
    for expr, domain, label in law.map(conditional.integrand.standard).arguments():
        if domain == REAL or (expr.op is ops.exp and domain.high == np.inf) or expr.op is ops.expit:
            continue
        inside = np.empty(conditional.rows.size)
        with np.errstate(all="ignore"):
            for cloud in conditional.clouds([expr]):
                z, shares = conditional.with_new(cloud, linear=False)
                values = conditional.at_nodes([expr], cloud.rows, z).reshape(shares.shape)
                inside[cloud.positions] = _average(shares, in_range(domain, values).astype(float), (0, 1))
        if (outside := inside < 0.5).any():
            found[label] = found.get(label, False) | outside
    return found


def log_predictive_latent(optimum: Optimum, fitted: Data, new: Data) -> Array:
    """Each row's log density given the fitted data, with the parameters at their estimates."""
    conditional = Conditional(optimum.likelihood, optimum.theta, _rows_of(optimum, fitted, new))
    result, lines = _log_densities(conditional), conditional.integrand.observations
    for line in lines:
        result[_off_support(conditional, line)] = -np.inf
    for line in lines:
        for outside in impossible_rows(optimum, fitted, new, line.distribution).values():
            result[outside] = np.nan
    return result


def _off_support(conditional: Conditional, line: Factor) -> Mask:
    """The rows whose value no latent makes possible. The integrand takes for granted that there are none."""
    integrand, y = conditional.integrand, line.response
    support = line.distribution.map(integrand.standard).support()
    low = MINUS_INF if integrand.varies(support.low) else support.low
    high = INF if integrand.varies(support.high) else support.high
    possible = within(y, support._replace(low=low, high=high))
    if line.distribution.discrete:
        possible *= ops.equal(y, ops.floor(y))
    return np.asarray(conditional.at_nodes([line.seen * (1 - possible)], conditional.rows, {})[0, 0] > 0)


def _log_densities(conditional: Conditional) -> Array:
    rows, result = conditional.rows, np.empty(conditional.rows.size)
    integrand = conditional.integrand
    with np.errstate(all="ignore"):
        if integrand.gaussian and [o.distribution.name for o in integrand.observations] == ["normal"]:
            observation = integrand.observations[0].map(integrand.standard)
            if observation.kind == "exact":
                mean, noise, seen = _moments(conditional, observation.distribution)
                miss = on_rows(observation.response, rows) - mean
                return np.asarray(-(miss**2 / (noise + seen) + np.log(2 * np.pi * (noise + seen))) / 2)
        for cloud in conditional.clouds([integrand.formula, *(effect.z for effect in integrand.effects)]):
            logs = np.where(cloud.shares > 0, np.log(cloud.shares) + conditional.log_density(cloud), -np.inf)
            result[cloud.positions] = special.logsumexp(logs, axis=0)
    return result


def _is_normal(conditional: Conditional, law: Distribution) -> bool:
    """Whether a new value is normal given the data."""
    return (
        law.name == "normal"
        and _is_linear(conditional, law.mean())
        and not conditional.integrand.varies(law.variance())
    )


def _moments(conditional: Conditional, law: Distribution) -> Array:
    """By row: the mean; the variance if the seen latents were known; and the variance that not knowing them adds."""
    exprs, linear = [law.mean(), law.variance()], _is_normal(conditional, law)
    result = np.empty((3, conditional.rows.size))
    for cloud in conditional.clouds(exprs, linear=linear):
        z, shares = conditional.with_new(cloud, linear)
        means, variances = conditional.at_nodes(exprs, cloud.rows, z).reshape(2, *shares.shape)
        given = np.where(cloud.shares > 0, _average(shares, means, 1) / cloud.shares, 0.0)
        mean = _average(cloud.shares, given)
        noise = _average(shares, variances + (means - given[:, None]) ** 2, (0, 1))
        result[:, cloud.positions] = mean, noise, _average(cloud.shares, (given - mean) ** 2)
    return result


def _directions(optimum: Optimum) -> Array:
    """Rows whose outer products add up to the covariance, but for coordinates that reach a limit on their own."""
    kept = ~(optimum.doubtful & (~optimum.likelihood.transform.logged | (np.diag(optimum.covariance) > _ENDLESS)))
    covariance = optimum.covariance * np.outer(kept, kept)
    errors = np.sqrt(np.abs(np.diag(covariance)))
    sizes, vectors = np.linalg.eigh(np.nan_to_num(covariance / errors / errors[:, None]))
    return np.asarray((errors[:, None] * vectors * np.sqrt(np.abs(sizes))).T[sizes > 1e-14])


def predict_latent(optimum: Optimum, fitted: Data, new: Data, which: int, level: float, seed: int) -> dict[str, Array]:
    """The columns of `Fit.predict`.

    For a seen group the mean is that group's own, and what is not known about its latents counts as parameter variance.
    For a new group the mean is that over all groups, and the spread of its latents counts as noise.
    """
    likelihood = optimum.likelihood
    rows = _rows_of(optimum, fitted, new)
    conditional = Conditional(likelihood, optimum.theta, rows, seed)
    law = likelihood.observations[which].distribution.marginal.map(conditional.integrand.standard)
    with np.errstate(all="ignore"):
        mean, noise, seen = _moments(conditional, law)
        # The variances of the estimates of the mean, and of the variance about it.
        of_mean, of_variance = np.zeros((2, rows.size))
        for direction in _directions(optimum):
            steps = optimum.theta + _STEP * np.array([[1], [-1]]) * direction
            up, down = (_moments(Conditional(likelihood, theta, rows, seed), law) for theta in steps)
            change = (up - down) / (2 * _STEP)
            of_mean, of_variance = of_mean + change[0] ** 2, of_variance + (change[1] + change[2]) ** 2
        if optimum.has(Status.NOT_CONVERGED | Status.UNIDENTIFIED | Status.SEPARATED) or not np.isfinite(
            optimum.loglik
        ):
            of_mean[:] = np.nan

        # Student's multipliers, on Satterthwaite's degrees of freedom. Those of the parameters' share are the groups'.
        spare = max(1, int(likelihood.n_groups(first_dataset(1))[0]) - 1)
        unsure, total = 2 * of_mean**2 / spare, noise + seen + of_mean
        for_mean = _student(2 * (seen + of_mean) ** 2 / unsure, spare, level) * np.sqrt(seen + of_mean)
        for_value = _student(2 * total**2 / (of_variance + unsure), spare, level)
        if _is_normal(conditional, law):
            low, high = (mean + side * for_value * np.sqrt(total) for side in (-1, 1))
        else:
            score = for_value * np.sqrt(np.where(np.isfinite(total / (noise + seen)), total / (noise + seen), 1.0))
            low, high = _quantiles(conditional, law, special.ndtr(-np.minimum(score, 7)))
        mean_low, mean_high = move(mean, np.array([-for_mean, for_mean]), *fixed_ends(law, rows))
    bands = {"mean_low": mean_low, "mean_high": mean_high, "low": low, "high": high}
    return {"mean": mean, **bands, "noise_variance": noise, "parameter_variance": seen + of_mean}


def _student(freedom: Array, least: int, level: float) -> Array:
    return np.asarray(special.stdtrit(np.clip(np.nan_to_num(freedom, nan=least), least, 1e9), (1 + level) / 2))


def _quantiles(conditional: Conditional, law: Distribution, tails: Array) -> Array:
    """The values with the given probabilities below and above them, with the latents integrated out."""
    result = np.empty((2, len(tails)))
    for cloud in conditional.clouds([argument.expr for argument in law.arguments()]):
        z, shares = conditional.with_new(cloud, linear=False)
        shares = shares.reshape(-1, cloud.rows.size)
        kept = shares.max(axis=1) > 1e-12
        z, tail = {effect: values[kept] for effect, values in z.items()}, tails[cloud.positions]
        result[:, cloud.positions] = [
            _quantile(conditional, law, cloud, z, shares[kept], tail, side) for side in (-1, 1)
        ]
    return result


def _quantile(
    conditional: Conditional,
    law: Distribution,
    cloud: Cloud,
    z: dict[RandomEffectTerm, Array],
    shares: Array,
    tail: Array,
    side: int,
) -> Array:
    """The value with probability `tail` beyond it: above it if `side` is 1, below it if -1. NaN if none is found."""
    from scipy.optimize import elementwise

    def at(expr: Expr, point: Array, some: Index, nodes: dict[RandomEffectTerm, Array]) -> Array:
        rows = Rows(len(some), {**cloud.rows.take(some).columns, _POINT: point})
        return np.asarray(conditional.at_nodes([expr], rows, {effect: x[:, some] for effect, x in nodes.items()})[0])

    every, middle = np.arange(len(tail)), {effect: _average(shares, x)[None] for effect, x in z.items()}
    quantile = law.quantile(column(_POINT))
    centre = at(quantile, np.full(len(tail), 0.5), every, middle)[0]
    start = at(quantile, tail if side < 0 else 1 - tail, every, middle)[0]
    step = np.maximum(np.abs(start - centre), 1.0 * law.discrete)
    log_tail = law.logcdf(column(_POINT)) if side < 0 else law.logsf(column(_POINT))

    def excess(y: Array, some: Index) -> Array:
        beyond = _average(shares[:, some.ravel()], np.exp(at(log_tail, y.ravel(), some.ravel(), z)))
        return (side * (1 - beyond / tail[some.ravel()])).reshape(y.shape)

    bracket = elementwise.bracket_root(excess, start - step, start + step, args=(every,)).bracket
    near = 0.25 if law.discrete else 0.0  # the root of a count's excess is at a jump
    root = elementwise.find_root(
        excess, bracket, args=(every,), tolerances={"xatol": near, "fatol": 1e-10}, maxiter=200
    )
    found = np.where(root.success, root.x, np.nan)
    return np.asarray(np.round(found) + 0.0 if law.discrete else found)
