"""fit_each against closed forms, scipy and one fit per group."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import thetahat as th

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")


def test_thousands_of_unequal_groups_match_the_closed_form():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(2000), rng.integers(4, 150, 2000))
    data = pd.DataFrame({"g": group, "y": rng.normal(group, 1 + group % 7)}).sample(frac=1, random_state=0)
    fits = th.fit_each("y ~ normal(mu, sd)", data, by="g")
    mean, sd, n = (getattr(data.groupby("g").y, name)(*args) for name, *args in [["mean"], ["std", 0], ["size"]])
    assert list(fits) == [str(g) for g in range(2000)]
    assert [fit.estimate["mu"] for fit in fits.values()] == pytest.approx(mean.tolist(), abs=1e-5)
    assert [fit.se["sd"] for fit in fits.values()] == pytest.approx((sd / np.sqrt(2 * n)).tolist(), rel=1e-5)
    assert fits[7].n == n[7]


def test_a_flat_well_gets_a_finding_and_the_others_their_ec50():
    def curve(conc, low, top, ec50, hill):
        return low + (top - low) / (1 + (ec50 / conc) ** hill)

    rng, conc = np.random.default_rng(1), np.geomspace(0.01, 100, 16)
    truths = [(0.1, 2 if well % 4 else 0.1, rng.uniform(0.3, 5), 1.2) for well in range(12)]
    y = np.array([curve(conc, *truth) for truth in truths]) + rng.normal(0, 0.05, (12, 16))
    data = {"well": np.repeat(np.arange(12), 16), "conc": np.tile(conc, 12), "y": y.ravel()}
    with pytest.warns(th.FitWarning, match="3 of 12 groups"):
        fits = th.fit_each("y ~ normal(low + (top - low)/(1 + (ec50/conc)^hill), sd); ec50 > 0", data, by="well")
    for well, truth in enumerate(truths):
        if well % 4:
            expected = optimize.curve_fit(curve, conc, y[well], truth)[0][2]
            assert fits[well].estimate["ec50"] == pytest.approx(expected, rel=1e-4)
        else:
            assert not fits[well].ok
            assert np.isnan(fits[well].se["ec50"])


def test_each_group_finds_its_own_maximum():
    rng, x = np.random.default_rng(2), np.linspace(0, 100, 120)
    centres = rng.uniform(10, 90, 10)
    y = 3 * np.exp(-((x - centres[:, None]) ** 2) / 8) + rng.normal(0, 0.2, (10, 120))
    data = {"g": np.repeat(np.arange(10), 120), "x": np.tile(x, 10), "y": y.ravel()}
    fits = th.fit_each("y ~ normal(c + h*exp(-(x - m)^2/(2*w^2)), sd)", data, by="g")
    assert [fit.estimate["m"] for fit in fits.values()] == pytest.approx(centres, abs=0.4)


def test_bad_groups_stop_no_other():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.repeat(list("abcdefghijkl"), 20), "y": rng.gamma(3, size=240), "w": 2})
    data.loc[3, "y"], data.loc[data.g == "b", "y"], data.loc[data.g == "c", "y"] = -1, np.nan, 2.5
    data.loc[[100, 239], ["y", "g"]] = [np.nan, "f"], [1.0, None]
    fits = th.fit_each("y ~ gamma(shape, rate)", data, by="g", weights="w")
    table = fits.table().set_index("g")
    assert table.ok.tolist() == [False] * 3 + [True] * 9
    assert "row 4" in fits["a"].findings[0].message
    assert np.isnan(table["shape"][["a", "b"]]).all()
    assert (fits.unlabelled, fits["f"].dropped, fits["f"].n) == (1, 1, 38)
    alone = th.fit("y ~ gamma(shape, rate)", data[data.g == "f"], weights="w")
    assert fits["f"].se == pytest.approx(alone.se)
    assert tuple(fits["f"].interval("shape", method="profile")) == pytest.approx(
        tuple(alone.interval("shape", method="profile"))
    )
    assert "2 bad_data" in str(fits)
    assert json.loads(json.dumps(fits.to_dict(), allow_nan=False))["fits"]["a"]["ok"] is False
    assert len(fits.plot().axes) == 2


def test_a_group_that_lacks_a_level_has_no_parameter_for_it():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"plate": np.repeat([1, 2], 40), "run": np.tile(np.repeat([1, 2, 3, 4], 10), 2)})
    data = data.assign(site=list("ns") * 35 + ["n"] * 10, y=rng.normal(size=80))
    fits = th.fit_each("y ~ normal(m[site], sd)", data, by=["plate", "run"])
    assert fits.ok
    assert fits[2, 4].names == ("m[n]", "sd")
    assert fits["1/3"].estimate["m[s]"] == pytest.approx(data.y[21:30:2].mean())


def test_a_fault_of_every_group_is_an_error():
    with pytest.raises(th.DataError, match="gamma needs y > 0"):
        th.fit_each("y ~ gamma(shape, rate)", {"g": [1, 1, 2, 2], "y": [1, -1, 0, 2]}, by="g")
    with pytest.raises(th.DataError, match="Did you mean group"):
        th.fit_each("y ~ gamma(shape, rate)", {"group": [1, 1], "y": [1, 2]}, by="grop")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("y ~ normal(c + h*exp(-k*x), s*err); half = log(2)/k; known = 2*c", {"fixed": {"c": 1.0}}),
        ("y ~ normal(m[side] + b*x, variance=v); gap = m[0] - m[1]", {"weights": "w"}),
        ("y ~ gamma(shape=k, mean=exp(a + b*(x + 1e6))); k ~ gamma(20, 1)", {}),
        ("side ~ categorical(p)", {}),
    ],
)
def test_the_table_of_a_batch_is_that_of_separate_fits(model, options):
    rng = np.random.default_rng(4)
    g = np.repeat(np.arange(60), rng.integers(20, 45, 60))
    x, err = rng.uniform(0, 5, len(g)), rng.uniform(0.5, 2, len(g))
    y = 1 + (2 + g / 30) * np.exp(-x) + rng.normal(0, 0.05 * err)
    data = pd.DataFrame({"g": g, "x": x, "err": err, "y": y, "side": rng.integers(2, size=len(g))})
    data["w"], data.loc[::17, "x"] = rng.integers(1, 4, len(g)), np.nan
    fits = th.fit_each(model, data, by="g", **options)
    table = fits.table().set_index("g")
    for label in (0, 17, 31, 59):
        row, alone = table.loc[str(label)], th.fit(model, data[data.g == label], **options)
        assert (row["n"], fits[label].dropped) == (alone.n, alone.dropped)
        assert row["loglik"] == pytest.approx(alone.loglik, abs=1e-5)
        assert {name: row[name] for name in alone.estimate} == pytest.approx(alone.estimate, rel=1e-5)
        assert {name: row[f"{name}_se"] for name in alone.se} == pytest.approx(alone.se, rel=1e-4)
    assert pickle.loads(pickle.dumps(fits))[5].estimate == pytest.approx(fits[5].estimate)


def test_each_broken_stick_gets_its_best_break():
    rng, x = np.random.default_rng(4), np.linspace(0, 10, 25)
    y = np.maximum(x - rng.uniform(3, 7, (12, 1)), 0) + rng.normal(0, 0.5, (12, 25))
    data = {"g": np.repeat(np.arange(12), 25), "x": np.tile(x, 12), "y": y.ravel()}
    fits = th.fit_each("y ~ normal(a + b*max(x - c, 0), sd)", data, by="g")
    hinges = np.maximum(x - np.linspace(0, 9.5, 2000)[:, None], 0)
    best = np.sqrt(y.var(axis=1) * (1 - np.corrcoef(y, hinges)[:12, 12:].max(axis=1) ** 2))
    assert (np.array(fits.table()["sd"]) < best + 1e-8).all()


def test_a_group_in_small_units_that_ends_on_its_lesser_peak_is_searched():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 10, 60)
    y = np.exp(-((x - 3) ** 2)) + rng.normal(0, 0.02, (20, 60))
    y[7] = 1e-3 * (y[7] + 1.2 * np.exp(-((x - 8) ** 2)))
    table = {"g": np.arange(20).repeat(60), "x": np.tile(x, 20), "y": y.ravel()}
    fits = th.fit_each("y ~ normal(a*exp(-(x - c)^2), s)", table, by="g")
    assert [fits[g].estimate["c"] for g in (6, 7)] == pytest.approx([3, 8], abs=0.05)
