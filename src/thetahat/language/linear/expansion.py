"""From coefficients to graphs. A term of factors is one gather, however many levels it has.

The gather's index is a function of the factors' own codes, so whatever sets a factor's level sets its interactions too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ONE, ZERO, Expr, column, column_names, constant
from thetahat.engine.lookup import lookup
from thetahat.language.linear.coding import CodedGrouping, CodedTerm, Coding, labels_of
from thetahat.language.linear.formula import FormulaVariable, Role
from thetahat.language.linear.predictor import DesignBlock, FixedTerm, GroupTerm, LinearPredictor, SmoothTerm
from thetahat.language.linear.smooths import SmoothBasis, smooth_function
from thetahat.language.linear.splines import Knots, basis_function
from thetahat.language.syntax import Node
from thetahat.tables.data import Levels, codes_of, header_of


@dataclass(frozen=True)
class Expander:
    """`read` gives the graph of a node, and `element` that of an indexed name at a position."""

    read: Callable[[Node], Expr]
    element: Callable[[str, Expr], Expr]
    columns: Mapping[str, str]
    levels: Levels
    knots: Mapping[str, Knots]
    smooths: Mapping[str, SmoothBasis]

    def predictor(self, coding: Coding) -> LinearPredictor:
        """The graphs of one formula."""
        terms, blocks = [], []
        start = 0
        for term in coding.terms:
            own = self._blocks(coding.name, term, start)
            expr = sum((block.leaf * (block.present * block.multiplier) for block in own), ZERO)
            positions = tuple(range(start, start + len(term.coefficients)))
            variables = tuple(variable.fixed_label for variable in term.variables)
            used = map(header_of, column_names(block.multiplier for block in own))
            larger = (
                other.label for other in coding.terms if term.variables and set(term.variables) < set(other.variables)
            )
            terms.append(
                FixedTerm(
                    term.label, variables, tuple(dict.fromkeys([*term.factors, *used])), positions, tuple(larger), expr
                )
            )
            blocks += own
            start += len(positions)
        fixed_part = sum((term.expr for term in terms), ZERO)
        groups = tuple(map(self._group, coding.groupings))
        expr = fixed_part
        for group in groups:
            for latent, multiplier in zip(group.latents, group.multipliers, strict=True):
                expr = expr + self.element(latent, column(codes_of(group.header))) * multiplier
        smooths = tuple(self._smooth(latent, smooth) for latent, smooth in coding.smooths.items())
        expr = sum((smooth.expr for smooth in smooths), expr)
        names = tuple(labels_of(coding.terms))
        return LinearPredictor(
            coding.name,
            names,
            tuple(terms),
            groups,
            smooths,
            fixed_part,
            expr,
            tuple(blocks),
            coding.intercept_absorbed,
        )

    def _blocks(self, name: str, term: CodedTerm, start: int) -> list[DesignBlock]:
        by_basis: dict[tuple[int, ...], dict[tuple[int, ...], int]] = {}
        for position, coefficient in enumerate(term.coefficients, start):
            by_basis.setdefault(coefficient.basis, {})[coefficient.cell] = position
        blocks = []
        shape = tuple(len(self.levels[header]) for header in term.factors)
        for basis, positions in by_basis.items():
            index, present = self._index(term.factors, positions)
            multiplier = self._multiplier(term.numbers, basis)
            leaf = self.element(name, index)
            blocks.append(
                DesignBlock(term.factors, shape, multiplier, tuple(positions), tuple(positions.values()), leaf, present)
            )
        return blocks

    def _index(self, factors: Sequence[str], positions: Mapping[tuple[int, ...], int]) -> tuple[Expr, Expr]:
        """The position of each row's coefficient, and whether its cell has one."""
        first_cell, first = next(iter(positions.items()))
        if len(positions) == 1:
            return constant(first), _indicator(factors, first_cell)
        shape = [len(self.levels[header]) for header in factors]
        cell = ZERO
        for header, size in zip(factors, shape, strict=True):
            cell = cell * size + column(codes_of(header))
        table = np.full(shape, -1)
        table[tuple(np.transpose(list(positions)))] = list(positions.values())
        position = lookup(table.ravel().tolist(), cell)
        if len(positions) == table.size:
            return position, ONE
        return ops.maximum(position, first), position >= 0

    def _multiplier(self, numbers: Sequence[FormulaVariable], basis: Sequence[int]) -> Expr:
        product = ONE
        for variable, at in zip(numbers, basis, strict=True):
            value = self.read(variable.node)
            if variable.role is Role.SPLINE:
                value = basis_function(self.knots[variable.label], at + 1)(value)
            elif variable.role is Role.SMOOTH:
                value = value - self.smooths[variable.basis_name].centre
            product = product * value
        return product

    def _smooth(self, latent: str, smooth: FormulaVariable) -> SmoothTerm:
        basis = self.smooths[smooth.basis_name]
        x = self.read(smooth.node)
        expr = ZERO
        for at, coefficients in enumerate(basis.functions):
            expr = expr + self.element(latent, constant(at)) * smooth_function(basis.knots, coefficients)(x)
        return SmoothTerm(smooth.label, tuple(map(header_of, column_names([x]))), latent, expr, basis.complete)

    def _group(self, coded: CodedGrouping) -> GroupTerm:
        multipliers = tuple(
            _indicator(term.factors, coefficient.cell) * self._multiplier(term.numbers, coefficient.basis)
            for term in coded.terms
            for coefficient in term.coefficients
        )
        grouping = coded.grouping
        headers = tuple(self.columns[name.text] for name in grouping.columns if name.text in self.columns)
        correlated = grouping.correlated and len(multipliers) > 1
        return GroupTerm(
            grouping.label, coded.header, headers, tuple(coded.labels), coded.latents, multipliers, correlated
        )


def _indicator(factors: Sequence[str], cell: Sequence[int]) -> Expr:
    matches = (ops.equal(column(codes_of(header)), code) for header, code in zip(factors, cell, strict=True))
    return math.prod(matches, start=ONE)
