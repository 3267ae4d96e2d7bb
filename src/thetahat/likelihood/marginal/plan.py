"""How the latents of some rows are integrated out: their blocks, and the method that suits them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.likelihood.marginal.blocks import ROOM, BlockBatch, Grouping
from thetahat.likelihood.marginal.conjugate import conjugate
from thetahat.likelihood.marginal.differences import Differences
from thetahat.likelihood.marginal.integrand import Integrand
from thetahat.likelihood.marginal.laplace import LaplaceIntegral, LinearGaussian
from thetahat.likelihood.marginal.method import Method
from thetahat.likelihood.marginal.panels import Panels
from thetahat.likelihood.marginal.quadrature import WIDEST, Quadrature
from thetahat.likelihood.transform import Transform


class IntegrationPlan:
    """Rows whose groups are the same in every set, cut into parts, and the method that suits them."""

    def __init__(self, integrand: Integrand, transform: Transform, rows: Rows) -> None:
        self.grouping = Grouping(integrand, rows)
        width, differences = self.grouping.width, Differences(transform.low, transform.high, transform.max_step)
        self.method: Method
        if closed := conjugate(integrand):
            self.method = closed
        elif width == 1 and integrand.breaks:
            self.method = Panels(self.grouping, differences)
        elif integrand.cusps:
            raise ModelError(
                f"The likelihood has a kink or an edge that moves with {listing(integrand.latents)}, and that can be "
                "integrated only with one latent for each group. Use a smooth family, such as student_t for laplace; "
                "keep each argument in its range with exp or expit; or use posterior."
            )
        elif width <= WIDEST:
            self.method = (
                LinearGaussian(width, differences) if integrand.gaussian else Quadrature(width, gaussian=False)
            )
        else:
            self.method = LaplaceIntegral(integrand.gaussian, differences)

    @cached_property
    def batches(self) -> list[BlockBatch]:
        """Each is small enough for the scores of all its blocks at all the nodes to be held at once."""
        grouping = self.grouping
        nodes = 4 if isinstance(self.method, LaplaceIntegral) else self.method.effort
        blocks = ROOM // (nodes * (grouping.integrand.size + grouping.width))
        return grouping.batches(int(np.clip(blocks * grouping.rows.size // grouping.blocks, 16, 1 << 16)))


def groups_differ(integrand: Integrand, rows: Rows) -> bool:
    """Whether the sets differ in more than their values, so that each needs a Plan of its own."""
    densities = [effect.density for effect in integrand.effects if effect.density is not None]
    leaves = [*unknowns([integrand.formula, *densities]), *(effect.leaf for effect in integrand.effects)]
    if any(rows.columns[name].ndim == 2 for name in column_names(leaves) if name in rows.columns):
        return True
    mixed = len({effect.per_row for effect in integrand.effects}) == 2
    return mixed and rows.weights is not None and rows.weights.ndim == 2 and bool((rows.weights > 1).any())
