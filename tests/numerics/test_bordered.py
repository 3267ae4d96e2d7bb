"""Bordered matrices, their curvature and their covariance, against NumPy on the dense matrices."""

import numpy as np
import pytest
from scipy import sparse

from thetahat.errors import FitError
from thetahat.numerics import bordered
from thetahat.numerics.bordered import BlockLayout, BorderedMatrix, dense
from thetahat.numerics.bordered_curvature import BorderedCurvature
from thetahat.numerics.covariance import SandwichCovariance
from thetahat.numerics.elimination import slogdet
from thetahat.optimize.subproblem import trust_region_step

#: Blocks, their width, and the border. The last has a border so wide and thin that it is multiplied as a sparse one.
SHAPES = [(7, 1, 2), (5, 3, 2), (4, 2, 0), (150, 1, 110)]


def design(shape, rng):
    """A layout with shuffled positions and an empty slot, and the rows of a regression that has it."""
    count, width, shared = shape
    size = count * width + shared
    order = rng.permutation(size)
    layout = BlockLayout(size, order[: count * width].reshape(count, width))
    rows = np.zeros((count * (width + 2), size))
    each = np.arange(len(rows))
    rows[each[:, None], layout.slots[each % count]] = rng.normal(size=(len(rows), width))
    if shared:
        rows[each, layout.border[rng.permutation(len(rows)) % shared]] = rng.normal(size=len(rows))
    return (layout.without(order[:1]) if shared else layout), rows


def from_dense(layout, matrices):
    matrix = BorderedMatrix.zeros(layout, matrices.shape[:-2])
    rows, columns, filled = layout.entries
    matrix.edge[...] = matrices[..., layout.border, :]
    matrix.blocks[...] = matrices[..., rows, columns] * filled
    return matrix


@pytest.fixture(params=SHAPES, ids=str)
def pair(request):
    """A batch of two positive definite matrices, in both forms."""
    rng = np.random.default_rng(0)
    layout, rows = design(request.param, rng)
    matrices = np.stack([(rows.T * rng.uniform(0.5, 2, len(rows))) @ rows for _ in range(2)])
    return from_dense(layout, matrices), matrices


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-9)


def test_arithmetic_is_that_of_the_dense_matrices(pair):
    matrix, matrices = pair
    rng = np.random.default_rng(1)
    vectors = rng.normal(size=matrices.shape[:2])
    kept, positions = vectors > -1, rng.permutation(vectors.shape[1])[:6]
    assert_close(dense(matrix), matrices)
    assert_close(matrix[1].sparse().toarray(), matrices[1])
    assert_close(bordered.diagonal(matrix), matrices.diagonal(0, 1, 2))
    assert_close(bordered.multiply(matrix, vectors), np.einsum("bij,bj->bi", matrices, vectors))
    assert_close(dense(bordered.restricted(matrix, kept)), matrices * kept[:, None] * kept[..., None])
    assert_close(dense(bordered.submatrix(matrix, positions)), matrices[:, positions][..., positions])
    assert_close(dense(matrices + matrix), 2 * matrices)


def test_matrices_of_different_layouts_combine(pair):
    matrix, matrices = pair
    vectors = np.zeros(matrices.shape[:2])
    vectors[:, matrix.layout.slots[[1, 3], 0]] = [[1.0, -1.0], [0.5, 2.0]]
    wanted = matrices + 3 * vectors[:, None] * vectors[..., None]
    penalised = bordered.plus_outer(matrix, vectors, np.full(2, 3.0))
    assert len(penalised.layout.border) == len(matrix.layout.border) + 2
    assert_close(dense(bordered.concatenate([matrix, penalised])), np.concatenate([matrices, wanted]))
    matrix[np.array([1])] = penalised[[0]]
    assert_close(dense(matrix), [matrices[0], wanted[0]])


