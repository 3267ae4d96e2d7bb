"""The joint density on some rows: its value, slopes and saddle-point matrix, for a batch of problems."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from thetahat.engine.derivatives import gradient, hessian
from thetahat.engine.graph import ZERO, Expr, column, gather
from thetahat.engine.ops import times
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.families.traits import KernelForm
from thetahat.likelihood.marginal.integrand import codes_in
from thetahat.likelihood.marginal.layout import LATENT_VECTOR
from thetahat.likelihood.processes.density import JointDensity, Slot
from thetahat.likelihood.processes.nodes import NodeNumbering
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.kernels import KernelMatrix
from thetahat.numerics.saddle import SaddlePattern

#: A group effect with more levels has few rows in each, and is eliminated before the core.
_MOST_DENSE_LEVELS = 200


class DensityExpansion(NamedTuple):
    """The value (problems, blocks), the slopes (2, problems, nodes), and minus the Hessian but for the kernels."""

    value: Array
    slopes: Array
    blocks: Array


def _entry_column(a: int, b: int) -> str:
    return f"#inverse{a}.{b}"


@lru_cache(maxsize=256)
def _derivatives(formula: Expr, variables: tuple[Expr, ...]) -> tuple[list[Expr], dict[tuple[int, int], Expr]]:
    slopes, bends = hessian(formula, variables)
    return slopes, {pair: -bend for pair, bend in bends.items()}


@lru_cache(maxsize=256)
def _score_graphs(formula: Expr, variables: tuple[Expr, ...]) -> tuple[list[Expr], Expr]:
    """With M⁻¹ held fixed: the slopes of -½·trace(M⁻¹M), and a function whose gradient is the whole score.

    The adjoint is M⁻¹ times all the slopes, and accounts for the move of the stationary point (Kristensen et al. 2016).
    """
    slopes, curvatures = _derivatives(formula, variables)
    trace = implicit = ZERO
    for (a, b), curvature in curvatures.items():
        trace -= times(gather(LATENT_VECTOR, column(_entry_column(a, b))), curvature) * (0.5 if a == b else 1)
    for a, slope in enumerate(slopes):
        implicit += times(gather(LATENT_VECTOR, column(f"#adjoint{a}")), slope)
    return gradient(trace, variables), formula + trace + implicit


def summing(targets: Sequence[Index], size: int) -> sparse.csr_array:
    """The matrix that adds value (output, row) to `targets[output][row]`."""
    flat = np.concatenate([np.empty(0, dtype=np.intp), *targets])
    return sparse.csr_array((np.ones(len(flat)), (flat, np.arange(len(flat)))), shape=(size, len(flat)))


def summed(matrix: sparse.csr_array, values: Array) -> Array:
    """Values (outputs, problems, rows) added up by their targets: shape (problems, targets)."""
    return np.asarray(matrix @ values.swapaxes(1, 2).reshape(-1, values.shape[1])).T


class NodeTerm:
    """A formula that is summed over rows, each of which reads some nodes.

    A graph's inputs are the coordinates, all x, all λ, and for the score their adjoints and the blocks of M⁻¹.
    """

    def __init__(self, system: LatentSystem, formula: Expr, rows: Rows, read: dict[Slot, Index]) -> None:
        self._system = system
        self.formula = formula
        self.slots = list(read)
        self.variables = tuple(system.density.slots[slot] for slot in read)
        self.slopes, self.curvatures = _derivatives(formula, self.variables)
        self.nodes = np.array(list(read.values())).reshape(len(read), rows.size)
        # Where there is no node the graph does not depend on the variable, so any node of the row will do.
        self.nodes = np.where(self.nodes < 0, self.nodes.max(axis=0), self.nodes)
        self._halves = np.array([slot.is_multiplier for slot in read], dtype=np.intp)
        self.positions = self.nodes + system.size * self._halves[:, None]
        self._given = rows

    def nodes_of(self, variable: Expr) -> Index:
        """The node at which each row reads a variable."""
        return np.asarray(self.nodes[self.variables.index(variable)])

    def entry(self, a: int, b: int) -> Index:
        """Where M holds each row's entry between two variables: among the blocks, laid out as (2, 2, entries)."""
        pattern, first, second = self._system.pattern, self.nodes[a], self.nodes[b]
        corner = np.where(first <= second, 2 * self._halves[a] + self._halves[b], 2 * self._halves[b] + self._halves[a])
        return np.asarray(corner * pattern.entries + pattern.place(first, second))

    @cached_property
    def rows(self) -> Rows:
        """With the columns through which graphs read their inputs."""
        size = self._system.size
        columns = {x.args[0].name: at for x, at in zip(self.variables, self.positions, strict=True)}
        columns |= {f"#adjoint{a}": 2 * size + at for a, at in enumerate(self.positions)}
        columns |= {_entry_column(a, b): 4 * size + self.entry(a, b) for a, b in self.curvatures}
        added = {name: values.astype(float) for name, values in columns.items()}
        return Rows(self._given.size, {**self._given.columns, **added}, self._given.weights)

    @cached_property
    def block(self) -> Index:
        """The block of each row."""
        return np.asarray(self._system.block_of_node[self.nodes[0]])

    def unweighted(self, exprs: Sequence[Expr], inputs: Array, dataset_index: Index) -> Array:
        """Shape (expressions, problems, rows)."""
        index = dataset_index if self.rows.n_datasets > 1 else np.zeros_like(dataset_index)
        return program(exprs, self._system.density.layout).values(inputs, self.rows, index)

    def values(self, exprs: Sequence[Expr], inputs: Array, dataset_index: Index) -> Array:
        """The same, times the weights."""
        values = self.unweighted(exprs, inputs, dataset_index)
        if self.rows.weights is None:
            return values
        weights = self.rows.counts(dataset_index)
        return np.where(weights == 0, 0.0, values * weights)

    @cached_property
    def to_slopes(self) -> sparse.csr_array:
        """Adds up a value for each variable and row, by the variables' positions."""
        return summing(list(self.positions), 2 * self._system.size)

    @cached_property
    def _to_expansion(self) -> sparse.csr_array:
        system = self._system
        first = system.n_blocks + 2 * system.size
        end = first + 4 * system.pattern.entries
        own = [self.block, *(system.n_blocks + self.positions)]
        # Between two variables of one node, a second derivative falls on both sides of that node's own block.
        mirrored = [
            np.where((self.nodes[a] == self.nodes[b]) & (a != b), first + self.entry(b, a), end)
            for a, b in self.curvatures
        ]
        direct = summing([*own, *(first + self.entry(a, b) for a, b in self.curvatures)], end + 1)
        both = direct + summing([*(np.full_like(each, end) for each in own), *mirrored], end + 1)
        return sparse.csr_array(both[:end])

    def expansion(self, inputs: Array, dataset_index: Index) -> Array:
        """Its share of the parts of a `DensityExpansion`, side by side."""
        exprs = [self.formula, *self.slopes, *self.curvatures.values()]
        return summed(self._to_expansion, self.values(exprs, inputs, dataset_index))

    @property
    def score_graphs(self) -> tuple[list[Expr], Expr]:
        """The slopes of its share of -½·log det M, and the function whose gradient is its share of the score."""
        return _score_graphs(self.formula, self.variables)

    def gradients(self, expr: Expr, inputs: Array, dataset_index: Index, squared: bool = False) -> Array:
        """The gradient of an expression by the coordinates, or its square, by block: (problems, blocks, size)."""
        system = self._system
        leaves = system.density.parameters_in(expr)
        shape = len(inputs), system.n_blocks, system.density.transform.size
        if not leaves:
            return np.zeros(shape)
        if tuple(leaves) not in self._to_coordinates:
            layout = system.density.layout
            at = [
                layout[leaf.name] + (codes_in(leaf.args[0], self.rows.single(0)) if leaf.args else 0) for leaf in leaves
            ]
            targets = [self.block * shape[2] + each for each in at]
            self._to_coordinates[tuple(leaves)] = summing(targets, shape[1] * shape[2])
        values = self.values(gradient(expr, leaves), inputs, dataset_index)
        return summed(self._to_coordinates[tuple(leaves)], values**2 if squared else values).reshape(shape)

    @cached_property
    def _to_coordinates(self) -> dict[tuple[Expr, ...], sparse.csr_array]:
        return {}


