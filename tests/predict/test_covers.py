"""Whether a band holds a value is found without its ends, and agrees with them."""

import numpy as np
import pytest

import thetahat as th

X, G = np.tile(np.linspace(-2, 2, 6), 8), np.arange(48) // 6


@pytest.mark.parametrize(("family", "value"), [("poisson(m)", 4), ("poisson(m)", 4.5), ("exponential(1/m)", 4.5)])
def test_an_inverted_band_ends_where_the_predicted_one_meets_the_value(family, value):
    rng = np.random.default_rng(0)
    means = np.exp(1.5 + X + rng.normal(0, 0.7, 8)[G])
    y = rng.poisson(means) if "poisson" in family else rng.exponential(means)
    fit = th.fit(f"m = exp(a + b*x + u[g]); y ~ {family}; u[g] ~ normal(0, tau)", {"x": X, "g": G, "y": y})
    ends = fit.invert("x", {"y": value, "g": 99}, observed=True)
    bands = fit.predict({"x": np.repeat(tuple(ends), 2) + 1e-4 * np.array([-1, 1, -1, 1]), "g": [99] * 4})
    low, high = np.asarray(bands["low"]), np.asarray(bands["high"])
    assert list((low <= value) & (value <= high)) == [False, True, True, False]
