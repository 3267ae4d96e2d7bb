import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special, stats
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KernelDensity
from sklearn.utils.estimator_checks import check_estimator

import thetahat as th
from thetahat.learn import KDE
from thetahat.learn.bandwidth import ValueCounts

RULES = ["auto", "sheather-jones", "silverman", "scott", "cv"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def values(rng):
    return np.r_[rng.normal(size=200), rng.normal(3, 0.4, 100)]


@pytest.fixture
def cloud(rng):
    return rng.multivariate_normal([0, 5], [[1, 1.6], [1.6, 4]], 300)


def kinds(kde):
    return [finding.kind for finding in kde.findings]


@pytest.mark.filterwarnings("ignore::thetahat.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
def test_conforms_to_scikit_learn():
    assert "failed" not in {result["status"] for result in check_estimator(KDE())}


@pytest.mark.parametrize("d", [1, 2, 3])
def test_a_given_bandwidth_agrees_with_scikit_learn(d, rng):
    rows, weights, points = rng.normal(size=(150, d)), rng.random(150), rng.normal(size=(30, d))
    expected = KernelDensity(bandwidth=0.4).fit(rows, sample_weight=weights).score_samples(points)
    np.testing.assert_allclose(KDE(0.4).fit(rows, sample_weight=weights).score_samples(points), expected)


def test_scott_agrees_with_scipy_far_into_the_tails(values):
    ours, theirs, x = KDE("scott").fit(values), stats.gaussian_kde(values), np.linspace(-200, 9, 300)
    np.testing.assert_allclose(ours.score_samples(x), theirs.logpdf(x))
    np.testing.assert_allclose(ours.cdf(x), [theirs.integrate_box_1d(-np.inf, end) for end in x], atol=1e-12)


def test_rules_agree_with_their_definitions(values):
    n, gaps = len(values), values[:, None] - values
    scale = min(values.std(ddof=1), stats.iqr(values) / 1.349)

    def psi(order, g):
        return (special.eval_hermitenorm(order, gaps / g) * stats.norm.pdf(gaps / g)).mean() / g ** (order + 1)

    pilot = 1.357 * (psi(4, 1.241 * scale * n ** (-1 / 7)) / -psi(6, 1.23 * scale * n ** (-1 / 9))) ** (1 / 7)
    root = optimize.brentq(lambda h: h - (2 * np.pi**0.5 * n * psi(4, pilot * h ** (5 / 7))) ** -0.2, 0.05, 1)
    risk = optimize.minimize_scalar(
        lambda h: psi(0, 2**0.5 * h) - 2 * (n * psi(0, h) - stats.norm.pdf(0) / h) / (n - 1), bounds=(0.05, 1)
    )
    assert KDE().fit(values).bandwidth_ == pytest.approx(root, rel=1e-3)
    assert KDE("cv").fit(values).bandwidth_ == pytest.approx(risk.x, rel=5e-3)
    assert KDE("silverman").fit(values).bandwidth_ == pytest.approx(0.9 * scale * n**-0.2)


@pytest.mark.parametrize("seed", range(10))
def test_a_bound_keeps_the_mass_and_the_height(seed):
    kde = KDE(bounds=(0, None)).fit(np.random.default_rng(seed).exponential(size=5000))
    assert kde.cdf([-np.inf, -1, 0, np.inf]).tolist() == [0, 0, 0, 1]
    assert kde.pdf(-1e-9) == 0
    assert kde.pdf(0.0) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("n", [30, 8000])
@pytest.mark.parametrize(("bounds", "bandwidth"), [((0, 1), "auto"), ((0, 1), 3.0), ((None, 1), "cv"), (None, "auto")])
def test_density_cdf_quantiles_and_draws_are_one_distribution(n, bounds, bandwidth, rng):
    kde = KDE(bandwidth, bounds=bounds).fit(rng.beta(2, 1, n))
    x = np.linspace(*kde.quantile([1e-9, 1 - 1e-9]), 4001)
    assert np.trapezoid(kde.pdf(x), x) == pytest.approx(1, abs=1e-4)
    assert np.trapezoid(kde.pdf(x[:2001]), x[:2001]) == pytest.approx(kde.cdf(x[2000])[0], abs=1e-4)
    np.testing.assert_allclose(kde.cdf(kde.quantile([0.001, 0.3, 0.99])), [0.001, 0.3, 0.99], atol=1e-9)
    assert stats.kstest(kde.sample(3000)[:, 0], kde.cdf).pvalue > 0.001


@pytest.mark.parametrize("bounds", [None, {0: (-4, None)}])
def test_two_columns_are_one_distribution(bounds, cloud):
    kde = KDE(bounds=bounds).fit(np.abs(cloud) - 4 if bounds else cloud)
    draws = kde.sample(40_000)
    corners = np.quantile(draws, [0.3, 0.7], axis=0)
    np.testing.assert_allclose(kde.cdf(corners), (draws <= corners[:, None]).all(axis=2).mean(axis=1), atol=0.008)
    x, y = np.linspace(-4 if bounds else -6, 6, 201), np.full(201, corners[0, 1])
    assert np.trapezoid(kde.pdf(np.c_[x, y]), x) == pytest.approx(kde.marginal(1).pdf(y[0])[0], rel=1e-3)


def test_a_cube_keeps_its_height_on_faces_and_edges(rng):
    kde = KDE(bounds=(0, 1)).fit(rng.random((20_000, 3)))
    assert kde.pdf([[0.5, 0.5, 0.5], [0, 0.5, 0.5], [1, 0, 0.5]]) == pytest.approx(1, abs=0.2)
    assert kde.cdf([[np.inf, 1, 0.5]]) == pytest.approx(0.5, abs=0.01)


def test_a_slanted_kernel_is_the_stated_normal(cloud):
    kde = KDE().fit(cloud)
    kernel = stats.multivariate_normal(cov=kde.covariance_)
    np.testing.assert_allclose(kde.pdf(cloud[:5]), kernel.pdf(cloud[:5, None] - cloud).mean(axis=1))
    assert kde.covariance_[0, 1] / kde.bandwidth_.prod() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("units", [[1e-100], [-3e80], [1e-9, 1e12]], ids=str)
def test_units_change_only_the_jacobian(rule, units, cloud):
    rows = cloud[:, : len(units)]
    moved = (rows + 1000) * units
    expected = KDE(rule).fit(rows).score_samples(rows) - np.log(np.abs(units)).sum()
    np.testing.assert_allclose(KDE(rule).fit(moved).score_samples(moved), expected, atol=1e-6, rtol=0)


def test_weights_count_rows_or_are_relative(values, rng):
    counts, shares = rng.integers(0, 4, len(values)), rng.random(len(values))
    for rule in ("auto", "cv"):
        counted = KDE(rule).fit(values, sample_weight=counts)
        np.testing.assert_allclose(counted.pdf(values), KDE(rule).fit(values.repeat(counts)).pdf(values))
        assert counted.bandwidth_ > 0.1
    relative = KDE().fit(values, sample_weight=np.full(len(values), 1 / len(values)))
    assert relative.bandwidth_ == pytest.approx(KDE().fit(values).bandwidth_, rel=1e-6)
    assert KDE().fit(values, sample_weight=shares).bandwidth_ == pytest.approx(
        KDE().fit(values, sample_weight=1e-7 * shares).bandwidth_
    )


@pytest.mark.parametrize(("d", "df"), [(1, 30), (1, 0.5), (2, 30), (2, 1)])
def test_binning_errs_by_less_than_it_states(d, df, rng):
    rows = rng.standard_t(df, (12_000, d))
    kde, points = KDE(0.2).fit(rows), np.r_[rows[:100], rows[np.argsort(rows[:, 0])[-20:]] + 0.1, np.full((1, d), 77)]
    exact = special.logsumexp(stats.norm.logpdf(points[:, None] - rows, 0, 0.2).sum(axis=2), axis=1) - np.log(len(rows))
    assert 0 < np.abs(kde.pdf(points) - np.exp(exact)).max() < kde.binning_error_ < {1: 2e-4, 2: 0.02}[d]
    np.testing.assert_allclose(kde.score_samples(points), exact, rtol=1e-3, atol=0.01)


def test_heavy_tails_leave_the_bulk_sharp(rng):
    kde, x = KDE().fit(np.r_[rng.standard_cauchy(20_000), 1e30]), np.linspace(-5, 5, 51)
    assert np.abs(kde.pdf(x) - stats.cauchy.pdf(x)).max() < 0.02
    np.testing.assert_allclose(kde.quantile([0.25, 0.75]), [-1, 1], atol=0.06)
    assert kinds(kde) == ["outliers"]


def test_clusters_far_apart_keep_their_shape(rng):
    kde = KDE().fit(rng.normal(size=2000) + 1e6 * (np.arange(2000) % 2))
    assert kde.pdf([0, 1e6]) == pytest.approx(0.2, abs=0.035)


@pytest.mark.parametrize("rule", ["auto", "cv"])
def test_rounded_values_give_no_spikes(rule, rng):
    kde, x = KDE(rule).fit(rng.normal(0, 3, 50_000).round()), np.linspace(-6, 6, 49)
    np.testing.assert_allclose(kde.pdf(x), stats.norm.pdf(x, 0, 3), rtol=0.08)
    assert kinds(kde) == ["ties"]


def test_a_pile_of_zeros_does_not_set_the_bandwidth(rng):
    values = rng.normal(5, 1, 400)
    kde = KDE().fit(np.r_[values, np.zeros(1600)])
    assert kde.bandwidth_ == pytest.approx(KDE().fit(values).bandwidth_, rel=0.1)
    assert kinds(kde) == ["ties"]


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        (lambda x: {"b": 0 * x + 7}, ("b",)),
        (lambda x: {"a": x, "b": 0 * x}, ("b",)),
        (lambda x: {"a": x, "b": 2 * x}, ("a", "b")),
    ],
)
def test_no_spread_is_a_finding(columns, names, values):
    frame = pl.DataFrame(columns(values))
    with pytest.warns(th.FitWarning, match="unbounded"):
        kde = KDE().fit(frame)
    assert (kde.ok, kde.findings[0].names) == (False, names)
    assert np.isfinite(pickle.loads(pickle.dumps(kde)).score_samples(frame)).all()


