"""The sum over the rows of a model with one hidden chain, with its score and information.

Any recursion can be differentiated as a graph, but a forward filter's graph grows with the fifth power of its states.
Here the Hessian is Louis's (1982): the mean of the Hessian with known states, which is an ordinary sum over rows with
the smoothed chances as weights, plus the variance of the score, for which one small pass runs along each coordinate.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.engine.assembly import HessianAssembler, assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, column_names, unknowns
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.ops import equal, times, where
from thetahat.engine.program import Program, program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.engine.scan import has_scans
from thetahat.engine.sweep import Sweep
from thetahat.language.chains import HiddenChain
from thetahat.language.factor import Constraint, Factor
from thetahat.language.forward_filter import state_logliks
from thetahat.language.model import Model
from thetahat.language.series import POSITION
from thetahat.likelihood.chain_passes import chain_passes
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks

#: From this many problems × rows on, the densities are compiled. The passes have loaded LLVM anyway.
_WORTH_COMPILING = 8_000


class _Batch(NamedTuple):
    """Some problems, and what is known of them before any pass. The chances have the shape (..., problems, 1)."""

    theta: Array
    rows: Rows
    dataset_index: Index
    starts: Array
    chances: Array
    firsts: Array


class _Smoothed(NamedTuple):
    """What the first two passes give, in the terms of chain_passes.py. Arrays by row are (paths, problems, rows)."""

    value: Array
    filtered: Array
    ratios: Array
    betas: Array
    later: Array
    #: The slopes of the value by the chance of each move and by each first chance: (problems, ...).
    by_move: Array
    by_first: Array


class ChainSum:
    """The log-likelihood, given each path's log density by row, which is 0 at a gap. All are in the coordinates."""

    def __init__(self, chain: HiddenChain, logs: Sequence[Expr], transform: Transform) -> None:
        self._logs, self._transform = list(logs), transform
        memory = chain.memory_of(len(logs))
        moves = chain.moves(memory)
        self._passes = chain_passes(tuple(moves))
        self._chances = [transform.rewrite(chance) for chance in moves.values()]
        self._firsts = [transform.rewrite(chance) for chance in chain.stationary(memory)]
        self._origins, self._targets = np.array(list(moves)).T
        self._columns = column_names(logs)
        self._of_chain = program([*self._chances, *self._firsts], transform.layout)

    def __call__(
        self, theta: Array, layout: Mapping[str, int], rows: Rows, dataset_index: Index, size: int, order: int
    ) -> tuple[Array, ...]:
        """Up to this order: the sum, its gradient and minus its Hessian, by the first `size` columns of theta."""
        if not len(theta):
            return (np.empty(0), np.empty((0, size)), np.empty((0, size, size)))[: order + 1]
        each = rows.size * (len(self._logs) + (2 * size if order == 2 else 0))
        batches = (self._batch(theta[at, :size], rows, dataset_index[at]) for at in chunks(len(theta), each))
        with np.errstate(all="ignore"):
            parts = [self._sums(batch, order) for batch in batches]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def smoothed(self, theta: Array, rows: Rows) -> Array:
        """The chance of each path at each row, given the whole of its series: shape (paths, rows), at one point."""
        with np.errstate(all="ignore"):
            found = self._smooth(self._batch(theta[None], Rows(rows.size, rows.columns), np.zeros(1, dtype=np.intp)))
        return np.asarray(found.filtered[:, 0] * found.betas[:, 0])

    def _batch(self, theta: Array, rows: Rows, dataset_index: Index) -> _Batch:
        starts = (_of_datasets(rows.columns[POSITION], dataset_index) == 0).astype(float)
        starts[:, 0] = 1.0
        numbers = self._of_chain.values(theta, NO_ROWS)
        return _Batch(theta, rows, dataset_index, starts, numbers[: len(self._chances)], numbers[len(self._chances) :])

    def _by_row(self, exprs: Sequence[Expr], batch: _Batch) -> Array:
        is_large = len(batch.theta) * batch.rows.size >= _WORTH_COMPILING
        evaluator = program(exprs, self._transform.layout, "kernel" if is_large else "auto")
        return evaluator.values(batch.theta, batch.rows, batch.dataset_index)

    def _forward(self, sweep: Sweep, batch: _Batch) -> tuple[Array, Array]:
        """The value, and the rest of what the sweep stores."""
        rows = batch.rows
        inputs = [*batch.chances, *batch.firsts, batch.starts, *self._by_row(self._logs, batch)]
        stored = _run(sweep, inputs, len(batch.theta), rows.size)[0]
        terms = stored[0] if rows.weights is None else times.function(rows.counts(batch.dataset_index), stored[0])
        return terms.sum(axis=1), stored[1:]

    def _smooth(self, batch: _Batch) -> _Smoothed:
        value, stored = self._forward(self._passes.forward, batch)
        drops = ends = np.roll(batch.starts, -1, axis=1)
        if batch.rows.weights is not None:
            weights = _of_datasets(batch.rows.weights, batch.dataset_index)
            drops = weights - (1 - ends) * np.roll(weights, -1, axis=1)
        inputs = [*batch.chances, batch.starts, ends, drops, *stored]
        carried, sums = _run(self._passes.backward, inputs, len(batch.theta), batch.rows.size)
        paths, moves = len(self._logs), len(self._chances)
        by_row = stored[:paths], stored[paths:], carried[:paths], carried[paths:]
        return _Smoothed(value, *by_row, sums[:, :moves], sums[:, moves:])

    def _sums(self, batch: _Batch, order: int) -> tuple[Array, ...]:
        if order == 0:
            return self._forward(self._passes.values, batch)[:1]
        found, theta = self._smooth(batch), batch.theta
        # The first chances solve π = π·P, so that dπ = π·dP·Z: they count as one more move (Schweitzer 1968).
        leaving, fundamental = batch.firsts[self._origins, :, 0].T, self._fundamental_matrix(batch)
        through_firsts = (fundamental @ found.by_first[..., None])[:, self._targets, 0]
        by_move = found.by_move + leaving * through_firsts
        columns = {name: batch.rows.columns[name] for name in self._columns}
        rows = Rows(batch.rows.size, columns).for_problems(batch.dataset_index)
        of_rows = _weighted(self._over_logs, found.filtered * found.betas, theta, rows)
        of_moves = _weighted(self._over_chances, by_move.T[..., None], theta, NO_ROWS)
        score, information = map(np.add, of_rows, of_moves)
        if order == 1:
            return found.value, score

        move_slopes = self._chance_slopes.values(theta, NO_ROWS)[..., 0].T.reshape(len(theta), len(self._chances), -1)
        first_slopes = fundamental[:, self._targets].swapaxes(1, 2) @ (leaving[..., None] * move_slopes)
        half, along_moves = self._variance(found, batch, move_slopes, first_slopes)
        along_moves += (first_slopes[:, self._origins] * through_firsts[..., None]).swapaxes(1, 2)
        half += along_moves @ move_slopes
        information[:, self._moving[:, None], self._moving] -= half + half.swapaxes(1, 2)
        return found.value, score, information

    def _fundamental_matrix(self, batch: _Batch) -> Array:
        """Z = (I - P + 1·π)⁻¹. Where there is none, the chain has no one π, and so the value is NaN."""
        identity = np.eye(len(self._firsts))
        matrix = identity + batch.firsts.transpose(1, 2, 0)
        matrix[:, self._origins, self._targets] -= batch.chances[..., 0].T
        matrix[~(np.abs(np.linalg.det(matrix)) > 0)] = identity
        return np.asarray(np.linalg.inv(matrix))

    def _variance(
        self, found: _Smoothed, batch: _Batch, move_slopes: Array, first_slopes: Array
    ) -> tuple[Array, Array]:
        """M + Mᵀ is the variance of the score. Gives the densities' part of M, and what multiplies `move_slopes`."""
        count, directions, size = len(batch.theta), len(self._moving), batch.rows.size
        owners, places, slopes = self._log_slopes
        selection = (places[:, None] == self._moving).astype(float)
        scalars = [
            *np.repeat(batch.chances, directions, axis=1),
            *move_slopes.swapaxes(0, 1).reshape(-1, count * directions, 1),
            *first_slopes.swapaxes(0, 1).reshape(-1, count * directions, 1),
            *np.tile(selection, count)[..., None],
        ]
        streams = [batch.starts, *found.filtered, *found.ratios, *found.betas, *found.later]
        streams += list(self._by_row(slopes, batch)) if slopes else []
        stored, sums = _run(self._passes.tangent(owners), [*scalars, *streams], count * directions, size)
        scores, halves = stored.reshape(2, count, directions, size)
        by_slope, by_move = np.split(sums.reshape(count, directions, -1), [len(owners)], axis=2)
        return by_slope @ selection - halves @ scores.swapaxes(1, 2), by_move

    @cached_property
    def _over_logs(self) -> HessianAssembler:
        return assembler(with_weights(self._logs), self._transform.layout)

    @cached_property
    def _over_chances(self) -> HessianAssembler:
        return assembler(with_weights(self._chances), self._transform.layout)

    @cached_property
    def _moving(self) -> Index:
        """The coordinates that the chances or the densities hold."""
        of_moves = [self._place(leaf) for leaf in unknowns(self._chances)]
        return np.union1d(of_moves, self._log_slopes[1]).astype(np.intp)

    def _place(self, leaf: Expr) -> int:
        return self._transform.layout[leaf.name] + (int(leaf.args[0].number) if leaf.args else 0)

    @cached_property
    def _chance_slopes(self) -> Program:
        leaves = [self._transform.leaf(at) for at in self._moving.tolist()]
        slopes = [slope for chance in self._chances for slope in gradient(chance, leaves)]
        return program(slopes, self._transform.layout)

    @cached_property
    def _log_slopes(self) -> tuple[tuple[int, ...], Index, list[Expr]]:
        """Each slope of a path's log density that is not 0: the path, the coordinate, and its graph."""
        found: dict[tuple[int, int], Expr] = {}
        for path, log in enumerate(self._logs):
            leaves = unknowns([log])
            for leaf, slope in zip(leaves, gradient(log, leaves), strict=True):
                for place, share in self._levels(leaf):
                    found[path, place] = found.get((path, place), ZERO) + times(share, slope)
        places = np.array([place for _, place in found], dtype=np.intp)
        return tuple(path for path, _ in found), places, list(found.values())

    def _levels(self, leaf: Expr) -> Iterable[tuple[int, Expr | float]]:
        """The coordinates for which a leaf stands, each with the indicator of the rows on which it does."""
        if not leaf.by_row:
            return [(self._place(leaf), 1.0)]
        places = self._transform.positions([leaf.name]).tolist()
        return [(place, equal(leaf.args[0], level)) for level, place in enumerate(places)]


