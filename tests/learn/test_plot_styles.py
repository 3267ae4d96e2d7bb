"""Plots can be read on a dark background as on a light one."""

import matplotlib.style
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import thetahat as th
from thetahat.learn import GaussianMixture
from thetahat.report import canvas

TRANSPARENT = {"axes.facecolor": "none", "figure.facecolor": "none"}


def contrast(artist, figure):
    """The most that an artist changes the grey level of a pixel, from 0 to 1."""

    def pixels():
        drawn = FigureCanvasAgg(figure)
        drawn.draw()
        return np.array(drawn.buffer_rgba())[..., :3].mean(axis=-1) / 255

    pixels()
    figure.set_layout_engine("none")
    shown = pixels()
    artist.set_visible(False)
    return np.abs(shown - pixels()).max()


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_the_points_of_a_fit_stand_out(style):
    x = np.arange(12.0)
    fit = th.fit("y ~ normal(a + b*x, s)", {"x": x, "y": x + 3 * np.cos(3 * x)})
    with matplotlib.style.context(style), canvas.offscreen():
        figure = fit.plot()
    points = next(line for line in figure.axes[0].lines if line.get_marker() == "o")
    assert contrast(points, figure) > 0.6


@pytest.mark.parametrize("style", ["default", "dark_background"])
def test_the_density_of_a_mixture_stands_out(style):
    rows = np.random.default_rng(0).normal(size=(100, 1)) + 6 * (np.arange(100) % 2)[:, None]
    with matplotlib.style.context(style), canvas.offscreen():
        figure = GaussianMixture(2, n_init=4).fit(rows).plot(rows)
    assert contrast(figure.axes[0].lines[-1], figure) > 0.5


def test_points_suit_the_users_own_axes():
    figure = Figure()
    axes = figure.add_subplot(facecolor="#101830")
    assert contrast(canvas.dots(axes, [1, 2], [1, 2]), figure) > 0.6


@pytest.mark.parametrize(("style", "kept"), [("default", True), ("dark_background", False)])
def test_a_transparent_style_is_told_by_its_text(style, kept):
    with matplotlib.style.context([style, TRANSPARENT]):
        assert (canvas.legible(Figure().add_subplot(), canvas.DATA) == canvas.DATA) == kept
