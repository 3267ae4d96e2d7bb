"""Users' own families, against the built-in ones and against scipy."""

import functools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat.engine.graph import constant, is_costly
from thetahat.families.base import POSITIVE, PROBABILITY, REAL
from thetahat.families.member import Member
from thetahat.families.user.probing import apparent_domain, is_normalised

RNG = np.random.default_rng(3)
X = np.linspace(0, 2, 30)
TIMES = RNG.weibull(1.7, 30) * 4e3
TABLE = {
    "x": X,
    "y": RNG.normal(1e3 + 2 * X, 0.5),
    "t": TIMES,
    "seen": 1.0 * (RNG.random(30) < 0.8),
    "k": RNG.poisson(np.exp(0.3 + X)),
}


def normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def weibull(y, shape, scale):
    return np.log(shape / scale) + (shape - 1) * np.log(y / scale) - (y / scale) ** shape


def gamma(y, shape, rate):
    return shape * np.log(rate) + (shape - 1) * np.log(y) - rate * y - special.gammaln(shape)


def poisson(y, mean):
    return special.xlogy(y, mean) - mean - special.gammaln(y + 1)


def untraced_gamma(y, shape, rate):
    if shape <= 0 or rate <= 0:
        return -math.inf
    return shape * math.log(rate) + (shape - 1) * np.log(y) - rate * y - math.lgamma(shape)


made = functools.cache(th.family)


@pytest.mark.parametrize(
    ("text", "name", "source"),
    [
        ("y ~ {}(a + b*x, s)", "normal", normal),
        ("y ~ {}(a + b*x, s)", "normal", stats.norm),
        ("t ~ {}(a, s)", "weibull", weibull),
        ("censored(t, seen) ~ {}(a, exp(b + c*x))", "weibull", weibull),
        ("t ~ {}(a, r)", "gamma", gamma),
        ("k ~ {}(exp(a + b*x))", "poisson", poisson),
        ("k ~ {}(exp(a + b*x))", "poisson", stats.poisson),
    ],
)
def test_a_copy_of_a_built_in_family_gives_the_same_fit_and_intervals(text, name, source):
    theirs = th.fit(text.format(name), TABLE)
    ours = th.fit(text.format("mine"), TABLE, families={"mine": made(source)})
    assert ours.loglik == pytest.approx(theirs.loglik, abs=1e-7)
    assert not is_costly([ours.optimum.likelihood.row_term.formula])
    for parameter in theirs.names:
        assert ours.estimate[parameter] == pytest.approx(theirs.estimate[parameter], abs=1e-4 * theirs.se[parameter])
        assert ours.se[parameter] == pytest.approx(theirs.se[parameter], rel=1e-4)
    found, expected = ours.interval("a"), theirs.interval("a")
    assert found.detail == expected.detail
    assert_allclose(list(found), list(expected), atol=1e-3 * theirs.se["a"], rtol=0)


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("censored(t, seen) ~ {}(a, r)", gamma),
        ("t ~ truncated({}(a, r), 50, 2e4)", gamma),
        ("t ~ mixture(w, {}(9, r), exponential(0.0003))", gamma),
        ("t ~ {}(a, r)", untraced_gamma),
    ],
)
def test_recordings_and_combinators_are_derived(text, source):
    theirs = th.fit(text.format("gamma"), TABLE)
    ours = th.fit(text.format("mine"), TABLE, families={"mine": made(source)})
    assert ours.loglik == pytest.approx(theirs.loglik, abs=1e-6)
    assert dict(ours.se) == pytest.approx(dict(theirs.se), rel=1e-3)


def test_the_support_and_the_ranges_are_found():
    assert made(normal).arguments == {"mean": REAL, "sd": POSITIVE}
    assert (made(normal).support, made(gamma).support) == (REAL, POSITIVE)
    assert made(poisson).discrete
    assert repr(made(gamma)) == "<family of values from 0 to inf: shape in (0, inf), rate in (0, inf)>"
    assert apparent_domain(np.array([0.2, 0.9])) == PROBABILITY
    assert is_normalised(np.array([1e-7, 1e-3, np.nan])).tolist() == [True, False, False]


def test_an_end_of_the_support_may_be_an_argument():
    flat = th.family(lambda y, low, high: -np.log(high - low) + 0 * y, support=("low", "high"))
    assert flat.arguments == {"low": REAL, "high": REAL}
    fit = th.fit("flat", -TIMES, families={"flat": flat})
    assert [fit.estimate["low"], fit.estimate["high"]] == pytest.approx([-TIMES.max(), -TIMES.min()], rel=1e-6)


def test_a_limit_is_not_lost_in_the_rounding_of_a_textbook_formula():
    def negative_binomial(y, mean, size):
        choose = special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1)
        return choose + size * np.log(size / (size + mean)) + y * np.log(mean / (size + mean))

    y = np.tile([2, 3, 4, 3, 2, 5, 3, 4], 5)
    fit = th.fit("mine", y, families={"mine": th.family(negative_binomial, support=(0, None), discrete=True)})
    assert fit.estimate["size"] == pytest.approx(1e6)
    assert "boundary" in [finding.kind for finding in fit.findings]
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-3)


def test_a_textbook_t_ends_on_many_degrees_of_freedom():
    def student(y, df):
        height = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(df * np.pi) / 2
        return height - (df + 1) / 2 * np.log1p(y * y / df)

    fit = th.fit("mine", np.linspace(-1, 1, 30), families={"mine": th.family(student, support=(None, None))})
    assert fit.estimate["df"] == pytest.approx(1e6)


