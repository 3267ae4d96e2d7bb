"""Columns that follow one multivariate normal, with and without empty cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th
from thetahat import learn

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

THREE = "(a, b, c) ~ multi_normal((ma, mb, mc), S)"


@pytest.fixture(scope="module")
def complete():
    values = np.random.default_rng(0).multivariate_normal(
        [0, 0, 0], [[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]], 80
    )
    return pd.DataFrame(values * [1e-3, 1, 1e4] + [1, -50, 0], columns=list("abc"))


@pytest.fixture(scope="module")
def gappy(complete):
    table = complete.mask(np.random.default_rng(1).random(complete.shape) < 0.2)
    table.iloc[0] = np.nan
    return table


def moments(fit):
    sd = np.array([fit.estimate[f"S.sd[{name}]"] for name in "abc"])
    ab, ac, bc = (fit.estimate[f"S.cor[{pair}]"] for pair in ("a,b", "a,c", "b,c"))
    return np.array([fit.estimate[f"m{name}"] for name in "abc"]), np.outer(sd, sd) * [
        [1, ab, ac],
        [ab, 1, bc],
        [ac, bc, 1],
    ]


def test_complete_columns_give_the_sample_moments(complete):
    fit = th.fit(THREE, complete)
    mean, covariance = moments(fit)
    assert mean == pytest.approx(complete.mean().to_numpy(), rel=1e-7)
    assert covariance == pytest.approx(complete.cov(ddof=0).to_numpy(), rel=1e-6)
    assert fit.se["S.cor[b,c]"] == pytest.approx((1 - fit.estimate["S.cor[b,c]"] ** 2) / np.sqrt(80), rel=1e-5)
    assert fit.interval("sd(c)", method="wald").estimate == pytest.approx(fit.estimate["S.sd[c]"])
    assert fit.predict({}, response="c")["mean"][0] == pytest.approx(mean[2])


def test_empty_cells_are_integrated_out(gappy):
    fit = th.fit(THREE, gappy)
    mean, covariance = moments(fit)
    rows = gappy.dropna(how="all").to_numpy()
    sd = np.sqrt(np.diag(covariance))
    loglik = 0.0
    for row in rows:
        seen = ~np.isnan(row)
        correlations = (covariance / np.outer(sd, sd))[np.ix_(seen, seen)]
        loglik += stats.multivariate_normal(cov=correlations).logpdf(((row - mean) / sd)[seen]) - np.log(sd[seen]).sum()
    assert fit.n == len(rows) < len(gappy)
    assert fit.loglik == pytest.approx(loglik)
    by_em = learn.Gaussian().fit(rows)
    assert covariance == pytest.approx(by_em.covariance_, rel=1e-3)
    assert pd.DataFrame(fit.simulate(gappy[1:]))[list("abc")].shape == (79, 3)


def test_the_expected_information_counts_only_the_filled_cells(complete):
    table = complete.assign(b=complete.b.mask(np.arange(80) < 30))
    fit = th.fit("(a, b) ~ multi_normal((ma, mb), S)", table)
    r = fit.estimate["S.cor[a,b]"]
    variance = fit.estimate["S.sd[b]"] ** 2 * ((1 - r**2) / 50 + r**2 / 80)
    assert fit.standard_errors("expected")["mb"] == pytest.approx(np.sqrt(variance), rel=1e-5)


def test_a_matrix_by_its_elements_and_means_with_covariates(complete):
    table = complete.assign(a=complete.a * 1e3)
    fit = th.fit("(a, b) ~ multi_normal((p + q*c, r + s*c), ((v, w), (w, x)))", table)
    design = np.column_stack([np.ones(80), table.c])
    residuals = table[["a", "b"]] - design @ np.linalg.lstsq(design, table[["a", "b"]])[0]
    assert [fit.estimate[name] for name in "vwwx"] == pytest.approx(np.cov(residuals.T, bias=True).ravel(), rel=1e-5)


def test_a_fixed_correlation_is_held_whatever_its_place(complete):
    held = th.fit(THREE, complete, fixed={"S.cor[b,c]": 0.5})
    first = th.fit("(b, c, a) ~ multi_normal((mb, mc, ma), S)", complete, fixed={"S.cor[b,c]": 0.5})
    assert held.loglik == pytest.approx(first.loglik)
    assert held.se["S.cor[a,c]"] == pytest.approx(first.se["S.cor[c,a]"], rel=1e-4)


def test_the_posterior_and_the_evidence_under_an_lkj_prior():
    rows = np.random.default_rng(2).normal(size=(5, 3))
    text = "(a, b, c) ~ multi_normal(0, S); S.cor ~ lkj(2)"
    post = th.posterior(text, dict(zip("abc", rows.T, strict=True)), fixed={"S.sd": 1})
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 61)[1::2]] * 3), axis=-1).reshape(-1, 3)
    matrices = np.tile(np.eye(3), (len(grid), 1, 1))
    matrices[:, [0, 0, 1], [1, 2, 2]] = matrices[:, [1, 2, 2], [0, 0, 1]] = grid
    valid = np.linalg.det(matrices) > 1e-9
    prior = np.linalg.det(matrices[valid])
    squares = np.einsum("ni,kij,nj->k", rows, np.linalg.inv(matrices[valid]), rows)
    joint = prior / prior.sum() * np.exp(-squares / 2) * (prior * (2 * np.pi) ** 3) ** -2.5
    assert post.log_evidence == pytest.approx(np.log(joint.sum()), abs=0.03)
    assert post.draws["S.cor[b,c]"].mean() == pytest.approx(joint @ grid[valid, 2] / joint.sum(), abs=0.03)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a, b) ~ multi_normal((m, k*a), S)", "a is on both sides"),
        ("(a, a) ~ multi_normal((m, k), S)", "twice"),
        ("(a, log(b)) ~ multi_normal((m, k), S)", "by name"),
        ("(a, d) ~ multi_normal((m, k), S)", "no column d"),
        ("(a, b) ~ multi_normal((m, k))", "a mean and a cov"),
        ("(a, b) ~ mixture(w, multi_normal(m, S), multi_normal(k, S))", "multi_normal"),
    ],
)
def test_bad_texts_are_refused(complete, text, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(text, complete)
