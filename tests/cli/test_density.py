import json

import numpy as np
import polars as pl
import pytest

from thetahat.cli import main


@pytest.fixture
def data(tmp_path):
    values = np.random.default_rng(0).exponential(size=1000)
    pl.DataFrame({"wait": [*values, None], "note": "a", "flat": 1}).write_csv(tmp_path / "data.csv")
    return str(tmp_path / "data.csv")


def test_estimates_an_exponential(data, tmp_path, capsys):
    files = ["--output", str(tmp_path / "grid.csv"), "--plot", str(tmp_path / "plot.png")]
    assert main(["density", data, "wait", "--low", "0", "--json", *files]) == 0
    found, grid = json.loads(capsys.readouterr().out), pl.read_csv(tmp_path / "grid.csv")
    assert (found["n"], found["dropped"], found["bounds"]) == (1000, 1, [0, "inf"])
    assert found["quantiles"]["x"][3] == pytest.approx(np.log(2), abs=0.06)
    np.testing.assert_allclose(grid["density"], np.exp(-grid["x"].to_numpy()), atol=0.15)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_prints_a_summary_and_flags_a_constant(data, capsys):
    assert main(["density", data, "WAIT", "--bandwidth", "0.2", "--low", "-1"]) == 0
    assert "0.2 (given)" in capsys.readouterr().out
    assert main(["density", data, "flat"]) == 3
    assert "flat is 1 in every row" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wiat"], "Did you mean wait"),
        (["note"], "must hold numbers"),
        (["wait", "--high", "1"], "outside"),
        (["wait", "--bandwidth", "wide"], "bandwidth cannot be"),
        (["wait", "--points", "0"], "--points"),
    ],
)
def test_bad_input_is_named(arguments, message, data, capsys):
    assert main(["density", data, *arguments]) == 2
    assert message in capsys.readouterr().err
