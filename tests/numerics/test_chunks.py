"""Chunks cover a batch once, within their budget."""

import pytest

from thetahat.numerics.chunks import chunks


@pytest.mark.parametrize(("each", "sizes"), [(0, [7]), (3, [3, 3, 1]), (11, [1] * 7)])
def test_chunks_fit_the_budget_and_hold_at_least_one_item(each, sizes):
    found = list(chunks(7, each, budget=10))
    assert [some.stop - some.start for some in found] == sizes
    assert [item for some in found for item in range(7)[some]] == list(range(7))
