"""The exceptions that thetahat raises on purpose, and helpers for their messages."""

import difflib
from collections.abc import Iterable

from thetahat.printable import encodable

_EXCERPT = 100  # characters of model text shown around a caret


class Error(Exception):
    """The base of every error that thetahat raises on purpose."""

    def __str__(self) -> str:
        return encodable(super().__str__())


class ModelError(Error, ValueError):
    """The model text, or an option that refers to it, is wrong. Shows a caret under `text[position]`."""

    def __init__(self, message: str, text: str | None = None, position: int | None = None) -> None:
        self.message, self.text, self.position = message, text, position
        super().__init__(message if text is None or position is None else f"{message}\n{_caret(text, position)}")


class DataError(Error, ValueError):
    """The data cannot be read or do not suit the model. `row` counts data rows from 1."""

    def __init__(self, message: str, column: str | None = None, row: int | None = None, value: object = None) -> None:
        self.column, self.row, self.value = column, row, value
        super().__init__(message)


class FitError(Error, RuntimeError):
    """No estimate can be given, or a result cannot answer what was asked of it."""


class FitWarning(UserWarning):
    """A result has a grave finding."""

    def __str__(self) -> str:
        return encodable(super().__str__())


def _caret(text: str, position: int) -> str:
    start = max(text.rfind("\n", 0, position) + 1, position - _EXCERPT // 2)
    line = text[start : start + _EXCERPT].split("\n")[0].replace("\t", " ")
    return f"  {line}\n  {' ' * (position - start)}^"


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice spelt most like `name`, ignoring case, if any is close."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message about an unknown name: the nearest choice, or else the choices."""
    choices = list(choices)
    if match := nearest(name, choices):
        return f" Did you mean {match}?"
    return f" There {'is' if len(choices) == 1 else 'are'}: {listing(choices)}." if choices else ""


def listing(names: Iterable[str], most: int = 12) -> str:
    """Names joined for a message, cut short past `most`."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
