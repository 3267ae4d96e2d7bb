import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.selection.averaging import mixed_quantile

KNOWN = {"flat": "y ~ normal(a, 0.5); b = 0", "line": "y ~ normal(a + b*x, 0.5)"}


@pytest.fixture(scope="module")
def data():
    x = np.linspace(-1, 1, 30)
    return {"x": x, "y": 1 + 0.1 * x + 0.5 * np.random.default_rng(8).normal(size=30)}


def mixture_ends(weights, means, errors, level=0.95):
    def excess(value, p):
        return weights @ stats.norm.cdf(value, means, errors) - p

    return [optimize.brentq(excess, -50, 50, (p,)) for p in ((1 - level) / 2, (1 + level) / 2)]


def at_two(data):
    """Each model's estimate of the mean at x = 2, and its standard error."""
    x, y = data["x"], data["y"]
    return y.mean() + np.array([0, 2 * x @ y / (x @ x)]), 0.5 * np.sqrt(1 / 30 + np.array([0, 4 / (x @ x)]))


def test_an_interval_averages_the_tail_areas(data):
    choice, (means, errors) = th.compare(KNOWN, data), at_two(data)
    weights = np.array([choice.weights[name] for name in KNOWN])
    assert 0.2 < weights[0] < 0.8
    found = choice.interval("a + 2*b")
    assert found.estimate == pytest.approx(weights @ means)
    assert list(found) == pytest.approx(mixture_ends(weights, means, errors), rel=1e-4)
    lower = choice.interval("a + 2*b", 0.9, "lower")
    assert list(lower) == pytest.approx([mixture_ends(weights, means, errors, 0.8)[0], np.inf], rel=1e-4)


def test_a_prediction_includes_the_doubt_about_the_model(data):
    choice, (means, errors) = th.compare(KNOWN, data), at_two(data)
    weights = np.array([choice.weights[name] for name in KNOWN])
    found = choice.predict({"x": [2.0, None]})
    row, mean = found.row(0, named=True), weights @ means
    assert row["mean"] == pytest.approx(mean)
    assert row["noise_variance"] == pytest.approx(0.25)
    assert row["parameter_variance"] == pytest.approx(weights @ (errors**2 + (means - mean) ** 2))
    assert [row["mean_low"], row["mean_high"]] == pytest.approx(mixture_ends(weights, means, errors), rel=1e-4)
    assert [row["low"], row["high"]] == pytest.approx(mixture_ends(weights, means, np.hypot(errors, 0.5)), abs=1e-3)
    assert np.isnan(found["low"][1])


def test_a_model_without_covariates_is_averaged_on_every_new_row(data):
    choice = th.compare(["y ~ normal(a, sd)", "y ~ normal(a + b*x, sd)"], data)
    expected = sum(choice.weights[name] * fit.predict({"x": [0, 1, 3]})["mean"] for name, fit in choice.fits.items())
    assert choice.predict({"x": [0, 1, 3]})["mean"].to_numpy() == pytest.approx(expected.to_numpy())
    assert np.isfinite(list(choice.interval("mean(y, x=2)"))).all()
    with pytest.raises(th.ModelError, match="cannot give b"):
        choice.interval("b")


def test_posteriors_mix_by_their_probabilities(data):
    models = {
        name: f"{text}; a ~ normal(0, 1000)" + "; b ~ normal(0, 1)" * (name == "line") for name, text in KNOWN.items()
    }
    choice = th.compare(models, data, "evidence")
    weights = np.array([choice.weights[name] for name in KNOWN])
    variance = 1 / (1 + data["x"] @ data["x"] / 0.25)
    means = data["y"].mean() + np.array([0, 2 * variance * data["x"] @ data["y"] / 0.25])
    errors = np.sqrt(0.25 / 30 + np.array([0, 4 * variance]))
    assert list(choice.interval("a + 2*b")) == pytest.approx(mixture_ends(weights, means, errors), abs=0.03)


def test_a_clear_winner_gives_its_own_interval(data):
    choice = th.compare(KNOWN, data | {"y": data["y"] + 5 * data["x"]})
    assert list(choice.interval("b")) == pytest.approx(list(choice.fits["line"].interval("b")))


def test_point_masses_and_open_ends():
    scores = np.array([-2.0, -1.0, 1.0, 2.0])
    spike, normal, open_ended = np.zeros(4), scores + 5, np.array([3, 4, 6, np.inf])
    both = np.array([0.5, 0.5])
    assert mixed_quantile(np.array([spike, normal])[..., None], scores, both, 0.025) == pytest.approx(0)
    assert mixed_quantile(np.array([spike, normal])[..., None], scores, both, 0.975) == pytest.approx(
        5 + special.ndtri(0.95)
    )
    assert mixed_quantile(np.array([spike, open_ended])[..., None], scores, both, 0.975) == np.inf
