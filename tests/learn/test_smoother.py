import numpy as np
import pytest
from scipy import optimize, stats
from scipy.interpolate import make_smoothing_spline
from sklearn.utils.estimator_checks import check_estimator

import thetahat as th
from thetahat.learn import Smoother


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def wave(rng):
    x = np.r_[0, np.sort(rng.random(58)), 1]
    return x[:, None], np.sin(7 * x) + rng.normal(0, 0.2, 60)


def wiener(s, t):
    """The covariance of integrated Brownian motion, whose posterior mean is the cubic smoothing spline."""
    least = np.minimum(s, t.T).clip(min=0)
    return least**2 * (np.maximum(s, t.T) / 2 - least / 6)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_conforms_to_scikit_learn():
    assert "failed" not in {result["status"] for result in check_estimator(Smoother(n_knots=2))}


def test_is_scipys_smoothing_spline(wave, rng):
    (x, y), weights = wave, rng.random(60) + 0.5
    ours, grid = Smoother(alpha=1e-3).fit(5 * x, y, weights), np.linspace(0, 5, 77)
    theirs = make_smoothing_spline(5 * x[:, 0], y, weights, lam=1e-3 * 5**3)
    np.testing.assert_allclose(ours.predict(grid), theirs(grid), atol=1e-8)
    assert ours.predict([7.0]) == pytest.approx(theirs(5) + 2 * theirs(5, 1))
    hat = np.column_stack([make_smoothing_spline(x[:, 0], unit, weights, lam=1e-3)(x[:, 0]) for unit in np.eye(60)])
    assert ours.edf_ == pytest.approx(np.trace(hat))
    np.testing.assert_allclose(ours.predict(5 * x, True)[1] ** 2, ours.noise_variance_ * np.diag(hat) / weights, 1e-6)


@pytest.mark.parametrize("unit", [1.0, 1e3])
def test_the_evidence_under_precisions_is_the_density_of_the_contrasts(unit, wave, rng):
    (x, y), precisions = wave, rng.uniform(0.2, 3, 60)
    contrasts = np.linalg.svd(np.c_[np.ones(60), x])[0][:, 2:]
    z, shape = contrasts.T @ y, contrasts.T @ (np.diag(1 / precisions) + wiener(x, x) / 1e-3) @ contrasts
    expected = stats.multivariate_normal(cov=shape * (z @ np.linalg.solve(shape, z)) / 58).logpdf(z)
    assert Smoother(alpha=1e-3 * unit).fit(x, y, unit * precisions).log_evidence_ == pytest.approx(expected)


def test_strengths_are_the_optima_of_their_criteria(wave):
    x, y = wave
    free = np.c_[np.ones(60), x]
    contrasts = np.linalg.svd(free)[0][:, 2:]
    z, kernel = contrasts.T @ y, contrasts.T @ wiener(x, x) @ contrasts

    def criteria(log_alpha):
        inverse = np.linalg.inv(np.eye(58) + kernel / np.exp(log_alpha))
        deviance = 58 * (1 + np.log(2 * np.pi * (z @ inverse @ z) / 58)) - np.linalg.slogdet(inverse)[1]
        return deviance / 2, 60 * ((inverse @ z) ** 2).sum() / np.trace(inverse) ** 2

    evidence, gcv = (optimize.minimize_scalar(lambda a, i=i: criteria(a)[i], bounds=(-12, 0)) for i in (0, 1))
    fitted = Smoother().fit(x, y)
    assert (np.log(fitted.alpha_), -fitted.log_evidence_) == pytest.approx((evidence.x, evidence.fun), rel=1e-4)
    fitted = Smoother(criterion="gcv").fit(x, y)
    assert (np.log(fitted.alpha_), fitted.gcv_) == pytest.approx((gcv.x, gcv.fun), rel=1e-4)


