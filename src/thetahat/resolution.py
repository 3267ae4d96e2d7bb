"""The precision to which values were recorded, and code lengths at that precision."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_EPS = float(np.finfo(np.float64).eps)
# Rounding errors to allow for, as shares of the largest value: single precision, cancellation, double precision.
_NOISE = (2 * float(np.finfo(np.float32).eps), 1e-11, 4 * _EPS)
_CLEAR = 16  # a step must be this many rounding errors wide
_ODDS = 1e5  # against chance, for a grid that is very fine or holds to less than double precision


@dataclass(frozen=True)
class CodeLength:
    """The bits that it takes to send a table with a model's help, in three parts.

    `parameters` is ½·log₂ n for each, `latents` is for the unobserved values, and `errors` is for what remains of the
    data, to the precision to which they were recorded.
    """

    parameters: float
    latents: float
    errors: float

    @property
    def total(self) -> float:
        """The length of the whole message."""
        return self.parameters + self.latents + self.errors

    def __str__(self) -> str:
        parts = f"parameters {self.parameters:,.1f}, latents {self.latents:,.1f}, errors {self.errors:,.1f}"
        return f"{self.total:,.1f} bits ({parts})"

    def to_dict(self) -> dict[str, float]:
        """The parts and their total as plain values."""
        return {"parameters": self.parameters, "latents": self.latents, "errors": self.errors, "total": self.total}


def recorded_step(values: ArrayLike) -> float:
    """The spacing of the coarsest even grid that holds all the finite values: 0.1, 5, 1/3, 2.54.

    It scales with the values and ignores their origin. Values on no grid, or all alike, get the precision of a float
    at their size, which is 0 if there are none but zeros.
    """
    numbers = np.asarray(values, dtype=np.float64)
    distinct = np.unique(numbers[np.isfinite(numbers)])
    size = float(np.abs(distinct).max(initial=0.0))
    gaps = np.diff(distinct)
    gaps = gaps[gaps > _NOISE[-1] * size]
    if gaps.size == 0:
        return _EPS * size
    span = float(distinct[-1] - distinct[0])
    for share in _NOISE:
        noise = share * size
        if gaps.min() < _CLEAR * noise:
            continue
        step = _common_step(
            np.sort(np.concatenate([gaps, distinct[distinct > distinct[0] + noise] - distinct[0]])), noise
        )
        if step is None:
            continue
        log_odds = (gaps.size - 1) * math.log(step / (2 * noise)) - math.log(span / step)
        if log_odds > math.log(_ODDS) or (share == _NOISE[-1] and span < _ODDS * step):
            return _shortest(step, noise * step / span)
    return _decimal_step(distinct, size)


def _common_step(lengths: NDArray[np.float64], noise: float) -> float | None:
    """The greatest common divisor of ascending lengths, each known to within `noise`.

    The step is held as a ruler in so many parts. A length that falls between its marks divides them further, and a
    longer length that falls on one becomes the ruler, which sharpens the step.
    """
    ruler, parts = float(lengths[0]), 1
    while (step := ruler / parts) >= _CLEAR * noise:
        marks = lengths / step
        slack = noise * (1 + lengths / ruler) / step
        between = np.flatnonzero(np.abs(marks - np.rint(marks)) > slack)
        if between.size:
            parts *= _denominator(float(marks[between[0]]), float(slack[between[0]]))
            continue
        longest = int(np.searchsorted(slack, 0.25)) - 1
        if lengths[longest] <= ruler:
            return step if longest == len(lengths) - 1 else None
        ruler, parts = float(lengths[longest]), round(float(marks[longest]))
    return None


def _denominator(ratio: float, slack: float) -> int:
    """The denominator of the first continued-fraction convergent within `slack` of a ratio that is not whole."""
    previous, current, rest = 0, 1, ratio % 1
    while rest > 0 and abs(ratio * current - round(ratio * current)) > slack * current:
        whole, rest = divmod(1 / rest, 1)
        previous, current = current, int(whole) * current + previous
    return max(current, 2)


def _decimal_step(distinct: NDArray[np.float64], size: float) -> float:
    """A few values with many digits leave their grid open, but their digits still show a power of ten."""
    leading = math.floor(math.log10(size))
    for power in range(leading, max(leading - 13, -300), -1):
        marks = distinct / 10.0**power
        if np.all(np.abs(marks - np.rint(marks)) <= 2 * _EPS * np.abs(marks)):
            return 10.0**power
    return _EPS * size


def _shortest(step: float, doubt: float) -> float:
    """The number with the fewest digits within `doubt` of `step`, so that a tenth is 0.1."""
    return next(short for digits in range(17) if abs((short := float(f"{step:.{digits}e}")) - step) <= doubt)
