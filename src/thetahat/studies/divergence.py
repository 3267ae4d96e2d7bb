"""`kl` and `entropy`: the Kullback-Leibler divergence between two distributions, and the entropy of one, in nats."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln, kl_div, log_expit, rel_entr

from thetahat.engine.graph import CONSTANT, ZERO, Expr, column_names, constant
from thetahat.engine.implicit import Integral, variable
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import DataError, FitError, ModelError, listing
from thetahat.families.base import Distribution
from thetahat.families.combinators.density import Density
from thetahat.families.derived import Derived
from thetahat.families.member import Member
from thetahat.families.vector import Categorical
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.language.binding import bind
from thetahat.language.new_rows import aligned, choose_response, covariates, new_rows
from thetahat.likelihood.information.expectation import Given, at_points, by_case, components, continuous_points, points
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.quadrature.rules import tanh_sinh
from thetahat.studies.setting import setting
from thetahat.tables.data import Data, Levels, codes_of

_Y, _LOWER, _UPPER, _ROW = (variable() for _ in range(4))
#: It reaches tail probabilities of 1e-275, since a log ratio may grow almost as fast as a tail falls.
_FAR = tanh_sinh(1 / 32, 192)
_DEPTHS = np.geomspace(2, 600, 24)
_CASES = 128  # at a time


def _normal(m: Array, s: Array, n: Array, t: Array) -> Array:
    excess = (s - t) / t * (s + t) / t
    return np.asarray(
        (excess + ((m - n) / t) ** 2) / 2 - np.where(abs(excess) < 0.5, np.log1p(excess) / 2, np.log(s / t))
    )


def _gamma(a: Array, b: Array, c: Array, d: Array) -> Array:
    return np.asarray((a - c) * digamma(a) - gammaln(a) + gammaln(c) + c * np.log(b / d) + a * (d - b) / b)


def _beta(a: Array, b: Array, c: Array, d: Array) -> Array:
    both = digamma(a + b)
    return np.asarray(betaln(c, d) - betaln(a, b) + (a - c) * (digamma(a) - both) + (b - d) * (digamma(b) - both))


#: A family's name -> the divergence between two of its members, given the usual arguments of one and then the other.
_DIVERGENCES: dict[str, Callable[..., Array]] = {
    "normal": _normal,
    "lognormal": _normal,
    "exponential": lambda b, d: kl_div(1.0, d / b),
    "gamma": _gamma,
    "inverse_gamma": _gamma,
    "beta": _beta,
    "cauchy": lambda m, s, n, t: np.log1p((((s - t) / s) ** 2 + ((m - n) / s) ** 2) * (s / t) / 4),
    "poisson": kl_div,
    "bernoulli": lambda p, q: rel_entr(p, q) + rel_entr(1 - p, 1 - q),
}
_NORMAL_ENTROPY = math.log(2 * math.pi * math.e) / 2
_ENTROPIES: dict[str, Callable[..., Array]] = {
    "normal": lambda _, sd: _NORMAL_ENTROPY + np.log(sd),
    "lognormal": lambda mean, sd: _NORMAL_ENTROPY + np.log(sd) + mean,
    "exponential": lambda rate: 1 - np.log(rate),
    "gamma": lambda a, rate: a - np.log(rate) + gammaln(a) + (1 - a) * digamma(a),
    "beta": lambda a, b: -_beta(a, b, np.ones(1), np.ones(1)),
    "uniform": lambda low, high: np.log(high - low),
}


class _Law(NamedTuple):
    """A distribution over blanks, the blanks' values on each row, and what it describes."""

    distribution: Distribution
    given: Given
    #: The left side, if it is more than a column, and the labels of a categorical.
    transformed: str = ""
    labels: tuple[str, ...] = ()


def kl(p: str | Fit, q: str | Fit, data: object = None, *, response: str | None = None) -> float:
    """The Kullback-Leibler divergence KL(p ‖ q) = E_p[log p - log q], in nats.

    It is infinite if p has probability where q has none, or if p's tails are too heavy for q's.

    Args:
        p: The distribution taken as true, such as "normal(0, 1)", or a fit, which stands for its fitted distribution.
        q: The distribution that approximates it.
        data: For fits with covariates, the rows over which to average. By default they are the fitted rows.
        response: Chooses among a fit's several responses.
    """
    (first, second), weights = _laws([p, q], data, response)
    if isinstance(p, Fit) and isinstance(q, Fit) and first.transformed != second.transformed:
        raise ModelError(
            f"One fit describes {first.transformed or second.transformed} and the other does not, so their "
            "densities are on different scales. Write both for the same left side."
        )
    warn_of(finding for fit in (p, q) if isinstance(fit, Fit) for finding in fit.optimum.findings)
    if first.labels or second.labels:
        if not (first.labels and second.labels):
            raise ModelError("Labels have no numeric values, so a categorical can only be set against another.")
        own, other = _chances(first), _chances(second)
        return _average(np.sum([rel_entr(x, other.get(label, 0.0)) for label, x in own.items()], axis=0), weights)
    return max(0.0, _average(_by_row(first, second), weights))


