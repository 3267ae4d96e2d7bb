"""`sum(a[k]*f(x, m[k]), k=1:K)`, written out before any name is bound.

Each element, such as `a[2]`, becomes a name of its own, so the model is the one that is written term by term. Any other
statement about `a[k]`, and a prior or a bound on `a` alone, is repeated for each element.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from thetahat.errors import ModelError, suggestion
from thetahat.language.syntax import MAX_DEPTH, Node, parse, too_deep

SUM = "sum"
#: The kind of a node whose children are the terms. It prints as it was written.
TERMS = "terms"
#: The most terms in all the sums of a text, and the most names, numbers and operations in them.
MAX_TERMS, _MOST_PARTS = 1_000, 100_000
_FORM = "Write sum(a[k]*x^k, k=1:3): an expression, and then its index with the first and the last value."

_Position = tuple[int, ...]


def is_sum(node: Node) -> bool:
    """Whether a node is a sum over a range. No function of the user's takes a range, so none is hidden."""
    if not node.calls(SUM) or not node.children or node.children[-1].kind != "assign":
        return False
    return any(part.kind == "interaction" for part in node.children[-1].walk())


def range_names(text: str) -> set[str]:
    """The names in the ranges of a text's sums: K, in k=1:K."""
    ranges = (node.children[-1].children[1] for each in parse(text) for node in each.walk() if is_sum(node))
    return {part.text for limits in ranges for part in limits.walk() if part.kind == "name"}


def with_sizes(text: str, sizes: Mapping[str, float]) -> str:
    """The text with a definition for each of these names."""
    return "\n".join([text, *(f"{name} = {value}".removesuffix(".0") for name, value in sizes.items())])


def element_name(name: str, position: Sequence[object]) -> str:
    """The name of one element."""
    return f"{name}[{','.join(map(str, position))}]"


def written_out(statements: tuple[Node, ...], text: str, definitions: Iterable[Node] = ()) -> tuple[Node, ...]:
    """The statements without sums over ranges. A range may also use the `definitions` of another text."""
    if not any(is_sum(node) for statement in statements for node in statement.walk()):
        return statements
    return _Expansion(statements, text, definitions).statements()


def _parts(index: Node) -> tuple[Node, ...]:
    inner = index.children[0]
    return inner.children if inner.kind == "tuple" else (inner,)


def _names_in(node: Node) -> set[str]:
    return {part.text for part in node.walk() if part.kind == "name"}


