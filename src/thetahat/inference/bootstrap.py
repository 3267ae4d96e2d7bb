"""The bootstrap: by rows, by clusters, or from the fitted model. All replicates are refitted in batches."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.errors import FitError, ModelError
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import Resampled, Simulated, replicate
from thetahat.findings import Finding
from thetahat.inference.bca import acceleration, bca_limits
from thetahat.likelihood.events import processes
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.bordered import MOST_DENSE, finite_part, fits_densely
from thetahat.numerics.bordered_curvature import BorderedCurvature, curvature_of
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.maximise import maximise
from thetahat.options import check_seed, one_of, whole_number
from thetahat.work import Workers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

KINDS = ("rows", "cluster", "parametric")
REPS, MAX_REPS = 2000, 1_000_000
_OPTIONS = {"sandwich": ("cluster",), "auto": ("reps",), "calibrated": ("reps",)}
#: This share of quick refits may fail without a finding. It moves a tail probability less than chance does.
USUAL_FAILURES = 0.02
#: Replicates in one task, so that workers can share them.
_MOST_AT_ONCE = 500
#: Resamples of fewer series than this vary too little, so by default such series are drawn from the model.
_FEWEST_SERIES = 20
#: A coordinate with more than this share of a null direction is not determined.
_IN_NULL_SPACE = 1e-6


@dataclass(frozen=True)
class Resampling:
    """The options of the methods that draw replicates. `cluster` numbers each row's cluster."""

    reps: int | None = None
    resample: str | None = None
    cluster: Index | None = None
    seed: int = 0
    workers: Workers = None

    def __post_init__(self) -> None:
        if self.reps is not None:
            object.__setattr__(self, "reps", whole_number(self.reps, "reps", MAX_REPS, least=20))
        check_seed(self.seed)
        if self.resample is not None:
            one_of(self.resample, "resample", KINDS)
        if self.cluster is not None and self.resample not in (None, "cluster"):
            raise ModelError(f'cluster resamples whole clusters, so it does not go with resample="{self.resample}".')

    def check(self, method: str) -> None:
        """Refuse the options that a method would ignore. The bootstrap takes them all."""
        allowed = _OPTIONS.get(method, ())
        for option, value in {"reps": self.reps, "resample": self.resample, "cluster": self.cluster}.items():
            if method != "bootstrap" and option not in allowed and value is not None:
                raise ModelError(f'{option} has no meaning for method="{method}". Did you mean method="bootstrap"?')


@dataclass(frozen=True)
class Replicates:
    """The estimates of each replicate, in the coordinates."""

    optimum: Optimum
    kind: str
    theta: Array
    converged: Mask
    #: Coordinates that a replicate does not determine, as when it lacks a level.
    lost: Mask
    #: The scores at the original estimate: of each unit, or of each simulated data set. And how often each occurred.
    scores: Array | csr_array
    counts: Array

    @property
    def reps(self) -> int:
        """How many were drawn."""
        return len(self.theta)

    def values(self, expr: Expr) -> Array:
        """An expression's value in each replicate that determines it."""
        likelihood = self.optimum.likelihood
        values = likelihood.evaluate([likelihood.transform.rewrite(expr)], self.theta)[0, :, 0]
        used = self.optimum.gradients([expr])[0] != 0
        return np.asarray(values[self.converged & ~self.lost[:, used].any(axis=1) & ~np.isnan(values)])

    def interval(self, expr: Expr, z: Array) -> tuple[Array, int]:
        """The BCa interval (Efron 1987) for the normal deviates z, and the number of failed replicates."""
        values, optimum = self.values(expr), self.optimum
        if len(values) < 10:
            return np.full(2, np.nan), self.reps - len(values)
        likelihood = optimum.likelihood
        estimate = likelihood.evaluate([likelihood.transform.rewrite(expr)], optimum.theta[None]).item()
        with np.errstate(all="ignore"):
            influence = self.scores @ (optimum.gradients([expr])[0] @ optimum.compact_covariance)
        return bca_limits(values, estimate, acceleration(influence, self.counts), z), self.reps - len(values)

    @cached_property
    def failed(self) -> int:
        """How many replicates left some parameter without an estimate."""
        return int(np.count_nonzero(~self.converged | self.lost.any(axis=1)))


def failures(name: str, failed: int, reps: int, quiet: float = 0.0, grave: float = 0.2) -> tuple[Finding, ...]:
    """The finding for more failed replicates than the share `quiet`. Past the share `grave` it is grave."""
    if failed <= quiet * reps:
        return ()
    message = (
        f"{failed:,} of {reps:,} replicates gave no estimate of {name}, and were left out. "
        "They tend to be the extreme ones, so the uncertainty may be understated."
    )
    return (Finding("failed_replicates", (name,), message, grave=failed > grave * reps),)