def entropy(p: str | Fit, data: object = None, *, response: str | None = None) -> float:
    """The entropy -E_p[log p] in nats: Shannon's for counts and labels, and the differential one for a density.

    The arguments are those of `kl`.
    """
    (factor,), weights = _laws([p], data, response)
    warn_of(p.optimum.findings if isinstance(p, Fit) else ())
    if factor.labels:
        return -_average(np.sum([rel_entr(x, 1.0) for x in _chances(factor).values()], axis=0), weights)
    return 0.0 - _average(_by_row(factor, None), weights)


def _average(values: Array, weights: Array) -> float:
    result = float(np.average(np.broadcast_to(values, weights.shape), weights=weights))
    if math.isnan(result):
        raise FitError("The integral cannot be computed: the arguments are too extreme for floating point.")
    return result


def _chances(factor: _Law) -> dict[str, Array]:
    assert isinstance(factor.distribution, Categorical)
    return {
        name: x[:, 0]
        for name, x in zip(factor.labels, by_case(factor.distribution.probabilities, factor.given), strict=True)
    }


def _laws(sources: list[str | Fit], data: object, response: str | None) -> tuple[list[_Law], Array]:
    """The distributions on the rows that all of them can use, and those rows' weights."""
    factors = [(x, choose_response(x.optimum.likelihood.model, response)) if isinstance(x, Fit) else x for x in sources]
    fits = [line for line in factors if isinstance(line, tuple)]
    varying = [fit for fit, at in fits if column_names(covariates([fit.optimum.likelihood.observations[at]]))]
    home = varying[0].dataset if varying and data is None else None
    factors = [_fitted(*line, data, home) if isinstance(line, tuple) else _written(line) for line in factors]
    size = max(len(x) for factor in factors for x in factor.given.values())
    kept = np.ones(size, dtype=bool)
    for factor in factors:
        kept &= ~np.isnan(factor.given[_ROW])
    weights = np.ones(size) if home is None or home.rows.weights is None else home.rows.weights
    if not kept.any():
        raise DataError("No rows are left: each has an empty cell in a column that a model uses.")
    narrowed = [
        factor._replace(given={k: np.broadcast_to(x, size)[kept] for k, x in factor.given.items()})
        for factor in factors
    ]
    return narrowed, weights[kept]


def _written(text: object) -> _Law:
    if not isinstance(text, str):
        raise ModelError(f"A distribution is text, such as 'normal(0, 1)', or a fit, not a {type(text).__name__}.")
    if text.strip().isidentifier():
        raise ModelError(f"{text} needs numbers for its arguments, as in normal(0, 1).")
    line = text if "~" in text else f"y ~ {text}"
    if len(names := bind(line, None).unknowns) == 1 and "density" in text and "~" not in text:
        line = f"{names[0]} ~ {text}"
    if names := bind(line, None).unknowns:
        raise ModelError(f"A distribution needs numbers for its arguments, but {text} has {listing(names)}.")
    likelihood = setting(line).likelihood
    if len(likelihood.observations) != 1:
        raise ModelError(f"{text} has several responses. Give one distribution, such as 'normal(0, 1)'.")
    return _checked(likelihood.observations[0].distribution, {_ROW: np.zeros(1)}, "", likelihood.model.scope.levels)


def _fitted(fit: Fit, at: int, data: object, home: Data | None) -> _Law:
    likelihood = fit.optimum.likelihood
    factor = likelihood.observations[at]
    if not likelihood.factorises:
        raise ModelError(
            f"With {listing(likelihood.model.latents)} integrated out, the rows have no distribution each."
        )
    blanks: dict[Expr, Expr] = {ZERO: _ROW}
    distribution = factor.distribution.map(lambda x: x if x.op is CONSTANT else blanks.setdefault(x, variable()))
    rows: Rows = NO_ROWS
    dataset = fit.dataset
    if column_names(blanks):
        if home is not dataset:
            table = data if home is None else home.table if home.kept is None else home.table.take(home.kept)
            dataset = new_rows(likelihood.model, fit.dataset, table, blanks)
        rows = dataset.rows
    values = aligned(dataset, fit.dataset, likelihood.evaluate(list(blanks), fit.optimum.theta[None], rows)[:, 0])
    own = {header: labels for header, labels in fit.dataset.levels.items() if factor.response.name == codes_of(header)}
    return _checked(
        distribution, dict(zip(blanks.values(), values, strict=True)), factor.label * (not factor.response.name), own
    )


