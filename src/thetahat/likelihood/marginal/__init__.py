"""Integrating latents out: exactly, by adaptive quadrature, or by Laplace's method."""

from thetahat.likelihood.marginal.blocks import COPIES
from thetahat.likelihood.marginal.likelihood import block_copies, block_scores, blocks_of, marginal
from thetahat.likelihood.marginal.pilot import latent_points, latent_search

__all__ = ["COPIES", "block_copies", "block_scores", "blocks_of", "latent_points", "latent_search", "marginal"]
