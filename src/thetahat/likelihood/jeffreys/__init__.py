"""Jeffreys' prior."""
