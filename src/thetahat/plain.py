"""Results as plain values that strict JSON can hold, and as text that any terminal can print."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

#: ASCII for the symbols of our own messages. Other characters, as in users' labels, are escaped, so they stay distinct.
_SPELLINGS = {
    "χ": "chi",
    "²": "^2",
    "±": "+/-",
    "…": "...",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "∞": "inf",
    "√": "sqrt",
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": "x",
    "\N{COMBINING CIRCUMFLEX ACCENT}": "-hat",
}


def plain(value: object) -> Any:
    """Dicts, lists, text and numbers only. NaN becomes None, and the infinities "inf" and "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return plain(value.to_dict()) if hasattr(value, "to_dict") else value


def encodable(text: str) -> str:
    """Text that `print` can write. What the encoding of standard output lacks is spelt in ASCII, or escaped.

    Redirected output on Windows has a code page such as cp1252, and `print` raises at a character outside it.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(symbol): spelt for symbol, spelt in _SPELLINGS.items() if not symbol.encode(encoding, "ignore")}
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)
