"""`ordered_logit` and `ordered_probit` in a text: their arguments, the order of the levels, and the cuts' names."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from thetahat.engine.graph import gather
from thetahat.engine.rows import Rows
from thetahat.errors import DataError, ModelError, listing, suggestion
from thetahat.families.ordinal import LINKS
from thetahat.language.factor import Constraint
from thetahat.language.parameter import Parameter
from thetahat.language.syntax import Node
from thetahat.tables import Table
from thetahat.tables.cells import number_label, strip
from thetahat.tables.data import Levels, codes_of

_CUT = "cut"
MAX_LEVELS = 100


def is_ordinal(statement: Node) -> bool:
    """Whether a statement is a `~` with a family of ordered categories."""
    return statement.kind == "follows" and statement.children[1].calls(*LINKS)


def with_cuts(statement: Node, text: str) -> Node:
    """An ordinal statement with the arguments (eta, the cuts, each named level). Any other is left as it is.

    The cuts stand as an indexed name, so that they are bound as any parameter is, and never to a column.
    """
    if not is_ordinal(statement):
        return statement
    left, call = statement.children
    given: dict[str, Node] = {}
    for position, child in enumerate(call.children):
        is_named = child.kind == "assign"
        keyword = child.children[0].text if is_named else "eta"
        if keyword not in ("eta", "levels", "name") or keyword in given or (keyword == "eta") != (position == 0):
            raise _wrong_call(call, child, text)
        given[keyword] = child.children[1] if is_named else child
    if not given or ("name" in given and given["name"].kind != "name"):
        raise _wrong_call(call, given.get("name", call), text)
    name = given["name"].text if "name" in given else _CUT
    cuts = Node("index", name, call.position, (Node("string", "", call.position),))
    levels = _named_levels(given["levels"], text) if "levels" in given else []
    return replace(statement, children=(left, replace(call, children=(given["eta"], cuts, *levels))))


def _wrong_call(call: Node, at: Node, text: str) -> ModelError:
    message = f'Write {call.text}(eta), or {call.text}(eta, levels=("Low", "High")).'
    return ModelError(f"{message} The cuts are estimated, and name=k calls them k.", text, at.position)


def _named_levels(node: Node, text: str) -> list[Node]:
    if node.kind != "tuple":
        message = 'levels lists two or more labels from the lowest up, as in levels=("Low", "High").'
        raise ModelError(message, text, node.position)
    labels: list[str] = []
    for child in node.children:
        is_number = all(part.kind in ("number", "negate") for part in child.walk())
        if child.kind != "string" and not is_number:
            raise ModelError(f'A level is a number, or text in quotes: "{child}".', text, child.position)
        label = number_label(str(child)) if is_number else strip(child.text)
        if label in labels:
            raise ModelError(f"levels has {child} twice.", text, child.position)
        labels.append(label)
    return [Node("string", label, node.position) for label in labels]


def cuts_name(statement: Node) -> str:
    """The name of an ordinal statement's cuts."""
    return statement.children[1].children[1].text


def check_cuts_name(statement: Node, statements: Sequence[Node], columns: Collection[str], text: str) -> None:
    """Refuse a name for the cuts that the text uses for something else. `columns` are the names that may be columns."""
    call = statement.children[1]
    own = call.children[1]
    for other in statements:
        uses = [node for node in other.walk() if node.text == own.text and node.kind in ("name", "index", "quoted")]
        for node in uses:
            if node is not own and not _means_cuts(node, other, columns):
                raise ModelError(
                    f"{call.text} calls its cuts {own.text}, which is the name of something else here. "
                    f"Give the cuts another: {call.text}(..., name={own.text}_2).",
                    text,
                    node.position,
                )


def _means_cuts(node: Node, statement: Node, columns: Collection[str]) -> bool:
    """Whether a name stands where cuts can: one cut by its label, or all of them in a prior or a bound."""
    is_left = node is statement.children[0]
    if is_left and (statement.kind in ("assign", "latent") or is_ordinal(statement)):
        return False
    if node.kind == "index":
        return "|" in str(node.children[0])
    is_prior_or_bound = is_left or (statement.kind == "compare" and node in statement.children)
    return is_prior_or_bound and node.kind == "name" and node.text not in columns


def cuts_index(header: str) -> str:
    """What indexes the cuts of a response, as a header indexes other parameters."""
    return f"{header} cuts"


def cut_labels(ordinals: Collection[str], levels: Levels) -> dict[str, tuple[str, ...]]:
    """The index of each ordinal response's cuts -> their labels, such as Low|High."""
    for header in ordinals:
        if len(levels[header]) < 2:
            raise ModelError(f"Ordered categories are two or more, but {header} is always {levels[header][0]}.")
        if len(levels[header]) > MAX_LEVELS:
            raise ModelError(
                f"There are {len(levels[header]):,} ordered categories in {header}, and the limit is {MAX_LEVELS}. "
                "Merge neighbours, or use a family for numbers."
            )
    return {cuts_index(header): tuple(map("|".join, pairwise(levels[header]))) for header in ordinals}


def empty_levels(ordinals: Collection[str], levels: Levels, rows: Rows | None) -> list[str]:
    """Notes on the levels that no row has."""
    notes = []
    for header in ordinals:
        if rows is None or codes_of(header) not in rows.columns:
            continue
        seen = set(np.unique(rows.columns[codes_of(header)]).tolist())
        if empty := [label for code, label in enumerate(levels[header]) if code not in seen]:
            notes.append(
                f"{header} is never {listing(empty)}, so the data alone give that a chance of 0. "
                "Leave it out of levels, or give the cuts a prior."
            )
    return notes


def cut_orderings(cuts: Parameter) -> list[Constraint]:
    """The conditions that each cut is at most the next."""
    return [
        Constraint(gather(cuts.name, k + 1) - gather(cuts.name, k), True, f"{lower} < {upper}")
        for k, (lower, upper) in enumerate(pairwise(cuts.labels))
    ]


def ordered_levels(table: Table, header: str, occurring: list[str], named: tuple[str, ...]) -> list[str]:
    """A response's levels from the lowest up: those that are named, or else those that occur, which come sorted."""
    if named:
        _check_named(table, header, occurring, named)
        return list(named)
    if order := table.order(header):
        return [label for label in order if label in occurring]
    if not table.is_numeric(header):
        example = ", ".join(f'"{label}"' for label in occurring[:10])
        raise DataError(
            f"The labels of {header} have no order. List them from the lowest up, by rearranging levels=({example}).",
            header,
        )
    return occurring


def _check_named(table: Table, header: str, occurring: list[str], named: tuple[str, ...]) -> None:
    stray = [label for label in occurring if label not in named]
    if stray:
        codes, labels = table.labels(header)
        row = int(np.argmax(codes == labels.index(stray[0])))
        raise DataError(
            f"Column {header} has the label {stray[0]!r} in {table.place(row)}, which is not in levels "
            f"({listing(named)}).{suggestion(stray[0], named)} Add it there, or empty the cell to leave its row out.",
            header,
            row + 1,
            stray[0],
        )
