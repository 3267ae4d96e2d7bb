"""Differential equations with no starts reach what scipy reaches from the truth, and a likely miss is reported."""

import numpy as np
import pytest
from scipy import integrate, optimize

import thetahat as th
from thetahat.estimate.starts.dynamics.search import is_doubtful, needs_more_search
from thetahat.estimate.starts.dynamics.slopes import smoothed
from thetahat.estimate.starts.dynamics.squares import Residuals


def predator_prey(y, t, a, b, c, d):
    return [(a - b * y[1]) * y[0], (d * y[0] - c) * y[1]]


def lorenz(y, t, a, r, b):
    return [a * (y[1] - y[0]), y[0] * (r - y[2]) - y[1], y[0] * y[1] - b * y[2]]


def lockdown(y, t, before, after, day):
    infections = (before if t < day else after) * y[0] * y[1] / 1e6
    return [infections - 0.2 * y[0], -infections]


#: The equations, their rates in Python, the true parameters, the initial values, the times and the observed states.
PROBLEMS = {
    "a hidden predator, in small units": (
        "dH/dt = (a - b*L)*H; dL/dt = (d*H - c)*L; H(0) = 3e-6; L(0) = 5e-7; y0 ~ normal(H, s)",
        predator_prey,
        [1e-4, 100, 1.2e-4, 80],
        [3e-6, 5e-7],
        np.linspace(5e3, 2.5e5, 50),
        1,
    ),
    "chaos": (
        "dx/dt = a*(y - x); dy/dt = x*(r - z) - y; dz/dt = x*y - b*z; x(0) = -8; y(0) = 7; z(0) = 27\n"
        "y0 ~ normal(x, s); y1 ~ normal(y, s); y2 ~ normal(z, s)",
        lorenz,
        [10, 28, 8 / 3],
        [-8, 7, 27],
        np.linspace(0.05, 3, 60),
        3,
    ),
    "a switch at an unknown time": (
        "new = where(t < day, before, after)*S*I/1e6; dI/dt = new - 0.2*I; dS/dt = -new; S(0) = 1e6; I(0) = 100\n"
        "y0 ~ normal(I, s)",
        lockdown,
        [0.45, 0.12, 20.5],
        [100, 1e6],
        np.arange(1.0, 61),
        1,
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_no_start_reaches_the_maximum_beside_the_truth(name):
    model, rates, truth, initial, times, observed = PROBLEMS[name]

    def curves(shares):
        values = tuple(shares * truth)
        return integrate.odeint(rates, initial, [0, *times], values, rtol=1e-10, atol=1e-20)[1:, :observed]

    exact = curves(np.ones(len(truth)))
    noise = 0.03 * np.abs(exact).max()
    data = np.random.default_rng(0).normal(exact, noise)
    near = optimize.least_squares(lambda x: (curves(x) - data).ravel() / noise, np.ones(len(truth)), diff_step=1e-6)
    fit = th.fit(model, {"t": times} | {f"y{k}": values for k, values in enumerate(data.T)})
    assert fit.ok
    assert fit.estimate["s"] == pytest.approx(noise * np.sqrt(2 * near.cost / data.size), rel=1e-5)


def test_a_pattern_that_the_search_cannot_fit_is_reported():
    times = np.linspace(0.1, 20, 60)
    chirp = np.random.default_rng(0).normal(np.cos(times + times**2 / 15), 0.05)
    with pytest.warns(th.FitWarning, match="probably missed"):
        fit = th.fit("dx/dt = v; dv/dt = -k*x; x(0) = a; v(0) = b; x ~ normal(x, s)", {"t": times, "x": chirp})
    assert "search_failed" in [finding.kind for finding in fit.findings]


def test_agreement_on_a_fit_that_misses_the_pattern_settles_nothing_unless_it_is_unanimous():
    assert needs_more_search(1, 25, 40, Residuals.PATTERN, False)
    assert is_doubtful(25, 40, Residuals.PATTERN)
    for reached, fit in [(38, Residuals.PATTERN), (25, Residuals.STRUCTURE), (5, Residuals.NOISE)]:
        assert not needs_more_search(1, reached, 40, fit, False)
        assert not is_doubtful(reached, 40, fit)
    assert is_doubtful(2, 200, Residuals.STRUCTURE)


def test_smoothing_gives_the_slopes_of_a_noisy_wave():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 6, 200))
    levels, slopes = smoothed(times, rng.normal(np.sin(times), 0.03))
    assert np.std(levels - np.sin(times)) < 0.015
    assert np.std(slopes - np.cos(times)) < 0.1
