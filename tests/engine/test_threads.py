"""Threads change the time that a call takes, and nothing else."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from thetahat.engine import ops
from thetahat.engine.graph import column, parameter
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.threads import share, thread_count, threads
from thetahat.errors import Error

PROGRAM = program([ops.log1p(ops.exp(parameter("a") * column("x")))], {"a": 0}, "kernel")


def work(problems, size):
    rng = np.random.default_rng(size)
    return rng.normal(size=(problems, 1)), Rows(size, {"x": rng.normal(size=size)})


@pytest.mark.parametrize(("problems", "size"), [(1, 300_001), (7, 20_003), (5000, 19)])
def test_neither_threads_nor_the_batch_change_a_bit(problems, size):
    theta, rows = work(problems, size)
    expected = np.logaddexp(0, theta * rows.columns["x"])
    with threads(1):
        sums, values = PROGRAM.sums(theta, rows), PROGRAM.values(theta, rows)
    np.testing.assert_allclose(values[0], expected, rtol=1e-14)
    np.testing.assert_allclose(sums[:, 0], expected.sum(axis=1), rtol=1e-14)
    for count in (2, 5):
        with threads(count):
            np.testing.assert_array_equal(PROGRAM.sums(theta, rows), sums)
            np.testing.assert_array_equal(PROGRAM.values(theta, rows), values)
            np.testing.assert_array_equal(PROGRAM.sums(theta[-1:], rows), sums[-1:])


def test_several_python_threads_may_call_at_once():
    theta, rows = work(8, 100_000)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda one: PROGRAM.sums(one[None], rows)[0], theta))
    np.testing.assert_array_equal(found, PROGRAM.sums(theta, rows))


def test_a_forked_child_has_threads_of_its_own():
    script = """
import os, threading
from thetahat.engine.threads import share, threads
meeting = threading.Barrier(2, timeout=20)
with threads(2):
    share(lambda _: meeting.wait(), range(2))
    if child := os.fork():
        print(os.waitpid(child, 0)[1])
    else:
        share(lambda _: meeting.wait(), range(2))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0\n"


def test_work_is_done_in_a_thread_that_outlives_the_main_one():
    script = """
import threading, time
from thetahat.engine.threads import share, threads
from thetahat.work import run_each
with threads(2):
    share(abs, range(3))
def late():
    threading.main_thread().join()
    time.sleep(0.2)  # until the idle pool has shut itself down
    done = []
    with threads(2):
        share(done.append, range(3))
    print(sorted(done), run_each(abs, [-1, -2], 2, ""))
threading.Thread(target=late).start()
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[0, 1, 2] [1, 2]\n"


def test_an_interrupt_drops_the_remaining_pieces():
    done = []

    def piece(k):
        if k == 3:
            raise KeyboardInterrupt
        done.append(k)

    with threads(1), pytest.raises(KeyboardInterrupt):
        share(piece, range(100))
    assert done == [0, 1, 2]


def test_the_count_comes_from_the_context_then_the_environment(monkeypatch):
    monkeypatch.setenv("THETAHAT_THREADS", "3")
    with threads(5):
        assert thread_count() == 5
    assert thread_count() == 3
    monkeypatch.setenv("THETAHAT_THREADS", "many")
    with pytest.raises(Error, match="THETAHAT_THREADS is 'many'"):
        thread_count()
    with pytest.raises(Error, match="1 or more"), threads(0):
        pass
