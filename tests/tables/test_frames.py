"""Frames, dicts and arrays in; frames and CSV out."""

import csv
import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from thetahat.cli.outputs import write_csv
from thetahat.errors import DataError
from thetahat.tables import make_frame, read

LONG = 1234567890123456789
COLUMNS = {
    " y ": [1.5, None, 3.0],
    "id": [LONG, LONG + 1, None],
    "ok": [True, None, False],
    "g": ["b", "NA", None],
    "text": ["1.5", "", " 2 "],
    "money": [Decimal("1.5"), None, Decimal("2.0")],
    "day": [datetime.datetime(2024, 1, 31), None, datetime.datetime(2024, 1, 30)],
    "wait": [datetime.timedelta(hours=1), None, datetime.timedelta(days=2)],
}
MAKERS = {
    "dict": dict,
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "pyarrow": pa.table,
    "pandas": lambda columns: pd.DataFrame({name: pd.array(values) for name, values in columns.items()}),
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "dict of series": lambda columns: {name: pl.Series(values) for name, values in columns.items()},
}


@pytest.mark.parametrize("maker", MAKERS)
def test_every_container_gives_the_same_columns(maker):
    table = read(MAKERS[maker](COLUMNS))
    assert (table.size, table.unnamed) == (3, False)
    for name, values in {"y": [1.5, 3], "ok": [1, 0], "text": [1.5, 2], "money": [1.5, 2]}.items():
        assert_array_equal(table.numbers(name), [values[0], np.nan, values[1]])
    for name, codes, levels in [
        ("y", [0, -1, 1], ("1.5", "3")),
        ("id", [0, 1, -1], (str(LONG), str(LONG + 1))),
        ("ok", [1, -1, 0], ("false", "true")),
        ("g", [0, 1, -1], ("b", "NA")),
        ("day", [1, -1, 0], ("2024-01-30", "2024-01-31")),
    ]:
        assert (table.labels(name)[0].tolist(), table.labels(name)[1]) == (codes, levels)
    for name in ("day", "wait"):
        with pytest.raises(DataError, match="convert"):
            table.numbers(name)


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        (1.0, np.nan, 3.0),
        [1, pd.NA, "3"],
        np.array([1, np.nan, 3], dtype=np.float32),
        np.array(["1", "", "3"]),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.Series([1, None, 3]),
        pd.Series([1, None, 3], dtype="category"),
        pl.Series([1, None, 3]),
        pl.Series(["1", None, "3"], dtype=pl.Categorical),
        pa.array([1, None, 3]),
    ],
)
def test_a_bare_sequence_is_the_column_y(values):
    table = read(values)
    assert (table.names, table.unnamed) == (("y",), True)
    assert_array_equal(table.numbers("y"), [1, np.nan, 3])
    assert table.labels("y")[1] == ("1", "3")


def test_a_structured_array():
    table = read(np.ma.array([(1, b"a"), (2, b"b")], dtype=[("x", int), ("g", "S1")], mask=[(0, 0), (1, 0)]))
    assert_array_equal(table.numbers("x"), [1, np.nan])
    assert table.labels("g")[1] == ("a", "b")


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "datetime64[D]", "timedelta64[ns]"])
def test_numpy_times_are_not_numbers(dtype):
    with pytest.raises(DataError, match="convert"):
        read(np.array([1, 2], dtype=dtype)).numbers("y")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "type NoneType"),
        (3.5, "type float"),
        ({1, 2}, "type set"),
        (b"y\n1\n", "type bytes"),
        ({}, "no columns"),
        ([], "no rows"),
        (pd.DataFrame({"y": []}), "no rows"),
        ({"a": [1, 2], "b": [1]}, "a has 2 values and b has 1"),
        ({"a": 1}, "type int"),
        ({"a": "abc"}, "type str"),
        (np.ones((3, 2)), r"shape \(3, 2\)"),
        ([[1, 2], [3, 4]], "list of lists"),
        (pl.LazyFrame({"a": [1]}).select("b"), "Cannot get the rows"),
    ],
)
def test_what_is_no_table_is_refused(data, cause):
    with pytest.raises(DataError, match=cause):
        read(data)


def test_floats_are_shared_and_protected():
    values = np.arange(5.0)
    for data in (values, {"y": values}, pd.DataFrame({"y": values}, copy=False), pl.DataFrame({"y": values})):
        numbers = read(data).numbers("y")
        assert np.shares_memory(numbers, values)
        assert not numbers.flags.writeable
    assert values.flags.writeable


def test_pandas_names_may_repeat_or_be_numbers():
    table = read(pd.DataFrame([[1, 2, 3]], columns=["a", "a", 0]))
    assert table.numbers("0").tolist() == [3]
    assert read(table) is table


def test_an_unknown_column_gets_the_nearest_name():
    with pytest.raises(DataError, match="Did you mean flow"):
        read({"flow": [1]}).numbers("flwo")


def test_levels_sort_as_numbers_or_as_words():
    assert read(["10", "9", "-1"]).labels("y")[1] == ("-1", "9", "10")
    assert read(["b", "10", "9", "A", "C"]).labels("y")[1] == ("10", "9", "A", "b", "C")
    assert read(np.array([0.1, -0.0, 1e6], dtype=np.float32)).labels("y")[1] == ("0", "0.1", "1000000")


def test_a_subset_keeps_its_places_and_sheds_other_rows_troubles():
    table = read({"y": [1, "oops", 3, 4], "g": ["a", "b", None, "c"]})
    part = table.take([3, 2, 1]).take([True, True, False])
    assert (part.size, part.place(0), part.numbers("y").tolist()) == (2, "row 4", [4, 3])
    assert (part.labels("g")[0].tolist(), part.labels("g")[1]) == ([0, -1], ("c",))
    with pytest.raises(DataError, match="row 2 has 'oops'"):
        table.take([3, 1]).numbers("y")


@pytest.mark.parametrize(
    ("maker", "kind"),
    [("dict", pl.DataFrame), ("lazy", pl.DataFrame), ("pandas", pd.DataFrame), ("pyarrow", pa.Table)],
)
def test_a_new_frame_is_of_the_kind_that_came_in(maker, kind):
    table = read(MAKERS[maker](COLUMNS))
    frame = table.frame({"name": np.array(["a", "b"]), "x": [1, 2.5], "z": np.array([1.0, np.inf])})
    assert type(frame) is type(make_frame({"x": [1]}, table.kind)) is kind
    assert [read(frame).numbers(name).tolist() for name in "xz"] == [[1, 2.5], [1, np.inf]]


@pytest.mark.parametrize("kind", ["polars", "pandas"])
def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path, capsys, kind):
    labels = ["=1+1", "-3", " @a", "-x", "é,\r=b"]
    frame = make_frame({"=g": labels, "x": [-1.5, 0.1 + 0.2, np.nan, 1e-300, 2.0]}, kind)
    write_csv(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == ["'=g", "'=1+1", "-3", "' @a", "'-x", "é,\r=b"]
    assert [row[1] for row in rows] == ["x", "-1.5", "0.30000000000000004", "", "1e-300", "2.0"]
    write_csv(frame, None)
    assert capsys.readouterr().out.encode() == (tmp_path / "out.csv").read_bytes()
    with pytest.raises(DataError, match="Cannot write"):
        write_csv(frame, tmp_path / "no folder" / "out.csv")


def test_standard_output_is_utf8_whatever_the_terminal(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    write_csv(make_frame({"g": ["Łódź"]}))
    assert terminal.buffer.getvalue().decode() == "g\nŁódź\n"
