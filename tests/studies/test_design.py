"""`design` against known optimal designs and exhaustive search."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy.special import expit

import thetahat as th
from thetahat.report.canvas import offscreen

GRID = {"x": np.linspace(-1, 1, 21)}
LINE, AT = "y ~ normal(a + b*x, sd)", {"a": 0, "b": 1, "sd": 1}
QUADRATIC = "y ~ normal(a + b*x + c*x^2, 1)"
LOGISTIC = "y ~ bernoulli(expit(a + b*x + c*z))"


def places(design):
    return Counter(np.round(design.table()["x"].to_numpy(), 6).tolist())


def test_the_d_optimal_design_for_a_line_is_its_two_ends():
    design = th.design(LINE, GRID, runs=10, at=AT)
    assert places(design) == {-1: 5, 1: 5}
    assert design.se["b"] == pytest.approx(10**-0.5)
    assert design.se_before["b"] == np.inf
    assert design.efficiency == pytest.approx(np.mean(GRID["x"] ** 2) ** (-1 / 3))
    assert places(th.design(LINE, GRID, runs=4, at=AT, repeats=False)) == {-1: 1, -0.9: 1, 0.9: 1, 1: 1}


def test_a_quadratic_by_each_criterion():
    at = {"a": 0, "b": 0, "c": 0}
    assert places(th.design(QUADRATIC, GRID, 12, at=at)) == {-1: 4, 0: 4, 1: 4}
    assert places(th.design(QUADRATIC, GRID, 12, at=at, criterion="A")) == {-1: 3, 0: 6, 1: 3}
    assert places(th.design(QUADRATIC, GRID, 12, "a", at=at)) == {0: 12}


def test_extrapolation_splits_the_ends_by_the_lever_rule():
    assert places(th.design(LINE, GRID, 8, "mean(y, x=2)", at=AT)) == {-1: 2, 1: 6}


def test_a_logistic_curve_is_measured_at_its_known_points():
    design = th.design("y ~ bernoulli(expit(a + b*x))", {"x": np.arange(-400, 401) / 100}, 2, at={"a": 0, "b": 1})
    assert sorted(places(design)) == pytest.approx([-1.5434, 1.5434], abs=0.011)


def test_no_subset_is_better():
    x, z = np.random.default_rng(3).normal(size=(2, 14))
    rows = np.column_stack([np.ones(14), x, z]) * np.sqrt(expit(x - z) * expit(z - x))[:, None]
    best = max(itertools.combinations(range(14), 4), key=lambda c: np.linalg.det(rows[[*c]].T @ rows[[*c]]))
    assert th.design(LOGISTIC, {"x": x, "z": z}, 4, at={"a": 0, "b": 1, "c": -1}, repeats=False).indices == best


def test_rows_already_measured_and_priors_count():
    measured = {"x": [1, 1, 1, 0.9], "y": [1.0, 1.2, 0.7, 1.1]}
    assert places(th.design(th.fit(LINE, measured), GRID, 3)) == {-1: 3}
    assert places(th.design(LINE, GRID, 3, at=AT, data=measured)) == {-1: 3}
    informed = th.design("y ~ normal(a + b*x, 1); b ~ normal(0, 0.5)", GRID, 2, at={"a": 0, "b": 0})
    assert informed.se["b"] == pytest.approx(6**-0.5)


def test_a_fit_hands_on_its_censoring():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 40)
    t = rng.exponential(np.exp(2 * x))
    fit = th.fit("censored(t, e) ~ exponential(exp(a + b*x))", {"x": x, "t": np.minimum(t, 0.5), "e": t < 0.5})
    assert th.design(fit, GRID, 6).se == pytest.approx(th.design(fit, GRID, 6, censoring=0.5).se)
    assert th.design(fit, GRID, 6).se["b"] > th.design(fit, GRID, 6, censoring=np.inf).se["b"]


def test_active_learning_needs_fewer_labels_than_random_choice():
    rng = np.random.default_rng(0)
    x, z = 2 * rng.normal(size=(2, 1000))
    pool = {"x": x, "z": z, "y": rng.random(1000) < expit(0.5 + 1.5 * x - z)}

    def rows(chosen):
        return {name: values[chosen] for name, values in pool.items()}

    def volume(chosen):
        return np.linalg.det(th.information(LOGISTIC, {"a": 0.5, "b": 1.5, "c": -1}, data=rows(chosen)).cov)

    labelled = np.arange(30)
    for _ in range(4):
        rest = np.setdiff1d(np.arange(1000), labelled)
        fit = th.fit(LOGISTIC, rows(labelled), prior="jeffreys")
        queried = th.design(fit, {"x": x[rest], "z": z[rest]}, runs=10).indices
        assert len(set(queried)) == 10
        labelled = np.append(labelled, rest[list(queried)])
    assert len(labelled) == 70
    assert volume(labelled) < np.median([volume(rng.choice(1000, 105, replace=False)) for _ in range(9)])


def test_indices_count_rows_with_empty_cells_and_the_table_keeps_other_columns():
    design = th.design(LINE, {"x": [None, 0, 1, 2], "name": list("pqrs"), "y": [None] * 4}, 2, at=AT)
    assert design.indices == (1, 3)
    assert design.to_dict()["table"]["name"] == ["q", "s"]
    assert "2 runs among 4 candidates" in str(design)
    with offscreen():
        assert design.plot().axes[0].lines[-1].get_xdata().tolist() == [0, 2]


def test_too_few_runs_are_a_grave_finding():
    with pytest.warns(th.FitWarning, match="1 run cannot determine"):
        assert not th.design(LINE, GRID, at=AT).ok


@pytest.mark.parametrize(
    ("text", "candidates", "options", "message"),
    [
        (LINE, {"x": [1, 1]}, {}, "No choice among these candidates determines a, b"),
        (LINE, GRID, {"runs": 30, "repeats": False}, "21 candidates"),
        (LINE, GRID, {"runs": 0}, "whole number"),
        (LINE, GRID, {"criterion": "E"}, '"D" or "A"'),
        (LINE, GRID, {"target": "a + b*x"}, "varies with x"),
        ("y ~ uniform(a + b*x - 9, sd)", GRID, {}, "support"),
    ],
)
def test_refusals(text, candidates, options, message):
    with pytest.raises(th.Error, match=message):
        th.design(text, candidates, at=AT, **options)
