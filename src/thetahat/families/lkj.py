"""The LKJ prior of correlation matrices, whose density is det(R)^(eta - 1) over a constant.

Under it the canonical partial correlations are independent, each a symmetric beta on (-1, 1). That gives the constant
and the draws (Lewandowski, Kurowicka and Joe 2009).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from thetahat.engine.graph import ONE, Expr, constant
from thetahat.engine.ops import equal, times, where
from thetahat.families.base import POSITIVE, Argument, Distribution, Support
from thetahat.families.building import build
from thetahat.families.vector import Evaluate, VectorElement, choose
from thetahat.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Lkj(VectorElement):
    """Independent matrices of these `sizes`, on one row per correlation. `index` is the column of their positions."""

    eta: float
    sizes: tuple[int, ...]
    #: Summed over the matrices.
    log_determinant: Expr
    index: Expr
    #: The position whose row holds the whole joint density. It must be free, as a sampler skips the other rows.
    holder: int

    name = "lkj"
    discrete = False
    reliable = True

    def _shapes(self, size: int) -> Array:
        """The beta shape of each partial correlation, in the order of the upper triangle's rows."""
        return self.eta + (size - 2 - np.triu_indices(size, 1)[0]) / 2

    @cached_property
    def marginal(self) -> Distribution:
        shape = choose([constant(self._shapes(size)[0]) for size in self.sizes for _ in self._shapes(size)], self.index)
        doubled = build("scaled", [build("beta", [shape, shape], {}, ONE), constant(2)], {}, ONE)
        return build("shifted", [doubled, constant(-1)], {}, ONE)

    def share(self, y: Expr) -> Expr:
        shapes = np.concatenate([self._shapes(size) for size in self.sizes])
        log_constant = np.sum((2 * shapes - 1) * math.log(2) + special.betaln(shapes, shapes))
        return where(equal(self.index, self.holder), times(self.eta - 1, self.log_determinant) - log_constant, 0)

    def support(self) -> Support:
        return Support(constant(-1), ONE, True, True)

    def arguments(self) -> list[Argument]:
        return [Argument(constant(self.eta), POSITIVE, "lkj's eta")]

    def map(self, change: Callable[[Expr], Expr]) -> Lkj:
        return replace(self, log_determinant=change(self.log_determinant))

    def draw(self, evaluate: Evaluate, rng: np.random.Generator) -> Array:
        count = len(evaluate(ONE))
        return np.hstack([self._draw_matrix(size, count, rng) for size in self.sizes])

    def _draw_matrix(self, size: int, count: int, rng: np.random.Generator) -> Array:
        shapes = self._shapes(size)
        earlier, later = np.triu_indices(size, 1)
        partial = np.tile(np.eye(size), (count, 1, 1))
        partial[:, later, earlier] = 2 * rng.beta(shapes, shapes, (count, len(shapes))) - 1
        root = partial.copy()
        root[..., 1:] *= np.cumprod(np.sqrt(1 - partial[..., :-1] ** 2), axis=-1)
        return np.asarray((root @ root.swapaxes(1, 2))[:, later, earlier])
