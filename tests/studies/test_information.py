"""`information` against textbook matrices and bounds."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import thetahat as th
from thetahat.report.canvas import offscreen
from thetahat.studies.setting import setting

X = np.linspace(-2, 3, 11)
LINE = "y ~ normal(a + b*x, sd)"


def test_bernoulli():
    info = th.information("y ~ bernoulli(p)", at={"p": 0.3}, n=50)
    assert info.names == ("p",)
    assert info.matrix[0, 0] == pytest.approx(50 / (0.3 * 0.7))
    assert info.bound("logit(p)") == pytest.approx(1 / (50 * 0.3 * 0.7))
    assert info.sample_size("p", se=0.01) == 2100


def test_normal():
    info = th.information("y ~ normal(mu, sd); v = sd^2", at={"mu": 1, "sd": 2}, n=10)
    np.testing.assert_allclose(info.matrix, [[10 / 4, 0], [0, 20 / 4]])
    assert info.bound("v") == pytest.approx(2 * 2**4 / 10)
    assert info.bound("quantile(y, 0.9)") == pytest.approx(4 / 10 * (1 + stats.norm.ppf(0.9) ** 2 / 2))


def test_gamma():
    info = th.information("gamma", at={"shape": 2.5, "rate": 4}, n=7)
    np.testing.assert_allclose(info.matrix, 7 * np.array([[special.polygamma(1, 2.5), -1 / 4], [-1 / 4, 2.5 / 16]]))
    np.testing.assert_allclose(info.cov @ info.matrix, np.eye(2), atol=1e-12)


def test_logistic_regression():
    info = th.information("y ~ bernoulli(expit(a + b*x))", at={"a": 0.5, "b": -1}, data={"x": X})
    p, design = special.expit(0.5 - X), np.column_stack([np.ones(11), X])
    np.testing.assert_allclose(info.matrix, design.T * (p * (1 - p)) @ design)


def test_timestamps_keep_their_digits():
    info = th.information(LINE, at={"a": 0, "b": 1, "sd": 2}, data={"x": 1.7e9 + np.arange(11)})
    assert info.ok
    assert info.bound("b") == pytest.approx(4 / 110)


def test_levels_weights_and_scaling():
    data, at = {"g": ["a", "b"], "w": [3, 9]}, {"m": 2, "m[b]": 6}
    assert th.information("y ~ poisson(m[g])", at, data=data, weights="w").bound("m[b]") == pytest.approx(6 / 9)
    assert th.information("y ~ poisson(m[g])", at, 5, data).bound("m[a]") == pytest.approx(2 / 2.5)


def test_an_outside_measurement_does_not_grow_with_the_rows():
    info = th.information("y ~ normal(m + bias, 1); 0 ~ normal(bias, 0.1)", at={"m": 0, "bias": 0}, n=25)
    assert info.bound("m") == pytest.approx(1 / 25 + 0.01)
    assert info.sample_size("m", se=np.sqrt(0.02)) == 100
    with pytest.raises(th.FitError, match="No number of rows"):
        info.sample_size("m", se=0.05)


def test_a_response_that_feeds_another_line_is_averaged_over():
    info = th.information("x ~ normal(m, s); y ~ normal(b*x, 1)", at={"m": 1, "s": 2, "b": 3}, n=10)
    assert info.bound("b") == pytest.approx(1 / 50)


def test_categories():
    info = th.information("y ~ categorical(p)", at={"p[a]": 0.2, "p[b]": 0.3, "p[c]": 0.5}, n=10)
    assert [info.bound(f"p[{x}]") for x in "abc"] == pytest.approx([0.016, 0.021, 0.025])


@pytest.mark.parametrize("left", ["t", "censored(t, event)"])
def test_censoring_keeps_the_share_of_events(left):
    text, at = f"{left} ~ exponential(rate)", {"rate": 0.5}
    assert th.information(text, at, 20, censoring=3).matrix[0, 0] == pytest.approx(80 * -np.expm1(-1.5))
    staggered = th.information(text, at, data={"end": [1, 4, None]}, censoring="end")
    assert staggered.matrix[0, 0] == pytest.approx(4 * (3 - np.exp(-0.5) - np.exp(-2)))


def test_censoring_is_read_off_a_fit():
    t = np.random.default_rng(0).exponential(2, 30)
    fit = th.fit("censored(t, event) ~ exponential(rate)", {"t": np.minimum(t, 3), "event": t < 3})
    rate = fit.estimate["rate"]
    assert th.information(fit).matrix[0, 0] == pytest.approx(30 * -np.expm1(-3 * rate) / rate**2)


def test_a_sign_has_the_efficiency_of_the_median():
    assert th.information("y ~ normal(m, 1)", {"m": 0}, bins=[0]).matrix[0, 0] == pytest.approx(2 / np.pi)


def test_an_edge_that_censoring_hides_is_regular():
    info = th.information("y ~ uniform(0, t)", {"t": 4}, censoring=1)
    assert info.matrix[0, 0] == pytest.approx(1 / 64 + 1 / 192)


@pytest.mark.parametrize("options", [{"censoring": 2.0}, {"censoring": (1.0, 2.5)}, {"bins": [1, 2, 4]}])
@pytest.mark.parametrize("family", ["exponential(mean=m)", "poisson(m)"])
def test_a_setting_draws_what_it_states(family, options):
    text = f"censored(t, event) ~ {family}"
    found = setting(text, {"m": 2}, 1).censored(**options)
    theta = np.tile(found.theta, (4000, 1))
    rows = found.draw(4000, np.random.default_rng(0))
    score = found.simulator.likelihood.on(rows).value_grad_hess(theta, np.arange(4000))[1][:, 0]
    slope = found.gradient("m")[0]
    assert np.mean((score / slope) ** 2) == pytest.approx(
        th.information(text, {"m": 2}, 1, **options).matrix[0, 0], rel=0.07
    )


def test_latents_are_simulated():
    text = "y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)"
    info = th.information(text, {"m": 0, "s": 1, "tau": 2}, data={"g": np.repeat(np.arange(8), 3)})
    total = 1 + 3 * 4
    assert 0 < info.simulation_error < 0.03
    np.testing.assert_allclose(np.diag(info.matrix), [24 / total, 16 * (2 + total**-2), 16 * 36 / total**2], rtol=0.05)


def test_unidentified_directions_are_named():
    with pytest.warns(th.FitWarning, match=r"determine a\*b"):
        info = th.information("y ~ normal(a*b*x, sd)", at={"a": 2, "b": 3, "sd": 1}, data={"x": X})
    assert (info.findings[0].kind, info.findings[0].names, info.ok) == ("unidentified", ("a", "b"), False)
    assert info.bound("a") == np.inf
    assert info.bound("a*b") == pytest.approx(1 / (X**2).sum())
    assert json.loads(json.dumps(info.to_dict(), allow_nan=False))["se"]["a"] == "inf"


@pytest.mark.parametrize(
    ("text", "at"),
    [
        ("y ~ uniform(0, t)", {"t": 2}),
        ("y ~ pareto(2, t)", {"t": 2}),
        ("y ~ shifted(weibull(2, 1), t)", {"t": 2}),
        ("y ~ truncated(normal(0, 1), t, inf)", {"t": 1}),
        ("y ~ gev(0, 1, t)", {"t": -0.6}),
        ("y ~ density(y, 0, t)", {"t": 2}),
    ],
)
def test_a_moving_edge_is_refused(text, at):
    with pytest.raises(th.FitError, match="support of the data depends on t"):
        th.information(text, at, n=10)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LINE, {"at": {"a": 0, "b": 1, "sd": 1}}, "no value for x"),
        ("normal", {"at": {"mean": 0, "sd": 0}}, "outside its range"),
        ("normal", {"at": {"mean": 0, "sdd": 1}}, "Did you mean sd"),
        ("normal", {"at": {"mean": 0, "sd": 1}, "n": 2.5}, "whole number"),
        ("bernoulli", {"at": {"p": 0}}, "end of its range"),
        ("y ~ poisson(b*x)", {"at": {"b": 1}, "data": {"x": X}}, "is -2 in row 1"),
        ("censored(t, e) ~ exponential(r)", {"at": {"r": 1}}, "how it is censored"),
        ("exponential", {"at": {"rate": 1}, "censoring": (3, 1)}, "above its upper"),
        ("exponential", {"at": {"rate": 1}, "bins": [2, 1]}, "increasing"),
    ],
)
def test_bad_input(text, options, message):
    with pytest.raises(th.Error, match=message):
        th.information(text, **options)


def test_a_covariate_that_does_not_vary():
    with pytest.warns(th.FitWarning, match="cannot determine a, b"):
        info = th.information("y ~ normal(a + b*x, 1)", at={"a": 0, "b": 1}, data=[2, 2])
    assert info.bound("a + 2*b") == pytest.approx(1 / 2)


def test_views():
    info = th.information(LINE, at={"a": 0, "b": 1, "sd": 2}, data={"x": X})
    assert "11 rows" in str(info)
    assert info.table()["bound"].to_list() == pytest.approx(np.diag(info.cov))
    with offscreen():
        sizes, errors = info.plot("sd").axes[0].lines[0].get_data()
    np.testing.assert_allclose(errors, 2 / np.sqrt(2 * sizes))


def test_bins_leave_an_outside_measurement_as_it_is():
    info = th.information("y ~ normal(m, 1); 0.3 ~ normal(m, 0.5)", {"m": 0}, 10, bins=[0])
    assert info.matrix[0, 0] == pytest.approx(10 * 2 / np.pi + 4)


@pytest.mark.parametrize("study", [th.information, th.audit, lambda fit: th.design(fit, {"x": [0, 1]})])
def test_the_sample_of_a_dask_frame_is_not_taken_for_its_rows(study):
    x, y = np.random.default_rng(0).normal(size=(2, 6000))  # a smaller frame would be gathered
    frame = dd.from_pandas(pd.DataFrame({"x": x, "y": y}), npartitions=2)
    fit = th.fit("y ~ normal(a + b*x, s)", frame)
    with pytest.raises(th.FitError, match=r"needs all the rows.*Dask"):
        study(fit)
