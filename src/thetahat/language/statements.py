"""The statements of a text, sorted by kind and checked as far as can be without a table."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from thetahat.errors import ModelError
from thetahat.language.chains import CHAIN, as_chain, declared_chains
from thetahat.language.equations import with_states_defined
from thetahat.language.linear.statements import declared_by
from thetahat.language.multi_normal import LKJ, in_standard_form
from thetahat.language.ordinal import with_cuts
from thetahat.language.sums import written_out
from thetahat.language.syntax import MAX_DEPTH, Node, parse, too_deep
from thetahat.language.vocabulary import check_vector_form, is_vector_prior

CONSTANTS = {"pi": math.pi, "inf": math.inf}
#: The function that gives an earlier row's value.
LAG = "lag"
#: The most names, numbers and operations in one statement, once its definitions are written out.
MAX_SIZE = 100_000


def references(node: Node) -> Iterator[Node]:
    """The names, quoted names and indexed names in an expression; not the keywords of its calls."""
    keywords = {n.children[0] for n in node.walk() if n.kind == "assign"}
    return (n for n in node.walk() if n.kind in ("name", "quoted", "index") and n not in keywords)


def index_parts(node: Node) -> tuple[Node, ...]:
    """What stands in the square brackets of an indexed name: one index, or several."""
    index = node.children[0]
    return index.children if index.kind in ("tuple", "interaction") else (index,)


def dependencies(roots: Iterable[Node], definitions: dict[str, Node]) -> list[Node]:
    """The names that the roots depend on, through any definitions."""
    found = []
    entered = set()
    stack = list(roots)
    while stack:
        for name in references(stack.pop()):
            if name.kind == "quoted" or name.text not in definitions:
                found.append(name)
            elif name.text not in entered:
                entered.add(name.text)
                stack.append(definitions[name.text].children[1])
    return sorted(found, key=lambda name: name.position)


def _definitions_in(node: Node, defined: Container[str]) -> list[str]:
    """Each use of a defined name in an expression. A name in backquotes is always a column."""
    return [name.text for name in references(node) if name.kind != "quoted" and name.text in defined]


def _without_lags(node: Node) -> Node:
    """The part of an expression that is about the row itself."""
    children = node.children[1:] if node.calls(LAG) else node.children
    return replace(node, children=tuple(map(_without_lags, children)))


def without_definitions(text: str, names: Container[str]) -> str:
    """The text without its definitions of these names, which leaves them parameters."""
    statements = parse(text)
    kept = []
    for statement in statements:
        defines_name = statement.kind == "assign" and statement.children[0].kind == "name"
        if not (defines_name and statement.children[0].text in names):
            kept.append(statement)
    return text if len(kept) == len(statements) else "\n".join(map(str, kept))


class Statements:
    """A text's `~` statements, declared columns and definitions, each definition after those that it uses."""

    def __init__(self, text: str) -> None:
        self.text, self.statements = text, with_states_defined(written_out(parse(text), text), text)
        defined = {statement.children[0].text for statement in self.of("assign")}
        self.statements = tuple(in_standard_form(statement, text, defined) for statement in self.statements)
        self.statements = tuple(with_cuts(statement, text) for statement in self.statements)
        self.statements = tuple(as_chain(statement, text) for statement in self.statements)
        self.chains = declared_chains(self.statements, text)
        self.factor_statements = self.of("follows", "latent")
        self.declared = [name for statement in self.of("data") for name in statement.children]
        self._check_statements()
        self.definitions = self._definitions()
        self._check_sizes()
        for statement in self.factor_statements:
            check_vector_form(statement, text, self.definitions)

    def _replace_statements(self, statements: tuple[Node, ...]) -> None:
        self.statements = statements
        self.factor_statements = self.of("follows", "latent")
        self.definitions = self._definitions()

    def of(self, *kinds: str) -> tuple[Node, ...]:
        """The statements of these kinds."""
        return tuple(statement for statement in self.statements if statement.kind in kinds)

    def error(self, message: str, node: Node) -> ModelError:
        """An error with a caret under the node."""
        return ModelError(message, self.text, node.position)

    def _check_statements(self) -> None:
        for statement in self.statements:
            if statement.kind not in ("follows", "latent", "data", "order", "assign", "compare", CHAIN):
                raise self.error(
                    "This is not a statement. Write y ~ family(...), name = ..., or a bound. "
                    "To continue a line, end it with an operator.",
                    statement,
                )
            if statement.kind == "compare" and {"==", "!="}.intersection(statement.operators):
                raise self.error("A bound uses < or >. To define a name use =, and to hold one use `fixed`.", statement)
        for name in self.declared:
            if not name.is_name:
                raise self.error("data lists the names of columns.", name)
        for statement in self.of("order"):
            if statement is not self.of("order")[0]:
                raise self.error("The rows have one order. For several series, write: order week by subject", statement)
            if not all(name.is_name for name in statement.children):
                raise self.error("order takes the names of columns, as in: order week by subject", statement)
        if not self.factor_statements:
            raise ModelError("The model says nothing about the data. It needs a line such as y ~ normal(mu, sd).")

    def _definitions(self) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for statement in self.of("assign"):
            left = statement.children[0]
            if left.kind == "call" and len(left.children) == 1 and left.children[0].kind == "number":
                raise self.error(f"{left} cannot be defined: an initial value needs d{left.text}/dt = ...", left)
            if left.kind not in ("name", "index") or left.text in CONSTANTS:
                raise self.error(f"{left} cannot be defined: the left of = is a new name.", left)
            if left.kind == "index" and not all(part.is_name for part in index_parts(left)):
                raise self.error(f"A definition covers all levels. To hold {left} at a value, use `fixed`.", left)
            if left.text in found:
                raise self.error(f"{left.text} is defined twice.", left)
            if any(name.text == left.text for name in self.declared):
                raise self.error(f"{left.text} is declared as a column, so it cannot be defined.", left)
            found[left.text] = statement
        rights = {name: statement.children[1] for name, statement in found.items()}
        if self.of("order"):  # a definition may hold a lag of itself
            rights = {name: _without_lags(right) for name, right in rights.items()}
        uses = {name: _definitions_in(right, found) for name, right in rights.items()}
        try:
            order = list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            cycle = error.args[1]
            message = f"{cycle[0]} is defined by itself ({' <- '.join(cycle)}). Give the new quantity a new name."
            if not self.of("order") and any(node.calls(LAG) for node in found[cycle[0]].walk()):
                message = "A recursion needs the order of the rows. Add a line such as: order year"
            raise self.error(message, found[cycle[0]]) from None
        return {name: found[name] for name in order}

    def _check_sizes(self) -> None:
        """Definitions can nest and multiply far beyond the text's own depth and length."""
        measured: dict[str, tuple[int, int]] = {}
        for statement in [*self.definitions.values(), *self.factor_statements, *self.of("compare")]:
            sides = statement.children[1:] if statement.kind == "assign" else statement.children
            used = [measured[name] for side in sides for name in _definitions_in(side, measured)]
            depth = max(side.depth for side in sides) + max((depth for depth, _ in used), default=0)
            size = sum(1 for side in sides for _ in side.walk()) + sum(size for _, size in used)
            if depth > MAX_DEPTH:
                raise too_deep(statement.position, self.text)
            if size > MAX_SIZE:
                message = (
                    f"With its definitions written out, this has more than {MAX_SIZE:,} parts, which is the limit."
                )
                raise self.error(message, statement)
            if statement.kind == "assign":
                measured[statement.children[0].text] = depth, size

    def dependencies(self, roots: Iterable[Node]) -> list[Node]:
        """The names that the roots depend on, through any definitions."""
        return dependencies(roots, self.definitions)

    def required(self) -> list[Node]:
        """Declared names, and left-hand names on which no family's arguments depend."""
        used = set(CONSTANTS).union(*map(declared_by, self.definitions.values()))
        lefts = []
        for statement in self.factor_statements:
            left, right = statement.children
            own = {name.text for name in self.dependencies([left])}  # a density's expression names its own response
            used |= ({name.text for name in self.dependencies([right])} | declared_by(right)) - own
            if left.kind != "index" and not is_vector_prior(statement) and not right.calls(LKJ):
                lefts.append(left)
        observed = [name for name in self.dependencies(lefts) if name.kind != "index" and name.text not in used]
        return self.declared + observed
