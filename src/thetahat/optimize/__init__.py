"""Maximising many objectives at once: trust-region Newton steps, constraints and profiles. It knows no models."""
