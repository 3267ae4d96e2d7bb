"""A hidden chain's own score and information, against differences of the filter that its graph holds."""

import numpy as np
import pytest

from thetahat.engine import sweep
from thetahat.engine.rows import Rows
from thetahat.language.prepare import prepare
from thetahat.likelihood import chain_sum
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.chain_passes import ChainPasses

TEXTS = [
    "state ~ markov(3); y ~ normal(m[state] + b[h]*x, s[state]); k ~ poisson(exp(c*x))",
    "state ~ markov(2); y ~ normal(m[state] + phi*lag(y - m[state]), s); k ~ poisson(rate[state] + c*x)",
]


def two_datasets(text):
    """Two series with a gap, under two sets of uneven weights."""
    rng = np.random.default_rng(0)
    table = {"t": np.arange(24), "g": np.arange(24) // 15, "h": np.arange(24) % 2, "x": rng.random(24)}
    table |= {"y": np.where(table["t"] == 6, np.nan, rng.normal(size=24)), "k": rng.poisson(2, 24)}
    model, dataset = prepare(f"order t by g; {text}", table)
    weights = dataset.rows.frequencies * rng.integers(3, size=(2, 24))
    likelihood = make_likelihood(model, Rows(24, dataset.rows.columns, weights))
    return likelihood, np.clip(rng.uniform(0.2, 0.8, (3, likelihood.transform.size)), likelihood.low, likelihood.high)


@pytest.mark.parametrize("text", TEXTS)
def test_derivatives_are_those_of_the_graph(text):
    likelihood, theta = two_datasets(text)
    index, free = np.array([1, 0, 1]), likelihood.free
    value, score, information = likelihood.value_grad_hess(theta, index)
    assert likelihood.row_term.chain is not None
    assert value == pytest.approx(likelihood.pointwise(theta, index).sum(axis=1), rel=1e-12)
    assert value == pytest.approx(likelihood.value(theta, index), rel=1e-12)
    for at, step in zip(np.flatnonzero(free), 1e-6 * np.eye(len(free))[free], strict=True):
        above, below = (likelihood.value_grad(theta + sign * step, index) for sign in (1, -1))
        assert score[:, at] == pytest.approx((above[0] - below[0]) / 2e-6, abs=1e-6)
        assert information[:, at] == pytest.approx((below[1] - above[1]) / 2e-6, abs=1e-6)


def test_numpy_gives_what_the_compiled_passes_give(monkeypatch):
    likelihood, theta = two_datasets(TEXTS[0])
    compiled = likelihood.value_grad_hess(theta)
    monkeypatch.setattr(sweep, "can_compile", lambda: False)
    monkeypatch.setattr(chain_sum, "chain_passes", ChainPasses)
    for found, expected in zip(two_datasets(TEXTS[0])[0].value_grad_hess(theta), compiled, strict=True):
        assert found == pytest.approx(expected, abs=1e-10)
