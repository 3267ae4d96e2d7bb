"""Text that any terminal can print."""

import sys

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


def encodable(text: str) -> str:
    """Text that `print` can write. What the encoding of standard output lacks is spelt in ASCII, or escaped.

    Redirected output on Windows has a code page such as cp1252, and `print` raises at a character outside it.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(symbol): spelt for symbol, spelt in _SPELLINGS.items() if not symbol.encode(encoding, "ignore")}
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)
