"""The AR or MA coefficients of an ARMA process, and their partial autocorrelations, as graphs.

1 - c1·z - ... - cp·z^p has its roots outside the unit circle if and only if the partial autocorrelations of the
autoregression with these coefficients all lie in (-1, 1) (Barndorff-Nielsen and Schou 1973; Monahan 1984).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from thetahat.engine.graph import PARAMETER, Expr


@dataclass(frozen=True)
class LagPolynomial:
    """1 - Σ coefficient·z^k for an autoregression, and 1 + Σ coefficient·z^k for a moving average."""

    coefficients: tuple[Expr, ...]
    is_moving_average: bool

    @property
    def sign(self) -> int:
        """What turns the coefficients into those of an autoregression with the same polynomial."""
        return -1 if self.is_moving_average else 1

    @property
    def edge(self) -> str:
        """The name, in messages, of the place where a root reaches the unit circle."""
        return "the edge of invertibility" if self.is_moving_average else "the edge of stationarity"

    @property
    def partials(self) -> list[Expr]:
        """The partial autocorrelations, from lag 1 up."""
        return partial_autocorrelations([self.sign * coefficient for coefficient in self.coefficients])

    @property
    def slacks(self) -> list[Expr]:
        """Expressions that are all positive while the roots lie outside the unit circle."""
        return [slack for partial in self.partials for slack in (1 - partial, 1 + partial)]

    @property
    def limits(self) -> list[int]:
        """The greatest size that each coefficient can then have."""
        order = len(self.coefficients)
        return [math.comb(order, lag) for lag in range(1, order + 1)]

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names, if each is a parameter of its own. Otherwise it is empty."""
        names = tuple(each.name for each in self.coefficients if each.op is PARAMETER)
        return names if len(set(names)) == len(self.coefficients) else ()


def partial_autocorrelations(ar: Sequence[Expr]) -> list[Expr]:
    """Those of an autoregression, from lag 1 up: the Durbin-Levinson recursion, run backwards."""
    partials = []
    coefficients = list(ar)
    while coefficients:
        last = coefficients.pop()
        partials.append(last)
        if len(coefficients) == 1:  # 1 + last cancels, which leaves it defined at last = -1
            coefficients = [coefficients[0] / (1 - last)]
        else:
            pairs = zip(coefficients, reversed(coefficients), strict=True)
            coefficients = [(own + last * mirrored) / ((1 - last) * (1 + last)) for own, mirrored in pairs]
    return partials[::-1]


def predictors_by_order(partials: Sequence[Expr]) -> list[list[Expr]]:
    """The coefficients of the best linear predictor from 0, 1, ..., p earlier values (Durbin-Levinson)."""
    predictors: list[list[Expr]] = [[]]
    for partial in partials:
        pairs = zip(predictors[-1], reversed(predictors[-1]), strict=True)
        predictors.append([*(own - partial * mirrored for own, mirrored in pairs), partial])
    return predictors
