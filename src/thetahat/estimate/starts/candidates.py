"""Start values for any likelihood: a curve fitted to the rows' rough estimates, then each family's own guesses."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache, partial, reduce
from operator import mul

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import factors, linear_names, names_in
from thetahat.engine.graph import GATHER, ONE, PARAMETER, Expr, constant
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import calling_in_batches
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.curve_problem import CurveProblem
from thetahat.estimate.starts.curves import CurveFits, CurveSearch
from thetahat.estimate.starts.feasible import into_bounds
from thetahat.estimate.starts.hazards import match_hazards
from thetahat.estimate.starts.ranges import StatedRanges
from thetahat.estimate.starts.sampler import INVERSE_FUNCTIONS, WORKING, StartSampler
from thetahat.families.base import REAL, Sample
from thetahat.language.factor import Factor
from thetahat.language.vectors import starts
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

_LINKS = (ops.exp, ops.expm1, ops.expit, ops.ndtr, ops.negative)
#: A link is undone only if this share of the working values lies in its range.
_INVERTIBLE_SHARE = 0.7


def behind_link(expr: Expr) -> Expr:
    """What is left when link functions and known factors are taken off: eta, for exposure*exp(eta)."""
    while (inner := _inside_link(expr)) is not None:
        expr = inner
    return expr


def _inside_link(expr: Expr) -> Expr | None:
    if expr.op in _LINKS:
        return expr.args[0]
    varying = [(base, power) for base, power in factors(expr).items() if base.has_parameters]
    return varying[0][0] if len(varying) == 1 and varying[0][0].op in _LINKS and varying[0][1] == 1 else None


def is_linear(expr: Expr) -> bool:
    """Whether an expression is linear in all its parameters."""
    names = names_in(expr)
    return len(linear_names(expr, names)) == len(names)


def is_bare(expr: Expr) -> bool:
    """Whether an argument is known or just one parameter, so that a guess at it settles the matter."""
    return not expr.has_parameters or behind_link(expr).op in (PARAMETER, GATHER)


def typical_values(observation: Factor, rows: Rows) -> Array:
    """Each row's value, or a point of the interval in which it is known to lie."""
    if not observation.is_between:
        return np.broadcast_to(data_values(observation.response, rows), rows.size)
    low, high = (np.broadcast_to(data_values(part, rows), rows.size) for part in observation.parts)
    low, high = np.where(np.isfinite(low), low, high), np.where(np.isfinite(high), high, low)
    has_end = np.isfinite(low)
    return np.where(has_end, (low + high) / 2, np.median(np.where(has_end, low, 1.0)))


