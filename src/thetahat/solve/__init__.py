"""Maximising objectives, always many at once: Newton's method, the search for starts, and profiles."""
