"""`kl` and `entropy` against scipy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import thetahat as th

CONTINUOUS = [
    ("normal(1, 2)", "normal(0, 3)", stats.norm(1, 2), stats.norm(0, 3)),
    ("normal(0, 1)", "student_t(4, 0, 1)", stats.norm(), stats.t(4)),
    ("student_t(4, 0, 1)", "laplace(1, 2)", stats.t(4), stats.laplace(1, 2)),
    ("cauchy(0, 1)", "cauchy(2, 3)", stats.cauchy(), stats.cauchy(2, 3)),
    ("gamma(2, 3)", "gamma(4, 1)", stats.gamma(2, scale=1 / 3), stats.gamma(4)),
    ("inverse_gamma(2, 3)", "inverse_gamma(4, 1)", stats.invgamma(2, scale=3), stats.invgamma(4)),
    ("exponential(2)", "exponential(5)", stats.expon(scale=0.5), stats.expon(scale=0.2)),
    ("lognormal(0, 0.5)", "gamma(3, 2)", stats.lognorm(0.5), stats.gamma(3, scale=0.5)),
    ("beta(2, 3)", "beta(4, 1.5)", stats.beta(2, 3), stats.beta(4, 1.5)),
    ("uniform(0, 1)", "beta(2, 3)", stats.uniform(), stats.beta(2, 3)),
    ("density(x^2, 0, 1)", "uniform(0, 2)", stats.beta(3, 1), stats.uniform(0, 2)),
]


@pytest.mark.parametrize(("p", "q", "own", "other"), CONTINUOUS)
def test_densities(p, q, own, other):
    def integrand(y):
        return np.nan_to_num(own.pdf(y) * (own.logpdf(y) - other.logpdf(y)))

    cuts = np.clip([-np.inf, 1, np.inf], *own.support())
    expected = integrate.tanhsinh(integrand, cuts[:-1], cuts[1:]).integral.sum()
    assert type(th.kl(p, q)) is float
    assert th.kl(p, q) == pytest.approx(expected, rel=1e-7)
    assert th.entropy(p) == pytest.approx(own.entropy(), abs=1e-7)
    assert th.kl(p, p) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("p", "q", "own", "other"),
    [
        ("poisson(3)", "poisson(5)", stats.poisson(3), stats.poisson(5)),
        ("bernoulli(0.3)", "bernoulli(0.5)", stats.bernoulli(0.3), stats.bernoulli(0.5)),
        ("binomial(500, 0.4)", "poisson(190)", stats.binom(500, 0.4), stats.poisson(190)),
    ],
)
def test_counts(p, q, own, other):
    k = np.arange(100 if p.startswith("p") else 501)
    assert th.kl(p, q) == pytest.approx(special.rel_entr(own.pmf(k), other.pmf(k)).sum())
    assert th.entropy(p) == pytest.approx(own.entropy())


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ("normal(100, 1)", "gamma(100, 1)"),
        ("uniform(0, 2)", "uniform(0, 1)"),
        ("uniform(0, 3)", "mixture(0.5, uniform(0, 1), uniform(1.01, 3))"),
        ("poisson(2)", "binomial(90, 0.02)"),
        ("poisson(2)", "normal(2, 1)"),
        ("cauchy(0, 1)", "normal(0, 1)"),
        ("student_t(2, 0, 1)", "normal(0, 1)"),
        ("laplace(0, 2)", "gumbel(0, 1)"),
    ],
)
def test_infinite(p, q):
    assert th.kl(p, q) == np.inf


def test_tails_that_barely_converge():
    expected = 2.2 / 0.2 / 2 + np.log(2 * np.pi) / 2 - stats.t(2.2).entropy()
    assert th.kl("student_t(2.2, 0, 1)", "normal(0, 1)") == pytest.approx(expected)


def test_a_hurdle_has_a_mass_and_a_density():
    found = th.kl("zero_inflated(exponential(2), 0.3)", "zero_inflated(exponential(5), 0.5)")
    assert found == pytest.approx(stats.entropy([0.3, 0.7], [0.5, 0.5]) + 0.7 * (np.log(0.4) + 1.5))


def test_fits_are_averaged_over_their_rows():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=20), "y": rng.normal(size=20)}
    line, flat = th.fit("y ~ normal(a + b*x, s)", data), th.fit("y ~ normal(m, s)", data)
    assert th.kl(line, flat) == pytest.approx((line.loglik - flat.loglik) / 20)
    assert th.entropy(flat) == pytest.approx(-flat.loglik / 20)
    a, b, s = line.estimate.values()
    assert th.kl(line, "normal(0, 1)", {"x": [2]}) == pytest.approx(th.kl(f"normal({a + 2 * b}, {s})", "normal(0, 1)"))


def test_labels_are_matched_by_name():
    p, q = (th.fit("y ~ categorical(p)", {"y": list(text)}) for text in ("bbbc", "abcc"))
    assert th.kl(p, q) == pytest.approx(stats.entropy([0, 3, 1], [1, 1, 2]))
    assert th.kl(q, p) == np.inf
    assert th.entropy(p) == pytest.approx(stats.entropy([3, 1]))


@pytest.mark.parametrize("text", ["normal(mu, 1)", "normal", "normal(0, -1)", "nromal(0, 1)", 3])
def test_bad_input(text):
    with pytest.raises(th.ModelError):
        th.kl(text, "normal(0, 1)")
