"""Whether each family suits its data: the findings misfit, outliers and ties. Nothing is simulated."""

import numpy as np

from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.adequacy.fitted import FittedFactor
from thetahat.estimate.adequacy.misfit import find_misfit
from thetahat.estimate.adequacy.outliers import find_outliers
from thetahat.estimate.adequacy.ties import find_ties
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.traits import Event
from thetahat.findings import Finding
from thetahat.likelihood.ranks import has_ranks
from thetahat.tables.data import Data

#: Fewer rows than this say too little of a distribution's shape for any of the checks.
_FEWEST_ROWS = 8


@np.errstate(all="ignore")
def adequacy(optimum: Optimum, dataset: Data) -> tuple[Finding, ...]:
    """The findings about each factor's family. A fit with dependent rows, or with a grave finding, gets none."""
    likelihood = optimum.likelihood
    if not likelihood.factorises or optimum.has(Status.GRAVE | Status.CONSTANT_RESPONSE) or dataset.n < _FEWEST_ROWS:
        return ()
    found: list[Finding] = []
    for factor in likelihood.observations:
        if factor.response.by_row and factor.distribution.event is Event.NUMBER and has_ranks(factor.distribution):
            fitted = FittedFactor(optimum, factor, dataset)
            alternatives = Alternatives(likelihood.model, factor, dataset.table.names)
            ties, coarse = find_ties(fitted, alternatives)
            if not coarse:  # ranks in a few clumps say nothing of the family until the rounding is in the model
                found += find_misfit(fitted, alternatives)
            found += find_outliers(fitted, alternatives) + ties
    return tuple(found)
