import io
import math

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.report.canvas import offscreen

X = np.linspace(1, 10, 30)
DATA = {"x": X, "y": np.random.default_rng(1).weibull(1.5, 30)}


def test_an_interval_and_a_test_have_a_table_and_a_plot():
    fit = th.fit("y ~ normal(m, s)", DATA)
    interval, test = fit.interval("m", side="lower"), fit.test("m = 1")
    assert interval.table().row(0) == ("m", fit.estimate["m"], interval[0], math.inf, 0.95, "calibrated")
    assert test.table()["pvalue"].to_list() == [test.pvalue]
    assert "frame" not in interval.to_dict() | test.to_dict()
    with offscreen():
        assert interval.plot().axes[0].lines[0].get_xdata()[0] == interval.low
        assert test.plot().axes[0].lines[-1].get_xdata() == [test.pvalue]


def test_results_for_a_pandas_frame_keep_its_index():
    fit, new = th.fit("y ~ normal(a + b*x, s)", DATA), pd.DataFrame(DATA).iloc[[9, 2]]
    joined = new.assign(mean=fit.predict(new)["mean"], drawn=fit.simulate(new)["x"])
    assert np.allclose(joined["mean"], fit.estimate["a"] + fit.estimate["b"] * new["x"])
    assert joined["drawn"].equals(new["x"])


def test_a_count_is_not_taken_for_new_rows():
    with pytest.raises(th.ModelError, match="reps=10"):
        th.fit("weibull", DATA["y"]).simulate(10)


def test_inverting_an_exponential_curve_with_no_clear_slope_is_open():
    fit = th.fit("y ~ weibull(k, exp(a + b*x))", DATA)
    assert abs(fit.estimate["b"]) < 1.5 * fit.se["b"]
    assert tuple(fit.invert("x", given={"y": DATA["y"].mean()})) == (-math.inf, math.inf)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize(
    "model", ["z ~ bernoulli(expit(a + b*x))", "y ~ normal(b*c, s)", "y ~ normal(a + b*x, s); b > 1"]
)
def test_a_bootstrap_that_cannot_spread_gives_way_to_the_profile(model):
    fit = th.fit(model, DATA | {"z": (X > 5) * 1})
    assert tuple(fit.interval("b", method="bootstrap", reps=40)) == tuple(fit.interval("b"))


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_one_sided_limits_after_no_failures_are_the_exact_ones():
    assert th.fit("bernoulli", [1] * 10).interval("p", side="lower").low == pytest.approx(0.05**0.1, rel=1e-3)
    lives = th.fit("censored(x, seen) ~ weibull(2, s)", {"x": X, "seen": 0 * X})
    assert lives.interval("s", side="lower").low == pytest.approx(math.sqrt(X @ X / -math.log(0.05)), rel=1e-3)


def test_invert_needs_no_column_that_only_sets_the_noise():
    fit = th.fit("y ~ normal(b*x, e)", DATA | {"e": X / 5})
    b, se = np.mean(DATA["y"] / X), 0.2 / math.sqrt(30)
    assert np.allclose(fit.invert("x", given={"y": 1}), 1 / (b + 1.959964 * se * np.array([1, -1])), rtol=1e-4)


def test_a_band_far_below_its_mean_keeps_its_digits():
    """On the log scale the band is symmetric, so the product of its ends is the square of the mean."""
    far = th.fit("y ~ weibull(k, exp(a + b*x))", DATA).predict({"x": np.linspace(300, 2000, 40)})
    mean, low, high = (np.log(far[name].to_numpy()) for name in ("mean", "mean_low", "mean_high"))
    assert low + high == pytest.approx(2 * mean, rel=1e-9)


def test_tests_intervals_and_errors_print_on_a_windows_code_page(monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr("sys.stdout", pipe)
    fit = th.fit("y ~ poisson(λ)", [2, 3, 4, 3] * 50)
    print(fit.test("λ = 3"), fit.interval("λ"), th.FitError("χ² ≥ 0"), flush=True)
    printed = pipe.buffer.getvalue().decode("cp1252")
    assert "(chi^2)" in printed
    assert "\\u03bb = 3, 95 %" in printed
    assert "chi^2 >= 0" in printed
