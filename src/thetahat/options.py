"""Checks of the options that many functions take."""

import math

import numpy as np

from thetahat.errors import ModelError


def whole_number(value: object, name: str, most: int) -> int:
    """An option that counts something."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise ModelError(f"{name} is a whole number, not {value!r}.")
    if not 1 <= value <= most or value != math.floor(value):
        raise ModelError(f"{name} is a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)


def check_seed(seed: object) -> int:
    """A seed for a generator."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(f"seed is a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def check_level(level: object) -> float:
    """The level of an interval or a band."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise ModelError(f"level is a probability such as 0.95, not {level!r}.")
    return float(level)
