"""Resamples and subsamples of independent units."""

import numpy as np
import pytest

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.tables.units import COPIES, UnitKind, Units

GROUP = np.array([0, 0, 0, 1, 2, 2])
ROWS = Rows(6, {"y": np.arange(6.0)})
WEIGHTS = np.array([1.0, 4, 0, 2, 1, 2])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_resample_of_weighted_rows_is_multinomial(rng):
    drawn = Units(Rows(6, ROWS.columns, WEIGHTS)).resample(4000, rng).weights
    assert (drawn.sum(axis=1) == 10).all()
    assert drawn.mean(axis=0) == pytest.approx(WEIGHTS, abs=0.1)
    assert drawn.var(axis=0) == pytest.approx(WEIGHTS * (1 - WEIGHTS / 10), rel=0.1)


def test_a_resample_of_clusters_repeats_each_one_whole(rng):
    units = Units(Rows(6, ROWS.columns, WEIGHTS + 1)).clustered(GROUP)
    copies = units.resample(2000, rng).weights / (WEIGHTS + 1)
    of_cluster = copies[:, [0, 3, 4]]
    assert (units.kind, units.n) == (UnitKind.CLUSTERS, 3)
    assert (copies == of_cluster[:, GROUP]).all()
    assert (of_cluster.sum(axis=1) == 3).all()
    assert of_cluster.mean(axis=0) == pytest.approx(1, abs=0.06)


def test_a_resample_of_blocks_counts_copies_and_keeps_the_weights(rng):
    drawn = Units(Rows(6, ROWS.columns, WEIGHTS), UnitKind.BLOCKS, (GROUP, np.ones(3))).resample(50, rng)
    of_block = drawn.columns[COPIES][:, [0, 3, 4]]
    assert (drawn.weights == WEIGHTS).all()
    assert (drawn.columns[COPIES] == of_block[:, GROUP]).all()
    assert (of_block.sum(axis=1) == 3).all()


def test_a_cluster_may_join_blocks_but_not_split_one():
    blocks = Units(ROWS, UnitKind.BLOCKS, (GROUP, np.ones(3)))
    assert blocks.clustered(np.array([0, 0, 0, 1, 1, 1])).n == 2
    with pytest.raises(FitError, match="same cluster"):
        blocks.clustered(np.array([0, 0, 1, 1, 1, 1]))


def test_totals_count_each_unit_as_often_as_it_occurs():
    totals = Units(Rows(6, ROWS.columns, WEIGHTS)).totals(np.arange(6.0)[:, None], GROUP)
    assert totals[:, 0].tolist() == [4, 6, 14]


def test_a_sample_of_a_table_cannot_be_resampled(rng):
    with pytest.raises(FitError, match="needs all the rows"):
        Units(ROWS, has_all_rows=False).resample(1, rng)


def test_a_subsample_keeps_the_extremes_and_every_level(rng):
    x = rng.normal(size=10_000)
    level = np.zeros(10_000)
    level[[17, 4000, 9999]] = [1, 2, 3]
    sample = Units(Rows(10_000, {"x": x, "[g]": level}), strata=("[g]",)).subsample(100, rng)
    assert 95 <= sample.size <= 106
    assert (sample.columns["x"].min(), sample.columns["x"].max()) == (x.min(), x.max())
    assert set(sample.columns["[g]"]) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("options", "size"),
    [({}, 3), ({"removable": False}, 1), ({"kind": UnitKind.BLOCKS, "grouping": (GROUP, np.ones(3))}, 1)],
)
def test_few_rows_and_rows_that_belong_together_are_not_subsampled(rng, options, size):
    assert Units(ROWS, **options).subsample(size, rng) is ROWS
