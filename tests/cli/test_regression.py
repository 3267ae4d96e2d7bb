"""The flags for regressions."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from thetahat.cli import main


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": list("pqr") * 10, "g": np.repeat(list("stuvwx"), 5)})
    frame["y"] = rng.normal(size=30) + np.repeat(3 * rng.normal(size=6), 5)
    frame.to_csv(tmp_path / "data.csv", index=False)
    return frame, str(tmp_path / "data.csv")


def test_tables_follow_the_fit(table, tmp_path, capsys):
    frame, path = table
    command = ["fit", "y ~ normal(linear(a), s)", path, "--anova", "--means", "a", "--contrasts", "--ratios"]
    assert main([*command, "--residuals", str(tmp_path / "residuals.csv"), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    groups = frame.groupby("a").y
    assert found["anova"]["pvalue"]["a"] == pytest.approx(stats.f_oneway(*(y for _, y in groups)).pvalue)
    assert found["means"]["estimate"] == pytest.approx(groups.mean().to_dict())
    assert found["ratios"]["estimate"]["b[a=q]"] == pytest.approx(np.exp(found["contrasts"]["estimate"]["q - p"]))
    written = pd.read_csv(tmp_path / "residuals.csv")
    assert list(written.response) == pytest.approx(list(frame.y - groups.transform("mean")))
    assert main(command) == 0
    out = capsys.readouterr().out
    assert "F(2, 27)" in out
    assert "r - q" in out


def test_the_population_is_predicted_whatever_the_groups_are(table, tmp_path, capsys):
    frame, path = table
    saved = str(tmp_path / "fit.json")
    assert main(["fit", "y ~ normal(linear(1 + (1 | g)), s)", path, "--save", saved]) == 0
    capsys.readouterr()
    assert main(["predict", saved, path, "--population", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean"] == pytest.approx([frame.y.mean()] * 30)
