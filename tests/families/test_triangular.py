"""A triangular whose mode is one of its ends."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th

RISING = np.sqrt(np.random.default_rng(0).random(30))
FALLING = np.append(1 - RISING, 0)


@pytest.mark.parametrize(("model", "sign"), [("y ~ triangular(0, 0, b)", 1), ("y ~ triangular(-b, 0, 0)", -1)])
def test_a_value_may_lie_on_an_end_that_is_the_mode(model, sign):
    best = optimize.minimize_scalar(lambda b: -stats.triang.logpdf(FALLING, 0, 0, b).sum(), bounds=(FALLING.max(), 3))
    fit = pickle.loads(pickle.dumps(th.fit(model, sign * FALLING)))
    assert (fit.estimate["b"], fit.loglik) == pytest.approx((best.x, -best.fun), rel=1e-4)
    assert fit.log_predictive([0.0]) == pytest.approx(np.log(2 / best.x), rel=1e-4)


@pytest.mark.parametrize(("model", "sign"), [("y ~ triangular(0, c, c)", 1), ("y ~ triangular(c, c, 0)", -1)])
def test_a_free_end_that_is_the_mode_lands_on_the_extreme_value(model, sign):
    fit = th.fit(model, sign * RISING)
    assert fit.ok
    assert fit.estimate["c"] == pytest.approx(sign * RISING.max())
    assert fit.loglik == pytest.approx(np.log(2 * RISING / RISING.max() ** 2).sum())


def test_another_end_is_impossible():
    with pytest.raises(th.DataError, match="triangular needs y > 0"):
        th.fit("y ~ triangular(0, 0.5, b)", FALLING)
