"""Predictive margins, their contrasts, residuals, and the population's curve."""

import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import thetahat as th


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    group = np.repeat(np.arange(30), 8)
    effect = 0.7 * rng.normal(size=30)[group]
    frame = pd.DataFrame({"a": list("pqrs") * 60, "d": rng.integers(0, 2, 240), "x": rng.normal(size=240)})
    eta = 0.4 * frame.x + 0.5 * (frame.a == "q") + 0.3 * frame.d
    return frame.assign(
        subject=[f"s{at}" for at in group],
        y=eta + effect + rng.normal(size=240),
        hit=rng.binomial(1, special.expit(eta)),
        count=rng.poisson(np.exp(1 + eta + effect)),
    )


@pytest.fixture(scope="module")
def mixed_counts(data):
    return th.fit("count ~ poisson(exp(linear(x + d + (1 | subject))))", data)


@pytest.mark.parametrize("mean", ["linear(a)", "m[a]"])
def test_contrasts_of_a_one_way_layout_are_tukeys(data, mean):
    some = data[:24]
    means = th.fit(f"y ~ normal({mean}, s)", some).means("a")
    assert means.estimate == pytest.approx(some.groupby("a").y.mean().to_dict())
    exact = smf.ols("y ~ 0 + a", some).fit().conf_int().loc["a[q]"]
    assert tuple(means.intervals["q"]) == pytest.approx(tuple(exact))
    tukey = stats.tukey_hsd(*(some.y[some.a == level] for level in "pqrs"))
    found, ends = means.contrasts(), tukey.confidence_interval()
    assert len(found.estimate) == 6
    for name, interval in found.intervals.items():
        at = tuple("pqrs".index(level) for level in name.split(" - "))
        assert tuple(interval) == pytest.approx((ends.low[at], ends.high[at]), abs=1e-3)
        assert found.pvalue[name] == pytest.approx(tukey.pvalue[at], abs=3e-4)


def test_contrasts_with_a_reference_are_dunnetts(data):
    some = data[:24]
    found = th.fit("y ~ normal(linear(a), s)", some).means("a").contrasts("p")
    control, *others = (some.y[some.a == level] for level in "pqrs")
    assert list(found.pvalue.values()) == pytest.approx(stats.dunnett(*others, control=control, rng=0).pvalue, abs=2e-3)
    assert list(found.table()["name"]) == ["q - p", "r - p", "s - p"]


def test_the_contrast_of_an_indicator_is_its_average_marginal_effect(data):
    means = th.fit("hit ~ bernoulli(expit(linear(x + d)))", data).means("d")
    effects = smf.logit("hit ~ x + d", data).fit(disp=0).get_margeff(dummy=True)
    found = means.contrasts()
    assert found.estimate["1 - 0"] == pytest.approx(effects.margeff[1])
    assert found.se["1 - 0"] == pytest.approx(effects.margeff_se[1])
    assert tuple(found.intervals["1 - 0"]) == pytest.approx(effects.conf_int()[1])
    assert means.to_dict()["estimate"] == means.estimate


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_a_mean_that_needs_an_empty_cell_is_not_given(data):
    some = data[(data.a != "q") | (data.d == 0)]
    means = th.fit("y ~ normal(linear(a*factor(d)), s)", some).means("a")
    assert [math.isnan(value) for value in means.estimate.values()] == [False, True, False, False]
    cells = some.groupby(["a", "d"]).y.mean()
    assert means.estimate["r"] == pytest.approx(cells["r"][some.d].mean())
    assert math.isfinite(means.contrasts().pvalue["r - p"])
    assert not means.ok


def test_a_response_of_labels_has_the_probability_of_a_category(data):
    graded = data.assign(grade=np.where(data.hit, "high", "low"))
    fit = th.fit('grade ~ ordered_logit(linear(a), levels=("low", "high"))', graded)
    assert fit.means("a", category="high").estimate == pytest.approx(data.groupby("a").hit.mean().to_dict())
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    with pytest.raises(th.ModelError, match="category="):
        fit.means("a")


def test_latents_are_averaged_over_their_population(data, mixed_counts):
    b = mixed_counts.estimate
    sd = b["b.sd[Intercept|subject]"]
    by_row = np.exp(b["b[Intercept]"] + b["b[x]"] * data.x + b["b[d]"] + sd**2 / 2)
    slopes = {"b[Intercept]": 1, "b[x]": data.x, "b[d]": 1, "b.sd[Intercept|subject]": sd}
    gradient = np.array([(by_row * slopes[name]).mean() for name in mixed_counts.names])
    means = mixed_counts.means("d")
    assert means.estimate["1"] == pytest.approx(by_row.mean())
    assert means.se["1"] == pytest.approx(math.sqrt(gradient @ mixed_counts.cov @ gradient), rel=1e-5)
    assert mixed_counts.predict({"x": data.x, "d": 1})["mean"].to_numpy() == pytest.approx(by_row.to_numpy())


def test_columns_that_have_no_means_are_refused(mixed_counts):
    for by, message in (("subject", "only groups latents"), ("x", "too many"), ("a", "no column a")):
        with pytest.raises(th.ModelError, match=message):
            mixed_counts.means(by)
    with pytest.raises(th.DataError, match="Is it subjects"):
        mixed_counts.predict({"x": 0, "d": 1, "subjects": "s1"})


def test_residuals_of_independent_rows(data):
    fit = th.fit("count ~ poisson(exp(linear(x)))", data)
    mean = smf.poisson("count ~ x", data).fit(disp=0).predict()
    counts = data["count"].to_numpy()
    assert fit.residuals("response") == pytest.approx(counts - mean, abs=1e-6)
    assert fit.residuals("pearson") == pytest.approx((counts - mean) / np.sqrt(mean), abs=1e-6)
    above = stats.norm.sf(fit.residuals())
    assert (above >= stats.poisson.sf(counts, mean) * 0.9999).all()
    assert (above <= stats.poisson.sf(counts - 1, mean) * 1.0001).all()
    assert (fit.residuals() == fit.residuals()).all()
    assert (fit.residuals() != fit.residuals(seed=1)).all()


def test_residuals_of_a_normal_mixed_model_are_those_of_each_row_given_the_others(data):
    fit = th.fit("y ~ normal(linear(x + (1 | subject)), s)", data)
    b = fit.estimate
    together = data.subject.to_numpy()[:, None] == data.subject.to_numpy()
    precision = np.linalg.inv(b["s"] ** 2 * np.eye(len(data)) + b["b.sd[Intercept|subject]"] ** 2 * together)
    deviations = (data.y - b["b[Intercept]"] - b["b[x]"] * data.x).to_numpy()
    assert fit.residuals() == pytest.approx(precision @ deviations / np.sqrt(np.diag(precision)), abs=1e-6)
    block = next(block for block in str(fit).split("\n\n") if block.startswith("Group terms"))
    assert "b.sd[Intercept|subject]" in block
    assert "b[x]" not in block


def test_residuals_of_mixed_counts_are_nearly_standard_normal(mixed_counts):
    assert stats.kstest(mixed_counts.residuals(), "norm").pvalue > 0.01
