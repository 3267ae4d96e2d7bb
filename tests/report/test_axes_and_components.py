import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.language.model import Model
from thetahat.predict.views.components import is_peak
from thetahat.predict.views.scales import AxisScale, Spacing, entering_scale, is_straight_in_logarithm
from thetahat.report.canvas import offscreen

RNG = np.random.default_rng(0)
X = np.linspace(40, 120, 60)
LOG, RECIPROCAL = Spacing.LOGARITHMIC, Spacing.RECIPROCAL
GRADES = ["low", "medium", "high"]
GRADED = pl.DataFrame({"g": pl.Series(GRADES * 20, dtype=pl.Enum(GRADES)), "x": X}).with_columns(
    y=np.tile([1.0, 2, 3], 20) + RNG.normal(0, 0.1, 60)
)


@pytest.fixture(autouse=True)
def no_windows():
    with offscreen():
        yield


@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ("a + b*log(x)", AxisScale(LOG)),
        ("a + b*log10(x/c) + d*log(x)^2", AxisScale(LOG)),
        ("a*x^b", AxisScale(LOG)),
        ("a/(1 + (c/x)^b)", AxisScale(LOG)),
        ("where(x > 0, b*log(x), a)", AxisScale(LOG)),
        ("b*log(1 + x)", AxisScale(LOG, 1)),
        ("a + b/x", AxisScale(RECIPROCAL)),
        ("a + b*x^-1", AxisScale(RECIPROCAL)),
        ("a*exp(-e/(8.617e-5*(x + 273.15)))", AxisScale(RECIPROCAL, 273.15)),
        ("a + b*(1/300 - 2/(546 + 2*x))", AxisScale(RECIPROCAL, 273)),
        ("a*x/(k + x)", AxisScale()),
        ("a*x + b*log(x)", AxisScale()),
        ("a + b*x^2", AxisScale()),
        ("a*b^x", AxisScale()),
        ("b/(x - 50)", AxisScale()),
    ],
)
def test_the_scale_is_read_from_the_graph(curve, expected):
    mean = Model.from_text(f"y ~ normal({curve}, 1)", ["x", "y"]).observations[0].distribution.mean()
    found = entering_scale([mean], "x", X)
    assert (found.spacing, found.shift) == (expected.spacing, pytest.approx(expected.shift))


@pytest.mark.parametrize(
    "model",
    [
        "y ~ lognormal(linear(I(1/(x + 273.15))), s)",
        "y ~ weibull(k, a*exp(e*11605/(273.15 + x)))",
        "y ~ normal(linear(log(x)), s)",
        "y ~ gamma(k, a*x^b)",
    ],
)
def test_the_law_is_a_straight_line_on_the_page(model):
    axes = th.fit(model, {"x": X, "y": np.exp(3000 / (X + 273.15) - 8 + RNG.normal(0, 0.2, 60))}).plot().axes[0]
    across, up = axes.transData.transform(axes.lines[0].get_xydata()).T
    assert_allclose(up, np.interp(across, across[[0, -1]], up[[0, -1]]), atol=1e-3)


def test_straightness_in_the_logarithm():
    assert is_straight_in_logarithm(AxisScale(LOG), X, X**2)
    assert not is_straight_in_logarithm(AxisScale(LOG), X, np.log(X))
    assert not is_straight_in_logarithm(AxisScale(), X, np.exp(X))


def test_a_posterior_gets_the_axis_too():
    post = th.posterior("y ~ normal(b*log(x), 1); b ~ normal(0, 1)", GRADED)
    assert post.plot("bands").axes[0].get_xscale() == "log"


def test_return_periods_come_in_years():
    fit = th.fit("y ~ exponential(r)", RNG.exponential(2, 50))
    line = th.plot_data(fit.plot("return_levels", rate=4)).filter(series="fit")
    assert_allclose(line["y"], np.log(4 * line["x"].to_numpy()) / fit.estimate["r"])
    assert set(line["x_axis"]) == {"return period, in years"}
    assert line["x"].max() > 100
    for kind, rate in (("return_levels", 0), ("qq", 4)):
        with pytest.raises(th.ModelError, match="rate"):
            fit.plot(kind, rate=rate)


