"""Outside truths for the families (textbook formulas in mpmath, and scipy), and tools to check against them."""

import functools
import itertools
import math
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from mpmath import exp, log, loggamma, ncdf, npdf, pi, sqrt
from scipy import optimize, special, stats

from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, Expr, column, constant, parameter, unknowns
from thetahat.engine.implicit import compute
from thetahat.engine.ops import exp as exp_node
from thetahat.families import FAMILIES, build
from thetahat.families.base import POSITIVE, Distribution, Sample

Y = column("y")
GAUSS = list(zip(*np.polynomial.legendre.leggauss(60), strict=True))


def _log_beta(a, b):
    return loggamma(a) + loggamma(b) - loggamma(a + b)


def _log_choose(n, y):
    return loggamma(n + 1) - loggamma(y + 1) - loggamma(n - y + 1)


def _reduced(z, shape):
    return mp.log1p(shape * z) / shape if shape else z


def _pearson3(y, mean, sd, skew):
    if not skew:
        return log(npdf(y, mean, sd))
    with mp.extradps(150):
        a = 4 / skew**2
        x = a + 2 * (y - mean) / (sd * skew)
        return log(a) / 2 + (a - 1) * log(x) - x - loggamma(a) - log(sd)


def _voigt(x, sigma, gamma):
    z = mp.mpc(x, gamma) / (sigma * sqrt(2))
    return (exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * sqrt(2 * pi))


def _voigt_tails(y, loc, sigma, gamma):
    """The closed form of the integral of Faddeeva's function."""
    z = mp.mpc(y - loc, gamma) / (sigma * sqrt(2))
    half = (mp.erf(z) / 2 + 1j * z * z / pi * mp.hyp2f2(1, 1, 1.5, 2, -z * z)).real
    return 0.5 + half, 0.5 - half


def _crystal_ball_parts(y, loc, scale, beta, m):
    """The height at y, the area of the tail up to y, and the whole area, in units of the scale."""
    z, edge = (y - loc) / scale, exp(-beta * beta / 2)
    base = 1 + beta / m * max(-z - beta, 0)
    tail = edge * m / (beta * (m - 1))
    return exp(-z * z / 2) if z > -beta else edge * base**-m, tail * base ** (1 - m), tail + sqrt(2 * pi) * ncdf(beta)


def _crystal_ball(y, loc, scale, beta, m):
    height, _, whole = _crystal_ball_parts(y, loc, scale, beta, m)
    return log(height / (whole * scale))


def _crystal_ball_tails(y, loc, scale, beta, m):
    _, tail, whole = _crystal_ball_parts(y, loc, scale, beta, m)
    upper = sqrt(2 * pi) * ncdf((loc - y) / scale) / whole if y > loc - beta * scale else 1 - tail / whole
    return 1 - upper if y > loc - beta * scale else tail / whole, upper


class VoigtProfile(stats.rv_continuous):
    """scipy has only the density. The cdf is the average of Cauchy ones over a normal centre."""

    def _pdf(self, x, sigma, gamma):
        return special.voigt_profile(x, sigma, gamma)

    def _cdf(self, x, sigma, gamma):
        z = np.linspace(-9, 9, 361)[:, None]
        return np.trapezoid(np.exp(-z * z / 2) * np.arctan2(gamma, sigma * z - x), z, axis=0) / math.sqrt(
            2 * math.pi**3
        )

    def _stats(self, sigma, gamma):
        return math.nan, math.nan, math.nan, math.nan


def _generalized_gamma(y, mu, sigma, q):
    w = (log(y) - mu) / sigma
    if not q:
        return log(npdf(w) / (sigma * y))
    with mp.extradps(150):
        a = 1 / q**2
        return log(abs(q) / (sigma * y)) + a * (log(a) + q * w) - a * exp(q * w) - loggamma(a)


def _hazard(y, shape):
    return mp.expm1(shape * y) / shape if shape else y


def _poisson_gamma(term, mean, dispersion, power):
    """Σ P(j gamma variables)·term(their shape, their scale), until the terms no longer count."""
    count = mean ** (2 - power) / (dispersion * (2 - power))
    scale = dispersion * (power - 1) * mean ** (power - 1)
    j, total, step, chance = 0, 0, 0, exp(-count)
    while step >= total * 1e-25:
        j += 1
        chance *= count / j
        step = chance * term(j * (2 - power) / (power - 1), scale)
        total += step
    return total


