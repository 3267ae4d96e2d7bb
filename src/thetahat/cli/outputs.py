"""The files that a command writes: --plot, --report and --save."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from thetahat.errors import DataError
from thetahat.report.files import as_path


def check_outputs(inputs: Iterable[str], **outputs: str | None) -> None:
    """Before the work: refuse a path that cannot be written, or that would overwrite an input or another output."""
    taken = {os.path.realpath(path): "an input" for path in inputs if "\0" not in path and os.path.isfile(path)}
    for option, name in outputs.items():
        if name is None:
            continue
        path = as_path(name)
        if option == "plot":
            from thetahat.report.canvas import picture_kind

            picture_kind(path)
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            why = "it is a folder" if os.path.isdir(path) else f"there is no folder {path.parent}"
            raise DataError(f"Cannot write {name}: {why}. Choose another path for --{option}.")
        if (other := taken.setdefault(os.path.realpath(path), f"--{option}")) != f"--{option}":
            raise DataError(f"--{option} {name} would overwrite {other}. Choose another path.")


def write_outputs(result: Any, *, plot: str | None = None, report: str | None = None, save: str | None = None) -> None:
    """Write each file that was asked for."""
    if save is not None:
        result.save(save)
    if report is not None:
        result.report(report)
    if plot is not None:
        from thetahat.report.canvas import offscreen, save_figure

        with offscreen():
            save_figure(result.plot(), plot)


@contextmanager
def writing(result: Any, **outputs: str | None) -> Iterator[None]:
    """Write the files after the printing within, also if that goes to a reader that has stopped, such as head."""
    try:
        yield
    finally:
        write_outputs(result, **outputs)
