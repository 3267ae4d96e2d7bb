"""Equalities among the parameters, such as "b = 0; c = d", and the best fit that obeys them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import CONSTANT, GATHER, PARAMETER, Expr
from thetahat.engine.levels import leaf_positions
from thetahat.engine.rows import NO_ROWS
from thetahat.errors import FitError, ModelError
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import is_unimodal, search
from thetahat.inference.nonsmooth import corners, rounded
from thetahat.inference.profiles import rough_scales
from thetahat.language.syntax import parse
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import require_dense
from thetahat.optimize.approximate import approximate_maxima, is_spike
from thetahat.optimize.constrained import PRECISE_PENALTIES, QUICK_PENALTIES, augmented_lagrangian
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

_TOKENS = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[<>=!]?=|[()\[\],]|\band\b""")
#: How far out a logarithm stands for its limit.
_FAR = 16.0
#: A switch within this many standard errors of zero is on its kink.
_ON_KINK = 1e-2
#: The widths over which a kink is rounded off, in turn, in standard errors of its switch.
_ROUNDINGS = (0.1, 3e-3, 1e-4)


@dataclass(frozen=True)
class Hypothesis:
    """Coordinates held at values, and expressions in the coordinates held at 0, with their rough standard errors."""

    text: str
    likelihood: LogLikelihood
    held: Mask
    values: Array
    constraints: Sequence[Expr]
    scales: Array
    #: The switches at which the constraints have kinks, in the parameters as written, with their standard errors.
    corners: Mapping[Expr, float]
    #: The constraints with those kinks rounded off, ever more tightly.
    smoothed: Sequence[Sequence[Expr]]

    def gradients(self, theta: Array) -> Array:
        """One row for each constraint."""
        slopes = [self.likelihood.jacobian(constraint, theta[None])[0, 0] for constraint in self.constraints]
        held = np.flatnonzero(self.held)
        require_dense(len(held), len(theta))
        return np.array([*(held[:, None] == np.arange(len(theta))), *slopes], dtype=float)

    def maximise(
        self, objective: Objective, start: Array, dataset_index: Index, rough: bool | None = None
    ) -> OptimizeResult:
        """Maximise under the constraints: to full precision, or as `approximate_maxima` does if `rough` is given.

        Newton's method cannot slide along a kink, so a run that results on one is repeated with the kinks rounded off.
        """

        def maximiser(lagrangian: Objective, theta: Array, index: Index, held: Mask) -> OptimizeResult:
            if rough is None:
                return maximise(lagrangian, theta, index, held=held, tolerance=1e-11)
            return approximate_maxima(lagrangian, theta, index, held, rough)

        solve = partial(
            augmented_lagrangian,
            objective,
            layout=self.likelihood.transform.layout,
            scales=self.scales,
            held=self.held,
            maximiser=maximiser,
            schedule=PRECISE_PENALTIES if rough is None else QUICK_PENALTIES,
        )
        start = np.where(self.held, self.values, start)
        reached = solve(start, dataset_index, constraints=self.constraints)
        if not self.corners:
            return reached
        switches = [self.likelihood.transform.rewrite(switch) for switch in self.corners]
        distances = np.abs(self.likelihood.evaluate(switches, reached.theta)[..., 0]).T / list(self.corners.values())
        at = np.flatnonzero((distances < _ON_KINK).any(axis=1) | ~reached.converged)
        if len(at):
            theta = start[at]
            for constraints in self.smoothed:
                again = solve(theta, dataset_index[at], constraints=constraints)
                theta = again.theta
            allowance = np.where(reached.converged[at], 0.0, 1e-3)  # for replacing a run that did not converge
            better = again.converged & (again.value > reached.value[at] - allowance)
            reached[at[better]] = again[better]
        return reached


def read_hypothesis(optimum: Optimum, null: object) -> Hypothesis:
    """The constraints of a text, or of a list of texts."""
    parts = [null] if isinstance(null, str) else null
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise ModelError(f'A test takes constraints such as "b = 0", or a nested fit, not a {type(null).__name__}.')
    text = "; ".join(parts)
    return hypothesis_of(optimum, text, _equalities(optimum.likelihood, _as_comparisons(text)))


