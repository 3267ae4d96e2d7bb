"""Posteriors with a Gaussian process or a latent series.

The parameters are sampled with the latents integrated out, and the latents are then drawn given each draw of them.
Where the integral is Laplace's, importance weights take its error out (Vihola, Helske and Franks 2020). New points and
times are drawn from the normal distribution at the mode, together with the fitted ones.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from thetahat.bayes.draws import Evidence, PosteriorDraws
from thetahat.bayes.weighting import effective_draws
from thetahat.engine.graph import ZERO, column, gather, substitute
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, listing
from thetahat.findings import Finding
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.processes.likelihood import ProcessLikelihood
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index
from thetahat.tables.data import codes_of

#: A prediction at new points factorises a matrix for this many draws of the parameters, and draws this many times.
_MOST_FACTORISED, _MOST_DRAWN = 400, 4_000
#: The draws of the latents that are weighed for each draw of the parameters, and how many of those are tried first.
_PROPOSALS, _TRIAL_DRAWS = 12, 200
#: Weights that are worth a smaller share of the draws would add more error than they take out.
_LEAST_EFFICIENCY = 0.2


def of_parameters(joint: LogLikelihood) -> ProcessLikelihood:
    """The likelihood of the parameters alone, with their priors."""
    return ProcessLikelihood.of(TransformedModel.of(joint.model, joint.rows, priors=True, joint=False), joint.rows)


def with_process_draws(
    outcome: PosteriorDraws, marginal: ProcessLikelihood, joint: LogLikelihood, rng: np.random.Generator
) -> PosteriorDraws:
    """Draws of the parameters alone, completed by the latents and put in the coordinates of the joint likelihood."""
    shape = (*outcome.theta.shape[:2], joint.transform.size)
    if marginal.n_flat:
        refusal = "a first value has a flat law, so the evidence would hold an arbitrary constant. Give it one: first=."
        outcome = replace(outcome, evidence=Evidence(refusal=refusal))
    if outcome.method == "none":
        return replace(outcome, theta=np.full(shape, np.nan))
    theta = outcome.theta.reshape(-1, marginal.transform.size)
    chosen = np.arange(len(theta))
    corrected = _corrected(outcome, marginal, rng) if marginal.is_approximate else None
    if corrected is not None:
        outcome, latents, chosen = corrected
    else:
        latents = marginal.latents_given_data(theta, marginal.rows, rng)
    if marginal.is_approximate and corrected is None:
        message = (
            f"This posterior rests on Laplace's approximation for {listing(joint.model.latents)}, which importance "
            "weights could not correct. Where each latent value has few counts or trials, it understates a spread."
        )
        outcome = replace(outcome, findings=(*outcome.findings, Finding("approximate", (), message)))
    values = np.empty((len(theta), joint.transform.size))
    values[:, joint.transform.positions(marginal.transform.parameters)] = marginal.transform.constrain(theta)
    values[:, joint.transform.positions(latents)] = np.hstack(list(latents.values()))
    return replace(outcome, theta=joint.transform.unconstrain(values[chosen]).reshape(shape))


def are_even(log_weights: Array, efficiency: float) -> bool:
    """Whether importance weights are all known, and worth this share of their number."""
    if np.isnan(log_weights).any() or not np.isfinite(log_weights).any():
        return False
    return bool(effective_draws(special.softmax(log_weights)) >= efficiency * len(log_weights))


def _corrected(
    outcome: PosteriorDraws, marginal: ProcessLikelihood, rng: np.random.Generator
) -> tuple[PosteriorDraws, dict[str, Array], Index] | None:
    """The outcome with the exact evidence; latents for each draw; and a resample of the draws. None if that fails."""
    theta = outcome.theta.reshape(-1, marginal.transform.size)
    trial = theta[:: max(1, len(theta) // _TRIAL_DRAWS)]
    if not are_even(marginal.weighed_latents(trial, rng, _PROPOSALS)[1], _LEAST_EFFICIENCY):
        return None
    latents, log_weights = marginal.weighed_latents(theta, rng, _PROPOSALS)
    if not are_even(log_weights, _LEAST_EFFICIENCY):
        return None
    weights = special.softmax(log_weights)
    effective = float(effective_draws(weights))
    chosen = np.searchsorted(np.cumsum(weights), (np.arange(len(theta)) + rng.random()) / len(theta))
    evidence = outcome.evidence._replace(
        value=outcome.evidence.value + float(special.logsumexp(log_weights)) - math.log(len(theta)),
        se=math.hypot(outcome.evidence.se, math.sqrt(max(1 / effective - 1 / len(theta), 0))),
    )
    diagnostics = dict(outcome.diagnostics)
    diagnostics["effective_draws"] = diagnostics.get("effective_draws", len(theta)) * effective / len(theta)
    return replace(outcome, evidence=evidence, diagnostics=diagnostics), latents, np.minimum(chosen, len(theta) - 1)


def _in_coordinates(marginal: LogLikelihood, joint: LogLikelihood, values: Array) -> Array:
    """From the user's parameters and latents, the coordinates of the parameters alone."""
    return marginal.transform.unconstrain(values[:, joint.transform.positions(marginal.transform.parameters)])


