"""Discrete latents, against sums that are written out."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import thetahat as th
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood

pytestmark = pytest.mark.filterwarnings("ignore::thetahat.FitWarning")

OCCUPANCY = "y ~ bernoulli(z[site]*p); z[site] ~ bernoulli(psi)"
ABUNDANCE = "y ~ binomial(N[site], p); N[site] ~ poisson(m)"


def table(y):
    return {"site": np.repeat(np.arange(len(y)), y.shape[1]), "y": y.ravel()}


def test_occupancy_is_a_zero_inflated_binomial():
    rng = np.random.default_rng(0)
    y = rng.binomial(1, 0.4 * rng.binomial(1, 0.6, (60, 1)), (60, 4))
    fit = th.fit(OCCUPANCY, table(y))
    totals = th.fit("y ~ zero_inflated(binomial(4, p), 1 - psi)", y.sum(axis=1))
    assert fit.method == "ml (exact)"
    assert fit.loglik == pytest.approx(totals.loglik - np.log(special.comb(4, y.sum(axis=1))).sum())
    for name in ("p", "psi"):
        assert (fit.estimate[name], fit.se[name]) == pytest.approx((totals.estimate[name], totals.se[name]), rel=1e-5)
    p, psi = fit.estimate["p"], fit.estimate["psi"]
    missed = psi * (1 - p) ** 4 / (psi * (1 - p) ** 4 + 1 - psi)
    assert [each.estimate for each in fit.latent.values()] == pytest.approx(np.where(y.any(axis=1), 1, missed))
    empty = int(y.any(axis=1).argmin())
    assert list(fit.predict({"site": [empty, 99]})["mean"]) == pytest.approx([missed * p, psi * p])
    assert fit.log_predictive({"site": [empty, 99], "y": [1, 0]}) == pytest.approx(np.log([missed * p, 1 - psi * p]))


def test_a_start_on_a_bound_does_not_stay_there():
    y = np.array([[1, 1, 0]] * 10 + [[0, 0, 0]] * 10)
    likelihood = th.fit(OCCUPANCY, table(y)).optimum.likelihood
    # With p = 1/2 an empty site has the probability 1 - 7·psi/8, whose logarithm has the slope -7 at psi = 1.
    assert likelihood.value_grad_hess(np.array([[0.5, 1.0]]))[1][0, 1] == pytest.approx(10 - 70, rel=1e-5)
    everywhere = th.fit(OCCUPANCY, table(np.array([[1, 0, 0], [0, 1, 1]] * 10)))
    assert everywhere.estimate["psi"] == 1
    assert [finding.kind for finding in everywhere.findings] == ["boundary"]


@pytest.mark.parametrize(("m", "p"), [(3, 0.5), (400, 0.9), (400, 0.02), (2e5, 0.3), (2e5, 1e-5), (50, 0.999)])
def test_an_unbounded_sum_finds_its_range(m, p):
    rng = np.random.default_rng(1)
    y = rng.binomial(rng.poisson(m, (4, 1)), p, (4, 3))
    model, data = prepare(ABUNDANCE, table(y))
    likelihood = make_likelihood(model, data.rows)
    n = np.arange(max(int(m - 12 * m**0.5), 0), int(m + 12 * m**0.5) + 40)
    logs = stats.poisson.logpmf(n, m) + stats.binom.logpmf(y[..., None], n, p).sum(axis=1)
    theta = likelihood.transform.unconstrain(np.array([[p, m]]))
    assert likelihood.value(theta)[0] == pytest.approx(special.logsumexp(logs, axis=1).sum(), abs=1e-7)


def test_an_n_mixture_with_a_covariate_needs_no_start():
    rng = np.random.default_rng(2)
    x = rng.normal(size=40)
    y = rng.binomial(rng.poisson(np.exp(2 + 0.5 * x))[:, None], 0.6, (40, 3))
    n = np.arange(120)

    def negative(point):
        logs = stats.poisson.logpmf(n, np.exp(point[0] + point[1] * x)[:, None])
        return -special.logsumexp(logs + stats.binom.logpmf(y[..., None], n, point[2]).sum(axis=1), axis=1).sum()

    best = optimize.minimize(negative, [2, 0.5, 0.6], bounds=[(1, 3), (0, 1), (0.1, 0.9)])
    fit = th.fit(ABUNDANCE.replace("(m)", "(exp(a + b*x))"), table(y) | {"x": np.repeat(x, 3)})
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    mean = np.exp(fit.estimate["a"]) * fit.estimate["p"]  # a thinned Poisson count is a Poisson count
    new = fit.predict({"site": [99], "x": [0.0]})
    assert [new[name][0] for name in ("mean", "noise_variance")] == pytest.approx([mean, mean])


def test_latent_classes_are_a_mixture():
    rng = np.random.default_rng(3)
    y = rng.normal(np.where(rng.random(80) < 0.3, 5, 0), 1)
    classes = th.fit("y ~ normal(a + b*z[row], s); z[row] ~ bernoulli(w)", {"y": y})
    assert classes.loglik == pytest.approx(th.fit("y ~ mixture(w, normal(a, s), normal(b, s))", y).loglik)


def test_what_cannot_be_summed_is_refused():
    data = table(np.array([[1, 0], [0, 0], [1, 1]]))
    with pytest.raises(th.ModelError, match="the one latent of its rows"):
        th.fit("y ~ bernoulli(z[site]*expit(u[site])); z[site] ~ bernoulli(psi); u[site] ~ normal(m, s)", data)
    with pytest.raises(th.ModelError, match="N is a parameter"):
        th.fit("y ~ binomial(N[site], p); N[site] ~ gamma(a, b)", data)
