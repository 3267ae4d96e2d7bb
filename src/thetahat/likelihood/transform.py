"""The coordinates in which the solver works, and the user's parameters as functions of them.

    parameters = A · f(coordinates)

f takes exp of the positive parameters. A is the identity but for orderings (m2 = m1 + gap, gap >= 0) and centred
polynomials, and is triangular in some order with a unit diagonal. What remains for the solver is a box. In a vector
of probabilities one coordinate is held at 1, and A takes the others away from it.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import GATHER, PARAMETER, ZERO, Expr, gather, parameter, substitute, walk
from thetahat.engine.rows import Rows
from thetahat.language.factor import Constraint
from thetahat.language.parameter import Parameter
from thetahat.likelihood.centring import centre
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import is_change

#: The longest step in a logarithm. A longer one could jump onto a plateau, such as df = 1e30.
_LOG_REACH = 3.0


class Transform:
    """One coordinate per element of each parameter, under the same name."""

    def __init__(
        self, parameters: Iterable[Parameter], conditions: Sequence[Constraint], roots: Sequence[Expr], rows: Rows
    ) -> None:
        self.parameters = {unknown.name: unknown for unknown in parameters}
        listed = list(self.parameters.values())
        self.labels = [label for unknown in listed for label in unknown.labels]
        self.size = len(self.labels)
        starts = np.cumsum([0, *(len(unknown.low) for unknown in listed)]).tolist()
        #: Name -> position of its first element.
        self.layout: dict[str, int] = dict(zip(self.parameters, starts, strict=False))
        self._bounds = np.concatenate([np.empty((2, 0)), *([unknown.low, unknown.high] for unknown in listed)], axis=1)
        self.low: Array = self._bounds[0].copy()
        self.high: Array = self._bounds[1].copy()
        #: The position of each probability vector's remainder -> those of its other elements.
        self.remainders: dict[int, Index] = {}
        for unknown in listed:
            if unknown.remainder is not None:
                at = self.layout[unknown.name] + unknown.remainder
                self.remainders[at] = np.delete(self.positions([unknown.name]), unknown.remainder)
                self.low[at] = self.high[at] = 1.0
        self._logged = {unknown.name for unknown in listed if unknown.positive}
        self._mixing: dict[str, dict[str, float]] = {}

        #: Name -> the ordering whose gap its coordinate is. The other conditions are left to the likelihood.
        self.gaps: dict[str, Constraint] = {}
        self.conditions = self._absorb(conditions)
        self.logged: Mask = np.zeros(self.size, dtype=bool)
        self.logged[self.positions(self._logged)] = True
        with np.errstate(divide="ignore"):
            self.low[self.logged], self.high[self.logged] = np.log([self.low[self.logged], self.high[self.logged]])
        self.max_step: Array = np.where(self.logged, _LOG_REACH, np.inf)

        plain = self.parameters.keys() - self._logged - {name for mix in self._mixing.values() for name in mix}
        plain -= {unknown.name for unknown in listed if unknown.remainder is not None}
        unbounded = {name for name in plain if np.isinf(self._bounds[:, self.positions([name])]).all()}
        centring = centre(roots, rows, plain, unbounded)
        self._sums = centring.sums
        self._mixing |= centring.mixing

    def _absorb(self, conditions: Sequence[Constraint]) -> list[Constraint]:
        """Turn orderings into gaps, where the gap's bound implies the upper parameter's own."""
        below: dict[str, str] = {}
        left = []
        for condition in conditions:
            if condition.slack.op is ops.subtract and all(arg.op is PARAMETER for arg in condition.slack.args):
                upper, lower = (self.parameters[arg.name] for arg in condition.slack.args)
                implied = np.isinf(upper.high[0]) and upper.low[0] <= lower.low[0]
                if implied and upper.name not in below and upper.name not in _chain(lower.name, below):
                    below[upper.name], self.gaps[upper.name] = lower.name, condition
                    self.low[self.layout[upper.name]] = 0.0
                    self._logged.discard(upper.name)
                    continue
            left.append(condition)
        self._mixing |= {name: dict.fromkeys(_chain(name, below), 1.0) for name in below}
        return left

    def within(self, low: Array, high: Array) -> Transform:
        """The same coordinates in another box."""
        other = copy.copy(self)
        other.low, other.high = low, high
        return other

    def laid_out(self, layout: dict[str, int], size: int) -> Transform:
        """The same coordinates at other places in a wider theta. It serves to evaluate, not to fit."""
        other = copy.copy(self)
        other.layout, other.size = layout, size
        return other

    def positions(self, names: Iterable[str]) -> Index:
        """The positions of all elements of the named parameters."""
        spans = (range(self.layout[name], self.layout[name] + len(self.parameters[name].low)) for name in names)
        return np.fromiter(chain.from_iterable(spans), np.intp)

    def leaf(self, position: int) -> Expr:
        """The leaf of one element: a coordinate, or, before `rewrite` is applied, the user's parameter."""
        name = next(name for name in reversed(self.layout) if self.layout[name] <= position)
        return parameter(name) if self.parameters[name].levels is None else gather(name, position - self.layout[name])

    def rewrite(self, expr: Expr) -> Expr:
        """An expression in the user's parameters, rewritten in the coordinates."""
        replacements: dict[Expr, Expr] = {}
        for node in walk([expr], stop=self._sums):
            if node in self._sums:
                parts = (self.rewrite(rest) if leaf is None else leaf * rest for leaf, rest in self._sums[node])
                replacements[node] = sum(parts, ZERO)
            elif node.op in (PARAMETER, GATHER) and node.name in self.parameters:
                mix = self._mixing.get(node.name, {node.name: 1.0})
                replacements[node] = sum((weight * self._element(name, node) for name, weight in mix.items()), ZERO)
        return substitute([expr], replacements)[0]

    def _element(self, name: str, beside: Expr) -> Expr:
        leaf = parameter(name) if self.parameters[name].levels is None else gather(name, beside.args[0])
        if (at := self.parameters[name].remainder) is not None and (leaf.by_row or leaf is gather(name, at)):
            others = (gather(name, j) for j in range(len(self.parameters[name].low)) if j != at)
            return ops.where(ops.equal(leaf.args[0], at), 1 - sum(others, ZERO), leaf)
        return ops.exp(leaf) if name in self._logged else leaf

    @cached_property
    def _matrix(self) -> tuple[Index, Array]:
        """The positions that A mixes, and A on them."""
        mixed = np.unique(self.positions({name for mix in self._mixing.values() for name in mix}))
        matrix = np.eye(len(mixed))
        for name, mix in self._mixing.items():
            for other, weight in mix.items():
                matrix[
                    np.searchsorted(mixed, self.positions([name])), np.searchsorted(mixed, self.positions([other]))
                ] = weight
        return mixed, matrix

    def constrain(self, theta: Array) -> Array:
        """The user's parameters, for coordinates of shape (..., size). One on its bound is exactly the bound."""
        mixed, matrix = self._matrix
        with np.errstate(all="ignore"):
            values = np.where(self.logged, np.exp(theta), theta)
            values = np.where(self.logged & (theta == self.low), self._bounds[0], values)
            values = np.where(self.logged & (theta == self.high), self._bounds[1], values)
            values[..., mixed] = values[..., mixed] @ matrix.T
            for at, others in self.remainders.items():
                values[..., at] = 1 - values[..., others].sum(axis=-1)
        return values

    def unconstrain(self, values: Array) -> Array:
        """The inverse of `constrain`."""
        mixed, matrix = self._matrix
        theta, shift = np.array(values, dtype=float), matrix - np.eye(len(mixed))
        with np.errstate(all="ignore"):
            for _ in self._mixing:  # substitution: each pass settles one more level of the triangle
                theta[..., mixed] = values[..., mixed] - theta[..., mixed] @ shift.T
            theta[..., list(self.remainders)] = 1.0
            return np.where(self.logged, np.log(theta), theta)

    def jvp(self, theta: Array, directions: Array) -> Array:
        """Jacobian × directions: how the user's parameters move. Shapes (..., size) and (..., size, k)."""
        mixed, matrix = self._matrix
        with np.errstate(all="ignore"):
            moved = np.exp(np.where(self.logged, theta, 0.0))[..., None] * directions
            moved[..., mixed, :] = matrix @ moved[..., mixed, :]
            for at, others in self.remainders.items():
                moved[..., at, :] -= moved[..., others, :].sum(axis=-2)
        return moved

    def changes_along(self, theta: Array, directions: Array, scale: Array) -> Mask:
        """Which of the user's parameters change along the columns of `directions`, each of length 1 in `scale`."""
        if not directions.size:
            return np.zeros(len(theta), dtype=bool)
        change = np.abs(self.jvp(theta, directions)).max(axis=1)
        return is_change(change, np.linalg.norm(self.jvp(theta, np.diag(scale)), axis=1))

    def emptied(self, theta: Array) -> Mask:
        """The elements of probability vectors that are 0."""
        shares = self.positions(name for name, unknown in self.parameters.items() if unknown.remainder is not None)
        return np.asarray(np.isin(np.arange(self.size), shares) & (theta == 0))

    def centred_at_bound(self, theta: Array) -> Mask:
        """Coefficients of a centred polynomial that are on a bound. They shift the lower ones by a mere constant."""
        centred = self.positions(
            {other for name, mix in self._mixing.items() if name not in self.gaps for other in mix}
        )
        return np.asarray(np.isin(np.arange(self.size), centred) & ((theta <= self.low) | (theta >= self.high)))

    def varies_with(self, gradients: Array, parameters: Mask) -> Mask:
        """Which quantities, given their gradients in the coordinates, change with the marked centred parameters."""
        mixed, matrix = self._matrix
        if not parameters.any():
            return np.zeros(len(gradients), dtype=bool)
        alone, slopes = np.linalg.inv(matrix)[:, parameters[mixed]], gradients[:, mixed]
        return np.asarray((np.abs(slopes @ alone) > 1e-9 * np.abs(slopes) @ np.abs(alone)).any(axis=1))

    def depends_on(self, coordinates: Mask) -> Mask:
        """Which of the user's parameters depend on the marked coordinates."""
        mixed, matrix = self._matrix
        result = coordinates.copy()
        result[mixed] = (matrix[:, coordinates[mixed]] != 0).any(axis=1)
        # A category with no counts leaves the others as regular as they were.
        for at, others in self.remainders.items():
            moving = others[self.low[others] < self.high[others]]
            result[at] = len(moving) > 0 and coordinates[moving].all()
        return result


def _chain(name: str, below: dict[str, str]) -> list[str]:
    """Those ordered below a name, lowest first so that their sums share terms, and the name itself."""
    return [*_chain(below[name], below), name] if name in below else [name]