@pytest.mark.parametrize("derivative", [1, 2, 3, 4])
def test_a_strong_penalty_leaves_a_polynomial(derivative, wave):
    x, y = wave
    fitted = Smoother(derivative, alpha=1e12).fit(x, y)
    np.testing.assert_allclose(
        fitted.predict(x), np.polyval(np.polyfit(x[:, 0], y, derivative - 1), x[:, 0]), atol=1e-8
    )
    assert fitted.edf_ == pytest.approx(derivative)
    assert np.abs(Smoother(derivative).fit(x, y).predict(x) - np.sin(7 * x[:, 0])).mean() < 0.1


@pytest.mark.parametrize("criterion", ["evidence", "gcv"])
def test_units_do_not_matter(criterion, wave):
    x, y = wave
    plain, moved = (Smoother(criterion=criterion).fit(*data) for data in (wave, (1.7e12 + 1e6 * x, 1e-100 * (y + 50))))
    assert moved.edf_ == pytest.approx(plain.edf_, rel=1e-5)
    np.testing.assert_allclose(1e100 * np.array(moved.band(1.7e12 + 1e6 * x)) - 50, plain.band(x), atol=1e-5)


def test_bands_cover(rng):
    x, hits = np.linspace(0, 1, 80)[:, None], []
    truth = np.sin(7 * x[:, 0])
    for _ in range(100):
        y, new = truth + rng.normal(0, 0.3, (2, 80))
        fitted = Smoother(n_knots=15).fit(x, y)
        inside = [
            (low < values) & (values < high)
            for values, options in ((truth, {}), (new, {"observed": True}), (truth, {"simultaneous": True}))
            for low, high in [fitted.band(x, 0.9, **options)]
        ]
        hits.append([inside[0].mean(), inside[1].mean(), inside[2].all()])
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.92, atol=0.06)


@pytest.mark.parametrize("criterion", ["evidence", "gcv"])
def test_each_column_gets_its_own_strength(criterion, rng):
    X = np.c_[rng.random((500, 2)), rng.random(500) < 0.5]
    truth = np.sin(12 * X[:, 0]) + 2 * X[:, 1] - X[:, 2]
    y = truth + rng.normal(0, 0.2, 500)
    fitted = Smoother(criterion=criterion).fit(X, y)
    assert np.std(fitted.predict(X) - truth) < 0.06
    assert fitted.noise_variance_ == pytest.approx(0.04, rel=0.2)
    for change in ([2, 1, 1], [0.5, 1, 1], [1, 2, 1], [1, 0.5, 1]):
        other = Smoother(alpha=fitted.alpha_ * change).fit(X, y)
        assert other.gcv_ > fitted.gcv_ if criterion == "gcv" else other.log_evidence_ < fitted.log_evidence_ + 1e-4
    assert fitted.edf_by_column_[2] == 1


def test_values_over_many_decades(rng):
    x = rng.lognormal(0, 3, (400, 1))
    fitted = Smoother().fit(x, np.log1p(x[:, 0]) + rng.normal(0, 0.05, 400))
    assert np.std(fitted.predict(x) - np.log1p(x[:, 0])) < 0.05


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_doubts_are_findings(wave):
    x, y = wave
    cases = {
        "boundary": Smoother().fit(x, 2 * x[:, 0] + 1),
        "misfit": Smoother(n_knots=4).fit(x, y),
        "too_few_data": Smoother().fit(x[:2], y[:2]),
        "unidentified": Smoother(n_knots=10).fit(np.c_[x, 2 * x], y),
    }
    assert [fitted.findings[0].kind for fitted in cases.values()] == list(cases)
    assert [fitted.ok for fitted in cases.values()] == [True, True, False, False]
    np.testing.assert_allclose(Smoother().fit(0 * x, y).predict(x), y.mean())
    np.testing.assert_allclose(Smoother().fit(x, 0 * y + 3).predict(x), 3)


def test_bad_input_is_named(wave):
    x, y = wave
    with pytest.raises(th.ModelError, match="criterion"):
        Smoother(criterion="aic").fit(x, y)
    with pytest.raises(th.ModelError, match="limit is 4"):
        Smoother(9).fit(x, y)
    with pytest.raises(th.DataError, match="y is nan in row 1"):
        Smoother().fit(x, y * np.nan)
