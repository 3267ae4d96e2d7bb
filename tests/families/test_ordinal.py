"""Ordered categories, against closed forms and direct integration."""

import math

import dask
import dask.dataframe as dd
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat.engine.graph import parameter
from thetahat.families.ordinal import Ordinal

LABELS = ["Low", "Fair", "High"]
LEVELS = 'levels=("Low", "Fair", "High")'
COUNTS = {"y": LABELS, "x": [0, 1, 1], "n": [10, 25, 15]}


@pytest.mark.parametrize(("name", "cdf"), [("ordered_logit", mp.sigmoid), ("ordered_probit", mp.ncdf)])
@pytest.mark.parametrize("eta", [-25.0, 0.3, 25.0])
def test_the_mass_has_the_true_derivatives_in_both_tails(kit, name, cdf, eta):
    at = {"eta": eta, "c0": -1.0, "c1": 0.5, "c2": 0.6}
    ours = Ordinal(name, parameter("eta"), [parameter(cut) for cut in list(at)[1:]])
    found = kit.jet(ours.logpdf_inside(kit.Y), list(at), np.arange(4), **at).T

    def log_mass(k, eta, *cuts):
        ends = [-mp.inf, *cuts, mp.inf]
        low, high = ends[k] - eta, ends[k + 1] - eta
        return mp.log(cdf(high) - cdf(low) if low < 0 else cdf(-low) - cdf(-high))

    for k, row in enumerate(found):
        true = kit.true_jet(lambda *args, k=k: log_mass(k, *args), list(at.values()))
        assert_allclose(row, true, rtol=1e-8, atol=1e-10)
    assert_allclose(kit.values(ours.probabilities, **at), np.exp(found[:, 0]))


@pytest.mark.parametrize(("name", "law"), [("ordered_logit", stats.logistic), ("ordered_probit", stats.norm)])
def test_without_covariates_the_cuts_are_quantiles_of_the_shares(name, law):
    fit = th.fit(f"y ~ {name}(0, {LEVELS})", COUNTS, weights="n")
    assert fit.estimate == pytest.approx({"cut[Low|Fair]": law.ppf(0.2), "cut[Fair|High]": law.ppf(0.7)})
    assert fit.se["cut[Low|Fair]"] == pytest.approx(math.sqrt(0.2 * 0.8 / 50) / law.pdf(law.ppf(0.2)))


def test_two_levels_are_a_logistic_regression_whose_intercept_is_the_cut():
    table = {"y": [9, 10, 9, 10], "g": ["a", "a", "b", "b"], "n": [30, 10, 15, 25]}
    fit = th.fit("y ~ ordered_logit(linear(g))", table, weights="n")
    assert fit.estimate == pytest.approx({"b[g=b]": math.log(5), "cut[9|10]": math.log(3)})
    with pytest.warns(th.FitWarning, match="unidentified"):
        th.fit('y ~ ordered_logit(a + c*(g == "b"))', table, weights="n")


@pytest.mark.parametrize("partitioned", [False, True])
def test_an_ordered_categorical_brings_its_own_order(partitioned):
    frame = pd.DataFrame({"y": pd.Categorical(LABELS * 2000, [*LABELS, "Unused"], ordered=True), "cut": 1})
    with dask.config.set(scheduler="sync"):
        fit = th.fit("y ~ ordered_logit(0)", dd.from_pandas(frame, npartitions=2) if partitioned else frame)
    assert fit.estimate == pytest.approx({"cut[Low|Fair]": -math.log(2), "cut[Fair|High]": math.log(2)})


def test_a_level_without_rows_is_named_and_leaves_the_others_as_they_are():
    fit = th.fit('y ~ ordered_logit(0, levels=("Low", "Poor", "Fair", "High"))', COUNTS, weights="n")
    assert "y is never Poor" in str(fit)
    assert "boundary" in [finding.kind for finding in fit.findings]
    assert_allclose(list(fit.estimate.values()), special.logit([0.2, 0.2, 0.7]), rtol=1e-6)


def test_a_prior_on_the_cuts_is_taken_given_their_order():
    # With logistic priors the cumulative shares are sorted uniforms, so the shares are Dirichlet(1, 1, 1).
    post = th.posterior(f"y ~ ordered_logit(0, {LEVELS}); cut ~ logistic(0, 1)", COUNTS, weights="n")
    true = math.log(2) + special.gammaln([11, 26, 16]).sum() - special.gammaln(53)
    assert post.log_evidence == pytest.approx(true, abs=0.05)
    with pytest.raises(th.ModelError, match="such as cut ~ normal"):
        th.posterior(f"y ~ ordered_logit(0, {LEVELS})", COUNTS, weights="n")


def test_a_new_group_s_probabilities_average_over_its_latent():
    rng = np.random.default_rng(0)
    judge = np.arange(120) % 12
    y = np.searchsorted([-1, 1], rng.normal(rng.normal(0, 1, 12)[judge]))
    fit = th.fit("y ~ ordered_probit(linear((1 | judge)))", pd.DataFrame({"y": y, "judge": judge}))
    spread = math.hypot(1, fit.estimate["b.sd[Intercept|judge]"])
    below = special.ndtr(np.array([-np.inf, fit.estimate["cut[0|1]"], fit.estimate["cut[1|2]"], np.inf]) / spread)
    p, low, high = fit.predict({"judge": [99]}).to_numpy().reshape(3, 3).T
    assert_allclose(p, np.diff(below), rtol=1e-5)
    assert ((low > 0) & (low < p) & (p < high) & (high < 1)).all()
    assert fit.plot().axes


def test_the_users_own_names_keep_their_meaning():
    table = COUNTS | {"cut": LABELS}
    assert "k[Low|Fair]" in th.fit(f"cut ~ ordered_logit(0, {LEVELS}, name=k)", table, weights="n").estimate
    fit = th.fit("n ~ poisson(ordered_logit(m))", table, functions={"ordered_logit": np.exp})
    assert fit.estimate["m"] == pytest.approx(math.log(50 / 3))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("y ~ ordered_logit(b*x)", "no order.*levels="),
        ('y ~ ordered_logit(b*x, levels=("Low", "fair", "High"))', "label 'Fair' in row 2, which is not in levels"),
        ('y ~ ordered_logit(b*x, levels=("Low", "Low"))', "twice"),
        ("y ~ ordered_logit(b*x, levels=(Low, High))", "in quotes"),
        ("y ~ ordered_logit(b*x, c1, c2)", "The cuts are estimated"),
        (f"y ~ ordered_logit(cut*x, {LEVELS})", "name=cut_2"),
        (f"y ~ ordered_logit(b*x, {LEVELS}); cut = 2*b", "name=cut_2"),
        (f"y ~ ordered_logit(b*x, {LEVELS}); n ~ ordered_probit(b*x)", "name=cut_2"),
        ("n ~ ordered_logit(b*n)", "both sides"),
        ("n ~ truncated(ordered_logit(b*x), 1, 2)", "stands alone"),
        ("censored(n, x) ~ ordered_logit(b*x)", "one column of labels"),
    ],
)
def test_what_is_wrong_is_named(model, message):
    with pytest.raises(th.Error, match=message):
        th.fit(model, COUNTS)
