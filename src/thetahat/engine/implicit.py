"""Integrals and roots as nodes of the graph, differentiable to any order.

Such a node binds a variable. The largest parts of its body that are free of the variable become the node's arguments,
so substitution, hoisting and the chain rule treat it like any other. The body is kept over numbered blanks.
"""

import math
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from uuid import uuid4

import numpy as np

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import (
    CONSTANT,
    ONE,
    ZERO,
    Expr,
    Operand,
    Primitive,
    constant,
    declare,
    parameter,
    substitute,
    walk,
)
from thetahat.engine.ops import exp, times, where
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.quadrature.integrators import Integrator, LogIntegrand, WeightedNodes, adaptive, counting, sample
from thetahat.numerics.roots import real_zero, whole_zero

#: The leaf that stands for the bound variable in a body.
BOUND = parameter("@")
_CHUNK = 256  # problems integrated at a time
_MOST_MARKS = 24
_MOST_KEPT = 1 << 22  # nodes kept for the derivatives that follow a value

#: The identity, with no derivative.
frozen = declare(Primitive("frozen", np.positive))


def variable() -> Expr:
    """A new leaf, to be bound by an integral or a root. It differs from those that other processes make, too."""
    return parameter(f"@bound{uuid4().hex}")


def blank(position: int) -> Expr:
    """The leaf that stands for a node's argument in its body."""
    return parameter(f"@{position}")


def dependents(roots: Sequence[Expr], leaves: Collection[Expr]) -> dict[Expr, None]:
    """The nodes under `roots` that depend on any of the leaves, arguments first."""
    found: dict[Expr, None] = {}
    for node in walk(roots, stop=leaves):
        if node in leaves or any(arg in found for arg in node.args):
            found[node] = None
    return found


def free_parts(roots: Sequence[Expr], leaves: Sequence[Expr]) -> list[Expr]:
    """The largest parts of `roots` that are free of the leaves, other than constants."""
    bound = dependents(roots, leaves)
    parts = [*roots, *(arg for node in bound if node not in leaves for arg in node.args)]
    return list(dict.fromkeys(part for part in parts if part not in bound and part.op is not CONSTANT))


def compute(roots: Sequence[Expr], given: Mapping[Expr, Any]) -> list[Any]:
    """The values of the roots, from arrays for some nodes that cover every leaf. The arrays broadcast together."""
    known = dict(given)
    with np.errstate(all="ignore"):
        for node, spent in _steps(tuple(roots), frozenset(given)):
            args = [known[arg] for arg in node.args]
            known[node] = np.float64(node.number) if node.op is CONSTANT else node.op.function(*args)
            for arg in spent:
                del known[arg]
    return [known[root] for root in roots]


@lru_cache(maxsize=1024)
def _steps(roots: tuple[Expr, ...], given: frozenset[Expr]) -> list[tuple[Expr, set[Expr]]]:
    order = [node for node in walk(roots, stop=given) if node not in given]
    last_use = {arg: node for node in order for arg in node.args} | dict.fromkeys(roots)
    return [(node, {arg for arg in node.args if last_use[arg] is node}) for node in order]


def close(roots: Sequence[Expr], bound: Expr, first: int, inputs: Sequence[Expr] = ()) -> tuple[list[Expr], list[Expr]]:
    """The roots over blanks numbered from `first`, and the arguments that fill those."""
    stops = [bound, *(node for node in inputs if node.op is not CONSTANT)]
    parts = [node for node in walk(roots, stop=stops) if node in stops[1:]] + free_parts(roots, stops)
    return substitute(roots, {part: blank(first + i) for i, part in enumerate(parts)} | {bound: BOUND}), parts


def fill(bodies: Sequence[Expr], args: Sequence[Expr], at: Expr = BOUND) -> list[Expr]:
    """The bodies with arguments in their blanks, and `at` for the bound variable."""
    return substitute(bodies, {blank(i): arg for i, arg in enumerate(args)} | {BOUND: at})


def _flat(args: Sequence[Any]) -> tuple[tuple[int, ...], Array]:
    arrays = np.broadcast_arrays(*args)
    return arrays[0].shape, np.array(arrays, dtype=float).reshape(len(args), -1)


