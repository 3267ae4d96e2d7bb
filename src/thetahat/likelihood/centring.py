"""Polynomials in a column far from zero, such as timestamps, rewritten about the column's middle.

In a + b*t + c*t^2 the terms cancel to many digits when t is 1.7e9, and no solver recovers them. About the middle m the
same curve is a' + b'(t - m) + c'(t - m)^2. The solver works on a', b', c', and a, b, c are exact combinations of them.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from thetahat.engine.algebra import SUMS, factors, whole_sums
from thetahat.engine.graph import CONSTANT, GATHER, ONE, PARAMETER, Expr
from thetahat.engine.interpreter import data_values
from thetahat.engine.ops import terms
from thetahat.engine.rows import Rows

#: A column is centred when its middle is this many half-ranges from zero: in a line, and in a higher polynomial.
_FAR_FOR_LINE, _FAR_FOR_POLYNOMIAL = 20.0, 0.5

Mixing = dict[str, dict[str, float]]
_Key = TypeVar("_Key", str, int)


@dataclass(frozen=True)
class Centring:
    """Each rewritten sum, in the solver's coordinates, and each changed parameter as a combination of coordinates."""

    sums: dict[Expr, list[tuple[Expr | None, Expr]]]  # terms: (coordinate or None, what multiplies it or the term)
    mixing: Mixing


@dataclass
class Monomial:
    """coefficient × leaf × product of powers of data."""

    coefficient: float
    leaf: Expr
    powers: dict[Expr, float]


def centre(roots: Sequence[Expr], rows: Rows, eligible: Collection[str], unbounded: Collection[str]) -> Centring:
    """Centre what can be. Only `eligible` parameters take part, and only `unbounded` ones absorb the shifts."""
    result, used = Centring({}, {}), set[str]()
    for node in reversed(list(whole_sums(roots))):  # outer sums first, since they take in the inner ones
        parsed = [(term, _parse(term, eligible)) for term in _multiplied_out(node)]
        simple = [term for _, term in parsed if term is not None]
        names = [term.leaf.name for term in simple]
        if len(set(names)) < max(2, len(names)) or not result.mixing.keys().isdisjoint(names):
            continue
        mixing: Mixing = {name: {name: 1.0} for name in names}
        middles: dict[Expr, float] = {}
        absorbing = [term for term in simple if term.leaf.name in unbounded and term.leaf.name not in used]
        for x in dict.fromkeys(base for term in simple for base in term.powers):
            if (middle := far_middle(x, simple, rows)) and (step := _shift(x, middle, simple, absorbing)):
                middles[x] = middle
                mixing = {name: compose(combination, step) for name, combination in mixing.items()}
        if middles:
            used.update(names)
            result.mixing.update({name: mix for name, mix in mixing.items() if len(mix) > 1})
            result.sums[node] = [
                (None, raw) if term is None else (term.leaf, centred_data(term, middles)) for raw, term in parsed
            ]
    return result


def _multiplied_out(node: Expr) -> list[Expr]:
    """The terms of a sum, with data taken inside any brackets, as in Horner's a + t*(b + c*t)."""
    found, stack = [], terms(node)[::-1]
    while stack:
        parts = factors(term := stack.pop())
        varying = [base for base in parts if base.has_parameters]
        if len(varying) == 1 and varying[0].op in SUMS and parts.pop(varying[0]) == 1:
            known = math.prod((base**power for base, power in parts.items()), start=ONE)
            stack += [known * inner for inner in reversed(terms(varying[0]))]
        else:
            found.append(term)
    return found


def _parse(term: Expr, eligible: Collection[str]) -> Monomial | None:
    parts = factors(term)
    varying = [base for base in parts if base.has_parameters]
    if len(varying) != 1 or parts[leaf := varying[0]] != 1 or leaf.name not in eligible:
        return None
    if not (leaf.op is PARAMETER or (leaf.op is GATHER and leaf.by_row)):
        return None
    return _from_parts(leaf, parts)


def monomial(leaf: Expr, multiplier: Expr) -> Monomial | None:
    """leaf × multiplier, or None if the multiplier holds a parameter."""
    return None if multiplier.has_parameters else _from_parts(leaf, factors(multiplier))


def _from_parts(leaf: Expr, parts: dict[Expr, float]) -> Monomial | None:
    coefficient = float(np.prod([np.float64(base.number) ** k for base, k in parts.items() if base.op is CONSTANT]))
    powers = {base: power for base, power in parts.items() if base is not leaf and base.op is not CONSTANT}
    return Monomial(coefficient, leaf, powers) if coefficient and math.isfinite(coefficient) else None


def far_middle(x: Expr, simple: list[Monomial], rows: Rows) -> float | None:
    """The middle of a column's range, if it is far enough from zero for these terms to need centring."""
    values = data_values(x, rows)
    low, high = float(values.min()), float(values.max())
    far = _FAR_FOR_POLYNOMIAL if any(term.powers.get(x, 0) > 1 for term in simple) else _FAR_FOR_LINE
    return (low + high) / 2 if low < high and abs(low + high) > far * (high - low) else None


def _shift(x: Expr, middle: float, simple: list[Monomial], absorbing: list[Monomial]) -> Mixing | None:
    """What each lower term takes up when x^m becomes (x - middle)^m, or None if one is missing."""
    step: Mixing = {}
    for term in simple:
        degree = int(term.powers.get(x, 0))
        if degree < 0:
            return None
        for power in range(degree):
            wanted = {base: k for base, k in (term.powers | {x: power}).items() if k}
            fits = (t for t in absorbing if t.powers == wanted and term.leaf.args in ((), t.leaf.args))
            if (lower := next(fits, None)) is None:
                return None
            weight = math.comb(degree, power) * (-middle) ** (degree - power) * term.coefficient / lower.coefficient
            step.setdefault(lower.leaf.name, {lower.leaf.name: 1.0})[term.leaf.name] = weight
    return step


def compose(outer: dict[_Key, float], step: dict[_Key, dict[_Key, float]]) -> dict[_Key, float]:
    """A combination of some quantities, each of which is a combination of others or stays as it is."""
    result: dict[_Key, float] = {}
    for name, weight in outer.items():
        for inner, inner_weight in step.get(name, {name: 1.0}).items():
            result[inner] = result.get(inner, 0.0) + weight * inner_weight
    return result


def centred_data(term: Monomial, middles: dict[Expr, float]) -> Expr:
    """What multiplies a term's coordinate."""
    product = ONE
    for base, power in term.powers.items():
        product = product * (base - middles.get(base, 0.0)) ** power
    return term.coefficient * product
