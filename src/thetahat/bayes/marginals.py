"""The closed-form marginals of conjugate posteriors. Their arguments are arrays, one element a level or a row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array


class ExactMarginal(Protocol):
    """Independent distributions. A mean that does not exist is NaN or infinite, and so is a variance."""

    def moments(self) -> tuple[Array, Array]:
        """The means and the variances."""

    def quantile(self, p: Array | float) -> Array:
        """The values below which the probability is p."""

    def tail(self, x: Array | float, upper: bool) -> Array:
        """The probabilities above, or below, x."""


@dataclass(frozen=True)
class BetaMarginal:
    """beta(a, b)."""

    a: Array
    b: Array

    def moments(self) -> tuple[Array, Array]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))

    def quantile(self, p: Array | float) -> Array:
        return np.asarray(special.betaincinv(self.a, self.b, p))

    def tail(self, x: Array | float, upper: bool) -> Array:
        return np.asarray((special.betaincc if upper else special.betainc)(self.a, self.b, np.clip(x, 0, 1)))


@dataclass(frozen=True)
class GammaPowerMarginal:
    """λ^power, where λ is gamma(shape, rate): a rate, a mean time, a variance or a standard deviation."""

    shape: Array
    rate: Array
    power: float

    def moments(self) -> tuple[Array, Array]:
        shape, power = self.shape, self.power
        with np.errstate(all="ignore"):
            mean = np.where(shape + power > 0, special.poch(shape, power) * self.rate**-power, np.inf)
            # The exact excess of E[X²] over E[X]² cancels for a large shape, where its expansion takes over.
            exact = special.poch(shape + power, power) / special.poch(shape, power) - 1
            excess = np.where(shape < 1e5, exact, np.expm1(power**2 / (shape + power - 0.5)))
            return mean, np.where(shape + 2 * power > 0, mean**2 * excess, np.inf)

    def quantile(self, p: Array | float) -> Array:
        inverse = special.gammaincinv if self.power > 0 else special.gammainccinv
        with np.errstate(divide="ignore"):
            return np.asarray((inverse(self.shape, p) / self.rate) ** self.power)

    def tail(self, x: Array | float, upper: bool) -> Array:
        with np.errstate(divide="ignore"):
            at = self.rate * np.maximum(x, 0.0) ** (1 / self.power)
        return np.asarray((special.gammaincc if upper == (self.power > 0) else special.gammainc)(self.shape, at))


@dataclass(frozen=True)
class StudentMarginal:
    """student_t(df, loc, scale), which is the normal for an infinite df."""

    df: float
    loc: Array
    scale: Array

    def moments(self) -> tuple[Array, Array]:
        variance = self.scale**2 / (1 - 2 / self.df) if self.df > 2 else np.where(self.scale > 0, np.inf, 0.0)
        return self.loc if self.df > 1 else self.loc * np.nan, variance

    def quantile(self, p: Array | float) -> Array:
        return np.asarray(self.loc + self.scale * special.stdtrit(self.df, p))

    def tail(self, x: Array | float, upper: bool) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(special.stdtr(self.df, (self.loc - x if upper else x - self.loc) / self.scale))


@dataclass(frozen=True)
class AffineMarginal:
    """shift + factor × another marginal."""

    inner: ExactMarginal
    factor: Array
    shift: Array | float = 0.0

    def moments(self) -> tuple[Array, Array]:
        mean, variance = self.inner.moments()
        return self.shift + self.factor * mean, self.factor**2 * variance

    def quantile(self, p: Array | float) -> Array:
        return self.shift + self.factor * self.inner.quantile(np.where(self.factor < 0, 1 - p, p))

    def tail(self, x: Array | float, upper: bool) -> Array:
        at = (x - self.shift) / self.factor
        return np.where(self.factor < 0, self.inner.tail(at, not upper), self.inner.tail(at, upper))
