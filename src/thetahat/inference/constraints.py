"""Equalities among the parameters, such as "b = 0; c = d", and the best fit that obeys them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import CONSTANT, GATHER, PARAMETER, Expr, constant
from thetahat.errors import FitError, ModelError
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import is_unimodal, search
from thetahat.inference.nonsmooth import corners, rounded
from thetahat.inference.profiles import rough_scales
from thetahat.language.syntax import Node, parse
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.approximate import approximate_maxima, is_spike
from thetahat.optimize.constrained import QuadraticPenalty, Targets
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import Objective
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset

_TOKENS = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|[<>=!]?=|[()\[\],]|\band\b""")
#: How far out a logarithm stands for its limit.
_FAR = 16.0
_STIFFNESS = (1.0, 30.0, 1e3, 1e3, 3e4, 3e4, 1e6, 1e6, 1e8, 1e10)
#: The widths over which a kink is rounded off, in turn, in standard errors of its switch.
_ROUNDINGS = (0.1, 3e-3, 1e-4)


@dataclass(frozen=True)
class Hypothesis:
    """Coordinates held at values, and expressions in the coordinates held at 0, with their rough standard errors."""

    text: str
    likelihood: LogLikelihood
    held: Mask
    values: Array
    gaps: Sequence[Expr]
    scales: Array
    #: The switches at which the gaps have kinks, in the parameters as written, with their standard errors.
    corners: Mapping[Expr, float] = field(default_factory=dict)
    #: The gaps with those kinks rounded off, ever more tightly.
    stand_ins: Sequence[Sequence[Expr]] = ()

    def gradients(self, theta: Array) -> Array:
        """One row for each constraint."""
        slopes = [self.likelihood.jacobian(gap, theta[None])[0, 0] for gap in self.gaps]
        return np.array([*np.eye(len(theta))[self.held], *slopes])

    def climb(
        self, objective: Objective, start: Array, dataset_index: Index, rough: bool | None = None
    ) -> OptimizeResult:
        """Maximise under the constraints: to full precision, or as `approximate_maxima` does if `rough` is given.

        Newton's method cannot slide along a crease, so a climb that ends on one is tried again on the stand-ins.
        """
        reached = self._close(self.gaps, objective, start, dataset_index, rough)
        if not self.corners:
            return reached
        switches = [self.likelihood.transform.rewrite(switch) for switch in self.corners]
        distances = np.abs(self.likelihood.evaluate(switches, reached.theta)[..., 0]).T / list(self.corners.values())
        if len(at := np.flatnonzero((distances < 1e-2).any(axis=1) | ~reached.converged)):
            theta = start[at]
            for gaps in self.stand_ins:
                again = self._close(gaps, objective, theta, dataset_index[at], rough)
                theta = again.theta
            better = again.converged & (again.value > reached.value[at] - 1e-3 * ~reached.converged[at])
            reached[at[better]] = again[better]
        return reached

    def _close(
        self, gaps: Sequence[Expr], objective: Objective, start: Array, dataset_index: Index, rough: bool | None
    ) -> OptimizeResult:
        """The gaps are closed by ever stiffer springs, whose anchors move to make up for their stretch."""
        theta, each = np.where(self.held, self.values, start), np.arange(len(start))
        pulls, layout = np.zeros((len(gaps), len(start))), self.likelihood.transform.layout
        for strength in _STIFFNESS[0 if rough is None else 1 :]:
            tied, at = objective, dataset_index
            for gap, scale, pull in zip(gaps, self.scales, pulls, strict=True):
                stiffness = np.full(len(start), strength / scale**2)
                targets = Targets([gap], layout, first_dataset(len(start)))
                tied, at = QuadraticPenalty(tied, at, targets, stiffness, pull / stiffness), each
            if rough is None:
                reached = maximise(tied, theta, at, held=self.held, tolerance=1e-11)
            else:
                reached = approximate_maxima(tied, theta, at, self.held, rough)
            if not gaps:
                return reached
            theta = reached.theta
            misses = self.likelihood.evaluate(gaps, theta)[..., 0]
            pulls = pulls - strength / self.scales[:, None] ** 2 * misses
            closed = (np.abs(misses) < self.scales[:, None] * (1e-6 if rough is None else 1e-3)).all(axis=0)
            if (closed | ~np.isfinite(reached.value)).all():
                break
        with np.errstate(invalid="ignore"):
            reached.value = np.where(
                closed, objective.value(theta, dataset_index) + (pulls * misses).sum(axis=0), -np.inf
            )
        reached.converged &= closed
        return reached


