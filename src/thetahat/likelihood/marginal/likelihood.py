"""The marginal likelihood as an objective for the solver."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError, listing
from thetahat.likelihood.marginal.blocks import ROOM, Grouping, Part, spans
from thetahat.likelihood.marginal.conjugate import conjugate
from thetahat.likelihood.marginal.differences import Differences
from thetahat.likelihood.marginal.integrand import Integrand, integrand_of
from thetahat.likelihood.marginal.laplace import Laplace, LinearGaussian
from thetahat.likelihood.marginal.method import Integrals, Method
from thetahat.likelihood.marginal.panels import Panels
from thetahat.likelihood.marginal.quadrature import WIDEST, Quadrature
from thetahat.likelihood.terms import Likelihood
from thetahat.likelihood.transform import Transform
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.trust_region import first_dataset

#: The curvature in a logarithm below which it is rounding error: a spread has then shrunk by a factor of 1e13.
_VANISHED = 1e-26


class Plan:
    """Rows whose groups are the same in every set, cut into parts, and the method that suits them."""

    def __init__(self, integrand: Integrand, transform: Transform, rows: Rows) -> None:
        self.grouping = Grouping(integrand, rows)
        width, differences = self.grouping.width, Differences(transform.low, transform.high, transform.max_step)
        self.method: Method
        if closed := conjugate(integrand):
            self.method = closed
        elif width == 1 and integrand.breaks:
            self.method = Panels(self.grouping, differences)
        elif integrand.cusps:
            raise ModelError(
                f"The likelihood has a kink or an edge that moves with {listing(integrand.latents)}, and that can be "
                "integrated only with one latent for each group. Use a smooth family, such as student_t for laplace; "
                "keep each argument in its range with exp or expit; or use posterior."
            )
        elif width <= WIDEST:
            self.method = (
                LinearGaussian(width, differences) if integrand.gaussian else Quadrature(width, gaussian=False)
            )
        else:
            self.method = Laplace(integrand.gaussian, differences)

    @cached_property
    def parts(self) -> list[Part]:
        """Each is small enough for the scores of all its blocks at all the nodes to be held at once."""
        grouping = self.grouping
        nodes = 4 if isinstance(self.method, Laplace) else self.method.effort
        blocks = ROOM // (nodes * (grouping.integrand.size + grouping.width))
        return grouping.parts(int(np.clip(blocks * grouping.rows.size // grouping.blocks, 16, 1 << 16)))


_PLANS: WeakKeyDictionary[Problem, Plan] = WeakKeyDictionary()


def plan_of(problem: Problem, rows: Rows) -> Plan:
    """The Plan, which is made only once for the problem's own rows."""
    if rows is not problem.rows:
        return Plan(integrand_of(problem), problem.transform, rows)
    if problem not in _PLANS:
        _PLANS[problem] = Plan(integrand_of(problem), problem.transform, rows)
    return _PLANS[problem]


def _groups_differ(integrand: Integrand, rows: Rows) -> bool:
    """Whether the sets differ in more than their values, so that each needs a Plan of its own."""
    densities = [use.density for use in integrand.uses if use.density is not None]
    leaves = [*unknowns([integrand.formula, *densities]), *(use.leaf for use in integrand.uses)]
    if any(rows.columns[name].ndim == 2 for name in column_names(leaves) if name in rows.columns):
        return True
    mixed = len({use.per_row for use in integrand.uses}) == 2
    return mixed and rows.weights is not None and rows.weights.ndim == 2 and bool((rows.weights > 1).any())


