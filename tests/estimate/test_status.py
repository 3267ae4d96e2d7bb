import numpy as np
import pytest

from thetahat.estimate.status import Status, flag, flagged, statuses_of
from thetahat.findings import Finding


def test_a_group_matches_any_of_its_flags():
    statuses = flag(Status.AT_BOUND, np.array([True, False, False])) | flag(Status.FLAT, np.array([True, True, False]))
    assert flagged(statuses, Status.BOUNDARY).tolist() == [True, False, False]
    assert flagged(statuses, Status.GRAVE).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("finding", "expected"),
    [
        (Finding("separation", ("b",), "", grave=True), [0, Status.SEPARATED]),
        (Finding("too_few_data", (), "", grave=True), [Status.TOO_FEW_DATA] * 2),
        (Finding("unbounded", ("a",), ""), [Status.BESIDE_SPIKE, 0]),
        (Finding("unbounded", ("a",), "", grave=True), [Status.ON_SPIKE, 0]),
        (Finding("outliers", ("a",), ""), [0, 0]),
    ],
)
def test_a_finding_states_a_status_that_is_as_grave_as_itself(finding, expected):
    statuses = statuses_of([finding], ["a", "b"])
    assert statuses.tolist() == expected
    assert flagged(statuses, Status.GRAVE).any() == finding.grave
