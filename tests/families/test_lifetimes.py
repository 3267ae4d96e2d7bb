"""Hazards, cure models and expectations, against closed forms and scipy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import thetahat as th
from thetahat.engine import ops
from thetahat.engine.graph import column, constant, parameter, walk
from thetahat.engine.separation import separated
from thetahat.language.model import Model

A, B, T = parameter("a"), parameter("b"), column("y")
INF = math.inf
TIMES = np.array([0.01, 0.4, 1.0, 1.7, 2.2, 6.0])

#: A hazard, its integral from 0, and values of a and b.
HAZARDS = {
    "Makeham": (A + ops.exp(B * T), lambda t, a, b: a * t + ops.expm1(b * t) / b, (0.3, 0.4)),
    "Weibull with a pole": (B / A * (T / A) ** (B - 1), lambda t, a, b: (t / a) ** b, (2, 0.3)),
    "loglogistic": (B / T / (1 + (A / T) ** B), lambda t, a, b: ops.log1p((t / a) ** b), (2, 0.7)),
    "seasonal": (A + ops.sin(B * T), lambda t, a, b: a * t + (1 - ops.cos(b * t)) / b, (1.2, 3)),
    "two negative factors": (A * (ops.cos(T) - B), lambda t, a, b: a * (ops.sin(t) - b * t), (-0.5, 2)),
    "falling to a floor": (A + B * ops.exp(-T), lambda t, a, b: a * t - b * ops.expm1(-t), (1, -0.6)),
    "a hinge": (
        0.2 + A * ops.maximum(T - B, 0),
        lambda t, a, b: 0.2 * t + a * ops.maximum(t - b, 0) ** 2 / 2,
        (1, 0.7),
    ),
    "a jump": (
        ops.where(T < 1.5, A, B * T),
        lambda t, a, b: ops.where(t < 1.5, a * t, 1.5 * a + b * (t * t - 2.25) / 2),
        (1, 0.3),
    ),
    "a jump under a curve": (
        ops.exp(A + B * (T > 1)) / (1 + T),
        lambda t, a, b: ops.exp(a) * ops.where(t > 1, math.log(2) + ops.exp(b) * ops.log((1 + t) / 2), ops.log1p(t)),
        (-1, 1),
    ),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_survival_and_its_derivatives_are_those_of_the_closed_form(kit, name):
    rate, total, (a, b) = HAZARDS[name]
    ours = kit.call("hazard", rate)
    found, true = (kit.jet(expr, ["a", "b"], TIMES, a=a, b=b) for expr in (ours.logsf(T), -total(T, A, B)))
    assert_allclose(found, true, rtol=1e-8, atol=1e-11)
    entered = kit.call("truncated", ours, 0.005, INF)
    between = ops.exp(total(constant(0.005), A, B)) * (ops.exp(-total(T, A, B)) - ops.exp(-total(T + 1, A, B)))
    assert_allclose(*kit.values([ops.exp(entered.log_between(T, T + 1)), between], TIMES, a=a, b=b), rtol=1e-8)
    levels = np.array([1e-9, 0.3, 0.99])
    quantiles = kit.values([ours.quantile(T)], levels, a=a, b=b)[0]
    assert_allclose(kit.values([total(T, A, B)], quantiles, a=a, b=b)[0], -np.log1p(-levels), rtol=1e-6)


def test_rows_with_their_own_arguments_agree_with_rows_that_share_them(kit):
    rate, total, _ = HAZARDS["loglogistic"]
    at = {"a": [1, 2, 2, 3, 1, 2], "b": [[0.5], [2.5]]}
    assert_allclose(*kit.values([kit.call("hazard", rate).logsf(T), -total(T, A, B)], TIMES, **at), rtol=1e-10)


def test_covariates_stay_outside_the_integral():
    x = column("x")
    for rate in (A + ops.exp(A * x + B * ops.sin(T)), B / T * (T / ops.exp(A * x)) ** B, ops.exp(B * (ops.sin(T) - x))):
        assert all(x not in set(walk([term.log_shape, term.signed])) for term in separated(rate, T))


def value_of(family, expression):
    return Model.from_text(f"y ~ {family}", ["y"]).expression(expression).number


@pytest.mark.parametrize(
    ("family", "expression", "true"),
    [
        ("hazard(exp(-y^2))", "survival(y, inf)", math.exp(-math.sqrt(math.pi) / 2)),
        ("hazard(exp(-y))", "quantile(y, 0.9)", INF),
        ("hazard(exp(-y))", "mean(y)", INF),
        ("hazard(2/(1 + y))", "mean(y)", 1),
        ("hazard(2*y)", "sd(y)", stats.weibull_min(2).std()),
        ("hazard(1 - y)", "mean(min(y, 0.5))", integrate.quad(lambda t: math.exp(t * t / 2 - t), 0, 0.5)[0]),
        ("cured(exponential(2), 0.3)", "survival(y, inf)", 0.3),
        ("cured(exponential(2), 0.3)", "quantile(y, 0.35)", math.log(2) / 2),
        ("cured(exponential(2), 0.3)", "quantile(y, 0.8)", INF),
        ("cured(exponential(2), 0.3)", "hazard(y, 1)", 1.4 / (0.7 + 0.3 * math.exp(2))),
        ("cured(exponential(2), 0.3)", "mean(min(y, 3))", 0.9 - 0.35 * math.expm1(-6)),
        ("cured(uniform(0, 1), 0.3)", "survival(y, 2)", 0.3),
        ("cured(geometric(0.5), 0.3)", "mean(y < 3)", 0.7 * 0.875),
        ("truncated(cured(exponential(1), 0.5), 1, inf)", "survival(y, inf)", special.expit(1)),
        ("pareto(3, 10)", "mean(min(y, 5))", 5),
        ("truncated(normal(0, 1), 1, 3)", "mean(min(y, 0.5))", 0.5),
        ("poisson(3)", "mean(min(y, -1))", -1),
        ("weibull(1.5, 60)", "mean(min(y, 50))", 60 * math.gamma(5 / 3) * special.gammainc(2 / 3, (50 / 60) ** 1.5)),
        ("weibull(1.5, 60)", "hazard(y, 30)", 1.5 / 60 * math.sqrt(0.5)),
        ("geometric(0.25)", "hazard(y, 3)", 0.25),
        ("normal(1, 2)", "mean(y^3)", 13),
        ("normal(1, 2)", "sd(exp(y/4))", stats.lognorm(0.5, scale=math.exp(0.25)).std()),
        ("poisson(3)", "mean(y*(y - 1))", 9),
        ("tweedie(2, 1.2, 1.5)", "mean(y + 1)", 3),
        ("cauchy(0, 1)", "mean(abs(y))", INF),
        ("generalized_gamma(0.3, 0.5, 0)", "sd(y)", stats.lognorm(0.5, scale=math.exp(0.3)).std()),
        ("generalized_gamma(0, 0.5, 1)", "survival(y, 2)", math.exp(-4)),
    ],
)
def test_functions_of_a_response(family, expression, true):
    assert value_of(family, expression) == pytest.approx(true, rel=1e-8)


@pytest.mark.parametrize(
    ("family", "expression"),
    [
        ("hazard(1 - y)", "survival(y, 1.5)"),
        ("hazard(0.5 + cos(y))", "survival(y, 7)"),
        ("hazard(1 - 3*y + 2*y^2)", "survival(y, 3)"),
        ("hazard(1 - y)", "quantile(y, 0.9)"),
        ("normal(0, 1)", "mean(log(y))"),
    ],
)
def test_a_negative_hazard_or_an_undefined_value_gives_no_number(family, expression):
    with pytest.raises(th.ModelError, match="is not a number"):
        value_of(family, expression)


@pytest.mark.parametrize(
    ("make", "cdf"),
    [
        (lambda c: c("hazard", ops.exp(-T)), lambda t: -np.expm1(np.expm1(-t))),
        (lambda c: c("hazard", 1 - T), lambda t: -np.expm1(np.minimum(t, 1) ** 2 / 2 - np.minimum(t, 1))),
        (lambda c: c("truncated", c("hazard", 1 / (1 + T)), 1, INF), lambda t: np.maximum(1 - 2 / (1 + t), 0)),
        (lambda c: c("cured", c("exponential", 1), 0.3), lambda t: -0.7 * np.expm1(-t)),
    ],
)
def test_draws_follow_it_and_the_rest_never_fail(kit, make, cdf):
    drawn, times = kit.draws(make(kit.call), 2000), np.append(TIMES, 1e30)
    assert not np.isnan(drawn).any()
    assert_allclose((drawn[:, None] <= times).mean(axis=0), cdf(times), atol=0.04)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_truncated_weibull_that_tends_to_a_pareto_gives_no_wrong_summary(seed):
    table = {"y": stats.pareto(3, scale=10).rvs(200, random_state=seed)}
    summaries = "; capped = mean(min(y, 15)); share = survival(y, 15)"
    fit = th.fit("y ~ truncated(weibull(a, s), 10, inf)" + summaries, table)
    pareto = stats.pareto(1 / np.log(table["y"] / 10).mean(), scale=10)
    assert fit.estimate["share"] == pytest.approx(pareto.sf(15), rel=0.02)
    capped = 10 + integrate.quad(pareto.sf, 10, 15)[0]
    assert math.isnan(fit.estimate["capped"]) or fit.estimate["capped"] == pytest.approx(capped, rel=0.02)
