"""A state has a corner at the time when its rate jumps. If that time is estimated, the likelihood has one at each row.

The optimiser and the diagnosis know a corner by a `maximum` in the graph, and round that off. So each state carries a
term in such a node, which is exactly 0 until the node is rounded, and then cancels the state's own corner.
"""

from collections.abc import Callable

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import INEQUALITIES
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ONE, ZERO, Expr, Primitive, declare, substitute, walk
from thetahat.engine.implicit import dependents
from thetahat.engine.ode.system import ELAPSED, OdeSystem
from thetahat.numerics.arrays import Array


def _excess(corner: Array, gap: Array) -> Array:
    return np.where(np.isinf(gap), 0.0, corner - np.maximum(gap, 0.0))


#: rounding(corner, gap) is how far the first exceeds max(gap, 0).
_rounding = declare(Primitive("rounding", _excess, lambda out, corner, gap: (1, -(gap >= 0))))


def corner_terms(system: OdeSystem, state: int, fill: Callable[[Expr], Expr]) -> Expr:
    """The term for each comparison of the time with parameters. `fill` gives an expression along the solution."""
    rate = system.rates[state]
    total = ZERO
    for node in dependents([rate], [ELAPSED]):
        if node.op not in INEQUALITIES or dependents([node], system.states):
            continue
        gap = node.args[1] - node.args[0]
        speed = gradient(gap, [ELAPSED])[0]
        moves = any(gradient(gap, [system.blanks[at]])[0] is not ZERO for at in system.estimated)
        if moves and speed is not ZERO and not dependents([speed], [ELAPSED]):
            jump = substitute([rate], {node: ONE})[0] - substitute([rate], {node: ZERO})[0]
            total += ops.times(fill(jump / speed), _rounding(ops.maximum(fill(gap), 0), fill(gap)))
    return total


def without_corner_terms(expr: Expr) -> Expr:
    """The same value, for a caller that rounds nothing off."""
    return substitute([expr], {node: ZERO for node in walk([expr]) if node.op is _rounding})[0]
