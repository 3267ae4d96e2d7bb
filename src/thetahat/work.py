"""Long work in pieces: shared among workers, with a progress bar on a terminal, and stopped cleanly by Ctrl-C."""

import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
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


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount done. The bar shows only on a terminal, and only if the work lasts."""
    began, done, bars = time.monotonic(), 0, list[Any]()
    with ExitStack() as stack:

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            if not bars and time.monotonic() - began > _PATIENCE and sys.stderr and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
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
        advance, results = stack.enter_context(progress(label, len(tasks))), []
        pool = stack.enter_context(ThreadPoolExecutor(workers)) if isinstance(workers, int) else workers
        futures: list[Any] = []
        stack.callback(lambda: [future.cancel() for future in futures if not future.done()])
        if pool is not None:
            futures.extend(_submit(pool, call) for call in calls)
        for i, call in enumerate(calls):
            results.append(_outcome(futures[i], call, pool) if futures else call())
            advance(1)
        return results


def _is_dask(pool: object) -> bool:
    return type(pool).__module__.startswith("distributed")


def _submit(pool: Any, call: Callable[[], object]) -> Any:
    try:
        # A pure call would be named by a hash of all its data.
        return pool.submit(call, pure=False) if hasattr(pool, "get_executor") else pool.submit(call)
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
