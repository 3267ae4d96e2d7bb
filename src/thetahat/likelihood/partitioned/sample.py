"""What is left of a Dask frame's likelihood without the frame, as in a saved fit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.likelihood.base import Simulator
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.terms import TermSum
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import PLACE, refuse_sample
from thetahat.tables.units import Units


@dataclass(frozen=True, eq=False)
class SampledSum(RowSum):
    """A sum over a table of which `rows` are only a weighted sample. It refuses whatever needs more than those.

    `on` gives a plain sum over the rows that it is given.
    """

    #: Those of the sample's rows that were drawn at random, with the weights that they have in the table.
    random_rows: Rows

    has_all_rows = False

    def on(self, rows: Rows) -> RowSum:
        return RowSum(self.transformed, rows)

    def with_random_rows(self) -> Self:
        return replace(self, rows=self.random_rows)

    @cached_property
    def units(self) -> Units:
        return replace(self.on(self.rows).units, has_all_rows=False)

    def simulator(self, rows: Rows | None = None) -> Simulator:
        if rows is None or PLACE in rows.columns:
            refuse_sample("Simulating data sets like the fitted one")
        return self.on(rows).simulator()

    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        refuse_sample("A score for each row")

    # These take a pass over the frame.

    @cached_property
    def _sum(self) -> TermSum:
        _refuse_pass()

    def sum_over_rows(self, function: Callable[[Rows], Sequence[Array]]) -> Sequence[Array]:
        _refuse_pass()

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        _refuse_pass()

    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        _refuse_pass()


def _refuse_pass() -> NoReturn:
    raise FitError(
        "This needs all the rows, and a saved fit of a Dask frame holds only a sample of them. "
        'Fit the frame again. For an interval, method="wald" needs no rows.'
    )
