"""Objectives that are written as formulas."""

import numpy as np
import pytest

from thetahat.engine.assembly import assembler
from thetahat.engine.rows import NO_ROWS


class Formula:
    """An expression in the parameters x and y, or in x alone. `smoothing` gives the expression for a barrier's mu."""

    def __init__(self, expr, size=2, low=-np.inf, high=np.inf, smoothing=None):
        self.expr, self.smoothing = expr, smoothing
        self.layout = {name: at for at, name in enumerate("xy"[:size])}
        self.low, self.high, self.max_step = (np.full(size, each, dtype=float) for each in (low, high, np.inf))

    def value(self, theta, dataset_index):
        return self.value_grad_hess(theta, dataset_index)[0]

    def value_grad_hess(self, theta, dataset_index):
        return assembler(self.expr, self.layout)(theta, NO_ROWS, np.zeros_like(dataset_index), len(self.layout))

    def smoothed(self, barrier_mu, theta, dataset_index):
        if self.smoothing is None:
            return None
        return Formula(self.smoothing(barrier_mu), len(self.layout), self.low, self.high)


@pytest.fixture
def formula():
    return Formula
