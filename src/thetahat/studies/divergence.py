"""`kl` and `entropy`: the Kullback-Leibler divergence between two distributions, and the entropy of one, in nats."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, rel_entr

from thetahat.engine.graph import CONSTANT, ZERO, Expr, column_names, constant
from thetahat.engine.implicit import Integral, variable
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import DataError, FitError, ModelError, listing
from thetahat.families.base import Distribution
from thetahat.families.combinators.density import Density
from thetahat.families.derived import Derived
from thetahat.families.traits import Event
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.language.binder import bind
from thetahat.language.factor import Factor
from thetahat.language.functions import Functions
from thetahat.language.new_rows import aligned, choose_response, covariates, new_rows
from thetahat.language.own_families import Families, with_families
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
#: A quadrature whose weights miss 1 by more than this has lost part of the distribution.
_LOST_MASS = 1e-6


class _Operand(NamedTuple):
    """A distribution over placeholder variables, their values on each row, and what it describes."""

    distribution: Distribution
    given: Given
    #: The left side, if it is more than a column, and the labels of a categorical.
    transformed: str = ""
    labels: tuple[str, ...] = ()


def kl(
    p: str | Fit, q: str | Fit, data: object = None, *, response: str | None = None, families: Families | None = None
) -> float:
    """The Kullback-Leibler divergence KL(p ‖ q) = E_p[log p - log q], in nats.

    It is infinite if p has probability where q has none, or if p's tails are too heavy for q's.

    Args:
        p: The distribution taken as true, such as "normal(0, 1)", or a fit, which stands for its fitted distribution.
        q: The distribution that approximates it.
        data: For fits with covariates, the rows over which to average. By default they are the fitted rows.
        response: Chooses among a fit's several responses.
        families: The user's own families, by name: see `family`.
    """
    (first, second), weights = _operands([p, q], data, response, with_families(None, families))
    if isinstance(p, Fit) and isinstance(q, Fit) and first.transformed != second.transformed:
        raise ModelError(
            f"One fit describes {first.transformed or second.transformed} and the other does not, so their "
            "densities are on different scales. Write both for the same left side."
        )
    warn_of(finding for fit in (p, q) if isinstance(fit, Fit) for finding in fit.optimum.findings)
    if first.labels or second.labels:
        if not (first.labels and second.labels):
            raise ModelError("Labels have no numeric values, so a categorical can only be set against another.")
        own, other = _probabilities(first), _probabilities(second)
        return _average(np.sum([rel_entr(x, other.get(label, 0.0)) for label, x in own.items()], axis=0), weights)
    return max(0.0, _average(_by_row(first, second), weights))


def entropy(
    p: str | Fit, data: object = None, *, response: str | None = None, families: Families | None = None
) -> float:
    """The entropy -E_p[log p] in nats: Shannon's for counts and labels, and the differential one for a density.

    The arguments are those of `kl`.
    """
    (operand,), weights = _operands([p], data, response, with_families(None, families))
    warn_of(p.optimum.findings if isinstance(p, Fit) else ())
    if operand.labels:
        return -_average(np.sum([rel_entr(x, 1.0) for x in _probabilities(operand).values()], axis=0), weights)
    return 0.0 - _average(_by_row(operand, None), weights)


def _average(values: Array, weights: Array) -> float:
    result = float(np.average(np.broadcast_to(values, weights.shape), weights=weights))
    if math.isnan(result):
        raise FitError("The integral cannot be computed: the arguments are too extreme for floating point.")
    return result


def _probabilities(operand: _Operand) -> dict[str, Array]:
    weights = operand.distribution.category_weights()
    assert weights is not None
    return {
        name: x[:, 0] for name, x in zip(operand.labels, by_case(weights.probabilities, operand.given), strict=True)
    }


def _operands(
    sources: list[str | Fit], data: object, response: str | None, functions: Functions | None
) -> tuple[list[_Operand], Array]:
    """The distributions on the rows that all of them can use, and those rows' weights."""
    varying = [x for x in sources if isinstance(x, Fit) and column_names(covariates([_factor(x, response)]))]
    common = varying[0].dataset if varying and data is None else None
    if common is not None:
        common.require_all_rows("Without data, this")
    operands = [
        _fitted(x, _factor(x, response), data, common) if isinstance(x, Fit) else _written(x, functions)
        for x in sources
    ]
    size = max(len(x) for operand in operands for x in operand.given.values())
    kept = np.ones(size, dtype=bool)
    for operand in operands:
        kept &= ~np.isnan(operand.given[_ROW])
    weights = np.ones(size) if common is None or common.rows.weights is None else common.rows.weights
    if not kept.any():
        raise DataError("No rows are left: each has an empty cell in a column that a model uses.")
    narrowed = [
        operand._replace(given={k: np.broadcast_to(x, size)[kept] for k, x in operand.given.items()})
        for operand in operands
    ]
    return narrowed, weights[kept]


