import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th
from thetahat.inference.outlines import distances_to_path

RNG = np.random.default_rng(0)
X = np.linspace(10, 14, 12)
LINE = {"x": X, "z": RNG.random(12), "y": 1 + 0.5 * X + RNG.normal(0, 0.4, 12)}
#: Biochemical oxygen demand (Marske 1967). Its region is the bent and open one of Bates and Watts (1988).
DAYS, DEMAND = np.array([1, 2, 3, 4, 5, 7.0]), np.array([8.3, 10.3, 19, 16, 15.6, 19.8])


def area(points):
    x, y = points.T
    return abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


@pytest.mark.parametrize(
    ("model", "names", "method"),
    [
        ("y ~ normal(a + b*x + c*z, s)", ["a", "b"], "ml"),
        ("y ~ normal(linear(x + z), s)", ["b[Intercept]", "b[x]"], "reml"),
    ],
)
def test_a_linear_model_has_the_f_ellipse(model, names, method):
    design = np.column_stack([np.ones(12), X, LINE["z"]])
    estimate, (squares,), *_ = np.linalg.lstsq(design, LINE["y"])
    covariance = np.linalg.inv(design.T @ design)[:2, :2] * squares / 9
    region = th.fit(model, LINE, method=method).region(names, [0.95, 0.5])
    assert set(region["edge"]) == {"cutoff"}
    for level in (0.5, 0.95):
        points = region.filter(level=level).select(names).to_numpy()
        offsets = points - estimate[:2]
        bound = 2 * stats.f.ppf(level, 2, 9)
        assert_allclose((offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1), bound, rtol=1e-4)
        assert area(points) == pytest.approx(np.pi * bound * np.sqrt(np.linalg.det(covariance)), rel=0.005)


def test_a_definition_is_profiled_over_the_other_parameters():
    y = stats.weibull_min(2, scale=3).rvs(30, random_state=1)
    fit = th.fit("y ~ weibull(k, scale); level = quantile(y, 0.1)", y)
    region = fit.region(["level", "k"])
    assert region.columns == ["level", "k", "level_", "piece", "edge"]
    for low, k in region.select("level", "k").rows():
        loglik = stats.weibull_min.logpdf(y, k, scale=low / (-np.log(0.9)) ** (1 / k)).sum()
        assert 2 * (fit.loglik - loglik) == pytest.approx(stats.chi2.ppf(0.95, 2), abs=0.01)


def test_a_bent_region_is_followed_and_its_open_end_is_marked():
    region = th.fit("y ~ normal(a*(1 - exp(-k*t)), s)", {"t": DAYS, "y": DEMAND}).region(["a", "k"])

    def squares(a, k):
        return ((DEMAND - a * -np.expm1(-k * DAYS)) ** 2).sum()

    limit = optimize.minimize(lambda p: squares(*p), [19, 0.5]).fun * (1 + 2 * stats.f.ppf(0.95, 2, 4) / 4)
    assert_allclose([squares(*row) for row in region.filter(edge="cutoff").select("a", "k").rows()], limit, rtol=2e-3)
    assert set(region.filter(edge="open")["k"]) == {np.inf}
    farthest = optimize.brentq(
        lambda a: optimize.minimize_scalar(lambda k: squares(a, k), (0.01, 0.1)).fun - limit, 50, 500
    )
    assert region["a"].max() == pytest.approx(farthest, rel=0.01)


@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"]])
def test_a_bound_cuts_the_region(names):
    region = th.fit("y ~ normal(a, 1); z ~ normal(b, 1); b >= 0", {"y": [1.0], "z": [0.0]}).region(names)
    assert_allclose(region.filter(edge="bound")["b"], 0, atol=1e-3)
    assert area(region.select(names).to_numpy()) == pytest.approx(np.pi * stats.chi2.ppf(0.95, 2) / 2, rel=0.005)


@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"]])
def test_a_horseshoe_has_both_its_arms(names):
    fit = th.fit("y ~ normal(a^2 + b^2, 0.2); z ~ normal(a, 1)", {"y": [4.0], "z": [2.0]})
    a, b = np.meshgrid(np.linspace(-3, 3, 1201), np.linspace(-3, 3, 1201))
    inside = (a**2 + b**2 - 4) ** 2 / 0.04 + (a - 2) ** 2 < stats.chi2.ppf(0.95, 2)
    assert area(fit.region(names).select(names).to_numpy()) == pytest.approx(inside.sum() * 0.005**2, rel=0.02)


def test_a_second_maximum_is_a_second_piece():
    fit = th.fit("y ~ cauchy(a, 0.1); z ~ normal(b, 1)", {"y": [-3, -3.05, 3, 3.2], "z": [0.0, 1, 2, 1]})
    region = fit.region(["a", "b"])
    assert [set(np.sign(region.filter(piece=piece)["a"])) for piece in (1, 2)] == [{-1}, {1}]


def test_distances_to_a_path():
    corner = np.array([[0, 0], [1, 0], [1, 0], [1, 1.0]])
    assert_allclose(distances_to_path(np.array([[0.5, -2], [4, 5], [1, 0.5]]), corner), [2, 5, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", "b"), "list of two names"),
        ((["a", "2*a"],), "only a curve"),
        ((["a", "s"],), "is fixed"),
        ((["a", "b"], [0.5, 95]), "probability"),
    ],
)
def test_a_region_that_does_not_exist_is_explained(arguments, message):
    with pytest.raises(th.ModelError, match=message):
        th.fit("y ~ normal(a + b*x, s)", LINE, fixed={"s": 1}).region(*arguments)
