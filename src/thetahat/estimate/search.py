"""The search for the best maximum, with or without start values. It spends little where the likelihood is simple."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import walk
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.program import batch_size_hint
from thetahat.errors import ModelError
from thetahat.estimate.starts.candidates import StartCandidates, behind_link, is_bare, is_linear
from thetahat.estimate.starts.change_points import scan_switches
from thetahat.estimate.starts.least_squares import is_least_squares
from thetahat.families import FAMILIES
from thetahat.language.factor import arguments_of, expressions_of
from thetahat.likelihood.base import LogLikelihood, Pilot
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.maximise import maximise, smoothed_maxima
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult, distinct, optimistic_value
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: The search runs on this many rows of a larger table, and polishes on that many before it uses them all.
_SAMPLE, _LARGER_SAMPLE = 1_000, 40_000
#: From a sample much smaller than the table, the climb on all the rows would need one more pass.
_MOST_SHRUNK = 25
#: While a sample leaves no clear winner, the search starts again on a larger one, until it has this many rows.
_GROWTH, _LARGEST_SAMPLE = 8, 50_000
_CLEAR_LEAD = 10.0
#: Rows × cost up to which a likelihood with a pilot is maximised from several starts.
_CHEAP = 40_000
_GUESSES, _COPIES, _POLISHED = 40, 24, 32
_PLAIN_SAMPLE, _FEW, _GOING = 60, 5, 4
#: Few parameters that are still moving after this long are on their way to a limit, where walks do better.
_ITERATIONS = (60, 200)
_SHRINKS = (1.0, 0.5, 0.1, 0.001, 0.0, 0.0)


def search(
    likelihood: LogLikelihood, rng: np.random.Generator, start: Mapping[str, float] | None = None
) -> OptimizeResult:
    """The results of the most promising runs, in order of preference among equals. Empty if no start is possible."""
    if (pilot := likelihood.pilot()) is not None:
        return _search_from_pilot(likelihood, pilot, rng, start or {})
    with np.errstate(all="ignore"):
        return _Search(likelihood, rng).run(start or {})


def plausible_points(likelihood: LogLikelihood, rng: np.random.Generator) -> Array:
    """Plausible points with nothing special about them."""
    if (pilot := likelihood.pilot()) is not None:
        with np.errstate(all="ignore"):
            theta = pilot.scattered(plausible_points(pilot.likelihood, rng), rng)
    else:
        rows = likelihood.subsample(_SAMPLE, rng)
        drawn = [StartCandidates(likelihood, rows, rng, 6, copies=4, shrink=shrink).theta for shrink in (0.0, 0.5)]
        theta = np.concatenate([drawn[1][:3], drawn[0][1:]])
    jitter = 0.05 * rng.standard_normal(theta.shape) * np.where(likelihood.transform.logged, 1.0, np.abs(theta))
    return np.clip(theta + jitter, likelihood.low, likelihood.high)


def check_default_prior(likelihood: LogLikelihood) -> None:
    """Refuse a likelihood whose default prior does not exist on its rows."""
    if likelihood.default_prior is not None:
        likelihood.default_prior.check(plausible_points(likelihood, np.random.default_rng(0)))


def _search_from_pilot(
    likelihood: LogLikelihood, pilot: Pilot, rng: np.random.Generator, start: Mapping[str, float]
) -> OptimizeResult:
    """Search the pilot in full, and maximise the costly likelihood from the best few starts that this gives."""
    simple, cheap = is_unimodal(pilot.likelihood), likelihood.rows.size * likelihood.cost <= _CHEAP
    with np.errstate(all="ignore"):
        found = search(pilot.likelihood, rng)
        maxima = found.theta[distinct(found.value, 1 if simple else 3, 0.5)]
        if not len(maxima):
            maxima = plausible_points(pilot.likelihood, rng)[:3]
        theta = pilot.starts(maxima, 4 if cheap else 2, rng)
        values = likelihood.value(theta)
        if not np.isfinite(values).any():
            theta = plausible_points(likelihood, rng)
            values = likelihood.value(theta)
    order = distinct(values, len(values), apart=0.0)
    count = (1 if simple else 3) + cheap
    starts = theta[order[:count]]
    if start:
        base = starts[0] if len(starts) else np.zeros(likelihood.transform.size)
        starts = np.vstack([with_start(likelihood.transform, start, base)[0], starts])
    found = maximise(likelihood, starts)
    if not found.converged.any() and len(order) > count:
        found = OptimizeResult.join([found, maximise(likelihood, theta[order[count : count + 3]])])
    return found


def with_start(transform: Transform, start: Mapping[str, float], base: Array) -> tuple[Array, Mask]:
    """The coordinates `base` with the user's start values put in, and where those are."""
    values, given = transform.constrain(base), np.zeros(transform.size, dtype=bool)
    for name, value in start.items():
        at = transform.positions([name]) if name in transform.layout else transform.labels.index(name)
        values[at], given[at] = value, True
    theta = transform.unconstrain(values)
    slack = 1e-12 * np.abs(theta)  # a start on a bound may round past it
    inside = (transform.low <= theta + slack) & (theta - slack <= transform.high)
    for at in np.flatnonzero(given & (transform.low < transform.high) & ~inside).tolist():
        ordering = transform.gaps.get(transform.leaf(at).name)
        if ordering is None or set(names_in(ordering.slack)) <= start.keys():
            raise ModelError(f"start puts {transform.labels[at]} at {values[at]:g}, outside its range.")
    return np.where(np.isfinite(theta), theta, base), given


