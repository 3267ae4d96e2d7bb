"""Targets that a profile cannot follow from the estimate, because they are flat or infinite there, kink or jump.

Such are max(b, 0), abs(a - b), a count's quantile, and the chance of passing a fitted upper end. Smooth surrogates are
profiled instead. The segment from the estimate to an end of a surrogate's interval lies within the confidence region,
so the target's interval holds every value met on it. A switch is an expression at whose zero the target turns.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr, substitute, unknowns, walk
from thetahat.engine.kinks import KINKS, kink_gap, rounded_kink
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.inference.profiles import targets_of
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.blas import eigh

#: Gives surrogates' intervals, shape (surrogates, 2), and the points at those ends. A root replaces their calibration.
Trace = Callable[[Sequence[Expr], float | None], tuple[Array, Array]]

_TURNING = (ops.maximum, ops.minimum, ops.less, ops.less_equal)
#: At most this many parameters, and as many switches, serve as surrogates.
_MOST = 12
_STEPS = np.linspace(0, 1, 33)[:, None]
#: A switch this many standard errors from zero does not turn within the region.
_FAR = 8
_DRAWS = 400
#: The widths over which a kink is rounded off, in standard errors of its switch.
_ROUNDINGS = (0.03, 0.001)
#: In standard errors: a switch this near to zero is tried at zero, and an end must be this far to be open.
_TOUCHING, _OPEN = 0.1, 100
#: A point within this of the maximum log-likelihood is inside any usual interval. The second is the solvers' tolerance.
_NEAR_MAXIMUM, _TOLERANCE = 0.1, 1e-3
#: A regression on the scattered points describes the target only if it is finite on this share of them.
_LEAST_FINITE = 0.5


def is_flat(optimum: Optimum, exprs: Sequence[Expr]) -> Mask:
    """Which targets are infinite or level at a finite estimate of the parameters."""
    if optimum.diverging or optimum.has(Status.GRAVE):
        return np.zeros(len(exprs), dtype=bool)
    stuck = np.array([not has_slope(optimum, expr, optimum.theta[None])[0] for expr in exprs], dtype=bool)
    return np.asarray(stuck & ~np.isnan(optimum.values(exprs))) if stuck.any() else stuck


def without_flat(optimum: Optimum, exprs: Sequence[Expr], errors: Array) -> Array:
    """Standard errors by the delta method, with NaN for the 0 that it gives a flat target."""
    errors = errors.copy()
    for at in np.flatnonzero(errors == 0).tolist():
        if (optimum.gradients(unknowns([exprs[at]]) or [ZERO])[:, optimum.free] != 0).any():
            errors[at] = np.nan if is_flat(optimum, [exprs[at]])[0] else 0.0
    return errors


def has_slope(optimum: Optimum, expr: Expr, points: Array) -> Mask:
    """The points from which a target's profile can set out."""
    (target,), _ = targets_of(optimum.likelihood, [expr])
    slopes = optimum.likelihood.jacobian(target, points)[:, 0]
    return np.asarray(np.isfinite(optimum.likelihood.evaluate([target], points)[0, :, 0]) & (slopes != 0).any(axis=1))


def has_switch(expr: Expr) -> bool:
    """Whether a target may have a kink or a jump."""
    return any(node.has_parameters and node.op in (*_TURNING, ops.absolute) for node in walk([expr]))


def surrogates_of(optimum: Optimum, expr: Expr) -> list[Expr]:
    """For a flat target: its parameters, the direction in which it grows on the whole, and its switches."""
    leaves, nodes = unknowns([expr]), [node for node in walk([expr]) if node.has_parameters]
    switches = _near(optimum, [node.args[0] - node.args[1] for node in nodes if node.op in _TURNING])
    found = list(dict.fromkeys([*leaves[:_MOST], *_trend(optimum, expr, leaves), *switches]))
    return [surrogate for surrogate in found if has_slope(optimum, surrogate, optimum.theta[None])[0]]


