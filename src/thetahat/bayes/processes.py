"""Posteriors with a Gaussian process or a latent series.

The parameters are sampled with the latents integrated out, and the latents are then drawn given each draw of them.
New points and times are drawn in the same way, together with the fitted ones.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from thetahat.engine.graph import ZERO, column, gather, substitute
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.processes.likelihood import ProcessLikelihood
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array
from thetahat.tables.data import codes_of

#: A prediction at new points factorises a matrix for this many draws of the parameters, and draws this many times.
_MOST_FACTORISED, _MOST_DRAWN = 400, 4_000


def of_parameters(joint: LogLikelihood) -> ProcessLikelihood:
    """The likelihood of the parameters alone, with their priors."""
    return ProcessLikelihood.of(TransformedModel.of(joint.model, joint.rows, priors=True, joint=False), joint.rows)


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
