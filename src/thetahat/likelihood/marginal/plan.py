"""How the latents of some rows are integrated out: their blocks, and the method that suits them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.likelihood.marginal.blocks import BlockBatch, LevelBlocks
from thetahat.likelihood.marginal.conjugate import conjugate_integral
from thetahat.likelihood.marginal.integrand import Integrand
from thetahat.likelihood.marginal.laplace import LaplaceIntegral, LinearGaussian
from thetahat.likelihood.marginal.linear_form import linear_mixed_form
from thetahat.likelihood.marginal.log_linear import LogLinearQuadrature, log_linear_form
from thetahat.likelihood.marginal.method import IntegrationMethod
from thetahat.likelihood.marginal.panels import PanelQuadrature, suits_panels
from thetahat.likelihood.marginal.projection import ProjectedIntegral
from thetahat.likelihood.marginal.quadrature import WIDEST, Quadrature
from thetahat.likelihood.marginal.summation import Summation
from thetahat.numerics.chunks import MEMORY_BUDGET


class IntegrationPlan:
    """Rows whose groups are the same in every data set, cut into batches of blocks, and the method that suits them."""

    def __init__(self, integrand: Integrand, rows: Rows, coarse: bool = False) -> None:
        self.grouping = LevelBlocks(integrand, rows)
        self.method = _choose_method(self.grouping, coarse)

    @cached_property
    def batches(self) -> list[BlockBatch]:
        """Each is small enough for the scores of all its blocks at all the nodes to be held at once."""
        grouping = self.grouping
        blocks = MEMORY_BUDGET // (self.method.arrays_held * (grouping.integrand.size + grouping.width))
        return grouping.batches(int(np.clip(blocks * grouping.rows.size // grouping.blocks, 16, 1 << 16)))


def _choose_method(grouping: LevelBlocks, coarse: bool) -> IntegrationMethod:
    integrand, width = grouping.integrand, grouping.width
    if integrand.is_discrete:
        return Summation(grouping)
    if closed_form := conjugate_integral(integrand):
        return closed_form
    if integrand.breaks and (width == 1 or suits_panels(grouping)):
        return PanelQuadrature(grouping)
    if integrand.cusps:
        raise ModelError(
            f"The likelihood has a kink or an edge that moves with {listing(integrand.latents)}, and that can be "
            "integrated only if one latent for each group moves it. Use a smooth family, such as student_t for "
            "laplace; keep each argument in its range with exp or expit; or use posterior."
        )
    if form := linear_mixed_form(grouping):
        return ProjectedIntegral(form)
    if width > WIDEST:
        return LaplaceIntegral(integrand.gaussian)
    if integrand.gaussian:
        return LinearGaussian(width)
    if width > 1 and (log_linear := log_linear_form(integrand, width)):
        return LogLinearQuadrature(log_linear, coarse)
    return Quadrature(width, gaussian=False, coarse=coarse)


def groups_differ(integrand: Integrand, rows: Rows) -> bool:
    """Whether the data sets differ in more than their values, so that each needs a plan of its own."""
    densities = [effect.density for effect in integrand.effects if effect.density is not None]
    leaves = [*unknowns([integrand.formula, *densities]), *(effect.leaf for effect in integrand.effects)]
    if any(rows.columns[name].ndim == 2 for name in column_names(leaves) if name in rows.columns):
        return True
    mixed = len({effect.per_row for effect in integrand.effects}) == 2
    return mixed and rows.weights is not None and rows.weights.ndim == 2 and bool((rows.weights > 1).any())
