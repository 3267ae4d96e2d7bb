"""Formulas, against least squares on patsy's design matrices and against models that are written out by hand."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from scipy import interpolate, stats

import thetahat as th
from thetahat.engine.graph import unknowns
from thetahat.engine.program import program
from thetahat.errors import DataError, ModelError
from thetahat.language.prepare import prepare


def make_table(seed=0, n=240):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.uniform(-1, 1, n),
            "z": rng.uniform(1, 3, n),
            "f": rng.choice(list("abc"), n, p=[0.45, 0.3, 0.25]),
            "g": rng.choice(list("pq"), n, p=[0.6, 0.4]),
            "h": rng.choice(list("uvw"), n),
            "s": rng.integers(12, size=n),
        }
    )
    by_group = rng.normal(size=12)[table.s] + rng.normal(size=12)[table.s] * table.x
    by_cell = rng.normal(size=(12, 2))[table.s, (table.g == "q").astype(int)]
    return table.assign(y=1 + table.x + (table.f == "b") + by_group + by_cell + rng.normal(size=n))


TABLE = make_table()


def fit(formula, table=TABLE, more="", **options):
    return th.fit(f"y ~ normal(linear({formula}), sigma)\n{more}", table, **options)


def design(formula, table=TABLE):
    """Each coefficient's column of the design matrix."""
    model, data = prepare(f"y ~ normal(linear({formula}), sigma)", table)
    predictor = model.predictors["b"]
    columns = program([predictor.expr], {"b": 0}).values(np.eye(len(predictor.coefficients)), data.rows)[0]
    return pd.DataFrame(columns.T, columns=predictor.coefficients)


def random_formula(rng, depth=2):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["x", "z", "f", "g", "h"])
    return f"({random_formula(rng, depth - 1)} {rng.choice(list('++*:/'))} {random_formula(rng, depth - 1)})"


def sorted_parts(name):
    return sorted(name.replace("[T.", "=").replace("[", "=").replace("]", "").split(":"))


def test_random_formulas_span_what_patsy_spans():
    rng = np.random.default_rng(1)
    compared = 0
    for _ in range(50):
        formula = f"{rng.choice(['', '0 + '])}{random_formula(rng)} + {random_formula(rng, 1)}"
        ours, theirs = design(formula), patsy.dmatrix(formula, TABLE, return_type="dataframe")
        rank = np.linalg.matrix_rank
        assert ours.shape[1] == rank(ours) == theirs.shape[1] == rank(np.c_[ours, theirs]), formula
        named = {tuple(sorted_parts(name)): values for name, values in theirs.items()}
        for name in ours:
            if (key := tuple(sorted_parts(name))) in named:
                np.testing.assert_allclose(ours[name], named[key], err_msg=formula)
                compared += 1
    assert compared > 250


@pytest.mark.parametrize("formula", ["f*g + x", "0 + f/x", "(x + f + g)**2 - f:g", "f/g + z - 1", "x*z*g"])
def test_coefficients_are_those_of_least_squares(formula):
    matrix = patsy.dmatrix(formula, TABLE, return_type="dataframe")
    solution = np.linalg.lstsq(matrix, TABLE.y, rcond=None)[0]
    expected = {tuple(sorted_parts(name)): value for name, value in zip(matrix, solution, strict=True)}
    found = {tuple(sorted_parts(name[2:-1])): x for name, x in fit(formula).estimate.items() if name != "sigma"}
    assert found == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("g*x + I(x**2) + log(z)", "Intercept g=q x I(x^2) log(z) g=q:x"),
        ('factor(f, ref="b") - 1', "f=a f=b f=c"),
        ("factor(f, ref=b)", "Intercept f=a f=c"),
        ("f:g", "Intercept f=a:g=p f=b:g=p f=c:g=p f=a:g=q f=b:g=q"),
        ("-1 + x:g", "x:g=p x:g=q"),
        (". - s - h - f", "Intercept x z g=q"),
    ],
)
def test_names(formula, names):
    assert list(design(formula)) == names.split()


