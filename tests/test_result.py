import contextlib
import io
import json
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from thetahat.errors import FitWarning
from thetahat.findings import Finding, warn
from thetahat.result import Result

MILD = Finding("few_rows", ("m",), "χ² is rough here.")
GRAVE = Finding("weights", (), "k̂ is 0.9 ± 0.1 in 東京.", grave=True)


@dataclass(frozen=True, repr=False)
class Mean(Result):
    _exported = ("value", "findings")

    findings: tuple[Finding, ...]
    value: float

    def _text(self):
        return "\n".join([f"mean of Größe ≥ {self.value}", *map(str, self.findings)])


def printed(value, encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="")
    with contextlib.redirect_stdout(stream):
        print(value, end="", flush=True)
    return stream.buffer.getvalue().decode(encoding)


def test_only_a_grave_finding_spoils_a_result():
    assert Mean((), 1.0).ok
    assert Mean((MILD,), 1.0).ok
    assert not Mean((MILD, GRAVE), 1.0).ok


def test_to_dict_is_strict_json_in_the_declared_order():
    values = Mean((GRAVE,), np.float64(math.nan)).to_dict()
    assert list(values) == ["value", "findings", "ok"]
    finding = {"kind": "weights", "names": [], "message": GRAVE.message, "grave": True}
    assert json.loads(json.dumps(values, allow_nan=False)) == {"value": None, "findings": [finding], "ok": False}


def test_a_result_pickles():
    assert pickle.loads(pickle.dumps(Mean((MILD,), 2.0))) == Mean((MILD,), 2.0)


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "mean of Größe ≥ 2\nweights: k̂ is 0.9 ± 0.1 in 東京."),
        ("cp1252", "mean of Größe >= 2\nweights: k-hat is 0.9 +/- 0.1 in \\u6771\\u4eac."),
        ("ascii", "mean of Gr\\xf6\\xdfe >= 2\nweights: k-hat is 0.9 +/- 0.1 in \\u6771\\u4eac."),
    ],
)
def test_a_narrow_encoding_gets_our_symbols_in_ascii_and_the_users_letters_if_it_can(encoding, expected):
    assert printed(Mean((GRAVE,), 2), encoding) == expected


def test_findings_print_alone_and_in_a_tuple():
    assert printed(MILD, "ascii") == "few_rows: chi^2 is rough here."
    expected = "(Finding(kind='few_rows', names=('m',), message='chi^2 is rough here.', grave=False),)"
    assert printed((MILD,), "cp1252") == expected


def test_a_caught_warning_prints():
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")), pytest.warns(FitWarning) as caught:
        warn(MILD.message)
    assert str(caught[0].message) == "chi^2 is rough here."


@pytest.mark.parametrize("stream", [None, io.StringIO()])
def test_a_stream_without_an_encoding_takes_all_of_unicode(stream):
    with contextlib.redirect_stdout(stream):
        assert str(MILD) == "few_rows: χ² is rough here."