def hypothesis_of(optimum: Optimum, text: str, equalities: Iterable[tuple[Expr, Expr]]) -> Hypothesis:
    """The constraints that each pair of graphs, in the user's parameters, is equal."""
    likelihood = optimum.likelihood
    transform = likelihood.transform
    values = np.full(transform.size, np.nan)
    constraints, written = [], []
    for pair in equalities:
        left, right = sorted(map(transform.rewrite, pair), key=lambda side: side.op is CONSTANT)
        if not (left - right).has_parameters:
            raise ModelError(f"{text} has a part that constrains no free parameter.")
        if (left - right).by_row or not set(names_in(left, right)) <= transform.layout.keys():
            raise ModelError(f"{text} involves a column or a latent. A constraint is about the parameters alone.")
        if left.op is ops.exp and (right.op is ops.exp or right.op is CONSTANT):
            left = left.args[0]
            right = right.args[0] if right.args else ops.log(right)
        if left.op in (PARAMETER, GATHER) and right.op is CONSTANT:
            at = int(leaf_positions(left, transform.layout, NO_ROWS))
            value = _finite_value(optimum, at, right.number, text)
            if not np.isnan(values[at]) and values[at] != value:
                raise ModelError(f"{text} gives {transform.labels[at]} two values.")
            values[at] = value
        else:
            constraints.append(left - right)
            written.append(pair[0] - pair[1])
    if not constraints and np.isnan(values).all():
        raise ModelError('There is no constraint to test. Write one such as "b = 0".')
    scales = rough_scales(optimum, constraints) if constraints else np.empty(0)
    held = ~np.isnan(values)
    if not constraints and not (held & optimum.free).any():
        raise ModelError(f"{text} constrains no free parameter.")
    kinks = corners(optimum, written)
    smoothed = [list(constraints) for _ in _ROUNDINGS] if kinks else []
    for at, each in enumerate(written):
        if corners(optimum, [each]):
            for stage, share in zip(smoothed, _ROUNDINGS, strict=True):
                stage[at] = transform.rewrite(rounded(each, kinks, share))
    return Hypothesis(text, likelihood, held, values, constraints, scales, kinks, smoothed)


def _as_comparisons(text: str) -> str:
    """Outside brackets, = compares, and a comma or "and" results a constraint."""
    depth = 0

    def replaced(match: re.Match[str]) -> str:
        nonlocal depth
        depth += (match[0] in "([") - (match[0] in ")]")
        return match[0] if depth else {"=": "==", ",": ";", "and": ";"}.get(match[0], match[0])

    return _TOKENS.sub(replaced, text)


def _equalities(likelihood: LogLikelihood, text: str) -> Iterator[tuple[Expr, Expr]]:
    for statement in parse(text):
        if statement.kind != "compare" or set(statement.operators) != {"=="}:
            message = 'A constraint is an equality, such as "b = 0". For one side, use interval(..., side="lower").'
            raise ModelError(message, text, statement.position)
        rows = likelihood.rows if likelihood.has_all_rows else None
        yield from pairwise(side for node in statement.children for side in likelihood.model.expand(node, text, rows))


def _finite_value(optimum: Optimum, at: int, value: float, text: str) -> float:
    """A coordinate's value, or a finite one that stands for its limit."""
    low, high, now = optimum.likelihood.low[at], optimum.likelihood.high[at], optimum.theta[at]
    slack = 1e-12 * abs(value) if math.isfinite(value) else 0.0
    if not low - slack <= value <= high + slack:
        raise ModelError(f"{text} puts {optimum.likelihood.transform.labels[at]} outside its range.")
    if math.isfinite(value):
        return float(np.clip(value, low, high))
    if optimum.diverging.get(at) == value:
        return float(now)
    if optimum.likelihood.transform.logged[at]:
        return float(now + math.copysign(_FAR, value))
    return math.copysign(1e7 * max(abs(now), optimum.unit[at]), value)


def best_under(optimum: Optimum, hypothesis: Hypothesis, seed: int) -> OptimizeResult:
    """The best constrained maximum. Its value is -inf if the data are impossible under the constraints."""
    likelihood = optimum.likelihood
    starts = np.concatenate([optimum.theta[None], optimum.rivals.reshape(-1, len(optimum.theta))[:4]])
    results = hypothesis.maximise(likelihood, starts, first_dataset(len(starts)))
    if not (results.converged[0] and is_unimodal(likelihood)):
        transform = likelihood.transform
        box = (np.where(hypothesis.held, hypothesis.values, end) for end in (transform.low, transform.high))
        narrowed = likelihood.within(*box)
        natural = transform.constrain(np.where(hypothesis.held, hypothesis.values, optimum.theta))
        given = {transform.labels[at]: natural[at] for at in np.flatnonzero(hypothesis.held)}
        more = search(narrowed, np.random.default_rng(seed), given).theta
        if len(more):
            results = OptimizeResult.join([results, hypothesis.maximise(likelihood, more, first_dataset(len(more)))])
    if hypothesis.constraints and not np.isfinite(results.value).any():
        raise FitError(f"No parameter values were found that satisfy {hypothesis.text} and make the data possible.")
    regular = ~is_spike(results, likelihood.transform.logged & ~hypothesis.held)
    return results[[int(np.where(regular | ~regular.any(), results.value, -np.inf).argmax())]]
