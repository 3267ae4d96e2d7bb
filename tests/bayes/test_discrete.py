"""Posteriors with a discrete latent, against sums over a grid."""

import numpy as np
import pytest
from scipy import stats

import thetahat as th

DETECTIONS = np.array([0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 0, 1])
SITES = {"y": DETECTIONS, "site": np.arange(len(DETECTIONS))}
OCCUPANCY = "y ~ binomial(4, z[site]*p); z[site] ~ bernoulli(psi); p ~ beta(1, 1); psi ~ beta(1, 1)"
GRID = (np.arange(400) + 0.5) / 400


def test_occupancy_has_the_posterior_of_a_grid(tmp_path):
    p, psi = np.meshgrid(GRID, GRID)
    occupied = psi * stats.binom.pmf(DETECTIONS[:, None, None], 4, p)
    of_site = occupied + (1 - psi) * (DETECTIONS == 0)[:, None, None]
    likelihood = of_site.prod(axis=0)

    def mean(values):
        return np.average(values, weights=likelihood)

    post = th.posterior(OCCUPANCY, SITES)
    assert post.ok
    assert post.log_evidence == pytest.approx(np.log(likelihood.mean()), abs=0.03)
    assert post.mean["p"] == pytest.approx(mean(p), abs=0.01)
    assert post.mean["psi"] == pytest.approx(mean(psi), abs=0.015)
    assert post.mean["z[0]"] == pytest.approx(mean(occupied[0] / of_site[0]), abs=0.03)
    assert (post.draws["z[5]"] == 1).all()
    # The latent is drawn with its own draw of the parameters, so the two are dependent.
    joint = (post.draws["z[0]"] * post.draws["psi"]).mean()
    assert joint == pytest.approx(mean(psi * occupied[0] / of_site[0]), abs=0.025)
    assert post.predict({"site": [99]})["mean"][0] == pytest.approx(mean(4 * p * psi), rel=0.03)

    post.save(tmp_path / "occupancy.json")
    assert th.load(tmp_path / "occupancy.json").mean == post.mean


@pytest.mark.parametrize("abundance", [5, 20_000])
def test_a_count_that_was_thinned_is_its_detections_plus_a_poisson(abundance):
    seen = np.array([0.4, 0.6]) * abundance
    text = f"y ~ binomial(N[site], 0.5); N[site] ~ poisson(m); m ~ gamma(2, {2 / abundance})"
    post = th.posterior(text, {"y": seen, "site": [1, 2]}, method="laplace" if abundance > 100 else "auto")
    m = stats.gamma(2 + seen.sum(), scale=1 / (2 / abundance + 1))
    unseen = post.draws["N[1]"] - seen[0]
    sd = np.sqrt(m.mean() / 2 + m.var() / 4)
    assert (unseen == np.round(unseen)).all()
    assert unseen.mean() == pytest.approx(m.mean() / 2, abs=0.08 * sd)
    assert unseen.std() == pytest.approx(sd, rel=0.08)
