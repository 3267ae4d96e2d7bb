"""Families that users bring: a Python function, or a distribution of scipy.stats."""
