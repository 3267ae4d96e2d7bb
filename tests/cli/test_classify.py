import csv
import io
import json

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB

from thetahat.cli import main

Y = np.arange(40) % 2
X = np.random.default_rng(0).normal(1.5 * Y)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {"kind": np.where(Y, "=cmd()", "ham"), "x": X, "colour": np.where(np.arange(40) % 3, "red", "blue")}
    pl.DataFrame(columns | {"count": np.arange(40) % 4}).write_csv("train.csv")
    (tmp_path / "new.csv").write_text("count,colour,x\n1,green,9\n2,,-3\n")


def run(capsys, *arguments):
    status = main(["classify", "train.csv", "--target", "kind", *arguments])
    return status, *capsys.readouterr()


def test_leaving_one_out_agrees_with_scikit_learn(capsys):
    status, out, _ = run(capsys, "--ignore", "colour", "--ignore", "count", "--folds", "40", "--json")
    shares = cross_val_predict(GaussianNB(), X[:, None], Y, cv=LeaveOneOut(), method="predict_proba")
    assert status == 0
    assert json.loads(out)["log_loss"] == pytest.approx(log_loss(Y, shares))
    assert json.loads(out)["accuracy"] == (shares.argmax(axis=1) == Y).mean()


def test_weights_are_repeated_rows(capsys):
    weighted = json.loads(run(capsys, "--weights", "count", "--folds", "60", "--json")[1])
    pl.read_csv("train.csv")[np.arange(40).repeat(np.arange(40) % 4)].drop("count").write_csv("train.csv")
    assert weighted["log_loss"] == pytest.approx(json.loads(run(capsys, "--folds", "60", "--json")[1])["log_loss"])


def test_predictions_are_csv_in_which_formulas_stay_text(capsys):
    status, out, err = run(capsys, "--predict", "new.csv", "--explain", "--family", "count=categorical")
    first, second = csv.DictReader(io.StringIO(out))
    assert (status, first["kind"], second["kind"], second["(against)"]) == (0, "'=cmd()", "ham", "'=cmd()")
    assert float(first["P(ham)"]) + float(first["P(=cmd())"]) == pytest.approx(1)
    assert float(first["colour"]) == 0
    assert "accuracy" in err


def test_writes_files(capsys, tmp_path):
    status, out, _ = run(capsys, "--predict", "new.csv", "--output", "out.csv", "--plot", "odds.svg")
    assert (status, pl.read_csv("out.csv").shape) == (0, (2, 3))
    assert "log-loss" in out
    assert "colour" in (tmp_path / "odds.svg").read_text()


def test_a_lone_class_and_an_empty_one_are_reported(capsys, tmp_path):
    with open("train.csv", "a") as file:
        file.write("odd,1,red,1\n,1,red,1\n")
    status, out, _ = run(capsys)
    assert status == 0
    assert "41 rows, 1 more dropped" in out
    assert "leave them out: odd" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--family", "x"], "COLUMN=FAMILY"),
        (["--family", "x=gamma"], "gamma needs x > 0"),
        (["--ignore", "color"], "Did you mean colour"),
        (["--folds", "1"], "2 or more"),
        (["--explain"], "--predict"),
        (["--predict", "new.csv", "--output", "train.csv"], "overwrite"),
    ],
)
def test_bad_input_is_named(arguments, message, capsys):
    status, _, err = run(capsys, *arguments)
    assert status == 2
    assert message in err


def test_blank_rows_stay_so_that_the_output_lines_up(capsys, tmp_path):
    (tmp_path / "new.csv").write_text("count,colour,x\n1,red,9\n\n2,red,-3\n")
    assert json.loads(run(capsys, "--predict", "new.csv", "--json")[1])["predictions"]["kind"] == [
        "=cmd()",
        None,
        "ham",
    ]
    assert run(capsys, "--predict", "new.csv")[1].splitlines()[2] == ",,"
