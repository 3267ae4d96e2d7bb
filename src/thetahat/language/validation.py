"""Rows that no value of the parameters could explain are refused before any fitting."""

import math
from itertools import combinations

import numpy as np

from thetahat.engine.graph import COLUMN, CONSTANT, ONE, Expr, Operand, column_names
from thetahat.engine.interpreter import data_values
from thetahat.engine.ops import equal, floor, less, less_equal
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.families.base import COUNT, POSITIVE, Domain
from thetahat.language.competing import compete
from thetahat.language.factor import Factor
from thetahat.language.model import Model
from thetahat.language.series import LaggedColumn
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Data

_BELOW_DETECTION = 'If {0:g} means "below the detection limit", write between(low, high) ~ {1}(...).'


def check_rows(model: Model, dataset: Data) -> None:
    """Raise a DataError that names the first row with an impossible value."""
    for observation in model.observations:  # first, since a bad count spoils its row's total too
        if observation.distribution.event.is_vector:
            _RowCheck(observation, dataset).part()
    for observation in model.observations:
        _RowCheck(observation, dataset).run()
    for first, second in combinations(model.observations, 2):
        if compete(first, second):
            _RowCheck(first, dataset).excludes(second)


class _RowCheck:
    def __init__(self, observation: Factor, dataset: Data) -> None:
        self.observation = observation
        self.dataset = dataset.only(observation.describes(dataset.rows))
        self.family = observation.distribution.name

    def _values(self, expr: Expr) -> Array:
        rows = Rows(self.dataset.rows.size, self.dataset.rows.columns)  # a copy, so that the result is not kept
        return np.atleast_1d(data_values(expr, rows))

    def _holds_at_extreme(self, condition: Expr) -> bool:
        """Whether the condition sets a column against a number, and the value nearest to failing passes."""
        if condition.op not in (less, less_equal) or {arg.op for arg in condition.args} != {COLUMN, CONSTANT}:
            return False
        first, second = condition.args
        values = self.dataset.rows.columns[first.name or second.name]
        sides = (values.max(), second.number) if first.op is COLUMN else (first.number, values.min())
        return bool(condition.op.function(*sides))

    def _need(self, condition: Expr, shown: Expr, need: str, hint: str = "") -> None:
        """Refuse the rows on which `condition` is 0. `need` has a {} for the name of the column at fault."""
        if condition.has_parameters or condition is ONE or self._holds_at_extreme(condition):
            return
        bad = self._values(condition) == 0
        if condition.by_row and self.dataset.steps is not None:
            bad = bad & (self.dataset.rows.frequencies > 0)
        if not bad.any():
            return
        if not condition.by_row:
            label = self.observation.label
            value = f"{self._values(shown)[0]:.10g}"
            raise ModelError(f"{need.replace('{}', 'the value')}, but it is {value} in {label} ~ {self.family}(...).")
        header, steps = LaggedColumn.named((column_names([shown]) or column_names([condition]))[0])
        if shown.name:
            name = f"lag({header}, {steps})" if steps else shown.name
        elif shown is self.observation.response:
            name = self.observation.label
        else:
            name = f"its value (from {header})"
        raise self.dataset.error(need.replace("{}", name), header, bad, self._values(shown), hint)

    def part(self) -> None:
        domain = COUNT if self.observation.distribution.discrete else POSITIVE
        self._argument(self.observation.response, domain, self.family)

    def excludes(self, other: Factor) -> None:
        own = self.observation
        need = f"{own.label} ends in one event at most, so {own.event_label} and {other.event_label} cannot both hold"
        hint = "For events that do not exclude each other, give each a time column of its own."
        self._need(1 - own.seen * other.seen, own.seen, need, hint)

    def run(self) -> None:
        observation = self.observation
        y, other = observation.response, observation.parts[-1]
        if observation.is_censored:
            hint = "Code 1 where the value was seen and 0 where it is censored, or write a comparison: (status == 2)."
            self._need(equal(other, 0) + equal(other, 1), other, "censored needs {} to be 0 or 1", hint)
        if observation.is_rounded:
            self._need(other > 0, other, "rounded's step needs {} > 0")
        if observation.is_between:
            self._need(1 - (other < y), y, "between needs {} to be at most the upper end")
            self._need(
                1 - equal(y, math.inf) - equal(other, -math.inf) > 0, y, "between needs {} to allow a finite value"
            )
        else:
            for condition in (y > -math.inf, y < math.inf):
                self._need(condition, y, "{} must be a finite number")
        for argument in observation.distribution.arguments():
            self._argument(argument.expr, argument.domain, argument.label)
        if not observation.distribution.event.is_vector:
            self._support()

    def _argument(self, expr: Expr, domain: Domain, label: str) -> None:
        if expr.has_parameters:
            return
        self._need(equal(expr, expr), expr, f"{label} needs {{}} to be a number")
        if math.isfinite(domain.low):
            holds, symbol = _above(expr, domain.low, domain.closed_low)
            self._need(holds, expr, f"{label} needs {{}} {symbol} {domain.low:g}")
        if math.isfinite(domain.high):
            holds, symbol = _below(expr, domain.high, domain.closed_high)
            self._need(holds, expr, f"{label} needs {{}} {symbol} {domain.high:g}")
        if domain.whole:
            self._need(equal(expr, floor(expr)), expr, f"{label} needs {{}} to be a whole number")

    def _support(self) -> None:
        observation, family = self.observation, self.family
        y = observation.response
        unseen = 1 - observation.seen
        low, high, closed_low, closed_high = observation.distribution.support()
        first, last = _spelt(low, "lower"), _spelt(high, "upper")
        detectable = not closed_low and low.op is CONSTANT and (self._values(y) == low.number).any()
        hint = _BELOW_DETECTION.format(low.number, family) if detectable else ""
        holds, symbol = _above(y, low, closed_low)
        self._need(unseen + holds, y, f"{family} needs {{}} {symbol} {first}", hint)
        holds, symbol = _below(y, high, closed_high)
        self._need(unseen + holds, y, f"{family} needs {{}} {symbol} {last}")
        if observation.distribution.discrete:
            self._need(unseen + equal(y, floor(y)), y, f"{family} needs {{}} to be a whole number")
        if observation.is_censored:
            self._need(y >= low, y, f"{family} needs {{}} >= {first}")
        if not observation.is_exact:
            start, stop = observation.ends
            reaches = stop >= low if observation.distribution.discrete else stop > low
            upper = observation.parts[1] if observation.is_between else y
            self._need(observation.seen + reaches, upper, f"{family} needs {{}} > {first}")
            self._need(observation.seen + (start < high), y, f"{family} needs {{}} < {last}")


def _above(x: Expr, end: Operand, closed: bool) -> tuple[Expr, str]:
    """The condition that x lies above a lower end, and its symbol."""
    return (x >= end, ">=") if closed else (x > end, ">")


def _below(x: Expr, end: Operand, closed: bool) -> tuple[Expr, str]:
    return (x <= end, "<=") if closed else (x < end, "<")


def _spelt(end: Expr, side: str) -> str:
    return f"{end.number:g}" if end.op is CONSTANT else end.name or f"its {side} limit"
