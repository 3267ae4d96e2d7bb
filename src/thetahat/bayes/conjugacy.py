"""Conjugate posteriors, recognised from the graph.

A model is conjugate if its unknowns fall into independent blocks, each of which is one of these:

    Proportions   p or p[g] of bernoulli and binomial lines, with a beta prior
    Shares        the vector of categorical and multinomial lines, with a dirichlet prior
    Rates         a factor of poisson means or exponential rates, with a gamma prior (for its inverse, inverse_gamma)
    Regression    normal or lognormal lines with linear means, normal priors, and sds known up to one common factor

A flat prior and Jeffreys' are limits of these priors.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import CONSTANT, ONE, PARAMETER, ZERO, Expr, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.families.member import Member
from thetahat.families.vector import DirichletPrior
from thetahat.language.factor import Factor
from thetahat.language.vectors import category_counts
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index

_MOST_CELLS, _MOST_COEFFICIENTS = 50_000_000, 2_000
#: The share of a column's length that must be its own, and of the responses' that must be left over.
_RANK, _RESIDUAL = 1e-11, 1e-14


@dataclass(frozen=True)
class Proportions:
    """Each element is beta(a, b)."""

    name: str
    a: Array
    b: Array


@dataclass(frozen=True)
class Shares:
    """The vector is dirichlet(alpha)."""

    name: str
    alpha: Array


@dataclass(frozen=True)
class Rates:
    """Each element, raised to `power`, is gamma(shape, rate)."""

    name: str
    shape: Array
    rate: Array
    power: float


@dataclass(frozen=True)
class Regression:
    """Given λ, the coordinates of `names` are normal with covariance root·rootᵀ/λ. λ is 1, or `precision`'s."""

    names: tuple[str, ...]
    positions: Index
    mean: Array
    root: Array
    precision: Rates | None


Block = Proportions | Shares | Rates | Regression


def conjugate(likelihood: LogLikelihood) -> list[Block] | None:
    """The blocks of a joint problem's posterior, or None unless it is conjugate and proper."""
    if likelihood.model.conditions:
        return None
    lines = [law for law in likelihood.model.observations if names_in(*law.expressions)]
    blocks: list[Block] = []
    rest = []
    for name in likelihood.transform.parameters:
        own = [law for law in lines if name in names_in(*law.expressions)]
        laws = (likelihood.model.priors | likelihood.model.latent_laws).values()
        alone = all(names_in(*law.expressions) == [name] for law in [*own, *laws] if name in names_in(*law.expressions))
        found = alone and (
            _shares(likelihood, name) or _proportions(likelihood, name, own) or _rates(likelihood, name, own)
        )
        if found:
            blocks.append(found)
        else:
            rest.append(name)
    if not rest:
        return blocks
    regression = _regression(likelihood, rest)
    return [*blocks, regression] if regression else None


def power_of(expr: Expr, leaf: Expr) -> float | None:
    """k, if expr is leaf^k times something known."""
    if expr is leaf or not expr.has_parameters:
        return float(expr is leaf)
    if expr.op not in (ops.multiply, ops.divide, ops.sqrt, ops.power):
        return None
    first, last = power_of(expr.args[0], leaf), power_of(expr.args[-1], leaf) if len(expr.args) > 1 else 0.0
    if first is None or last is None:
        return None
    if expr.op is ops.power:
        return first * expr.args[1].number if expr.args[1].op is CONSTANT else None
    return first / 2 if expr.op is ops.sqrt else first + last if expr.op is ops.multiply else first - last


def _values(exprs: Sequence[Expr], rows: Rows) -> list[Array]:
    return [np.broadcast_to(data_values(expr, rows), rows.size) for expr in exprs]


def _spans(likelihood: LogLikelihood, name: str, low: float, high: float) -> bool:
    unknown = likelihood.transform.parameters[name]
    return bool((unknown.low == low).all() and (unknown.high == high).all())


def _prior(likelihood: LogLikelihood, name: str) -> tuple[str, list[Array]]:
    """The family of a prior and its arguments by level. The family is "" if the prior is no plain one."""
    if name not in likelihood.priors:
        return "jeffreys" if likelihood.has_default_prior else "flat", []
    law = likelihood.priors[name].distribution
    if not isinstance(law, Member) or any(arg.has_parameters for arg in law.args):
        return "", []
    return law.name, _values(law.args, likelihood.transformed.prior_term(name).rows)


