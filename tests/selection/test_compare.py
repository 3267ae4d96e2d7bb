import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import thetahat as th

LINE, FLAT = "y ~ normal(a + b*x, sd)", "y ~ normal(a, sd)"


def polynomial(degree, priors=False):
    text = f"y ~ normal({' + '.join(['b0', *(f'b{j}*x^{j}' for j in range(1, degree + 1))])}, sd)"
    return text + ("".join(f"; b{j} ~ normal(0, 3)" for j in range(degree + 1)) + "; sd ~ half_normal(1)") * priors


@pytest.fixture(scope="module")
def cubic():
    x = np.linspace(-1, 1, 60)
    return {"x": x, "y": 1 + x - 2 * x**2 + 3 * x**3 + 0.3 * np.random.default_rng(1).normal(size=60)}


@pytest.fixture
def line():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 1, 30)
    return {"x": x, "y": np.round(1 + 0.8 * x + 0.5 * rng.normal(size=30), 2)}


def least_squares(x, y, degree):
    residuals = y - np.polyval(np.polyfit(x, y, degree), x)
    return stats.norm.logpdf(residuals, 0, residuals.std()).sum()


@pytest.mark.parametrize("criterion", ["bic", "mdl", "cv", "evidence"])
def test_a_cubic_is_recovered_among_ten_polynomials(cubic, criterion):
    models = {degree: polynomial(degree, criterion == "evidence") for degree in range(10)}
    choice = th.compare(models, cubic, criterion)
    assert choice.best == choice.names[0] == 3
    assert sum(choice.weights.values()) == pytest.approx(1)
    if criterion != "evidence":
        assert max(choice.fits, key=lambda degree: choice.fits[degree].loglik) == 9


@pytest.mark.parametrize(
    ("criterion", "penalty"),
    [("aic", lambda k: 2 * k), ("aicc", lambda k: 2 * k * 30 / (29 - k)), ("bic", lambda k: k * math.log(30))],
)
def test_information_criteria_and_their_weights(line, criterion, penalty):
    choice = th.compare([FLAT, LINE], line, criterion)
    flat, sloped = (penalty(degree + 2) - 2 * least_squares(line["x"], line["y"], degree) for degree in (0, 1))
    assert choice.scores == pytest.approx({FLAT: flat, LINE: sloped})
    assert choice.weights[LINE] == pytest.approx(1 / (1 + math.exp((sloped - flat) / 2)))


def test_a_code_length_is_in_bits_at_the_recorded_precision(line):
    choice = th.compare([FLAT, LINE], line, "mdl")
    bits = choice.code_lengths[LINE]
    assert bits.parameters == pytest.approx(1.5 * math.log2(30))
    assert bits.latents == 0
    assert bits.errors == pytest.approx(-least_squares(line["x"], line["y"], 1) / math.log(2) + 30 * math.log2(100))
    assert choice.weights == pytest.approx(th.compare([FLAT, LINE], line, "bic").weights)
    rescaled = th.compare([FLAT, LINE], line | {"y": 2.54 * line["y"]}, "mdl")
    assert rescaled.scores == pytest.approx(choice.scores)


def test_a_transformed_response_costs_as_many_bits_as_the_family_that_it_implies():
    y = {"y": np.round(np.random.default_rng(0).lognormal(2, 0.4, 50), 1)}
    logged, plain = (th.compare([text], y, "mdl").scores[text] for text in ("log(y) ~ normal(m, s)", "lognormal"))
    assert logged == pytest.approx(plain)


