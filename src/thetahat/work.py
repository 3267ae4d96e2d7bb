"""Long work in pieces: shared among workers, with its progress on show, and stopped cleanly by Ctrl-C."""

import pickle
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from thetahat.errors import Error, FitError, ModelError
from thetahat.progress_bars import Bars, Loop, available_bars

Task = TypeVar("Task")
Result = TypeVar("Result")

#: Seconds before a bar appears, and between two drawings of it.
_PATIENCE, _REDRAW = 0.7, 0.15


class Submitter(Protocol):
    """A `concurrent.futures` executor, or a Dask client."""

    def submit(self, function: Any, /, *args: Any) -> Any:
        """Start a call, and give its future."""


#: None works in this thread, a number in that many threads.
Workers: TypeAlias = int | Submitter | None


class _ThreadPattern(threading.local):
    """The message pattern of a warnings filter. It matches nothing, except in a thread that sets its own.

    It runs no Python code, so no other thread can change the filters while a warning is checked against them.
    """

    pattern = "(?!)"
    match: Callable[[str], object] = re.compile(pattern).match

    def __reduce__(self) -> tuple[Any, ...]:
        return re.compile, (self.pattern,)  # scikit-learn sends the filters to its worker processes


@contextmanager
def ignore_warnings(category: type[Warning] = Warning, message: str = "") -> Iterator[None]:
    """Ignore this thread's warnings of a category, whose text starts with the regular expression `message`.

    `warnings.catch_warnings` silences every thread, and for good if two threads leave it in the wrong order.
    """
    own = _ThreadPattern()
    own.pattern = message
    own.match = re.compile(message).match
    entry = ("ignore", own, category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        vars(own).clear()  # `catch_warnings` in another thread may have copied the entry
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)


class _Monitor:
    """The nested loops of one thread, which another thread draws once they have lasted. So a long step shows too.

    While one thread has a loop open, those of any others are not shown: they are its workers, or would fight for the
    same lines.
    """

    def __init__(self) -> None:
        self.loops: list[Loop] = []
        self._lock = threading.RLock()
        self._owner = 0
        self._is_watched = False
        self._make_bars: Callable[[], Bars] | None = None
        self._bars: Bars | None = None

    def open(self, loop: Loop, make_bars: Callable[[], Bars]) -> None:
        with self._lock:
            if not self.loops:
                self._owner, self._make_bars = threading.get_ident(), make_bars
            if self._owner != threading.get_ident():
                return
            self.loops.append(loop)
            if not self._is_watched:
                with suppress(RuntimeError):  # no thread can start once Python is shutting down
                    threading.Thread(target=self._watch, name="thetahat progress", daemon=True).start()
                    self._is_watched = True

    def close(self, loop: Loop) -> None:
        with self._lock:
            if loop in self.loops:
                del self.loops[self.loops.index(loop) :]  # with any inner one that Ctrl-C kept from closing
            if not self.loops and self._bars is not None:
                bars, self._bars = self._bars, None
                with suppress(OSError):
                    bars.close()

    def _watch(self) -> None:
        """Draw until no loop is open. Many short loops in a row thus share one thread."""
        while True:
            time.sleep(_REDRAW)
            with self._lock, suppress(OSError):  # a terminal that has gone is no reason to stop the work
                if not self.loops or self._make_bars is None:
                    self._is_watched = False
                    return
                if lasting := [loop for loop in self.loops if loop.seconds > _PATIENCE]:
                    self._bars = self._bars or self._make_bars()
                    self._bars.draw(lasting)


_monitor = _Monitor()


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. Every long loop reports here, and loops may be nested.

    A bar shows on a terminal or in a notebook, and only if the work lasts. This also serves as a decorator, for work
    that has no steps to count.
    """
    loop = Loop(label, total)
    if (make_bars := available_bars()) is None:
        yield loop.advance
        return
    try:
        _monitor.open(loop, make_bars)
        yield loop.advance
    finally:
        _monitor.close(loop)


def reported_loops() -> list[Loop]:
    """The loops that are on show, or will be if they last, from the outermost on."""
    return list(_monitor.loops)


def run_each(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    workers: Workers,
    label: str,
    *,
    sizes: Sequence[int] | None = None,
    until: Callable[[list[Result]], bool] | None = None,
) -> list[Result]:
    """`function` of each task, in order. For other processes both must pickle, so use no lambda or closure.

    Progress counts the tasks' `sizes`, by default 1 each. The work stops once `until` holds of the results so far.
    """
    if not (workers is None or hasattr(workers, "submit") or (isinstance(workers, int) and workers > 0)):
        raise ModelError(f"workers is a positive number, an executor or a Dask client, not {workers!r}.")
    # As one opaque call each, since Dask would look inside a tuple for tasks of its own.
    calls = [partial(function, task) for task in tasks]
    sizes = sizes or [1] * len(tasks)
    with ExitStack() as stack:
        advance = stack.enter_context(progress(label, sum(sizes)))
        pool = workers
        if isinstance(pool, int):
            # A task may call code that uses `catch_warnings`, whose threads restore the filters in any order.
            stack.enter_context(warnings.catch_warnings())
            pool = stack.enter_context(ThreadPoolExecutor(pool))
        futures: list[Any] = []
        stack.callback(_cancel, futures)
        for call in calls:
            futures.append(None if pool is None else _submit(pool, call))
        results = []
        for call, future, size in zip(calls, futures, sizes, strict=True):
            results.append(call() if future is None else _outcome(future, call, pool))
            advance(size)
            if until is not None and until(results):
                break
        return results


def try_submit(pool: Submitter, call: Callable[[], object]) -> Any:
    """The call's future. It is None once the main thread has ended, after which Python's executors take no work."""
    try:
        return pool.submit(call)
    except RuntimeError as error:
        # A pool that has run threads says only that it is shut down, as one that its owner closed does.
        if "interpreter shutdown" in str(error) or not threading.main_thread().is_alive():
            return None
        raise


def _cancel(futures: list[Any]) -> None:
    for future in futures:
        if future is not None and not future.done():
            future.cancel()


def _is_dask(pool: object) -> bool:
    return type(pool).__module__.startswith("distributed")


def _submit(pool: Any, call: Callable[[], object]) -> Any:
    try:
        # A pure call would be named by a hash of all its data.
        return pool.submit(call, pure=False) if hasattr(pool, "get_executor") else try_submit(pool, call)
    except Exception as error:  # each kind of pool has its own
        raise FitError(f"The workers did not take the work: {error}. Check that they are still running.") from error


def _outcome(future: Any, call: Callable[[], object], pool: object) -> Any:
    try:
        return future.result()
    except Error:
        raise
    except Exception as error:
        if isinstance(error, BrokenExecutor) or _is_dask(error):
            raise FitError(
                f"The workers stopped before the work was done: {error}\nCheck their memory, and that they have "
                'thetahat. A script that starts processes needs an `if __name__ == "__main__":` guard.'
            ) from error
        if not (isinstance(pool, ThreadPoolExecutor) or _is_dask(pool)):
            _check_pickles(call)
        raise


def _check_pickles(call: Callable[[], object]) -> None:
    try:
        pickle.dumps(call)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ModelError(
            f"The work cannot be sent to other processes: {error}\nDefine your functions with def at the top level of "
            "a module, or use threads (workers=4) or a Dask client."
        ) from None