def _totals(likelihood: LogLikelihood, law: Factor, leaf: Expr, exprs: Sequence[Expr]) -> Array:
    """Each expression summed over the rows of each of the leaf's levels."""
    rows = likelihood.rows if law.by_row else NO_ROWS
    level, weights = _values([leaf.args[0] if leaf.args else ZERO], rows)[0], rows.frequencies
    count = len(likelihood.transform.parameters[leaf.name].low)
    return np.array([np.bincount(level.astype(np.intp), weights * x, count) for x in _values(exprs, rows)])


def _shares(likelihood: LogLikelihood, name: str) -> Shares | None:
    if name not in likelihood.model.parameters or likelihood.model.parameters[name].remainder is None:
        return None
    if (
        not _spans(likelihood, name, 0, 1)
        or (counts := category_counts(likelihood.model, likelihood.rows, name)) is None
    ):
        return None
    if name not in likelihood.priors:
        return Shares(name, counts + (0.5 if likelihood.has_default_prior else 1.0))
    law = likelihood.priors[name].distribution
    if not isinstance(law, DirichletPrior) or any(alpha.op is not CONSTANT for alpha in law.concentrations):
        return None
    return Shares(name, counts + np.array([alpha.number for alpha in law.concentrations]))


def _proportions(likelihood: LogLikelihood, name: str, lines: Sequence[Factor]) -> Proportions | None:
    family, args = _prior(likelihood, name)
    if family == "uniform" and (args[0] <= 0).all() and (args[1] >= 1).all():
        family = "flat"
    if family not in ("beta", "flat", "jeffreys") or not lines or not _spans(likelihood, name, 0, 1):
        return None
    shapes = np.array(args) if family == "beta" else np.full((2, 1), 1.0 if family == "flat" else 0.5)
    for law in lines:
        member, y = law.distribution, law.response
        if not (isinstance(member, Member) and member.name in ("bernoulli", "binomial") and law.kind == "exact"):
            return None
        if unknowns([member.args[-1]]) != [member.args[-1]]:
            return None
        trials = member.args[0] if member.name == "binomial" else ONE
        shapes = shapes + _totals(likelihood, law, member.args[-1], [y, trials - y])
    return Proportions(name, shapes[0], shapes[1])


def _gamma_prior(
    likelihood: LogLikelihood, name: str, power: float, jeffreys: float | None, one_sided: bool
) -> Array | None:
    """The shape and rate of the prior of name^power, if that is a gamma or a limit of one.

    `one_sided` says that the likelihood itself rules out negative values, so that no bound need do so.
    """
    family, args = _prior(likelihood, name)
    if not (_spans(likelihood, name, 0, math.inf) or (one_sided and _spans(likelihood, name, -math.inf, math.inf))):
        return None
    if (family, power) in (("gamma", 1), ("inverse_gamma", -1)):
        return np.array(args)
    if (family, power) == ("exponential", 1):
        return np.array([np.ones(len(args[0])), args[0]])
    shape = {"flat": 1 / power, "jeffreys": jeffreys}.get(family)
    return None if shape is None else np.array([[shape], [0.0]])


def _one_sided(expr: Expr, leaf: Expr, rows: Rows) -> bool:
    """Whether an argument that must be positive is not, on any row, when the leaf is negative."""
    return not (_values(substitute([expr], {leaf: -ONE}), rows)[0] > 0).any()


def _rates(likelihood: LogLikelihood, name: str, lines: Sequence[Factor]) -> Rates | None:
    totals, powers, kinds = np.zeros((2, 1)), set(), set()
    one_sided = True
    for law in lines:
        member, kind = law.distribution, (law.distribution.name, law.kind)
        known = (("poisson", "exact"), ("exponential", "exact"), ("exponential", "censored"))
        if not isinstance(member, Member) or kind not in known or len(leaves := unknowns(member.args)) != 1:
            return None
        factor = substitute(member.args, {leaves[0]: ONE})[0]
        events, exposure = (law.response, factor) if member.name == "poisson" else (law.seen, factor * law.response)
        if factor.has_parameters or (_values([factor], likelihood.rows)[0] < 0).any():
            return None
        totals = totals + _totals(likelihood, law, leaves[0], [events, exposure])
        powers.add(power_of(member.args[0], leaves[0]))
        kinds.add(kind)
        one_sided &= _one_sided(member.args[0], leaves[0], likelihood.rows)
    if len(powers) != 1 or not (power := powers.pop()):
        return None
    # Under censoring the expected information, and so Jeffreys' prior, depends on how the limits came about.
    jeffreys = {("poisson", "exact"): 0.5, ("exponential", "exact"): 0.0}.get(kinds.pop()) if len(kinds) == 1 else None
    if (prior := _gamma_prior(likelihood, name, power, jeffreys, one_sided)) is None or not (prior + totals > 0).all():
        return None
    return Rates(name, (prior + totals)[0], (prior + totals)[1], power)


