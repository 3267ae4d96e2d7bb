"""Synthetic inputs modelled on public bug reports. Their right values come from algebra or from mpmath."""

import json
import math
from pathlib import Path

import pytest

import thetahat as th

CASES = sorted((Path(__file__).parent / "reports").glob("*.json"))
ALARMS = {"boundary", "unidentified", "separation", "not_converged", "too_few_data"}


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning")
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_report(path):
    case = json.loads(path.read_text(encoding="utf-8"))
    want, rtol = case["expect"], case.get("rtol", {})
    fit = th.fit(case["model"], path.parent / case["data"], **case.get("options", {}))

    kinds, expected = {finding.kind for finding in fit.findings}, {want.get("finding")} - {None}
    assert expected <= kinds
    assert kinds & ALARMS <= expected
    if "unbounded" not in expected:
        assert fit.ok == expected.isdisjoint({"unidentified", "separation"})
    if "loglik" in want:
        assert fit.loglik == pytest.approx(want["loglik"], abs=1e-3)
    for name, value in want.get("estimate", {}).items():
        assert fit.estimate[name] == pytest.approx(value, rel=rtol.get("estimate", 1e-5), abs=0)
    for name, value in want.get("se", {}).items():
        assert fit.se[name] == pytest.approx(value, rel=1e-3, abs=0)
    for name, ends in want.get("profile", {}).items():
        assert list(fit.interval(name, method="profile")) == pytest.approx(ends, rel=1e-3)
    for finding in fit.findings:
        if finding.kind in ("unidentified", "separation"):
            assert all(math.isnan(fit.se[name]) for name in finding.names)
