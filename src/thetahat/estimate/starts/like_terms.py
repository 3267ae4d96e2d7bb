"""A curve with many terms of one form, such as ten peaks or the units of a network, is built up term by term.

This is orthogonal matching pursuit with a least-squares fit after each new term (Pati, Rezaiifar and Krishnaprasad
1993). The terms are alike, so any of them may take any place, and the only ones worth moving are the least useful.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, names_in, whole_sums
from thetahat.engine.graph import GATHER, ZERO, Expr, column, constant, substitute, unknowns
from thetahat.engine.implicit import blank
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.amplitudes import find_amplitudes
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.estimate.starts.hints import Hints
from thetahat.estimate.starts.varpro import VariableProjection
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.result import distinct
from thetahat.optimize.trust_region import first_dataset, trust_region_newton

#: Fewer terms than this are found as well by drawing them all at once.
MANY_TERMS = 4
#: Independent curves that are built side by side. For each new term of each: draws, and those of them that are refined.
_BUILDS, _DRAWN, _REFINED = 4, 100, 2
#: The steps that a curve gets after each new term, and the gain in log-likelihood at which they end.
_ITERATIONS, _TOLERANCE = 10, 1e-2
#: Terms are moved until this many moves in a row have each gained less log-likelihood than this.
_FAILED_MOVES, _PROGRESS = 3, 0.3


class LikeTerms(NamedTuple):
    """Terms of one sum that differ only in the names of their own parameters."""

    whole: Expr
    terms: list[Expr]
    #: Those names, term by term, in matching order.
    names: list[list[str]]

    def positions(self, transform: Transform) -> Index:
        """Their coordinates, shape (terms, names)."""
        return np.array([[transform.layout[name] for name in names] for names in self.names])


def like_terms(curve: Expr, transform: Transform, among: Sequence[str]) -> LikeTerms | None:
    """The largest set of terms whose parameters, all `among` these, can change places. None if there are no two."""
    found = []
    conditioned = set(names_in(*(condition.slack for condition in transform.conditions)))
    for whole in whole_sums([curve]):
        terms = ops.terms(whole)
        by_form: dict[tuple[Expr, bytes], LikeTerms] = {}
        for term in (term for term in terms if term.by_row and len(names_in(term)) > 1):
            rest = sum((other for other in terms if other is not term), ZERO)
            elsewhere = set(names_in(*substitute([curve], {whole: rest})))
            own = [leaf for leaf in unknowns([term]) if leaf.name not in elsewhere]
            names = [leaf.name for leaf in own]
            if not own or any(leaf.op is GATHER for leaf in own) or not set(names) <= set(among) - conditioned:
                continue
            form = substitute([term], {leaf: blank(at) for at, leaf in enumerate(own)})[0]
            at = [transform.layout[name] for name in names]
            box = transform.low[at].tobytes() + transform.high[at].tobytes()
            like = by_form.setdefault((form, box), LikeTerms(whole, [], []))
            like.terms.append(term)
            like.names.append(names)
        found += [like for like in by_form.values() if len(like.terms) > 1]
    return max(found, key=lambda like: len(like.terms), default=None)


def in_order(theta: Array, like: LikeTerms, transform: Transform, linear: Sequence[str]) -> Array:
    """Each point with its terms sorted by their first nonlinear parameter, such as a peak's place or a rate."""
    key = next((at for at, name in enumerate(like.names[0]) if name not in linear), 0)
    positions = like.positions(transform)
    ordered = theta.copy()
    for point in ordered:
        point[positions] = point[positions[np.argsort(point[positions[:, key]], kind="stable")]]
    return ordered


def _switch(term: int) -> Expr:
    """A column that is 1 once the term is in the curve."""
    return column(f"#term{term}")


