"""The passes along the rows that a hidden chain's likelihood and its derivatives need, whatever its families are.

With a the predicted chances, l the states' log densities and c = Σ a·exp(l), the forward pass gives the ratios
r = exp(l)/c and the filtered chances f = a·r. The backward pass gives b, for which f·b are the smoothed chances
(Rabiner 1989). The third pass carries the derivative of a along one coordinate (Lystig and Hughes 2002).
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, lru_cache

from thetahat.engine.graph import ZERO, Expr, column, parameter
from thetahat.engine.ops import exp, log, minimum
from thetahat.engine.sweep import Recursion, Sweep
from thetahat.families.state_mixture import scaled_terms

#: 1 on a series' first row, and on its last; and by how much a row's weight exceeds that of the next in its series.
STARTS, ENDS, WEIGHT_DROP = column("@starts"), column("@ends"), column("@weight drop")
#: A state that has no chance may be far likelier than those that have. Its ratio is capped, and so stays finite.
_MOST_RATIO = 1e100


def _columns(role: str, count: int) -> list[Expr]:
    return [column(f"@{role} {k}") for k in range(count)]


def _numbers(role: str, count: int) -> list[Expr]:
    return [parameter(f"@{role} {k}") for k in range(count)]


class ChainPasses:
    """For a chain whose possible `moves` are these pairs of states. Each pass lists its inputs in a fixed order."""

    def __init__(self, moves: tuple[tuple[int, int], ...]) -> None:
        self.moves = moves
        self.size = size = 1 + max(max(move) for move in moves)
        self._chances = _numbers("chance", len(moves))
        self._ratios, self._filtered = _columns("ratio", size), _columns("filtered", size)
        #: b at a row, which is Rabiner's β; and r·b at the next.
        self._betas, self._later = _columns("beta", size), _columns("later", size)
        self._tangents: dict[tuple[int, ...], Sweep] = {}

    def _arriving(self, flows: Iterable[Expr]) -> list[Expr]:
        """For each state, the sum of what the moves into it carry."""
        totals = [ZERO] * self.size
        for (_, to), flow in zip(self.moves, flows, strict=True):
            totals[to] += flow
        return totals

    def _forward(self, derivatives: bool) -> Sweep:
        predicted, logs, first = _columns("a", self.size), _columns("log", self.size), _numbers("first", self.size)
        scaled = scaled_terms(predicted, logs)
        inverse = 1 / scaled.total
        filtered = [term * inverse for term in scaled.terms]
        following = self._arriving(filtered[i] * p for (i, _), p in zip(self.moves, self._chances, strict=True))
        stored = [scaled.shift + log(scaled.total)]
        if derivatives:
            stored += [*filtered, *(minimum(exp(each - scaled.shift) * inverse, _MOST_RATIO) for each in logs)]
        recursions = list(map(Recursion, predicted, first, following))
        return Sweep(recursions, STARTS, [*self._chances, *first], [STARTS, *logs], stored)

    @cached_property
    def values(self) -> Sweep:
        """(chances of the moves, first a; STARTS, l) -> log c."""
        return self._forward(derivatives=False)

    @cached_property
    def forward(self) -> Sweep:
        """The same inputs -> log c, f, r."""
        return self._forward(derivatives=True)

    @cached_property
    def backward(self) -> Sweep:
        """(chances; STARTS, ENDS, WEIGHT_DROP, f, r) -> b, the next row's r·b; the slopes by the chances and first a.

        A weighted sum of the log c is a combination of the log-likelihoods up to each row at which the weight drops.
        """
        betas = [WEIGHT_DROP] * self.size
        for (i, j), chance in zip(self.moves, self._chances, strict=True):
            betas[i] += chance * self._later[j]
        adjoints = [ratio * beta for ratio, beta in zip(self._ratios, betas, strict=True)]
        recursions = [Recursion(later, ZERO, adjoint) for later, adjoint in zip(self._later, adjoints, strict=True)]
        summed = [*(self._filtered[i] * self._later[j] for i, j in self.moves), *(STARTS * each for each in adjoints)]
        streams = [STARTS, ENDS, WEIGHT_DROP, *self._filtered, *self._ratios]
        return Sweep(recursions, ENDS, self._chances, streams, [*betas, *self._later], summed, backward=True)

    def tangent(self, owners: tuple[int, ...]) -> Sweep:
        """For slopes g of the log densities of the states `owners`, and a direction that selects some of them:

        (chances, their slopes, the slopes of the first a, the selection; STARTS, f, r, b, next r·b, g) -> the row's
        score and Σ q; the sums of q·g, and those of each move's slope of f times the next r·b. With the slopes taken
        less the row's score, q is b times the mean of the slopes of f and of a·r at a fixed r.
        """
        if owners not in self._tangents:
            self._tangents[owners] = self._tangent(owners)
        return self._tangents[owners]

    def _tangent(self, owners: tuple[int, ...]) -> Sweep:
        predicted, first = _columns("a slope", self.size), _numbers("first slope", self.size)
        slopes, selection = _columns("log slope", len(owners)), _numbers("selected", len(owners))
        chance_slopes = _numbers("chance slope", len(self.moves))
        inherited = [ratio * slope for ratio, slope in zip(self._ratios, predicted, strict=True)]
        own = [ZERO] * self.size
        for state, selected, slope in zip(owners, selection, slopes, strict=True):
            own[state] += selected * slope
        raw = [inherited[k] + self._filtered[k] * own[k] for k in range(self.size)]
        score = sum(raw, ZERO)
        filtered = [raw[k] - self._filtered[k] * score for k in range(self.size)]
        moves = zip(self.moves, self._chances, chance_slopes, strict=True)
        following = self._arriving(filtered[i] * p + self._filtered[i] * slope for (i, _), p, slope in moves)
        halves = [0.5 * self._betas[k] * (inherited[k] + filtered[k]) for k in range(self.size)]
        summed = [halves[state] * slope for state, slope in zip(owners, slopes, strict=True)]
        summed += [filtered[i] * self._later[j] for i, j in self.moves]
        return Sweep(
            list(map(Recursion, predicted, first, following)),
            STARTS,
            [*self._chances, *chance_slopes, *first, *selection],
            [STARTS, *self._filtered, *self._ratios, *self._betas, *self._later, *slopes],
            [score, sum(halves, ZERO)],
            summed,
        )


#: Models of the same chain share their compiled passes.
chain_passes = lru_cache(maxsize=32)(ChainPasses)