def _tweedie(y, mean, dispersion, power):
    if not y:
        return -(mean ** (2 - power)) / (dispersion * (2 - power))
    return log(_poisson_gamma(lambda a, s: exp(a * log(y / s) - y / s - loggamma(a)) / y, mean, dispersion, power))


def _tweedie_tails(y, *args):
    upper = _poisson_gamma(lambda a, s: mp.gammainc(a, y / s, regularized=True), *args)
    return 1 - upper, upper


class PoissonGamma:
    """What the tests ask of a scipy distribution, for the Tweedie, which scipy lacks."""

    def __init__(self, mean, dispersion, power):
        j = np.arange(1, 60)
        count = stats.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
        self.zero, self.chances = count.pmf(0), count.pmf(j)
        self.sums = stats.gamma(j * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))

    def pdf(self, y):
        y = np.asarray(y)
        return np.where(y == 0, self.zero, self.sums.pdf(np.where(y == 0, 1, y)[..., None]) @ self.chances)

    def logpdf(self, y):
        return np.log(self.pdf(y))

    def sf(self, y):
        return np.where(np.less(y, 0), 1, self.sums.sf(np.asarray(y)[..., None]) @ self.chances)

    def cdf(self, y):
        return 1 - self.sf(y)

    def ppf(self, levels):
        def solve(p):
            return 0 if p <= self.zero else optimize.brentq(lambda y: self.cdf(y) - p, 0, 100, xtol=1e-14)

        return np.array([solve(p) for p in levels], float)

    def stats(self, moments):
        mean = self.sums.mean() @ self.chances
        return mean, (self.sums.var() + self.sums.mean() ** 2) @ self.chances - mean**2


LOGPDF = {
    "voigt": lambda y, m, s, g: log(_voigt(y - m, s, g)),
    "crystal_ball": _crystal_ball,
    "normal": lambda y, m, s: log(npdf(y, m, s)),
    "student_t": lambda y, v, m, s: (
        -(v + 1) / 2 * log(1 + ((y - m) / s) ** 2 / v) - log(s * sqrt(v)) - _log_beta(v / 2, 0.5)
    ),
    "cauchy": lambda y, m, s: -log(pi * s * (1 + ((y - m) / s) ** 2)),
    "laplace": lambda y, m, s: -abs(y - m) / s - log(2 * s),
    "logistic": lambda y, m, s: (m - y) / s - log(s * (1 + exp((m - y) / s)) ** 2),
    "skew_normal": lambda y, m, s, a: log(2 * npdf(y, m, s) * ncdf(a * (y - m) / s)),
    "gumbel": lambda y, m, s: (m - y) / s - exp((m - y) / s) - log(s),
    "gev": lambda y, m, s, k: -(1 + k) * _reduced((y - m) / s, k) - exp(-_reduced((y - m) / s, k)) - log(s),
    "pearson3": _pearson3,
    "exponential": lambda y, b: log(b) - b * y,
    "gamma": lambda y, a, b: a * log(b) + (a - 1) * log(y) - b * y - loggamma(a),
    "generalized_gamma": _generalized_gamma,
    "inverse_gamma": lambda y, a, b: a * log(b) - (a + 1) * log(y) - b / y - loggamma(a),
    "inverse_gaussian": lambda y, m, k: log(k / (2 * pi * y**3)) / 2 - k * (y - m) ** 2 / (2 * m * m * y),
    "lognormal": lambda y, m, s: log(npdf(log(y), m, s) / y),
    "weibull": lambda y, k, s: log(k / y * (y / s) ** k) - (y / s) ** k,
    "rayleigh": lambda y, s: log(y / s**2) - (y / s) ** 2 / 2,
    "loglogistic": lambda y, k, s: log(k / y * (y / s) ** k / (1 + (y / s) ** k) ** 2),
    "gompertz": lambda y, k, b: log(b) + k * y - b * _hazard(y, k),
    "half_normal": lambda y, s: log(2 * npdf(y, 0, s)),
    "half_cauchy": lambda y, s: log(2 / (pi * s * (1 + (y / s) ** 2))),
    "pareto": lambda y, a, s: log(a / y * (s / y) ** a),
    "lomax": lambda y, a, s: log(a / s) - (a + 1) * log(1 + y / s),
    "burr": lambda y, c, k, s: log(c * k / y * (y / s) ** c) - (k + 1) * log(1 + (y / s) ** c),
    "gpd": lambda y, s, k: -(1 + k) * _reduced(y / s, k) - log(s),
    "tweedie": _tweedie,
    "uniform": lambda y, a, b: -log(b - a),
    "triangular": lambda y, a, c, b: log(2 * min((y - a) / (c - a), (b - y) / (b - c)) / (b - a)),
    "beta": lambda y, a, b: (a - 1) * log(y) + (b - 1) * log(1 - y) - _log_beta(a, b),
    "von_mises": lambda y, m, k: k * mp.cos(y - m) - log(2 * pi * mp.besseli(0, k)),
    "bernoulli": lambda y, p: log(p if y else 1 - p),
    "binomial": lambda y, n, p: _log_choose(n, y) + y * log(p) + (n - y) * log(1 - p),
    "beta_binomial": lambda y, n, a, b: _log_choose(n, y) + _log_beta(y + a, n - y + b) - _log_beta(a, b),
    "poisson": lambda y, m: y * log(m) - m - loggamma(y + 1),
    "negative_binomial": lambda y, m, k: _log_choose(y + k - 1, y) + k * log(k / (k + m)) + y * log(m / (k + m)),
    "geometric": lambda y, p: log(p * (1 - p) ** y),
}


