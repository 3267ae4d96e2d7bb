"""The rules behind misfit, outliers and ties."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.engine.graph import column, parameter
from thetahat.estimate.adequacy.alternatives import Alternatives, Misfit
from thetahat.estimate.adequacy.fitted import FittedFactor
from thetahat.estimate.adequacy.misfit import misfit_of_density, polynomial_sums, residual_covariance
from thetahat.estimate.adequacy.outliers import n_outliers, normal_scores, suspect_rows
from thetahat.estimate.adequacy.ties import is_coarse, is_heaped
from thetahat.families import FAMILIES
from thetahat.families.member import Member
from thetahat.language.factor import Factor, Recording
from thetahat.language.model import Model

Y = np.random.default_rng(0).normal(size=30)


def fitted(text):
    fit = th.fit(text, {"y": Y})
    return FittedFactor(fit.optimum, fit.optimum.likelihood.observations[0], fit.dataset)


def test_the_polynomials_sum_to_zero_over_any_partition_of_the_ranks():
    cuts = np.array([0, 0.1, 0.55, 1])
    assert polynomial_sums(cuts[:-1], cuts[1:], np.diff(cuts)) == pytest.approx(np.zeros(4), abs=1e-14)
    assert polynomial_sums(np.ones(1), np.ones(1), np.ones(1)) == pytest.approx(np.sqrt([3, 5, 7, 9]))


def test_a_fitted_normal_mean_absorbs_most_of_the_first_polynomial():
    # The squared correlation of a normal variable with its rank is 3/π, and even polynomials have none.
    variances = np.diag(residual_covariance(fitted("y ~ normal(m, 1)")))
    assert variances[[0, 1, 3]] == pytest.approx([1 - 3 / np.pi, 1, 1], abs=2e-3)


@pytest.mark.parametrize(
    ("scores", "kind"),
    [((1, -5, 2), Misfit.SKEW), ((1, 2, 5), Misfit.TAILS), ((1, 2, -3), Misfit.FLAT), ((1, 9, -5), Misfit.FLAT)],
)
def test_the_largest_score_names_the_misfit_unless_there_are_two_humps(scores, kind):
    assert misfit_of_density(*scores) is kind


def test_normal_scores_of_a_normal_are_its_residuals():
    assert normal_scores(fitted("y ~ normal(m, 1)").ranks) == pytest.approx(np.abs(Y - Y.mean()))


@pytest.mark.parametrize(
    ("largest", "n", "n_parameters", "suspects"),
    [
        ([2.4, 2], 50, 2, []),
        ([2, 3, 1.4], 50, 2, [1, 0]),
        ([3, 2], 1000, 2, []),
        ([5, 4, 3], 10, 2, [0, 1]),
        ([5, 4, 3], 13, 5, [0]),
    ],
)
def test_suspects_are_far_out_and_leave_enough_rows(largest, n, n_parameters, suspects):
    scores = np.pad(np.array(largest, dtype=float), (0, n - len(largest)))
    assert suspect_rows(scores, np.ones(n), n, n_parameters).tolist() == suspects


def test_outliers_reach_to_the_last_significant_row():
    critical = stats.chi2.isf(0.002 / 50, 1)
    assert n_outliers(critical + np.array([-0.1, 0.1]), 50) == 0
    assert n_outliers(critical + np.array([0.1, np.nan]), 50) == 1
    assert n_outliers(critical + np.array([-5, -5, 9, 0]), 50) == 3


def test_rounding_is_coarse_if_a_step_is_wide_and_values_repeat():
    assert is_coarse(0.2, 10, 100)
    assert not is_coarse(0.05, 10, 100)
    assert not is_coarse(0.2, 9, 10)


def test_a_heap_is_large_and_far_beyond_chance():
    counts, expected = np.array([[20, 1], [4, 1e-6], [60, 25], [7, 2], [9, 9]]).T
    assert is_heaped(counts, expected).tolist() == [True, False, False, False, False]


def test_a_model_without_text_gets_no_suggestions():
    factor = Factor("y", Recording.EXACT, (column("y"),), Member(FAMILIES["poisson"], (parameter("m"),)))
    alternatives = Alternatives(Model.from_factors([factor]), factor, ["y"])
    assert alternatives.for_misfit(Misfit.SPREAD) == alternatives.for_outliers() == ""
    assert alternatives.for_heap(0, 0, None) == alternatives.for_error_bars(Misfit.TAILS) == ""
