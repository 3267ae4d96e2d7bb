"""`Fit.memberships`: the probability that each row came from each component of a mixture."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.findings import warn_of
from thetahat.language.factor import Factor
from thetahat.language.new_rows import aligned
from thetahat.predict.driver import check_recording, read_rows_of
from thetahat.predict.hidden_states import state_memberships
from thetahat.tables.data import Data
from thetahat.tables.output import indexed_like


def memberships(optimum: Optimum, fitted: Data, new: object) -> Any:
    """A frame with the columns component_1, component_2, ..., in the order of the text."""
    likelihood = optimum.likelihood
    if likelihood.model.chains:
        dataset, columns = state_memberships(optimum, fitted, new)
        warn_of(optimum.findings)
        return indexed_like(dataset.table.frame(columns), new)
    mixed = [(factor, terms) for factor in likelihood.observations if (terms := log_shares(factor))]
    if len(mixed) != 1 or not likelihood.factorises:
        raise FitError("memberships needs a model with one line of mixture(...) or zero_inflated(...), and no latents.")
    factor, terms = mixed[0]
    dataset = read_rows_of(factor, likelihood, fitted, new, factor.expressions, "memberships")
    check_recording([factor.unmasked], dataset)
    logs = likelihood.evaluate(terms, optimum.theta[None], dataset.rows)[:, 0]
    with np.errstate(all="ignore"):
        shares = aligned(dataset, fitted, np.exp(logs - special.logsumexp(logs, axis=0)))
    warn_of(optimum.findings)
    return indexed_like(dataset.table.frame({f"component_{k}": values for k, values in enumerate(shares, 1)}), new)


def log_shares(factor: Factor) -> list[Expr]:
    """For each component, the log of its weight times its likelihood, up to a shared term. Empty if no mixture."""
    components = factor.distribution.mixture_components()
    y = factor.response
    # A point mass outweighs any density at its point.
    on_mass = sum((part.logpdf(y) > -np.inf for _, part in components if part.discrete), ZERO)
    terms = []
    for weight, part in components:
        exact = part.logpdf(y) if part.discrete else ops.where(on_mass, -np.inf, part.logpdf(y))
        loglik = ops.where(factor.seen, exact, part.log_between(*factor.ends))
        terms.append(ops.where(weight > 0, ops.log(weight) + loglik, -np.inf))
    return terms
