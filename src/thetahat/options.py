"""Checks of the options that many functions take. Each gives the value back in its proper type: use what it returns."""

import math
from collections.abc import Collection
from typing import TypeGuard

import numpy as np

from thetahat.errors import ModelError, suggestion

#: The priors that `prior=` can give to the parameters that have none in the model text.
DEFAULT_PRIORS = ("flat", "jeffreys")


def _is_finite_number(value: object) -> TypeGuard[float]:
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    return is_number and -math.inf < value < math.inf  # type: ignore[operator]


def whole_number(value: object, name: str, most: int | None = None, *, least: int = 1) -> int:
    """An option that counts something. A float such as 1e4 will do, if it is whole."""
    if _is_finite_number(value) and value == int(value) and least <= value and (most is None or value <= most):
        return int(value)
    allowed = f", {least:,} or more" if most is None else f" from {least:,} to {most:,}"
    raise ModelError(f"{name} is a whole number{allowed}, not {value!r}.")


def number_above(value: object, name: str, bound: float = 0.0, *, or_equal: bool = False) -> float:
    """An option that is a finite number above a bound, by default a positive one."""
    if _is_finite_number(value) and (value >= bound if or_equal else value > bound):
        return float(value)
    allowed = f", {bound:g} or more" if or_equal else f" above {bound:g}"
    raise ModelError(f"{name} is a finite number{allowed}, not {value!r}.")


def one_of(value: object, name: str, choices: Collection[str]) -> str:
    """An option that is one of some words. A refusal suggests the nearest, or else lists them."""
    if isinstance(value, str) and value in choices:
        return value
    raise ModelError(f"{name} cannot be {value!r}.{suggestion(str(value), choices)}")


def check_seed(seed: object) -> int:
    """A seed for a generator. NumPy takes no float for one, whole or not."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(f"seed is a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def is_thorough(search: object) -> bool:
    """Whether `search=` asks for more than the usual effort."""
    return one_of(search, "search", ("auto", "thorough")) == "thorough"


def check_level(level: object) -> float:
    """The level of an interval or a band."""
    if not (_is_finite_number(level) and 0 < level < 1):
        raise ModelError(f"level is a probability such as 0.95, not {level!r}.")
    return float(level)


def check_prior(prior: object) -> str | None:
    """The prior for the parameters that have none in the model text, if one is asked for."""
    if prior is None or (isinstance(prior, str) and prior in DEFAULT_PRIORS):
        return prior
    raise ModelError(f'prior is "flat" or "jeffreys", not {prior!r}.')
