import numpy as np
import pytest
from scipy import optimize

import thetahat as th

RNG = np.random.default_rng(0)
X = np.linspace(-1, 1, 60)
CUBIC = {"x": X, "y": RNG.normal(1 - 2 * X + 3 * X**3, 0.1)}
POLYNOMIAL = "y ~ normal(sum(b[k]*x^k, k=0:K), s)"
PEAKS = "y ~ normal(sum(a[k]*exp(-((x - m[k])/w[k])^2), k=1:K), s); w > 0"


def peaks(x, heights, places, widths):
    return (heights * np.exp(-(((x[:, None] - places) / widths) ** 2))).sum(axis=1)


TWO_PEAKS = {"x": X, "y": RNG.normal(peaks(X, [3, 2], [0.4, -0.4], 0.15), 0.1)}


def test_the_index_is_a_number_and_names_the_parameters(tmp_path):
    fit = th.fit(POLYNOMIAL, CUBIC, fixed={"K": 3})
    expected = np.polynomial.polynomial.polyfit(X, CUBIC["y"], 3)
    fit.save(tmp_path / "fit.json")
    for each in (fit, th.load(tmp_path / "fit.json")):
        assert [each.estimate[f"b[{k}]"] for k in range(4)] == pytest.approx(expected)
        assert each.interval("b[1] + b[3]").estimate == pytest.approx(expected[1] + expected[3])
        assert each.interval("sum(k*b[k], k=1:K)").estimate == pytest.approx(expected @ np.arange(4))
    assert th.fit(f"{POLYNOMIAL}; K = 3", CUBIC, fixed={"b[2]": 0}).estimate["b[2]"] == 0


@pytest.mark.parametrize("prior", ["b ~ normal(0, 0.3)", "b[k] ~ normal(0, 0.3)"])
def test_a_prior_covers_every_element(prior):
    fit = th.fit(f"y ~ normal(sum(b[k]*x^k, k=0:3), 0.1); {prior}", CUBIC)
    design = np.vander(X, 4, increasing=True)
    ridge = np.linalg.solve(design.T @ design + np.eye(4) / 9, design.T @ CUBIC["y"])
    assert list(fit.estimate.values()) == pytest.approx(ridge)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ normal(sum(b[k]*x^(k - 1), k=1:(2*2)), s)",
        "term = b[k]*x^k; y ~ normal(sum(term, k=0:3), s)",
        "c[k] = b[k]/2; y ~ normal(sum(c[k]*x^k, k=0:3), s)",
        "y ~ normal(sum(sum(b[j, k]*x^(2*j + k), j=0:1), k=0:1), s)",
        "y ~ normal(sum(b[k + 1]*x^k, k=0:3) + sum(c[k], k=1:0), s)",
    ],
)
def test_spellings_of_one_polynomial(text):
    assert th.fit(text, CUBIC).loglik == pytest.approx(th.fit("y ~ normal(a + b*x + c*x^2 + d*x^3, s)", CUBIC).loglik)


def test_terms_that_swap_places_are_one_solution_in_order():
    fit = th.fit(f"{PEAKS}; K = 2; area[k] = sqrt(pi)*a[k]*w[k]", TWO_PEAKS)
    assert not fit.findings
    assert [fit.estimate["m[1]"], fit.estimate["m[2]"]] == pytest.approx([-0.4, 0.4], abs=0.02)
    assert fit.estimate["area[2]"] == pytest.approx(np.sqrt(np.pi) * 3 * 0.15, rel=0.05)
    backwards = th.fit(f"{PEAKS}; K = 2; m[k] > m[k + 1]", TWO_PEAKS)
    assert backwards.estimate["m[1]"] == pytest.approx(fit.estimate["m[2]"], abs=1e-5)


def test_seven_peaks_reach_the_fit_that_starts_at_the_truth():
    rng = np.random.default_rng(1)
    x = np.linspace(0, 70, 280)
    truth = np.array([rng.uniform(1, 9, 7), np.arange(5, 70, 10) + rng.uniform(-3, 3, 7), rng.uniform(1, 3, 7)])
    y = rng.normal(peaks(x, *truth), 0.2)
    best = optimize.least_squares(lambda p: peaks(x, *p.reshape(3, 7)) - y, truth.ravel())
    fit = th.fit(f"{PEAKS}; K = 7", {"x": x, "y": y})
    assert [fit.estimate[f"m[{k}]"] for k in range(1, 8)] == pytest.approx(best.x[7:14], abs=1e-3)


def test_compare_and_tune_choose_the_number_of_terms():
    assert th.compare({K: f"{PEAKS}; K = {K}" for K in (1, 2)}, TWO_PEAKS, "bic").best == 2
    tuning = th.tune(POLYNOMIAL, CUBIC, {"K": range(1, 6)})
    choice = th.compare({K: f"{POLYNOMIAL}; K = {K}" for K in range(1, 6)}, CUBIC, "cv")
    assert tuning.scores * 2 * 60 == pytest.approx([choice.scores[K] for K in range(1, 6)], rel=1e-4)
    assert tuning.best == {"K": choice.best}
    both = th.tune(f"{POLYNOMIAL}; b ~ normal(0, tau)", CUBIC, {"K": [1, 3], "tau": [0.01, 10]})
    assert both.best == {"K": 3, "tau": 10}
    assert both.fit.estimate["b[3]"] == pytest.approx(3, abs=0.3)


def test_a_network_with_weight_decay_has_error_bars_that_widen_away_from_the_data():
    x = np.linspace(-2, 2, 50)
    y = np.random.default_rng(2).normal(np.tanh(2 * x), 0.1)
    network = (
        "y ~ normal(sum(v[k]*tanh(w[k]*x + b[k]), k=1:3), 0.1); v ~ normal(0, 1); w ~ normal(0, 1); b ~ normal(0, 1)"
    )
    fit = th.fit(network, {"x": x, "y": y})
    assert np.isfinite(list(fit.se.values())).all()  # also those of the units that decay to 0
    bands = fit.predict({"x": [1.0, 6.0]})
    assert bands["mean_low"][0] < np.tanh(2) < bands["mean_high"][0]
    assert bands["parameter_variance"][0] < bands["parameter_variance"][1] < 1


def test_a_function_called_sum_keeps_its_meaning():
    fit = th.fit("y ~ normal(sum(a, b*x), s)", CUBIC, functions={"sum": np.add})
    assert fit.estimate["b"] == pytest.approx(np.polyfit(X, CUBIC["y"], 1)[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POLYNOMIAL, "Define it, as in K = 3"),
        (f"{POLYNOMIAL}; K = 2.5", "whole numbers"),
        (f"{POLYNOMIAL}; K = 1e9", "limit"),
        ("y ~ normal(sum(b[k]*x^k, k=0:3 - 1), s)", "brackets"),
        ("y ~ normal(sum(b[k]*x^k, k=0:3) + b, s)", "an element for each term"),
        ("y ~ normal(sum(b[k]*x^k, k=0:3), s[k])", "outside the sum"),
        ("y ~ normal(sum(b[k]*x^k, k=0:3), s); c[k] > 0", "in no sum"),
        ("y ~ normal(sum(b*x), s)", "k=1:3"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(text, CUBIC)
