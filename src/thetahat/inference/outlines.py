"""The outline of the region in which the joint profile likelihood of two targets is above a cut-off.

The region is cut into slices. A stiff quadratic penalty holds one target at each of many values, and the profile solver
finds both ends of the other. That follows a curved ridge, which rays from the estimate would leave. A few slices the
other way check the result, since a slice finds only one stretch of a region that is bent back on itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import Expr
from thetahat.estimate.optimum import Optimum
from thetahat.inference.profiles import SHORT_OF_CUTOFF, profiles_of, targets_of
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.bordered import Symmetric
from thetahat.numerics.bordered_curvature import curvature_of
from thetahat.optimize.constrained import QuadraticPenalty, Targets
from thetahat.optimize.maximise import maximise
from thetahat.optimize.profile import profile_limits
from thetahat.optimize.trust_region import first_dataset

_SLICES, _CHECKING_SLICES, _MOST_SLICES, _REFINEMENTS = 32, 8, 160, 5
#: The roots at which a target's own profile is found, as shares of the cut-off. The slices start from its points.
_RIDGE_SHARES = np.linspace(0, 1, 7)[1:-1]
#: rho over the curvature across the region. The penalty is then about 1e-4 of the drop, and is corrected for.
_STIFFNESS = 1e4
#: An open region is traced to this many times the distance at which a quadratic log-likelihood would end.
_OPEN_REACH = 3.0
#: A positive target that reaches 0 is sliced down to this share of its other end.
_NEAR_ZERO = 1e-5
#: As shares of the region's extent: a corner that is worth more slices, and a point that is not on the outline.
_CORNER = 0.004
_OFF_OUTLINE = 0.02


class Edge(IntEnum):
    """What ends a region at a point of its outline."""

    CUTOFF = 0
    #: A bound, an edge of the support, or a sheer drop.
    BOUND = 1
    #: Nothing: the region runs on to infinity.
    OPEN = 2
    UNKNOWN = 3


@dataclass(frozen=True)
class Outline:
    """Points (count × 2) in order around one piece of a region, and the `Edge` of each. The last is the first again."""

    points: Array
    edges: Index


@dataclass(frozen=True)
class _Extent:
    """How far a piece reaches in one target, on the scale on which it is traced, and the points on the way."""

    ends: Array
    edges: Index
    #: The target, in ascending order, and the coordinates at some points of its own profile.
    ridge: Array
    theta: Array
    #: ±1 if the target is ±exp of what is traced and reaches 0, so that even steps are not those of the logarithm.
    sign: float

    def _even(self, traced: Array) -> Array:
        return self.sign * np.exp(self.sign * traced) if self.sign else traced

    def shares(self, traced: Array) -> Array:
        """Values as shares of the extent."""
        low, high = self._even(self.ends)
        return np.asarray((self._even(traced) - low) / (high - low))

    def at(self, shares: Array) -> Array:
        """The inverse of `shares`."""
        low, high = self._even(self.ends)
        even = low + shares * (high - low)
        return np.asarray(self.sign * np.log(self.sign * even) if self.sign else even)


@dataclass(frozen=True)
class _Slices:
    """For each slice and each of its two ends: the held and the free target (slices × 2 × 2), and the `Edge`."""

    shares: Array
    points: Array
    edges: Index

    def joined(self, other: _Slices) -> _Slices:
        order = np.argsort(np.append(self.shares, other.shares))
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Slices(*(np.concatenate(pair)[order] for pair in pairs))


def distances_to_path(points: Array, path: Array) -> Array:
    """How far each point is from the nearest segment of a path."""
    steps = np.diff(path, axis=0)
    offsets = points[:, None] - path[:-1]
    along = (offsets * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=1), np.finfo(float).tiny)
    return np.asarray(np.linalg.norm(offsets - np.clip(along, 0, 1)[..., None] * steps, axis=2).min(axis=1))


def _corners(path: Array) -> Array:
    """How far each inner point of a path is from the line through its neighbours."""
    chord, offset = path[2:] - path[:-2], path[1:-1] - path[:-2]
    return np.asarray(np.abs(chord[:, 0] * offset[:, 1] - chord[:, 1] * offset[:, 0]) / np.linalg.norm(chord, axis=1))


def _encloses(path: Array, point: Array) -> bool:
    """Whether a ray from the point crosses a closed path an odd number of times."""
    (x, y), (next_x, next_y) = (path[:-1] - point).T, (path[1:] - point).T
    crosses = ((x > 0) != (next_x > 0)) & (y - x * (next_y - y) / (next_x - x) > 0)
    return bool(crosses.sum() % 2)


class RegionTracer:
    """Traces the regions of two expressions. `roots` are the cut-offs of √deviance."""

    def __init__(self, optimum: Optimum, exprs: Sequence[Expr], roots: Array) -> None:
        self.optimum, self.likelihood, self.roots = optimum, optimum.likelihood, roots
        self.exprs, self.signs = targets_of(self.likelihood, exprs)
        profiles = profiles_of(optimum, exprs)
        self.start, self.scales = profiles.ends.theta[0], profiles.scale[::2]
        if optimum.ridges.size:  # on a ridge, the size of an estimate says nothing of its scale
            self.scales = np.fmax(self.scales, np.linalg.norm(self._gradients() * optimum.unit, axis=1))
        #: By how much a point on the way beat the maximum, and whether a part of a region may have been missed.
        self.excess = 0.0
        self.is_incomplete = False

    @np.errstate(all="ignore")
    def outlines(self) -> list[list[Outline]]:
        """For each root, the piece about the estimate, and those about other local maxima that lie apart from it."""
        found: list[list[Outline]] = [[] for _ in self.roots]
        paths: list[list[tuple[Array, Sequence[_Extent]]]] = [[] for _ in self.roots]
        for start in [self.start, *self.optimum.rivals]:
            point = self._values(start[None])[0]
            least = self._root(start[None])[0]
            wanted = [
                at
                for at, root in enumerate(self.roots)
                if least < root - SHORT_OF_CUTOFF * bool(found[at])
                and not any(_encloses(path, _shares(extents, point)) for path, extents in paths[at])
            ]
            if not wanted:
                continue
            both = [self._extents(which, start, least, self.roots[wanted]) for which in (0, 1)]
            for at, extents in zip(wanted, zip(*both, strict=True), strict=True):
                for outline in self._pieces(extents, self.roots[at]):
                    paths[at].append((_path(extents, outline), extents))
                    found[at].append(self._untraced(outline))
        return found

    def _targets(self, which: int, count: int) -> Targets:
        return Targets([self.exprs[which]], self.likelihood.transform.layout, first_dataset(count))

    def _values(self, theta: Array) -> Array:
        return np.asarray(self.likelihood.evaluate(self.exprs, theta)[..., 0].T)

    def _gradients(self) -> Array:
        return np.array([self.likelihood.jacobian(expr, self.start[None])[0, 0] for expr in self.exprs])

    def _root(self, theta: Array) -> Array:
        return np.asarray(np.sqrt(2 * np.maximum(self.optimum.value - self.likelihood.value(theta), 0)))

    def _untraced(self, outline: Outline) -> Outline:
        """The outline in the user's quantities. One that is positive is bounded by 0, and not open there."""
        points = np.where(self.signs == 0, outline.points, self.signs * np.exp(self.signs * outline.points))
        is_bounded = (outline.edges == Edge.OPEN) & ~np.isinf(points).any(axis=1)
        return Outline(points, np.where(is_bounded, Edge.BOUND, outline.edges))

    def _extents(self, which: int, start: Array, least: float, roots: Array) -> list[_Extent]:
        """For each root. Those that are open on one side all end at one place, beyond those that are not."""
        every = np.append(roots, np.sqrt(least**2 + (roots.max() ** 2 - least**2) * _RIDGE_SHARES**2))
        signed = np.concatenate([-every, every])
        count, scale, sign = len(signed), self.scales[which], self.signs[which]
        problem = self.likelihood, self._targets(which, count), np.tile(start, (count, 1)), first_dataset(count)
        limits = profile_limits(*problem, signed, np.full(count, scale), maximum=np.full(count, self.optimum.value))
        self.excess = max(self.excess, float(limits.excess.max()))
        theta = np.vstack([start, limits.theta])
        ridge = self._values(theta)[:, which]
        centre, order = ridge[0], np.argsort(ridge)
        ends, reached = (part.reshape(2, -1)[:, : len(roots)] for part in (limits.target, limits.root))
        edges = _edges(ends, reached, roots)
        ends = np.where(np.isnan(ends), ridge[1:].reshape(2, -1)[:, : len(roots)], ends)
        farthest = np.max(np.abs(ends - centre), axis=1, where=np.isfinite(ends), initial=0)
        cuts = centre + np.array([-1, 1]) * np.maximum(_OPEN_REACH * roots.max() * scale, 1.5 * farthest)
        extents = []
        for own, kinds in zip(ends.T, edges.T, strict=True):
            is_zero = sign * own == -np.inf
            own = np.where(np.isinf(own), cuts, own)
            own = np.where(is_zero, own[::-1] + sign * np.log(_NEAR_ZERO), own)
            extents.append(_Extent(own, kinds, ridge[order], theta[order], sign if is_zero.any() else 0.0))
        return extents

    def _pieces(self, extents: Sequence[_Extent], root: float) -> list[Outline]:
        """The outline from slices one way, if slices the other way agree with it, and otherwise both."""
        is_linear = [len(linear_names(expr, names_in(expr))) == len(names_in(expr)) for expr in self.exprs]
        first = int(is_linear[1] and not is_linear[0])  # a curved penalty takes the solver more steps
        one = self._outline(first, extents, root, _SLICES)
        if _lies_on(extents, self._outline(1 - first, extents, root, _CHECKING_SLICES), one):
            return self._complete([one])
        other = self._outline(1 - first, extents, root, _SLICES)
        for outline, rival in sorted([(other, one), (one, other)], key=lambda pair: Edge.UNKNOWN in pair[0].edges):
            if _covers(extents, outline, rival):
                return self._complete([outline])
        self.is_incomplete = True
        return self._complete([one, other])

    def _complete(self, outlines: list[Outline]) -> list[Outline]:
        self.is_incomplete |= any((outline.edges == Edge.UNKNOWN).any() for outline in outlines)
        return outlines

    def _outline(self, held: int, extents: Sequence[_Extent], root: float, count: int) -> Outline:
        """Slices lie closer together near the ends, where an ellipse turns fastest, and are added at corners."""
        own, other = extents[held], extents[1 - held]
        slices = self._slices(held, own, root, (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2)
        for _ in range(_REFINEMENTS if count == _SLICES else 0):
            heights = np.clip(other.shares(slices.points[..., 1]), 0, 1)
            corners = [_corners(np.column_stack([slices.shares, side])) > _CORNER for side in heights.T]
            beside = np.convolve(np.any(corners, axis=0), [1, 1]) > 0
            if not beside.any() or len(slices.shares) + beside.sum() > _MOST_SLICES:
                break
            middles = (slices.shares[:-1] + slices.shares[1:])[beside] / 2
            slices = slices.joined(self._slices(held, own, root, middles))

        # Between the two sides, each end of the extent has a point that says how it ends.
        is_lost = np.asarray(np.isnan(slices.points).any(axis=(1, 2)))
        is_beside_lost = np.convolve(is_lost, [1, 1, 1], "same") > 0
        points = slices.points[~is_lost]
        edges = np.where(is_beside_lost[:, None], Edge.UNKNOWN, slices.edges)[~is_lost]
        if not len(points):
            return Outline(self._values(self.start[None]).repeat(2, axis=0), np.full(2, Edge.UNKNOWN))
        caps = points[[0, -1]].mean(axis=1)
        caps[:, 0] = np.where(own.edges == Edge.OPEN, [-np.inf, np.inf], caps[:, 0])
        caps[:, 1] = np.where(np.isfinite(caps[:, 1]), caps[:, 1], other.at(np.array(0.5)))
        around = np.vstack([caps[0], points[:, 0], caps[1], points[::-1, 1], caps[0]])
        first, last = np.where(is_lost[[0, -1]], Edge.UNKNOWN, own.edges)
        kinds = np.concatenate([[first], edges[:, 0], [last], edges[::-1, 1], [first]])
        is_new = np.append(True, (around[1:] != around[:-1]).any(axis=1))
        return Outline(around[is_new][:, :: 1 - 2 * held], kinds[is_new])

    def _conditional_scale(self, which: int) -> float:
        """The standard error of one target if the other were known, or a stand-in for it."""
        if self.optimum.doubtful.any() or self.optimum.ridges.size:
            return float(self.scales[which])
        gradients = self._gradients()
        (first, shared), (_, second) = gradients @ self.optimum.compact_covariance @ gradients.T
        return float(self.scales[which] * np.sqrt(np.fmax(1 - shared**2 / (first * second), 1e-10)))

    def _slices(self, held: int, extent: _Extent, root: float, shares: Array) -> _Slices:
        count, centres = len(shares), extent.at(shares)
        theta = np.column_stack([np.interp(centres, extent.ridge, values) for values in extent.theta.T])
        rho = _STIFFNESS / min(self._conditional_scale(held), np.ptp(extent.ends) or np.inf) ** 2
        every, targets = np.arange(count), self._targets(held, count)
        for softening in (1e-3, 1.0):  # a weak first penalty lets the other coordinates follow
            rhos = np.full(count, softening * rho)
            penalised = QuadraticPenalty(self.likelihood, first_dataset(count), targets, rhos, centres)
            middle = maximise(penalised, theta, every, iterations=100)
            theta = middle.theta

        points = np.repeat(self._values(theta)[:, None, [held, 1 - held]], 2, axis=1)
        edges = np.full((count, 2), Edge.CUTOFF, dtype=np.intp)
        is_tip = ((shares == 0) & (extent.edges[0] == Edge.CUTOFF)) | ((shares == 1) & (extent.edges[1] == Edge.CUTOFF))
        points[is_tip, :, 0] = centres[is_tip, None]
        is_inside = 2 * (self.optimum.value - middle.value) < root**2
        is_lost = ~is_inside & ~is_tip & ~(self._root(theta) < root + SHORT_OF_CUTOFF)
        points[is_lost] = np.nan
        if len(cut := np.flatnonzero(is_inside & ~is_tip)):
            points[cut], edges[cut] = self._ends(
                held, penalised, theta[cut], middle.compact_information[cut], cut, root
            )
        return _Slices(shares, points, edges)

    def _ends(
        self, held: int, penalised: QuadraticPenalty, theta: Array, information: Symmetric, slices: Index, root: float
    ) -> tuple[Array, Index]:
        """Both ends of some slices, from the highest point of each."""
        free, count = 1 - held, 2 * len(slices)
        gradient = self.likelihood.jacobian(self.exprs[free], theta)[:, 0]
        pulled = curvature_of(information, self.likelihood.interior(theta)).solve(gradient)
        errors = np.sqrt((pulled * gradient).sum(axis=1))
        scales = np.where(errors > 0, np.minimum(errors, self.scales[free]), self._conditional_scale(free))
        sides = np.tile([-1.0, 1.0], len(slices))
        problem = penalised, self._targets(free, count), theta.repeat(2, axis=0), slices.repeat(2)
        limits = profile_limits(*problem, sides * root, scales.repeat(2), maximum=np.full(count, self.optimum.value))
        self.excess = max(self.excess, float(limits.excess.max()))

        # Each end lies exactly on the joint profile. A Newton step undoes the penalty's effect on its cut-off.
        points = self._values(limits.theta)[:, [held, free]]
        edges = _edges(limits.target, limits.root, root)
        step = (root**2 - self._root(limits.theta) ** 2) / (2 * limits.root * limits.slope)
        is_smooth = (edges == Edge.CUTOFF) & (np.abs(step) < np.abs(limits.target - self._values(problem[2])[:, free]))
        points[:, 1] = np.where(
            is_smooth, points[:, 1] + step, np.where(np.isnan(limits.target), points[:, 1], limits.target)
        )
        return points.reshape(-1, 2, 2), edges.reshape(-1, 2)


def _edges(ends: Array, reached: Array, root: Array | float) -> Index:
    """The `Edge` of each end of a profile, given the signed root that it reached."""
    reasons = [np.isnan(ends), np.isinf(ends), np.abs(reached) < root - SHORT_OF_CUTOFF]
    return np.select(reasons, [Edge.UNKNOWN, Edge.OPEN, Edge.BOUND], Edge.CUTOFF).astype(np.intp)


def _shares(extents: Sequence[_Extent], points: Array) -> Array:
    return np.stack([extent.shares(points[..., at]) for at, extent in enumerate(extents)], axis=-1)


def _path(extents: Sequence[_Extent], outline: Outline) -> Array:
    return np.clip(_shares(extents, outline.points), 0, 1)


def _strays(extents: Sequence[_Extent], tested: Outline, outline: Outline) -> Array:
    """The points of one outline that are within the traced extents, and not on another outline."""
    points = _shares(extents, tested.points[tested.edges != Edge.OPEN])
    points = points[(np.abs(points - 0.5) < 0.5 + _OFF_OUTLINE).all(axis=1)]
    return np.asarray(points[distances_to_path(points, _path(extents, outline)) > _OFF_OUTLINE])


def _lies_on(extents: Sequence[_Extent], tested: Outline, outline: Outline) -> bool:
    return not len(_strays(extents, tested, outline)) and Edge.UNKNOWN not in outline.edges


def _covers(extents: Sequence[_Extent], outline: Outline, tested: Outline) -> bool:
    return all(_encloses(_path(extents, outline), point) for point in _strays(extents, tested, outline))
