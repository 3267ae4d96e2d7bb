"""Values and derivatives where a family tends to another, where a shape crosses 0, and at the ends of a range."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import thetahat as th
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import parameter, walk
from thetahat.engine.ops import exp, expit, log_expit, ndtr
from thetahat.engine.program import Program
from thetahat.engine.rows import Rows

EXTREMES = [
    ("student_t", (1e12, 1.0, 2.0), [-7.0, 0.3, 1.0]),
    ("negative_binomial", (4.2, 1e14), [0, 1, 13]),
    ("negative_binomial", (1e9, 2.5), [0, 3e8, 1e9 + 7]),
    ("negative_binomial", (1e9, 1e12), [1e9 + 31000]),
    ("negative_binomial", (50.0, 1e-6), [0, 2, 1e7]),
    ("beta_binomial", (20, 3e12, 7e12), [0, 5, 20]),
    ("beta_binomial", (1e9, 2.0, 3.0), [0, 4e8]),
    ("beta_binomial", (20, 1e-6, 2e-6), [0, 5, 20]),
    ("lomax", (1e12, 2e12), [0.0, 0.1, 9.0]),
    ("burr", (2.0, 1e12, 1e6), [0.01, 1.3]),
    ("gamma", (2.0**40, 2.0**38), [4.000004, 3.99999]),
    ("gamma", (0.003, 1.0), [1e-250, 2.0]),
    ("inverse_gamma", (2.0**40, 2.0**42), [4.000004]),
    ("beta", (2.0**40, 3 * 2.0**40), [0.2500003]),
    ("beta", (2.5, 1e12), [1e-12]),
    ("poisson", (1e9,), [1e9 - 40000, 1e9 + 9000]),
    ("binomial", (4e9, 0.25), [1e9 + 20000]),
    ("inverse_gaussian", (1e12, 2.0), [0.1, 50.0]),
    ("skew_normal", (0.0, 2.0, 1e8), [-1.0, -1e-8, 3e-8, 1.0]),
    ("von_mises", (1.0, 1e15), [1 + 3e-8]),
    ("von_mises", (1.0, 50.0), [1.2, -40.0]),
    ("von_mises", (1.0, 1e-9), [2.0]),
    ("normal", (3e-9, 1e-9), [1e-9]),
    ("weibull", (2.0, 1e9), [3e8]),
    *(("gev", (1.0, 2.0, shape), [-2.0, 1.0, 9.0]) for shape in (0, -1e-9, 0.0249, 0.0251)),
    *(("gpd", (2.0, shape), [0.0, 9.0]) for shape in (0, 1e-9, -1e-4)),
    *(("gompertz", (shape, 0.3), [0.0, 5.0]) for shape in (0, 1e-9, -0.0199, -2.0)),
    *(("generalized_gamma", (0.5, 0.7, q), [0.05, 30.0]) for q in (0, 1e-9, -0.05)),
    *(("pearson3", (1.0, 2.0, skew), [-4.0, 6.0]) for skew in (0, 1e-9, -0.05)),
]


@pytest.mark.parametrize(("name", "args", "points"), EXTREMES, ids=str)
def test_log_density_holds_at_extremes(kit, name, args, points):
    subject = kit.Subject(name, args)
    found = kit.jet(subject.moving.logpdf(kit.Y), subject.names, points, **subject.at).T
    for y, row in zip(points, found, strict=True):
        true = subject.true_logpdf(y, digits=200)
        # The last digit of y moves the value by √shape roundings.
        assert row[0] == pytest.approx(true[0], rel=1e-11, abs=1e-15 * math.sqrt(max(args)))
        assert_allclose(row[1:], true[1:], rtol=1e-8, atol=1e-14 * np.abs(true[1:]).max(), err_msg=f"y = {y}")


@pytest.mark.parametrize("huge", [1e8, 1e12, 1e20])
@pytest.mark.parametrize(
    ("name", "named", "usual"),
    [
        ("student_t", {"loc": 1, "scale": 2, "df": None}, lambda x: (x, 1, 2)),
        ("negative_binomial", {"mean": 4.25, "size": None}, lambda x: (4.25, x)),
        ("beta_binomial", {"n": 20, "p": 0.25, "precision": None}, lambda x: (20, x / 4, 3 * x / 4)),
    ],
)
def test_the_slope_towards_a_limit_keeps_its_digits_as_it_vanishes(kit, name, named, usual, huge):
    ours = kit.call(name, **{key: x or huge * exp(parameter("u")) for key, x in named.items()})
    for y in (0, 2, 9):
        true = kit.true_jet(lambda u, y=y: kit.LOGPDF[name](mp.mpf(y), *map(mp.mpf, usual(huge * mp.exp(u)))), [0], 200)
        assert_allclose(kit.jet(ours.logpdf(kit.Y), ["u"], y, u=0), true, rtol=1e-11)


@pytest.mark.parametrize("evaluator", ["interpreter", "kernel"])
def test_a_huge_gamma_shape_is_apart_from_the_mean(kit, evaluator):
    y = 4 + 4e-6 * np.random.default_rng(0).standard_normal(20)
    logpdf = kit.call("gamma", shape=1e12 * exp(parameter("u")), mean=4 * exp(parameter("v"))).logpdf_inside(kit.Y)
    first, second = hessian(logpdf, [parameter("u"), parameter("v")])
    program = Program([logpdf, *first, second[0, 0], second[0, 1], second[1, 1]], {"u": 0, "v": 1}, evaluator)

    def total(u, v):
        return sum(kit.LOGPDF["gamma"](mp.mpf(x), 1e12 * mp.exp(u), 1e12 / 4 * mp.exp(u - v)) for x in y)

    assert_allclose(program.sums(np.zeros((1, 2)), Rows(20, {"y": y}))[0], kit.true_jet(total, [0, 0], 120), rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "args", "limit"),
    [
        ("student_t", ("x", 1, 2), stats.norm(1, 2)),
        ("negative_binomial", (4.2, "x"), stats.poisson(4.2)),
        ("skew_normal", (0, 2, "x"), stats.halfnorm(scale=2)),
    ],
)
def test_an_estimate_at_infinity_gives_the_limit(kit, name, args, limit):
    ours, levels = kit.call(name, *args), [0.1, 0.5, 0.99]
    y = limit.ppf(levels)
    logpdf = limit.logpmf(y) if ours.discrete else limit.logpdf(y)
    assert_allclose(kit.values([ours.logpdf(kit.Y), ours.logsf(kit.Y)], y, x=math.inf), [logpdf, limit.logsf(y)])
    assert_allclose(kit.values([ours.quantile(kit.Y)], levels, x=math.inf)[0], y)
    assert_allclose(kit.values([ours.mean(), ours.variance()], x=math.inf), limit.stats("mv"))
    assert kit.draws(ours, 4000, x=math.inf).mean() == pytest.approx(limit.mean(), abs=0.15)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("gev", (1, 2, "k")),
        ("gpd", (2, "k")),
        ("gompertz", ("k", 0.5)),
        ("pearson3", (1, 2, "k")),
        ("generalized_gamma", (0.2, 0.5, "k")),
    ],
)
def test_everything_is_smooth_as_the_shape_crosses_zero(kit, name, args):
    ours, step = kit.call(name, *args), 1e-4
    exprs = [ours.logsf(kit.Y), ours.logcdf(kit.Y), ours.quantile(kit.Y)] + [ours.mean(), ours.variance()] * (
        name != "gompertz"
    )
    for expr in exprs:
        value, slope, bend = kit.jet(expr, ["k"], 0.8, k=[-step, 0, step])
        assert_allclose([slope[1], bend[1]], [(x[2] - x[0]) / (2 * step) for x in (value, slope)], rtol=1e-5, atol=1e-9)


def test_a_logistic_regression_does_not_underflow(kit):
    for ours in (kit.call("bernoulli", expit(parameter("x"))), kit.call("bernoulli", logit="x")):
        assert ours.logpdf_inside(kit.Y).op is log_expit
        assert_allclose(kit.jet(ours.logpdf(kit.Y), ["x"], [0, 1], x=900), [[-900, 0], [-1, 0], [0, 0]])
    ours = kit.call("binomial", 5, expit(parameter("x")))
    assert_allclose(kit.jet(ours.logpdf(kit.Y), ["x"], [0, 5], x=900), [[-4500, 0], [-5, 0], [0, 0]], atol=1e-12)
    assert kit.values([kit.call("bernoulli", ndtr(parameter("x"))).logpdf(kit.Y)], 0, x=50) == pytest.approx(
        stats.norm.logsf(50)
    )


def test_a_probability_or_a_mean_may_sit_on_its_bound(kit):
    for name, args, n in (("bernoulli", ["p"], 1), ("binomial", [6, "p"], 6)):
        ours = kit.call(name, *args)
        assert_allclose(kit.jet(ours.logpdf(kit.Y), ["p"], [0, n], p=[0, 1]), [[0, 0], [-n, n], [-n, -n]], atol=1e-12)
        assert (kit.values([ours.logpdf(kit.Y)], [n, 0], p=[0, 1]) == -math.inf).all()
        assert_allclose(kit.values([ours.logcdf(kit.Y)], n // 2, p=[0, 1])[0], [0, -math.inf])
        assert_allclose(kit.values([ours.quantile(kit.Y)], 0.5, p=[0, 1])[0], [0, n])
    for ours in (kit.call("poisson", "m"), kit.call("negative_binomial", "m", 2)):
        assert_allclose(kit.jet(ours.logpdf(kit.Y), ["m"], 0, m=0)[:2], [0, -1])
        assert_allclose(
            kit.values([ours.logpdf(kit.Y), ours.logsf(kit.Y), ours.logcdf(kit.Y)], 2, m=0), [-math.inf] * 2 + [0]
        )
    assert_allclose(kit.jet(kit.call("geometric", "p").logpdf(kit.Y), ["p"], 0, p=1), [0, 1, -1])


def test_a_defective_gompertz_keeps_its_survivors(kit):
    ours, never = kit.call("gompertz", -0.5, 0.3), math.exp(-0.6)
    assert_allclose(np.exp(kit.values([ours.logsf(kit.Y)], 1e6)), never)
    assert_allclose(
        kit.values([ours.log_between(kit.Y, parameter("high")), ours.logsf(kit.Y)], 2, high=math.inf),
        -0.6 * (1 - 1 / math.e),
    )
    assert ours.mean().number == kit.values([ours.quantile(kit.Y)], 0.5) == math.inf
    assert np.isinf(kit.draws(ours, 5000)).mean() == pytest.approx(never, abs=0.03)
    assert 0 < kit.call("truncated", ours, 0, 4).mean().number < 2


def test_an_interval_of_angles_is_an_arc(kit):
    between = kit.call("von_mises", 0.3, 1.5).log_between(kit.Y, kit.Y + 1)
    y = np.array([-9.0, 0, 3, 50])
    assert_allclose(
        np.exp(kit.values([between], y)[0]), stats.vonmises(1.5, 0.3).cdf(y + 1) - stats.vonmises(1.5, 0.3).cdf(y)
    )
    assert kit.values([kit.call("von_mises", 0, 1e15).logsf(kit.Y)], 2 / math.sqrt(1e15)) == pytest.approx(
        stats.norm.logsf(2)
    )


@pytest.mark.parametrize("width", [1e-12, 1e-7, 1e-4, 1e-2])
def test_a_narrow_interval_does_not_cancel(kit, width):
    ours, high = kit.call("normal", "m", "s"), 0.7 + width
    true = kit.true_jet(lambda m, s: mp.log(mp.ncdf(high, m, s) - mp.ncdf(0.7, m, s)), [0.1, 1.3])
    assert_allclose(
        kit.jet(ours.log_between(kit.Y, parameter("high")), ["m", "s"], 0.7, high=high, m=0.1, s=1.3), true, rtol=1e-9
    )


def test_a_weibull_row_costs_one_exponential(kit):
    logpdf = kit.call("weibull", exp(parameter("u")), exp(parameter("v"))).logpdf_inside(kit.Y)
    per_row = [node.op.name for node in walk([logpdf]) if node.by_row and node.has_parameters]
    assert [name for name in per_row if name not in ("add", "subtract", "multiply")] == ["exp"]


def test_a_crystal_ball_with_an_exponential_tail_is_a_limit():
    fit = th.fit("crystal_ball", -stats.exponnorm.rvs(1.5, size=500, random_state=1))
    assert fit.ok
    assert fit.estimate["m"] == math.inf


def test_a_voigt_profile_may_lose_either_width():
    levels = (np.arange(100) + 0.5) / 100
    normal = th.fit("voigt", stats.norm.ppf(levels))
    assert normal.estimate["gamma"] == 0
    assert normal.loglik == pytest.approx(th.fit("normal", stats.norm.ppf(levels)).loglik, abs=1e-4)
    cauchy = th.fit("voigt", stats.t.ppf(levels, 0.7))
    assert cauchy.estimate["sigma"] == 0
    assert cauchy.loglik == pytest.approx(th.fit("cauchy", stats.t.ppf(levels, 0.7)).loglik, abs=1e-4)
