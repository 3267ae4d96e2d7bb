"""A bound, a limit or a spike is confirmed before it is reported, and a twin is judged by the values it reports."""

import numpy as np
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.estimate.diagnosis.bounds import is_held_firmly
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.diagnosis.regularity import may_be_spike
from thetahat.estimate.diagnosis.twins import new_values
from thetahat.optimize.maximise import maximise

X = np.linspace(0.25, 12, 48)
NOISE = np.random.default_rng(0).normal(size=48)


def from_starts(likelihood, *starts):
    values = np.array([[start[name] for name in likelihood.transform.labels] for start in starts], dtype=float)
    return diagnose(likelihood, maximise(likelihood, likelihood.transform.unconstrain(values)))


def kinds(result):
    return [finding.kind for finding in result.findings]


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("bound", ["s > 0", "s <= 0"])
def test_a_bound_with_no_slope_from_which_the_likelihood_rises_is_left(unit, bound):
    data = {"y": unit * NOISE, "e": np.full(48, unit / 2)}
    total = {"total": lambda e, s: np.sqrt(np.asarray(e) ** 2 + s * s)}
    fit = th.fit(f"y ~ normal(m, total(e, s)); {bound}", data, functions=total, start={"m": 0, "s": 0})
    assert abs(fit.estimate["s"]) == pytest.approx(unit * np.sqrt(NOISE.var() - 0.25), rel=1e-4)
    assert not fit.optimum.findings


def test_a_bound_with_no_slope_from_which_the_likelihood_falls_is_kept(likelihood_of):
    likelihood = likelihood_of("y ~ normal(m, sqrt(4 + s^2)); s >= 0", {"y": NOISE})
    assert kinds(from_starts(likelihood, {"m": 0, "s": 0})) == ["boundary"]


def test_a_corner_that_only_two_parameters_can_leave_together_is_left(likelihood_of):
    likelihood = likelihood_of("y ~ normal(a*b*x, 1); a >= 0; b >= 0", {"x": X, "y": X + NOISE})
    assert from_starts(likelihood, {"a": 0, "b": 0}).loglik >= stats.norm.logpdf(NOISE).sum()


def test_only_an_outward_slope_that_lasts_holds_a_bound():
    firm = is_held_firmly(np.array([-1, -1e-9, 0, 1, -1, -1]), np.array([1, 1, 1, 1, 0, -100]))
    assert firm.tolist() == [True, False, False, False, True, False]


def test_a_function_that_is_undefined_on_a_bound_does_not_stall_beside_it():
    def uptake(x, a, k, c):
        return c + a * -np.expm1(-k * np.asarray(x)) / k

    y = uptake(X, 3, 0.4, 1) + 0.1 * NOISE
    model = "y ~ normal(uptake(x, a, k, c), s); k > 0"
    likelihood = th.fit(model, {"x": X, "y": y}, functions={"uptake": uptake}).optimum.likelihood
    optimum = from_starts(likelihood, {"a": 1, "k": 1e-15, "c": 0, "s": 1})
    assert optimum.parameters()[:3] == pytest.approx(optimize.curve_fit(uptake, X, y, [3, 0.4, 1])[0], rel=1e-4)
    assert not optimum.findings


def test_a_step_too_sharp_for_doubles_is_no_spike(likelihood_of):
    x = np.repeat([0.5, 1, 2, 4], 12)
    likelihood = likelihood_of("y ~ normal(h/(1 + exp(b*log(x/e))), s)", {"x": x, "y": 9 / (1 + x**3) + NOISE})
    optimum = from_starts(likelihood, {"h": 9, "b": 3, "e": 1, "s": 1}, {"h": 8, "b": 1e22, "e": 1, "s": 1})
    assert not optimum.findings


def test_only_a_narrow_density_may_be_a_spike(likelihood_of):
    likelihood = likelihood_of("y ~ normal(m, s)", {"y": [1e6, 2e6, 3e6]})
    assert may_be_spike(likelihood, np.array([[1e6, 0.0]]))
    assert not may_be_spike(likelihood, np.array([[1e6, 13.0]]))


