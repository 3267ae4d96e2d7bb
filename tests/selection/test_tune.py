import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import thetahat as th

N, P = 30, 8
MEAN = "a + " + " + ".join(f"b{j}*x{j}" for j in range(P))
LINEAR = f"y ~ normal({MEAN}, sd)"
DECAY = LINEAR + "".join(f"; b{j} ~ normal(0, alpha)" for j in range(P))
RNG = np.random.default_rng(5)
X = RNG.normal(size=(N, P)) * np.arange(1, P + 1) ** 0.5 + RNG.normal(size=(N, 1)) + 3
Y = 5 + X @ RNG.normal(0, 0.2, P) + RNG.normal(size=N)
FOLD = np.arange(N) % 3
DATA = {f"x{j}": X[:, j] for j in range(P)} | {"y": Y, "fold": FOLD}


def ridge(penalty, rows=slice(None)):
    x, y = X[rows] - X[rows].mean(axis=0), Y[rows]
    slopes = np.linalg.solve(x.T @ x + penalty * np.eye(P), x.T @ y)
    return y.mean() - X[rows].mean(axis=0) @ slopes, slopes


def slopes_of(tuning):
    return [tuning.estimate[f"b{j}"] for j in range(P)]


def test_weight_decay_is_cross_validated_ridge_regression():
    alphas = np.geomspace(0.01, 10, 7)
    tuning = th.tune(DECAY, DATA, {"alpha": alphas}, folds="fold", fixed={"sd": 1})
    errors = np.zeros((2, len(alphas)))
    for i, alpha in enumerate(alphas):
        for k in range(3):
            a, b = ridge(alpha**-2, k != FOLD)
            losses = -stats.norm.logpdf(Y, a + X @ b)
            errors[:, i] += losses[k != FOLD].mean() / 3, losses[k == FOLD].mean() / 3
    assert np.array([tuning.training, tuning.scores]) == pytest.approx(errors)
    assert tuning.best == {"alpha": alphas[errors[1].argmin()]}
    a, b = ridge(tuning.best["alpha"] ** -2)
    assert slopes_of(tuning) == pytest.approx(b)
    assert tuning.predict()["mean"].to_numpy() == pytest.approx(a + X @ b)
    assert json.loads(json.dumps(tuning.to_dict(), allow_nan=False))["best"] == tuning.best
    assert tuning.table().columns == ["alpha", "training", "score", "se"]
    assert "best" in str(tuning)


def test_an_indexed_prior_is_tuned_as_a_prior_and_a_definition_gives_way():
    j = np.repeat(np.arange(6), 5)
    text = "y ~ normal(b[j], 1); b[j] ~ normal(0, alpha); alpha = 7  # to be tuned"
    tuning = th.tune(text, {"j": j, "y": Y - Y.mean()}, {"alpha": [0.3]})
    assert tuning.fit.estimate["b[2]"] == pytest.approx((Y - Y.mean())[j == 2].sum() / (5 + 0.3**-2))


def marginal(alpha, sd):
    """The log density of Y with the slopes integrated out, and the intercept under a flat prior."""
    wide = 1e7
    return (
        stats.multivariate_normal(cov=sd**2 * np.eye(N) + alpha**2 * X @ X.T + wide).logpdf(Y)
        + np.log(2 * np.pi * wide) / 2
    )


def test_the_evidence_is_exact_for_a_linear_model():
    alphas = [0.03, 0.2, 3.0]
    known = th.tune(DECAY, DATA, {"alpha": alphas}, "evidence", fixed={"sd": 1})
    assert -N * known.scores == pytest.approx([marginal(alpha, 1) for alpha in alphas], abs=1e-4)
    free = th.tune(DECAY, DATA, {"alpha": alphas}, "evidence")
    maxima = [optimize.minimize_scalar(lambda sd, a: -marginal(a, sd), bounds=(0.3, 5), args=(a,)).fun for a in alphas]
    assert N * free.scores == pytest.approx(maxima, abs=1e-4)
    assert free.best == {"alpha": 0.2}


def test_the_evidence_integrates_over_a_correlation_and_not_over_its_coordinate():
    pairs = np.random.default_rng(3).multivariate_normal([0.3, 0], [[1, 0.8], [0.8, 1]], 300)
    model = "(x, y) ~ multi_normal((m, 0), S); m ~ normal(0, s)"
    spreads = [0.2, 2.0]
    tuning = th.tune(model, {"x": pairs[:, 0], "y": pairs[:, 1]}, {"s": spreads}, "evidence", fixed={"S.sd": 1})

    means, correlations = np.linspace(0, 0.6, 61), np.linspace(0.6, 0.95, 71)
    centred = pairs - means[:, None, None] * [1, 0]
    logliks = [stats.multivariate_normal(cov=[[1, r], [r, 1]]).logpdf(centred).sum(axis=1) for r in correlations]
    log_cell = np.log(0.01 * 0.005)
    exact = [special.logsumexp(logliks + stats.norm.logpdf(means, 0, s)) + log_cell for s in spreads]
    assert -len(pairs) * tuning.scores == pytest.approx(exact, abs=0.05)


