"""Series drawn from a model. Gaps stay gaps, and the rows that are conditioned on keep their values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from thetahat.engine.rows import NO_ROWS, Rows, datasets_of
from thetahat.errors import FitError
from thetahat.families.vector import Evaluate
from thetahat.language.competing import compete
from thetahat.language.factor import Factor
from thetahat.language.series import AHEAD, SEEN
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.latent_draws import evaluator
from thetahat.likelihood.recording import record
from thetahat.likelihood.series.stepping import Choose, Stepper, with_stand_ins
from thetahat.likelihood.simulation import draw_factor, draw_outside, outside_measurements
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunk_size

#: Data sets × rows that are drawn at once. Each row is a step in Python, so this is more than for independent rows.
#: It fixes the random stream, so it must never change.
_STREAM_BUDGET = 1 << 22


def drawing(
    stepper: Stepper, rows: Rows, dataset_index: Index, rng: np.random.Generator
) -> tuple[Choose, dict[str, Array]]:
    """A way to draw each response and record it as its row was; and by label, where it keeps the values as drawn."""
    drawn = {factor.label: np.full((len(dataset_index), len(stepper.tail)), np.nan) for factor in stepper.factors}
    waiting: dict[str, Array] = {}

    def choose(factor: Factor, evaluate: Evaluate, at: Index) -> Sequence[Array]:
        if factor.label not in waiting:  # the columns of a vector are drawn together
            waiting.update(draw_factor(factor, stepper.factors, evaluate, rng))
        values = drawn[factor.label][:, at] = waiting.pop(factor.label)
        if factor.is_exact:
            return [values]
        own = rows.take(stepper.tail[at])
        if AHEAD in own.columns and own.columns[AHEAD].all():  # there is no recorded value to imitate
            own = Rows(own.size)
        return record(factor, values, Rows(own.size, own.columns), dataset_index, evaluate, rng)

    return choose, drawn


class SeriesSimulator(Simulator):
    """Draws any latents that are no coordinates, and then each row given the rows before it."""

    def __init__(self, likelihood: LogLikelihood, rows: Rows) -> None:
        assert likelihood.model.series is not None
        if any(compete(*pair) for pair in combinations(likelihood.observations, 2)):
            raise FitError(
                "Competing risks cannot be simulated along ordered rows. Remove the order line and its lags."
            )
        self._given = likelihood, rows
        observations, rows = with_stand_ins(likelihood.observations, likelihood.model.series, rows)
        self.base, self.origin = rows, np.arange(rows.size)
        self._chosen = (rows.frequencies > 0) | (rows.columns.get(AHEAD, np.zeros(rows.size)) > 0)
        self._stepper = Stepper(observations, likelihood.model.series, rows, self._chosen)
        self._outside = outside_measurements(observations)
        self.likelihood = likelihood.on(rows)
        if self._outside or observations != likelihood.observations:
            transformed = replace(likelihood.transformed, observations=observations, simulated_outside=self._outside)
            self.likelihood = self.likelihood.with_model(transformed)

    def __reduce__(self) -> tuple[type[SeriesSimulator], tuple[LogLikelihood, Rows]]:
        return SeriesSimulator, self._given

    @property
    def observed(self) -> Rows:
        return self.base

    @property
    def chunk(self) -> int:
        return chunk_size(max(self.base.size, self.likelihood.transform.size**2), _STREAM_BUDGET)

    def draw(
        self, theta: Array, rng: np.random.Generator, dataset_index: Index | None = None
    ) -> tuple[Rows, dict[str, Array]]:
        dataset_index = datasets_of(theta, dataset_index)
        base, tail = self.base, self._stepper.tail
        theta, layout = self._given[0].with_drawn_latents(theta, base, rng)
        if self._stepper.as_one_recursion is None:
            choose, drawn = drawing(self._stepper, base, dataset_index, rng)
            changed = self._stepper.run(theta, layout, len(theta), choose, dataset_index)
        else:
            changed, drawn = self._stepper.draw_at_once(theta, layout, rng, dataset_index)
        given = base.for_problems(dataset_index)
        columns = dict(given.columns)
        columns[SEEN] = np.maximum(columns[SEEN], self._chosen)

        def filled(known: Array | float, on_tail: Array) -> Array:
            values = np.array(np.broadcast_to(known, (len(theta), base.size)))
            values[:, tail] = on_tail
            return values

        for name, values in changed.items():
            columns[name] = filled(columns.get(name, np.nan), values)
        columns |= draw_outside(self._outside, evaluator(theta, layout, NO_ROWS), base.size, rng)
        by_label = {label: filled(np.nan, values) for label, values in drawn.items()}
        return Rows(base.size, columns, given.weights), by_label