def test_latents_have_their_own_part_of_the_code():
    rng, g = np.random.default_rng(3), np.repeat(np.arange(8), 5)
    y = np.round(2 * rng.normal(size=8)[g] + rng.normal(size=40), 1)
    choice = th.compare(
        {"groups": "y ~ normal(a + u[g], s); u[g] ~ normal(0, tau)", "one": FLAT}, {"g": g, "y": y}, "mdl"
    )
    bits, (a, s, tau) = choice.code_lengths["groups"], (choice.fits["groups"].estimate[k] for k in ("a", "s", "tau"))
    u = (y.reshape(8, 5).mean(axis=1) - a) * tau**2 / (tau**2 + s**2 / 5)
    marginal = stats.multivariate_normal(np.full(5, a), s**2 * np.eye(5) + tau**2).logpdf(y.reshape(8, 5)).sum()
    assert choice.best == "groups"
    assert bits.errors == pytest.approx(-np.log2(0.1 * stats.norm.pdf(y, a + u[g], s)).sum())
    assert bits.latents + bits.errors == pytest.approx(-marginal / math.log(2) + 40 * math.log2(10))


def conjugate(mean):
    return f"y ~ normal({mean}, 0.5); a ~ normal(0, 2)" + "; b ~ normal(0, 1)" * ("b" in mean)


def test_the_bayes_factor_of_a_conjugate_pair(line):
    choice = th.compare({"flat": conjugate("a"), "line": conjugate("a + b*x")}, line, "evidence")
    spread = 0.25 * np.eye(30) + 4
    flat, sloped = (stats.multivariate_normal(cov=spread + k * np.outer(line["x"], line["x"])) for k in (0, 1))
    expected = math.exp(sloped.logpdf(line["y"]) - flat.logpdf(line["y"]))
    assert choice.weights["line"] / choice.weights["flat"] == pytest.approx(expected)


def test_psis_loo_agrees_with_the_exact_leave_one_out(line):
    choice = th.compare({"flat": conjugate("a"), "line": conjugate("a + b*x")}, line, "loo")
    exact = {}
    for name, k in (("flat", 0), ("line", 1)):
        precision = np.linalg.inv(0.25 * np.eye(30) + 4 + k * np.outer(line["x"], line["x"]))
        exact[name] = -2 * stats.norm.logpdf(precision @ line["y"] / np.diag(precision), 0, np.diag(precision) ** -0.5)
        assert choice.scores[name] == pytest.approx(exact[name].sum(), abs=0.25)
    assert choice.se[choice.names[1]] == pytest.approx(
        np.std(exact["flat"] - exact["line"], ddof=1) * 30**0.5, rel=0.05
    )


def test_loo_says_which_row_it_cannot_leave_out(line, monkeypatch):
    monkeypatch.setattr("thetahat.selection.leave_one_out._MOST_REFITS", 0)
    line["x"][4] = 60
    table = th.compare([conjugate("a + b*x")], line, "loo").table()
    assert "Leaving out row 5 " in table["findings"][0]


def test_the_evidence_needs_proper_priors(line):
    with pytest.raises(th.ModelError, match=r"In the model flat: .* no prior"):
        th.compare({"flat": FLAT}, line, "evidence")
    with pytest.raises(th.FitError, match="flat has no evidence"):
        th.compare({"flat": FLAT}, line, "evidence", prior="flat", draws=400)


def test_only_rows_common_to_all_models_count(line):
    line["x"][:4] = np.nan
    line["y"][10] = np.nan
    kept = np.isfinite(line["x"] + line["y"])
    choice = th.compare([FLAT, LINE], line)
    assert (choice.n, choice.dropped) == (25, 5)
    assert choice.fits[FLAT].loglik == pytest.approx(least_squares(line["x"][kept], line["y"][kept], 0))


@pytest.mark.parametrize(
    ("models", "words"),
    [
        (["y ~ normal(m, s)", "log(y) ~ normal(m, s)"], "different responses.*lognormal"),
        (["y ~ normal(m, s)", "k ~ normal(m, s)"], "different responses"),
        (["k ~ normal(m, s)", "k ~ poisson(m)"], "density.*mass"),
        (["y ~ normal(m, s)", "censored(y, e) ~ normal(m, s)"], "density.*mass"),
        (["k ~ exponential(r)", "k ~ zero_inflated(exponential(r), p)"], "density.*mass"),
        (["rounded(y, 0.5) ~ normal(m, s)", "rounded(y, 1) ~ normal(m, s)"], "round or censor"),
        (["y ~ normal(m, s)", "y ~ normal(m, s); 3 ~ normal(m, 1)"], "different responses"),
        (["(k, e) ~ multinomial(p)", "k ~ poisson(a); e ~ poisson(b)"], "total"),
    ],
)
def test_likelihoods_of_different_things_are_refused(models, words):
    data = {"y": [1.5, 2, 3.5, 1, 2.5, 4], "k": [0, 3, 1, 2, 5, 2], "e": [1, 1, 0, 1, 0, 1]}
    with pytest.raises(th.ModelError, match=words):
        th.compare(models, data)


