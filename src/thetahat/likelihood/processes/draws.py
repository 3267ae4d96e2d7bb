"""Random values of the latents: fresh ones from their own laws, and ones given the data."""

from __future__ import annotations

from collections.abc import Iterator
from graphlib import TopologicalSorter

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.likelihood.latent_draws import evaluator
from thetahat.likelihood.marginal.integrand import codes_in
from thetahat.likelihood.processes.modes import SaddlePoint, innovations_solver
from thetahat.likelihood.processes.system import LatentSystem, NodeTerm, summed
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import blas_threads_for
from thetahat.numerics.kernels import semidefinite_root
from thetahat.optimize.trust_region import first_dataset

#: A negative curvature that is a smaller share of the row's largest is rounding error.
_ROUNDING = 1e-9


def _innovations(system: LatentSystem, theta: Array, rng: np.random.Generator, count: int) -> Array:
    """Draws with the covariance K, shape (count, problems, nodes). They are 0 for the unpaired nodes."""
    noise = rng.standard_normal((count, len(theta), system.size))
    drawn = np.zeros(noise.shape)
    for name, term in system.law_terms.items():
        law = system.density.laws[name]
        if law.is_paired:
            own = term.nodes_of(law.x)
            drawn[..., own] = noise[..., own] * term.unweighted([law.spread], theta, first_dataset(len(theta)))[0]
    points, point_of_problem = np.unique(theta, axis=0, return_inverse=True)
    for kernel, matrices in zip(system.kernels, system.kernel_matrices(points), strict=True):
        own = system.pattern.core[kernel.span]
        with blas_threads_for(len(own), len(own)):
            for at, matrix in enumerate(matrices.covariances()):
                places = np.ix_(np.arange(count), np.flatnonzero(point_of_problem == at), own)
                drawn[places] = noise[places] @ semidefinite_root(matrix).T if np.isfinite(matrix).all() else np.nan
    return drawn


def fresh_nodes(system: LatentSystem, theta: Array, flat: Array, rng: np.random.Generator) -> Array:
    """x from the latents' own laws, shape (problems, nodes). The nodes with a flat law have their values in `flat`."""
    point = np.zeros((2, len(theta), system.size))
    point[0] = np.where(system.flat, flat, 0.0)
    innovations = _innovations(system, theta, rng, 1)[0]
    if (system.unpaired & ~system.flat).any():
        wanted = ~system.flat
        for points in (system.pattern.core[kernel.span] for kernel in system.kernels):
            point[0][:, points] = innovations[:, points]
            wanted[points] = False
        return _drawn_in_turn(system, theta, point[0], wanted, rng)
    # All the laws are linear, so one solve gives every node. The rows' own term has no part in it.
    found = system.expansion(theta, point, first_dataset(len(theta)), None, system.terms[1:])
    right = np.array([np.zeros(innovations.shape), found.slopes[1] + innovations])
    size = len(system.pattern.core)
    covariance = np.zeros((len(theta), size, size)) if size else None
    return np.asarray(point[0] + innovations_solver(system, found.blocks, covariance).solve(right)[0])


def _drawn_in_turn(system: LatentSystem, theta: Array, x: Array, wanted: Mask, rng: np.random.Generator) -> Array:
    """x with the `wanted` nodes drawn afresh, each after those that its law reads."""
    parents: dict[int, set[int]] = {}
    owners = np.full(system.size, -1)
    places = np.zeros(system.size, dtype=np.intp)
    for owner, (name, term) in enumerate(system.law_terms.items()):
        own = term.nodes_of(system.density.laws[name].x)
        owners[own], places[own] = owner, np.arange(len(own))
        for node, read in zip(own.tolist(), term.nodes.T.tolist(), strict=True):
            if wanted[node]:
                parents[node] = {other for other in read if other != node and wanted[other]}
    inputs = np.hstack([theta, x])
    x = inputs[:, theta.shape[1] :]
    sorter = TopologicalSorter(parents)
    sorter.prepare()
    while ready := sorter.get_ready():
        nodes = np.array(ready)
        for owner, (name, term) in enumerate(system.law_terms.items()):
            law, own = system.density.laws[name], nodes[owners[nodes] == owner]
            if len(own):
                drawn = law.distribution.draw(
                    evaluator(inputs, system.density.layout, term.rows.take(places[own])), rng
                )
                x[:, own] = np.log(drawn) if law.link.logarithmic else drawn
        sorter.done(*ready)
    return x


