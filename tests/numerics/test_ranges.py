"""Integrals over many ranges, from the pieces between their limits."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from thetahat.numerics.quadrature.ranges import RangeSums, integrate_pieces, partition


@np.errstate(all="ignore")
def test_range_sums_keep_their_digits_beside_huge_terms():
    rng = np.random.default_rng(0)
    logs, values = rng.normal(0, 500, 37), rng.normal(size=37)
    logs[5:8] = -np.inf
    start, stop = np.triu_indices(38)
    sums = RangeSums(logs, start, stop)
    totals = np.array([special.logsumexp([-np.inf, *logs[a:b]]) for a, b in zip(start, stop, strict=True)])
    means = [
        np.nansum(np.exp(logs[a:b] - total) * values[a:b]) for a, b, total in zip(start, stop, totals, strict=True)
    ]
    assert_allclose(sums.log_total, totals, rtol=1e-14)
    assert_allclose(sums.average(values), means, atol=1e-12)


@np.errstate(all="ignore")
def test_an_undefined_term_spoils_only_the_ranges_that_hold_it():
    sums = RangeSums(np.array([0, 0, np.nan, 0]), np.array([0, 0, 3]), np.array([2, 3, 4]))
    assert_allclose(sums.log_total, [np.log(2), np.nan, 0])


@np.errstate(all="ignore")
def test_pieces_may_be_narrow_wide_singular_or_endless():
    low, high = np.array([1, 1, 0, 0, 30]), np.array([1.001, 6, 1, 1, np.inf])
    shape = np.array([0.5, 0.5, 0.5, 0.02, 0.5])
    found, _ = integrate_pieces(lambda piece, x: (shape[piece, None] - 1) * np.log(x) - x, low, high)
    exact = special.gamma(shape) * (special.gammaincc(shape, low) - special.gammaincc(shape, high))
    assert_allclose(np.exp(found), exact, rtol=1e-9)


def test_each_group_is_cut_at_its_own_limits_and_marks():
    pieces = partition(np.array([0, 1, 0]), np.zeros(()), np.array([3.0, 2, 1]), np.array([[2.0], [9.0]]))
    needed = np.array([pieces.group, pieces.low, pieces.high]).T[pieces.needed]
    assert needed.tolist() == [[0, 0, 1], [0, 1, 2], [0, 2, 3], [1, 0, 2]]
    assert (pieces.stop - pieces.start).tolist() == [3, 1, 1]
