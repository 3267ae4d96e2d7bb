"""The links between eliminated variables and a dense border, as a matrix with a column for each such variable.

Its products would fill the border in entry by entry. They go straight to a dense matrix instead.
Values on the links have the shape (problems, vectors, links).
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from thetahat.numerics.arrays import Array, Index

#: A pair of links costs as much as this many multiplications in a dense product, and a call to scipy as so many.
_PAIR_COST, _SPARSE_START = 40, 2_000_000


class BorderLinks(ABC):
    """The pattern of such a matrix."""

    #: How many numbers a product holds for one vector.
    room: int

    @abstractmethod
    def outer(self, left: Array, right: Array) -> Array:
        """left·rightᵀ, shape (problems, vectors, border, border). `left` has no axis of vectors."""

    @abstractmethod
    def applied(self, matrices: Array, right: Array) -> Array:
        """matrices·right on the links alone, for symmetric matrices of shape (problems, border, border)."""


def border_links(owners: Index, ends: Index, size: int) -> BorderLinks:
    """For links that are grouped by their owners, and end at places in a border of this size."""
    column = np.cumsum(np.diff(owners, prepend=-1) != 0) - 1
    degrees = np.bincount(column)
    is_full = len(degrees) * size**2 < _SPARSE_START + _PAIR_COST * int(degrees @ degrees)
    return _FullLinks(column, ends, size) if is_full else _PairedLinks(column, ends, size)


class _FullLinks(BorderLinks):
    """Filled up with zeros, for BLAS."""

    def __init__(self, column: Index, ends: Index, size: int) -> None:
        self._shape = int(column[-1]) + 1, size
        self._places = column * size + ends
        self.room = self._shape[0] * size

    def _filled(self, values: Array) -> Array:
        full = np.zeros((*values.shape[:-1], self.room))
        full[..., self._places] = values
        return full.reshape(*values.shape[:-1], *self._shape)

    def outer(self, left: Array, right: Array) -> Array:
        return self._filled(left[:, None]).swapaxes(-1, -2) @ self._filled(right)

    def applied(self, matrices: Array, right: Array) -> Array:
        product = self._filled(right) @ matrices[:, None]
        return product.reshape(*right.shape[:-1], self.room).take(self._places, axis=-1)


class _PairedLinks(BorderLinks):
    """As a list of all the pairs of links with one owner, which are the entries of one sparse matrix."""

    def __init__(self, column: Index, ends: Index, size: int) -> None:
        self._size = size
        #: The pairs come in the order of their first end, which keeps to one row of the border at a time.
        self._order = np.argsort(ends, kind="stable")
        degrees = np.bincount(column)
        partners = degrees[column[self._order]]
        self.room = int(partners.sum())
        self._starts = np.concatenate([[0], np.cumsum(partners)])
        first_link = (np.cumsum(degrees) - degrees)[column[self._order]]
        self._second = np.repeat(first_link - self._starts[:-1], partners) + np.arange(self.room)
        self._places = np.repeat(ends[self._order] * size, partners) + ends[self._second]

    def outer(self, left: Array, right: Array) -> Array:
        from scipy.sparse import csc_array

        size = self._size
        products = np.empty((*right.shape[:2], size, size))
        for own, vectors, out in zip(left, right, products, strict=True):
            pairs = csc_array((own.take(self._second), self._places, self._starts), shape=(size**2, len(own)))
            for vector, product in zip(vectors, out, strict=True):
                product[:] = (pairs @ vector[self._order]).reshape(size, size)
        return products.swapaxes(-1, -2)

    def applied(self, matrices: Array, right: Array) -> Array:
        from scipy.sparse import csr_array

        links = len(self._order)
        products = np.empty(right.shape)
        for matrix, vectors, out in zip(matrices, right, products, strict=True):
            pairs = csr_array((matrix.take(self._places), self._second, self._starts), shape=(links, links))
            for vector, product in zip(vectors, out, strict=True):
                product[self._order] = pairs @ vector
        return products
