"""The marginal likelihood of a model with a Gaussian process or a latent series."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.rows import Rows, datasets_of
from thetahat.errors import ModelError
from thetahat.findings import Finding
from thetahat.language.series import AHEAD
from thetahat.language.steps import uses_order
from thetahat.likelihood.base import LogLikelihood, Pilot, Simulator
from thetahat.likelihood.marginal.likelihood import without_vanished
from thetahat.likelihood.predictive import Predictive
from thetahat.likelihood.processes.conditioning import Conditioning
from thetahat.likelihood.processes.density import JointDensity
from thetahat.likelihood.processes.findings import approximation_findings, separation_findings
from thetahat.likelihood.processes.modes import SaddlePoint, block_scores, moved_saddle, saddle_of
from thetahat.likelihood.processes.pilot import ProcessPilot
from thetahat.likelihood.processes.predictive import ProcessPredictive
from thetahat.likelihood.processes.proxies import proxies_of
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.likelihood.series.simulation import SeriesSimulator
from thetahat.likelihood.simulation import RowSimulator
from thetahat.likelihood.terms import TermSum
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks
from thetahat.numerics.differences import bounded_jacobian
from thetahat.optimize.trust_region import first_dataset
from thetahat.tables.units import COPIES, UnitKind, Units

#: The distinct points of all a model's Gaussian processes. Time grows with their cube, and is minutes at the limit.
MAX_POINTS = 2_000
#: So many points of one data set, as in a posterior, begin at the mode for their median.
_MANY_POINTS = 100
#: The step of a difference of scores: in rough standard errors, and at most in a logarithm or a latent's parameter.
_STEP, _LONGEST_STEP = 3e-4, 1e-4


class _SharedDensity:
    """Builds the graphs on first use, once for a likelihood and all its copies on other rows."""

    def __init__(self, transformed: TransformedModel) -> None:
        self.transformed = transformed

    def __reduce__(self) -> tuple[type[_SharedDensity], tuple[TransformedModel]]:
        return _SharedDensity, (self.transformed,)

    @cached_property
    def density(self) -> JointDensity:
        return JointDensity(self.transformed)


@dataclass(frozen=True, eq=False)
class ProcessLikelihood(LogLikelihood):
    """All the latents are integrated out at once. The units are the blocks: each series, or else the whole table."""

    shared: _SharedDensity

    expects_structure = True

    @staticmethod
    def of(transformed: TransformedModel, rows: Rows) -> ProcessLikelihood:
        """The likelihood of observed rows. It refuses what cannot be integrated."""
        likelihood = ProcessLikelihood(transformed, rows, _SharedDensity(transformed))
        system = likelihood.system
        system.nodes.check_levels()
        if system.n_points > MAX_POINTS:
            raise ModelError(
                f"gp has {system.n_points:,} distinct points, and the limit is {MAX_POINTS:,}. Round the coordinates, "
                "since points that tie count once; or, along one axis, use linear(smooth(x)) or a latent series."
            )
        return likelihood

    def with_model(self, transformed: TransformedModel) -> Self:
        return replace(self, transformed=transformed, shared=_SharedDensity(transformed))

    @cached_property
    def system(self) -> LatentSystem:
        """The joint density on these rows."""
        model, weights = self.model, self.rows.weights
        by_row = [name for name in model.per_row if name in model.latents and name not in model.processes]
        if by_row and weights is not None and (weights > 1).any():
            raise ModelError(
                f"Each repeat of a row would need its own {by_row[0]}[row]. Repeat the rows, with no weights."
            )
        return LatentSystem(self.shared.density, self.rows)

    @cached_property
    def _rest(self) -> TermSum:
        return TermSum(self.other_terms, self.transform)

    @property
    def cost(self) -> float:
        system = self.system
        updates = sum(len(step.first) for step in system.pattern.rounds)
        dense = len(system.pattern.core) ** 2 * (3 + len(system.pattern.core) / 100)
        return (1 if system.density.is_gaussian else 2) * (40 + (10 * updates + dense) / self.rows.size)

    @property
    def method(self) -> str:
        return "laplace" if self.is_approximate else "exact"

    @property
    def is_approximate(self) -> bool:
        return not self.shared.density.is_gaussian

    @cached_property
    def units(self) -> Units:
        return Units(self.rows, UnitKind.BLOCKS, (self._blocks[1], np.ones(len(self._blocks[0]))))

    @cached_property
    def _blocks(self) -> tuple[Index, Index, Index]:
        """The blocks that have rows, each row's position among them, and the first row of each."""
        blocks, first_rows, of_row = np.unique(self.system.terms[0].block, return_index=True, return_inverse=True)
        return blocks, of_row, first_rows

    def _copies(self, dataset_index: Index) -> Array:
        """How often each block occurs in each problem's data set. One that has no rows adds nothing."""
        blocks, _, first_rows = self._blocks
        copies = np.zeros((len(dataset_index), self.system.n_blocks))
        given = self.rows.columns.get(COPIES)
        copies[:, blocks] = 1.0 if given is None else given[dataset_index][:, first_rows]
        return copies

    def n_groups(self, dataset_index: Index) -> Array:
        smooth = self.model.smooth_latents
        sizes = [len(latent.numbers) for name, latent in self.system.nodes.latents.items() if name not in smooth]
        return np.full(len(dataset_index), float(min(sizes)))

    # The integral

    def _batches(self, theta: Array, dataset_index: Index | None) -> Iterator[tuple[Index, Index, SaddlePoint]]:
        """Some problems, their data sets and their modes. Those with a NaN in theta are left out."""
        dataset_index = datasets_of(theta, dataset_index)
        usable = np.flatnonzero(~np.isnan(theta).any(axis=1))
        near = None
        if len(usable) >= _MANY_POINTS and self.rows.n_datasets == 1 and self.is_approximate:
            near = saddle_of(self.system, np.median(theta[usable], axis=0)[None], first_dataset(1)).point
        for some in chunks(len(usable), self.system.room):
            at = usable[some]
            yield at, dataset_index[at], saddle_of(self.system, theta[at], dataset_index[at], near)

    @np.errstate(all="ignore")
    def _total(self, theta: Array, dataset_index: Index | None) -> Array:
        total = np.full(len(theta), np.nan)
        for at, index, saddle in self._batches(theta, dataset_index):
            total[at] = self._over_blocks(saddle.integrals(self.system), index)
        return total

    def _over_blocks(self, values: Array, dataset_index: Index) -> Array:
        copies = self._copies(dataset_index).reshape(*values.shape[:2], *[1] * (values.ndim - 2))
        return np.asarray(np.where(copies > 0, copies * values, 0.0).sum(axis=1))

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._total(theta, dataset_index) + self._rest.value(theta, dataset_index)

    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._total(theta, dataset_index) + self._rest.value(theta, dataset_index, priors=False)

    @np.errstate(all="ignore")
    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        values = np.full((len(theta), len(self._blocks[0])), np.nan)
        for at, _, saddle in self._batches(theta, dataset_index):
            values[at] = saddle.integrals(self.system)[:, self._blocks[0]]
        return values

    @np.errstate(all="ignore")
    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        scores = np.full((len(theta), len(self._blocks[0]), theta.shape[1]), np.nan)
        for at, index, saddle in self._batches(theta, dataset_index):
            scores[at] = block_scores(self.system, theta[at], index, saddle)[:, self._blocks[0]]
        return scores

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        scores = self.scores(theta, dataset_index)
        copies = self._copies(datasets_of(theta, dataset_index))[:, self._blocks[0]]
        with np.errstate(all="ignore"):
            outer = (scores * copies[..., None]).swapaxes(1, 2) @ scores
            return np.asarray(outer + self._rest.value_grad_hess(theta, dataset_index)[2])

    def value_grad(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array]:
        return self._derivatives(theta, dataset_index, with_information=False)[:2]

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        return self._derivatives(theta, dataset_index, with_information=True)

    @np.errstate(all="ignore")
    def _derivatives(
        self, theta: Array, dataset_index: Index | None, with_information: bool
    ) -> tuple[Array, Array, Array]:
        value, score, information = self._rest.value_grad_hess(theta, dataset_index)
        value[np.isnan(theta).any(axis=1)] = np.nan
        for at, index, saddle in self._batches(theta, dataset_index):
            own_value, own_score = self._value_and_score_at(theta[at], index, saddle)
            value[at] += own_value
            score[at] += own_score
            if with_information:
                information[at] += self._information(theta[at], index, saddle.point, own_score)
        if with_information:
            score, information = without_vanished(score, information, self.transform.logged)
        return value, score, information

    def _value_and_score_at(self, theta: Array, dataset_index: Index, saddle: SaddlePoint) -> tuple[Array, Array]:
        value = self._over_blocks(saddle.integrals(self.system), dataset_index)
        score = self._over_blocks(block_scores(self.system, theta, dataset_index, saddle), dataset_index)
        return value, np.where(np.isfinite(value)[:, None], score, np.nan)

    def _information(self, theta: Array, dataset_index: Index, point: Array, score: Array) -> Array:
        """By central differences of the exact score."""
        system = self.system

        def score_near(points: Array, problems: Index) -> Array:
            saddle = moved_saddle(system, points, dataset_index[problems], point[:, problems])
            return self._value_and_score_at(points, dataset_index[problems], saddle)[1]

        inputs = system.inputs(theta, point)
        squares = sum(term.gradients(term.formula, inputs, dataset_index, squared=True) for term in system.terms)
        errors = np.sum(squares, axis=1) ** -0.5
        # The rows' own scores say little of a parameter of the latents, and nothing of a kernel's.
        of_rows = self.transform.positions(self.transform.layout.keys() & set(names_in(system.density.row_formula)))
        is_capped = self.transform.logged | ~np.isin(np.arange(theta.shape[1]), of_rows) | ~np.isfinite(errors)
        longest = _LONGEST_STEP * np.where(self.transform.logged, 1.0, np.maximum(np.abs(theta), 1.0))
        steps = np.where(is_capped, np.fmin(_STEP * errors, longest), _STEP * errors)
        steps = np.where(self.transform.logged, longest, np.maximum(steps, 1e-12 * np.abs(theta)))
        information = -bounded_jacobian(score_near, theta, score, steps, (self.low, self.high), system.room)
        # An entry is found twice. The step that changes the value more loses less to rounding.
        weights = (steps**2 * np.abs(np.einsum("bii->bi", information)))[..., None] + 1e-300
        weighted = weights * information
        return np.asarray((weighted + weighted.swapaxes(1, 2)) / (weights + weights.swapaxes(1, 2)))

    # The latents

    def pilot(self) -> Pilot:
        return ProcessPilot(self, self.system, proxies_of(self.system).values)

    def findings(self) -> list[Finding]:
        return separation_findings(self, self.system) or approximation_findings(self, self.system)

    @property
    def n_flat(self) -> int:
        return int(self.system.flat.sum())

    @cached_property
    def _conditioning(self) -> Conditioning:
        return Conditioning(self.system, self.rows)

    def predictive(self, theta: Array, rows: Rows, seed: int = 0) -> Predictive:
        return ProcessPredictive(self, self._conditioning.smoothed(theta, rows), rows, seed)

    def latents_given_data(
        self, theta: Array, rows: Rows, rng: np.random.Generator, count: int = 1
    ) -> dict[str, Array]:
        """Each latent at the levels of some rows, shape (count × points, levels), from the normal law at its mode."""
        return self._conditioning.given_data(theta, rows, rng, count)

    def weighed_latents(self, theta: Array, rng: np.random.Generator, count: int) -> tuple[dict[str, Array], Array]:
        """The fitted latents by importance resampling of `count` such draws, and the log of each point's mean weight.

        That weight estimates the true likelihood over Laplace's. It is NaN where some row's term is not concave.
        """
        return self._conditioning.weighed(theta, rng, count)

    def latents_from_laws(self, theta: Array, rows: Rows, rng: np.random.Generator) -> dict[str, Array]:
        """The same without the data. What follows a flat first value is NaN."""
        return self._conditioning.from_laws(theta, rows, rng, hold_flat=False)

    def with_drawn_latents(self, theta: Array, rows: Rows, rng: np.random.Generator) -> tuple[Array, dict[str, int]]:
        """Rows that lie ahead continue the fitted series. Any others get fresh latents."""
        if AHEAD in rows.columns and rows.columns[AHEAD].any():
            drawn = self.latents_given_data(theta, rows, rng)
        else:
            drawn = self._conditioning.from_laws(theta, rows, rng, hold_flat=True)
        firsts = np.cumsum([theta.shape[1], *(values.shape[1] for values in drawn.values())]).tolist()
        return np.hstack([theta, *drawn.values()]), self.transform.layout | dict(zip(drawn, firsts, strict=False))

    def simulator(self, rows: Rows | None = None) -> Simulator:
        rows = rows or self.rows
        return SeriesSimulator(self, rows) if uses_order(self.model) else RowSimulator(self, rows)
