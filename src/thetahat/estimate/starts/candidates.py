"""Start values for any likelihood: a curve fitted to the rows' rough estimates, then each family's own guesses."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, reduce
from operator import mul

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import factors, linear_names, names_in
from thetahat.engine.graph import GATHER, ONE, PARAMETER, Expr, constant
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.feasible import into_bounds
from thetahat.estimate.starts.sampler import INVERSES, WORKING, StartSampler
from thetahat.estimate.starts.varpro import fit_curve
from thetahat.families.base import REAL, Sample
from thetahat.language.factor import Factor
from thetahat.language.vectors import starts
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

_LINKS = (ops.exp, ops.expm1, ops.expit, ops.ndtr, ops.negative)


def behind_link(expr: Expr) -> Expr:
    """What is left when link functions and known factors are taken off: eta, for exposure*exp(eta)."""
    while (inner := _peel(expr)) is not None:
        expr = inner
    return expr


def _peel(expr: Expr) -> Expr | None:
    if expr.op in _LINKS:
        return expr.args[0]
    varying = [(base, power) for base, power in factors(expr).items() if base.has_parameters]
    return varying[0][0] if len(varying) == 1 and varying[0][0].op in _LINKS and varying[0][1] == 1 else None


def is_linear(expr: Expr) -> bool:
    """Whether an expression is linear in all its parameters."""
    names = names_in(expr)
    return len(linear_names(expr, names)) == len(names)


def typical_values(observation: Factor, rows: Rows) -> Array:
    """Each row's value, or a point of the interval in which it is known to lie."""
    if observation.kind != "between":
        return np.broadcast_to(data_values(observation.response, rows), rows.size)
    low, high = (np.broadcast_to(data_values(part, rows), rows.size) for part in observation.parts)
    low, high = np.where(np.isfinite(low), low, high), np.where(np.isfinite(high), high, low)
    return np.asarray(np.where(np.isfinite(low), (low + high) / 2, np.nanmedian(np.where(np.isfinite(low), low, 1.0))))