def _trend(optimum: Optimum, expr: Expr, leaves: list[Expr]) -> list[Expr]:
    """The target's linear regression on its parameters, over points scattered as the estimate is."""
    if len(leaves) < 2 or not np.isfinite(optimum.covariance).all():
        return []
    variances, axes = eigh(optimum.covariance / np.outer(optimum.unit, optimum.unit))
    steps = np.random.default_rng(0).normal(size=(_DRAWS, len(axes))) * np.sqrt(np.maximum(variances, 0)) @ axes.T
    points = np.clip(optimum.theta + steps * optimum.unit, optimum.likelihood.low, optimum.likelihood.high)
    table = values_at(optimum, [expr, *leaves], points).T
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < _LEAST_FINITE * _DRAWS or not table[:, 0].std() > 0:
        return []
    sizes = table.std(axis=0)
    sizes[sizes == 0] = 1
    table = (table - table.mean(axis=0)) / sizes
    slopes = np.linalg.lstsq(table[:, 1:], table[:, 0])[0] / sizes[1:]
    return [sum((slope * leaf for slope, leaf in zip(slopes.tolist(), leaves, strict=True)), ZERO)]


def may_turn(switches: Array, errors: Array) -> Mask:
    """Which switches may be zero within the region. One without a standard error may."""
    return np.isfinite(switches) & ~(np.abs(switches) > _FAR * errors)


def _near(optimum: Optimum, switches: list[Expr]) -> list[Expr]:
    switches = list(dict.fromkeys(switches))
    if not switches:
        return []
    with np.errstate(all="ignore"):
        near = may_turn(optimum.values(switches), optimum.errors(switches))
    return [switch for switch, close in zip(switches, near, strict=True) if close][:_MOST]


def segments(optimum: Optimum, ends: Array) -> Array:
    """Points on the segments from the estimate to each of the `ends`."""
    return np.concatenate([optimum.theta + _STEPS * (end - optimum.theta) for end in ends])


def values_at(optimum: Optimum, exprs: Sequence[Expr], points: Array) -> Array:
    """Expressions in the user's parameters, shape (expressions, points)."""
    likelihood = optimum.likelihood
    return likelihood.evaluate([likelihood.transform.rewrite(expr) for expr in exprs], points)[..., 0]


def widened(optimum: Optimum, expr: Expr, ends: Array, short: Mask, trace: Trace) -> Array:
    """A target's two ends, moved out to the values past its switches. `short` ends stopped before their cut-off."""
    nodes = [node for node in walk([expr]) if node.has_parameters]
    pairs = [node.args for node in nodes if node.op in (ops.maximum, ops.minimum)]
    # The stable forms of the families hold many of the others, so those count only where the profile was stopped.
    singles = [node for node in nodes if node.op in (ops.absolute, ops.log)] if short.any() else []
    tests = [node.args for node in nodes if node.op in (ops.less, ops.less_equal)] if short.any() else []
    chosen = _near(optimum, [*(node.args[0] for node in singles), *(a - b for a, b in [*pairs, *tests])])
    if not chosen:
        return ends
    # max(a, b) is largest where a or b is, which need not be where their difference is.
    surrogates = [*chosen, *(side for a, b in pairs if a - b in chosen for side in (a, b) if side.has_parameters)]
    ranges, points = trace(surrogates, None)
    crossed = [at for at in range(len(chosen)) if ranges[at, 0] <= 0 <= ranges[at, 1]]
    if not crossed:
        return ends
    for at in [*crossed, *range(len(chosen), len(surrogates))]:
        turns = {node: node.op(ZERO) for node in singles if node.args[0] is surrogates[at]}
        exprs = [expr, surrogates[at], *substitute([expr], turns)]
        values, switch, turned = values_at(optimum, exprs, segments(optimum, points[at]))
        values = np.append(values, turned[np.argmin(np.nan_to_num(np.abs(switch), nan=np.inf))] if turns else np.nan)
        extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        ends = np.array([np.minimum(ends[0], extremes[0]), np.maximum(ends[1], extremes[1])])
        # A profile that was lost on a kink ends there, if the target turns back or stays level.
        final = (extremes == values[-1]) | ((values[:, None] == extremes).sum(axis=0) > 2)
        ends = np.where(np.isnan(ends) & final, extremes, ends)
    # A sharp bend defeats the calibration, so the switches lend their cut-off.
    outermost = points[crossed].reshape(2 * len(crossed), -1)
    drop = optimum.value - optimum.likelihood.value(outermost).min()
    return _along_kinks(optimum, expr, ends, chosen, trace, np.sqrt(2 * max(drop, 0)))


