"""Random parameters for differential equations, in the data's own units.

Each term of dy/dt is a size of y times a rate. Sizes come from the data and the initial values, and rates are drawn
over the decades between the whole span of the times and their finest spacing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import INEQUALITIES, multiplied_out, names_in
from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, column, substitute, walk
from thetahat.engine.interpreter import on_rows
from thetahat.engine.ode.states import Solved, solved_in
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.dynamics.squares import WorkingCurve, times_of
from thetahat.estimate.starts.feasible import into_bounds
from thetahat.estimate.starts.hints import Hints
from thetahat.estimate.starts.ranges import StatedRanges
from thetahat.estimate.starts.sampler import StartSampler
from thetahat.language.factor import arguments_of, expressions_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

#: How many decades the rates of one candidate's terms may scatter about their common rate.
_SCATTERS = (0.3, 0.7, 1.2)
#: The share of the candidates whose terms have unrelated rates, and of those in which unbounded signs may change.
_UNRELATED_SHARE, _SIGNED_SHARE = 0.25, 0.25
#: The share of the signs that change in those, and the chance of the usual kind of initial value.
_REVERSED_SHARE, _USUALLY = 0.4, 0.7
#: In decades: how far an estimated initial time lies before the first row, relative to the span of the times; and a
#: small initial value, such as the first cases of an epidemic, relative to its state's size.
_LEAD, _SEED = (-2.5, -0.3), (-4, 0)


class _Rates(NamedTuple):
    """Each candidate's common rate, and the decades from which it comes."""

    common: Array
    low: float
    high: float


