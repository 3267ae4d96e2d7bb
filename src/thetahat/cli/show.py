"""`thetahat show`."""

from typing import Any

import numpy as np

from thetahat.cli.common import DataPath, Switch, json_text, say
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import DataError
from thetahat.report.text import grid, printable
from thetahat.tables import Table
from thetahat.tables.cells import is_number


def show(data: DataPath, /, *, rows: int = 5, json: Switch = False, reading: ReadFlags = INFERRED) -> int:
    """Show a table's columns, their types and its first rows as they are read, and the lines that are not data.

    Args:
        data: A CSV, TSV, Excel or Parquet file, or - for standard input.
        rows: How many rows to show.
        json: Print JSON.
    """
    if rows < 0:
        raise DataError(f"--rows is 0 or more, not {rows}.")
    table = reading.table(data)
    columns = [_describe(table, name, rows) for name in table.names]
    findings = table.findings(column["name"] for column in columns if column["type"] == "labels")
    if json:
        say(json_text({"rows": table.size, "columns": columns, "notes": table.notes, "findings": findings}))
        return 0
    lines = [["column", "type", "empty", "first rows"]]
    for column in columns:
        first = ", ".join("-" if cell is None else str(cell).removesuffix(".0") for cell in column["first"])
        lines.append([column["name"], column["type"], str(column["empty"]), first])
    problems = [column["problem"] for column in columns if column["problem"]]
    remarks = [*table.notes, *problems, *map(str, findings)]
    say(printable("\n".join([f"{table.size:,} rows", "", *grid(lines, 4), "", *remarks]).rstrip()))
    return 0


def _describe(table: Table, name: str, rows: int) -> dict[str, Any]:
    """A column's type, its count of empty cells, its first cells, and the fault in a column of mostly numbers."""
    facts: dict[str, Any] = {"name": name, "type": "unusable", "empty": 0, "first": [], "problem": None}
    try:
        if table.is_numeric(name):
            values = table.numbers(name)
            first = [None if np.isnan(value) else value for value in values[:rows].tolist()]
            return facts | {"type": "numbers", "empty": int(np.isnan(values).sum()), "first": first}
        codes, levels = table.labels(name)
        labels = [levels[code] if code >= 0 else None for code in codes[:rows]]
        facts |= {"type": "labels", "empty": int((codes < 0).sum()), "first": labels}
        if 2 * sum(map(is_number, levels)) >= len(levels):
            table.numbers(name)
    except DataError as error:
        facts["problem"] = str(error)
    return facts
