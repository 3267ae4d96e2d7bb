import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from statsmodels.tsa.stattools import acf

import thetahat as th
from thetahat.predict.views.processes import process_view
from thetahat.predict.views.series import autocorrelation
from thetahat.report.canvas import offscreen

RNG = np.random.default_rng(0)
Y = signal.lfilter([1], [1, -0.7], RNG.normal(size=80))
DATA = pd.DataFrame({"t": np.arange(80), "y": Y, "x": RNG.normal(size=80), "g": ["a"] * 40 + ["b"] * 40})
SHUFFLED = DATA.sample(frac=1, random_state=0)
LAGGED = "order t; y ~ normal(phi*lag(y), s)"


@pytest.fixture(autouse=True)
def no_windows():
    with offscreen():
        yield


def test_a_series_has_its_one_step_means_and_its_forecast():
    fit = th.fit(LAGGED, SHUFFLED)
    frame, phi = th.plot_data(fit.plot(ahead=4)), fit.estimate["phi"]
    assert_allclose(frame.filter(series="data")["y"], Y)
    assert_allclose(frame.filter(series="mean, one step ahead")["y"], [np.nan, *(phi * Y[:-1])])
    steps = np.arange(1, 5)
    assert_allclose(frame.filter(series="forecast").select("x", "y"), np.column_stack([79 + steps, Y[-1] * phi**steps]))
    assert_allclose(frame.filter(series="band: forecast")["y_high"], fit.predict({"t": 79 + steps})["high"])
    assert_allclose(frame.filter(series="residual")["y"][1:], (Y[1:] - phi * Y[:-1]) / fit.estimate["s"])


def test_each_of_several_series_continues_its_own_dates():
    dates = pd.date_range("2021-01-04", periods=40, freq="7D")
    fit = th.fit("order day by g; y ~ normal(phi*lag(y), s)", DATA.assign(day=[*dates, *dates]))
    ahead = th.plot_data(fit.plot()).filter(series="forecast").unique("title", keep="first", maintain_order=True)
    assert ahead.select("title", "x_label").rows() == [("g = a", "2021-10-11"), ("g = b", "2021-10-11")]
    assert_allclose(ahead["y"], fit.estimate["phi"] * Y[[39, 79]])


def test_a_forecast_with_covariates_needs_their_values():
    fit = th.fit("order t; y ~ normal(phi*lag(y) + b*x, s)", DATA)
    assert "forecast" not in th.plot_data(fit.plot())["series"]
    with pytest.raises(th.FitError, match="future values of x"):
        fit.plot(ahead=3)
    ahead = th.plot_data(fit.plot(ahead={"x": [2.0]})).filter(series="forecast")
    assert ahead.select("x", "y").row(0) == pytest.approx((80, fit.estimate["phi"] * Y[-1] + 2 * fit.estimate["b"]))


@pytest.mark.parametrize("x", [None, "t"])
def test_the_autocorrelation_of_an_ordinary_fit(x):
    figure = th.fit("y ~ normal(m, s)", SHUFFLED if x else DATA).plot("autocorrelation", x=x)
    assert_allclose(th.plot_data(figure).filter(series="autocorrelation")["y"], acf(Y, nlags=20)[1:])


def test_pairs_cross_neither_a_gap_nor_the_end_of_a_series():
    found = autocorrelation(np.array([1, 1, np.nan, -1, -1, 1, -1]), np.array([0, 0, 0, 0, 1, 1, 1]), 0.95)
    assert_allclose(found.y, [(1 - 1 - 1) / 6, (-1 + 1) / 6], atol=1e-12)
    assert_allclose(found.band[1], 1.959964 * np.sqrt([3, 2]) / 6, rtol=1e-6)


def test_the_states_are_the_memberships():
    data = SHUFFLED.assign(y=SHUFFLED.x + 3 * (SHUFFLED.t // 20 % 2))
    fit = th.fit("order t; state ~ markov(2); y ~ normal(m[state], 1); m[1] < m[2]", data)
    drawn = th.plot_data(fit.plot()).filter(series="state 2")
    assert_allclose(drawn["y"], fit.memberships()["component_2"].to_numpy()[np.argsort(data.t.to_numpy())])


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [
        (LAGGED, "density", "depend on each other"),
        (LAGGED, "states", "markov"),
        ("y ~ normal(m, s)", "series", "order"),
    ],
)
def test_a_plot_that_cannot_be_drawn_is_explained(model, kind, message):
    with pytest.raises(th.FitError, match=message):
        th.fit(model, DATA).plot(kind)


@pytest.mark.parametrize(
    ("times", "are_dates"),
    [
        ([f"2021-03-{day:02d}" for day in range(1, 26)], True),
        (20210301 + np.arange(25), True),
        ([f"00:{minute:02d}" for minute in range(25)], False),
        (np.arange(25), False),
    ],
)
def test_a_latent_series_is_drawn_along_dates_only_if_its_times_are_dates(times, are_dates):
    fit = th.fit("order t; u[row] ~ normal(lag(u), 1); y ~ normal(u[row], s)", {"t": times, "y": 3 * Y[:25]})
    assert process_view(fit.optimum, fit.dataset, "u", 0.95).are_dates == are_dates
