"""What REML changes in a test: restricted likelihoods can be compared only if their fixed effects are the same."""

from __future__ import annotations

import numpy as np
from scipy import special

from thetahat.engine.algebra import names_in
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.inference.hypothesis import Hypothesis
from thetahat.inference.satterthwaite import wald_f
from thetahat.inference.test_result import Test, doubts
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.options import one_of

#: Two designs that differ by less than this, in the share of a column or in a log determinant, are the same.
_SAME_DESIGN = 1e-6


def constrained_coordinates(hypothesis: Hypothesis) -> Mask:
    """The free coordinates that a hypothesis names."""
    named = hypothesis.held.copy()
    named[hypothesis.likelihood.transform.positions(names_in(*hypothesis.constraints))] = True
    return named & hypothesis.likelihood.free


def wald_test(optimum: Optimum, hypothesis: Hypothesis, method: str) -> Test:
    """Test constraints on the fixed effects of a REML fit."""
    likelihood, theta, text = optimum.likelihood, optimum.theta, hypothesis.text
    if (constrained_coordinates(hypothesis) & ~likelihood.fixed_effects).any():
        raise FitError(
            f"{text} constrains both fixed effects and variance parameters, which a REML fit cannot test together. "
            'Test them apart, or fit with method="ml".'
        )
    if one_of(method, "method", ("auto", "chi2", "simulation")) == "simulation":
        raise FitError('A REML fit has no likelihood ratio for fixed effects to simulate. Fit with method="ml".')
    values = (theta - hypothesis.values)[hypothesis.held]
    if hypothesis.constraints:
        values = np.append(values, likelihood.evaluate(hypothesis.constraints, theta[None])[:, 0, 0])
    result = wald_f(optimum, hypothesis.gradients(theta) * optimum.free, values)
    if np.isnan(result.statistic):
        raise FitError(f"{text} has no Wald test, as its sides have no standard error here. See the fit's findings.")
    found = doubts(optimum)
    if method == "chi2":
        statistic = result.df * result.statistic
        return Test("Wald", text, statistic, result.df, float(special.chdtrc(result.df, statistic)), "chi2", found)
    test = "Wald", text, result.statistic, result.df, result.pvalue, "f", found
    return Test(*test, denominator_df=result.denominator_df)


def is_same_design(one: tuple[Array, Array], other: tuple[Array, Array]) -> bool:
    """Whether two design matrices, each with its offset, give the same means and the same constant in REML."""
    (first, first_offset), (second, second_offset) = one, other
    if first.shape != second.shape:
        return False
    basis, triangle = np.linalg.qr(first)
    wanted = np.column_stack([second, second_offset - first_offset])
    outside = wanted - basis @ (basis.T @ wanted)
    if (np.linalg.norm(outside, axis=0) > _SAME_DESIGN * np.linalg.norm(wanted, axis=0)).any():
        return False
    return bool(abs(np.linalg.slogdet(basis.T @ second)[1] - np.linalg.slogdet(triangle)[1]) < _SAME_DESIGN)


def check_comparable(one: LogLikelihood, other: LogLikelihood, what: str = "The fits") -> None:
    """Refuse two likelihoods of the same data if their values are not on one scale."""
    if one.is_restricted != other.is_restricted:
        raise FitError("Only one of the fits is by REML, so their likelihoods cannot be compared. Fit both alike.")
    if one.n_flat != other.n_flat:
        raise FitError(
            f"{what} have {one.n_flat} and {other.n_flat} first values with a flat law. Each adds an arbitrary "
            'constant, so their likelihoods cannot be compared. Give them a law with first=, or compare by "cv".'
        )
    if one.is_restricted and not is_same_design(one.fixed_design(), other.fixed_design()):
        raise FitError(
            f"{what} differ in their fixed effects, or in how those are coded, so their REML likelihoods cannot be "
            'compared. Use method="ml", or test a constraint on the larger fit, such as fit.test("b = 0").'
        )