def test_a_rounded_density_may_meet_a_family_of_counts():
    k = np.random.default_rng(0).poisson(3, 200)
    assert th.compare(["rounded(y, 1) ~ normal(m, s)", "k ~ poisson(m)"], k).best == "k ~ poisson(m)"


def test_a_failed_or_doubtful_model_stays_in_the_table_and_never_wins(line):
    line["y"][0] = -0.1
    tangled = "y ~ normal(a + b*c*x, sd)"
    choice = th.compare(["y ~ gamma(k, r)", tangled, "y ~ cauchy(m, s)"], pd.DataFrame(line))
    assert choice.scores[tangled] < choice.scores["y ~ cauchy(m, s)"]
    assert choice.weights == {"y ~ cauchy(m, s)": 1, tangled: 0, "y ~ gamma(k, r)": 0}
    assert choice.ok
    findings = choice.table().set_index("name")["findings"]
    assert "unidentified" in findings[tangled]
    assert "gamma needs y > 0" in findings["y ~ gamma(k, r)"]
    assert "is out: gamma needs y > 0" in str(choice)


def test_with_no_sound_model_there_is_no_best():
    with pytest.warns(th.FitWarning, match="No model can be chosen"):
        choice = th.compare([LINE], {"x": [1, 2, 3, 4, 5, 6], "y": [2, 4, 6, 8, 10, 12]})
    assert (choice.best, choice.ok) == (None, False)
    with pytest.raises(th.FitError, match="No model"):
        choice.predict()


def test_close_leaders_are_called_undecided(cubic):
    close = th.compare(["gamma", "lognormal"], np.random.default_rng(0).gamma(50, 1, 25))
    assert [finding.kind for finding in close.findings] == ["undecided"]
    assert sorted(close.leaders) == ["gamma", "lognormal"]
    assert not th.compare([polynomial(1), polynomial(3)], cubic).findings


def test_fixed_values_reach_the_models_that_have_them(line):
    choice = th.compare([FLAT, LINE], line, "aic", fixed={"b": 0}, workers=2)
    assert choice.names == [FLAT, LINE]
    assert choice.scores[FLAT] == pytest.approx(choice.scores[LINE])


def test_a_choice_becomes_json_and_html(line):
    choice = th.compare({"<b>\x1b": FLAT, 1: LINE}, line, "mdl")
    plain = json.loads(json.dumps(choice.to_dict(), allow_nan=False))
    assert plain["best"] == plain["names"][0] == str(choice.best)
    assert plain["models"]["1"]["estimate"] == choice.fits[1].estimate
    assert "<b>" not in choice._repr_html_()
    assert "\x1b" not in str(choice)


@pytest.mark.parametrize(
    ("models", "options", "words"),
    [
        (FLAT, {}, "list of texts"),
        ([], {}, "from 1 to"),
        ([FLAT, FLAT], {}, "twice"),
        ([3], {}, "text"),
        ({"mine": "y ~ nromal(a, s)"}, {}, "In the model mine.*normal"),
        ([FLAT], {"criterion": "bicc"}, "one of aic"),
        ([FLAT], {"folds": 5}, "no use"),
        ([FLAT], {"fixed": {"q": 1}}, "no model has"),
        ([FLAT], {"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_explained(line, models, options, words):
    with pytest.raises(th.ModelError, match=words):
        th.compare(models, line, **options)
