"""What the commands share: the model and data arguments, and printing a result."""

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from thetahat.cli.outputs import writing
from thetahat.errors import ModelError
from thetahat.plain import plain
from thetahat.printable import encodable
from thetahat.report.text import printable
from thetahat.result import Result

DataPath = Annotated[str, Parameter(allow_leading_hyphen=True)]
#: An option whose value may be a list of numbers that starts with a negative one.
Limits = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
Switch = Annotated[bool, Parameter(negative=())]
Settings = Annotated[list[str] | None, Parameter(negative=())]


def model_text(model: str) -> str:
    """The text itself, or that of the file which it names."""
    if ("~" in model or model.isidentifier()) and not os.path.isfile(model):
        return model
    try:
        return Path(model).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError(
            f"The model file {model} is not UTF-8 text. Save it as UTF-8. The model comes before the data."
        ) from None
    except OSError:
        raise ModelError(f"{model} is neither a model, which has a ~, nor a file that can be read.") from None


def settings(items: Iterable[str] | None, option: str) -> dict[str, float]:
    """NAME=VALUE pairs. One item may hold several, between commas."""
    found = {}
    for item in (pair for text in items or () for pair in text.split(",")):
        name, _, value = item.rpartition("=")
        try:
            found[name.strip()] = float(value if name else "")
        except ValueError:
            raise ModelError(f"{option} takes NAME=NUMBER, not {item!r}.") from None
    return found


def matrix_files(items: Iterable[str] | None) -> dict[str, str] | None:
    """The NAME=FILE pairs of --matrix."""
    found = {}
    for item in items or ():
        name, _, path = item.partition("=")
        if not (name.strip() and path):
            raise ModelError(f"--matrix takes NAME=FILE, not {item!r}.")
        found[name.strip()] = path
    return found or None


def number_or_text(text: str) -> float | str:
    """An option's value as a number, if it is one."""
    try:
        return float(text)
    except ValueError:
        return text


def say(text: str) -> None:
    """Print in whatever encoding the terminal has."""
    print(encodable(text))


def tell(messages: Iterable[object]) -> None:
    """Print remarks on standard error, where they do not mix with CSV or JSON."""
    for message in messages:
        print(f"thetahat: {printable(str(message))}", file=sys.stderr)


def json_text(facts: object) -> str:
    """Strict JSON."""
    return json.dumps(plain(facts), indent=2, allow_nan=False)


def show(result: Result, as_json: bool, **outputs: str | None) -> int:
    """Print a result, write the files that were asked for, and give the exit status."""
    with writing(result, **outputs):
        say(json_text(result.to_dict()) if as_json else str(result))
    return 0 if result.ok else 3
