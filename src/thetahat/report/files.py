"""Writing files atomically, and the envelope of a saved result.

A saved file is one JSON object: "format", "version", "kind", "functions" (the Python functions that its model calls),
"content", and "sha256" (of the content). A file of kind K is opened by `thetahat.report.saved_K.restore(content)`,
which also gets `functions=` if the file names any.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thetahat.errors import DataError, ModelError, listing
from thetahat.findings import Finding
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.own_families import Families, with_families
from thetahat.numerics.arrays import Array
from thetahat.plain import plain

FORMAT = "thetahat"
#: Version 2 adds the fit of a Dask frame. All else is written as version 1, which older releases open too.
NEWEST_VERSION = 2
FilePath = str | os.PathLike[str]


def as_path(path: object) -> Path:
    """A file's path, or a clear error."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise DataError(f"Expected the path of a file, not {path!r:.60}.")
    return Path(os.path.expanduser(path))


def write_atomically(path: FilePath, content: str | bytes) -> None:
    """Write beside the file and then swap, so that a failure leaves what was there before."""
    given = as_path(path)
    raw = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    try:
        if given.exists() and not given.is_file():  # a pipe or a device must not be replaced
            given.write_bytes(raw)
            return
        target = given.resolve()
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(raw)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {given}: {error.strerror or error}. Choose another path.") from None


def to_lists(values: ArrayLike) -> Any:
    """An array as `plain` gives it, but quickly."""
    array = np.asarray(values, dtype=float)
    cells = array.astype(object)
    cells[np.isnan(array)] = None
    cells[array == np.inf] = "inf"
    cells[array == -np.inf] = "-inf"
    return cells.tolist()


def from_lists(values: Any) -> Array:
    """The inverse of `to_lists` and `plain`, for a number or nested lists of numbers."""
    return np.array(values, dtype=object).astype(float)


def findings_from(items: Iterable[Mapping[str, Any]]) -> tuple[Finding, ...]:
    """Findings from their `to_dict()`."""
    return tuple(Finding(str(f["kind"]), tuple(f["names"]), str(f["message"]), bool(f["grave"])) for f in items)


def write_saved(
    path: FilePath, kind: str, content: Mapping[str, Any], functions: Iterable[str] = (), version: int = 1
) -> None:
    """Save a result. `content` holds only what strict JSON can: see `plain` and `to_lists`."""
    head = {"format": FORMAT, "version": version, "kind": kind, "functions": plain(list(functions))}
    document = head | {"sha256": _digest(content), "content": content}
    write_atomically(path, json.dumps(document, allow_nan=False) + "\n")


def load(path: FilePath, *, functions: Functions | None = None, families: Families | None = None) -> Any:
    """Open a result that `save` wrote. Nothing in the file is run as code.

    Args:
        path: The JSON file.
        functions: The Python functions that the model calls, as given to `fit`. A file holds only their names.
        families: The user's own families, by name: see `family`.

    Raises:
        DataError: The file is missing, damaged, or from a newer version of thetahat.
        ModelError: A function that the model calls is not given.
    """
    functions = with_families(functions, families)
    functions = checked_functions(functions)
    file = as_path(path)
    document = _document(file)
    kind, content, wanted = document.get("kind"), document.get("content"), document.get("functions", [])
    if not (isinstance(content, dict) and isinstance(wanted, list) and isinstance(kind, str) and kind.isidentifier()):
        raise _damaged(file, "parts of it are missing")
    if document.get("sha256") != _digest(content):
        raise _damaged(file, "its content has changed since it was saved")
    if find_spec(home := f"thetahat.report.saved_{kind}") is None:
        raise DataError(f"{file} holds a {kind}, which this version of thetahat cannot open. Upgrade thetahat.")
    if missing := [str(name) for name in wanted if str(name) not in functions]:
        raise ModelError(
            f"The model in {file} calls the Python function {listing(missing)}, which a file cannot hold. "
            f"Load it from Python: thetahat.load(path, functions={{{missing[0]!r}: ...}}). Give a family in families=."
        )
    try:
        return import_module(home).restore(content, **({"functions": functions} if wanted else {}))
    except (DataError, ModelError):
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise _damaged(file, "its parts do not fit together") from error


def _document(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise DataError(f"{file} is not valid JSON: it is damaged, cut short, or not a file that save wrote.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{file} is not a saved result of thetahat. Write one with fit.save(path) or --save.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _damaged(file, f"its version is {version!r:.20}")
    if version > NEWEST_VERSION:
        raise DataError(
            f"{file} was saved by a newer thetahat, in version {version} of the format. This one reads up to version "
            f"{NEWEST_VERSION}. Upgrade thetahat."
        )
    return document


def _digest(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _damaged(file: Path, why: str) -> DataError:
    return DataError(f"{file} is damaged: {why}. Restore a copy, or fit and save again.")
