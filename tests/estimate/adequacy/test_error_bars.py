"""χ² with known errors, and the misfits that it tells apart."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.estimate.adequacy.error_bars import has_heavy_tails

LINE = "y ~ normal(a + b*x, e)"


def table(pulls):
    x = np.linspace(0, 1, len(pulls))
    return {"x": x, "e": 1 + x, "y": x + (1 + x) * pulls}


def test_chi_square_is_that_of_weighted_least_squares_and_is_printed():
    data = table(np.random.default_rng(0).normal(size=10))
    squares = np.polyfit(data["x"], data["y"], 1, w=1 / data["e"], full=True)[1][0]
    fit = th.fit(LINE, data)
    expected = {"statistic": squares, "df": 8, "pvalue": stats.chi2.sf(squares, 8)}
    assert fit.to_dict()["chi_square"] == pytest.approx(expected)
    assert f"{squares:.5g} on 8 degrees of freedom" in repr(fit)


def test_chi_square_counts_weights_and_outside_measurements():
    fit = th.fit("y ~ normal(m, 1); 5 ~ normal(m, 1)", {"y": [1, 2], "w": [1, 2]}, weights="w")
    assert (fit.chi_square.statistic, fit.chi_square.df) == (pytest.approx(9), 3)


@pytest.mark.parametrize("text", ["y ~ normal(m, s)", "y ~ laplace(m, e)", "y ~ normal(a + b*x + c*x^2, e)"])
def test_there_is_no_chi_square_without_known_errors_or_spare_values(text):
    assert th.fit(text, table(np.array([1.0, -1, 0.5]))).chi_square is None


@pytest.mark.parametrize("n", [5, 10, 60, 3000])
@pytest.mark.parametrize(("factor", "words"), [(4, "are too small"), (0.02, "are too large")])
def test_wrong_error_bars_are_named_and_the_advice_finds_their_factor(n, factor, words):
    data = table(factor * np.random.default_rng(1).permutation(stats.norm.ppf((np.arange(n) + 0.5) / n)))
    fit = th.fit(LINE, data)
    (finding,) = fit.findings
    assert words in finding.message
    rescaled = th.fit(finding.message.rpartition("Try: ")[2], data)
    assert rescaled.estimate["scale"] == pytest.approx(np.sqrt(fit.chi_square.statistic / n))


@pytest.mark.parametrize("n", [12, 60, 3000])
def test_heavy_tails_are_not_blamed_on_the_error_bars(n):
    pulls = np.random.default_rng(2).normal(size=n)
    pulls[5::20] = 9
    pulls[25::40] = -9
    message = th.fit(LINE, table(pulls)).findings[0].message
    assert "heavier tails" in message
    assert th.fit(message.rpartition("Try: ")[2], table(pulls)).estimate["df"] < 5


@pytest.mark.parametrize("n", [6, 40])
def test_right_error_bars_rarely_get_a_misfit(n):
    rng = np.random.default_rng(3)
    fits = (th.fit(LINE, table(rng.normal(size=n))) for _ in range(150))
    assert sum(finding.kind == "misfit" for fit in fits for finding in fit.findings) <= 2


def test_normal_samples_of_any_scale_rarely_have_heavy_tails():
    samples = 50 * np.random.default_rng(4).normal(size=(1000, 30))
    assert sum(has_heavy_tails(sample, np.ones(30)) for sample in samples) < 20
