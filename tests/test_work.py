"""Shared work leaves the process's warnings and output as it found them."""

import io
import math
import pickle
import sys
import threading
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import thetahat as th
from thetahat import work
from thetahat.work import ignore_warnings, progress, reported_loops, run_each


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


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(work, "_PATIENCE", -1)
    monkeypatch.setattr(work, "_REDRAW", 0.002)
    monkeypatch.setenv("TERM", "xterm")


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It was never drawn.")


def test_nested_loops_show_during_a_long_step_while_prints_stay_on_stdout(monkeypatch, at_once):
    out, err = io.StringIO(), Terminal()
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)
    with progress("Testing [b]"), progress("Resampling", 2000) as advance:
        advance(1500)
        wait_for(lambda: "1,500/2,000" in err.getvalue())
        print("the user's own")
    assert out.getvalue() == "the user's own\n"
    assert "Testing [b]" in err.getvalue()
    assert sys.stderr is err


def test_a_notebook_gets_one_output_that_is_emptied_at_the_end(monkeypatch, at_once):
    outputs, updates = [], []

    def display(bundle, **options):
        outputs.append(bundle)
        return SimpleNamespace(update=lambda bundle, raw: updates.append(bundle["text/html"]))

    shell = SimpleNamespace(kernel=object())
    ipython = SimpleNamespace(get_ipython=lambda: shell, display=SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    with progress("a < b", 4) as advance:
        advance(3)
        wait_for(lambda: any('a &lt; b <progress value="3" max="4">' in each for each in updates))
    assert len(outputs) == 1
    assert updates[-1] == ""


def test_piped_output_and_short_work_show_nothing(monkeypatch):
    for err, expected in ((io.StringIO(), []), (Terminal(), ["Resampling"])):
        monkeypatch.setattr(sys, "stderr", err)
        monkeypatch.setattr(work, "_PATIENCE", math.inf)
        with progress("Resampling"):
            assert [loop.label for loop in reported_loops()] == expected
        assert not err.getvalue()


def test_workers_threads_and_an_interrupt_leave_no_loop_behind(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())

    def labels(_):
        with progress("inner"):
            return [loop.label for loop in reported_loops()]

    def interrupted(_):
        raise KeyboardInterrupt

    assert run_each(labels, [0], None, "outer") == [["outer", "inner"]]
    assert not any("inner" in each for each in run_each(labels, range(4), 2, "outer"))
    with pytest.raises(KeyboardInterrupt):
        run_each(interrupted, [0], None, "outer")
    assert not reported_loops()


def test_work_stops_once_its_results_suffice():
    assert run_each(abs, range(-9, 0), None, "", until=lambda results: sum(results) > 20) == [9, 8, 7]
