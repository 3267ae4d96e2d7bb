"""The places where a system's rates jump or bend.

Each comparison, floor or kink that depends on the time or the states is held at a value, its mode, so that a step sees
smooth rates. The solver stops where a mode ceases to hold, and goes on with the next.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, parameter, substitute, walk
from thetahat.engine.implicit import dependents

#: The time since the initial time, without its sign.
CLOCK = parameter("@clock")
_QUARTER_TURN = math.pi / 2


class Switch(NamedTuple):
    """One mode. Its expressions may hold the modes of earlier switches."""

    mode: Expr
    #: What the mode should be at a point.
    value: Expr
    #: None of these is negative while the mode holds.
    margins: tuple[Expr, ...]


class SwitchedRates:
    """Rates in CLOCK and the states, rewritten in the modes of their switches."""

    def __init__(self, rates: Sequence[Expr], states: Sequence[Expr]) -> None:
        self._states = states
        self._by_value: dict[Expr, Switch] = {}
        held: dict[Expr, Expr] = {}
        for node in dependents(rates, [CLOCK, *states]):
            if node.args:
                held[node] = self._held(node, [held.get(arg, arg) for arg in node.args])
        self.rates = [held.get(rate, rate) for rate in rates]
        #: Inner ones come first.
        self.switches = list(self._by_value.values())
        margins = [margin for switch in self.switches for margin in switch.margins]
        #: The margins whose zeros algebra does not find, and which the solver must watch.
        self.watched = [margin for margin in margins if self._zero_of(margin) is None]
        #: The times at which the solver stops. They may depend on the modes, and on CLOCK as the time of asking.
        self.stops = list(dict.fromkeys(self._zeros([*margins, *self._sums(margins)]) + self._wave_turns()))

    def _held(self, node: Expr, args: list[Expr]) -> Expr:
        """A node on these arguments, with a mode in place of any test."""
        a, b = args[0], args[-1]
        if not dependents(args, [CLOCK, *self._states]):
            return node.op(*args)
        if node.op is ops.floor:
            return self._mode(ops.floor(a), a)
        if node.op is ops.less:
            return self._is_less(a, b)
        if node.op is ops.less_equal:
            return 1 - self._is_less(b, a)
        if node.op is ops.sign:
            return self._is_less(ZERO, a) - self._is_less(a, ZERO)
        if node.op is ops.absolute:
            return ops.where(self._is_less(a, ZERO), -a, a)
        if node.op is ops.minimum:
            return ops.where(self._is_less(a, b), a, b)
        if node.op is ops.maximum:
            return ops.where(self._is_less(a, b), b, a)
        return node.op(*args)

    def _is_less(self, a: Expr, b: Expr) -> Expr:
        return self._mode(a < b, b - a)

    def _mode(self, value: Expr, gap: Expr) -> Expr:
        if value not in self._by_value:
            mode = parameter(f"@mode{len(self._by_value)}")
            margins = (gap - mode, mode + 1 - gap) if value.op is ops.floor else ((2 * mode - 1) * gap,)
            self._by_value[value] = Switch(mode, value, margins)
        return self._by_value[value].mode

    def _zero_of(self, expr: Expr) -> Expr | None:
        """The time at which an expression is 0, if it is a straight line in the time."""
        slope = gradient(expr, [CLOCK])[0]
        if slope is ZERO or dependents([expr], self._states) or dependents([slope], [CLOCK]):
            return None
        return -substitute([expr], {CLOCK: ZERO})[0] / slope

    def _zeros(self, exprs: Sequence[Expr]) -> list[Expr]:
        return [zero for zero in map(self._zero_of, exprs) if zero is not None]

    def _sums(self, margins: Sequence[Expr]) -> list[Expr]:
        """A smooth pulse, such as exp(-((t - 5)/0.01)^2), has its centre where a sum vanishes."""
        return [node for node in walk([*self.rates, *margins]) if node.op in (ops.add, ops.subtract)]

    def _wave_turns(self) -> list[Expr]:
        """The nearest quarter turns of each wave in a watched margin, which could else dip and recover in one step."""
        turns = []
        for node in walk(self.watched):
            if node.op in (ops.sin, ops.cos) and (zero := self._zero_of(node.args[0])) is not None:
                quarter = _QUARTER_TURN / abs(gradient(node.args[0], [CLOCK])[0])
                turns.append(zero + quarter * (ops.floor((CLOCK - zero) / quarter) + 1))
        return turns
