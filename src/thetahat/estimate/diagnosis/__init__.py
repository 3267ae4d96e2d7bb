"""Findings: what kind of optimum a search ended on, and what that means for the estimates."""
