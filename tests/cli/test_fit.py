"""`thetahat fit`."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from thetahat.cli import main

NILE = str(Path(__file__).parents[2] / "examples" / "data" / "nile.csv")
MODEL = "flow ~ gamma(shape, rate)"
FLOW = np.genfromtxt(NILE, delimiter=",", names=True)["flow"]


def test_it_prints_the_binding_and_the_estimates(capsys):
    assert main(["fit", MODEL, NILE]) == 0
    out = capsys.readouterr().out
    assert "flow (100 rows)" in out
    assert "shape, rate" in out
    assert f"{stats.gamma.fit(FLOW, floc=0)[0]:.5g}" in out


def test_json_with_a_model_file_and_a_fixed_value(tmp_path, capsys):
    (tmp_path / "model.txt").write_text(f"# The Nile\r\n{MODEL}\r\n", encoding="utf-8-sig")
    assert main(["fit", str(tmp_path / "model.txt"), NILE, "--fixed", "shape=30", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["estimate"]["rate"] == pytest.approx(30 / FLOW.mean())
    assert result["names"] == ["rate"]


def test_labels_and_weights_from_standard_input(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"x,n\nA,1\nB,3\nC,0\n")))
    assert main(["fit", "x ~ categorical(p)", "-", "--weights", "n", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["estimate"] == pytest.approx({"p[A]": 0.25, "p[B]": 0.75, "p[C]": 0})
    assert result["se"]["p[C]"] is None


def test_a_model_may_begin_with_a_minus(capsys):
    assert main(["fit", "-flow ~ normal(m, sd)", NILE, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["estimate"]["m"] == pytest.approx(-FLOW.mean())


def test_a_grave_finding_gives_status_3(capsys):
    assert main(["fit", "flow ~ normal(a + b, sd)", NILE]) == 3
    assert "unidentified" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "content", "options", "words"),
    [
        ("y ~ normal(m,, s)", "y\n1\n2\n", [], "^"),
        ("y ~ nromal(m, s)", "y\n1\n2\n", [], "Did you mean normal?"),
        ("flwo ~ normal(m, s)", "flow\n1\n2\n", [], "Did you mean flow?"),
        ("y ~ normal(m, s)", "y\n1\nabc\n2\n", [], "row 2 has 'abc'"),
        ("y ~ gamma(a, b)", "y\n1\n-2\n", [], "row 2, value -2"),
        ("y ~ normal(m, s)", "y\n", [], "no rows"),
        ("y ~ normal(m, s)", "", [], "empty"),
        ("y ~ normal(m, s)", None, [], "data.csv"),
        ("y = a + b*x", "y\n1\n", [], "~"),
        ("y ~ normal(m, s)", "y\n1\n2\n", ["--fixed", "m"], "NAME=NUMBER"),
        ("y ~ normal(m, s)", "y\n1\n2\n", ["--start", "q=1"], "not a free parameter"),
        ("y ~ normal(m, s)", "y\n1\n2\n", ["--wieghts", "n"], "wieghts"),
        ("y ~ normal(" + "(" * 5000 + "m, s)", "y\n1\n2\n", [], "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gives_one_message_and_status_2(model, content, options, words, tmp_path, capsys):
    if content is not None:
        (tmp_path / "data.csv").write_text(content)
    assert main(["fit", model, str(tmp_path / "data.csv"), *options]) == 2
    out, err = capsys.readouterr()
    assert not out
    assert words in err
    assert err.count("thetahat: ") == 1
