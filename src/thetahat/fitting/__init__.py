"""`fit` and its result."""
