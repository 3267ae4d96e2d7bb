"""What a fit says of rows: predictions with bands, inversion, simulated data, and the numbers behind plots."""
