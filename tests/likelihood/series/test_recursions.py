"""Fits of series, and the operations on them, against statsmodels and recursions that are written out."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal, stats
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

AR1 = "order t; y ~ normal(c + p*lag(y), s)"
AR2 = "order t; y ~ normal(c + p*lag(y) + q*lag(y, 2), s)"
SMOOTHING = "level = a*lag(y, first=l0) + (1 - a)*lag(level, first=l0); y ~ normal(level, s); 0 < a < 1"
GARCH = "order t; h = w + a*lag(y^2, first=1) + b*lag(h, first=1); y ~ normal(0, sqrt(h)); w > 0; a > 0; b > 0"


def series(y):
    return pd.DataFrame({"t": np.arange(len(y)), "y": y})


def filtered(numerator, denominator, shape, seed=0):
    return signal.lfilter(numerator, denominator, np.random.default_rng(seed).normal(size=shape))


def panel(y):
    count, size = y.shape
    return pd.DataFrame({"g": np.repeat(np.arange(count), size), "t": np.tile(np.arange(size), count), "y": y.ravel()})


Y = 3 + filtered([1], [1, -0.9, 0.3], 200)
WANDERING = 20 + filtered([1, -0.6], [1, -1], 150)


@pytest.fixture(scope="module")
def ar2():
    return th.fit(AR2, series(Y))


@pytest.fixture(scope="module")
def returns():
    y, h = np.empty(4000), 1.0
    for t, shock in enumerate(np.random.default_rng(0).normal(size=4000)):
        y[t] = np.sqrt(h) * shock
        h = 0.1 + 0.15 * y[t] ** 2 + 0.75 * h
    return y


@pytest.fixture(scope="module")
def garch(returns):
    return th.fit(GARCH, series(returns))


def variances(y, w, a, b):
    """One more than there are values."""
    return signal.lfilter([1], [1, -b], w + a * np.append(1, y**2), zi=[b])[0]


def test_a_long_garch_is_found_from_stretches(returns, garch):
    def loss(x):
        return -stats.norm.logpdf(returns, 0, np.sqrt(variances(returns, *x)[:-1])).sum()

    best = optimize.minimize(loss, [0.1, 0.15, 0.75], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-9})
    assert garch.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert list(garch.estimate.values()) == pytest.approx(best.x, rel=1e-4)
    assert not garch.findings


def test_a_garch_forecast_returns_to_the_stationary_variance(returns, garch):
    w, a, b = garch.estimate.values()
    stationary = w / (1 - a - b)
    expected = stationary + (a + b) ** np.array([0, 9]) * (variances(returns, w, a, b)[-1] - stationary)
    bands = garch.predict({"t": [4000, 4009]})
    assert bands["noise_variance"][0] == pytest.approx(expected[0])
    assert bands["noise_variance"][1] == pytest.approx(expected[1], rel=0.02)
    assert bands["high"].to_numpy() == pytest.approx(1.96 * np.sqrt(expected), rel=0.06)


def test_an_autoregression_forecasts_as_statsmodels_does(ar2):
    expected = AutoReg(Y, 2).fit().get_prediction(200, 205)
    bands = ar2.predict({"t": [205, 200, 201]})
    assert bands["mean"].to_numpy() == pytest.approx(expected.predicted_mean[[5, 0, 1]])
    assert bands["noise_variance"].to_numpy() == pytest.approx(expected.var_pred_mean[[5, 0, 1]])
    slopes = np.array([1, Y[-1], Y[-2], 0])
    assert bands["parameter_variance"][1] == pytest.approx(slopes @ ar2.cov @ slopes, rel=1e-5)
    total = bands["noise_variance"] + bands["parameter_variance"]
    assert (bands["high"] - bands["mean"]).to_numpy() == pytest.approx(1.959964 * np.sqrt(total), rel=1e-5)


def test_exponential_smoothing_is_that_of_statsmodels():
    fit = th.fit(f"order t; {SMOOTHING}", series(WANDERING))
    expected = ETSModel(pd.Series(WANDERING)).smooth([fit.estimate["a"], fit.estimate["l0"]])
    assert fit.loglik == pytest.approx(expected.llf)
    assert fit.loglik >= ETSModel(WANDERING).fit(disp=False).llf - 1e-8
    forecast, bands = expected.get_prediction(150, 152), fit.predict({"t": [150, 151, 152]})
    assert bands["mean"].to_numpy() == pytest.approx(forecast.predicted_mean)
    assert bands["noise_variance"].to_numpy() == pytest.approx(forecast.var_pred_mean)


def test_a_nonlinear_forecast_averages_over_paths():
    fit = th.fit("order t; y ~ normal(c + p*abs(lag(y) - 3), s)", series(Y))
    c, p, s = fit.estimate.values()
    first = c + p * abs(Y[-1] - 3)
    second = c + p * stats.foldnorm(abs(first - 3) / s, scale=s).mean()
    assert fit.predict({"t": [200, 201]})["mean"].to_numpy() == pytest.approx([first, second], abs=0.01)


def test_new_rows_without_the_order_column_are_the_next_steps():
    table = series(Y).assign(x=np.cos(np.arange(200)), t=pd.date_range("2001-01-01", periods=200, freq="MS"))
    fit = th.fit("order t; y ~ normal(c + p*lag(y) + b*x, s)", table)
    c, p, b, _ = fit.estimate.values()
    first = c + p * Y[-1] + b
    assert fit.predict({"x": [1, 2]})["mean"].to_numpy() == pytest.approx([first, c + p * first + 2 * b])
    assert fit.predict({"x": [1], "t": ["2017-09-01"]})["mean"][0] == pytest.approx(first)
    for time, message in [
        ("2017-11-01", "x at every step"),
        ("2017-09-15", "no whole number"),
        ("2003-01-09", "no step"),
    ]:
        with pytest.raises(th.DataError, match=message):
            fit.predict({"x": [1], "t": [time]})


def test_log_predictive_feeds_each_new_value_to_the_next_row(ar2):
    c, p, q, s = ar2.estimate.values()
    expected = stats.norm.logpdf([2, 4], [c + p * Y[-1] + q * Y[-2], c + p * 2 + q * Y[-1]], s)
    assert ar2.log_predictive({"t": [200, 201], "y": [2, 4]}) == pytest.approx(expected)


def test_a_posterior_forecasts_as_the_fit_does(ar2):
    new = {"t": [200, 203]}
    found = th.posterior(AR2, series(Y), prior="flat", draws=1000).predict(new)
    for name, tolerance in {"mean": 0.03, "mean_low": 0.06, "low": 0.12, "high": 0.12}.items():
        assert found[name].to_numpy() == pytest.approx(ar2.predict(new)[name].to_numpy(), abs=tolerance)


def test_simulated_series_keep_their_gaps_and_feed_back():
    table = series(np.exp(Y))
    table.loc[50, "y"] = np.nan
    fit = th.fit("order t; log(y) ~ normal(c + p*lag(log(y)), s)", table)
    drawn = np.log(fit.simulate(reps=100)["y"].to_numpy().reshape(100, 200))
    assert drawn[:, [0, 51]] == pytest.approx(np.tile(Y[[0, 51]], (100, 1)))
    assert np.isnan(drawn[:, 50]).all()
    c, p, s = fit.estimate.values()
    assert stats.kstest((drawn[:, 60:] - c - p * drawn[:, 59:-1]).ravel() / s, "norm").pvalue > 0.01


def test_a_left_side_that_has_no_inverse_is_a_markov_chain():
    fit = th.fit("order t; (y > 3) ~ bernoulli(where(lag(y > 3), stay, enter))", series(Y))
    stay, enter = fit.estimate["stay"], fit.estimate["enter"]
    first = stay if Y[-1] > 3 else enter
    assert fit.predict({"t": [201]})["mean"][0] == pytest.approx(first * stay + (1 - first) * enter, abs=0.01)


def test_a_latent_for_each_series_may_feed_a_recursion():
    y = filtered([1, 0.5], [1], (12, 6)) + np.linspace(-3, 3, 12)[:, None]
    model = "order t by g; m = u[g] + q*lag(y - m, first=0); y ~ normal(m, s); u[g] ~ normal(0, tau)"
    fit = th.fit(model, panel(y), fixed={"q": 0.5})
    root = fit.estimate["s"] * (np.eye(7) + 0.5 * np.eye(7, k=-1))
    covariance = root @ root.T + fit.estimate["tau"] ** 2
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, cov=covariance[:6, :6]).sum())
    expected = covariance[6, :6] @ np.linalg.solve(covariance[:6, :6], y[3])
    assert fit.predict({"g": [3], "t": [6]})["mean"][0] == pytest.approx(expected)


def test_the_bootstrap_resamples_whole_series():
    y = filtered([1], [1, -0.5], (40, 8))
    fit = th.fit("order t by g; y ~ normal(p*lag(y), s)", panel(y))
    products, squares = (y[:, 1:] * y[:, :-1]).sum(axis=1), (y[:, :-1] ** 2).sum(axis=1)
    clustered = np.linalg.norm(products - fit.estimate["p"] * squares) / squares.sum()
    assert fit.standard_errors("sandwich", cluster="g")["p"] == pytest.approx(clustered)
    assert fit.standard_errors("bootstrap", reps=1000)["p"] == pytest.approx(clustered, rel=0.1)


def test_one_series_is_not_resampled_by_rows(ar2):
    with pytest.raises(th.FitError, match="only one independent group"):
        ar2.standard_errors("bootstrap", resample="rows")


def test_a_comparison_conditions_all_models_on_the_same_rows(tmp_path):
    models = {"none": "y ~ normal(c, s)", "one": AR1, "two": AR2}
    choice = th.compare(models, series(Y).sample(frac=1, random_state=0), "aic")
    assert choice.scores == pytest.approx(
        {name: 2 * (lags + 2) - 2 * AutoReg(Y, lags, hold_back=2).fit().llf for lags, name in enumerate(models)}
    )
    choice.fits["one"].save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").n == 198


def test_validation_trains_on_the_past_alone():
    table = series(Y[:101]).assign(part=np.arange(101) % 3)
    trained = AutoReg(Y[:76], 1).fit()
    expected = stats.norm.logpdf(Y[76:101], trained.params @ [np.ones(25), Y[75:100]], np.sqrt(trained.sigma2))
    assert th.compare([AR1], table[::-1], "holdout").scores[AR1] == pytest.approx(-2 * expected.sum())
    with pytest.raises(th.ModelError, match="follow the tested ones"):
        th.compare([AR1], table, "cv", folds="part")
    with pytest.raises(th.FitError, match="cv"):
        th.compare([AR1], table, "loo", prior="flat", draws=100)


def test_groups_of_unequal_length_are_fitted_as_one_batch():
    table = panel(10 + filtered([1, -0.5], [1, -1], (30, 60)))
    table = table[table.t < 60 - table.g].sample(frac=1, random_state=0)
    fits = th.fit_each(f"order t; {SMOOTHING}", table, "g")
    in_batch = [group for group in range(30) if fits[group].starts is None]
    assert len(in_batch) > 20
    for group in in_batch[-2:]:
        alone = th.fit(f"order t; {SMOOTHING}", table[table.g == group])
        assert fits[group].estimate == pytest.approx(alone.estimate, rel=1e-5)
        assert fits[group].residuals() == pytest.approx(alone.residuals(), abs=1e-4)
        assert fits[group].predict({})["high"][0] == pytest.approx(alone.predict({})["high"][0], rel=1e-5)


def test_dependence_that_is_left_is_a_finding():
    fit = th.fit("order t; y ~ normal(c + p*lag(y, 12), s)", series(Y))
    assert "dependent" in [finding.kind for finding in fit.findings]


def test_a_series_can_be_planned_without_data():
    model, truth = "order t; y ~ normal(p*lag(y, first=0), s)", {"p": 0.5, "s": 1}
    lagged_variances = (1 - 0.25 ** np.arange(50)) / 0.75
    assert th.information(model, truth, n=50).se["p"] == pytest.approx(lagged_variances.sum() ** -0.5, rel=0.03)
    moving_average = "order t; m = q*lag(y - m, first=0); y ~ normal(m, s)"
    study = th.audit(model, {"q": 0.5, "s": 1}, 200, true_model=moving_average, reps=100, intervals=[])
    assert study.estimates("p").mean() == pytest.approx(0.5 / 1.25, abs=0.03)
    with pytest.raises(th.DataError, match="conditioned on"):
        th.information(AR1, {"c": 0} | truth, n=50)


def test_a_long_series_is_drawn_in_one_pass(returns, garch):
    drawn = garch.simulate(reps=3)["y"].to_numpy().reshape(3, -1)
    shocks = [y / np.sqrt(variances(y, *garch.estimate.values())[:-1]) for y in drawn]
    assert stats.kstest(np.concatenate(shocks), "norm").pvalue > 0.01
    assert garch.standard_errors("bootstrap", reps=60) == pytest.approx(garch.se, rel=0.35)
    y = 3 + filtered([1], [1, -0.9, 0.3], 400)
    fit = th.fit("order t; log(y) ~ normal(c + p*lag(log(y)) + q*lag(log(y), 2), s)", series(np.exp(y)))
    logs = np.log(fit.simulate(reps=20)["y"].to_numpy().reshape(20, -1))
    c, p, q, s = fit.estimate.values()
    assert logs[:, :2] == pytest.approx(np.tile(y[:2], (20, 1)))
    assert stats.kstest((logs[:, 2:] - c - p * logs[:, 1:-1] - q * logs[:, :-2]).ravel() / s, "norm").pvalue > 0.01


@pytest.mark.parametrize("unit", [1, 1e4])
def test_a_recursion_of_growth_needs_no_starts(unit):
    def sizes(_, rate, capacity, size):
        return [size] + [size := size + rate * size * (1 - size / capacity) for _ in range(39)]

    y = unit * np.random.default_rng(2).normal(sizes(None, 0.3, 400, 20), 5)
    expected = optimize.curve_fit(sizes, np.arange(40), y, [0.3, 400 * unit, 20 * unit])[0]
    fit = th.fit("order t; N = lag(N + r*N*(1 - N/K), first=n0); y ~ normal(N, s)", series(y))
    assert [fit.estimate[name] for name in ("r", "K", "n0")] == pytest.approx(expected, rel=1e-5)


def test_lags_of_sums_that_differ_only_in_an_index_are_different_states():
    text = "h[j] = x/j + lag(sum(h[k]/(j + 2*k), k=1:2), first=0); y ~ normal(b*sum(h[j], j=1:2), 1)"
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    j, state, total = np.array([1, 2]), np.zeros(2), np.empty(30)
    for t in range(30):
        state = x[t] / j + (state / (j[:, None] + 2 * j)).sum(axis=1)
        total[t] = state.sum()
    fit = th.fit(f"order t; {text}", series(y).assign(x=x))
    assert fit.estimate["b"] == pytest.approx(total @ y / (total @ total))
