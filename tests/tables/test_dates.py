import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import thetahat as th
from thetahat.tables.dates import as_days

DATES = [dt.date(2020, 12, 30) + dt.timedelta(days=9 * step) for step in range(8)]
DAYS = np.array(DATES, dtype="datetime64[D]").astype(float)


def days_of(values):
    return as_days(th.read({"when": values}), "when")


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%y", "%Y%m%d", "%d%b%Y"),
        *("%d-%b-%y", "%d %B %Y", "%B %d, %Y", "%a %d %b %Y", "%Y-%m-%dT00:00:00Z", "%G-W%V-%u"),
    ],
)
def test_a_spelling_gives_the_days_that_numpy_counts(layout):
    np.testing.assert_array_equal(days_of([date.strftime(layout) for date in DATES]), DAYS)


@pytest.mark.parametrize(
    "column", [DATES, np.array(DATES, "datetime64[ns]"), pd.Series(pd.to_datetime(DATES)), pl.Series(DATES)]
)
def test_date_types_are_read(column):
    np.testing.assert_array_equal(days_of(column), DAYS)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        *((text, "2021-04-01") for text in ("2021-04", "Apr 2021", "04/2021", "2021M04", "2021Q2", "Q2 2021")),
        ("2021-W01", "2021-01-04"),
        ("2021-03-24 14:30", "2021-03-24T14:30"),
        ("3/24/2021 2:30:05 PM", "2021-03-24T14:30:05"),
        ("3/24/2021 12:10 AM", "2021-03-24T00:10"),
        ("2021-03-24T14:30:05.250000001+01:00", "2021-03-24T13:30:05.25"),
        ("2021-03-24 23:00:00-0530", "2021-03-25T04:30"),
        ("1850-06-01", "1850-06-01"),
        ("14:30", "1970-01-01T14:30"),
    ],
)
def test_periods_and_times(text, moment):
    expected = (np.datetime64(moment) - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    assert days_of([text])[0] == pytest.approx(expected, abs=1e-10)


def test_durations_count_from_zero_and_gaps_stay():
    durations = [dt.timedelta(hours=6), None, dt.timedelta(days=2, hours=12), dt.timedelta(hours=-6)]
    for column in (pd.Series(pd.to_timedelta(durations)), pl.Series(durations)):
        np.testing.assert_allclose(days_of(column), [0.25, np.nan, 2.5, -0.25])
    np.testing.assert_array_equal(days_of(["1970-01-03", "NA", ""]), [2, np.nan, np.nan])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["03/04/2021", "05/04/2021"], "ambiguous: it may be 2021-04-03 or 2021-03-04"),
        (["03/04", "04/04"], "ambiguous"),
        (["21/03/14", "21/03/25"], "ambiguous"),
        (["25/12/60", "25/12/75"], "century"),
        (["24/03/2021", "03/25/2021"], "not spelt like the others"),
        (["2021-02-27", "2021-02-30"], "row 2"),
        (["2021-02-27 10:00Z", "2021-02-27 11:00"], "no time zone"),
        (["2021-02-27 25:00"], "no time of day"),
        ([2020.01, 2020.10], "use it as it is"),
        (["north", "south"], "no date"),
    ],
)
def test_unsure_dates_are_refused_with_the_cause(cells, cause):
    with pytest.raises(th.DataError, match=cause):
        days_of(cells)
