"""Keeping BLAS to one thread on small matrices.

Its threads wait for each other in a busy loop. On a small matrix that takes longer than the work, and on a machine
that has other things to do it takes tens of times longer.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from thetahat.numerics.arrays import Array

#: Multiplications in one operation from which threads repay their waiting: some milliseconds of work.
_WORTH_THREADS = 10**8
#: Up to this size LAPACK finds eigenvectors by the QR algorithm, which starts no threads.
_NEVER_THREADED = 25
#: The limit is the whole process's, so one thread at a time may set it, and that thread restores it.
_LIMITING = threading.Lock()


@contextmanager
def blas_threads_for(rows: int, columns: int) -> Iterator[None]:
    """Hold BLAS to one thread, unless products and factorisations of a matrix of this shape repay more."""
    if rows * columns * min(rows, columns) >= _WORTH_THREADS or not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _LIMITING.release()


def eigh(matrices: Array) -> tuple[Array, Array]:
    """`np.linalg.eigh`, on as many threads as one of the matrices repays."""
    size = matrices.shape[-1]
    if size <= _NEVER_THREADED:
        return np.linalg.eigh(matrices)
    with blas_threads_for(size, size):
        return np.linalg.eigh(matrices)


@cache
def _libraries() -> Any:
    """The loaded BLAS libraries. Finding them takes 10 ms, and setting their limits 20 µs."""
    import scipy.linalg  # noqa: F401  (scipy has a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
