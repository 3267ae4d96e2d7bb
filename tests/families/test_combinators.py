"""Combinators, alone and nested, against densities put together from scipy's."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from thetahat.engine.graph import column_names, constant, parameter, substitute, unknowns
from thetahat.engine.ops import cos, exp, expit
from thetahat.families import COMBINATORS
from thetahat.families.member import holds

INF = math.inf
A, B = parameter("a"), parameter("b")
norm, gamma, poisson = stats.norm.pdf, stats.gamma.pdf, stats.poisson.pmf

#: The distribution, its parameters a and b, a multiple of its density, and places that bound its mass or are kinks.
CASES = {
    "truncated": (lambda c, y: c("truncated", c("normal", A, B), 1, 4), (0.5, 2), lambda y: norm(y, 0.5, 2), [1, 4]),
    "far truncated": (
        lambda c, y: c("truncated", c("normal", A, B), low=50),
        (0, 1),
        lambda y: np.exp(1250 - y * y / 2),
        [50, 51],
    ),
    "truncated gamma": (lambda c, y: c("truncated", c("gamma", A, B), high=3), (3, 1), lambda y: gamma(y, 3), [0, 3]),
    "truncated laplace": (
        lambda c, y: c("truncated", c("laplace", A, B), 0, 3),
        (1, 2),
        lambda y: np.exp(-abs(y - 1) / 2),
        [0, 1, 3],
    ),
    "truncated arc": (
        lambda c, y: c("truncated", c("von_mises", A, B), 2, 6),
        (0.5, 1),
        lambda y: np.exp(np.cos(y - 0.5)),
        [2, 6],
    ),
    "shifted": (lambda c, y: c("shifted", c("weibull", 3, B), A), (5, 2), stats.weibull_min(3, 5, 2).pdf, [5, 13]),
    "scaled": (lambda c, y: c("scaled", c("beta", B, 3), A), (7, 2), stats.beta(2, 3, scale=7).pdf, [0, 7]),
    "shifted scaled": (
        lambda c, y: c("shifted", c("scaled", c("beta", 2, 3), B), A),
        (-4, 2),
        stats.beta(2, 3, -4, 2).pdf,
        [-4, -2],
    ),
    "truncated shifted": (
        lambda c, y: c("truncated", c("shifted", c("gamma", 3, B), A), 0, 6),
        (1, 1),
        lambda y: gamma(y - 1, 3),
        [1, 6],
    ),
    "extended": (
        lambda c, y: c("extended", A, c("normal", -2, 1), B, c("normal", 3, 0.5)),
        (2, 6),
        lambda y: 0.25 * norm(y, -2) + 0.75 * norm(y, 3, 0.5),
        [-12, 0, 9],
    ),
    "mixture": (
        lambda c, y: c("mixture", 0.2, c("normal", A, 1), B, c("normal", 3, 0.5), c("uniform", 0, 9)),
        (-2, 0.3),
        lambda y: 0.2 * norm(y, -2) + 0.3 * norm(y, 3, 0.5) + 0.5 * stats.uniform.pdf(y, 0, 9),
        [-12, 0, 9],
    ),
    "truncated mixture": (
        lambda c, y: c("truncated", c("mixture", B, c("normal", A, 0.5), c("exponential", 0.3)), 1, 9),
        (4, 0.4),
        lambda y: 0.4 * norm(y, 4, 0.5) + 0.18 * np.exp(-0.3 * y),
        [1, 4, 9],
    ),
    "density": (lambda c, y: c("density", y**A * exp(-B * y), 0, INF), (2, 3), lambda y: gamma(3 * y, 3), [0, 20]),
    "density on an interval": (
        lambda c, y: c("density", 1 + A * cos(y) + B * y, 0, 3),
        (0.5, 0.2),
        lambda y: 1 + np.cos(y) / 2 + y / 5,
        [0, 3],
    ),
    "truncated shifted density": (
        lambda c, y: c("shifted", c("truncated", c("density", exp(-abs(y - A) / B), -INF, INF), 0, 3), 2),
        (1, 2),
        lambda y: np.exp(-abs(y - 3) / 2),
        [2, 3, 5],
    ),
    "truncated counts": (
        lambda c, y: c("truncated", c("negative_binomial", A, B), 0.5, 9),
        (4, 2),
        stats.nbinom(2, 1 / 3).pmf,
        [1, 9],
    ),
    "shifted counts": (
        lambda c, y: c("shifted", c("truncated", c("geometric", A / B), 1, 6), 2),
        (1, 4),
        lambda y: 0.75**y,
        [3, 8],
    ),
    "zero_inflated": (
        lambda c, y: c("zero_inflated", c("poisson", A), B),
        (3, 0.2),
        lambda y: 0.2 * (y == 0) + 0.8 * poisson(y, 3),
        [0, 40],
    ),
    "hurdle": (
        lambda c, y: c("hurdle", c("poisson", A), B),
        (3, 0.02),
        lambda y: 0.02 * (y == 0) + 0.98 * (y > 0) * poisson(y, 3) / stats.poisson.sf(0, 3),
        [0, 40],
    ),
    "zero_inflated of truncated counts": (
        lambda c, y: c("zero_inflated", c("truncated", c("poisson", A), 2, INF), B),
        (3, 0.2),
        lambda y: 0.2 * (y == 0) + 0.8 * (y > 1) * poisson(y, 3) / stats.poisson.sf(1, 3),
        [0, 40],
    ),
    "truncated mixture of counts": (
        lambda c, y: c(
            "truncated", c("mixture", B, c("zero_inflated", c("binomial", 4, 0.4), 0.5), c("poisson", A)), 0, 8
        ),
        (7, 0.3),
        lambda y: 0.15 * (y == 0) + 0.15 * stats.binom.pmf(y, 4, 0.4) + 0.7 * poisson(y, 7),
        [0, 8],
    ),
}


class Case:
    def __init__(self, kit, make, at, height, cuts):
        self.ours, self.at, self.height, self.cuts = make(kit.call, kit.Y), {"a": at[0], "b": at[1]}, height, cuts
        self.total = self.area()
        self.y = np.linspace(cuts[0], min(cuts[-1], cuts[0] + 15), 9)[1:-1] * 0.999 + 0.001 * cuts[0]
        self.y = np.floor(self.y) if self.ours.discrete else self.y

    def area(self, f=np.ones_like, low=-INF, high=INF):
        if self.ours.discrete:
            y = np.arange(self.cuts[0], self.cuts[-1] + 1.0)
            return np.sum(self.height(y) * f(y) * (low < y) * (y <= high))
        cuts, (nodes, weights) = np.clip(self.cuts, low, high), GAUSS
        half = np.diff(cuts)[:, None] / 2
        y = cuts[:-1, None] + half * (1 + nodes)
        return np.sum(self.height(y) * f(y) * half * weights)


GAUSS = np.polynomial.legendre.leggauss(100)


@pytest.fixture(params=CASES)
def case(request, kit):
    return Case(kit, *CASES[request.param])


def test_every_combinator_has_a_case(kit):
    lifetimes = {"hazard", "cured"}  # they may have a mass at infinity, so test_lifetimes.py has their cases
    assert {make(kit.call, kit.Y).name for make, *_ in CASES.values()} | lifetimes == COMBINATORS.keys()


def test_density_tails_and_moments(case, kit):
    ours, y = case.ours, case.y
    found = kit.values(
        [
            ours.logpdf(kit.Y),
            ours.logpdf_inside(kit.Y),
            ours.logcdf(kit.Y),
            ours.logsf(kit.Y),
            ours.log_between(kit.Y, kit.Y + 2),
        ],
        y,
        **case.at,
    )
    areas = [[case.area(high=x), case.area(low=x), case.area(low=x, high=x + 2)] for x in y]
    assert_allclose(
        np.exp(found) * case.total, [case.height(y), case.height(y), *np.transpose(areas)], rtol=1e-9, atol=1e-16
    )
    mean = case.area(lambda x: x) / case.total
    variance = case.area(lambda x: (x - mean) ** 2) / case.total
    assert_allclose(kit.values([ours.mean(), ours.variance()], **case.at), [mean, variance], rtol=1e-9)
    ends = kit.values([ours.logpdf(kit.Y), ours.logcdf(kit.Y), ours.logsf(kit.Y)], [-INF, INF], **case.at)
    assert_allclose(ends, [[-INF, -INF], [-INF, 0], [0, -INF]])


def test_quantiles_and_draws(case, kit):
    levels = np.array([0.003, 0.21, 0.6, 0.98])
    y = kit.values([case.ours.quantile(kit.Y)], levels, **case.at)[0]
    below = np.array([case.area(high=x) for x in y]) / case.total
    if case.ours.discrete:
        assert (below >= levels).all()
        assert (np.array([case.area(high=x - 1) for x in y]) / case.total < levels).all()
    else:
        assert_allclose(below, levels, rtol=1e-9)
    drawn = kit.draws(case.ours, 4000, **case.at)
    assert_allclose((drawn[:, None] <= y).mean(axis=0), below, atol=0.03)
    assert np.isfinite(kit.values([case.ours.logpdf(kit.Y)], drawn[:200], **case.at)).all()


def test_derivatives_are_the_slopes_of_the_values(case, kit):
    ours, step = case.ours, 1e-5
    at = {
        name: x + step * np.array(moves)
        for (name, x), moves in zip(case.at.items(), ([0, 1, -1, 0, 0], [0, 0, 0, 1, -1]), strict=True)
    }
    for expr in (ours.logpdf(kit.Y), ours.logsf(kit.Y), ours.mean(), ours.quantile(constant(0.6))):
        found = kit.jet(expr, ["a", "b"], case.y[2], **at)
        by_a, by_b = ((found[:, i] - found[:, i + 1]) / (2 * step) for i in (1, 3))
        assert_allclose(found[1:, 0], [by_a[0], by_b[0], by_a[1], by_b[1], by_b[2]], rtol=1e-5, atol=1e-6)


def test_arguments_and_map_reach_every_parameter_and_no_column(case, kit):
    exprs = [argument.expr for argument in case.ours.arguments()]
    assert (set(unknowns(exprs)), column_names(exprs)) == ({A, B}, [])
    fixed = case.ours.map(lambda expr: substitute([expr], {A: constant(case.at["a"]), B: constant(case.at["b"])})[0])
    assert_allclose(np.exp(kit.values([fixed.logpdf(kit.Y)], case.y)[0]) * case.total, case.height(case.y))


def guessed(kit, ours, y, rng):
    """The mean log density under a guess, whatever expressions it is for."""
    guess = {expr: constant(x) for expr, x in ours.guess(kit.sample(y), rng)}
    fixed = ours.map(lambda expr: substitute([expr], guess)[0])
    assert all(holds(domain, expr.number) for expr, domain, _ in fixed.arguments())
    return kit.values([fixed.logpdf(kit.Y)], y).mean()


def test_guesses_make_every_row_possible_and_one_is_good(case, kit):
    y = kit.draws(case.ours, 300, **case.at)
    found = [guessed(kit, case.ours, y, rng) for rng in (None, *map(np.random.default_rng, range(6)))]
    assert np.isfinite(found[0])
    assert np.nanmax(found) > kit.values([case.ours.logpdf(kit.Y)], y, **case.at).mean() - 0.25


def test_guess_and_linked_argument_never_fail(case, kit):
    for y in ([], [0], [2, 2, 2], [-1, 0, math.nan, INF], [1e-300, 1e300]):
        for rng in (None, np.random.default_rng(0)):
            assert all(math.isfinite(x) for _, x in case.ours.guess(kit.sample(y), rng))
        linked = case.ours.linked_argument(kit.sample(y))
        assert linked is None or np.isfinite(linked[1]).all()


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_random_guesses_cover_thresholds_and_splits(kit, unit):
    rng = np.random.default_rng(1)
    shifted = kit.call("shifted", kit.call("weibull", "k", "s"), "start")
    y = unit * (100 + rng.weibull(2, 200))
    gaps = np.array([y.min() - dict(shifted.guess(kit.sample(y), rng))[parameter("start")] for _ in range(60)]) / unit
    assert 0 < gaps.min() < 0.003 < 1 < gaps.max()
    mixture = kit.call("mixture", "w", kit.call("normal", "m1", "s1"), kit.call("normal", "m2", "s2"))
    y = unit * np.append(rng.normal(0, 1, 270), rng.normal(8, 0.3, 30))
    guesses = [{expr.name: x / unit for expr, x in mixture.guess(kit.sample(y), rng)} for _ in range(60)]
    assert any(abs(guess["m2"] - 8) < 1 and abs(guess["m1"]) < 1 for guess in guesses)


def test_a_scale_is_guessed_from_the_residuals(kit):
    rng = np.random.default_rng(2)
    curve, noise = np.linspace(0, 1000, 400), rng.standard_normal(400)
    shifted = kit.call("shifted", kit.call("normal", 0, "s"), "m")
    for ours in (kit.call("normal", "m", "s"), kit.call("student_t", 30, "m", "s"), shifted):
        assert dict(ours.guess(kit.sample(curve + 2 * noise, m=curve), None)) == {
            parameter("s"): pytest.approx(2, rel=0.15)
        }
    expr, estimates = kit.call("gamma", 4, scale="m").linked_argument(kit.sample([2.0, 8.0]))
    assert (expr.name, list(estimates)) == ("m", [0.5, 2])


@pytest.mark.parametrize("w", [0, 1])
def test_a_weight_on_its_bound_has_the_true_derivatives(kit, w):
    mixture = kit.call("mixture", "w", kit.call("normal", "m", 1), kit.call("normal", 3, 2))
    true = kit.true_jet(lambda w, m: mp.log(w * mp.npdf(1.5, m, 1) + (1 - w) * mp.npdf(1.5, 3, 2)), [w, 0.2])
    assert_allclose(kit.jet(mixture.logpdf(kit.Y), ["w", "m"], 1.5, w=w, m=0.2), true, atol=1e-14)
    inflated = kit.call("zero_inflated", kit.call("poisson", "m"), "w")
    true = kit.true_jet(lambda w, m: mp.log(w + (1 - w) * mp.exp(-m)), [w, 2])
    assert_allclose(kit.jet(inflated.logpdf(kit.Y), ["w", "m"], 0, w=w, m=2), true, atol=1e-14)


def test_a_mixture_does_not_underflow(kit):
    mixture = kit.call("mixture", expit(A), kit.call("normal", 0, 1), kit.call("normal", 3, 2))
    assert_allclose(
        kit.values([mixture.logpdf(kit.Y), mixture.logsf(kit.Y)], 900, a=0),
        np.log(0.5) + np.array([stats.norm.logpdf(900, 3, 2), stats.norm.logsf(900, 3, 2)]),
    )


def test_the_search_for_a_quantile_survives_overflow(kit):
    mixture = kit.call("mixture", 0.5, kit.call("student_t", 1, 0, 1e-30), kit.call("inverse_gaussian", 1, 1))
    assert_allclose(
        np.exp(kit.values([mixture.logcdf(mixture.quantile(kit.Y))], [0.01, 0.3, 0.99])[0]), [0.01, 0.3, 0.99]
    )


def test_a_truncated_beta_binomial_has_the_summed_moments(kit):
    ours, y = kit.call("truncated", kit.call("beta_binomial", 9, 4, 2), 2, 7), np.arange(2, 8)
    masses = stats.betabinom(9, 4, 2).pmf(y)
    assert_allclose(
        [ours.mean().number, ours.variance().number],
        [np.average(y, weights=masses), np.cov(y, aweights=masses, ddof=0)],
    )


def test_a_zero_inflated_density_has_a_mass_at_zero_and_a_density_elsewhere(kit):
    ours, inner = kit.call("zero_inflated", kit.call("gamma", 2, 1), 0.3), stats.gamma(2)
    assert (ours.discrete, ours.support().closed_low) == (False, True)
    found = np.exp(kit.values([ours.logpdf(kit.Y), ours.logcdf(kit.Y)], [-1, 0, 2]))
    assert_allclose(found, [[0, 0.3, 0.7 * inner.pdf(2)], [0, 0.3, 0.3 + 0.7 * inner.cdf(2)]])
    assert_allclose(kit.values([ours.quantile(kit.Y)], [0.2, 0.65])[0], [0, inner.median()])
    assert_allclose([ours.mean().number, ours.variance().number], [1.4, 0.7 * 6 - 1.4**2])
    assert (kit.draws(ours, 4000) == 0).mean() == pytest.approx(0.3, abs=0.03)


def test_limits_may_vary_by_row(kit):
    ours, entry = kit.call("truncated", kit.call("weibull", "k", 2), "low", "high"), np.array([0, 1, 30])
    found = kit.jet(ours.logsf(kit.Y), ["k"], entry + 1, k=2, low=entry, high=INF)
    assert_allclose(found[0], (entry**2 - (entry + 1) ** 2) / 4)
    assert np.isfinite(found).all()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_truncated_moments_ignore_units_and_show_divergence(kit, unit):
    ours, true = kit.call("truncated", kit.call("normal", 1e4 * unit, unit), 9999 * unit, INF), stats.truncnorm(-1, INF)
    assert_allclose([ours.mean().number / unit - 1e4, ours.variance().number / unit**2], true.stats("mv"), rtol=1e-9)
    assert kit.call("truncated", kit.call("cauchy", 0, unit), 0, INF).mean().number == INF
    heavy = kit.call("truncated", kit.call("pareto", 1.2, unit), 3 * unit, INF)
    assert (heavy.mean().number, heavy.variance().number) == (pytest.approx(18 * unit), INF)
