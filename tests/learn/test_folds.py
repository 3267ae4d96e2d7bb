import numpy as np
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.naive_bayes import CategoricalNB

from thetahat.learn import NaiveBayes
from thetahat.learn.folds import cross_validate
from thetahat.tables import read


def test_counted_rows_score_as_their_repeats_do():
    """The levels say nothing of the class, so folds that mirror the whole table would flatter the classifier."""
    rng = np.random.default_rng(0)
    levels, classes, counts = np.repeat(np.arange(40), 2), np.tile([0, 1], 40), rng.poisson(8, 80) + 1
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    repeated = np.repeat(levels, counts)[:, None], np.repeat(classes, counts)
    expected = -cross_val_score(CategoricalNB(), *repeated, cv=folds, scoring="neg_log_loss").mean()
    found = cross_validate(NaiveBayes("categorical"), read({"level": levels}), classes, counts * 1.0, 10, rng)
    assert found["log_loss"] == pytest.approx(expected, abs=0.02)
    np.testing.assert_array_equal(found["confusion"].sum(axis=1), np.bincount(classes, counts))
