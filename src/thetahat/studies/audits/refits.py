"""Maximum likelihood or MAP on a batch of replicates, with the results that `fit` would give at far less cost.

All are refitted at once from the true values, and from further starts if there may be several maxima. One that does not
end on a smooth maximum is diagnosed on its own, and searched in full if need be. Equal data sets share that work.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypeGuard

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import refit, widened_starts
from thetahat.estimate.search import check_default_prior, is_unimodal, search
from thetahat.estimate.status import Status, flagged
from thetahat.inference.batch import batch_intervals
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.intervals import intervals
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.studies.audits.simulation import drawn_bytes, possible

#: Further starts where there may be several maxima, in standard errors from the first maximum.
_OFFSETS = (3.0, -3.0, 8.0, -8.0)
#: A further start must gain this much log-likelihood, or it has found the same maximum.
_HIGHER = 1e-4
#: A full search that gains less than this would not change an audit's figures.
_MISSED = 1e-2
#: Of the maxima on an edge or a kink, this many must pass a full diagnosis before the others are taken as they are.
_SPOT_CHECKS = 2
_BOOTSTRAP_REPS = 499
_FAILED = Status.NOT_CONVERGED | Status.ON_SPIKE


class AuditFits:
    """The fit to each data set of `rows` from the values `start`."""

    @np.errstate(all="ignore")
    def __init__(self, likelihood: LogLikelihood, rows: Rows, start: Array, rng: np.random.Generator) -> None:
        check_default_prior(likelihood.on(rows.single(0)))
        self.likelihood = likelihood = likelihood.on(rows)
        self.rows = rows
        self._seed = int(rng.integers(1 << 31))
        self._optima: dict[bytes, Optimum | None] = {}
        terms = likelihood.terms if likelihood.factorises else ()
        has_kinks = any(term.kinks for term in terms)
        nonsmooth = has_kinks or any(each.edge and each.closed for term in terms for each in term.constraints)

        solver = partial(maximise, iterations=15 if nonsmooth else 100)
        self.batch = refit(likelihood, _feasible_starts(likelihood, start), solver)
        if likelihood.factorises and not nonsmooth and not is_unimodal(likelihood):
            self.batch = _with_further_starts(self.batch, rng)

        in_support = possible(likelihood, rows)
        converged = in_support & ~self.batch.has(_FAILED)
        self._smooth = converged & ~self.batch.has(Status.NONREGULAR | Status.NO_SIGNAL)
        #: The smooth maxima inside all bounds, whose intervals come as a batch.
        self.regular: Mask = self._smooth & ~self.batch.has(Status.AT_BOUND)
        trusted = self._smooth.copy()
        if nonsmooth:
            others = np.flatnonzero(converged & ~self._smooth)
            trusted[others] = all(_usable(self._optimum(i)) for i in others[:_SPOT_CHECKS].tolist())
        #: The maxima on an edge of the support, whose profile intervals come as a batch too.
        self._on_edge: Mask = trusted & ~self._smooth & (not has_kinks)
        #: Data set -> its Optimum, where the batch's result is not enough. None if no values make the data possible.
        self.diagnosed = {i: self._optimum(i) if in_support[i] else None for i in np.flatnonzero(~trusted).tolist()}

    def _optimum(self, i: int) -> Optimum | None:
        """One data set's optimum, diagnosed in full."""
        key = drawn_bytes(self.rows, i)
        if key not in self._optima:
            optimum = self.batch.optimum(i) if np.isfinite(self.batch.value[i]) else None
            if optimum is None or (optimum.has(_FAILED) and not optimum.has(Status.TOO_FEW_DATA)):
                optimum = self._searched(i)
            self._optima[key] = optimum
        return self._optima[key]

    def _searched(self, i: int) -> Optimum | None:
        """One data set's optimum after `fit`'s full search."""
        likelihood = self.likelihood.on(self.rows.single(i))
        maxima = OptimizeResult.join([self.batch.result[[i]], search(likelihood, np.random.default_rng(self._seed))])
        return diagnose(likelihood, maxima) if np.isfinite(maxima.value).any() else None

    def missed(self, count: int) -> int:
        """In how many of the `count` worst-fitting replicates a full search finds a higher maximum."""
        if not self.likelihood.factorises or is_unimodal(self.likelihood):
            return 0
        order = np.argsort(self.batch.value, kind="stable")
        optima = {i: self._searched(i) for i in order[self._smooth[order]][:count]}
        return sum(_usable(optimum) and optimum.value > self.batch.value[i] + _MISSED for i, optimum in optima.items())

    @property
    def reasons(self) -> Counter[str]:
        """Why replicates failed."""
        return Counter(
            "impossible data" if optimum is None else next(f.kind for f in optimum.findings if f.grave)
            for optimum in self.diagnosed.values()
            if not _usable(optimum)
        )

    def points(self) -> Array:
        """Each data set's maximum in the coordinates: NaN if it failed, and far out if it is at a limit."""
        theta = self.batch.theta.copy()
        for i, optimum in self.diagnosed.items():
            theta[i] = optimum.theta if _usable(optimum) else np.nan
        return theta

    @np.errstate(all="ignore")
    def estimates(self, exprs: Sequence[Expr]) -> tuple[Array, Array]:
        """Estimates and standard errors, each (data sets, expressions), and NaN where there are none."""
        at_bound = flagged(self.batch.status, Status.AT_BOUND)[:, None]
        has_error = self._smooth[:, None] & ~((self.batch.gradients(exprs) != 0) & at_bound).any(axis=2)
        values = self.batch.values(exprs)
        errors = np.where(has_error, self.batch.errors(exprs), np.nan)
        distinct = {optimum: _estimates(optimum, exprs) for optimum in set(self.diagnosed.values())}
        for i, optimum in self.diagnosed.items():
            values[i], errors[i] = distinct[optimum]
        return values, errors

    def intervals(self, targets: Mapping[str, Expr], level: float, method: str) -> Array:
        """Shape (data sets, targets, 2), with NaN where `fit.interval` would give none."""
        limits = np.full((self.rows.n_datasets, len(targets), 2), np.nan)
        batched = self.regular | self._on_edge if method == "profile" else self.regular
        if method != "bootstrap" and batched.any():
            found = batch_intervals(self.batch[batched], list(targets.values()), level, method, seed=self._seed)
            limits[batched] = found.ends
        unsettled = np.isnan(limits).any(axis=(1, 2)) | (self._on_edge & np.isinf(limits).any(axis=(1, 2)))
        known: dict[bytes, Array] = {}
        for i in np.flatnonzero(unsettled).tolist():
            key = drawn_bytes(self.rows, i)
            if key not in known:
                optimum = self.diagnosed[i] if i in self.diagnosed else self._optimum(i)
                known[key] = _intervals(optimum, targets, level, method, self._seed + i)
            limits[i] = known[key]
        return limits