def test_noise_on_the_inputs_of_a_linear_model_gives_the_ridge_solution():
    tuning = th.tune(LINEAR, DATA, {"noise": [0.7]}, "holdout")
    a, b = ridge(N * 0.7**2)
    assert slopes_of(tuning) == pytest.approx(b, rel=1e-6)
    assert tuning.estimate["sd"] == pytest.approx(np.std(Y - a - X @ b))
    assert tuning.predict({f"x{j}": 1.0 for j in range(P)})["mean"][0] == pytest.approx(a + b.sum())


def test_noise_reaches_only_the_named_inputs():
    tuning = th.tune(LINEAR, DATA, {"noise": [2]}, inputs=["x1"])
    assert slopes_of(tuning) == pytest.approx(ridge(N * 4.0 * (np.arange(P) == 1))[1], rel=1e-6)


def test_early_stopping_runs_from_no_slopes_to_least_squares():
    tuning = th.tune(LINEAR, DATA, {"steps": [0, 2, 8, 300]}, folds="fold")
    assert (np.diff(tuning.training) < 0).all()
    for at, penalty in ((0, 1e15), (-1, 0)):
        fits = [(k != FOLD, *ridge(penalty, k != FOLD)) for k in range(3)]
        spreads = [np.std((Y - a - X @ b)[rows]) for rows, a, b in fits]
        assert tuning.training[at] == pytest.approx(np.mean(stats.norm(0, spreads).entropy()), abs=2e-3)
    assert tuning.best["steps"] in (2, 8)


def test_early_stopping_ignores_the_units():
    other = DATA | {"x0": 1e6 * X[:, 0], "y": 1e-4 * Y}
    plain, scaled = (th.tune(LINEAR, data, {"steps": [1, 5]}, "holdout") for data in (DATA, other))
    assert scaled.scores == pytest.approx(plain.scores + np.log(1e-4), abs=1e-6)


def test_a_network_learns_as_it_takes_steps():
    x = np.linspace(-2, 2, 40)
    text = "y ~ normal(c + v1*tanh(w1*x + d1) + v2*tanh(w2*x + d2), sd)"
    y = np.tanh(2 * x) + 0.1 * np.random.default_rng(0).normal(size=40)
    tuning = th.tune(text, {"x": x, "y": y}, {"steps": [0, 150]}, "holdout")
    assert np.abs(tuning.predict()["mean"].to_numpy() - np.tanh(2 * x)).max() < 0.15


def test_two_constants_and_the_end_of_a_grid():
    x = np.linspace(100, 101, 40)
    y = 3 * (x - 100) ** 2 + 0.5 * x + 0.01 * np.random.default_rng(0).normal(size=40)
    grid = {"power": [1.5, 2, 2.5], "slope": [0.1, 0.3, 0.5]}
    tuning = th.tune("y ~ normal(a + slope*x + b*abs(x - 100)^power, sd)", {"x": x, "y": y}, grid)
    assert tuning.best == {"power": 2, "slope": 0.5}
    assert [(finding.kind, finding.names) for finding in tuning.findings] == [("boundary", ("slope",))]


@pytest.mark.parametrize(
    ("grid", "options", "words"),
    [
        ([1, 2], {}, "dict such as"),
        ({"alpha": []}, {}, "finite numbers"),
        ({"alpha": ["a"]}, {}, "finite numbers"),
        ({"alpah": [1]}, {}, "Did you mean alpha"),
        ({"alpha": [0, 1]}, {}, "outside its range"),
        ({"b0": [1]}, {}, "has a prior"),
        ({"alpha": range(10**9)}, {}, "limit"),
        ({"steps": [1.5]}, {}, "whole numbers"),
        ({"noise": [1]}, {"criterion": "evidence"}, "neither has an evidence"),
        ({"noise": [1], "alpha": [1]}, {"inputs": ["y"]}, "no numeric input y"),
        ({"alpha": [1]}, {"criterion": "aic"}, "one of cv"),
    ],
)
def test_bad_grids_are_explained(grid, options, words):
    with pytest.raises(th.ModelError, match=words):
        th.tune(DECAY, DATA, grid, **options)


@pytest.mark.parametrize(("bound", "values", "flagged"), [("", [-2, -1, 0], True), ("; c <= 1", [0, 0.5, 1], False)])
def test_the_end_of_a_grid_is_flagged_unless_it_is_a_bound(bound, values, flagged):
    x = np.linspace(-1, 1, 30)
    table = {"x": x, "y": 2 * x + np.random.default_rng(0).normal(0, 0.3, 30)}
    tuning = th.tune(f"y ~ normal(a + c*x, sd){bound}", table, {"c": values}, folds=3)
    assert tuning.best == {"c": values[-1]}
    assert [finding.kind for finding in tuning.findings] == ["boundary"] * flagged


def test_a_prediction_after_early_stopping_keeps_a_pandas_index():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), np.arange(500, 520), ["x", "y"])
    tuning = th.tune("y ~ normal(a + b*x, sd)", frame, {"steps": [1, 2]}, folds=2)
    assert tuning.predict(frame.iloc[3:5]).index.tolist() == [503, 504]
