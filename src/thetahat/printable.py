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
    """Text that `print` can write. Unless standard output takes all our symbols, they are spelt in ASCII.

    Redirected output on Windows has a code page such as cp1252, and `print` raises at a character outside it.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if not all(symbol.encode(encoding, "ignore") for symbol in _SPELLINGS):
        # All of them, since whatever reads the output may not know its code page.
        text = text.translate(str.maketrans(_SPELLINGS))
    return text.encode(encoding, "backslashreplace").decode(encoding)
