"""How many values a model needs, and which tables are too uniform to fit."""

import numpy as np
import pytest

import thetahat as th
from thetahat.engine.rows import Rows
from thetahat.estimate.diagnosis.counting import are_plenty, count_data, has_free_scatter


def test_one_count_gives_its_mean_and_error():
    fit = th.fit("n ~ poisson(m)", {"n": [10000]})
    assert not fit.findings
    assert (fit.estimate["m"], fit.se["m"]) == pytest.approx((10000, 100))


def test_two_counts_give_a_signal_and_a_background():
    fit = th.fit("15 ~ poisson(s + b); 20 ~ poisson(4*b); s > 0; b > 0", None)
    assert not fit.findings
    assert (fit.estimate["s"], fit.se["s"]) == pytest.approx((10, np.sqrt(15 + 20 / 16)))


@pytest.mark.parametrize(
    ("family", "free"),
    [
        *[(text, False) for text in ("poisson(m)", "binomial(9, p)", "normal(m, 2)", "cauchy(m, 1)", "normal(m, m/9)")],
        *[(text, True) for text in ("normal(m, s)", "normal(0, s)", "cauchy(m, s)", "gamma(k, r)", "weibull(k, s)")],
        ("negative_binomial(m, k)", True),
        ("student_t(df, m, 1)", True),
    ],
)
def test_a_literal_and_a_row_suffice_unless_the_scatter_is_free(likelihood_of, family, free):
    for likelihood in likelihood_of(f"3 ~ {family}", None), likelihood_of(f"y ~ {family}", {"y": [3]}):
        assert has_free_scatter(likelihood.observations[0].distribution) == free
        assert [finding.kind for finding in count_data(likelihood)] == (["too_few_data"] if free else [])
        assert are_plenty(likelihood).tolist() == [not free]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ normal(m, s)", [True, False, False, False, True]),
        ("y ~ poisson(m)", [True, False, True, True, True]),
        ("censored(y, seen) ~ exponential(r)", [True, False, True, True, False]),
        ("y ~ normal(m, s); m ~ normal(0, 1); s ~ exponential(1)", [True] * 5),
    ],
)
def test_a_batch_is_judged_as_each_of_its_data_sets(likelihood_of, text, expected):
    likelihood = likelihood_of(text, {"y": [1, 2, 2, 2, 3, 4, 5], "seen": [1, 1, 1, 1, 0, 0, 0]})
    subsets = ["1111111", "0111000", "1100000", "1000000", "0000111"]
    rows = Rows(7, likelihood.rows.columns, np.array([list(subset) for subset in subsets], dtype=float))
    assert are_plenty(likelihood.on(rows)).tolist() == expected
    assert [not count_data(likelihood.on(rows.single(i))) for i in range(5)] == expected
