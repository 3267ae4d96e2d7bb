"""Optima that sit on a limit of the rows (p = 1, the end of a support) or at a kink."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import SUMS, factors, names_in
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, unknowns, walk
from thetahat.engine.kinks import kink_gap, switches
from thetahat.engine.rows import NO_ROWS
from thetahat.estimate.status import Status
from thetahat.language.factor import arguments_of, end_shapes
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.terms import Term
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

#: A slack of this many standard errors is none.
_TOUCHING = 1e-5
_MOST_ROWS = 50


@dataclass(frozen=True)
class ActiveConstraint:
    """A reason why the likelihood is not smooth at an optimum: a constraint that holds with equality, or a kink."""

    status: Status
    label: str
    #: The coordinates involved, and rows: the gradients of what is held at zero.
    coordinates: Mask
    normals: Array


def active_constraints(likelihood: LogLikelihood, end: OptimizeResult) -> list[ActiveConstraint]:
    """All such places, for one climb's end."""
    if not likelihood.factorises:
        return []
    theta, terms, transform = end.theta[0], likelihood.terms, likelihood.transform

    def named(status: Status, label: str, names: Iterable[str]) -> ActiveConstraint:
        involved = np.isin(np.arange(len(theta)), transform.positions(names))
        return ActiveConstraint(status, label, involved, np.empty((0, len(theta))))

    shapes = outside_regular_regions(likelihood, end.theta, first_dataset(1))
    found = [named(Status.IRREGULAR_REGION, label, transform.layout) for label in shapes if shapes[label][0]]
    held = arguments_of(likelihood.observations)
    if stepping := names_in(*switches(held)):
        leaves = [leaf for leaf in unknowns(held) if leaf.name in stepping]
        smooth = {
            leaf.name
            for x in held
            for leaf, slope in zip(leaves, gradient(x, leaves), strict=True)
            if slope is not ZERO
        }
        found += [named(Status.ON_KINK, "", set(stepping) - smooth)] * bool(set(stepping) - smooth)
    pushed = end.score[0] ** 2 > 1e-8 * np.abs(np.diag(end.information[0]))  # a limit that holds nothing back is none
    if not any(term.kinks or (term.constraints and pushed.any()) for term in terms):
        return found

    unit, arguments = conditional_errors(likelihood.score_outer_product(end.theta)[0]), set(walk(held))
    for term in terms:
        for limit in term.constraints:
            normals = _touching(likelihood, limit.slack, term, theta, unit)
            if ((involved := (normals != 0).any(axis=0)) & pushed).any():
                found.append(
                    ActiveConstraint(
                        Status.ON_EDGE if limit.edge else Status.ON_CONSTRAINT, limit.label, involved, normals
                    )
                )
        for kink in term.kinks:
            # Between two rows' kinks |y - loc| is straight, so the median of an even number has no curvature either.
            vanishing = [base for base, power in factors(kink_gap(kink)).items() if base.op in SUMS and power == 1]
            if kink.op is ops.absolute and vanishing and kink not in arguments and not term.prior:
                found.append(named(Status.ON_KINK, "", names_in(*vanishing)))
            elif len(normals := _touching(likelihood, kink_gap(kink), term, theta, unit)):
                shares = np.abs(normals * unit) / np.linalg.norm(normals * unit, axis=1, keepdims=True)
                found.append(
                    ActiveConstraint(
                        Status.ON_CORNER if kink in arguments else Status.ON_KINK,
                        "",
                        (shares > 1e-3).any(axis=0),
                        normals,
                    )
                )
    return found


def _touching(likelihood: LogLikelihood, slack: Expr, term: Term, theta: Array, unit: Array) -> Array:
    """The gradients of a slack on the rows where it is zero."""
    sizes = np.abs(likelihood.evaluate([slack], theta[None], term.rows)[0, 0])
    sizes = np.where(term.rows.frequencies > 0, sizes, np.inf)
    nearest = np.argsort(sizes)[: _MOST_ROWS + 10 * len(theta)]
    gradients = likelihood.jacobian(slack, theta[None], term.rows.take(nearest))[0]
    resolution = _TOUCHING * unit + 8 * np.spacing(np.abs(theta))
    return np.asarray(gradients[sizes[nearest] < np.linalg.norm(gradients * resolution, axis=1)])


def outside_regular_regions(likelihood: LogLikelihood, theta: Array, dataset_index: Index) -> dict[str, Mask]:
    """The label of each shape that sets an upper end -> the problems in which it is -1/2 or less on some row.

    There the information about that end is infinite (Smith 1985).
    """
    observed = (o for o in likelihood.observations if o.kind in ("exact", "censored") and likelihood.factorises)
    return {
        label: (
            likelihood.evaluate([expr], theta, likelihood.rows if expr.by_row else NO_ROWS, dataset_index)[0] <= -0.5
        ).any(axis=1)
        for expr, _, label in end_shapes(observed)
    }
