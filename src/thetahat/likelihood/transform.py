"""The coordinates in which the solver works, and the user's parameters as functions of them.

    parameters = A · f(coordinates)

f takes exp of the strictly positive parameters, and -exp of the strictly negative ones, and makes correlation matrices,
transition matrices and ARMA coefficients from their `JointCoordinates`. A is the identity but for
orderings (m2 = m1 + gap, gap >= 0) and centred polynomials, and is triangular in some order with a unit diagonal. What
remains for the solver is a box. In a vector of probabilities one coordinate is held at 1, and A takes the others away.

`constrain`, `unconstrain` and `jvp` each have one step for f and one for A.
The sampler's further stage is in unconstrained.py.
"""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import GATHER, PARAMETER, ZERO, Expr, gather, parameter, substitute, walk
from thetahat.engine.levels import MANY_LEVELS
from thetahat.engine.rows import Rows
from thetahat.language.factor import Constraint
from thetahat.language.linear.predictor import LinearPredictor
from thetahat.language.parameter import Parameter
from thetahat.likelihood.centring import centre
from thetahat.likelihood.correlations import CorrelationCoordinates
from thetahat.likelihood.formula_centring import centre_formula
from thetahat.likelihood.joint_coordinates import JointCoordinates
from thetahat.likelihood.mixing import CANCELLED, MixingMatrix
from thetahat.likelihood.polynomials import polynomial_coordinates
from thetahat.likelihood.transitions import TransitionCoordinates
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import require_dense
from thetahat.numerics.curvature import is_change

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: The longest step in a logarithm. A longer one could jump onto a plateau, such as df = 1e30.
LOG_STEP = 3.0


class Coordinates(ABC):
    """The user's parameters as functions of the coordinates in which a solver or a sampler moves."""

    size: int
    #: Name -> the position of its first element among the inputs of a rewritten graph.
    layout: dict[str, int]
    #: The box of the coordinates, and the longest sensible step in each.
    low: Array
    high: Array
    max_step: Array

    @abstractmethod
    def rewrite(self, expr: Expr) -> Expr:
        """An expression in the user's parameters, rewritten in the coordinates."""

    @abstractmethod
    def constrain(self, theta: Array) -> Array:
        """The user's parameters, for coordinates along the last axis."""

    @abstractmethod
    def unconstrain(self, values: Array) -> Array:
        """The inverse of `constrain`."""


