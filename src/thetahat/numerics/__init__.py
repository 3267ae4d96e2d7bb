"""Numerical routines on plain arrays. This layer knows neither graphs nor statistics."""
