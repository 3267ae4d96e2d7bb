"""The drawing of progress: on a terminal by rich, and in a notebook as HTML that needs no widgets."""

from __future__ import annotations

import html
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol


@dataclass(eq=False)
class Loop:
    """A loop that is running. Its `total` is None if it cannot be known beforehand."""

    label: str
    total: int | None
    done: int = 0
    began: float = field(default_factory=time.monotonic)

    def advance(self, amount: int) -> None:
        """Count some more as done."""
        self.done += amount

    @property
    def seconds(self) -> float:
        """For how long it has run."""
        return time.monotonic() - self.began

    @property
    def status(self) -> str:
        """What is done, and the time that it took."""
        elapsed = str(timedelta(seconds=int(self.seconds)))
        if self.total is not None:
            return f"{self.done:,}/{self.total:,}  {elapsed}"
        return f"{self.done:,}  {elapsed}" if self.done else elapsed


class Bars(Protocol):
    """A bar for each of some nested loops."""

    def draw(self, loops: Sequence[Loop]) -> None:
        """Replace what is shown."""

    def close(self) -> None:
        """Leave no trace."""


class _TerminalBars:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        # By default rich would print the user's own standard output above the bars, and so on stderr.
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
        self._live.start()

    def draw(self, loops: Sequence[Loop]) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 1))
        for loop in loops:
            table.add_row(Text(loop.label), ProgressBar(loop.total, loop.done, width=30), Text(loop.status))
        self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()


class _NotebookBars:
    def __init__(self) -> None:
        self._handle: Any = sys.modules["IPython"].display.display({"text/html": ""}, raw=True, display_id=True)

    def draw(self, loops: Sequence[Loop]) -> None:
        lines = []
        for loop in loops:
            share = "" if loop.total is None else f' value="{loop.done}" max="{loop.total}"'
            lines.append(f"{html.escape(loop.label)} <progress{share}></progress> {loop.status}")
        self._handle.update({"text/html": "<br>".join(lines)}, raw=True)

    def close(self) -> None:
        self.draw([])


def available_bars() -> Callable[[], Bars] | None:
    """What makes bars that someone would see. None if the output is piped, or if this is a worker process."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is not None and multiprocessing.parent_process() is not None:
        return None
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_ipython is not None and getattr(get_ipython(), "kernel", None) is not None:
        return _NotebookBars
    try:
        return _TerminalBars if sys.stderr.isatty() else None
    except (AttributeError, ValueError):  # there is no stderr, or it is closed
        return None
