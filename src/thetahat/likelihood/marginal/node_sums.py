"""A term of the log integrand at the nodes of a quadrature rule, summed by block, and its derivatives there.

There are two ways to run its graph. Each node may be a problem, which passes over all the rows. Or each row may be a
problem, which passes over all the nodes: what does not depend on the latents, such as the fixed part of a linear
predictor, is then computed once a row, and joined to the coordinates by the chain rule.

z has the shape (nodes, problems, levels), and the weights of the nodes (nodes, problems, blocks).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thetahat.engine.algebra import SUMS
from thetahat.engine.assembly import assembler, unguarded
from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import ZERO, Expr, column, is_costly, parameter, substitute, unknowns, walk
from thetahat.engine.implicit import dependents, free_parts
from thetahat.engine.ops import times, where
from thetahat.engine.program import Evaluator, program
from thetahat.engine.rows import Rows
from thetahat.likelihood.marginal.blocks import BLOCK, BlockTerm, coordinate_slopes
from thetahat.likelihood.marginal.layout import LATENT_VECTOR, LatentLayout
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: With fewer nodes, it costs more to start a problem than to pass over them.
_MANY_NODES = 16
#: Nodes × rows × problems, from which one call repays a kernel.
_LARGE_CALL = 250_000
#: The numbers that a graph gives at a time, which then stay in the processor's cache.
_CACHED = 1 << 19
_LAYOUT = LatentLayout("weight")


class NodeSums(ABC):
    """One term, for some problems and their nodes."""

    @abstractmethod
    def values(self) -> Array:
        """Shape (nodes, problems, blocks)."""

    @abstractmethod
    def scores(self) -> Array:
        """Shape (problems, coordinates, blocks, nodes)."""

    @abstractmethod
    def information(self, weights: Array) -> Array:
        """Minus the Hessian of the weighted sum over the nodes and the blocks."""


def node_sums(term: BlockTerm, theta: Array, dataset_index: Index, z: Array, evaluator: Evaluator) -> NodeSums:
    """The quicker way. A user's function may need all the rows in their order, and a solver shares work among them."""
    by_row = len(z) >= _MANY_NODES and term.integrand.rowwise and _split(term.formula) is not None
    return (_RowsAsProblems if by_row else _NodesAsProblems)(term, theta, dataset_index, z, evaluator)


class _NodesAsProblems(NodeSums):
    def __init__(self, term: BlockTerm, theta: Array, dataset_index: Index, z: Array, evaluator: Evaluator) -> None:
        self._term, self._theta, self._z, self._evaluator = term, theta, z, evaluator
        self._dataset_index = np.tile(dataset_index, len(z))

    def _inputs(self, weights: Array | None = None) -> Array:
        theta, z = self._theta, self._z
        weights = z[..., :0] if weights is None else weights
        inputs = _LAYOUT.pack(np.broadcast_to(theta, (len(z), *theta.shape)), z, weight=weights)
        return inputs.reshape(-1, inputs.shape[2])

    def values(self) -> Array:
        totals = self._term.totals([self._term.formula], self._inputs(), self._dataset_index, self._evaluator)
        return totals.reshape(*self._z.shape[:2], -1)

    def scores(self) -> Array:
        scores = self._term.scores(self._term.formula, self._inputs(), self._dataset_index, self._evaluator)
        return np.moveaxis(scores.reshape(*self._z.shape[:2], *scores.shape[1:]), 0, -1)

    def information(self, weights: Array) -> Array:
        weight = _LAYOUT.read("weight", BLOCK)
        weighted = where(weight > 0, weight * self._term.formula, 0)
        by_node = self._term.curvature(weighted, self._inputs(weights), self._dataset_index)
        return np.asarray(by_node.reshape(*self._z.shape[:2], *by_node.shape[1:]).sum(axis=0))


class _SplitFormula(NamedTuple):
    """A formula as a function of the standard variables and of `inputs`, its largest parts that hold none of them."""

    #: The standard variables, each of which the function reads from the column that is named after its level index.
    variables: list[Expr]
    #: The function reads these as parameters, by `layout`. The first `len(slopes)` depend on the coordinates.
    inputs: list[Expr]
    layout: dict[str, int]
    value: Expr
    slopes: list[Expr]
    #: The slopes and the second derivatives that `quadratic` reads, by the name of its column for their sums.
    moments: dict[str, Expr]
    #: A function of the coordinates that has the derivatives of the formula's sum over the nodes.
    quadratic: Expr
    #: The nonzero derivatives of the inputs: which input, by which leaf, and the expression.
    jacobian: list[tuple[int, Expr, Expr]]


