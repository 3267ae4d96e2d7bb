import numpy as np
import pytest
from scipy import special, stats
from sklearn import datasets, mixture

import thetahat as th
from thetahat.learn import GaussianMixture
from thetahat.learn.mixture import has_many_ties
from thetahat.learn.mixture_em import EM

TYPES = ["full", "tied", "diag", "spherical"]


def clusters(n=300, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    return np.array([[0, 0], [4, 1], [7, -3]])[labels] + rng.normal(size=(n, 2)) * np.array([1, 0.7, 1.3])[labels, None]


@pytest.mark.parametrize("covariance_type", TYPES)
def test_agrees_with_scikit_learn_run_to_the_end(covariance_type):
    rows = clusters()
    ours = GaussianMixture(3, covariance_type=covariance_type, n_init=8).fit(rows)
    theirs = mixture.GaussianMixture(3, covariance_type=covariance_type, tol=1e-14, reg_covar=0, random_state=0)
    order = np.argsort(theirs.set_params(max_iter=2000).fit(rows).means_[:, 0])
    for name in ("weights_", "means_", "covariances_", "precisions_"):
        shared = covariance_type == "tied" and name in ("covariances_", "precisions_")
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name)[... if shared else order], atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows)[:, order], atol=1e-5)
    assert (ours.aic(rows), ours.bic(rows)) == pytest.approx((theirs.aic(rows), theirs.bic(rows)))
    assert ours.findings == ()


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("offset", [0.0, 1e6], ids=["near the origin", "where raw moments would cancel"])
def test_an_em_step_is_the_textbook_one(covariance_type, offset):
    rng = np.random.default_rng(0)
    rows, counts = offset + rng.normal(size=(5000, 3)), rng.random(5000)
    em = EM(rows, counts, covariance_type, floor=1e-22)
    start = em.pack(rng.random(2), offset + rng.normal(size=(2, 3)), em.identity + em.outer(rng.normal(size=(2, 3))))
    following, loglik, collapsed = em.step(start[None])

    weights, means, covariances = em.unpack(start)
    normals = map(stats.multivariate_normal, means, em.square(covariances))
    joint = np.log(weights)[:, None] + [normal.logpdf(rows) for normal in normals]
    shares = special.softmax(joint, axis=0) * counts / counts.sum()
    scatters = np.array([np.cov(rows.T, aweights=own, ddof=0) for own in shares])
    expected = {
        "full": scatters,
        "tied": [np.average(scatters, axis=0, weights=shares.sum(axis=1))] * 2,
        "diag": scatters * np.eye(3),
        "spherical": [np.trace(scatter) / 3 * np.eye(3) for scatter in scatters],
    }
    weights, means, covariances = em.unpack(following[0])
    np.testing.assert_allclose(weights, shares.sum(axis=1), atol=1e-8)
    np.testing.assert_allclose(means, [np.average(rows, axis=0, weights=own) for own in shares], atol=1e-7, rtol=0)
    np.testing.assert_allclose(em.square(covariances), expected[covariance_type], atol=1e-8)
    assert loglik[0] == pytest.approx(np.average(special.logsumexp(joint, axis=0), weights=counts))
    assert not collapsed.any()


@pytest.mark.parametrize(("rows", "n", "many"), [(9, 40, False), (10, 40, True), (40, 1000, False), (60, 1000, True)])
def test_ties_are_many_beside_both_the_columns_and_the_rows(rows, n, many):
    assert has_many_ties(rows, n, d=2) == many


def test_iris_reaches_the_regular_maximum_not_the_spurious_one():
    """Six flowers near a hyperplane give -179.71; the maximum that finds the species is -180.19."""
    assert GaussianMixture(3).fit(datasets.load_iris().data).loglik_ == pytest.approx(-180.185, abs=0.01)


