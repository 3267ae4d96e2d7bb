import numpy as np
import pytest
from scipy import stats

import thetahat as th
from thetahat.selection.validation import Losses, is_leak

LINE, FLAT = "y ~ normal(a + b*x, sd)", "y ~ normal(a, sd)"
N = 24


@pytest.fixture
def data():
    rng, site = np.random.default_rng(4), np.arange(N) % 6
    x = rng.uniform(0, 1, N)
    y = 2 * x + 1.5 * rng.normal(size=6)[site] + 0.5 * rng.normal(size=N)
    return {"x": x, "y": y, "site": site, "day": rng.permutation(N), "w": rng.integers(1, 4, N)}


def losses(data, train, test, degree=1):
    """-2 log density of the test rows under least squares on the training rows."""
    x, y = data["x"], data["y"]
    residuals = y - np.polyval(np.polyfit(x[train], y[train], degree), x)
    return -2 * stats.norm.logpdf(residuals[test], 0, residuals[train].std())


def test_leave_one_out_and_its_paired_error(data):
    choice = th.compare([FLAT, LINE], data, "cv", folds=N)
    flat, line = (np.concatenate([losses(data, ~row, row, d) for row in np.eye(N, dtype=bool)]) for d in (0, 1))
    assert choice.scores == pytest.approx({FLAT: flat.sum(), LINE: line.sum()})
    assert choice.se[choice.names[1]] == pytest.approx(np.std(flat - line, ddof=1) * N**0.5)


def test_groups_are_held_out_whole_and_are_the_units_of_the_error(data):
    sites = [data["site"] == k for k in range(6)]
    flat, line = (np.array([losses(data, ~site, site, d).sum() for site in sites]) for d in (0, 1))
    choice = th.compare([FLAT, LINE], data, "cv", groups="site")
    assert choice.scores[LINE] == pytest.approx(line.sum())
    assert choice.se[choice.names[1]] == pytest.approx(np.std(flat - line, ddof=1) * 6**0.5)
    assert th.compare([LINE], data, "cv", folds="site").scores[LINE] == pytest.approx(line.sum())


@pytest.mark.parametrize("dates", [False, True])
def test_in_time_order_a_fold_trains_on_the_past(data, dates):
    block = data["day"] // 8
    expected = sum(losses(data, block < k, block == k).sum() for k in (1, 2))
    data["day"] = [f"2024-03-{day + 1:02}" for day in data["day"]] if dates else data["day"]
    assert th.compare([LINE], data, "cv", folds=2, order="day").scores[LINE] == pytest.approx(expected)


def test_a_holdout_by_order_or_by_column(data):
    last = np.arange(N) >= 18
    expected = {LINE: losses(data, ~last, last).sum()}
    assert th.compare([LINE], data, "holdout", order="row").scores == pytest.approx(expected)
    assert th.compare([LINE], data | {"last": last}, "holdout", holdout="last").scores == pytest.approx(expected)


def test_weights_count_as_repeated_rows(data):
    repeated = {name: np.repeat(values, data["w"]) for name, values in data.items()}
    weighted = th.compare([LINE], data, "cv", groups="site", weights="w")
    assert weighted.scores == pytest.approx(th.compare([LINE], repeated, "cv", groups="site").scores)


def test_a_table_of_frequencies_is_split_by_observation_not_by_row():
    counts = {"k": np.arange(8), "w": np.round(1000 * stats.poisson.pmf(np.arange(8), 2))}
    choice = th.compare(["poisson"], counts, "cv", weights="w")
    assert choice.scores["poisson"] == pytest.approx(choice.fits["poisson"].aic, abs=3)


def test_as_many_folds_as_observations_leave_one_out_of_a_table_of_frequencies():
    k, w = np.arange(5), np.array([3, 5, 6, 4, 2])
    expected = -2 * w @ stats.poisson.logpmf(k, (w @ k - k) / 19)
    assert th.compare(["poisson"], {"k": k, "w": w}, "cv", folds=20, weights="w").scores["poisson"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_holdout_from_a_table_of_frequencies_has_its_share(seed):
    table = {"k": [3, 3, 3], "w": [2, 3, 3]}
    score = th.compare(["poisson"], table, "holdout", weights="w", seed=seed).scores["poisson"]
    assert score == pytest.approx(-2 * 2 * stats.poisson.logpmf(3, 3))


def test_billions_of_observations_are_each_tested_once():
    choice = th.compare(["poisson"], {"k": [1, 2, 3], "w": [2e9, 3e9, 1]}, "cv", weights="w")
    assert choice.scores["poisson"] == pytest.approx(choice.fits["poisson"].aic, abs=10)


def test_folds_repeat_unless_the_seed_changes(data):
    first, again, other = (th.compare([LINE], data, "cv", seed=seed).scores[LINE] for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("family", ["normal", "laplace"])
def test_a_level_seen_only_in_the_test_rows_cannot_be_predicted(data, family):
    choice = th.compare({"each": f"y ~ {family}(m[site], sd)", "line": LINE}, data, "cv", groups="site")
    assert choice.weights == {"line": 1, "each": 0}
    assert "do not determine m[0]" in choice.table()["findings"][1]


def test_latents_predict_a_new_group_by_their_law(data):
    text = "y ~ normal(a + u[site], s); u[site] ~ normal(0, tau)"
    expected, y = 0.0, data["y"].reshape(4, 6).T
    for k in range(6):  # a balanced design has its maximum in closed form
        rest = np.delete(y, k, axis=0)
        within = rest.var(axis=1, ddof=1).mean()
        spread = within * np.eye(4) + rest.mean(axis=1).var() - within / 4
        expected -= 2 * stats.multivariate_normal(np.full(4, rest.mean()), spread).logpdf(y[k])
    assert th.compare([text, FLAT], data, "cv", groups="site").scores[text] == pytest.approx(expected, rel=1e-5)


def test_a_model_that_rules_out_a_test_row_cannot_win():
    choice = th.compare(["uniform", "cauchy"], np.random.default_rng(0).uniform(size=30), "cv", folds=3)
    assert choice.weights == {"cauchy": 1, "uniform": 0}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 1}, "2 or more"),
        ({"folds": 25}, r"too few rows \(24\)"),
        ({"folds": 7, "groups": "site"}, r"too few groups \(6\)"),
        ({"holdout": 1.5}, "share"),
        ({"holdout": "site"}, "1 for a test row"),
        ({"holdout": 0.2, "folds": 3}, "Give one"),
        ({"groups": "sight"}, "Did you mean site"),
        ({"folds": "day", "groups": "site"}, "splits a group"),
    ],
)
def test_bad_splits_are_explained(data, options, words):
    with pytest.raises(th.Error, match=words):
        th.compare([LINE], data, "cv", **options)


def test_a_leak_is_a_change_in_the_test_rows_alone():
    flat, sloping = np.array([-5, -5, -5 + 1e-10]), np.array([-7, -7.5, -7.2])
    assert is_leak(flat, sloping)
    assert not is_leak(flat, flat)
    assert not is_leak(sloping, sloping)


def test_losses_add_up_within_folds():
    losses = Losses(np.array([1.0, 2, 4]), np.array([3.0, 1, 2]), np.array([1, 0, 1])).by_fold()
    assert (losses.values.tolist(), losses.counts.tolist()) == ([2, 11], [1, 1])
