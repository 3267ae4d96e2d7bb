"""The compiled gradient and trajectories, against the interpreter and the NumPy trajectories."""

import numpy as np
import pytest

from thetahat.bayes import nuts, trajectory_kernel
from thetahat.bayes.diagonal import diagonal_metric
from thetahat.bayes.jumps import JumpingChains
from thetahat.bayes.metric import Metric
from thetahat.bayes.modes import find_modes
from thetahat.bayes.posterior import joint_problem
from thetahat.bayes.target import Target
from thetahat.bayes.trajectories import Launches, follow_trajectories
from thetahat.engine.threads import threads
from thetahat.language.prepare import prepare

RNG = np.random.default_rng(0)
ROOM = RNG.integers(12, size=61)
DATA = {
    "room": ROOM,
    "school": ROOM // 3,
    "day": RNG.integers(5, size=61),
    "area": np.sin(ROOM),
    "x": np.append(0.0, RNG.exponential(size=60)),
    "y": RNG.normal(2, 1, 61),
    "k": RNG.poisson(3, 61),
    "w": np.append([0, 3], RNG.integers(1, 3, 59)),
}
INTERCEPTS = "y ~ normal(u[room] + b*x, s); u[room] ~ normal(m + c*area, t); t ~ half_normal(1)"
MODELS = [
    INTERCEPTS,
    "k ~ poisson(exp(m + u[room] + v[school] + z[day]*x)); u[room] ~ normal(0, t); v[school] ~ normal(0, t); "
    "z[day] ~ normal(0, r); t ~ half_normal(1); r ~ half_normal(1)",
    "y ~ normal(a[school]*x^p, s[day]); p > 1",
]


def target_of(text, weights=None):
    return Target(joint_problem(*prepare(text, DATA, weights=weights), "flat"))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("text", MODELS)
def test_the_compiled_gradient_is_that_of_the_graph(text, weights):
    target = target_of(text, weights)
    v = np.random.default_rng(1).normal(0, 0.4, (3, target.size))
    target.tune(v)
    assert target.compiled_gradient is not None
    value, score, _ = target.value_grad_hess(v)
    np.testing.assert_allclose(target.gradient_and_value(v), np.column_stack([score, value]), rtol=1e-9, atol=1e-9)


def moves_alike(chains, step_sizes, monkeypatch):
    """Follow each trajectory both ways. Gives what the compiled ones met."""
    kernel, met = chains._kernel, []

    def both(state, launch, metric_index):
        found = kernel(state, launch, metric_index)
        expected = follow_trajectories(chains._density, state, launch, chains.target.has_constraints)
        for ours, theirs in zip([*found.state, *found[1:-1]], [*expected.state, *expected[1:-1]], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
        met.append(found)
        return found

    monkeypatch.setattr(chains, "_kernel", both)
    with np.errstate(all="ignore"):
        for chains.step_size in np.repeat(step_sizes, 8):
            chains.transition()
    return met


@pytest.mark.parametrize("head", [slice(None), slice(-3, None), slice(0)])
def test_compiled_trajectories_are_those_of_numpy(head, monkeypatch):
    target, rng = target_of(INTERCEPTS), np.random.default_rng(2)
    laplace = find_modes(target, rng).modes[0].metric
    points = laplace.forward(rng.standard_normal((200, target.size)))
    metric = Metric.of_scales(laplace.centre, laplace.scales, np.arange(target.size)[head]).refit(points, 200)
    met = moves_alike(nuts.Chains(target, metric, points[:4], rng), [0.005, 0.2, 4.0], monkeypatch)
    assert any(each.at_max_depth for each in met)
    assert any(each.divergences for each in met)
    assert any(each.gradients > 7 and not each.at_max_depth for each in met)


def started_chains():
    target, rng = target_of(INTERCEPTS), np.random.default_rng(5)
    v = np.zeros((4, target.size))
    return nuts.Chains(target, diagonal_metric(target, v[:1]), v, rng)


def test_a_block_of_transitions_on_threads_is_those_transitions_one_by_one(monkeypatch):
    chains = started_chains()
    kernel, state, rng = chains._kernel, chains.state, chains.rng
    launches = Launches(rng.standard_normal((6, *state.x.shape)), np.full((6, 4), 0.1), rng.random((6, 4, 5, 3)))
    monkeypatch.setattr(trajectory_kernel, "WORTH_A_THREAD", -1)
    with threads(3):
        path = kernel(state, launches, [0] * 4).path
    monkeypatch.undo()
    for i, x in enumerate(path):
        state = kernel(state, Launches(*(part[i : i + 1] for part in launches)), [0] * 4).state
        np.testing.assert_array_equal(state.x, x)


def test_thinning_keeps_every_third_draw_across_blocks():
    every, thinned = (started_chains().sample(240 // step, step, lambda _: None) for step in (1, 3))
    np.testing.assert_array_equal(thinned, every[:, 2::3])


def test_a_trajectory_that_leaves_the_support_is_no_divergence(monkeypatch):
    target, rng = target_of("y ~ uniform(a, b); a ~ normal(0, 3); b ~ normal(4, 3)"), np.random.default_rng(3)
    v = target.transform.unconstrain(np.array([[DATA["y"].min() - 0.1, DATA["y"].max() + 0.1]]))
    chains = nuts.Chains(target, diagonal_metric(target, v), np.repeat(v, 4, axis=0), rng)
    met = moves_alike(chains, [0.02, 0.5], monkeypatch)
    assert not any(each.divergences for each in met)
    assert any(each.acceptance < 0.5 for each in met)


def test_each_chain_moves_under_the_metric_of_its_mode(monkeypatch):
    target, rng = target_of("y ~ normal(a^2 + b*x, 1); a ~ normal(0.3, 2); b ~ normal(0, 1)"), np.random.default_rng(4)
    modes = find_modes(target, rng).modes
    assert len(modes) == 2
    chains = JumpingChains(target, modes, np.array([mode.metric.centre for mode in modes * 2]), rng)
    chains.warm_up(20, 0.85, lambda _: None)
    assert moves_alike(chains, [0.3], monkeypatch)
