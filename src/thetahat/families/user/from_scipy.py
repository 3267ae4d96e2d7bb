"""A family from a distribution of scipy.stats, with scipy's arguments: the shapes, then loc and scale."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from thetahat.engine.elementwise import Elementwise
from thetahat.engine.graph import ONE, ZERO, Expr, Operand, constant
from thetahat.engine.implicit import blank, fill
from thetahat.engine.ops import exp, where
from thetahat.engine.special.stable import ln
from thetahat.errors import ModelError
from thetahat.families.base import COUNT, POSITIVE, REAL, Domain
from thetahat.families.derived import is_constant
from thetahat.families.user import probing
from thetahat.families.user.base import UNTRACED_COST, UserFamily, in_blanks
from thetahat.families.user.from_function import graph_of
from thetahat.numerics.arrays import Array, Mask


class ScipyFamily(UserFamily):
    """`loc` and `scale` may be left out, as in scipy. Counts have neither."""

    def __init__(self, distribution: Any, discrete: bool) -> None:
        self._distribution = distribution
        shapes = [name.strip() for name in (distribution.shapes or "").split(",") if name]
        self._count = len(shapes)
        domains, valid = self._shape_domains()
        arguments = dict(zip(shapes, domains, strict=True)) | ({} if discrete else {"loc": REAL, "scale": POSITIVE})
        self._ends = [self._end(side, valid) for side in (0, 1)]
        self._logpdf, is_traced = self._standard_logpdf(valid, discrete)
        self._tails = [self._called(getattr(distribution, name)) for name in ("logcdf", "logsf")]
        self._quantiles = [self._called(getattr(distribution, name)) for name in ("ppf", "isf")]
        at_ends = (
            probing.values_at(fill([self._logpdf], [end, *map(blank, range(len(shapes)))])[0], valid)
            for end in self._ends
        )
        closed_low, closed_high = (discrete or bool(np.isfinite(logs).all()) for logs in at_ends)
        self.declare(
            arguments=arguments,
            defaults={} if discrete else {"loc": 0.0, "scale": 1.0},
            support=Domain(-math.inf, math.inf, closed_low, closed_high, discrete),
            group="counts" if discrete else "real",
            cost=1.0 if is_traced else UNTRACED_COST,
        )
        placed = probing.random_probes([REAL, POSITIVE])[: len(valid)]
        self.learn_traits(valid if discrete else np.hstack([valid[: len(placed)], placed]))

    def _called(self, method: Any) -> Expr:
        graph: Expr = in_blanks(Elementwise(self._distribution.name, method).primitive(), self._count + 1)
        return graph

    def _is_valid(self, probes: Array) -> Mask:
        with np.errstate(all="ignore"):
            return np.broadcast_to(~np.isnan(self._distribution.support(*probes.T)[0]), len(probes))

    def _shape_domains(self) -> tuple[list[Domain], Array]:
        """The shapes' ranges, and some valid sets of them. scipy gives NaN for the support at any other."""
        for whole in range(self._count + 1):  # the shapes that are counts come first, as n does
            known: list[Domain | None] = [COUNT if i < whole else None for i in range(self._count)]
            probes = probing.random_probes(known)
            valid = probes[self._is_valid(probes)]
            if len(valid):
                more = probing.varied(valid, range(whole, self._count))
                seen = np.vstack([valid, more[self._is_valid(more)]])
                return [domain or probing.apparent_domain(seen[:, i]) for i, domain in enumerate(known)], valid
        raise ModelError(
            f"No valid shapes were found for scipy's {self._distribution.name}. "
            "Wrap its logpdf in a function, and give th.family the ranges of the arguments."
        )

    def _end(self, side: int, valid: Array) -> Expr:
        """An end of the standard member's support, in the shapes."""
        probes = np.vstack([valid, probing.varied(valid, range(self._count))])
        probes = probes[self._is_valid(probes)]
        ends = np.broadcast_to(self._distribution.support(*probes.T)[side], len(probes))
        if (ends == ends[0]).all():
            return constant(ends[0])
        for i in range(self._count):
            if (ends == probes[:, i]).all():
                return blank(i)
        graph: Expr = in_blanks(
            Elementwise("support", partial(_end, self._distribution, side)).primitive(), self._count
        )
        return graph

    def _standard_logpdf(self, valid: Array, discrete: bool) -> tuple[Expr, bool]:
        """The formula that the distribution's class defines, if it can be traced and agrees with the public method."""
        public = self._distribution.logpmf if discrete else self._distribution.logpdf
        formula = self._distribution._logpmf if discrete else self._distribution._logpdf
        graph, called = graph_of(self._distribution.name, formula, self._count + 1)
        if called is None:
            shapes = valid[:3]
            y = self._distribution.ppf(np.array([0.3, 0.6, 0.9])[: len(shapes)], *shapes.T)
            traced = probing.values_at(graph, np.column_stack([y, shapes]))[:, 0]
            if np.allclose(traced, public(y, *shapes.T), rtol=1e-9, atol=1e-9):
                return graph, True
        return self._called(public), False

    def _split(self, args: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], Expr, Expr]:
        return (args, ZERO, ONE) if self.discrete else (args[:-2], args[-2], args[-1])

    def logpdf(self, y: Expr, *args: Expr) -> Expr:
        shapes, loc, scale = self._split(args)
        return fill([self._logpdf], [(y - loc) / scale, *shapes])[0] - ln(scale)

    def log_mass(self, *args: Expr) -> Expr:
        return ZERO

    def support_bounds(self, *args: Expr) -> tuple[Operand, Operand]:
        shapes, loc, scale = self._split(args)
        ends = fill(self._ends, shapes)
        low, high = (end.number if is_constant(end) and math.isinf(end.number) else loc + end * scale for end in ends)
        return low, high

    def tails(self, y: Expr, *args: Expr) -> tuple[Expr, Expr]:
        if self._closed_form(args):
            return super().tails(y, *args)
        shapes, loc, scale = self._split(args)
        lower, upper = fill(self._tails, [(y - loc) / scale, *shapes])
        return lower, upper

    def quantile_start(self, lower: Expr, upper: Expr, *args: Expr) -> Operand:
        shapes, loc, scale = self._split(args)
        from_below = fill(self._quantiles, [exp(lower), *shapes])[0]
        from_above = fill(self._quantiles, [exp(upper), *shapes])[1]
        return loc + scale * where(lower < upper, from_below, from_above)

    def draw(self, rng: np.random.Generator, *args: Array) -> Array | None:
        if not args:
            return None
        valid = self._is_valid(np.column_stack([np.ravel(arg) for arg in args])[:, : self._count])
        valid = valid.reshape(np.shape(args[0]))
        drawn = np.full(valid.shape, np.nan)
        if valid.any():
            drawn[valid] = self._distribution.rvs(*(arg[valid] for arg in args), size=valid.sum(), random_state=rng)
        return drawn


def _end(distribution: Any, side: int, *shapes: Array) -> Any:
    return distribution.support(*shapes)[side]
