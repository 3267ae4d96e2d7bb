"""Every text that a finding suggests can be fitted as it stands."""

import re

import numpy as np
import pytest

import thetahat as th
from thetahat.estimate.adequacy.ties import heaping_step

N = 240


def humps(rng):
    return rng.normal(10 + 7.0 * (rng.random(N) > 0.5))


def kept(rng, share=0.7):
    return rng.random(N) < share


@pytest.mark.parametrize(
    ("family", "draw", "words"),
    [
        ("truncated(normal(m, s), 0, inf)", lambda rng: 30 + rng.standard_t(2.5, N), "truncated(student_t(df, m, s)"),
        ("truncated(normal(m, s), 0, inf)", humps, "look like truncated(normal):"),
        ("shifted(exponential(r), 1)", lambda rng: 1 + rng.gamma(4, size=N), "shifted(gamma(shape, r), 1)"),
        ("scaled(f=exponential(r), by=2)", lambda rng: rng.gamma(4, size=N), "gamma(shape, r)"),
        ("truncated(poisson(m), 1, inf)", lambda rng: 1 + rng.negative_binomial(2, 0.2, N), "(negative_binomial("),
        ("zero_inflated(poisson(m), p)", lambda rng: rng.negative_binomial(3, 0.2, N) * kept(rng), "(poisson):"),
        ("hurdle(poisson(m), p)", lambda rng: rng.negative_binomial(3, 0.2, N) * kept(rng), "hurdle(negative_bin"),
        (
            "mixture(w, poisson(a), poisson(b))",
            lambda rng: rng.poisson(rng.choice([3, 20, 60], N)),
            "mixture(w2, poisson(b_2), w, poisson(a), poisson(b))",
        ),
        ("exponential(r)", lambda rng: np.append(rng.exponential(size=N), [0, 60]), "mixture("),
        ("normal(m, s)", lambda rng: rng.normal(1, 1, N).round(6) * kept(rng), "zero_inflated(normal(m, s), p_zero)"),
        (
            "normal(m, s)",
            lambda rng: np.where(kept(rng, 0.9), rng.normal(2, 0.5, N).round(6), 0.585651) * kept(rng),
            "zero_inflated(normal(m, s), p_zero)",
        ),
        ("normal(m, s)", lambda rng: np.maximum(rng.normal(size=N), -0.7), "between(where(y <= -0.7, -inf, y), y)"),
        ("normal(m, s)", lambda rng: rng.normal(1, 1, N).clip(0, 2), "where(y >= 2.0, inf, y))"),
        (
            "normal(m, s)",
            lambda rng: np.where(kept(rng), 5 * rng.normal(9, 1, N).round(), rng.normal(45, 5, N)),
            "rounded(y, 5)",
        ),
    ],
)
def test_every_suggested_text_fits(family, draw, words):
    data = {"y": draw(np.random.default_rng(0))}
    messages = [finding.message for finding in th.fit(f"y ~ {family}", data).findings]
    assert words in " ".join(messages)
    texts = [text for message in messages for text in re.findall(r"[Tt]ry: (.*?)(?:\. If |$)", message)]
    assert texts
    assert all(th.fit(text, data).ok for text in texts)


def test_a_heap_inside_the_range_is_taken_for_a_code():
    y = np.append(np.random.default_rng(0).normal(100, 15, N), [99] * 40)
    assert "missing value" in th.fit("normal", y).findings[-1].message


@pytest.mark.parametrize(
    ("heaps", "step"), [([0, 0.585651], None), ([0, 0.585651, 1.3], None), ([40, 45, 55], 5), ([41, 46, 51], None)]
)
def test_heaps_show_a_rounding_only_on_multiples_of_a_step(heaps, step):
    assert heaping_step(np.array(heaps, dtype=float)) == step


def test_counts_with_a_long_tail_are_not_called_too_concentrated():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.where(rng.random(2000) < 0.03, 40, 3))
    (finding,) = (each for each in th.fit("y ~ negative_binomial(m, size)", counts).findings if each.kind == "misfit")
    assert "heavier tails" in finding.message
    assert "Try: y ~ mixture(" in finding.message
