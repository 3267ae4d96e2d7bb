"""A function gets many points at once only while that gives the values of single calls."""

import math

import numpy as np
import pytest

from thetahat.engine.broadcasting import BroadcastCaller

X = np.linspace(0, 1, 60)


def caller_of(function):
    return BroadcastCaller(function, [True, False], lambda args: function(args[0], args[1][0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.exp(-k * np.asarray(x)),
        lambda x, k: np.exp(-k * x) / np.exp(-k * x).sum(),
        lambda x, k: np.cumsum(np.exp(-k * x), axis=0),
        lambda x, k: np.exp(-k * x)[::-1],
        lambda x, k: math.exp(k) * x,
        lambda x, k: k * x if k > 1 else x,
    ],
)
def test_values_are_those_of_single_calls(function):
    rates = np.linspace(0.5, 3, len(X))[:, None]  # as many points as rows, so that no shape gives a mix-up away
    caller = caller_of(function)
    for _ in range(3):
        assert caller.values([X[None], rates]) == pytest.approx(np.array([function(X, k) for k in rates[:, 0]]))


def test_a_function_that_broadcasts_is_called_twice_for_a_batch():
    calls = []
    caller = caller_of(lambda x, k: calls.append(k) or np.exp(-k * x))
    grids = [X[None], np.linspace(0.5, 3, 100)[:, None]]
    caller.values(grids)
    calls.clear()
    caller.values(grids)
    assert len(calls) == 2
