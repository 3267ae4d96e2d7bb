"""`thetahat information` and `thetahat design`."""

import json
import math

import pytest
from scipy.stats import norm

import thetahat as th
from thetahat.cli import main


def test_information(capsys, tmp_path):
    line = ["information", "y ~ bernoulli(p)", "--at", "p=0.3", "--n", "50", "--target", "logit(p)", "--se", "0.1"]
    assert main([*line, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["matrix"] == [[pytest.approx(50 / 0.21)]]
    assert printed["sample_size"] == {"logit(p)": 477}
    assert main([*line, "--plot", str(tmp_path / "bounds.svg")]) == 0
    assert "477" in capsys.readouterr().out
    assert "least standard error" in (tmp_path / "bounds.svg").read_text(encoding="utf-8")


def test_censoring(capsys):
    assert main(["information", "exponential", "--at", "rate=1", "--censoring", ",2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["matrix"] == [[pytest.approx(1 - math.exp(-2))]]


def test_exit_status(capsys):
    assert main(["information", "y ~ uniform(0, t)", "--at", "t=1"]) == 2
    assert "support" in capsys.readouterr().err
    assert main(["information", "y ~ normal(a + b, 1)", "--at", "a=1,b=2"]) == 3


def test_design_from_text_and_from_a_saved_fit(capsys, tmp_path):
    candidates, runs, saved = (str(tmp_path / name) for name in ("candidates.csv", "runs.csv", "fit.json"))
    (tmp_path / "candidates.csv").write_text("x\n0\n1\n2\n")
    assert (
        main(["design", "y ~ normal(a + b*x, 1)", candidates, "--at", "a=0,b=1", "--runs", "2", "--output", runs]) == 0
    )
    assert (tmp_path / "runs.csv").read_text().split() == ["index,x", "0,0.0", "2,2.0"]
    th.fit("y ~ normal(a + b*x, 1)", {"x": [0, 0, 1], "y": [0.1, 0.3, 1.2]}).save(saved)
    capsys.readouterr()
    assert main(["design", saved, candidates, "--target", "b", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["indices"] == [2]
    assert main(["design", saved, candidates, "--output", candidates]) == 2


def test_limits_may_start_with_a_negative_number(capsys):
    line = ["information", "y ~ normal(mu, 1)", "--at", "mu=0", "--json"]
    assert main([*line, "--bins", "-1,1"]) == 0
    assert json.loads(capsys.readouterr().out)["matrix"] == [[pytest.approx(2 * norm.pdf(1) ** 2 / norm.sf(1))]]
    assert main([*line, "--censoring", "-1,1"]) == 0


def test_runs_keep_the_ids_that_a_float_would_change(tmp_path):
    candidates, runs = tmp_path / "candidates.csv", tmp_path / "runs.csv"
    candidates.write_text("well,code,x\n007,1234567890123456789,0\n008,5,1\n010,1234567890123456787,2\n")
    line = ["design", "y ~ normal(a + b*x, 1)", str(candidates), "--at", "a=0,b=1", "--runs", "2"]
    assert main([*line, "--output", str(runs)]) == 0
    assert runs.read_text().split()[1:] == ["0,007,1234567890123456789,0.0", "2,010,1234567890123456787,2.0"]
