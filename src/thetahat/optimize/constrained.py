"""Equality constraints: the quadratic penalty and augmented Lagrangian methods (Nocedal and Wright, 17.1 and 17.3)."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from thetahat.engine.assembly import HessianAssembler, assembler
from thetahat.engine.graph import Expr, unknowns
from thetahat.engine.levels import leaf_positions
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import (
    BlockLayout,
    BorderedMatrix,
    Symmetric,
    dense,
    plus_outer,
    require_dense,
    times_each,
)
from thetahat.optimize.objective import CompactObjective, Objective, compact_derivatives
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: Maximises an objective from `start`, for a `dataset_index`, with some coordinates held.
Maximiser = Callable[[Objective, Array, Index, Mask], OptimizeResult]


@dataclass(frozen=True)
class PenaltySchedule:
    """The penalty parameter of each outer iteration, and the violation that is accepted, in units of the scales."""

    rhos: tuple[float, ...]
    tolerance: float


#: A weak first penalty lets the other coordinates follow. Where rho repeats, the multipliers alone make the progress.
PRECISE_PENALTIES = PenaltySchedule((1.0, 30.0, 1e3, 1e3, 3e4, 3e4, 1e6, 1e6, 1e8, 1e10), tolerance=1e-6)
#: For refits to simulated data, which start near their answers.
QUICK_PENALTIES = PenaltySchedule(PRECISE_PENALTIES.rhos[1:], tolerance=1e-3)


@dataclass(frozen=True)
class Targets:
    """Expressions in the coordinates, and which of them belongs to each problem.

    With `rows` there is one expression, and `which` names the data set, of one row, on which each problem has it.
    """

    exprs: Sequence[Expr]
    layout: Mapping[str, int]
    which: Index
    rows: Rows = NO_ROWS

    def _each(self, problems: Index) -> Iterator[tuple[Index, HessianAssembler, Index]]:
        """For each expression: its places among the problems, its assembler, and their data sets."""
        which = self.which[problems]
        if self.rows is not NO_ROWS:
            yield np.arange(len(which)), assembler(self.exprs[0], self.layout), which * (self.rows.n_datasets > 1)
            return
        for own in np.unique(which):
            at = np.flatnonzero(which == own)
            yield at, assembler(self.exprs[own], self.layout), np.zeros_like(at)

    def value_grad(self, theta: Array, problems: Index) -> tuple[Array, Array]:
        """Each problem's target and its gradient."""
        value, gradient = np.empty(len(theta)), np.empty(theta.shape)
        for at, assemble, index in self._each(problems):
            value[at], gradient[at] = assemble.first_order(theta[at], self.rows, index, theta.shape[1])
        return value, gradient

    def value_grad_hess(self, theta: Array, problems: Index) -> tuple[Array, Array, Array]:
        """The same, and minus its Hessian."""
        count, size = theta.shape
        require_dense(size, size)
        value, gradient, matrix = np.empty(count), np.empty((count, size)), np.empty((count, size, size))
        for at, assemble, index in self._each(problems):
            value[at], gradient[at], matrix[at] = assemble(theta[at], self.rows, index, size)
        return value, gradient, matrix

    def bordered(self, theta: Array, problems: Index, blocks: BlockLayout) -> tuple[Array, Array, BorderedMatrix]:
        """The same with a bordered matrix, in which the targets' coordinates have joined the border."""
        read = [leaf_positions(leaf, self.layout, self.rows).ravel() for leaf in unknowns(self.exprs)]
        blocks = blocks.without(np.concatenate([np.empty(0, dtype=np.intp), *read]))
        value, gradient = np.empty(len(theta)), np.empty(theta.shape)
        matrix = BorderedMatrix.zeros(blocks, (len(theta),))
        for at, assemble, index in self._each(problems):
            value[at], gradient[at], matrix[at] = assemble.bordered(theta[at], self.rows, index, blocks)
        return value, gradient, matrix


