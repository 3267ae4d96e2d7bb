"""Python functions inside models: traced into the graph if they can be, and otherwise called as they are."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from thetahat.engine.graph import Expr
from thetahat.engine.opaque import Opaque, absorb_arguments
from thetahat.engine.tracing import trace
from thetahat.engine.whole_table import WholeTable
from thetahat.errors import ModelError

#: Name in the text -> a Python function.
Functions = Mapping[str, Callable[..., object]]


@dataclass(frozen=True)
class TableFunction:
    """A user's function, with the table that it is called on if it cannot be traced."""

    function: Callable[..., object]
    table: WholeTable

    def __call__(self, *args: object, **keywords: object) -> object:
        return self.function(*args, **keywords)


def checked_functions(functions: object) -> Functions:
    """The `functions` option as a mapping."""
    if functions is None:
        return {}
    if not isinstance(functions, Mapping):
        name = getattr(functions, "__name__", "")
        example = f'{{"{name}": {name}}}' if name.isidentifier() else '{"f": f}'
        raise ModelError(
            f"functions is a dict of names and functions, not a {type(functions).__name__}. "
            f"Give each the name that the text calls it by: functions={example}."
        )
    for name in functions:
        if not isinstance(name, str):
            raise ModelError(f"A key of functions is the name that the text calls, not {name!r:.60}.")
    return functions


def apply(name: str, function: Callable[..., object], args: Sequence[Expr], keywords: Mapping[str, Expr]) -> Expr:
    """The graph of `function(*args, **keywords)`."""
    table = None
    if isinstance(function, TableFunction):
        table = function.table
        function = function.function
    if not callable(function):
        raise ModelError(f"functions gives {name} as a {type(function).__name__}, which cannot be called.")
    if inspect.isfunction(function):
        try:
            inspect.signature(function).bind(*args, **keywords)
        except TypeError as error:
            raise ModelError(f"{name}{inspect.signature(function)} cannot be called like this: {error}.") from None

    positional = partial(_positional, function, len(args), tuple(keywords))
    inputs = [*args, *keywords.values()]
    if (graph := trace(positional, inputs)) is not None:
        return graph
    by_row = [arg.by_row for arg in inputs]
    return absorb_arguments(Opaque(name, positional, by_row, rowwise=not any(by_row)).primitive()(*inputs), table)


def _positional(function: Callable[..., object], count: int, keywords: tuple[str, ...], *values: object) -> object:
    return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
