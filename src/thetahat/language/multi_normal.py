"""The syntax of `(u[id], v[id]) ~ multi_normal((m1, m2), S)` and of `S.cor ~ lkj(2)`, before any name is bound."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from thetahat.errors import ModelError
from thetahat.language.factor import Recording
from thetahat.language.syntax import Node

MULTI_NORMAL, LKJ = "multi_normal", "lkj"
#: The kind of node that a free matrix's name becomes. Its children name its standard deviations and correlations.
MATRIX = "matrix"
#: The kind of node that the name of a known matrix becomes, in `y ~ multi_normal(mu, C)`.
KNOWN_MATRIX = "known matrix"
#: The graph of a Cholesky factor grows with the cube of this, and its Hessian faster still.
MAX_VARIABLES = 12
_ARGUMENTS = ("mean", "cov")
_EXAMPLE = "(a, b) ~ multi_normal((m1, m2), S) for columns, or (u[id], v[id]) ~ multi_normal((0, 0), S) for latents"


def is_multi_normal(statement: Node) -> bool:
    """Whether a `~` statement gives several variables a joint normal distribution."""
    calls = statement.kind in ("follows", "latent") and statement.children[1].calls(MULTI_NORMAL)
    return calls and not has_known_covariance(statement)


def has_known_covariance(statement: Node) -> bool:
    """Whether a `~` statement in standard form makes a whole column one draw from a multi_normal."""
    return any(node.kind == KNOWN_MATRIX for node in statement.children[1].children)


def describes_latents(statement: Node) -> bool:
    """Whether a statement has indexed names on the left of a multi_normal."""
    return is_multi_normal(statement) and statement.children[0].children[0].kind == "index"


def in_standard_form(statement: Node, text: str, defined: Container[str]) -> Node:
    """A statement in which any multi_normal has two arguments by position: its means, and a MATRIX or rows."""
    if not is_multi_normal(statement):
        return statement
    left, call = statement.children
    if statement.kind == "follows" and left.kind not in ("tuple", "index"):
        return _with_known_matrix(statement, text, defined)
    _check_variables(statement, text, defined)
    size = len(left.children)
    means, covariance = _arguments(call, text)
    if means.kind != "tuple":
        means = Node("tuple", "", means.position, (means,) * size, means.depth)
    if len(means.children) != size:
        raise ModelError(f"{left} has {size} variables, but {len(means.children)} means.", text, means.position)
    if covariance.kind == "name" and covariance.text not in defined:
        parts = tuple(replace(covariance, text=f"{covariance.text}.{part}") for part in ("sd", "cor"))
        covariance = replace(covariance, kind=MATRIX, children=parts)
    elif [len(row.children) if row.kind == "tuple" else 0 for row in covariance.children] != [size] * size:
        raise ModelError(
            f"The covariance matrix is a new name, or {size} rows of {size} elements, as in ((v1, c), (c, v2)).",
            text,
            covariance.position,
        )
    return replace(statement, children=(left, replace(call, children=(means, covariance))))


def _with_known_matrix(statement: Node, text: str, defined: Container[str]) -> Node:
    left, call = statement.children
    mean, covariance = _arguments(call, text)
    if mean.kind == "tuple" or covariance.kind != "name" or covariance.text in defined or left.calls(*Recording):
        raise ModelError(
            "multi_normal describes two or more variables, by name, or one exact column whose covariance matrix is "
            f'known. Write {_EXAMPLE}, or y ~ multi_normal(mu, C) with matrices={{"C": ...}}.',
            text,
            left.position,
        )
    return replace(statement, children=(left, replace(call, children=(mean, replace(covariance, kind=KNOWN_MATRIX)))))


def _check_variables(statement: Node, text: str, defined: Container[str]) -> None:
    left = statement.children[0]
    variables = left.children if left.kind == "tuple" else ()
    are_columns = all(variable.is_name for variable in variables) and statement.kind != "latent"
    are_latents = all(variable.kind == "index" and variable.children[0].is_name for variable in variables)
    is_defined = any(variable.kind != "quoted" and variable.text in defined for variable in variables)
    problem = ""
    if not variables or is_defined or not (are_columns or are_latents):
        problem = f"multi_normal describes two or more variables, by name. Write {_EXAMPLE}."
    elif len({variable.text for variable in variables}) < len(variables):
        problem = f"{left} names a variable twice."
    elif are_latents and len({str(index) for variable in variables for index in variable.children}) > 1:
        problem = f"The latents of {left} need the same index, as in (u[id], v[id])."
    elif len(variables) > MAX_VARIABLES:
        problem = f"multi_normal has {len(variables)} variables, and the limit is {MAX_VARIABLES}. See learn.Gaussian."
    if problem:
        raise ModelError(problem, text, left.position)


def _arguments(call: Node, text: str) -> list[Node]:
    ordered = [child for child in call.children if child.kind != "assign"]
    named = {child.children[0].text: child.children[1] for child in call.children if child.kind == "assign"}
    remaining = _ARGUMENTS[len(ordered) :]
    if len(call.children) != len(_ARGUMENTS) or named.keys() != set(remaining):
        raise ModelError(f"multi_normal takes a mean and a cov. Write {_EXAMPLE}.", text, call.position)
    return [*ordered, *(named[name] for name in remaining)]
