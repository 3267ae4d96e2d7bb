"""Whether a run has moved an end of the support onto a value at which the density is infinite."""

import numpy as np

from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask

#: A value whose slack is below this share of the mean slack is near an end of the support, or against it.
_NEAR_EDGE, _AGAINST_EDGE = 1e-3, 1e-6
#: An estimated power of the slack is negative beyond doubt below minus this, less ten times the relative slack.
_POWER_ERROR = 1e-3


def is_pole(power: float, relative_slack: float, others_met_poles: bool) -> bool:
    """Whether the density, which is this power of the slack near an end of the support, is infinite at that end."""
    stuck = others_met_poles and relative_slack < _AGAINST_EDGE
    return stuck or power < -_POWER_ERROR - 10 * relative_slack


def pole_coordinates(likelihood: LogLikelihood, theta: Array, poles: bool) -> Mask:
    """The coordinates that move an end of the support onto a value at which the density is infinite."""
    term = likelihood.row_term
    found = np.zeros(theta.shape[1], dtype=bool)
    for edge in (constraint for constraint in term.constraints if constraint.edge):
        slack = likelihood.evaluate([edge.slack], theta, term.rows)[0, 0]
        finite = slack[np.isfinite(slack)]
        relative_slack = slack.min() / finite.mean() if len(finite) else np.inf
        if relative_slack < _NEAR_EDGE:
            nearest = term.rows.take(slack.argmin()[None])
            normal, score = (likelihood.jacobian(x, theta, nearest)[0, 0] for x in (edge.slack, term.formula))
            power = (score * slack.min() / normal).max(where=normal != 0, initial=-np.inf)
            if is_pole(power, relative_slack, poles):
                found |= normal != 0
    return found
