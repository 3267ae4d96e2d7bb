"""Posteriors with several modes, against quadrature."""

import math

import numpy as np
import pytest
from scipy import special, stats

import thetahat as th
from thetahat.bayes.maxima import is_explored, unseen_count

WAVE = "y ~ normal(A*sin(2*pi*t/P) + B*cos(2*pi*t/P), 5); A ~ normal(0, 30); B ~ normal(0, 30); P ~ uniform(1.5, 10)"


def nights(span, amplitude):
    rng = np.random.default_rng(3)
    t = np.sort(rng.choice(span, 14, replace=False) + rng.normal(0, 0.03, 14))
    return {"t": t - t.mean(), "y": amplitude * np.sin(2 * np.pi * t / 2.7) + rng.normal(0, 5, 14)}


def period_by_quadrature(t, y):
    """The log evidence, and a grid of periods with their masses. The amplitudes are integrated in closed form."""
    frequency, step = np.linspace(1 / 10, 1 / 1.5, 20_001, retstep=True)
    angles = 2 * np.pi * frequency[:, None] * t
    design = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    precision = design @ design.mT / 25 + np.eye(2) / 900
    score = design @ y / 25
    explained = np.vecdot(score, np.linalg.solve(precision, score[..., None])[..., 0])
    logs = stats.norm.logpdf(y, 0, 5).sum() + (explained - np.linalg.slogdet(900 * precision)[1]) / 2
    logs += np.log(step / 8.5 / frequency**2)
    return special.logsumexp(logs), 1 / frequency, special.softmax(logs)


@pytest.mark.parametrize("method", ["laplace", "importance", "nuts"])
def test_modes_of_unlike_widths_get_their_shares(method):
    post = th.posterior(
        "y ~ normal(a^2*(1 + 0.2*a), 0.05); a ~ normal(0.5, 1)", {"y": [1.0]}, method=method, draws=2000
    )
    a, step = np.linspace(-6, 6, 24_001, retstep=True)
    density = stats.norm.pdf(1, a**2 * (1 + 0.2 * a), 0.05) * stats.norm.pdf(a, 0.5)
    assert [finding.kind for finding in post.findings] == ["multimodal"]
    assert post.prob("a > 0") == pytest.approx(density[a > 0].sum() / density.sum(), abs=0.03)
    assert post.log_evidence == pytest.approx(math.log(density.sum() * step), abs=min(0.03, 4 * post.log_evidence_se))


@pytest.mark.parametrize("method", ["importance", "nuts"])
def test_every_alias_of_a_period_counts(method):
    data = nights(200, 12)
    evidence, periods, masses = period_by_quadrature(**data)
    post = th.posterior(WAVE, data, method=method, draws=2000)
    assert [finding.kind for finding in post.findings] == ["multimodal"]
    assert post.log_evidence == pytest.approx(evidence, abs=min(0.08, 4 * post.log_evidence_se))
    for limit in (2, 3):
        assert post.prob(f"P < {limit}") == pytest.approx(masses[periods < limit].sum(), abs=0.04)


def test_modes_too_many_to_hold_are_reported_and_widen_the_error(monkeypatch):
    monkeypatch.setattr("thetahat.bayes.modes._MOST_MODES", 8)  # 128 would need a span that is slow to test
    data = nights(200, 0)
    with pytest.warns(th.FitWarning, match="so many modes"):
        post = th.posterior(WAVE, data, method="importance", draws=400)
    assert post.log_evidence == pytest.approx(period_by_quadrature(**data)[0], abs=2 * post.log_evidence_se)


def test_the_evidence_counts_all_24_labellings_of_four_components():
    centres = np.array([-9, -3, 3, 9])
    y = centres[:, None] + 0.5 * np.random.default_rng(0).normal(size=(4, 6))
    components = ", ".join(f"0.25, normal(m{k}, 0.5)" for k in range(3))
    priors = "".join(f"; m{k} ~ normal(0, 6)" for k in range(4))
    with pytest.warns(th.FitWarning, match="24 modes"):
        post = th.posterior(f"y ~ mixture({components}, normal(m3, 0.5)){priors}", {"y": y.ravel()}, draws=400)
    one = stats.multivariate_normal(cov=0.25 * np.eye(6) + 36).logpdf(y).sum() + y.size * math.log(0.25)
    assert post.log_evidence == pytest.approx(one + math.log(24), abs=0.03)


def test_the_evidence_counts_the_orders_of_like_terms():
    x = np.linspace(0, 30, 61)
    y = sum(h * np.exp(-((x - c) ** 2)) for h, c in ((3, 6), (4, 15), (5, 22)))
    data = {"x": x, "y": y + np.random.default_rng(0).normal(0, 0.2, len(x))}
    curve = " + ".join(f"h{k}*exp(-(x - c{k})^2)" for k in range(3))

    def evidence(ranges):
        priors = "".join(f"; h{k} ~ normal(0, 5); c{k} ~ uniform{ends}" for k, ends in enumerate(ranges))
        return th.posterior(f"y ~ normal({curve}, 0.2){priors}", data, method="laplace", draws=400).log_evidence

    apart = evidence([(0, 10), (10, 20), (20, 30)])
    assert evidence([(0, 30)] * 3) == pytest.approx(apart + math.log(6 / 27), abs=0.02)


def test_the_unseen_are_estimated_from_those_seen_once_and_twice():
    visits = np.bincount(np.random.default_rng(0).integers(1000, size=1000), minlength=1000)
    assert unseen_count(visits) == pytest.approx((visits == 0).sum(), rel=0.2)
    assert not is_explored(visits, 1000, -np.inf)
    assert is_explored(np.array([400, 110, 1, 1]), 512, -20)
    assert not is_explored(np.array([400, 110, 1, 1]), 512, -2)
