"""Rows in an order, each of which depends on the rows before it."""
