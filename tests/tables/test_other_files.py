"""Workbooks, Parquet files and paths."""

import datetime
import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

import thetahat as th
from thetahat.errors import DataError
from thetahat.tables import read


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                for j, cell in enumerate(row):
                    if cell == "#DIV/0!":
                        sheet.write_formula(i, j, "=1/0", None, cell)
                    else:
                        sheet.write(i, j, cell)
    return path


def test_a_sheet_is_read_to_the_last_digit_wherever_its_table_stands(tmp_path):
    day = datetime.date(2024, 1, 31)
    rows = [
        ["A title"],
        [],
        [None, " y ", "id", "ok", "day"],
        [None, 1.234567890123e-15, "007", True, day],
        [None, "2.5", 7, False, day],
        [],
        [None, "#DIV/0!", 8, True, day],
        [None, 1.234, 8, True, day],
    ]
    table = read(workbook(tmp_path / "wrong.csv", notes=[["Read me"]], data=rows, spare=[]))
    assert table.names == ("y", "id", "ok", "day")
    assert_array_equal(table.numbers("y"), [1.234567890123e-15, 2.5, np.nan, 1.234])
    assert table.numbers("ok").tolist() == [1, 0, 1, 1]
    assert table.labels("id")[1] == ("7", "007", "8")
    assert table.labels("day")[1] == ("2024-01-31",)
    assert table.place(2) == "row 3 (sheet row 7)"
    with pytest.raises(DataError, match="convert"):
        table.numbers("day")


@pytest.mark.parametrize("labelled", [False, True])
def test_rows_with_an_error_cell_are_counted_as_dropped(tmp_path, labelled):
    cells = ["y", 1, "#DIV/0!", 2, 6, "#DIV/0!"]
    fit = th.fit("y ~ normal(mu, 1)", workbook(tmp_path / "a.xlsx", a=[[y, "id"][: 1 + labelled] for y in cells]))
    assert (fit.n, fit.dataset.dropped, fit.estimate["mu"]) == (3, 2, pytest.approx(3))


def test_in_a_sheet_only_text_can_be_ambiguous(tmp_path):
    table = read(workbook(tmp_path / "data.xlsx", a=[["x", "y"], [1.125, "1.125"], [963, "963"]]))
    assert (table.numbers("x").tolist(), table.labels("x")[1]) == ([1.125, 963], ("1.125", "963"))
    with pytest.raises(DataError, match="ambiguous"):
        table.numbers("y")


def test_no_choice_is_made_between_sheets_with_data(tmp_path):
    with pytest.raises(DataError, match="2 sheets with data: 'a', 'b'"):
        read(workbook(tmp_path / "two.xlsx", a=[["y"], [1], [2]], b=[["y"], [3], [4]]))


def test_parquet(tmp_path):
    pl.DataFrame({"y": [1.5, None], "g": ["b", "a"], "junk": [[1], [2]]}).write_parquet(tmp_path / "data.txt")
    table = read(tmp_path / "data.txt")
    assert_array_equal(table.numbers("y"), [1.5, np.nan])
    assert table.labels("g")[1] == ("a", "b")


def test_a_file_cut_short_is_refused(tmp_path):
    pl.DataFrame({"y": [1.5]}).write_parquet(tmp_path / "data.parquet")
    for path in (tmp_path / "data.parquet", workbook(tmp_path / "data.xlsx", a=[["y"], [1]])):
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(DataError, match="damaged"):
            read(path)


def test_paths_are_literal(tmp_path):
    (tmp_path / "a[1].xlsx").write_text("y\n1\n")
    assert read(str(tmp_path / "a[1].xlsx")).size == 1
    causes = {"*.xlsx": "no file", "a[1].xls": r"Did you mean .*a\[1\]\.xlsx", "": "folder", "x" * 999: "Cannot open"}
    for name, cause in causes.items():
        with pytest.raises(DataError, match=cause):
            read(tmp_path / name)
    with pytest.raises(DataError, match="Only local files"):
        read((tmp_path / "a[1].xlsx").as_uri())


def test_no_frame_library_is_imported_without_need(tmp_path):
    (tmp_path / "small.csv").write_text("y\n1\n")
    (tmp_path / "large.csv").write_text("y,g\n" + "1.5,a\n" * 50_000)
    script = """
import sys, numpy as np
from thetahat.tables import read
for data in ({"y": [1, "2"]}, np.ones(3), "small.csv"):
    read(data).numbers("y"), read(data).labels("y")
assert not {"polars", "pandas"} & set(sys.modules)
read("large.csv").numbers("y"), read("large.csv").labels("g")
assert "pandas" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 0


def test_an_opendocument_sheet(tmp_path):
    cells = ['<table:table-cell office:value-type="string"><text:p>y</text:p></table:table-cell>']
    cells += [f'<table:table-cell office:value-type="float" office:value="{value}"/>' for value in (1.5, 2, -4)]
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in cells)
    sheet = f'<office:spreadsheet><table:table table:name="data">{rows}</table:table></office:spreadsheet>'
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    assert_array_equal(read(tmp_path / "book.ods").numbers("y"), [1.5, 2, -4])
