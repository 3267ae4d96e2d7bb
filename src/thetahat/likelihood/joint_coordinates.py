"""Coordinates for some parameters that share a constraint, such as the entries of a correlation matrix."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ZERO, Expr, gather, parameter, unknowns
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS
from thetahat.families.vector import choose
from thetahat.language.factor import Constraint
from thetahat.language.parameter import Parameter
from thetahat.numerics.arrays import Array, Mask


class JointCoordinates(ABC):
    """One coordinate for each element of the parameters. Arrays have the elements in turn along their last axis."""

    #: The longest sensible step in a coordinate.
    max_step = math.inf

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._layout: dict[str, int] = {}
        #: Each element's leaf: a coordinate, or, in the model's own graphs, the user's parameter.
        self._leaves: list[Expr] = []
        for unknown in parameters:
            self._layout[unknown.name] = len(self._leaves)
            if unknown.levels is None:
                self._leaves.append(parameter(unknown.name))
            else:
                self._leaves += [gather(unknown.name, at) for at in range(unknown.size)]
        #: Each element in terms of the coordinates.
        self._values = [ZERO] * len(self._leaves)
        #: Parts of the model's graphs -> the same in the coordinates, in a form that is valid all over the box.
        self.stable_forms: dict[Expr, Expr] = {}
        #: Name -> its share of the log of the determinant of d(free elements)/d(coordinates).
        self.log_jacobians = dict.fromkeys(self._layout, ZERO)

    @property
    def names(self) -> list[str]:
        """The parameters' names."""
        return list(self._layout)

    @abstractmethod
    def box(self) -> Array:
        """The lower and the upper bounds of the coordinates, as two rows."""

    @abstractmethod
    def unconstrain(self, values: Array) -> Array:
        """The coordinates."""

    def starts(self, count: int, rng: np.random.Generator) -> Array:
        """That many points inside the box, with nothing special about them."""
        low, high = self.box()
        return np.asarray(low + (high - low) * rng.uniform(0.2, 0.8, (count, len(low))))

    def conditions(self) -> list[Constraint]:
        """The parameters' bounds that the box does not express."""
        return []

    def _bounds_as_conditions(self, vector: Parameter, chosen: Mask, least: float, most: float) -> list[Constraint]:
        """The bounds of the chosen elements, where they are narrower than `least` and `most`."""
        found = []
        for at in np.flatnonzero(chosen):
            low, high, label = vector.low[at], vector.high[at], vector.labels[at]
            if low > least:
                found.append(Constraint(self._leaves[at] - low, True, f"{label} = {low:g}"))
            if high < most:
                found.append(Constraint(high - self._leaves[at], True, f"{label} = {high:g}"))
        return found

    def implied_slacks(self) -> Collection[Expr]:
        """The slacks of the model's conditions that hold all over the box."""
        return ()

    def on_sides(self, coordinates: Array, marked: Mask) -> Mask:
        """Which elements have no standard error when the marked coordinates are on sides of the box."""
        return self.depends_on(marked)

    def idle(self, coordinates: Array) -> Mask:
        """The coordinates that do nothing that the others cannot, because some are on sides of the box."""
        low, high = self.box()
        inside = (low < coordinates) & (coordinates < high)
        found = np.zeros(len(coordinates), dtype=bool)
        if np.isfinite(coordinates).all() and (~inside & (low < high)).any():
            slopes = self.jacobian(coordinates)
            for at in np.flatnonzero(inside):
                kept = np.flatnonzero(inside[: at + 1] & ~found[: at + 1])
                found[at] = np.linalg.matrix_rank(slopes[:, kept]) < len(kept)
        return found

    def edge(self, coordinates: Array, marked: Mask) -> str:
        """What it is called when the marked coordinates are on sides of the box, if it has a name."""
        return ""

    def element(self, leaf: Expr) -> Expr:
        """The element that a leaf names, or that it chooses in each row."""
        if not leaf.args or leaf.args[0].op is CONSTANT:
            return self._values[self._leaves.index(leaf)]
        return choose(self._values, leaf.args[0])

    def _evaluate(self, exprs: Sequence[Expr], points: Array) -> Array:
        flat = np.ascontiguousarray(points.reshape(-1, len(self._leaves)), dtype=float)
        values = program(exprs, self._layout, "interpreter").values(flat, NO_ROWS)
        return np.asarray(values[..., 0].T.reshape(*points.shape[:-1], len(exprs)))

    def constrain(self, coordinates: Array) -> Array:
        """The elements."""
        return self._evaluate(self._values, coordinates)

    @cached_property
    def _slopes(self) -> list[Expr]:
        return [slope for value in self._values for slope in gradient(value, self._leaves)]

    def jacobian(self, coordinates: Array) -> Array:
        """d(elements)/d(coordinates), shape (..., size, size)."""
        return self._evaluate(self._slopes, coordinates).reshape(*coordinates.shape, len(self._leaves))

    def log_determinant(self, coordinates: Array) -> Array:
        """The values of all the `log_jacobians` together."""
        return self._evaluate([sum(self.log_jacobians.values(), ZERO)], coordinates)[..., 0]

    def depends_on(self, marked: Mask) -> Mask:
        """Which elements depend on the marked coordinates."""
        leaves = {self._leaves[at] for at in np.flatnonzero(marked)}
        return np.array([not leaves.isdisjoint(unknowns([value])) for value in self._values])
