"""The description length of a fit's responses, in bits."""

import math

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import column, column_names
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.fitting.result import Fit
from thetahat.language.factor import Factor
from thetahat.likelihood.build import make_likelihood
from thetahat.resolution import CodeLength, recorded_step
from thetahat.selection.responses import event_widths
from thetahat.selection.settings import by_label
from thetahat.tables.data import header_of


def code_length(fit: Fit) -> CodeLength:
    """The parameters, the latents and the errors, whose total is BIC in bits plus a constant of the data.

    The errors are coded given the latents' estimates. The latents cost the rest of the marginal likelihood, which is
    what they cost when each is sent no more precisely than the data determine it (Hinton and van Camp 1993).
    """
    likelihood = fit.optimum.likelihood
    cells = sum(
        _log_cells(observation, observation.own(likelihood.rows)) for observation in likelihood.model.observations
    )
    given = _given_latents(fit) if likelihood.model.latents else fit.loglik
    nats = fit.optimum.n_determined * math.log(fit.n) / 2, given - fit.loglik, -(given + cells)
    return CodeLength(*(part / math.log(2) for part in nats))


def _given_latents(fit: Fit) -> float:
    joint = make_likelihood(fit.optimum.likelihood.model, fit.dataset.rows, priors=False, joint=True)
    values = by_label(fit.optimum.likelihood, fit.optimum.theta)
    values |= {label: estimate for label, (estimate, _) in fit.latent.items()}
    theta = joint.transform.unconstrain(np.array([values[label] for label in joint.transform.labels]))
    return float(joint.loglik(theta[None])[0])


def _log_cells(observation: Factor, rows: Rows) -> float:
    """Σ log step, which turns the densities of a response into the probabilities of its recorded values."""
    dense = event_widths(observation, rows) == 0
    response = observation.response
    if not response.by_row or not dense.any():
        return 0.0
    # log(y) was recorded as y was, so its step is that of y times the slope.
    names = [name for name in column_names([response]) if header_of(name) == name]
    slopes = gradient(response, [column(name) for name in names])
    steps = sum(
        np.abs(on_rows(slope, rows)) * recorded_step(rows.columns[name][dense])
        for name, slope in zip(names, slopes, strict=True)
    )
    steps = np.where(np.isfinite(steps) & (steps > 0), steps, recorded_step(on_rows(response, rows)) or 1.0)
    return float(np.sum(np.log(steps) * rows.frequencies, where=dense))