def _along_kinks(optimum: Optimum, expr: Expr, ends: Array, switches: list[Expr], trace: Trace, root: float) -> Array:
    """The ends, moved out to where the target's profile leads once its kinks are rounded off.

    The least max(a, b) lies on a = b, and Newton's method cannot slide along such a kink. The rounded target only
    shows the way: the values are the target's own.
    """
    errors = _errors(optimum, switches)
    smooth = [rounded(expr, errors, share) for share in _ROUNDINGS]
    if smooth[0] is expr or not np.isfinite(optimum.values(smooth)).all():
        return ends
    ranges, points = trace(smooth, root)
    ends = ends.copy()
    estimate, spread = optimum.values([expr])[0], optimum.errors([expr])[0]
    for end, side in enumerate((-1, 1)):
        reached = np.concatenate([points[:, end], _on_kinks(optimum, errors, points[-1, end])])
        farthest = np.fmax.reduce(side * values_at(optimum, [expr], reached)[0])
        # A rounded target that is all but level seems open at once, so the target itself must have gone far.
        if side * ranges[-1, end] == np.inf and farthest - side * estimate > _OPEN * spread > 0:
            ends[end] = ranges[-1, end]
        elif farthest > side * ends[end] or (np.isnan(ends[end]) and np.isfinite(ranges[-1, end])):
            ends[end] = side * farthest + 0.0  # never -0
    return ends


def _errors(optimum: Optimum, switches: list[Expr]) -> dict[Expr, float]:
    errors = zip(switches, optimum.errors(switches).tolist() if switches else [], strict=True)
    return {switch: error for switch, error in errors if 0 < error < np.inf}


def corners(optimum: Optimum, exprs: Sequence[Expr]) -> dict[Expr, float]:
    """The switches of `max`, `min` and `abs` under some expressions, with their standard errors."""
    nodes = [node for node in walk(exprs) if node.has_parameters]
    found = [node.args[0] - node.args[1] for node in nodes if node.op in (ops.maximum, ops.minimum)]
    return _errors(optimum, [*found, *(node.args[0] for node in nodes if node.op is ops.absolute)])


def rounded(expr: Expr, errors: Mapping[Expr, float], share: float) -> Expr:
    """The expression with a hyperbola for each corner at one of these switches, and a logistic curve for each step.

    Their width is a share of the switch's standard error.
    """
    widths = {switch: share * error for switch, error in errors.items()}
    new: dict[Expr, Expr] = {}
    for node in walk([expr]):
        args = [new[arg] for arg in node.args]
        if node.op in KINKS and (width := widths.get(kink_gap(node))):
            new[node] = rounded_kink(node, args, width)
        elif node.op in (ops.less, ops.less_equal) and (width := widths.get(kink_gap(node))):
            new[node] = ops.expit((args[1] - args[0]) / width)
        elif node.op is ops.where and args[0].op is not node.args[0].op:
            new[node] = args[0] * args[1] + (1 - args[0]) * args[2]
        else:
            new[node] = node if tuple(args) == node.args else node.op(*args)
    return new[expr]


def _on_kinks(optimum: Optimum, errors: Mapping[Expr, float], point: Array) -> Array:
    """The point moved onto the switches that it all but touches, as one row; or no row if that fits the data worse."""
    switches = list(errors)
    gaps = values_at(optimum, switches, point[None])[:, 0]
    touched = np.flatnonzero(np.abs(gaps) < _TOUCHING * np.array(list(errors.values())))
    if not len(touched):
        return np.empty((0, len(point)))
    internal = [optimum.likelihood.transform.rewrite(switches[at]) for at in touched]
    slopes = np.array([optimum.likelihood.jacobian(switch, point[None])[0, 0] for switch in internal])
    unit = optimum.unit * optimum.free
    step = np.linalg.lstsq(np.nan_to_num(slopes * unit), gaps[touched])[0] * unit
    moved = np.clip(point - step, optimum.likelihood.low, optimum.likelihood.high)[None]
    before, after = optimum.likelihood.value(np.vstack([point, moved]))
    return np.asarray(moved if stays_inside(before, after, optimum.value) else moved[:0])


def stays_inside(before: float, after: float, maximum: float) -> bool:
    """Whether a point of the confidence region is still in it after a move, given its log-likelihoods."""
    return after >= min(before, maximum - _NEAR_MAXIMUM) - _TOLERANCE
