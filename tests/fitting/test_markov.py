"""Hidden Markov chains, against sums over every path of the chain and against statsmodels."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

import thetahat as th
from thetahat.language.prepare import prepare
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.series.smoothing import smoothed_states

TWO = np.array([[0.9, 0.1], [0.25, 0.75]])
THREE = np.array([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.4, 0.0, 0.6]])
NORMAL = "order t; state ~ markov(2); y ~ normal(m[state], s[state])"


def stationary(moves):
    return np.linalg.matrix_power(moves, 500)[0]


def states(moves, size, rng):
    found = [rng.choice(len(moves), p=stationary(moves))]
    while len(found) < size:
        found.append(rng.choice(len(moves), p=moves[found[-1]]))
    return np.array(found)


def series(moves, means, size, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"t": np.arange(size), "y": rng.normal(np.array(means)[states(moves, size, rng)])})


def matrix_of(fit, size):
    return np.array([[fit.estimate[f"state.p[{i + 1},{j + 1}]"] for j in range(size)] for i in range(size)])


def over_paths(moves, logs):
    """The log-likelihood and the smoothed chances, given the log density of each state (rows) at each time."""
    paths = np.array(list(itertools.product(range(len(moves)), repeat=logs.shape[1])))
    with np.errstate(divide="ignore"):
        joint = np.log(stationary(moves)[paths[:, 0]]) + np.log(moves[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    joint += np.nan_to_num(logs, neginf=-np.inf)[paths, np.arange(logs.shape[1])].sum(axis=1)
    return special.logsumexp(joint), np.array([special.softmax(joint) @ (paths == k) for k in range(len(moves))])


def at_values(text, table, moves, **vectors):
    """The log-likelihood and the smoothed chances at given values."""
    model, dataset = prepare(text, table)
    likelihood = make_likelihood(model, dataset.rows)
    given = vectors | {"state.p": moves}
    theta = likelihood.transform.unconstrain(np.concatenate([np.ravel(given[name]) for name in model.parameters]))
    return likelihood.loglik(theta[None])[0], smoothed_states(likelihood, model.chains["state"], theta, dataset.rows)


def assert_agree(found, expected):
    assert found[0] == pytest.approx(expected[0], rel=1e-12)
    assert found[1] == pytest.approx(expected[1], abs=1e-10)


def test_two_lines_with_a_covariate_a_gap_and_an_outlier_sum_over_the_paths():
    y, k = np.array([0.3, 2, np.nan, 4.1, -900, 5, 1]), np.array([0, 2, np.nan, 7, 1, 4, 3])
    x, m, rate = np.linspace(0, 1, 7), np.array([0.0, 2, 4]), np.array([1.0, 3, 6])
    text = "order t; state ~ markov(3); y ~ normal(m[state] + b*x, state); k ~ poisson(rate[state])"
    logs = stats.norm.logpdf(y, m[:, None] + 0.5 * x, [[1], [2], [3]]) + stats.poisson.logpmf(k, rate[:, None])
    found = at_values(text, {"t": np.arange(7), "x": x, "y": y, "k": k}, THREE, m=m, b=0.5, rate=rate)
    assert_agree(found, over_paths(THREE, logs))


def test_an_outlier_that_only_an_impossible_state_explains_keeps_a_finite_likelihood():
    moves, y, m = np.array([[0.0, 1.0], [0.5, 0.5]]), np.array([100.0, 0.0, 0.0, 100.0]), np.array([0.0, 100.0])
    loglik = at_values(NORMAL, {"t": np.arange(4), "y": y}, moves, m=m, s=[1, 1])[0]
    exact = over_paths(moves, stats.norm.logpdf(y, m[:, None]))[0]
    assert loglik == pytest.approx(exact, abs=1.0)


def test_censored_values_and_supports_that_differ_sum_over_the_paths():
    y, event, top = np.array([0.5, 2.5, 0.8, 0.2, 1.5]), np.array([1, 1, 0, 1, 0]), np.array([[1.0], [3.0]])
    logs = np.where(event, stats.uniform.logpdf(y, 0, top), stats.uniform.logsf(y, 0, top))
    text = "order t; state ~ markov(2); censored(y, event) ~ uniform(0, top[state])"
    assert_agree(at_values(text, {"t": np.arange(5), "y": y, "event": event}, TWO, top=top), over_paths(TWO, logs))


def test_labels_in_two_series_sum_over_the_paths_of_each():
    codes, weights = np.array([0, 1, 2, 2, 0, 1, 1, 0]), np.array([[1, 2.0, 0.5], [1, 0.2, 3.0]])
    table = {"t": np.arange(8), "g": [0] * 5 + [1] * 3, "y": np.array(["a", "b", "c"])[codes]}
    text = "order t by g; state ~ markov(2); y ~ categorical(1, b[state], c[state])"
    logs = np.log(weights / weights.sum(axis=1, keepdims=True))[:, codes]
    first, second = over_paths(TWO, logs[:, :5]), over_paths(TWO, logs[:, 5:])
    expected = first[0] + second[0], np.hstack([first[1], second[1]])
    assert_agree(at_values(text, table, TWO, b=weights[:, 1], c=weights[:, 2]), expected)


def test_a_lag_of_the_state_gives_hamiltons_autoregression():
    table = series(TWO, [0, 2], 40)
    text = "order t; state ~ markov(2); y ~ normal(m[state] + a*lag(y - m[state]) + b*lag(y - m[state], 2), s)"
    loglik, chances = at_values(text, table, TWO, m=[0, 2], a=0.4, b=-0.2, s=1.5)
    peer = MarkovAutoregression(table.y.to_numpy(), 2, order=2, switching_ar=False)
    expected = peer.smooth([TWO[0, 0], TWO[1, 0], 0, 2, 1.5**2, 0.4, -0.2])
    assert_agree((loglik, chances[:, 2:]), (expected.llf, expected.smoothed_marginal_probabilities.T))


@pytest.fixture(scope="module")
def table():
    return series(TWO, [0, 3], 200).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fit(table):
    return th.fit(f"{NORMAL}; overall = mean(y); stay = 1/state.p[1,2]", table)


def test_every_chance_is_reported_and_swapped_labels_are_one_solution(fit):
    assert not fit.findings
    assert fit.estimate["m[1]"] < fit.estimate["m[2]"]
    assert matrix_of(fit, 2).sum(axis=1) == pytest.approx(1)
    assert fit.se["state.p[1,1]"] == pytest.approx(fit.se["state.p[1,2]"])
    assert fit.estimate["overall"] == pytest.approx(stationary(matrix_of(fit, 2)) @ means_of(fit))
    assert fit.aic == pytest.approx(12 - 2 * fit.loglik)


def means_of(fit):
    return np.array([fit.estimate["m[1]"], fit.estimate["m[2]"]])


def test_an_ordering_chooses_the_labels(table, fit):
    turned = th.fit(f"{NORMAL}; m[1] > m[2]", table)
    assert turned.loglik == pytest.approx(fit.loglik)
    assert matrix_of(turned, 2) == pytest.approx(matrix_of(fit, 2)[::-1, ::-1], abs=1e-5)


def test_smoothed_states_come_in_the_order_of_the_table(table, fit):
    sds = [fit.estimate["s[1]"], fit.estimate["s[2]"]]
    expected = at_values(NORMAL, table.sort_index(), matrix_of(fit, 2), m=means_of(fit), s=sds)[1].T[table.t]
    assert fit.memberships().to_numpy() == pytest.approx(expected)
    assert fit.memberships(table).to_numpy() == pytest.approx(expected)
    assert [estimate for estimate, _ in fit.latent.values()] == pytest.approx(1 + expected[:, 1])
    assert fit.latent["state[1]"].se == pytest.approx(np.sqrt(expected[0].prod()))


def test_forecasts_move_the_last_chances_on_by_the_matrix(table, fit):
    last = fit.memberships().to_numpy()[table.t.to_numpy().argmax()]
    chances = np.array([last @ np.linalg.matrix_power(matrix_of(fit, 2), steps) for steps in (1, 2, 5)])
    ahead = fit.predict(pd.DataFrame({"t": [200, 201, 204]}))
    squares = means_of(fit) ** 2 + np.array([fit.estimate["s[1]"], fit.estimate["s[2]"]]) ** 2
    assert ahead["mean"].to_numpy() == pytest.approx(chances @ means_of(fit))
    at_most_1 = stats.norm.cdf(1, means_of(fit), [fit.estimate["s[1]"], fit.estimate["s[2]"]])
    below = fit.predict(pd.DataFrame({"t": [200, 201, 204]}), of="cdf(y, 1)")["estimate"]
    assert below.to_numpy() == pytest.approx(chances @ at_most_1)
    assert ahead["noise_variance"].to_numpy() == pytest.approx(chances @ squares - (chances @ means_of(fit)) ** 2)


def test_simulated_lines_share_one_chain():
    text = "order t by g; state ~ markov(2); y ~ normal(m[state], 1); k ~ poisson(rate[state])"
    model, dataset = prepare(text, {"t": [0, 1] * 4000, "g": np.arange(8000) // 2, "y": [0.0] * 8000, "k": [1] * 8000})
    likelihood = make_likelihood(model, dataset.rows)
    theta = likelihood.transform.unconstrain(np.array([0, 20, 1, 60, *TWO.ravel()]))
    drawn = likelihood.simulator().rows(theta[None], np.random.default_rng(0)).columns
    high = drawn["y"][0] > 10
    assert (high == (drawn["k"][0] > 20)).all()
    pairs = np.bincount(2 * high[::2] + high[1::2]) / 4000
    assert pairs == pytest.approx((stationary(TWO)[:, None] * TWO).ravel(), abs=0.02)


def test_the_prior_is_uniform_on_each_row_of_the_matrix():
    """With known states the evidence is the mean over such matrices of the chance of their path."""
    path, rng = np.array([0, 0, 1, 2, 2, 0, 1, 1]), np.random.default_rng(0)
    table = {"t": np.arange(8), "y": 20.0 * (path + 1)}
    posterior = th.posterior("order t; state ~ markov(3); y ~ normal(20*state, 1)", table, prior="flat")
    moves = rng.dirichlet(np.ones(3), (100_000, 3))
    chances = np.linalg.matrix_power(moves, 256)[:, 0, 0] * moves[:, path[:-1], path[1:]].prod(axis=1)
    found = [[posterior.mean[f"state.p[{i},{j}]"] for j in (1, 2, 3)] for i in (1, 2, 3)]
    assert np.array(found) == pytest.approx(np.average(moves, axis=0, weights=chances), abs=0.015)
    assert posterior.log_evidence == pytest.approx(np.log(chances.mean()) + 8 * stats.norm.logpdf(0), abs=0.05)


def quiet_fit(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", th.FitWarning)
        return th.fit(*args, **options)


@pytest.mark.parametrize(
    ("moves", "certain"),
    [
        (THREE, ["3,2"]),
        (np.array([[0.0, 0.5, 0.5], [0.3, 0.4, 0.3], [0.3, 0.3, 0.4]]), ["1,1"]),
        (np.array([[0.0, 1.0, 0.0], [0.3, 0.4, 0.3], [0.3, 0.3, 0.4]]), ["1,1", "1,2", "1,3"]),
    ],
)
def test_a_move_that_never_happens_is_a_boundary_and_leaves_the_others_their_errors(moves, certain, tmp_path):
    fit = quiet_fit("order t; state ~ markov(3); y ~ normal(m[state], s)", series(moves, [0, 10, 20], 150))
    names = {f"state.p[{pair}]" for pair in certain}
    assert [(finding.kind, set(finding.names)) for finding in fit.findings] == [("boundary", names)]
    assert {name for name, error in fit.se.items() if not error > 0} == names
    assert (matrix_of(fit, 3) == 0).tolist() == (moves == 0).tolist()
    fit.save(tmp_path / "fit.json")
    assert dict(th.load(tmp_path / "fit.json").se) == pytest.approx(dict(fit.se), nan_ok=True)


def test_a_fixed_chance_is_no_parameter():
    table = series(THREE, [0, 10, 20], 150)
    fit = th.fit(
        "order t; state ~ markov(3); y ~ normal(m[state], s); m[1] < m[2] < m[3]", table, fixed={"state.p[3,2]": 0}
    )
    high = np.round(table.y.to_numpy() / 10).astype(int)
    counts = np.bincount(3 * high[:-1] + high[1:], minlength=9).reshape(3, 3)
    assert not fit.findings
    assert matrix_of(fit, 3) == pytest.approx(counts / counts.sum(axis=1, keepdims=True), abs=0.02)


def test_a_column_of_the_chains_name_is_set_aside_with_a_note(table, fit):
    beside = th.fit(NORMAL, table.assign(state="known"))
    assert beside.loglik == pytest.approx(fit.loglik)
    assert "the column of that name is not used" in str(beside)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("state ~ markov(2); y ~ normal(m[state], s)", "needs the order"),
        ("order t; state ~ markov(k); y ~ normal(m[state], s)", "number of states"),
        ("order t; state ~ markov(40); y ~ normal(m[state], s)", "from 1 to 8"),
        ("order t; state[t] ~ markov(2); y ~ normal(m[state], s)", "name alone"),
        ("order t; state ~ markov(2); y ~ normal(m, s)", "No observed line depends"),
        ("order t; state ~ markov(2); y ~ arma(m[state], s, ar=(phi))", "whole history"),
        ("order t; state ~ markov(2); y ~ normal(m[state, t], s)", "alone in square brackets"),
        ("order t; state ~ markov(2); y ~ normal(m[state], s); m[3] > 0", "no level 3"),
        ("order t; state ~ markov(2); y ~ normal(m[state], s); state.p ~ dirichlet(1)", "uniform on each"),
        ("order t; state ~ markov(2); y ~ normal(m[state], s); state.p > 0.6", "add up to 1"),
        ("order t; a ~ markov(2); b ~ markov(2); y ~ normal(m[a], s[b])", "two hidden chains"),
    ],
)
def test_mistakes_are_explained(table, text, cause):
    with pytest.raises(th.ModelError, match=cause):
        th.fit(text, table)


def test_a_state_that_cannot_be_left_is_refused(table):
    with pytest.raises(th.ModelError, match="no way from state 2 to state 1"):
        th.fit(NORMAL, table, fixed={"state.p[2,1]": 0})
