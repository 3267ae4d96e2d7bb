"""The centring of centring.py for `linear(...)`, whose coefficients are elements of one parameter.

When x becomes x - m, a coefficient of g=a:x passes a multiple of itself to those that span the indicator of g=a.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from thetahat.engine.graph import ZERO, Expr, gather
from thetahat.engine.lookup import lookup
from thetahat.engine.rows import Rows
from thetahat.language.linear.predictor import DesignBlock, LinearPredictor
from thetahat.language.parameter import Parameter
from thetahat.likelihood.centring import Monomial, centred_data, compose, far_middle, monomial

#: The position of a coefficient -> its combination of coordinates, by their positions.
_Rows = dict[int, dict[int, float]]
#: Some factors, each with a code. It stands for the indicator of that cell.
_Cell = frozenset[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class CentredFormula:
    """A formula's sum in the solver's coordinates, and its changed coefficients as combinations of them."""

    parameter: Parameter
    #: The sum as the model has it, and its terms: a coordinate, and what multiplies it.
    written: Expr
    terms: list[tuple[Expr | None, Expr]]
    mixing: _Rows
    #: The longest chain of coefficients in which each passes something to the next.
    depth: int

    @property
    def positions(self) -> list[int]:
        """The elements that take part."""
        return sorted({at for combination in self.mixing.values() for at in combination})

    def element(self, index: Expr) -> Expr:
        """The coefficient at a position, or at a column of positions, in terms of the coordinates."""
        name = self.parameter.name
        if not index.by_row:
            at = int(index.number)
            return sum((weight * gather(name, other) for other, weight in self.mixing.get(at, {at: 1.0}).items()), ZERO)
        shifts = (lookup(weights, index) * gather(name, lookup(others, index)) for others, weights in self._padded)
        return sum(shifts, gather(name, index))

    @cached_property
    def _padded(self) -> list[tuple[list[int], list[float]]]:
        """For each k: every coefficient's kth other coordinate, and its weight, which is 0 if it has fewer."""
        size = self.parameter.size
        tables = [(list(range(size)), [0.0] * size) for _ in range(max(map(len, self.mixing.values())) - 1)]
        for at, combination in self.mixing.items():
            entries = [(other, weight) for other, weight in combination.items() if other != at]
            for (others, weights), (other, weight) in zip(tables, entries, strict=False):
                others[at] = other
                weights[at] = weight
        return tables


def centre_formula(predictor: LinearPredictor, parameter: Parameter, rows: Rows) -> CentredFormula | None:
    """Centre each column that is far from 0 and has all its lower terms. None if there is no such column."""
    blocks = {block: monomial(block.leaf, block.multiplier) for block in predictor.blocks}
    simple = {block: term for block, term in blocks.items() if term is not None}
    unbounded = np.isinf([parameter.low, parameter.high]).all(axis=0)
    mixing: _Rows = {}
    middles: dict[Expr, float] = {}
    for x in dict.fromkeys(base for term in simple.values() for base in term.powers):
        middle = far_middle(x, list(simple.values()), rows)
        if middle and (step := _shift(x, middle, simple, set(np.flatnonzero(unbounded).tolist()))):
            middles[x] = middle
            mixing = {at: compose(mixing.get(at, {at: 1.0}), step) for at in mixing.keys() | step.keys()}
    if not middles:
        return None
    terms: list[tuple[Expr | None, Expr]] = []
    for block, term in blocks.items():
        if term is None:
            terms.append((None, block.leaf * (block.present * block.multiplier)))
        else:
            terms.append((block.leaf, block.present * centred_data(term, middles)))
    depth = max(sum(int(term.powers.get(x, 0)) for x in middles) for term in simple.values())
    return CentredFormula(parameter, predictor.fixed_part, terms, mixing, depth)


def _shift(x: Expr, middle: float, simple: Mapping[DesignBlock, Monomial], unbounded: set[int]) -> _Rows | None:
    """What the lower coefficients take up when x^m becomes (x - middle)^m, or None if they cannot."""
    step: _Rows = {}
    for block, term in simple.items():
        degree = int(term.powers.get(x, 0))
        if degree < 0:
            return None
        for power in range(degree):
            wanted = {base: k for base, k in (term.powers | {x: power}).items() if k}
            lower = {
                cell: (at, other.coefficient)
                for each, other in simple.items()
                if other.powers == wanted
                for cell, at in _cells(each).items()
                if at in unbounded
            }
            sizes = {header: size for each in simple for header, size in zip(each.factors, each.shape, strict=True)}
            combinations = _in_terms_of(_cells(block), list(lower), sizes)
            if combinations is None:
                return None
            weight = math.comb(degree, power) * (-middle) ** (degree - power) * term.coefficient
            for cell, position in _cells(block).items():
                for absorbing, count in combinations[cell].items():
                    at, coefficient = lower[absorbing]
                    step.setdefault(at, {at: 1.0})[position] = count * weight / coefficient
    return step


def _cells(block: DesignBlock) -> dict[_Cell, int]:
    cells = (frozenset(zip(block.factors, codes, strict=True)) for codes in block.cells)
    return dict(zip(cells, block.positions, strict=True))


def _in_terms_of(
    cells: Iterable[_Cell], lower: list[_Cell], sizes: Mapping[str, int]
) -> dict[_Cell, dict[_Cell, float]] | None:
    """Each cell's indicator as a sum of whole multiples of the `lower` ones, or None if some cell's is not."""
    known = set(lower)
    found = {cell: {cell: 1.0} for cell in cells}
    others = [cell for cell in found if cell not in known]
    if not others:
        return found
    if not lower:
        return None
    from scipy import sparse  # slow to import
    from scipy.sparse.linalg import splu

    places: dict[_Cell, int] = {}
    entries = [
        (sign, places.setdefault(part, len(places)), at)
        for at, cell in enumerate([*lower, *others])
        for part, sign in _in_treatment_basis(cell, sizes).items()
    ]
    signs, row, column = zip(*entries, strict=True)
    matrix = sparse.csc_array((signs, (row, column)))
    basis = matrix[:, : len(lower)]
    try:
        normal_equations = splu((basis.T @ basis).tocsc())
    except RuntimeError:  # the lower coefficients are aliased
        return None
    for at, cell in enumerate(others, len(lower)):
        target = matrix[:, [at]].toarray().ravel()
        counts = np.rint(normal_equations.solve(basis.T @ target))
        if (basis @ counts != target).any():
            return None
        found[cell] = {lower[j]: float(counts[j]) for j in np.flatnonzero(counts)}
    return found


def _in_treatment_basis(cell: _Cell, sizes: Mapping[str, int]) -> dict[_Cell, float]:
    """An indicator in terms of those that involve no first level. That of a first level is 1 minus the others."""
    choices: list[list[tuple[tuple[tuple[str, int], ...], float]]] = []
    for header, code in cell:
        if code:
            choices.append([(((header, code),), 1.0)])
        else:
            choices.append([((), 1.0), *((((header, other),), -1.0) for other in range(1, sizes[header]))])
    return {
        frozenset(pair for part, _ in chosen for pair in part): math.prod((sign for _, sign in chosen), start=1.0)
        for chosen in product(*choices)
    }
