"""The hurdle, or two-part, model (Cragg 1971; Mullahy 1986)."""

from thetahat.engine.graph import ONE, ZERO, Expr
from thetahat.errors import ModelError
from thetahat.families.combinators.call import Call, Combinator, Named, Positional
from thetahat.families.combinators.truncated import Truncated
from thetahat.families.combinators.zero_inflated import AT_ZERO, ZeroInflated
from thetahat.families.derived import INF, Derived, is_constant


class Hurdle(ZeroInflated):
    """0 with probability p_zero, and otherwise a value from an inner distribution that lies above 0."""

    name = "hurdle"

    @property
    def inner_has_zeros(self) -> bool:
        return False


def _above_zero(f: Derived) -> Derived:
    """The distribution of f, given that it is above 0."""
    least = ONE if f.discrete else ZERO
    low, high = f.support()[:2]
    if is_constant(high) and high.number <= 0:
        raise ModelError(f"hurdle needs an f that can be above 0, but this {f.name} cannot.")
    if is_constant(low) and low.number >= least.number:
        return f
    return Truncated(f, least, INF)


def _build(args: Positional, named: Named, response: Expr) -> Hurdle:
    call = Call(HURDLE.signature, args, named)
    inner = _above_zero(call.distribution("f"))
    return Hurdle([call.expression("p_zero")], [AT_ZERO, inner])


HURDLE = Combinator(
    "hurdle", "hurdle(f, p_zero)", "0 with probability p_zero, and otherwise f, given that it is above 0", _build
)
