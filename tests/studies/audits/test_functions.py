"""Python functions as estimators and intervals."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th


def test_one_column_is_an_array_that_also_answers_to_its_name():
    def sorts_in_place(y):
        y.sort()
        return y[0]

    estimators = {"a": sorts_in_place, "b": lambda y: y[0], "c": lambda data: data["t"][0], "d": np.min}
    estimators["e"] = lambda y: type(y.mean()) is np.float64 and type(y + 1) is np.ndarray and y.shape == (5,)
    found = th.audit("t ~ exponential(r)", {"r": 1}, 5, estimators, reps=20)
    a, b, c, d, e = (found.estimates("r", name) for name in estimators)
    assert a.tolist() == d.tolist() != b.tolist() == c.tolist()
    assert e.all()


def test_several_columns_are_a_dict_with_labels():
    estimators = {
        "ml": "ml",
        "own": lambda d: {"m[b]": d["y"][d["g"] == "b"].mean()},
        "all": (np.mean, 'm["a"]/2 + m["b"]/2'),
    }
    found = th.audit("y ~ poisson(m[g])", {"m": 9}, data={"g": list("abab")}, estimators=estimators, reps=20)
    for name, target in (("own", "m[b]"), ("all", estimators["all"][1])):
        np.testing.assert_allclose(found.estimates(target, name), found.estimates(target, "ml"), rtol=1e-6)


def test_target_of_a_bare_number():
    estimators = {"centre": np.median, "spread": np.std, "sd": np.mean, "constant": lambda y: 1, "told": (np.std, "mu")}
    found = th.audit("y ~ normal(mu, sd); v = sd^2", {"mu": 3, "sd": 3}, 20, estimators, reps=200)
    assert [x["target"] for x in found.rows] == ["mu", "sd", "sd", "mu", "mu"]
    stated = th.audit("y ~ normal(mu, sd)", {"mu": 3, "sd": 3}, 20, np.var, targets="sd^2", reps=5)
    assert (stated.rows[0]["target"], stated.rows[0]["truth"]) == ("sd^2", pytest.approx(9))


def test_exceptions_and_missing_values_are_counted():
    calls = []

    def flaky(y):
        calls.append(y)
        return [np.nan, None, np.inf][len(calls)] if len(calls) < 3 else y.mean() + 0 / (len(calls) % 10)

    found = th.audit("y ~ normal(mu, 1)", {"mu": 0}, 5, {"flaky": flaky}, reps=100)
    assert (len(calls), found.rows[0]["failed"]) == (100, 12)
    assert "ZeroDivisionError: division by zero in 10" in found.findings[0].message
    assert found.ok
    with pytest.warns(th.FitWarning, match="KeyError"):
        assert th.audit("y ~ normal(mu, 1)", {"mu": 0}, 5, lambda y: y["x"], reps=9).rows[0]["failed"] == 9


def test_own_interval_agrees_with_the_calibrated_one():
    factor = stats.t.ppf(0.95, 4)
    intervals = {"t": lambda y: y.mean() + factor * y.std(ddof=1) / 5**0.5 * np.array([-1, 1]), "built": "calibrated"}
    own, built = th.audit(
        "normal", {"mean": 0, "sd": 1}, 5, intervals=intervals, level=0.9, targets="mean", reps=100
    ).intervals
    assert (own["coverage"], own["width"]) == pytest.approx((built["coverage"], built["width"]), rel=1e-4)
