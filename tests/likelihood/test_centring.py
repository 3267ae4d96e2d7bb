"""Timestamps as covariates, against least squares in 150 digits."""

import mpmath
import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
STEP, GROUP, Z = np.arange(48.0), np.arange(48) % 3, RNG.normal(size=48)
Y = 5 + 0.3 * STEP - 0.01 * STEP**2 + GROUP + RNG.normal(size=48)


def own(g, x=1):
    return [x * (g == level) for level in range(3)]


@pytest.mark.parametrize(
    ("mean", "design"),
    [
        ("a + b*t", lambda t, g, z: [1, t]),
        ("a - t*b/3600", lambda t, g, z: [1, -t / 3600]),
        ("a + b*t + c*t^2", lambda t, g, z: [1, t, t**2]),
        ("d*t^3 + c*t*t + b*t + a", lambda t, g, z: [t**3, t**2, t, 1]),
        ("a + t*(b + c*t)", lambda t, g, z: [1, t, t**2]),
        ("a[g] + b*t + c*t^2", lambda t, g, z: [*own(g), t, t**2]),
        ("a[g] + b[g]*t", lambda t, g, z: [*own(g), *own(g, t)]),
        ("a[g] + b[g]*t + c*t^2", lambda t, g, z: [*own(g), *own(g, t), t**2]),
        ("a + b*t + c*z + d*t*z", lambda t, g, z: [1, t, z, t * z]),
        ("a + b*t + (c + d*t)*(g == 1)", lambda t, g, z: [1, t, g == 1, t * (g == 1)]),
        ("a + b*(t - 1e9) + c*(t - 1e9)^2", lambda t, g, z: [1, t - 10**9, (t - 10**9) ** 2]),
    ],
)
@pytest.mark.parametrize("origin", [1.7e9, 1.7e12])
def test_polynomials_in_timestamps(mean, design, origin):
    t = origin + STEP
    fit = th.fit(f"y ~ normal({mean}, 1)", {"y": Y, "t": t, "g": GROUP, "z": Z})
    with mpmath.workdps(150):
        rows = [design(mpmath.mpf(time), int(g), mpmath.mpf(z)) for time, g, z in zip(t, GROUP, Z, strict=True)]
        x = mpmath.matrix([[1 * cell for cell in row] for row in rows])
        covariance = (x.T * x) ** -1
        estimates = [float(value) for value in covariance * x.T * mpmath.matrix(Y.tolist())]
        errors = [float(mpmath.sqrt(covariance[j, j])) for j in range(x.cols)]
    assert [fit.estimate[name] for name in fit.names] == pytest.approx(estimates, rel=1e-6)
    assert [fit.se[name] for name in fit.names] == pytest.approx(errors, rel=1e-6)
    assert fit.ok


def test_a_link_and_a_bounded_slope_do_not_depend_on_the_origin():
    k, text = RNG.poisson(np.exp(1 + STEP / 40)), "k ~ poisson(exp(a + b*t)); b > 0; late = mean(k, t={})"
    near, far = (th.fit(text.format(origin + 50), {"k": k, "t": origin + STEP}) for origin in (0, 1.7e9))
    for name in ("b", "late"):
        assert (far.estimate[name], far.se[name]) == pytest.approx((near.estimate[name], near.se[name]), rel=1e-6)
