"""The algebra of a formula: from the syntax inside `linear(...)` to a list of terms."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from thetahat.errors import ModelError
from thetahat.language.syntax import Node

DEFAULT_NAME = "b"
MAX_TERMS = 2_000
MAX_SPLINE_DF = 100
#: A smooth's knots: by default, at least and at most. The work of a fit grows with the square of their number.
SMOOTH_KNOTS, FEWEST_KNOTS, MOST_KNOTS = 20, 3, 100
#: What other tools write in a formula, and how to write it here.
_INSTEAD = {
    **dict.fromkeys(("C", "as.factor"), "Write factor(x)."),
    **dict.fromkeys(("ns", "bs", "cr", "rcs"), "Write spline(x, 4), with the degrees of freedom."),
    "s": "Write smooth(x).",
    "poly": "Write x + I(x^2), or spline(x, 4).",
    "relevel": 'Write factor(x, ref="level").',
    "offset": "An offset goes outside: exposure*exp(linear(...)), or z + linear(...).",
    "linear": "One linear(...) cannot stand inside another.",
}


class Role(Enum):
    """How a variable enters. A `COLUMN` is a factor if the table holds text there, and a number if not."""

    COLUMN = auto()
    NUMBER = auto()
    FACTOR = auto()
    SPLINE = auto()
    SMOOTH = auto()


@dataclass(frozen=True)
class FormulaVariable:
    """What an interaction is made of: a column, a function of columns, a factor, a spline or a smooth."""

    #: Its part of a coefficient's name.
    label: str
    role: Role
    #: The column or the expression.
    node: Node = field(compare=False)
    #: A factor's reference level, and a spline's degrees of freedom or the most knots of a smooth.
    reference: Node | None = field(default=None, compare=False)
    df: int = 1

    @property
    def fixed_label(self) -> str:
        """Its name among the fixed terms, which hold only the straight line of a smooth."""
        return f"{self.label}.slope" if self.role is Role.SMOOTH else self.label

    @property
    def basis_name(self) -> str:
        """What its basis is kept under. Two formulas may smooth one column with different numbers of knots."""
        return f"{self.label} with {self.df} knots" if self.role is Role.SMOOTH else self.label


#: The variables of a term, in the order written. The intercept has none.
Interaction = tuple[FormulaVariable, ...]


@dataclass(frozen=True)
class Grouping:
    """`(terms | g)`: each level of the joined `columns` has its own coefficients for the `terms`."""

    terms: tuple[Interaction, ...]
    columns: tuple[Node, ...]
    correlated: bool

    @property
    def label(self) -> str:
        """The grouping columns, as in a:b."""
        return ":".join(column.text for column in self.columns)


@dataclass(frozen=True)
class Formula:
    """One `linear(...)`. Terms are in order of their degree, so the intercept, if there is one, comes first."""

    name: str
    terms: tuple[Interaction, ...]
    groupings: tuple[Grouping, ...]
    #: The variables that are only taken away, as in `. - id`.
    removed: tuple[FormulaVariable, ...]
    #: Whether the family has intercepts of its own, which take the place of this formula's.
    intercept_absorbed: bool = False

    @property
    def variables(self) -> list[FormulaVariable]:
        """Every use of a variable, in the group terms too."""
        terms = [*self.terms, *(term for grouping in self.groupings for term in grouping.terms)]
        return [variable for term in terms for variable in term]

    @property
    def smooths(self) -> list[FormulaVariable]:
        """Each is a term of its own."""
        return [variable for variable in self.variables if variable.role is Role.SMOOTH]

    @property
    def has_latents(self) -> bool:
        """Whether it has standard deviations beside its coefficients."""
        return bool(self.groupings or self.smooths)


def name_of(call: Node) -> str:
    """The name of the coefficients of a call of linear."""
    for argument in call.children:
        if argument.kind == "assign" and argument.children[0].text == "name":
            return argument.children[1].text
    return DEFAULT_NAME


def read_formula(call: Node, text: str, functions: Collection[str], others: Sequence[str]) -> Formula:
    """The terms of a call of linear. A dot stands for the columns `others`, and `functions` are the user's."""
    return _FormulaReader(text, functions, others).formula(call)


