"""What a printed fit claims."""

import numpy as np
import pytest

import thetahat as th

T = np.linspace(0, 4, 40)
NOISE = np.random.default_rng(0).normal(0, 0.05, 40)


def untraced(offset):
    functions = {"g": lambda t, a, k: a * np.exp(-k * np.asarray(t))}
    data = {"t": T, "y": 3 * np.exp(-T) + offset + NOISE}
    return th.fit("y ~ normal(g(t, a, k) + c, s); c > 0", data, functions=functions)


def test_a_missing_wald_interval_is_not_printed_as_a_finding():
    fit = untraced(-0.1)
    assert [finding.kind for finding in fit.findings] == ["boundary"]
    for text in (repr(fit), fit._repr_html_()):
        assert "not_converged" not in text
        assert "gives better ones" in text


def test_a_printed_wald_interval_ends_at_the_bound():
    fit = untraced(0.0)
    assert 0 < fit.estimate["c"] < fit.se["c"] * 1.9
    assert tuple(fit.intervals["c"]) == pytest.approx((0, fit.estimate["c"] + 1.959964 * fit.se["c"]))


@pytest.mark.parametrize(("family", "n"), [("normal", 20), ("gamma", 20), ("gamma", 400), ("laplace", 60)])
def test_printing_says_so_if_the_default_interval_is_another(family, n):
    fit = th.fit(family, np.random.default_rng(1).gamma(5, size=n))
    name = fit.names[0]
    differs = tuple(fit.interval(name)) != pytest.approx(tuple(fit.intervals[name]), rel=1e-4)
    assert ("better ones" in " ".join(repr(fit).split())) == differs
