"""Python functions made of NumPy's elementwise operations, turned into graphs by running them on stand-ins."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from thetahat.engine import ops
from thetahat.engine.graph import PRIMITIVES, ZERO, Expr, column, constant, substitute
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import Opaque
from thetahat.engine.rows import Rows
from thetahat.engine.special.voigt import voigt_real
from thetahat.work import ignore_warnings

_SAME = "add subtract multiply divide negative power sqrt exp expm1 log log1p logaddexp expit log_expit sin cos tan"
_SAME += " arctan tanh erf ndtr log_ndtr less less_equal equal sign floor absolute minimum maximum"
_SAME += " arcsin arccos arctan2 sinh cosh"
#: The ufuncs of NumPy and scipy.special, by name. Any other is kept in the graph and differenced.
_UFUNCS: dict[str, Callable[..., Expr]] = {
    **{name: PRIMITIVES[name] for name in _SAME.split()},
    "positive": lambda x: x,
    "fabs": abs,
    "float_power": operator.pow,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "hypot": lambda a, b: ops.sqrt(a**2 + b**2),
    "radians": lambda x: x * (math.pi / 180),
    "deg2rad": lambda x: x * (math.pi / 180),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "not_equal": lambda a, b: 1 - ops.equal(a, b),
    "bitwise_and": operator.mul,
    "bitwise_or": ops.maximum,
    "invert": lambda x: 1 - x,
    "heaviside": lambda x, middle: (x > 0) + middle * ops.equal(x, 0),
    "erfc": ops.erfc,
    "ceil": lambda x: -ops.floor(-x),
    "voigt_profile": lambda x, sigma, gamma: voigt_real(0, x, sigma, gamma),
    "logit": lambda p: ops.log(p) - ops.log1p(-p),
    "gammaln": ops.lgamma,
    "betaln": lambda a, b: ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b),
    "xlogy": lambda a, x: ops.times(a, ops.log(x)),
    "xlog1py": lambda a, x: ops.times(a, ops.log1p(x)),
}
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: lambda test, a, b: Traced(ops.where(*map(_expr, (test, a, b))), _is_mask(a) and _is_mask(b)),
    np.clip: lambda x, low, high: np.minimum(
        np.maximum(x, -np.inf if low is None else low), np.inf if high is None else high
    ),
    np.polyval: lambda p, x: sum(c * x**k for k, c in enumerate(reversed(p))),
    np.zeros_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _full_like(x, 1, dtype),
    np.full_like: lambda x, value, dtype=None: _full_like(x, value, dtype),
    np.ravel: lambda x: x,
    np.real: lambda x: x,
}


class Traced(NDArrayOperatorsMixin):
    """Stands in for an array. Whatever needs its values or its shape raises TypeError."""

    def __init__(self, expr: Expr, is_mask: bool = False) -> None:
        self.expr, self.is_mask = expr, is_mask

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, out: Any = None) -> Traced:
        if method != "__call__" or ufunc.nout != 1 or ufunc.signature:
            raise TypeError(f"{ufunc.__name__} is not elementwise")
        args = [_expr(value) for value in inputs]
        if ufunc.__name__ == "_lambertw" and args[1] is ZERO:  # scipy's lambertw passes the branch and a tolerance
            return Traced(ops.lambertw(args[0]))
        meaning = _UFUNCS.get(ufunc.__name__) or Opaque(ufunc.__name__, ufunc, [True] * len(args), True).primitive()
        if ufunc is np.add and all(map(_is_mask, inputs)):  # NumPy's sum of booleans is their "or"
            meaning = ops.maximum
        if out is None:
            kinds = [np.dtype(bool if _is_mask(value) else float) for value in inputs]
            return Traced(meaning(*args), ufunc.resolve_dtypes((*kinds, None))[-1].kind == "b")
        if not isinstance(target := out[0], Traced):
            raise TypeError("an array cannot hold a traced value")
        target.expr = meaning(*args)
        return target

    def __array_function__(self, function: Callable[..., Any], types: object, args: Any, kwargs: Any) -> Any:
        return _FUNCTIONS[function](*args, **kwargs) if function in _FUNCTIONS else NotImplemented

    def __array__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("a traced value is no array")

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth")

    @property
    def real(self) -> Traced:
        """It is real already."""
        return self

    def ravel(self) -> Traced:
        """Rows are flat already."""
        return self


def _is_mask(value: object) -> bool:
    return value.is_mask if isinstance(value, Traced) else isinstance(value, bool | np.bool_)


def _full_like(x: Traced, value: object, dtype: Any) -> Traced:
    if np.dtype(dtype or (bool if x.is_mask else float)).kind != "f":
        raise TypeError("only arrays of floats are filled without rounding")
    return Traced(_expr(value))


def _expr(value: Any) -> Expr:
    if isinstance(value, Traced):
        return value.expr
    if np.ndim(value) or np.iscomplexobj(value):
        raise TypeError("only real numbers mix with traced values")
    return constant(float(value))


def trace(function: Callable[..., object], args: Sequence[Expr]) -> Expr | None:
    """The graph of `function(*args)`, or None if the function does more than elementwise arithmetic."""
    blanks = [column(f"#{i}") for i in range(len(args))]
    rng = np.random.default_rng(0)
    values = [rng.uniform(0.3, 1.7, 5) if arg.by_row else np.full(5, rng.uniform(0.3, 1.7)) for arg in args]
    try:
        with ignore_warnings():
            graph = _expr(function(*map(Traced, blanks)))
            # Code that asks what type it was given may have taken another path, so the graph is checked on numbers.
            real: Any = function(*(x.copy() if arg.by_row else x[0] for arg, x in zip(args, values, strict=True)))
            traced = data_values(graph, Rows(5, {blank.name: x for blank, x in zip(blanks, values, strict=True)}))
            agrees = np.allclose(traced, real, rtol=1e-9, atol=1e-13, equal_nan=True)
    except Exception:  # a user's code may raise anything at a stand-in; it is then called on numbers
        return None
    return substitute([graph], dict(zip(blanks, args, strict=True)))[0] if agrees else None
