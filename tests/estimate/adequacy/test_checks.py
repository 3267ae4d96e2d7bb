import numpy as np
import pytest

import thetahat as th

RNG = np.random.default_rng(0)
X = np.linspace(0, 1, 100)


def finding(fit, kind):
    assert fit.ok
    return next(found for found in fit.findings if found.kind == kind)


@pytest.mark.parametrize(
    ("text", "y", "kind", "family"),
    [
        ("y ~ normal(a + b*x, s)", X + RNG.standard_t(2, 100), "outliers", "student_t(df, a + b*x, s)"),
        ("y ~ normal(sd=s, mean=m)", RNG.gamma(2, size=100), "misfit", "skew_normal(m, s, skew)"),
        ("y ~ normal(m, s)", RNG.normal(6.0 * (X > 0.5)), "misfit", "mixture("),
        ("y ~ poisson(exp(a + b*x))", RNG.negative_binomial(2, 0.3, 100), "misfit", "negative_binomial(exp(a + b*x)"),
        ("y ~ binomial(20, p)", RNG.binomial(20, RNG.beta(2, 2, 100)), "misfit", "beta_binomial(20"),
        ("y ~ exponential(r)", RNG.gamma(3, size=100), "misfit", "gamma(shape, r)"),
        ("y ~ gamma(k, r)", np.append(RNG.gamma(9, size=99), 300), "outliers", "log(y) ~ student_t"),
        ("y ~ normal(m, s)", np.round(2 * RNG.normal(size=100)) / 2, "ties", "rounded(y, 0.5) ~ normal(m, s)"),
    ],
)
def test_a_wrong_model_is_found_and_the_suggestion_fits(text, y, kind, family):
    data = {"x": X, "y": y}
    suggestion = finding(th.fit(text, data), kind).message.lower().rpartition("try: ")[2]
    assert family in suggestion
    assert kind not in [found.kind for found in th.fit(suggestion, data).findings]


@pytest.mark.parametrize(
    ("text", "draw", "words"),
    [
        ("y ~ poisson(m)", lambda rng: rng.binomial(10, 0.7, 300), "rounded(y, 1) ~ normal(m, spread)"),
        ("y ~ binomial(30, p)", lambda rng: rng.binomial(10, 0.7, 300), "rounded(y, 1) ~ normal(30*p, spread)"),
        ("y ~ poisson(m)", lambda rng: rng.poisson(2, 300) * (rng.random(300) > 0.9), "too many of them are 0"),
        ("y ~ poisson(m)", lambda rng: rng.negative_binomial(2, 0.3, 300), "negative_binomial(m, size2)"),
        (
            "y ~ zero_inflated(exponential(r), p)",
            lambda rng: rng.gamma(5, size=300) * (rng.random(300) > 0.3),
            "zero_inflated(gamma(shape, r), p)",
        ),
        ("y ~ normal(m[g], s)", lambda rng: rng.normal(6.0 * (rng.random(300) > 0.5)), "normal(m_2[g], s_2)"),
    ],
)
def test_a_suggestion_fits_far_better_and_takes_no_column_s_name(text, draw, words):
    data = {"y": draw(np.random.default_rng(2)), "Size": np.arange(300), "g": np.arange(300) % 2}
    fit = th.fit(text, data)
    message = finding(fit, "misfit").message
    assert words in message
    assert th.fit(message.rpartition("Try: ")[2], data).loglik > fit.loglik + 10


@pytest.mark.parametrize("family", ["gamma(k, r)", "normal(m, s)"])
def test_a_hurdle_s_zeros_are_neither_ties_nor_misfit(family):
    rng = np.random.default_rng(3)
    y = (rng.gamma(5, size=200) if "gamma" in family else rng.normal(size=200)) * (rng.random(200) > 0.3)
    assert th.fit(f"y ~ zero_inflated({family}, p)", {"y": y}).findings == ()


def test_outliers_that_mask_each_other_are_all_named():
    y = np.append(RNG.normal(size=27), [9, 9.1, 9.2])
    assert "row 28, row 29, row 30" in finding(th.fit("normal", y), "outliers").message


def test_values_heaped_on_a_limit_are_ties():
    assert "exactly -1" in finding(th.fit("normal", np.maximum(RNG.normal(size=100), -1)), "ties").message


def test_censored_rows_count_toward_misfit():
    lives = RNG.weibull(3, 150)
    fit = th.fit("censored(t, seen) ~ exponential(r)", {"t": np.minimum(lives, 1), "seen": lives < 1})
    assert "censored(t, seen) ~ gamma" in finding(fit, "misfit").message


@pytest.mark.parametrize(
    ("text", "draw"),
    [
        ("y ~ normal(a + b*x, s)", lambda rng: np.round(rng.normal(size=25), 2)),
        ("y ~ exponential(r)", lambda rng: rng.exponential(size=25)),
        ("y ~ poisson(m)", lambda rng: rng.poisson(2, 25)),
    ],
)
def test_data_from_the_model_rarely_get_a_finding(text, draw):
    rng = np.random.default_rng(1)
    assert sum(len(th.fit(text, {"x": X[:25], "y": draw(rng)}).findings) for _ in range(120)) <= 2