class _Expansion:
    def __init__(self, statements: tuple[Node, ...], text: str, definitions: Iterable[Node]) -> None:
        self.given = statements
        self.text = text
        nodes = [node for statement in statements for node in statement.walk()]
        #: The names that sums run over, and those that they index.
        self.indices = {node.children[-1].children[0].text for node in nodes if is_sum(node)}
        self.vectors = {node.text for node in nodes if node.kind == "index" and self._indices_in(node)}
        assigned = (statement.children for statement in [*definitions, *statements] if statement.kind == "assign")
        self.definitions = {left.text: right for left, right in assigned if left.kind == "name"}
        #: The vectors that a sum may reach. A range may be empty, so they need not have elements.
        roots = [node for node in nodes if is_sum(node)] + [each for each in statements if each.kind == "assign"]
        self.summed = sorted(self.vectors.intersection(node.text for root in roots for node in root.walk()))
        #: The definitions that hold an element, and so are written into each term that uses them.
        self.inlined: set[str] = set()
        while more := {name for name, right in self.definitions.items() if self._free_indices(right)} - self.inlined:
            self.inlined |= more
        #: Each vector -> the elements that occur, as an ordered set.
        self.elements: dict[str, dict[_Position, None]] = {name: {} for name in self.vectors}
        self.terms = self.parts = 0

    def error(self, message: str, node: Node) -> ModelError:
        return ModelError(message, self.text, node.position)

    def _indices_in(self, index: Node) -> set[str]:
        return _names_in(index.children[0]) & self.indices

    def _free_indices(self, node: Node) -> set[str]:
        """The indices in square brackets that no sum around them runs over."""
        if node.kind == "name" and node.text in self.inlined:
            return self.indices
        found = self._indices_in(node) if node.kind == "index" else set()
        found = found.union(*map(self._free_indices, node.children))
        if is_sum(node):
            has_inlined = not self.inlined.isdisjoint(_names_in(node))
            return set() if has_inlined else found - {node.children[-1].children[0].text}
        return found

    def statements(self) -> tuple[Node, ...]:
        """The statements in their order. Those for every element are written last, once the elements are known."""
        written: dict[Node, list[Node]] = {}
        generic = {}
        for statement in self.given:
            if statement.kind == "assign" and statement.children[0].text in self.inlined:
                written[statement] = []
            elif self._free_indices(general := self._with_indices(statement)):
                generic[statement] = general
            else:
                written[statement] = [self._written(statement, {})]
        # A definition such as w[k] = exp(v[k]) brings in elements that later statements are about.
        for statement in sorted(generic, key=lambda statement: statement.kind != "assign"):
            written[statement] = list(self._for_each_element(generic[statement]))
        return tuple(each for statement in self.given for each in written[statement])

    def _with_indices(self, statement: Node) -> Node:
        """In a prior or a bound, a vector's name alone stands for each of its elements."""
        if statement.kind not in ("follows", "compare"):
            return statement
        nodes = (node for each in self.given for node in each.walk())
        usual = {node.text: node for node in nodes if node.kind == "index" and self._is_plain(node)}
        sides = [
            replace(usual[side.text], position=side.position) if side.kind == "name" and side.text in usual else side
            for side in statement.children
        ]
        return replace(statement, children=tuple(sides))

    def _is_plain(self, index: Node) -> bool:
        return all(part.kind == "name" and part.text in self.indices for part in _parts(index))

    def _for_each_element(self, statement: Node) -> Iterator[Node]:
        """The statement at each value of its indices for which the elements exist."""
        elements = [node for node in statement.walk() if node.kind == "index" and self._indices_in(node)]
        indices = sorted(self._free_indices(statement))
        if statement.kind != "compare" and statement.children[0] not in elements:
            raise self.error(f"{indices[0]} stands outside the sum that runs over it.", statement.children[1])
        for node in elements if statement.kind != "assign" else ():
            if node.text not in self.summed:
                raise self.error(f"{node} is in no sum.{suggestion(node.text, self.summed)}", node)
        values = sorted({at for node in elements for position in self.elements[node.text] for at in position})
        if statement.kind == "assign" and self.elements.get(statement.children[0].text):
            elements = [statement.children[0]]
        elif statement.kind == "assign":
            elements = [node for node in elements if self.elements[node.text]]
        if len(values) ** len(indices) > _MOST_PARTS:
            raise self.error(f"This statement has too many indices: {', '.join(indices)}.", statement)
        for chosen in product(values, repeat=len(indices)):
            bound = dict(zip(indices, chosen, strict=True))
            if all(self._position(node, bound) in self.elements[node.text] for node in elements):
                yield self._written(statement, bound)

    def _written(self, node: Node, bound: Mapping[str, int], depth: int = 0) -> Node:
        """The node with numbers for the `bound` indices, names for elements, and terms for sums."""
        self.parts += 1
        if self.parts > _MOST_PARTS:
            raise self.error(f"Written out, the sums have more than {_MOST_PARTS:,} parts, which is the limit.", node)
        if depth > MAX_DEPTH:
            raise too_deep(node.position, self.text)
        if is_sum(node):
            return self._terms(node, bound, depth)
        if node.kind == "name" and node.text in bound:
            return Node("number", str(bound[node.text]), node.position)
        if node.kind == "name" and node.text in self.inlined:
            return self._written(self.definitions[node.text], bound, depth + 1)
        if node.kind == "name" and node.text in self.vectors:
            raise self.error(f"{node} has an element for each term of a sum. Write one, such as {node}[1].", node)
        if node.kind == "index" and node.text in self.vectors:
            position = self._position(node, bound)
            self.elements[node.text][position] = None
            return Node("name", element_name(node.text, position), node.position)
        is_keyword = node.kind == "assign" and depth > 0
        children = [
            child if is_keyword and at == 0 else self._written(child, bound, depth + 1)
            for at, child in enumerate(node.children)
        ]
        return replace(node, children=tuple(children))

    def _terms(self, call: Node, bound: Mapping[str, int], depth: int) -> Node:
        index, limits = call.children[-1].children
        if len(call.children) != 2 or index.kind != "name" or call.children[0].kind == "assign":
            raise self.error(_FORM, call)
        if limits.kind != "interaction" or len(limits.children) != 2:
            raise self.error("A range is first:last. Put any arithmetic in brackets, as in 0:(K - 1).", limits)
        first, last = (self._whole(end, bound) for end in limits.children)
        self.terms += max(last - first + 1, 0)
        if self.terms > MAX_TERMS:
            raise self.error(f"The sums have more than {MAX_TERMS:,} terms, which is the limit.", limits)
        terms = (self._written(call.children[0], {**bound, index.text: at}, depth + 1) for at in range(first, last + 1))
        return Node(TERMS, str(call), call.position, tuple(terms), call.depth)

    def _position(self, index: Node, bound: Mapping[str, int]) -> _Position:
        return tuple(self._whole(part, bound) for part in _parts(index))

    def _whole(self, node: Node, bound: Mapping[str, int], depth: int = 0) -> int:
        """The value of an end of a range, or of an index."""
        if node.kind == "number" and float(node.text).is_integer():
            return int(float(node.text))
        if node.kind == "name" and node.text in bound:
            return bound[node.text]
        if node.kind == "name" and node.text in self.definitions and depth < MAX_DEPTH:
            return self._whole(self.definitions[node.text], bound, depth + 1)
        if node.kind == "negate":
            return -self._whole(node.children[0], bound, depth + 1)
        if node.kind in ("sum", "product") and "/" not in node.operators:
            value, *others = (self._whole(child, bound, depth + 1) for child in node.children)
            for operator, other in zip(node.operators, others, strict=True):
                value = {"+": value + other, "-": value - other, "*": value * other}[operator]
            return value
        advice = f" Define it, as in {node} = 3, or let tune choose it." if node.kind == "name" else ""
        raise self.error(f"A sum's range and its indices are whole numbers, and {node} is none.{advice}", node)
