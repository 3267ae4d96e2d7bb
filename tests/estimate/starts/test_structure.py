"""A mixture that leaves a cluster unexplained buys more search, and is reported if few starts agree."""

import numpy as np

from thetahat.estimate import multistart
from thetahat.estimate.starts.structure import has_cluster, has_serial_structure
from thetahat.fitting.fit import fit_prepared
from thetahat.language.prepare import prepare


def test_uniform_values_seldom_show_a_cluster():
    rng = np.random.default_rng(0)
    assert sum(has_cluster(rng.random(n)) for n in [30, 300] * 250) <= 2


def test_clusters_and_gaps_are_seen_but_rounding_is_not():
    uniform = np.random.default_rng(0).random(400)
    assert has_cluster(np.append(uniform, 0.3 + uniform[:20] / 1000))
    assert has_cluster(uniform[np.abs(uniform - 0.5) > 0.03])
    assert not has_cluster(uniform.round(1))


def test_a_missed_mixture_is_a_failed_search(monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.normal(np.repeat([0.0, 10, 45], 30), 0.5)
    text = "y ~ mixture(w1, normal(m1, s), w2, normal(m2, s), normal(m3, s))"
    model, dataset = prepare(text, {"y": y})
    assert fit_prepared(model, dataset).ok

    def poor_starts(self):
        """Only one start, in the first round, finds as many as two of the clusters."""
        transform = self.likelihood.transform
        means = [[18.0] * 3] if rounds else [[5, 45, 45], [18.0] * 3, [18.0] * 3]
        rounds.append(1)
        points = [dict(zip(["m1", "m2", "m3"], each, strict=True), s=3.0) for each in means]
        values = np.array([[point.get(name, 0.2) for name in transform.labels] for point in points])
        return multistart.StartPoints(transform.unconstrain(values))

    rounds = []
    monkeypatch.setattr(multistart.Multistart, "_broad_starts", poor_starts)
    fit = fit_prepared(model, dataset)
    assert len(rounds) > 3
    assert fit.findings[0].kind == "search_failed"


def test_a_curve_that_fails_along_a_short_stretch_leaves_structure_and_unequal_noise_seldom_does():
    rng = np.random.default_rng(0)
    x = np.arange(120.0)
    wiggle = np.where(x < 24, 5 * np.sin(x / 1.3), 0)
    assert np.mean([has_serial_structure(wiggle + rng.normal(size=120), [x]) for _ in range(100)]) > 0.85
    assert np.mean([has_serial_structure(rng.normal(0, np.where(x < 24, 5, 1)), [x]) for _ in range(300)]) < 0.06
