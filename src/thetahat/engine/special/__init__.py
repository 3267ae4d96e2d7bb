"""Special functions as expressions."""
