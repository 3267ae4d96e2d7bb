"""From terms and levels to coefficients: treatment contrasts, with full coding where a margin is absent.

The rule is that of Chambers and Hastie (1992), Statistical Models in S, section 2.4.1: a factor loses its reference
level in a term if the term without that factor is in the model already.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import getitem
from typing import NamedTuple

from thetahat.errors import ModelError, suggestion
from thetahat.language.builder import MAX_PARAMETERS
from thetahat.language.linear.formula import Formula, FormulaVariable, Grouping, Interaction, Role
from thetahat.language.syntax import Node
from thetahat.tables.data import Levels

INTERCEPT = "Intercept"


class Coefficient(NamedTuple):
    """One column of the design matrix: the indicator of a cell, times the term's numeric variables."""

    label: str
    #: The code of each of the term's factors, and the basis function (0 unless it is a spline) of each number.
    cell: tuple[int, ...]
    basis: tuple[int, ...]


@dataclass(frozen=True)
class CodedTerm:
    """A term with its coefficients."""

    variables: Interaction
    #: The headers of its factors, and its other variables.
    factors: tuple[str, ...]
    numbers: tuple[FormulaVariable, ...]
    coefficients: tuple[Coefficient, ...]

    @property
    def label(self) -> str:
        """Its name in a table of tests, such as race:smoke."""
        return ":".join(variable.fixed_label for variable in self.variables) or INTERCEPT


@dataclass(frozen=True)
class CodedGrouping:
    """A group term with its coefficients, each of which is a latent indexed by `header`."""

    grouping: Grouping
    header: str
    terms: tuple[CodedTerm, ...]
    latents: tuple[str, ...]

    @property
    def labels(self) -> list[str]:
        """The names of the coefficients that vary."""
        return labels_of(self.terms)


@dataclass(frozen=True)
class Coding:
    """The coefficients of one formula."""

    name: str
    terms: tuple[CodedTerm, ...]
    groupings: tuple[CodedGrouping, ...]
    #: The name of each smooth's latent -> the smooth.
    smooths: Mapping[str, FormulaVariable]
    intercept_absorbed: bool


def labels_of(terms: Sequence[CodedTerm]) -> list[str]:
    """The names of the terms' coefficients, in order."""
    return [coefficient.label for term in terms for coefficient in term.coefficients]


def find_level(node: Node, levels: Sequence[str]) -> int | None:
    """The position of the level that a piece of text names. Spaces, and the order within a:b, are free."""
    label = level_text(node)
    for spelling in (label, label.strip(), label.removesuffix(".0")):
        if spelling in levels:
            return levels.index(spelling)
    wanted = _parts(label)
    matches = [at for at, level in enumerate(levels) if _parts(level) == wanted]
    is_coefficient = any(mark in label for mark in ":(=|")
    return matches[0] if len(matches) == 1 and is_coefficient else None


def level_text(node: Node) -> str:
    """A level as it is written, without quotes."""
    if node.kind == "tuple":
        return ",".join(map(level_text, node.children))
    return node.text if node.kind in ("string", "quoted") else str(node)


def _parts(label: str) -> list[str]:
    return sorted("".join(label.split()).split(":"))