def test_finds_many_clusters_of_unequal_size():
    rng = np.random.default_rng(0)
    centres = 7.0 * np.array([(x, y) for x in range(4) for y in range(3)])
    labels = np.repeat(np.arange(12), [200, 15, 20, 150, 15, 25, 100, 15, 30, 20, 15, 60])
    fitted = GaussianMixture(12, n_init=32).fit(centres[labels] + rng.normal(size=(len(labels), 2)))
    assert len(set(fitted.predict(centres))) == 12


def test_bic_chooses_the_size():
    rows = clusters()
    fitted = GaussianMixture(range(1, 5), n_init=8).fit(rows)
    assert (fitted.n_components_, list(fitted.bic_by_size_)) == (3, [1, 2, 3, 4])
    assert fitted.bic(rows) == pytest.approx(min(fitted.bic_by_size_.values()))


def test_a_very_tight_cluster_is_no_collapse():
    rng = np.random.default_rng(0)
    tight = 5 + 1e-8 * rng.normal(size=(60, 2))
    fitted = GaussianMixture(2, n_init=8).fit(np.vstack([rng.normal(size=(140, 2)), tight]))
    np.testing.assert_allclose(fitted.covariances_[1], np.cov(tight.T, ddof=0), rtol=1e-4)
    assert fitted.findings == ()


def test_a_small_far_cluster_in_a_large_table():
    rng = np.random.default_rng(0)
    rows = np.vstack([clusters(20_000), 30 + rng.normal(size=(12, 2))])
    fitted = GaussianMixture(4, n_init=8).fit(rows)
    np.testing.assert_allclose(fitted.weights_, [0.5, 0.3, 0.2, 12 / len(rows)], rtol=0.05)


def test_ties_give_the_best_regular_maximum():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=200), np.zeros(25), rng.normal(8, 1, 200)][:, None]
    fitted = GaussianMixture(2, n_init=8).fit(values)
    assert fitted.ok
    assert fitted.covariances_.min() > 0.1


def test_a_size_with_no_regular_maximum_is_grave_and_never_chosen():
    rows = np.repeat([[0.0], [1.0], [5.0]], 20, axis=0)
    with pytest.warns(th.FitWarning, match="unbounded"):
        np.testing.assert_allclose(GaussianMixture(3, n_init=4).fit(rows).means_, [[0], [1], [5]], atol=1e-9)
    chosen = GaussianMixture([1, 3, 99], n_init=4).fit(rows)
    assert (chosen.n_components_, chosen.ok, chosen.findings[0].kind) == (1, True, "unbounded")


def test_unfinished_em_is_reported():
    with pytest.warns(th.FitWarning, match="not_converged"):
        GaussianMixture(3, max_iter=1, n_init=4).fit(clusters())


def test_labels_of_separate_clusters_cost_their_entropy():
    rows = np.round(np.random.default_rng(0).normal(size=(200, 1)) + 50 * (np.arange(200) < 50)[:, None], 1)
    length = GaussianMixture(2, n_init=4).fit(rows).code_length(rows)
    errors = sum(len(part) * (stats.norm.entropy(scale=part.std()) - np.log(0.1)) for part in (rows[:50], rows[50:]))
    assert length.latents == pytest.approx(200 * stats.entropy([1, 3], base=2))
    assert length.errors == pytest.approx(errors / np.log(2))


@pytest.mark.parametrize("covariance_type", ["full", "spherical"])
def test_samples_follow_the_fit(covariance_type):
    fitted = GaussianMixture(3, covariance_type=covariance_type, n_init=4).fit(clusters())
    rows, labels = fitted.sample(60_000)
    np.testing.assert_allclose(np.bincount(labels) / 60_000, fitted.weights_, atol=0.01)
    expected = fitted.covariances_[2] * (1 if covariance_type == "full" else np.eye(2))
    np.testing.assert_allclose(np.cov(rows[labels == 2].T), expected, atol=0.06)


@pytest.mark.parametrize("size", [0, 2.5, [], "2", [1, -1], None])
def test_bad_sizes_are_refused(size):
    with pytest.raises(th.ModelError, match="n_components"):
        GaussianMixture(size).fit(clusters())
