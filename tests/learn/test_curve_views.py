import io

import matplotlib
import numpy as np
import pandas as pd
import pytest

from thetahat.learn import KDE, NaiveBayes, Smoother
from thetahat.report.canvas import offscreen

NAMES = [r"cost $\nosuch$", "b"]


@pytest.fixture
def table():
    with offscreen():
        yield pd.DataFrame(np.random.default_rng(0).exponential(size=(200, 2)), columns=NAMES)


@pytest.mark.parametrize(
    "draw",
    [
        lambda X: KDE(bounds=(0, None)).fit(X).plot(),
        lambda X: Smoother(n_knots=8).fit(X, X["b"] ** 2).plot(),
        lambda X: NaiveBayes().fit(X, np.where(X["b"] > 1, NAMES[0], "z")).plot(X),
    ],
)
def test_names_are_drawn_as_text(draw, table):
    figure = draw(table)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert NAMES[0] in {text.get_text() for text in figure.findobj(matplotlib.text.Text)}


def test_curves_are_the_estimates(table):
    kde, smoother = KDE(bounds=(0, None)).fit(table["b"]), Smoother().fit(table[["b"]], table[NAMES[0]])
    for fitted, curve in ((kde, kde.pdf), (smoother, smoother.predict)):
        x, y = fitted.plot().axes[0].lines[0].get_data()
        np.testing.assert_allclose(y, curve(x))


def test_bars_are_the_log_odds(table):
    fitted = NaiveBayes().fit(table, table["b"] > 1)
    bars = [bar.get_width() for bar in fitted.plot(table[:1]).axes[0].patches]
    assert sum(bars) == pytest.approx(np.ptp(fitted.predict_log_proba(table[:1])))
