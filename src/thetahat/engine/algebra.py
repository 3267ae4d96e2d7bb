"""What a graph's shape says about its parameters: sums, products, and which parameters enter linearly."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ZERO, Expr, constant, unknowns, walk

SUMS = (ops.add, ops.subtract)


def names_in(*roots: Expr) -> list[str]:
    """The names of the parameters and parameter vectors under the roots."""
    return list(_names_in(roots))


@lru_cache(maxsize=1024)
def _names_in(roots: tuple[Expr, ...]) -> dict[str, None]:
    return dict.fromkeys(leaf.name for leaf in unknowns(roots))


def whole_sums(roots: Sequence[Expr]) -> Iterator[Expr]:
    """The sums under the roots that are more than a part of a longer sum."""
    nodes = list(walk(roots))
    whole = {*roots, *(arg for node in nodes if node.op not in SUMS for arg in node.args)}
    return (node for node in nodes if node.op in SUMS and node in whole)


def factors(x: Expr) -> dict[Expr, float]:
    """Bases and whole powers whose product is x."""
    found: dict[Expr, float] = {x: 1.0}
    splittable = (ops.multiply, ops.divide, ops.negative, ops.power)
    for node in reversed(list(walk([x]))):  # parents first, so that shared factors are split once
        if node not in found or node.op not in splittable:
            continue
        if node.op is ops.power and not (node.args[1].op is CONSTANT and node.args[1].number.is_integer()):
            continue
        power = found.pop(node)
        if node.op is ops.power:
            parts = [(node.args[0], node.args[1].number)]
        elif node.op is ops.negative:
            parts = [(constant(-1), 1), (node.args[0], 1)]
        else:
            parts = [(node.args[0], 1), (node.args[1], 1 if node.op is ops.multiply else -1)]
        for base, inner in parts:
            found[base] = found.get(base, 0.0) + power * inner
    return {base: power for base, power in found.items() if power}


def linear_names(x: Expr, among: Sequence[str]) -> list[str]:
    """A largest set of the given parameters in which x is jointly linear, found greedily."""
    return list(_linear_names(x, tuple(among)))


@lru_cache(maxsize=256)
def _linear_names(x: Expr, among: tuple[str, ...]) -> list[str]:
    leaves = [leaf for leaf in unknowns([x]) if leaf.name in among]
    stepping = set(
        names_in(*(node for node in walk([x]) if node.args and not node.op.partials and node.op.name != "gather"))
    )
    conflicts: dict[str, set[str]] = {leaf.name: set() for leaf in leaves}
    for leaf, slope in zip(leaves, gradient(x, leaves), strict=True):
        conflicts[leaf.name].update([leaf.name] if slope is ZERO else names_in(slope))
    linear = {name for name, others in conflicts.items() if name not in others and name not in stepping}
    chosen: dict[str, None] = {}
    for name in sorted((name for name in among if name in linear), key=lambda name: len(conflicts[name] & linear)):
        if conflicts[name].isdisjoint(chosen):
            chosen[name] = None
    return list(chosen)
