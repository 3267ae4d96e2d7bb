"""Long work in pieces: shared among workers, with a progress bar on a terminal, and stopped cleanly by Ctrl-C."""

import pickle
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from thetahat.errors import Error, FitError, ModelError

Task = TypeVar("Task")
Result = TypeVar("Result")

_PATIENCE = 0.7  # seconds before a bar appears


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


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. The bar shows only on a terminal, and only if the work lasts."""
    began = time.monotonic()
    done = 0
    bars: list[Any] = []
    with ExitStack() as stack:

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            if not bars and time.monotonic() - began > _PATIENCE and sys.stderr and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                # By default rich would print the user's own standard output above the bar, and so on stderr.
                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                stack.enter_context(bar)
                bars.append((bar, bar.add_task(label, total=total)))
            for bar, task in bars:
                bar.update(task, completed=done)

        yield advance


def run_each(function: Callable[[Task], Result], tasks: Sequence[Task], workers: Workers, label: str) -> list[Result]:
    """`function` of each task, in order. For other processes both must pickle, so use no lambda or closure."""
    if not (workers is None or hasattr(workers, "submit") or (isinstance(workers, int) and workers > 0)):
        raise ModelError(f"workers is a positive number, an executor or a Dask client, not {workers!r}.")
    # As one opaque call each, since Dask would look inside a tuple for tasks of its own.
    calls = [partial(function, task) for task in tasks]
    with ExitStack() as stack:
        advance = stack.enter_context(progress(label, len(tasks)))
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
        for call, future in zip(calls, futures, strict=True):
            results.append(call() if future is None else _outcome(future, call, pool))
            advance(1)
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