def test_empty_bins_on_their_bound_leave_the_other_errors():
    data = {"n": [0, 9, 30, 0], "t": [0, 20, 80, 0], "bin": [0, 1, 2, 3]}
    fit = th.fit("n ~ poisson(p*s[bin]); t ~ poisson(s[bin]); p > 0; s > 0", data)
    assert fit.optimum.findings[0].names == ("s[0]", "s[3]")
    assert fit.se["p"] == pytest.approx(0.39 * np.sqrt(1 / 39 + 1 / 100), rel=1e-6)


ORAL = "ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x))"
PEAK = "{0}*exp(-((x - {1})/{2})^2)"


@pytest.mark.parametrize(
    ("curve", "own", "twin", "reported"),
    [
        (f"100/V*{ORAL}", {"V": 10, "ka": 1, "ke": 0.2}, {"V": 2, "ka": 0.2, "ke": 1}, True),
        (f"100*ke/CL*{ORAL}", {"CL": 2, "ka": 1, "ke": 0.2}, {"CL": 2, "ka": 0.2, "ke": 1}, False),
        (f"100*ke/CL*{ORAL}; V = CL/ke", {"CL": 2, "ka": 1, "ke": 0.2}, {"CL": 2, "ka": 0.2, "ke": 1}, True),
        ("(m - 1)^2*x", {"m": 2.2}, {"m": -0.2}, True),
        (
            f"{PEAK.format('a', 'm', 'w')} + {PEAK.format('b', 'n', 'v')}",
            {"a": 3, "m": 3, "w": 1, "b": 5, "n": 8, "v": 2},
            {"a": 5, "m": 8, "w": -2, "b": 3, "n": 3, "v": 1},
            False,
        ),
        ("a*sin(w*x + p)", {"a": 2, "w": 1, "p": 1}, {"a": -2, "w": 1, "p": 1 + 3 * np.pi}, False),
        ("a*sin(w*(x - p))", {"a": 2, "w": 2, "p": 1}, {"a": -2, "w": 2, "p": 1 + np.pi / 2}, False),
        ("a*sin(w*x)", {"a": 2, "w": 1}, {"a": 2, "w": 1 + 8 * np.pi}, False),
        ("a*sin(2*pi*f*x); 0 < f < 5", {"a": 2, "f": 0.3}, {"a": 2, "f": 4.3}, True),
        ("c + a*expit(k*(x - 6))", {"c": 2, "a": 5, "k": 1}, {"c": 7, "a": -5, "k": -1}, False),
        ("9*(f*exp(-k*x) + (1 - f)*exp(-j*x))", {"f": 0.3, "k": 2, "j": 0.1}, {"f": 0.7, "k": 0.1, "j": 2}, False),
    ],
)
def test_a_twin_is_reported_if_its_values_differ(likelihood_of, curve, own, twin, reported):
    mean, _, rest = curve.partition(";")
    text = f"y ~ normal({mean}, 0.05); {rest}"
    blank = likelihood_of(text, {"x": X, "y": X})
    truth = blank.transform.unconstrain(np.array([own[name] for name in blank.transform.labels], dtype=float))
    y = blank.predictive(truth, blank.rows).mean(0) + 0.05 * NOISE
    optimum = from_starts(likelihood_of(text, {"x": X, "y": y}), own, twin)
    assert kinds(optimum) == ["multimodal"] * reported


def test_swapped_components_are_no_finding(likelihood_of):
    text = "y ~ mixture(w, normal(m, s), normal(m*r, s))"
    likelihood = likelihood_of(text, {"y": NOISE + np.where(X < 4, 5, 15)})
    assert not from_starts(
        likelihood, {"w": 0.3, "m": 5, "r": 3, "s": 1}, {"w": 0.7, "m": 15, "r": 0.3, "s": 1}
    ).findings


def test_each_value_of_a_twin_accounts_for_one_value_only():
    own, twin = np.array([1.121, 1.1211, 0.13]), np.array([0.13, 9.5, 1.121])
    assert new_values(own, twin, np.full(3, 0.01)).tolist() == [False, True, False]