def _gamma_tails(a, x):
    return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)


def _beta_tails(a, b, x, rest):
    return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, rest, regularized=True)


def _upper(log_tail):
    return -mp.expm1(log_tail), exp(log_tail)


def _symmetric(z, tail):
    return (tail, 1 - tail) if z < 0 else (1 - tail, tail)


def _summed(name):
    return lambda y, n, *args: [
        mp.fsum(exp(LOGPDF[name](k, n, *args)) for k in range(int(a), int(b) + 1)) for a, b in ((0, y), (y + 1, n))
    ]


def _skew_normal_tails(y, m, s, a):
    # Owen's form of the thin tail. A fixed rule keeps its error smooth, so that it can be differenced.
    z, nodes = (y - m) / s, GAUSS
    reach = min(mp.pi / 2, mp.atan(sqrt(a * a + 90 / z**2))) - mp.atan(abs(a))
    thin = (
        reach
        / 2
        / pi
        * mp.fsum(w * exp(-z * z / 2 / mp.cos(mp.atan(abs(a)) + reach * (1 + x) / 2) ** 2) for x, w in nodes)
    )
    return _symmetric(z, thin if z * a < 0 else 2 * ncdf(-abs(z)) - thin)


def _von_mises_tails(y, m, k):
    reach, nodes = pi - abs(y - m), GAUSS
    area = reach / 2 * mp.fsum(w * exp(k * mp.cos(pi - reach * (1 + x) / 2)) for x, w in nodes)
    return _symmetric(y - m, area / (2 * pi * mp.besseli(0, k)))


def _inverse_gaussian_tails(y, m, k):
    a, term = sqrt(k / y) * (y / m - 1), exp(2 * k / m) * ncdf(-sqrt(k / y) * (y / m + 1))
    return ncdf(a) + term, ncdf(-a) - term


def _triangular_tails(y, a, c, b):
    return _symmetric(y - c, (y - a) ** 2 / (b - a) / (c - a) if y < c else (b - y) ** 2 / (b - a) / (b - c))


