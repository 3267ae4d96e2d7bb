"""What a user may state about a file, in place of what would be guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from thetahat.errors import DataError


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read`."""

    sheet: str | int | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    skip: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        skip, header, names, separator = self.skip or 0, self.header, self.names, self.separator
        self._check("skip", isinstance(skip, int) and 0 <= skip <= 10**7, "a number of lines, up to ten million")
        is_line = isinstance(header, bool) or (isinstance(header, int) and skip < header <= 10**7)
        self._check("header", is_line, "a line's number, from 1 and past skip, or False")
        is_list = isinstance(names, list | tuple) and set(map(type, names)) == {str}
        self._check("names", is_list, "a list with a name for each column")
        self._check("separator", isinstance(separator, str) and re.fullmatch(r'[^"\r\n]', separator), "one character")
        self._check("decimal", self.decimal in (".", ","), '"." or ","')

    def _check(self, option: str, valid: object, expected: str) -> None:
        if getattr(self, option) is not None and not valid:
            raise DataError(f"{option} must be {expected}, not {getattr(self, option)!r:.60}.")

    def refuse(self, source: str, *options: str) -> None:
        """Refuse the options, by default all, that have no meaning for a source."""
        for option in options or vars(self):
            if getattr(self, option) is not None:
                raise DataError(f"The option {option} does not apply to {source}. Leave it out.")
