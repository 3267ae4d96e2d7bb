"""The Voigt profile against mpmath, in both evaluators, from a Gaussian to a Lorentzian."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from thetahat.engine.graph import column, parameter
from thetahat.engine.implicit import compute
from thetahat.engine.program import Program
from thetahat.engine.rows import Rows
from thetahat.engine.special.voigt import voigt_imag, voigt_real, voigt_tail

X = np.array([0, 1e-7, -0.17, 0.3536, 1.2, -3.3, 6.1, 9.8, 10.0, -14.0, 25.0, 39.0, 1e3, 1e8])
WIDTHS = np.array([[1, g] for g in (1e-30, 1e-9, 1.3e-3, 1.5e-3, 0.1, 2, 8.8, 9.95, 1e4)] + [[1e-12, 1], [3e-9, 2e-9]])
ARGS = column("x"), parameter("sigma"), parameter("gamma")


def parts(order, widths, x, evaluator):
    outputs = [part(k, *ARGS) for k in range(order + 1) for part in (voigt_real, voigt_imag)]
    return Program(outputs, {"sigma": 0, "gamma": 1}, evaluator).values(widths, Rows(len(x), {"x": x}))


def true_derivatives(x, sigma, gamma):
    scale = mp.sqrt(2) * sigma
    z = mp.mpc(x, gamma) / scale
    w = [mp.exp(-z * z) * mp.erfc(-1j * z)]
    w.append(-2 * z * w[0] + 2j / mp.sqrt(mp.pi))
    for k in range(1, 4):
        w.append(-2 * (z * w[k] + k * w[k - 1]))
    return [complex(value / scale ** (k + 1) / mp.sqrt(mp.pi)) for k, value in enumerate(w)]


@pytest.fixture(scope="module")
def truth():
    with mp.workdps(250):
        found = [true_derivatives(x, *widths) for widths, x in itertools.product(WIDTHS.tolist(), X.tolist())]
    return np.array(found).T.reshape(5, len(WIDTHS), len(X))


@pytest.mark.parametrize("evaluator", ["interpreter", "kernel"])
def test_the_profile_and_four_derivatives(evaluator, truth):
    found = parts(4, WIDTHS, X, evaluator)
    assert_allclose(found[0], truth[0].real, rtol=1e-12)
    assert_allclose(found[::2] + 1j * found[1::2], truth, rtol=3e-4)
    # A log density's derivatives are real parts over the profile, in units of the width.
    width = WIDTHS.sum(axis=1)[:, None] ** np.arange(5)[:, None, None]
    assert_allclose(found[::2] * width / found[0], truth.real * width / truth[0].real, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("evaluator", ["interpreter", "kernel"])
def test_either_width_may_be_zero_and_neither_negative(evaluator):
    found = parts(0, np.array([[2.0, 0], [0, 2], [-1, 2], [2, -1]]), X, evaluator)[0]
    assert_allclose(found[:2], [stats.norm.pdf(X, 0, 2), stats.cauchy.pdf(X, 0, 2)], rtol=1e-12)
    assert np.isnan(found[2:]).all()


@pytest.mark.parametrize("gamma", [0, 1e-12, 1e-3, 0.5, 1.5, 9.5, 30])
def test_the_tail_is_the_integral_of_the_profile(gamma):
    def beyond(x):
        pieces = itertools.pairwise([x, x + 3, x + 30, np.inf])
        return sum(
            integrate.quad(special.voigt_profile, *ends, (1, gamma), epsabs=0, epsrel=1e-12)[0] for ends in pieces
        )

    x = np.array([0, 0.4, 2.5, 8, 12, 50])
    found = compute([voigt_tail(*ARGS)], dict(zip(ARGS, (x, 1.0, gamma), strict=True)))[0]
    assert_allclose(found, list(map(beyond, x)), rtol=1e-10)
