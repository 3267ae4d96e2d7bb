"""Jeffreys' prior: ½·log det of the expected information, in the parameters as written.

In a regression with a canonical link, its maximum is Firth's (1993) estimate.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from weakref import WeakSet

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.estimate.optimum import on_ridges
from thetahat.likelihood.base import Criterion
from thetahat.likelihood.information.expected import Share, shares, total_information, why_no_information
from thetahat.likelihood.jeffreys.predictors import Design, State, cut
from thetahat.likelihood.transform import Transform
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import slices
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.objective import Objective

MAX_PARAMETERS = 500
MAX_CELLS = 50_000_000  # rows × parameters
_BLOCK = 1 << 21  # numbers held at once
_SINGULAR = 1e-13

_CHECKED: WeakSet[Transform] = WeakSet()


def with_jeffreys(base: Criterion, problem: Problem, rows: Rows) -> Criterion:
    """`base`, plus the log of Jeffreys' prior for the parameters that have no prior in the text."""
    prior = jeffreys_prior(problem, rows)
    return base if prior is None else _Penalised(base, prior)


def jeffreys_prior(problem: Problem, rows: Rows) -> JeffreysPrior | None:
    """The prior alone, or None if every parameter has one in the text."""
    transform = problem.transform
    covered = transform.low < transform.high
    covered[transform.positions(problem.priors.keys() & transform.layout.keys())] = False
    if not covered.any():
        return None
    if problem.model.latents:
        raise FitError(
            f"Jeffreys' prior has no formula in a model with latents ({listing(problem.model.latents)}). "
            "Give the parameters priors in the text, such as tau ~ half_normal(1)."
        )
    prior = JeffreysPrior(problem, shares(problem, rows), covered)
    if transform.size > MAX_PARAMETERS or max(rows.size for rows in prior.rows) * transform.size > MAX_CELLS:
        raise FitError(
            f"Jeffreys' prior takes at most {MAX_PARAMETERS} parameters, and {MAX_CELLS:,} rows × parameters. "
            "Give the parameters priors in the text, such as b[group] ~ normal(0, 2.5)."
        )
    if transform not in _CHECKED:
        prior.check()
        _CHECKED.add(transform)
    return prior


class _Softened:
    """An objective plus the log prior."""

    def __init__(self, base: Objective, prior: JeffreysPrior) -> None:
        self._objective, self._prior = base, prior
        self.low, self.high, self.max_step = base.low, base.high, base.max_step

    def value(self, theta: Array, dataset_index: Index) -> Array:
        value = self._objective.value(theta, dataset_index)
        if len(live := np.flatnonzero(np.isfinite(value))):
            value[live] += self._prior.terms(theta[live], dataset_index[live], order=0)[0]
        return value

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        result = self._objective.value_grad_hess(theta, dataset_index)
        if len(live := np.flatnonzero(np.isfinite(result[0]))):
            with np.errstate(invalid="ignore"):
                terms = self._prior.terms(theta[live], dataset_index[live], order=2)
                for total, part in zip(result, terms, strict=True):
                    total[live] += part
        return result

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> Objective | None:
        soft = self._objective.smoothed(barrier_mu, theta, dataset_index)
        return None if soft is None else _Softened(soft, self._prior)


class _Penalised(_Softened):
    """A criterion plus the log prior."""

    def __init__(self, base: Criterion, prior: JeffreysPrior) -> None:
        super().__init__(base, prior)
        self._base = base

    def loglik(self, theta: Array, dataset_index: Index) -> Array:
        return self._base.loglik(theta, dataset_index)

    def pointwise(self, theta: Array, dataset_index: Index) -> Array:
        return self._base.pointwise(theta, dataset_index)

    def score_outer_product(self, theta: Array, dataset_index: Index) -> Array:
        return self._base.score_outer_product(theta, dataset_index)


