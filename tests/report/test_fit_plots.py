import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.report.canvas import offscreen, picture

RNG = np.random.default_rng(0)
X = np.linspace(1, 3, 60)
Y = 2 + X + RNG.normal(0, 0.3, 60)
DATA = {"x": X, "y": Y, "z": RNG.random(60), "g": list("abc" * 20), "k": RNG.poisson(X), "seen": RNG.random(60) < 0.7}
DATA |= {"lo": np.floor(Y), "hi": np.ceil(Y), "n": 12 + np.arange(60) % 3}


@pytest.fixture(autouse=True)
def no_windows():
    with offscreen():
        yield


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        ("y ~ gamma(a, b)", [("y", "density"), ("fitted quantile", "y")]),
        ("k ~ poisson(m)", [("k", "probability")]),
        ("y ~ gumbel(a, b)", [("return period, in observations", "y"), ("y", "density")]),
        (
            "censored(y, seen) ~ weibull(a, b)",
            [("y", "probability of a larger value"), ("y", "percent below, on Weibull paper")],
        ),
        ("between(lo, hi) ~ normal(a + b*x, s)", [("", "between(lo, hi)"), ("x", "residual")]),
        ("y ~ normal(a[g] + b*x, s)", [("", "y"), ("x", "residual")]),
        ("y ~ normal(a[g], s)", [("", "y"), ("g", "residual")]),
        ("k ~ binomial(n, expit(a + b*x))", [("", "k / n"), ("x", "residual")]),
        ("y ~ normal(m, x)", [("row", "y"), ("normal quantile", "residual")]),
        (
            "y ~ normal(b*x + c*z, s)",
            [("fitted mean", "y"), ("fitted mean", "residual"), ("normal quantile", "residual")],
        ),
        ("g ~ categorical(p)", [("g", "share")]),
        ("(k, n) ~ multinomial(p)", [("(k, n)", "share")]),
        ("y ~ normal(a + b*x + u[lo], s); u[lo] ~ normal(0, tau)", [("", "y"), ("x", "residual")]),
        ("y ~ normal(m, s); k ~ poisson(r)", [("y", "density"), ("k", "probability")]),
    ],
)
def test_the_picture_suits_the_model(model, labels):
    figure = th.fit(model, DATA).plot()
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes] == labels


def test_the_curve_is_the_prediction_on_the_given_axes():
    fit, axes = th.fit("y ~ normal(a + b*x + c*z, s)", DATA), Figure().add_subplot()
    assert fit.plot("curve", ax=axes, x="x", at={"z": 5}, level=0.8) is axes.figure
    x, y = axes.lines[0].get_data()
    expected = fit.predict({"x": x, "z": 5}, 0.8)
    assert_allclose(y, expected["mean"])
    assert_allclose(axes.collections[0].get_paths()[0].vertices[:, 1].max(), expected["mean_high"].max())


def test_the_profile_of_a_known_sd_is_a_parabola():
    values, heights = th.fit("y ~ normal(m, 1)", DATA).plot("profile").axes[0].lines[0].get_data()
    assert_allclose(heights, -30 * (values - Y.mean()) ** 2, atol=1e-6)


def test_dollars_are_not_formulas():
    fit = th.fit("`$\\y$` ~ normal(a[`$^$`], s)", {"$\\y$": Y, "$^$": ["$\\bad{$", "_b"] * 30})
    svg = picture(fit.plot()).decode()
    assert all(f">{text}</text>" in svg for text in ("$\\y$", "$^$", "$\\bad{$", "_b"))


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_grave_finding_is_written_on_the_picture():
    assert "unidentified" in th.fit("y ~ normal(a + b, s)", DATA).plot().get_supxlabel()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("curv", {}, "Did you mean curve"),
        ("density", {}, "differs from row to row"),
        ("latents", {}, "no latents"),
        ("auto", {"levl": 0.9}, "Did you mean level"),
        ("curve", {"x": "z"}, "not a covariate"),
        ("auto", {"ax": 3}, "Axes"),
    ],
)
def test_a_picture_that_cannot_be_drawn_is_explained(kind, options, message):
    with pytest.raises(th.Error, match=message):
        th.fit("y ~ normal(a + b*x, s)", DATA).plot(kind, **options)


def test_each_of_several_tables_shows_its_own_rows():
    fit = th.fit("y ~ normal(a + b*x, s); z ~ normal(a, t)", [{"x": X, "y": Y}, {"z": DATA["z"][:25]}])
    frame = th.plot_data(fit.plot())
    assert_allclose(frame.filter(panel=1, series="data")["y"], Y)
    assert_allclose(th.plot_data(fit.plot("qq", response="z")).filter(series="data")["y"], np.sort(DATA["z"][:25]))