def _written(text: object, functions: Functions | None) -> _Operand:
    if not isinstance(text, str):
        raise ModelError(f"A distribution is text, such as 'normal(0, 1)', or a fit, not a {type(text).__name__}.")
    if text.strip().isidentifier():
        raise ModelError(f"{text} needs numbers for its arguments, as in normal(0, 1).")
    statement = text if "~" in text else f"y ~ {text}"
    names = bind(statement, None).unknowns
    if len(names) == 1 and "density" in text and "~" not in text:  # the one name is the density's variable
        statement = f"{names[0]} ~ {text}"
        names = bind(statement, None).unknowns
    if names:
        raise ModelError(f"A distribution needs numbers for its arguments, but {text} has {listing(names)}.")
    likelihood = setting(statement, functions=functions).likelihood
    if len(likelihood.observations) != 1:
        raise ModelError(f"{text} has several responses. Give one distribution, such as 'normal(0, 1)'.")
    return _checked(likelihood.observations[0].distribution, {_ROW: np.zeros(1)}, "", likelihood.model.levels)


def _factor(fit: Fit, response: str | None) -> Factor:
    return fit.optimum.likelihood.observations[choose_response(fit.optimum.likelihood.model, response)]


def _fitted(fit: Fit, factor: Factor, data: object, common: Data | None) -> _Operand:
    likelihood = fit.optimum.likelihood
    if not likelihood.factorises:
        raise ModelError("The rows are dependent, as with latents integrated out, so they have no distribution each.")
    variables: dict[Expr, Expr] = {ZERO: _ROW}
    distribution = factor.distribution.map(lambda x: x if x.op is CONSTANT else variables.setdefault(x, variable()))
    rows: Rows = NO_ROWS
    dataset = fit.dataset
    if column_names(variables):
        if common is not dataset:
            table = data if common is None else common.table if common.kept is None else common.table.take(common.kept)
            dataset = new_rows(likelihood.model, fit.dataset, table, variables)
        rows = dataset.rows
    values = aligned(dataset, fit.dataset, likelihood.evaluate(list(variables), fit.optimum.theta[None], rows)[:, 0])
    own = {header: labels for header, labels in fit.dataset.levels.items() if factor.response.name == codes_of(header)}
    transformed = "" if factor.response.name else factor.label
    return _checked(distribution, dict(zip(variables.values(), values, strict=True)), transformed, own)


def _checked(distribution: Distribution, given: Given, transformed: str, levels: Levels) -> _Operand:
    if distribution.event is Event.LABEL:
        return _Operand(distribution, given, transformed, next(iter(levels.values())))
    if not isinstance(distribution, Derived):
        raise ModelError(f"kl and entropy take distributions of one value, and {distribution.name} is one of several.")
    return _Operand(distribution, given, transformed)


