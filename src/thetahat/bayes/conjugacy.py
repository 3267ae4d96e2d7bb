"""Conjugate posteriors, recognised from the graph and the traits of its distributions.

A model is conjugate if its unknowns fall into independent blocks, each of which is one of these:

    beta        p or p[g] in likelihoods with a beta kernel, such as the binomial
    Dirichlet   the vector of categorical and multinomial likelihoods
    gamma       a power of an unknown that multiplies the argument of a gamma kernel, such as a Poisson mean
    regression  normal or lognormal likelihoods with linear means, normal priors, and sds known up to one factor

A flat prior and Jeffreys' are limits of the conjugate priors.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.engine.algebra import linear_names, names_in, power_of
from thetahat.engine.graph import CONSTANT, ONE, PARAMETER, ZERO, Expr, constant, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.families.traits import IDENTITY, Conjugacy, ConjugateKernel
from thetahat.language.factor import Factor
from thetahat.language.vectors import category_counts
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index

_MOST_CELLS = 50_000_000
_MOST_COEFFICIENTS = 2_000
#: A column of a design is collinear if no more than this share of its length is orthogonal to the earlier ones.
_COLLINEAR = 1e-11
#: A fit is exact, but for rounding, if the residuals have no more than this share of the responses' length.
_EXACT_FIT = 1e-14


@dataclass(frozen=True)
class BetaPosterior:
    """Each element is beta(a, b)."""

    name: str
    a: Array
    b: Array


@dataclass(frozen=True)
class DirichletPosterior:
    """The vector is dirichlet(alpha)."""

    name: str
    alpha: Array


@dataclass(frozen=True)
class GammaPosterior:
    """(sign·element)^power is gamma(shape, rate)."""

    name: str
    shape: Array
    rate: Array
    power: float
    sign: float


@dataclass(frozen=True)
class RegressionPosterior:
    """Given λ, the coordinates of `names` are normal with covariance root·rootᵀ/λ. λ is 1, or `precision`'s."""

    names: tuple[str, ...]
    positions: Index
    mean: Array
    root: Array
    precision: GammaPosterior | None


Block = BetaPosterior | DirichletPosterior | GammaPosterior | RegressionPosterior


def conjugate(likelihood: LogLikelihood) -> list[Block] | None:
    """The blocks of a joint likelihood's posterior, or None unless it is conjugate and proper."""
    model = likelihood.model
    if model.conditions or not likelihood.factorises or any(factor.is_partial for factor in model.observations):
        return None
    priors = (model.priors | model.latent_laws).values()
    blocks: list[Block] = []
    rest = []
    for name in likelihood.transform.parameters:
        own = [factor for factor in model.observations if name in names_in(*factor.expressions)]
        company = (names_in(*factor.expressions) for factor in [*own, *priors])
        block: Block | None = None
        if all(names == [name] for names in company if name in names):
            block = _dirichlet(likelihood, name) or _beta(likelihood, name, own) or _gamma(likelihood, name, own)
        if block:
            blocks.append(block)
        else:
            rest.append(name)
    if not rest:
        return blocks
    regression = _regression(likelihood, rest)
    return [*blocks, regression] if regression else None


def is_linear_in(expr: Expr, names: Collection[str]) -> bool:
    """Whether an expression is linear in these unknowns, and has no others."""
    used = names_in(expr)
    return len(linear_names(expr, [name for name in used if name in names])) == len(used)


def at_value(expr: Expr, leaf: Expr, value: float) -> Expr:
    """The expression with a number in place of a leaf."""
    return substitute([expr], {leaf: constant(value)})[0]


def _values(exprs: Sequence[Expr], rows: Rows) -> Array:
    return np.array([np.broadcast_to(data_values(expr, rows), rows.size) for expr in exprs])


def _spans(likelihood: LogLikelihood, name: str, low: float, high: float) -> bool:
    unknown = likelihood.transform.parameters[name]
    return bool((unknown.low == low).all() and (unknown.high == high).all())


def _sign(likelihood: LogLikelihood, name: str) -> float:
    return -1.0 if likelihood.transform.parameters[name].negative else 1.0


def _totals(likelihood: LogLikelihood, factor: Factor, leaf: Expr, exprs: Sequence[Expr]) -> Array:
    """Each expression summed over the rows of each of the leaf's levels."""
    rows = likelihood.rows if factor.by_row else NO_ROWS
    level, *values = _values([leaf.args[0] if leaf.args else ZERO, *exprs], rows)
    count = likelihood.transform.parameters[leaf.name].size
    return np.array([np.bincount(level.astype(np.intp), rows.frequencies * x, count) for x in values])


