"""Posteriors with a discrete latent, which no gradient can move, or with a process, whose levels mix slowly.

The parameters are sampled with the latents integrated out. These are then drawn from their distribution given each draw
of them, which makes the pairs draws from the joint posterior (the method of composition).
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from thetahat.bayes.draws import Evidence, PosteriorDraws
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.transformed import TransformedModel

if TYPE_CHECKING:
    from thetahat.likelihood.marginal.likelihood import MarginalLikelihood
    from thetahat.likelihood.processes.likelihood import ProcessLikelihood


def summed_out(joint: LogLikelihood) -> MarginalLikelihood | ProcessLikelihood | None:
    """The likelihood of the parameters alone, if the model has a process or a discrete latent."""
    if joint.model.processes:
        from thetahat.bayes.processes import of_parameters

        return of_parameters(joint)
    if not any(law.distribution.discrete for law in joint.model.latent_laws.values()):
        return None
    from thetahat.likelihood.marginal.likelihood import MarginalLikelihood

    return MarginalLikelihood.of(TransformedModel.of(joint.model, joint.rows, priors=True, joint=False), joint.rows)


def with_discrete_draws(
    outcome: PosteriorDraws,
    summed: MarginalLikelihood | ProcessLikelihood,
    joint: LogLikelihood,
    rng: np.random.Generator,
) -> PosteriorDraws:
    """Draws of the parameters alone, completed by the latent and put in the coordinates of the joint likelihood."""
    theta = outcome.theta.reshape(-1, summed.transform.size)
    values = np.full((len(theta), joint.transform.size), np.nan)
    if outcome.method != "none":
        values[:, joint.transform.positions(summed.transform.parameters)] = summed.transform.constrain(theta)
        values[:, joint.transform.positions(joint.model.latents)] = summed.draw_fitted_latents(theta, rng)
    if summed.is_approximate:
        message = (
            f"This posterior rests on Laplace's approximation for {listing(joint.model.latents)}. That is close unless "
            "each latent value has few counts or trials; then a spread tends to be understated."
        )
        outcome = replace(outcome, findings=(*outcome.findings, Finding("approximate", (), message)))
    if summed.n_flat:
        refusal = "a first value has a flat law, so the evidence would hold an arbitrary constant. Give it one: first=."
        outcome = replace(outcome, evidence=Evidence(refusal=refusal))
    return replace(outcome, theta=joint.transform.unconstrain(values).reshape(*outcome.theta.shape[:2], -1))
