"""Text files as people save them give the clean file's values, or a message that names the cause."""

import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from thetahat.errors import DataError
from thetahat.tables import read

CLEAN = "site,größe,dose\nZürich,1.5,10\nBern,-2.25,20\nZürich,1234.5,30\nGenève,0.125,40\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.splitlines()),
    "declared separator": "sep=;\n" + GERMAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Trial 7\n\n" + CLEAN,
    "padded title": "Trial 7,,\n,,\n" + CLEAN,
    "title with commas": "Trial 7, first run, by the lake\n" + CLEAN,
    "titles with commas over semicolons": "Trial 7, first run\nBern, 2024\n" + GERMAN,
    "metadata": "Station:,Bern\nYear:,2024\n\n" + CLEAN,
    "comments": "# made by a logger\n# version 2, build 7\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "header after a hash": "#" + CLEAN,
    "savetxt": "# " + CLEAN.replace(",", " "),
    "savetxt with commas": "# site größe dose\n" + CLEAN.partition("\n")[2],
    "savetxt with tabs": "# site größe dose\n" + CLEAN.partition("\n")[2].replace(",", "\t"),
    "commas in a commented header": "# site, größe, dose\n" + CLEAN.partition("\n")[2].replace(",", " "),
    "ruled header": "# T = 300 K\n# " + CLEAN.replace("dose\n", "dose\n#-------\n").replace(",", "  "),
    "commented units": "# " + CLEAN.replace("dose\n", "dose\n# - (m) [mg]\n").replace(",", " "),
    "many comments": "# one, two, three\n" * 700 + CLEAN,
    "comment among the rows": CLEAN.replace("Bern", '# new lamp, "big\nBern'),
    "row commented out": CLEAN.replace("Bern", "#Basel,7,99\nBern"),
    "last row commented out": CLEAN + "# Basel,7,99\n",
    "spaces and tabs": CLEAN.replace(",", " \t"),
    "usgs": "#\n" + CLEAN.replace("dose\n", "dose\n5s,10n,8n\n").replace(",", "\t"),
    "instrument": "[Setup]\nOperator,Ann\nMode,fast\nGain,5\n\n[Data]\n" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "decomposed letters": CLEAN.replace("Zürich,1.5", "Zu\u0308rich,1.5"),
    "note in german": CLEAN + "Quelle: Labor\n",
    "row count": CLEAN + "(4 Zeilen)\n",
    "total in chinese": CLEAN + "合计,1233.875,100\n",
    "total without a label": CLEAN + ",1233.875,100\n",
    "statistics in any order": CLEAN + "最小,-2.25,10\n最大,1234.5,40\n平均,308.47,25\n",
    "units": CLEAN.replace("dose\n", "dose\n-,(m),[mg]\n"),
    "blank rows": CLEAN.replace("\n", "\n\n") + ",,\n",
    "padding": CLEAN.replace(",", " ,\u00a0 "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "note": CLEAN + "\nSource: the lab\n",
    "total": CLEAN + "Total,1233.875,100\n",
    "statistics": CLEAN + "\nMean,308.47,25\nSD,617.4,12.9\n",
    "unicode minus": CLEAN.replace("-", "−"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands apostrophes": CLEAN.replace("1234", "1'234"),
    "notes on some rows": CLEAN.replace("dose", "dose,note").replace("20", '20,5" pipe'),
    "cell of two lines": CLEAN.replace("dose", "dose,note").replace("20", '20,"a,\nb"'),
}
REFUSED = {
    "": "empty",
    "a,b\n": "no rows",
    "1,2\n3,4\n5,6\n": "no header",
    "north,2.5\nsouth,4\n": "no header",
    "1.5\n2.5\n": "no header",
    "a,b\n1,2\n3\n5,6\n": "Line 3 has 1 cell",
    "a,b\n1,2\n3,4,5\n5,6\n": "Line 3 has 3 cells",
    "a,b\n1,2,5\n3,4,5\n": "decimal comma",
    'a,b\n1,2\n3,"4\n5,6\n': "Line 3 opens a quote",
    "a,b\nyear,m3\n1,2\n3,4\n": "two header rows",
    "x y z\n1 2\n3 4\n": "Line 2 has 2 cells.*names",
    "x y\n1.5 2 0.1\n2.5 4 0.1\n": "Line 2 has 3 cells.*names",
    "# x y\n1 2 0.1\n2 4 0.1\n": "no line above has 3 names",
    "g,a\nAnn,2,5\nBob,4,5\n": "decimal comma",
    "# a short run\n1 2\n3 4\n": "no header: the data start on line 2.*names",
    "g,a,b\nx,11.25,3.5\ny,27.5,8.1\nz,9.12,4.4\n小計,47.87,16.0\nw,5,2\nv,6,1\n": "line 5 holds the sums",
    '[{"a": 1}]': "JSON",
    "a,b\n1,2\n".encode("utf-16-le"): "UTF-16",
    b"\x1f\x8b\x08\x00": "compressed",
}


@pytest.fixture
def load(tmp_path):
    """Reads content from a file."""

    def load(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read(path)

    return load


def texts(table, name):
    codes, levels = table.labels(name)
    return [levels[code] if code >= 0 else None for code in codes]


@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_same_values_however_it_is_saved(load, way):
    table = load(SAVED[way])
    assert table.names[:3] == ("site", "größe", "dose")
    assert table.numbers("größe").tolist() == [1.5, -2.25, 1234.5, 0.125]
    assert table.numbers("dose").tolist() == [10, 20, 30, 40]
    assert texts(table, "site") == ["Zürich", "Bern", "Zürich", "Genève"]


@pytest.mark.parametrize(("content", "cause"), REFUSED.items())
def test_a_doubtful_file_is_refused_with_its_cause(load, content, cause):
    with pytest.raises(DataError, match=cause):
        load(content)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("y\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("y\n1,5\n2,250\n3,75\n", [1.5, 2.25, 3.75]),
        ("Flow at Aswan\ny\n1,5\n2,5\n", [1.5, 2.5]),
        ("y\n1 234\n2 345\n", [1234, 2345]),
        ("y\n1.234\n2.345\n", [1.234, 2.345]),
        ("x;y\n0,5;1,234\n1;2,345\n", [1.234, 2.345]),
        ("x;y\n0.5;1.234\n1;2.345\n", [1.234, 2.345]),
        ('x,y\n1,"1,234"\n2,"1,234,567"\n', [1234, 1234567]),
        (",y\n0,1.5\n1,2.5\n", [1.5, 2.5]),
        ("y,2019,2020\n1,2,3\n4,5,6\n", [1, 4]),
        ("x,y\n1,TRUE\n2,false\n3,\n", [1, 0, np.nan]),
        ("x,y\n1,NA\n2,n/a\n3,#N/A\n4,.\n5,NULL\n6,-inf\n7,1e-3\n", [np.nan] * 5 + [-np.inf, 0.001]),
        ("g,y\nGood,1\nAverage,2\nGood,3\nAverage,2\n", [1, 2, 3, 2]),
        ("g,y\nS,1\nE,2\nN,4\n", [1, 2, 4]),
        ("g,y\na;b,1\nc;d,2\n", [1, 2]),
        ("x,y\n1,2\n3,4\n5,\n", [2, 4, np.nan]),
    ],
)
def test_values(load, content, values):
    assert_array_equal(load(content).numbers("y"), values)


@pytest.mark.parametrize(
    ("content", "row", "value", "cause"),
    [
        ('x,y\n1,813\n2,"1,120"\n3,5\n', 2, "1,120", "ambiguous"),
        ("x;y\n1;813\n2;1.120\n3;5\n", 2, "1.120", "ambiguous"),
        ("x;y\n1,5;813\n2;1.120\n3;5\n", 2, "1.120", "ambiguous"),
        ("x\ty\n1\t813\n2\t1.120\n3\t5\n", 2, "1.120", "ambiguous"),
        ("y\n1,234\n2,345\n", 1, "1,234", "ambiguous"),
        ("x;y\n1;1.5\n2;2,5\n3;3.5\n", 2, "2,5", "mixes"),
        ("y\nabc\n1\n2\n", 1, "abc", "Correct the cell"),
        ("y\n1\n2\nabc\n", 3, "abc", "Correct the cell"),
        ("x,y\n1,2\n2,<0.5\n3,4\n", 2, "<0.5", "between"),
        ("x,y\n1,2\n2,#DIV/0!\n3,4\n", 2, "#DIV/0!", "spreadsheet"),
        ("x,y\n1,2\n2,1_000\n3,4\n", 2, "1_000", "only the number"),
        ("x,y\n1,5%\n2,6%\n", 1, "5%", "percentage"),
        ("x,y\n1,2024-01-31\n2,2024-02-01\n", 1, "2024-01-31", "convert"),
        ("x,y\n1,2\nx,y\n3,4\n", 2, "y", "repeated"),
    ],
)
def test_a_cell_with_no_sure_value_is_named(load, content, row, value, cause):
    table = load(content)
    assert not table.is_numeric("y")
    with pytest.raises(DataError, match=cause) as caught:
        table.numbers("y")
    assert (caught.value.column, caught.value.row, caught.value.value) == ("y", row, value)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["007", "7", "07"], ["007", "7", "07"]),
        (["1.1", "1.10", "2"], ["1.1", "1.10", "2"]),
        (["1234567890123456789", "1234567890123456788"], ["1234567890123456789", "1234567890123456788"]),
        (["3.0", "3", "0.50", "NA"], ["3", "3", "0.5", None]),
        (["EU", "NA", "None", ""], ["EU", "NA", "None", None]),
        (["TRUE", "False"], ["true", "false"]),
    ],
)
def test_labels_keep_apart_what_differs(load, cells, labels):
    assert texts(load("y,g\n" + "".join(f"1,{cell}\n" for cell in cells)), "g") == labels


