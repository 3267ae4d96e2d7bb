"""Integrals of exp(g) for a batch of problems at once, in logarithms.

An integrator gets g, each problem's limits and its marks (hints, one row per problem). It places its nodes in panels:
rows of equal length, of which a problem may own any number.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.quadrature.rules import clenshaw_curtis

#: g, given the owner of each panel and the panels' nodes.
LogIntegrand: TypeAlias = Callable[[Index, Array], Array]


class WeightedNodes(NamedTuple):
    """Each problem's log integral, and the share of it that every node carries."""

    log_total: Array
    owner: Index
    points: Array
    shares: Array


Integrator: TypeAlias = Callable[[LogIntegrand, Array, Array, Array], WeightedNodes]
_Panels: TypeAlias = tuple[Index, Array, Array]  # owners, nodes, and the log of each node's term

_EPS = float(np.finfo(float).eps)
MOST_TERMS = 1 << 22  # of one sum


def _collect(size: int, parts: list[_Panels]) -> WeightedNodes:
    owner, points, terms = parts[0] if len(parts) == 1 else (np.concatenate(x) for x in zip(*parts, strict=True))
    top = np.full(size, -np.inf)
    np.maximum.at(top, owner, terms.max(axis=1))
    shares = np.exp(terms - np.where(np.isfinite(top), top, 0)[owner, None])
    total = np.bincount(owner, shares.sum(axis=1), size)
    shares /= total[owner, None]
    return WeightedNodes(np.where(np.isfinite(top), top + np.log(total), top), owner, points, shares)


def decaying(g: LogIntegrand, low: Array, high: Array, marks: Array) -> WeightedNodes:
    """From 0 to infinity, for a smooth concave g that is largest near 0. The one mark is its shortest length scale.

    It is the trapezoid rule after the change of variable exp(t - exp(-t)) (Takahasi and Mori 1974).
    """
    owner, parts = np.arange(len(low)), list[_Panels]()
    top = np.full(len(low), -np.inf)
    for first in range(-36, 1200, 84):
        t = np.arange(first, first + 84) / 10
        unit = np.exp(t - np.exp(-t))
        points = marks[owner] * unit
        terms = g(owner, points) + np.log(unit * (1 + np.exp(-t)) / 10)
        parts.append((owner, points, terms))
        top[owner] = np.maximum(top[owner], terms.max(axis=1))
        owner = owner[terms[:, -1] > top[owner] - 45]
        if not len(owner):
            break
    nodes = _collect(len(low), parts)
    return nodes._replace(log_total=nodes.log_total + np.log(marks[:, 0]))