class StartCandidates:
    """Builds `count` candidates, statement by statement. The first of each fitted curve is the best guess.

    Parameters in `given` keep their values in `base`. With `shrink` below 1, curves are fitted to values pulled toward
    their mean, which keeps them inside limits such as p <= 1; with 0 no curve is fitted, and all is drawn. With
    `only_best`, no work goes into the candidates after the best guesses. With `rough`, those are curves that are
    still on their way to a maximum.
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
        thorough: bool = False,
        rough: bool = False,
    ) -> None:
        self.likelihood, self.rows, self.rng = likelihood, rows, rng
        self.count, self.shrink, self.only_best = count, shrink, only_best
        self.thorough, self.rough = thorough, rough
        self.transform = likelihood.transform
        #: The fits of the last curve that needed a search.
        self.curve: CurveFits | None = None
        start = np.clip(0.0 if base is None else base, likelihood.low, likelihood.high)
        #: Each of the `count` guesses appears `copies` times, as an argument of several parameters has many solutions.
        self.theta = np.tile(start, (count * copies, 1))
        self.open = {name for name in self.transform.layout if name not in given}
        for block in dict.fromkeys(self.transform.joint.values()):
            if base is None or not base[self.transform.positions(block.names)].any():
                self.theta[:, self.transform.positions(block.names)] = block.starts(len(self.theta), rng)
        self.open -= self.transform.joint.keys()
        for name, values in starts(likelihood.model, likelihood.rows).items():
            if name in self.open:  # a vector whose start follows from the counts
                positive = likelihood.model.parameters[name].positive
                self.theta[:, self.transform.positions([name])] = np.log(values) if positive else values
            self.open.discard(name)
        #: How many leading candidates are best guesses.
        self.n_deterministic = 1
        with np.errstate(all="ignore"):
            for observation in sorted(likelihood.observations, key=lambda observation: not observation.by_row):
                self.rows = observation.own(rows)
                self._start_from(observation.unmasked)
            self.rows = rows
            self._start_from_priors()
            if self.transform.conditions:
                self.theta = into_bounds(likelihood, self.theta, rows)

    def _sampler(self) -> StartSampler:
        return StartSampler(
            self.transform, self.rows, self.theta, self.open, self.rng, n_deterministic=self.n_deterministic
        )

    def _start_from(self, observation: Factor) -> None:
        if self.open.isdisjoint(names_in(*observation.expressions)):
            return
        distribution = observation.distribution
        if distribution.written_hazards(observation.response):
            sampler = self._sampler()
            match_hazards(sampler, observation, self.likelihood.model)
            self.open = sampler.open
        sample_at = self._samples(observation)
        if self.shrink and any(argument.expr.by_row for argument in distribution.arguments()):
            linked = distribution.linked_argument(sample_at(self.theta[0]))
            if linked is not None:
                self._fit_curve(observation, *linked)
        targets: dict[Expr, Array] = {}
        for i in range(self.n_deterministic if self.only_best else self.count):
            rng = None if i < self.n_deterministic else self.rng
            for expr, value in distribution.guess(sample_at(self.theta[i]), rng):
                targets.setdefault(expr, np.full(self.count, np.nan))[i] = value
        sampler = self._sampler()
        for expr in sorted(targets, key=lambda expr: len(names_in(expr))):
            sampler.match(expr, np.resize(targets[expr], len(self.theta)))
        for argument in distribution.arguments():
            sampler.sample_scale(argument.expr)
        self.open = sampler.open

    def _samples(self, observation: Factor) -> Callable[[Array], Sample]:
        """A candidate -> the sample that a family guesses from, with the arguments that are settled by then."""
        values, weights = typical_values(observation, self.rows), self.rows.frequencies
        data = cache(lambda expr: np.broadcast_to(data_values(expr, self.rows), self.rows.size))
        evaluated: dict[tuple[Expr, bytes], Array] = {}

        def known(theta: Array, expr: Expr) -> Array | None:
            if not expr.has_parameters:
                return data(expr)
            names = names_in(expr)
            if not self.open.isdisjoint(names):
                return None
            at = self.transform.positions(name for name in names if name in self.transform.layout)
            key = expr, theta[at].tobytes()
            if key not in evaluated:
                evaluated[key] = self.likelihood.evaluate([expr], theta[None], self.rows)[0, 0]
            return evaluated[key]

        size = float(observation.counted(self.likelihood.rows).frequencies.sum())
        return lambda theta: Sample(values, weights, partial(known, theta), size)

    def _fit_curve(self, observation: Factor, curve: Expr, working: Array) -> None:
        names = [name for name in names_in(curve) if name in self.open]
        if not names or not curve.by_row:
            return
        weights = self.rows.frequencies
        domain = next((a.domain for a in observation.distribution.arguments() if a.expr is curve), REAL)
        if domain == REAL:  # known error bars, or a known part of them, weight the rows
            powers = factors(observation.distribution.variance()).items()
            known = [base**power for base, power in powers if base.by_row and not base.has_parameters]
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
        ranges = None if is_linear(curve) else StatedRanges(self.likelihood, names)
        with calling_in_batches():
            search = CurveSearch(CurveProblem(curve, self.transform, rows, self.theta[0], names, self.rng, ranges))
            found = search.rough_fits(self.count) if self.rough else search.run(self.thorough)
        if found.tried:
            self.curve = found
        fits = found.theta[: self.count]
        if len(fits):
            at = self.transform.positions(names)
            self.theta[:, at] = fits[np.arange(len(self.theta)) % self.count % len(fits)][:, at]
            self.open -= set(names)
            self.n_deterministic = max(self.n_deterministic, len(fits))

    def _unlink(self, curve: Expr, working: Array) -> tuple[Expr, Array]:
        """Move link functions from the curve to the working values, as far as most of those allow it."""
        while (inner := _inside_link(curve)) is not None:
            if curve.op in _LINKS:
                moved = INVERSE_FUNCTIONS[curve.op](working)
            else:
                known = reduce(mul, (base**k for base, k in factors(curve).items() if base is not inner), ONE)
                moved = working / data_values(known, self.rows)
            if np.isfinite(moved).mean() < _INVERTIBLE_SHARE:
                break
            curve, working = inner, moved
        return curve, working

    def _start_from_priors(self) -> None:
        """Parameters that only priors mention start within their own priors, or else near 1."""
        sampler = self._sampler()
        for name, prior in self.likelihood.priors.items():
            if name in sampler.open and sampler.open.isdisjoint(names_in(*prior.expressions[1:])) and not prior.by_row:
                quartiles = [prior.distribution.quantile(constant(p)) for p in (0.5, 0.25, 0.75)]
                values = self.likelihood.evaluate(quartiles, self.theta)[..., 0]
                sampler.match(prior.response, values[np.arange(len(self.theta)) % 3, np.arange(len(self.theta))])
        sampler.finish()
