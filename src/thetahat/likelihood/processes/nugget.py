"""A floor under normal noise, so that its limit of 0 can be reached.

With noise far below the latents' own spread, the curvature is a difference of huge numbers. The floor is what white
noise in the latents would add, and is too small to move an estimate.
"""

from __future__ import annotations

from dataclasses import replace

from thetahat.engine import ops
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, unknowns
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import IDENTITY
from thetahat.language.factor import Factor
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.kernels import NUGGET


def with_noise_floor(transformed: TransformedModel) -> TransformedModel:
    """The model with a little of each process's variance added to that of each normal response that reads it."""
    latents = transformed.model.latents
    spreads: dict[str, Expr] = {}
    for name in transformed.model.processes:
        distribution = transformed.model.latent_laws[name].distribution
        form = distribution.process_form() or distribution.gaussian()
        if form is not None and not form.sd.by_row:
            spreads[name] = transformed.transform.rewrite(form.sd)

    def floored(factor: Factor) -> Factor:
        form = factor.distribution.gaussian()
        if form is None or form.link != IDENTITY or not form.sd.has_parameters:
            return factor
        leaves = [leaf for leaf in unknowns([form.mean]) if leaf.name in spreads]
        slopes = gradient(form.mean, leaves)
        if not leaves or any(leaf.name in latents for leaf in unknowns([form.sd, *slopes])):
            return factor
        variance = sum(((slope * spreads[leaf.name]) ** 2 for leaf, slope in zip(leaves, slopes, strict=True)), ZERO)
        sd = ops.where(form.sd >= 0, ops.sqrt(form.sd**2 + NUGGET * variance), form.sd)
        return replace(factor, distribution=Member(FAMILIES["normal"], [form.mean, sd]))

    return replace(transformed, observations=tuple(map(floored, transformed.observations)))