def bootstrap(optimum: Optimum, plan: Resampling) -> Replicates:
    """Draw the replicates and refit them. Latents' groups are kept whole, and crossed ones are simulated."""
    likelihood = optimum.likelihood
    if not fits_densely(len(optimum.theta), len(optimum.theta)):
        raise FitError(f'The bootstrap is for up to {MOST_DENSE:,} parameters. Use method="sandwich".')
    kind = plan.resample or ("rows" if plan.cluster is None else "cluster")
    units = None
    if kind == "cluster" and plan.cluster is None and likelihood.factorises:
        raise ModelError('resample="cluster" needs the column of the clusters, as in cluster="site".')
    if kind != "parametric":
        units = likelihood.units.clustered(plan.cluster)
        kind = "cluster" if not likelihood.factorises else kind
        outside = not all(factor.by_row for factor in likelihood.observations)
        by_default = plan.resample is None and plan.cluster is None
        few_series = (
            (likelihood.stepwise is not None or bool(likelihood.model.processes))
            and by_default
            and units.n < _FEWEST_SERIES
        )
        if outside or units.n < 2 or few_series:
            if not by_default:
                why = "An outside measurement cannot be resampled" if outside else "There is only one independent group"
                raise FitError(f'{why}. Use resample="parametric".')
            kind, units = "parametric", None
    source = Simulated(likelihood.simulator(), optimum.theta) if units is None else Resampled(likelihood, units)
    summarise = partial(_summary, optimum.theta if units is None else None)
    solver = partial(maximise, iterations=100, tolerance=1e-9)
    parts = replicate(
        source,
        optimum.theta,
        summarise,
        plan.reps or REPS,
        plan.seed,
        solver=solver,
        most=_MOST_AT_ONCE,
        label="Bootstrapping",
        workers=plan.workers,
    )
    theta, converged, lost, scores = (np.concatenate(part) for part in zip(*parts, strict=True))
    counts = np.full(len(theta), 1 / len(theta))
    if units is not None and likelihood.blocks is not None and not units.events:
        return Replicates(optimum, kind, theta, converged, lost, optimum.sparse_unit_scores(plan.cluster), units.counts)
    if units is not None:
        scores, counts = optimum.unit_scores(plan.cluster), units.counts
        if units.events:
            scores, counts = _as_events(optimum, scores, counts)
    return Replicates(optimum, kind, theta, converged, lost, np.nan_to_num(scores), counts)


def _as_events(optimum: Optimum, scores: Array, counts: Array) -> tuple[Array, Array]:
    """An event adds to the number of events too. A Poisson count is a binomial one among many empty units."""
    likelihood = optimum.likelihood
    for factor, expected in processes(likelihood.observations):
        slopes = likelihood.jacobian(ops.log(expected), optimum.theta[None])[0]
        scores = scores + factor.describes(likelihood.rows)[:, None] * slopes
    return np.vstack([scores, np.zeros(scores.shape[1])]), np.append(counts, 1e6 * counts.sum())


def _in_null_space(curvature: DenseCurvature | BorderedCurvature) -> Mask:
    if isinstance(curvature, BorderedCurvature):
        return curvature.null_shares() > _IN_NULL_SPACE
    eigenvalues, vectors = curvature.spectrum
    with np.errstate(all="ignore"):
        shares = vectors**2 / (vectors**2).sum(axis=2, keepdims=True)
    null = np.abs(eigenvalues) <= curvature.threshold
    return np.asarray(((shares > _IN_NULL_SPACE) & null[:, None]).any(axis=2))


def _summary(scored_at: Array | None, estimates: Estimates, _: np.random.Generator) -> tuple[Array, Mask, Mask, Array]:
    """The estimates, whether they converged, the coordinates that each leaves open, and any scores at a point."""
    lost = _in_null_space(estimates.curvature)
    doubtful = np.flatnonzero(lost.any(axis=1))
    if len(doubtful):
        # On an edge or a kink the likelihood has no curvature, and yet its slopes determine the coordinate.
        some = estimates[doubtful]
        outer = finite_part(some.likelihood.compact_outer_product(some.theta, some.dataset_index))
        lost[doubtful] &= _in_null_space(curvature_of(some.result.compact_information + outer, some.curvature.free))
    scores = np.empty((0, estimates.theta.shape[1]))
    if scored_at is not None:
        points = np.tile(scored_at, (len(estimates), 1))
        scores = estimates.likelihood.compact_derivatives(points, estimates.dataset_index)[1]
    return estimates.theta, estimates.converged, lost, scores
