"""The text and the pictures of audits."""

import numpy as np
import pytest

import thetahat as th
from thetahat.report.canvas import picture
from thetahat.report.text import rounded


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [(0.03121, 0.00141, "0.0312(14)"), (-3.6e15, 5.5e14, "-3.60(55)e+15"), (2.0, 0.0, "2"), (np.nan, np.nan, "-")],
)
def test_figure_is_printed_with_its_error(value, error, text):
    assert rounded(value, error, brackets=True) == text


def test_plot_shows_the_table_and_keeps_names_as_text():
    found = th.audit("y ~ normal(mu, 1)", {"mu": 0}, [5, 20], {"$a^$": "ml"}, ["wald"], reps=30)
    figure = found.plot()
    assert [axes.get_title().split()[0] for axes in figure.axes] == ["Estimates", "Root", "Pulls", "Coverage"]
    np.testing.assert_allclose(figure.axes[1].lines[0].get_ydata() ** 2, found.table()["mse"])
    assert b"$a^$" in picture(figure)


def test_logarithmic_axes_have_plain_numbers():
    audit = th.audit("y ~ normal(mu, 1)", {"mu": 0}, [5, 20], reps=30)
    for figure in (audit.plot(), th.information("y ~ normal(mu, 1)", {"mu": 0}, n=3).plot()):
        figure.draw_without_rendering()
        (axes,) = (axes for axes in figure.axes if axes.get_yscale() == "log")
        labels = [text.get_text() for text in axes.get_yticklabels(which="both") + axes.get_xticklabels(which="both")]
        assert len([float(label) for label in labels if label]) > 3


def test_plot_of_failures_says_so():
    with pytest.warns(th.FitWarning):
        found = th.audit("y ~ normal(mu, 1)", {"mu": 0}, 5, {"none": lambda y: None, "same": lambda y: 0}, reps=5)
    assert "Do not rely" in found.plot().get_supxlabel()
    with pytest.raises(th.ModelError, match="no target 'nu'"):
        found.plot("nu")


def test_curves_are_drawn_against_their_size():
    lines = {k: lambda d, k=k: np.poly1d(np.polyfit(d["x"], d["y"], k)) for k in (2, 0, 1)}
    found = th.audit("y ~ normal(x, 1)", data={"x": range(9)}, estimators=lines, curve="mean", reps=20)
    variance = found.plot().axes[0].lines[1]
    assert variance.get_xdata().tolist() == [0, 1, 2]
    assert variance.get_ydata().tolist() == [found.rows[i]["variance"] for i in (1, 2, 0)]
