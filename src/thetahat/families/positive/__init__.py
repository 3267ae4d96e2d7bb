"""Families of positive values."""
