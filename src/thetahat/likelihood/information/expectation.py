"""Points at which to take expectations under a distribution, for many sets of arguments at once.

A density is integrated over its own probability scale, so units, heavy tails and poles do not matter. A lattice is
summed by panels that grow with the distance from its centre and ends. The points move smoothly with the arguments.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit

from thetahat.engine.graph import ONE, ZERO, Expr, constant
from thetahat.engine.implicit import compute, variable
from thetahat.engine.ops import exp
from thetahat.engine.special.stable import greater, lesser
from thetahat.families.base import Distribution
from thetahat.families.combinators.affine import Scaled, Shifted
from thetahat.families.combinators.mixture import Mixture
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.derived import INF, MINUS_INF, Derived
from thetahat.families.traits import Event
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.quadrature.rules import LogitRule, lattice_rules, tanh_sinh

#: The values of a distribution's leaves: one per case.
Given = dict[Expr, Array]

_Y, _LOWER, _UPPER = variable(), variable(), variable()

_PANEL = 12  # points that stand for a stretch of a lattice
#: Distances from an end at which a lattice is cut into panels that double in length.
_GROWING = _PANEL * (2.0 ** np.arange(50) - 1)
#: Standard deviations from a count's mean at which it is cut as well.
_SPREADS = np.array([-9.0, -6, -4, -2, 0, 2, 4, 6, 9])
#: A range that fills no more panels than this is summed cell by cell.
_FEW_PANELS = 10
#: A panel whose log probability is below this is left out, since its weights would underflow.
_LEAST_LOG_MASS = -600

#: It reaches tail probabilities of 1e-20.
USUAL = tanh_sinh(1 / 8, 27)


class Points(NamedTuple):
    """Each point's case, value and weight."""

    case: Index
    value: Array
    weight: Array


class WeightedComponent(NamedTuple):
    """`weight` times the density of shift + scale·base, between `low` and `high`."""

    base: Derived
    weight: Expr = ONE
    shift: Expr = ZERO
    scale: Expr = ONE
    low: Expr = MINUS_INF
    high: Expr = INF

    def affine(self, shift: Expr, scale: Expr) -> WeightedComponent:
        """The component of shift + scale·Y."""
        low, high = _moved(self.low, shift, scale), _moved(self.high, shift, scale)
        return WeightedComponent(self.base, self.weight, shift + scale * self.shift, scale * self.scale, low, high)

    def at_logits(self, logits: Array, given: Given) -> Array:
        """The quantiles at some logits of probability, before any truncation: shape (cases, logits)."""
        tails = {_LOWER: log_expit(logits), _UPPER: log_expit(-logits)}
        return by_case([self.shift + self.scale * self.base.solve(_LOWER, _UPPER)], given, tails)[0]


def components(distribution: Derived) -> list[WeightedComponent]:
    """A distribution as a weighted sum of families."""
    if isinstance(distribution, Mixture):
        pairs = zip(distribution.weights, distribution.components, strict=True)
        return [part._replace(weight=weight * part.weight) for weight, inner in pairs for part in components(inner)]
    if isinstance(distribution, Shifted | Scaled):
        return [part.affine(distribution.shift, distribution.scale) for part in components(distribution.inner)]
    if isinstance(distribution, Truncated) and not distribution.inner.is_circular:
        low, high = distribution.low, distribution.high
        kept = exp(-distribution.log_kept())
        return [
            part._replace(weight=kept * part.weight, low=greater(part.low, low), high=lesser(part.high, high))
            for part in components(distribution.inner)
        ]
    return [WeightedComponent(distribution)]


def _moved(end: Expr, shift: Expr, scale: Expr) -> Expr:
    return end if end is INF or end is MINUS_INF else shift + scale * end


def by_case(exprs: Sequence[Expr], given: Given, across: Given | None = None) -> list[Array]:
    """Expressions with a row for each case. The values in `across` vary along the rows."""
    values = {leaf: x[:, None] for leaf, x in given.items()} | (across or {})
    shape = np.broadcast_shapes(*(x.shape for x in values.values()))
    return [np.broadcast_to(x, shape) for x in compute(exprs, values)]


def at_points(exprs: Sequence[Expr], given: Given, case: Index, own: Given) -> Array:
    """Expressions at points, shape (expressions, points)."""
    values = {leaf: x[0] if (x == x[0]).all() else x[case] for leaf, x in given.items()} | own
    return np.array([np.broadcast_to(x, case.shape) for x in compute(exprs, values)])


