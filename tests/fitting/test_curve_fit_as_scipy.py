"""scipy's own tests of its curve_fit, as installed, run on ours. The manual lists the differences found here."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize.tests import test_minpack

import thetahat as th


def raises_in_any_words(error, *call, match=None, **keywords):
    return pytest.raises(error, *call, **keywords)


class TestScipysSuite(test_minpack.TestCurveFit):
    @pytest.fixture(autouse=True)
    def use_ours(self, monkeypatch):
        monkeypatch.setattr(test_minpack, "curve_fit", th.curve_fit)
        monkeypatch.setattr(test_minpack, "optimize", SimpleNamespace(curve_fit=th.curve_fit))
        monkeypatch.setattr(test_minpack, "assert_raises", raises_in_any_words)
        monkeypatch.setattr(test_minpack, "pytest", SimpleNamespace(raises=raises_in_any_words, warns=pytest.warns))

    def test_method_argument(self):
        """Its numbers agree. Its last step expects an unknown method to be refused."""
        with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
            super().test_method_argument()

    def test_bounds(self):
        """Its numbers agree. Its last step expects "lm" with bounds to be refused."""
        with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
            super().test_bounds()

    def test_gh13670(self):
        """Its function keeps the last arguments, and fails if they come again."""
        with pytest.raises(th.FitError, match="The function f failed"):
            super().test_gh13670()

    def test_gh4555b(self, monkeypatch):
        """Its reference comes from differences short of the optimum. Ours is exact to the same tolerance."""
        calls = []
        monkeypatch.setattr(test_minpack, "curve_fit", lambda *args: calls.append(args) or optimize.curve_fit(*args))
        super().test_gh4555b()
        (arguments,) = calls
        exact = optimize.curve_fit(*arguments, method="trf", jac="cs", ftol=None, xtol=1e-15, gtol=None)
        np.testing.assert_allclose(th.curve_fit(*arguments)[1], exact[1], rtol=2e-7)
