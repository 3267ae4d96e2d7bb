"""`family`: a family of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from thetahat.errors import ModelError
from thetahat.families.user.base import UserFamily
from thetahat.families.user.from_function import FunctionFamily
from thetahat.families.user.from_scipy import ScipyFamily


def family(
    logpdf: Any,
    *,
    support: tuple[float | str | None, float | str | None] | None = None,
    discrete: bool | None = None,
    ranges: Mapping[str, tuple[float | None, float | None]] | None = None,
    logcdf: Callable[..., object] | None = None,
) -> UserFamily:
    """A family for the option `families={"name": ...}`, from its log density or from a distribution of scipy.stats.

    Censoring, truncation, mixtures, simulation and start values are derived. What is not given here is found by
    integrating the density at many arguments. Print the result to see it.

    Args:
        logpdf: A function `logpdf(y, a, b, ...)` that gives the log density or mass, with all its constants. It is
            compiled if it is made of NumPy's elementwise functions. Or a distribution such as `scipy.stats.moyal`,
            which needs none of the other arguments.
        support: The lowest and the highest value. Each is a number, the name of an argument, or None for no limit.
            By default it is the real line, the positive numbers, (0, 1), or the counts from 0 or 1.
        discrete: Whether the values are whole numbers.
        ranges: The (low, high) of some arguments. By default the ends are among -inf, -1, 0, 1 and inf.
        logcdf: The log of the distribution function, with the same arguments. It spares a quadrature for each
            censored row.

    Raises:
        ModelError: The density does not integrate to 1, or an option is wrong.
    """
    from scipy import stats

    if isinstance(logpdf, stats.rv_continuous | stats.rv_discrete):
        if any(option is not None for option in (support, discrete, ranges, logcdf)):
            raise ModelError(f"scipy's {logpdf.name} has its own support, ranges and cdf. Give it alone.")
        return _of_scipy(logpdf, isinstance(logpdf, stats.rv_discrete))
    if isinstance(getattr(logpdf, "dist", None), stats.rv_continuous | stats.rv_discrete):
        name = logpdf.dist.name
        raise ModelError(f"This {name} is frozen. Give scipy.stats.{name} itself, and its arguments in the model text.")
    if not callable(logpdf) or isinstance(logpdf, type):
        raise ModelError(
            "A family is made from a function logpdf(y, ...), or from a distribution such as scipy.stats.moyal, "
            f"not from {logpdf!r:.60}."
        )
    return FunctionFamily(logpdf, support, discrete, ranges, logcdf)


@lru_cache(maxsize=64)
def _of_scipy(distribution: Any, discrete: bool) -> UserFamily:
    return ScipyFamily(distribution, discrete)