TAILS = {
    "voigt": _voigt_tails,
    "crystal_ball": _crystal_ball_tails,
    "normal": lambda y, m, s: (ncdf((y - m) / s), ncdf((m - y) / s)),
    "student_t": lambda y, v, m, s: _symmetric(
        y - m, mp.betainc(v / 2, 0.5, 0, v / (v + ((y - m) / s) ** 2), regularized=True) / 2
    ),
    "cauchy": lambda y, m, s: _symmetric(y - m, mp.atan(s / abs(y - m)) / pi),
    "laplace": lambda y, m, s: _symmetric(y - m, exp(-abs(y - m) / s) / 2),
    "logistic": lambda y, m, s: (1 / (1 + exp((m - y) / s)), 1 / (1 + exp((y - m) / s))),
    "skew_normal": _skew_normal_tails,
    "gumbel": lambda y, m, s: _upper(-exp((m - y) / s))[::-1],
    "gev": lambda y, m, s, k: _upper(-exp(-_reduced((y - m) / s, k)))[::-1],
    "pearson3": lambda y, m, s, g: _gamma_tails(4 / g**2, 4 / g**2 + 2 * (y - m) / (s * g))[:: 1 if g > 0 else -1],
    "exponential": lambda y, b: _upper(-b * y),
    "gamma": lambda y, a, b: _gamma_tails(a, b * y),
    "generalized_gamma": lambda y, m, s, q: _gamma_tails(q**-2, exp(q * (log(y) - m) / s) / q**2)[
        :: 1 if q > 0 else -1
    ],
    "inverse_gamma": lambda y, a, b: _gamma_tails(a, b / y)[::-1],
    "inverse_gaussian": _inverse_gaussian_tails,
    "lognormal": lambda y, m, s: (ncdf((log(y) - m) / s), ncdf((m - log(y)) / s)),
    "weibull": lambda y, k, s: _upper(-((y / s) ** k)),
    "rayleigh": lambda y, s: _upper(-((y / s) ** 2) / 2),
    "loglogistic": lambda y, k, s: _upper(-mp.log1p((y / s) ** k)),
    "gompertz": lambda y, k, b: _upper(-b * _hazard(y, k)),
    "half_normal": lambda y, s: (mp.erf(y / s / sqrt(2)), mp.erfc(y / s / sqrt(2))),
    "half_cauchy": lambda y, s: (2 / pi * mp.atan(y / s), 2 / pi * mp.atan(s / y)),
    "pareto": lambda y, a, s: _upper(a * log(s / y)),
    "lomax": lambda y, a, s: _upper(-a * mp.log1p(y / s)),
    "burr": lambda y, c, k, s: _upper(-k * mp.log1p((y / s) ** c)),
    "gpd": lambda y, s, k: _upper(-_reduced(y / s, k)),
    "tweedie": _tweedie_tails,
    "uniform": lambda y, a, b: ((y - a) / (b - a), (b - y) / (b - a)),
    "triangular": _triangular_tails,
    "beta": lambda y, a, b: _beta_tails(a, b, y, 1 - y),
    "von_mises": _von_mises_tails,
    "bernoulli": lambda y, p: (1 - p, p),
    "binomial": _summed("binomial"),
    "beta_binomial": _summed("beta_binomial"),
    "poisson": lambda y, m: _gamma_tails(y + 1, m)[::-1],
    "negative_binomial": lambda y, m, k: _beta_tails(k, y + 1, k / (k + m), m / (k + m)),
    "geometric": lambda y, p: _upper((y + 1) * log(1 - p)),
}

