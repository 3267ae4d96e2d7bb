"""`order` and `lag`: which rows count, what a lag is on them, and what is refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import thetahat as th
from thetahat.language.ordering import are_working_days, is_uneven

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"t": np.arange(40), "x": RNG.normal(size=40), "y": RNG.normal(size=40)})
AR = "y ~ normal(c + p*lag(y), s)"
GARCH = "order t; h = w + a*lag(y^2, first=1) + b*lag(h, first=1); y ~ normal(0, sqrt(h))"
AT = {"w": 0.3, "a": 0.2, "b": 0.5}


def garch_loglik(y):
    h, total = 0.3 + 0.2 + 0.5, 0.0
    for value in y:
        total += stats.norm.logpdf(value, 0, np.sqrt(h))
        h = 0.3 + 0.2 * value**2 + 0.5 * h
    return total


def test_lags_stay_within_a_series_and_skip_gaps():
    table = TABLE.assign(g=np.arange(40) % 2, t=np.arange(40) // 2)
    table.loc[[7, 20], "y"] = np.nan
    table.loc[11, "x"] = np.nan
    lags = pd.DataFrame({"y1": table.groupby("g").y.shift(1), "x2": table.groupby("g").x.shift(2)})
    expected = sm.OLS(table.y, sm.add_constant(lags), missing="drop").fit()
    shuffled = table.sample(frac=1, random_state=0)
    fit = th.fit("order t by g; y ~ normal(linear(lag(y) + lag(x, 2)), s)", shuffled)
    assert (fit.n, fit.dropped) == (expected.nobs, 0)
    assert fit.loglik == pytest.approx(expected.llf)
    assert fit.residuals("response") == pytest.approx(expected.resid.reindex(shuffled.index).dropna().to_numpy())
    assert "not in the likelihood" in fit.notes[0]


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        ("lag(y, first=7)", lambda y: y.shift(1, fill_value=7)),
        ("lag(y, 3, first=x)", lambda y: y.shift(3).fillna(TABLE.x)),
        ("lag(lag(y), 2)", lambda y: y.shift(3)),
        ("lag(lag(y, first=7))", lambda y: y.shift(1, fill_value=7).shift(1)),
        ("lag(y - lag(y), first=7)", lambda y: y.diff().shift(1).fillna(7)),
        ("lag(total, first=0)", lambda y: y.cumsum().shift(1, fill_value=0)),
        ("lag(total, 2)", lambda y: y.cumsum().shift(2)),
        ("lag(total, 3, first=x)", lambda y: y.cumsum().shift(3).fillna(TABLE.x)),
        ("lag(change, first=0)", lambda y: y.diff().cumsum().shift(1).fillna(0)),
    ],
)
def test_the_value_of_a_lag(mean, expected):
    recursions = "total = y + lag(total, first=0); change = y - lag(y) + lag(change, first=0)"
    fit = th.fit(f"order t; {recursions}; y ~ normal({mean}, s)", TABLE)
    assert fit.predict()["mean"].to_numpy() == pytest.approx(expected(TABLE.y).dropna().to_numpy())


def test_a_recursion_begins_at_the_first_value_of_its_series():
    table = TABLE.assign(y=TABLE.y.where((TABLE.t > 1) & (TABLE.t < 39)))
    assert th.fit(GARCH, table, fixed=AT).loglik == pytest.approx(garch_loglik(TABLE.y[2:39]))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2001-01-01", periods=40, freq="MS"),
        pd.date_range("2001-01-01", periods=40, freq="B").strftime("%d %b %Y"),
        pd.date_range("2001-01-20", periods=40).strftime("%Y%m%d").astype(int),
        np.round(1949 + np.arange(40) / 12, 2),
    ],
)
def test_dates_order_the_rows_and_calendars_are_even(times):
    fit = th.fit(GARCH, TABLE.assign(t=times)[::-1], fixed=AT)
    assert fit.loglik == pytest.approx(garch_loglik(TABLE.y))
    assert "uneven_steps" not in [finding.kind for finding in fit.findings]


def test_missing_steps_are_a_finding():
    (finding,) = th.fit(f"order t; {AR}", TABLE.drop([5, 6])).findings
    assert finding.kind == "uneven_steps"
    assert "moves by 3" in finding.message


def test_the_rules_for_even_steps():
    assert is_uneven(np.array([28.0, 31, 59, 15]), np.array(31.0)).tolist() == [False, False, True, True]
    days = np.arange(30.0)
    assert are_working_days(days[np.is_busday(days.astype("datetime64[D]"))])
    assert not are_working_days(days)


def test_an_untraced_function_cannot_be_part_of_a_recursion():
    functions = {"f": lambda h, p: np.array([p * value for value in h])}
    with pytest.raises(th.ModelError, match="cannot be part of a recursion"):
        th.fit("order t; h = x + f(lag(h, first=0), p); y ~ normal(h, s)", TABLE, functions=functions)


def test_the_new_words_keep_their_old_meanings():
    table = TABLE.rename(columns={"x": "lag", "t": "by", "y": "order"})
    expected = th.fit("y ~ normal(c + p*lag(y) + b*x, s); order t", TABLE).loglik
    assert th.fit("order by; order ~ normal(c + p*lag(order) + b*lag, s)", table).loglik == pytest.approx(expected)
    own = th.fit("y ~ normal(b*lag(x), s)", TABLE, functions={"lag": lambda x: 2 * x})
    assert own.loglik == pytest.approx(sm.OLS(TABLE.y, TABLE.x).fit().llf)


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (AR, TABLE, "lag needs the order of the rows"),
        ("h = a*lag(h, first=1); y ~ normal(h, s)", TABLE, "recursion needs the order"),
        ("order t; h = a*lag(h); y ~ normal(h, s)", TABLE, "no value to begin with"),
        ("order t; h = a*h + lag(y); y ~ normal(h, s)", TABLE, "defined by itself"),
        ("order t; h = a*lag(h, first=h); y ~ normal(h, s)", TABLE, "defined by itself"),
        ("order t; y ~ normal(lag(y, 0), s)", TABLE, "whole number from 1"),
        ("order t; y ~ normal(lag(y, k), s)", TABLE, "whole number from 1"),
        ("order t; y ~ normal(lag(y, fill=0), s)", TABLE, r"Write lag\(x\)"),
        ("order t; y ~ normal(lag(y, 40), s)", TABLE, "too few rows before it"),
        (f"order time; {AR}", TABLE, "no column time"),
        (f"order t; order x; {AR}", TABLE, "one order"),
        (f"order t; {AR}", TABLE.assign(t=TABLE.t // 2), "t is 0 in both row 1 and row 2"),
        (f"order t; {AR}", TABLE[:9].assign(t=[f"0{day}/04/2021" for day in range(1, 10)]), "2021-04-01|2021-01-04"),
        (f"order t; {AR}", dd.from_pandas(TABLE, npartitions=2), "Dask frame cannot be put in an order"),
        (GARCH, TABLE.assign(y=TABLE.y.where(TABLE.t != 9)), "cannot cross a gap, but y is empty in row 10"),
        ("order t; h = u[row] + lag(h, first=0)/2; y ~ normal(h, s); u[row] ~ normal(0, tau)", TABLE, "latent u"),
    ],
)
def test_refusals(model, table, message):
    with pytest.raises(th.Error, match=message):
        th.fit(model, table)
