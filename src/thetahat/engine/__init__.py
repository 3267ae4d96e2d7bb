"""Expression graphs, their derivatives and their evaluators. This layer knows no statistics."""

from thetahat.engine import ops  # Expr's operators need the primitives registered

__all__ = ["ops"]
