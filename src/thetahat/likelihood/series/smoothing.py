"""The chances of a hidden chain's states given a whole series: a backward pass over the filtered ones (Kim 1994)."""

from __future__ import annotations

from functools import lru_cache
from itertools import product

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr, column, parameter
from thetahat.engine.ops import where
from thetahat.engine.rows import Rows
from thetahat.engine.sweep import Recursion, Sweep
from thetahat.language.chains import HiddenChain
from thetahat.language.forward_filter import updated_chances
from thetahat.language.series import POSITION
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

_ENDS = column("@ends")


def smoothed_states(likelihood: LogLikelihood, chain: HiddenChain, theta: Array, rows: Rows) -> Array:
    """Shape (states, rows), at one point. The rows are whole series with their responses, and may have gaps."""
    series = likelihood.model.series
    assert series is not None
    lines = [
        (factor, chances)
        for factor in likelihood.observations
        if (chances := factor.distribution.state_chances()) and chances.chain == chain.name
    ]
    if not lines or not rows.size:  # a chain of one state needs no filter
        return np.ones((chain.size, rows.size))
    last, chances = lines[-1]
    by_row = likelihood.evaluate([*chances.predicted, *updated_chances(last, series.seen)], theta[None], rows)
    moves = [likelihood.transform.rewrite(move) for row in chain.transitions for move in row]
    sweep = _backward_pass(chain.size, len(chances.predicted))
    given = dict(zip(sweep.scalars, likelihood.evaluate(moves, theta[None]), strict=True))
    ends = np.roll(rows.columns[POSITION] == 0, -1)[None].astype(float)
    given |= zip(sweep.streams, [*by_row, ends], strict=True)
    of_paths = sweep(given, 1, rows.size)[0][:, 0]
    of_states = of_paths.reshape(chain.size, -1, rows.size).sum(axis=1)
    return np.asarray(of_states / of_states.sum(axis=0))


@lru_cache(maxsize=16)
def _backward_pass(n_states: int, n_paths: int) -> Sweep:
    """Its states are the smoothed chances over the filtered ones. The paths are in the order of `HiddenChain.paths`."""
    moves = {pair: parameter(f"@move {pair}") for pair in product(range(n_states), repeat=2)}
    predicted, filtered, lifts = ([column(f"@{role} {k}") for k in range(n_paths)] for role in ("a", "f", "lift"))
    smoothed = [chance * lift for chance, lift in zip(filtered, lifts, strict=True)]
    ratios = [where(before > 0, after / before, 0) for before, after in zip(predicted, smoothed, strict=True)]
    each = n_paths // n_states

    def one_step_back(path: int) -> Expr:
        """A path leads to those that have a new latest state, and lack its oldest."""
        return sum((moves[path // each, to] * ratios[to * each + path // n_states] for to in range(n_states)), ZERO)

    recursions = [Recursion(lift, ONE, one_step_back(path)) for path, lift in enumerate(lifts)]
    return Sweep(recursions, _ENDS, list(moves.values()), [*predicted, *filtered, _ENDS], smoothed, backward=True)
