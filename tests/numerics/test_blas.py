"""BLAS keeps to one thread for small matrices, and always gets its threads back."""

import threading

import numpy as np
import pytest
import scipy.linalg
from threadpoolctl import threadpool_info, threadpool_limits

from thetahat.numerics.blas import blas_threads_for, eigh


def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def usual():
    with threadpool_limits(2, "blas"):
        yield counts()


def test_only_small_matrices_are_held_to_one_thread(usual):
    with blas_threads_for(100_000, 100):
        assert counts() == usual
    with blas_threads_for(100, 10):
        with blas_threads_for(100, 10):
            pass
        assert counts() <= {1}
    assert counts() == usual


def test_an_error_restores_the_limit(usual):
    with pytest.raises(KeyError), blas_threads_for(100, 10):
        raise KeyError
    assert counts() == usual


def test_threads_that_overlap_restore_the_limit(usual):
    entered, may_leave = threading.Event(), threading.Event()

    def other():
        with blas_threads_for(5, 5):
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with blas_threads_for(5, 5):
        thread.start()
        entered.wait()
    may_leave.set()
    thread.join()
    assert counts() == usual


@pytest.mark.parametrize("size", [3, 40])
def test_eigh_agrees_with_scipy(size):
    matrix = np.cov(np.random.default_rng(0).normal(size=(size, 99)))
    assert eigh(matrix[None])[0][0] == pytest.approx(scipy.linalg.eigvalsh(matrix))
