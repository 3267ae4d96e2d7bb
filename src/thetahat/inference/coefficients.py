"""The coefficients of a model's formulas: which can be estimated, and a test of each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.engine.graph import ZERO
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.inference.hypothesis import Hypothesis, hypothesis_of
from thetahat.inference.normal_errors import normal_errors
from thetahat.inference.satterthwaite import degrees_of_freedom
from thetahat.inference.significance import stopped_short
from thetahat.numerics.arrays import Array
from thetahat.optimize.trust_region import first_dataset

#: Positions among the user's parameters, in ascending order.
Coefficients = tuple[int, ...]

#: A combination of coefficients whose cosine with every ridge is below this is constant along them, but for rounding.
_ORTHOGONAL = 1e-5


def coordinates_of(optimum: Optimum, name: str, positions: Iterable[int]) -> Coefficients:
    """Where those of a predictor's coefficients stand that are not fixed."""
    first, free = optimum.likelihood.transform.layout[name], optimum.free
    return tuple(first + at for at in sorted(positions) if free[first + at])


def free_coefficients(optimum: Optimum) -> dict[str, int]:
    """The label of each coefficient that is estimated -> its position."""
    model, labels = optimum.likelihood.model, optimum.likelihood.transform.labels
    return {
        labels[at]: at
        for name, predictor in model.predictors.items()
        if name in model.parameters
        for at in coordinates_of(optimum, name, range(len(predictor.coefficients)))
    }


def without(optimum: Optimum, dropped: Coefficients) -> Hypothesis:
    """The hypothesis that these coefficients are 0."""
    transform = optimum.likelihood.transform
    text = "; ".join(f"{transform.labels[at]} = 0" for at in dropped)
    return hypothesis_of(optimum, text, [(transform.leaf(at), ZERO) for at in dropped])


def estimable(optimum: Optimum, chosen: Coefficients) -> Array:
    """Rows: a basis of the combinations of these coefficients that aliasing leaves determined."""
    if not chosen or not optimum.ridges.size:
        return np.eye(len(chosen))
    gradients = optimum.gradients([optimum.likelihood.transform.leaf(at) for at in chosen])
    basis, triangle = np.linalg.qr((gradients * optimum.unit).T)
    ridges = np.linalg.qr(optimum.ridges / optimum.unit[:, None])[0]
    combinations, cosines, _ = np.linalg.svd(basis.T @ ridges)
    return np.asarray(np.linalg.solve(triangle, combinations[:, np.count_nonzero(cosines > _ORTHOGONAL) :]).T)


def n_estimable(optimum: Optimum, chosen: Coefficients) -> int:
    """How many of those there are."""
    return len(estimable(optimum, chosen)) if optimum.ridges.size else len(chosen)


class StudentScale(NamedTuple):
    """An estimate's error, over `inflation` times its standard error, follows Student's t on `df`."""

    inflation: float
    df: Array


def student_scale(optimum: Optimum, gradients: Array) -> StudentScale:
    """For quantities with these gradients. It is exact for a linear model with normal errors."""
    if optimum.likelihood.is_restricted:
        return StudentScale(1.0, degrees_of_freedom(optimum, gradients))
    errors = normal_errors(Estimates.of(optimum))
    if errors is not None:
        return StudentScale(float(np.sqrt(errors.n[0] / errors.df[0])), np.full(len(gradients), errors.df[0]))
    groups = float(optimum.likelihood.n_groups(first_dataset(1))[0])
    return StudentScale(1.0, np.full(len(gradients), max(groups - 1, 1.0)))


class CoefficientTests(NamedTuple):
    """Label -> the p-value for a coefficient of 0, and the name of the tests."""

    pvalues: dict[str, float]
    method: str


def coefficient_tests(optimum: Optimum, quick: bool) -> CoefficientTests:
    """By t for normal errors and REML, and otherwise by the likelihood ratio, or by Wald's test if `quick`."""
    positions = free_coefficients(optimum)
    if not positions or optimum.degenerate:
        return CoefficientTests(dict.fromkeys(positions, np.nan), "")
    if optimum.likelihood.is_restricted:
        method = "Satterthwaite's t"
    elif normal_errors(Estimates.of(optimum)) is not None:
        method = "t"
    elif quick:
        method = "Wald"
    else:
        pvalues = {label: _likelihood_ratio_pvalue(optimum, at) for label, at in positions.items()}
        return CoefficientTests(pvalues, "likelihood-ratio")
    if optimum.likelihood.blocks is None:
        exprs = [optimum.likelihood.transform.leaf(at) for at in positions.values()]
        inflation, df = student_scale(optimum, optimum.gradients(exprs))
        values, errors = optimum.values(exprs), optimum.errors(exprs)
    else:  # without a gradient for each of the many levels, which share one scale
        inflation, df = student_scale(optimum, np.zeros((1, len(optimum.theta))))
        values, errors = (each[list(positions.values())] for each in (optimum.parameters(), optimum.parameter_errors()))
    if method == "Wald":  # as the printed intervals are
        df = np.full(len(values), np.inf)
    with np.errstate(all="ignore"):
        t = np.abs(values) / (inflation * errors)
    return CoefficientTests(dict(zip(positions, (2 * special.stdtr(df, -t)).tolist(), strict=True)), method)


def _likelihood_ratio_pvalue(optimum: Optimum, at: int) -> float:
    """NaN if the coefficient is aliased, cannot be 0, or the fit without it fails."""
    parameter = optimum.likelihood.transform.leaf(at)
    declared = optimum.likelihood.model.parameters[parameter.name]
    element = int(parameter.args[0].number)
    if not declared.low[element] < 0 < declared.high[element] or not len(estimable(optimum, (at,))):
        return np.nan
    reduced = without(optimum, (at,)).maximise(optimum.likelihood, optimum.theta[None], first_dataset(1))
    if not np.isfinite(reduced.value[0]) or stopped_short(reduced.converged[0], reduced.decrement[0]):
        return np.nan
    return float(special.chdtrc(1, max(2 * (optimum.value - reduced.value[0]), 0.0)))
