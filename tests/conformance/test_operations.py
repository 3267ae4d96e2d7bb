"""Each kind of model against each operation. A cell works, or gives the refusal that its kind declares."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

Z = stats.norm.ppf(0.975)
REPS = 100


def scale_of(kind):
    """The target's standard error, as its profile interval implies it. An edge has no other."""
    return (kind.profile.high - kind.profile.low) / (2 * Z)


def likelihood_ratio(kind):
    return 2 * (kind.fit.loglik - kind.null_fit.loglik)


def test_the_fit_recovers_the_truth(kind):
    fit = kind.fit
    assert fit.method == kind.method
    assert fit.ok
    assert fit.n == len(kind.table)
    assert set(fit.estimate) == set(kind.truth)
    assert abs(fit.estimate[kind.target] - kind.truth[kind.target]) < 4 * scale_of(kind)
    if kind.regular:
        for name, value in kind.truth.items():
            assert abs(fit.estimate[name] - value) < 4 * fit.se[name]


def test_the_profile_falls_by_the_cutoff_at_its_ends(kind):
    fit = kind.fit
    assert kind.profile.low <= fit.estimate[kind.target] < kind.profile.high
    held = kind.fit_to(kind.table, fixed={kind.target: kind.profile.high})
    # With priors it is the posterior density that falls by the cut-off, and these priors are weak.
    tolerance = 0.2 if kind.method == "map" else 1e-3
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(Z**2, rel=tolerance)


@pytest.mark.parametrize("method", ["auto", "wald", "profile", "calibrated", "sandwich", "bootstrap"])
def test_interval(kind, method):
    options = {"calibrated": {"reps": REPS}, "bootstrap": {"reps": 4 * REPS}}.get(method, {})
    with kind.operation(f"{method} interval"):
        interval = kind.fit.interval(kind.target, method=method, **options)
        estimate = kind.fit.estimate[kind.target]
        assert interval.estimate == pytest.approx(estimate)
        grave = [finding.message for finding in interval.findings if finding.grave]
        if not kind.regular and method in ("wald", "sandwich"):
            assert np.isnan(tuple(interval)).all()
            assert "has no standard error" in grave[0]
            return
        assert not grave
        if kind.regular:
            half = Z * kind.fit.se[kind.target]
            tolerance = 1e-6 if method == "wald" else 0.5
            assert [estimate - interval.low, interval.high - estimate] == pytest.approx([half, half], rel=tolerance)
        else:
            assert interval.low == pytest.approx(estimate)
            assert kind.profile.high <= interval.high < estimate + 2.5 * (kind.profile.high - estimate)


@pytest.mark.parametrize("method", ["observed", "expected", "sandwich", "bootstrap", "least_squares"])
def test_standard_errors(kind, method):
    options = {"reps": REPS} if method == "bootstrap" else {}
    with kind.operation(f"{method} errors"):
        errors = kind.fit.standard_errors(method, **options)
        assert set(errors) == set(kind.fit.estimate)
        if kind.regular:
            assert errors[kind.target] == pytest.approx(scale_of(kind), rel=0.35)
        elif method == "bootstrap":
            assert errors[kind.target] == pytest.approx(kind.sampling_sd(kind.fit.estimate[kind.target]), rel=0.35)
        else:
            assert np.isnan(errors[kind.target])


def test_a_constraint(kind):
    with kind.operation("test"):
        result = kind.fit.test(kind.null, reps=REPS // 2)
        assert result.df == 1
        assert result.statistic == pytest.approx(likelihood_ratio(kind), abs=0.2 if kind.method == "map" else 1e-4)
        # At an edge the statistic's limit is χ² with 2 degrees of freedom.
        assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, 1 if kind.regular else 2), abs=0.15)


def test_a_nested_fit(kind):
    with kind.operation("nested test"):
        result = kind.fit.test(kind.null_fit, method="chi2")
        assert result.df == 1
        assert result.statistic == pytest.approx(likelihood_ratio(kind), abs=0.2 if kind.method == "map" else 1e-4)
        assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, 1))


def test_goodness_accepts_the_true_model(kind):
    with kind.operation("goodness"):
        result = kind.fit.goodness(reps=REPS)
        assert 0 < result.statistic < 4  # the 1 % point of Anderson and Darling's A², with nothing estimated, is 3.9
        assert 0.01 < result.pvalue <= 1


def test_predict(kind):
    with kind.operation("predict"):
        bands = kind.fit.predict(pd.DataFrame(kind.new), response=kind.response)
        assert len(bands) == 2
        if not kind.has_mean:
            assert np.isposinf(bands[["mean", "high"]]).all(axis=None)
            assert ((bands.low > 0) & np.isfinite(bands.low)).all()
            return
        if not kind.knows_new_rows:
            assert ((bands.mean_low < bands["mean"]) & (bands["mean"] < bands.mean_high)).all()
            assert bands[["low", "high"]].isna().all(axis=None)
            return
        assert np.isfinite(bands.filter(regex="mean|low|high").to_numpy()).all()
        if "mean" in bands:
            assert ((bands.mean_low <= bands["mean"]) & (bands["mean"] < bands.mean_high)).all()
            assert ((bands.low <= bands.mean_low) & (bands.mean_high <= bands.high)).all()
        else:
            low, share, high = (bands.filter(regex=rf"^{name}\[").to_numpy() for name in ("low", "p", "high"))
            assert share.sum(axis=1) == pytest.approx(1)
            assert ((low < share) & (share < high)).all()