def counting(g: LogIntegrand, low: Array, high: Array, marks: Array) -> WeightedNodes:
    """The sum over the whole numbers from low to high. It is NaN past MOST_TERMS terms."""
    feasible = high - low < MOST_TERMS
    panels = np.where(feasible, np.maximum(high - low, 0) // 16 + 1, 1).astype(np.intp)
    owner = np.repeat(np.arange(len(low)), panels)
    within = np.arange(len(owner)) - (np.cumsum(panels) - panels)[owner]
    points = (low[owner] + 16 * within)[:, None] + np.arange(16)
    nodes = _collect(len(low), [(owner, points, np.where(points <= high[owner, None], g(owner, points), -np.inf))])
    return nodes._replace(log_total=np.where(feasible, nodes.log_total, np.nan))


_NODES, _WEIGHTS = clenshaw_curtis(24)
_ERROR = _WEIGHTS.copy()
_ERROR[::2] -= clenshaw_curtis(12).weights
_REACH = 230.0  # distances run from 1e-100 to 1e100, whose cubes do not overflow
_STEPS = np.array([np.inf, 36, 12, 4, 1.5, 0])  # a bounded arm's first panels, in log distance below its length
_ROUNDS, _MOST_PANELS = 26, 600


def _arms(low: Array, high: Array, marks: Array) -> tuple[Index, Array]:
    """The first panels: their owners, and rows of (origin, direction, start, end, the arm's start, its open end)."""
    inner = np.column_stack([np.zeros(len(low)), marks])
    inner = np.clip(np.where(np.isfinite(inner), inner, 0), low[:, None], high[:, None])
    cuts = np.sort(np.column_stack([low, inner, high]), axis=1)
    origin = np.column_stack([cuts[:, :-1], cuts[:, 1:]])
    length = np.tile(np.diff(cuts, axis=1) / 2, 2)
    owner, arm = np.nonzero(np.isfinite(origin) & (length > 0))
    origin, length = origin[owner, arm], length[owner, arm]
    endless = np.isinf(length)
    last = np.where(endless, np.maximum(_REACH, np.log(np.abs(origin)) + 50), np.log(length))
    first = np.minimum(np.where(origin == 0, -_REACH, np.log(2 * _EPS * np.abs(origin))), last - 1)
    edges = np.where(
        endless[:, None],
        np.linspace(first, last, len(_STEPS), axis=1),
        np.maximum(last[:, None] - _STEPS, first[:, None]),
    )
    which, step = np.nonzero(np.diff(edges, axis=1) > 0)
    direction = np.where(arm < cuts.shape[1] - 1, 1.0, -1.0)
    ends = edges[which, step], edges[which, step + 1], first[which], np.where(endless, last, np.nan)[which]
    return owner[which], np.column_stack([origin[which], direction[which], *ends])


def adaptive(g: LogIntegrand, low: Array, high: Array, marks: Array) -> WeightedNodes:
    """Between any limits. The marks are places where g may have a peak, a kink or a pole.

    Arms reach out from every limit and mark, and from 0, in the logarithm of the distance, so no length is special.
    Panels are quartered until a rule and its embedded half agree. Both include a panel's ends, so a peak that falls
    between nodes still draws the refinement towards itself. NaN or +inf counts only next to some of the mass:
    elsewhere it is taken for overflow or rounding.
    """
    size = len(low)
    owner, panels = _arms(low, high, marks)
    # A first, empty panel for each problem carries the verdict on limits that are not numbers.
    blank = np.zeros((size, len(_NODES)))
    parts = [(np.arange(size), blank, blank + np.where(np.isnan(low) | np.isnan(high), np.nan, -np.inf)[:, None])]
    settled = np.full(size, -np.inf)
    for depth in range(_ROUNDS):
        if not len(owner):
            break
        origin, direction, start, end, first, last = panels.T
        width = end - start
        u = start[:, None] + width[:, None] * _NODES
        points = origin[:, None] + direction[:, None] * np.exp(u)
        heights = g(owner, points) + u
        fault = heights.max(axis=1)
        heights[~(heights < np.inf)] = -np.inf
        highest = heights.max(axis=1)
        relative = np.exp(heights - np.where(np.isfinite(highest), highest, 0)[:, None])
        area = np.einsum("pn,n->p", relative, _WEIGHTS)
        mass = np.where(np.isfinite(highest), np.log(area * width) + highest, highest)
        total = settled.copy()
        np.logaddexp.at(total, owner, mass)
        share = np.exp(mass - total[owner])
        error = np.abs(np.einsum("pn,n->p", relative, _ERROR)) / area
        noise = 4 * _EPS * (np.abs(origin) * np.exp(-end) + np.abs(highest) + 1 / width)
        rough = (error * share > 1e-10) & (error > noise) | (share > 1e-17) & (error > np.maximum(noise, 0.01))
        broken = ~(fault < np.inf) & (share > 1e-10) & (width < 2)
        split = rough & ~broken & (depth < _ROUNDS - 1)
        split &= np.bincount(owner, split, size)[owner] * 4 < _MOST_PANELS
        terms = heights + np.log(_WEIGHTS) + np.log(width)[:, None]
        terms[broken] = fault[broken, None]
        _extend(terms, heights, u, ~split & (start == first), 0, 8)
        _extend(terms, heights, u, ~split & (end == last), -1, -9)
        kept = ~split & (mass > -np.inf) & ~(share < 1e-24)
        parts.append((owner[kept], points[kept], terms[kept]))
        np.logaddexp.at(settled, owner[kept], mass[kept])
        edges = np.linspace(start[split], end[split], 5, axis=1)
        owner, panels = np.repeat(owner[split], 4), np.repeat(panels[split], 4, axis=0)
        panels[:, 2], panels[:, 3] = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    return _collect(size, parts)


def _extend(terms: Array, heights: Array, u: Array, outermost: Array, end: int, inner: int) -> None:
    """Add what lies past an arm's end to its last node, as a power law: infinite if that does not fall."""
    rows = np.flatnonzero(outermost & np.isfinite(heights[:, end]))
    rate = (heights[rows, inner] - heights[rows, end]) / np.abs(u[rows, inner] - u[rows, end])
    # Next to an origin other than 0, rounding blurs the rate, and a steep fall is no sign of a pole.
    rate = np.where((end == 0) & (u[rows, end] > -_REACH) & (rate <= 1e-3), 1, rate)
    terms[rows, end] = np.logaddexp(terms[rows, end], np.where(rate > 1e-3, heights[rows, end] - np.log(rate), np.inf))


def sample(g: LogIntegrand, nodes: WeightedNodes, problems: Index, rng: np.random.Generator) -> Array:
    """A random point for each of `problems`, given `adaptive`'s nodes: a panel by its share, then rejection in it."""
    usable = np.flatnonzero(np.isfinite(nodes.log_total)[nodes.owner] & (nodes.shares.sum(axis=1) > 0))
    usable = usable[np.argsort(nodes.owner[usable], kind="stable")]
    owner, points, ends = nodes.owner[usable], nodes.points[usable], np.cumsum(nodes.shares[usable].sum(axis=1))
    drawn, waiting = np.full(len(problems), np.nan), np.flatnonzero(np.isfinite(nodes.log_total[problems]))
    if not len(waiting):
        return drawn
    first, last = (np.searchsorted(owner, problems[waiting], side) for side in ("left", "right"))
    panel = np.clip(np.searchsorted(ends, np.append(0, ends)[first] + rng.random(len(waiting))), first, last - 1)
    # A panel is even in the log of the distance from its origin, so its ends and its middle give its width in that.
    start, middle, end = points[:, 0], points[:, len(_NODES) // 2], points[:, -1]
    width = 2 * np.log((end - middle) / (middle - start))
    width = np.where(np.isfinite(width) & (width != 0), width, 1e-9)
    ceiling = np.fmax.reduce(g(owner, points) + width[:, None] * _NODES, axis=1) + 0.05
    for _ in range(2000):
        place, wide = rng.random(len(waiting)), width[panel]
        drawn[waiting] = start[panel] + (end - start)[panel] * np.expm1(wide * place) / np.expm1(wide)
        refused = ~(g(owner[panel], drawn[waiting]) + wide * place - ceiling[panel] > np.log(rng.random(len(panel))))
        waiting, panel = waiting[refused], panel[refused]
        if not len(waiting):
            break
    return drawn