def check_proper_latents(joint: LogLikelihood) -> None:
    """Refuse to draw from the prior if a first value has a flat law."""
    if of_parameters(joint).n_flat:
        raise FitError("A first value with a flat law cannot be drawn. Give it one, as in lag(level, first=start).")


def with_prior_latents(joint: LogLikelihood, values: Array, rng: np.random.Generator) -> Array:
    """Draws of the user's parameters, with the latents drawn from their laws. After a flat first value they are NaN."""
    marginal = of_parameters(joint)
    values = values.copy()
    drawn = marginal.latents_from_laws(_in_coordinates(marginal, joint, values), joint.rows, rng)
    for name, levels in drawn.items():
        values[:, joint.transform.positions([name])] = levels
    return values


def has_new_levels(joint: LogLikelihood, rows: Rows) -> bool:
    """Whether some rows read a level of a latent that was not fitted."""
    model = joint.model
    keys = ((codes_of(header), name) for name in model.latents for header in model.index_columns[name])
    return any(key in rows.columns and (rows.columns[key] >= model.latents[name].size).any() for key, name in keys)


def at_new_levels(
    joint: LogLikelihood, rows: Rows, theta: Array, rng: np.random.Generator, from_prior: bool
) -> tuple[LogLikelihood, Array]:
    """The likelihood on other rows, and as many draws as in `theta` that hold all the latents of those rows."""
    marginal, count = of_parameters(joint), len(theta)
    if not from_prior and count > _MOST_FACTORISED:
        theta = theta[rng.choice(count, _MOST_FACTORISED, replace=False)]
    points = _in_coordinates(marginal, joint, joint.transform.constrain(theta))
    if from_prior:
        drawn = marginal.latents_from_laws(points, rows, rng)
    else:
        each = -(-min(count, _MOST_DRAWN) // len(theta))
        drawn = marginal.latents_given_data(points, rows, rng, each)
        theta = np.tile(theta, (each, 1))
    layout = dict(joint.transform.layout)
    for name, values in drawn.items():
        leaf = gather(name, column("#level"))
        offset = substitute([joint.transform.rewrite(leaf)], {leaf: ZERO})[0]  # what centring adds to a coordinate
        levels = Rows(values.shape[1], {"#level": np.arange(values.shape[1], dtype=float)})
        with np.errstate(all="ignore"):
            is_logged = joint.model.latents[name].positive
            own = np.log(values) if is_logged else values - program([offset], layout).values(theta, levels)[0]
        layout[name] = theta.shape[1]
        theta = np.hstack([theta, own])
    transformed = replace(joint.transformed, transform=joint.transform.laid_out(layout, theta.shape[1]))
    return joint.on(rows).with_model(transformed), theta[np.arange(count) % len(theta)]
