"""The files that a command writes: --plot, --report, --save and CSV."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from thetahat.errors import DataError
from thetahat.report.files import as_path
from thetahat.tables.cells import is_plain


def check_outputs(inputs: Iterable[str], **outputs: str | None) -> None:
    """Before the work: refuse a path that cannot be written, or that would overwrite an input or another output."""
    taken = {os.path.realpath(path): "an input" for path in inputs if "\0" not in path and os.path.isfile(path)}
    for option, name in outputs.items():
        if name is None:
            continue
        path = as_path(name)
        if option == "plot" and not _is_csv(name):
            from thetahat.report.canvas import picture_kind

            picture_kind(path)
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            why = "it is a folder" if os.path.isdir(path) else f"there is no folder {path.parent}"
            raise DataError(f"Cannot write {name}: {why}. Choose another path for --{option}.")
        if (other := taken.setdefault(os.path.realpath(path), f"--{option}")) != f"--{option}":
            raise DataError(f"--{option} {name} would overwrite {other}. Choose another path.")


def write_outputs(
    result: Any,
    *,
    plot: str | None = None,
    report: str | None = None,
    save: str | None = None,
    picture: Mapping[str, Any] | None = None,
) -> None:
    """Write each file that was asked for. `picture` holds the options of the plot."""
    if save is not None:
        result.save(save)
    if report is not None:
        result.report(report)
    if plot is not None:
        from thetahat.report.canvas import offscreen, save_figure
        from thetahat.report.plot_numbers import plot_data

        with offscreen():
            figure = result.plot(**picture or {})
        if _is_csv(plot):
            write_csv(plot_data(figure), plot)
        else:
            save_figure(figure, plot)


def _is_csv(name: str) -> bool:
    return as_path(name).suffix.lower() == ".csv"


@contextmanager
def writing(result: Any, **outputs: Any) -> Iterator[None]:
    """Write the files after the printing within, also if that goes to a reader that has stopped, such as head."""
    try:
        yield
    finally:
        write_outputs(result, **outputs)


def with_blank_rows(frame: Any, before: Sequence[int]) -> Any:
    """A polars frame with an empty row before each of these, so that it lines up with the file that it answers."""
    import polars as pl

    rows = np.insert(np.arange(len(frame)), list(before), -1)
    return frame.select(pl.all().gather(pl.Series(rows).replace(-1, None)))


def write_csv(frame: Any, path: str | os.PathLike[str] | None = None) -> None:
    """Write a frame as CSV in UTF-8, to standard output if there is no path. NaN becomes an empty cell."""
    import narwhals as nw
    import polars as pl

    columns = nw.from_native(frame, eager_only=True).iter_columns()
    texts = [pl.Series(_cell(str(x.name)), [_cell(value) or None for value in x.to_list()], pl.String) for x in columns]
    content = pl.DataFrame(texts).write_csv().encode()
    if path is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return
    try:
        Path(path).write_bytes(content)
    except OSError as error:
        raise DataError(f"Cannot write {os.fspath(path)}: {error.strerror}. Choose another path.") from None


def _cell(value: object) -> str:
    text = "" if value is None else str(value)
    if not isinstance(value, str):
        return "" if text in ("nan", "<NA>", "NaT") else text
    # A leading apostrophe keeps a spreadsheet from running the cell (OWASP, "CSV injection").
    runs = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" + text if runs and not is_plain(text) else text