class TermwiseSearch:
    """Its own `problem` has the curve with a switch on each of the `like` terms."""

    def __init__(self, problem: CurveProblem, like: LikeTerms) -> None:
        self.like = like
        self.positions = like.positions(problem.transform)
        switches = {term: _switch(at) for at, term in enumerate(like.terms)}
        switched = sum((switches.get(term, 1.0) * term for term in ops.terms(like.whole)), ZERO)
        curve = substitute([problem.curve], {like.whole: switched})[0]
        self.problem = replace(problem, curve=curve)
        self.amplitudes = find_amplitudes(curve, tuple(problem.names))
        self.form = self.amplitudes.curve if self.amplitudes else curve
        self.linear = linear_names(self.form, problem.names)
        self.nonlinear = problem.other_than(self.linear)
        self.count = len(like.terms)

    def run(self) -> Array:
        """A few curves, each built independently of the others."""
        theta = np.tile(self.problem.base, (_BUILDS, 1))
        for term in range(self.count):
            theta, values = self._with_new_term(theta, term)
        failures = 0
        for _ in range(_FAILED_MOVES * self.count):
            moved, moved_values = self._with_new_term(self._with_last(theta, failures), self.count - 1)
            failures = 0 if (moved_values > values + _PROGRESS).any() else failures + 1
            theta = np.where((moved_values > values)[:, None], moved, theta)
            values = np.fmax(values, moved_values)
            if failures == _FAILED_MOVES:
                break
        return theta

    def _objective(self, switches: Array) -> VariableProjection:
        """The fit of the terms that are switched on. Each row of `switches` makes one data set."""
        rows = self.problem.rows
        columns = dict(rows.columns)
        for term, states in enumerate(switches.T):
            columns[_switch(term).name] = np.repeat(states[:, None], rows.size, axis=1)
        return replace(self.problem, rows=Rows(rows.size, columns, rows.weights)).projection(
            self.linear, self.amplitudes
        )

    def _with_first(self, count: int) -> VariableProjection:
        return self._objective((np.arange(self.count) < count)[None].astype(float))

    def _with_new_term(self, theta: Array, term: int) -> tuple[Array, Array]:
        """Each curve with this term where it adds most to the earlier ones, and the curves' values."""
        before, objective = self._with_first(term), self._with_first(term + 1)
        moving = objective.moving
        starts = []
        for point in theta:
            drawn = self._draws(point, term, before)[:, moving]
            values = np.nan_to_num(objective.value(drawn, first_dataset(len(drawn))), nan=-np.inf)
            best = distinct(values, _REFINED, apart=0.0)
            starts.append(drawn[np.resize(best, _REFINED) if len(best) else np.arange(_REFINED)])
        held = np.isin(moving, self.positions[term + 1 :])
        reached = trust_region_newton(
            objective, np.concatenate(starts), held=held, iterations=_ITERATIONS, tolerance=_TOLERANCE
        )
        best = reached.value.reshape(len(theta), _REFINED).argmax(axis=1) + _REFINED * np.arange(len(theta))
        return objective.complete(reached.theta[best]), reached.value[best]

    def _draws(self, point: Array, term: int, before: VariableProjection) -> Array:
        """Copies of a curve with a term drawn, guided by what the earlier ones leave. The first draws the rest too."""
        later = {name for names in self.like.names[term + 1 :] for name in names}
        own = self.like.names[term] if term else self.nonlinear
        names = [name for name in own if name in self.nonlinear and name not in later]
        residual = before.residual(before.complete(point[None, before.moving])[0])
        theta = np.tile(point, (_DRAWN, 1))
        form = substitute([self.form], {_switch(other): constant(other <= term) for other in range(self.count)})[0]
        hints = Hints(residual - np.median(residual), residual, self.problem.ranges)
        self.problem.sampler(theta, names, self.linear, hints).match_curve(form)
        # A term that is switched off must still be finite.
        theta[:, self.positions[term + 1 :]] = theta[:, None, self.positions[term]]
        return theta

    def _with_last(self, theta: Array, rank: int) -> Array:
        """Each curve with its least useful term last; or, by `rank`, its second or third least useful."""
        without_each = self._objective(1 - np.eye(self.count))
        reordered = theta.copy()
        for point in reordered:
            values = without_each.value(np.tile(point[without_each.moving], (self.count, 1)), np.arange(self.count))
            pair = [np.argsort(-values)[rank], -1]
            point[self.positions[pair]] = point[self.positions[pair[::-1]]]
        return reordered
