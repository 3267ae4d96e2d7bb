"""Curves that are hard to find, against scipy's least squares from the truth; and what a fit says of its search."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.engine import ops
from thetahat.engine.graph import column, parameter
from thetahat.estimate import tally
from thetahat.estimate.search import search
from thetahat.estimate.starts import curve_draws
from thetahat.estimate.starts.amplitudes import find_amplitudes
from thetahat.estimate.starts.structure import has_serial_structure, has_wave

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 100, 150)
NOISE = RNG.normal(size=len(X))


def assert_reaches(fit, curve, truth, y):
    squares = 2 * optimize.least_squares(lambda values: curve(X, *values) - y, truth, x_scale="jac").cost
    assert fit.loglik > -len(y) / 2 * (np.log(2 * np.pi * squares / len(y)) + 1) - 1e-4
    assert fit.ok


def test_amplitudes_are_found_after_multiplying_out():
    level, a, b, k = map(parameter, ("level", "a", "b", "k"))
    curve = level * (1 - a * ops.exp(k * column("x")) - ops.exp(b) * column("x"))
    found = find_amplitudes(curve, ("level", "a", "b", "k"))
    coefficients = {"level": 4.0, "a": 4 * 0.5, "b": 4 * np.exp(3)}
    coordinates = found.coordinates(np.array([[coefficients[name] for name in found.names]]))[0]
    assert dict(zip(found.names, coordinates, strict=True)) == pytest.approx({"level": 4, "a": 0.5, "b": 3})


def test_dips_that_are_written_as_contrasts():
    def curve(x, level, w, *dips):
        return level * (1 - sum(a / (1 + ((x - c) / w) ** 2) for a, c in zip(dips[::2], dips[1::2], strict=True)))

    truth = [1e5, 2, 0.01, 15, 0.012, 40, 0.01, 62, 0.008, 85]
    y = curve(X, *truth) + 80 * NOISE
    dips = " ".join(f"- a{i}/(1 + ((x - c{i})/w)^2)" for i in range(4))
    assert_reaches(th.fit(f"y ~ normal(level*(1 {dips}), sd)", {"x": X, "y": y}), curve, truth, y)


@pytest.mark.parametrize(("period", "stated"), [(0.31, ""), (0.011, "0.01 < P < 1"), (0.011, "P ~ uniform(0.01, 1)")])
def test_a_period_shorter_than_the_gaps_between_scattered_times(period, stated):
    y = 3 * np.sin(2 * np.pi * (X - 0.1) / period) + NOISE
    fit = th.fit(f"y ~ normal(c + K*sin(2*pi*(x - t0)/P), sd); {stated}", {"x": X, "y": y})
    assert fit.estimate["P"] == pytest.approx(period, rel=1e-3)


def test_an_untraced_function_of_several_scales():
    def curve(x, level, height, sharpness, centre):
        return np.log(level + height * np.exp(-sharpness * (np.asarray(x) - centre) ** 2))

    truth = [2e3, 3e3, 0.02, 70]
    y = curve(X, *truth) + 0.05 * NOISE
    fit = th.fit("y ~ normal(curve(x, b, a, q, c), sd)", {"x": X, "y": y}, functions={"curve": curve})
    assert_reaches(fit, curve, truth, y)


def test_the_results_hold_the_twin_of_an_oral_dose():
    y = 10 * (np.exp(-0.02 * X) - np.exp(-0.2 * X)) + 0.1 * NOISE
    model = "y ~ normal(ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x)), sd); ka > 0; ke > 0; V > 0"
    likelihood = th.fit(model, {"x": X, "y": y}).optimum.likelihood
    maxima = likelihood.transform.constrain(search(likelihood, np.random.default_rng(1)).theta)
    rates = maxima[:2, likelihood.transform.layout["ka"]]
    assert sorted(rates) == pytest.approx([0.02, 0.2], rel=0.05)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_latent_decides_between_rates_that_tie_when_pooled(seed):
    group = np.arange(len(X)) % 10
    ka = 0.2 * np.exp(np.linspace(-0.8, 0.8, 10))[group]
    y = 10 * ka / (ka - 0.02) * (np.exp(-0.02 * X) - np.exp(-ka * X)) + 0.1 * NOISE
    model = "y ~ normal(A*ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x)), sd); ka = exp(lka + u[g]); u[g] ~ normal(0, s)"
    assert th.fit(model, {"x": X, "y": y, "g": group}, seed=seed).estimate["ke"] == pytest.approx(0.02, rel=0.05)


def test_many_separate_components():
    rng = np.random.default_rng(0)
    shares = np.tile([1, 3], 5) / 20
    y = 8 * rng.choice(10, 300, p=shares) + rng.normal(size=300)
    model = "y ~ mixture(" + ", ".join(f"w{i}, normal(m{i}, s)" for i in range(9)) + ", normal(m9, s))"
    assert th.fit(model, y).loglik > np.log(stats.norm.pdf(y[:, None], 8 * np.arange(10)) @ shares).sum()


def test_structure_is_told_from_noise_of_any_variance():
    assert not has_serial_structure(NOISE * np.exp(X / 20), [X])
    assert has_serial_structure(NOISE + 2 * np.sin(X / 5), [X])
    assert not has_wave(NOISE, [X])
    assert has_wave(NOISE + 2 * np.sin(30 * X), [X])


def test_a_fit_counts_its_starts_and_a_thorough_search_tries_more(tmp_path):
    model, table = "y ~ normal(a*exp(-((x - c)/w)^2), sd)", {"x": X, "y": 9 * np.exp(-((X / 9 - 3) ** 2)) + NOISE}
    usual, thorough = th.fit(model, table), th.fit(model, table, search="thorough")
    assert 1 < usual.starts.reached <= usual.starts.tried <= thorough.starts.tried / 4
    assert thorough.loglik == pytest.approx(usual.loglik)
    assert usual.to_dict(intervals=False)["starts"] == {"reached": usual.starts.reached, "tried": usual.starts.tried}
    usual.save(tmp_path / "fit.json")
    assert th.load(tmp_path / "fit.json").starts == usual.starts
    with pytest.raises(th.ModelError, match="thorough"):
        th.fit(model, table, search="thorogh")


def test_a_wrong_curve_that_is_easy_to_fit_is_no_failure_of_the_search():
    assert th.fit("y ~ normal(a*exp(-k*x), sd)", {"x": X, "y": 50 / (1 + X / 5) + 0.1 * NOISE}).ok


def test_a_likely_miss_is_blamed_on_the_search(monkeypatch):
    """Ten peaks are fitted from a handful of draws, which cannot find them."""
    monkeypatch.setattr(curve_draws, "_EFFORT", ((16, 2),) * 3)
    monkeypatch.setattr(curve_draws, "components", lambda _: [])
    monkeypatch.setattr(tally, "_MOST_STRUCTURED", 3)
    y = sum(np.exp(-(((X - centre) / 2) ** 2)) for centre in range(5, 100, 10)) + 0.01 * NOISE
    peaks = " + ".join(f"exp(-((x - c{i})/2)^2)" for i in range(10))
    with pytest.warns(th.FitWarning, match='search="thorough"'):
        fit = th.fit(f"y ~ normal({peaks}, sd)", {"x": X, "y": y})
    assert fit.findings[0].kind == "search_failed"
    assert not fit.ok
    assert not {"misfit", "unidentified"} & {finding.kind for finding in fit.findings}


def test_a_ratio_whose_size_no_linear_parameter_sets():
    def curve(x, a, c, b, m, d):
        return (1 + a * np.exp(-(((x - c) / 6) ** 2))) / (b + m * np.exp(-(((x - d) / 6) ** 2)))

    truth = [-0.7, 30, -2e-4, 8e-5, 65]
    y = curve(X, *truth) + 100 * NOISE
    model = "y ~ normal((1 + a*exp(-((x - c)/6)^2))/(b + m*exp(-((x - d)/6)^2)), sd)"
    assert_reaches(th.fit(model, {"x": X, "y": y}), curve, truth, y)


@pytest.mark.parametrize("way", [1, -1])
def test_a_latent_decides_between_the_ends_of_a_sigmoid(way):
    group = np.arange(len(X)) % 10
    y = 1 + (5 + np.linspace(-1, 1, 10)[group]) / (1 + np.exp(-way * 0.2 * (X - 50))) + 0.1 * NOISE
    model = "y ~ normal(b + (a + u[g])/(1 + exp(-k*(x - c))), sd); u[g] ~ normal(0, s)"
    assert th.fit(model, {"x": X, "y": y, "g": group}).estimate["k"] == pytest.approx(way * 0.2, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_an_epoch_stays_near_the_times(seed):
    table = {"t": 2.46e6 + X, "y": 9 * np.sin(X) + NOISE}
    fit = th.fit("y ~ normal(K*sin(2*pi*(t - t0)/P), sd)", table, seed=seed)
    assert fit.estimate["t0"] == pytest.approx(2.46e6, abs=1000)


@pytest.mark.parametrize("fixed", [{}, {"b[0]": 0.0}])
def test_a_slope_and_a_crossing_for_each_of_many_levels_are_solved_for(fixed):
    g = np.arange(len(X)) % 15
    slopes, crossings = np.resize([1, -2, 0.5], 15), np.resize([0, -300, 50, 900], 15)
    y = slopes[g] * (X - crossings[g]) + NOISE
    fit = th.fit("y ~ normal(a[g]*(x - b[g]), sd)", {"x": X, "g": g, "y": y}, fixed=fixed)
    for level in range(1, 15):
        slope, intercept = np.polyfit(X[g == level], y[g == level], 1)
        assert (fit.estimate[f"a[{level}]"], fit.estimate[f"b[{level}]"]) == pytest.approx((slope, -intercept / slope))
