"""Numerical integration: fixed `rules`, and `integrators` that place their nodes to suit each integrand."""

from thetahat.numerics.quadrature.integrators import adaptive, counting, decaying

__all__ = ["adaptive", "counting", "decaying"]
