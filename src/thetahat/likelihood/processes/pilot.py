"""Starts for a model with processes: the maxima of the pooled model, each with several spreads and ranges."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.derivatives import hessian
from thetahat.engine.graph import ZERO, Expr, column, constant, substitute
from thetahat.engine.rows import Rows
from thetahat.families.traits import ArmaForm, KernelForm
from thetahat.language.factor import Factor, Recording
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.processes.density import NodeLaw, Slot
from thetahat.likelihood.processes.findings import undetermined_start
from thetahat.likelihood.processes.modes import saddle_of
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.likelihood.rows import RowSum
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.differences import bounded_jacobian
from thetahat.optimize.result import distinct
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: Candidates come in strata, from a short memory to a long one. The best of each stratum may lead to its own maximum.
_STRATA, _PER_STRATUM = 6, 6
#: Rows × cost up to which all the strata are followed, and up to which two are.
_CHEAP, _AFFORDABLE = 1e6, 5e6
#: With more maxima of the pilot than this, the search screens the starts itself.
_FEW_MAXIMA = 3
#: Short runs that end closer than this in log-likelihood lead to one maximum.
_SAME_END = 0.01
#: A latent's spread and the noise, as shares of the rows' scatter.
_SPREADS, _NOISES = (0.3, 1.2), (0.1, 1.0)
#: The sd of the points along an axis, in the longest of the lengths that are tried.
_LEAST_EXTENT = 0.4
#: One step of a series as such a share. Its steps add up.
_STEPS = 0.01, 0.7
#: A latent that the rows do not read, such as a slope, is given this share of the others' scatter.
_INDIRECT = 0.1
#: The first coefficient of an autoregression, by memory.
_AUTOCORRELATIONS = (0.0, 0.25, 0.5, 0.75, 1.0), (-0.9, 0.1, 0.6, 0.9, 0.98)


@dataclass(frozen=True)
class _Aim:
    """A number that describes a candidate, and the value that it should have."""

    measure: Callable[[Array], Array]
    wanted: Array


def _between(ends: tuple[float, float], share: Array) -> Array:
    """The logarithm of a value that is this share of the way between two ends, by ratio."""
    return np.asarray((1 - share) * np.log(ends[0]) + share * np.log(ends[1]))


def _near_distance(places: Array) -> float:
    """The lower quartile of the distances to each point's nearest neighbour, in sds of the `places` (axes, points)."""
    points = np.unique(np.nan_to_num((places / places.std(axis=1, keepdims=True)).T, posinf=0, neginf=0), axis=0)
    return float(np.quantile(KDTree(points).query(points, [2])[0], 0.25)) if len(points) > 1 else 1.0


