"""Intervals and tests under REML, against the exact ones of balanced designs."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import thetahat as th
from thetahat.inference.restricted import is_same_design
from thetahat.inference.satterthwaite import pooled_df

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

SPLIT_PLOT = "y ~ normal(linear(variety + dose + (1 | block/variety)), s)"


def reml(text, table):
    return th.fit(text, table, method="reml")


@pytest.fixture(scope="module")
def plots():
    """Five blocks of three whole plots, each split in four."""
    rng = np.random.default_rng(2)
    plot, dose = np.divmod(np.arange(60), 4)
    block, variety = np.divmod(plot, 3)
    y = variety + 0.3 * dose + rng.normal(0, 3, 5)[block] + rng.normal(0, 1.5, 15)[plot] + rng.normal(0, 1, 60)
    return pd.DataFrame({"block": block, "variety": np.array(list("abc"))[variety], "dose": dose, "y": y})


@pytest.fixture(scope="module")
def split_plot(plots):
    return reml(SPLIT_PLOT, plots)


def test_pairs_give_the_paired_t_test():
    rng = np.random.default_rng(0)
    before, after = rng.normal(0, 3, 7) + rng.normal([[0], [1]], 1, (2, 7))
    pairs = {"id": np.tile(np.arange(7), 2), "after": np.repeat([0, 1], 7), "y": np.append(before, after)}
    fit = reml("y ~ normal(a + d*after + u[id], s); u[id] ~ normal(0, tau)", pairs)
    exact = stats.ttest_rel(after, before)
    result = fit.test("d = 0")
    assert [result.statistic, result.denominator_df] == pytest.approx([exact.statistic**2, 6], rel=1e-5)
    assert result.pvalue == pytest.approx(exact.pvalue, rel=1e-5)
    assert tuple(fit.interval("d")) == pytest.approx(tuple(exact.confidence_interval()), rel=1e-5)
    assert fit.intervals["d"].detail == "Satterthwaite's t on 6 df"
    one_sided = stats.ttest_rel(after, before, alternative="greater").confidence_interval()
    assert tuple(fit.interval("d", side="lower")) == pytest.approx(tuple(one_sided), rel=1e-5)
    assert "Restricted maximum likelihood" in repr(fit)


def test_two_spreads_give_welchs_test():
    rng = np.random.default_rng(1)
    one, other = rng.normal(0, 1, 6), rng.normal(1, 3, 11)
    fit = reml("y ~ normal(m[g], s[g])", {"g": ["p"] * 6 + ["q"] * 11, "y": np.append(one, other)})
    exact = stats.ttest_ind(one, other, equal_var=False)
    result = fit.test('m["p"] = m["q"]')
    assert [result.pvalue, result.denominator_df] == pytest.approx([exact.pvalue, exact.df], rel=1e-5)


def test_a_split_plot_tests_each_effect_in_its_own_stratum(plots, split_plot):
    means = plots.groupby(["block", "variety"], as_index=False).y.mean()
    exact = smf.ols("y ~ C(block) + variety", means).fit().f_test("variety[T.b] = 0, variety[T.c] = 0")
    whole = split_plot.test("b[variety=b] = 0; b[variety=c] = 0")
    assert (whole.df, whole.method) == (2, "f")
    assert [whole.statistic, whole.denominator_df, whole.pvalue] == pytest.approx([exact.fvalue, 8, exact.pvalue], 1e-5)
    assert whole.to_dict()["denominator_df"] == whole.denominator_df
    assert split_plot.test("b[dose] = 0").denominator_df == pytest.approx(60 - 15 - 1, rel=1e-5)
    repeated = split_plot.test("b[variety=b] = 0; b[variety=c] = 0; b[variety=b] = b[variety=c]")
    assert (repeated.df, repeated.pvalue) == (2, pytest.approx(whole.pvalue))


def test_a_regression_predicts_as_least_squares_does(plots):
    new = pd.DataFrame({"dose": [1.0, 9.0]})
    bands = reml("y ~ normal(a + b*dose, s)", plots[:8]).predict(new)
    exact = smf.ols("y ~ dose", plots[:8]).fit().get_prediction(new).summary_frame()
    ends = ["mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]
    assert bands[["mean_low", "mean_high", "low", "high"]].to_numpy() == pytest.approx(exact[ends].to_numpy(), 1e-5)


def test_a_nonlinear_target_gets_the_image_of_the_t_interval(split_plot):
    interval = split_plot.interval("exp(b[variety=b])")
    assert np.log(tuple(interval)) == pytest.approx(tuple(split_plot.interval("b[variety=b]")), abs=1e-4)


def test_a_variance_of_zero_leaves_the_t_interval_of_the_pooled_sample():
    y = np.array([1.0, 5, 3, 2, 4.5, 3, 0.5, 6, 2.6, 1.5, 4, 3.4, 2, 4.2, 3.1])
    fit = reml("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", {"g": np.arange(15) // 3, "y": y})
    assert fit.ok
    assert fit.estimate["tau"] == 0
    assert "boundary" in [finding.kind for finding in fit.findings]
    assert tuple(fit.interval("m")) == pytest.approx(tuple(stats.ttest_1samp(y, 0).confidence_interval()), rel=1e-5)
    assert fit.interval("tau").low == 0 < fit.interval("tau").high < math.inf


def test_fits_with_the_same_fixed_effects_have_a_likelihood_ratio(plots, split_plot):
    text = "y ~ normal(linear(dose + variety + (1 | block)), s)"
    smaller = reml(text, plots)
    ratio = 2 * (split_plot.loglik - smaller.loglik)
    assert split_plot.test(smaller, method="chi2").statistic == pytest.approx(ratio)
    scores = th.compare({"small": text, "large": SPLIT_PLOT}, plots, "aic", method="reml").scores
    assert scores["small"] - scores["large"] == pytest.approx(ratio - 2)


def test_fits_with_other_fixed_effects_are_refused(plots, split_plot):
    text = "y ~ normal(linear(variety + (1 | block/variety)), s)"
    with pytest.raises(th.FitError, match="differ in their fixed effects"):
        split_plot.test(reml(text, plots))
    with pytest.raises(th.FitError, match="differ in their fixed effects"):
        th.compare([text, SPLIT_PLOT], plots, method="reml")
    with pytest.raises(th.FitError, match="Only one of the fits is by REML"):
        split_plot.test(th.fit("y ~ normal(linear(dose + variety), s)", plots))
    with pytest.raises(th.FitError, match="both fixed effects and variance parameters"):
        split_plot.test("b[dose] = 0; s = 1")


def test_designs_are_the_same_if_their_span_volume_and_offset_agree():
    x = np.arange(5.0)
    design, none = np.column_stack([np.ones(5), x]), np.zeros(5)
    assert is_same_design((design, none), (np.column_stack([x - 2, np.ones(5)]), 3 * x))
    assert not is_same_design((design, none), (design * [1, 2], none))
    assert not is_same_design((design, none), (design, x**2))
    assert not is_same_design((design, none), (design**2, none))


def test_pooled_df_match_the_mean_of_f():
    assert stats.f.mean(2, pooled_df(np.array([5.0, 20]))) == pytest.approx((stats.t.var(5) + stats.t.var(20)) / 2)
    assert pooled_df(np.array([1.5, 20])) == 1.5
    assert pooled_df(np.array([math.inf, math.inf])) == math.inf