def test_bands_cover_the_blurred_density(rng):
    x, hits = np.linspace(-2, 2, 15), []
    truth = stats.norm.pdf(x, 0, np.hypot(1, 0.3))
    for _ in range(100):
        kde = KDE(0.3).fit(rng.normal(size=200))
        (low, high), (lowest, highest) = (kde.band(x, 0.9, simultaneous=s, n_resamples=200) for s in (False, True))
        hits.append([((low < truth) & (truth < high)).mean(), ((lowest < truth) & (truth < highest)).all()])
    np.testing.assert_allclose(np.mean(hits, axis=0), 0.9, atol=0.07)


def test_the_band_of_many_rows_has_the_width_of_theory(rng):
    low, high = KDE(0.1).fit(rng.normal(size=20_000)).band([0.0])
    assert high - low == pytest.approx(2 * 1.96 * ((0.398 * 0.2821 / 0.1 - 0.397**2) / 20_000) ** 0.5, rel=0.12)


@pytest.mark.filterwarnings("error")
def test_one_column_may_come_in_any_form(values):
    expected = KDE().fit(values[:, None]).pdf([[1.0]])
    for form in (list(values), pd.Series(values, name="a"), pl.Series("a", values), pd.DataFrame({"a": values})):
        assert KDE().fit(form).pdf(1.0) == expected


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": (0, None)}, th.DataError, "in row 2, outside its bounds"),
        ({"bounds": (1, 0)}, th.ModelError, "low < high"),
        ({"bounds": 3}, th.ModelError, "bounds cannot be 3"),
        ({"bandwidth": "silvermann"}, th.ModelError, "Did you mean silverman"),
        ({"bandwidth": 0}, th.ModelError, "above 0"),
        ({"bandwidth": [1, 2]}, th.ModelError, "2 numbers"),
    ],
)
def test_bad_options_are_named(options, error, message, values):
    with pytest.raises(error, match=message):
        KDE(**options).fit(values)


def test_bad_questions_are_named(values, cloud):
    with pytest.raises(NotFittedError):
        KDE().pdf(values)
    with pytest.raises(th.ModelError, match="between 0 and 1"):
        KDE().fit(values).quantile(90)
    with pytest.raises(th.ModelError, match="marginal"):
        KDE().fit(cloud).quantile(0.5)


@pytest.mark.parametrize(("family", "heavy"), [("norm", False), ("expon", False), ("cauchy", True)])
def test_a_tail_is_heavy_beside_the_quartiles(family, heavy):
    values = getattr(stats, family).ppf(np.linspace(0.001, 0.999, 999))
    assert ValueCounts.of(values).has_heavy_tail == heavy


@pytest.mark.parametrize(("count", "masses", "n"), [(20, [], 107), (21, [7.0], 90)])
def test_a_point_mass_stands_far_above_its_neighbours(count, masses, n):
    counts = np.full(30, 3.0)
    counts[7] = count
    rest, found = ValueCounts(np.arange(30.0), counts).without_point_masses()
    assert (found.tolist(), rest.n) == (masses, n)
