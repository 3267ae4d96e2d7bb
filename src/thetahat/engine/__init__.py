"""Expression graphs, their derivatives and their evaluators. This layer knows no statistics."""

__all__ = ["ops"]
