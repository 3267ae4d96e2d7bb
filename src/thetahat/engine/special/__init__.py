"""Special functions as expressions, and the numerical rules behind the integral and root nodes."""