@lru_cache(maxsize=256)
def _split(formula: Expr) -> _SplitFormula | None:
    variables = [leaf for leaf in unknowns([formula]) if leaf.name == LATENT_VECTOR]
    if not variables or is_costly([formula]):
        return None
    formula = _with_fixed_terms_together(formula, variables)
    parts = free_parts([formula], variables)
    blanks = {part: parameter(f"#input{k}") for k, part in enumerate(parts)}
    value = substitute([formula], blanks | {z: column(z.args[0].name) for z in variables})[0]
    inside = unguarded(value)
    smooth = [part for part in parts if any(slope is not ZERO for slope in coordinate_slopes(part)[1])]
    inputs = list(dict.fromkeys([*smooth, *parts]))
    slopes, curvatures = hessian(inside, [blanks[part] for part in smooth])

    moments, quadratic = {}, ZERO
    shifts = [part - column(f"#value{k}") for k, part in enumerate(smooth)]
    for k, slope in enumerate(slopes):
        moments[f"#slope{k}"] = slope
        quadratic += times(column(f"#slope{k}"), smooth[k])
    for (j, k), curvature in curvatures.items():
        moments[f"#curvature{j}.{k}"] = curvature
        quadratic += times(times(column(f"#curvature{j}.{k}") * (0.5 if j == k else 1), shifts[j]), shifts[k])
    jacobian = [(k, *pair) for k, part in enumerate(smooth) for pair in zip(*coordinate_slopes(part), strict=True)]
    layout = {blanks[part].name: at for at, part in enumerate(inputs)}
    first = gradient(inside, [blanks[part] for part in smooth])
    return _SplitFormula(variables, inputs, layout, value, first, moments, quadratic, jacobian)


def _with_fixed_terms_together(formula: Expr, variables: list[Expr]) -> Expr:
    """With a + u + b*x as (a + b*x) + u, so that a predictor is one input however its terms are ordered."""
    varying = dependents([formula], variables)
    nodes = [node for node in walk([formula], stop=variables) if node in varying and node not in variables]
    uses = Counter(arg for node in nodes for arg in node.args)
    new: dict[Expr, Expr] = {}
    #: Each sum -> its terms that are free of the variables but not of the coordinates, their number, and the others.
    sums: dict[Expr, tuple[Expr, int, Expr]] = {}

    def parts(x: Expr) -> tuple[Expr, int, Expr]:
        if x in sums and uses[x] == 1:
            return sums[x]
        return (x, 1, ZERO) if x.has_parameters and x not in varying else (ZERO, 0, new.get(x, x))

    for node in nodes:
        new[node] = node.op(*(new.get(arg, arg) for arg in node.args))
        if node.op in SUMS:
            fixed, counts, others = zip(*map(parts, node.args), strict=True)
            sums[node] = node.op(*fixed), sum(counts), node.op(*others)
            if sum(counts) > 1:
                new[node] = sums[node][0] + sums[node][2]
    return new.get(formula, formula)


