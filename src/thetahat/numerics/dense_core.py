"""The dense part of a sparse factorisation, for a batch of symmetric matrices S, by LAPACK."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property

import numpy as np

from thetahat.numerics.arrays import Array, Mask

#: From this size, a factorisation or a product costs more than the search for a way around it.
LARGE_CORE = 200
#: A vector is a combination of others if they leave less than this share of its length.
_DEPENDENT = 1e-10


class DenseCore:
    """A matrix that is not positive definite is replaced by one that is, and marked as `modified`."""

    def __init__(self, matrices: Array) -> None:
        self._roots, self.modified = _cholesky(matrices)
        self.pivots = np.einsum("bii->bi", self._roots) ** 2

    def solve(self, rights: Array) -> Array:
        """S⁻¹ times vectors of shape (problems, vectors, size)."""
        from scipy.linalg.lapack import dpotrs

        return np.array([dpotrs(root.T, vectors.T)[0].T for root, vectors in zip(self._roots, rights, strict=True)])

    @cached_property
    def inverse(self) -> Array:
        """S⁻¹."""
        from scipy.linalg.lapack import dpotri

        inverses = np.empty(self._roots.shape)
        for root, inverse in zip(self._roots, inverses, strict=True):
            triangle = dpotri(root.T)[0]  # the other triangle keeps the root's zeros
            np.add(triangle, triangle.T, out=inverse)
        np.einsum("bii->bi", inverses)[:] /= 2
        return inverses

    def trace_products(self, halves: Array, weights: Array) -> Array:
        """trace(W·S⁻¹·A·S⁻¹·B) for each pair of matrices, each of which is one of `halves` plus its transpose.

        `halves` has shape (problems, matrices, size, size), and `weights` are the diagonals of W.
        """
        count, number, size, _ = halves.shape
        if size >= LARGE_CORE:
            return np.array([self._sparing_products(at, halves[at], weights[at]) for at in range(count)])
        solved = self.inverse[:, None] @ (halves + halves.swapaxes(2, 3))
        transposed = np.multiply(solved.swapaxes(2, 3), weights[:, None, None], order="C")
        flat = count, number, size * size
        return np.asarray(solved.reshape(flat) @ transposed.reshape(flat).swapaxes(1, 2))

    def _sparing_products(self, at: int, halves: Array, weights: Array) -> Array:
        """The same for one problem, with no product for a combination of S, the identity and the earlier matrices.

        A random vector shows which those are. Of the derivatives by the variances of two crossed factors and of their
        noise, two are.
        """
        root, inverse = self._roots[at], self.inverse[at]
        probe = np.random.default_rng(0).standard_normal(len(root))
        images = [root @ (probe @ root), probe]
        solved = [inverse]  # S⁻¹ times each matrix that has an image, but for S itself
        shares = np.zeros((len(halves), 2 + len(halves)))
        for half, own in zip(halves, shares, strict=True):
            image = half @ probe + probe @ half
            if (found := _shares_in(image, np.array(images))) is not None:
                own[: len(found)] = found
            else:
                own[len(images)] = 1
                images.append(image)
                solved.append(inverse @ (half + half.T))
        traces = np.zeros((2 + len(halves), 2 + len(halves)))
        traces[0, 0] = weights.sum()
        for i, first in enumerate(solved, 1):
            traces[0, i] = traces[i, 0] = weights @ first.diagonal()
            for j, second in enumerate(solved[:i], 1):
                traces[i, j] = traces[j, i] = weights @ np.einsum("kl,lk->k", first, second)
        return np.asarray(shares @ traces @ shares.T)


def _shares_in(vector: Array, basis: Array) -> Array | None:
    """The coefficients, if any, with which the rows of `basis` add up to the vector without cancelling."""
    lengths = np.linalg.norm(basis, axis=1)
    if not np.isfinite(lengths.sum() + vector.sum()):
        return None
    shares = np.linalg.lstsq(basis.T / lengths, vector)[0] / lengths
    error = np.linalg.norm(shares @ basis - vector) + np.finfo(float).eps * (np.abs(shares) @ lengths)
    return shares if error <= _DEPENDENT * np.linalg.norm(vector) else None


def _cholesky(dense: Array) -> tuple[Array, Mask]:
    """Lower factors, and which matrices needed a shift. One bad matrix makes NumPy raise for the whole stack."""
    if not np.isfinite(dense.sum()):
        dense = np.where(np.isfinite(dense), dense, 0.0)
    with suppress(np.linalg.LinAlgError):
        return np.asarray(np.linalg.cholesky(dense), dtype=float), np.zeros((len(dense), 1), dtype=bool)
    if len(dense) > 1:
        roots, modified = zip(*map(_cholesky, np.array_split(dense, 2)), strict=True)
        return np.concatenate(roots), np.concatenate(modified)
    values, vectors = np.linalg.eigh(dense)
    values = np.maximum(np.abs(values), np.maximum(1.0, 1e-10 * np.abs(values).max()))
    root = np.linalg.cholesky((vectors * values[:, None]) @ vectors.swapaxes(1, 2))
    return np.asarray(root, dtype=float), np.ones((1, 1), dtype=bool)
