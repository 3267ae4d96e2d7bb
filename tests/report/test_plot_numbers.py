import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.cli import main
from thetahat.report.canvas import offscreen

RNG = np.random.default_rng(0)
X = np.linspace(1, 3, 60)
DATA = {"x": X, "y": 2 + X + RNG.normal(0, 0.3, 60), "g": ["a", "_b", "c" * 80] * 20}


@pytest.fixture(autouse=True)
def no_windows():
    with offscreen():
        yield


def test_a_curve_and_its_bands_are_the_prediction():
    fit = th.fit("y ~ normal(a + b*x, s)", DATA)
    frame = th.plot_data(fit.plot()).filter(panel=1)
    line = frame.filter(series="fitted mean")
    expected = fit.predict({"x": line["x"]})
    assert_allclose(line["y"], expected["mean"])
    assert_allclose(frame.filter(series="band for the mean")["y_low"], expected["mean_low"])
    assert_allclose(frame.filter(series="band for a new value")["y_high"], expected["high"])
    assert_allclose(frame.filter(series="data").select("x", "y"), np.column_stack([X, DATA["y"]]))
    assert frame.select("x_axis", "y_axis").unique().rows() == [("x", "y")]


def test_labels_come_whole():
    means = th.plot_data(th.fit("y ~ normal(a[g], s)", DATA).plot()).filter(series="fitted mean")
    expected = pd.DataFrame(DATA).groupby("g")["y"].mean()
    assert_allclose(means["y"], expected[means["x_label"].to_list()])
    assert set(means["x_label"]) == set(DATA["g"])


def test_a_histogram_has_its_edges_and_probability_paper_its_percents():
    fit = th.fit("y ~ normal(m, s)", DATA)
    bars = th.plot_data(fit.plot("density")).filter(mark="bars")
    edges = [*bars["x_low"], bars["x_high"][-1] + 1e-12]
    assert_allclose(bars["y"], np.histogram(DATA["y"], edges, density=True)[0])
    line = th.plot_data(fit.plot("probability").axes[0]).filter(series="fit")
    assert_allclose(line["y"], 100 * stats.norm.cdf(line["x"], fit.estimate["m"], fit.estimate["s"]))


def test_an_open_end_stays_infinite():
    interval = th.fit("y ~ normal(m, s)", DATA).interval("m", side="lower")
    frame = th.plot_data(interval.plot(), frame="pandas")
    assert frame[frame.series == "interval"][["x_low", "x_high"]].to_numpy().tolist() == [[interval.low, np.inf]]


def test_cells_have_their_places():
    values = np.arange(6.0).reshape(2, 3)
    axes = Figure().subplots(2)
    axes[0].imshow(values)
    axes[1].pcolormesh(np.arange(3), np.arange(2), values)
    frame = th.plot_data(axes[0].figure)
    assert frame.height == 12
    assert_allclose(frame["value"], frame["x"] + 3 * frame["y"], atol=1e-12)


def test_the_command_writes_them(tmp_path):
    pl.DataFrame(DATA).write_csv(tmp_path / "data.csv")
    assert main(["fit", "y ~ normal(a + b*x, s)", str(tmp_path / "data.csv"), "--plot", str(tmp_path / "out.csv")]) == 0
    assert_allclose(pd.read_csv(tmp_path / "out.csv").query("series == 'data'")["y"], DATA["y"])


def test_a_result_is_not_a_figure():
    with pytest.raises(th.ModelError, match=r"result\.plot\(\)"):
        th.plot_data(th.fit("y ~ normal(m, s)", DATA))
