"""Maxima at a kink and on an edge, under the precise and the quick schedule, against closed forms."""

import numpy as np
import pytest

from thetahat.engine import ops
from thetahat.engine.graph import parameter
from thetahat.optimize.approximate import approximate_maxima
from thetahat.optimize.maximise import is_limited_by_rounding, maximise
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

x, y = parameter("x"), parameter("y")
STARTS = np.array([[-1.0, 0.3], [0.2, -2.0]])


def kink(formula):
    """On the line x = y it is -(x - 1)²/2 - x²/2, and the kink is steep enough to hold the maximum there."""
    smooth = -((x - 1) ** 2) / 2 - y**2 / 2
    objective = formula(smooth - 2 * abs(x - y), smoothing=lambda mu: smooth - 2 * ops.sqrt((x - y) ** 2 + mu**2))
    return objective, [0.5, 0.5], -0.25


def edge(formula):
    """The point of the half plane x + y <= 1 that is nearest to (2, 1)."""
    smooth, slack = -((x - 2) ** 2) / 2 - (y - 1) ** 2 / 2, 1 - x - y
    objective = formula(ops.where(slack >= 0, smooth, -np.inf), smoothing=lambda mu: smooth + mu * ops.log(slack))
    return objective, [1, 0], -1


@pytest.mark.parametrize("case", [kink, edge])
def test_the_precise_schedule_finishes_what_newtons_method_cannot(formula, case):
    objective, theta, value = case(formula)
    assert not trust_region_newton(objective, STARTS).converged.any()
    ends = maximise(objective, STARTS)
    assert ends.converged.all()
    assert ends.theta == pytest.approx(np.array([theta, theta]), abs=1e-6)
    assert ends.value == pytest.approx(value, abs=1e-7)


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("case", [kink, edge])
def test_the_quick_schedule_is_good_to_a_hundredth(formula, case, rough):
    objective, _, value = case(formula)
    ends = approximate_maxima(objective, STARTS, first_dataset(2), rough=rough)
    assert ends.converged.all()
    assert ends.value == pytest.approx(value, abs=0.01)


def test_a_held_coordinate_stays_along_the_path(formula):
    ends = maximise(edge(formula)[0], STARTS[:1], held=np.array([False, True]))
    assert ends.converged[0]
    assert ends.theta[0] == pytest.approx([0.7, 0.3], abs=1e-6)


def test_rounding_excuses_only_a_small_decrement_that_it_hides():
    decrement, noise = np.array([[1e-4, 1e-2, 1.0, 1e-12], [1e-4, 1e-6, 1.0, 1e-12]])
    assert is_limited_by_rounding(decrement, noise).tolist() == [True, False, False, False]