class JeffreysPrior:
    """The log prior, its gradient and minus its Hessian. It is -inf where the information is singular or infinite."""

    def __init__(self, problem: Problem, parts: Sequence[Share], covered: Mask) -> None:
        self._problem, self._shares, self._covered = problem, parts, covered
        self.rows = [problem.rows.take(np.arange(0)), *(share.rows for share in parts)]
        transform = problem.transform
        self._free = transform.low < transform.high
        self._logged = transform.logged & covered
        mixing = transform.jvp(np.zeros(transform.size), np.eye(transform.size))
        #: Whether moving the covered coordinates moves a parameter that has a prior of its own.
        self._entangled = bool(mixing[np.ix_(self._free & ~covered, covered)].any())
        self._bent = self._entangled and np.count_nonzero(mixing[:, self._logged]) > self._logged.sum()
        self._directions = self._basis(np.zeros((1, transform.size)))[0]

    def _basis(self, theta: Array) -> Array:
        """Directions in the coordinates that move one covered parameter, or its logarithm, and no uncovered one."""
        identity = np.broadcast_to(np.eye(theta.shape[1]), (len(theta), theta.shape[1], theta.shape[1]))
        if not self._entangled:
            return identity[..., self._covered]
        jacobian = np.where(self._free & self._free[:, None], self._problem.transform.jvp(theta, identity), identity)
        return np.asarray(np.linalg.inv(jacobian) * np.exp(theta * self._logged)[:, None])[..., self._covered]

    @cached_property
    def _designs(self) -> list[Design] | None:
        """None where differences must serve."""
        if self._bent or any(share.feeding for share in self._shares):
            return None
        graphs = [cut(share.fisher.inputs, tuple(share.fisher.entries.items())) for share in self._shares]
        if any(graph is None for graph in graphs):
            return None
        pairs = zip(graphs, self._shares, strict=True)
        return [Design(self._problem, graph, share, self._directions) for graph, share in pairs if graph]

    def check(self) -> None:
        """Refuse a model whose information is infinite, or singular, wherever it is tried."""
        from thetahat.estimate.search import generic_points  # it builds on the objective

        problem = self._problem
        theta = generic_points(problem, np.random.default_rng(0))
        parts = (
            self._shares if self.rows[-1].n_datasets == problem.rows.n_datasets == 1 else shares(problem, problem.rows)
        )
        matrices = total_information(problem, parts, theta, np.zeros(len(theta), dtype=np.intp))
        matrices = np.where(self._covered & self._covered[:, None], matrices, 0.0)
        finite = np.isfinite(matrices).all(axis=(1, 2))
        if not finite.any():
            if len(infinite := matrices[np.isinf(np.einsum("bii->bi", matrices)).any(axis=1)]):
                raise why_no_information(problem, infinite[0], "Jeffreys' prior")
            return
        values, vectors = DenseCurvature(matrices[finite], self._covered).spectrum
        if (values[:, 0] < _SINGULAR).all():
            best = values[:, 1:].prod(axis=1).argmax()
            ridges, unit = vectors[best][:, values[best] < _SINGULAR], conditional_errors(matrices[finite][best])
            names = np.array(problem.transform.labels)[on_ridges(problem, theta[finite][best], ridges, unit)]
            raise FitError(
                f"Jeffreys' prior does not exist: the data cannot determine {listing(names.tolist())}, so the "
                "information is singular. Remove a parameter, hold it with `fixed`, or give it a prior in the text."
            )

    def terms(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """The value, the gradient and minus the Hessian, up to this order of derivative."""
        size, designs = theta.shape[1], self._designs
        work = sum(design.cells for design in designs or ()) + size ** (3 if order == 2 else 2)
        height, parts = max(1, _BLOCK // work), []
        with np.errstate(all="ignore"):
            for at in slices(len(theta), height):
                if designs is not None:
                    parts.append(self._exact(designs, theta[at], dataset_index[at], order))
                elif order:
                    parts.append(self._differenced(theta[at], dataset_index[at], order))
                else:
                    parts.append(self._plain(theta[at], dataset_index[at])[:1])
        value, *rest = map(np.concatenate, zip(*parts, strict=True))
        value -= theta[:, self._logged].sum(axis=1)
        return (value, rest[0] - self._logged, *rest[1:]) if order else (value,)

    def _exact(self, designs: Sequence[Design], theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        states = [State(design, theta, dataset_index) for design in designs]
        value, whitener = _half_log_det(reduce(np.add, (state.information() for state in states)))
        if order == 0:
            return (value,)
        if order == 1:
            return value, reduce(np.add, (state.score(whitener) for state in states)) / 2
        terms = [state.derivatives(whitener, len(states) == 1) for state in states]
        score, bend, slopes = (reduce(np.add, parts) for parts in zip(*terms, strict=True))
        return value, score / 2, (slopes.swapaxes(1, 2) @ slopes - bend) / 2

    def _plain(self, theta: Array, dataset_index: Index) -> tuple[Array, Array]:
        matrices, basis = total_information(self._problem, self._shares, theta, dataset_index), self._basis(theta)
        used = np.asarray(basis.any(axis=(0, 2)))
        inner = basis.swapaxes(1, 2) @ np.where(used & used[:, None], matrices, 0.0) @ basis
        return _half_log_det(inner)[0], matrices

    def _differenced(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        """Central differences, with steps so short that the log prior changes by a few thousandths."""
        (count, size), free = theta.shape, np.flatnonzero(self._free)
        centre, matrices = self._plain(theta, dataset_index)

        def sides(moves: Array) -> Array:
            trials = theta + np.stack([moves, -moves])
            values = (
                self._plain(trials.reshape(-1, size), np.tile(dataset_index, 2 * len(moves)))[0]
                if len(moves)
                else np.empty(0)
            )
            return values.reshape(2, len(moves), count) - centre

        rows = max(float(rows.frequencies.sum()) for rows in self.rows)
        step = (
            2e-3
            * np.minimum(conditional_errors(matrices) * np.sqrt(rows), self._problem.transform.max_step / 3).T[free]
        )
        axes = np.eye(size)[free, None]
        for left in range(5, -1, -1):
            near = sides(axes * step[..., None])
            rough = ~((np.abs(near).max(axis=0) < 0.02) & (np.abs(near.sum(axis=0)) < 1e-4)) & np.isfinite(centre)
            if not left or not rough.any():
                break
            step = np.where(rough, step / 8, step)
        moves = axes * step[..., None]
        far, bends, (i, j) = sides(2 * moves), near.sum(axis=0), np.triu_indices(len(free), 1)
        score, curvature = np.zeros(theta.shape), np.zeros((count, size, size))
        score[:, free] = ((8 * (near[0] - near[1]) - (far[0] - far[1])) / (12 * step)).T
        if order == 1:
            return centre, score
        curvature[:, free, free] = (bends / step**2).T
        mixed = (sides(moves[i] + moves[j]).sum(axis=0) - bends[i] - bends[j]) / (2 * step[i] * step[j])
        curvature[:, free[i], free[j]] = curvature[:, free[j], free[i]] = mixed.T
        return centre, score, -curvature


def _half_log_det(matrices: Array) -> tuple[Array, Array]:
    """½·log det, and L with L·Lᵀ the inverse."""
    unit = conditional_errors(matrices)
    scaled = matrices * unit[:, None] * unit[..., None]
    values, vectors = np.linalg.eigh(np.where(np.isfinite(scaled).all(axis=(1, 2), keepdims=True), scaled, 0.0))
    value = np.where(values[:, 0] > _SINGULAR / 100, np.log(values).sum(axis=1) / 2 - np.log(unit).sum(axis=1), -np.inf)
    return value, vectors * unit[..., None] / np.sqrt(values)[:, None]
