"""What the text of a cell means: a number, a label or nothing."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

_VOID = frozenset({"", "#N/A", "<NA>", "NaN", "nan", "NaT", "\\N"})  # never a label, whatever else the column holds
# Empty among numbers, but possibly a true label among words (NA is Namibia, and sodium).
_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "none", "missing", "#n/a", "#na", "<na>", "\\n"}
    | {"(null)", ".", "..", "...", "-", "--", "---", "–", "—", "?"}
)
GAPS = dict.fromkeys(["", "NA", "N/A", "#N/A"], "nan")  # the commonest of those, as they are written
_TRUTH = {"false": 0.0, "true": 1.0}
_INFINITY = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)
is_plain = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?").fullmatch  # a number as programs write it
_SPACED = re.compile(r"[+-]?[1-9][0-9]{0,2}([ '][0-9]{3})+([.,][0-9]*)?")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = {
    ",": re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{2})*(,[0-9]{3})+(\.[0-9]*)?"),  # pairs are India's lakhs
    ".": re.compile(r"[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?"),
}
_OTHER = {",": ".", ".": ","}
_TYPOGRAPHY = str.maketrans("−–‐‑－’\u00a0\u202f\u2009０１２３４５６７８９．", "-----'   0123456789.")
_DATE = r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{1,4}([ T].*)?|\d+:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?|\d+ days?\b.*"
#: A trouble's name, or a pattern of cells that are not numbers -> what to do. The first that applies is given.
_ADVICE = {
    "<mixed>": "The column mixes decimal marks, or its mark is not the one given as decimal. Use one throughout.",
    "<ambiguous>": "It is ambiguous: its mark may be decimal, or group thousands. Give the option decimal.",
    f"<time>|{_DATE}": "Dates, times and durations have no single unit, so convert them to numbers: in a model, "
    "write days(column) or years(column).",
    r"[<>≤≥].*": "If it is a detection limit, give two columns low and high, and write between(low, high) ~ ...",
    r".*%": "A percentage could be meant out of 1 or out of 100. Remove the % signs.",
    r"\([\d., ]+\)|[\d., ]+-": "If it is a negative number, write it with a leading minus sign.",
    r"#.*": "It looks like a spreadsheet's error. Repair the formula, or empty the cell.",
    r".*\d.*": "Keep only the number in the cell, and move any unit or note to the header.",
    r".*": "Correct the cell, or empty it if the value is missing.",
}
_ZERO_LED = re.compile(r"[+-]?0[0-9]")
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")


def strip(text: str) -> str:
    """The text without outer white space, invisible kinds included."""
    return text.strip().strip("\ufeff\u200b").strip()


def is_missing(text: str) -> bool:
    """Whether the text is a usual spelling of "no value" in a column of numbers."""
    return text.lower() in _MISSING


def is_number(text: str) -> bool:
    """Whether the text is a number under some convention."""
    return _reading(text) is not None


def decimal_marks(texts: Iterable[str]) -> frozenset[str]:
    """The marks that some of the texts can only be using as a decimal mark."""
    return frozenset(reading[1] for text in texts if (reading := _reading(text)) and reading[1] in _OTHER)


def _reading(text: str) -> tuple[str, str, str] | None:
    """A number as (its plain spelling, its decimal mark, its grouping mark). The decimal mark of 1,234 is "?"."""
    if not text.isascii():
        text = text.translate(_TYPOGRAPHY)
    if _EITHER.fullmatch(text):
        return text, "?", text[-4]
    if is_plain(text):
        return text, "." if "." in text else "", ""
    if _SPACED.fullmatch(text):
        text = text.replace(" ", "").replace("'", "")
    if is_plain(plain := text.replace(",", ".")):
        return plain, "," if "," in text else "." if "." in text else "", ""
    for mark, pattern in _GROUPED.items():
        if pattern.fullmatch(text):
            return text.replace(mark, "").replace(",", "."), _OTHER[mark], mark
    return (text.replace("∞", "inf"), "", "") if _INFINITY.fullmatch(text) else None


def respell(texts: Sequence[str], marks: frozenset[str], stated: str | None = None) -> tuple[list[str], dict[int, str]]:
    """One column's texts as `float` takes them ("nan" for none), and the trouble with each that has no sure value.

    The column's own cells settle whether 1,234 and 1.234 hold a decimal mark or a thousands separator.
    Where they are silent, `marks` are the decimal marks known from outside. A `stated` mark overrules both.
    """
    readings = [_reading(text) for text in texts]
    decimal = [reading[1] for reading in readings if reading and reading[1] in _OTHER]
    grouping = {reading[2] for reading in readings if reading and reading[1] != "?"}
    usual = max(".,", key=decimal.count) if decimal else next(iter(marks)) if len(marks) == 1 else None
    if usual and not decimal and _looks_grouped(texts):
        usual = None
    if stated:
        usual, grouping = stated, {_OTHER[stated]}
    plain, troubles = ["nan"] * len(texts), {}
    for i, (text, reading) in enumerate(zip(texts, readings, strict=True)):
        if reading is None:
            if text.lower() in _TRUTH:
                plain[i] = str(_TRUTH[text.lower()])
            elif not is_missing(text):
                troubles[i] = "text"
        elif reading[1] != "?":
            if reading[1] in ("", usual):
                plain[i] = reading[0]
            else:
                troubles[i] = "mixed"
        elif reading[2] == usual:
            plain[i] = reading[0].replace(",", ".")
        elif reading[2] in grouping:
            plain[i] = reading[0].replace(reading[2], "")
        else:
            troubles[i] = "ambiguous"
    return plain, troubles


def _looks_grouped(texts: Sequence[str]) -> bool:
    """Whether 1.120 stands beside 963. Whoever padded the one with a zero would have padded the other."""
    padded = any(text.endswith("0") and _EITHER.fullmatch(text) for text in texts)
    return padded and any(text.isdigit() and 2 <= len(text) <= 3 for text in texts)


def certain(value: float, mark: str) -> str:
    """A float as text that cannot be taken for thousands."""
    text = repr(value).removesuffix(".0").replace(".", mark)
    return text + "0" if _EITHER.fullmatch(text) else text


def explain(text: str, trouble: str) -> str:
    """Why a cell is not taken as a number, and what to do."""
    subject = text[:200] if trouble == "text" else f"<{trouble}>"
    return next(advice for pattern, advice in _ADVICE.items() if re.fullmatch(pattern, subject, re.DOTALL))


def number_label(plain: str) -> str:
    """The shortest spelling of a plainly written number, with every digit of a long whole number kept."""
    value = float(plain)
    if not math.isfinite(value):
        return plain
    if value.is_integer() and value and (exact := Decimal(plain)) == exact.to_integral():
        return str(int(exact))
    return repr(value).removesuffix(".0") if value else "0"


def label_texts(texts: Sequence[str], marks: frozenset[str], stated: str | None = None) -> list[str]:
    """The label of each text of one column, "" for none. Numbers are respelt only if no two labels merge by it."""
    labels = ["" if text in _VOID else unicodedata.normalize("NFC", text) for text in texts]
    if stated != ",":
        labels = [whole[1] if (whole := _WHOLE.fullmatch(label)) else label for label in labels]
    plain, troubles = respell(texts, marks, stated)
    if troubles or all(number == "nan" for number in plain):
        return labels
    # "None" beside 1, 2, 3 is as likely a dose as a gap.
    labels = ["" if is_missing(label) and label.lower() != "none" else label for label in labels]
    labels = [label.lower() if label.lower() in _TRUTH else label for label in labels]
    if any(_ZERO_LED.match(label) for label in labels):
        return labels
    short = [number_label(number) if is_number(label) else label for label, number in zip(labels, plain, strict=True)]
    return short if len(set(short)) == len(set(labels)) else labels


def sort_levels(levels: set[str]) -> list[str]:
    """Levels in numerical order if all are numbers, else in alphabetical order."""
    if all(is_plain(level) or level in ("inf", "-inf") for level in levels):
        return sorted(levels, key=lambda level: (float(level), len(level), level))
    return sorted(levels, key=lambda level: (level.casefold(), level))


def look_alikes(levels: Iterable[str]) -> list[list[str]]:
    """The groups of labels that differ only in case, width, spacing or trailing punctuation."""
    groups: dict[str, list[str]] = {}
    for level in levels:
        folded = " ".join(unicodedata.normalize("NFKC", level).casefold().split())
        groups.setdefault(folded.rstrip(" .,;:!?*。、") or folded, []).append(level)
    return [group for group in groups.values() if len(group) > 1]
