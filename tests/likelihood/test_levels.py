"""Fits with many fixed levels, against the dense path, statsmodels and closed forms."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import thetahat as th
from thetahat.engine import levels
from thetahat.numerics.bordered import dense

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

POISSON = "k ~ poisson(exp(a[g] + b*x))"


def table(count, each, seed=0):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.arange(count * each) % count)
    x, z = rng.normal(size=(2, len(g)))
    eta = 1.5 + 0.4 * rng.normal(size=count)[g] + 0.3 * x
    k = rng.poisson(np.exp(eta))
    columns = {"g": g, "h": rng.integers(0, 3, len(g)), "other": rng.integers(0, count, len(g)), "x": x, "z": z}
    columns |= {"year": 2000 + x, "k": k, "y": rng.normal(eta, 0.5), "won": rng.binomial(1, special.expit(eta - 1.5))}
    life = np.exp(eta) * rng.weibull(2, len(g))
    columns |= {"t": np.minimum(life, 7), "seen": 1 * (life < 7), "v": rng.normal(3 * np.exp(eta - 1.5), 0.1)}
    # Two levels have no counts, and in the second column one of them is the reference level.
    return pd.DataFrame(columns | {"sparse": k * ~np.isin(g, [3, 7]), "first": k * ~np.isin(g, [0, 7])})


SMALL = table(12, 16)
NEW = pd.DataFrame({"g": [1, 3], "x": [0.5, -0.2]})


@pytest.fixture
def both_ways(monkeypatch):
    """A function of the small table: what it gives on the dense path, and with the levels eliminated."""

    def run(function):
        wanted = function()
        with monkeypatch.context() as patch:
            patch.setattr(levels, "MANY_LEVELS", 5)
            return function(), wanted

    return run


def approx(wanted, rel=1e-5):
    return pytest.approx(wanted, rel=rel, abs=1e-6, nan_ok=True)


MODELS = {
    POISSON: [],
    "k ~ poisson(exp(a[g] + b*year))": [],
    "k ~ poisson(exp(linear(x*factor(g) + factor(h))))": [],
    "k ~ poisson(exp(a[g] + b*x)); a[g] ~ normal(1, 0.5)": [],
    "y ~ normal(a[g] + c[g]*z + b*x, s[g])": [],
    "y ~ normal(a[g] - a[h] + 1.5 + b*x, s)": ["unidentified"],
    "y ~ normal(linear(year*factor(g)), s)": [],
    "v ~ normal(a[g]*exp(b*x), s)": [],
    "y ~ student_t(4, a[g] + b*x, s)": [],
    "censored(t, seen) ~ weibull(shape, exp(a[g] + b*x))": [],
    "y ~ laplace(a[g] + b*x, s)": ["nonregular"],
    "y ~ normal(a[g] + b*x, s); a[g] > 1.4": ["boundary"],
    "sparse ~ poisson(rate[g]*exp(b*x)); rate[g] >= 0": ["boundary"],
    "sparse ~ poisson(exp(a[g] + b*x))": ["separation"],
    "first ~ poisson(exp(linear(x + factor(g))))": ["separation"],
    "k ~ poisson(exp(a + m[g] + b*x))": ["unidentified"],
    "k ~ poisson(exp(a[g] + c[other] + b*x))": ["unidentified"],
    "sparse ~ poisson(exp(a + m[g] + b*x))": ["separation", "unidentified"],
}


@pytest.mark.parametrize(("model", "kinds"), MODELS.items())
def test_elimination_changes_no_result(both_ways, model, kinds):
    fit, wanted = both_ways(lambda: th.fit(model, SMALL))
    assert fit.optimum.likelihood.blocks is not None
    assert wanted.optimum.likelihood.blocks is None
    assert fit.loglik == pytest.approx(wanted.loglik, abs=1e-6)
    assert fit.aic == pytest.approx(wanted.aic, abs=1e-5)
    assert [finding.kind for finding in fit.optimum.findings] == kinds
    assert [(f.kind, f.names) for f in fit.optimum.findings] == [(f.kind, f.names) for f in wanted.optimum.findings]
    assert fit.se == approx(wanted.se, 1e-4)
    determined = [name for name, error in wanted.se.items() if np.isfinite(error)]
    assert [fit.estimate[name] for name in determined] == approx([wanted.estimate[name] for name in determined])
    assert fit.cov == approx(wanted.cov, 1e-4)


def test_a_wide_predictor_is_assembled_as_the_dense_one_is(both_ways):
    powers = " + ".join(f"c{j}*cos({j + 1}*z)" for j in range(15))
    model = f"k ~ poisson(exp({powers} + a[g] + d[h]*x))"
    fit, wanted = both_ways(lambda: th.fit(model, SMALL))
    theta = fit.optimum.theta + np.array([[0.0], [0.1]])
    found = fit.optimum.likelihood.compact_derivatives(theta)[2]
    assert len(found.layout.border) == 18
    assert dense(found) == approx(wanted.optimum.likelihood.value_grad_hess(theta)[2])


@pytest.mark.parametrize(
    "model",
    [POISSON, "won ~ bernoulli(expit(a[g] + b*x))", "y ~ gumbel(a[g] + b*x, s)", "sparse ~ poisson(exp(a[g] + b*x))"],
)
def test_elimination_changes_no_inference(both_ways, model):
    def inference():
        fit = th.fit(model, SMALL)
        found = [fit.interval(target) for target in ("b", "a[1]*a[2]")]
        errors = [fit.standard_errors("sandwich", cluster=cluster) for cluster in (None, "other")]
        numbers = [*found[0], *found[1], *errors[0].values(), *errors[1].values(), fit.test("a[1] = a[2]").statistic]
        return [interval.detail for interval in found], [*numbers, *fit.predict(NEW).to_numpy().ravel()]

    (details, numbers), (wanted_details, wanted) = both_ways(inference)
    assert details == wanted_details == [("" if "sparse" in model else "r*")] * 2
    assert numbers == approx(wanted, 1e-3)


def test_a_poisson_regression_is_that_of_statsmodels():
    data = table(220, 6)
    fit = th.fit("k ~ poisson(exp(linear(x + factor(g))))", data)
    dummies = pd.get_dummies(data["g"], drop_first=True, dtype=float)
    peer = sm.GLM(data["k"], np.column_stack([np.ones(len(data)), data["x"], dummies]), sm.families.Poisson())
    plain, clustered = peer.fit(tol=1e-12), {"groups": data["other"], "use_correction": False}
    assert fit.optimum.likelihood.blocks is not None
    assert fit.loglik == pytest.approx(plain.llf)
    assert list(fit.estimate.values()) == approx(plain.params.to_numpy())
    assert list(fit.se.values()) == approx(plain.bse.to_numpy())
    assert list(fit.pvalues.values()) == approx(plain.pvalues.to_numpy(), 1e-4)
    assert np.array([tuple(each) for each in fit.intervals.values()]) == approx(plain.conf_int().to_numpy())
    robust = peer.fit(plain.params, cov_type="cluster", cov_kwds=clustered)
    assert list(fit.standard_errors("sandwich", cluster="other").values()) == approx(robust.bse.to_numpy())


@pytest.fixture(scope="module")
def beyond_the_limit():
    data = table(10_500, 3)
    return data, th.fit("y ~ normal(a[g] + b*year, s)", data)


def test_more_levels_than_a_dense_matrix_holds_give_the_within_estimator(beyond_the_limit):
    data, fit = beyond_the_limit
    x, y = (data[name] - data.groupby("g")[name].transform("mean") for name in ("x", "y"))
    slope, df = x @ y / (x @ x), len(data) - 10_501
    squares = ((y - slope * x) ** 2).sum()
    variance = squares / len(data)
    own = data[data["g"] == 5]
    assert fit.estimate["b"] == pytest.approx(slope)
    assert fit.estimate["a[5]"] == pytest.approx(own["y"].mean() - slope * own["year"].mean())
    assert fit.se["a[5]"] ** 2 == pytest.approx(variance * (1 / 3 + own["year"].mean() ** 2 / (x @ x)))
    half = stats.t.ppf(0.975, df) * np.sqrt(squares / df / (x @ x))
    assert np.array(fit.interval("b")) - slope == pytest.approx([-half, half], rel=1e-3)


def test_no_operation_makes_a_square_matrix(beyond_the_limit, tmp_path):
    data, fit = beyond_the_limit
    text, record = repr(fit), fit.to_dict(intervals=False)
    assert "and 10,495 more" in text
    assert len(text.splitlines()) < 30
    assert record["cov"] is None
    assert json.loads(json.dumps(record))["se"] == fit.se
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    tracemalloc.start()
    assert loaded.test("b = 0.3").statistic == pytest.approx(((fit.estimate["b"] - 0.3) / fit.se["b"]) ** 2, rel=1e-2)
    assert loaded.predict(data[:3])["mean"].to_numpy() == approx((data["y"] - fit.residuals("response"))[:3].to_numpy())
    refused = [
        lambda: fit.cov,
        fit.scores,
        lambda: fit.means("g"),
        lambda: fit.interval("average(mean(y))"),
        *(lambda method=method: fit.standard_errors(method) for method in ("expected", "bootstrap", "least_squares")),
    ]
    for operation in refused:
        with pytest.raises(th.FitError, match="10,000 parameters"):
            operation()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 50e6


def test_every_level_without_counts_is_found_among_thousands():
    data = table(3000, 2)
    data["k"] = np.where(data["g"] % 10 == 4, 0, data["k"] + 1)
    fit = th.fit(POISSON, data)
    rest = th.fit(POISSON, data[data["k"] > 0])
    (finding,) = fit.findings
    assert finding.kind == "separation"
    assert finding.names == tuple(f"a[{level}]" for level in range(4, 3000, 10))
    assert {fit.estimate[name] for name in finding.names} == {-np.inf}
    assert {name: fit.se[name] for name in rest.se} == approx(rest.se)
    assert not fit.intervals["b"].ok
    assert not fit.intervals["b"].findings[0].names


def test_the_levels_that_their_own_slopes_separate_are_named():
    data = table(120, 8)
    fit = th.fit("won ~ bernoulli(expit(a[g] + b[g]*x))", data)
    changes = data.sort_values("x").groupby("g")["won"].agg(lambda won: np.count_nonzero(np.diff(won)))
    assert fit.optimum.likelihood.blocks is not None
    assert {name for name, error in fit.se.items() if np.isnan(error)} == {
        f"{name}[{level}]" for name in "ab" for level in changes.index[changes < 2]
    }
    assert fit.findings[0].kind == "separation"


def test_the_fitted_levels_do_not_pass_for_a_misfit():
    data = table(3000, 4)
    assert not th.fit("y ~ normal(a[g] + b*x, 0.5)", data).findings
    data["k"] = np.random.default_rng(0).negative_binomial(1, 1 / 30, len(data))
    assert "misfit" in [finding.kind for finding in th.fit(POISSON, data).findings]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ normal(a[g] - a[other], s)", {}),
        ("y ~ normal(a[g] + u[h], s); u[h] ~ normal(0, tau)", {}),
        ("y ~ normal(a[g], s)", {"method": "reml"}),
        ("y ~ normal(a[g], s)", {"prior": "jeffreys"}),
    ],
)
def test_a_model_with_dense_information_keeps_the_limit(beyond_the_limit, model, options):
    data = beyond_the_limit[0]
    with pytest.raises(th.ModelError, match="limit is 10,000"):
        th.fit(model, data.assign(other=np.roll(data["g"], 1)), **options)