@pytest.mark.parametrize("kind", ["curve", "effects"])
def test_ordered_labels_keep_their_order(kind, tmp_path):
    fit = th.fit("y ~ normal(m[g], s)", GRADED)
    fit.save(tmp_path / "fit.json")
    for each in (fit, th.load(tmp_path / "fit.json")):
        frame = th.plot_data(each.plot(kind).axes[0]).drop_nans("y").sort("x")
        assert frame["x_label"].unique(maintain_order=True).to_list() == GRADES
        assert_allclose(frame["y"], frame["x"].round() + 1, atol=0.4)


def test_ordered_groups_keep_their_order():
    fit = th.fit("y ~ normal(m[g] + b*x, s)", GRADED)
    assert [axes.get_title() for axes in fit.plot(by="g").axes] == [f"g = {grade}" for grade in GRADES]
    assert [text.get_text() for text in fit.plot().axes[0].get_legend().texts][:3] == [f"g = {g}" for g in GRADES]
    each = th.plot_data(th.fit_each("y ~ normal(m, 1)", GRADED, by="g").plot()).filter(series="estimate")
    assert list(zip(each["x_label"], each["y"].round(), strict=True)) == list(zip(GRADES, [1, 2, 3], strict=True))
    shares = th.plot_data(th.fit("g ~ categorical(p)", GRADED[:4]).plot()).filter(series="data")
    assert shares.select("x_label", "y").rows() == [("low", 0.5), ("medium", 0.25), ("high", 0.25)]


def bump(x, centre):
    return np.exp(-(((x - centre) / 5) ** 2))


@pytest.mark.parametrize(
    "curve",
    [
        "c + d*x - a1*exp(-((x - 60)/w)^2) - a2*exp(-((x - 95)/w)^2)",
        "(c + d*x)*(1 - a1*exp(-((x - 60)/w)^2) - a2*exp(-((x - 95)/w)^2))",
    ],
)
def test_peaks_stand_on_their_background(curve):
    y = 10 - 3 * bump(X, 60) - 5 * bump(X, 95) + RNG.normal(0, 0.01, 60)
    frame = th.plot_data(th.fit(f"y ~ normal({curve}, s)", {"x": X, "y": y}).plot())
    x = frame.filter(series="background")["x"].to_numpy()
    for name, expected in (("background", 10), ("peak 1", 10 - 3 * bump(x, 60)), ("peak 2", 10 - 5 * bump(x, 95))):
        assert_allclose(frame.filter(series=name)["y"], expected, atol=0.05)


def test_what_counts_as_a_peak():
    assert is_peak(-bump(X, 80))
    assert is_peak(bump(X, 43))
    assert not any(map(is_peak, [np.sin(X / 5), (X - 80) ** 2, np.exp(-X), np.ones(9), 5 + bump(X, 80)]))


def test_mixtures_of_counts_of_bins_and_of_lines_show_their_components():
    second = RNG.random(200) < 0.4
    counts = th.fit("k ~ mixture(w, poisson(2), poisson(12))", {"k": RNG.poisson(2 + 10 * second)})
    part = th.plot_data(counts.plot()).filter(series="component 1")
    assert_allclose(part["y"], counts.estimate["w"] * stats.poisson.pmf(part["x"], 2), atol=1e-12)

    low = np.floor(RNG.normal(6 * second))
    binned = th.fit("between(lo, hi) ~ mixture(w, normal(0, 1), normal(6, 1))", {"lo": low, "hi": low + 1})
    frame = th.plot_data(binned.plot())
    part = frame.filter(series="component 1")
    assert_allclose(part["y"], binned.estimate["w"] * stats.norm.pdf(part["x"]))
    assert frame.filter(mark="bars", x=0.5)["y"].item() == pytest.approx(np.mean(low == 0))

    x = RNG.uniform(1, 2, 200)
    y = x * (1 + 5 * second) + RNG.normal(0, 0.5, 200)
    lines = th.fit("y ~ mixture(w, normal(a*x, 0.5), normal(b*x, 0.5))", {"x": x, "y": y})
    part = th.plot_data(lines.plot()).filter(series="component 2")
    assert_allclose(part["y"], lines.estimate["b"] * part["x"])
