"""Symbolic first and second derivatives, as new nodes of the graph.

One reverse sweep gives both, by edge pushing (Gower and Mello 2012). It keeps the Hessian sparse and symmetric, and
applies the chain rule at every sum: a regression's entries come out as xᵢ·xⱼ·l''. Three kinds of part are
differentiated beforehand, and then count as one step of the sweep:

- a stretch that is a function of a single node;
- a term in a few parameters alone, such as a normalising constant, which would otherwise be swept on every row;
- the two branches of a `where`, which would otherwise be multiplied with each other.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, Primitive, lift, parameter, substitute, walk
from thetahat.engine.ops import negative, times, where

Pairs = dict[tuple[int, int], Expr]
#: Node -> the earlier nodes by which it is differentiated.
_Inputs = dict[Expr, tuple[Expr, ...]]

#: A term in more variables than this is left to the sweep, which keeps its Hessian sparse.
_FEW = 4
#: How deep sweeps within sweeps may go.
_DEPTH = 4


class _LocalDerivatives(NamedTuple):
    """A node's first and second derivatives by some earlier nodes, keyed by their positions."""

    args: tuple[Expr, ...]
    slopes: dict[int, Expr]
    curvatures: Pairs


def gradient(output: Expr, variables: Sequence[Expr]) -> list[Expr]:
    """The derivative of `output` by each variable. A variable may be any node: it is then treated as a leaf."""
    return list(_gradient(output, tuple(variables)))


@lru_cache(maxsize=1024)
def _gradient(output: Expr, variables: tuple[Expr, ...]) -> list[Expr]:
    return _sweep(output, variables, False, _DEPTH)[0]


def hessian(output: Expr, variables: Sequence[Expr]) -> tuple[list[Expr], Pairs]:
    """The gradient, and the second derivatives that are not zero, keyed by positions (i, j) with i <= j."""
    return _sweep(output, variables, True, _DEPTH)


def directional(outputs: Sequence[Expr], seeds: Mapping[Expr, Expr]) -> list[Expr]:
    """Each output's derivative along a direction, given that of some nodes (forward mode)."""
    slopes = dict(seeds)
    for node in walk(outputs, stop=seeds):
        if node not in slopes and node.op.partials and any(arg in slopes for arg in node.args):
            partials = zip(node.op.partials(node, *node.args), node.args, strict=True)
            slope = _total(times(partial, slopes[arg]) for partial, arg in partials if arg in slopes)
            if slope is not ZERO:
                slopes[node] = slope
    return [slopes.get(output, ZERO) for output in outputs]


def _plus(a: Expr, b: Expr) -> Expr:
    """a + b, with a minus sign moved to where it costs nothing."""
    if a.op is negative:
        return -(a.args[0] + b.args[0]) if b.op is negative else b - a.args[0]
    return a + b


def _total(terms: Iterable[Expr]) -> Expr:
    return reduce(_plus, terms, ZERO)


def _twice(x: Expr) -> Expr:
    return -(2 * x.args[0]) if x.op is negative else 2 * x


def _sweep(output: Expr, variables: Sequence[Expr], second: bool, depth: int) -> tuple[list[Expr], Pairs]:
    position = {variable: i for i, variable in enumerate(variables)}
    adjoint: dict[Expr, Expr] = defaultdict(lambda: ZERO, {output: ONE})
    edges: dict[Expr, dict[Expr, Expr]] = defaultdict(dict)

    def connect(a: Expr, b: Expr, weight: Expr, mirrored: bool) -> None:
        """Add to an edge. A mirrored term stands for (a, b) and (b, a), so it counts twice on the diagonal."""
        if weight is not ZERO:
            edges[a][b] = edges[b][a] = _plus(edges[a].get(b, ZERO), _twice(weight) if mirrored and a is b else weight)

    for node, (args, slopes, curvatures) in reversed(_steps(output, position, second, depth).items()):
        if node not in adjoint:  # inside a stretch
            continue
        outer = edges.pop(node, {})
        own = outer.pop(node, ZERO)
        for other, weight in outer.items():
            del edges[other][node]
            for i, slope in slopes.items():
                connect(args[i], other, times(weight, slope), True)
        for i, j in curvatures if own is ZERO else _all_pairs(slopes):
            weight = _plus(times(times(own, slopes[i]), slopes[j]), times(adjoint[node], curvatures.get((i, j), ZERO)))
            connect(args[i], args[j], weight, i != j)
        for i, slope in slopes.items():
            adjoint[args[i]] = _plus(adjoint[args[i]], times(adjoint[node], slope))

    pairs = {
        (i, position[other]): weight
        for variable, i in position.items()
        for other, weight in edges[variable].items()
        if i <= position[other]
    }
    return [adjoint[variable] for variable in variables], pairs


def _all_pairs(positions: Collection[int]) -> list[tuple[int, int]]:
    return [(i, j) for i in positions for j in positions if i <= j]