def test_a_categorical_is_a_factor_in_its_own_order():
    order = ["c", "a", "b"]
    in_pandas = TABLE.assign(f=pd.Categorical(TABLE.f, order, ordered=True))
    in_polars = pl.DataFrame({"y": TABLE.y.to_numpy(), "f": pl.Series(list(TABLE.f), dtype=pl.Enum(order))})
    for table in (in_pandas, in_polars, pickle.loads(pickle.dumps(th.read(in_pandas)))):
        assert list(design("f", table)) == ["Intercept", "f=a", "f=b"]
    assert list(design("f", TABLE.assign(f=pd.Categorical(TABLE.f, order)))) == ["Intercept", "f=b", "f=c"]
    assert design("s", TABLE.astype({"s": "category"})).shape[1] == 12
    assert fit("f*x", dd.from_pandas(in_pandas, 2)).estimate == pytest.approx(fit("f*x", in_pandas).estimate)


def test_a_number_with_a_typo_does_not_become_a_factor():
    with pytest.raises(DataError, match="must hold numbers"):
        fit("x", TABLE.assign(x=[*map(str, TABLE.x[1:]), "1.2.3"]))


def test_coefficients_work_as_other_parameters_do():
    found = fit("x + I(x^2) + f*g", more="b[x] > 5", fixed={"b[f=c]": 0.5}, start={"b[Intercept]": 1})
    assert (found.estimate["b[x]"], found.estimate["b[f=c]"]) == (5, 0.5)
    free = fit("x + I(x^2) + f*g")
    for text, name in [('b["I(x^2)"]', "b[I(x^2)]"), ("b[I(x ^ 2)]", "b[I(x^2)]"), ("b[g=q:f=b]", "b[f=b:g=q]")]:
        assert free.interval(f"exp({text})", method="wald").estimate == pytest.approx(np.exp(free.estimate[name]))
    expected = 2 * (free.loglik - fit("x + I(x^2) + f + g").loglik)
    assert free.test("b[f=b:g=q] = 0, b[f=c:g=q] = 0", method="chi2").statistic == pytest.approx(expected)
    difference = free.interval('mean(y, x=0, f="b", g="q") - mean(y, x=0, f="a", g="q")', method="wald")
    assert difference.estimate == pytest.approx(free.estimate["b[f=b]"] + free.estimate["b[f=b:g=q]"])


@pytest.mark.parametrize("formula", ["g*(x + I(x^2))", "f/x", "0 + f + x", "x*z*g", "factor(f, ref=c)*g/x"])
def test_timestamps_need_no_rescaling(formula):
    near = TABLE.assign(x=np.round(1000 * TABLE.x), z=np.round(100 * TABLE.z))
    found, expected = fit(formula, near.assign(x=near.x + 1.7e9, z=near.z + 1e9)), fit(formula, near)
    assert found.ok
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-8)
    last = list(expected.estimate)[-2]
    assert found.estimate[last] == pytest.approx(expected.estimate[last], rel=1e-6)
    assert found.se[last] == pytest.approx(expected.se[last], rel=1e-6)


def test_priors_are_on_the_coefficients_as_written():
    table = TABLE.assign(x=TABLE.x + 50)
    found = fit("f/x", table, "b ~ normal(0, 2); b[f=b:x] ~ normal(1, 0.01)", fixed={"sigma": 1})
    matrix = design("f/x", table)
    own = matrix.columns == "f=b:x"
    precision = np.where(own, 1e4, 0.25)
    expected = np.linalg.solve(matrix.T @ matrix + np.diag(precision), matrix.T @ table.y + precision * own)
    assert [found.estimate[f"b[{name}]"] for name in matrix] == pytest.approx(expected, rel=1e-6)


def test_one_coefficient_may_have_a_prior_of_another_family():
    found = fit("x", more='b ~ half_normal(2); b["x"] ~ student_t(3, -4, 0.01)')
    by_hand = th.fit("y ~ normal(a + c*x, sigma); a ~ half_normal(2); c ~ student_t(3, -4, 0.01)", TABLE)
    assert list(found.estimate.values()) == pytest.approx(list(by_hand.estimate.values()), rel=1e-6)


