"""What every result shares: its verdict, its plain values and its printed form."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from thetahat.findings import Finding, all_clear
from thetahat.plain import plain
from thetahat.printable import encodable


class Result(ABC):
    """The base of a result. A subclass has `findings`, lists its `_exported` attributes and writes its `_text`.

    A dataclass must say `repr=False`, or it would replace the printed form with its own.
    """

    #: The attributes that `to_dict` gives, in order. "ok" follows them.
    _exported: ClassVar[tuple[str, ...]] = ()

    if TYPE_CHECKING:  # at run time a dataclass would take this property for the default value of its field

        @property
        def findings(self) -> tuple[Finding, ...]: ...

    @property
    def ok(self) -> bool:
        """Whether no finding is grave."""
        return all_clear(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The attributes as plain values that strict JSON can hold."""
        return {name: plain(getattr(self, name)) for name in (*self._exported, "ok")}

    @abstractmethod
    def _text(self) -> str:
        """The result as it is printed, in full Unicode."""

    def __repr__(self) -> str:
        return encodable(self._text())
