"""Root finders against roots in closed form."""

import numpy as np
import pytest

from thetahat.numerics.roots import bisect, newton


def test_newton_takes_either_slope():
    signs = np.array([1.0, -1.0])
    assert newton(lambda x: (signs * (x**2 - 2), signs * 2 * x), np.ones(2)) == pytest.approx([2**0.5] * 2, rel=1e-14)


def test_bisection_narrows_each_bracket_in_its_own_direction():
    inside, outside = bisect(lambda x: x**2 < 2, np.zeros(2), np.array([3.0, -3.0]), 60)
    assert (inside**2 < 2).all()
    assert outside == pytest.approx([2**0.5, -(2**0.5)], rel=1e-15)


def test_many_sections_find_the_first_failure():
    assert bisect(lambda x: np.cos(x) > 0, 0.0, 16.0, 7, sections=32) == pytest.approx([np.pi / 2] * 2, abs=1e-9)
