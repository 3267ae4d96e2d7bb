from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import stats

import thetahat as th

RNG = np.random.default_rng(0)
Y = RNG.gamma(2, size=40)
GROUPS = {"y": (2 * RNG.normal(size=(25, 1)) + RNG.normal(size=(25, 4))).ravel(), "g": np.arange(100) // 4}
CLUSTERED = GROUPS["y"].reshape(25, 4).mean(axis=1).std() / 5


def test_bca_agrees_with_scipy():
    found = th.fit("y ~ normal(m, s)", Y).interval("s", method="bootstrap", reps=10_000)
    other = stats.bootstrap([Y], np.std, n_resamples=20_000, random_state=0).confidence_interval
    assert [*found] == pytest.approx([*other], abs=0.05 * (other.high - other.low))
    assert (found.reps, found.failed, found.detail) == (10_000, 0, "rows")


def test_parametric_bca_is_near_the_exact_interval():
    found = th.fit("exponential", Y[:15]).interval("rate", method="bootstrap", resample="parametric", reps=10_000)
    assert [*found] == pytest.approx(stats.gamma.ppf([0.025, 0.975], 15) / Y[:15].sum(), rel=0.04)


def test_weights_are_resampled_as_rows():
    fit = th.fit("y ~ normal(m, s); twice = 2*m", {"y": [0, 1, 5], "w": [30, 15, 5]}, weights="w")
    assert fit.standard_errors("bootstrap")["twice"] == pytest.approx(2 * fit.estimate["s"] / 50**0.5, rel=0.05)


def test_clusters_are_kept_whole():
    fit = th.fit("y ~ normal(m, s)", GROUPS)
    assert fit.standard_errors("sandwich", cluster="g")["m"] == pytest.approx(CLUSTERED)
    assert fit.standard_errors("bootstrap", cluster="g")["m"] == pytest.approx(CLUSTERED, rel=0.05)


@pytest.mark.parametrize("resample", [None, "parametric"])
def test_latents_are_resampled_by_group(resample):
    fit = th.fit("y ~ normal(m + u[g], s); u[g] ~ normal(0, tau)", GROUPS)
    assert fit.standard_errors("bootstrap", reps=400, resample=resample)["m"] == pytest.approx(CLUSTERED, rel=0.12)


def test_replicates_that_lack_a_level_are_reported_for_that_level_alone():
    fit = th.fit("y ~ normal(m[g], s)", {"y": Y, "g": ["rare"] * 2 + ["usual"] * 38})
    rare, usual = (fit.interval(f"m[{level}]", method="bootstrap") for level in ("rare", "usual"))
    assert rare.failed / rare.reps == pytest.approx(0.95**40, abs=0.025)
    assert [finding.kind for finding in rare.findings] == ["failed_replicates"]
    assert usual.failed == 0
    with pytest.warns(th.FitWarning, match="replicates"):
        fit.standard_errors("bootstrap", reps=200)


def test_the_seed_decides_the_result_and_the_workers_do_not():
    fit = th.fit("gamma", Y)

    def ends(**options):
        return [*fit.interval("shape", method="bootstrap", reps=600, **options)]

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert ends() == ends(workers=2) == ends(workers=pool) != ends(seed=1)


def test_an_outside_measurement_is_simulated():
    fit = th.fit("y ~ normal(m, 1); 2 ~ normal(m, 0.1)", Y)
    assert fit.standard_errors("bootstrap")["m"] == pytest.approx(140**-0.5, rel=0.05)
    with pytest.raises(th.FitError, match="parametric"):
        fit.standard_errors("bootstrap", resample="rows")


def test_expected_information_has_the_closed_form():
    fit = th.fit("cauchy", RNG.standard_cauchy(50))
    exact = fit.estimate["scale"] * (2 / 50) ** 0.5
    assert fit.standard_errors("expected") == pytest.approx({"loc": exact, "scale": exact}, rel=1e-5)
    with_prior = th.fit("y ~ normal(m, 1); m ~ normal(0, 0.5)", Y)
    assert with_prior.standard_errors("expected")["m"] == pytest.approx(44**-0.5)


def test_an_end_of_the_support_gets_the_error_of_a_largest_value():
    y = np.random.default_rng(0).uniform(size=10)
    fit = th.fit("y ~ uniform(0, t)", y)
    assert fit.standard_errors("bootstrap")["t"] == pytest.approx(y.max() * np.sqrt(10 / 12) / 11, rel=0.1)
    with pytest.warns(th.FitWarning, match="none can pass"):
        fit.standard_errors("bootstrap", resample="rows", reps=50)
