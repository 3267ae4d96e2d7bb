"""The places where a graph is not smooth: kinks (abs, min, max) and steps (comparisons)."""

from collections.abc import Sequence

from thetahat.engine import ops
from thetahat.engine.graph import Expr, Operand, walk

KINKS = (ops.absolute, ops.minimum, ops.maximum)


def kink_gap(kink: Expr) -> Expr:
    """What is 0 at a kink."""
    return kink.args[0] if kink.op is ops.absolute else kink.args[0] - kink.args[1]


def rounded_kink(kink: Expr, args: Sequence[Expr], width: Operand) -> Expr:
    """A hyperbola in place of the kink, on these arguments."""
    if kink.op is ops.absolute:
        return ops.sqrt(args[0] ** 2 + width**2)
    size = ops.sqrt((args[0] - args[1]) ** 2 + width**2)
    return (args[0] + args[1] + (size if kink.op is ops.maximum else -size)) / 2


def switches(roots: Sequence[Expr]) -> list[Expr]:
    """The comparisons under the roots that a parameter turns on or off row by row, as at a change point."""
    return [
        node for node in walk(roots) if node.op in (ops.less, ops.less_equal) and node.has_parameters and node.by_row
    ]


def has_change_points(roots: Sequence[Expr]) -> bool:
    """Whether the parameters move a step or a kink across the rows, so that any gap between rows may hold a maximum."""
    return bool(switches(roots)) or any(
        node.op in KINKS and node.has_parameters and node.by_row for node in walk(roots)
    )
