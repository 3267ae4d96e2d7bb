import io
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import thetahat as th
from thetahat.cli import main

MODEL = "y ~ normal(a + b*x, sd)"
TABLE = "x,y,g\n" + "".join(f"{x},{2 * x + np.sin(7 * x):.3f},{'pq'[x % 2]}\n" for x in range(12))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(TABLE)
    Path("new.csv").write_text("id,x\na,1\nb,\nc,20\n")


def test_fit_writes_its_files_and_predict_reads_one(capsys):
    assert main(["fit", MODEL, "data.csv", "--save", "f.json", "--plot", "f.png", "--report", "f.html"]) == 0
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")
    assert "<figure>" in Path("f.html").read_text(encoding="utf-8")
    capsys.readouterr()
    expected = th.fit(MODEL, "data.csv").predict("new.csv", 0.9)
    assert main(["predict", "f.json", "new.csv", "--level", "0.9"]) == 0
    assert_allclose(np.genfromtxt(io.StringIO(capsys.readouterr().out), delimiter=",", skip_header=1), expected)
    assert main(["predict", "f.json", "new.csv", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["mean"] == pytest.approx([expected["mean"][0], None, expected["mean"][2]])


@pytest.mark.parametrize(
    "command",
    [["fit", MODEL], ["fit", "y ~ normal(a, sd)"], ["posterior", "y ~ normal(b*x, 1); b ~ normal(0, 9)"]],
)
def test_blank_rows_stay_so_that_the_output_lines_up(command, capsys):
    assert main([*command, "data.csv", "--save", "f.json"]) == 0
    Path("new.csv").write_text("id,x\na,1\nb,2\n")
    Path("gaps.csv").write_text("id,x\na,1\n\n,\nb,2\n\n")
    capsys.readouterr()
    assert main(["predict", "f.json", "new.csv"]) == 0
    header, first, second = capsys.readouterr().out.splitlines()
    assert main(["predict", "f.json", "gaps.csv"]) == 0
    empty = "," * header.count(",")
    assert capsys.readouterr().out.splitlines() == [header, first, empty, empty, second]


def test_a_grave_finding_carries_over(capsys):
    assert main(["fit", "y ~ normal(a + b + c*x, sd)", "data.csv", "--save", "f.json"]) == 3
    assert main(["predict", "f.json", "new.csv"]) == 3
    assert "unidentified" in capsys.readouterr().err


def test_by_fits_each_group(capsys):
    assert main(["fit", MODEL, "data.csv", "--by", "g", "--json", "--plot", "groups.svg"]) == 0
    assert json.loads(capsys.readouterr().out) == th.fit_each(MODEL, "data.csv", by="g").to_dict()
    assert "<svg" in Path("groups.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "g", "--save", "f.json"], "one for each group"),
        (["--save", "data.csv"], "would overwrite an input"),
        (["--save", "f", "--report", "f"], "would overwrite --report"),
        (["--plot", "f.txt"], "picture format"),
        (["--report", "none/f.html"], "no folder"),
    ],
)
def test_bad_outputs_are_refused_before_the_fit(options, message, capsys):
    assert main(["fit", MODEL, "data.csv", *options]) == 2
    printed = capsys.readouterr()
    assert (printed.out, message in printed.err) == ("", True)
    assert Path("data.csv").read_text() == TABLE