def read_hypothesis(optimum: Optimum, null: object) -> Hypothesis:
    """The constraints of a text, or of a list of texts."""
    parts = [null] if isinstance(null, str) else null
    if not isinstance(parts, list | tuple) or not all(isinstance(part, str) for part in parts):
        raise ModelError(f'A test takes constraints such as "b = 0", or a nested fit, not a {type(null).__name__}.')
    likelihood, text = optimum.likelihood, "; ".join(parts)
    transform = likelihood.transform
    leaves = {transform.leaf(at): at for at in range(transform.size)}
    values, gaps, written = np.full(transform.size, np.nan), [], []
    for pair in _equalities(likelihood, _as_comparisons(text)):
        left, right = sorted(map(transform.rewrite, pair), key=lambda side: side.op is CONSTANT)
        if not (left - right).has_parameters:
            raise ModelError(f"{text} has a part that constrains no free parameter.")
        if (left - right).by_row or not set(names_in(left, right)) <= transform.layout.keys():
            raise ModelError(f"{text} involves a column or a latent. A constraint is about the parameters alone.")
        logged = left.op is ops.exp and (right.op is ops.exp or right.op is CONSTANT)
        left, right = (left.args[0], right.args[0] if right.args else ops.log(right)) if logged else (left, right)
        if left.op in (PARAMETER, GATHER) and right.op is CONSTANT:
            at, value = leaves[left], _placed(optimum, leaves[left], right.number, text)
            if not np.isnan(values[at]) and values[at] != value:
                raise ModelError(f"{text} gives {transform.labels[at]} two values.")
            values[at] = value
        else:
            gaps.append(left - right)
            written.append(pair[0] - pair[1])
    if not gaps and np.isnan(values).all():
        raise ModelError('There is no constraint to test. Write one such as "b = 0".')
    scales = rough_scales(optimum, gaps) if gaps else np.empty(0)
    if not (kinks := corners(optimum, written)):
        return Hypothesis(text, likelihood, ~np.isnan(values), values, gaps, scales)
    stand_ins = [
        [
            transform.rewrite(rounded(own, kinks, share)) if corners(optimum, [own]) else gap
            for own, gap in zip(written, gaps, strict=True)
        ]
        for share in _ROUNDINGS
    ]
    return Hypothesis(text, likelihood, ~np.isnan(values), values, gaps, scales, kinks, stand_ins)


def _as_comparisons(text: str) -> str:
    """Outside brackets, = compares, and a comma or "and" ends a constraint."""
    depth = 0

    def replaced(match: re.Match[str]) -> str:
        nonlocal depth
        depth += (match[0] in "([") - (match[0] in ")]")
        return match[0] if depth else {"=": "==", ",": ";", "and": ";"}.get(match[0], match[0])

    return _TOKENS.sub(replaced, text)


def _equalities(likelihood: LogLikelihood, text: str) -> Iterator[tuple[Expr, Expr]]:
    scope, indexed = likelihood.model.scope, likelihood.model.binding.indexed

    def sides(node: Node) -> list[Expr]:
        """An indexed name alone, or with its column, means every level."""
        if node.text in indexed and (node.kind == "name" or (node.kind == "index" and scope.read(node, text).by_row)):
            return [scope.element(node.text, constant(i)) for i in range(len(scope.levels_of(node.text)))]
        return [scope.read(node, text)]

    for statement in parse(text):
        if statement.kind != "compare" or set(statement.operators) != {"=="}:
            message = 'A constraint is an equality, such as "b = 0". For one side, use interval(..., side="lower").'
            raise ModelError(message, text, statement.position)
        yield from pairwise(side for node in statement.children for side in sides(node))


def _placed(optimum: Optimum, at: int, value: float, text: str) -> float:
    """A coordinate's value, or a finite one that stands for its limit."""
    low, high, now = optimum.likelihood.low[at], optimum.likelihood.high[at], optimum.theta[at]
    slack = 1e-12 * abs(value) if math.isfinite(value) else 0.0
    if not low - slack <= value <= high + slack or low == high:
        raise ModelError(f"{text} puts {optimum.likelihood.transform.labels[at]} outside its range.")
    if math.isfinite(value):
        return float(np.clip(value, low, high))
    if optimum.diverging.get(at) == value:
        return float(now)
    if optimum.likelihood.transform.logged[at]:
        return float(now + math.copysign(_FAR, value))
    return math.copysign(1e7 * max(abs(now), optimum.unit[at]), value)


def best_under(optimum: Optimum, constraints: Hypothesis, seed: int) -> OptimizeResult:
    """The best constrained maximum. Its value is -inf if the data are impossible under the constraints."""
    likelihood, objective = optimum.likelihood, optimum.likelihood
    starts = np.concatenate([optimum.theta[None], optimum.rivals.reshape(-1, len(optimum.theta))[:4]])
    ends = constraints.climb(objective, starts, first_dataset(len(starts)))
    if not (ends.converged[0] and is_unimodal(likelihood)):
        transform = likelihood.transform
        box = (np.where(constraints.held, constraints.values, end) for end in (transform.low, transform.high))
        narrowed = likelihood.within(*box)
        natural = transform.constrain(np.where(constraints.held, constraints.values, optimum.theta))
        given = {transform.labels[at]: natural[at] for at in np.flatnonzero(constraints.held)}
        if len(more := search(narrowed, np.random.default_rng(seed), given).theta):
            ends = OptimizeResult.join([ends, constraints.climb(objective, more, first_dataset(len(more)))])
    if constraints.gaps and not np.isfinite(ends.value).any():
        raise FitError(f"No parameter values were found that satisfy {constraints.text} and make the data possible.")
    regular = ~is_spike(ends, likelihood.transform.logged & ~constraints.held)
    return ends[[int(np.where(regular | ~regular.any(), ends.value, -np.inf).argmax())]]
