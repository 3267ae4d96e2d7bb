import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import thetahat as th
from thetahat.learn import FactorAnalysis, Gaussian, GaussianMixture

matplotlib.use("Agg")
NAMES = [r"cost $\nosuch$", "b", "c"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    yield pd.DataFrame(rng.standard_t(4, size=(200, 3)) + 6 * (rng.random((200, 1)) < 0.5), columns=NAMES)
    plt.close("all")


@pytest.mark.parametrize("estimator", [Gaussian(), GaussianMixture(2, n_init=4), FactorAnalysis([0, 1])], ids=repr)
def test_names_are_drawn_as_text(estimator, table):
    figure = estimator.fit(table).plot(table)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert NAMES[0] in {text.get_text() for text in figure.findobj(matplotlib.text.Text)}


@pytest.mark.parametrize("options", [{}, {"method": "robust", "df": 3}])
def test_curves_are_the_fitted_distribution(options, table):
    fitted = Gaussian(**options).fit(table)
    first, _, pair = fitted.plot(columns=["c", "b"]).axes
    x, density = first.lines[0].get_data()
    np.testing.assert_allclose(density, stats.t.pdf(x, fitted.df_, fitted.mean_[2], fitted.scale_[2, 2] ** 0.5))
    points = fitted.sample(20_000)[:, [2, 1]]
    assert [line.get_path().contains_points(points).mean() for line in pair.lines] == pytest.approx(
        [0.5, 0.95], abs=0.01
    )


def test_an_unknown_column_is_refused(table):
    with pytest.raises(th.ModelError, match="no column 'z'"):
        Gaussian().fit(table).plot(columns=["z"])