def test_a_spline_is_natural_and_keeps_its_knots(tmp_path):
    found = fit("spline(z, 4) + g")
    knots = np.quantile(TABLE.z, np.linspace(0, 1, 5))
    matrix = patsy.dmatrix("0 + cr(z, knots=knots[1:-1]) + I(1.0*(g == 'q'))", TABLE)
    heights = np.linalg.lstsq(matrix, TABLE.y, rcond=None)[0][:5]
    curve = interpolate.CubicSpline(knots, heights, bc_type="natural")
    expected = [float(curve(1.5)), curve(knots[-1]) + (9 - knots[-1]) * curve(knots[-1], 1)]
    found.save(tmp_path / "fit.json")
    for each in (found, th.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(found))):
        assert list(each.predict({"z": [1.5, 9], "g": "p"})["mean"]) == pytest.approx(expected)
    with pytest.raises(ModelError, match="to place its knots"):
        fit("spline(z, 4)", dd.from_pandas(TABLE, 2))


def test_a_saved_fit_keeps_its_coding(tmp_path):
    table = TABLE.assign(f=pd.Categorical(TABLE.f, ["c", "a", "b"], ordered=True))
    found = fit(". - s - h + (1 | s:g)", table)
    found.save(tmp_path / "fit.json")
    loaded = th.load(tmp_path / "fit.json")
    assert loaded.estimate == found.estimate
    assert list(loaded.predict(table[:3])["mean"]) == pytest.approx(list(found.predict(table[:3])["mean"]))


def test_predict_names_an_unseen_level_but_takes_a_new_group():
    found = fit("f + (1 | s/g)")
    with pytest.raises(DataError, match="f has the level 'd'"):
        found.predict({"f": "d", "s": 1, "g": "p"})
    new = found.predict({"f": "a", "s": 99, "g": "p"})["mean"]
    assert list(new) == pytest.approx([found.estimate["b[Intercept]"]])


@pytest.mark.parametrize(
    ("terms", "blocks"),
    [
        ("(1 | s/g)", {"Intercept|s": ("s", "1"), "Intercept|s:g": ("sg", "1")}),
        ("(1 + x || s)", {"Intercept|s": ("s", "1"), "x|s": ("s", "x")}),
        ("(x | s)", {"Intercept|s": ("s", "1"), "x|s": ("s", "x")}),
    ],
)
def test_group_terms_give_the_marginal_normal_likelihood(terms, blocks):
    found = fit(f"x + {terms}")
    at, table = found.estimate, TABLE.assign(sg=TABLE.s.astype(str) + TABLE.g, **{"1": 1.0})
    parts = [
        at[f"b.sd[{name}]"] * pd.get_dummies(table[by]).mul(table[x], axis=0).to_numpy(float)
        for name, (by, x) in blocks.items()
    ]
    covariance = at["sigma"] ** 2 * np.eye(len(table)) + sum(part @ part.T for part in parts)
    if terms == "(x | s)":
        covariance += at["b.cor[Intercept,x|s]"] * (parts[0] @ parts[1].T + parts[1] @ parts[0].T)
    mean = at["b[Intercept]"] + at["b[x]"] * table.x
    assert found.loglik == pytest.approx(stats.multivariate_normal(mean, covariance).logpdf(table.y))
    assert "b.s.Intercept[3]" in found.latent


def test_several_indices_give_cell_means():
    table = TABLE[(TABLE.f != "c") | (TABLE.g != "q")]
    found = th.fit("y ~ normal(m[f, g], sigma); d = m[b, q] - m[a, q]", table)
    means = {f"m[{f},{g}]": mean for (f, g), mean in table.groupby(["f", "g"]).y.mean().items()}
    assert {name: found.estimate[name] for name in found.estimate if name[0] == "m"} == pytest.approx(means)
    assert found.estimate["d"] == pytest.approx(means["m[b,q]"] - means["m[a,q]"])
    assert found.interval('mean(y, f="b", g="p")', method="wald").estimate == pytest.approx(means["m[b,p]"])
    assert list(found.predict({"f": "c", "g": "p"})["mean"]) == pytest.approx([means["m[c,p]"]])
    with pytest.raises(DataError, match="'c,q'"):
        found.predict({"f": "c", "g": "q"})


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
def test_aliased_coefficients_and_empty_cells_are_named():
    table = TABLE[(TABLE.f != "c") | (TABLE.g != "q")].assign(w=lambda t: 2 * t.z)
    found = fit("x + z + w + f*g", table)
    names = {
        kind: {name for each in found.findings if each.kind == kind for name in each.names}
        for kind in ("unidentified", "empty_cells")
    }
    assert names == {"unidentified": {"b[z]", "b[w]", "b[f=c:g=q]"}, "empty_cells": {"f=c:g=q"}}
    smaller = th.fit("y ~ normal(m[f, g] + slope*x + c*z, sigma)", table)
    assert found.estimate["b[x]"] == pytest.approx(smaller.estimate["slope"])
    assert found.se["b[x]"] == pytest.approx(smaller.se["slope"])


