"""Which names and columns the vector families of a text stand for. This needs only the syntax."""

from collections.abc import Collection, Sequence

from thetahat.errors import ModelError
from thetahat.families.vector import VECTORS
from thetahat.language.syntax import Node

_NAMES = ("name", "quoted")


def is_vector(law: Node) -> bool:
    """Whether a `~` statement has a vector family."""
    return law.children[1].kind == "call" and law.children[1].text in VECTORS


def group_of(headers: Sequence[str]) -> str:
    """The name of some columns that follow a vector family together. It indexes their vectors, as a header does."""
    return f"({', '.join(headers)})"


def lone_name(law: Node) -> Node | None:
    """The name that is a vector family's only argument: p, in x ~ categorical(p), (p=p) or (p[x])."""
    call = law.children[1]
    if len(call.children) != 1:
        return None
    only = call.children[0].children[1] if call.children[0].kind == "assign" else call.children[0]
    by_label = only.kind == "index" and only.children[0].text == law.children[0].text
    return only if only.kind == "name" or by_label else None


def named_labels(law: Node) -> list[str]:
    """The categories that a vector family's arguments name, as in dirichlet(A=1, B=2)."""
    arguments = law.children[1].children
    return [a.children[0].text for a in arguments if a.kind == "assign"] if len(arguments) > 1 else []


def check_form(law: Node, text: str, definitions: Collection[str]) -> None:
    """Refuse a left side that does not suit the family."""
    left, right = law.children
    for node in right.walk():
        if node is not right and node.kind == "call" and node.text in VECTORS:
            message = f"{node.text} is a vector family, which stands alone on the right of ~. No combinator takes one."
            raise ModelError(message, text, node.position)
    if not is_vector(law):
        if left.kind == "tuple":
            message = "Several columns together follow multinomial, dirichlet or dirichlet_multinomial."
            raise ModelError(f"{message} For other families, write one line for each.", text, left.position)
        return
    names = left.children if left.kind == "tuple" else (left,)
    plain = all(name.kind == "quoted" or (name.kind == "name" and name.text not in definitions) for name in names)
    suits = plain and (left.kind == "tuple") != (right.text == "categorical")
    is_prior = right.text == "dirichlet" and left.kind in ("name", "index") and left.text not in definitions
    if not (suits or is_prior) or law.kind == "latent":
        what = "one column of labels" if right.text == "categorical" else "two or more columns, by name"
        other = " For one column of labels, write x ~ categorical(p)." * (left.kind in _NAMES and not suits)
        message = f"{right.text} describes {what}: write {VECTORS[right.text].example}.{other}"
        raise ModelError(message, text, left.position)
