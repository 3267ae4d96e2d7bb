"""`thetahat audit`."""

import json

import numpy as np
import pytest

import thetahat as th
from thetahat.cli import main

LINE = ["audit", "y ~ normal(mu, sd)", "--truth", "mu=1,sd=2", "--reps", "50"]


def test_json_is_the_functions_result(capsys):
    assert main([*LINE, "--n", "10,40", "--estimator", "ml,median", "--interval", "wald", "--json"]) == 0
    same = th.audit(LINE[1], {"mu": 1, "sd": 2}, [10, 40], ["ml", np.median], ["wald"], reps=50)
    assert json.loads(capsys.readouterr().out) == same.to_dict()


def test_saved_fit_with_a_stated_target_and_a_plot(capsys, tmp_path):
    th.fit("exponential", [1.0, 2.5, 0.3, 4.0, 1.1]).save(tmp_path / "fit.json")
    line = ["audit", str(tmp_path / "fit.json"), "--estimator", "mean:1/rate", "--reps", "30"]
    assert main([*line, "--plot", str(tmp_path / "audit.svg")]) == 0
    assert "1/rate = 1.78" in capsys.readouterr().out
    assert "Coverage of 1/rate" in (tmp_path / "audit.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("more", "names"),
    [
        (["ml,median:mu,max:quantile(y, 0.9)"], ["ml", "median:mu", "max:quantile(y, 0.9)"]),
        (["ml,map", "--curve", "density"], ["ml", "map"]),
    ],
)
def test_estimators_between_commas(capsys, more, names):
    assert main([*LINE, "--json", "--estimator", *more]) == 0
    assert list(dict.fromkeys(row["estimator"] for row in json.loads(capsys.readouterr().out)["rows"])) == names


def test_curves(capsys):
    assert main([*LINE, "--curve", "density", "--estimator", "ml", "--estimator", "y ~ normal(m, 9)"]) == 0
    assert "The least is that of ml." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("more", "message"), [(["--n", "ten"], "whole numbers"), (["--estimator", "medain"], "median")]
)
def test_bad_input(capsys, more, message):
    assert main([*LINE, *more]) == 2
    assert message in capsys.readouterr().err


def test_grave_finding(capsys):
    assert main(["audit", "y ~ normal(a + b, 1)", "--truth", "a=0,b=1", "--reps", "5"]) == 3
    assert "unidentified" in capsys.readouterr().out
