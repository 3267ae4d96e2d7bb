"""A column far from 0, where the solver cannot centre it, gives the right answer or says how to shift it."""

import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 9, 200)
G = np.arange(200) % 20
DATA = {
    "x": X,
    "g": G,
    "y": X + RNG.normal(0, 1, 20)[G] + RNG.normal(0, 0.3, 20)[G] * X + RNG.normal(0, 0.5, 200),
    "grade": np.searchsorted([1, 3], 0.4 * X + RNG.logistic(size=200)),
}
SLOPES = "y ~ normal(linear(x + (1 + x | g)), s)"
ORDERED = "grade ~ ordered_logit(linear(x))"


@pytest.mark.parametrize(("model", "name"), [(SLOPES, "b.sd[x|g]"), (ORDERED, "b[x]")])
def test_years_need_no_shift(model, name):
    near, far = th.fit(model, DATA), th.fit(model, DATA | {"x": X + 2000})
    assert not far.findings
    assert [far.estimate[name], far.se[name]] == pytest.approx([near.estimate[name], near.se[name]], rel=1e-4)


def test_a_slope_by_group_on_seconds_since_1970_is_refused_with_a_remedy():
    data = DATA | {"x": X + 1.7e9}
    with pytest.raises(th.ModelError, match=r"write I\(x - 170000000[45]\) for x"):
        th.fit(SLOPES, data)
    shifted = th.fit("y ~ normal(linear(x + (1 + I(x - 1700000004) | g)), s)", data)
    assert shifted.loglik == pytest.approx(th.fit(SLOPES, DATA).loglik, abs=1e-4)


def test_cuts_that_cannot_absorb_a_far_column_name_it():
    with pytest.warns(th.FitWarning):
        fit = th.fit(ORDERED, DATA | {"x": X + 1e7})
    assert not fit.ok
    assert any("Write I(x - 1000000" in finding.message for finding in fit.findings)
