"""Whether a user's density integrates to 1 at the estimates. It was tried only at other arguments before."""

from __future__ import annotations

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr
from thetahat.estimate.optimum import Optimum
from thetahat.families.user.probing import is_normalised
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array

#: The rows at whose arguments the density is integrated.
_ROWS = 8


def normalisation_findings(optimum: Optimum) -> list[Finding]:
    """A grave finding for each of the user's families whose integral is not 1."""
    likelihood = optimum.likelihood
    found = {}
    for member in likelihood.model.members:
        log_mass = member.family.log_mass(*map(likelihood.transform.rewrite, member.args))
        masses = _on_some_rows(optimum, log_mass)
        wrong = masses[np.isfinite(masses) & ~is_normalised(masses)]
        if len(wrong):
            message = (
                f"At the estimates, the density of {member.name} integrates to {np.exp(wrong[0]):.6g}, not 1, so the "
                "likelihood is wrong. Check its constants, its support and the ranges of its arguments."
            )
            found[member.name] = Finding("not_normalised", (), message, grave=True)
    return list(found.values())


def _on_some_rows(optimum: Optimum, expr: Expr) -> Array:
    """Nothing, if it is a constant or holds a latent."""
    likelihood = optimum.likelihood
    if not expr.args or not set(names_in(expr)) <= likelihood.transform.layout.keys():
        return np.empty(0)
    rows = likelihood.subsample(_ROWS, np.random.default_rng(0))
    return likelihood.evaluate([expr], optimum.theta[None], rows).ravel()