@dataclass
class QuadraticPenalty(CompactObjective):
    """The objective of the quadratic penalty method: base - ½·rho·(target - centre)².

    `base_index`, `rho` and `centre` have an entry for each problem. The `dataset_index` of the methods are positions in
    them, and `base_index` gives the data sets of `base`.
    """

    base: Objective
    base_index: Index
    targets: Targets
    rho: Array
    centre: Array

    def __post_init__(self) -> None:
        self.low, self.high, self.max_step = self.base.low, self.base.high, self.base.max_step

    def value(self, theta: Array, dataset_index: Index) -> Array:
        with np.errstate(all="ignore"):
            violation = self.targets.value_grad(theta, dataset_index)[0] - self.centre[dataset_index]
            penalty = self.rho[dataset_index] * violation**2 / 2
            return np.asarray(self.base.value(theta, self.base_index[dataset_index]) - penalty)

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        value, score, information = self.compact_derivatives(theta, dataset_index)
        return value, score, dense(information)

    def compact_derivatives(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Symmetric]:
        value, score, information = compact_derivatives(self.base, theta, self.base_index[dataset_index])
        minus_hessian: Symmetric
        if isinstance(information, BorderedMatrix):
            target, gradient, minus_hessian = self.targets.bordered(theta, dataset_index, information.layout)
        else:
            target, gradient, minus_hessian = self.targets.value_grad_hess(theta, dataset_index)
        with np.errstate(all="ignore"):
            rho = self.rho[dataset_index]
            violation = target - self.centre[dataset_index]
            multiplier = rho * violation
            penalty_hessian = plus_outer(times_each(minus_hessian, -multiplier), gradient, rho)
            return (
                value - multiplier * violation / 2,
                score - multiplier[:, None] * gradient,
                information + penalty_hessian,
            )

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> QuadraticPenalty | None:
        smoothed = self.base.smoothed(barrier_mu, theta, self.base_index[dataset_index])
        return None if smoothed is None else replace(self, base=smoothed)


def augmented_lagrangian(
    objective: Objective,
    start: Array,
    dataset_index: Index,
    *,
    constraints: Sequence[Expr],
    layout: Mapping[str, int],
    scales: Array,
    held: Mask,
    maximiser: Maximiser,
    schedule: PenaltySchedule = PRECISE_PENALTIES,
) -> OptimizeResult:
    """Maximise from each start, with every constraint at 0 and the `held` coordinates at their start values.

    `scales` are rough standard errors of the constraints. The value is -inf where they could not be met. The score and
    the information are those of the last augmented Lagrangian.
    """
    if not constraints:
        return maximiser(objective, start, dataset_index, held)
    count = len(start)
    evaluate = program(list(constraints), layout)
    targets = [Targets([constraint], layout, first_dataset(count)) for constraint in constraints]
    multipliers = np.zeros((len(constraints), count))
    theta = start
    for unit_rho in schedule.rhos:
        rhos = unit_rho / scales**2
        # f + λ·c - ½·rho·c² is a quadratic penalty centred on λ/rho, up to a constant.
        lagrangian, index = objective, dataset_index
        for target, rho, multiplier in zip(targets, rhos, multipliers, strict=True):
            lagrangian = QuadraticPenalty(lagrangian, index, target, np.full(count, rho), multiplier / rho)
            index = np.arange(count)
        reached = maximiser(lagrangian, theta, index, held)
        theta = reached.theta
        violations = evaluate.values(theta, NO_ROWS)[..., 0]
        multipliers = multipliers - rhos[:, None] * violations  # equation 17.39
        feasible = (np.abs(violations) < scales[:, None] * schedule.tolerance).all(axis=0)
        if (feasible | ~np.isfinite(reached.value)).all():
            break
    with np.errstate(invalid="ignore"):  # the Lagrangian corrects the value to first order for the violation left
        value = objective.value(theta, dataset_index) + (multipliers * violations).sum(axis=0)
    reached.value = np.where(feasible, value, -np.inf)
    reached.converged &= feasible
    return reached
