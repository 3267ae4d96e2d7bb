"""A sum over rows, penalised by Jeffreys' prior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.likelihood.base import DefaultPrior, LogLikelihood
from thetahat.likelihood.information.expected import information_terms
from thetahat.likelihood.jeffreys.prior import JeffreysPrior
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.objective import Objective

MAX_PARAMETERS = 500
MAX_CELLS = 50_000_000  # rows × parameters


def with_jeffreys(transformed: TransformedModel, rows: Rows) -> PenalisedRowSum | None:
    """The likelihood with Jeffreys' prior, or None if every parameter has a prior in the text."""
    if not _without_prior(transformed).any():
        return None
    if transformed.model.latents:
        raise FitError(
            f"Jeffreys' prior has no formula in a model with latents ({listing(transformed.model.latents)}). "
            "Give the parameters priors in the text, such as tau ~ half_normal(1)."
        )
    return PenalisedRowSum(transformed, rows)


def _without_prior(transformed: TransformedModel) -> Mask:
    transform = transformed.transform
    covered = transform.low < transform.high
    covered[transform.positions(transformed.priors.keys() & transform.layout.keys())] = False
    return covered


@dataclass(frozen=True, eq=False)
class PenalisedRowSum(RowSum):
    """A sum over rows, plus the log of Jeffreys' prior for the parameters that have no prior in the text."""

    @property
    def has_default_prior(self) -> bool:
        return True

    @cached_property
    def default_prior(self) -> JeffreysPrior:
        unpenalised = self.without_default_prior()
        size = self.transform.size
        prior = JeffreysPrior(unpenalised, information_terms(unpenalised, self.rows), _without_prior(self.transformed))
        if size > MAX_PARAMETERS or max(rows.size for rows in prior.rows) * size > MAX_CELLS:
            raise FitError(
                f"Jeffreys' prior takes at most {MAX_PARAMETERS} parameters, and {MAX_CELLS:,} rows × parameters. "
                "Give the parameters priors in the text, such as b[group] ~ normal(0, 2.5)."
            )
        return prior

    @cached_property
    def _penalised(self) -> _Penalised:
        return _Penalised(self._sum, self.default_prior)

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._penalised.value(theta, self.row_term.own_index(dataset_index, len(theta)))

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        return self._penalised.value_grad_hess(theta, self.row_term.own_index(dataset_index, len(theta)))

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index | None = None) -> Objective | None:
        return self._penalised.smoothed(barrier_mu, theta, self.row_term.own_index(dataset_index, len(theta)))

    def without_default_prior(self) -> LogLikelihood:
        return RowSum(self.transformed, self.rows)


class _Penalised:
    """An objective plus a log prior, which is evaluated only where the objective is finite."""

    def __init__(self, base: Objective, prior: DefaultPrior) -> None:
        self._base, self._prior = base, prior
        self.low, self.high, self.max_step = base.low, base.high, base.max_step

    def value(self, theta: Array, dataset_index: Index) -> Array:
        value = self._base.value(theta, dataset_index)
        if len(finite := np.flatnonzero(np.isfinite(value))):
            value[finite] += self._prior.derivatives(theta[finite], dataset_index[finite], order=0)[0]
        return value

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        result = self._base.value_grad_hess(theta, dataset_index)
        if len(finite := np.flatnonzero(np.isfinite(result[0]))):
            with np.errstate(invalid="ignore"):
                added = self._prior.derivatives(theta[finite], dataset_index[finite], order=2)
                for total, part in zip(result, added, strict=True):
                    total[finite] += part
        return result

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Objective | None:
        smooth = self._base.smoothed(barrier_mu, theta, dataset_index)
        return None if smooth is None else _Penalised(smooth, self._prior)
