"""Python functions as estimators: the data that they are given, and what they may return."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.binding import ROW
from thetahat.numerics.arrays import Array
from thetahat.studies.audits.simulation import Simulation
from thetahat.tables.data import Levels, codes_of

#: The key of a bare number, whose target is settled later.
BARE = ""
_SUMMARIES = frozenset(["mean", "var", "std", "sum", "min", "max", "size"])


class Values(np.ndarray[Any, Any]):
    """The only column: a 1-D array that also gives itself by its name, as `data["y"]`."""

    header: str | None = None

    def keys(self) -> list[str]:
        """The column's name, so that `dict(data)` works."""
        return [] if self.header is None else [self.header]

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self.view(np.ndarray)[key]
        if key != self.header:
            raise KeyError(key)
        return self.view(np.ndarray)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return plain if plain.ndim else plain[()]


class Columns(dict[str, Any]):
    """Several columns, of which one is the response: a dict that NumPy's functions take as that response."""

    response: str

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self[self.response], dtype=dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name not in _SUMMARIES:
            raise AttributeError(f"the data are a dict of the columns {', '.join(self)}, which has no {name}")
        return getattr(self[self.response], name)


def by_header(columns: Mapping[str, Array], levels: Levels) -> dict[str, Any]:
    """The user's columns under the user's names, with labels for codes."""
    coded = {codes_of(header): header for header in levels}
    found: dict[str, Any] = {name: x for name, x in columns.items() if name not in coded and not name.startswith("#")}
    for name, header in coded.items():
        if name in columns and header != ROW and header not in found:
            found[header] = np.array(levels[header])[columns[name].astype(np.intp)]
    return found


def named_columns(simulation: Simulation, rows: Rows) -> dict[str, Any]:
    """The columns of a chunk. Drawn ones have a row for each data set. Stated limits come as low and high."""
    found = by_header(rows.columns, simulation.levels)
    stated = zip(
        simulation.source.likelihood.model.observations, simulation.source.likelihood.observations, strict=True
    )
    for written, factor in stated:
        if written.kind != factor.kind:
            found |= {end: rows.columns[part.name] for end, part in zip(("low", "high"), factor.parts, strict=True)}
    return found


def data_sets(simulation: Simulation, rows: Rows) -> Iterator[Any]:
    """Each data set as a function gets it. It is a copy, which the function may change."""
    columns = named_columns(simulation, rows)
    drawn = [name for name, values in columns.items() if values.ndim == 2]
    for i in range(rows.n_datasets):
        exists = rows.counts(np.array([i]))[0] > 0 if simulation.model.likelihood.has_random_size else slice(None)
        own = {name: (values[i] if values.ndim == 2 else values)[exists].copy() for name, values in columns.items()}
        data: Any = own
        if len(drawn) == 1 == len(own):
            data = own[drawn[0]].view(Values)
            data.header = drawn[0]
        elif len(drawn) == 1:
            data = Columns(own)
            data.response = drawn[0]
        yield data


def outcomes(
    function: Callable[[Any], Any], simulation: Simulation, rows: Rows, reasons: Counter[str]
) -> Iterator[Any]:
    """What the function gives for each data set, or None where it raises. `reasons` counts the exceptions."""
    for data in data_sets(simulation, rows):
        try:
            with np.errstate(all="ignore"):
                found = function(data)
        except Exception as error:
            kind, found = type(error).__name__, None
            reasons[next((x for x in reasons if x.startswith(f"{kind}:")), f"{kind}: {str(error)[:160]}")] += 1
        yield found


def apply(
    name: str, function: Callable[[Any], Any], simulation: Simulation, rows: Rows, width: int = 1
) -> tuple[dict[str, Array], Counter[str]]:
    """Target -> values of shape (data sets, width), NaN where the function failed; and why."""
    found: dict[str, Array] = {}
    reasons: Counter[str] = Counter()
    for i, given in enumerate(outcomes(function, simulation, rows, reasons)):
        for target, value in given.items() if isinstance(given, Mapping) else [(BARE, given)]:
            if value is None:
                continue
            try:
                numbers = np.asarray(list(value) if width > 1 else value, dtype=float).reshape(width)
            except (TypeError, ValueError):
                numbers = None
            if numbers is None or isinstance(value, str) or not isinstance(target, str):
                one = "a number" if width == 1 else "a pair (low, high)"
                raise ModelError(f"{name} must return {one}, or a dict of target -> {one}, not {given!r:.80}.")
            if target not in found:
                found[target] = np.full((rows.n_datasets, width), np.nan)
            found[target][i] = numbers
    return found, reasons
