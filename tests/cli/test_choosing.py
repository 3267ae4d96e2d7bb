import json

import numpy as np
import pytest

import thetahat as th
from thetahat.cli import main

FLAT, LINE = "y ~ normal(a, sd)", "y ~ normal(a + b*x, sd)"


@pytest.fixture
def table(tmp_path):
    x = np.arange(40.0)
    y = 10 + 0.3 * x + np.random.default_rng(0).normal(size=40)
    np.savetxt(path := tmp_path / "data.csv", np.column_stack([x, y]), delimiter=",", header="x,y", comments="")
    return str(path)


def test_compare_takes_texts_and_files(table, tmp_path, capsys):
    (model := tmp_path / "line.txt").write_text(LINE)
    assert main(["compare", FLAT, str(model), table, "--criterion", "cv", "--folds", "4", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["names"] == [str(model), FLAT]
    assert found["scores"][FLAT] == th.compare([FLAT], table, "cv", folds=4).scores[FLAT]


def test_rank_prints_and_draws(table, tmp_path, capsys):
    options = ["--families", "gamma, exponential", "--low", "-1", "--plot", str(tmp_path / "leaders.png")]
    assert main(["rank", table, "y", *options]) == 0
    assert "Best: y ~ truncated(gamma" in capsys.readouterr().out
    assert (tmp_path / "leaders.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["compare"], 2, "models and then the data"),
        (["compare", FLAT, "log(y) ~ normal(a, s)"], 2, "different responses"),
        (["compare", FLAT, "--critrion", "bic"], 2, "--critrion"),
        (["compare", "y ~ normal(a + b, sd)"], 3, "No model can be chosen"),
        (["rank"], 2, "Say which column"),
    ],
)
def test_exit_status(table, capsys, arguments, status, words):
    assert main([*arguments, table]) == status
    assert words in "".join(capsys.readouterr())
