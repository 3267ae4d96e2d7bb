"""The search for a model with differential equations."""
