"""The operators and functions that every text has, and what to say of a call that is none of them."""

import math
import operator
from collections.abc import Callable, Collection
from functools import reduce

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.engine.special.stable import ndtri_exp
from thetahat.errors import suggestion
from thetahat.language.binding import AVERAGE
from thetahat.language.densities import PDF
from thetahat.language.factor import RECORDINGS
from thetahat.language.statements import LAG
from thetahat.language.summaries import SUMMARIES

OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": ops.equal,
    "!=": lambda a, b: 1 - ops.equal(a, b),
}
#: Name -> number of arguments (None: two or more), and meaning.
FUNCTIONS: dict[str, tuple[int | None, Callable[..., Expr]]] = {
    **{op.name: (1, op) for op in (ops.exp, ops.log, ops.log1p, ops.expm1, ops.sqrt, ops.erf, ops.lgamma, ops.expit)},
    **{op.name: (1, op) for op in (ops.sin, ops.cos, ops.tan, ops.arctan, ops.tanh)},
    **{op.name: (1, op) for op in (ops.sinh, ops.cosh, ops.arcsin, ops.arccos, ops.floor, ops.lambertw)},
    "arctan2": (2, ops.arctan2),
    "erfc": (1, ops.erfc),
    "abs": (1, ops.absolute),
    "log10": (1, lambda x: ops.log(x) / math.log(10)),
    "logit": (1, lambda p: ops.log(p) - ops.log1p(-p)),
    "Phi": (1, ops.ndtr),
    "probit": (1, lambda p: ndtri_exp(ops.log(p))),
    "min": (None, lambda *xs: reduce(ops.minimum, xs)),
    "max": (None, lambda *xs: reduce(ops.maximum, xs)),
    "where": (3, ops.where),
}
BUILT_IN = (*FUNCTIONS, *SUMMARIES, PDF)
#: Functions that other tools have, and how to write them here.
_INSTEAD = {
    "ln": "log(x)",
    "log2": "log(x)/log(2)",
    "pow": "x^y",
    "atan": "arctan(x)",
    "atan2": "arctan2(y, x)",
    "asin": "arcsin(x)",
    "acos": "arccos(x)",
    **dict.fromkeys(("ceil", "ceiling"), "-floor(-x)"),
    "voigt_profile": "pdf(voigt(loc, sigma, gamma), x)",
    "ifelse": "where(condition, yes, no)",
    "pmin": "min(x, y)",
    "pmax": "max(x, y)",
    "sum": "sum(a[k]*x^k, k=1:3) for a sum of terms, or average(x) for a mean over the rows",
    "c": "the values alone, between commas",
    **dict.fromkeys(("sigmoid", "plogis", "inv_logit", "invlogit", "ilogit"), "expit(x)"),
    **dict.fromkeys(("pnorm", "phi", "ndtr", "normcdf", "norm.cdf", "normal_cdf", "inv_probit", "invprobit"), "Phi(x)"),
    **dict.fromkeys(("qnorm", "inv_Phi", "ndtri", "norminv", "norm.ppf"), "probit(p)"),
}
#: Functions that other tools call by a family's name.
_NAMESAKES = {"logistic": "expit", "gamma": "exp(lgamma(x))"}
_NOT_A_CALL = "A product needs a *, and a column with brackets in its name goes in `backquotes`."


def misplaced_family(name: str) -> str:
    """The message for a family that is called as a function."""
    hint = f" The function is {_NAMESAKES[name]}." if name in _NAMESAKES else ""
    return f"{name} is a family, so it stands alone on the right of ~, or in a combinator or pdf(f, x).{hint}"


def no_function(name: str, unknowns: Collection[str], functions: Collection[str]) -> str:
    """The message for a call of any other name, given the model's unknowns and the user's functions."""
    if name == "linear":
        return "linear(...) stands in the model's own text. Elsewhere, use its coefficients, or mean(y, x=1)."
    if name in RECORDINGS:
        return f"{name}(...) stands alone on the left of ~. For a mix of them, use between(lo, hi)."
    if name in _INSTEAD and name not in unknowns:
        return f"There is no function {name}. Write {_INSTEAD[name]}. A product needs a *."
    return f"There is no function {name}.{suggestion(name, [*BUILT_IN, AVERAGE, LAG, *functions])} {_NOT_A_CALL}"
