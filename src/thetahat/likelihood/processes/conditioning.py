"""The latents of any rows, given the fitted data or from their own laws."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.language.steps import uses_order
from thetahat.likelihood.processes.draws import by_level, fresh_nodes, log_weights, nodes_given_data
from thetahat.likelihood.processes.joining import joined
from thetahat.likelihood.processes.modes import saddle_of
from thetahat.likelihood.processes.predictive import SolvedSystem
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.likelihood.recording import has_response
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks, slices
from thetahat.optimize.trust_region import first_dataset

#: New points are kriged this many at a time, or as many as were fitted.
_NEW_POINTS = 300
#: The points of Gaussian processes that can be drawn together.
_MOST_DRAWN = 5_000


class Conditioning:
    """Joins rows to the `fitted` ones, whose system it is given. Draws are by latent, of shape (draws, levels)."""

    def __init__(self, system: LatentSystem, fitted: Rows) -> None:
        self._system = system
        self._fitted = fitted
        self._in_order = uses_order(system.density.model)
        self._parts: WeakKeyDictionary[Rows, list[tuple[LatentSystem, Index]]] = WeakKeyDictionary()

    def _with(self, rows: Rows) -> tuple[LatentSystem, Index]:
        """The system of the fitted rows and these, and where these are in it."""
        if rows is self._fitted:
            return self._system, np.arange(rows.size)
        both, places = joined(self._fitted.single(0), rows.single(0), self._in_order)
        system = LatentSystem(self._system.density, both)
        if system.flat.sum() > self._system.flat.sum():
            raise FitError(
                "A new series has a flat first value, so the model says nothing of it. Name a fitted series, or give "
                "the first value a law, as in lag(level, first=start)."
            )
        return system, places

    @np.errstate(all="ignore")
    def smoothed(self, theta: Array, rows: Rows) -> list[SolvedSystem]:
        """At one point: solved systems that hold, in turn, all the rows."""
        is_whole = rows is self._fitted or self._in_order
        at_once = rows.size if is_whole else max(_NEW_POINTS, self._system.n_points)
        if rows not in self._parts:
            spans = list(slices(rows.size, at_once))
            parts = [rows.take(np.arange(some.start, some.stop)) for some in spans] if len(spans) > 1 else [rows]
            self._parts[rows] = list(map(self._with, parts))
        found = []
        for system, places in self._parts[rows]:
            saddle = saddle_of(system, theta[None], first_dataset(1))
            found.append(
                SolvedSystem(system, theta, saddle.point, saddle.converged[0], saddle.factor.inverse(), places)
            )
        return found

    @np.errstate(all="ignore")
    def given_data(self, theta: Array, rows: Rows, rng: np.random.Generator, count: int) -> dict[str, Array]:
        """`count` draws for each row of `theta`: first one for each, then another, and so on."""
        system, places = self._with(rows)
        _check_drawable(system)
        x = np.empty((count, len(theta), system.size))
        for some in chunks(len(theta), system.room):
            saddle = saddle_of(system, theta[some], first_dataset(len(theta[some])))
            x[:, some] = list(nodes_given_data(system, theta[some], saddle, rng, count))
        return by_level(system, np.tile(theta, (count, 1)), x.reshape(-1, system.size), rows, places)

    @np.errstate(all="ignore")
    def weighed(self, theta: Array, rng: np.random.Generator, count: int) -> tuple[dict[str, Array], Array]:
        """For each row of `theta`: one of `count` draws, chosen by their weights, and the log of their mean weight."""
        system = self._system
        near = saddle_of(system, np.median(theta, axis=0)[None], first_dataset(1)).point
        x, log_means = np.empty((len(theta), system.size)), np.empty(len(theta))
        for some in chunks(len(theta), system.room):
            points = theta[some]
            saddle = saddle_of(system, points, first_dataset(len(points)), near)
            drawn = np.array(list(nodes_given_data(system, points, saddle, rng, count)))
            logs = log_weights(system, points, saddle.point, drawn)
            chosen = (np.nan_to_num(logs, neginf=-np.inf) + rng.gumbel(size=logs.shape)).argmax(axis=0)
            x[some] = drawn[chosen, np.arange(len(points))]
            log_means[some] = np.logaddexp.reduce(logs, axis=0) - np.log(count)
        return by_level(system, theta, x, self._fitted, np.arange(self._fitted.size)), log_means

    @np.errstate(all="ignore")
    def from_laws(self, theta: Array, rows: Rows, rng: np.random.Generator, hold_flat: bool) -> dict[str, Array]:
        """One draw for each row of `theta`. A flat first value is NaN, or else held where the data put it."""
        if self._system.flat.any() or rows is self._fitted:
            system, places = self._with(rows)
        else:
            system, places = LatentSystem(self._system.density, rows), np.arange(rows.size)
        _check_drawable(system)
        has_data = all(has_response(factor, self._fitted) for factor in system.density.integrand.observations)
        x = np.empty((len(theta), system.size))
        for some in chunks(len(theta), system.room):
            flat = np.full(system.size, 0.0 if hold_flat else np.nan)
            if hold_flat and has_data and system.flat.any():
                points, point_of_problem = np.unique(theta[some], axis=0, return_inverse=True)
                flat = saddle_of(system, points, first_dataset(len(points))).point[0, point_of_problem.ravel()]
            x[some] = fresh_nodes(system, theta[some], flat, rng)
        return by_level(system, theta, x, rows, places)


def _check_drawable(system: LatentSystem) -> None:
    if system.n_points > _MOST_DRAWN:
        raise FitError(f"gp would be drawn at {system.n_points:,} points at once, and the limit is {_MOST_DRAWN:,}.")
