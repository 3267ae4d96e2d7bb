"""What a result is asked about: a reported name, or an expression in the model's names."""

from thetahat.engine.graph import Expr, column_names
from thetahat.errors import ModelError
from thetahat.likelihood.base import LogLikelihood
from thetahat.tables.data import header_of


def target_of(likelihood: LogLikelihood, text: str) -> Expr:
    """Its graph in the user's parameters. It may not vary by row."""
    model, transform = likelihood.model, likelihood.transform
    if not isinstance(text, str):
        raise ModelError(f"A target is a name or an expression, as text, not a {type(text).__name__}.")
    if text in transform.labels:
        return transform.leaf(transform.labels.index(text))
    rows = likelihood.rows if likelihood.has_all_rows else None
    expr = model.derived[text] if text in model.derived else model.expression(text, rows)
    if expr.by_row:
        varying = header_of(next(iter(column_names([expr])), "the rows"))
        raise ModelError(f"{text} varies with {varying}. Give that a value, as in mean(y, {varying}=1).")
    return expr