def is_unimodal(likelihood: LogLikelihood) -> bool:
    """Whether the model is a reliable family with at most linear predictors, so that one climb is enough."""
    laws = [*likelihood.observations, *likelihood.priors.values()]
    arguments = [behind_link(argument.expr) for o in likelihood.observations for argument in o.distribution.arguments()]
    return all(law.distribution.reliable for law in laws) and all(map(is_linear, arguments))


def family_start_count(likelihood: LogLikelihood) -> int:
    """How many starts a plain family needs when all its arguments are free and the sample is not small; else 0."""
    observation, *others = likelihood.observations
    family = FAMILIES.get(observation.distribution.name)
    if others or family is None or likelihood.has_prior or likelihood.rows.size < _PLAIN_SAMPLE:
        return 0
    plain = all(
        is_bare(a.expr) and not a.expr.by_row for a in observation.distribution.arguments()[: len(family.arguments)]
    )
    return family.guesses if plain and likelihood.transform.size == len(family.arguments) else 0


class _Search:
    def __init__(self, likelihood: LogLikelihood, rng: np.random.Generator) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.expressions = expressions_of(likelihood.observations)
        self.opaque = needs_all_rows(self.expressions)
        self.whole = likelihood
        self.ample = likelihood.rows.size >= 4 * _PLAIN_SAMPLE and bool(family_start_count(likelihood))
        term = likelihood.row_term
        #: Whether the maximum is likely at a kink or an edge, where Newton's method would only stall.
        own_kinks = term.kinks and set(term.kinks).difference(walk(self.expressions))
        self.sharp = bool(own_kinks) or any(limit.edge and limit.closed for limit in term.constraints)
        self._sample(_SAMPLE)

    def _sample(self, size: int) -> None:
        likelihood = self.likelihood
        self.more_rows = likelihood.subsample(
            max(_LARGER_SAMPLE, 4 * size, likelihood.rows.size // _MOST_SHRUNK), self.rng
        )
        self.rows = likelihood.on(self.more_rows).subsample(size, self.rng)
        self.small = self.whole if self.rows is likelihood.rows else likelihood.on(self.rows)
        if likelihood.has_default_prior and not is_unimodal(
            likelihood
        ):  # that prior costs a quadrature, and moves a maximum little
            self.small = likelihood.on(self.rows).without_default_prior()
        #: Whether the last climbs on the sample left no clear winner.
        self.undecided = False

    def run(self, start: Mapping[str, float]) -> OptimizeResult:
        if self.opaque and self.likelihood.transform.layout.keys() - start.keys() <= self._outside_opaque():
            return self._around(start)
        simple, few = is_unimodal(self.likelihood), family_start_count(self.likelihood)
        ends = [self._climb(self._first_guesses(simple, few))] if simple or few else []
        if not ends or not self._suffices(ends[0], simple):
            ends.append(self._climb(self._broad()))
            # A faint or narrow peak is lost in a small sample, whose maxima are then all noise and about equally high.
            while self.undecided and self.rows is not self.likelihood.rows and self.rows.size < _LARGEST_SAMPLE:
                self._sample(_GROWTH * self.rows.size)
                ends.append(self._climb(self._broad()))
        found = OptimizeResult.join(ends)
        if len(found) and not simple:
            found = scan_switches(self.likelihood, found)
        if start:
            base = found.theta[found.value.argmax()] if len(found) else np.zeros(self.likelihood.transform.size)
            found = OptimizeResult.join([self._climb(self._from_start(start, base)), found])
        return found

    def _first_guesses(self, simple: bool, few: int) -> Array:
        if few and (simple or few == 1):  # a family's own start needs no screening, as the broad search backs it up
            return StartCandidates(self.likelihood, self.rows, self.rng, 1).theta
        return self._propose(1 if simple else few, 1)

    def _suffices(self, ends: OptimizeResult, simple: bool) -> bool:
        """Whether the first climbs found one maximum, or else, on ample data, all went on to a limit or a spike.

        A majority is not enough: on flat or bimodal data most starts for a skew normal reach the same lesser maximum.
        """
        maxima = len(distinct(ends.value[ends.converged & (ends.decrement < 1e-6)], 2, 1e-3))
        return maxima == 1 or (maxima == 0 and self.ample and not simple and bool(np.isfinite(ends.value).any()))

    def _outside_opaque(self) -> set[str]:
        calls = [node for node in walk(self.expressions) if not node.op.rowwise]
        return self.likelihood.transform.layout.keys() - set(names_in(*calls))

    def _around(self, start: Mapping[str, float]) -> OptimizeResult:
        """An opaque function may be slow, or hang at absurd values, so a start for it keeps the search nearby."""
        transform = self.likelihood.transform
        given = self._from_start(start, np.zeros(transform.size))
        if not len(given):
            return self._climb(self._broad())
        shape = _GUESSES * 3, transform.size
        factors = np.exp(self.rng.normal(0, self.rng.choice([0.03, 0.3, 1.2], shape)))
        theta = np.clip(transform.unconstrain(transform.constrain(given) * factors), transform.low, transform.high)
        return self._climb(np.concatenate([given, theta[distinct(self.small.value(theta), 2)]]))

    def _propose(self, count: int, copies: int, **options: object) -> Array:
        """Possible candidates: the best guesses first, then the best of the others, and some at random for variety."""
        for shrink in _SHRINKS:
            proposal = StartCandidates(
                self.likelihood, self.rows, self.rng, count, copies=copies, shrink=shrink, **options
            )  # type: ignore[arg-type]
            values = self.small.value(proposal.theta)
            possible = np.flatnonzero(np.isfinite(values))
            if len(possible):
                best = distinct(values, _POLISHED // 2, apart=0.0)
                order = np.concatenate([possible[possible < proposal.calm], best, self.rng.permutation(possible)])
                return proposal.theta[list(dict.fromkeys(order.tolist()))[: min(count, _POLISHED)]]
        return np.empty((0, self.likelihood.transform.size))

    def _broad(self) -> Array:
        if is_least_squares(self.likelihood):
            proposal = StartCandidates(self.likelihood, self.rows, self.rng, 5, only_best=True)
            theta = proposal.theta[: proposal.calm]
            if np.isfinite(self.small.value(theta)).any():
                return theta
        arguments = arguments_of(self.likelihood.observations)
        scarce = self.opaque or self.likelihood.transform.size > 100  # each climb is then costly
        return self._propose(6 if scarce else _GUESSES, 1 if scarce or all(map(is_bare, arguments)) else _COPIES)

    def _from_start(self, start: Mapping[str, float], base: Array) -> Array:
        transform = self.likelihood.transform
        base, given = with_start(transform, start, base)
        names = {transform.leaf(int(at)).name for at in np.flatnonzero(given)}
        if self.opaque or len(names) >= len(transform.layout) - 1 or is_unimodal(self.likelihood):
            return self._propose(1, 1, base=base, given=names)
        # The others are fitted around the given values first, or they might take over those parameters' roles.
        reached = trust_region_newton(
            self.small, self._propose(12, 2, base=base, given=names), held=given, iterations=30
        )
        return reached.theta[distinct(reached.value, 1)]

    def _climb(self, theta: Array) -> OptimizeResult:
        """Climb on the sample, and finish the most promising ends on all the rows."""
        if len(theta) > _FEW or self.small is not self.whole:
            with batch_size_hint(
                self.likelihood.rows.size // self.rows.size
            ):  # the kernel for all the rows serves here too
                rough = trust_region_newton(
                    self.small, theta, iterations=12 if self.sharp else 50, tolerance=1e-7, prune=True
                )
            chosen, self.undecided = _finalists(rough), not self.ample and _is_close(rough, self.sharp)
            options = np.stack([rough.theta[chosen], theta[chosen]])
            theta = options[0] if self.small is self.whole else self._enlarge(options, rough[chosen])
        elif len(theta) > 1 and not self.sharp:
            ends = trust_region_newton(self.whole, theta, iterations=25)
            if ends.converged.all():
                return ends
            theta = ends.theta[_finalists(ends)]
        elif len(theta) > 1 and (soft := smoothed_maxima(self.whole, theta)) and soft.converged.all():
            theta = soft.theta[np.sort(distinct(soft.value, _FEW))]  # starts that have met there go on as one
        if self.sharp and (ends := maximise(self.whole, theta, iterations=0)).converged.all():
            return ends
        return maximise(self.whole, theta, iterations=_ITERATIONS[self.likelihood.transform.size > 3])

    def _enlarge(self, options: Array, rough: OptimizeResult) -> Array:
        """Carry the sample's maxima over to more rows, where each climb costs more, dropping the hopeless ones."""
        if self.more_rows is self.likelihood.rows or not len(rough):
            return best_of(self.whole, options, first_dataset(len(rough)))[0]
        larger = self.likelihood.on(self.more_rows)
        theta = best_of(larger, options, first_dataset(len(rough)))[0]
        reached = trust_region_newton(larger, theta, iterations=30, tolerance=1e-2, prune=True)
        values = np.where(reached.converged | ~reached.converged.any(), reached.value, -np.inf)
        chosen = np.sort([i for i in distinct(values, 3, 0.1) if values[i] > values.max() - 10]).astype(np.intp)
        return reached.theta[chosen]


def _is_close(rough: OptimizeResult, sharp: bool) -> bool:
    """Whether a climb that leads elsewhere ended near the best maximum. One that stalled at a kink shows nothing."""
    best = rough.best_value if rough.converged.any() else rough.value.max(initial=-np.inf)
    elsewhere = (optimistic_value(rough.value, rough.decrement) < best - 1e-2) | (rough.value > best + 1e-2)
    return bool((elsewhere & (rough.converged | (not sharp)) & (rough.value > best - _CLEAR_LEAD)).any())


def _finalists(rough: OptimizeResult) -> Index:
    """The best distinct maxima, and the best climbs that go on: they may lead to an edge, a limit or a spike."""
    values = np.where(rough.dominated, -np.inf, rough.value)
    settled, going = (np.where(rough.converged == flag, values, -np.inf) for flag in (True, False))
    chosen = [*distinct(settled, 5, 1e-4), *distinct(going, _GOING, 0.3)]
    # The best guess stands for the climbs that end with it, so that results repeat and angles stay in their first turn.
    if len(chosen) and np.abs(rough.value[chosen] - rough.value[0]).min() < 1e-4:
        chosen[int(np.abs(rough.value[chosen] - rough.value[0]).argmin())] = 0
    return np.sort(np.array(chosen, dtype=np.intp))