def _marks(part: WeightedComponent, given: Given, others: Sequence[WeightedComponent]) -> list[Array]:
    """Where the integrand under a component may bend sharply: at its kink, and where the others take over."""
    found = []
    for each in (part, *others):
        found += by_case([each.shift + each.scale * kink for kink in each.base.kinks()], given)
    for other in others:
        ends = [_moved(end, other.shift, other.scale) for end in other.base.support()[:2]] + [other.low, other.high]
        found += by_case([end for end in ends if end is not INF and end is not MINUS_INF], given)
        found.append(other.at_logits(np.array([-9.0, 0, 9]), given))
    return found


def continuous_points(
    distribution: Derived,
    given: Given,
    low: Array,
    high: Array,
    rule: LogitRule = USUAL,
    beside: Sequence[WeightedComponent] = (),
) -> Points:
    """Points whose weights add up to P(low < Y <= high). They also resolve the components `beside` its own."""
    parts = components(distribution)
    found = []
    for part in parts:
        weight, first, last = by_case([part.weight, part.low, part.high], given)
        first = np.maximum(first, low[:, None])
        last = np.minimum(last, high[:, None])
        if part.base.discrete or part.base.is_semicontinuous:  # a mass at 0
            case = np.flatnonzero((low < 0) & (high >= 0))
            (mass,) = by_case([exp(part.base.logpdf(ZERO))], given)
            found.append(Points(case, np.zeros(len(case)), (weight * mass)[case, 0]))
            first = np.maximum(first, 0)
        if part.base.discrete:
            continue
        others = [other for other in (*parts, *beside) if other is not part and not other.base.discrete]
        cuts = np.hstack([first, *_marks(part, given, others), last])
        cuts = np.sort(np.clip(cuts, first, np.maximum(first, last)), axis=1)
        found.append(_panel_points(part, given, cuts, rule))
    return Points(*map(np.concatenate, zip(*found, strict=True)))


def _panel_points(part: WeightedComponent, given: Given, cuts: Array, rule: LogitRule) -> Points:
    """The rule's points between each two `cuts`, placed on the component's probability scale."""
    weight, shift, scale = by_case([part.weight, part.shift, part.scale], given)
    below, above = by_case([part.base.logcdf(_Y), part.base.logsf(_Y)], given, {_Y: (cuts - shift) / scale})
    # A panel's probability is a difference in the smaller tail, which keeps its digits.
    is_left = below[:, 1:] < above[:, :-1]
    larger = np.where(is_left, below[:, 1:], above[:, :-1])
    smaller = np.where(is_left, below[:, :-1], above[:, 1:])
    log_mass = larger + np.log(-np.expm1(smaller - larger))
    case, panel = np.nonzero(log_mass + np.log(weight) > _LEAST_LOG_MASS)
    log_mass = log_mass[case, panel, None]
    weights = (weight[case] * np.exp(log_mass + rule.log_weights)).ravel()

    lower = np.logaddexp(below[case, panel, None], log_mass + log_expit(rule.logits)).ravel()
    upper = np.logaddexp(above[case, panel + 1, None], log_mass + log_expit(-rule.logits)).ravel()
    small = np.minimum(lower, upper)
    rest = np.log1p(-np.exp(small))
    tails = {_LOWER: np.where(lower < upper, small, rest), _UPPER: np.where(lower < upper, rest, small)}

    start = np.repeat(cuts[case, panel], len(rule.logits))
    stop = np.repeat(cuts[case, panel + 1], len(rule.logits))
    case = np.repeat(case, len(rule.logits))
    value = at_points([part.shift + part.scale * part.base.solve(_LOWER, _UPPER)], given, case, tails)[0]
    return Points(case, np.clip(value, np.nextafter(start, stop), np.nextafter(stop, start)), weights)


