"""extended: the number of events is random. The truths are Poisson's formulas, and a Poisson regression for bins."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(2)
Y = np.concatenate([RNG.normal(4, 0.3, 40), RNG.uniform(0, 10, 110)])
PEAK = "extended(s, normal(m, 0.3), b, uniform(0, 10))"
EDGES = np.linspace(0, 10, 81)
BINS = {"lo": EDGES[:-1], "hi": EDGES[1:], "count": np.histogram(Y, EDGES)[0]}


@pytest.fixture(scope="module")
def fit():
    return th.fit(f"y ~ {PEAK}; total = s + b", {"y": Y})


@pytest.fixture(scope="module")
def binned():
    return th.fit(f"between(lo, hi) ~ {PEAK}", BINS, weights="count")


def test_the_likelihood_is_that_of_a_poisson_process(fit):
    s, m, b = (fit.estimate[name] for name in "smb")
    assert fit.loglik == pytest.approx(np.log(s * stats.norm.pdf(Y, m, 0.3) + b / 10).sum() - s - b)
    assert s + b == pytest.approx(len(Y))


@pytest.mark.parametrize(
    ("method", "options", "tolerance"),
    [
        ("observed", {}, 1e-5),
        ("expected", {}, 1e-5),
        ("sandwich", {}, 1e-5),
        ("bootstrap", {"reps": 400}, 0.12),
        ("bootstrap", {"reps": 400, "resample": "parametric"}, 0.12),
    ],
)
def test_every_error_of_the_total_is_its_square_root(fit, method, options, tolerance):
    assert fit.standard_errors(method, **options)["total"] == pytest.approx(np.sqrt(len(Y)), rel=tolerance)


def test_a_small_count_gets_poisson_s_interval():
    fit = th.fit("y ~ extended(n, uniform(0, 10))", {"y": Y[:6]})
    for method in ("profile", "auto"):
        counted = th.fit("k ~ poisson(n)", {"k": [6]}).interval("n", method=method)
        assert list(fit.interval("n", method=method)) == pytest.approx(list(counted), rel=0.04)


def test_simulated_tables_vary_in_size_as_poisson_counts_do(fit):
    sizes = np.bincount(fit.simulate(reps=400, seed=1)["rep"])[1:]
    assert sizes.mean() == pytest.approx(len(Y), abs=2.5)
    assert sizes.var() == pytest.approx(len(Y), rel=0.25)


def test_information_and_audits_follow_the_yields():
    text, truth = "y ~ extended(n, normal(m, 2))", {"n": 25, "m": 1}
    assert dict(th.information(text, truth).se) == pytest.approx({"n": 5, "m": 0.4})
    study = th.audit(text, truth, estimators={"ml": "ml", "rows": (len, "n")}, intervals=[], reps=300, targets="n")
    assert_allclose(study.estimates("n", "ml"), study.estimates("n", "rows"), rtol=1e-4)
    assert study.estimates("n", "ml").std() == pytest.approx(5, rel=0.15)


def test_a_subsample_keeps_the_yields_of_the_whole_table():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(7.7, 0.04, 250), rng.exponential(4, 12_000)])
    fit = th.fit("y ~ extended(s, normal(m, w), b, exponential(rate))", {"y": y})
    assert fit.estimate["s"] == pytest.approx(250, abs=3 * fit.se["s"])
    likelihood, theta = fit.optimum.likelihood, fit.optimum.theta[None]
    part = likelihood.on(likelihood.subsample(500, rng))
    assert part.rows.size < 600
    assert part.other_terms[0].rows.columns["#events y"].tolist() == [len(y)]
    assert np.isfinite(part.value(theta)).all()


def test_each_group_and_each_table_has_its_own_count():
    sizes = np.arange(5, 17)
    groups = th.fit_each("y ~ extended(n, normal(m, 1))", {"y": Y[: sizes.sum()], "g": sizes.repeat(sizes)}, "g")
    assert [groups[str(size)].estimate["n"] for size in sizes] == pytest.approx(sizes, rel=1e-5)
    text = "on ~ extended(s + b, uniform(0, 10)); off ~ extended(3*b, uniform(0, 10)); s > 0"
    fit = th.fit(text, [{"on": Y[:50]}, {"off": Y[50:140]}])
    assert dict(fit.estimate) == pytest.approx({"s": 20, "b": 30}, rel=1e-5)
    for method, tolerance in (("observed", 1e-4), ("expected", 1e-4), ("bootstrap", 0.1)):
        assert fit.standard_errors(method)["s"] == pytest.approx(np.sqrt(50 + 90 / 9), rel=tolerance)
    on, off = fit.simulate(reps=100)
    assert [len(on), len(off)] == pytest.approx([5000, 9000], rel=0.05)


def test_a_yield_may_be_zero():
    fit = th.fit("y ~ extended(s, normal(8, 0.3), b, uniform(0, 10))", {"y": Y[np.abs(Y - 8) > 0.4]})
    assert fit.ok
    assert fit.estimate["s"] == 0
    assert "boundary" in [finding.kind for finding in fit.findings]
    assert fit.interval("s").low == 0


def test_bins_are_poisson_counts_and_empty_ones_count(binned, tmp_path):
    assert (BINS["count"] == 0).any()
    text = "count ~ poisson(s*(Phi((hi - m)/0.3) - Phi((lo - m)/0.3)) + b*(hi - lo)/10)"
    regression = th.fit(text, BINS, start=dict(binned.estimate))
    assert binned.n == 80
    assert binned.loglik == pytest.approx(regression.loglik)
    for method in ("observed", "expected", "sandwich"):
        assert dict(binned.standard_errors(method)) == pytest.approx(dict(regression.standard_errors(method)), rel=1e-4)
    assert list(binned.interval("s")) == pytest.approx(list(regression.interval("s")), rel=1e-4)
    assert np.reshape(binned.simulate(reps=200)["count"].to_numpy(), (200, -1)).sum(axis=1).var() == pytest.approx(
        150, rel=0.3
    )
    binned.save(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(binned))):
        assert list(copy.interval("s")) == pytest.approx(list(binned.interval("s")))


def test_a_summary_of_bins_is_about_the_events(binned):
    s, b = binned.estimate["s"], binned.estimate["b"]
    assert binned.interval("survival(lo, 8)", method="wald").estimate == pytest.approx(0.2 * b / (s + b))


def test_bins_may_leave_a_gap_but_not_overlap(binned):
    table = pd.DataFrame(BINS)
    text = f"between(lo, hi) ~ {PEAK}"
    assert "no bin after 8.75" in str(th.fit(text, table.drop(70), weights="count"))
    twice = pd.concat([table.assign(run="a"), table.assign(run="b")])
    with pytest.raises(th.DataError, match="do not overlap"):
        th.fit(text, twice, weights="count")
    assert th.fit_each(text, twice, "run", weights="count")["b"].loglik == pytest.approx(binned.loglik)
    assert th.fit(text.replace("(s,", "(s[run],"), twice, weights="count").loglik == pytest.approx(2 * binned.loglik)


def test_the_plot_is_in_counts_and_names_its_components(fit, binned):
    for each in (fit, binned):
        axes = each.plot().axes[0]
        lines = {line.get_label(): line.get_xydata().T for line in axes.lines}
        width = np.diff(lines["data"][0]).mean()
        assert lines["data"][1].sum() == pytest.approx(len(Y))
        assert np.trapezoid(*lines["s"][::-1]) / width == pytest.approx(each.estimate["s"], rel=1e-3)
        assert_allclose(lines["s"][1] + lines["b"][1], lines["fit"][1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: th.fit("y ~ extended(normal(m, 1))", Y), "number of events before each"),
        (lambda: th.fit(f"y ~ truncated({PEAK}, 0, 10)", Y), "goes outermost"),
        (lambda: th.fit("y ~ extended(n*x, normal(m, 1))", {"y": Y, "x": Y}), "cannot differ"),
        (lambda: th.fit(f"y ~ {PEAK}; x ~ extended(n, normal(c, 1))", {"y": Y, "x": Y}), "only one line"),
        (lambda: th.fit("y ~ extended(n, normal(u[row], 1)); u[row] ~ normal(0, t)", {"y": Y}), "no latents"),
        (lambda: th.compare([f"y ~ {PEAK}", "y ~ normal(m, s)"], Y), "only one describes the number"),
        (lambda: th.compare([f"y ~ {PEAK}", "y ~ extended(n, normal(m, s))"], Y, "cv"), "cannot be held out"),
        (lambda: th.information("y ~ extended(n, normal(0, 1))", {"n": 5}, 10), "Leave out n"),
        (lambda: th.fit(f"y ~ {PEAK}", {"y": Y, "g": Y > 5}).standard_errors("sandwich", cluster="g"), "not clustered"),
    ],
)
def test_what_cannot_be_right_is_refused(call, message):
    with pytest.raises(th.Error, match=message):
        call()
