"""The places where a graph is not smooth: kinks (abs, min, max) and steps (comparisons and floor)."""

from collections.abc import Sequence

from thetahat.engine import ops
from thetahat.engine.graph import Expr, Operand, walk

KINKS = (ops.absolute, ops.minimum, ops.maximum)
STEPS = (ops.less, ops.less_equal, ops.floor)


def kink_gap(kink: Expr) -> Expr:
    """The expression whose sign says which side of a kink or step a point is on: for floor, of the nearest step."""
    if kink.op is ops.floor:
        return kink.args[0] - ops.floor(kink.args[0] + 0.5)
    return kink.args[0] if kink.op is ops.absolute else kink.args[0] - kink.args[1]


def rounded_kink(kink: Expr, args: Sequence[Expr], width: Operand) -> Expr:
    """The kink on these arguments, smoothed by writing √(x² + width²) for |x|."""
    if kink.op is ops.absolute:
        return ops.sqrt(args[0] ** 2 + width**2)
    distance = ops.sqrt((args[0] - args[1]) ** 2 + width**2)
    if kink.op is ops.maximum:
        return (args[0] + args[1] + distance) / 2
    return (args[0] + args[1] - distance) / 2


def _moves_across_rows(node: Expr) -> bool:
    return node.has_parameters and node.by_row


def switches(roots: Sequence[Expr]) -> list[Expr]:
    """The steps under the roots that a parameter moves across the rows, as at a change point."""
    return [node for node in walk(roots) if node.op in STEPS and _moves_across_rows(node)]


def has_change_points(roots: Sequence[Expr]) -> bool:
    """Whether the parameters move a step or a kink across the rows, so that any gap between rows may hold a maximum."""
    return any(node.op in STEPS + KINKS and _moves_across_rows(node) for node in walk(roots))