def lattice_points(
    distribution: Derived, given: Given, low: Array, high: Array, cell: Callable[[Array], Array]
) -> Points:
    """Whole numbers, and weights with which they stand for all the cells that meet (low, high] in a sum.

    `cell` gives the number of the cell that holds each value, for an array with a row for each case.
    """
    start, stop = by_case(distribution.span(), given)
    start = np.maximum(start, low[:, None])
    stop = np.minimum(stop, high[:, None])
    places, lowest = _lattice_marks(distribution, given, start, stop)
    first = cell(np.maximum(start, lowest)) - 1
    last = cell(np.minimum(stop, np.fmax.reduce(places, axis=1, keepdims=True))) + 2
    growing = _GROWING[: 1 + np.searchsorted(_GROWING, np.nanmax(last - first, initial=0))]
    shrinking = np.where(np.isfinite(stop), last - growing, last)
    edges = np.hstack([first, last, cell(places), cell(places) + 1, first + growing, shrinking])

    is_short = last - first <= _FEW_PANELS * _PANEL
    count = _FEW_PANELS + 1
    edges[:, :count] = np.where(is_short, first + _PANEL * np.arange(count), edges[:, :count])
    edges[:, count:] = np.where(is_short, last, edges[:, count:])
    edges = np.sort(np.clip(edges, first, last), axis=1)

    case, panel = np.nonzero(np.diff(edges, axis=1) > 0)
    lengths, which = np.unique(edges[case, panel + 1] - edges[case, panel], return_inverse=True)
    offsets, weights = (x[which] for x in lattice_rules(lengths, _PANEL))
    used = weights != 0
    return Points(np.repeat(case, used.sum(axis=1)), (edges[case, panel, None] + offsets)[used], weights[used])


def _lattice_marks(distribution: Derived, given: Given, start: Array, stop: Array) -> tuple[Array, Array]:
    """For each case: the values at which to cut the lattice, and the lowest value that has any probability."""
    marks = []
    lowest = []
    for part in components(distribution):
        if part.base.discrete:
            exprs = part.base.mean(), part.base.variance(), part.shift, part.scale
            mean, variance, shift, scale = by_case(exprs, given)
            centre = shift + scale * mean
            sd = scale * np.sqrt(variance)
            reach = 12 * sd + 45 * scale * np.fmax(variance / mean, 0.3)  # a tail falls at least geometrically
            marks.append(centre + sd * _SPREADS)
            marks.append(np.maximum(centre, start) + reach * np.array([0.15, 0.3, 0.6, 1]))
            lowest.append(np.minimum(centre, stop) - reach)
        else:
            marks.append(part.at_logits(np.arange(-26.0, 27, 2), given))
            if part.low is not MINUS_INF or part.high is not INF:
                marks.append(WeightedComponent(distribution).at_logits(np.array([-26.0, -9, -3, 0, 3, 9, 26]), given))
            lowest += [mark[:, :1] for mark in marks[-2:]]
        breaks = [*by_case([part.low, part.high], given), *_marks(part, given, ())]
        marks += [np.where(np.isfinite(x), x, np.nan) for x in breaks]
    return np.hstack(marks), np.fmin.reduce(np.hstack(lowest), axis=1, keepdims=True)


def points(distribution: Distribution, given: Given) -> Points:
    """Points and probabilities for an expectation over the whole distribution."""
    far = np.full(len(next(iter(given.values()))), math.inf)
    if distribution.event is Event.LABEL and (categories := distribution.category_weights()):
        chances = np.hstack(by_case(categories.probabilities, given))
        case, code = np.indices(chances.shape).reshape(2, -1)
        return Points(case, code.astype(float), chances.ravel())
    assert isinstance(distribution, Derived)
    if not distribution.discrete:
        return continuous_points(distribution, given, -far, far)
    case, value, weight = lattice_points(distribution, given, -far, far, np.floor)
    weight = weight * at_points([exp(distribution.logpdf(_Y))], given, case, {_Y: value})[0]
    return Points(*(x[np.abs(weight) > 1e-300] for x in (case, value, weight)))


def edge_power(distribution: Derived, given: Given, upper: bool) -> Array:
    """The power of the distance at which the probability near a finite end of the support vanishes."""
    far, near = -16.0, -22.0  # two log probabilities of the tail

    def quantile(log_tail: float) -> Expr:
        tail, rest = constant(log_tail), constant(math.log1p(-math.exp(log_tail)))
        return distribution.solve(rest, tail) if upper else distribution.solve(tail, rest)

    low, high = distribution.support()[:2]
    end, at_far, at_near = by_case([high if upper else low, quantile(far), quantile(near)], given)
    power = (far - near) / np.log((at_far - end) / (at_near - end))
    return np.asarray(np.nan_to_num(power[:, 0], nan=0.0, posinf=math.inf, neginf=0.0))