class RateSampler:
    """Draws the parameters of the equations, and of the curves that hold their states."""

    def __init__(
        self, likelihood: LogLikelihood, rows: Rows, curves: Sequence[WorkingCurve], rng: np.random.Generator
    ) -> None:
        self.likelihood, self.rows, self.curves, self.rng = likelihood, rows, curves, rng
        self.systems = solved_in(expressions_of(likelihood.observations))
        states = [state for solved in self.systems for state in solved.states]
        #: The parameters that it draws. The others belong to the noise.
        self.names = _dynamic_names(likelihood, states, curves)
        self._ranges = StatedRanges(likelihood, self.names)
        self._stand_ins = {state: column(f"#size {k}") for k, state in enumerate(states)}
        self._terms: dict[Expr, list[Expr]] = {}
        self._conditions: list[Expr] = []
        for solved in self.systems:
            for state, body in zip(solved.states, solved.system.rates, strict=True):
                self._terms[state] = self._terms_of(self._in_sizes(solved.fill(body)))
        self._observed = {curve.unlinked: curve for curve in curves}

    def _in_sizes(self, expr: Expr) -> Expr:
        return substitute([expr], self._stand_ins)[0]

    def _terms_of(self, rate: Expr) -> list[Expr]:
        """The terms without their signs, with every input switched on."""
        switched_on: dict[Expr, Expr] = {}
        for node in walk([rate]):
            if node.op in INEQUALITIES:
                self._conditions.append(node)
                switched_on[node] = ONE
            elif node.op is ops.where:
                switched_on[node] = sum(substitute(node.args[1:], switched_on), ZERO)
        terms = []
        for powers in multiplied_out(substitute([rate], switched_on)[0], self.names):
            term = ONE
            for base, power in powers.items():
                term *= (abs(base) if base.op is CONSTANT else base) ** power
            terms.append(term)
        return terms

    def draw(self, count: int, base: Array) -> Array:
        """Candidates, which keep the values of `base` for the noise. They share the order in which terms are set."""
        transform = self.likelihood.transform
        rates = {solved: self._rates(solved, count) for solved in self.systems}
        sizes = self._sizes(count, rates)
        chosen = self.rng.integers(self.rows.size, size=count)
        columns = {name: values[chosen] for name, values in self.rows.columns.items()}
        columns |= {self._stand_ins[state].name: size for state, size in sizes.items()}
        theta = np.tile(base, (count, 1))
        hints = Hints(ranges=self._ranges)
        sampler = StartSampler(transform, Rows(count, columns), theta, self.names, self.rng, hints=hints)

        terms = []
        for solved in self.systems:
            times = times_of(solved, self.rows)
            start = np.nanmin(times) - (np.nanmax(times) - np.nanmin(times)) * self._decades(*_LEAD, count)
            sampler.match(solved.elapsed, times[chosen][sampler.reference_rows] - start)
            for state in solved.states:
                terms += [(term, sizes[state] * self._scattered(rates[solved])) for term in self._terms[state]]
        for solved in self.systems:
            self._match_initial(sampler, solved, sizes)
        for condition in self._conditions:
            sampler.sample_scale(condition)
        self._match_terms(sampler, terms)
        for curve in self.curves:
            sampler.match(self._in_sizes(curve.unlinked), _largest(curve) * self._decades(-0.3, 0, count))
        sampler.finish()
        theta = self._with_other_signs(theta)
        return into_bounds(self.likelihood, theta, self.rows) if transform.conditions else theta

    def _match_terms(self, sampler: StartSampler, terms: list[tuple[Expr, Array]]) -> None:
        """Give each term its size, beginning with those that have the fewest parameters left to draw."""

        def open_names(term: tuple[Expr, Array]) -> int:
            return len(sampler.open.intersection(names_in(term[0])))

        waiting = [terms[at] for at in self.rng.permutation(len(terms))]
        while waiting := list(filter(open_names, waiting)):
            term, size = waiting.pop(int(np.argmin(list(map(open_names, waiting)))))
            sampler.match(term, size[sampler.reference_rows])

    def _with_other_signs(self, theta: Array) -> Array:
        """Terms are drawn with the signs that the text gives them, which an unbounded parameter may reverse."""
        transform = self.likelihood.transform
        is_drawn = np.isin(np.arange(transform.size), transform.positions(self.names))
        is_signed = is_drawn & ~transform.logged & (transform.low == -transform.high)
        may_change = self.rng.random((len(theta), 1)) < _SIGNED_SHARE
        return np.where(is_signed & may_change & (self.rng.random(theta.shape) < _REVERSED_SHARE), -theta, theta)

    def _decades(self, low: float, high: float, count: int) -> Array:
        return np.asarray(10 ** self.rng.uniform(low, high, count))

    def _rates(self, solved: Solved, count: int) -> _Rates:
        times = times_of(solved, self.rows)
        times = times[np.isfinite(times)]
        distinct = np.unique(times if solved.elapsed.has_parameters else np.append(times, 0))
        gaps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
        low, high = np.log10(1 / gaps.sum()), np.log10(2 / np.quantile(gaps, 0.1))
        return _Rates(self._decades(low, high, count), low, high)

    def _scattered(self, rates: _Rates) -> Array:
        """The rate of one term."""
        common, low, high = rates
        count = len(common)
        near = common * 10 ** (np.resize(_SCATTERS, count) * self.rng.standard_normal(count))
        return np.where(np.arange(count) < _UNRELATED_SHARE * count, self._decades(low - 0.5, high + 0.5, count), near)

    def _sizes(self, count: int, rates: dict[Solved, _Rates]) -> dict[Expr, Array]:
        """A size for each state: from its own data, its initial value, an equation such as dx/dt = v, or the others."""
        sizes: dict[Expr, Array] = {}
        for solved in self.systems:
            for state, body in zip(solved.states, solved.system.initial, strict=True):
                known = sum((term for term in ops.terms(solved.fill(body)) if not term.has_parameters), ZERO)
                initial = np.abs(np.nan_to_num(on_rows(known, self.rows))).max()
                if state in self._observed:
                    sizes[state] = _largest(self._observed[state]) * self._decades(-0.7, 0, count)
                elif initial:
                    sizes[state] = initial * self._decades(-0.7, 0.3, count)
        typical = list(sizes.values()) or [np.full(count, _largest(curve)) for curve in self.curves] or [np.ones(count)]
        for solved in self.systems:
            for state in solved.states:
                borrowed = np.array(typical)[self.rng.integers(len(typical), size=count), np.arange(count)]
                fed = [own for own in solved.states if own in sizes and self._terms[own] == [self._stand_ins[state]]]
                if state not in sizes and fed:
                    sizes[state] = sizes[fed[0]] * rates[solved].common
                elif state not in sizes:
                    sizes[state] = borrowed * 10 ** (0.7 * self.rng.standard_normal(count))
        return sizes

    def _match_initial(self, sampler: StartSampler, solved: Solved, sizes: dict[Expr, Array]) -> None:
        """An initial value is near the first observed one, or of its state's size, or a small seed."""
        count, times = sampler.count, times_of(solved, self.rows)
        initial = dict(zip(solved.states, map(solved.fill, solved.system.initial), strict=True))
        # A remainder, as in S(0) = n - i0, comes last, and an observed state first.
        for state in sorted(
            initial, key=lambda state: (initial[state].op is ops.subtract, state not in self._observed)
        ):
            size = sizes[state][sampler.reference_rows]
            wanted = np.where(self.rng.random(count) < _USUALLY, size, size * self._decades(*_SEED, count))
            if (curve := self._observed.get(state)) is not None:
                first = curve.values[np.argmin(np.where(curve.weights > 0, times, np.inf))]
                if abs(first) > 0.1 * _largest(curve):
                    wanted = first * self._decades(-0.1, 0.1, count)
                elif first > 0:  # it may be mostly noise
                    is_usual = self.rng.random(count) < _USUALLY
                    wanted = np.where(is_usual, first * self._decades(-0.7, 0.1, count), 0.1 * wanted)
            sampler.match(self._in_sizes(initial[state]), wanted)


def _dynamic_names(likelihood: LogLikelihood, states: list[Expr], curves: Sequence[WorkingCurve]) -> list[str]:
    """The parameters of the states, and those of the curves that no other argument has by itself."""
    others = (argument for argument in arguments_of(likelihood.observations) if not solved_in([argument]))
    noise = set(names_in(*others))
    own = [name for name in names_in(*(curve.curve for curve in curves)) if name not in noise]
    return [name for name in dict.fromkeys([*names_in(*states), *own]) if name in likelihood.transform.layout]


def _largest(curve: WorkingCurve) -> float:
    return float(np.abs(curve.values[curve.weights > 0]).max()) or 1.0