@dataclass
class _Terms:
    """A set of terms that keeps their order. `intercept` is None until the text says either way."""

    terms: dict[frozenset[FormulaVariable], Interaction] = field(default_factory=dict)
    intercept: bool | None = None
    groupings: list[Grouping] = field(default_factory=list)

    @staticmethod
    def of(terms: Iterable[Interaction]) -> _Terms:
        found = _Terms()
        for term in terms:
            found.terms.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
            if len(found.terms) > MAX_TERMS:
                raise ModelError(f"The formula has more than {MAX_TERMS:,} terms, which is the limit.")
        return found

    def __iter__(self) -> Iterator[Interaction]:
        return iter(self.terms.values())

    def plus(self, other: _Terms) -> _Terms:
        intercept = self.intercept if other.intercept is None else other.intercept
        return replace(_Terms.of([*self, *other]), intercept=intercept, groupings=self.groupings + other.groupings)

    def minus(self, other: _Terms) -> _Terms:
        intercept = self.intercept if other.intercept is None else not other.intercept
        return _Terms(
            {key: term for key, term in self.terms.items() if key not in other.terms}, intercept, self.groupings
        )

    def interacted(self, other: _Terms) -> _Terms:
        return _Terms.of(first + second for first in self for second in other)

    def crossed(self, other: _Terms) -> _Terms:
        return self.plus(other).plus(self.interacted(other))

    def nesting(self, inner: _Terms) -> _Terms:
        outer = tuple(variable for term in self for variable in term)
        return self.plus(_Terms.of(outer + term for term in inner))

    def ordered(self) -> tuple[Interaction, ...]:
        intercept: list[Interaction] = [] if self.intercept is False else [()]
        return (*intercept, *sorted(self, key=len))


