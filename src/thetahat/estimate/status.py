"""What is known about each coordinate of an optimum. Code branches on this, and findings are worded from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntFlag, auto
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from thetahat.findings import Finding
from thetahat.numerics.arrays import Mask

#: A Status for each coordinate, with any leading axes.
Statuses: TypeAlias = NDArray[np.int64]


class Status(IntFlag):
    """A coordinate may have several of these. With none, the likelihood is a parabola in it."""

    REGULAR = 0
    #: The observed information gives it no standard error. Other flags say why.
    NO_STANDARD_ERROR = auto()

    #: It lies on one of its bounds.
    AT_BOUND = auto()
    #: It is held by a constraint that is no bound, such as a probability of 1 on some row.
    ON_CONSTRAINT = auto()
    #: The maximum is a limit, such as a df of infinity or a spread of 0.
    DIVERGING = auto()

    #: It puts an end of the support on an observed value.
    ON_EDGE = auto()
    #: The density has a kink, or the curve a step, at the maximum, so there is no curvature to measure.
    ON_KINK = auto()
    #: A corner of the user's curve lies on a data point.
    ON_CORNER = auto()
    #: An argument is outside its family's regular region, where the information is infinite.
    IRREGULAR_REGION = auto()
    #: The likelihood falls both ways, but not as a parabola.
    NOT_QUADRATIC = auto()

    #: It trades off exactly against others.
    ON_RIDGE = auto()
    #: The likelihood does not depend on it.
    FLAT = auto()
    #: It shapes a curve that the data cannot tell from a flat one.
    NO_SIGNAL = auto()

    #: A predictor splits the outcomes, so that the fit improves without end.
    SEPARATED = auto()
    #: The likelihood is infinite through it, and has no regular maximum.
    ON_SPIKE = auto()
    #: The same, but this is the best regular maximum.
    BESIDE_SPIKE = auto()
    #: Another maximum is nearly as high.
    MULTIMODAL = auto()
    NOT_CONVERGED = auto()
    TOO_FEW_DATA = auto()
    #: All the counts are equal, as they can be by chance.
    CONSTANT_RESPONSE = auto()
    #: The data could not be fitted at all.
    BAD_DATA = auto()
    #: The search has probably missed a better maximum.
    SEARCH_FAILED = auto()

    # Each of these groups is reported as one kind of finding.
    BOUNDARY = AT_BOUND | ON_CONSTRAINT | DIVERGING
    NONREGULAR = ON_EDGE | ON_KINK | ON_CORNER | IRREGULAR_REGION | NOT_QUADRATIC
    UNIDENTIFIED = ON_RIDGE | FLAT | NO_SIGNAL
    UNBOUNDED = ON_SPIKE | BESIDE_SPIKE
    #: The estimates should not be used as they stand.
    GRAVE = UNIDENTIFIED | SEPARATED | ON_SPIKE | NOT_CONVERGED | TOO_FEW_DATA | BAD_DATA | SEARCH_FAILED


def flag(status: Status, marked: Mask) -> Statuses:
    """`status` where `marked`, and REGULAR elsewhere."""
    return np.asarray(marked * np.int64(status))


def flagged(statuses: Statuses, status: Status) -> Mask:
    """Where any of the flags in `status` is set."""
    return np.asarray(statuses & int(status) != 0)


#: For findings that come worded: from the data alone, or from a saved file. A group stands for an unknown member.
_OF_KIND = {
    "boundary": Status.BOUNDARY,
    "nonregular": Status.NONREGULAR,
    "unidentified": Status.UNIDENTIFIED,
    "separation": Status.SEPARATED,
    "unbounded": Status.BESIDE_SPIKE,
    "multimodal": Status.MULTIMODAL,
    "not_converged": Status.NOT_CONVERGED,
    "search_failed": Status.SEARCH_FAILED,
    "too_few_data": Status.TOO_FEW_DATA,
    "misfit": Status.CONSTANT_RESPONSE,
    "bad_data": Status.BAD_DATA,
}


def statuses_of(findings: Iterable[Finding], labels: Sequence[str]) -> Statuses:
    """The status that some findings state of each coordinate. One that names none of them concerns all."""
    statuses = np.zeros(len(labels), dtype=np.int64)
    for finding in findings:
        status = _OF_KIND.get(finding.kind, Status.REGULAR)
        if status is Status.BESIDE_SPIKE and finding.grave:
            status = Status.ON_SPIKE
        named = np.isin(labels, finding.names)
        statuses |= flag(status, named if named.any() else ~named)
    return statuses