@dataclass(frozen=True)
class Coder:
    """Codes formulas, given the header of each name, the headers that hold text, and the levels."""

    text: str
    columns: Mapping[str, str]
    text_columns: Collection[str]
    levels: Levels

    def coding(self, formula: Formula, group_headers: Sequence[str]) -> Coding:
        """`group_headers` index the formula's groupings."""
        terms = self._terms(formula.terms, formula.intercept_absorbed)
        groupings = []
        for grouping, header in zip(formula.groupings, group_headers, strict=True):
            varying = self._terms(grouping.terms, False)
            latents = tuple(f"{formula.name}.{grouping.label}.{label}" for label in labels_of(varying))
            groupings.append(CodedGrouping(grouping, header, varying, latents))
        for names in (labels_of(terms), [latent for grouping in groupings for latent in grouping.latents]):
            if len(set(names)) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise ModelError(
                    f"The formula has the coefficient {twice} twice. A group term has an intercept unless it starts "
                    "with 0 +, as in (1 | g) + (0 + x | g)."
                )
        smooths = {f"{formula.name}.{smooth.label}": smooth for smooth in formula.smooths}
        with_latents = tuple(grouping for grouping in groupings if grouping.latents)
        return Coding(formula.name, terms, with_latents, smooths, formula.intercept_absorbed)

    def _terms(self, terms: Sequence[Interaction], intercept_absorbed: bool) -> tuple[CodedTerm, ...]:
        #: Numeric variables -> the sets of factors that they have been multiplied with.
        earlier: dict[frozenset[FormulaVariable], list[frozenset[str]]] = {}
        if intercept_absorbed:
            earlier[frozenset()] = [frozenset()]
        coded = []
        for written in terms:
            term = tuple(dict.fromkeys(map(self._resolved, written)))
            factors = [variable for variable in term if variable.role is Role.FACTOR]
            numbers = tuple(variable for variable in term if variable.role is not Role.FACTOR)
            headers = tuple(self.columns[factor.node.text] for factor in factors)
            spanned = earlier.setdefault(frozenset(numbers), [])
            coefficients = tuple(self._coefficients(term, spanned))
            spanned.append(frozenset(headers))
            if coefficients:
                coded.append(CodedTerm(term, headers, numbers, coefficients))
        return tuple(coded)

    def _resolved(self, variable: FormulaVariable) -> FormulaVariable:
        if variable.role is not Role.COLUMN:
            return variable
        is_text = self.columns.get(variable.node.text) in self.text_columns
        return replace(variable, role=Role.FACTOR if is_text else Role.NUMBER)

    def _coefficients(self, term: Interaction, spanned: list[frozenset[str]]) -> Iterator[Coefficient]:
        """The first variable's levels change fastest."""
        headers = {variable: self.columns[variable.node.text] for variable in term if variable.role is Role.FACTOR}
        whole = frozenset(headers.values())
        contrasted = {header for header in whole if any(whole - {header} <= other for other in spanned)}
        choices = []
        for variable in term:
            if variable in headers:
                reference = self._reference(variable)
                codes = range(len(self.levels[headers[variable]]))
                choices.append([code for code in codes if code != reference or headers[variable] not in contrasted])
            else:
                choices.append(list(range(variable.df if variable.role is Role.SPLINE else 1)))
        count = math.prod(map(len, choices))
        if count > MAX_PARAMETERS:
            label = ":".join(variable.label for variable in term)
            raise ModelError(
                f"The term {label} has {count:,} coefficients, and the limit is {MAX_PARAMETERS:,}. "
                f"Make its levels a group term: (1 | {':'.join(headers.values())})."
            )
        # What does not depend on the cell is found first, as a term may have a great many cells.
        parts = [{code: self._part(each, code) for code in codes} for each, codes in zip(term, choices, strict=True)]
        factors = {headers[variable]: at for at, variable in enumerate(term) if variable in headers}
        numbers = [at for at, variable in enumerate(term) if variable not in headers]
        last_codes = {header: len(self.levels[header]) - 1 for header in factors}
        for backwards in product(*reversed(choices)):
            chosen = backwards[::-1]
            # In 1 + a:b the cells add up to the intercept, so the last one is left out, as R leaves it.
            distinct = contrasted | {header for header, at in factors.items() if chosen[at] < last_codes[header]}
            if any(distinct <= other for other in spanned):
                continue
            label = ":".join(map(getitem, parts, chosen)) or INTERCEPT
            yield Coefficient(label, tuple(chosen[at] for at in factors.values()), tuple(chosen[at] for at in numbers))

    def _part(self, variable: FormulaVariable, code: int) -> str:
        if variable.role is Role.FACTOR:
            return f"{variable.label}={self.levels[self.columns[variable.node.text]][code]}"
        return f"{variable.label}{code + 1}" if variable.role is Role.SPLINE else variable.fixed_label

    def _reference(self, factor: FormulaVariable) -> int:
        if factor.reference is None:
            return 0
        levels = self.levels[self.columns[factor.node.text]]
        found = find_level(factor.reference, levels)
        if found is None:
            label = level_text(factor.reference)
            message = f"{factor.label} has no level {label}.{suggestion(label, levels)}"
            raise ModelError(message, self.text, factor.reference.position)
        return found
