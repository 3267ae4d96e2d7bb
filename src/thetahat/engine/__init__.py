"""Expression graphs, their derivatives and their evaluators. This layer knows no statistics."""

# These modules declare the primitives, which a node's operators and an unpickled graph look up by name.
from thetahat.engine import implicit, ops
from thetahat.engine.ode import corners
from thetahat.engine.special import inverses, stable, tails

__all__ = ["corners", "implicit", "inverses", "ops", "stable", "tails"]