class _RowsAsProblems(NodeSums):
    """An item is a row of one problem. The nodes are a table, with a data set for each problem and cell of rows."""

    def __init__(self, term: BlockTerm, theta: Array, dataset_index: Index, z: Array, evaluator: Evaluator) -> None:
        split = _split(term.formula)
        assert split is not None
        self._term, self._split, self._theta = term, split, theta
        self._dataset_index = term.own_index(dataset_index)
        self._n_nodes = len(z)
        weights = term.rows.counts(self._dataset_index)
        self._problem, self._row = np.nonzero(weights)
        self._weights = weights[self._problem, self._row]
        self._inputs = self._by_item(split.inputs).T.copy()
        is_large = len(z) * len(self._row) > _LARGE_CALL
        self._evaluator: Evaluator = "kernel" if is_large or evaluator == "kernel" else "interpreter"

        cell_of_row, self._cell_rows = term.cells
        self._cell = self._problem * len(self._cell_rows) + cell_of_row[self._row]
        self._block = self._problem * term.blocks + term.block[self._row]
        names = [variable.args[0].name for variable in split.variables]
        self._nodes = {name: self._by_cell(z, term.rows.columns[name].astype(np.intp)) for name in names}

    def _by_cell(self, by_node: Array, of_row: Index) -> Array:
        """From (nodes, problems, levels or blocks) to (problems × cells, nodes)."""
        return np.moveaxis(by_node, 0, -1)[:, of_row[self._cell_rows]].reshape(-1, self._n_nodes)

    def _by_item(self, exprs: list[Expr]) -> Array:
        """Expressions without the standard variables, shape (expressions, items)."""
        values = program(exprs, self._term.integrand.layout).values(self._theta, self._term.rows, self._dataset_index)
        return values[:, self._problem, self._row]

    def _at_nodes(self, exprs: list[Expr]) -> Iterator[tuple[slice, Array]]:
        """Some items, and expressions of shape (expressions, items, nodes)."""
        run, nodes = program(exprs, self._split.layout, self._evaluator), Rows(self._n_nodes, self._nodes)
        for some in chunks(len(self._row), len(exprs) * self._n_nodes, _CACHED):
            yield some, run.values(self._inputs[some], nodes, self._cell[some])

    def values(self) -> Array:
        totals = np.zeros((1, len(self._theta) * self._term.blocks, self._n_nodes))
        first = np.zeros((1, len(self._row)), dtype=np.intp)
        for some, values in self._at_nodes([self._split.value]):
            _add_products(totals, first[:, some], self._block[some], self._weights[None, some], values, [0])
        return np.moveaxis(totals.reshape(len(self._theta), -1, self._n_nodes), -1, 0)

    def scores(self) -> Array:
        integrand, count = self._term.integrand, len(self._theta)
        totals = np.zeros((integrand.size, count * self._term.blocks, self._n_nodes))
        if self._split.jacobian:
            sources, leaves, slopes = zip(*self._split.jacobian, strict=True)
            found = self._by_item([*slopes, *(leaf.args[0] if leaf.args else ZERO for leaf in leaves)])
            factors, elements = np.split(found, 2)
            factors *= self._weights
            offsets = np.array([[integrand.layout[leaf.name]] for leaf in leaves])
            coordinates = (offsets + elements).astype(np.intp)
            for some, values in self._at_nodes(self._split.slopes):
                _add_products(totals, coordinates[:, some], self._block[some], factors[:, some], values, sources)
        return totals.reshape(integrand.size, count, -1, self._n_nodes).swapaxes(0, 1)

    def information(self, weights: Array) -> Array:
        split, integrand, rows = self._split, self._term.integrand, self._term.rows
        nodes = Rows(self._n_nodes, self._nodes, self._by_cell(weights, self._term.block))
        moments = program(list(split.moments.values()), split.layout, self._evaluator)
        names = [*split.moments, *(f"#value{k}" for k in range(len(split.slopes)))]
        by_row = np.zeros((len(names), len(self._theta), rows.size))
        found = moments.sums(self._inputs, nodes, self._cell), self._inputs[:, : len(split.slopes)]
        by_row[:, self._problem, self._row] = np.hstack(found).T
        table = self._term.for_problems(self._dataset_index, dict(zip(names, by_row, strict=True)))
        assemble = assembler(split.quadratic, integrand.layout)
        return assemble(self._theta, table, np.arange(len(self._theta)), integrand.size)[2]


def _add_products(
    totals: Array, coordinates: Index, blocks: Index, factors: Array, values: Array, sources: Sequence[int]
) -> None:
    """totals[coordinates[e, i], blocks[i]] += factors[e, i]·values[sources[e], i], where 0 beats infinity.

    It is one sparse product, since NumPy is slow to sum short runs of rows.
    """
    from scipy.sparse import coo_array

    n_values, items, n_nodes = values.shape
    source = np.array(sources)
    if not np.isfinite(factors.sum()):
        factors = np.where(values[source].any(axis=2), factors, 0.0)
    entry, item = np.nonzero(factors)
    low, high = blocks.min(), blocks.max() + 1
    places = coordinates[entry, item] * (high - low) + blocks[item] - low, source[entry] * items + item
    matrix = coo_array((factors[entry, item], places), shape=(len(totals) * (high - low), n_values * items))
    totals[:, low:high] += (matrix @ values.reshape(-1, n_nodes)).reshape(len(totals), -1, n_nodes)