def test_log_predictive(kind):
    with kind.operation("log_predictive"):
        new = pd.DataFrame(kind.new)
        together = kind.fit.log_predictive(new)
        assert np.isfinite(together).all()
        assert kind.fit.log_predictive(new[1:]) == pytest.approx(together[1:])
        if kind.sum_of_rows:
            assert kind.fit.log_predictive(kind.table).sum() == pytest.approx(kind.fit.loglik)


def test_a_fit_to_simulated_data_finds_the_estimate(kind):
    with kind.operation("simulate"):
        new = kind.table if kind.has_mean else None  # new rows are not censored, so some would be infinite
        simulated = pd.DataFrame(kind.fit.simulate(new, seed=1))
        assert simulated.equals(pd.DataFrame(kind.fit.simulate(new, seed=1)))
        assert len(simulated) == pytest.approx(len(kind.table), abs=4 * len(kind.table) ** 0.5 * kind.random_size)
        distance = kind.fit_to(simulated).estimate[kind.target] - kind.fit.estimate[kind.target]
        assert 0 < abs(distance) < 5 * scale_of(kind)


def test_invert_undoes_predict(kind_with_covariate):
    kind = kind_with_covariate
    row = {name: values[0] for name, values in kind.new.items()}
    x = row.pop("x")
    with kind.operation("invert"):
        bands = kind.fit.predict(pd.DataFrame(kind.new), response=kind.response)
        if "mean" in bands:
            row["y"] = bands["mean"][0]
        row.pop("z", None)
        interval = kind.fit.invert("x", row)
        assert interval.estimate == pytest.approx(x, abs=1e-5)
        assert interval.low < x < interval.high


def test_scores(kind):
    with kind.operation("scores"):
        scores = kind.fit.scores()
        assert scores.shape[1] == len(kind.fit.names)
        if kind.sum_of_rows:
            name, step = kind.fit.names[0], 1e-6
            moved = kind.fit_to(kind.table, fixed=free_estimates(kind.fit) | {name: kind.fit.estimate[name] + step})
            slopes = (moved.log_predictive(kind.table) - kind.fit.log_predictive(kind.table)) / step
            assert scores[:, 0] == pytest.approx(slopes, abs=1e-3)
        else:
            column = kind.fit.names.index(kind.target)
            assert scores[:, column].sum() * scale_of(kind) == pytest.approx(0, abs=1e-3)


def free_estimates(fit):
    return {name: fit.estimate[name] for name in fit.names}


def test_a_posterior_under_weak_priors_is_near_the_likelihood(kind):
    with kind.operation("posterior"):
        model = f"{kind.model}\n{kind.priors}"
        posterior = th.posterior(model, kind.container(kind.table), draws=200, **kind.options)
        assert kind.profile.low < posterior.mean[kind.target] < kind.profile.high
        if kind.regular:
            assert posterior.mean[kind.target] == pytest.approx(
                kind.fit.estimate[kind.target], abs=0.6 * scale_of(kind)
            )
            assert posterior.sd[kind.target] == pytest.approx(scale_of(kind), rel=0.4)


def test_compare(kind):
    with kind.operation("compare"):
        models = {"full": kind.model, "null": kind.nested}
        choice = th.compare(models, kind.container(kind.table), "aic", **kind.options)
        assert choice.scores["full"] == pytest.approx(2 * len(kind.fit.names) - 2 * kind.fit.loglik)
        assert choice.scores["null"] - choice.scores["full"] == pytest.approx(likelihood_ratio(kind) - 2, abs=1e-4)


def test_information(kind):
    with kind.operation("information"):
        information = th.information(kind.fit)
        assert information.ok
        assert information.se[kind.target] == pytest.approx(scale_of(kind), rel=0.25)


def test_audit(kind):
    with kind.operation("audit"):
        study = th.audit(kind.fit, reps=30, targets=kind.target, intervals=[])
        errors = (study.estimates(kind.target) - kind.fit.estimate[kind.target]) / scale_of(kind)
        assert len(errors) == 30
        assert 0.5 < np.sqrt(np.mean(errors**2)) < (1.6 if kind.regular else 4)


def test_plot(kind):
    with kind.operation("plot"):
        figure = kind.fit.plot()
        assert figure.axes
        assert all(axes.has_data() for axes in figure.axes)


def test_report(kind, tmp_path):
    with kind.operation("report"):
        kind.fit.report(tmp_path / "fit.html")
        page = html.unescape((tmp_path / "fit.html").read_text(encoding="utf-8"))
        assert all(name in page for name in kind.truth)
        assert "<img" in page or "<svg" in page


def test_print_table_and_dict_agree(kind):
    fit = kind.fit
    first_words = [line.split()[0] for line in repr(fit).splitlines() if line.strip()]
    assert set(kind.truth) <= set(first_words)
    record = json.loads(json.dumps(fit.to_dict(), allow_nan=False))
    assert record["estimate"] == fit.estimate
    table = fit.table()
    assert dict(zip(table["name"], table["estimate"], strict=True)) == fit.estimate
    assert list(table["high"]) == [record["intervals"][name]["high"] for name in table["name"]]
