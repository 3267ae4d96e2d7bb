"""Trials show the units of a Python function's parameters, and the search then finds curves in any units."""

import numpy as np
import pytest
from scipy import optimize

import thetahat as th
from thetahat.estimate.starts.dimensions import CurveOfValues, Offset, find_dimensions
from thetahat.fitting.fit import likelihood_for
from thetahat.language.prepare import prepare


def dimensions_of(function, names):
    data = {"x": np.arange(1.0, 21), "y": np.arange(20.0)}
    text = f"y ~ normal(f(x, {', '.join(names)}), sd)"
    model, dataset = prepare(text, data, functions={"f": lambda x, *values: function(np.asarray(x), *values)})
    likelihood = likelihood_for(model, dataset.rows, None, None)
    curve = likelihood.observations[0].distribution.mean()
    of_values = CurveOfValues(curve, likelihood.transform, np.zeros(likelihood.transform.size), names)
    with np.errstate(all="ignore"):
        return find_dimensions(of_values, np.random.default_rng(0))


def peak_and_wave(x, b, a, c, q, m, f, p):
    return np.exp(b * (1 + a * np.exp(-q * (x - c) ** 2) + m * np.cos(2 * np.pi * f * x - p)))


def test_the_parts_of_a_curve_are_told_apart():
    found = dimensions_of(peak_and_wave, list("bacqmfp"))
    assert found.powers.tolist() == [0, 0, 1, -2, 0, -1, 0]
    assert np.flatnonzero(found.heights).tolist() == [0, 1, 4]
    assert found.offsets == {2: Offset(pytest.approx(1, 1e-4)), 6: Offset(pytest.approx(2 * np.pi, 1e-4), 5)}
    assert found.waves == {5: 2 * np.pi}
    assert found.components == [[1, 2, 3], [4, 5, 6]]


def test_a_function_with_units_of_its_own_has_no_dimensions():
    assert dimensions_of(lambda x, a, k: a * np.exp(-k / (x + 2.73)), ["a", "k"]) is None


def test_an_untraced_curve_is_found_in_awkward_units():
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 4000, 90)
    truth = [-7, 0.1, 2900, 2e-5, 0.08, 0.0031, 1]
    y = peak_and_wave(x, *truth) + rng.normal(0, 2e-5, 90)
    functions = {"curve": lambda x, *values: peak_and_wave(np.asarray(x), *values)}
    fit = th.fit("y ~ normal(curve(x, b, a, c, q, m, f, p), sd)", {"x": x, "y": y}, functions=functions)
    best = optimize.curve_fit(peak_and_wave, x, y, truth)[0]
    assert fit.estimate["sd"] == pytest.approx(np.sqrt(np.mean((y - peak_and_wave(x, *best)) ** 2)), rel=1e-5)
