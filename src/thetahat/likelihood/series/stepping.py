"""Running series forward one row at a time, with each new response fed into the lags and the recursions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.engine.graph import COLUMN, ZERO, Expr, column, column_names, substitute, unknowns
from thetahat.engine.implicit import compute, dependents, undone
from thetahat.engine.interpreter import on_rows
from thetahat.engine.kinks import KINKS
from thetahat.engine.ops import maximum, where
from thetahat.engine.program import program
from thetahat.engine.rows import NO_ROWS, Rows, datasets_of
from thetahat.engine.scan import bodies_of, inputs_of, needed_by, new_state, opened, scan
from thetahat.engine.sweep import Recursion
from thetahat.errors import FitError
from thetahat.families.traits import Event
from thetahat.families.vector import Evaluate
from thetahat.language.factor import Factor, expressions_of
from thetahat.language.new_rows import covariates
from thetahat.language.series import POSITION, SEEN, SERIES, LaggedColumn, SeriesOrder, any_so_far, positions_in
from thetahat.language.steps import described_column
from thetahat.likelihood.simulation import ancestral_order
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.chunks import chunks

#: From a factor, the means to evaluate its arguments, and the places in `Stepper.tail` of one row of each series: the
#: values of the parts of its left side, each of shape (paths, those rows).
Choose = Callable[[Factor, Evaluate, Index], Sequence[Array]]
_VALUE, _CHOSEN, _RESTARTS = column("#value"), column("#chosen"), column("#restarts")
_UNIFORM = "#uniform"
#: Steps in Python take all the series at once. Compiling pays for series this long, unless there are this many.
_LONG, _MOST_SERIES = 300, 20


def opened_factors(factors: Sequence[Factor]) -> tuple[list[Factor], list[Recursion]]:
    """The factors with a leaf in place of each scan, and the recursions of those leaves."""
    exprs = list(dict.fromkeys([*expressions_of(factors), *covariates(factors)]))
    roots, recursions, _ = opened(exprs)
    plain = dict(zip(exprs, roots, strict=True))
    return [factor.map(plain.__getitem__) for factor in factors], recursions


def solved(part: Expr, lagged: Sequence[str]) -> tuple[str, Expr] | None:
    """The column that a left side such as log(y) or y - lag(y) describes, and its value given that of the left side."""
    if part.op is COLUMN:
        return part.name, _VALUE
    if (name := described_column(part, lagged)) is None:
        return None
    leaf = column(name)
    innermost, value = undone(part, _VALUE, dependents([part], [leaf]).__contains__)
    return (leaf.name, value) if innermost is leaf else None


def with_stand_ins(observations: Sequence[Factor], series: SeriesOrder, rows: Rows) -> tuple[tuple[Factor, ...], Rows]:
    """With a column of its own for each left side that cannot be solved for its column, such as y > 0, and its lags."""
    lags = [lagged for lagged in map(LaggedColumn.named, rows.columns) if lagged.steps]
    sources = [lagged.source for lagged in lags]
    parts = [part for factor in observations if factor.by_row for part in factor.drawn_parts]
    unsolved = [part for part in dict.fromkeys(parts) if part.by_row and solved(part, sources) is None]
    stand_ins: dict[Expr, Expr] = {}
    for number, part in enumerate(unsolved):
        for steps in {0, *(lagged.steps for lagged in lags)}:
            if set(column_names([earlier := series.shifted(part, steps)])) <= rows.columns.keys():
                stand_ins[earlier] = column(LaggedColumn(f"#drawn{number}", steps).name)
    if not stand_ins:
        return tuple(observations), rows
    rewritten = tuple(factor.map(lambda expr: substitute([expr], stand_ins)[0]) for factor in observations)
    still_read = {LaggedColumn.named(name).source for name in column_names(expressions_of(rewritten))}
    if stale := still_read & {described_column(part, sources) for part in unsolved}:
        raise FitError(
            f"This model cannot be simulated or forecast. It describes a function of {min(stale)} that does not settle "
            "that column, and yet reads the column elsewhere. Lag the left side as it is written."
        )
    added = {leaf.name: on_rows(expr, rows) for expr, leaf in stand_ins.items()}
    return rewritten, Rows(rows.size, {**rows.columns, **added}, rows.weights)


class Stepper:
    """Gives new responses to the `chosen` rows. The other rows keep theirs, and feed the later ones as they are."""

    def __init__(self, observations: Sequence[Factor], series: SeriesOrder, rows: Rows, chosen: Mask) -> None:
        self._rows, self._starts = rows, series.starts
        by_row = [factor for factor in observations if factor.by_row]
        factors, self._recursions = opened_factors(by_row)
        #: Each factor, with leaves for its states -> its position among the observations.
        self.which = {factor: observations.index(given) for factor, given in zip(factors, by_row, strict=True)}
        self.factors = ancestral_order(factors)
        self._roots = [*expressions_of(factors), *covariates(factors), *bodies_of(self._recursions)]
        self._names = [name for name in column_names(self._roots) if name in rows.columns]
        lags = [lagged for lagged in map(LaggedColumn.named, rows.columns) if lagged.steps]
        self._targets = {factor: self._targets_of(factor, [lagged.source for lagged in lags]) for factor in factors}
        responses = [name for targets in self._targets.values() for name, _ in targets]

        numbers = np.atleast_2d(rows.columns[SERIES])[0]
        #: The rows from the first chosen one of each series on.
        self.tail = np.flatnonzero(any_so_far(chosen, numbers))
        self._chosen = chosen[self.tail]
        self._rank = positions_in(numbers[self.tail])
        self._sources = {lagged: self._earlier(lagged.steps) for lagged in lags if lagged.source in responses}
        self._changing = list(dict.fromkeys([*responses, *(lagged.name for lagged in self._sources)]))

    @staticmethod
    def _targets_of(factor: Factor, lagged: Sequence[str]) -> list[tuple[str, Expr]]:
        targets = [solved(part, lagged) for part in factor.drawn_parts]
        if None in targets:
            raise FitError(f"The left side of {factor.label} has a part that is no column, so it cannot be simulated.")
        return [target for target in targets if target]

    def _earlier(self, steps: int) -> Index:
        """For each row of the tail: the place in it of the row that many steps earlier, or -1."""
        numbers, position = (np.atleast_2d(self._rows.columns[name])[0, self.tail] for name in (SERIES, POSITION))
        keys = numbers * (position.max(initial=0) + steps + 1) + position
        places = np.searchsorted(keys, keys - steps)
        return np.where(keys[places] == keys - steps, places, -1)

    def is_smooth(self, exprs: Sequence[Expr]) -> bool:
        """Whether no step, kink or switch lies between the new responses and these expressions of a factor."""
        roots = [*exprs, *bodies_of(needed_by(exprs, self._recursions))]
        random = dependents(roots, {*map(column, self._changing), *(each.state for each in self._recursions)})
        return not any(
            node.args[0] in random if node.op is where else node.op in KINKS or not node.op.partials
            for node in random
            if node.args
        )

    @cached_property
    def _steps(self) -> list[Index]:
        """The places in the tail of each series' first row, of each one's second, and so on."""
        return np.split(np.argsort(self._rank, kind="stable"), np.cumsum(np.bincount(self._rank))[:-1])

    def _first_states(self, theta: Array, layout: Mapping[str, int], dataset_index: Index) -> Array:
        """The states on the first row of each series' tail: shape (states, problems, series)."""
        firsts = self.tail[self._rank == 0]
        problems = np.column_stack([theta, dataset_index])
        _, distinct, places = np.unique(problems, axis=0, return_index=True, return_inverse=True)
        theta, dataset_index = theta[distinct], dataset_index[distinct]
        found = np.empty((len(self._recursions), len(theta), len(firsts)))
        if self._recursions:
            rows, exprs = self._rows, list(scan(self._recursions, self._starts).values())
            if not np.atleast_2d(rows.columns[POSITION])[0, firsts].any():  # no earlier row needs to be run
                exprs = [each.first for each in self._recursions]
                rows, firsts = rows.take(firsts), np.arange(len(firsts))
            for some in chunks(len(theta), rows.size * len(exprs)):
                found[:, some] = program(exprs, layout).values(theta[some], rows, dataset_index[some])[..., firsts]
        return found[:, places.ravel()]

    @np.errstate(all="ignore")
    def run(
        self, theta: Array, layout: Mapping[str, int], paths: int, choose: Choose, dataset_index: Index | None = None
    ) -> dict[str, Array]:
        """The columns that change, on the tail: shape (paths, rows). `theta` has one row, or one for each path."""
        dataset_index = datasets_of(theta, dataset_index)
        columns = {}  # with a row for each row of the tail, so that one step's values lie together
        for name in {*self._names, *self._changing}:
            values = self._rows.columns.get(name, np.full(self._rows.size, np.nan))[..., self.tail]
            columns[name] = (values[dataset_index] if values.ndim == 2 else values[None]).T
        columns |= {name: np.array(np.broadcast_to(columns[name], (len(self.tail), paths))) for name in self._changing}
        if SEEN in columns:
            columns[SEEN] = np.maximum(columns[SEEN], self._chosen[:, None])

        leaves = [each.state for each in self._recursions]
        constant = [part for part in inputs_of(self._roots, leaves) if not part.by_row]
        constant += [leaf for leaf in unknowns(self._roots) if not leaf.by_row]
        fixed = dict(zip(constant, program(constant, layout).values(theta, NO_ROWS), strict=True))
        indexed = [leaf for leaf in unknowns(self._roots) if leaf.by_row]
        first_states = self._first_states(theta, layout, dataset_index)
        states = np.array(np.broadcast_to(first_states, (len(leaves), paths, first_states.shape[2])))
        nexts = [each.next for each in self._recursions]
        series = np.cumsum(self._rank == 0) - 1

        def known_at(at: Index) -> dict[Expr, Any]:
            given: dict[Expr, Any] = fixed | {column(name): values[at].T for name, values in columns.items()}
            given |= zip(leaves, states[:, :, series[at]], strict=True)
            return given | _parameters(indexed, given, theta, layout)

        for at in self._steps:
            for lagged, earlier in self._sources.items():
                has_one = at[earlier[at] >= 0]
                columns[lagged.name][has_one] = columns[lagged.source][earlier[has_one]]
            drawn = at[self._chosen[at]]
            for factor in self.factors if len(drawn) else ():
                given = known_at(drawn)
                parts = choose(factor, _evaluator(given, (paths, len(drawn))), drawn)
                for (name, value), part in zip(self._targets[factor], parts, strict=True):
                    columns[name][drawn] = (part if value is _VALUE else compute([value], given | {_VALUE: part})[0]).T
            for state, value in zip(states, compute(nexts, known_at(at)) if nexts else (), strict=True):
                state[:, series[at]] = value
        return {name: columns[name].T for name in self._changing}

    @cached_property
    def as_one_recursion(self) -> tuple[list[Expr], dict[str, Array]] | None:
        """The changing columns as graphs of uniform numbers, one column for each factor, and the further data of those.

        Each response is then its quantile function of a uniform number, and a long series is drawn in one compiled
        pass. None if the series are short or begin in the middle, or if some quantile takes a search.
        """
        places, rows = np.arange(len(self.tail)), self._rows
        is_long = len(self._steps) >= max(_LONG, len(self.tail) / _MOST_SERIES)
        has_no_holes = all(((at < 0) | (at == places - lagged.steps)).all() for lagged, at in self._sources.items())
        starts_anew = not self._recursions or len(self.tail) == rows.size
        if not (is_long and has_no_holes and starts_anew) or any(lagged.steps > _LONG for lagged in self._sources):
            return None
        if not all(each.is_exact and each.distribution.event is Event.NUMBER for each in self.factors):
            return None
        data = {_CHOSEN.name: self._chosen.astype(float), _RESTARTS.name: (self._rank == 0).astype(float)}
        chains: dict[str, list[Expr]] = {lagged.source: [] for lagged in self._sources}
        new = {column(SEEN): maximum(column(SEEN), _CHOSEN)}
        for lagged, at in self._sources.items():
            chain = chains[lagged.source]
            chain += [new_state() for _ in range(lagged.steps - len(chain))]
            data[f"#has {lagged.name}"] = (at >= 0).astype(float)
            new[column(lagged.name)] = where(
                column(f"#has {lagged.name}"), chain[lagged.steps - 1], column(lagged.name)
            )
        drawn = []
        for number, factor in enumerate(self.factors):
            drawn += substitute([factor.distribution.quantile(column(f"{_UNIFORM}{number}"))], new)
            ((name, value),) = self._targets[factor]
            new[column(name)] = where(_CHOSEN, substitute([value], new | {_VALUE: drawn[-1]})[0], column(name))
        recursions = [replace(each, next=substitute([each.next], new)[0]) for each in self._recursions]
        for source, chain in chains.items():
            recursions += map(Recursion, chain, [ZERO] * len(chain), [new[column(source)], *chain])
        roots = [*drawn, *(new[column(name)] for name in self._changing)]
        of_states = dependents([*roots, *bodies_of(recursions)], {each.state for each in recursions})
        if any(node.op.costly for node in of_states):
            return None
        return substitute(roots, scan(recursions, _RESTARTS)), data

    def draw_at_once(
        self, theta: Array, layout: Mapping[str, int], rng: np.random.Generator, dataset_index: Index
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """By `as_one_recursion`: what `run` gives with random responses, and by label the values of the left sides."""
        assert self.as_one_recursion is not None
        roots, data = self.as_one_recursion
        shape = len(theta), len(self.tail)
        given: dict[Expr, Any] = {column(name): values for name, values in data.items()}
        given |= {column(f"{_UNIFORM}{number}"): rng.random(shape) for number in range(len(self.factors))}
        for name in set(column_names(roots)) & self._rows.columns.keys():
            values = self._rows.columns[name][..., self.tail]
            given[column(name)] = values[dataset_index] if values.ndim == 2 else values
        given |= _parameters(unknowns(roots), given, theta, layout)
        found = [np.broadcast_to(values, shape) for values in compute(roots, given)]
        drawn = {each.label: np.where(self._chosen, x, np.nan) for each, x in zip(self.factors, found, strict=False)}
        return dict(zip(self._changing, found[len(self.factors) :], strict=True)), drawn


def _parameters(
    leaves: Sequence[Expr], columns: Mapping[Expr, Any], theta: Array, layout: Mapping[str, int]
) -> dict[Expr, Array]:
    """Each leaf's value for each row of `theta`; and for an indexed one, on each row of the columns."""
    found = {}
    for leaf in leaves:
        levels = np.nan_to_num(compute(leaf.args, columns)[0]).astype(np.intp) if leaf.args else 0
        found[leaf] = theta[np.arange(len(theta))[:, None], layout[leaf.name] + levels]
    return found


def _evaluator(given: Mapping[Expr, Any], shape: tuple[int, int]) -> Evaluate:
    return lambda expr: np.broadcast_to(compute([expr], given)[0], shape)
