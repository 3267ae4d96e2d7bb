import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.report.canvas import offscreen, picture

RNG = np.random.default_rng(0)
LINE = {"x": np.arange(30.0), "y": np.arange(30.0) / 10 + RNG.normal(size=30)}


@pytest.fixture(autouse=True)
def _no_windows():
    with offscreen():
        yield


def test_the_tails_show_the_data_and_the_leaders():
    y = RNG.exponential(2, 100)
    figure = th.rank(y, families=["exponential", "normal"]).plot()
    data, best, _ = figure.axes[2].lines
    assert data.get_xdata().max() == y.max()
    assert best.get_ydata() == pytest.approx(stats.expon.sf(best.get_xdata(), 0, y.mean()))
    assert [axes.get_yscale() for axes in figure.axes] == ["log", "linear", "log"]


def test_the_upper_tail_of_counts_includes_the_count_itself():
    k = RNG.poisson(3, 100)
    data, best, *_ = th.rank(k, families=["poisson"]).plot().axes[2].lines
    assert data.get_ydata() == pytest.approx([np.mean(k >= value) for value in data.get_xdata()])
    assert best.get_ydata() == pytest.approx(stats.poisson.sf(best.get_xdata() - 1, k.mean()))


def test_scores_are_drawn_with_names_that_stay_text():
    choice = th.compare({r"$\bad{$": "y ~ normal(a, s)", "line": "y ~ normal(a + b*x, s)"}, LINE, "cv")
    figure = choice.plot()
    assert np.concatenate([line.get_xdata() for line in figure.axes[0].lines]).tolist() == list(
        choice.differences.values()
    )
    assert rb"$\bad{$" in picture(figure)
    with pytest.raises(th.ModelError, match="same distribution"):
        choice.plot("leaders")


def test_a_tuning_shows_training_against_validation_error():
    tuning = th.tune("y ~ normal(a + b*x, s); b ~ normal(0, alpha)", LINE, {"alpha": [0.001, 0.01, 0.1, 1]})
    axes = tuning.plot().axes[0]
    assert np.array([line.get_ydata() for line in axes.lines[:2]]) == pytest.approx(
        np.array([tuning.training, tuning.scores])
    )
    assert axes.get_xscale() == "log"
