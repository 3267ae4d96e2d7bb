"""Shared work leaves the process's warnings and output as it found them."""

import io
import math
import pickle
import sys
import threading
import warnings

import numpy as np

import thetahat as th
from thetahat import work
from thetahat.work import ignore_warnings, progress, run_each


def test_warnings_are_ignored_by_thread_category_and_text():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with ignore_warnings(UserWarning, "quiet"):
            warnings.warn("quiet here", UserWarning, 1)
            warnings.warn("loud", UserWarning, 1)
            warnings.warn("quiet category", FutureWarning, 1)
            thread = threading.Thread(target=warnings.warn, args=("quiet elsewhere",))
            thread.start()
            thread.join()
            assert pickle.loads(pickle.dumps(warnings.filters[0]))[1].pattern == "quiet"
        warnings.warn("quiet afterwards", UserWarning, 1)
    assert [str(one.message) for one in caught] == ["loud", "quiet category", "quiet elsewhere", "quiet afterwards"]


def test_filters_are_restored_in_any_order():
    before = list(warnings.filters)
    first, second = ignore_warnings(), ignore_warnings()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert warnings.filters == before


def test_tasks_that_catch_warnings_themselves_leave_no_filter():
    before = list(warnings.filters)
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first():
        with warnings.catch_warnings(action="ignore"):
            first_in.set()
            second_in.wait()
        first_out.set()

    def second():
        first_in.wait()
        with warnings.catch_warnings(action="ignore"):
            second_in.set()
            first_out.wait()

    run_each(lambda task: task(), [first, second], 2, "")
    assert warnings.filters == before


def test_an_untraced_function_never_silences_another_thread():
    heard = []

    def listen():
        try:
            warnings.warn("from another thread", RuntimeWarning, 1)
        except RuntimeWarning:  # the tests' own filter makes it an error
            heard.append(True)
        else:
            heard.append(False)

    def decay(t, a, k):
        thread = threading.Thread(target=listen)
        thread.start()
        thread.join()
        warnings.warn("from the function", RuntimeWarning, 1)
        return np.array([a * math.exp(-k * u) for u in t])

    t = np.linspace(0, 4, 30)
    data = {"t": t, "y": 3 * np.exp(-t) + np.random.default_rng(0).normal(0, 0.1, 30)}
    fit = th.fit("y ~ normal(decay(t, a, k), s)", data, functions={"decay": decay}, start={"a": 3, "k": 1})
    assert fit.ok
    assert set(heard) == {True}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_prints_stay_on_stdout_while_a_bar_shows(monkeypatch):
    out, err = io.StringIO(), Terminal()
    monkeypatch.setattr(work, "_PATIENCE", -1)
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Resampling", 2) as advance:
        advance(1)
        print("the user's own")
    assert out.getvalue() == "the user's own\n"
    assert "Resampling" in err.getvalue()