def test_curvature_agrees_with_numpy_in_any_units(pair):
    matrix, matrices = pair
    rng = np.random.default_rng(1)
    units = 10 ** rng.uniform(-6, 6, matrices.shape[:2])
    free, right = rng.random(units.shape) > 0.2, rng.normal(size=units.shape)
    curvature = BorderedCurvature(matrix.scaled(units), free)
    assert not curvature.is_singular.any()
    for at, own in enumerate(free):
        part = matrices[at][np.ix_(own, own)]
        inverse = np.zeros(matrices.shape[1:])
        inverse[np.ix_(own, own)] = np.linalg.inv(part)
        assert_close(curvature.solve(right * units)[at] * units[at], inverse @ right[at])
        assert_close(curvature.inverse_diagonal()[at] * units[at] ** 2, np.diag(inverse))
        assert_close(curvature.log_determinant()[at], np.linalg.slogdet(part)[1] + 2 * np.log(units[at, own]).sum())


def test_the_factored_covariance_and_its_sandwich_are_the_dense_ones(pair):
    matrix, matrices = pair
    rng = np.random.default_rng(1)
    covariance, inverse = BorderedCurvature(matrix[0]).inverse(), np.linalg.inv(matrices[0])
    gradients, scores = rng.normal(size=(2, 3, len(inverse)))
    each = np.arange(len(inverse))
    assert_close(covariance.dense(), inverse)
    assert_close(covariance[each[:, None], each], inverse)
    whitened = covariance.whitened(gradients)
    assert_close(whitened @ whitened.T, gradients @ inverse @ gradients.T)
    sandwich = SandwichCovariance(covariance, matrix[1].sparse(), sparse.csr_array(scores))
    for form, wanted in ((covariance, inverse), (sandwich, inverse @ (matrices[1] + scores.T @ scores) @ inverse)):
        assert_close(gradients @ form, gradients @ wanted)
        assert_close(form.variances(sparse.csr_array(gradients)), np.diag(gradients @ wanted @ gradients.T))


def test_null_directions_in_a_block_and_across_the_border():
    layout, rows = design((6, 2, 3), np.random.default_rng(0))
    first, second = layout.slots[2]
    rows[:, second] = 3 * rows[:, first]
    rows[:, layout.border[-1]] = rows[:, layout.slots[1:, 0]].sum(axis=1)
    curvature = BorderedCurvature(from_dense(layout, rows.T @ rows))
    directions = curvature.null_directions()
    assert curvature.is_singular
    assert curvature.nullity == np.linalg.matrix_rank(directions) == rows.shape[1] - np.linalg.matrix_rank(rows) == 2
    assert_close(rows @ directions, 0)
    assert set(np.flatnonzero(curvature.null_shares() > 1e-9)) == {second, layout.border[-1], *layout.slots[1:, 0]}


def test_the_determinant_of_a_matrix_that_is_not_symmetric(pair):
    matrix, matrices = pair
    rng = np.random.default_rng(1)
    wider = np.pad(matrices[0], (0, 1), constant_values=1.0)
    wider *= rng.normal(size=wider.shape)
    assert_close(slogdet(sparse.csr_array(wider), matrix.layout), np.linalg.slogdet(wider))


def step_of(matrix, score, radius):
    box = np.full(score.shape, np.inf)
    with np.errstate(all="ignore"):
        return trust_region_step(0 * score, score, matrix, np.ones(score.shape), np.full(2, radius), -box, box, box)


@pytest.mark.parametrize("radius", [0.3, 1e9])
def test_a_trust_region_step_is_the_dense_one(pair, radius):
    matrix, matrices = pair
    score = np.random.default_rng(1).normal(size=matrices.shape[:2])
    for found, wanted in zip(step_of(matrix, score, radius), step_of(matrices, score, radius), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("size", [0.0, 1.0])
def test_a_step_gains_where_the_model_is_not_concave(pair, size):
    matrix, matrices = pair
    shift = np.zeros(matrices.shape[:2])
    shift[0, matrix.layout.slots[1, 0]] = shift[1, matrix.layout.cell.argmin()] = -50
    matrix.add_to_diagonal(shift)
    step = step_of(matrix, np.full(shift.shape, size), 0.5)
    assert not step.concave.any()
    assert (step.predicted_gain > 0.1).all()
    assert (step.length < 0.6).all()


def test_a_dense_form_is_refused_past_the_limit():
    matrix = BorderedMatrix.zeros(BlockLayout(10_001, np.arange(10_000)[:, None]), ())
    with pytest.raises(FitError, match="10,001 by 10,001"):
        dense(matrix)
