"""The expression graph: immutable nodes, shared whenever they are equal.

Leaves are constants, parameters (one value per problem), columns (one value per row) and gathers (the element of a
parameter vector that an index chooses). Nothing here recurses, so a graph may be as deep as it likes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

Operand: TypeAlias = "Expr | float"


@dataclass(frozen=True, eq=False)
class Primitive:
    """An operation. Calling it builds a node."""

    name: str
    #: The reference implementation, on float arrays that broadcast together.
    function: Callable[..., Any]
    #: Given the result and the arguments, the partial derivative by each argument. None: piecewise constant.
    partials: Callable[..., Sequence[Operand]] | None = None
    #: Given the arguments, a simpler or more accurate equal of the node, or None.
    rewrite: Callable[..., Expr | None] | None = None
    #: False if a row's result may depend on other rows: the function then always gets (problems, all rows).
    rowwise: bool = True
    #: True if a value takes a search, an integral or a user's function, and so costs as much as hundreds of others.
    costly: bool = False
    #: For a piecewise function of one argument: where its pieces meet.
    knots: tuple[float, ...] = ()
    #: How many ordinary operations' worth of time compiling it saves.
    weight: int = 1
    #: For one that is made on demand: a function and the arguments that make it again, in any process.
    origin: tuple[Callable[..., Primitive], tuple[Any, ...]] | None = None

    def __reduce__(self) -> tuple[Callable[..., Primitive], tuple[Any, ...]]:
        return self.origin or (_declared, (self.name,))

    def __call__(self, *operands: Operand) -> Expr:
        args = tuple(lift(operand) for operand in operands)
        if self.rowwise and all(arg.op is CONSTANT for arg in args):
            with np.errstate(all="ignore"):
                return constant(self.function(*(np.float64(arg.number) for arg in args)))
        if self.rewrite and (simpler := self.rewrite(*args)) is not None:
            return simpler
        return _node(self, args)


class Expr:
    """A node. Equal nodes are one object, so `is`, `==` and hashing all compare structure in constant time."""

    __slots__ = ("__weakref__", "args", "by_row", "has_parameters", "name", "number", "op")
    __array_ufunc__ = None  # a NumPy scalar on the left defers to the operators below

    def __init__(self, op: Primitive, args: tuple[Expr, ...], name: str, number: float) -> None:
        self.op, self.args, self.name, self.number = op, args, name, number
        #: Whether the value depends on a parameter, and whether on a column.
        self.has_parameters: bool = op is PARAMETER or op is GATHER or any(arg.has_parameters for arg in args)
        self.by_row: bool = op is COLUMN or not op.rowwise or any(arg.by_row for arg in args)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.number if self.op is CONSTANT else self.name or '...'}>"

    def __reduce__(self) -> tuple[Callable[..., Expr], tuple[Any, ...]]:
        """A flat list of the nodes, since pickle would recurse. They are shared again as they are read."""
        places = {node: i for i, node in enumerate(walk([self]))}
        return _rebuilt, ([(node.op, [places[arg] for arg in node.args], node.name, node.number) for node in places],)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value: use where()")

    def __add__(self, other: Operand) -> Expr:
        return PRIMITIVES["add"](self, other)

    def __radd__(self, other: float) -> Expr:
        return PRIMITIVES["add"](other, self)

    def __sub__(self, other: Operand) -> Expr:
        return PRIMITIVES["subtract"](self, other)

    def __rsub__(self, other: float) -> Expr:
        return PRIMITIVES["subtract"](other, self)

    def __mul__(self, other: Operand) -> Expr:
        return PRIMITIVES["multiply"](self, other)

    def __rmul__(self, other: float) -> Expr:
        return PRIMITIVES["multiply"](other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return PRIMITIVES["divide"](self, other)

    def __rtruediv__(self, other: float) -> Expr:
        return PRIMITIVES["divide"](other, self)

    def __pow__(self, other: Operand) -> Expr:
        return PRIMITIVES["power"](self, other)

    def __rpow__(self, other: float) -> Expr:
        return PRIMITIVES["power"](other, self)

    def __neg__(self) -> Expr:
        return PRIMITIVES["negative"](self)

    def __abs__(self) -> Expr:
        return PRIMITIVES["absolute"](self)

    def __lt__(self, other: Operand) -> Expr:
        return PRIMITIVES["less"](self, other)

    def __le__(self, other: Operand) -> Expr:
        return PRIMITIVES["less_equal"](self, other)

    def __gt__(self, other: Operand) -> Expr:
        return PRIMITIVES["less"](other, self)

    def __ge__(self, other: Operand) -> Expr:
        return PRIMITIVES["less_equal"](other, self)


_DECLARED: dict[str, Primitive] = {}


def declare(primitive: Primitive) -> Primitive:
    """Let a primitive be pickled by its name. Importing the engine declares them all, so any process can read it."""
    _DECLARED[primitive.name] = primitive
    return primitive


def _declared(name: str) -> Primitive:
    return _DECLARED[name]


def _leaf(name: str) -> Primitive:
    def unevaluated() -> None:
        raise TypeError(f"a {name} takes its value from the evaluator")

    return declare(Primitive(name, unevaluated))


CONSTANT, PARAMETER, COLUMN, GATHER = map(_leaf, ("constant", "parameter", "column", "gather"))

#: The elementary operations. Registering one enrols it in the engine's property tests.
PRIMITIVES: dict[str, Primitive] = {}

_NODES: WeakValueDictionary[tuple[object, ...], Expr] = WeakValueDictionary()


def register(
    name: str,
    function: Callable[..., Any],
    partials: Callable[..., Sequence[Operand]] | None = None,
    rewrite: Callable[..., Expr | None] | None = None,
) -> Primitive:
    """Declare an elementary operation."""
    PRIMITIVES[name] = declare(Primitive(name, function, partials, rewrite))
    return PRIMITIVES[name]


def _node(op: Primitive, args: tuple[Expr, ...] = (), name: str = "", number: float = 0.0) -> Expr:
    key = (op, number.hex() if op is CONSTANT else name, *map(id, args))  # a node keeps its arguments, and so their ids
    node = _NODES.get(key)
    return node if node is not None else _NODES.setdefault(key, Expr(op, args, name, number))


def _rebuilt(steps: list[tuple[Primitive, list[int], str, float]]) -> Expr:
    nodes: list[Expr] = []
    for op, args, name, number in steps:
        nodes.append(_node(op, tuple(nodes[i] for i in args), name, number))
    return nodes[-1]


def constant(number: float) -> Expr:
    """A number."""
    return _node(CONSTANT, number=float(number) + 0.0)  # -0.0 becomes 0.0


def parameter(name: str) -> Expr:
    """A value that each problem of a batch sets."""
    return _node(PARAMETER, name=name)


def column(name: str) -> Expr:
    """A value that each row sets."""
    return _node(COLUMN, name=name)


def gather(name: str, index: Operand) -> Expr:
    """Element `index` (a column of whole numbers, or a constant) of the parameter vector `name`."""
    return _node(GATHER, (lift(index),), name)


def lift(operand: Operand) -> Expr:
    """The operand as a node."""
    return operand if isinstance(operand, Expr) else constant(operand)


ZERO, ONE = constant(0), constant(1)


def walk(roots: Iterable[Expr], stop: Collection[Expr] = ()) -> Iterator[Expr]:
    """Each node under `roots` once, arguments first. Nodes in `stop` are yielded but not entered."""
    seen: set[Expr] = set()
    entered: list[Expr] = []
    unvisited = [iter(list(roots))]
    while unvisited:
        for node in unvisited[-1]:
            if node in seen:
                continue
            seen.add(node)
            if node.args and node not in stop:
                entered.append(node)
                unvisited.append(iter(node.args))
                break
            yield node
        else:
            unvisited.pop()
            if entered:
                yield entered.pop()


def unknowns(roots: Iterable[Expr]) -> list[Expr]:
    """The parameters and gathers under `roots`, in order of appearance."""
    return [node for node in walk(roots) if node.op is PARAMETER or node.op is GATHER]


def column_names(roots: Iterable[Expr]) -> list[str]:
    """The names of the columns under `roots`, in order of appearance."""
    return [node.name for node in walk(roots) if node.op is COLUMN]


def is_costly(roots: Iterable[Expr]) -> bool:
    """Whether the roots hold an operation that is too slow to evaluate at very many points."""
    return any(node.op.costly for node in walk(roots))


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """The roots with all replacements made at once."""
    new = dict(replacements)
    for node in walk(roots, stop=replacements):
        if node in new:
            continue
        args = tuple(new[arg] for arg in node.args)
        if args == node.args:
            new[node] = node
        elif node.op is GATHER:
            new[node] = gather(node.name, *args)
        else:
            new[node] = node.op(*args)
    return [new[root] for root in roots]
