"""Leave-one-out with latents against its closed form, and what a comparison says of a model that it rules out."""

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th


@pytest.mark.parametrize("sizes", [[1] * 12, [1, 1, 1, 2, 2, 5]])
def test_latents_that_follow_their_rows_are_integrated_out(sizes):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(len(sizes)), sizes)
    y = rng.normal(1, 2, len(sizes))[g] + rng.normal(0, 0.2, len(g))
    text = "y ~ normal(u[g], 0.2); u[g] ~ normal(m, 2); m ~ normal(0, 3)"
    choice = th.compare([text], {"g": g, "y": y}, "loo", draws=2000)
    precision = np.linalg.inv(0.04 * np.eye(len(g)) + 4 * (g[:, None] == g) + 9)
    exact = -stats.norm.logpdf(precision @ y / np.diag(precision), 0, np.diag(precision) ** -0.5)
    alone = np.array(sizes)[g] == 1
    losses = choice.entries[0].losses.values
    assert not choice.entries[0].findings
    assert losses[alone] == pytest.approx(exact[alone], abs=0.05)
    assert losses == pytest.approx(exact, abs=0.25)


def test_a_latent_a_row_beats_a_pooled_model():
    rng = np.random.default_rng(0)
    table = {
        "tank": np.arange(48),
        "n": np.full(48, 30),
        "y": rng.binomial(30, special.expit(rng.normal(1.3, 1.6, 48))),
    }
    models = {
        "levels": "y ~ binomial(n, expit(a[tank])); a[tank] ~ normal(m, s); m ~ normal(0, 1.5); s ~ exponential(1)",
        "pooled": "y ~ binomial(n, expit(a)); a ~ normal(0, 1.5)",
    }
    choice = th.compare(models, table, "loo", draws=2000)
    assert (choice.best, choice.findings) == ("levels", ())


@pytest.mark.parametrize("criterion", ["aic", "cv"])
def test_a_comparison_names_the_models_that_it_rules_out(criterion):
    y = np.random.default_rng(0).normal(size=30)
    choice = th.compare({"any": "y ~ normal(m, s)", "positive": "y ~ gamma(a, b)"}, {"y": y}, criterion)
    assert [(finding.kind, finding.names) for finding in choice.findings] == [("ruled_out", ("positive",))]
    assert choice.ok


def test_a_row_with_a_high_pareto_k_is_refitted():
    x = np.append(np.linspace(-1, 1, 11), 9.0)
    y = np.append(np.cos(np.arange(11.0)), 12.0)
    choice = th.compare(["y ~ normal(b*x, 1); b ~ normal(0, 3)"], {"x": x, "y": y}, "loo")
    precision = np.linalg.inv(np.eye(len(x)) + 9 * np.outer(x, x))
    exact = -stats.norm.logpdf(precision @ y / np.diag(precision), 0, np.diag(precision) ** -0.5)
    assert not choice.entries[0].findings
    assert choice.entries[0].losses.values == pytest.approx(exact, abs=0.3)


def test_comparisons_take_a_thorough_search():
    y = np.random.default_rng(0).gamma(3, size=80)
    for choose in (
        lambda **given: th.rank(y, families=["gev"], **given),
        lambda **given: th.compare(["gev"], y, **given),
    ):
        usual, thorough = (choose(search=search).fits["gev"].starts.tried for search in ("auto", "thorough"))
        assert thorough > 4 * usual
        with pytest.raises(th.ModelError, match="thorough"):
            choose(search="hard")
