"""What a kernel computes where: once per data set, once per problem, on every row, or after the sums."""

from collections.abc import Sequence
from dataclasses import dataclass

from thetahat.engine import ops
from thetahat.engine.graph import COLUMN, CONSTANT, GATHER, ONE, PARAMETER, Expr, parameter, walk
from thetahat.engine.kernel.forms import form

_CHEAP = 4  # instructions, up to which a data-only operation is repeated rather than stored
_LARGEST = 20_000  # instructions and nodes together: building takes a second or two here


@dataclass(frozen=True)
class KernelPlan:
    """The parts of a kernel."""

    #: What the row loop sums, or stores.
    terms: tuple[Expr, ...]
    #: For sums: the outputs, from parameters and from `total(k)`, the sum of term k. None for values by row.
    finish: tuple[Expr, ...] | None
    #: Factors taken out of the sums. That holds only while they are finite.
    factors: tuple[Expr, ...]
    #: Data-only terms that are read from memory.
    streams: tuple[Expr, ...]
    #: Parameter-only terms without a compiled form, which the interpreter appends to the parameters.
    extras: tuple[Expr, ...]
    #: Everything under the terms, down to the streams and extras, arguments first.
    nodes: tuple[Expr, ...]
    #: About how many instructions a vector of rows takes.
    cost: int

    @property
    def outputs(self) -> int:
        """How many results there are."""
        return len(self.terms if self.finish is None else self.finish)


def total(k: int) -> Expr:
    """The stand-in for the sum of term k."""
    return parameter(f"#sum {k}")


def plan(outputs: Sequence[Expr], summed: bool) -> KernelPlan | None:
    """The plan for these outputs, or None if they are too large or use an operation that cannot be compiled."""
    graph = list(walk(outputs))
    uncompiled = [node for node in graph if node.args and node.op is not GATHER and form(node) is None]
    if any(node.by_row and node.has_parameters for node in uncompiled):
        return None
    if any(node.op is GATHER and node.args[0].has_parameters for node in graph):
        return None
    terms: dict[Expr, int] = {}
    factors: list[Expr] = []
    finish = tuple(_factor(output, terms, factors) for output in outputs) if summed else None
    roots = tuple(terms if summed else outputs)

    given = {*uncompiled, *(node.args[0] for node in graph if node.op is GATHER and node.by_row)}
    given |= _worth_storing(roots, given, columns=sum(node.op is COLUMN for node in graph))
    nodes = tuple(walk(roots, stop=given))
    everything = list(walk([*roots, *(finish or ()), *factors], stop=given))
    cost = sum(_cost(node) for node in nodes if node.by_row and node not in given) + len(roots)
    if cost + len(everything) > _LARGEST:
        return None
    streams = tuple(node for node in nodes if node.op is COLUMN or (node in given and node.by_row))
    extras = tuple(node for node in everything if node in given and not node.by_row)
    return KernelPlan(roots, finish, tuple(dict.fromkeys(factors)), streams, extras, nodes, cost)


def _cost(node: Expr) -> int:
    return found.cost if (found := form(node)) else 1


def _worth_storing(roots: Sequence[Expr], given: set[Expr], columns: int) -> set[Expr]:
    """The dearest data-only terms, but no more of them than there are columns, so that memory at most doubles."""

    def dear(node: Expr) -> bool:
        return (
            node.by_row
            and not node.has_parameters
            and node.op is not COLUMN
            and (node in given or _cost(node) > _CHEAP)
        )

    stop = given | {node for node in walk(roots, stop=given) if dear(node)}
    outermost = [node for node in walk(roots, stop=stop) if dear(node)]
    return set(sorted(outermost, key=lambda node: (node not in given, -_cost(node)))[:columns])


def _factor(output: Expr, terms: dict[Expr, int], factors: list[Expr]) -> Expr:
    """An output's sum in terms of a simpler sum, with the parameter-only factors and terms around it taken out."""

    def summed(term: Expr) -> Expr:
        return total(terms.setdefault(term, len(terms)))

    if not output.by_row:
        return output * summed(ONE)
    shell: list[tuple[Expr, int]] = []
    while (inside := _inside(output)) is not None:
        shell.append((output, inside))
        output = output.args[inside]
    result = summed(output)
    for node, inside in reversed(shell):
        args = list(node.args)
        if node.op is ops.add or node.op is ops.subtract:
            args[1 - inside] *= summed(ONE)
        elif node.op is not ops.negative:
            factors.append(1 / args[1] if node.op is ops.divide else args[1 - inside])
        args[inside] = result
        result = node.op(*args)
    return result


def _inside(node: Expr) -> int | None:
    """The position of the one argument that varies by row, if the sum may move in to it."""
    varying = [i for i, arg in enumerate(node.args) if arg.by_row]
    if len(varying) != 1:
        return None
    inside = varying[0]
    if node.op in (ops.negative, ops.multiply, ops.times) or (node.op is ops.divide and inside == 0):
        return inside
    # x - mean is exact row by row where Σx - n·mean is not, so a term moves only if both sides are rounded already.
    if node.op is ops.add or node.op is ops.subtract:
        rounded = node.args[inside].has_parameters and node.args[1 - inside].op not in (CONSTANT, PARAMETER, GATHER)
        return inside if rounded else None
    return None
