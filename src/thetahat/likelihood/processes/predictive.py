"""The distribution of rows given the fitted data: smoothing, kriging and forecasting.

New rows join the fitted ones with no weight. Their latents are then nodes like any others, and are taken to be normal.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import Expr, unknowns
from thetahat.engine.rows import Rows
from thetahat.families.traits import Link
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.conditional import ConditionalLatents, QuadratureNodes
from thetahat.likelihood.marginal.integrand import codes_in
from thetahat.likelihood.marginal.predictive import MixturePredictive
from thetahat.likelihood.predictive import LatentDeviates, LatentEstimate, Moments
from thetahat.likelihood.processes.filtering import one_step_ahead
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.blas import eigh
from thetahat.numerics.chunks import chunks
from thetahat.numerics.quadrature.rules import normal_rule
from thetahat.optimize.trust_region import first_dataset

#: A new row's latent may be far wider than its response's own noise, which takes a fine rule.
_FINENESS_FOR_NEW_ROWS = 3
#: A row's own value leaves its mean less variance than the noise has. This ratio shows that the floor is at work.
_BEYOND_NOISE = 1.01


class SolvedSystem(NamedTuple):
    """A system at one point, with the blocks of M⁻¹ and the position in it of each row that is asked about."""

    system: LatentSystem
    theta: Array
    point: Array
    converged: bool
    inverse: Array
    rows: Index

    def moments(self, exprs: Sequence[Expr]) -> tuple[Array, Array]:
        """The means (expressions, rows) and covariances (rows, expressions, expressions) of linear expressions."""
        system, term, index = self.system, self.system.terms[0], first_dataset(1)
        inputs = system.inputs(self.theta[None], self.point)
        slots = system.density.slots_in(*exprs)
        loadings = np.zeros((len(self.rows), len(exprs), len(slots)))
        for at, expr in enumerate(exprs):
            slopes = system.density.loadings(expr)
            values = term.unweighted(list(slopes.values()), inputs, index)[:, 0, self.rows]
            loadings[:, at, [slots.index(slot) for slot in slopes]] = values.T
        between = np.empty((len(self.rows), len(slots), len(slots)))
        for (a, first), (b, second) in combinations_with_replacement(enumerate(map(term.slots.index, slots)), 2):
            between[:, a, b] = between[:, b, a] = self.inverse.ravel()[term.entry(first, second)[self.rows]]
        means = term.unweighted(exprs, inputs, index)[:, 0, self.rows]
        return np.where(self.converged, means, np.nan), loadings @ between @ loadings.swapaxes(1, 2)


class NormalLatents(ConditionalLatents):
    """Every effect counts as seen, with the moments that the `parts` give it on their rows, in turn."""

    def __init__(self, likelihood: LogLikelihood, parts: Sequence[SolvedSystem], rows: Rows, seed: int) -> None:
        density = parts[0].system.density
        self.likelihood = likelihood
        self.integrand = density.integrand
        self.theta = parts[0].theta[None]
        self.rows = rows
        self._own = rows is likelihood.rows
        self._seed = seed
        means, covariances = zip(*(part.moments(list(density.effects.values())) for part in parts), strict=True)
        self.means, self.covariances = np.hstack(means), np.concatenate(covariances)

    def nodes_for(
        self, exprs: Sequence[Expr], chosen: Index | None = None, linear: bool = False
    ) -> Iterator[QuadratureNodes]:
        leaves = set(unknowns(exprs))
        used = np.flatnonzero([effect.z in leaves for effect in self.integrand.effects])
        effects = [self.integrand.effects[at] for at in used]
        chosen = np.arange(self.rows.size) if chosen is None else chosen
        fineness = 0 if self._own else _FINENESS_FOR_NEW_ROWS
        points, weights = normal_rule(len(used), None if linear else fineness, self._seed)
        for some in chunks(len(chosen), len(weights) * max(1, len(used))):
            at = chosen[some]
            sizes, vectors = eigh(np.nan_to_num(self.covariances[np.ix_(at, used, used)]))
            roots = vectors * np.sqrt(np.maximum(sizes, 0))[:, None]
            z = self.means[np.ix_(used, at)][:, None] + np.einsum("nij,kj->ikn", roots, points)
            yield QuadratureNodes(
                at, self.rows.take(at), effects, [], z, np.broadcast_to(weights[:, None], z.shape[1:])
            )


class ProcessPredictive(MixturePredictive):
    """Whatever is not known of the latents counts as `latent_variance`, at new points and times too."""

    def __init__(self, likelihood: LogLikelihood, parts: Sequence[SolvedSystem], rows: Rows, seed: int) -> None:
        self._normal = NormalLatents(likelihood, parts, rows, seed)
        super().__init__(self._normal)
        self._parts = parts

    def expectations(self, exprs: Sequence[Expr], chosen: Index, rough: bool = False) -> Array | None:  # type: ignore[override]
        """None on the fitted rows if a response's noise has vanished, so that its floor stands in for it."""
        if self._rows is self._likelihood.rows:
            normal = (
                at for at, factor in enumerate(self._likelihood.observations) if factor.by_row and self.is_normal(at)
            )
            for _, noise, latent in map(self.moments, normal):
                if (latent > _BEYOND_NOISE * noise)[self._rows.frequencies > 0].any():
                    return None
        return super().expectations(exprs, chosen, rough)

    @np.errstate(all="ignore")
    def linearised_mean(self, which: int) -> tuple[Array, Array] | None:
        if self.is_normal(which):
            return None
        mean, effects = self._law(which).mean(), self._integrand.effects
        modes = dict(zip(effects, self._normal.means[:, None], strict=True))
        exprs = [mean, *gradient(mean, self._integrand.variables)]
        value, *slopes = self._normal.at_nodes(exprs, self._rows, modes)[:, 0]
        return value, np.einsum("ir,rij,jr->r", slopes, self._normal.covariances, slopes)

    def latent_deviates(self) -> list[LatentDeviates]:
        return []

    @np.errstate(all="ignore")
    def one_step_ahead(self, which: int) -> Moments | None:
        system, factors = self._parts[0].system, self._integrand.observations
        all_normal = all(factor.is_exact and factor.distribution.gaussian() for factor in factors)
        if system.kernels or not (system.density.is_gaussian and all_normal and self.is_normal(which)):
            return None
        position = sum(factor.by_row for factor in self._likelihood.observations[:which])
        mean, variance = one_step_ahead(system, self._parts[0].theta)[:, position]
        return Moments(mean, variance, np.zeros(len(mean)))

    @np.errstate(all="ignore")
    def latent_by_row(self, name: str) -> tuple[Array, Array]:
        density = self._parts[0].system.density
        found = [part.moments([density.linked(density.own_leaf(name))]) for part in self._parts]
        variances = np.concatenate([covariances[:, 0, 0] for _, covariances in found])
        return _mean_and_sd(np.concatenate([means[0] for means, _ in found]), variances, density.laws[name].link)

    @np.errstate(all="ignore")
    def latents(self, limit: Array) -> dict[str, LatentEstimate]:
        (part,) = self._parts
        density = part.system.density
        found: dict[str, LatentEstimate] = {}
        for name, nodes in part.system.nodes.latents.items():
            if nodes.of_row is None:
                codes = nodes.codes
                variances = part.inverse[0, 0, 0, nodes.numbers]
                mean, sd = _mean_and_sd(part.point[0, 0, nodes.numbers], variances, density.laws[name].link)
            else:
                codes = codes_in(density.own_leaf(name).args[0], self._rows)
                mean, sd = self.latent_by_row(name)
            latent = density.model.latents[name]
            values = np.full((latent.size, 2), np.nan)
            if not np.isnan(limit).any():
                values[codes] = np.column_stack([mean, sd])
            found |= {label: LatentEstimate(*pair) for label, pair in zip(latent.labels, values.tolist(), strict=True)}
        return found


def _mean_and_sd(mean: Array, variance: Array, link: Link) -> tuple[Array, Array]:
    """Those of a latent that is normal on the scale of its link."""
    variance = np.maximum(variance, 0)
    if not link.logarithmic:
        return mean, np.sqrt(variance)
    mean = np.exp(mean + variance / 2)
    return mean, mean * np.sqrt(np.expm1(variance))
