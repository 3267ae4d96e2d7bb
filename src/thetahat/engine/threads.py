"""Spreading pieces of work over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from thetahat.errors import Error
from thetahat.work import try_submit

_Piece = TypeVar("_Piece")
_LIMIT: ContextVar[int | None] = ContextVar("threads", default=None)
_MOST = 256


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Let the kernels that this thread calls use `count` threads. None means the default."""
    if count is not None and count < 1:
        raise Error(f"The number of threads must be 1 or more, but is {count}.")
    token = _LIMIT.set(count)
    try:
        yield
    finally:
        _LIMIT.reset(token)


def thread_count() -> int:
    """The count set by `threads`, else by THETAHAT_THREADS, else the number of CPUs that the process may use."""
    if count := _LIMIT.get():
        return count
    if text := os.environ.get("THETAHAT_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise Error(f"THETAHAT_THREADS is {text!r}. Set it to a whole number of 1 or more, or unset it.")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share(work: Callable[[_Piece], None], pieces: Iterable[_Piece]) -> None:
    """Do each piece once, in any order. The caller takes pieces too, so it sees Ctrl-C after each of its own."""
    queue = deque(pieces)

    def drain() -> None:
        while True:
            try:
                piece = queue.popleft()
            except IndexError:
                return
            work(piece)

    try:
        helpers = [try_submit(_pool(), drain) for _ in range(min(thread_count(), len(queue), _MOST) - 1)]
        drain()
    finally:
        queue.clear()
    for helper in helpers:
        if helper is not None and not helper.cancel():
            helper.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST, "thetahat")  # threads start only when none is idle


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads
