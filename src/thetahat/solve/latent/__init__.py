"""Integrating latents out: exactly, by adaptive quadrature, or by Laplace's method."""

from thetahat.solve.latent.blocks import COPIES
from thetahat.solve.latent.likelihood import block_copies, block_scores, blocks_of, marginal
from thetahat.solve.latent.starts import latent_points, latent_search

__all__ = ["COPIES", "block_copies", "block_scores", "blocks_of", "latent_points", "latent_search", "marginal"]