def path_logs(
    factors: Sequence[Factor], chain: HiddenChain, seen: Expr, constraints: Sequence[Constraint] = ()
) -> list[Expr]:
    """The log density of a row's lines on each path of a chain. A line that does not read it counts alike on all."""
    by_line = [
        state_logliks(factor) if _reads(factor, chain) else [factor.loglik()] for factor in factors if factor.by_row
    ]
    logs = []
    for path in range(max(map(len, by_line))):
        total = sum((line[path % len(line)] for line in by_line), ZERO)
        for constraint in constraints:
            total = where(constraint.holds, total, -np.inf)
        logs.append(where(seen, total, 0))
    return logs


def chain_sum(
    model: Model, transform: Transform, factors: Sequence[Factor], constraints: Sequence[Constraint]
) -> ChainSum | None:
    """For a model's factors in the coordinates, if its only recursion is the filter of one chain."""
    if len(model.chains) != 1 or model.series is None or len(factors) != len(model.observations):
        return None
    (chain,) = model.chains.values()
    chances = [found for factor in factors if (found := factor.distribution.state_chances())]
    if not chances or not has_scans(chances[0].predicted) or model.latents:
        return None
    logs = path_logs(factors, chain, model.series.seen, constraints)
    return None if has_scans(logs) or needs_all_rows(logs) else ChainSum(chain, logs, transform)


