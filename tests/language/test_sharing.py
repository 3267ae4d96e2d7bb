"""What is kept of a model text between calls must not change a later answer."""

import numpy as np
import pytest
from scipy import optimize

import thetahat as th


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_tuning_leaves_later_uses_of_the_same_text_alone():
    x = np.linspace(0, 10, 50)
    data = {"x": x, "y": 3 * np.exp(-0.9 * x) + np.random.default_rng(0).normal(0, 0.05, 50)}
    text = "y ~ normal(a*exp(-k*x), sd)"
    expected = optimize.curve_fit(lambda x, a, k: a * np.exp(-k * x), x, data["y"], [3, 1])[0][1]
    th.tune(text, data, {"k": [0.01, 0.1]})
    assert th.fit(text, data).estimate["k"] == pytest.approx(expected, rel=1e-5)
    assert th.tune(text, data, {"k": [0.1, 0.9, 2]}).position == 1
