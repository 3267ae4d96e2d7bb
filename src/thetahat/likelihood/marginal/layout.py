"""The one vector through which a graph reads the latents' standard variables, and whatever else a method gives it."""

from __future__ import annotations

import numpy as np

from thetahat.engine.graph import Expr, column, gather
from thetahat.numerics.arrays import Array

#: The vector's name. In a program's inputs it follows the coordinates.
LATENT_VECTOR = "#latent"
#: A column that holds the number of levels in a batch.
N_LEVELS = "#levels"


def entry_column(a: int, b: int) -> str:
    """The column of each row's entry between two random-effect terms, in the sparse curvature of the latents.

    The diagonal comes first, so for a term with itself this is the column of its level index.
    """
    return f"#level{a}" if a == b else f"#entry{a}.{b}"


class LatentLayout:
    """The vector as named segments, of which "z" is the first. All but the last have the same `length`.

    That length is a column, and no constant, so that one compiled graph serves batches of every size.
    """

    def __init__(self, *after_z: str, length: str = N_LEVELS) -> None:
        self._segments = ("z", *after_z)
        self._length = length

    def read(self, segment: str, index: str) -> Expr:
        """The element of a segment that the column `index` names."""
        if before := self._segments.index(segment):
            return gather(LATENT_VECTOR, before * column(self._length) + column(index))
        return gather(LATENT_VECTOR, column(index))

    def pack(self, theta: Array, z: Array, **others: Array) -> Array:
        """A program's inputs. A segment that is not given is 0."""
        rest = [others[name] if name in others else np.zeros_like(z) for name in self._segments[1:]]
        return np.concatenate([theta, z, *rest], axis=-1)


Z_ALONE = LatentLayout()


def standard_variable(term: int) -> Expr:
    """Each row's z in the random-effect term at this position."""
    return Z_ALONE.read("z", entry_column(term, term))