class _FormulaReader:
    def __init__(self, text: str, functions: Collection[str], others: Sequence[str]) -> None:
        self.text = text
        self.functions = functions
        self.others = others
        self.removed: list[FormulaVariable] = []

    def error(self, message: str, node: Node) -> ModelError:
        return ModelError(message, self.text, node.position)

    def formula(self, call: Node) -> Formula:
        usage = "Write linear(x + g), or linear(x + g, name=c) to name the coefficients."
        body, name = self._arguments(call, "name", usage, positional=1)
        if name is not None and (name.kind not in ("name", "string") or not name.text.isidentifier()):
            raise self.error(f"{name} cannot name the coefficients. {usage}", name)
        found = self._terms(body)
        if not found.ordered() and not found.groupings:
            raise self.error("This formula has no terms. For an intercept alone, write linear(1).", call)
        formula = Formula(name_of(call), found.ordered(), tuple(found.groupings), tuple(self.removed))
        for smooth in formula.smooths:
            if (smooth,) not in formula.terms or formula.smooths.count(smooth) > 1:
                raise self.error(
                    f"{smooth.label} stands alone in the sum, not in an interaction or a group term. For a curve in "
                    f"each level, write g*spline({smooth.node}, 4), or fit the levels apart with fit_each.",
                    smooth.node,
                )
        return formula

    def _arguments(self, call: Node, keyword: str, usage: str, positional: int) -> tuple[Node, Node | None]:
        """The first argument, and the optional second one, which goes by `keyword`."""
        if not 1 <= len(call.children) <= 2 or call.children[0].kind == "assign":
            raise self.error(usage, call)
        if len(call.children) == 1:
            return call.children[0], None
        first, second = call.children
        if second.kind == "assign" and second.children[0].text == keyword:
            return first, second.children[1]
        if second.kind == "assign" or positional == 1:
            raise self.error(usage, second)
        return first, second

    def _terms(self, node: Node) -> _Terms:
        match node.kind:
            case "number":
                if float(node.text) not in (0, 1):
                    raise self.error("A number in a formula is 0 or 1. Arithmetic goes inside I(...).", node)
                return _Terms(intercept=float(node.text) == 1)
            case "dot":
                names = [Node("quoted", header, node.position) for header in self.others]
                if not names:
                    raise self.error("A dot stands for the table's other columns, but it has none.", node)
                return _Terms.of((self._variable(name),) for name in names)
            case "bar":
                return _Terms(groupings=self._groupings(node))
            case "negate":
                return _Terms().minus(self._taken_away(node.children[0]))
            case "sum":
                found = self._terms(node.children[0])
                for symbol, child in zip(node.operators, node.children[1:], strict=True):
                    found = found.plus(self._terms(child)) if symbol == "+" else found.minus(self._taken_away(child))
                return found
            case "product" | "interaction":
                operations = {"*": _Terms.crossed, "/": _Terms.nesting, ":": _Terms.interacted}
                found = self._operand(node.children[0])
                for symbol, child in zip(node.operators, node.children[1:], strict=True):
                    found = operations[symbol](found, self._operand(child))
                return found
            case "power":
                return self._power(node)
        return _Terms.of([(self._variable(node),)])

    def _taken_away(self, node: Node) -> _Terms:
        found = self._terms(node)
        if found.groupings:
            raise self.error("A group term cannot be taken away. Leave it out.", node)
        self.removed += [variable for term in found for variable in term]
        return found

    def _operand(self, node: Node) -> _Terms:
        found = self._terms(node)
        if found.groupings:
            raise self.error("A group term stands alone in the sum. For a slope by group, write (1 + x | g).", node)
        if not found.terms:
            raise self.error("In a formula, * : / and ^ combine terms. Arithmetic goes inside I(...).", node)
        return found

    def _power(self, node: Node) -> _Terms:
        """All interactions up to a degree."""
        base = self._operand(node.children[0])
        degree = _whole_number(node.children[1])
        if degree is None or len(base.terms) == 1:  # R reads x^2 as x, which nobody means
            raise self.error(f"In a formula, (a + b)^2 crosses terms. For a power, write I({node}).", node)
        found = base
        for _ in range(min(degree, len(base.terms)) - 1):
            found = found.crossed(base)
        return found

    def _groupings(self, node: Node) -> list[Grouping]:
        left, right = node.children
        varying = self._terms(left)
        if varying.groupings or not varying.ordered():
            raise self.error("The left of | lists what varies by group: (1 | g), (1 + x | g) or (0 + x | g).", left)
        groups = self._operand(right)
        if any(variable.role not in (Role.COLUMN, Role.FACTOR) for term in groups for variable in term):
            raise self.error("The right of | names columns: (1 | g), (1 | a/b) or (1 | a:b).", right)
        return [
            Grouping(varying.ordered(), tuple(variable.node for variable in term), node.text == "|") for term in groups
        ]

    def _variable(self, node: Node) -> FormulaVariable:
        if node.is_name:
            return FormulaVariable(node.text, Role.COLUMN, node)
        if node.kind not in ("call", "compare"):
            raise self.error(f"{node} is not a term. A term is a column, or a function of columns.", node)
        label = str(node).replace("`", "")
        if node.text in self.functions:
            return FormulaVariable(label, Role.NUMBER, node)
        if node.calls(*_INSTEAD):
            raise self.error(f"A formula has no {node.text}(...). {_INSTEAD[node.text]}", node)
        if node.calls("factor"):
            usage = 'Write factor(column), or factor(column, ref="level"). For a condition, write I(x > 0).'
            column, reference = self._arguments(node, "ref", usage, positional=1)
            if not column.is_name:
                raise self.error(usage, column)
            return FormulaVariable(column.text, Role.FACTOR, column, reference)
        if node.calls("spline"):
            usage = f"Write spline(x, 4), with 1 to {MAX_SPLINE_DF} degrees of freedom."
            argument, given = self._arguments(node, "df", usage, positional=2)
            df = None if given is None else _whole_number(given)
            if df is None or df > MAX_SPLINE_DF:
                raise self.error(usage, node)
            return FormulaVariable(label, Role.SPLINE, argument, df=df)
        if node.calls("smooth"):
            return self._smooth(node)
        if node.calls("I"):
            if len(node.children) != 1:
                raise self.error("I takes one expression, as in I(x^2).", node)
            return FormulaVariable(label, Role.NUMBER, node.children[0])
        return FormulaVariable(label, Role.NUMBER, node)

    def _smooth(self, call: Node) -> FormulaVariable:
        usage = (
            f"Write smooth(x), or smooth(x, knots=30) with {FEWEST_KNOTS} to {MOST_KNOTS} knots. It takes one column."
        )
        argument, given = self._arguments(call, "knots", usage, positional=1)
        knots = SMOOTH_KNOTS if given is None else _whole_number(given)
        if knots is None or not FEWEST_KNOTS <= knots <= MOST_KNOTS:
            raise self.error(usage, call)
        return FormulaVariable(f"smooth({argument})".replace("`", ""), Role.SMOOTH, argument, df=knots)


def _whole_number(node: Node) -> int | None:
    """The value of a literal 1, 2, 3, ..."""
    value = float(node.text) if node.kind == "number" else 0.0
    return int(value) if value >= 1 and value.is_integer() else None
