"""The augmented Lagrangian method against Lagrange's closed forms."""

import numpy as np
import pytest

from thetahat.engine.graph import parameter
from thetahat.optimize.constrained import PRECISE_PENALTIES, QUICK_PENALTIES, augmented_lagrangian
from thetahat.optimize.maximise import maximise
from thetahat.optimize.trust_region import first_dataset

x, y = parameter("x"), parameter("y")


@pytest.fixture
def nearest(formula):
    """The point that is nearest to (3, 4) under some constraints, from two starts."""
    objective = formula(-((x - 3) ** 2) / 2 - (y - 4) ** 2 / 2)

    def solve(*constraints, held=(False, False), schedule=PRECISE_PENALTIES):
        return augmented_lagrangian(
            objective,
            np.array([[3.0, 0.6], [1.0, 0.6]]),
            first_dataset(2),
            constraints=constraints,
            layout=objective.layout,
            scales=np.ones(len(constraints)),
            held=np.array(held),
            maximiser=lambda penalised, start, index, held: maximise(penalised, start, index, held=held),
            schedule=schedule,
        )

    return solve


@pytest.mark.parametrize("schedule", [PRECISE_PENALTIES, QUICK_PENALTIES])
def test_on_a_circle_the_value_is_more_precise_than_the_constraint(nearest, schedule):
    ends = nearest(x**2 + y**2 - 1, schedule=schedule)
    assert ends.converged.all()
    assert ends.theta == pytest.approx(np.tile([0.6, 0.8], (2, 1)), abs=schedule.tolerance)
    assert ends.value == pytest.approx(-8, abs=schedule.tolerance / 100)


def test_two_constraints_meet_in_a_point(nearest):
    assert nearest(x + y - 1, x - y - 3).theta == pytest.approx(np.tile([2, -1], (2, 1)), abs=1e-5)


def test_a_held_coordinate_stays(nearest):
    assert nearest(x**2 + y**2 - 1, held=(False, True)).theta == pytest.approx(np.tile([0.8, 0.6], (2, 1)), abs=1e-5)
    assert nearest(held=(False, True)).theta == pytest.approx(np.tile([3, 0.6], (2, 1)))


def test_a_constraint_that_cannot_be_met_gives_no_value(nearest):
    ends = nearest(x**2 + y**2 + 1)
    assert not ends.converged.any()
    assert (ends.value == -np.inf).all()
