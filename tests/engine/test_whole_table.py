"""Functions that read across rows, with rows outside the likelihood and with new rows."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint

import thetahat as th
from thetahat.engine.whole_table import agree

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

T = np.arange(40) * 0.1
NOISE = np.random.default_rng(0).normal(0, 0.05, 40)
TEXT = "y ~ normal(blur(a*exp(-t)), 0.05)"


def blur(values):
    return np.convolve(values, [0.1, 0.2, 0.4, 0.2, 0.1])[: len(values)]


def decay(t, dose, k):
    return odeint(lambda y, _: -k * y, dose[0], t)[:, 0]


FUNCTIONS = {"blur": blur, "decay": decay}
SHAPE = blur(np.exp(-T))
SEEN = ~np.isin(np.arange(40), [2, 3, 20])
DATA = {"t": T, "y": np.where(SEEN, 3 * SHAPE + NOISE, np.nan)}


def least_squares(rows):
    return SHAPE[rows] @ DATA["y"][rows] / (SHAPE[rows] @ SHAPE[rows])


def mean(result, new=None):
    return np.asarray(result.predict(new)["mean"])


@pytest.fixture(scope="module")
def fit():
    return th.fit(TEXT, DATA, functions=FUNCTIONS)


def test_values_agree_within_a_solvers_error():
    values = np.array([1.0, 1e-3, np.nan])
    assert agree(values * 1.001, values)
    assert not agree(values + 1e-4, values)
    assert not agree(None, values)


def test_a_row_without_a_response_or_a_weight_feeds_the_function(fit):
    assert (fit.n, fit.dropped) == (37, 3)
    assert_allclose(fit.estimate["a"], least_squares(SEEN), 1e-6)
    weighted = th.fit(TEXT, {"t": T, "y": np.nan_to_num(DATA["y"]), "w": 2 * SEEN}, weights="w", functions=FUNCTIONS)
    assert_allclose(weighted.estimate["a"], least_squares(SEEN), 1e-6)
    drawn = np.asarray(weighted.simulate(reps=200)["y"]).reshape(200, -1).mean(axis=0)
    assert_allclose(drawn, np.repeat(least_squares(SEEN) * SHAPE[SEEN], 2), atol=0.02)


def test_copies_keep_those_rows(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json", functions=FUNCTIONS), pickle.loads(pickle.dumps(fit))):
        assert_allclose(mean(copy), least_squares(SEEN) * SHAPE[SEEN], 1e-6)


def test_each_group_feeds_its_own_function():
    data = {"t": np.tile(T, 2), "y": np.append(DATA["y"], 2 * DATA["y"]), "g": np.repeat(["p", "q"], 40)}
    fits = th.fit_each(TEXT, data, by="g", functions=FUNCTIONS)
    assert_allclose([fits[g].estimate["a"] for g in "pq"], least_squares(SEEN) * np.array([1, 2]), 1e-6)


def test_an_indexed_parameter_reaches_those_rows():
    def each(values, series):
        return np.concatenate([blur(values[series == label]) for label in np.unique(series)])

    data = {"t": np.tile(T, 2), "y": np.append(DATA["y"], 2 * DATA["y"]), "g": np.repeat([1, 2], 40)}
    fit = th.fit("y ~ normal(each(a[g]*exp(-t), g), 0.05)", data, functions={"each": each})
    assert_allclose(mean(fit, {"t": [0.3], "g": [2]}), 2 * least_squares(SEEN) * SHAPE[3], 1e-6)


def test_a_row_that_another_model_lacks_feeds_the_function():
    other = np.arange(40) != 5
    data = DATA | {"z": np.where(other, T, np.nan)}
    compared = th.compare({"blurred": TEXT, "line": "y ~ normal(a + b*z, 0.05)"}, data, functions=FUNCTIONS)
    assert_allclose(compared.fits["blurred"].estimate["a"], least_squares(SEEN & other), 1e-6)


def test_an_empty_covariate_is_refused_only_where_the_gap_matters():
    data = {"t": np.where(np.arange(40) == 7, np.nan, T), "y": 3 * np.exp(-T), "dose": np.full(40, 3.0)}
    with pytest.raises(th.DataError, match=r"blur reads across rows.* t is empty or infinite in row 8"):
        th.fit(TEXT, data, functions=FUNCTIONS)
    assert_allclose(th.fit("y ~ normal(decay(t, dose, k), 0.05)", data, functions=FUNCTIONS).estimate["k"], 1, 1e-4)


def test_a_rowwise_function_may_fail_on_a_row_without_a_response():
    data = {"x": [-1.0, 1, 4, 9], "y": [None, 2, 4, 6]}
    fit = th.fit("y ~ normal(f(x, a), 1)", data, functions={"f": lambda x, a: [a * math.sqrt(each) for each in x]})
    assert_allclose(mean(fit, {"x": [16.0]}), 8, 1e-6)


def test_a_convolution_predicts_on_its_grid_and_refuses_elsewhere(fit):
    longer = least_squares(SEEN) * blur(np.exp(-np.arange(42) * 0.1))
    assert_allclose(mean(fit, {"t": [2.0, 0.3, 0.3]}), longer[[20, 3, 3]], 1e-6)
    assert_allclose(mean(fit, {"t": [4.0, 4.1]}), longer[40:], 1e-6)
    for times in ([0.25], [5.0], [-0.1], np.linspace(0, 3.9, 100), 2 * T):
        with pytest.raises(th.DataError, match="blur reads across rows"):
            fit.predict({"t": times})


def test_a_whole_new_experiment_is_taken_alone():
    x, other = np.random.default_rng(1).random((2, 40))
    for text in ("blur(a*x)", "blur(a*x + 0*t)"):
        fit = th.fit(f"y ~ normal({text}, 0.05)", {"t": T, "x": x, "y": 2 * blur(x)}, functions=FUNCTIONS)
        assert_allclose(mean(fit, {"t": T, "x": other}), 2 * blur(other), 1e-6)


def test_an_ode_predicts_at_any_later_time_and_for_another_dose():
    data = {"t": T, "y": 3 * np.exp(-T), "dose": np.full(40, 3.0)}
    fit = th.fit("y ~ normal(decay(t, dose, k), 0.05)", data, functions=FUNCTIONS)
    for times in (np.linspace(0, 6, 101), np.array([2.55, 1.0])):
        for dose in (3, 5):
            assert_allclose(mean(fit, {"t": times, "dose": dose}), dose * np.exp(-times), 1e-3)


def test_plots_follow_the_fitted_rows(fit):
    posterior = th.posterior(TEXT, DATA, prior="flat", functions=FUNCTIONS)
    assert_allclose(mean(posterior, {"t": [0.3]}), least_squares(SEEN) * SHAPE[3], 0.01)
    for figure in (fit.plot(), posterior.plot("bands")):
        curves = [line.get_ydata() for line in figure.axes[0].lines if len(line.get_ydata()) == 37]
        assert any(np.allclose(curve, least_squares(SEEN) * SHAPE[SEEN], 0.01) for curve in curves)
