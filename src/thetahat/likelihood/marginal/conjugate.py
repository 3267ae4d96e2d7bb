"""Closed forms for a gamma, inverse gamma or beta latent that is conjugate to every factor that holds it.

With r the latent over its mean, a row's log-likelihood is its value at r = 1 plus A·log r - B·(r - 1) for a gamma, and
plus A·log r + B·log r' for a beta, where r' is the same ratio for 1 less the latent. A block's integral depends on its
rows through the sums of A and B alone.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import power_of
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, Expr, substitute, unknowns
from thetahat.engine.special.stable import log1pmx, log_gamma_ratio
from thetahat.families.traits import Conjugacy, ConjugatePrior
from thetahat.language.factor import Factor
from thetahat.likelihood.marginal.blocks import BLOCK, BlockBatch
from thetahat.likelihood.marginal.integrand import Integrand
from thetahat.likelihood.marginal.layout import LatentLayout
from thetahat.likelihood.marginal.method import Integrals, IntegrationMethod
from thetahat.numerics.arrays import Array, Index

#: For each block, which is one level: its two sums, its copies, and those times the closed form's slopes by the sums.
_SEGMENTS = "a", "b", "copies", "by_a", "by_b"
_LAYOUT = LatentLayout(*_SEGMENTS)
_A, _B, _COPIES, _BY_A, _BY_B = (_LAYOUT.read(segment, BLOCK) for segment in _SEGMENTS)


def _sufficient_statistics(factor: Factor, latent: Expr, prior: ConjugatePrior) -> tuple[Expr, Expr] | None:
    """A and B, with the latent still in them, or None if the factor is not conjugate."""
    if latent not in unknowns(factor.expressions):
        return ZERO, ZERO
    if factor.is_binned:
        return None
    kernel = factor.distribution.conjugate_kernel(factor.response, factor.seen if factor.is_censored else None)
    if kernel is None or kernel.conjugacy is not prior.conjugacy or latent in unknowns(kernel.others):
        return None
    if prior.conjugacy is Conjugacy.BETA:
        matches = kernel.argument is latent
    else:
        matches = power_of(kernel.argument, latent) == prior.power * kernel.power
    return (kernel.a, kernel.b) if matches else None


def conjugate_integral(integrand: Integrand) -> ConjugateIntegral | None:
    """The closed form, if there is one."""
    effect, *others = integrand.effects
    prior = effect.distribution.conjugate_prior()
    is_partial = any(factor.is_partial for factor in integrand.observations)
    if others or prior is None or effect.has_fixed_levels or is_partial:
        return None
    found = [pair for factor in integrand.observations if (pair := _sufficient_statistics(factor, effect.leaf, prior))]
    if not found or len(found) < len(integrand.observations):
        return None
    a, b = prior.a, prior.b
    if prior.conjugacy is Conjugacy.BETA:
        closed = log_gamma_ratio(a, _A) + log_gamma_ratio(b, _B) - log_gamma_ratio(a + b, _A + _B)
    else:
        closed = log_gamma_ratio(a, _A) - a * log1pmx(_B / a, ops.log1p(_B / a)) - _A * ops.log1p(_B / a)
    statistics = [integrand.standard(sum(terms, ZERO)) for terms in zip(*found, strict=True)]
    return ConjugateIntegral(substitute([integrand.formula, *statistics], {effect.z: ZERO}), closed)


class ConjugateIntegral(IntegrationMethod):
    """`by_row` is the log-likelihood at the latent's mean, A and B. `closed` is what integration adds to a block."""

    is_exact = True
    effort = 3

    def __init__(self, by_row: list[Expr], closed: Expr) -> None:
        self._by_row = by_row
        self._closed = closed
        self._slopes, pairs = hessian(closed, [_A, _B])
        self._curvatures = [pairs.get(key, ZERO) for key in ((0, 0), (0, 1), (0, 1), (1, 1))]

    def integrate(self, batch: BlockBatch, theta: Array, dataset_index: Index, order: int) -> Integrals:
        rows, blocks = batch.terms[0], batch.first_rows
        pack = partial(_LAYOUT.pack, theta, np.zeros((len(theta), batch.n_levels)))
        values, a, b = rows.totals(self._by_row, pack(), dataset_index)
        inputs = pack(a=a, b=b)
        values = values + blocks.totals([self._closed], inputs, dataset_index)[0]
        if not order:
            return Integrals(values)

        # The chain rule: the parameters enter the closed form directly, and through the two sums.
        slopes = blocks.totals(self._slopes, inputs, dataset_index)
        direct, grad_a, grad_b = (rows.scores(expr, inputs, dataset_index) for expr in self._by_row)
        scores = direct + blocks.scores(self._closed, inputs, dataset_index)
        scores += slopes[0, :, None] * grad_a + slopes[1, :, None] * grad_b
        if order < 2:
            return Integrals(values, scores)

        copies = batch.copies(dataset_index)
        inputs = pack(a=a, b=b, copies=copies, by_a=copies * slopes[0], by_b=copies * slopes[1])
        combined = _COPIES * self._by_row[0] + _BY_A * self._by_row[1] + _BY_B * self._by_row[2]
        information = rows.curvature(ops.where(_COPIES > 0, combined, 0), inputs, dataset_index)
        information += blocks.curvature(ops.where(_COPIES > 0, _COPIES * self._closed, 0), inputs, dataset_index)
        curvatures = blocks.totals(self._curvatures, inputs, dataset_index).reshape(2, 2, len(theta), 1, -1)
        for grad_sum, slope, (by_a, by_b) in zip((grad_a, grad_b), self._slopes, curvatures, strict=True):
            change = blocks.scores(slope, inputs, dataset_index) + (by_a * grad_a + by_b * grad_b) / 2
            half = (grad_sum * copies[:, None]) @ change.swapaxes(1, 2)
            information -= half + half.swapaxes(1, 2)
        return Integrals(values, scores, information)
