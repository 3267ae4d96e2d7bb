"""Fits of hazards, cure models and competing risks, against other routes to the same likelihood."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.duration.survfunc import CumIncidenceRight

import thetahat as th

RISKS = 'censored(t, why == "wear") ~ exponential(r1); censored(t, why == "shock") ~ exponential(r2)'


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    times = np.array([rng.uniform(1, 8, 200), 3 * rng.weibull(1.5, 200) * np.exp(x / 2), rng.exponential(5, 200)])
    t, cause = times.min(axis=0), times.argmin(axis=0)
    why = np.array(["none", "wear", "shock"])[cause]
    return pd.DataFrame(
        {"t": t, "cause": cause, "why": why, "event": cause > 0, "x": x, "entry": t * rng.random(200) / 2}
    )


def test_a_piecewise_hazard_is_a_poisson_regression_on_episodes(table):
    fit = th.fit("censored(t, event) ~ hazard(exp(linear(x) + d*(t > 1)))", table)
    late = table[table.t > 1]
    events = np.concatenate([table.event & (table.t <= 1), late.event]).astype(float)
    design = np.column_stack([np.ones(len(events)), [*table.x, *late.x], np.arange(len(events)) >= len(table)])
    exposure = np.concatenate([np.minimum(table.t, 1), late.t - 1])
    theirs = sm.GLM(events, design, sm.families.Poisson(), exposure=exposure).fit(tol=1e-12)
    names = ["b[Intercept]", "b[x]", "d"]
    assert_allclose([fit.estimate[name] for name in names], theirs.params, rtol=1e-6)
    assert_allclose([fit.se[name] for name in names], theirs.bse, rtol=1e-5)


def test_a_spline_baseline_gives_nearly_cox_s_estimate(table):
    fit = th.fit("censored(t, event) ~ hazard(exp(linear(spline(log(t), 3) + x)))", table)
    cox = sm.PHReg(table.t, table[["x"]], status=table.event).fit()
    assert fit.estimate["b[x]"] == pytest.approx(cox.params[0], abs=0.15 * cox.bse[0])
    assert fit.se["b[x]"] == pytest.approx(cox.bse[0], rel=0.03)


@pytest.mark.parametrize("unit", [1e-6, 1e7])
@pytest.mark.parametrize(
    "form", ["censored(t, event) ~ truncated({}, entry, inf)", "between(t, hi) ~ {}"], ids=["late entry", "bins"]
)
def test_a_written_hazard_fits_as_its_family_does_in_any_units(table, form, unit):
    data = table.assign(hi=(1.5 * table.t).where(table.event) * unit, t=table.t * unit, entry=table.entry * unit)[:60]
    ours = th.fit(form.format("hazard(exp(linear(log(t) + x)))"), data)
    family = th.fit(form.format("weibull(k, exp(linear(x)))"), data)
    assert ours.loglik == pytest.approx(family.loglik, abs=1e-7)
    assert ours.estimate["b[log(t)]"] + 1 == pytest.approx(family.estimate["k"], rel=1e-5)


def test_a_falling_hazard_stops_at_zero():
    t = np.append(np.random.default_rng(1).uniform(0, 1, 30), [4.0] * 10)
    fit = th.fit("censored(t, event) ~ hazard(a + b*t)", {"t": t, "event": t < 4})
    a = 30 / np.sum(t - t * t / 8)  # the maximum along a + 4b = 0
    assert [fit.estimate["a"], fit.estimate["b"]] == pytest.approx([a, -a / 4], rel=1e-5)
    assert "boundary" in [finding.kind for finding in fit.findings]


def test_the_time_of_a_jump_is_the_best_of_all(table):
    t, event = table.t.to_numpy()[:80], table.event.to_numpy()[:80]
    places = (np.sort(t)[:-1, None] + [-1e-11, 1e-11]).reshape(-1, 1)
    counts = np.array([(event * (t < places)).sum(axis=1), (event * (t > places)).sum(axis=1)])
    exposures = np.array([np.minimum(t, places).sum(axis=1), np.maximum(t - places, 0).sum(axis=1)])
    best = (special.xlogy(counts, counts / exposures) - counts).sum(axis=0).max()
    fit = th.fit("censored(t, event) ~ hazard(exp(a + d*(t > tau)))", table[:80])
    assert fit.loglik == pytest.approx(best, abs=1e-5)


def test_a_cure_model_has_scipy_s_maximum():
    rng = np.random.default_rng(2)
    life = np.where(rng.random(200) < 0.35, np.inf, 2 * rng.weibull(1.5, 200))
    limit = rng.uniform(2, 9, 200)
    t, event = np.minimum(life, limit), life <= limit

    def loss(values):
        law, p = stats.weibull_min(values[0], scale=values[1]), values[2]
        return -np.log(np.where(event, (1 - p) * law.pdf(t), p + (1 - p) * law.sf(t))).sum()

    theirs = optimize.minimize(loss, [1.5, 2, 0.35], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9})
    fit = th.fit("censored(t, event) ~ cured(weibull(k, s), p); share = survival(t, inf)", {"t": t, "event": event})
    assert fit.loglik == pytest.approx(-theirs.fun, abs=1e-7)
    assert [fit.estimate[name] for name in ("k", "s", "share")] == pytest.approx(theirs.x, rel=1e-4)
    drawn = fit.simulate(reps=20, seed=0)
    assert drawn["t"].max() == t.max()
    assert drawn["event"].mean() == pytest.approx(event.mean(), abs=0.03)


def test_a_censored_density_fits_as_its_family_does(table):
    ours = th.fit("censored(t, event) ~ density(t^(k - 1)*exp(-r*t - c*t^2), 0, inf)", table, fixed={"c": 0})
    family = th.fit("censored(t, event) ~ gamma(k, r)", table)
    assert ours.loglik == pytest.approx(family.loglik, abs=1e-7)
    assert ours.se["k"] == pytest.approx(family.se["k"], rel=1e-5)


def test_competing_exponentials_have_their_closed_forms(table):
    definitions = (
        'wear = incidence(t, 2, why == "wear"); shock = incidence(t, inf, why="shock"); rest = mean(min(t, 2))'
    )
    fit = th.fit(f"{RISKS}; {definitions}; closed = r1/(r1 + r2)*(1 - exp(-2*(r1 + r2)))", table)
    r1, r2 = (table.cause.to_numpy()[:, None] == [1, 2]).sum(axis=0) / table.t.sum()
    rest = -np.expm1(-2 * (r1 + r2)) / (r1 + r2)
    true = {"r1": r1, "wear": r1 * rest, "shock": r2 / (r1 + r2), "rest": rest}
    assert {name: fit.estimate[name] for name in true} == pytest.approx(true, rel=1e-7)
    assert tuple(fit.interval("wear", method="profile")) == pytest.approx(
        tuple(fit.interval("closed", method="profile"))
    )
    assert fit.predict({})["mean"][0] == pytest.approx(1 / (r1 + r2))


def test_cumulative_incidence_is_near_the_nonparametric_estimate(table):
    flexible = "hazard(exp(linear(spline(log(t), 2), name=b{0})))"
    fit = th.fit("; ".join(f"censored(t, cause == {k}) ~ {flexible.format(k)}" for k in (1, 2)), table)
    theirs = CumIncidenceRight(table.t, table.cause)
    ours = fit.predict(of="incidence", at=[1, 3])
    at = np.searchsorted(theirs.times, [1, 3]) - 1
    assert ours.event.tolist() == ["cause == 1"] * 2 + ["cause == 2"] * 2
    assert_allclose(ours.estimate, np.array(theirs.cinc)[:, at].ravel(), atol=0.03)
    assert_allclose(ours.se, np.array(theirs.cinc_se)[:, at].ravel(), rtol=0.25)


@pytest.mark.parametrize("events", [('why == "wear"', 'why == "shock"'), ("cause == 1", "cause == 2"), ("e1", "e2")])
def test_simulation_records_the_first_time_and_its_cause(table, events):
    text = "censored(t, {}) ~ exponential(r1); censored(t, {}) ~ exponential(r2)".format(*events)
    fit = th.fit(text, table.assign(e1=table.cause == 1, e2=table.cause == 2))
    for new in (None, table):
        drawn = fit.simulate(new, reps=50, seed=0)
        assert th.fit(text, drawn).estimate == pytest.approx(fit.estimate, rel=0.05)
    assert drawn.t.mean() == pytest.approx(1 / sum(fit.estimate.values()), rel=0.03)


def test_simulated_data_sets_keep_the_causes_exclusive(table):
    fit = th.fit(RISKS, table)
    simulator = fit.optimum.likelihood.simulator()
    rows = simulator.rows(np.tile(fit.optimum.theta, (50, 1)), np.random.default_rng(0))
    wear, shock = simulator.likelihood.observations
    assert wear.response is shock.response
    either = rows.columns[wear.seen.name] + rows.columns[shock.seen.name]
    assert either.max() == 1
    assert either.mean() == pytest.approx(table.event.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("censored(t, event) ~ weibull(k, s); censored(t, event) ~ exponential(r)", th.ModelError, "observed twice"),
        ("censored(t, event) ~ weibull(k, s); censored(t, cause == 1) ~ exponential(r)", th.DataError, "cannot both"),
        ("censored(t, cause == 2) ~ geometric(p); censored(t, cause == 1) ~ exponential(r)", th.ModelError, "tie"),
        (f'{RISKS}; i = incidence(t, 1, why == "none")', th.ModelError, "names no event"),
        ("between(entry, t) ~ hazard(a*t)", th.ModelError, "the time is called entry"),
        ("t ~ hazard(exp(linear(smooth(log(t)))))", th.ModelError, "Write spline"),
        ("x ~ hazard(a)", th.DataError, "hazard needs x >= 0"),
        ("t ~ exponential(r); x ~ normal(m, 1); c = mean(t*x)", th.ModelError, "one response"),
    ],
)
def test_refusals(table, text, error, words):
    with pytest.raises(error, match=words):
        th.fit(text, table)


def test_a_model_that_leaves_out_a_cause_is_not_compared(table):
    with pytest.raises(th.ModelError, match="different responses"):
        th.compare([RISKS, 'censored(t, why == "shock") ~ exponential(r)'], table)


def test_a_program_s_own_names_keep_their_meaning(table):
    rate = table.event.sum() / table.t.sum()
    renamed = table.rename(columns={"event": "cured"}).assign(incidence=1.0, at=1.0)
    fit = th.fit("censored(t, cured) ~ exponential(hazard*incidence*at)", renamed)
    assert fit.estimate["hazard"] == pytest.approx(rate)
    assert fit.predict({"incidence": 1, "at": 2}, of="survival", at=3).estimate[0] == pytest.approx(np.exp(-6 * rate))
    for call, function in (("hazard(r)", lambda r: 2 * r), ("hazard(r, 2)", lambda r, k: k * r)):
        fit = th.fit(f"censored(t, event) ~ exponential({call}); r > 0", table, functions={"hazard": function})
        assert fit.estimate["r"] == pytest.approx(rate / 2)
