"""With no start, a fit is as good as scipy's from the truth, in any units."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th

X = np.sort(np.random.default_rng(0).uniform(0.1, 10, 150))
Z = np.random.default_rng(1).normal(size=150)


def gauss(x, h, m, w):
    return h * np.exp(-((x - m) ** 2) / (2 * w**2))


CURVES = {
    "a*exp(-b*x) + c*exp(-d*x)": (lambda x, a, b, c, d: a * np.exp(-b * x) + c * np.exp(-d * x), [2, 0.2, 3, 2]),
    "a*sin(b*x + c) + d*sin(e*x)": (
        lambda x, a, b, c, d, e: a * np.sin(b * x + c) + d * np.sin(e * x),
        [1, 17, 1, 0.6, 5],
    ),
    "a + b*exp(-(x - c)^2/(2*d^2)) + e*exp(-(x - f)^2/(2*g^2))": (
        lambda x, a, b, c, d, e, f, g: a + gauss(x, b, c, d) + gauss(x, e, f, g),
        [5, 2, 2.5, 0.15, -1, 7, 0.8],
    ),
    "a/(1 + exp(b - c*x))^d": (lambda x, a, b, c, d: a / (1 + np.exp(b - c * x)) ** d, [7, 5, 1, 0.8]),
    "(a + b*x)/(1 + c*x + d*x^2)": (lambda x, a, b, c, d: (a + b * x) / (1 + c * x + d * x**2), [1, 3, -0.4, 0.08]),
}


@pytest.mark.parametrize(("u", "v"), [(1, 1), (1e-9, 1e9), (1e9, 1e-9)])
@pytest.mark.parametrize("text", CURVES)
def test_curves(text, u, v):
    curve, truth = CURVES[text]
    y = curve(X, *truth) + 0.05 * Z
    sd = np.sqrt(np.mean((y - curve(X, *optimize.curve_fit(curve, X, y, truth)[0])) ** 2))
    fit = th.fit(f"y ~ normal({text}, sd)", {"x": v * X, "y": u * y})
    assert fit.ok
    assert fit.estimate["sd"] / u == pytest.approx(sd, rel=1e-6)


def polished(logpdf, truth):
    return -optimize.minimize(
        lambda p: -logpdf(*p).sum(), truth, method="Nelder-Mead", tol=1e-8, options={"maxfev": 9000}
    ).fun


def test_a_counted_peak_on_a_faint_background():
    y = np.random.default_rng(2).poisson(0.3 + gauss(X, 40, 6, 0.3))
    fit = th.fit("y ~ poisson(a + h*exp(-(x - m)^2/(2*w^2)))", {"x": X, "y": y})
    assert fit.loglik == pytest.approx(
        polished(lambda a, *p: stats.poisson.logpmf(y, a + gauss(X, *p)), [0.3, 40, 6, 0.3]), abs=1e-5
    )


def test_a_mixture_of_lines():
    y = np.where(np.arange(150) % 3, X, 10 - X / 2) + 0.3 * Z

    def logpdf(w, a, b, c, d, s):
        return np.log(w * stats.norm.pdf(y, a + b * X, s) + (1 - w) * stats.norm.pdf(y, c + d * X, s))

    fit = th.fit("y ~ mixture(w, normal(a + b*x, s), normal(c + d*x, s))", {"x": X, "y": y})
    assert fit.loglik == pytest.approx(polished(logpdf, [0.67, 0.1, 1, 10, -0.5, 0.3]), abs=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    ("model", "powers"),
    [
        ("gamma(k, r)", {"k": 0, "r": -1}),
        ("gev(m, s, k)", {"m": 1, "s": 1, "k": 0}),
        ("shifted(weibull(k, s), m)", {"k": 0, "s": 1, "m": 1}),
        ("mixture(w, normal(a, s), normal(b, s)); a < b", {"w": 0, "a": 1, "s": 1, "b": 1}),
    ],
)
def test_estimates_and_errors_follow_the_units(model, powers, unit):
    y = 3 + np.random.default_rng(3).gamma(4, size=300)
    original, scaled = th.fit(f"y ~ {model}", y), th.fit(f"y ~ {model}", unit * y)
    for name, power in powers.items():
        assert scaled.estimate[name] / unit**power == pytest.approx(original.estimate[name], rel=1e-5)
        assert scaled.se[name] / unit**power == pytest.approx(original.se[name], rel=1e-4)


def test_timestamps_shift_a_peak_and_nothing_else():
    y, model = 1 + gauss(X, 5, 4, 0.7) + 0.2 * Z, "y ~ normal(c + h*exp(-(x - m)^2/(2*w^2)), sd)"
    x = np.round(X * 1024) / 1024  # so that the shift is exact
    original, shifted = th.fit(model, {"x": x, "y": y}), th.fit(model, {"x": x + 1.7e9, "y": y})
    assert shifted.estimate | {"m": shifted.estimate["m"] - 1.7e9} == pytest.approx(original.estimate, rel=1e-5)
    assert shifted.se == pytest.approx(original.se, rel=1e-4)


def test_a_large_table_is_searched_on_a_sample_and_finished_on_all():
    rng = np.random.default_rng(4)
    x = rng.normal(size=100_000)
    y = rng.random(100_000) < special.expit(2 * x - 9)
    fit = th.fit("y ~ bernoulli(expit(a + b*x))", {"x": x, "y": y})
    residuals = y - special.expit(fit.estimate["a"] + fit.estimate["b"] * x)
    assert [residuals.sum(), residuals @ x] == pytest.approx([0, 0], abs=1e-5)


@pytest.mark.parametrize(("start", "order"), [({"m1": 0, "m2": 9}, 1), ({"m1": 9}, -1), ({"m2": -1, "s": 50}, -1)])
def test_a_start_wins_ties(start, order):
    y = Z + 8 * (np.arange(150) % 2)
    fit = th.fit("y ~ mixture(w, normal(m1, s), normal(m2, s))", y, start=start)
    assert [fit.estimate["m1"], fit.estimate["m2"]][::order] == pytest.approx([y[::2].mean(), y[1::2].mean()], abs=1e-3)


def test_a_poor_start_does_not_trap_the_search():
    fit = th.fit("y ~ normal(a*sin(w*x), sd)", {"x": X, "y": np.sin(9 * X) + Z / 10}, start={"a": 1, "w": 2, "sd": 1})
    assert fit.estimate["w"] == pytest.approx(9, abs=0.01)


@pytest.mark.parametrize("start", [{"s": -1}, {"s": 0}, {"m": 7}])
def test_a_start_out_of_range_is_refused(start):
    with pytest.raises(th.ModelError, match="outside its range"):
        th.fit("y ~ normal(m, s); m < 5", Z, start=start)


@pytest.mark.parametrize("seed", range(4))
def test_an_opaque_peak_far_from_zero_is_found_whatever_the_seed(seed):
    def peak(x, height, centre, width):
        return height * np.exp(-(((np.asarray(x) - centre) / width) ** 2) / 2)

    x = np.linspace(6560, 6568, 40)
    y = peak(x, 1e-9, 6563, 0.4) + np.random.default_rng(seed).normal(0, 5e-11, 40)
    fit = th.fit("y ~ normal(peak(x, h, c, w), sd)", {"x": x, "y": y}, functions={"peak": peak}, seed=seed)
    assert fit.estimate["c"] == pytest.approx(6563, abs=0.1)


@pytest.mark.parametrize("seed", [2, 11])
def test_a_skew_normal_on_flat_data_takes_the_higher_of_its_maxima(seed):
    y = np.random.default_rng(seed).random(250)
    starts = [(8, 0.02, 0.55), (-8, 0.98, 0.55)]
    best = max(polished(lambda a, m, s: stats.skewnorm.logpdf(y, a, m, s), start) for start in starts)
    assert th.fit("skew_normal", y).loglik > best - 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_a_peak_too_narrow_for_the_first_sample_is_found(seed):
    rng = np.random.default_rng(seed)
    x, centre = rng.uniform(0, 100, 15_000), rng.uniform(10, 90)
    y = 1.5 * np.exp(-((x - centre) ** 2) / (2 * 0.1**2)) + rng.normal(size=len(x))
    fit = th.fit("y ~ normal(a + h*exp(-(x - c)^2/(2*w^2)), sd)", {"x": x, "y": y})
    assert fit.estimate["c"] == pytest.approx(centre, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_narrow_component_of_a_large_sample_is_found(seed):
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.5, 2)
    y = rng.permutation(np.concatenate([rng.normal(centre, 0.01, 150), rng.exponential(size=10_000)]))
    fit = th.fit("y ~ mixture(w, normal(m, s), exponential(rate))", y)
    assert fit.estimate["m"] == pytest.approx(centre, abs=0.01)


def test_a_step_among_very_many_rows_is_placed_exactly():
    rng, n = np.random.default_rng(0), 100_000
    x = np.sort(rng.uniform(0, 10, n))
    y = (x > 4) + rng.normal(size=n)
    left = np.arange(1, n)
    explained = (np.cumsum(y - y.mean())[:-1] ** 2 / (left * (n - left))).max()  # by the best of all splits
    fit = th.fit("y ~ normal(a + b*(x > c), sd)", {"x": x, "y": y})
    assert fit.loglik == pytest.approx(-n / 2 * np.log(2 * np.pi * np.e * (y.var() - explained)), abs=1e-4)
