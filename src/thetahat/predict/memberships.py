"""`Fit.memberships`: the probability that each row came from each component of a mixture."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.families.base import Distribution
from thetahat.families.combinators.affine import Scaled, Shifted
from thetahat.families.combinators.mixture import Mixture
from thetahat.families.combinators.truncated import Truncated
from thetahat.findings import warn_of
from thetahat.language.factor import Factor
from thetahat.language.new_rows import aligned, new_rows
from thetahat.predict.simulation import check_lines
from thetahat.tables.data import Data
from thetahat.tables.output import indexed_like


def memberships(optimum: Optimum, fitted: Data, new: object) -> Any:
    """A frame with the columns component_1, component_2, ..., in the order of the text."""
    likelihood = optimum.likelihood
    mixed = [(law, terms) for law in likelihood.observations if (terms := log_shares(law))]
    if len(mixed) != 1 or not likelihood.factorises:
        raise FitError("memberships needs a model with one line of mixture(...) or zero_inflated(...), and no latents.")
    law, terms = mixed[0]
    dataset = new_rows(likelihood.model, fitted, new, law.expressions)
    check_lines([law], dataset)
    logs = likelihood.evaluate(terms, optimum.theta[None], dataset.rows)[:, 0]
    with np.errstate(all="ignore"):
        shares = aligned(dataset, fitted, np.exp(logs - special.logsumexp(logs, axis=0)))
    warn_of(optimum.findings)
    return indexed_like(dataset.table.frame({f"component_{k}": values for k, values in enumerate(shares, 1)}), new)


def log_shares(law: Factor) -> list[Expr]:
    """For each component, the log of its weight times its likelihood, up to a shared term. Empty if no mixture."""
    distribution: Distribution = law.distribution
    y, (low, high), possible = law.response, law.ends, law.distribution.logpdf(law.response) > -np.inf
    while isinstance(distribution, Shifted | Scaled | Truncated):
        if isinstance(distribution, Truncated):
            low, high = ops.maximum(low, distribution.below), ops.minimum(high, distribution.high)
        else:
            y, low, high = ((x - distribution.shift) / distribution.scale for x in (y, low, high))
        distribution = distribution.inner
    if not isinstance(distribution, Mixture):
        return []
    terms = []
    for weight, part in zip(distribution.weights, distribution.components, strict=True):
        exact = ops.where(possible, part.logpdf(y), -np.inf)
        if distribution.hurdle and not part.discrete:  # a mass at 0 outweighs any density
            exact = ops.where(ops.equal(y, 0), -np.inf, exact)
        terms.append(ops.log(ops.maximum(weight, 0)) + ops.where(law.seen, exact, part.log_between(low, high)))
    return terms