def lines_of(chain: HiddenChain, factors: Iterable[Factor]) -> list[Factor]:
    """The factors that are mixtures over a chain's states."""
    return [factor for factor in factors if _reads(factor, chain)]


def _reads(factor: Factor, chain: HiddenChain) -> bool:
    chances = factor.distribution.state_chances()
    return chances is not None and chances.chain == chain.name


def _of_datasets(values: Array, dataset_index: Index) -> Array:
    """A column with one row of values, or one for each problem."""
    return values[dataset_index] if values.ndim == 2 else values[None]


def with_weights(exprs: Sequence[Expr]) -> Expr:
    """Σ weight·expression, with the weights in `weight_columns`."""
    return sum((times(column(f"@weight {k}"), expr) for k, expr in enumerate(exprs)), ZERO)


def weight_columns(weights: Array) -> dict[str, Array]:
    """For weights of shape (expressions, problems, rows)."""
    return {f"@weight {k}": np.ascontiguousarray(values) for k, values in enumerate(weights)}


def _weighted(assemble: HessianAssembler, weights: Array, theta: Array, rows: Rows) -> tuple[Array, Array]:
    """The gradient and minus the Hessian of a sum `with_weights`."""
    own = Rows(rows.size, {**rows.columns, **weight_columns(weights)})
    return assemble(theta, own, np.arange(len(theta)), theta.shape[1])[1:]


def _run(sweep: Sweep, inputs: Sequence[Array], problems: int, size: int) -> tuple[Array, Array]:
    return sweep(dict(zip([*sweep.scalars, *sweep.streams], inputs, strict=True)), problems, size)
