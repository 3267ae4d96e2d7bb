"""Posteriors with a discrete latent, which no gradient can move.

The parameters are sampled with the latent summed out. It is then drawn from its exact distribution given each draw of
them, which makes the pairs draws from the joint posterior (the method of composition).
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.bayes.draws import PosteriorDraws
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.transformed import TransformedModel

if TYPE_CHECKING:
    from thetahat.likelihood.marginal.likelihood import MarginalLikelihood


def summed_out(joint: LogLikelihood) -> MarginalLikelihood | None:
    """The likelihood of the parameters alone, if the model has a discrete latent."""
    if not any(law.distribution.discrete for law in joint.model.latent_laws.values()):
        return None
    from thetahat.likelihood.marginal.likelihood import MarginalLikelihood

    return MarginalLikelihood.of(TransformedModel.of(joint.model, joint.rows, priors=True, joint=False), joint.rows)


def with_discrete_draws(
    outcome: PosteriorDraws, summed: MarginalLikelihood, joint: LogLikelihood, rng: np.random.Generator
) -> PosteriorDraws:
    """Draws of the parameters alone, completed by the latent and put in the coordinates of the joint likelihood."""
    theta = outcome.theta.reshape(-1, summed.transform.size)
    values = np.full((len(theta), joint.transform.size), np.nan)
    if outcome.method != "none":
        values[:, joint.transform.positions(summed.transform.parameters)] = summed.transform.constrain(theta)
        values[:, joint.transform.positions(joint.model.latents)] = summed.draw_discrete_latent(theta, rng)
    return replace(outcome, theta=joint.transform.unconstrain(values).reshape(*outcome.theta.shape[:2], -1))
