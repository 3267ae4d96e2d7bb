"""The statements of a text, sorted by kind and checked as far as can be without a table."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from thetahat.errors import ModelError
from thetahat.language.syntax import MAX_DEPTH, Node, parse, too_deep
from thetahat.language.vector_text import check_form

CONSTANTS = {"pi": 3.141592653589793, "inf": float("inf")}
#: The most names, numbers and operations in one statement, once its definitions are written out.
MAX_SIZE = 100_000


def references(node: Node) -> Iterator[Node]:
    """The names, quoted names and indexed names in an expression; not the keywords of its calls."""
    keywords = {n.children[0] for n in node.walk() if n.kind == "assign"}
    return (n for n in node.walk() if n.kind in ("name", "quoted", "index") and n not in keywords)


def dependencies(roots: Iterable[Node], definitions: dict[str, Node]) -> list[Node]:
    """The names that the roots depend on, through any definitions."""
    found, entered, stack = [], set(), list(roots)
    while stack:
        for name in references(stack.pop()):
            if name.kind == "quoted" or name.text not in definitions:
                found.append(name)
            elif name.text not in entered:
                entered.add(name.text)
                stack.append(definitions[name.text].children[1])
    return sorted(found, key=lambda name: name.position)


class Statements:
    """A text's `~` statements, declared columns and definitions, each definition after those that it uses."""

    def __init__(self, text: str) -> None:
        self.text, self.statements = text, parse(text)
        self.laws = self.of("follows", "latent")
        self.declared = [name for statement in self.of("data") for name in statement.children]
        self._check_statements()
        self.definitions = self._definitions()
        self._check_sizes()
        for law in self.laws:
            check_form(law, text, self.definitions)

    def of(self, *kinds: str) -> tuple[Node, ...]:
        """The statements of these kinds."""
        return tuple(statement for statement in self.statements if statement.kind in kinds)

    def error(self, message: str, node: Node) -> ModelError:
        """An error with a caret under the node."""
        return ModelError(message, self.text, node.position)

    def _check_statements(self) -> None:
        for statement in self.statements:
            if statement.kind not in ("follows", "latent", "data", "assign", "compare"):
                raise self.error(
                    "This is not a statement. Write y ~ family(...), name = ..., or a bound. "
                    "To continue a line, end it with an operator.",
                    statement,
                )
            if statement.kind == "compare" and {"==", "!="}.intersection(statement.operators):
                raise self.error("A bound uses < or >. To define a name use =, and to hold one use `fixed`.", statement)
        for name in self.declared:
            if name.kind not in ("name", "quoted"):
                raise self.error("data lists the names of columns.", name)
        if not self.laws:
            raise ModelError("The model says nothing about the data. It needs a line such as y ~ normal(mu, sd).")

    def _definitions(self) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for statement in self.of("assign"):
            left = statement.children[0]
            if left.kind not in ("name", "index") or left.text in CONSTANTS:
                raise self.error(f"{left} cannot be defined: the left of = is a new name.", left)
            if left.kind == "index" and left.children[0].kind not in ("name", "quoted"):
                raise self.error(f"A definition covers all levels. To hold {left} at a value, use `fixed`.", left)
            if left.text in found:
                raise self.error(f"{left.text} is defined twice.", left)
            if any(name.text == left.text for name in self.declared):
                raise self.error(f"{left.text} is declared as a column, so it cannot be defined.", left)
            found[left.text] = statement
        uses = {
            name: [n.text for n in references(node.children[1]) if n.kind != "quoted" and n.text in found]
            for name, node in found.items()
        }
        try:
            order = list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            cycle = error.args[1]
            message = f"{cycle[0]} is defined by itself ({' <- '.join(cycle)}). Give the new quantity a new name."
            raise self.error(message, found[cycle[0]]) from None
        return {name: found[name] for name in order}

    def _check_sizes(self) -> None:
        """Definitions can nest and multiply far beyond the text's own depth and length."""
        measured: dict[str, tuple[int, int]] = {}
        for statement in [*self.definitions.values(), *self.laws, *self.of("compare")]:
            sides = statement.children[statement.kind == "assign" :]
            used = [measured[n.text] for s in sides for n in references(s) if n.kind != "quoted" and n.text in measured]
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
        used: set[str] = set()
        for law in self.laws:  # density(...) names its own response, which is no dependence
            left, right = ({name.text for name in self.dependencies([side])} for side in law.children)
            used |= right - left
        lefts = self.dependencies(law.children[0] for law in self.laws if law.children[0].kind != "index")
        priors = {law.children[0] for law in self.laws if law.children[1].text == "dirichlet"}
        lefts = [name for name in lefts if name not in priors]
        return self.declared + [n for n in lefts if n.kind != "index" and n.text not in used | CONSTANTS.keys()]
