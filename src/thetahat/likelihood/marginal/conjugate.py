"""Closed forms for a gamma, inverse gamma or beta latent that is conjugate to every statement that uses it.

With r the latent over its mean, a row's log-likelihood is its value at r = 1 plus A·log r - B·(r - 1) for a gamma, and
plus A·log r + B·log r' for a beta, where r' is the same ratio for 1 less the latent. A block's integral depends on its
rows through the sums of A and B alone.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import factors
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ONE, ZERO, Expr, constant, substitute, unknowns
from thetahat.engine.special.stable import log1pmx, log_gamma_ratio
from thetahat.families.member import Member
from thetahat.language.factor import Factor
from thetahat.likelihood.marginal.blocks import BlockBatch, block_scratch
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm
from thetahat.likelihood.marginal.method import Integrals
from thetahat.numerics.arrays import Array, Index

#: Family -> the argument to which its hazard is proportional.
_HAZARDS = {"exponential": 0, "gompertz": 1, "pareto": 0, "lomax": 0}
#: Family -> the argument that is a power of the gamma variable, that power, and (A, B) given y and the arguments.
_GAMMA: dict[str, tuple[int, float, Callable[..., tuple[Expr, Expr]]]] = {
    "poisson": (0, 1, lambda y, mean: (y, mean)),
    "gamma": (1, 1, lambda y, shape, rate: (shape, rate * y)),
    "normal": (1, -0.5, lambda y, mean, sd: (constant(0.5), ((y - mean) / sd) ** 2 / 2)),
}
#: Family -> (A, B) given y and the arguments, the last of which is the beta variable.
_BETA: dict[str, Callable[..., tuple[Expr, Expr]]] = {
    "bernoulli": lambda y, p: (y, 1 - y),
    "binomial": lambda y, n, p: (y, n - y),
    "geometric": lambda y, p: (ONE, y),
}
#: Each block keeps its two sums, its copies, and those times the slopes of its closed form by the two sums.
_A, _B, _COPIES, _BY_A, _BY_B = (block_scratch(5, which) for which in range(5))


def _power(expr: Expr, leaf: Expr) -> float | None:
    """k, if the expression is leaf^k times something free of the leaf."""
    total = 0.0
    for base, power in factors(expr).items():
        if base is leaf:
            total += power
        elif leaf in unknowns([base]):
            if base.op is not ops.sqrt or (inner := _power(base.args[0], leaf)) is None:
                return None
            total += power * inner / 2
    return total


def _sums(observation: Factor, effect: RandomEffectTerm) -> tuple[Expr, Expr] | None:
    """A and B, with the latent still in them, or None if the statement is not conjugate."""
    law, y = observation.distribution, observation.response
    if effect.leaf not in unknowns(observation.expressions):
        return ZERO, ZERO
    if not isinstance(law, Member):
        return None
    powers, sign = [_power(arg, effect.leaf) for arg in law.args], 1 if effect.law.name == "gamma" else -1

    def only(place: int, power: float) -> bool:
        return powers == [power * (k == place) for k in range(len(powers))]

    if effect.law.name == "beta":
        fits = law.name in _BETA and observation.kind == "exact" and law.args[-1] is effect.leaf
        return _BETA[law.name](y, *law.args) if fits else None
    if law.name in _HAZARDS and observation.kind in ("exact", "censored") and only(_HAZARDS[law.name], sign):
        return observation.seen, -law.logsf(y)
    if law.name in _GAMMA and observation.kind == "exact" and only(_GAMMA[law.name][0], sign * _GAMMA[law.name][1]):
        return _GAMMA[law.name][2](y, *law.args)
    return None


def conjugate(integrand: Integrand) -> Conjugate | None:
    """The closed form, if there is one."""
    effect = integrand.effects[0]
    if (
        len(integrand.effects) > 1
        or effect.law.name not in ("gamma", "inverse_gamma", "beta")
        or effect.value.op is ops.where
    ):
        return None
    found = [pair for observation in integrand.observations if (pair := _sums(observation, effect))]
    if not found or len(found) < len(integrand.observations):
        return None
    assert isinstance(effect.law, Member)
    a, b = effect.law.args
    if effect.law.name == "beta":
        closed = log_gamma_ratio(a, _A) + log_gamma_ratio(b, _B) - log_gamma_ratio(a + b, _A + _B)
    else:
        closed = log_gamma_ratio(a, _A) - a * log1pmx(_B / a, ops.log1p(_B / a)) - _A * ops.log1p(_B / a)
    first, second = (integrand.standard(sum(terms, ZERO)) for terms in zip(*found, strict=True))
    return Conjugate(substitute([integrand.formula, first, second], {effect.z: ZERO}), closed)


class Conjugate:
    """`by_row` is the log-likelihood at the latent's mean, A and B. `closed` is what integration adds to a block."""

    name, effort = "exact", 3

    def __init__(self, by_row: list[Expr], closed: Expr) -> None:
        self._by_row, self._closed = by_row, closed
        self._slopes, pairs = hessian(closed, [_A, _B])
        self._curvatures = [pairs.get(key, ZERO) for key in ((0, 0), (0, 1), (0, 1), (1, 1))]

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        rows, first_rows, start = batch.terms[0], batch.first_rows, theta.shape[1] + batch.n_levels
        inputs = np.hstack([theta, np.zeros((len(theta), batch.n_levels + 5 * batch.blocks))])
        values, inputs[:, start::5], inputs[:, start + 1 :: 5] = rows.totals(self._by_row, inputs, dataset_index)
        values = values + first_rows.totals([self._closed], inputs, dataset_index)[0]
        if not order:
            return Integrals(values)

        slopes = first_rows.totals(self._slopes, inputs, dataset_index)
        direct, *moves = (rows.scores(expr, inputs, dataset_index) for expr in self._by_row)
        scores = direct + first_rows.scores(self._closed, inputs, dataset_index)
        scores += slopes[0, :, None] * moves[0] + slopes[1, :, None] * moves[1]
        if order < 2:
            return Integrals(values, scores)

        copies = batch.copies(dataset_index)
        for which, kept in enumerate([copies, *(copies * slopes)], start=2):
            inputs[:, start + which :: 5] = kept
        combined = _COPIES * self._by_row[0] + _BY_A * self._by_row[1] + _BY_B * self._by_row[2]
        information = rows.curvature(ops.where(_COPIES > 0, combined, 0), inputs, dataset_index)
        information += first_rows.curvature(ops.where(_COPIES > 0, _COPIES * self._closed, 0), inputs, dataset_index)
        curvatures = first_rows.totals(self._curvatures, inputs, dataset_index).reshape(
            2, 2, len(theta), 1, batch.blocks
        )
        for move, slope, (by_a, by_b) in zip(moves, self._slopes, curvatures, strict=True):
            change = first_rows.scores(slope, inputs, dataset_index) + (by_a * moves[0] + by_b * moves[1]) / 2
            half = (move * copies[:, None]) @ change.swapaxes(1, 2)
            information -= half + half.swapaxes(1, 2)
        return Integrals(values, scores, information)
