"""Families on an interval or a circle."""