def _feasible_starts(likelihood: LogLikelihood, start: Array) -> Array:
    """`start` for each data set, with wider spreads where it makes the data impossible."""
    options = widened_starts(likelihood, start)
    starts: Array = np.clip(options[0], likelihood.low, likelihood.high)
    impossible = np.flatnonzero(~np.isfinite(likelihood.value(starts, np.arange(len(starts)))))
    if len(impossible):
        starts[impossible] = best_of(likelihood, options[:, impossible], impossible)[0]
    return starts


def _with_further_starts(first: Estimates, rng: np.random.Generator) -> Estimates:
    """The best smooth maximum of each data set, from starts on either side of its first in random directions."""
    likelihood = first.likelihood
    unit = np.median(conditional_errors(first.result.information), axis=0)
    directions = rng.choice([-1.0, 1.0], (2, *first.theta.shape)).repeat(2, axis=0)
    best = first
    for offset, direction in zip(_OFFSETS, directions, strict=True):
        steps = np.clip(offset * direction * unit, -likelihood.max_step, likelihood.max_step)
        other = refit(likelihood, first.theta + steps, partial(trust_region_newton, iterations=25))
        higher = other.converged & (other.value > best.value + _HIGHER)
        if higher.any():
            higher[higher] = ~other[higher].has(Status.NOT_QUADRATIC)
            best = best.replaced(higher, other)
    return best


def _usable(optimum: Optimum | None) -> TypeGuard[Optimum]:
    return optimum is not None and not optimum.has(Status.GRAVE)


def _estimates(optimum: Optimum | None, exprs: Sequence[Expr]) -> tuple[Array, Array]:
    """On a ridge, the targets that it leaves alone still have estimates."""
    if optimum is None or optimum.has(Status.GRAVE & ~Status.UNIDENTIFIED):
        return np.full(len(exprs), np.nan), np.full(len(exprs), np.nan)
    lost = optimum.has(Status.UNIDENTIFIED) & optimum.undetermined(optimum.gradients(exprs))
    return np.where(lost, np.nan, optimum.values(exprs)), optimum.errors(exprs)


def _intervals(optimum: Optimum | None, targets: Mapping[str, Expr], level: float, method: str, seed: int) -> Array:
    if optimum is None or optimum.has(Status.NOT_CONVERGED):
        return np.full((len(targets), 2), np.nan)
    plan = Resampling(_BOOTSTRAP_REPS if method == "bootstrap" else None, seed=seed)
    try:
        return np.array([tuple(interval) for interval in intervals(optimum, targets, level, method, resampling=plan)])
    except FitError:
        return np.full((len(targets), 2), np.nan)
