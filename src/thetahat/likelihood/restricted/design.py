"""The fixed effects of a Gaussian model: which parameters they are, and their design matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, substitute
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import ModelError, listing
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.integrand import Integrand
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import DenseCurvature


@dataclass(frozen=True, eq=False)
class FixedDesign:
    """Each observation's mean over the latents, which is linear in the coordinates of `mask`, and the rows it reads."""

    means: tuple[Expr, ...]
    rows: tuple[Rows, ...]
    mask: Mask

    def matrix(self, likelihood: LogLikelihood) -> tuple[Array, Array]:
        """The independent columns of the design matrix, and the offset. The observations are stacked by label."""
        origin = _origin(likelihood)
        columns = np.flatnonzero(self.mask)[self.independent(likelihood)[0]]
        order = np.argsort([factor.label for factor in likelihood.observations])
        parts = [(self.means[at], self.rows[at]) for at in order]
        matrices = [likelihood.jacobian(mean, origin, rows)[0][:, columns] for mean, rows in parts]
        offsets = [likelihood.evaluate([mean], origin, rows)[0, 0] for mean, rows in parts]
        return np.vstack(matrices), np.concatenate(offsets)

    def independent(self, likelihood: LogLikelihood) -> Mask:
        """For each data set: the fixed effects whose column is no combination of earlier ones."""
        count, transform = likelihood.rows.n_datasets, likelihood.transform
        origin = np.repeat(_origin(likelihood), count, axis=0)
        gram = np.zeros((count, transform.size, transform.size))
        for mean, rows in zip(self.means, self.rows, strict=True):
            if mean.has_parameters:
                index = np.arange(count) % rows.n_datasets
                gram += assembler(mean, transform.layout, mean)(origin, rows, index, transform.size)[2]
        gram = gram[:, self.mask][..., self.mask]
        kept = np.ones(gram.shape[:2], dtype=bool)
        for dataset in np.flatnonzero(DenseCurvature(gram).is_singular):
            kept[dataset] = first_independent(gram[dataset])
        return kept


def first_independent(gram: Array) -> Mask:
    """Given XᵀX: the columns of X that are no combination of earlier ones."""
    kept = np.zeros(len(gram), dtype=bool)
    for column in range(len(gram)):
        kept[column] = True
        kept[column] = not DenseCurvature(gram[np.ix_(kept, kept)]).is_singular
    return kept


def _origin(likelihood: LogLikelihood) -> Array:
    return np.clip(np.zeros((1, likelihood.transform.size)), likelihood.low, likelihood.high)


def fixed_design(likelihood: LogLikelihood, integrand: Integrand | None) -> FixedDesign:
    """The fixed effects are the parameters of the means. Refuses a model that has no restricted likelihood."""
    variables = integrand.variables if integrand else ()
    means, spreads = [], []
    for factor in likelihood.observations:
        standard = factor.map(integrand.standard) if integrand and factor.by_row else factor
        given, alone = standard.distribution.gaussian(), standard.distribution.marginal.gaussian()
        if given is None or alone is None:
            _refuse(f"{factor.label} is not normal")
        if factor.is_partial:
            _refuse(f"only some of the tables have {factor.label}")
        if not factor.is_exact:
            _refuse(f"{factor.label} is censored, rounded or has gaps")
        means.append(substitute([alone.mean], dict.fromkeys(variables, ZERO))[0])
        spreads += [given.sd, *gradient(alone.mean, variables)]
    if integrand and not integrand.gaussian:
        _refuse(f"the latents ({listing(integrand.latents)}) are not all normal and linear in the mean")
    mask = _linear_coordinates(likelihood, means, spreads)
    rows = integrand.with_lookups(likelihood.rows) if integrand else likelihood.rows
    return FixedDesign(tuple(means), tuple(rows if f.by_row else NO_ROWS for f in likelihood.observations), mask)


def _linear_coordinates(likelihood: LogLikelihood, means: Sequence[Expr], spreads: Iterable[Expr]) -> Mask:
    transform = likelihood.transform
    names = names_in(*means)
    if shared := [name for name in names_in(*spreads) if name in names]:
        _refuse(f"both the mean and a variance depend on {listing(shared)}")
    constrained = names_in(*(condition.slack for condition in transform.conditions))
    bounded = likelihood.free & (transform.logged | np.isfinite(likelihood.low) | np.isfinite(likelihood.high))
    if limited := [name for name in names if name in constrained or bounded[transform.positions([name])].any()]:
        _refuse(f"there are bounds on {listing(limited)}", "Remove them, or use")
    for mean in means:
        linear = linear_names(mean, names_in(mean))
        if curved := [name for name in names_in(mean) if name not in linear]:
            _refuse(f"the mean is not linear in {listing(curved)}")
    return np.isin(np.arange(transform.size), transform.positions(names)) & likelihood.free


def _refuse(cause: str, advice: str = "Use") -> NoReturn:
    raise ModelError(
        f'method="reml" needs a normal response and normal latents, with a mean that is linear in free fixed effects, '
        f'but {cause}. {advice} method="ml", whose intervals are calibrated for small samples.'
    )
