"""Mistyped models and unsuitable data get a message that names the cause."""

import numpy as np
import pytest

import thetahat as th

DATA = {
    "x": [1.0, 2.0, 3.0, 4.0, 5.0],
    "y": [1.5, 0.0, 2.5, 4.0, 3.0],
    "g": ["u", "v", "u", "v", "w"],
    "Temp": [3, 1, 4, 1, 5],
    "k": [0, 1, 2, 1, 7],
}
DOUBLING = ";".join(f"d{i + 1} = d{i} + d{i}" for i in range(90))
CHAIN = [f"b{i}" for i in range(1500)]

MODELS = {
    "": "says nothing about the data",
    "y = a + b*x": "says nothing about the data",
    "y ~ x": "right of ~ is a family",
    "y ~ normal": "such as normal(mean, sd)",
    "y ~ gama(a, b)": "Did you mean gamma?",
    "y ~ N(m, s)": "Did you mean normal?",
    "weibul": "Did you mean weibull?",
    "weibull": "several columns",
    "yy ~ normal(m, s)": "no column yy. Did you mean y?",
    "y ~ normal(a + b*temp, s)": "only in case",
    "y ~ normal(a + 2x, s)": "Is a *",
    "y ~ normal(a + b(x), s)": "A product needs a *",
    "y ~ normal(a + b*x², s)": "Write powers with ^",
    "y ~ normal(a \u2212 b*x, s)": "Write a minus as -",
    "y ~ normal(a + b*ln(x), s)": "Write log(x)",
    "y ~ normal(m, s": "never closed",
    "y ~ normal(`x, s)": "never closed",
    "y ~ normal(m, s, t)": "takes 2 arguments",
    "y ~ normal(m, -1)": "must be above 0",
    "y ~ normal(m, y)": "both sides",
    "y ~ normal(mean(y), s)": "depend on the family itself",
    "y ~ normal(m + log(-1), s)": "log(-1) is not a number",
    "y ~ normal(m, s); y ~ normal(m, s)": "observed twice",
    "y ~ normal(mu, s); mu <- a + b*x": "with =, not <-",
    "y ~ normal(mu, s); mu == a + b*x": "To define a name use =",
    "y ~ normal(mu, s); mu = a; mu = b": "defined twice",
    "y ~ normal(a, s); a = b; b = a": "defined by itself",
    "y ~ normal(mu, s)\nmu = a\n + b*x": "end it with an operator",
    "y - a*x ~ normal(0, s)": "parameters go on the right",
    "y ~ normal(m, s); z > 0": "cannot be estimated",
    "y ~ normal(m, s); x > 0": "bounds no parameter",
    "y ~ normal(m, s); s < 0": "leaves s no values",
    "y ~ normal(a, b); a < b; b < a": "circle",
    "y ~ normal(m, s); m ~ normal(c, 1); c ~ normal(m, 1)": "itself",
    "y ~ normal(m, s); m ~ normal(0, 1); m ~ normal(0, 2)": "two priors",
    "y ~ normal(m, s); m ~ poisson(3)": "continuous family",
    "y ~ normal(m, s); log(s) ~ normal(0, 1)": "data or one parameter",
    "y ~ normal(m, s); z = quantile(y, 90)": "between 0 and 1",
    "y ~ normal(m, s); z = mean(x)": "describes a response",
    'y ~ normal(b*(g = "u"), s)': "write ==",
    'y ~ normal(b*(g == "U"), s)': "no level U. Did you mean u?",
    "y ~ normal(b[g][k], s)": "share one pair",
    "y ~ normal(b[g] + b, s)": "Write b[g]",
    'y ~ normal(b[g], s); b["u"] = 0': "use `fixed`",
    "y ~ normal(x[g]*x, s)": "both a column and an indexed parameter",
    "k ~ binomial(n, p)": "must be a column or a number",
    "k ~ binomial(9, pi)": "pi is that constant",
    "censored(y) ~ normal(m, s)": "Write censored(t, event)",
    "y ~ censored(normal(m, s), k)": "goes on the left",
    "rounded(y, 0) ~ normal(m, s)": "step",
    "y ~ density(exp(-z), 0, inf)": "expression of y",
    "g ~ multinomial(p)": "x ~ categorical(p)",
    "g ~ categorical(x)": "x is a column",
    "g ~ categorical(p[k])": "same for every category",
    "g ~ categorical(p, 1 - p)": "2 arguments for the 3 categories",
    "g ~ categorical(u=p, v=1 - p)": "Name each of the categories",
    "g ~ categorical(p); p ~ beta(1, 1)": "its prior is a dirichlet",
    "g ~ categorical(p); p ~ dirichlet(0)": "above 0",
    "g ~ categorical(p); p > 0.4": "add up to 1",
    "g ~ mixture(w, categorical(p), categorical(q))": "vector family",
    "y ~ dirichlet(alpha)": "describes a vector",
    "(x, k) ~ multinomial(n, p)": "The total is the sum",
    "(k, k) ~ multinomial(p)": "twice",
    "(x, y) ~ normal(m, s)": "one line for each",
    "x, k ~ multinomial(p)": "go in brackets",
    "y ~ normal(m, s)" + " " * 100_000: "limit is 100,000",
    "y ~ normal(" + "(" * 20_000 + "m" + ")" * 20_000 + ", s)": "100 levels",
    "y ~ normal(" + "-" * 500 + "m, s)": "100 levels",
    "y ~ normal(d200, s);" + ";".join(f"d{i + 1} = exp(d{i})" for i in range(200)): "100 levels",
    f"y ~ normal(d90, s); {DOUBLING}": "100,000 parts",
    f"y ~ normal({'+'.join(CHAIN)}, s); {'<'.join(CHAIN)}": "in one chain",
    f"y ~ normal({'+'.join(f'b{i}' for i in range(2001))}, s)": "limit is 2,000",
    "y ~ " + "truncated(" * 12 + "normal(m, s)" + ", -1, 9)" * 12: "Combinators nest",
}