def test_a_factor_of_many_levels_is_one_gather():
    table = {"k": np.arange(6000) % 3000, "y": np.arange(6000.0)}
    model, data = prepare("y ~ normal(linear(factor(k)), sigma)", table)
    assert model.parameters["b"].size == 3000
    assert len(unknowns([model.predictors["b"].expr])) == 2
    assert len(data.rows.columns) == 2


def test_the_model_describes_its_terms():
    predictor = prepare("y ~ normal(linear(log(z)*f + (1 | s)), sigma)", TABLE)[0].predictors["b"]
    described = [(term.label, term.columns, term.positions, term.contained_in) for term in predictor.terms]
    assert described[1:] == [
        ("log(z)", ("z",), (1,), ("log(z):f",)),
        ("f", ("f",), (2, 3), ("log(z):f",)),
        ("log(z):f", ("f", "z"), (4, 5), ()),
    ]
    assert [group.latents for group in predictor.groups] == [("b.s.Intercept",)]
    assert [factor for factor, _ in predictor.feeds] == ["y"]


def test_the_users_own_names_keep_their_meaning(tmp_path):
    expected = fit("x").loglik
    functions = {"linear": lambda x: 2 * x}
    own = th.fit("y ~ normal(linear(a + b*x), sigma)", TABLE, functions=functions)
    own.save(tmp_path / "fit.json")
    assert own.loglik == th.load(tmp_path / "fit.json", functions=functions).loglik == pytest.approx(expected)
    assert th.fit("y ~ normal(linear + factor*x, I)", TABLE).loglik == pytest.approx(expected)
    assert fit("I(x)", functions={"I": np.exp}).loglik == pytest.approx(fit("exp(x)").loglik)
    assert fit("b", TABLE.rename(columns={"x": "b"})).loglik == pytest.approx(expected)
    assert fit("name", more="name = 2*x").loglik == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x + (1 | s)", "y ~ normal(linear(x + (1 | s)), sigma)"),
        ("y ~ f*g + f:x", "y ~ normal(linear(f*g + f:x), sigma)"),
        ("y ~ linear(x)", "y ~ normal(linear(x), sigma)"),
        ("y ~ normal(a + (1 | s), sigma)", "linear(x + (1 | group))"),
        ("y ~ normal(linear(x^2), sigma)", "I(x^2)"),
        ("y ~ normal(linear(2*x), sigma)", "inside I(...)"),
        ("y ~ normal(linear(x + age), sigma)", "no column age"),
        ("y ~ normal(linear(x - age), sigma)", "no column age"),
        ("y ~ normal(linear(x + offset(z)), sigma)", "offset goes outside"),
        ("y ~ normal(linear(x), exp(linear(z)))", "name=c"),
        ("y ~ normal(linear(x) + b*z, sigma)", "b names the coefficients"),
        ("y ~ normal(linear(factor(f, ref=d)), sigma)", "f has no level d"),
        ("y ~ normal(linear((1 | s) + (x | s)), sigma)", "(0 + x | g)"),
        ("y ~ normal(linear(x), sigma); b[x] ~ normal(0, 1)", "b[Intercept] without a prior"),
        ("y ~ normal(linear(x, name=z), sigma); z ~ normal(0, 1)", "z is a column"),
    ],
)
def test_mistakes_are_explained(text, message):
    with pytest.raises(ModelError) as error:
        th.fit(text, TABLE)
    assert message in str(error.value)
