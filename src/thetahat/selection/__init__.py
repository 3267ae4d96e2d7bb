"""Choosing among models: `compare`, `rank` and `tune`."""
