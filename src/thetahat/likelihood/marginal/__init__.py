"""The marginal likelihood, with the latents integrated out: exactly, by adaptive quadrature, or by Laplace's method."""