def test_a_scipy_distribution_keeps_its_arguments_and_defaults():
    y = stats.nakagami.rvs(2.5, scale=1e-3, size=80, random_state=1)
    fit = th.fit("y ~ nakagami(nu, scale=s)", {"y": y}, families={"nakagami": stats.nakagami})
    nu, s = fit.estimate["nu"], fit.estimate["s"]
    assert s == pytest.approx(np.sqrt(np.mean(y**2)), rel=1e-6)
    assert fit.loglik == pytest.approx(stats.nakagami.logpdf(y, nu, scale=s).sum())
    assert fit.interval("quantile(y, 0.9)", method="wald").estimate == pytest.approx(stats.nakagami.ppf(0.9, nu, 0, s))


@pytest.mark.parametrize(
    ("source", "args", "truth"),
    [(gamma, (2.5, 3), stats.gamma(2.5, scale=1 / 3)), (poisson, (40,), stats.poisson(40))],
)
def test_draws_tails_and_moments(source, args, truth, kit):
    member = Member(made(source), list(map(constant, args)))
    y = truth.ppf([1e-9, 0.1, 0.5, 0.9, 1 - 1e-9])
    assert_allclose(
        kit.values([member.logcdf(kit.Y), member.logsf(kit.Y)], y), [truth.logcdf(y), truth.logsf(y)], 1e-7, 1e-9
    )
    assert_allclose(kit.values([member.mean(), member.variance()]), truth.stats("mv"), rtol=1e-7)
    assert_allclose((kit.draws(member, 5000)[:, None] <= y).mean(axis=0), truth.cdf(y), atol=0.025)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda y, m, s: -0.5 * ((y - m) / s) ** 2 - np.log(s),
        lambda y, m, s: np.exp(normal(y, m, s)),
    ],
)
def test_a_density_that_is_not_normalised_is_refused(wrong):
    with pytest.raises(th.ModelError, match=r"does not (integrate|add up) to 1"):
        th.family(wrong)


def test_a_density_that_is_wrong_only_at_the_estimates_gets_a_finding():
    mine = th.family(lambda y, m, s: normal(y, m, s) + np.where(m > 100, 0.1, 0))
    with pytest.warns(th.FitWarning, match=r"integrates to 1\.10517"):
        assert not th.fit("y ~ mine(m, s)", TABLE, families={"mine": mine}).ok


def test_a_given_cdf_is_checked_and_used():
    def lomax(y, a):
        return np.log(a) - (a + 1) * np.log1p(y)

    with pytest.raises(th.ModelError, match="logcdf is not"):
        th.family(lomax, logcdf=lambda y, a: -a * np.log1p(y))
    mine = th.family(lomax, logcdf=lambda y, a: np.log(-np.expm1(-a * np.log1p(y))))
    fit = th.fit("censored(t, seen) ~ mine(a)", TABLE, families={"mine": mine})
    assert fit.estimate["a"] == pytest.approx(TABLE["seen"].sum() / np.log1p(TIMES).sum())
    assert not is_costly([fit.optimum.likelihood.row_term.formula])


def test_it_is_saved_by_name_and_pickled(tmp_path):
    families = {"mine": made(gamma)}
    fit = th.fit("t ~ mine(a, r)", TABLE, families=families)
    fit.save(tmp_path / "fit.json")
    with pytest.raises(th.ModelError, match="families="):
        th.load(tmp_path / "fit.json")
    for copy in (th.load(tmp_path / "fit.json", families=families), pickle.loads(pickle.dumps(fit))):
        assert list(copy.interval("a", method="profile")) == pytest.approx(list(fit.interval("a", method="profile")))


def test_every_function_that_takes_a_model_takes_families():
    own = {"families": {"mine": made(normal)}}
    assert th.entropy("mine(0, 2)", **own) == pytest.approx(stats.norm(0, 2).entropy())
    assert th.kl("mine(1, 1)", "normal(0, 1)", **own) == pytest.approx(0.5)
    assert th.information("mine", {"mean": 0, "sd": 2}, 4, **own).se["mean"] == pytest.approx(1)
    assert th.compare(["mine", "laplace"], TABLE["y"], **own).fits["mine"].estimate["mean"] == pytest.approx(
        TABLE["y"].mean()
    )
    posterior = th.posterior("y ~ mine(m, 1); m ~ mine(0, 1e6)", TABLE, draws=200, **own)
    assert posterior.method == "exact"
    groups = th.fit_each("y ~ mine(m, s)", TABLE, "seen", **own)
    assert groups["1"].estimate["m"] == pytest.approx(TABLE["y"][TABLE["seen"] == 1].mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: th.family(stats.norm(0, 1)), "frozen"),
        (lambda: th.family("normal"), "made from a function"),
        (lambda: th.family(lambda *args: 0), "by name"),
        (lambda: th.family(normal, ranges={"sdd": (0, 1)}), "Did you mean sd"),
        (lambda: th.family(normal, support=(1, 0)), "holds no values"),
        (lambda: th.fit("y ~ mixture(m, s)", TABLE, families={"mixture": made(normal)}), "another name"),
        (lambda: th.fit("y ~ gp(m, s)", TABLE, families={"gp": made(normal)}), "gp is a word"),
        (lambda: th.fit("y ~ arma(m, s)", TABLE, families={"arma": made(normal)}), "arma is a word"),
        (lambda: th.fit("y ~ markov(m, s)", TABLE, families={"markov": made(normal)}), "markov is a word"),
        (lambda: th.fit("y ~ mien(m, s)", TABLE, families={"mine": made(normal)}), "Did you mean mine"),
        (lambda: th.fit("y ~ mine(m)", TABLE, families={"mine": made(normal)}), "needs its sd"),
        (lambda: th.fit("y ~ normal(2*mine(m, 1), s)", TABLE, families={"mine": made(normal)}), "is a family"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(th.ModelError, match=message):
        call()
