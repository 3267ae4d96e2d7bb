"""Latent series against dense algebra, statsmodels' Kalman filter and published values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.statespace.structural import UnobservedComponents

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

NILE = Path(__file__).parents[3] / "examples" / "data" / "nile.csv"
LEVEL = "order t; level[t] ~ normal(lag(level), step); y ~ normal(level[t], noise)"
STRUCTURAL = """order t
level[t] ~ normal(lag(level) + lag(slope), step)
slope[t] ~ normal(lag(slope), turn)
season[t] ~ normal(-lag(season) - lag(season, 2), drift)
y ~ normal(level[t] + season[t], noise)"""
SPREADS = {"noise": 0.7, "step": 0.5, "turn": 0.1, "drift": 0.2}


def walk(size=40, seed=0):
    rng = np.random.default_rng(seed)
    t = np.arange(size)
    return pd.DataFrame({"t": t, "y": np.cumsum(rng.normal(0.2, 0.6, size)) + rng.normal(t % 3, 0.5)})


TABLE = walk()
WITH_GAPS = TABLE.assign(y=TABLE.y.where(~TABLE.t.isin([9, 10, 25])))
SEEN = WITH_GAPS.y.notna().to_numpy()


def test_the_nile_has_the_variances_of_durbin_and_koopman():
    fit = th.fit("order year; level[year] ~ normal(lag(level), step); flow ~ normal(level[year], sigma)", NILE)
    assert fit.method == "ml (exact)"
    assert (fit.estimate["sigma"] ** 2, fit.estimate["step"] ** 2) == pytest.approx((15099, 1469.1), rel=1e-4)


def test_a_structural_model_with_gaps_agrees_with_the_kalman_filter():
    fit = th.fit(STRUCTURAL, WITH_GAPS.sample(frac=1, random_state=0).sort_values("t", ascending=False), fixed=SPREADS)
    peer = UnobservedComponents(WITH_GAPS.y.to_numpy(), "local linear trend", seasonal=3, use_exact_diffuse=True)
    peer = peer.smooth(np.square(list(SPREADS.values())))
    assert fit.loglik == pytest.approx(peer.llf + 4 * np.log(2 * np.pi) / 2)  # it gives each flat value that constant
    for at, name in enumerate(["level", "slope", "season"]):
        for t in (4, 9, 39):
            smoothed = peer.smoothed_state[at, t], peer.smoothed_state_cov[at, at, t] ** 0.5
            assert fit.latent[f"{name}[{t}]"] == pytest.approx(smoothed, abs=1e-6)

    residuals = fit.residuals()[::-1]
    assert np.isnan(residuals[:4]).all()
    assert residuals[4:] == pytest.approx(peer.standardized_forecasts_error[0][SEEN][4:], abs=1e-6)
    bands, forecast = fit.predict(pd.DataFrame({"t": [45, 40]})), peer.get_forecast(6)
    assert list(bands["mean"]) == pytest.approx(forecast.predicted_mean[[5, 0]])
    assert list(bands.noise_variance + bands.parameter_variance) == pytest.approx(forecast.var_pred_mean[[5, 0]])
    paths = fit.simulate({"t": [40, 45]}, reps=3000)["y"].to_numpy().reshape(3000, 2)
    assert paths.mean(axis=0) == pytest.approx(forecast.predicted_mean[[0, 5]], abs=0.15)
    assert paths.var(axis=0) == pytest.approx(forecast.var_pred_mean[[0, 5]], rel=0.1)


def test_several_arma_series_beside_a_group_effect_have_the_dense_likelihood():
    table = pd.concat([WITH_GAPS.assign(id="a"), walk(25, 1).assign(id="b")], ignore_index=True)
    model = "order t by id; u[row] ~ arma(m, sd, ar=(p1, p2), ma=(q1, q2)); v[id] ~ normal(0, tau)\n"
    model += "y ~ normal(u[row] + v[id], 0.4)"
    fit = th.fit(model, table, fixed={"p1": 0.5, "p2": 0.3, "q1": 0.4, "q2": -0.2, "tau": 1.0})
    unit = linalg.toeplitz(arma_acovf([1, -0.5, -0.3], [1, 0.4, -0.2], 40))
    seen = table.y.notna().to_numpy()

    def covariance(sd):
        return linalg.block_diag(sd**2 * unit + 1, sd**2 * unit[:25, :25] + 1) + 0.16 * np.eye(65)

    def loss(point):
        return -stats.multivariate_normal(cov=covariance(point[1])[np.ix_(seen, seen)]).logpdf(table.y[seen] - point[0])

    best = optimize.minimize(loss, [0.0, 1.0])
    assert fit.loglik == pytest.approx(-best.fun)
    assert (fit.estimate["m"], fit.estimate["sd"]) == pytest.approx(best.x, abs=1e-4)
    assert len(fit.scores()) == 2
    drawn = fit.simulate(reps=3000)["y"].to_numpy().reshape(3000, 65)
    assert np.isnan(drawn[:, ~seen]).all()
    assert np.cov(drawn[:, 38:44].T) == pytest.approx(covariance(best.x[1])[38:44, 38:44], abs=0.7)


def test_a_fitted_step_may_be_asked_for_at_other_covariates_and_a_joined_index_may_skip_steps():
    table = pd.concat([TABLE.assign(id="a"), walk(25, 1).assign(id="b")]).assign(x=0.0)
    model = "order t by id; u[id, t] ~ arma(b*x, 1, ar=(0.9)); y ~ normal(u[id, t], noise)"
    fit = th.fit(model, table, fixed={"b": 2.0, "noise": 1.0})
    means = fit.predict({"id": "b", "t": [24, 27], "x": [1.0, 0.0]})["mean"]
    last = fit.latent["u[b,24]"].estimate
    assert list(means) == pytest.approx([last + 2, 0.9**3 * last])


def test_a_level_that_series_share_and_a_first_value():
    table = pd.concat([TABLE.assign(id="a"), walk(40, 1).assign(id="b")], ignore_index=True)
    model = "order t by id; level[t] ~ normal(lag(level, first=start), step); y ~ normal(level[t], noise)"
    fit = th.fit(model, table, fixed={"start": 1.0, "step": 0.5, "noise": 2.0})
    t = table.t.to_numpy()
    covariance = 0.25 * (1 + np.minimum(t, t[:, None])) + 4 * np.eye(80)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(np.ones(80), covariance).logpdf(table.y))


@pytest.mark.parametrize(("vanished", "kept"), [("step", "noise"), ("noise", "step")])
def test_either_spread_may_vanish(vanished, kept):
    shocks = np.random.default_rng(3).standard_normal(61)
    y = np.diff(shocks) if vanished == "step" else np.cumsum(shocks[1:] + shocks[:-1])
    fit = th.fit(LEVEL, {"t": np.arange(60), "y": y})
    assert [(finding.kind, finding.names) for finding in fit.findings] == [("boundary", (vanished,))]
    spread = y.std(ddof=1) if vanished == "step" else np.sqrt(np.mean(np.diff(y) ** 2))
    assert fit.estimate[kept] == pytest.approx(spread, rel=1e-5)


def test_a_population_that_grows_to_its_capacity_needs_no_start():
    rng = np.random.default_rng(0)
    size = [20.0]
    for _ in range(59):
        size.append(size[-1] * np.exp(0.4 * (1 - size[-1] / 500) + rng.normal(0, 0.1)))
    model = "order t; n[t] ~ lognormal(log(lag(n)) + r*(1 - lag(n)/k), sd); y ~ poisson(n[t])"
    fit = th.fit(model, {"t": np.arange(60), "y": rng.poisson(size)})
    assert fit.ok
    assert fit.estimate == pytest.approx({"r": 0.4, "k": 500, "sd": 0.1}, rel=0.25)
    assert fit.latent["n[30]"].estimate == pytest.approx(size[30], rel=0.15)
    assert fit.simulate(reps=20).filter(t=59)["y"].mean() == pytest.approx(fit.estimate["k"], rel=0.15)


def test_a_posterior_has_the_smoothed_states_and_forecasts():
    post = th.posterior(
        f"{LEVEL}; noise ~ lognormal(0, 0.001)", WITH_GAPS, fixed={"step": 0.5}, method="laplace", draws=2000
    )
    fit = th.fit(LEVEL, WITH_GAPS, fixed={"step": 0.5, "noise": 1.0})
    assert (post.mean["level[9]"], post.sd["level[9]"]) == pytest.approx(fit.latent["level[9]"], abs=0.05)
    drawn, exact = (each.predict(pd.DataFrame({"t": [44, 40]})) for each in (post, fit))
    assert list(drawn["mean"]) == pytest.approx(list(exact["mean"]), abs=0.1)
    assert list(drawn.parameter_variance) == pytest.approx(list(exact.parameter_variance), rel=0.15)
    with pytest.raises(th.FitError, match="flat law"):
        assert post.log_evidence


def test_a_series_of_zeros_does_not_determine_a_flat_first_value():
    table = {"id": np.repeat([1, 2], 6), "t": np.tile(np.arange(6), 2), "y": [0, 0, 0, 0, 0, 0, 3, 1, 7, 9, 20, 14]}
    fit = th.fit("order t by id; level[row] ~ normal(lag(level), step); y ~ poisson(exp(level[row]))", table)
    (finding,) = (finding for finding in fit.findings if finding.grave)
    assert finding.kind == "too_few_data"
    assert "same end of its range" in finding.message


def test_an_intercept_beside_a_flat_first_value_is_unidentified():
    model = "order t; level[t] ~ normal(lag(level), step); y ~ poisson(exp(m + level[t]))"
    fit = th.fit(model, TABLE[:20].assign(y=np.round(np.exp(TABLE.y[:20] / 2))))
    assert ("unidentified", ("m",)) in [(finding.kind, finding.names) for finding in fit.findings]


def test_flat_first_values_make_likelihoods_incomparable():
    with pytest.raises(th.FitError, match="1 and 0 first values with a flat law"):
        th.compare([LEVEL, "order t; y ~ normal(m, s)"], TABLE)


def test_a_new_series_with_a_flat_first_value_is_refused():
    table = pd.concat([TABLE.assign(id="a"), TABLE.assign(id="b")])
    fit = th.fit(
        LEVEL.replace("[t]", "[row]").replace("order t", "order t by id"), table, fixed={"step": 1, "noise": 1}
    )
    with pytest.raises(th.FitError, match="new series has a flat first value"):
        fit.predict({"t": [0], "id": ["c"]})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("u[row] ~ arma(0, sd, ar=(p)); y ~ normal(u[row], s)", "needs the order"),
        ("level[t] ~ normal(lag(level), step); y ~ normal(level[t], s)", "needs the order"),
        ("order t; level[t] ~ normal(level[t], step); y ~ normal(level[t], s)", "depends on level itself"),
        ("order t; level[half] ~ normal(lag(level), step); y ~ normal(level[half], s)", "one step for each row"),
        ("order t; a[t] ~ normal(lag(a), s); b[t] ~ normal(lag(b), s); y ~ normal(a[t] + b[t], 1)", "first=0"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit(model, TABLE.assign(half=TABLE.t // 2))
