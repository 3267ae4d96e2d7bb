"""A mixture that collapses on tied values."""

import numpy as np
import pytest

import thetahat as th


@pytest.mark.parametrize("method", [th.fit, th.posterior])
def test_a_component_that_rests_on_tied_values_suggests_rounded(method):
    y = np.append(np.random.default_rng(0).normal(10, 2, 60).round(1), [17.0, 17.0, 17.1, 17.1])
    text = "y ~ mixture(0.94, normal(10, 2), normal(m, s)); 16 < m < 18; 0.02 < s < 0.2"
    result = method(text, {"y": y}, prior="flat")
    (finding,) = (finding for finding in result.findings if finding.kind == "ties")
    assert "rounded(y, 0.1) ~ mixture(" in finding.message
