import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
DATES = np.datetime64("2015-01-13") + np.sort(RNG.choice(3000, 30, replace=False))
DAYS = DATES.astype(float)
TABLE = {"date": [f"{date:%d/%m/%Y}" for date in DATES.tolist()], "y": 0.002 * DAYS + RNG.normal(size=30)}
SLOPE, INTERCEPT = np.polyfit(DAYS, TABLE["y"], 1)
LATER = INTERCEPT + SLOPE * np.datetime64("2025-06-30").astype(float)


@pytest.mark.parametrize(
    ("mean", "name", "days_in_unit"),
    [
        ("a + b*days(date)", "b", 1),
        ("a + b*(years(date) - 2020)", "b", 365.25),
        ('a + b*(days(date) - days("1 March 2018"))', "b", 1),
        ("linear(years(date))", "b[years(date)]", 365.25),
    ],
)
def test_a_trend_in_dates_is_the_least_squares_line(mean, name, days_in_unit, tmp_path):
    fit = th.fit(f'y ~ normal({mean}, s); later = mean(y, date="2025-06-30")', TABLE)
    fit.save(tmp_path / "fit.json")
    for each in (fit, th.load(tmp_path / "fit.json")):
        assert each.estimate[name] == pytest.approx(SLOPE * days_in_unit, rel=1e-6)
        assert each.estimate["later"] == pytest.approx(LATER, rel=1e-6)
        assert each.predict({"date": ["2025-06-30"]})["mean"][0] == pytest.approx(LATER, rel=1e-6)


def test_a_lifetime_may_be_the_difference_of_two_dates():
    table = {"start": ["2021-01-01"] * 3, "end": ["2021-01-11", "2021-01-21", "2021-01-31"], "failed": [1, 1, 0]}
    fit = th.fit("censored(days(end) - days(start), failed) ~ exponential(rate)", table)
    assert fit.estimate["rate"] == pytest.approx(2 / 60)


def test_each_group_converts_its_own_rows():
    fits = th.fit_each("y ~ normal(a + b*days(date), s)", TABLE | {"g": ["a", "b"] * 15}, by="g")
    assert fits["b"].estimate["b"] == pytest.approx(np.polyfit(DAYS[1::2], TABLE["y"][1::2], 1)[0], rel=1e-6)


def test_a_function_or_a_column_called_days_keeps_its_meaning():
    table = {"days": DAYS, "y": TABLE["y"]}
    assert th.fit("y ~ normal(a + b*days, s)", table).estimate["b"] == pytest.approx(SLOPE)
    fit = th.fit("y ~ normal(a + b*years(days), s)", table, functions={"years": lambda x: x / 2})
    assert fit.estimate["b"] == pytest.approx(2 * SLOPE)


@pytest.mark.parametrize(
    ("mean", "advice"),
    [("b*date", r"days\(column\)"), ("b*days(dat)", "no dat"), ('b*days("03/04/2021")', "ambiguous")],
)
def test_mistakes_get_advice(mean, advice):
    with pytest.raises((th.DataError, th.ModelError), match=advice):
        th.fit(f"y ~ normal({mean}, s)", TABLE)