class StartCandidates:
    """Builds `count` candidates, statement by statement. The first of each fitted curve is the best guess.

    Parameters in `given` keep their values in `base`. With `shrink` below 1, curves are fitted to values pulled toward
    their mean, which keeps them inside limits such as p <= 1; with 0 no curve is fitted, and all is drawn. With
    `only_best`, no work goes into the candidates after the best guesses.
    """

    def __init__(
        self,
        likelihood: LogLikelihood,
        rows: Rows,
        rng: np.random.Generator,
        count: int,
        *,
        copies: int = 1,
        shrink: float = 1.0,
        base: Array | None = None,
        given: Collection[str] = (),
        only_best: bool = False,
    ) -> None:
        self.likelihood, self.transform, self.rows, self.rng = likelihood, likelihood.transform, rows, rng
        self.count, self.shrink, self.only_best = count, shrink, only_best
        start = np.clip(
            np.zeros(self.transform.size) if base is None else base, self.transform.low, self.transform.high
        )
        #: Each of the `count` guesses appears `copies` times, as an argument of several parameters has many solutions.
        self.theta = np.tile(start, (count * copies, 1))
        self.open = {name for name in self.transform.layout if name not in given}
        for name, values in starts(likelihood.model, likelihood.rows).items():
            if name in self.open:  # a vector whose start follows from the counts
                positive = likelihood.model.parameters[name].positive
                self.theta[:, self.transform.positions([name])] = np.log(values) if positive else values
            self.open.remove(name)
        #: How many leading candidates are best guesses.
        self.calm = 1
        with np.errstate(all="ignore"):
            for observation in sorted(likelihood.observations, key=lambda observation: not observation.by_row):
                self._observe(observation)
            self._rest()
            if self.transform.conditions:
                self.theta = into_bounds(likelihood, self.theta, rows)

    def _draw(self) -> StartSampler:
        return StartSampler(self.transform, self.rows, self.theta, self.open, self.rng, calm=self.calm)

    def _observe(self, observation: Factor) -> None:
        if self.open.isdisjoint(names_in(*observation.expressions)):
            return
        values, weights = typical_values(observation, self.rows), self.rows.frequencies
        fitted: dict[tuple[Expr, bytes], Array] = {}
        data = cache(lambda expr: np.broadcast_to(data_values(expr, self.rows), self.rows.size))

        def sample(theta: Array) -> Sample:
            def known(expr: Expr) -> Array | None:
                if not expr.has_parameters:
                    return data(expr)
                if not self.open.isdisjoint(names := names_in(expr)):
                    return None
                key = (
                    expr,
                    theta[self.transform.positions(n for n in names if n in self.transform.layout)].tobytes(),
                )
                if key not in fitted:
                    fitted[key] = self.likelihood.evaluate([expr], theta[None], self.rows)[0, 0]
                return fitted[key]

            return Sample(values, weights, known)

        varying = any(argument.expr.by_row for argument in observation.distribution.arguments())
        if self.shrink and varying and (pilot := observation.distribution.linked_argument(sample(self.theta[0]))):
            self._fit(observation, *pilot)
        targets: dict[Expr, Array] = {}
        for i in range(self.calm if self.only_best else self.count):
            for expr, value in observation.distribution.guess(
                sample(self.theta[i]), None if i < self.calm else self.rng
            ):
                targets.setdefault(expr, np.full(self.count, np.nan))[i] = value
        draw = self._draw()
        for expr in sorted(targets, key=lambda expr: len(names_in(expr))):
            draw.aim(expr, np.resize(targets[expr], len(self.theta)))
        for argument in observation.distribution.arguments():
            draw.vary(argument.expr)
        self.open = draw.open

    def _fit(self, observation: Factor, curve: Expr, working: Array) -> None:
        names = [name for name in names_in(curve) if name in self.open]
        if not names or not curve.by_row:
            return
        weights = self.rows.frequencies
        domain = next((a.domain for a in observation.distribution.arguments() if a.expr is curve), REAL)
        if domain == REAL:  # known error bars, or a known part of them, weight the rows
            known = [
                b**k
                for b, k in factors(observation.distribution.variance()).items()
                if b.by_row and not b.has_parameters
            ]
            weights = weights / data_values(reduce(mul, known, ONE), self.rows)
        if domain != REAL or is_linear(behind_link(curve)):
            curve, working = self._unlink(curve, working)
        weights = np.where(np.isfinite(working * weights), weights, 0.0)
        if not weights.any():
            return
        working = np.where(weights > 0, working, 0.0)
        if self.shrink < 1:
            working = self.shrink * working + (1 - self.shrink) * np.average(working, weights=weights)
        rows = Rows(self.rows.size, {**self.rows.columns, WORKING: working}, None if (weights == 1).all() else weights)
        fits = fit_curve(curve, self.transform, rows, self.theta[0], names, self.rng)[: self.count]
        if len(fits):
            at = self.transform.positions(names)
            self.theta[:, at] = fits[np.arange(len(self.theta)) % self.count % len(fits)][:, at]
            self.open -= set(names)
            self.calm = max(self.calm, len(fits))

    def _unlink(self, curve: Expr, working: Array) -> tuple[Expr, Array]:
        """Move link functions from the curve to the working values, as far as most of those allow it."""
        while (inner := _peel(curve)) is not None:
            if curve.op in _LINKS:
                moved = INVERSES[curve.op](working)
            else:
                known = reduce(mul, (base**k for base, k in factors(curve).items() if base is not inner), ONE)
                moved = working / data_values(known, self.rows)
            if np.isfinite(moved).mean() < 0.7:
                break
            curve, working = inner, moved
        return curve, working

    def _rest(self) -> None:
        """Parameters that only priors mention start within their own priors, or else near 1."""
        draw = self._draw()
        for name, law in self.likelihood.priors.items():
            if name in draw.open and draw.open.isdisjoint(names_in(*law.expressions[1:])) and not law.by_row:
                quartiles = [law.distribution.quantile(constant(p)) for p in (0.5, 0.25, 0.75)]
                values = self.likelihood.evaluate(quartiles, self.theta)[..., 0]
                draw.aim(law.response, values[np.arange(len(self.theta)) % 3, np.arange(len(self.theta))])
        draw.finish()


def is_bare(expr: Expr) -> bool:
    """Whether an argument is known or just one parameter, so that a guess at it settles the matter."""
    return not expr.has_parameters or behind_link(expr).op in (PARAMETER, GATHER)
