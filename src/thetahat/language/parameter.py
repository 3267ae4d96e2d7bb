"""A model's unknowns, and options that give them values."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from thetahat.errors import ModelError, suggestion
from thetahat.language.lag_polynomial import LagPolynomial
from thetahat.numerics.arrays import Array


class CorrelationBlock(NamedTuple):
    """Where one matrix lies among a parameter's elements, which list each upper triangle row by row."""

    #: The number of its variables, and the position of its first correlation.
    size: int
    first: int
    #: The parameter that holds its standard deviations, and the position of the first.
    sd_name: str
    first_sd: int

    def position(self, i: int, j: int) -> int:
        """The position of the correlation between the variables i > j."""
        return self.first + j * (2 * self.size - j - 1) // 2 + i - j - 1


@dataclass(frozen=True, eq=False)
class Parameter:
    """One unknown number, or one for each level of a column."""

    name: str
    levels: tuple[str, ...] | None = None
    #: The bounds of each element. One value stands for all. An element that is held fixed has equal bounds.
    low: Array = field(default_factory=lambda: np.array(-math.inf))
    high: Array = field(default_factory=lambda: np.array(math.inf))
    #: Whether every element lies strictly above 0, as a standard deviation does, or strictly below.
    positive: bool = False
    negative: bool = False
    #: In a vector of probabilities, the position of the element that is 1 minus the others.
    remainder: int | None = None
    #: If its elements are correlations: the matrices that they fill.
    blocks: tuple[CorrelationBlock, ...] = ()
    #: If its elements are a transition matrix, row by row: the number of states.
    n_states: int = 0
    #: If it is one of two or more AR or MA coefficients that are all parameters: their polynomial.
    polynomial: LagPolynomial | None = None

    def __post_init__(self) -> None:
        for side in ("low", "high"):
            bounds = np.full(self.size, getattr(self, side), dtype=float)
            bounds.flags.writeable = False
            object.__setattr__(self, side, bounds)

    def __reduce__(self) -> tuple[Callable[..., Parameter], tuple[object, ...]]:
        """Pickle by the constructor, since an unpickled array is writeable."""
        return Parameter, tuple(getattr(self, each.name) for each in fields(self))

    @property
    def size(self) -> int:
        """The number of elements."""
        return 1 if self.levels is None else len(self.levels)

    @property
    def labels(self) -> list[str]:
        """The reported name of each element."""
        return [self.name] if self.levels is None else [f"{self.name}[{level}]" for level in self.levels]

    @property
    def n_simplexes(self) -> int:
        """Into how many equal runs its elements fall, each of which adds up to 1. 0 if they are no such chances."""
        return self.n_states or int(self.remainder is not None)

    @property
    def transition_rows(self) -> list[tuple[list[int], list[int]]]:
        """Of a transition matrix, each row that is not all fixed: its positions, and those of its free elements.

        Among those, the chance of staying comes last. The last is reported as what the others leave.
        """
        found = []
        for state in range(self.n_states):
            row = list(range(state * self.n_states, (state + 1) * self.n_states))
            free = [at for at in (*row[:state], *row[state + 1 :], row[state]) if self.low[at] < self.high[at]]
            if free:
                found.append((row, free))
        return found

    def allows(self, value: float, element: int = 0) -> bool:
        """Whether an element may take this value."""
        if value == 0 and (self.positive or self.negative):
            return False
        return bool(self.low[element] <= value <= self.high[element])


def numbers_by_name(given: object, parameters: Mapping[str, Parameter], option: str) -> dict[str, float]:
    """Check an option that gives parameters values. A key is a name, or one level such as b[north]."""
    if given is None or (isinstance(given, Mapping) and not given):
        return {}
    if not isinstance(given, Mapping):
        raise ModelError(f"{option} maps parameters' names to numbers, as in {{'a': 1.0}}.")
    known = dict.fromkeys([*parameters, *(label for unknown in parameters.values() for label in unknown.labels)])
    values = {}
    for key, value in given.items():
        name = key if key in known else str(key).replace('["', "[").replace('"]', "]")
        name = name if name in known else name.replace(", ", ",")
        if name not in known:
            raise ModelError(f"{option} names {key}, which is not a free parameter.{suggestion(name, known)}")
        try:
            values[name] = float(value)
        except (TypeError, ValueError):
            values[name] = math.nan
        if not math.isfinite(values[name]):
            raise ModelError(f"{option} gives {key} the value {value!r}, which is not a finite number.")
    return values
