"""predict(of=..., at=...), against closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import thetahat as th
from thetahat.cli import main

Z = special.ndtri(0.975)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    centre = np.repeat(np.arange(30), 6)
    life = rng.exponential(2 / rng.gamma(2, 0.5, 30)[centre])
    return pd.DataFrame({"t": np.minimum(life, 4), "event": life < 4, "arm": ["a", "b"] * 90, "centre": centre})


@pytest.fixture(scope="module")
def fit(table):
    return th.fit("censored(t, event) ~ exponential(r[arm])", table)


@pytest.fixture(scope="module")
def frailty(table):
    return th.fit("censored(t, event) ~ hazard(u[centre]*r); u[centre] ~ gamma(v, v)", table)


def test_each_function_has_its_closed_form_and_a_band_in_range(fit, table):
    events, exposure = table[table.arm == "b"][["event", "t"]].sum()
    r, at = events / exposure, np.array([0.001, 0.5, 0.999])
    expected = {
        "survival": (np.exp(-r * at), 1),
        "incidence": (-np.expm1(-r * at), 1),
        "hazard": (np.full(3, r), np.inf),
        "quantile": (-np.log1p(-at) / r, np.inf),
        "mean(min(t, at))": (-np.expm1(-r * at) / r, at),
    }
    for of, (true, highest) in expected.items():
        found = fit.predict({"arm": "b"}, 0.999999, of=of, at=at)
        assert_allclose(found.estimate, true, rtol=1e-7)
        assert ((found.low > 0) & (found.low < true) & (true < found.high) & (found.high < highest)).all()
    hazard = fit.predict({"arm": "b"}, of="hazard", at=1).iloc[0]
    assert [hazard.se, hazard.low, hazard.high] == pytest.approx(
        [r / events**0.5, *(r * np.exp([-Z, Z] / np.sqrt([events] * 2)))]
    )


def test_the_frame_is_long_and_keeps_empty_rows(fit):
    found = fit.predict({"arm": ["a", None, "b"]}, of="survival", at=[0, np.inf])
    assert list(found) == ["arm", "at", "estimate", "se", "low", "high"]
    assert found.arm.fillna("").tolist() == ["a", "a", "", "", "b", "b"]
    assert_allclose(found[["estimate", "low", "high"]].T, [[1, 0, np.nan, np.nan, 1, 0]] * 3)


def test_an_average_over_the_fitted_rows_at_each_time(fit):
    found = fit.predict(level=0.999999, of="average(survival(t, at))", at=[1, 30])
    assert_allclose(found.estimate, np.exp(-np.outer([1, 30], list(fit.estimate.values()))).mean(axis=1))
    assert (found.low > 0).all()


def test_a_new_group_has_the_population_s_curves(frailty):
    """A gamma frailty makes an exponential into a Lomax."""
    closed = {
        "survival": "(1 + r*at/v)^-v",
        "hazard": "r/(1 + r*at/v)",
        "quantile": "v/r*((1 - at)^(-1/v) - 1)",
        "log(survival(t, at))": "-v*log(1 + r*at/v)",
    }
    for of, formula in closed.items():
        ours, true = (frailty.predict({}, of=text, at=[0.3, 0.8]) for text in (of, formula))
        assert_allclose(ours[["estimate", "se"]], true[["estimate", "se"]], rtol=1e-4)


def test_a_fitted_group_has_its_own_curve_and_the_doubt_about_its_frailty(frailty, table):
    r, v = frailty.estimate["r"], frailty.estimate["v"]
    events, exposure = table[table.centre == 3][["event", "t"]].sum()
    once, twice = ((1 + k * r * 2 / (v + r * exposure)) ** -(v + events) for k in (1, 2))
    found = frailty.predict({"centre": 3}, of="survival", at=2).iloc[0]
    assert found.estimate == pytest.approx(once, rel=1e-5)
    assert 1 < found.se / np.sqrt(twice - once**2) < 1.1


def test_a_posterior_gives_its_mean_and_central_interval(table):
    posterior = th.posterior("censored(t, event) ~ exponential(r); r ~ gamma(1, 1)", table)
    shape, rate = 1 + table.event.sum(), 1 + table.t.sum()
    found = posterior.predict(of="survival", at=2).iloc[0]
    ends = np.exp(-2 * special.gammaincinv(shape, [0.975, 0.025]) / rate)
    assert [found.estimate, found.low, found.high] == pytest.approx([(1 + 2 / rate) ** -shape, *ends], rel=0.02)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"of": "survival"}, "needs the values of at"),
        ({"at": 1}, "is missing"),
        ({"of": "mean(t)", "at": 1}, "does not depend on at"),
        ({"of": "quantile", "at": 50}, "between 0 and 1"),
        ({"of": "survival", "at": ["soon"]}, "a list of numbers"),
        ({"of": "survival(t, 1)", "response": "t"}, "names its own"),
    ],
)
def test_refusals(fit, options, words):
    with pytest.raises(th.ModelError, match=words):
        fit.predict({"arm": "a"}, **options)


def test_the_command(fit, tmp_path, capsys):
    fit.save(tmp_path / "fit.json")
    (tmp_path / "new.csv").write_text("arm\na\nb\n")
    paths = [str(tmp_path / name) for name in ("fit.json", "new.csv")]
    assert main(["predict", *paths, "--of", "survival", "--at", "1,2", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["at"] == [1, 2, 1, 2]
    assert_allclose(found["estimate"], np.exp(-np.outer(list(fit.estimate.values()), [1, 2])).ravel())
