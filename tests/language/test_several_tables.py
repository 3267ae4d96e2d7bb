"""Several tables, against the same model written for one table with a column that says where each row is from."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import thetahat as th
from thetahat.cli import main

RNG = np.random.default_rng(0)
X1, X2 = np.linspace(0.1, 3, 22), np.linspace(0.2, 6, 14)
FIRST = pd.DataFrame({"x": X1, "y": RNG.normal(5 * X1 / (0.5 + X1), 0.2)})
SECOND = pd.DataFrame({"x": X2, "z": RNG.normal(3 * X2 / (0.5 + X2), 0.2)})
TABLES = [FIRST, SECOND]
MODEL = "y ~ normal(V1*x/(K + x), s); z ~ normal(V2*x/(K + x), s); K > 0"
JOINED = pd.concat([FIRST.assign(first=1), SECOND.rename(columns={"z": "y"}).assign(first=0)])
AS_ONE = "y ~ normal(where(first, V1, V2)*x/(K + x), s); K > 0"


@pytest.fixture(scope="module")
def fit():
    return th.fit(MODEL, TABLES)


@pytest.fixture(scope="module")
def as_one():
    return th.fit(AS_ONE, JOINED)


def test_estimates_errors_and_intervals(fit, as_one):
    assert (fit.n, fit.dropped, fit.findings) == (36, 0, ())
    assert fit.loglik == pytest.approx(as_one.loglik)
    assert fit.estimate == pytest.approx(as_one.estimate, rel=1e-6)
    for method in ("observed", "expected", "sandwich"):
        assert fit.standard_errors(method) == pytest.approx(as_one.standard_errors(method), rel=1e-5)
    assert fit.standard_errors("bootstrap", reps=50) == pytest.approx(
        as_one.standard_errors("bootstrap", reps=50), 1e-3
    )
    assert tuple(fit.interval("K")) == pytest.approx(tuple(as_one.interval("K")), rel=2e-3)
    assert fit.test("V1 = 5").pvalue == pytest.approx(as_one.test("V1 = 5").pvalue, abs=0.03)
    assert fit.goodness(reps=50).pvalue > 0.01


def test_predictions_and_residuals_are_those_of_the_own_table(fit, as_one):
    theirs = as_one.predict()[22:]
    assert fit.predict(response="z").to_numpy() == pytest.approx(theirs.to_numpy(), rel=0.02)
    assert fit.predict({"x": X2[:2]}, response="z")["mean"].tolist() == pytest.approx(theirs["mean"][:2].tolist())
    assert fit.residuals(response="z") == pytest.approx(as_one.residuals()[22:], abs=1e-5)
    assert fit.log_predictive(TABLES) == pytest.approx(as_one.log_predictive(JOINED))
    assert fit.log_predictive(SECOND) == pytest.approx(as_one.log_predictive(JOINED)[22:])


def test_a_simulation_gives_tables_like_the_given_ones(fit):
    drawn = fit.simulate(seed=1)
    assert [(sorted(table), len(table)) for table in drawn] == [(["x", "y"], 22), (["x", "z"], 14)]
    assert drawn[1]["x"].tolist() == X2.tolist()
    assert th.fit(MODEL, drawn).estimate["V2"] == pytest.approx(fit.estimate["V2"], abs=4 * fit.se["V2"])
    assert sorted(fit.simulate({"x": [1.0, 2.0]})) == ["x", "y", "z"]


def test_a_saved_fit_keeps_its_tables_apart(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert tuple(loaded.interval("K")) == pytest.approx(tuple(fit.interval("K")))
    assert loaded.residuals(response="z") == pytest.approx(fit.residuals(response="z"))


def test_information_audits_and_design(fit, as_one):
    expected = th.information(as_one).se
    assert th.information(fit).se == pytest.approx(expected, rel=1e-5)
    assert th.information(MODEL, fit.estimate, data=TABLES).se == pytest.approx(expected, rel=1e-5)
    study = th.audit(fit, reps=60, targets="V2", intervals=[])
    assert np.std(study.estimates("V2")) == pytest.approx(expected["V2"], rel=0.3)
    plan = th.design(fit, [FIRST[::5], SECOND[::4]], runs=3)
    assert plan.indices == th.design(as_one, pd.concat([JOINED[:22:5], JOINED[22::4]]), runs=3).indices


def test_posterior_and_comparison(fit, as_one):
    priors = "; V1 ~ normal(0, 30); V2 ~ normal(0, 30); K ~ lognormal(0, 3); s ~ half_normal(3)"
    posterior = th.posterior(MODEL + priors, TABLES, draws=1000)
    assert posterior.log_evidence == pytest.approx(th.posterior(AS_ONE + priors, JOINED).log_evidence, abs=0.1)
    assert len(posterior.predict(response="z")) == 14
    for criterion in ("bic", "cv"):
        ours = th.compare({"m": MODEL, "same": MODEL.replace("V2", "V1")}, TABLES, criterion)
        theirs = th.compare({"m": AS_ONE, "same": AS_ONE.replace("V2", "V1")}, JOINED, criterion)
        assert ours.scores == pytest.approx(theirs.scores, rel=1e-4)


def test_each_group_has_rows_in_both_tables():
    tables = [table.assign(g=np.arange(len(table)) % 2) for table in TABLES]
    fits = th.fit_each(MODEL, tables, by="g")
    assert fits["1"].estimate == pytest.approx(th.fit(MODEL, [FIRST[1::2], SECOND[1::2]]).estimate, rel=1e-5)


def test_other_families_censoring_weights_and_empty_cells():
    rng = np.random.default_rng(1)
    life = rng.exponential(2, 30)
    lifetimes = {"t": np.minimum(life, 3), "failed": life < 3}
    counts = {"k": [0, 1, 2, 3, 4], "hours": [2, 2, None, 2, 2], "times": [9, 8, 5, 2, 1]}
    fit = th.fit("censored(t, failed) ~ exponential(r); k ~ poisson(r*hours)", [lifetimes, counts], weights="times")
    events, exposure = np.sum(life < 3) + 18, lifetimes["t"].sum() + 40
    assert (fit.n, fit.dropped) == (50, 1)
    assert fit.estimate["r"] == pytest.approx(events / exposure)
    assert fit.se["r"] == pytest.approx(np.sqrt(events) / exposure)
    assert fit.standard_errors("expected")["r"] == pytest.approx(fit.se["r"], rel=0.15)
    assert tuple(fit.interval("r", method="calibrated", reps=400)) == pytest.approx(
        tuple(fit.interval("r", method="profile")), rel=0.1
    )


def test_a_covariate_is_checked_only_where_its_line_reads_it():
    rng = np.random.default_rng(2)
    tables = [{"x": X1, "k": rng.poisson(4 * X1)}, {"x": -X2, "y": rng.normal(-4 * X2, 1), "err": np.ones(14)}]
    fit = th.fit("k ~ poisson(a*x); y ~ normal(a*x, err)", tables)

    def loss(a):
        return -stats.poisson.logpmf(tables[0]["k"], a * X1).sum() - stats.norm.logpdf(tables[1]["y"], -a * X2).sum()

    assert fit.loglik == pytest.approx(-optimize.minimize_scalar(loss, bounds=(1, 9)).fun)


def test_chi_square_adds_the_tables():
    fit = th.fit(MODEL.replace(", s)", ", 0.2)"), TABLES)
    alone = th.fit(AS_ONE.replace(", s)", ", 0.2)"), JOINED).chi_square
    assert (fit.chi_square.statistic, fit.chi_square.df) == pytest.approx((alone.statistic, 33))


def test_a_latent_and_labels_in_one_table_only():
    rng = np.random.default_rng(3)
    g = np.repeat(list("abcdef"), 4)
    grouped = {"g": g, "y": np.repeat(rng.normal(0, 2, 6), 4) + rng.normal(size=24)}
    lines = ["y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", "c ~ categorical(p)"]
    tables = [grouped, {"c": list("xxyxzyx")}]
    fit = th.fit("; ".join(lines), tables)
    apart = [th.fit(line, table) for line, table in zip(lines, tables, strict=True)]
    assert fit.estimate == pytest.approx(apart[0].estimate | apart[1].estimate, rel=1e-4)


def test_tables_with_the_same_response_are_all_read():
    assert th.fit("y ~ normal(m, s)", [FIRST[:5], FIRST[5:]]).estimate["m"] == pytest.approx(FIRST["y"].mean())


def test_an_outlier_is_placed_in_its_table():
    spoilt = SECOND.assign(z=SECOND["z"] + 4 * (np.arange(14) == 2))
    assert "row 3 of table 2" in str(th.fit(MODEL, [FIRST, spoilt]).findings)


@pytest.mark.parametrize(
    ("model", "tables", "message"),
    [
        (MODEL, [FIRST, SECOND[["z"]]], "reads table 2, which has that response, but no column x"),
        ("y ~ normal(a*x, s)", TABLES, "Table 2 has none of the model's responses"),
        (MODEL, [FIRST, {"x": [1, 2], "z": [1, "one"]}], "row 2 of table 2"),
        ("y ~ normal(a, s); z ~ gamma(a, s)", [FIRST, {"z": [1, 2, -1]}], "row 3 of table 2"),
        (MODEL, {"x": X1, "y": FIRST["y"], "z": SECOND["z"]}, "list of tables"),
    ],
)
def test_mistakes_name_their_table(model, tables, message):
    with pytest.raises(th.DataError, match=message):
        th.fit(model, tables)


def test_files_in_python_and_in_the_command(fit, tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("first.csv", "second.csv")]
    FIRST.to_csv(paths[0], index=False)
    SECOND.to_csv(paths[1], index=False, sep=";", decimal=",")
    assert th.fit(MODEL, paths).estimate == pytest.approx(fit.estimate)
    assert main(["fit", MODEL, *paths]) == 0
    assert "36 rows" in capsys.readouterr().out
    assert main(["compare", MODEL, MODEL.replace("V2", "V1"), *paths]) == 0
    assert main(["information", MODEL, *paths, *(f"--at={name}={x}" for name, x in fit.estimate.items())]) == 0
    with pytest.raises(th.DataError, match="secnd"):
        th.fit(MODEL, [paths[0], paths[1].replace("second.csv", "secnd.csv")])
    assert th.read(["a.csv", "b.csv"]).labels("y")[1] == ("a.csv", "b.csv")