def _kernel(factor: Factor, conjugacy: Conjugacy) -> ConjugateKernel | None:
    """The kernel of a factor whose predictive distribution has a closed form too. Normals go to the regression."""
    distribution = factor.distribution
    if factor.is_binned or distribution.gaussian():
        return None
    kernel = distribution.conjugate_kernel(factor.response, factor.seen if factor.is_censored else None)
    if kernel is None or kernel.conjugacy is not conjugacy or distribution.compound(ONE, ONE) is None:
        return None
    return kernel if len(unknowns([kernel.argument])) == 1 and not unknowns(kernel.others) else None


def _written_prior(likelihood: LogLikelihood, name: str, conjugacy: Conjugacy, power: float = 1.0) -> Array | None:
    """The two arguments, by level, of the text's prior for name^power, if it is of this kind and they are known."""
    prior = likelihood.priors[name].distribution.conjugate_prior()
    if prior is None or (prior.conjugacy, prior.power) != (conjugacy, power) or unknowns([prior.a, prior.b]):
        return None
    return _values([prior.a, prior.b], likelihood.transformed.prior_rows[name])


def _common(values: Collection[float | None]) -> float | None:
    """The value that they all have, if there is one."""
    return next(iter(values)) if len(set(values)) == 1 else None


def _dirichlet(likelihood: LogLikelihood, name: str) -> DirichletPosterior | None:
    if likelihood.transform.parameters[name].remainder is None or not _spans(likelihood, name, 0, 1):
        return None
    if (counts := category_counts(likelihood.model, likelihood.rows, name)) is None:
        return None
    if name not in likelihood.priors:
        return DirichletPosterior(name, counts + (0.5 if likelihood.has_default_prior else 1.0))
    prior = likelihood.priors[name].distribution.category_weights()
    if prior is None or not prior.concentrations or any(alpha.op is not CONSTANT for alpha in prior.weights):
        return None
    return DirichletPosterior(name, counts + np.array([alpha.number for alpha in prior.weights]))


def _beta_prior(likelihood: LogLikelihood, name: str, jeffreys: float | None) -> Array | None:
    if name not in likelihood.priors:
        shape = jeffreys if likelihood.has_default_prior else 1.0
        return None if shape is None else np.full((2, 1), shape)
    prior = likelihood.priors[name].distribution
    if not prior.is_flat:
        return _written_prior(likelihood, name, Conjugacy.BETA)
    ends = [prior.support().low, prior.support().high]
    if unknowns(ends):
        return None
    low, high = _values(ends, likelihood.transformed.prior_rows[name])
    return np.ones((2, 1)) if (low <= 0).all() and (high >= 1).all() else None


def _beta(likelihood: LogLikelihood, name: str, factors: Sequence[Factor]) -> BetaPosterior | None:
    if not factors or not _spans(likelihood, name, 0, 1):
        return None
    totals, jeffreys = np.zeros((2, 1)), []
    for factor in factors:
        kernel = _kernel(factor, Conjugacy.BETA)
        if kernel is None or unknowns([kernel.argument]) != [kernel.argument]:
            return None
        totals = totals + _totals(likelihood, factor, kernel.argument, [kernel.a, kernel.b])
        jeffreys.append(kernel.jeffreys)
    prior = _beta_prior(likelihood, name, _common(jeffreys))
    return None if prior is None else BetaPosterior(name, *(prior + totals))


def _gamma_prior(
    likelihood: LogLikelihood, name: str, power: float, jeffreys: float | None, one_sided: bool
) -> Array | None:
    """The shape and rate of the prior of |name|^power, if that is a gamma or a limit of one.

    `one_sided` says that the likelihood itself rules out negative values, so that no bound need do so.
    """
    half_line = sorted([0, _sign(likelihood, name) * math.inf])
    if not (_spans(likelihood, name, *half_line) or (one_sided and _spans(likelihood, name, -math.inf, math.inf))):
        return None
    if name in likelihood.priors:
        return _written_prior(likelihood, name, Conjugacy.GAMMA, power)
    shape = jeffreys if likelihood.has_default_prior else 1 / power
    return None if shape is None else np.array([[shape], [0.0]])


def _one_sided(expr: Expr, leaf: Expr, rows: Rows) -> bool:
    """Whether an argument that must be positive is not, on any row, when the leaf is negative."""
    return not (_values([at_value(expr, leaf, -1)], rows) > 0).any()


def _gamma(likelihood: LogLikelihood, name: str, factors: Sequence[Factor]) -> GammaPosterior | None:
    totals, powers, jeffreys = np.zeros((2, 1)), [], []
    sign = _sign(likelihood, name)
    one_sided = True
    for factor in factors:
        if (kernel := _kernel(factor, Conjugacy.GAMMA)) is None:
            return None
        leaf = unknowns([kernel.argument])[0]
        power = power_of(kernel.argument, leaf)
        if not power or (_values([at_value(kernel.argument, leaf, sign)], likelihood.rows) < 0).any():
            return None
        totals = totals + _totals(likelihood, factor, leaf, [kernel.a, at_value(kernel.b, leaf, sign)])
        powers.append(power / kernel.power)
        jeffreys.append(kernel.jeffreys)
        one_sided &= _one_sided(kernel.argument, leaf, likelihood.rows)
    if (power := _common(powers)) is None:
        return None
    prior = _gamma_prior(likelihood, name, power, _common(jeffreys), one_sided)
    if prior is None or not (prior + totals > 0).all():
        return None
    shape, rate = prior + totals
    return GammaPosterior(name, shape, rate, power, sign)


