"""Notes on names that are fitted as parameters, but were perhaps meant as something else."""

from collections.abc import Collection, Iterable

from thetahat.errors import ModelError, nearest
from thetahat.language.syntax import Node

#: A parameter is compared with the unused headers if it has this many letters, and noted if it is this similar to one.
_MISSPELT_LETTERS = 3
_MISSPELT_SIMILARITY = 0.75


def near_misses(unknowns: Iterable[Node], unused: Iterable[str], columns: Collection[str], text: str) -> list[str]:
    """Notes on parameters that are spelt nearly like an `unused` header. One that differs only in case is refused."""
    headers = {header.casefold(): header for header in unused}
    notes = []
    for name in unknowns:
        if name.kind != "name":
            continue
        if header := headers.get(name.text.casefold()):
            raise ModelError(
                f"{name.text} differs from the column {header} only in case. If you mean the column, spell it "
                f"{header}. If {name.text} is a parameter, rename it or list the columns: data {', '.join(columns)}",
                text,
                name.position,
            )
        if len(name.text) < _MISSPELT_LETTERS:
            continue
        if header := nearest(name.text, headers.values(), cutoff=_MISSPELT_SIMILARITY):
            notes.append(f"{name.text} is fitted as a parameter. Did you mean the unused column {header}?")
    return notes


def power_of_e(unknowns: Collection[str], nodes: Iterable[Node]) -> list[str]:
    """A note on e^x, where e is no constant."""
    if "e" in unknowns and any(node.kind == "power" and node.children[0].text == "e" for node in nodes):
        return ["e is fitted as a parameter. For the exponential function, write exp(...)."]
    return []