class Transform(Coordinates):
    """One coordinate per element of each parameter, under the same name. It never changes once it is built."""

    def __init__(
        self,
        parameters: Iterable[Parameter],
        conditions: Sequence[Constraint],
        roots: Sequence[Expr],
        rows: Rows,
        predictors: Collection[LinearPredictor] = (),
    ) -> None:
        listed = list(parameters)
        self.parameters = {unknown.name: unknown for unknown in listed}
        self.labels = [label for unknown in listed for label in unknown.labels]
        self.size = len(self.labels)
        starts = np.cumsum([0, *(unknown.size for unknown in listed)]).tolist()
        self.layout = dict(zip(self.parameters, starts, strict=False))
        self._spans = {name: slice(*starts[i : i + 2]) for i, name in enumerate(self.parameters)}

        self.correlations = {unknown.name: CorrelationCoordinates(unknown) for unknown in listed if unknown.blocks}
        transitions = [TransitionCoordinates(unknown) for unknown in listed if unknown.n_states]
        blocks = [*self.correlations.values(), *transitions, *polynomial_coordinates(self.parameters)]
        #: Name -> the coordinates that it shares with others; and those of each block -> their positions.
        self.joint: dict[str, JointCoordinates] = {name: block for block in blocks for name in block.names}
        self._blocks = {block: self.positions(block.names) for block in blocks}
        implied = {slack for block in blocks for slack in block.implied_slacks()}
        conditions = [each for each in conditions if each.slack not in implied]

        #: Name -> the ordering whose gap its coordinate is. The other conditions are left to the likelihood.
        self.gaps, below = _orderings(conditions, self.parameters, self.joint)
        self.conditions = [each for each in conditions if not any(each is gap for gap in self.gaps.values())]
        self._logged = {unknown.name for unknown in listed if unknown.positive or unknown.negative} - self.gaps.keys()
        self.logged = self._mask(self._logged)
        #: -1 where the coordinate is log(-parameter), and 1 elsewhere.
        self.signs: Array = np.where(self._mask(unknown.name for unknown in listed if unknown.negative), -1.0, 1.0)
        #: The position of each probability vector's remainder -> those of its other elements.
        self.remainders: dict[int, Index] = {}
        vectors = {unknown.name: unknown.remainder for unknown in listed if unknown.remainder is not None}
        for name, remainder in vectors.items():
            self.remainders[self.layout[name] + remainder] = np.delete(self.positions([name]), remainder)

        bounds = np.concatenate([np.empty((2, 0)), *([unknown.low, unknown.high] for unknown in listed)], axis=1)
        #: The user's parameter when its coordinate is at `low`, and at `high`.
        self._bounds = np.where(self.signs < 0, bounds[::-1], bounds)
        box = np.where(self.logged, np.abs(self._bounds), bounds)
        box[:, list(self.remainders)] = 1.0
        box[0, self.positions(self.gaps)] = 0.0
        with np.errstate(divide="ignore"):
            box[:, self.logged] = np.log(box[:, self.logged])
        self.low, self.high = box
        self.max_step = np.where(self.logged, LOG_STEP, np.inf)

        self._stable_forms: dict[Expr, Expr] = {}
        for block, at in self._blocks.items():
            box[:, at] = block.box()
            self.max_step[at] = block.max_step
            self.conditions += block.conditions()
            self._stable_forms |= block.stable_forms

        ordered = {name: dict.fromkeys(_chain(name, below), 1.0) for name in below}
        eligible = self.parameters.keys() - self._logged - vectors.keys() - set(chain(*ordered.values()))
        eligible -= self.joint.keys()
        unbounded = {name for name in eligible if np.isinf(bounds[:, self._spans[name]]).all()}
        centring = centre(roots, rows, eligible - {predictor.name for predictor in predictors}, unbounded)
        formulas = (
            centre_formula(each, self.parameters[each.name], rows) for each in predictors if each.name in eligible
        )
        self._formulas = {formula.parameter.name: formula for formula in formulas if formula is not None}
        self._sums = centring.sums | {formula.written: formula.terms for formula in self._formulas.values()}
        self._mixing = ordered | centring.mixing

    def _mask(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.size, dtype=bool)
        mask[self.positions(names)] = True
        return mask

    @property
    def simplexes(self) -> dict[int, Index]:
        """For chances that add up to 1: the position of the one that the others leave -> the positions of all."""
        found = {last: np.append(others, last) for last, others in self.remainders.items()}
        for name, matrix in self.parameters.items():
            positions = self.positions([name])
            found |= {int(positions[turns[-1]]): positions[row] for row, turns in matrix.transition_rows}
        return found

    def range_of(self, name: str) -> tuple[float, float]:
        """The least and the greatest value of any of a parameter's coordinates."""
        return self.low[self._spans[name]].min().item(), self.high[self._spans[name]].max().item()

    def unlogged_box(self) -> Array:
        """`low` and `high` as two rows, with the bounds of exp(coordinate) where that is a logarithm."""
        return np.where(self.logged, np.abs(self._bounds), [self.low, self.high])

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
        replacements = dict(self._stable_forms)
        for node in walk([expr], stop=self._sums):
            if node in self._sums:
                parts = (self.rewrite(rest) if leaf is None else leaf * rest for leaf, rest in self._sums[node])
                replacements[node] = sum(parts, ZERO)
            elif node.op is GATHER and node.name in self._formulas:
                replacements[node] = self._formulas[node.name].element(node.args[0])
            elif node.op in (PARAMETER, GATHER) and node.name in self.parameters:
                mix = self._mixing.get(node.name, {node.name: 1.0})
                replacements[node] = sum((weight * self._element(name, node) for name, weight in mix.items()), ZERO)
        return substitute([expr], replacements)[0]

    def _element(self, name: str, beside: Expr) -> Expr:
        """f, for one name at the same level as another leaf."""
        if name in self.joint:
            return self.joint[name].element(beside)
        unknown = self.parameters[name]
        leaf = parameter(name) if unknown.levels is None else gather(name, beside.args[0])
        if unknown.remainder is not None and (leaf.by_row or leaf is gather(name, unknown.remainder)):
            others = (gather(name, j) for j in range(unknown.size) if j != unknown.remainder)
            return ops.where(ops.equal(leaf.args[0], unknown.remainder), 1 - sum(others, ZERO), leaf)
        if name not in self._logged:
            return leaf
        return -ops.exp(leaf) if unknown.negative else ops.exp(leaf)

    @property
    def _formula_positions(self) -> Index:
        """The coefficients of formulas that take part in a centring."""
        positions = [self.layout[name] + at for name, formula in self._formulas.items() for at in formula.positions]
        return np.array(positions, dtype=np.intp)

    @cached_property
    def _matrix(self) -> MixingMatrix:
        """A, on the positions that it mixes."""
        mixed = np.unique(self.positions({name for mix in self._mixing.values() for name in mix}))
        entries = []
        for name, formula in self._formulas.items():
            listed = [(at, other, weight) for at, mix in formula.mixing.items() for other, weight in mix.items()]
            own, others, weights = (np.array(part) for part in zip(*listed, strict=True))
            entries.append((self.layout[name] + own, self.layout[name] + others, weights))
        for name, mix in self._mixing.items():
            for other, weight in mix.items():
                own, others = np.broadcast_arrays(self.positions([name]), self.positions([other]))
                entries.append((own, others, np.full(len(own), weight)))
        depth = max([len(self._mixing), *(formula.depth for formula in self._formulas.values())])
        return MixingMatrix(np.union1d(mixed, self._formula_positions), entries, depth)

    def constrain(self, theta: Array) -> Array:
        """The user's parameters, for coordinates of shape (..., size). One on its bound is exactly the bound."""
        mixed = self._matrix.positions
        with np.errstate(all="ignore"):
            values = np.where(self.logged, self.signs * np.exp(theta), theta)
            values = np.where(self.logged & (theta == self.low), self._bounds[0], values)
            values = np.where(self.logged & (theta == self.high), self._bounds[1], values)
            for block, span in self._blocks.items():
                values[..., span] = block.constrain(theta[..., span])
            values[..., mixed] = self._matrix.times(values[..., mixed])
            for at, others in self.remainders.items():
                values[..., at] = 1 - values[..., others].sum(axis=-1)
        return values

    def unconstrain(self, values: Array) -> Array:
        mixed = self._matrix.positions
        theta = np.array(values, dtype=float)
        with np.errstate(all="ignore"):
            theta[..., mixed] = self._matrix.solve(theta[..., mixed])
            theta[..., list(self.remainders)] = 1.0
            for block, span in self._blocks.items():
                theta[..., span] = block.unconstrain(values[..., span])
            return np.where(self.logged, np.log(self.signs * theta), theta)

    def jvp(self, theta: Array, directions: Array) -> Array:
        """Jacobian × directions: how the user's parameters move. Shapes (..., size) and (..., size, k)."""
        mixed = self._matrix.positions
        with np.errstate(all="ignore"):
            moved = (self.signs * np.exp(np.where(self.logged, theta, 0.0)))[..., None] * directions
            for block, span in self._blocks.items():
                moved[..., span, :] = block.jacobian(theta[..., span]) @ moved[..., span, :]
            moved[..., mixed, :] = self._matrix.times_columns(moved[..., mixed, :])
            for at, others in self.remainders.items():
                moved[..., at, :] -= moved[..., others, :].sum(axis=-2)
        return moved

    def sparse_jacobian(self, theta: Array) -> csr_array:
        """d(parameters)/d(coordinates) at one point."""
        from scipy import sparse

        others = [*self._blocks.values(), *self.remainders.values()]
        joint = np.unique(np.concatenate([np.empty(0, dtype=np.intp), *others]))
        with np.errstate(all="ignore"):
            stretch = self.signs * np.exp(np.where(self.logged, theta, 0.0))
        stretch[joint] = 0.0
        columns = np.zeros((self.size, len(joint)))
        columns[joint, np.arange(len(joint))] = 1.0
        of_joint = sparse.csr_array(self.jvp(theta, columns)) @ sparse.csr_array(columns.T)
        return sparse.csr_array(self._matrix.whole(self.size) @ sparse.diags_array(stretch) + of_joint)

    def conditional_errors(self, theta: Array, scale: Array) -> Array:
        """The standard errors of the user's parameters, if the coordinates had independent ones of `scale`."""
        if self.size < MANY_LEVELS:
            return np.asarray(np.linalg.norm(self.jvp(theta, np.diag(scale)), axis=1))
        return np.asarray(np.sqrt(self.sparse_jacobian(theta).power(2) @ scale**2))

    def inverse_jacobian(self, theta: Array) -> Array:
        """d(coordinates)/d(parameters) at one point, with zeros in the rows and columns of those that are not free.

        `inverse @ directions` undoes `jvp`, and `gradients @ inverse` gives gradients in the user's parameters.
        """
        require_dense(self.size, self.size)
        free = np.ix_(self.low < self.high, self.low < self.high)
        inverse = np.zeros((self.size, self.size))
        linear = self.jvp(np.zeros(self.size), np.eye(self.size))
        joint = self.positions(self.joint)
        linear[joint] = np.eye(self.size)[joint]
        inverse[free] = np.linalg.inv(linear[free])
        for block, span in self._blocks.items():
            moving = self.low[span] < self.high[span]
            slopes = np.nan_to_num(block.jacobian(theta[span]))[np.ix_(moving, moving)]
            inverse[np.ix_(span[moving], span[moving])] = np.linalg.pinv(slopes, rcond=CANCELLED**2)
        with np.errstate(all="ignore"):  # a logarithm may be infinite
            return np.where(inverse == 0, 0.0, inverse / np.exp(np.where(self.logged, theta, 0.0))[:, None])

    def log_jacobian(self, theta: Array) -> Array:
        """The log of |d(parameters)/d(coordinates)| over those that are free, for coordinates along the last axis."""
        total = theta[..., self.logged & (self.low < self.high)].sum(axis=-1)
        for block, span in self._blocks.items():
            total = total + block.log_determinant(theta[..., span])
        return np.asarray(total)

    def changes_along(self, theta: Array, directions: Array, scale: Array) -> Mask:
        """Which of the user's parameters change along the columns of `directions`, each of length 1 in `scale`."""
        if not directions.size:
            return np.zeros(len(theta), dtype=bool)
        change = np.abs(self.jvp(theta, directions)).max(axis=1)
        return is_change(change, self.conditional_errors(theta, scale))

    def emptied(self, theta: Array) -> Mask:
        """The coordinates that make a chance 0, in probability vectors and transition matrices."""
        vectors = (name for name, unknown in self.parameters.items() if unknown.remainder is not None)
        matrices = (name for name, unknown in self.parameters.items() if unknown.n_states)
        return np.asarray((self._mask(vectors) & (theta == 0)) | (self._mask(matrices) & np.isin(theta, (0, 1))))

    def idle(self, theta: Array) -> Mask:
        """The coordinates that have no effect at one point, because others of their block are on sides of the box."""
        found = np.zeros(self.size, dtype=bool)
        for block, span in self._blocks.items():
            found[span] = block.idle(theta[span])
        return found

    def with_blocks_on_sides(self, parameters: Mask, theta: Array, marked: Mask) -> Mask:
        """`parameters`, but in each block whose marked coordinates are all on sides of the box, those that it holds."""
        found = parameters.copy()
        on_sides = (theta <= self.low) | (theta >= self.high) | self.idle(theta)
        for block, span in self._blocks.items():
            if on_sides[span][marked[span]].all():
                found[span] = block.on_sides(theta[span], marked[span])
        return found

    def edges(self, theta: Array, marked: Mask) -> list[str]:
        """The names of the places at which the marked coordinates are on sides of the box, where they have any."""
        names = (block.edge(theta[span], marked[span]) for block, span in self._blocks.items())
        return [name for name in names if name]

    def correlations_beside(self, coordinates: Mask) -> Mask:
        """The correlations of each covariance matrix in which a standard deviation or a correlation is marked."""
        found = np.zeros(self.size, dtype=bool)
        for name in self.correlations:
            for block in self.parameters[name].blocks:
                own = self.positions([name])[block.first :][: math.comb(block.size, 2)]
                sds = self.positions({block.sd_name} & self.parameters.keys())[block.first_sd :][: block.size]
                found[own] = coordinates[own].any() or coordinates[sds].any()
        return found

    def centred_at_bound(self, theta: Array) -> Mask:
        """Coefficients of a centred polynomial that are on a bound. They shift the lower ones by a mere constant."""
        centred = (other for name, mix in self._mixing.items() if name not in self.gaps for other in mix)
        mask = self._mask(centred)
        mask[self._formula_positions] = True
        return np.asarray(mask & ((theta <= self.low) | (theta >= self.high)))

    def varies_with(self, gradients: Array, parameters: Mask) -> Mask:
        """Which quantities, given their gradients in the coordinates, change with the marked centred parameters."""
        mixed = self._matrix.positions
        if not parameters.any():
            return np.zeros(len(gradients), dtype=bool)
        return self._matrix.varies_with(gradients[:, mixed], parameters[mixed])

    def depends_on(self, coordinates: Mask) -> Mask:
        """Which of the user's parameters depend on the marked coordinates."""
        mixed = self._matrix.positions
        result = coordinates.copy()
        result[mixed] = self._matrix.reads(coordinates[mixed])
        for block, span in self._blocks.items():
            result[span] = block.depends_on(coordinates[span])
        # A category with no counts leaves the others as regular as they were.
        for at, others in self.remainders.items():
            moving = others[self.low[others] < self.high[others]]
            result[at] = len(moving) > 0 and coordinates[moving].all()
        return result


def _orderings(
    conditions: Sequence[Constraint], parameters: dict[str, Parameter], joint: Collection[str]
) -> tuple[dict[str, Constraint], dict[str, str]]:
    """By the upper name: each ordering whose gap >= 0 implies that parameter's own bounds, and the name below it."""
    gaps: dict[str, Constraint] = {}
    below: dict[str, str] = {}
    for condition in conditions:
        if condition.slack.op is ops.subtract and all(arg.op is PARAMETER for arg in condition.slack.args):
            upper, lower = (parameters[arg.name] for arg in condition.slack.args)
            implied = np.isinf(upper.high[0]) and upper.low[0] <= lower.low[0] and lower.name not in joint
            if implied and upper.name not in below and upper.name not in _chain(lower.name, below):
                gaps[upper.name] = condition
                below[upper.name] = lower.name
    return gaps, below


def _chain(name: str, below: dict[str, str]) -> list[str]:
    """Those ordered below a name, lowest first so that their sums share terms, and the name itself."""
    return [*_chain(below[name], below), name] if name in below else [name]
