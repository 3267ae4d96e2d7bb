"""Files and standard input. The content decides the format, since extensions are often wrong."""

import io
import sys
from pathlib import Path
from typing import Any

from thetahat.errors import DataError, listing, nearest
from thetahat.tables.cells import certain, decimal_marks, is_number, strip
from thetahat.tables.columns import cell_text
from thetahat.tables.grid import HEAD, Row, filled
from thetahat.tables.layout import build_table
from thetahat.tables.table import Table

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx, xlsb and ods; xls
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY", b"7z\xbc\xaf")


def read_file(path: str) -> Table:
    """The table in a local file, or on standard input if the path is "-"."""
    content = _standard_input() if path == "-" else _content(path)
    try:
        if content.startswith(b"PAR1") and b"\0" in content[:4096]:
            return _read_parquet(content)
        if content.startswith(_WORKBOOKS):
            return _read_workbook(content)
        if content.startswith(_COMPRESSED):
            raise DataError("It is compressed. Unpack it first.")
        from thetahat.tables.delimited import read_text

        return read_text(content)
    except DataError as error:
        source = "standard input" if path == "-" else path
        raise DataError(f"Cannot read {source}. {error}", error.column, error.row, error.value) from None


def _standard_input() -> bytes:
    if sys.stdin is None or sys.stdin.isatty():
        raise DataError("Nothing is piped to standard input. Pipe a table in, or give a file's path in place of -.")
    return sys.stdin.buffer.read() if hasattr(sys.stdin, "buffer") else sys.stdin.read().encode()


def _content(path: str) -> bytes:
    file = Path(path)
    try:
        if file.is_dir():
            raise DataError(f"{path or repr(path)} is a folder. Give the path of a file.")
        if file.exists():
            return file.read_bytes()
        match = nearest(file.name, (p.name for p in file.parent.iterdir()), 0.8) if file.parent.is_dir() else None
    except (OSError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(f"Cannot open {path[:200]!r}: {getattr(error, 'strerror', error)}.") from None
    if "://" in path:
        raise DataError(f"There is no file {path}. Only local files are read, so download it first.")
    advice = f"Did you mean {file.with_name(match)}?" if match else "Check the name and the current folder."
    raise DataError(f"There is no file {path}. {advice}")


def _read_parquet(content: bytes) -> Table:
    import polars as pl

    from thetahat.tables.frames import read_frame

    try:
        table = read_frame(pl.read_parquet(io.BytesIO(content)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DataError(f"It is a damaged or incomplete Parquet file ({error}). Export it again.") from None
    assert table is not None
    return table


def _read_workbook(content: bytes) -> Table:
    grids = _visible_sheets(content)
    sheets = {name: rows for name, grid in grids.items() if (rows := _sheet_rows(grid))}
    tables = [name for name, rows in sheets.items() if _holds_numbers(rows)] or list(sheets)
    if len(tables) > 1:
        raise DataError(
            f"It has {len(tables)} sheets with data: {listing(map(repr, tables))}. Save the one to use as a file of "
            f"its own, or in Python pass pandas.read_excel(path, sheet_name={tables[0]!r})."
        )
    if not tables:
        raise DataError("It is empty.")
    grid = grids[tables[0]]
    marks = decimal_marks(cell for row in grid[:HEAD] for cell in row if isinstance(cell, str))
    return build_table(sheets[tables[0]], marks, last_line=len(grid))


def _visible_sheets(content: bytes) -> dict[str, list[list[Any]]]:
    """Each sheet's values, down to the last cell that holds one. calamine gives an error cell as an empty one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        return {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    except CalamineError as error:
        raise DataError(
            f"It is a damaged or password-protected workbook, or some other archive ({error}). "
            "Unpack it, or save it again as .xlsx or CSV."
        ) from None


def _sheet_rows(grid: list[list[Any]]) -> list[Row]:
    return list(filled(Row(line, [_sheet_text(value) for value in row]) for line, row in enumerate(grid, 1)))


def _sheet_text(value: object) -> str:
    return certain(value) if isinstance(value, float) else strip(cell_text(value))


def _holds_numbers(rows: list[Row]) -> bool:
    """Whether a sheet is more than notes."""
    return sum(any(map(is_number, row.cells)) for row in rows[:HEAD]) >= 2
