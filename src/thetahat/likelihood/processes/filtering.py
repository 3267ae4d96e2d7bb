"""Each row given the rows before it, for latent series that are normal and linear: the Kalman filter.

A flat first value has an infinite variance, which is carried apart from the finite one (Durbin and Koopman 2012,
section 5.2). The state holds the nodes that later rows still read.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.likelihood.processes.system import LatentSystem, NodeTerm
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.trust_region import first_dataset

#: An infinite part of a variance that is a smaller share of its terms is rounding error.
_CANCELLED = 1e-9


class _Linear(NamedTuple):
    """On each row of a term: constant + loadings·x[nodes], plus noise of this variance."""

    constants: Array
    nodes: Index
    loadings: Array
    variances: Array


def _linear(system: LatentSystem, term: NodeTerm, mean: Expr, sd: Expr, theta: Array) -> _Linear:
    slopes = system.density.loadings(mean)
    inputs = system.inputs(theta[None], np.zeros((2, 1, system.size)))
    values = term.unweighted([mean, sd**2, *slopes.values()], inputs, first_dataset(1))[:, 0]
    return _Linear(values[0], term.nodes[[term.slots.index(slot) for slot in slopes]].T, values[2:].T, values[1])


class _State:
    """The means of some nodes, and the finite and the infinite part of their covariance matrix."""

    def __init__(self) -> None:
        self.nodes: list[int] = []
        self.mean = np.zeros(0)
        self.parts = np.zeros((2, 0, 0))

    def weights(self, form: _Linear, row: int) -> Array:
        """A row's loadings on the state."""
        weights = np.zeros(len(self.nodes))
        for node, loading in zip(form.nodes[row].tolist(), form.loadings[row].tolist(), strict=True):
            if loading:
                weights[self.nodes.index(node)] += loading
        return weights

    def add(self, node: int, constant: float, weights: Array, variances: tuple[float, float]) -> None:
        """Add a node that is a linear function of the state, plus noise."""
        size = len(self.nodes)
        parts = np.empty((2, size + 1, size + 1))
        parts[:, :size, :size] = self.parts
        parts[:, size, :size] = parts[:, :size, size] = self.parts @ weights
        parts[:, size, size] = parts[:, size, :size] @ weights + variances
        self.nodes.append(node)
        self.mean, self.parts = np.append(self.mean, constant + weights @ self.mean), parts

    def keep(self, kept: list[int]) -> None:
        """Marginalise all but these positions."""
        self.nodes = [self.nodes[at] for at in kept]
        self.mean, self.parts = self.mean[kept], self.parts[:, kept][:, :, kept]

    def is_diffuse(self, weights: Array) -> bool:
        """Whether a linear function has an infinite variance."""
        return bool(weights @ self.parts[1] @ weights > _CANCELLED * (weights @ weights))

    def observe(self, value: float, weights: Array, noise: float) -> None:
        """Condition on a linear function, plus noise."""
        finite, infinite = self.parts @ weights
        variance = finite @ weights + noise
        if self.is_diffuse(weights):
            gain = infinite / (infinite @ weights)
            self.parts[0] += np.outer(gain, variance * gain - finite) - np.outer(finite, gain)
            self.parts[1] -= np.outer(gain, infinite)
        else:
            gain = finite / variance
            self.parts[0] -= np.outer(gain, finite)
        self.mean += gain * (value - weights @ self.mean)


def one_step_ahead(system: LatentSystem, theta: Array) -> Array:
    """The mean and the variance of each response on its link's scale: shape (2, responses, rows). NaN if diffuse."""
    density, rows = system.density, system.terms[0]
    responses, values = [], []
    for factor in density.integrand.observations:
        form = factor.distribution.map(density.in_variables).gaussian()
        assert form is not None
        responses.append(_linear(system, rows, form.mean, form.sd, theta))
        values.append(rows.unweighted([form.link(factor.response)], theta[None], first_dataset(1))[0, 0])
    laws: dict[int, tuple[_Linear, int]] = {}
    for name, term in system.law_terms.items():
        form = density.laws[name].distribution.gaussian()
        assert form is not None
        law = _linear(system, term, form.mean, form.sd, theta)
        laws |= {node: (law, at) for at, node in enumerate(term.nodes_of(density.laws[name].x).tolist())}
    entering, last_use = _schedule(rows.nodes.T.tolist(), laws)

    found = np.full((2, len(responses), rows.rows.size), np.nan)
    state = _State()
    for row, count in enumerate(rows.rows.frequencies.tolist()):
        for node in entering[row]:
            if node in laws:
                law, at = laws[node]
                state.add(node, law.constants[at], state.weights(law, at), (law.variances[at], 0.0))
            else:
                state.add(node, 0.0, np.zeros(len(state.nodes)), (0.0, 1.0))
        loadings = [state.weights(response, row) for response in responses] if count else []
        for which, (response, weights) in enumerate(zip(responses, loadings, strict=False)):
            if not state.is_diffuse(weights):
                found[0, which, row] = response.constants[row] + weights @ state.mean
                found[1, which, row] = response.variances[row] + weights @ state.parts[0] @ weights
        for response, weights, observed in zip(responses, loadings, values, strict=False):
            state.observe(observed[row] - response.constants[row], weights, response.variances[row])
        state.keep([at for at, node in enumerate(state.nodes) if last_use[node] > row])
    return found


def _schedule(read: list[list[int]], laws: dict[int, tuple[_Linear, int]]) -> tuple[list[list[int]], dict[int, int]]:
    """For each row, the nodes that enter the state, each after those that it reads; and each node's last row."""
    entering: list[list[int]] = []
    last_use: dict[int, int] = {}

    def use(node: int, row: int) -> None:
        is_new = node not in last_use
        last_use[node] = row
        if is_new:
            if node in laws:
                law, at = laws[node]
                for parent in law.nodes[at][law.loadings[at] != 0].tolist():
                    use(parent, row)
            entering[row].append(node)

    for row, nodes in enumerate(read):
        entering.append([])
        for node in nodes:
            use(node, row)
    return entering, last_use
