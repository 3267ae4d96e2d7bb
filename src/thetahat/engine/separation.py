"""An expression of x >= 0 as a sum of terms, each a factor that is free of x times a function of x."""

from __future__ import annotations

import math
from typing import NamedTuple

from thetahat.engine import ops
from thetahat.engine.algebra import SUMS
from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr
from thetahat.engine.implicit import dependents
from thetahat.engine.special.stable import is_non_negative, ln

#: Brackets are left as they are if multiplying out would give more terms than this.
_MOST_TERMS = 32
_COMPARISONS = (ops.less, ops.less_equal, ops.equal)


class SeparatedTerm(NamedTuple):
    """weight · exp(log_factor) · exp(log_shape) · signed. The first two are free of x, and the first has any sign.

    `signed` is the function of x whose form does not show its sign, or 1.
    """

    weight: Expr = ONE
    log_factor: Expr = ZERO
    log_shape: Expr = ZERO
    signed: Expr = ONE

    def times(self, other: SeparatedTerm) -> SeparatedTerm:
        """The product."""
        logs = self.log_factor + other.log_factor, self.log_shape + other.log_shape
        return SeparatedTerm(self.weight * other.weight, *logs, self.signed * other.signed)

    def reciprocal(self) -> SeparatedTerm:
        """1 over the term."""
        return SeparatedTerm(1 / self.weight, -self.log_factor, -self.log_shape, 1 / self.signed)


def separated(expr: Expr, x: Expr) -> list[SeparatedTerm]:
    """Terms whose functions of x cannot be negative. Failing that, the one term that `factored` gives."""
    terms = _Separator(expr, x, splits_sums=True).terms(expr)
    return terms if all(term.signed is ONE for term in terms) else [factored(expr, x)]


def factored(expr: Expr, x: Expr) -> SeparatedTerm:
    """The expression as one term: only its common factors are taken out."""
    return _Separator(expr, x, splits_sums=False).terms(expr)[0]


def _is_indicator(expr: Expr) -> bool:
    if expr.op is ops.multiply or (expr.op is ops.subtract and expr.args[0] is ONE):
        return all(map(_is_indicator, expr.args))
    return expr is ONE or expr.op in _COMPARISONS


class _Separator:
    def __init__(self, expr: Expr, x: Expr, splits_sums: bool) -> None:
        self._x = x
        self._varying = dependents([expr], [x])
        self._splits_sums = splits_sums

    def terms(self, node: Expr) -> list[SeparatedTerm]:
        if node not in self._varying:
            return [_free_term(node)]
        found = self._split(node)
        return found if found is not None and len(found) <= _MOST_TERMS else [self._whole(node)]

    def _split(self, node: Expr) -> list[SeparatedTerm] | None:
        if _is_indicator(node):
            return None
        if node.op is ops.negative:
            return [term._replace(weight=-term.weight) for term in self.terms(node.args[0])]
        if node.op in SUMS and self._splits_sums:
            summands = ops.terms(node)
            free = sum((each for each in summands if not self._varies(each)), ZERO)
            found = [term for each in summands if self._varies(each) for term in self._signed_terms(each)]
            return found if free is ZERO else [_free_term(free), *found]
        if node.op is ops.multiply:
            return [first.times(second) for first in self.terms(node.args[0]) for second in self.terms(node.args[1])]
        if node.op is ops.divide:
            divisor = self._one_term(node.args[1]).reciprocal()
            return [term.times(divisor) for term in self.terms(node.args[0])]
        if node.op is ops.exp:
            free, rest = self._summands(node.args[0])
            return [SeparatedTerm(log_factor=free, log_shape=rest)]
        if node.op is ops.power and node.args[1] not in self._varying:
            return self._power(*node.args)
        if node.op is ops.where and self._splits_sums:
            condition, yes, no = node.args
            chosen = [
                term._replace(log_shape=ops.where(condition, term.log_shape, -math.inf)) for term in self.terms(yes)
            ]
            others = [
                term._replace(log_shape=ops.where(condition, -math.inf, term.log_shape)) for term in self.terms(no)
            ]
            return [term for term in chosen + others if term.weight is not ZERO]
        return None

    def _varies(self, summand: Expr) -> bool:
        """`ops.terms` makes new nodes for the summands that it negates."""
        return summand in self._varying or (summand.op is ops.negative and summand.args[0] in self._varying)

    def _signed_terms(self, summand: Expr) -> list[SeparatedTerm]:
        if summand in self._varying:
            return self.terms(summand)
        return [term._replace(weight=-term.weight) for term in self.terms(summand.args[0])]

    def _one_term(self, node: Expr) -> SeparatedTerm:
        first, *others = self.terms(node)
        return self._whole(node) if others else first

    def _whole(self, node: Expr) -> SeparatedTerm:
        return SeparatedTerm(log_shape=ops.log(node)) if self._cannot_be_negative(node) else SeparatedTerm(signed=node)

    def _cannot_be_negative(self, node: Expr) -> bool:
        if node is self._x or _is_indicator(node) or is_non_negative(node):
            return True
        if node.op is ops.maximum:
            return any(map(self._cannot_be_negative, node.args))
        if node.op is ops.power:
            return self._cannot_be_negative(node.args[0])
        keeping = (ops.add, ops.multiply, ops.divide, ops.minimum, ops.log1p, ops.expm1, ops.tanh, ops.floor)
        return node.op in keeping and all(map(self._cannot_be_negative, node.args))

    def _power(self, base: Expr, exponent: Expr) -> list[SeparatedTerm] | None:
        term = self._one_term(base)
        is_whole = exponent.op is CONSTANT and exponent.number.is_integer()
        if term.signed is not ONE:  # a fractional power is NaN where its base is negative, as the logarithm is
            return None if is_whole else [SeparatedTerm(log_shape=ops.times(exponent, ops.log(base)))]
        log_shape = ops.times(exponent, term.log_shape)
        if is_whole:
            return [SeparatedTerm(term.weight**exponent, exponent * term.log_factor, log_shape)]
        return [SeparatedTerm(ONE, ops.times(exponent, ln(term.weight) + term.log_factor), log_shape)]

    def _summands(self, node: Expr) -> tuple[Expr, Expr]:
        """A sum's part that is free of x, and the rest. A bracket is opened if that frees a term that varies by row."""
        free, rest = ZERO, ZERO
        for summand in ops.terms(node):
            if not self._varies(summand):
                free += summand
                continue
            is_negated = summand.op is ops.negative
            own_free, own_rest = self._opened(summand.args[0] if is_negated else summand)
            free = free - own_free if is_negated else free + own_free
            rest = rest - own_rest if is_negated else rest + own_rest
        return free, rest

    def _opened(self, node: Expr) -> tuple[Expr, Expr]:
        varying = [arg for arg in node.args if arg in self._varying]
        is_scaling = node.op is ops.multiply or (node.op is ops.divide and varying == [node.args[0]])
        if is_scaling and len(varying) == 1:
            free, rest = self._summands(varying[0])
            other = node.args[node.args[0] is varying[0]]
            if free.by_row:
                return node.op(free, other), node.op(rest, other)
        return ZERO, node


def _free_term(node: Expr) -> SeparatedTerm:
    """Exponentials stay in logarithms, so that a tiny factor and a huge integral can meet."""
    if node.op is ops.exp:
        return SeparatedTerm(log_factor=node.args[0])
    if node.op is ops.multiply:
        return _free_term(node.args[0]).times(_free_term(node.args[1]))
    if node.op is ops.divide:
        return _free_term(node.args[0]).times(_free_term(node.args[1]).reciprocal())
    return SeparatedTerm(weight=node)
