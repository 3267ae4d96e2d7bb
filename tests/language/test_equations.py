"""Differential equations in the text: each fit equals that of its closed form, and each mistake has its error."""

import pickle

import numpy as np
import pandas as pd
import pytest

import thetahat as th
from thetahat.cli import main
from thetahat.engine.ode import solver

RNG = np.random.default_rng(0)
T = np.tile(np.linspace(0.25, 4, 8), 6)
GROUP = np.repeat(list("abcdef"), 8)
DOSE = np.repeat([2.0, 3, 4] * 2, 8)
MEAN = DOSE * np.exp(-T * np.repeat(RNG.lognormal(-0.5, 0.1, 6), 8))
TABLE = {"t": T, "g": GROUP, "dose": DOSE, "y": RNG.normal(MEAN, 0.1), "n": RNG.poisson(20 * MEAN)}
DECAY = "dA/dt = -k*A; A(0) = c*dose; y ~ normal(A, s)"
CLOSED = "y ~ normal(c*dose*exp(-k*t), s)"


def assert_same(found, wanted):
    assert found.loglik == pytest.approx(wanted.loglik, abs=1e-6)
    for name, value in wanted.estimate.items():
        assert found.estimate[name] == pytest.approx(value, abs=1e-4 * wanted.se[name]), name
        assert found.se[name] == pytest.approx(wanted.se[name], rel=1e-4), name


@pytest.fixture(scope="module")
def fits():
    return th.fit(DECAY, TABLE), th.fit(CLOSED, TABLE)


@pytest.mark.parametrize(
    ("equations", "closed"),
    [
        ("dA/dt = -k[g]*A; A(0) = dose; y ~ normal(A, s)", "y ~ normal(dose*exp(-k[g]*t), s)"),
        ("dA/dt = -k*A; A(0) = c*dose; n ~ poisson(A)", "n ~ poisson(c*dose*exp(-k*t))"),
        ("dA/dt = -k*A; A(1) = c*dose; y ~ normal(A, s)", "y ~ normal(c*dose*exp(-k*(t - 1)), s)"),
        ("dA/dt = -k*A; A(t0) = dose; y ~ normal(A, s)", "y ~ normal(dose*exp(-k*(t - t0)), s)"),
        ("dA/dt = -k*t*A; A(0) = dose; y ~ normal(A, s)", "y ~ normal(dose*exp(-k*t^2/2), s)"),
        ("dy/dt = -k*y; y(0) = c*dose; y ~ normal(y, s)", CLOSED),
        ("h = 60*t; dA/dh = -k*A/60; A(0) = c*dose; y ~ normal(A, s)", CLOSED),
        ("flow = k*A; dA/dt = -flow; dB/dt = flow; A(0) = c*dose - B(0); B(0) = 0; y ~ normal(A, s)", CLOSED),
        (
            "dA/dt = -k*A; A(0) = 1; y ~ normal(dose*A, s); 0.5 ~ normal(A(1), 0.01); late = A(9)",
            "y ~ normal(dose*exp(-k*t), s); 0.5 ~ normal(exp(-k), 0.01); late = exp(-9*k)",
        ),
        (
            "dA/dt = -exp(m + u[g])*A; A(0) = dose; y ~ normal(A, s); u[g] ~ normal(0, tau)",
            "y ~ normal(dose*exp(-exp(m + u[g])*t), s); u[g] ~ normal(0, tau)",
        ),
    ],
)
def test_a_fit_equals_that_of_the_closed_form(equations, closed):
    fit = th.fit(equations, TABLE)
    assert_same(fit, th.fit(closed, TABLE))
    assert not fit.optimum.likelihood.model.notes


def test_a_delay_whose_estimate_lies_on_a_row():
    times = np.arange(0.5, 12.1, 0.5)
    late = np.maximum(times - 2, 0)
    table = {"t": times, "y": np.random.default_rng(3).normal(3 * (np.exp(-0.2 * late) - np.exp(-1.5 * late)), 0.08)}
    equations = "r = where(t > lag, a*A, 0); dA/dt = -r; dC/dt = r - k*C; A(0) = d; C(0) = 0"
    closed = "u = max(t - lag, 0); C = d*a/(a - k)*(exp(-k*u) - exp(-a*u))"
    found, wanted = (th.fit(f"{lines}; y ~ normal(C, s); 0 < k < a", table) for lines in (equations, closed))
    assert [finding.kind for finding in found.findings] == ["nonregular"]
    assert found.estimate["lag"] == pytest.approx(2)
    assert found.loglik == pytest.approx(wanted.loglik, abs=1e-6)


def test_states_that_are_observed_in_different_tables():
    tables = [{"t": T[:8], "y": TABLE["y"][:8]}, {"t": T[10:16], "z": 2 - TABLE["y"][26:32]}]
    equations = "dA/dt = -k*A; dB/dt = k*A; A(0) = c; B(0) = 0; y ~ normal(A, s); z ~ normal(B, s)"
    assert_same(th.fit(equations, tables), th.fit("y ~ normal(c*exp(-k*t), s); z ~ normal(c - c*exp(-k*t), s)", tables))


def test_a_traced_function_in_a_right_side(fits):
    assert_same(th.fit(DECAY.replace("-k*A", "loss(A, k)"), TABLE, functions={"loss": lambda a, k: -k * a}), fits[1])


def test_the_fit_is_the_same_without_a_compiler(fits, monkeypatch):
    monkeypatch.setattr(solver, "can_compile", lambda: False)
    assert_same(th.fit(DECAY, TABLE, seed=1), fits[1])


