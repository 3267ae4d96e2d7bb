"""The hurdle model, against its two parts fitted apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import thetahat as th


@pytest.mark.parametrize(
    ("family", "args", "true"),
    [
        ("poisson", [1.5], stats.poisson(1.5)),
        ("normal", [0.5, 2], stats.norm(0.5, 2)),
        ("gamma", [2, 1], stats.gamma(2)),
    ],
)
def test_it_is_zero_or_else_the_family_above_zero(kit, family, args, true):
    ours = kit.call("hurdle", kit.call(family, *args), 0.3)
    y = np.array([1.0, 2, 5])
    rest = 0.7 / true.sf(0)
    density = true.pmf(y) if ours.discrete else true.pdf(y)
    assert_allclose(np.exp(kit.values([ours.logpdf(kit.Y)], [-1, 0, *y])[0]), [0, 0.3, *(rest * density)])
    assert_allclose(np.exp(kit.values([ours.logsf(kit.Y)], [-1, 0, *y])[0]), [1, 0.7, *(rest * true.sf(y))])
    assert_allclose(kit.values([ours.quantile(kit.Y)], [0.2, 0.8])[0], [0, true.isf(0.2 / rest)])
    assert ours.mean().number == pytest.approx(rest * true.expect(lambda x: x, lb=0))
    drawn = kit.draws(ours, 4000)
    assert (drawn.min(), (drawn == 0).mean()) == (0, pytest.approx(0.3, abs=0.03))


def test_it_fits_fewer_zeros_than_the_family_has():
    y = np.repeat([0, 1, 2, 3], [2, 60, 25, 13])
    fit = th.fit("y ~ hurdle(poisson(m), p)", {"y": y})
    mean = optimize.brentq(lambda m: m / -np.expm1(-m) - y[y > 0].mean(), 0.1, 5)
    assert fit.ok
    assert [fit.estimate["m"], fit.estimate["p"]] == pytest.approx([mean, 0.02], rel=1e-6)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("hurdle(uniform(-2, 0), p)", "can be above 0"),
        ("hurdle(poisson(m))", r"needs its p_zero. Write hurdle\(f, p_zero\)"),
        ("shifted(hurdle(gamma(a, b), p), 1)", "Put hurdle outermost"),
        ("hurdle(normal(m, s), p)", "hurdle needs y >= 0"),
    ],
)
def test_what_is_wrong_is_named(family, message):
    with pytest.raises(th.Error, match=message):
        th.fit(f"y ~ {family}", {"y": [-1, 0, 2]})
