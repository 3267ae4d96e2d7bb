"""Random estimation problems with a known truth, drawn with NumPy and scipy alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats


@dataclass
class Case:
    """A model, data drawn from it, and the log-likelihood that scipy reaches with no start, if it has such a fit."""

    kind: str
    name: str
    model: str
    data: dict
    truth: dict
    peer: Callable[[], float] | None = None
    functions: dict | None = None


class Dice:
    """One problem's random numbers: its size, and the units of its response (`u`) and of its covariate (`v`)."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.n = round(self.size(20, 5000))
        self.u, self.v = 10 ** self.rng.uniform(-9, 9, 2)

    def size(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def flat(self, low, high):
        return float(self.rng.uniform(low, high))

    def signed(self, low, high):
        return self.size(low, high) * float(self.rng.choice([-1, 1]))

    def loc(self):
        return self.u * self.signed(0.1, 100)


NO_LOC, UNIT = {"floc": 0}, {"floc": 0, "fscale": 1}
#: Family -> its true arguments, the same distribution in scipy, and the options of scipy's fit.
FAMILIES = {
    "normal": (lambda d: (d.loc(), d.u), stats.norm, {}),
    "student_t": (lambda d: (d.size(1, 20), d.loc(), d.u), stats.t, {}),
    "cauchy": (lambda d: (d.loc(), d.u), stats.cauchy, {}),
    "laplace": (lambda d: (d.loc(), d.u), stats.laplace, {}),
    "logistic": (lambda d: (d.loc(), d.u), stats.logistic, {}),
    "skew_normal": (lambda d: (d.loc(), d.u, d.signed(0.5, 8)), lambda m, s, a: stats.skewnorm(a, m, s), {}),
    "gumbel": (lambda d: (d.loc(), d.u), stats.gumbel_r, {}),
    "gev": (lambda d: (d.loc(), d.u, d.flat(-0.45, 0.8)), lambda m, s, k: stats.genextreme(-k, m, s), {}),
    "pearson3": (lambda d: (d.loc(), d.u, d.signed(0.1, 1.4)), lambda m, s, g: stats.pearson3(g, m, s), {}),
    "exponential": (lambda d: (1 / d.u,), lambda r: stats.expon(0, 1 / r), NO_LOC),
    "gamma": (lambda d: (d.size(0.2, 200), 1 / d.u), lambda a, r: stats.gamma(a, 0, 1 / r), NO_LOC),
    "inverse_gamma": (lambda d: (d.size(0.5, 50), d.u), lambda a, s: stats.invgamma(a, 0, s), NO_LOC),
    "inverse_gaussian": (lambda d: (d.u, d.u * d.size(0.1, 50)), lambda m, s: stats.invgauss(m / s, 0, s), NO_LOC),
    "lognormal": (lambda d: (np.log(d.u), d.size(0.05, 3)), lambda m, s: stats.lognorm(s, 0, np.exp(m)), NO_LOC),
    "weibull": (lambda d: (d.size(0.3, 30), d.u), lambda k, s: stats.weibull_min(k, 0, s), NO_LOC),
    "rayleigh": (lambda d: (d.u,), lambda s: stats.rayleigh(0, s), NO_LOC),
    "loglogistic": (lambda d: (d.size(0.5, 20), d.u), lambda k, s: stats.fisk(k, 0, s), NO_LOC),
    "gompertz": (lambda d: (1 / d.u, d.size(1e-4, 2) / d.u), lambda b, r: stats.gompertz(r / b, 0, 1 / b), NO_LOC),
    "half_normal": (lambda d: (d.u,), lambda s: stats.halfnorm(0, s), NO_LOC),
    "half_cauchy": (lambda d: (d.u,), lambda s: stats.halfcauchy(0, s), NO_LOC),
    "pareto": (lambda d: (d.size(0.5, 10), d.u), lambda a, s: stats.pareto(a, 0, s), NO_LOC),
    "lomax": (lambda d: (d.size(0.5, 10), d.u), lambda a, s: stats.lomax(a, 0, s), NO_LOC),
    "burr": (lambda d: (d.size(0.7, 8), d.size(0.4, 4), d.u), lambda c, k, s: stats.burr12(c, k, 0, s), NO_LOC),
    "gpd": (lambda d: (d.u, d.flat(-0.45, 1)), lambda s, k: stats.genpareto(k, 0, s), NO_LOC),
    "uniform": (lambda d: (a := d.loc(), a + d.u), lambda a, b: stats.uniform(a, b - a), {}),
    "triangular": (
        lambda d: (a := d.loc(), a + d.u * d.flat(0.15, 0.85), a + d.u),
        lambda a, c, b: stats.triang((c - a) / (b - a), a, b - a),
        {},
    ),
    "beta": (lambda d: (d.size(0.4, 50), d.size(0.4, 50)), stats.beta, UNIT),
    "von_mises": (lambda d: (d.flat(-3, 3), d.size(0.5, 1e3)), lambda m, k: stats.vonmises(k, m), {"fscale": 1}),
    "poisson": (lambda d: (d.size(0.2, 1e6),), stats.poisson, None),
    "geometric": (lambda d: (d.size(1e-4, 0.8),), lambda p: stats.geom(p, -1), None),
    "negative_binomial": (
        lambda d: (d.size(0.5, 1e4), d.size(0.3, 30)),
        lambda m, k: stats.nbinom(k, k / (k + m)),
        None,
    ),
}


def family(d):
    name = str(d.rng.choice(list(FAMILIES)))
    draw, twin, options = FAMILIES[name]
    truth = dict(zip("abc", draw(d), strict=False))
    law = twin(*truth.values())
    y = law.rvs(d.n, random_state=d.rng)
    peer = None if options is None else lambda: law.dist.logpdf(y, *law.dist.fit(y, **options)).sum()
    return Case("families", name, f"y ~ {name}({', '.join(truth)})", {"y": y}, truth, peer)


def _gauss(x, h, m, w):
    return h * np.exp(-((x - m) ** 2) / (2 * w**2))


#: Name -> the curve as text and in NumPy, and its true parameters for x between 0 and v and heights near u.
CURVES = {
    "decay": (
        "a*exp(-b*x) + c",
        lambda x, a, b, c: a * np.exp(-b * x) + c,
        lambda d: (d.u * d.signed(1, 3), d.size(1, 12) / d.v, d.loc()),
    ),
    "two decays": (
        "a*exp(-b*x) + c*exp(-d*x)",
        lambda x, a, b, c, d: a * np.exp(-b * x) + c * np.exp(-d * x),
        lambda d: (d.u, k := d.size(0.5, 4) / d.v, d.u * d.size(0.5, 3), k * d.size(3, 10)),
    ),
    "saturation": ("a*x/(b + x)", lambda x, a, b: a * x / (b + x), lambda d: (d.u, d.v * d.size(0.03, 1))),
    "power": ("a*x^b", lambda x, a, b: a * x**b, lambda d: (d.u / d.v ** (b := d.flat(0.2, 4)), b)),
    "dose-response": (
        "a + (b - a)/(1 + (c/x)^d)",
        lambda x, a, b, c, d: a + (b - a) / (1 + (c / x) ** d),
        lambda d: (a := d.loc(), a + d.u * d.signed(1, 3), d.v * d.flat(0.1, 0.6), d.size(1, 6)),
    ),
    "growth": (
        "a*exp(-b*exp(-c*x))",
        lambda x, a, b, c: a * np.exp(-b * np.exp(-c * x)),
        lambda d: (d.u, d.size(2, 30), d.size(4, 15) / d.v),
    ),
    "peak on a line": (
        "a*exp(-(x - b)^2/(2*c^2)) + d + e*x",
        lambda x, a, b, c, d, e: _gauss(x, a, b, c) + d + e * x,
        lambda d: (
            d.u * d.signed(1, 3),
            d.v * d.flat(0.1, 0.9),
            d.v * d.size(max(0.005, 1.5 / d.n), 0.15),
            d.loc(),
            d.u / d.v * d.signed(0.1, 3),
        ),
    ),
    "two peaks": (
        "a*exp(-(x - b)^2/(2*c^2)) + d*exp(-(x - e)^2/(2*f^2))",
        lambda x, a, b, c, d, e, f: _gauss(x, a, b, c) + _gauss(x, d, e, f),
        lambda d: [
            z
            for m in (d.flat(0.1, 0.45), d.flat(0.55, 0.9))
            for z in (d.u * d.size(0.5, 2), d.v * m, d.v * d.size(max(0.01, 1.5 / d.n), 0.12))
        ],
    ),
    "resonance": (
        "a/(1 + ((x - b)/c)^2) + d",
        lambda x, a, b, c, d: a / (1 + ((x - b) / c) ** 2) + d,
        lambda d: (d.u * d.signed(1, 3), d.v * d.flat(0.1, 0.9), d.v * d.size(max(0.005, 1.5 / d.n), 0.2), d.loc()),
    ),
    "sine": (
        "a*sin(b*x + c) + d",
        lambda x, a, b, c, d: a * np.sin(b * x + c) + d,
        lambda d: (d.u, 2 * np.pi * d.size(1, d.n / 5) / d.v, d.flat(-3, 3), d.loc()),
    ),
    "damped sine": (
        "a*exp(-b*x)*cos(c*x + d)",
        lambda x, a, b, c, d: a * np.exp(-b * x) * np.cos(c * x + d),
        lambda d: (2 * d.u, d.size(0.5, 4) / d.v, 2 * np.pi * d.size(1.5, d.n / 8) / d.v, d.flat(-3, 3)),
    ),
    "two sines": (
        "a*sin(b*x + c) + d*sin(e*x + f)",
        lambda x, a, b, c, d, e, f: a * np.sin(b * x + c) + d * np.sin(e * x + f),
        lambda d: [
            z for _ in "12" for z in (d.u * d.size(0.5, 2), 2 * np.pi * d.size(1, d.n / 6) / d.v, d.flat(-3, 3))
        ],
    ),
    "broken line": (
        "a + b*x + c*max(0, x - d)",
        lambda x, a, b, c, d: a + b * x + c * np.maximum(0, x - d),
        lambda d: (d.loc(), d.u / d.v * d.signed(0.3, 2), d.u / d.v * d.signed(2, 6), d.v * d.flat(0.25, 0.75)),
    ),
}


def curve(d):
    name = str(d.rng.choice(list(CURVES)))
    text, f, draw = CURVES[name]
    truth, sd = dict(zip("abcdef", draw(d), strict=False)), d.u * d.size(0.003, 0.15)
    x = d.v * (np.sort(d.rng.uniform(0.005, 1, d.n)) if d.rng.random() < 0.5 else np.linspace(0.005, 1, d.n))
    y = d.rng.normal(f(x, *truth.values()), sd)

    def peer():
        residuals = y - f(x, *optimize.curve_fit(f, x, y)[0])
        return stats.norm.logpdf(residuals, 0, np.sqrt(np.mean(residuals**2))).sum()

    return Case("curves", name, f"y ~ normal({text}, sd)", {"x": x, "y": y}, truth | {"sd": sd}, peer)


def regression(d):
    rng, z = d.rng, d.rng.normal(size=d.n)
    x, slope, level = d.v * (z + (offset := d.signed(0.1, 1e4))), d.signed(0.2, 1.5), d.flat(-1, 2)
    eta, line = level + slope * z, {"a": level - slope * offset, "b": slope / d.v}
    scaled, k = line | {"a": line["a"] + np.log(d.u)}, d.size(0.7, 6)
    life, end = d.u * np.exp(eta) * rng.weibull(k, d.n), d.u * np.exp(level) * rng.uniform(0.3, 3, d.n)
    t, centre, width = d.v * np.linspace(0, 1, d.n), d.v * d.flat(0.2, 0.8), d.v * d.size(max(0.01, 2 / d.n), 0.12)
    bump = {"a": d.size(0.5, 100), "m": centre, "w": width} | {"h": d.size(15, 300)}
    options = {
        "logistic": ("y ~ bernoulli(expit(a + b*x))", {"y": rng.random(d.n) < special.expit(eta)}, line),
        "poisson": ("y ~ poisson(exp(a + b*x))", {"y": rng.poisson(np.exp(eta))}, line),
        "negative binomial": (
            "y ~ negative_binomial(exp(a + b*x), k)",
            {"y": rng.poisson(rng.gamma(k, np.exp(eta) / k))},
            line | {"k": k},
        ),
        "zero-inflated": (
            "y ~ zero_inflated(poisson(exp(a + b*x)), p)",
            {"y": rng.poisson(np.exp(eta)) * (rng.random(d.n) > 0.3)},
            line | {"p": 0.3},
        ),
        "gamma": (
            "y ~ gamma(shape=k, mean=exp(a + b*x))",
            {"y": rng.gamma(k, d.u * np.exp(eta) / k)},
            scaled | {"k": k},
        ),
        "censored weibull": (
            "censored(y, seen) ~ weibull(k, exp(a + b*x))",
            {"y": np.minimum(life, end), "seen": life < end},
            scaled | {"k": k},
        ),
        "robust": (
            "y ~ student_t(k, a + b*x, s)",
            {"y": d.u * (eta + 0.3 * rng.standard_t(k, d.n))},
            {name: d.u * value for name, value in line.items()} | {"k": k, "s": 0.3 * d.u},
        ),
        "counted peak": (
            "y ~ poisson(a + h*exp(-(x - m)^2/(2*w^2)))",
            {"x": t, "y": rng.poisson(bump["a"] + _gauss(t, bump["h"], centre, width))},
            bump,
        ),
    }
    model, data, truth = options[name := str(rng.choice(list(options)))]
    return Case("regressions", name, model, {"x": x} | data, truth)


def combination(d):
    rng, m, w, k = d.rng, d.loc(), d.flat(0.2, 0.8), d.size(2, 8)
    first, gap, ratio = rng.random(d.n) < w, d.u * d.size(2, 10), d.size(0.4, 2.5)
    z, low = rng.normal(size=d.n), d.flat(-2, 0.5)
    part, centre = rng.choice(3, d.n, p=[0.3, 0.3, 0.4]), d.flat(0.3, 0.7)
    events = np.where(first, rng.normal(centre, 0.04, d.n), stats.truncexpon(2, 0, 0.5).rvs(d.n, rng))
    options = {
        "two normals": (
            "y ~ mixture(w, normal(m1, s1), normal(m2, s2))",
            np.where(first, m + d.u * z, m + gap + ratio * d.u * z),
            {"w": w, "m1": m, "s1": d.u, "m2": m + gap, "s2": ratio * d.u},
        ),
        "three normals": (
            "y ~ mixture(w1, normal(m1, s), w2, normal(m2, s), normal(m3, s)); m1 < m2 < m3",
            m + part * gap + d.u * z,
            {"w1": 0.3, "w2": 0.3, "m1": m, "m2": m + gap, "m3": m + 2 * gap, "s": d.u},
        ),
        "two exponentials": (
            "y ~ mixture(w, exponential(a), exponential(b))",
            rng.exponential(d.u * np.where(first, 1, 3 * k)),
            {"w": w, "a": 1 / d.u, "b": 1 / (3 * k * d.u)},
        ),
        "peak on an exponential": (
            f"y ~ mixture(w, normal(m, s), truncated(exponential(r), 0, {float(d.u)!r}))",
            d.u * events,
            {"w": w, "m": d.u * centre, "s": 0.04 * d.u, "r": 2 / d.u},
        ),
        "shifted gamma": ("y ~ shifted(gamma(k, r), m)", m + rng.gamma(k, d.u, d.n), {"k": k, "r": 1 / d.u, "m": m}),
        "shifted weibull": ("y ~ shifted(weibull(k, s), m)", m + d.u * rng.weibull(k, d.n), {"k": k, "s": d.u, "m": m}),
        "shifted lognormal": (
            "y ~ shifted(lognormal(a, s), m)",
            m + d.u * np.exp(w * z),
            {"a": np.log(d.u), "s": w, "m": m},
        ),
        "truncated normal": (
            f"y ~ truncated(normal(m, s), {float(m + low * d.u)!r}, inf)",
            stats.truncnorm(low, np.inf, m, d.u).rvs(d.n, rng),
            {"m": m, "s": d.u},
        ),
    }
    model, y, truth = options[name := str(rng.choice(list(options)))]
    return Case("combinations", name, model, {"y": y}, truth)


def problem(seed):
    """The problem of one seed."""
    return [family, curve, family, curve, regression, combination][seed % 6](Dice(seed))
