import numpy as np
import pytest

from thetahat.resolution import CodeLength, recorded_step


@pytest.mark.parametrize("step", [1, 0.1, 0.25, 5, 1 / 3, 1 / 60, 2.54, 1e-4, 1e-6])
@pytest.mark.parametrize("n", [12, 300, 20_000])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1, 273.15), (np.pi * 1e-30, 0), (-7e20, 3e22)])
def test_finds_the_grid_in_any_units(step, n, unit, origin):
    values = np.round(np.random.default_rng(n).normal(0, 30, n) / step) * step
    assert recorded_step(values * unit + origin) == pytest.approx(step * abs(unit), rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([5.1, 4.9, 4.7, 5.0, np.nan, np.inf], 0.1),
        ([0, 6, 16, 31], 1),
        ([0, 1, 1, 0], 1),
        ([0.1 + 0.2, 0.3, 0.5, 0.6], 0.1),
        (1.7e9 + np.array([0, 20_000, 30_011]), 1),
        (np.float32([5.1, 4.9, 4.7, 6.3, 5.0]), 0.1),
        (np.array([10_000.1, 10_000.4, 10_000.9, 10_001.3]) - 10_000, 0.1),
        ([0.1234567891, 0.9876543219, 0.5550001237, 0.3141592653], 1e-10),
        ([], 0),
        ([0, 0], 0),
    ],
)
def test_known_steps(values, step):
    assert recorded_step(values) == step


@pytest.mark.parametrize("n", [8, 100, 50_000])
def test_unrounded_values_have_the_precision_of_a_float(n):
    values = np.random.default_rng(0).normal(size=n)
    assert recorded_step(values) == np.finfo(float).eps * np.abs(values).max()
    assert recorded_step(values * 1e-9) == pytest.approx(recorded_step(values) * 1e-9, rel=1e-12, abs=0)


def test_code_length_adds_its_parts():
    length = CodeLength(parameters=10, latents=20, errors=1200.5)
    assert length.total == length.to_dict()["total"] == 1230.5
    assert str(length) == "1,230.5 bits (parameters 10.0, latents 20.0, errors 1,200.5)"