def distinct_columns(table: Array) -> tuple[Array, Index]:
    """A table's distinct columns, and the place among them of each of its own. `np.unique` is ten times slower."""
    order = np.lexsort(table[::-1])  # by the first row first, so that further rows leave the order as it is
    ordered = table.take(order, axis=1)
    bits = ordered.view(np.int64)  # so that NaN equals itself
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = (bits[:, 1:] != bits[:, :-1]).any(axis=0)
    places = np.empty(len(order), dtype=np.intp)
    places[order] = np.cumsum(is_new) - 1
    return ordered[:, is_new], places


def _run(bodies: Sequence[Expr], table: Array, owner: Index, points: Array) -> list[Array]:
    """The bodies at the points. `table` has a row for each blank, and `owner` gives each point's column in it."""
    rows = table[:, owner, None] if points.ndim == 2 else table[:, owner]
    values = compute(bodies, {blank(i): row for i, row in enumerate(rows)} | {BOUND: points})
    return [np.broadcast_to(value, points.shape) for value in values]


def root(f: Expr, x: Expr, low: Operand, high: Operand, start: Operand, slope: Expr | None = None) -> Expr:
    """The x between low and high where f, dimensionless and increasing, is 0. `slope` is a cheap form of df/dx."""
    bodies, args = close([f, gradient(f, [x])[0] if slope is None else slope], x, 3)
    return _root(tuple(bodies))(low, high, start, *args)


def whole_root(f: Expr, x: Expr, low: Operand, high: Operand, start: Operand) -> Expr:
    """The smallest whole x from low to high where an increasing f is at least 0."""
    bodies, args = close([f], x, 3)
    return _root(tuple(bodies))(low, high, start, *args)


@lru_cache(maxsize=512)
def _root(bodies: tuple[Expr, ...]) -> Primitive:
    whole = len(bodies) == 1

    def function(*args: Any) -> Array:
        shape, table = _flat(args)
        solver = whole_zero if whole else real_zero
        with np.errstate(all="ignore"):
            return solver(lambda owner, x: _run(bodies, table, owner, x), table[0], table[1], table[2]).reshape(shape)

    def partials(out: Expr, *args: Expr) -> list[Expr]:
        # Not the cheap slope: it equals df/dx only while its own arguments agree with f's.
        slope, *others = fill(gradient(bodies[0], [BOUND, *map(blank, range(len(args)))]), args, out)
        return [-times(other, 1 / slope) for other in others]

    return Primitive("root", function, None if whole else partials, costly=True, origin=(_root, (bodies,)))


_Undo = Callable[[Expr, Expr, Expr], Expr]
#: Given an operation's result and its first and last arguments: the first from the last, and the last from the first.
INVERSES: dict[Primitive, tuple[_Undo, ...]] = {
    ops.add: (lambda out, a, b: out - b, lambda out, a, b: out - a),
    ops.subtract: (lambda out, a, b: out + b, lambda out, a, b: a - out),
    ops.multiply: (lambda out, a, b: out / b, lambda out, a, b: out / a),
    ops.divide: (lambda out, a, b: out * b, lambda out, a, b: a / out),
    ops.power: (lambda out, a, b: out ** (1 / b), lambda out, a, b: ops.log(out) / ops.log(a)),
    ops.negative: (lambda out, a, b: -out,),
    ops.sqrt: (lambda out, a, b: out * out,),
    ops.exp: (lambda out, a, b: ops.log(out),),
    ops.log: (lambda out, a, b: ops.exp(out),),
    ops.log1p: (lambda out, a, b: ops.expm1(out),),
}
_FACTORS: tuple[_Undo, ...] = (lambda out, a, b: times(out, 1 / b), lambda out, a, b: times(out, 1 / a))
#: A search for zeros needs only one solution, and a product's zero stays when the other factor vanishes too.
_SOLUTIONS = INVERSES | {ops.multiply: _FACTORS, ops.times: _FACTORS, ops.absolute: (lambda out, a, b: out,)}
_SWITCHES = (ops.less, ops.less_equal, ops.sign)
_LANDMARKS = (*_SWITCHES, ops.add, ops.subtract, ops.minimum, ops.maximum)


def undone(
    expr: Expr, value: Expr, varies: Callable[[Expr], bool], inverses: Mapping[Primitive, Sequence[_Undo]] = INVERSES
) -> tuple[Expr, Expr]:
    """The equation expr = value, after undoing each operation in turn that has just one argument which `varies`."""
    while expr.op in inverses:
        places = [at for at, arg in enumerate(expr.args) if varies(arg)]
        if len(places) != 1:
            break
        value = inverses[expr.op][places[0]](value, expr.args[0], expr.args[-1])
        expr = expr.args[places[0]]
    return expr, value


