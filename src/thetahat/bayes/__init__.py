"""Posteriors: closed forms, Laplace's approximation, importance sampling and NUTS, with the evidence of each."""