def _checked(distribution: Distribution, given: Given, transformed: str, levels: Levels) -> _Law:
    if isinstance(distribution, Categorical):
        return _Law(distribution, given, transformed, next(iter(levels.values())))
    if not isinstance(distribution, Derived):
        raise ModelError(f"kl and entropy take distributions of one value, and {distribution.name} is one of several.")
    return _Law(distribution, given, transformed)


def _by_row(first: _Law, second: _Law | None) -> Array:
    """E_p[log p - log q] on each row, or E_p[log p] if there is no q."""
    p, q, given = first.distribution, second and second.distribution, first.given | (second.given if second else {})
    assert isinstance(p, Derived)
    assert q is None or isinstance(q, Derived)
    with np.errstate(all="ignore"):
        if isinstance(p, Member) and q is None and p.name in _ENTROPIES:
            return -_ENTROPIES[p.name](*by_case(p.args, given))[:, 0]
        if isinstance(p, Member) and isinstance(q, Member) and p.name == q.name and p.name in _DIVERGENCES:
            return _DIVERGENCES[p.name](*by_case(p.args + q.args, given))[:, 0]
        distinct, which = np.unique(np.array(list(given.values())), axis=1, return_inverse=True)
        chunks = np.array_split(distinct, 1 + distinct.shape[1] // _CASES, axis=1)
        return np.concatenate([_integrated(p, q, dict(zip(given, x, strict=True))) for x in chunks])[which.ravel()]


def _integrated(p: Derived, q: Derived | None, given: Given) -> Array:
    cases = len(given[_ROW])
    if q is not None and (p.discrete != q.discrete or (p.hurdle and not q.hurdle)):
        return np.full(cases, math.inf)  # one has mass where the other has only a density
    own, other = p.logpdf(_Y), ZERO if q is None else q.logpdf(_Y)
    endless = np.zeros(cases, dtype=bool)
    if q is not None:
        low, high = q.support()[:2]
        outside = by_case([p.logcdf(low - 1 if p.discrete else low), p.logsf(high)], given)
        atom = by_case([low], given)[0][:, 0] == 0 if p.hurdle else np.zeros(cases, dtype=bool)
        below = np.where(atom, by_case([p.logcdf(constant(-5e-324))], given)[0][:, 0], outside[0][:, 0])
        endless = (below > -math.inf) | (outside[1][:, 0] > -math.inf)
        for growing in () if p.discrete else _growing(p, own - other, given):
            endless |= growing
    if any(isinstance(part.base, Density) for part in components(p)) and not p.hurdle:
        average = Integral(p.logpdf_inside(_Y), _Y, *p.span()).average(p.logpdf_inside(_Y) - other)
        return np.where(endless, math.inf, by_case([average], given)[0][:, 0])
    if p.discrete:
        case, value, weight = points(p, given)
    else:
        start, stop = (x[:, 0] for x in by_case(p.support()[:2], given))
        beside = [] if q is None else components(q)
        case, value, weight = continuous_points(p, given, start - p.hurdle, stop, _FAR, beside)
    logs = at_points([own, other], given, case, {_Y: value})
    endless |= np.bincount(case, np.isfinite(logs[0]) & (logs[1] == -math.inf) & (weight > 1e-14), cases) > 0
    kept = np.isfinite(logs).all(axis=0)
    total, mean = (np.bincount(case[kept], x[kept], cases) for x in (weight, weight * (logs[0] - logs[1])))
    return np.where(endless, math.inf, np.where(np.abs(total - 1) < 1e-6, mean, np.nan))


def _growing(p: Derived, ratio: Expr, given: Given) -> Iterator[Mask]:
    """For each tail of p: whether, as far out as can be computed, the log ratio still outgrows the tail's fall."""
    for side in (-1, 1):
        tails = {_LOWER: log_expit(side * _DEPTHS), _UPPER: log_expit(-side * _DEPTHS)}
        (value,) = by_case([p.solve(_LOWER, _UPPER)], given, tails)
        terms = np.log(by_case([ratio], given, {_Y: value})[0]) - _DEPTHS
        last = np.where(np.isfinite(terms), np.arange(len(_DEPTHS)), 0).max(axis=1)
        rows = np.arange(len(terms))
        yield (last > 0) & (terms[rows, last] > terms[rows, last - 1] - 1e-6) & (terms[rows, last] > -30)
