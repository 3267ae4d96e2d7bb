"""Lifetimes of which a share never fails."""

import math

import numpy as np
import pytest

import thetahat as th
from thetahat.language.model import Model

NEVER = math.exp(-0.5)


@pytest.mark.parametrize(
    ("family", "never"),
    [
        ("gompertz(-2, 1)", NEVER),
        ("gompertz(2, 1)", 0),
        ("weibull(2, 1)", 0),
        ("shifted(scaled(gompertz(-2, 1), 3), 1)", NEVER),
        ("mixture(0.3, gompertz(-2, 1), exponential(1))", 0.3 * NEVER),
        ("hurdle(gompertz(-2, 1), 0.3)", 0.7 * NEVER),
        ("truncated(gompertz(-2, 1), 1, inf)", math.exp(-0.5 * math.exp(-2))),
        ("truncated(gompertz(-2, 1), 0, 5)", 0),
    ],
)
def test_survival_at_infinity_is_the_share_that_never_fails(family, never):
    model = Model.from_text(f"t ~ {family}", ["t"])
    assert model.expression("survival(t, inf)").number == pytest.approx(never)
    assert model.expression("cdf(t, inf)").number == pytest.approx(1 - never)


def test_rows_without_an_upper_end_include_that_share():
    rng = np.random.default_rng(0)
    t = np.where(rng.random(300) < 0.45, np.inf, rng.exponential(1, 300))
    table = {"t": np.minimum(t, 6), "e": t < 6, "hi": np.where(t < 6, t, np.inf)}
    fit = th.fit("censored(t, e) ~ gompertz(k, r); s = survival(t, inf); closed = exp(r/k)", table)
    k, r = fit.estimate["k"], fit.estimate["r"]
    loglik = np.sum(table["e"] * (np.log(r) + k * table["t"]) - r * np.expm1(k * table["t"]) / k)
    assert fit.estimate["s"] == pytest.approx(math.exp(r / k))
    assert fit.se["s"] == pytest.approx(fit.se["closed"])
    assert fit.loglik == pytest.approx(loglik)
    assert th.fit("between(t, hi) ~ gompertz(k, r)", table).loglik == pytest.approx(loglik)
