"""Data sets in which the number of events is drawn too."""

from __future__ import annotations

import numpy as np

from thetahat.engine.rows import Rows, datasets_of
from thetahat.errors import FitError
from thetahat.likelihood.events import observed_numbers, processes
from thetahat.likelihood.simulation import MAX_ROWS, RowSimulator
from thetahat.numerics.arrays import Array, Index


class EventSimulator(RowSimulator):
    """Each data set has as many rows as the largest, and a weight of 0 on those beyond its own number.

    The events take their covariates from the given rows, in a random order.
    """

    def draw(
        self, theta: Array, rng: np.random.Generator, dataset_index: Index | None = None
    ) -> tuple[Rows, dict[str, Array]]:
        likelihood, base = self._given[0], self.base
        dataset_index = datasets_of(theta, dataset_index)
        found = processes(likelihood.observations)
        expected = likelihood.evaluate([mean for _, mean in found], theta)[..., 0]
        if not expected.sum() <= MAX_ROWS:
            raise FitError(
                f"That is {expected.sum():,.0f} events, and at most {MAX_ROWS:,} can be simulated at once. Bin them."
            )
        is_event = np.array([np.atleast_2d(factor.describes(base))[0] for factor, _ in found])
        others = np.flatnonzero(~is_event.any(axis=0))
        chosen, weights = [others], [base.counts(dataset_index)[:, others]]
        for own, numbers in zip(is_event, rng.poisson(np.maximum(expected, 0)), strict=True):
            most = max(int(numbers.max()), 1)
            chosen.append(np.resize(rng.permutation(np.flatnonzero(own)), most))
            weights.append(1.0 * (np.arange(most) < numbers[:, None]))
        stale = observed_numbers(likelihood.observations, base)
        taken = base.take(np.concatenate(chosen))
        columns = {name: values for name, values in taken.columns.items() if name not in stale}
        drawn, values = RowSimulator(likelihood, Rows(taken.size, columns)).draw(theta, rng, dataset_index)
        return Rows(drawn.size, drawn.columns, np.hstack(weights)), values
