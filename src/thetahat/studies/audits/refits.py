"""Maximum likelihood or MAP on a chunk of replicates: one batch, and `fit`'s own verdict on each that ends oddly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import refit, widened_starts
from thetahat.estimate.search import check_default_prior, is_unimodal, search
from thetahat.estimate.status import Status, flagged
from thetahat.inference.batch import batch_intervals
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.intervals import intervals
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import conditional_errors
from thetahat.optimize.maximise import maximise
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.studies.audits.simulation import drawn_bytes, possible

#: Further starts where there may be several maxima, in standard errors from the first end.
_JUMPS = (3.0, -3.0, 8.0, -8.0)
#: Of the ends on an edge or a kink, this many must pass the full verdict before the others are taken as they are.
_WITNESSES = 2
_BOOTSTRAP_REPS = 499


class AuditFits:
    """The fit to each data set of `rows` from the values `start`, as `fit` would report it."""

    @np.errstate(all="ignore")
    def __init__(self, likelihood: LogLikelihood, rows: Rows, start: Array, rng: np.random.Generator) -> None:
        check_default_prior(likelihood.on(rows.single(0)))
        self.likelihood = likelihood = likelihood.on(rows)
        self.rows, self._seed, allowed = rows, int(rng.integers(1 << 31)), possible(likelihood, rows)
        terms = likelihood.terms if likelihood.factorises else ()
        rough = any(term.kinks or any(each.edge and each.closed for each in term.constraints) for term in terms)
        options = widened_starts(likelihood, start)
        first = np.clip(options[0], likelihood.low, likelihood.high)
        if len(impossible := np.flatnonzero(~np.isfinite(likelihood.value(first, np.arange(len(first)))))):
            first[impossible] = best_of(likelihood, options[:, impossible], impossible)[0]
        self.batch = refit(likelihood, first, partial(maximise, iterations=15 if rough else 100))
        if likelihood.factorises and not rough and not is_unimodal(likelihood):
            self._look_around(rng)

        sound = allowed & ~self.batch.has(Status.NOT_CONVERGED | Status.ON_SPIKE)
        self.smooth: Mask = sound & ~self.batch.has(Status.NONREGULAR | Status.NO_SIGNAL)
        #: The smooth maxima inside all bounds, whose intervals come as a batch.
        self.regular: Mask = self.smooth & ~self.batch.has(Status.AT_BOUND)
        self._judged: dict[bytes, Optimum | None] = {}
        taken = self.smooth.copy()
        if rough and len(at := np.flatnonzero(sound & ~self.smooth)):
            taken[at] = all(_usable(self.optimum(int(k))) for k in at[:_WITNESSES])
        #: The maxima on an edge of the support, whose plain profiles come as a batch too.
        self._edged: Mask = taken & ~self.smooth & (not any(term.kinks for term in terms))
        #: Data set -> its Optimum, for those that the batch could not vouch for. None if no values make it possible.
        self.diagnosed = {i: self.optimum(i) if allowed[i] else None for i in np.flatnonzero(~taken).tolist()}

    def _look_around(self, rng: np.random.Generator) -> None:
        """Climb from further starts, and keep any higher peak."""
        likelihood, origin = self.likelihood, self.batch.theta
        unit = np.median(conditional_errors(self.batch.result.information), axis=0)
        for jump, signs in zip(_JUMPS, rng.choice([-1.0, 1.0], (2, *origin.shape)).repeat(2, axis=0), strict=True):
            steps = np.clip(jump * signs * unit, -likelihood.max_step, likelihood.max_step)
            other = refit(likelihood, origin + steps, partial(trust_region_newton, iterations=25))
            higher = other.converged & (other.value > self.batch.value + 1e-4)
            if higher.any():
                higher[higher] = ~other[higher].has(Status.NOT_QUADRATIC)
                self.batch = self.batch.replaced(higher, other)

    def optimum(self, i: int) -> Optimum | None:
        """One data set's optimum, judged as `fit` would."""
        if (key := drawn_bytes(self.rows, i)) not in self._judged:
            found = self.batch.optimum(i) if np.isfinite(self.batch.value[i]) else None
            lost = found is None or found.has(Status.NOT_CONVERGED | Status.ON_SPIKE)
            if lost and not (found and found.has(Status.TOO_FEW_DATA)):
                found = self.searched(i)
            self._judged[key] = found
        return self._judged[key]

    def searched(self, i: int) -> Optimum | None:
        """One set after `fit`'s full search."""
        own = self.likelihood.on(self.rows.single(i))
        ends = OptimizeResult.join([self.batch.result[[i]], search(own, np.random.default_rng(self._seed))])
        return diagnose(own, ends) if np.isfinite(ends.value).any() else None

    def missed(self, count: int) -> int:
        """In how many of the `count` worst-fitting peaks the full search finds a higher maximum."""
        if not self.likelihood.factorises or is_unimodal(self.likelihood):
            return 0
        worst = [i for i in np.argsort(self.batch.value, kind="stable") if self.smooth[i]][:count]
        found = {i: self.searched(i) for i in worst}
        return sum(x is not None and _usable(x) and x.value > self.batch.value[i] + 1e-2 for i, x in found.items())

    @property
    def reasons(self) -> Counter[str]:
        """Why replicates failed."""
        return Counter(
            "impossible data" if found is None else next(f.kind for f in found.findings if f.grave)
            for found in self.diagnosed.values()
            if not _usable(found)
        )

    def points(self) -> Array:
        """Each set's maximum in the coordinates: NaN if it failed, and far out if it is at a limit."""
        theta = self.batch.theta.copy()
        for i, found in self.diagnosed.items():
            theta[i] = found.theta if found is not None and _usable(found) else np.nan
        return theta

    @np.errstate(all="ignore")
    def estimates(self, exprs: Sequence[Expr]) -> tuple[Array, Array]:
        """Estimates and standard errors, each (sets, expressions), and NaN where there are none."""
        at_bound = flagged(self.batch.status, Status.AT_BOUND)[:, None]
        regular = self.smooth[:, None] & ~((self.batch.gradients(exprs) != 0) & at_bound).any(axis=2)
        values, errors = self.batch.values(exprs), np.where(regular, self.batch.errors(exprs), np.nan)
        known: dict[int, tuple[Array, Array]] = {}
        for i, found in self.diagnosed.items():
            if id(found) not in known:
                known[id(found)] = _estimates(found, exprs)
            values[i], errors[i] = known[id(found)]
        return values, errors

    def intervals(self, targets: Mapping[str, Expr], level: float, method: str) -> Array:
        """Shape (sets, targets, 2), with NaN where `fit.interval` would give none."""
        ends = np.full((self.rows.n_datasets, len(targets), 2), np.nan)
        batched: Index = np.flatnonzero(
            (self.regular & (method != "bootstrap")) | (self._edged & (method == "profile"))
        )
        if len(batched):
            found = batch_intervals(self.batch[batched], list(targets.values()), level, method, seed=self._seed)
            ends[batched] = found.ends
        known: dict[bytes, Array] = {}
        unsettled = np.isnan(ends).any(axis=(1, 2)) | (self._edged & np.isinf(ends).any(axis=(1, 2)))
        for i in np.flatnonzero(unsettled).tolist():
            if (key := drawn_bytes(self.rows, i)) not in known:
                optimum = self.diagnosed[i] if i in self.diagnosed else self.optimum(i)
                known[key] = _intervals(optimum, targets, level, method, self._seed + i)
            ends[i] = known[key]
        return ends


def _usable(found: Optimum | None) -> bool:
    return found is not None and not found.has(Status.GRAVE)


def _estimates(found: Optimum | None, exprs: Sequence[Expr]) -> tuple[Array, Array]:
    """On a ridge, the targets that it leaves alone still have estimates."""
    if found is None or found.has(Status.GRAVE & ~Status.UNIDENTIFIED):
        return np.full(len(exprs), np.nan), np.full(len(exprs), np.nan)
    lost = found.has(Status.UNIDENTIFIED) & found.undetermined(found.gradients(exprs))
    return np.where(lost, np.nan, found.values(exprs)), found.errors(exprs)


def _intervals(found: Optimum | None, targets: Mapping[str, Expr], level: float, method: str, seed: int) -> Array:
    if found is None or found.has(Status.NOT_CONVERGED):
        return np.full((len(targets), 2), np.nan)
    plan = Resampling(_BOOTSTRAP_REPS if method == "bootstrap" else None, seed=seed)
    try:
        return np.array([tuple(interval) for interval in intervals(found, targets, level, method, resampling=plan)])
    except FitError:
        return np.full((len(targets), 2), np.nan)
