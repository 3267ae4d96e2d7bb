"""Findings: the doubts that a result carries."""

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from thetahat.errors import FitWarning
from thetahat.printable import encodable


@dataclass(frozen=True, repr=False)
class Finding:
    """What happened (`kind`), to which parameters (`names`), and what to try (`message`).

    A grave finding means that the result should not be used as it stands.
    """

    kind: str
    names: tuple[str, ...]
    message: str
    grave: bool = False

    def __str__(self) -> str:
        return encodable(f"{self.kind}: {self.message}")

    def __repr__(self) -> str:
        fields = f"kind={self.kind!r}, names={self.names!r}, message={self.message!r}, grave={self.grave!r}"
        return encodable(f"Finding({fields})")

    def to_dict(self) -> dict[str, object]:
        """The finding as plain values."""
        return {"kind": self.kind, "names": list(self.names), "message": self.message, "grave": self.grave}


def all_clear(findings: Iterable[Finding]) -> bool:
    """Whether no finding is grave."""
    return not any(finding.grave for finding in findings)


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """Issue a warning that points at the line which called into the package, however deep the call has gone."""
    frame = inspect.currentframe()
    level = 1
    # A context manager that serves as a decorator puts a frame of contextlib among the package's own.
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("thetahat", "contextlib"):
        frame = frame.f_back
        level += 1
    warnings.warn(encodable(message), category, stacklevel=level)


def warn_of(findings: Iterable[Finding]) -> None:
    """Issue a FitWarning for each grave finding."""
    for finding in findings:
        if finding.grave:
            warn(str(finding))
