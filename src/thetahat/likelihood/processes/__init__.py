"""Latents whose levels depend on each other: Gaussian processes and latent series."""