def _regression(likelihood: LogLikelihood, names: Sequence[str]) -> Regression | None:
    """Every line, and every coefficient's prior, is a row of one weighted least-squares problem."""
    transform = likelihood.transform
    lines = [law for law in likelihood.observations if not set(names).isdisjoint(names_in(*law.expressions))]
    if not lines or not all(_is_normal(law, ("normal", "lognormal")) for law in lines):
        return None
    scales = unknowns([_arguments(law)[1] for law in lines])
    if len(scales) > 1 or any(leaf.op is not PARAMETER for leaf in scales):
        return None
    coefficients = [name for name in names if not scales or name != scales[0].name]
    priors = {name: likelihood.priors[name] for name in coefficients if name in likelihood.priors}
    positions, leaf = transform.positions(coefficients), transform.rewrite(scales[0]) if scales else ZERO
    usable = (_spans(likelihood, name, -math.inf, math.inf) for name in coefficients)
    if not all(usable) or not all(_is_normal(law, ("normal",)) for law in priors.values()):
        return None
    if len(positions) > _MOST_COEFFICIENTS or transform.size * likelihood.rows.size * len(lines) > _MOST_CELLS:
        return None
    parts = [(law, likelihood.rows if law.by_row else NO_ROWS) for law in lines]
    parts += [(law, likelihood.transformed.prior_term(name).rows) for name, law in priors.items()]
    powers = {power_of(_arguments(law)[1], leaf) for law, _ in parts}
    if len(powers) != 1 or (power := powers.pop()) is None or bool(power) != bool(scales):
        return None

    origin, stacked, count = np.zeros((1, transform.size)), [np.zeros((len(positions) + 1,) * 2)], 0.0
    for law, rows in parts:
        (mean, sd), y = _arguments(law), law.response
        residual = (ops.log(y) if law.distribution.name == "lognormal" else y) - mean
        if not is_linear_in(residual, coefficients):
            return None
        weights = rows.frequencies
        known_sd = substitute([sd], {leaf: ONE} if scales else {})[0]
        offset, spread = likelihood.evaluate([residual, known_sd], origin, rows)[:, 0]
        if not (spread > 0).all():
            return None
        design = np.column_stack([-likelihood.jacobian(residual, origin, rows)[0][:, positions], offset])
        stacked.append(design * (np.sqrt(weights) / spread)[:, None])
        count += weights.sum()
    triangle = np.asarray(np.linalg.qr(np.concatenate(stacked), mode="r"))
    own, lengths = np.abs(np.diag(triangle)), np.linalg.norm(triangle, axis=0)
    if not np.isfinite(triangle).all() or (own[:-1] <= _RANK * lengths[:-1]).any():
        return None
    root = np.linalg.inv(triangle[:-1, :-1])
    centre = np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1])
    if not scales:
        return Regression(tuple(coefficients), positions, centre, root, None)

    # Jeffreys' prior has a factor √λ for each coefficient that it covers, and 1/λ for λ.
    covered = (len(positions) - len(transform.positions(priors))) / 2 * likelihood.has_default_prior
    one_sided = _one_sided(_arguments(lines[0])[1], leaf, likelihood.rows)
    prior = _gamma_prior(likelihood, scales[0].name, -2 * power, 0.0, one_sided)
    if prior is None or (prior[1, 0] == 0 and own[-1] <= _RESIDUAL * lengths[-1]):
        return None
    shape, rate = prior[0] + covered + (count - len(positions)) / 2, prior[1] + own[-1] ** 2 / 2
    precision = Rates(scales[0].name, shape, rate, -2 * power)
    return Regression(tuple(coefficients), positions, centre, root, precision) if shape[0] > 0 else None


def _is_normal(law: Factor, families: Sequence[str]) -> bool:
    return law.kind == "exact" and isinstance(law.distribution, Member) and law.distribution.name in families


def _arguments(law: Factor) -> tuple[Expr, ...]:
    assert isinstance(law.distribution, Member)
    return law.distribution.args


def is_linear_in(expr: Expr, names: Collection[str]) -> bool:
    """Whether an expression is linear in these unknowns, and has no others."""
    used = names_in(expr)
    return len(linear_names(expr, [name for name in used if name in names])) == len(used)