@pytest.mark.parametrize("text", MODELS, ids=lambda text: text[:50])
def test_a_bad_model(text):
    with pytest.raises(th.ModelError) as caught:
        th.fit(text, DATA)
    assert MODELS[text] in str(caught.value)
    assert len(str(caught.value)) < 600


def test_the_caret_is_under_the_fault():
    with pytest.raises(th.ModelError) as caught:
        th.fit("mu = a + b*x\ny ~ normal(mu,, s)", DATA)
    assert str(caught.value).splitlines()[-2:] == ["  y ~ normal(mu,, s)", "                ^"]


@pytest.mark.parametrize(
    ("text", "column", "row", "value", "words"),
    [
        ("y ~ gamma(a, b)", "y", 2, 0, "detection limit"),
        ("y ~ poisson(m)", "y", 1, 1.5, "whole number"),
        ("k ~ binomial(x, p)", "k", 5, 7, "k <= x"),
        ("x ~ normal(m, y)", "y", 2, 0, "y > 0"),
        ("x ~ normal(b*g, s)", "g", 1, "u", "b[g]"),
        ("censored(x, k) ~ normal(m, s)", "k", 3, 2, "0 or 1"),
        ("between(x, y) ~ normal(m, s)", "x", 2, 2, "upper end"),
        ("x ~ truncated(normal(m, s), y, inf)", "x", 1, 1, "x >= y"),
        ("(k, y) ~ multinomial(p)", "y", 1, 1.5, "whole number"),
        ("(x, k) ~ dirichlet(alpha)", "x", 2, 3, "sum of (x, k)"),
    ],
)
def test_bad_data_are_named_by_column_row_and_value(text, column, row, value, words):
    with pytest.raises(th.DataError) as caught:
        th.fit(text, DATA)
    assert (caught.value.column, caught.value.row, caught.value.value) == (column, row, value)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "data", "options", "words"),
    [
        ("y ~ normal(m, s)", DATA, {"fixed": {"mm": 1}}, "Did you mean m?"),
        ("y ~ normal(m, s)", DATA, {"fixed": {"m": "one"}}, "not a finite number"),
        ("y ~ normal(m, s); m > 0", DATA, {"fixed": {"m": -1}}, "does not hold"),
        ("x ~ normal(m, s)", DATA, {"weights": "y"}, "normal(mu, err)"),
        ("g ~ categorical(p)", DATA, {"fixed": {"p[u]": 0.7, "p[v]": 0.7}}, "add up to 1"),
        ("g ~ categorical(p)", DATA, {"fixed": {"p": 0.5}}, "by its elements"),
        ("categorical", ["u", "u"], {}, "two or more categories"),
        ("categorical", np.arange(1001), {}, "limit is 1,000"),
        ("normal", [1, 2, np.inf], {}, "must be finite"),
        ("y ~ normal(m, s)", {"y": [None, None], "x": [1, 2]}, {}, "No rows are left"),
        ("y ~ normal(m, s)", None, {}, "needs data"),
    ],
)
def test_bad_options_and_tables(text, data, options, words):
    with pytest.raises(th.Error) as caught:
        th.fit(text, data, **options)
    assert words in str(caught.value)
