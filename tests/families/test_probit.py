"""The normal cdf and its inverse in the model text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import thetahat as th
from thetahat.language.model import Model

DOSES = {"x": [0, 1], "n": [40, 40], "y": [8, 30]}


@pytest.mark.parametrize("p", [1e-300, 0.025, 0.5, 0.7, 1 - 1e-15, 0, 1])
def test_probit_is_the_normal_quantile(p):
    model = Model.from_text("y ~ normal(m, 1)", ["y"])
    assert model.expression(f"probit({p!r})").number == pytest.approx(special.ndtri(p), rel=1e-13, abs=1e-15)


@pytest.mark.parametrize("family", ["bernoulli(Phi(a))", "binomial(1, Phi(a))"])
def test_the_link_keeps_its_accuracy_in_both_tails(kit, family):
    distribution = Model.from_text(f"y ~ {family}", ["y"]).observations[0].distribution
    a, y = np.array([-60.0, -60, 9, 60]), np.array([1, 0, 0, 0])
    assert_allclose(kit.values([distribution.logpdf(kit.Y)], y, a=a)[0], stats.norm.logcdf((2 * y - 1) * a), rtol=1e-12)


def test_a_probit_regression_on_two_doses_has_a_closed_form():
    fit = th.fit("y ~ binomial(n, Phi(a + b*x)); at_90 = (probit(0.9) - a)/b", DOSES)
    a, top, at_90 = special.ndtri([0.2, 0.75, 0.9])
    assert [fit.estimate[name] for name in ("a", "b", "at_90")] == pytest.approx([a, top - a, (at_90 - a) / (top - a)])
    assert fit.se["a"] == pytest.approx(np.sqrt(0.2 * 0.8 / 40) / stats.norm.pdf(a))


@pytest.mark.parametrize(("name", "instead"), [("pnorm", r"Phi\(x\)"), ("qnorm", r"probit\(p\)")])
def test_other_names_point_to_these(name, instead):
    with pytest.raises(th.ModelError, match=instead):
        th.fit(f"y ~ binomial(n, {name}(a))", DOSES)


def test_the_users_own_names_keep_their_meaning():
    table = DOSES | {"probit": [0, 1]}
    fit = th.fit("y ~ binomial(n, Phi(a + Phi*probit))", table, functions={"Phi": special.expit})
    assert fit.estimate["Phi"] == pytest.approx(special.logit(0.75) - special.logit(0.2))
