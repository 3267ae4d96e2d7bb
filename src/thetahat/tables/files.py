"""Files and standard input. The content decides the format, since extensions are often wrong."""

import codecs
import gzip
import io
import sys
import zipfile
import zlib
from functools import partial
from pathlib import Path
from typing import Any

from thetahat.errors import DataError, listing, nearest
from thetahat.tables.body import TableBuilder
from thetahat.tables.cells import certain, is_number, strip
from thetahat.tables.columns import Column, LazyColumn, cell_text
from thetahat.tables.delimited import read_text
from thetahat.tables.layout import HEAD, ReadOptions, Record
from thetahat.tables.table import Table

MAX_UNPACKED = 1 << 30  # bytes, so that a small gzip file or workbook cannot fill the memory
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx, xlsb and ods; xls
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY", b"7z\xbc\xaf")


def read_file(path: str, options: ReadOptions) -> Table:
    """The table in a local file, or on standard input if the path is "-"."""
    content = _content(path)
    try:
        if content.startswith(b"\x1f\x8b"):
            content = _gunzip(content)
        if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise DataError("It is empty.")
        if content.startswith(b"PAR1") and b"\0" in content[:4096]:
            options.refuse("a Parquet file")
            return _read_parquet(content)
        if content.startswith(_WORKBOOKS):
            options.refuse("a workbook", "separator", "encoding")
            return TableBuilder(iter(_sheet(content, options)[options.skip :]), options).table()
        if content.startswith(_COMPRESSED):
            raise DataError("It is compressed, and not by gzip alone. Unpack it first.")
        return read_text(content, options)
    except DataError as error:
        source = "standard input" if path == "-" else path
        raise DataError(f"Cannot read {source}. {error}", error.column, error.row, error.value) from None


def _content(path: str) -> bytes:
    if path == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("Nothing is piped to standard input. Pipe a table in, or give a file's path in place of -.")
        return sys.stdin.buffer.read() if hasattr(sys.stdin, "buffer") else sys.stdin.read().encode()
    file = Path(path)
    try:
        if file.exists() and not file.is_dir():
            return file.read_bytes()
        match = nearest(file.name, (p.name for p in file.parent.iterdir()), 0.8) if file.parent.is_dir() else None
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot open {path[:200]!r}: {getattr(error, 'strerror', error)}.") from None
    if file.is_dir():
        raise DataError(f"{path or repr(path)} is a folder. Give the path of a file.")
    if "://" in path:
        raise DataError(f"There is no file {path}. Only local files are read, so download it first.")
    advice = f"Did you mean {file.with_name(match)}?" if match else "Check the name and the current folder."
    raise DataError(f"There is no file {path}. {advice}")


def _gunzip(content: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_UNPACKED + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"It is a damaged or incomplete compressed file ({error}). Copy it again.") from None
    if len(unpacked) > MAX_UNPACKED:
        raise DataError(f"It unpacks to more than the limit of {MAX_UNPACKED:,} bytes. Unpack it first.")
    return unpacked


def _read_parquet(content: bytes) -> Table:
    """By pyarrow, a column at a time. polars fails on a whole file for one odd column, and hangs in a forked child."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    from thetahat.tables.frames import series_column

    def column(name: str) -> Column:
        try:
            return series_column(ParquetFile(pa.BufferReader(content)).read([name], use_threads=False)[name])
        except (pa.ArrowException, OSError, ValueError, LookupError) as error:
            raise DataError(f"Column {name} of the Parquet file is damaged or of an odd type: {error}", name) from None

    try:
        file = ParquetFile(pa.BufferReader(content))
        names = file.schema_arrow.names
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"It is a damaged or incomplete Parquet file ({error}). Export it again.") from None
    return Table(tuple(map(strip, names)), file.metadata.num_rows, [LazyColumn(partial(column, n)) for n in names])


def _sheet(content: bytes, options: ReadOptions) -> list[Record]:
    """The rows of the stated sheet, or else of the one visible sheet that is more than notes."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist() if content.startswith(b"PK") else []
        if sum(part.file_size for part in parts) > MAX_UNPACKED:
            raise DataError(f"It unpacks to more than the limit of {MAX_UNPACKED:,} bytes. Save it as CSV or Parquet.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        found = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in found if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet is not None:
            known = {str(i): name for i, name in enumerate(names, 1)} | {sheet.name: sheet.name for sheet in found}
            if str(options.sheet) not in known:
                raise DataError(f"It has no sheet {options.sheet!r}. Give a number from 1, or {listing(names)}.")
            names = [known[str(options.sheet)]]
        sheets = {name: _sheet_records(book, name, options.decimal or ".") for name in names}
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        message = f"It is a damaged or password-protected workbook, or some other archive ({error})."
        raise DataError(f"{message} Unpack it, or save it again as .xlsx or CSV.") from None
    filled = {name: [cells for _, cells, _ in rows if any(cells)][:HEAD] for name, rows in sheets.items()}
    tables = [name for name, rows in filled.items() if sum(any(map(is_number, cells)) for cells in rows) > 1]
    tables = tables or [name for name, rows in filled.items() if rows]
    if len(tables) > 1:
        raise DataError(f"It has {len(tables)} sheets with data: {listing(map(repr, tables))}. Give the option sheet.")
    return sheets[tables[0]] if tables else []


def _sheet_records(book: Any, name: str, mark: str) -> list[Record]:
    """A sheet's rows, in which an error cell is empty. A cell that is merged downwards holds for each of its rows."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument files
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    grid = [
        [certain(cell, mark) if isinstance(cell, float) else cell_text(cell).replace("\0", "") for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    for (top, left), (bottom, _) in merged:
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row) and any(row):
                row[left] = grid[top][left]
    return [(line, cells, cells[0].startswith("#")) for line, cells in enumerate(grid, 1)]
