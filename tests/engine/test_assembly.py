"""Wide and indexed models, whose derivatives are assembled from parts, against differences and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm

import thetahat as th
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood

RNG = np.random.default_rng(0)
COLUMNS = {f"x{i}": RNG.normal(size=300) for i in range(16)}
DATA = COLUMNS | {"g": RNG.integers(5, size=300), "h": RNG.integers(3, size=300), "w": RNG.integers(3, size=300)}
DATA["y"] = RNG.poisson(np.exp(1 + 0.3 * DATA["x0"]))
LONG = " + ".join(f"b{i}*x{i}" for i in range(16))


@pytest.mark.parametrize(
    "text",
    [
        f"y ~ negative_binomial(exp({LONG} + a[g]), k[h])",
        f"y ~ normal({LONG} + sin(c*x0)*b1, exp(s + {LONG.replace('b', 'd')}))",
        "y ~ normal(a[g]*exp(k[h]*x0) + a[2]*c, s)",
    ],
)
def test_derivatives_match_differences(text):
    model, dataset = prepare(text, DATA, weights="w")
    objective = make_likelihood(model, dataset.rows)
    theta, dataset_index = (
        np.random.default_rng(1).normal(0, 0.1, (1, size := len(objective.low))),
        np.zeros(size, dtype=int),
    )
    _, score, information = objective.value_grad_hess(theta, dataset_index[:1])
    up, down = (objective.value_grad_hess(theta + sign * 1e-6 * np.eye(size), dataset_index) for sign in (1, -1))
    assert score[0] == pytest.approx((up[0] - down[0]) / 2e-6, rel=1e-5, abs=1e-4)
    assert information[0] == pytest.approx((down[1] - up[1]) / 2e-6, rel=1e-5, abs=1e-4)


def test_a_wide_regression_with_levels_matches_statsmodels():
    design = np.column_stack([*COLUMNS.values(), DATA["g"][:, None] == np.arange(5)])
    peer, fit = sm.Poisson(DATA["y"], design), th.fit(f"y ~ poisson(exp({LONG} + a[g]))", DATA)
    assert list(fit.estimate.values()) == pytest.approx(peer.fit(disp=0).params, abs=1e-7)
    assert fit.cov == pytest.approx(peer.fit(disp=0).cov_params(), abs=1e-9)
    assert list(fit.standard_errors("sandwich").values()) == pytest.approx(peer.fit(disp=0, cov_type="HC0").bse)
