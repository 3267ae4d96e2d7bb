"""Events whose number is itself random: a Poisson process, as in extended maximum likelihood (Barlow 1990)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.ops import exp, times
from thetahat.errors import ModelError
from thetahat.families.base import NON_NEGATIVE, Argument, Domain, EventBin, Sample
from thetahat.families.combinators.call import LIMIT, Call, Combinator, Named, Positional
from thetahat.families.combinators.mixture import Mixture
from thetahat.families.derived import Derived
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.numerics.arrays import Array
from thetahat.numerics.random_draws import log_uniform

#: The share of the random starts that look for narrow lines. The others split the events, as for any mixture.
_LINE_GUESSES = 0.7
#: The windows among which a line takes the most crowded: few, so that starts cover every place, or many.
_WINDOWS = (1, 1, 20, 400)
#: A window's half width, as a share of the range of the values.
_REACHES = (0.003, 0.15)


class Extended(Mixture):
    """One event follows the mixture whose weights are the shares of the yields. Their sum is `expected_events`."""

    name = "extended"

    def __init__(self, yields: Sequence[Expr], components: Sequence[Derived]) -> None:
        self.yields = tuple(yields)
        shares = [each / self.expected_events() for each in yields]
        super().__init__(shares[:-1], components)
        if len(shares) > 1:
            self.weights = tuple(shares)  # 1 minus the others would not be exactly 0 at a yield of 0

    def expected_events(self) -> Expr:
        return sum(self.yields, ZERO)

    def arguments(self) -> list[Argument]:
        yields = [Argument(each, NON_NEGATIVE, f"extended's yield {i + 1}") for i, each in enumerate(self.yields)]
        return yields + [argument for component in self.components for argument in component.arguments()]

    def map(self, change: Callable[[Expr], Expr]) -> Extended:
        return Extended([change(each) for each in self.yields], [part.map(change) for part in self.components])

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """As for the mixture, with each share of the events as a yield."""
        has_range = len(sample.values) > 1 and np.isfinite(sample.values).all() and sample.weights.any()
        is_line = rng is not None and has_range and len(self.components) > 1 and rng.random() < _LINE_GUESSES
        found = self._guess_line(sample, rng) if rng and is_line else super().guess(sample, rng)
        shares = {expr: value for expr, value in found if expr in self.weights}
        rest = max(1 - sum(shares.values()), 0.01) / max(len(self.yields) - len(shares), 1)
        size = sample.size or float(sample.weights.sum())
        yields = [(each, size * shares.get(share, rest)) for each, share in zip(self.yields, self.weights, strict=True)]
        return [pair for pair in yields if sample.known(pair[0]) is None] + [x for x in found if x[0] not in shares]

    def _guess_line(self, sample: Sample, rng: np.random.Generator) -> list[tuple[Expr, float]]:
        """All the components but one are narrow lines, and that one is a background under all the events."""
        order = np.argsort(sample.values)
        values, weights = sample.values[order], sample.weights[order]
        last = len(self.components) - 1
        background = last if rng.random() < 0.7 else rng.integers(last)
        found = []
        left = 1.0
        for i, component in enumerate(self.components):
            if i != background:
                centre, reach = _crowded_window(values, weights, rng)
                distances = np.abs(sample.values - centre)
                inside = np.where(distances <= max(reach, np.sort(distances)[:3].max()), sample.weights, 0)
                share = max(inside.sum() / weights.sum(), 1e-3) / (2 * last)
                found += [(self.weights[i], share), *component.guess(replace(sample, weights=inside), rng)]
                left -= share
        return [*found, (self.weights[background], left), *self.components[background].guess(sample, rng)]


def _crowded_window(values: Array, weights: Array, rng: np.random.Generator) -> tuple[float, float]:
    """The centre and half width of a random window on sorted values: the best of some, by its excess over its sides."""
    count = rng.choice(_WINDOWS)
    low, high = values[0], values[-1]
    totals = np.append(0, np.cumsum(weights))
    centres = np.where(rng.random(count) < 0.5, rng.uniform(low, high, count), rng.choice(values, count))
    reaches = (high - low) * log_uniform(rng, *_REACHES, count)
    inner, outer = (
        totals[np.searchsorted(values, centres + k * reaches, "right")]
        - totals[np.searchsorted(values, centres - k * reaches)]
        for k in (1, 3)
    )
    best = np.argmax((inner - outer / 3) / np.sqrt(outer + 1))
    return float(centres[best]), float(reaches[best])


class BinCount(Member):
    """The Poisson number of a process's events with low < y <= high."""

    def __init__(self, process: Extended, low: Expr, high: Expr) -> None:
        self.process, self.low, self.high = process, low, high
        parts = zip(process.yields, process.components, strict=True)
        mean = sum((times(each, exp(part.log_between(low, high))) for each, part in parts), ZERO)
        super().__init__(FAMILIES["poisson"], [mean])
        self.name = process.name
        self.reliable = False
        self.cost = 5.0 * len(process.components)

    def __reduce__(self) -> tuple[Callable[..., Member], tuple[object, ...]]:
        return BinCount, (self.process, self.low, self.high)

    def arguments(self) -> list[Argument]:
        ends = [Argument(self.low, LIMIT, "a bin's lower end"), Argument(self.high, LIMIT, "a bin's upper end")]
        width = Argument(self.high - self.low, Domain(0, closed_high=True), "a bin's width")
        return [*self.process.arguments(), *ends, width]

    def map(self, change: Callable[[Expr], Expr]) -> BinCount:
        return BinCount(self.process.map(change), change(self.low), change(self.high))

    def event_bin(self) -> EventBin:
        return EventBin(self.process, self.low, self.high)

    def linked_argument(self, sample: Sample) -> None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """From the events, each at the middle of its bin."""
        low, high = sample.known(self.low), sample.known(self.high)
        assert low is not None
        assert high is not None
        low, high = np.where(np.isfinite(low), low, high), np.where(np.isfinite(high), high, low)
        events = sample.values * sample.weights
        events = events if events.any() else sample.weights
        size = events.sum() * (sample.size or sample.weights.sum()) / sample.weights.sum()
        return self.process.guess(replace(sample, values=(low + high) / 2, weights=events, size=float(size)), rng)


def _build(args: Positional, named: Named, response: Expr) -> Extended:
    if named or not args or len(args) % 2:
        raise ModelError(
            "extended takes an expected number of events before each distribution, the last too, and no names. "
            "Write extended(n, f), or extended(n1, f1, n2, f2)."
        )
    numbers = range(1, len(args) // 2 + 1)
    call = Call(EXTENDED.signature, args, {}, [f"{letter}{i}" for i in numbers for letter in "nf"])
    components = [call.distribution(f"f{i}") for i in numbers]
    if len({component.discrete for component in components}) > 1:
        raise ModelError("extended cannot join a family of counts with one that has a density.")
    return Extended([call.expression(f"n{i}") for i in numbers], components)


EXTENDED = Combinator(
    "extended", "extended(n1, f1, n2, f2, ...)", "a Poisson number of events, n1 expected from f1, and so on", _build
)