#: For each family: scipy's version, and sets of arguments.
SCIPY = {
    "voigt": (lambda m, s, g: VoigtProfile()(s, g, loc=m), [(1.0, 2.0, 0.7)]),
    "crystal_ball": (lambda x, s, b, m: stats.crystalball(b, m, x, s), [(1.0, 2.0, 1.2, 4.5), (3.0, 0.5, 2.0, 1.6)]),
    "normal": (stats.norm, [(1.5, 2.0)]),
    "student_t": (stats.t, [(5.5, 1.0, 2.0), (0.7, -3.0, 0.5)]),
    "cauchy": (stats.cauchy, [(1.0, 2.0)]),
    "laplace": (stats.laplace, [(1.0, 2.0)]),
    "logistic": (stats.logistic, [(1.0, 2.0)]),
    "skew_normal": (lambda m, s, a: stats.skewnorm(a, m, s), [(1.0, 2.0, 3.0), (0.5, 0.5, -0.6)]),
    "gumbel": (stats.gumbel_r, [(1.0, 2.0)]),
    "gev": (lambda m, s, k: stats.genextreme(-k, m, s), [(1.0, 2.0, 0.2), (3.0, 0.5, -0.3)]),
    "pearson3": (lambda m, s, g: stats.pearson3(g, m, s), [(1.0, 2.0, 0.9), (3.0, 0.5, -0.3)]),
    "exponential": (lambda b: stats.expon(scale=1 / b), [(2.5,)]),
    "gamma": (lambda a, b: stats.gamma(a, scale=1 / b), [(2.7, 3.0), (0.2, 0.1)]),
    "generalized_gamma": (
        lambda m, s, q: stats.gengamma(q**-2, q / s, scale=math.exp(m) * (q * q) ** (s / q)),
        [(1.0, 0.6, 1.4), (-0.5, 0.4, -0.5)],
    ),
    "inverse_gamma": (lambda a, b: stats.invgamma(a, scale=b), [(5.3, 3.0), (0.6, 0.1)]),
    "inverse_gaussian": (lambda m, k: stats.invgauss(m / k, scale=k), [(2.0, 3.0), (0.5, 40.0)]),
    "lognormal": (lambda m, s: stats.lognorm(s, scale=math.exp(m)), [(1.0, 0.6)]),
    "weibull": (lambda k, s: stats.weibull_min(k, scale=s), [(0.8, 2.0), (30.0, 0.5)]),
    "rayleigh": (lambda s: stats.rayleigh(scale=s), [(2.0,)]),
    "loglogistic": (lambda k, s: stats.fisk(k, scale=s), [(4.5, 2.0)]),
    "gompertz": (lambda k, b: stats.gompertz(b / k, scale=1 / k), [(0.5, 0.3), (0.1, 1e-4)]),
    "half_normal": (lambda s: stats.halfnorm(scale=s), [(2.0,)]),
    "half_cauchy": (lambda s: stats.halfcauchy(scale=s), [(2.0,)]),
    "pareto": (lambda a, s: stats.pareto(a, scale=s), [(4.5, 2.0)]),
    "lomax": (lambda a, s: stats.lomax(a, scale=s), [(4.5, 2.0)]),
    "burr": (lambda c, k, s: stats.burr12(c, k, scale=s), [(2.0, 3.0, 1.5), (12.0, 0.4, 5.0)]),
    "gpd": (lambda s, k: stats.genpareto(k, scale=s), [(2.0, 0.2), (0.5, -0.3)]),
    "tweedie": (PoissonGamma, [(2.0, 1.2, 1.55)]),
    "uniform": (lambda a, b: stats.uniform(a, b - a), [(-1.0, 2.5)]),
    "triangular": (lambda a, c, b: stats.triang((c - a) / (b - a), a, b - a), [(-1.0, 0.3, 2.5)]),
    "beta": (stats.beta, [(2.3, 5.4), (0.4, 0.7)]),
    "von_mises": (lambda m, k: stats.vonmises(k, m), [(0.5, 2.0)]),
    "bernoulli": (stats.bernoulli, [(0.3,)]),
    "binomial": (stats.binom, [(20, 0.3)]),
    "beta_binomial": (stats.betabinom, [(18, 2.0, 3.5)]),
    "poisson": (stats.poisson, [(4.2,)]),
    "negative_binomial": (lambda m, k: stats.nbinom(k, k / (k + m)), [(4.2, 1.7)]),
    "geometric": (lambda p: stats.geom(p, loc=-1), [(0.3,)]),
}


def call(name, *args, **named):
    """`build`, with numbers for constants and text for parameters."""

    def node(x):
        return x if isinstance(x, Expr | Distribution) else parameter(x) if isinstance(x, str) else constant(x)

    return build(name, [node(x) for x in args], {key: node(x) for key, x in named.items()}, Y)


def values(exprs, y=0.0, **given):
    """The expressions at these values of y and of the parameters."""
    leaves = {parameter(name): np.asarray(x, float) for name, x in given.items()} | {Y: np.asarray(y, float)}
    return np.array(np.broadcast_arrays(*compute(exprs, leaves), *leaves.values())[: len(exprs)])


def jet(expr, names, y=0.0, **given):
    """The value, the gradient and the upper triangle of the Hessian, in one array."""
    return values(_derivatives(expr, *names), y, **given)


