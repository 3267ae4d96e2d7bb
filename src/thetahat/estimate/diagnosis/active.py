"""Optima that sit on a constraint of the rows (p = 1, the end of a support) or at a kink."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import SUMS, factors, names_in
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, unknowns, walk
from thetahat.engine.kinks import kink_gap, switches
from thetahat.engine.rows import NO_ROWS
from thetahat.engine.scan import has_scans
from thetahat.estimate.status import Status
from thetahat.language.factor import arguments_of, hazards_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.terms import Term
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import require_dense
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: A slack of this many standard errors is none.
_TOUCHING = 1e-5
#: With no score to press a run against a condition, it stops farther away. This is in standard errors, and absolute.
_TOUCHING_WITHOUT_SCORE = 1e-3
#: A score above this many of its own standard deviations shows that something holds the coordinate back.
_HELD_BACK = 1e-4
#: A coordinate is part of a kink if it has this share of the kink's normal, measured in standard errors.
_LEAST_SHARE = 1e-3


@dataclass(frozen=True)
class ActiveConstraint:
    """A reason why the likelihood is not smooth at an optimum: a constraint that holds with equality, or a kink."""

    status: Status
    label: str
    #: The coordinates involved, and rows: the gradients of what is held at zero.
    coordinates: Mask
    normals: Array


def active_constraints(likelihood: LogLikelihood, result: OptimizeResult) -> list[ActiveConstraint]:
    """All such places, for the result of one run."""
    if not likelihood.factorises:
        return []
    found = []
    for label, outside in outside_regular_regions(likelihood, result.theta, first_dataset(1)).items():
        if outside[0]:
            found.append(_involving(likelihood, likelihood.transform.layout, Status.IRREGULAR_REGION, label))
    arguments = arguments_of(likelihood.observations)
    if names := step_positions(arguments) | step_positions(hazards_of(likelihood.observations)):
        found.append(_involving(likelihood, names, Status.ON_KINK))
    held_back = np.abs(result.score[0]) > _HELD_BACK * np.sqrt(np.abs(result.information_diagonal[0]))
    found += _touched_conditions(likelihood, result, held_back)
    if not any(term.kinks or (term.constraints and held_back.any()) for term in likelihood.terms):
        return found

    theta = result.theta[0]
    unit = conditional_errors(likelihood.compact_outer_product(result.theta)[0])
    # The score of a parameter that has one row to itself is 0, and so is no measure of its error.
    smooth_unit = np.fmin(unit, conditional_errors(result.compact_information[0]))
    in_arguments = set(walk(arguments))
    for term in likelihood.terms:
        for constraint in term.constraints:
            if constraint.edge:
                normals = _normals_where_zero(likelihood, constraint.slack, term, theta, unit)
            else:  # one that moves no coordinate inside the box only repeats a bound
                normals = _normals_where_zero(likelihood, constraint.slack, term, theta, smooth_unit)
                normals = normals[(normals[:, likelihood.interior(theta)] != 0).any(axis=1)]
            involved = (normals != 0).any(axis=0)
            if (involved & held_back).any():
                status = Status.ON_EDGE if constraint.edge else Status.ON_CONSTRAINT
                found.append(ActiveConstraint(status, constraint.label, involved, normals))
        for kink in term.kinks:
            # Between two rows' kinks |y - loc| is straight, so the median of an even number has no curvature either.
            residuals = [base for base, power in factors(kink_gap(kink)).items() if base.op in SUMS and power == 1]
            if kink.op is ops.absolute and residuals and kink not in in_arguments and not term.prior:
                found.append(_involving(likelihood, names_in(*residuals), Status.ON_KINK))
            elif len(normals := _normals_where_zero(likelihood, kink_gap(kink), term, theta, unit)):
                shares = np.abs(normals * unit) / np.linalg.norm(normals * unit, axis=1, keepdims=True)
                status = Status.ON_CORNER if kink in in_arguments else Status.ON_KINK
                found.append(ActiveConstraint(status, "", (shares > _LEAST_SHARE).any(axis=0), normals))
    return found


def _touched_conditions(likelihood: LogLikelihood, result: OptimizeResult, held_back: Mask) -> list[ActiveConstraint]:
    """The conditions that hold with equality where the score is 0, as it is on the edge of invertibility."""
    transform, theta = likelihood.transform, result.theta
    conditions = [condition for condition in transform.conditions if not condition.slack.by_row]
    if not conditions:
        return []
    slacks = [transform.rewrite(condition.slack) for condition in conditions]
    sizes = likelihood.evaluate(slacks, theta)[:, 0, 0]
    unit = conditional_errors(result.compact_information[0]) * likelihood.interior(theta[0])
    found = []
    for at in np.flatnonzero(sizes < _TOUCHING_WITHOUT_SCORE):
        normals = likelihood.jacobian(slacks[at], theta)[0]
        resolution = np.linalg.norm(normals * unit)
        is_pressed = sizes[at] < _TOUCHING * resolution and held_back[normals[0] != 0].any()
        if sizes[at] < _TOUCHING_WITHOUT_SCORE * resolution and not is_pressed:
            found.append(ActiveConstraint(Status.ON_CONSTRAINT, conditions[at].label, normals[0] != 0, normals))
    return found


def _involving(likelihood: LogLikelihood, names: Iterable[str], status: Status, label: str = "") -> ActiveConstraint:
    size = likelihood.transform.size
    involved = np.isin(np.arange(size), likelihood.transform.positions(names))
    return ActiveConstraint(status, label, involved, np.empty((0, size)))


def step_positions(arguments: list[Expr]) -> set[str]:
    """The parameters that only say where a step lies, and so have no gradient."""
    names = set(names_in(*switches(arguments)))
    if not names:
        return names
    leaves = [leaf for leaf in unknowns(arguments) if leaf.name in names]
    for argument in arguments:
        slopes = gradient(argument, leaves)
        names -= {leaf.name for leaf, slope in zip(leaves, slopes, strict=True) if slope is not ZERO}
    return names


def _normals_where_zero(likelihood: LogLikelihood, slack: Expr, term: Term, theta: Array, unit: Array) -> Array:
    """The gradients of a slack on the rows where it is zero. Only the nearest few rows are looked at."""
    sizes = np.abs(likelihood.evaluate([slack], theta[None], term.rows)[0, 0])
    sizes = np.where(term.rows.frequencies > 0, sizes, np.inf)
    nearest = np.argsort(sizes)[: 50 + 10 * len(theta)]
    resolution = _TOUCHING * unit + 8 * np.spacing(np.abs(theta))
    if likelihood.blocks is not None:
        slopes = likelihood.sparse_jacobian(slack, theta, term.rows.take(nearest))
        touching = slopes[np.flatnonzero(sizes[nearest] < np.sqrt(slopes.power(2) @ resolution**2))]
        require_dense(*touching.shape)
        return touching.toarray()
    if has_scans([slack]):
        gradients = likelihood.jacobian(slack, theta[None], term.rows)[0, nearest]
    else:
        gradients = likelihood.jacobian(slack, theta[None], term.rows.take(nearest))[0]
    return np.asarray(gradients[sizes[nearest] < np.linalg.norm(gradients * resolution, axis=1)])


def outside_regular_regions(likelihood: LogLikelihood, theta: Array, dataset_index: Index) -> dict[str, Mask]:
    """For each regular region (Smith 1985): a statement that it is left -> the problems that leave it on some row."""
    found: dict[str, Mask] = {}
    for factor in likelihood.observations:
        if factor.is_binned or not likelihood.factorises:
            continue
        for region in factor.distribution.regular_regions():
            rows = factor.own(likelihood.rows) if region.argument.by_row else NO_ROWS
            values = likelihood.evaluate([region.argument], theta, rows, dataset_index)[0]
            statement = f"{region.label} is {Fraction(region.regular_above).limit_denominator()} or less"
            found[statement] = (values <= region.regular_above).any(axis=1) | found.get(statement, False)
    return found