def _by_row(first: _Operand, second: _Operand | None) -> Array:
    """E_p[log p - log q] on each row, or E_p[log p] if there is no q."""
    p = first.distribution
    q = None if second is None else second.distribution
    given = first.given if second is None else first.given | second.given
    assert isinstance(p, Derived)
    assert q is None or isinstance(q, Derived)

    def evaluate(expr: Expr) -> Array:
        return by_case([expr], given)[0][:, 0]

    with np.errstate(all="ignore"):
        closed_form = p.entropy(evaluate) if q is None else p.divergence(q, evaluate)
        if closed_form is not None:
            return -closed_form if q is None else closed_form
        distinct, which = np.unique(np.array(list(given.values())), axis=1, return_inverse=True)
        chunks = np.array_split(distinct, 1 + distinct.shape[1] // _CASES, axis=1)
        return np.concatenate([_integrated(p, q, dict(zip(given, x, strict=True))) for x in chunks])[which.ravel()]


def _integrated(p: Derived, q: Derived | None, given: Given) -> Array:
    cases = len(given[_ROW])
    if q is not None and (p.discrete != q.discrete or (p.is_semicontinuous and not q.is_semicontinuous)):
        return np.full(cases, math.inf)  # one has mass where the other has only a density
    own = p.logpdf(_Y)
    other = ZERO if q is None else q.logpdf(_Y)
    infinite = np.zeros(cases, dtype=bool)
    if q is not None:
        low, high = q.support()[:2]
        outside = by_case([p.logcdf(low - 1 if p.discrete else low), p.logsf(high)], given)
        atom = by_case([low], given)[0][:, 0] == 0 if p.is_semicontinuous else np.zeros(cases, dtype=bool)
        below = np.where(atom, by_case([p.logcdf(constant(-5e-324))], given)[0][:, 0], outside[0][:, 0])
        infinite = (below > -math.inf) | (outside[1][:, 0] > -math.inf)
        for growing in () if p.discrete else _growing(p, own - other, given):
            infinite |= growing
    if any(isinstance(part.base, Density) for part in components(p)) and not p.is_semicontinuous:
        average = Integral(p.logpdf_inside(_Y), _Y, *p.span()).average(p.logpdf_inside(_Y) - other)
        return np.where(infinite, math.inf, by_case([average], given)[0][:, 0])
    if p.discrete:
        case, value, weight = points(p, given)
    else:
        start, stop = (x[:, 0] for x in by_case(p.support()[:2], given))
        beside = [] if q is None else components(q)
        case, value, weight = continuous_points(p, given, start - p.is_semicontinuous, stop, _FAR, beside)
    logs = at_points([own, other], given, case, {_Y: value})
    infinite |= np.bincount(case, np.isfinite(logs[0]) & (logs[1] == -math.inf) & (weight > 1e-14), cases) > 0
    kept = np.isfinite(logs).all(axis=0)
    total, mean = (np.bincount(case[kept], x[kept], cases) for x in (weight, weight * (logs[0] - logs[1])))
    return np.where(infinite, math.inf, np.where(np.abs(total - 1) < _LOST_MASS, mean, np.nan))


def _growing(p: Derived, ratio: Expr, given: Given) -> Iterator[Mask]:
    """For each tail of p: whether, as far out as can be computed, the log ratio still outgrows the tail's fall."""
    for side in (-1, 1):
        tails = {_LOWER: log_expit(side * _DEPTHS), _UPPER: log_expit(-side * _DEPTHS)}
        (value,) = by_case([p.solve(_LOWER, _UPPER)], given, tails)
        terms = np.log(by_case([ratio], given, {_Y: value})[0]) - _DEPTHS
        last = np.where(np.isfinite(terms), np.arange(len(_DEPTHS)), 0).max(axis=1)
        rows = np.arange(len(terms))
        yield (last > 0) & (terms[rows, last] > terms[rows, last - 1] - 1e-6) & (terms[rows, last] > -30)