@functools.cache
def _derivatives(expr, *names):
    first, second = hessian(expr, [parameter(name) for name in names])
    pairs = itertools.combinations_with_replacement(range(len(names)), 2)
    return [expr, *first, *(second.get(pair, ZERO) for pair in pairs)]


def true_jet(f, at, digits=70):
    """The same of an mpmath function, by differences with digits to spare."""
    with mp.workdps(digits):
        h, size = mp.mpf(10) ** (-digits // 4), len(at)

        def moved(*steps):
            return f(*(mp.mpf(x) + h * sum(sign for i, sign in steps if i == j) for j, x in enumerate(at)))

        centre, up, down = moved(), *([moved((i, sign)) for i in range(size)] for sign in (1, -1))
        bend = [up[i] + down[i] - 2 * centre for i in range(size)]
        second = [
            bend[i]
            if i == j
            else (moved((i, 1), (j, 1)) + moved((i, -1), (j, -1)) - 2 * centre - bend[i] - bend[j]) / 2
            for i, j in itertools.combinations_with_replacement(range(size), 2)
        ]
        return np.array(
            [centre, *((u - d) / (2 * h) for u, d in zip(up, down, strict=True)), *(x / h**2 for x in second)], float
        )


@functools.cache
def _true_tails(name, *args):
    return TAILS[name](*args)


class Subject:
    """A family in the solver's coordinates, at u = 0: a positive argument is its value times exp(u)."""

    def __init__(self, name, args):
        self.name, self.args, self.family = name, args, FAMILIES[name]
        self.fixed = call(name, *args)
        domains = list(self.family.arguments.values())
        self.logged = [domain == POSITIVE or (domain.low, domain.high) == (0, math.inf) for domain in domains]
        self.free = [i for i, domain in enumerate(domains) if not domain.whole]
        self.names = [f"u{i}" for i in self.free]
        self.at = dict.fromkeys(self.names, 0.0)
        self.moving = call(name, *self.move([parameter(name) for name in self.names], exp_node, constant))

    @functools.cached_property
    def scipy(self):
        return SCIPY[self.name][0](*self.args)

    def move(self, steps, exponential=exp, number=mp.mpf):
        args = [number(x) for x in self.args]
        for i, step in zip(self.free, steps, strict=True):
            args[i] = args[i] * exponential(step) if self.logged[i] else args[i] + step
        return args

    def true_logpdf(self, y, digits=120):
        return true_jet(lambda *u: LOGPDF[self.name](mp.mpf(y), *self.move(u)), [0] * len(self.free), digits)

    def true_tail(self, y, upper, digits=48):
        def tail(*u):
            both = _true_tails(self.name, mp.mpf(y), *self.move(u))
            return log(both[upper]) if both[upper] < 0.5 else mp.log1p(-both[not upper])

        return true_jet(tail, [0] * len(self.free), digits)


def sample(y, weights=None, **fitted):
    """A sample on which constants, and parameters with these values, are known."""
    y = np.asarray(y, float)

    def known(expr):
        return values([expr], y, **fitted)[0] if all(node.name in fitted for node in unknowns([expr])) else None

    return Sample(y, np.ones(len(y)) if weights is None else np.asarray(weights, float), known)


def draws(distribution, size, seed=0, **given):
    """Seeded random values."""
    return distribution.draw(lambda expr: values([expr], np.zeros(size), **given)[0], np.random.default_rng(seed))


@pytest.fixture(scope="session")
def kit():
    tools = (call, values, jet, true_jet, Subject, sample, draws)
    return SimpleNamespace(Y=Y, LOGPDF=LOGPDF, TAILS=TAILS, **{tool.__name__: tool for tool in tools})


def pytest_generate_tests(metafunc):
    if "subject" in metafunc.fixturenames:
        cases = [(name, args) for name in FAMILIES for args in SCIPY[name][1]]
        if (declares := getattr(metafunc.function, "declares", None)) is not None:
            cases = [(name, args) for name, args in cases if declares(call(name, *args))]
            assert cases, "no family declares this trait"
        metafunc.parametrize("subject", cases, ids=[f"{name}{args}" for name, args in cases], indirect=True)


_subject = functools.cache(Subject)


@pytest.fixture
def subject(request):
    return _subject(*request.param)