def _steps(output: Expr, variables: Collection[Expr], second: bool, depth: int) -> dict[Expr, _LocalDerivatives]:
    """The step to each node that the sweep may reach, arguments first."""
    inputs = _varying(output, variables)
    terms = _terms(inputs, variables) if depth and output.by_row else {}
    choices = _choices(output, inputs | terms, terms) if depth else {}
    inputs |= terms | choices
    needed = {output}
    for node in reversed(inputs):
        needed.update(inputs[node] if node in needed else ())

    steps: dict[Expr, _LocalDerivatives] = {}
    # For each such node: the earliest node of which alone it is a function, and its two derivatives by that one.
    chains = {variable: (variable, ONE, ZERO) for variable in variables}
    for node in filter(needed.__contains__, inputs):
        if node in terms:
            slopes, curvatures = _sweep(node, inputs[node], second, depth - 1)
            step = _LocalDerivatives(inputs[node], dict(enumerate(slopes)), curvatures)
        elif node in choices:
            step = _branches(node, inputs[node], second, depth - 1)
        else:
            step = _local(node, tuple(i for i, arg in enumerate(node.args) if arg in chains), second)
        sources, first, bend = ({i: chains[step.args[i]][k] for i in step.slopes} for k in range(3))
        source, *others = set(sources.values())
        if others:
            steps[node], chains[node] = step, (node, ONE, ZERO)
            continue
        slope = _total(times(step.slopes[i], first[i]) for i in first)
        curvature = _total(times(step.slopes[i], bend[i]) for i in first if second)
        for (i, j), local in step.curvatures.items():
            product = times(times(local, first[i]), first[j])
            curvature = _plus(curvature, product if i == j else _twice(product))
        steps[node] = _LocalDerivatives((source,), {0: slope}, {(0, 0): curvature} if second else {})
        chains[node] = source, slope, curvature
    return steps


def _varying(output: Expr, variables: Collection[Expr]) -> _Inputs:
    """Each node with a derivative by the variables -> those of its arguments that have one. Arguments come first."""
    found: _Inputs = {}
    for node in walk([output], stop=variables):
        args = tuple(arg for arg in node.args if arg in found or arg in variables)
        if args and node.op.partials and node not in variables:
            found[node] = args
    return found


def _terms(inputs: _Inputs, variables: Collection[Expr]) -> _Inputs:
    """Each node that does not vary by row and depends on few variables, but on more than one -> those variables."""
    under: _Inputs = {variable: (variable,) for variable in variables}
    for node, args in inputs.items():
        if node.by_row or not all(arg in under for arg in args):
            continue
        if len(found := tuple(dict.fromkeys(x for arg in args for x in under[arg]))) <= _FEW:
            under[node] = found
    return {node: found for node, found in under.items() if len(found) > 1}


def _choices(output: Expr, inputs: _Inputs, terms: Collection[Expr]) -> _Inputs:
    """Each outermost `where` to be taken as one step -> the nodes at which its branches leave the rest."""
    #: Node -> the `where` and the branch that alone use it, or None.
    owner: dict[Expr, tuple[Expr, Expr] | None] = {output: None}
    choices: dict[Expr, dict[Expr, None]] = {}
    for node in filter(owner.__contains__, reversed(inputs)):
        splits = _is_choice(node, inputs[node]) and owner[node] is None and node not in terms
        if splits:
            choices[node] = {}
        for arg in inputs[node]:
            user = (node, arg) if splits else owner[node]
            owner[arg] = user if arg in inputs and owner.get(arg, user) == user else None
    for node in filter(owner.__contains__, inputs):
        if node in choices or owner[node]:
            shared = choices[(owner[node] or (node,))[0]]
            shared.update(dict.fromkeys(arg for arg in inputs[node] if owner[arg] is None))
    return {node: tuple(shared) for node, shared in choices.items()}


def _is_choice(node: Expr, varying: tuple[Expr, ...]) -> bool:
    """One branch on its own is cheaper to switch off, unless that is done just once for all the rows."""
    return node.op is where and node.args[0] not in varying and (len(varying) == 2 or not node.by_row)


def _branches(node: Expr, args: tuple[Expr, ...], second: bool, depth: int) -> _LocalDerivatives:
    condition, *branches = node.args
    (yes, yes_pairs), (no, no_pairs) = (_sweep(branch, args, second, depth) for branch in branches)
    slopes = {i: where(condition, *both) for i, both in enumerate(zip(yes, no, strict=True))}
    pairs = {key: where(condition, yes_pairs.get(key, ZERO), no_pairs.get(key, ZERO)) for key in yes_pairs | no_pairs}
    return _LocalDerivatives(args, slopes, pairs)


def _local(node: Expr, wanted: tuple[int, ...], second: bool) -> _LocalDerivatives:
    """A node's own first and second derivatives by the arguments at the wanted positions."""
    blanks = tuple(arg if arg.op is CONSTANT else parameter(f"#{i}") for i, arg in enumerate(node.args))
    result, keys, formulas = _rule(node.op, blanks, wanted, second)
    filled = substitute(formulas, dict(zip(blanks, node.args, strict=True)) | {result: node})
    return _LocalDerivatives(
        node.args, dict(zip(wanted, filled, strict=False)), dict(zip(keys, filled[len(wanted) :], strict=True))
    )


@lru_cache(maxsize=1024)
def _rule(
    op: Primitive, blanks: tuple[Expr, ...], wanted: tuple[int, ...], second: bool
) -> tuple[Expr, list[tuple[int, int]], list[Expr]]:
    """The derivatives of an operation on blank arguments, which no simplification can see through."""
    assert op.partials is not None
    result = op(*blanks)
    partials = op.partials(result, *blanks)
    formulas = [lift(partials[i]) for i in wanted]
    keys = _all_pairs(wanted) if second else []
    return result, keys, formulas + [gradient(lift(partials[i]), [blanks[j]])[0] for i, j in keys]