def test_a_place_gives_the_line_when_it_is_not_the_next_number(load):
    assert load("x,y\n1,2\n3,4\n").place(1) == "row 2"
    assert load("Title\n\nx,y\n1,2\n3,4\n").place(1) == "row 2 (line 5)"
    assert load('x,y,z\n1,2,"a\nb"\n\n3,4,c\n').take([1]).place(0) == "row 2 (line 5)"


def test_blank_rows_among_the_data_are_remembered(load):
    table = load('Title\n\nx,y\n\n1,"a\n\nb"\n2,c\n,\n\n3,d\n\n\n')
    assert (table.numbers("x").tolist(), table.blank_rows) == ([1, 2, 3], (0, 2, 2))


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("y\n1\n2\n\n\n5\n\n", [1, 2, np.nan, np.nan, 5]),
        ('y\n""\n2\n3\n', [np.nan, 2, 3]),
        ("y\r\r\n1\r\r\n2\r\r\n4\r\r\n", [1, 2, 4]),
    ],
)
def test_a_blank_row_of_a_single_column_is_an_empty_cell(load, content, values):
    assert_array_equal(load(content).numbers("y"), values)


def test_a_cell_of_two_lines_is_no_gap_before_a_total(load):
    assert load('y,note\n1,a\n2,b\n3,c\n4,"d\ne"\n10,f\n').numbers("y").tolist() == [1, 2, 3, 4, 10]


def test_a_repeated_header_matters_only_when_used(load):
    table = load("x,y, x\n1,2,3\n4,5,6\n")
    assert table.numbers("y").tolist() == [2, 5]
    with pytest.raises(DataError, match="2 columns named x"):
        table.numbers("x")


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(GERMAN.encode("cp1252"))))
    assert read("-").numbers("größe").tolist() == [1.5, -2.25, 1234.5, 0.125]


def test_the_nile():
    table = read(Path(__file__).parents[2] / "examples/data/nile.csv")
    assert (table.names, table.size) == (("year", "flow"), 100)
    assert table.numbers("flow").mean() == pytest.approx(919.35)
