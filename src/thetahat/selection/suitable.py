"""Which families suit a variable, and the model text of each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from thetahat.engine.interpreter import on_rows
from thetahat.errors import DataError, ModelError, listing
from thetahat.families import FAMILIES
from thetahat.findings import Finding
from thetahat.language.prepare import prepare
from thetahat.language.statements import CONSTANTS
from thetahat.language.syntax import parse
from thetahat.language.vocabulary import no_family
from thetahat.numerics.arrays import Array
from thetahat.options import whole_number
from thetahat.tables import Table
from thetahat.tables.data import find_column

#: Whole numbers that are all this large pass for measurements, unless they scatter as Poisson counts do.
_LARGE = 50
#: Only angles that span this share of a turn tell a circular family from a normal.
_MOST_OF_A_TURN = 0.955


def are_coarse(values: Array) -> bool:
    """Whether whole numbers share a divisor that chance does not explain, as measurements rounded to tens do."""
    return bool(np.gcd.reduce(values.astype(np.int64)) > 1 and len(np.unique(values)) > 3)


def scatter_as_poisson(values: Array, weights: Array) -> bool:
    """Whether the variance over the mean is within four standard errors of 1, and in any case within 0.7."""
    mean = np.average(values, weights=weights)
    dispersion = np.average((values - mean) ** 2, weights=weights) / (mean or 1)
    return bool(abs(dispersion - 1) < min(0.7, 4 * math.sqrt(2 / weights.sum())))


def go_round(low: float, high: float, period: float) -> bool:
    """Whether values from low to high nearly fill the turn that starts at 0, or the one that is centred on it."""
    from_zero = low >= 0 and high < 1.003 * period  # 2π may be rounded up
    centred = max(-low, high) <= period / 2
    return _MOST_OF_A_TURN * period < high - low <= period and (from_zero or centred)


def _spelt(header: str) -> str:
    return header if header.isidentifier() and header not in CONSTANTS else f"`{header}`"


def _commonly(form: str, families: Iterable[str]) -> list[str]:
    return [name for name in families if form in FAMILIES[name].common_forms]


class Variable:
    """What is to be ranked: a left side of `~`, how its rows were selected, and its values."""

    def __init__(
        self, table: Table, column: object, weights: str | None, truncated: object, trials: object, counts: object
    ) -> None:
        self._table = table
        self._taken = {name.casefold() for name in table.names}
        self._limits = self._read_limits(truncated)
        if not isinstance(trials, str | None):
            trials = whole_number(trials, "trials")
        self._trials = None if trials is None else self._operand(trials, "trials")
        if counts not in (None, True, False) or (trials is not None and counts is not None and not counts):
            raise ModelError(f"counts is True, None or, without trials, False; not {counts!r}.")
        used = [weights and _spelt(weights), self._trials, *(self._limits or ())]
        self.left = self._read_left(column, [name for name in table.names if _spelt(name) not in used])
        self._taken |= {node.text.casefold() for node in parse(self.left)[0].walk()}

        model, dataset = prepare(f"{self.left} ~ {self._call('normal')}", table, weights=weights)
        factor = model.observations[0]
        rows = dataset.rows
        seen = on_rows(factor.seen, rows) != 0
        values = on_rows(factor.response, rows)
        low, high = (values, values) if factor.is_exact else (on_rows(end, rows) for end in factor.ends)
        #: What is known of each value: it is at least this, and at most that.
        self._low, self._high = np.where(seen, values, low), np.where(seen, values, high)
        self._negative = bool((self._high < 0).any() or (factor.is_censored and (values < 0).any()))
        self.notes: tuple[Finding, ...] = ()
        self._discrete = bool(counts or trials)
        if counts is None and trials is None and factor.is_exact:
            self._decide(values, rows.frequencies)

    def _operand(self, value: object, role: str) -> str:
        return _spelt(find_column(self._table, value, role)) if isinstance(value, str) else repr(float(value))  # type: ignore[arg-type]

    def _read_limits(self, limits: object) -> tuple[str, str] | None:
        if limits is None:
            return None
        kinds = int | float | np.integer | np.floating | str | None
        if not (isinstance(limits, tuple | list) and len(limits) == 2 and all(isinstance(x, kinds) for x in limits)):
            raise ModelError(f"truncated is (low, high), each a number, a column or None, not {limits!r}.")
        low, high = -math.inf if limits[0] is None else limits[0], math.inf if limits[1] is None else limits[1]
        if not (isinstance(low, str) or isinstance(high, str) or low < high) or low != low or high != high:
            raise ModelError(f"truncated needs low < high, not {limits!r}.")
        return self._operand(low, "truncated"), self._operand(high, "truncated")

    def _read_left(self, column: object, spare: list[str]) -> str:
        if column is None:
            if len(spare) != 1:
                raise DataError(f"Say which column to rank. The data have: {listing(self._table.names)}.")
            return _spelt(spare[0])
        if not isinstance(column, str):
            raise ModelError(f"column is a name, or text such as censored(t, event), not a {type(column).__name__}.")
        if "(" not in column or column.strip().casefold() in self._taken:
            return _spelt(find_column(self._table, column, "ranking"))
        statements = parse(column)
        if len(statements) != 1 or statements[0].kind in ("follows", "latent", "data", "assign", "tuple"):
            raise ModelError(f"column is the left side of a ~, such as censored(t, event), not {column!r}.")
        return str(statements[0])

    def _decide(self, values: Array, weights: Array) -> None:
        """Take the values as counts or as measurements, and say so if either is plausible."""
        if values.min() < 0 or values.max() > 2**53 or (values != np.floor(values)).any():
            return
        coarse = are_coarse(values)
        self._discrete = not coarse and bool(values.min() < _LARGE or scatter_as_poisson(values, weights))
        if values.max() >= _LARGE and not coarse:
            taken, other = ("counts", "measurements") if self._discrete else ("measurements", "counts")
            option = "counts=False (--no-counts)" if self._discrete else "counts=True (--counts)"
            message = f"The values are whole numbers, and were taken as {taken}. If they are {other}, pass {option}."
            self.notes = (Finding("ties", (), message),)

    def _name(self, wanted: str) -> str:
        """A parameter's name that is no column's."""
        while wanted.casefold() in self._taken:
            wanted += "_"
        return wanted

    def _call(self, family: str, suffix: str = "") -> str:
        arguments = [
            str(self._trials) if name == FAMILIES[family].trials_argument else self._name(name + suffix)
            for name in FAMILIES[family].arguments
        ]
        return f"{family}({', '.join(arguments)})"

    def _suits(self, name: str) -> bool:
        family = FAMILIES[name]
        low, high = float(self._low.min()), float(self._high.max())
        if family.discrete != self._discrete or (family.support.low == 0 and self._negative and not self._discrete):
            return False
        if family.is_semicontinuous:  # its mass at 0 cannot be set against the others' densities
            return False
        if family.period:
            return go_round(low, high, family.period)
        if family.trials_argument:
            return self._trials is not None
        binary = family.discrete and family.support.high == 1
        if binary and (self._trials or self._limits):
            return False
        return high <= family.support.high

    def _chosen(self, families: object) -> list[str]:
        if families is None:
            return [name for name, family in FAMILIES.items() if self._suits(name) and not family.is_line_shape]
        if isinstance(families, str) or not isinstance(families, Sequence) or not families:
            raise ModelError(f'families is a list of names, such as ["gamma", "weibull"], not {families!r}.')
        for name in families:
            if not isinstance(name, str) or name not in FAMILIES:
                raise ModelError(no_family(str(name)))
            if FAMILIES[name].trials_argument and self._trials is None:
                raise ModelError(f"{name} needs the number of trials. Give it, or its column, as `trials`.")
        self.notes = ()
        return list(dict.fromkeys(families))

    def models(self, families: object, shifted: bool, mixtures: bool) -> dict[str, str]:
        """Name -> model text, for the given families or those that suit, and for the forms asked for."""
        chosen = self._chosen(families)
        calls = {name: self._call(name) for name in chosen}
        if families is None and (self._low == 0).any() and self._high.max() > 1:
            inflated = _commonly("zero_inflated", chosen)
            calls |= {f"zero_inflated({x})": f"zero_inflated({calls[x]}, {self._name('p_zero')})" for x in inflated}
        if shifted and not self._discrete:
            movable = (
                _commonly("shifted", FAMILIES)
                if families is None
                else [x for x in chosen if FAMILIES[x].support.low == 0]
            )
            calls |= {f"shifted({x})": f"shifted({self._call(x)}, {self._name('shift')})" for x in movable}
        if mixtures:
            for x in _commonly("mixture", chosen) if families is None else chosen:
                calls[f"mixture({x}, {x})"] = f"mixture({self._name('w')}, {self._call(x, '1')}, {self._call(x, '2')})"
        if self._limits:
            calls = {name: f"truncated({call}, {', '.join(self._limits)})" for name, call in calls.items()}
        return {name: f"{self.left} ~ {call}" for name, call in calls.items()}