def test_predictions_at_new_times_and_doses(fits):
    new = {"t": [9.0, -1.0, 0.0], "dose": [1.0, 5.0, 7.0]}
    found, wanted = (fit.predict(new) for fit in fits)
    for name in ("mean", "mean_low", "high"):
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-5)
    np.testing.assert_allclose(fits[0].predict(new, of="A")["estimate"], wanted["mean"], rtol=1e-6)


def test_a_state_at_a_time_in_a_later_expression():
    found = th.fit("dA/dt = -k*A; A(0) = 1; y ~ normal(dose*A, s)", TABLE).interval("A(2)")
    wanted = th.fit("y ~ normal(dose*exp(-k*t), s)", TABLE).interval("exp(-2*k)")
    assert tuple(found) == pytest.approx(tuple(wanted), rel=1e-5)


def test_information_and_design():
    at, candidates = {"k": 0.5, "c": 1, "s": 0.1}, {"t": np.linspace(0, 6, 13), "dose": np.ones(13)}
    found, wanted = (th.information(model, at, data=candidates) for model in (DECAY, CLOSED))
    assert dict(found.se) == pytest.approx(dict(wanted.se), rel=1e-7)
    chosen = th.design(DECAY, candidates, runs=4, at=at).indices
    assert sorted(candidates["t"][list(chosen)]) == [0, 0, 2, 2]  # 0 and 1/k (Box and Lucas 1959)


def test_saving_pickling_and_the_command(fits, tmp_path, capsys):
    fit = fits[0]
    fit.save(tmp_path / "fit.json")
    assert tuple(th.load(tmp_path / "fit.json").interval("k")) == pytest.approx(tuple(fit.interval("k")))
    assert tuple(pickle.loads(pickle.dumps(fit)).interval("k")) == pytest.approx(tuple(fit.interval("k")))
    pd.DataFrame(TABLE).to_csv(tmp_path / "table.csv", index=False)
    assert main(["fit", DECAY, str(tmp_path / "table.csv")]) == 0
    assert f"{fit.estimate['k']:.4f}" in capsys.readouterr().out


def test_a_quotient_of_names_that_begin_with_d_is_still_a_quotient():
    fit = th.fit("r = dy/dose; y ~ normal(r, s)", TABLE)
    assert fit.estimate["dy"] == pytest.approx(np.sum(TABLE["y"] / DOSE) / np.sum(DOSE**-2))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("dA/dt = -k*A", r"A has no initial value. Add A\(0\) = 1"),
        ("A(0) = 1", "an initial value needs dA/dt"),
        ("dA/dt = -k*A; A(0) = 1; a(0) = 1", "no equation for a"),
        ("dA/dt = -k*A; A(0) = 1; A(1) = 2", "two initial values"),
        ("dA/dt = -k*A; A(0, 1) = 1", "has one time"),
        ("dA/dt = -k*A; dA/dt = 1; A(0) = 1", "two equations"),
        ("dA/dt = -k*A; A(0) = 1; A = 2", "cannot be defined too"),
        ("dA/dtime = -k*A; A(0) = 1", "no column time.*What follows /d is a column"),
        ("h = a*t; dA/dh = -A; A(0) = 1", "defined by columns alone"),
        ("dA/dt = -k*A; dB/dA = 1; A(0) = 1; B(0) = 0", "A is a state"),
        ("d2A/dt2 = -k*A; A(0) = 1", "write dx/dt = v"),
        ("d^2*A/dt^2 = -k*A", "cannot be defined"),
        ("dA[g]/dt = -k*A; A(0) = 1", "A state has no levels"),
        ("dA/dt = -B; dB/dt = k*A; A(0) = 1; B(1) = 0", r"start at one time. Write B\(0\)"),
        ("dA/dt = -B; dB/ddose = k*A; A(0) = 1; B(0) = 0", "both follow dt"),
        ("dA/dt = -k*A(t - 1); A(0) = 1", "For a delay"),
        ("dA/dt = -k*A + (t == 2); A(0) = 1", "holds for an instant"),
        ("dA/dt = -k*A; A(0) = t", "changes with t"),
        ("dA/dt = -B; dB/dt = k*A; A(0) = B; B(0) = 0", r"It may hold B\(0\)"),
        ("dA/dt = -B; dB/dt = k*A; A(0) = B(0); B(0) = A(0)", "which depends on it"),
        ("dA/dt = -k*A; A(0) = c; A(0) ~ normal(1, 1)", "give that a prior"),
        ("p = q*A; q = p; dA/dt = -p; A(0) = 1", "defined by itself"),
        ("dA/dt = -k*loop(A); A(0) = 1", "loop needs whole columns"),
    ],
)
def test_a_mistake_is_explained(lines, message):
    with pytest.raises(th.ModelError, match=f"(?s){message}"):
        th.fit(f"{lines}; y ~ normal(A, s)", TABLE, functions={"loop": lambda xs: np.array([float(x) for x in xs])})


def test_definitions_that_multiply_beyond_reason_are_refused_at_once():
    doubling = "; ".join(f"p{k + 1} = p{k} + p{k}" for k in range(40))
    with pytest.raises(th.ModelError, match="more than 100,000 parts"):
        th.fit(f"p0 = k*A; {doubling}; dA/dt = -p40; A(0) = 1; y ~ normal(A, s)", TABLE)


def test_a_solution_that_always_blows_up_is_named():
    with pytest.raises(th.Error, match="may blow up"):
        th.fit("dA/dt = k*A^2; A(0) = 1; k > 1; y ~ normal(A, s)", TABLE)
