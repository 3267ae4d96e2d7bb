import json

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.report.canvas import offscreen

VALUES = np.random.default_rng(0).normal(size=40).round(1)


def test_is_scipys_step_function():
    result, x, p = th.ecdf(VALUES), np.r_[VALUES, np.linspace(-4, 4, 33), np.inf], [0, 0.25, 0.33, 1]
    np.testing.assert_allclose(result(x), stats.ecdf(VALUES).cdf.evaluate(x))
    np.testing.assert_array_equal(result.quantile(p), np.quantile(VALUES, p, method="inverted_cdf"))
    assert np.isnan(result(np.nan))


def test_the_band_holds_the_whole_function_as_often_as_it_says():
    margin = th.ecdf(VALUES, level=0.9).margin
    samples = np.sort(np.random.default_rng(1).random((20_000, 40)))
    worst = np.abs(samples - (np.arange(40) + 0.5) / 40).max(axis=1) + 0.5 / 40
    assert (worst <= margin).mean() == pytest.approx(0.9, abs=0.006)
    assert th.ecdf(VALUES, level=0.9).band([-9, 9])[1].tolist() == [margin, 1]


def test_weights_are_repeated_rows_and_empty_cells_are_counted():
    counts = np.arange(41) % 3
    result = th.ecdf({"a": [*VALUES, None], "b": ["x"] * 41, "n": counts}, "a", weights="n")
    assert result.table().equals(th.ecdf(VALUES.repeat(counts[:40])).table())
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["dropped"] == 1
    assert "39 rows, 1 more dropped" in str(result)


def test_the_plot_is_the_function():
    with offscreen():
        x, y = th.ecdf(VALUES).plot().axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, (x[:, None] >= VALUES).mean(axis=1))


def test_too_little_or_too_much_is_named():
    with pytest.warns(th.FitWarning, match="too_few_data"):
        assert not th.ecdf([1, 2, 3]).ok
    with pytest.raises(th.DataError, match="Name one"):
        th.ecdf({"a": VALUES, "b": VALUES})