def _regression(likelihood: LogLikelihood, names: Sequence[str]) -> RegressionPosterior | None:
    """Every observation, and every coefficient's prior, is a row of one weighted least-squares problem."""
    model, transform = likelihood.model, likelihood.transform
    observed = [factor for factor in model.observations if not set(names).isdisjoint(names_in(*factor.expressions))]
    sds = [form.sd for factor in observed if factor.is_exact and (form := factor.distribution.gaussian())]
    scales = unknowns(sds)
    if not observed or len(sds) < len(observed) or len(scales) > 1 or any(leaf.op is not PARAMETER for leaf in scales):
        return None
    coefficients = [name for name in names if not scales or name != scales[0].name]
    positions = transform.positions(coefficients)
    if not all(_spans(likelihood, name, -math.inf, math.inf) for name in coefficients):
        return None
    if len(positions) > _MOST_COEFFICIENTS or transform.size * likelihood.rows.size * len(observed) > _MOST_CELLS:
        return None
    with_prior = [name for name in coefficients if name in likelihood.priors]
    parts = [(factor, likelihood.rows if factor.by_row else NO_ROWS) for factor in observed]
    for name in with_prior:
        prior = (model.priors | model.latent_laws)[name]
        form = prior.distribution.gaussian()
        if form is None or form.link != IDENTITY or unknowns([form.sd]) != scales:
            return None
        sds.append(form.sd)
        parts.append((prior, likelihood.transformed.prior_rows[name]))
    power = _common([power_of(sd, scales[0]) for sd in sds]) if scales else 1.0
    if not power:
        return None

    known_sds = [at_value(sd, scales[0], _sign(likelihood, scales[0].name)) for sd in sds] if scales else sds
    triangle = _least_squares_triangle(likelihood, parts, known_sds, coefficients)
    if triangle is None:
        return None
    centre = np.asarray(np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1]), dtype=float)
    root = np.asarray(np.linalg.inv(triangle[:-1, :-1]), dtype=float)
    if not scales:
        return RegressionPosterior(tuple(coefficients), positions, centre, root, None)

    scale = scales[0].name
    gamma = _gamma_prior(likelihood, scale, -2 * power, 0.0, _one_sided(sds[0], scales[0], likelihood.rows))
    residual = abs(triangle[-1, -1])
    if gamma is None or (gamma[1, 0] == 0 and residual <= _EXACT_FIT * np.linalg.norm(triangle[:, -1])):
        return None
    shape = gamma[0] + (sum(rows.frequencies.sum() for _, rows in parts) - len(positions)) / 2
    if likelihood.has_default_prior:  # Jeffreys' prior has a factor √λ for each coefficient that it covers
        shape += (len(positions) - len(transform.positions(with_prior))) / 2
    precision = GammaPosterior(scale, shape, gamma[1] + residual**2 / 2, -2 * power, _sign(likelihood, scale))
    return RegressionPosterior(tuple(coefficients), positions, centre, root, precision) if shape[0] > 0 else None


def _least_squares_triangle(
    likelihood: LogLikelihood, parts: Sequence[tuple[Factor, Rows]], sds: Sequence[Expr], coefficients: Sequence[str]
) -> Array | None:
    """R in the QR decomposition of the weighted [design, response]. None unless it is linear and of full rank."""
    transform = likelihood.transform
    positions = transform.positions(coefficients)
    origin = np.zeros((1, transform.size))
    stacked = [np.zeros((len(positions) + 1,) * 2)]
    for (factor, rows), sd in zip(parts, sds, strict=True):
        form = factor.distribution.gaussian()
        assert form is not None
        residual = transform.rewrite(form.link(factor.response)) - transform.rewrite(form.mean)
        if not is_linear_in(residual, coefficients):
            return None
        response, spread = likelihood.evaluate([residual, sd], origin, rows)[:, 0]
        if not (spread > 0).all():
            return None
        design = -likelihood.jacobian(residual, origin, rows)[0][:, positions]
        stacked.append(np.column_stack([design, response]) * (np.sqrt(rows.frequencies) / spread)[:, None])
    triangle = np.asarray(np.linalg.qr(np.concatenate(stacked), mode="r"))
    collinear = np.abs(np.diag(triangle)) <= _COLLINEAR * np.linalg.norm(triangle, axis=0)
    return triangle if np.isfinite(triangle).all() and not collinear[:-1].any() else None
