"""`thetahat show`, the flags that say how to read a file, and output on a narrow code page."""

import io
import json

import pytest

from thetahat.cli import main

WITH_DATA = ["fit", "predict", "posterior", "compare", "rank", "density", "classify", "information", "design", "audit"]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "run.dat").write_bytes("Опыт\n1:2,5:а\n2:4,5:б\n3::Б\n4:8,0:а\n".encode("cp1251"))
    flags = ["--skip", "1", "--names", "x, y, g", "--separator", ":", "--decimal", ",", "--encoding", "cp1251"]
    return [str(tmp_path / "run.dat"), *flags]


def test_show(data, capsys):
    assert main(["show", *data, "--json", "--rows", "3"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert [(column["type"], column["first"]) for column in facts["columns"]] == [
        ("numbers", [1, 2, 3]),
        ("numbers", [2.5, 4.5, None]),
        ("labels", ["а", "б", "Б"]),
    ]
    assert main(["show", *data]) == 0
    out = capsys.readouterr().out
    assert all(words in out for words in ("4 rows", "2.5, 4.5, -, 8", "line 1 (skipped)", "'Б' and 'б'"))


def test_show_names_the_cell_that_keeps_a_column_from_being_numbers(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("1\t2\n2\t4x\n3\t7\n")
    assert main(["show", str(tmp_path / "a.csv"), "--no-header", "--separator", "tab"]) == 0
    assert "column 2 must hold numbers, but row 2 (line 2) has '4x'" in capsys.readouterr().out


def test_a_fit_takes_the_flags(data, capsys):
    assert main(["fit", "y ~ normal(m, 1)", *data, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["estimate"]["m"] == pytest.approx(5)


@pytest.mark.parametrize("command", [*WITH_DATA, "show"])
def test_help_lists_the_flags_on_any_code_page(command, monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1251"))
    assert main(["--help"]) == main([command, "--help"]) == 0
    terminal.flush()
    assert b"--separator" in terminal.buffer.getvalue()
