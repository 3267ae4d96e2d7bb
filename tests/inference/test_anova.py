"""Type II tests, p-values and ratios, against statsmodels."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.stats.anova import anova_lm

import thetahat as th
from thetahat.inference.sequential import may_change_verdict


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    n = 150
    frame = pd.DataFrame({"a": rng.choice(list("pqr"), n, p=[0.5, 0.3, 0.2]), "c": rng.choice(list("uv"), n)})
    frame["x"] = rng.normal(size=n)
    frame["year"] = 2000 + 3 * rng.normal(size=n)
    eta = 0.5 * frame.x + 0.6 * (frame.a == "q") - 0.7 * (frame.a == "r") * (frame.c == "v")
    return frame.assign(y=eta + rng.normal(size=n), hit=rng.binomial(1, special.expit(eta)))


@pytest.mark.parametrize("formula", ["x + a*c", "a*year + c", "a*c*x"])
def test_normal_errors_get_the_f_tests_of_least_squares(data, formula):
    found = th.fit(f"y ~ normal(linear({formula}), s)", data).anova()
    expected = anova_lm(smf.ols(f"y ~ {formula}", data).fit(), typ=2).drop("Residual")
    assert found.df == expected["df"].to_dict()
    assert found.statistic == pytest.approx(expected["F"].to_dict(), rel=1e-4, abs=1e-6)
    assert found.pvalue == pytest.approx(expected["PR(>F)"].to_dict(), rel=1e-4)


def test_a_glm_gets_likelihood_ratios_without_the_higher_terms(data):
    def loglik(formula):
        return smf.logit(f"hit ~ {formula}", data).fit(disp=0).llf

    found = th.fit("hit ~ bernoulli(expit(linear(x + a*c)))", data).anova("chi2")
    assert found.statistic["a"] == pytest.approx(2 * (loglik("x + a + c") - loglik("x + c")), abs=1e-6)
    assert found.statistic["x"] == pytest.approx(2 * (loglik("x + a*c") - loglik("a*c")), abs=1e-6)
    assert found.pvalue["a:c"] == pytest.approx(stats.chi2.sf(found.statistic["a:c"], 2))
    assert list(found.table()["term"]) == ["x", "a", "c", "a:c"]
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["df"] == found.df
    assert "a:c" in str(found)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize("cell", ["pu", "rv"])
def test_an_empty_cell_takes_a_degree_of_freedom(data, cell):
    some = data[data.a + data.c != cell]
    found = th.fit("y ~ normal(linear(a*c), s)", some).anova()
    additive, full = (smf.ols(f"y ~ {formula}", some).fit() for formula in ("a + c", "I(a + c)"))
    assert found.df == {"a": 2, "c": 1, "a:c": 1}
    assert found.pvalue["a:c"] == pytest.approx(full.compare_f_test(additive)[1], rel=1e-5)
    assert found.statistic["c"] == pytest.approx((smf.ols("y ~ a", some).fit().ssr - additive.ssr) / full.scale, 1e-5)


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_an_aliased_term_has_no_test(data):
    fit = th.fit("y ~ normal(linear(x + twice + a), s)", data.assign(twice=2 * data.x))
    found = fit.anova()
    assert found.df == {"x": 0, "twice": 0, "a": 2}
    assert math.isnan(found.pvalue["x"])
    assert math.isnan(fit.pvalues["b[x]"])
    assert found.pvalue["a"] == pytest.approx(anova_lm(smf.ols("y ~ x + a", data).fit(), typ=2)["PR(>F)"]["a"], 1e-5)


def test_several_predictors_name_their_terms(data):
    fit = th.fit("y ~ normal(linear(x + a), exp(linear(x, name=z)))", data)
    found = fit.anova()
    assert found.df == {"b[x]": 1, "b[a]": 2, "z[x]": 1}
    constant = smf.ols("y ~ x + a", data).fit()
    assert found.statistic["z[x]"] == pytest.approx(2 * (fit.loglik - constant.llf), abs=1e-6)


def test_printed_p_values_and_ratios(data):
    linear = th.fit("y ~ normal(linear(x + a), s)", data)
    assert linear.pvalues["b[a=q]"] == pytest.approx(smf.ols("y ~ x + a", data).fit().pvalues["a[T.q]"], rel=1e-6)
    assert f"{linear.pvalues['b[a=q]']:.2g}" in str(linear)

    logistic = th.fit("hit ~ bernoulli(expit(linear(x + a)))", data)
    full, reduced = (smf.logit(f"hit ~ {formula}", data).fit(disp=0) for formula in ("x + a", "a"))
    assert logistic.pvalues["b[x]"] == pytest.approx(stats.chi2.sf(2 * (full.llf - reduced.llf), 1), rel=1e-5)
    ratios = logistic.ratios()
    assert ratios.estimate["b[x]"] == pytest.approx(math.exp(full.params["x"]))
    assert tuple(ratios.intervals["b[x]"]) == pytest.approx(np.exp(tuple(logistic.intervals["b[x]"])))
    assert "b[a=r]" in str(ratios)


def test_a_model_without_a_formula_has_none_of_these(data):
    fit = th.fit("y ~ normal(m + k*x, s)", data)
    assert "p-values" not in str(fit)
    for method in (fit.anova, fit.ratios):
        with pytest.raises(th.ModelError, match="linear"):
            method()


@pytest.fixture(scope="module")
def split_plot():
    """Eight plots, each with one level of a and all three of c. With it, the exact F test of a."""
    rng = np.random.default_rng(5)
    plot = np.repeat(np.arange(8), 3)
    frame = pd.DataFrame({"plot": plot, "a": np.where(plot % 2, "q", "p"), "c": list("uvw") * 8})
    frame["y"] = 3.0 * (plot % 2) + 2 * rng.normal(size=8)[plot] + rng.normal(size=24)
    return frame, smf.ols("y ~ a", frame.groupby(["plot", "a"], as_index=False).y.mean()).fit()


def test_reml_gives_the_f_tests_of_a_split_plot(split_plot):
    frame, between = split_plot
    fit = th.fit("y ~ normal(linear(a*c + (1 | plot)), s)", frame, method="reml")
    found = fit.anova()
    interaction = "y ~ C(plot) + c + I((a == 'q') & (c == 'v')) + I((a == 'q') & (c == 'w'))"
    within = anova_lm(smf.ols("y ~ C(plot) + c", frame).fit(), smf.ols(interaction, frame).fit())
    assert found.denominator_df == pytest.approx({"a": 6, "c": 12, "a:c": 12}, rel=1e-3)
    assert found.pvalue["a"] == pytest.approx(between.f_pvalue, rel=1e-3)
    assert found.pvalue["a:c"] == pytest.approx(within["Pr(>F)"][1], rel=1e-3)
    contrast = fit.means("a").contrasts().intervals["q - p"]
    assert tuple(contrast) == pytest.approx(tuple(between.conf_int().loc["a[T.q]"]), rel=1e-3)
    assert fit.pvalues["b[a=q]"] == pytest.approx(fit.test("b[a=q] = 0").pvalue)
    with pytest.raises(th.FitError, match="REML"):
        fit.anova("chi2")


def test_few_groups_get_bartletts_correction_where_it_matters(split_plot):
    frame, between = split_plot
    fit = th.fit("y ~ normal(linear(a*c + (1 | plot)), s)", frame)
    found = fit.anova()
    assert found.method["a"] == "bartlett"
    assert found.pvalue["a"] == pytest.approx(between.f_pvalue, rel=0.35)
    assert fit.anova("chi2").pvalue["a"] < between.f_pvalue / 2


def test_only_a_p_value_near_the_usual_levels_is_corrected():
    assert [may_change_verdict(p) for p in (1e-6, 0.004, 0.05, 0.3)] == [False, True, True, False]
