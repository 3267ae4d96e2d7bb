"""The flags that say how to read a data file, which every command with data shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from thetahat.cli.common import Switch
from thetahat.errors import DataError, ModelError
from thetahat.tables import Table, read
from thetahat.tables.stack import stack

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}  # which are awkward to type in a shell


@Parameter(name="*", group="Reading the data")
@dataclass(frozen=True)
class ReadFlags:
    """How to read a command's data files. What is not stated is inferred.

    Args:
        sheet: A workbook's sheet: its name, or its number from 1.
        header: The line of the columns' names, counted from 1.
        no_header: The file has no header.
        names: The columns' names between commas, for a file without a header or in place of its own.
        skip: How many lines to leave out at the top.
        separator: The character between cells, or tab, or space.
        decimal: The decimal mark: . or ,
        encoding: The text's encoding, such as cp1251 or shift_jis.
        no_totals: Keep the rows that would be taken for totals.
    """

    sheet: str | None = None
    header: int | None = None
    no_header: Annotated[Switch, Parameter(show_default=False)] = False
    names: str | None = None
    skip: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    no_totals: Annotated[Switch, Parameter(show_default=False)] = False

    def table(self, path: str) -> Table:
        """The table in a file, or on standard input."""
        if self.no_header and self.header is not None:
            raise DataError("--header and --no-header contradict each other. Give one of them.")
        options: dict[str, Any] = {
            "header": False if self.no_header else self.header,
            "names": None if self.names is None else [name.strip() for name in self.names.split(",")],
            "separator": _SEPARATORS.get(self.separator or "", self.separator),
            "totals": False if self.no_totals else None,
        }
        return read(path, sheet=self.sheet, skip=self.skip, decimal=self.decimal, encoding=self.encoding, **options)

    def tables(self, paths: Sequence[str]) -> Table:
        """The tables in one or more files."""
        refuse_options(paths)
        if not paths:
            raise DataError("The data are missing. After the model, give a file, or - for standard input.")
        return stack([self.table(path) for path in paths])

    def optional_tables(self, paths: Sequence[str] | None) -> Table | None:
        """The same, for a command that can do without."""
        return self.tables(paths) if paths else None


INFERRED = ReadFlags()


def refuse_options(arguments: Sequence[str]) -> None:
    """Arguments that may be - for standard input also collect any option that the command does not have."""
    for argument in arguments:
        if argument.startswith("-") and argument[1:].lstrip("-").partition("=")[0].replace("-", "").isalpha():
            raise ModelError(f"Unknown option {argument}. Add --help to see the command's options.")