class KernelTerm(NamedTuple):
    """A Gaussian process: its place in the core, its points, and there its sd and its places in lengths."""

    kernel: str
    span: slice
    rows: Rows
    exprs: list[Expr]


class LatentSystem:
    """The first term is that of the rows. Nodes that no chain of terms joins lie in different, independent blocks."""

    def __init__(self, density: JointDensity, rows: Rows) -> None:
        self.density = density
        self.nodes = nodes = NodeNumbering(density, rows)
        self.size = nodes.size
        # The rows also read each latent at its own index, so that its variance there is in the pattern.
        own = [leaf for leaf in map(density.own_leaf, density.laws) if leaf.args[0].name in rows.columns]
        slots = density.slots_in(density.row_formula, *map(density.linked, own))
        read = {slot: nodes.of_slot(slot, np.arange(rows.size), nodes.rows) for slot in slots}
        self.terms = [NodeTerm(self, density.row_formula, rows, read)]
        self.law_terms: dict[str, NodeTerm] = {}
        self.kernels: list[KernelTerm] = []
        #: The nodes that have no multiplier, and those among them that have a flat density.
        self.unpaired = np.ones(self.size, dtype=bool)
        self.flat = np.ones(self.size, dtype=bool)
        self._dense = np.zeros(self.size, dtype=bool)
        for name in density.laws:
            self._add_law(name)
        self.terms += self.law_terms.values()

        pairs = [pair for term in self.terms for pair in combinations_with_replacement(term.nodes, 2)]
        self._links: Index = np.concatenate(pairs, axis=1)
        if self.kernels:
            self.n_blocks, self.block_of_node = 1, np.zeros(self.size, dtype=np.intp)
        else:
            graph = sparse.coo_array((np.ones(self._links.shape[1]), tuple(self._links)), shape=(self.size, self.size))
            self.n_blocks, labels = connected_components(graph, directed=False)
            self.block_of_node = labels.astype(np.intp)

    def _add_law(self, name: str) -> None:
        law, numbers = self.density.laws[name], self.nodes.latents[name].numbers
        rows, read, has_law = self.nodes.of_law(name)
        self.flat[numbers[has_law]] = False
        self.unpaired[numbers[has_law]] = not law.is_paired
        if has_law.any():
            read = {slot: nodes[has_law] for slot, nodes in read.items()}
            self.law_terms[name] = NodeTerm(self, law.formula, rows.take(has_law), read)
        # A group effect is tied to many points of a process, so it is best factorised with them.
        model = self.density.model
        is_group = name not in (*model.processes, *model.per_row) and law.is_paired and len(read) == 2
        if is_group and any(isinstance(other.process, KernelForm) for other in self.density.laws.values()):
            self._dense[numbers] = len(numbers) <= _MOST_DENSE_LEVELS
        if isinstance(law.process, KernelForm):
            first = int(self._dense.sum())
            self._dense[numbers] = True
            exprs = [law.process.sd, *law.process.places]
            self.kernels.append(KernelTerm(law.process.kernel, slice(first, first + len(numbers)), rows, exprs))

    @property
    def n_points(self) -> int:
        """The distinct points of all the Gaussian processes."""
        return sum(term.rows.size for term in self.kernels)

    @cached_property
    def pattern(self) -> SaddlePattern:
        """That of the saddle-point matrix."""
        return SaddlePattern(self.size, self._links[0], self._links[1], self.unpaired, self._dense)

    @property
    def room(self) -> int:
        """About the numbers that one problem holds at once."""
        updates = max((len(step.first) for step in self.pattern.rounds), default=0)
        by_row = max(term.rows.size * (1 + len(term.slopes) + len(term.curvatures)) for term in self.terms)
        return 16 * (self.pattern.entries + updates) + 4 * by_row + 8 * len(self.pattern.core) ** 2

    @cached_property
    def _to_blocks(self) -> sparse.csr_array:
        return summing([self.block_of_node], self.n_blocks)

    def by_block(self, values: Array) -> Array:
        """Values (problems, nodes) added up within each block."""
        return summed(self._to_blocks, values[None])

    def inputs(self, theta: Array, *vectors: Array) -> Array:
        """A graph's inputs, from vectors (2, problems, nodes) and blocks (2, 2, problems, entries)."""
        return np.concatenate([theta, *(part for each in vectors for part in each.reshape(-1, *each.shape[-2:]))], 1)

    def as_vector(self, flat: Array) -> Array:
        """From shape (problems, 2·nodes) to (2, problems, nodes)."""
        return np.ascontiguousarray(flat.reshape(len(flat), 2, self.size).swapaxes(0, 1))

    def kernel_matrices(self, theta: Array) -> list[KernelMatrix]:
        """One for each Gaussian process."""
        found = []
        for term in self.kernels:
            values = program(term.exprs, self.density.layout).values(theta, term.rows)
            found.append(KernelMatrix(term.kernel, values[0], values[1:]))
        return found

    def covariance(self, matrices: Sequence[KernelMatrix]) -> Array | None:
        """The kernels' part of K, on all the core."""
        parts = [matrix.covariances() for matrix in matrices]
        size = len(self.pattern.core)
        if not parts or parts[0].shape[-1] == size:
            return parts[0] if parts else None
        whole = np.zeros((len(parts[0]), size, size))
        for term, part in zip(self.kernels, parts, strict=True):
            whole[:, term.span, term.span] = part
        return whole

    def expansion(
        self, theta: Array, point: Array, dataset_index: Index, covariance: Array | None, terms: Sequence[NodeTerm] = ()
    ) -> DensityExpansion:
        """At a `point` of x and λ, shape (2, problems, nodes). By default it is that of all the terms."""
        inputs = self.inputs(theta, point)
        total = sum(term.expansion(inputs, dataset_index) for term in terms or self.terms)
        value, slopes, entries = np.split(total, [self.n_blocks, self.n_blocks + 2 * self.size], axis=1)
        blocks = np.ascontiguousarray(entries.reshape(len(theta), 2, 2, -1).transpose(1, 2, 0, 3))
        blocks[1, 1][:, np.flatnonzero(self.unpaired)] = -1  # their multipliers stay at 0
        slopes = self.as_vector(slopes)
        if covariance is not None:
            multipliers = point[1][:, self.pattern.core]
            moved = np.einsum("bij,bj->bi", covariance, multipliers)
            slopes[1][:, self.pattern.core] += moved
            value = value + (multipliers * moved).sum(axis=1, keepdims=True) / 2
        return DensityExpansion(value, slopes, blocks)
