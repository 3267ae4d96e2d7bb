"""A REML fit, for the checks that assume a maximum of the ordinary likelihood."""

from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import refit
from thetahat.estimate.status import Status


def without_restriction(optimum: Optimum) -> Optimum:
    """The maximum of the ordinary likelihood that is next to a REML fit. Any other fit, or a failed one, is itself."""
    if not optimum.likelihood.is_restricted or optimum.has(Status.GRAVE):
        return optimum
    likelihood = optimum.likelihood.unrestricted
    return diagnose(likelihood, refit(likelihood, optimum.theta).result)
