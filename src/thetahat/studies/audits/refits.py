"""Maximum likelihood or MAP on a chunk of replicates: one batch, and `fit`'s own verdict on each that ends oddly."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.diagnosis.active import steep_shapes
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.diagnosis.regularity import is_peak
from thetahat.estimate.diagnosis.signal import shapeless
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.search import check_default_prior, is_simple, search
from thetahat.findings import all_clear
from thetahat.inference.batch import batch_intervals
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.intervals import intervals
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.optimize.maximise import best_of, maximise
from thetahat.optimize.trust_region import OptimizeResult, trust_region_newton
from thetahat.studies.audits.stage import drawn_bytes, possible

#: Further starts where there may be several maxima, in standard errors from the first end.
_JUMPS = (3.0, -3.0, 8.0, -8.0)
#: Of the ends on an edge or a kink, this many must pass the full verdict before the others are taken as they are.
_WITNESSES = 2
_BOOTSTRAP_REPS = 499


class Refits:
    """The fit to each set of `rows`, from the values `start`."""

    @np.errstate(all="ignore")
    def __init__(self, likelihood: LogLikelihood, rows: Rows, start: Array, rng: np.random.Generator) -> None:
        likelihood = likelihood.on(rows.single(0))
        check_default_prior(likelihood)
        self.likelihood, self.rows, self.objective = likelihood, rows, likelihood.on(rows)
        self._seed = int(rng.integers(1 << 31))
        self._sets, allowed = np.arange(rows.n_datasets), possible(likelihood, rows)
        terms = [] if not likelihood.factorises else likelihood.on(rows).terms
        rough = any(term.kinks or any(limit.edge and limit.closed for limit in term.constraints) for term in terms)
        # A start must be possible, and a wider spread often makes it so.
        options = (
            start + np.array([0, 1, 3])[:, None, None] * likelihood.transform.logged + np.zeros((rows.n_datasets, 1))
        )
        first = np.clip(options[0], self.objective.low, self.objective.high)
        if not (fine := np.isfinite(self.objective.value(first, self._sets))).all():
            first[~fine] = best_of(self.objective, options[:, ~fine], self._sets[~fine])[0]
        self.ends = ends = maximise(self.objective, first, self._sets, iterations=15 if rough else 100)
        if not (rough or not likelihood.factorises or is_simple(likelihood)):
            self._look_around(rng)

        inside, batch = self._inside(ends), likelihood.on(rows)
        sound = allowed & ends.converged & np.isfinite(ends.value)
        peak = sound & is_peak(self.objective, ends, self._sets, inside) & ~ends.sharp
        if likelihood.factorises:
            peak &= ~shapeless(batch, ends.theta, self._sets).any(axis=1)
            for steep in steep_shapes(batch, ends.theta, self._sets).values():
                peak &= ~steep
        self.peak: Mask = peak
        #: The smooth maxima inside all bounds, whose intervals come as a batch.
        self.plain: Mask = peak & (inside == (self.objective.low < self.objective.high)).all(axis=1)
        self.covariance = DenseCurvature(ends.information, inside).inverse()
        self._judged: dict[bytes, Optimum | None] = {}
        taken = peak.copy()
        if rough and len(at := np.flatnonzero(sound & ~peak & ~ends.sharp)):
            taken[at] = all(_usable(self.optimum(int(k))) for k in at[:_WITNESSES])
        #: The maxima on an edge of the support, whose plain profiles come as a batch too.
        self._edged: Mask = taken & ~peak & (not any(term.kinks for term in terms))
        #: Set -> its Solution, for those that the batch could not vouch for. None if no values make it possible.
        self.odd = {i: self.optimum(i) if allowed[i] else None for i in np.flatnonzero(~taken).tolist()}

    def _inside(self, ends: OptimizeResult) -> Mask:
        return np.asarray((ends.theta > self.objective.low) & (ends.theta < self.objective.high))

    def _look_around(self, rng: np.random.Generator) -> None:
        """Climb from further starts, and keep any higher peak."""
        origin, unit = self.ends.theta.copy(), np.median(conditional_errors(self.ends.information), axis=0)
        for jump, signs in zip(_JUMPS, rng.choice([-1.0, 1.0], (2, *origin.shape)).repeat(2, axis=0), strict=True):
            steps = np.clip(jump * signs * unit, -self.objective.max_step, self.objective.max_step)
            start = np.clip(origin + steps, self.objective.low, self.objective.high)
            other = trust_region_newton(self.objective, start, self._sets, iterations=25)
            higher = other.converged & (other.value > self.ends.value + 1e-4)
            if len(at := np.flatnonzero(higher)):
                at = at[is_peak(self.objective, other[at], at, self._inside(other[at]))]
                self.ends[at] = other[at]

    def optimum(self, i: int) -> Optimum | None:
        """One set's end, judged as `fit` would."""
        if (key := drawn_bytes(self.rows, i)) not in self._judged:
            own, end = self.likelihood.on(self.rows.single(i)), self.ends[[i]]
            found = diagnose(own, end) if np.isfinite(end.value[0]) else None
            grave = {"not_converged"} if found is None else {f.kind for f in found.findings if f.grave}
            if grave & {"not_converged", "unbounded"} and "too_few_data" not in grave:
                found = self.searched(i)
            self._judged[key] = found
        return self._judged[key]

    def searched(self, i: int) -> Optimum | None:
        """One set after `fit`'s full search."""
        own = self.likelihood.on(self.rows.single(i))
        ends = OptimizeResult.join([self.ends[[i]], search(own, np.random.default_rng(self._seed))])
        return diagnose(own, ends) if np.isfinite(ends.value).any() else None

    def missed(self, count: int) -> int:
        """In how many of the `count` worst-fitting peaks the full search finds a higher maximum."""
        if not self.likelihood.factorises or is_simple(self.likelihood):
            return 0
        worst = [i for i in np.argsort(self.ends.value, kind="stable") if self.peak[i]][:count]
        found = {i: self.searched(i) for i in worst}
        return sum(x is not None and _usable(x) and x.value > self.ends.value[i] + 1e-2 for i, x in found.items())

    @property
    def reasons(self) -> Counter[str]:
        """Why replicates failed."""
        return Counter(
            "impossible data" if found is None else next(f.kind for f in found.findings if f.grave)
            for found in self.odd.values()
            if not _usable(found)
        )

    def points(self) -> Array:
        """Each set's maximum in the coordinates: NaN if it failed, and far out if it is at a limit."""
        theta = self.ends.theta.copy()
        for i, found in self.odd.items():
            theta[i] = found.theta if found is not None and _usable(found) else np.nan
        return theta

    @np.errstate(all="ignore")
    def estimates(self, exprs: Sequence[Expr]) -> tuple[Array, Array]:
        """Estimates and standard errors, each (sets, expressions), and NaN where there are none."""
        likelihood, theta = self.likelihood, self.ends.theta
        internal = [likelihood.transform.rewrite(expr) for expr in exprs]
        values, errors = likelihood.evaluate(internal, theta)[..., 0].T.copy(), np.empty((len(theta), len(exprs)))
        on_bound = ~self._inside(self.ends) & (self.objective.low < self.objective.high)
        for k, expr in enumerate(internal):
            slopes = likelihood.jacobian(expr, theta)[:, 0]
            variance = np.einsum("bi,bi->b", slopes, (self.covariance @ slopes[..., None])[..., 0])
            errors[:, k] = np.where(self.peak & ~((slopes != 0) & on_bound).any(axis=1), np.sqrt(variance), np.nan)
        known: dict[int, tuple[Array, Array]] = {}
        for i, found in self.odd.items():
            if id(found) not in known:
                known[id(found)] = _estimates(found, exprs)
            values[i], errors[i] = known[id(found)]
        return values, errors

    def intervals(self, targets: Mapping[str, Expr], level: float, method: str) -> Array:
        """Shape (sets, targets, 2), with NaN where `fit.interval` would give none."""
        ends = np.full((self.rows.n_datasets, len(targets), 2), np.nan)
        batched: Index = np.flatnonzero((self.plain & (method != "bootstrap")) | (self._edged & (method == "profile")))
        if len(batched):
            theta, exprs = self.ends.theta[batched], list(targets.values())
            found = batch_intervals(
                self.likelihood, self.rows, theta, exprs, level, method, dataset_index=batched, seed=self._seed
            )
            ends[batched] = found.ends
        known: dict[bytes, Array] = {}
        unsettled = np.isnan(ends).any(axis=(1, 2)) | (self._edged & np.isinf(ends).any(axis=(1, 2)))
        for i in np.flatnonzero(unsettled).tolist():
            if (key := drawn_bytes(self.rows, i)) not in known:
                optimum = self.odd[i] if i in self.odd else self.optimum(i)
                known[key] = _intervals(optimum, targets, level, method, self._seed + i)
            ends[i] = known[key]
        return ends


def _usable(found: Optimum | None) -> bool:
    return found is not None and all_clear(found.findings)


def _estimates(found: Optimum | None, exprs: Sequence[Expr]) -> tuple[Array, Array]:
    """On a ridge, the targets that it leaves alone still have estimates."""
    if found is None or any(f.grave and f.kind != "unidentified" for f in found.findings):
        return np.full(len(exprs), np.nan), np.full(len(exprs), np.nan)
    lost = found.has("unidentified") & found.undetermined(found.gradients(exprs))
    return np.where(lost, np.nan, found.estimates(exprs)), found.errors(exprs)


def _intervals(found: Optimum | None, targets: Mapping[str, Expr], level: float, method: str, seed: int) -> Array:
    if found is None or found.has("not_converged"):
        return np.full((len(targets), 2), np.nan)
    plan = Resampling(_BOOTSTRAP_REPS if method == "bootstrap" else None, seed=seed)
    try:
        return np.array([tuple(interval) for interval in intervals(found, targets, level, method, resampling=plan)])
    except FitError:
        return np.full((len(targets), 2), np.nan)
