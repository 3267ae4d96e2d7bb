from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.report.canvas import offscreen, picture

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(1, 3, (2, 121))
GROUP = np.arange(121) % 40
Y = X + Z + RNG.normal(size=40)[GROUP] + RNG.normal(0, 0.3, 121)
DATA = {"x": X, "z": Z, "y": Y, "g": [f"g{k:02}" for k in GROUP], "k": RNG.poisson(Y.clip(0.5)), "n": 20 + GROUP}
DATA |= {"a": RNG.choice(list("pqr"), 121, p=[0.2, 0.6, 0.2]), "c": RNG.choice(list("uv"), 121, p=[0.7, 0.3])}
DATA |= {"grade": np.digitize(Y, [3.3, 4.6])}
MIXED = "y ~ normal(linear(x + (1 | g)), s)"


@pytest.fixture(autouse=True)
def no_windows():
    with offscreen():
        yield


@cache
def fitted(model):
    return th.fit(model, DATA)


def x_labels(figure):
    return [axes.get_xlabel() for axes in figure.axes]


def test_effects_are_predictions_at_typical_values():
    fit = fitted("k ~ poisson(exp(linear(z + c + log(x)*a)))")
    figure = fit.plot("effects", level=0.8)
    assert x_labels(figure) == ["z", "c", "x"]
    assert f"z = {np.median(Z):g}" in figure.get_suptitle()
    typical = {"x": np.median(X), "z": np.median(Z), "a": "q", "c": "u"}

    expected = fit.predict(typical | {"c": ["u", "v"]}, 0.8)
    assert_allclose(figure.axes[1].lines[0].get_ydata(), expected["mean"])
    ends = np.array(figure.axes[1].collections[0].get_segments())[:, :, 1].T
    assert_allclose(ends, [expected["mean_low"], expected["mean_high"]])

    for line, label in zip(figure.axes[2].lines, "pqr", strict=False):
        x, y = line.get_data()
        assert_allclose(x[[0, -1]], np.sort(X[DATA["a"] == label])[[0, -1]])
        assert_allclose(y, fit.predict(typical | {"x": x, "a": label})["mean"])


@pytest.mark.parametrize("mean", ["m[a, c]", "linear(a*c)"])
def test_two_factors_show_the_means_of_the_cells_that_have_rows(mean):
    kept = (DATA["a"] != "r") | (DATA["c"] != "v")
    data = {name: DATA[name][kept] for name in "yac"}
    (axes,) = th.fit(f"y ~ normal({mean}, s)", data).plot("effects").axes
    for line, c, cells in zip(axes.lines, "uv", ["pqr", "pq"], strict=True):
        means = [data["y"][(data["a"] == a) & (data["c"] == c)].mean() for a in cells]
        assert_allclose(line.get_ydata(), means, rtol=1e-6)


def test_at_reaches_a_parameter_with_two_indices():
    fit = fitted("y ~ normal(m[a, c] + b*x + d*z, s)")
    for kind in ("curve", "effects"):
        x, y = fit.plot(kind, x="x", at={"a": "p", "c": "v", "z": 2}).axes[0].lines[0].get_data()
        assert_allclose(y, fit.predict({"x": x, "a": "p", "c": "v", "z": 2})["mean"])


def test_a_binomial_mixed_model_shows_the_share_averaged_over_groups():
    fit = fitted("k ~ binomial(n, expit(b0 + b1*x + u[g])); u[g] ~ normal(0, tau)")
    figure = fit.plot("effects")
    x, y = figure.axes[0].lines[0].get_data()
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    eta = fit.estimate["b0"] + fit.estimate["b1"] * x[:, None] + fit.estimate["tau"] * nodes
    assert_allclose(y, (1 / (1 + np.exp(-eta))) @ weights / weights.sum(), rtol=1e-4)
    assert "Averaged over g." in figure.get_suptitle()


def test_an_ordered_response_shows_the_probability_of_each_label():
    fit = fitted("grade ~ ordered_logit(linear(x))")
    for label, line in enumerate(fit.plot().axes[0].lines[:3]):
        assert_allclose(line.get_ydata(), fit.predict({"x": line.get_xdata()})[f"p[{label}]"])


def test_a_group_has_its_data_its_own_line_and_the_populations():
    fit = fitted(MIXED)
    figure = fit.plot(by="g")
    assert len(figure.axes) == 36
    assert "first 36 of 40 groups" in figure.get_suptitle()
    own, population, points = figure.axes[7].lines
    line = fit.estimate["b[Intercept]"] + fit.estimate["b[x]"] * own.get_xdata()
    assert_allclose(population.get_ydata(), line)
    assert_allclose(own.get_ydata(), line + fit.latent["b.g.Intercept[g07]"].estimate)
    assert_allclose(points.get_ydata(), Y[GROUP == 7])


def test_latents_are_sorted_and_all_named_up_to_the_limit(monkeypatch):
    fit = fitted(MIXED)
    names = [text.get_text() for text in fit.plot("latents").axes[0].get_yticklabels()]
    assert names == sorted(set(DATA["g"]), key=lambda name: fit.latent[f"b.g.Intercept[{name}]"].estimate)
    monkeypatch.setattr("thetahat.report.canvas.MOST_LEVELS", 39)
    assert "over 39, so not named" in fit.plot("latents").axes[0].get_title()


def test_several_terms_are_the_default_picture_of_a_formula():
    figure = fitted("y ~ normal(linear(x + z + a), s)").plot()
    assert x_labels(figure) == ["x", "z", "a", "fitted mean", "normal quantile"]


def test_dollars_are_not_formulas():
    data = {"y": Y, "x": X, "$^$": np.where(DATA["c"] == "u", "$\\bad{$", "_b"), "z": Z}
    fit = th.fit("y ~ normal(linear(x*`$^$` + z), s)", data)
    for figure in (fit.plot("effects"), fit.plot(by="$^$")):
        assert ">$^$ = $\\bad{$</text>" in picture(figure).decode()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ normal(m, s)", {"kind": "effects"}, "no covariate"),
        ("y ~ normal(m[a], s)", {"by": "a"}, "no curves"),
        (MIXED, {"by": "gg"}, "not a covariate"),
        (MIXED, {"by": "g", "kind": "qq"}, "does not go with"),
        (MIXED, {"by": "x", "x": "x"}, "makes the panels"),
        ("grade ~ ordered_logit(linear(x))", {"by": "x"}, "one number"),
    ],
)
def test_a_picture_that_cannot_be_drawn_is_explained(model, options, message):
    with pytest.raises(th.Error, match=message):
        fitted(model).plot(**options)
