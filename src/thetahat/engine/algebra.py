"""What a graph's shape says about its parameters: sums, products, and which parameters enter linearly."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, GATHER, ONE, PARAMETER, ZERO, Expr, constant, unknowns, walk

SUMS = (ops.add, ops.subtract)
ARITHMETIC = (*SUMS, ops.multiply, ops.divide, ops.negative)
INEQUALITIES = (ops.less, ops.less_equal)
#: Brackets are left as they are once multiplying out has given this many terms.
_MOST_TERMS = 200


def names_in(*roots: Expr) -> list[str]:
    """The names of the parameters and parameter vectors under the roots."""
    return list(_names_in(roots))


@lru_cache(maxsize=1024)
def _names_in(roots: tuple[Expr, ...]) -> dict[str, None]:
    return dict.fromkeys(leaf.name for leaf in unknowns(roots))


def whole_sums(roots: Sequence[Expr]) -> Iterator[Expr]:
    """The sums under the roots that are more than a part of a longer sum."""
    nodes = list(walk(roots))
    whole = set(roots)
    for node in nodes:
        if node.op not in SUMS:
            whole.update(node.args)
    return (node for node in nodes if node.op in SUMS and node in whole)


def factors(x: Expr) -> dict[Expr, float]:
    """Bases and whole powers whose product is x."""
    return dict(_factors(x))


@lru_cache(maxsize=1024)
def _factors(x: Expr) -> dict[Expr, float]:
    found: dict[Expr, float] = {x: 1.0}
    for node in reversed(list(walk([x]))):  # parents first, so that shared factors are split once
        if node in found and (parts := _immediate_factors(node)):
            power = found.pop(node)
            for base, inner in parts:
                found[base] = found.get(base, 0.0) + power * inner
    return {base: power for base, power in found.items() if power}


def _immediate_factors(node: Expr) -> list[tuple[Expr, float]]:
    """The bases and whole powers that a node multiplies, or nothing if it is no product."""
    if node.op is ops.multiply:
        return [(node.args[0], 1), (node.args[1], 1)]
    if node.op is ops.divide:
        return [(node.args[0], 1), (node.args[1], -1)]
    if node.op is ops.negative:
        return [(constant(-1), 1), (node.args[0], 1)]
    if node.op is ops.power and node.args[1].op is CONSTANT and node.args[1].number.is_integer():
        return [(node.args[0], node.args[1].number)]
    return []


def multiplied_out(x: Expr, names: Collection[str]) -> list[dict[Expr, float]]:
    """The `factors` of terms whose sum is x, with the brackets around the named parameters multiplied out.

    exp(a + b) counts as exp(a)*exp(b), if a is one of them.
    """
    found: list[dict[Expr, float]] = []
    stack = [factors(term) for term in reversed(ops.terms(x))]
    while stack:
        term = stack.pop()
        holding = (base for base in term if base.op in SUMS and any(name in names for name in names_in(base)))
        bracket = next((base for base in holding if term[base] == 1), None)
        if bracket is None or len(found) + len(stack) > _MOST_TERMS:
            found.append(_product([_split_exponential(base, power, names) for base, power in term.items()]))
        else:
            del term[bracket]
            stack += [_product([term, factors(inner)]) for inner in reversed(ops.terms(bracket))]
    return found


def _product(parts: Sequence[dict[Expr, float]]) -> dict[Expr, float]:
    total: dict[Expr, float] = {}
    for part in parts:
        for base, power in part.items():
            total[base] = total.get(base, 0.0) + power
    return {base: power for base, power in total.items() if power}


def _split_exponential(base: Expr, power: float, names: Collection[str]) -> dict[Expr, float]:
    """The factors of base^power, with exp(a) apart for a named parameter a that is added in the exponent alone."""
    if base.op is ops.exp and base.args[0].op in SUMS:
        terms = ops.terms(base.args[0])
        for leaf in terms:
            rest = sum((term for term in terms if term is not leaf), ZERO)
            if leaf.op is PARAMETER and leaf.name in names and terms.count(leaf) == 1:
                return {ops.exp(leaf): power, ops.exp(rest): power}
    return {base: power}


def components(x: Expr) -> list[list[str]]:
    """The parameters of each part that varies by row, such as a peak, at any depth of sums, products and functions."""
    found = []
    for node in walk([x]):
        parts = ops.terms(node) if node.op in SUMS else factors(node) if _immediate_factors(node) else node.args
        varying = [part for part in parts if part.by_row and part.has_parameters]
        if len(varying) > 1:
            found += [names_in(part) for part in varying]
    return found


def linear_names(x: Expr, among: Sequence[str]) -> list[str]:
    """A largest set of the given parameters in which x is jointly linear, found greedily."""
    return list(_linear_names(x, tuple(among)))


@lru_cache(maxsize=256)
def _linear_names(x: Expr, among: tuple[str, ...]) -> list[str]:
    leaves = [leaf for leaf in unknowns([x]) if leaf.name in among]
    # The gradient does not show what enters through a comparison or a floor.
    steps = [node for node in walk([x]) if node.args and not node.op.partials and node.op is not GATHER]
    in_steps = set(names_in(*steps))
    # Name -> the names on which the slope by it depends. A slope of 0 rules a name out, as one that holds it does.
    conflicts: dict[str, set[str]] = {leaf.name: set() for leaf in leaves}
    for leaf, slope in zip(leaves, gradient(x, leaves), strict=True):
        conflicts[leaf.name].update([leaf.name] if slope is ZERO else names_in(slope))
    linear = {name for name, others in conflicts.items() if name not in others and name not in in_steps}
    candidates = [name for name in among if name in linear]
    candidates.sort(key=lambda name: len(conflicts[name] & linear))
    chosen: dict[str, None] = {}
    for name in candidates:
        if conflicts[name].isdisjoint(chosen):
            chosen[name] = None
    return list(chosen)


def power_of(x: Expr, leaf: Expr) -> float | None:
    """k, if x is leaf^k times something that is free of the leaf, though perhaps not of other parameters."""
    total = 0.0
    for base, power in factors(x).items():
        if base is leaf:
            total += power
        elif leaf in unknowns([base]):
            is_root = base.op is ops.sqrt or (base.op is ops.power and base.args[1].op is CONSTANT)
            if not is_root or (inner := power_of(base.args[0], leaf)) is None:
                return None
            total += power * inner * (0.5 if base.op is ops.sqrt else base.args[1].number)
    return total


def coefficients_of_data(x: Expr) -> dict[Expr, Expr] | None:
    """x as a sum of products: each term without parameters -> its coefficient, which does not vary by row.

    None if x has no such form.
    """
    plain = {node for node in walk([x]) if not (node.by_row and node.has_parameters)}
    sums: dict[Expr, dict[Expr, Expr]] = {}
    for node in walk([x], stop=plain):
        if node in plain:
            sums[node] = {node: ONE} if node.by_row else {ONE: node}
            continue
        parts = _products_in(node, [sums[arg] for arg in node.args])
        if parts is None or len(parts) > _MOST_TERMS:
            return None
        sums[node] = {}
        for data, coefficient in parts:
            sums[node][data] = sums[node].get(data, ZERO) + coefficient
    return sums[x]


def _products_in(node: Expr, args: list[dict[Expr, Expr]]) -> list[tuple[Expr, Expr]] | None:
    """The pairs of data and coefficient in a node, given those of its arguments."""
    first, last = list(args[0].items()), list(args[-1].items())
    if node.op is ops.add:
        return first + last
    if node.op in (ops.subtract, ops.negative):
        negated = [(data, -coefficient) for data, coefficient in last]
        return negated if node.op is ops.negative else first + negated
    if node.op in (ops.multiply, ops.times) or (node.op is ops.divide and len(last) == 1):
        combine = ops.divide if node.op is ops.divide else ops.multiply
        return [(combine(a, b), combine(c, d)) for a, c in first for b, d in last]
    if node.op is ops.sqrt and len(first) == 1:
        return [(ops.sqrt(first[0][0]), ops.sqrt(first[0][1]))]
    return None