def _zeros(roots: Sequence[Expr], x: Expr, kinds: Sequence[Primitive]) -> list[Expr]:
    """The values of x, where algebra finds them, at which nodes of these kinds vanish or their two sides meet."""
    bound = dependents(roots, [x])
    found = []
    for node in bound:
        if node.op in kinds:
            side = node if node.op is ops.add else node.args[0] if node.op is ops.sign else node.args[0] - node.args[1]
            found += _solutions(side, ZERO, x, bound)
    return list(dict.fromkeys(found))


def _solutions(side: Expr, value: Expr, x: Expr, bound: Collection[Expr]) -> list[Expr]:
    """The x at which `side` has this value, if undoing its operations one by one finds it."""
    side, value = undone(side, value, bound.__contains__, _SOLUTIONS)
    return [value] if side is x and (value.op is not CONSTANT or math.isfinite(value.number)) else []


def landmarks(g: Expr, x: Expr) -> list[Expr]:
    """The values of x other than 0 at which g may have a narrow peak, a jump or a kink."""
    bound = dependents([g], [x])
    knots = dict.fromkeys((node.args[0], constant(knot)) for node in bound for knot in node.op.knots)
    found = _zeros([g], x, _LANDMARKS) + [place for side, knot in knots for place in _solutions(side, knot, x, bound)]
    return [mark for mark in dict.fromkeys(found) if mark is not ZERO]


@dataclass(frozen=True)
class _Measure:
    """exp(body) under a rule. Its `size` arguments are the two limits, the marks, then the body's own."""

    body: Expr
    rule: Integrator
    marks: int
    size: int

    def chunks(self, table: Array) -> Iterator[tuple[Array, WeightedNodes]]:
        """The table's problems, some at a time, with their nodes."""
        work = np.clip(np.nan_to_num(table[1] - table[0]) / 1000, 1, _CHUNK) if self.rule is counting else 1
        batch = np.cumsum(np.broadcast_to(work, table.shape[1])) // _CHUNK
        for part in np.split(table, np.flatnonzero(np.diff(batch)) + 1, axis=1):
            yield part, self._nodes(part[: self.size])

    def integrand(self, table: Array) -> LogIntegrand:
        """The body, for the table's problems."""
        return lambda owner, x: _run([self.body], table, owner, x)[0]

    def _nodes(self, table: Array) -> WeightedNodes:
        kept = vars(_RECENT).setdefault("nodes", {})
        key = (self, table.tobytes())
        if key not in kept:
            if len(kept) > 256 or sum(nodes.points.size for nodes in kept.values()) > _MOST_KEPT:
                kept.clear()
            marks = table[2 : 2 + self.marks].T
            kept[key] = self.rule(self.integrand(table), table[0], table[1], marks)
        nodes: WeightedNodes = kept[key]
        return nodes


_RECENT = threading.local()


class Integral:
    """The integral of exp(g) over x from low to high, and averages under that weight.

    Unless `marks` are given, the rule is told the places where a sum in g vanishes, which is where narrow peaks are.
    `inputs` are nodes to take as arguments in place of the many parts that g makes of them, for fewer derivatives.
    """

    def __init__(
        self,
        g: Expr,
        x: Expr,
        low: Expr,
        high: Expr,
        rule: Integrator = adaptive,
        marks: Sequence[Expr] | None = None,
        inputs: Sequence[Expr] = (),
    ) -> None:
        if marks is None:
            marks = landmarks(g, x)[:_MOST_MARKS]
        (body,), parts = close([g], x, 2 + len(marks), inputs)
        self._x, self._args = x, [low, high, *map(frozen, marks), *parts]
        self._measure = _Measure(body, rule, len(marks), len(self._args))

    def log_total(self) -> Expr:
        """The log of the integral: inf if it diverges."""
        return _log_total(self._measure)(*self._args)

    def average(self, h: Expr) -> Expr:
        """The weighted average of h, which should be smooth and grow slowly: the nodes are placed for g alone."""
        (body,), parts = close([h], self._x, len(self._args))
        return _average_of(self._measure, body, [*self._args, *parts])

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        """Random values of x under the weight. `evaluate` gives an argument's values, always in the result's shape."""
        shape, table = _flat([evaluate(arg) for arg in self._args])
        distinct, which = np.unique(table, axis=1, return_inverse=True)
        which, drawn, first = which.ravel(), np.full(table.shape[1], np.nan), 0
        with np.errstate(all="ignore"):
            for part, nodes in self._measure.chunks(distinct):
                wanted = (first <= which) & (which < first + part.shape[1])
                drawn[wanted] = sample(self._measure.integrand(part), nodes, which[wanted] - first, rng)
                first += part.shape[1]
        return drawn.reshape(shape)