def nodes_given_data(
    system: LatentSystem, theta: Array, saddle: SaddlePoint, rng: np.random.Generator, count: int
) -> Iterator[Array]:
    """Draws of x from the normal distribution at the mode: modes of perturbed problems (Papandreou and Yuille 2010)."""
    inputs = system.inputs(theta, saddle.point)
    roots = [_curvature_roots(term, inputs) for term in system.terms]
    for innovations in _innovations(system, theta, rng, count):
        noise = np.zeros((len(theta), 2 * system.size))
        for term, (used, root) in zip(system.terms, roots, strict=True):
            by_row = np.zeros((len(term.slots), len(theta), term.rows.size))
            by_row[used] = np.einsum("brij,brj->ibr", root, rng.standard_normal(root.shape[:-1]))
            noise += summed(term.to_slopes, by_row)
        yield saddle.point[0] + saddle.factor.solve(np.array([noise[:, : system.size], innovations]))[0]


def log_weights(system: LatentSystem, theta: Array, mode: Array, drawn: Array) -> Array:
    """For `drawn` (draws, problems, nodes) from the normal at the mode: what the log density has beyond second order.

    It is NaN for a problem with a row that is not concave, since its draws do not quite follow that normal.
    """
    index = first_dataset(len(theta))
    found = np.zeros(drawn.shape[:2])
    inputs = system.inputs(theta, mode)
    for term in system.terms:
        used, matrices = _curvatures(term, inputs)
        if not len(used):
            continue
        at_mode = term.values([term.formula], inputs, index)[0].sum(axis=1)
        slopes = term.values([term.slopes[at] for at in used], inputs, index)
        for own, x in zip(found, drawn, strict=True):
            moves = (x - mode[0])[:, term.nodes[used]]
            quadratic = (
                np.einsum("ibr,bir->b", slopes, moves) - np.einsum("bir,brij,bjr->b", moves, matrices, moves) / 2
            )
            value = term.values([term.formula], system.inputs(theta, np.array([x, mode[1]])), index)[0].sum(axis=1)
            own += np.fmax(value, -np.inf) - at_mode - quadratic
        sizes = matrices[..., 0] if len(used) == 1 else np.linalg.eigvalsh(matrices)
        found[:, (sizes.min(axis=2) < -_ROUNDING * sizes.max(axis=2)).any(axis=1)] = np.nan
    return found


def _curvatures(term: NodeTerm, inputs: Array) -> tuple[Index, Array]:
    """The variables of a term that H holds, and each row's share of H: shape (problems, rows, variables, variables)."""
    pairs = [pair for pair in term.curvatures if not any(term.slots[at].is_multiplier for at in pair)]
    used = np.unique(np.array(pairs, dtype=np.intp))
    matrices = np.zeros((len(inputs), term.rows.size, len(used), len(used)))
    if pairs:
        values = term.values([term.curvatures[pair] for pair in pairs], inputs, first_dataset(len(inputs)))
        for (a, b), value in zip(np.searchsorted(used, pairs), np.nan_to_num(values), strict=True):
            matrices[..., a, b] = matrices[..., b, a] = value
    return used, matrices


def _curvature_roots(term: NodeTerm, inputs: Array) -> tuple[Index, Array]:
    """The same with a root of each share, less any negative curvature."""
    used, matrices = _curvatures(term, inputs)
    if len(used) < 2:
        return used, np.sqrt(np.maximum(matrices, 0))
    sizes, vectors = np.linalg.eigh(matrices)
    return used, vectors * np.sqrt(np.maximum(sizes, 0))[..., None, :]


def by_level(system: LatentSystem, theta: Array, x: Array, rows: Rows, places: Index) -> dict[str, Array]:
    """From x: each latent (problems, levels), as some `rows` number its levels. They are at `places` in the system."""
    density, found = system.density, {}
    for name, latent in system.nodes.latents.items():
        if latent.of_row is None:
            codes, values = latent.codes, x[:, latent.numbers]
            values = np.exp(values) if density.laws[name].link.logarithmic else values
        else:
            leaf = density.own_leaf(name)
            codes = codes_in(leaf.args[0], rows.single(0))
            values = system.terms[0].unweighted([density.value_of(leaf)], np.hstack([theta, x]), first_dataset(len(x)))
            values = values[0][:, places]
        found[name] = np.full((len(x), max(codes.max() + 1, density.model.latents[name].size)), np.nan)
        found[name][:, codes] = values
    return found
