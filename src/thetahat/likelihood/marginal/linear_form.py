"""Whether a model is a linear mixed model with one grouping, y = Xβ + ZΛz + σe, however it is written.

y, X and Z must be data. β, Λ and σ may be any functions of the coordinates that do not vary by row.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import coefficients_of_data
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, gather, substitute, unknowns
from thetahat.engine.rows import Rows
from thetahat.engine.special.stable import LOG_ROOT_2PI, is_non_negative, ln
from thetahat.likelihood.marginal.blocks import LevelBlocks
from thetahat.likelihood.marginal.integrand import codes_in

#: The most columns of Z, and of X.
_MOST_RANDOM, _MOST_FIXED = 12, 60
#: The most numbers in the columns of several data sets, which are all held at once: 128 MB.
_MOST_HELD = 1 << 24


class LinearMixedForm(NamedTuple):
    """Data columns, of which the first make Z, and their coefficients. All are in units of the noise's sd."""

    columns: tuple[Expr, ...]
    #: Each column's coefficient in the residual y - Xβ.
    residual: tuple[Expr, ...]
    #: Λ, with a row for each column of Z.
    loadings: tuple[tuple[Expr, ...], ...]
    #: A row's log density is constant - log_sd - residual²/2. The first is data, and the second does not vary by row.
    constant: Expr
    log_sd: Expr

    @property
    def n_random(self) -> int:
        """How many columns Z has."""
        return len(self.loadings)


def linear_mixed_form(grouping: LevelBlocks) -> LinearMixedForm | None:
    """The form, if the model has it and is not too wide."""
    integrand, rows = grouping.integrand, grouping.rows
    indices = {effect.leaf.args[0] for effect in integrand.effects}
    if not (integrand.gaussian and integrand.rowwise and len(indices) == len(integrand.observations) == 1):
        return None
    factor = integrand.observations[0].map(integrand.standard)
    normal = factor.distribution.gaussian()
    if normal is None or factor.is_partial or not factor.is_exact:
        return None
    response = normal.link(factor.response)
    residual = _by_element(response - substitute([normal.mean], dict.fromkeys(integrand.variables, ZERO))[0], rows)
    if residual is None or response.has_parameters:
        return None
    exprs = normal.sd, residual, *gradient(normal.mean, integrand.variables)
    sums = [found for expr in exprs if (found := coefficients_of_data(expr)) is not None]
    if len(sums) < len(exprs) or len(sums[0]) != 1:
        return None
    noise, fixed, *slopes = sums
    random = list(dict.fromkeys(data for slope in slopes for data in slope))
    columns = list(dict.fromkeys([*random, *fixed]))
    if len(random) > _MOST_RANDOM or len(fixed) > _MOST_FIXED:
        return None
    if rows.n_datasets > 1 and rows.n_datasets * rows.size * len(columns) > _MOST_HELD:
        return None
    ((known_sd, sd),) = noise.items()
    return LinearMixedForm(
        columns=tuple(data / known_sd for data in columns),
        residual=tuple(fixed.get(data, ZERO) / sd for data in columns),
        loadings=tuple(tuple(slope.get(data, ZERO) / sd for slope in slopes) for data in random),
        constant=-_log_size(known_sd) - LOG_ROOT_2PI - (response if normal.link.logarithmic else ZERO),
        log_sd=_log_size(sd),
    )


def _log_size(x: Expr) -> Expr:
    return ln(x if is_non_negative(x) else abs(x))


def _by_element(expr: Expr, rows: Rows) -> Expr | None:
    """With each indexed parameter as a sum of its elements times indicators. None if they are too many."""
    sums = {}
    for leaf in unknowns([expr]):
        if leaf.by_row:
            index = leaf.args[0]
            elements = np.flatnonzero(np.bincount(codes_in(index, rows))).tolist()
            if len(elements) > _MOST_FIXED:
                return None
            sums[leaf] = sum((gather(leaf.name, at) * ops.equal(index, at) for at in elements), ZERO)
    return substitute([expr], sums)[0]