def _average_of(measure: _Measure, h: Expr, args: Sequence[Expr]) -> Expr:
    return _average(measure, h)(*args) if dependents([h], [BOUND]) else fill([h], args)[0]


def _edge_terms(measure: _Measure, h: Expr, args: Sequence[Expr]) -> list[Expr]:
    if measure.rule is not adaptive:
        return [ZERO] * len(args)
    return edge_terms(measure.body, h, args, _log_total(measure)(*args[: measure.size]))


def edge_terms(body: Expr, h: Expr, args: Sequence[Expr], log_total: Expr) -> list[Expr]:
    """What moving limits and jumps add to the derivative of ∫ h·weight by each argument (Leibniz's rule)."""
    terms = [ZERO] * len(args)

    def flow(at: Expr) -> Expr:
        g, value = fill([body, h], args, at)
        return times(exp(g - log_total), value)

    low, high = args[:2]
    terms[0], terms[1] = where(low > -math.inf, -flow(low), 0), where(high < math.inf, flow(high), 0)
    for place in _zeros([body, h], BOUND, _SWITCHES):
        at, *speeds = fill([place, *gradient(place, [blank(i) for i in range(len(args))])], args)
        step = frozen(1e-14 * abs(at) + 1e-100)
        jump = where((low < at) * (at < high), flow(at - step) - flow(at + step), 0)
        terms = [term + times(speed, jump) for term, speed in zip(terms, speeds, strict=True)]
    return terms


@lru_cache(maxsize=512)
def _log_total(measure: _Measure) -> Primitive:
    def function(*args: Any) -> Array:
        shape, table = _flat(args)
        table, places = distinct_columns(table)
        with np.errstate(all="ignore"):
            return np.concatenate([nodes.log_total for _, nodes in measure.chunks(table)])[places].reshape(shape)

    def partials(out: Expr, *args: Expr) -> list[Expr]:
        scores = gradient(measure.body, [blank(i) for i in range(len(args))])
        edges = _edge_terms(measure, ONE, args)
        return [_average_of(measure, score, args) + edge for score, edge in zip(scores, edges, strict=True)]

    return Primitive("log_integral", function, partials, costly=True, origin=(_log_total, (measure,)))


@lru_cache(maxsize=2048)
def _average(measure: _Measure, h: Expr) -> Primitive:
    def function(*args: Any) -> Array:
        shape, table = _flat(args)
        table, places = distinct_columns(table)
        found = []
        with np.errstate(all="ignore"):
            for part, (log_total, owner, points, shares) in measure.chunks(table):
                terms = np.where(shares > 1e-200, shares * _run([h], part, owner, points)[0], 0).sum(axis=1)
                found.append(np.where(np.isfinite(log_total), np.bincount(owner, terms, len(log_total)), np.nan))
        return np.concatenate(found)[places].reshape(shape)

    def partials(out: Expr, *args: Expr) -> list[Expr]:
        # d E[h] = E[dh] + Cov(h, dg). Both means ride along as further arguments, so the covariance does not cancel.
        blanks = [blank(i) for i in range(len(args))]
        centred, score_mean = h - blank(len(args)), blank(len(args) + 1)
        edges = _edge_terms(measure, centred, [*args, out])
        found = []
        for slope, score, edge in zip(gradient(h, blanks), gradient(measure.body, blanks), edges, strict=False):
            if dependents([score], [BOUND]):
                mean = _average(measure, score)(*args[: measure.size])
                found.append(_average(measure, slope + centred * (score - score_mean))(*args, out, mean) + edge)
            else:
                found.append(_average_of(measure, slope, args) + edge)
        return found

    return Primitive("average", function, partials, costly=True, origin=(_average, (measure, h)))
