"""Log-likelihoods: a model on its data, in the coordinates of the solver."""