class Marginal:
    """The log-likelihood with the latents integrated out, plus the log prior. Its units are the blocks."""

    def __init__(self, problem: Problem, rows: Rows) -> None:
        transform = problem.transform
        self.low, self.high, self.max_step = transform.low, transform.high, transform.max_step
        self._logged = transform.logged
        self._rest = Likelihood(problem.likelihood(rows).terms[1:], transform)
        self._by_set = _groups_differ(integrand_of(problem), rows)
        self._plans = (
            [Plan(integrand_of(problem), problem.transform, rows.single(which)) for which in range(rows.n_datasets)]
            if self._by_set
            else [plan_of(problem, rows)]
        )
        #: "exact", "quadrature" or "laplace"; and about how many plain passes over the rows one evaluation costs.
        self.integration, self.effort = self._plans[0].method.name, self._plans[0].method.effort
        self.blocks = max(plan.grouping.blocks for plan in self._plans)

    def _integrals(
        self, theta: Array, dataset_index: Index, order: int
    ) -> Iterator[tuple[Index, Part, Array, Integrals]]:
        """Some problems, a part, the copies of its blocks, and their integrals, which are 0 if there are no copies."""
        usable = ~np.isnan(theta).any(axis=1)
        for which in np.unique(dataset_index) if self._by_set else (0,):
            plan, chosen = (
                self._plans[which],
                np.flatnonzero(usable & (dataset_index == which) if self._by_set else usable),
            )
            for part in plan.parts:
                for some in spans(len(chosen), part.room):
                    at = chosen[some]
                    own = np.zeros_like(at) if self._by_set else dataset_index[at]
                    values, scores, information = plan.method.integrate(part, theta[at], own, order)
                    counted = (copies := part.copies(own)) > 0
                    values = np.where(counted, np.where(np.isnan(values), -np.inf, values), 0.0)
                    scores = None if scores is None else np.where(counted[:, None], scores, 0.0)
                    yield at, part, copies, Integrals(values, scores, information)

    def _total(self, theta: Array, dataset_index: Index, total: Array) -> Array:
        with np.errstate(all="ignore"):
            for at, _, copies, found in self._integrals(theta, dataset_index, 0):
                total[at] += (copies * found.values).sum(axis=1)
        return np.where(np.isnan(theta).any(axis=1), np.nan, total)

    def value(self, theta: Array, dataset_index: Index) -> Array:
        """The objective, shape (problems,)."""
        return self._total(theta, dataset_index, self._rest.value(theta, dataset_index))

    def loglik(self, theta: Array, dataset_index: Index) -> Array:
        """The objective without the priors."""
        return self._total(theta, dataset_index, self._rest.loglik(theta, dataset_index))

    def pointwise(self, theta: Array, dataset_index: Index) -> Array:
        """Each block's own log-likelihood, shape (problems, blocks)."""
        values = np.zeros((len(theta), self.blocks))
        with np.errstate(all="ignore"):
            for at, part, _, found in self._integrals(theta, dataset_index, 0):
                values[np.ix_(at, part.block_ids)] = found.values
        return np.where(np.isnan(theta).any(axis=1, keepdims=True), np.nan, values)

    def scores(self, theta: Array, dataset_index: Index) -> Array:
        """The gradient of each block's own log-likelihood, shape (problems, blocks, coordinates)."""
        scores = np.zeros((len(theta), self.blocks, theta.shape[1]))
        with np.errstate(all="ignore"):
            for at, part, _, found in self._integrals(theta, dataset_index, 1):
                assert found.scores is not None
                scores[np.ix_(at, part.block_ids)] = found.scores.swapaxes(1, 2)
        return scores

    def _start(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        if self._rest.terms:
            return self._rest.value_grad_hess(theta, dataset_index)
        return np.zeros(len(theta)), np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))

    def value_grad_hess(self, theta: Array, dataset_index: Index) -> tuple[Array, Array, Array]:
        """The objective, its gradient and minus its Hessian."""
        value, score, information = self._start(theta, dataset_index)
        with np.errstate(all="ignore"):
            for at, _, copies, found in self._integrals(theta, dataset_index, 2):
                assert found.scores is not None
                assert found.information is not None
                value[at] += (copies * found.values).sum(axis=1)
                score[at] += (found.scores @ copies[..., None])[..., 0]
                information[at] += found.information
            kept = ~(self._logged & (np.abs(np.einsum("bii->bi", information)) + np.abs(score) < _VANISHED))
            value = np.where(np.isnan(theta).any(axis=1), np.nan, value)
            return value, score * kept, information * kept[:, None] * kept[..., None]

    def score_outer_product(self, theta: Array, dataset_index: Index) -> Array:
        """Σ over blocks of score × scoreᵀ, plus the information of any prior or outside measurement."""
        total = self._start(theta, dataset_index)[2]
        with np.errstate(all="ignore"):
            for at, _, copies, found in self._integrals(theta, dataset_index, 1):
                assert found.scores is not None
                total[at] += (found.scores * copies[:, None]) @ found.scores.swapaxes(1, 2)
        return total

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """Integration has smoothed the edges and kinks already."""


def marginal(problem: Problem, rows: Rows) -> Marginal:
    """The objective of a problem with latents, on its own rows or on others with the same columns."""
    return Marginal(problem, rows)


def blocks_of(problem: Problem) -> Index:
    """The independent block that each row is in."""
    return np.asarray(plan_of(problem, problem.rows).grouping.block_of_row[: problem.rows.size])


def block_copies(problem: Problem) -> Array:
    """How many independent times each block counts: once, or its weight if it is a row with latents of its own."""
    plan = plan_of(problem, problem.rows)
    copies = np.empty(plan.grouping.blocks)
    for part in plan.parts:
        copies[part.block_ids] = part.copies(first_dataset(1))[0]
    return copies


def block_scores(problem: Problem, theta: Array) -> Array:
    """The gradient of each block's log-likelihood at one point, shape (blocks, coordinates)."""
    return np.asarray(Marginal(problem, problem.rows).scores(theta[None], first_dataset(1))[0])
