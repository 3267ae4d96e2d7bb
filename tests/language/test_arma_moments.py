"""The moments and the partial autocorrelations of an ARMA process, against sums of its impulse response."""

import numpy as np
import pytest
from scipy import linalg, signal

from thetahat.engine.graph import ONE, ZERO, constant
from thetahat.language.arma import ArmaProcess
from thetahat.language.lag_polynomial import partial_autocorrelations, predictors_by_order

ORDERS = [((), ()), ((0.7,), ()), ((), (0.4, -0.3)), ((1.0, -0.3), (0.5,)), ((0.2, 0.0, 0.5, -0.3), (-0.6, 0.1, 0.2))]


def numbers(exprs):
    return np.array([expr.number for expr in exprs])


def impulse_response(ar, ma):
    return signal.lfilter([1, *ma], [1, *(-x for x in ar)], np.eye(1, 2000)[0])


def autocovariances(ar, ma, count):
    weights = impulse_response(ar, ma)
    return np.array([weights[lag:] @ weights[: len(weights) - lag] for lag in range(count)])


@pytest.mark.parametrize(("ar", "ma"), ORDERS)
def test_moments_are_those_of_the_impulse_response(ar, ma):
    process = ArmaProcess(ZERO, ONE, tuple(map(constant, ar)), tuple(map(constant, ma)))
    assert numbers(process.impulse_response(7)) == pytest.approx(impulse_response(ar, ma)[:7])
    assert numbers(process.autocovariances(7)) == pytest.approx(autocovariances(ar, ma, 7))


def test_partial_autocorrelations_end_each_yule_walker_solution():
    ar = (0.2, 0.0, 0.5, -0.3)
    gamma = autocovariances(ar, (), 5)
    solutions = [linalg.solve_toeplitz(gamma[:order], gamma[1 : order + 1]) for order in range(1, 5)]
    partials = partial_autocorrelations([constant(x) for x in ar])
    assert numbers(partials) == pytest.approx([solution[-1] for solution in solutions])
    for predictor, solution in zip(predictors_by_order(partials)[1:], solutions, strict=True):
        assert numbers(predictor) == pytest.approx(solution)
