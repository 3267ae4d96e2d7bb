import numpy as np
import pytest
from scipy import stats
from sklearn import decomposition

import thetahat as th
from thetahat.learn import FactorAnalysis


def draw(size=2, n=400, d=8, noise=None):
    rng = np.random.default_rng(4)
    noise = rng.uniform(0.5, 1, d) if noise is None else noise
    return 5 + rng.normal(size=(n, size)) @ rng.normal(size=(size, d)) + noise * rng.normal(size=(n, d))


def with_correlation(correlation):
    rows = np.random.default_rng(0).normal(size=(200, len(correlation)))
    return np.linalg.qr(rows - rows.mean(axis=0))[0] * np.sqrt(200) @ np.linalg.cholesky(correlation).T


@pytest.mark.parametrize("d", [8, 24])
def test_agrees_with_scikit_learn_run_to_the_end(d):
    rows = draw(d=d)
    ours = FactorAnalysis(2).fit(rows)
    theirs = decomposition.FactorAnalysis(2, tol=1e-11, max_iter=20_000, svd_method="lapack").fit(rows)
    signs = np.sign((ours.components_ * theirs.components_).sum(axis=1))
    np.testing.assert_allclose(ours.noise_variance_, theirs.noise_variance_, rtol=1e-4)
    np.testing.assert_allclose(ours.transform(rows), theirs.transform(rows) * signs, atol=1e-4)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-4)
    normal = stats.multivariate_normal(ours.mean_, ours.get_covariance())
    np.testing.assert_allclose(ours.score_samples(rows), normal.logpdf(rows))
    assert (ours.n_parameters_, ours.findings) == (4 * d - 1, ())


def test_equal_noise_is_probabilistic_pca():
    rows = draw()
    ours = FactorAnalysis(3, noise="equal").fit(rows)
    np.testing.assert_allclose(ours.get_covariance(), decomposition.PCA(3).fit(rows).get_covariance() * 399 / 400)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("noise", ["diagonal", "equal"])
def test_bic_finds_the_number_of_factors(size, noise):
    assert FactorAnalysis(noise=noise, n_init=3).fit(draw(size, noise=0.6)).n_components_ == size


def test_one_factor_of_three_columns_has_spearmans_solution():
    fitted = FactorAnalysis(1).fit(with_correlation([[1, 0.72, 0.45], [0.72, 1, 0.4], [0.45, 0.4, 1]]))
    np.testing.assert_allclose(fitted.components_, [[0.9, 0.8, 0.5]], rtol=1e-6)


def test_a_heywood_case_is_a_boundary():
    fitted = FactorAnalysis(1).fit(with_correlation([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]]))
    np.testing.assert_allclose(fitted.noise_variance_, [0, 0.36, 0.51], atol=1e-5)
    assert [(f.kind, f.names, f.grave) for f in fitted.findings] == [("boundary", ("x0",), False)]


def test_a_noiseless_column_costs_no_error_bits():
    rows = np.round(with_correlation([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]]), 2)
    length = FactorAnalysis(1).fit(rows).code_length(rows)
    bits = 200 * (stats.norm.entropy(scale=np.sqrt([1, 0.36, 0.51])) - np.log(0.01)) / np.log(2)
    assert (length.latents, length.errors) == pytest.approx((bits[0], bits[1:].sum()), rel=1e-3)


def test_very_small_noise_is_no_boundary():
    fitted = FactorAnalysis(1).fit(draw(1, noise=1e-4))
    np.testing.assert_allclose(fitted.noise_variance_, 1e-8, rtol=0.4)
    assert fitted.findings == ()


def test_more_columns_than_rows():
    fitted = FactorAnalysis([1, 2, 3], n_init=2).fit(draw(n=30, d=50))
    assert (fitted.n_components_, fitted.ok) == (2, True)


def test_too_many_factors_are_unidentified():
    rows = draw(d=4)
    with pytest.warns(th.FitWarning, match="unidentified"):
        fitted = FactorAnalysis(3).fit(rows)
    np.testing.assert_allclose(fitted.get_covariance(), np.cov(rows.T, ddof=0), atol=1e-5)
    with pytest.raises(th.ModelError, match="fewer"):
        FactorAnalysis(5).fit(rows)


@pytest.mark.filterwarnings("ignore:unidentified")
@pytest.mark.parametrize("noise", ["diagonal", "equal"])
def test_a_factor_shortens_the_code_of_a_line_and_lengthens_that_of_a_round_cloud(noise):
    rng = np.random.default_rng(0)
    line = np.round(rng.normal(size=(200, 1)) * [1, 2] + 0.1 * rng.normal(size=(200, 2)), 2)
    cloud = np.round(rng.normal(size=(200, 2)), 2)
    for rows, shorter in ((line, True), (cloud, False)):
        factor, alone = (FactorAnalysis(size, noise=noise).fit(rows).code_length(rows) for size in (1, 0))
        assert (factor.total < alone.total) == shorter
        assert factor.latents > alone.latents == 0


def test_latents_cost_the_information_that_rows_hold_about_them():
    rows = draw()
    fitted = FactorAnalysis(2).fit(rows)
    mutual = (np.linalg.slogdet(fitted.get_covariance())[1] - np.log(fitted.noise_variance_).sum()) / 2
    assert fitted.code_length(rows).latents == pytest.approx(400 * mutual / np.log(2))


def test_samples_have_the_fitted_covariance():
    fitted = FactorAnalysis(2).fit(draw())
    np.testing.assert_allclose(np.cov(fitted.sample(100_000).T), fitted.get_covariance(), atol=0.05, rtol=0.02)