class ProcessPilot:
    """The model with each latent at its centre. A law with parameters in its mean is fitted to the `proxies`."""

    def __init__(self, likelihood: LogLikelihood, system: LatentSystem, proxies: Array) -> None:
        self._costly = likelihood
        self._system = system
        self._density = density = system.density
        self._proxies = proxies
        columns = dict(likelihood.rows.columns)
        factors = [factor.map(self._at_centre) for factor in likelihood.observations]
        for name in system.law_terms:
            if self._is_regression(density.laws[name]):
                factors.append(self._on_proxies(density.laws[name], columns))
        rows = Rows(likelihood.rows.size, columns, likelihood.rows.weights)
        self.likelihood = RowSum(likelihood.transformed, rows).with_observations(factors)

    def _is_series(self, law: NodeLaw) -> bool:
        return law.process is None and law.name in self._density.model.processes

    def _is_regression(self, law: NodeLaw) -> bool:
        """Whether a series that the responses show has more parameters than those of its spread."""
        arguments = [argument.expr for argument in law.distribution.arguments()]
        others = set(names_in(*self._density.parameters_in(*arguments))) - set(names_in(law.spread))
        is_shown = self._proxies[self._system.nodes.latents[law.name].numbers].any()
        return self._is_series(law) and bool(others) and bool(is_shown)

    def _at_centre(self, expr: Expr) -> Expr:
        return self._centred(self._density.in_variables(expr))

    def _centred(self, expr: Expr) -> Expr:
        """An expression with each variable at a typical value."""
        values = {}
        for slot in self._density.slots_in(expr):
            law = self._density.laws[slot.leaf.name]
            if self._is_series(law):
                value = constant(np.median(self._proxies[self._system.nodes.latents[law.name].numbers]))
            elif law.process is None and slot.leaf is self._density.own_leaf(law.name):
                form = law.distribution.location_scale() or law.distribution.unconstrained_form()
                value = ZERO if form is None else self._centred(form.location)
            else:
                value = ZERO
            values[self._density.slots[slot]] = value
        return substitute([expr], values)[0]

    def _on_proxies(self, law: NodeLaw, columns: dict[str, Array]) -> Factor:
        """A series' law as a factor about its proxies, which are added to the columns. The first rows repeat theirs."""
        nodes, density = self._system.nodes, self._density
        values = {}
        for slot in density.slots_in(law.formula, law.x):
            rows = np.arange(nodes.rows.size)
            read = nodes.of_slot(slot, rows, nodes.rows)
            read = np.where(read < 0, nodes.of_slot(Slot(slot.leaf), rows, nodes.rows), read)
            values[density.slots[slot]] = proxy = column(f"#proxy of {density.slots[slot].args[0].name}")
            columns[proxy.name] = self._proxies[read]
        factor = Factor(law.name, Recording.EXACT, (law.link.inverse(law.x),), law.distribution)
        return factor.map(lambda expr: substitute([expr], values)[0])

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        """Two near each maximum: the best of many candidates, or the ends of short runs from those."""
        work = self._costly.rows.size * self._costly.cost * len(maxima)
        runs = _STRATA if work <= _CHEAP or variants > 2 else 1 + (work <= _AFFORDABLE)
        found = np.empty((2, *maxima.shape))
        for at, maximum in enumerate(maxima):
            theta = self._best_by_stratum(maximum, rng)[:runs]
            if len(maxima) <= _FEW_MAXIMA:
                ends = trust_region_newton(self._costly, theta, iterations=25, tolerance=1e-4, prune=True)
                chosen = distinct(np.where(ends.dominated, -np.inf, ends.value), 2, _SAME_END)
                theta = ends.theta[chosen] if len(chosen) else theta
            found[:, at] = theta[[0, min(1, len(theta) - 1)]]
        return np.concatenate(found)

    def _best_by_stratum(self, maximum: Array, rng: np.random.Generator) -> Array:
        """One candidate of each stratum, the best first."""
        count = _STRATA * _PER_STRATUM
        memory = (np.arange(count) + rng.random(count)) / count
        theta = self._candidates(np.tile(maximum, (count, 1)), memory, rng)
        values = np.fmax(self._costly.value(theta), -np.inf)
        best = values.reshape(_STRATA, -1).argmax(axis=1) + _PER_STRATUM * np.arange(_STRATA)
        is_impossible = not np.isfinite(values).any()
        if is_impossible and saddle_of(self._system, theta[best], first_dataset(_STRATA)).factor.is_singular.all():
            raise undetermined_start(self._system)
        return np.asarray(theta[best[np.argsort(-values[best])]])

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        """A random candidate near each point."""
        return self._candidates(points, rng.random(len(points)), rng)

    def _candidates(self, theta: Array, memory: Array, rng: np.random.Generator) -> Array:
        """The nearest points at which the latents have random spreads, and about this `memory` from 0 to 1."""
        scatters = self._scatters(theta)
        aims = []
        for law in self._density.laws.values():
            own_memory = memory if law.name == self._density.model.processes[0] else rng.random(len(theta))
            aims += self._aims(law, theta, scatters[law.name], own_memory, rng)
        for factor in self._costly.observations:
            if factor.by_row and (form := factor.distribution.location_scale()) is not None:
                noise = self._mean_of(ops.log(self._at_centre(form.scale)))
                aims.append(_Aim(noise, noise(theta) + _between(_NOISES, rng.random(len(theta)) ** 0.5)))
        return self._moved_towards(aims, theta)

    def _aims(self, law: NodeLaw, theta: Array, scatter: Array, memory: Array, rng: np.random.Generator) -> list[_Aim]:
        if law.name not in self._system.law_terms:
            return []
        rows = self._system.law_terms[law.name].rows
        spread = np.log(scatter) + _between(_SPREADS, rng.random(len(memory)))
        aims = []
        process = law.process
        if isinstance(process, KernelForm):
            # The points' spread in lengths: from where near neighbours are a length apart, to where all are within one.
            ends = 1 / _near_distance(self.likelihood.evaluate(process.places, theta[:1], rows)[:, 0]), _LEAST_EXTENT
            aims += [_Aim(self._log_sd_of(place, rows), _between(ends, memory)) for place in process.places]
        elif isinstance(process, ArmaForm):
            first = np.interp(memory, *_AUTOCORRELATIONS)
            coefficients = {each: rng.uniform(-0.02, 0.02, len(memory)) for each in process.ar[1:]}
            coefficients |= {each: rng.uniform(-0.5, 0.5, len(memory)) / len(process.ma) for each in process.ma}
            if process.ar:
                coefficients[process.ar[0]] = first
                spread += np.log1p(-(first**2)) / 2
            aims += [_Aim(self._mean_of(self._centred(each), rows), wanted) for each, wanted in coefficients.items()]
        elif self._is_series(law):
            spread = np.log(scatter) + _between(_STEPS, 1 - memory)
        sd = process.sd if process is not None else law.spread
        return [*aims, _Aim(self._mean_of(ops.log(self._centred(sd)), rows), spread)]

    def _mean_of(self, expr: Expr, rows: Rows | None = None) -> Callable[[Array], Array]:
        chosen = rows or self._counted_rows()
        return lambda theta: np.asarray(self.likelihood.evaluate([expr], theta, chosen)[0].mean(axis=1))

    def _log_sd_of(self, expr: Expr, rows: Rows) -> Callable[[Array], Array]:
        return lambda theta: np.log(self.likelihood.evaluate([expr], theta, rows)[0].std(axis=1))

    def _counted_rows(self) -> Rows:
        rows = self._system.nodes.rows
        return rows.take(rows.frequencies > 0)

    def _scatters(self, theta: Array) -> dict[str, Array]:
        """How far one Newton step on each row alone would move each latent, as a root mean square."""
        density, found = self._density, {}
        rows = self._counted_rows()
        for effect in density.integrand.effects:
            first, second = hessian(density.integrand.formula, [effect.z])
            exprs = map(self._centred, substitute([first[0], second.get((0, 0), ZERO)], density.effects))
            slopes, curvatures = np.nan_to_num(self.likelihood.evaluate(list(exprs), theta, rows), posinf=0, neginf=0)
            slope = np.sqrt(np.mean(slopes**2, axis=1))
            curvature = np.mean(np.abs(curvatures), axis=1)
            scatter = np.where(curvature > 0, slope / curvature, 1 / slope)
            found[effect.name] = np.where((scatter > 0) & (scatter < np.inf), scatter, 1.0)
        indirect = _INDIRECT * np.min(list(found.values()), axis=0)
        return {name: found.get(name, indirect) for name in density.laws}

    def _moved_towards(self, aims: list[_Aim], theta: Array) -> Array:
        """Gauss-Newton steps of least length, which move only the coordinates that the aims depend on."""
        box = self._costly.low, self._costly.high
        wanted = np.column_stack([aim.wanted for aim in aims])

        def misses(points: Array, problems: Index) -> Array:
            found = wanted[problems] - np.column_stack([aim.measure(points) for aim in aims])
            return np.where(np.isfinite(found), found, 0.0)

        for _ in range(3):
            miss = misses(theta, np.arange(len(theta)))
            if np.abs(miss).max(initial=0) < 1e-3:
                break
            steps = 1e-5 * np.where(self._costly.transform.logged | (theta == 0), 1.0, np.abs(theta))
            slopes = bounded_jacobian(misses, theta, miss, steps, box, self._costly.rows.size)
            theta = np.clip(theta - np.einsum("ba,bac->bc", miss, np.linalg.pinv(slopes, rcond=1e-9)), *box)
        return theta
