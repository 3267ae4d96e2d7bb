"""`pdf(f, x)`: a distribution's density as an expression."""

from __future__ import annotations

import math
from collections.abc import Sequence

from thetahat.engine import ops
from thetahat.engine.graph import GATHER, ONE, ZERO, Expr, walk
from thetahat.engine.special.stable import logit
from thetahat.families.base import REAL, Distribution
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import INF, MINUS_INF, within
from thetahat.language.affine import preimage

PDF = "pdf"


def density_at(distribution: Distribution, x: Expr) -> Expr:
    """The density or mass at x: 0 outside the support, and NaN where an argument is out of its range."""
    given = [x, *(argument.expr for argument in distribution.arguments())]
    return ops.where(_with_seams(_is_valid(distribution), given), _valid_density(distribution, x, given), math.nan)


def _is_valid(distribution: Distribution) -> Expr:
    """The conditions on the arguments that the range of one parameter cannot express."""
    valid = ONE
    for expr, domain, _ in distribution.arguments():
        if domain != REAL and preimage(expr, domain) is None:
            above = expr >= domain.low if domain.closed_low else expr > domain.low
            valid = valid * above * (expr <= domain.high)
    return valid


def _valid_density(distribution: Distribution, x: Expr, given: Sequence[Expr]) -> Expr:
    components = distribution.mixture_components()
    if components and not distribution.discrete and not distribution.is_semicontinuous:
        # As a sum, it shows the search each component and its weight.
        return sum((weight * _valid_density(part, x, given) for weight, part in components), ZERO)
    if distribution.discrete:
        return ops.exp(_with_seams(distribution.logpdf(x), given))
    logarithm = _with_seams(distribution.logpdf_inside(x), given)
    value = _as_peak(logarithm.args[0] if logarithm.op is ops.log else ops.exp(logarithm), distribution, x)
    support = distribution.support()
    if support.low is MINUS_INF and support.high is INF:
        return value
    inside = within(x, support)
    return ops.where(inside if distribution.may_jump_at_ends else _with_seams(inside, given), value, 0)


def _as_peak(value: Expr, distribution: Distribution, x: Expr) -> Expr:
    """The density, marked with its place and width on the scale on which its support is the whole line."""
    while isinstance(distribution, Truncated):
        distribution = distribution.inner
    form = distribution.unconstrained_form()
    if form is None or not x.by_row:
        return value
    place = x if form.low < 0 else ops.log(x) if form.high > 1 else logit(x)
    return ops.peak(value, place, form.location, form.scale)


def _with_seams(formula: Expr, given: Sequence[Expr]) -> Expr:
    """The formula with its own comparisons as seams. They choose between forms that join smoothly, and are no steps."""
    new = {node: node for node in given}
    for node in walk([formula], stop=given):
        if node in new or not node.args or node.op is GATHER:
            new[node] = node
            continue
        args = [new[arg] for arg in node.args]
        if node.op is ops.less:
            new[node] = ops.seam(*args)
        elif node.op is ops.less_equal:
            new[node] = ops.seam(*args) + ops.equal(*args)
        else:
            new[node] = node.op(*args)
    return new[formula]
