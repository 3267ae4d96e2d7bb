"""The batched sparse factorisation against dense linear algebra."""

import numpy as np
import pytest

from thetahat.errors import ModelError
from thetahat.numerics.curvature import DenseCurvature
from thetahat.numerics.sparse import Pattern, Scatter, SparseCurvature

RNG = np.random.default_rng(0)
EACH = np.arange(240)
GRAPHS = {
    "diagonal": (5, EACH[:0], EACH[:0]),
    "nested": (312, np.tile(EACH, 2), np.concatenate([240 + EACH // 4, 300 + EACH // 20])),
    "chain": (241, EACH, EACH + 1),
    "crossed": (246, np.repeat(EACH, 4), 240 + RNG.integers(0, 6, 960)),
    "tangled": (150, RNG.integers(0, 150, 500), RNG.integers(0, 150, 500)),
}


# Each of 120 groups has an intercept and a slope, and meets 4 of the 20 variables from 240 on, which also meet.
GROUP, MET = np.repeat(EACH[:120], 4), 240 + RNG.integers(0, 20, 480)
GRAPHS["slopes"] = (260, np.r_[GROUP, GROUP, GROUP + 120, MET[:9]], np.r_[GROUP + 120, MET, MET, MET[9:18]])


@pytest.fixture(params=["no border", "full border", "paired border"])
def last(request, monkeypatch):
    """The first variable that is offered as a border."""
    if request.param == "paired border":
        monkeypatch.setattr("thetahat.numerics.border_links._PAIR_COST", 0)
        monkeypatch.setattr("thetahat.numerics.border_links._SPARSE_START", 0)
        monkeypatch.setattr("thetahat.numerics.dense_core.LARGE_CORE", 1)
    return np.inf if request.param == "no border" else 240


@pytest.mark.parametrize("name", GRAPHS)
def test_agrees_with_dense_algebra(name, last):
    size, i, j = GRAPHS[name]
    rng, own = np.random.default_rng(1), np.arange(size)
    pattern = Pattern(size, i, j, own >= last)
    assert pattern.border.any() == (last < size and name in ("crossed", "slopes"))
    dense = np.zeros((3, size, size))
    dense[:, i, j] = rng.normal(size=(3, len(i)))
    dense += dense.swapaxes(1, 2).copy()
    dense[:, own, own] = 1 + np.abs(dense).sum(axis=2)
    entries, right = np.zeros((3, pattern.entries)), rng.normal(size=(3, size))
    i, j = np.concatenate([i, own]), np.concatenate([j, own])
    entries[:, pattern.place(i, j)] = dense[:, i, j]

    factor = SparseCurvature(pattern, entries)
    assert not factor.modified_pivots.any()
    assert np.log(factor.pivots).sum(axis=1) == pytest.approx(np.linalg.slogdet(dense)[1], rel=1e-12)
    assert factor.solve(right) == pytest.approx(np.linalg.solve(dense, right[..., None])[..., 0], abs=1e-12)
    assert factor.inverse()[:, pattern.place(i, j)] == pytest.approx(np.linalg.inv(dense)[:, i, j], abs=1e-12)

    directions = np.zeros((3, 4, size, size))
    directions[:, :2, i, j] = rng.normal(size=(3, 2, len(i)))
    directions += directions.swapaxes(2, 3).copy()
    directions[:, 2] = directions[:, 0] - 2 * directions[:, 1]
    steps = np.linalg.solve(dense[:, None], directions)
    traces = factor.trace_products(directions[..., pattern.row, pattern.column], np.full((3, size), 2.0))
    assert traces == pytest.approx(2 * np.einsum("paij,pbji->pab", steps, steps), abs=1e-10)


def sparse_curvature(dense):
    pattern = Pattern(dense.shape[-1], *np.nonzero(dense.any(axis=0)))
    return SparseCurvature(pattern, dense[:, pattern.row, pattern.column])


def two_way_information(ridge):
    """XᵀX + ridge·I of six separate two-way layouts, in units from 1e-6 to 1e6. Each layout loses one direction."""
    rng = np.random.default_rng(2)
    layout = np.hstack([np.eye(40)[np.repeat(np.arange(40), 6)], np.eye(5)[rng.integers(0, 5, 240)]])
    design = np.kron(np.eye(6), layout)
    units = np.geomspace(1e-6, 1e6, design.shape[1])
    return (design.T @ design + ridge * np.eye(len(units))) * np.outer(units, units), units


@pytest.mark.parametrize("curvature", [DenseCurvature, sparse_curvature])
def test_both_kinds_of_curvature_agree_with_numpy(curvature):
    matrix, units = two_way_information(0.5)
    plain, right = matrix / np.outer(units, units), np.cos(np.arange(len(units)))
    found = curvature(matrix[None])
    assert found.is_singular.tolist() == [False]
    assert found.null_directions().shape == (len(units), 0)
    assert found.solve((right * units)[None])[0] * units == pytest.approx(np.linalg.solve(plain, right))
    assert found.inverse_diagonal()[0] * units**2 == pytest.approx(np.linalg.inv(plain).diagonal())
    assert found.log_determinant() == pytest.approx([np.linalg.slogdet(plain)[1] + 2 * np.log(units).sum()])


@pytest.mark.parametrize("curvature", [DenseCurvature, sparse_curvature])
def test_both_kinds_of_curvature_find_what_is_not_identified(curvature):
    matrix, units = two_way_information(0.0)
    both = curvature(np.array([matrix, two_way_information(1e-8)[0]]))
    assert both.is_singular.tolist() == [True, False]
    assert np.isfinite(both.log_determinant()).tolist() == [False, True]
    null = np.linalg.qr(curvature(matrix[None]).null_directions() * units[:, None])[0]
    contrasts = np.kron(np.eye(6), np.r_[np.ones(40), -np.ones(5)][:, None]) / np.sqrt(45)
    assert null @ null.T == pytest.approx(contrasts @ contrasts.T, abs=1e-9)


def test_an_indefinite_matrix_is_marked_and_spoils_no_other():
    i, j = np.triu_indices(6, 1)
    pattern = Pattern(6, i, j)
    entries = np.zeros((3, pattern.entries))
    entries[:, :6] = [[2.0], [-2.0], [4.0]]
    factor = SparseCurvature(pattern, entries)
    assert factor.modified_pivots.any(axis=1).tolist() == [False, True, False]
    assert factor.solve(np.ones((3, 6)))[:, 0] == pytest.approx([0.5, 0.5, 0.25])


def test_nested_groups_fill_nothing_in():
    classes = np.arange(20_000)
    pattern = Pattern(22_000, classes, 20_000 + classes // 10)
    assert (pattern.entries, len(pattern.core)) == (42_000, 0)


def test_too_many_crossed_levels_are_refused(monkeypatch):
    monkeypatch.setattr("thetahat.numerics.sparse.MOST_CROSSED", 10)
    with pytest.raises(ModelError, match="tie 20 levels together"):
        Pattern(20, *np.triu_indices(20, 1))


def test_scatter_is_bincount():
    index, values, totals = np.array([4, 0, 4, 2]), np.arange(1.0, 5.0), np.zeros(6)
    Scatter(index).add(totals, values)
    assert totals.tolist() == np.bincount(index, values, 6).tolist()
