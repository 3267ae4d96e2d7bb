"""Confidence intervals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from thetahat.engine.algebra import linear_names, names_in
from thetahat.engine.graph import Expr
from thetahat.errors import ModelError, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.inference.bootstrap import USUAL_FAILURES, Resampling, bootstrap, failures
from thetahat.inference.calibration import Calibration, CalibrationOptions
from thetahat.inference.nonsmooth import without_flat
from thetahat.inference.profile_intervals import normal_deviates, profile_intervals
from thetahat.inference.profiles import beats_maximum
from thetahat.inference.satterthwaite import degrees_of_freedom, of_fixed_effects, t_deviates, t_roots
from thetahat.inference.standard_errors import sandwich
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.result import Result
from thetahat.tables.output import make_frame
from thetahat.work import progress

METHODS = ("auto", "wald", "profile", "calibrated", "sandwich", "bootstrap")
SIDES = ("both", "lower", "upper")
_MOST_NAMES = 12
_AT_POLE = Finding(
    "unbounded",
    (),
    "The data allow a shape of -1, below which the likelihood is infinite. The intervals assume that it is no lower.",
)


@dataclass(frozen=True, repr=False)
class Interval(Result):
    """An interval for one target, which unpacks as `low, high`. An open end is infinite, and an unknown one NaN.

    `detail` says how a calibrated interval got its cut-offs, or what a bootstrap resampled. Of `reps` replicates, the
    `failed` ones were left out and not drawn again.
    """

    target: str
    estimate: float
    low: float
    high: float
    level: float
    method: str
    findings: tuple[Finding, ...] = ()
    detail: str = ""
    reps: int = 0
    failed: int = 0
    #: Internal: the library whose frame `table` gives.
    frame: str = field(default="polars", compare=False)

    _exported = ("target", "estimate", "low", "high", "level", "method", "findings", "detail", "reps", "failed")

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, end: int) -> float:
        return (self.low, self.high)[end]

    def table(self) -> Any:
        """A frame of one row, with the columns name, estimate, low, high, level and method."""
        numbers = {key: np.array([getattr(self, key)], dtype=float) for key in ("estimate", "low", "high", "level")}
        return make_frame({"name": [self.target], **numbers, "method": [self.method]}, self.frame)

    def plot(self, *, ax: Any = None) -> Any:
        """A matplotlib figure of the estimate on its interval."""
        from thetahat.report.outcome_plots import plot_interval

        return plot_interval(self, ax)

    def _text(self) -> str:
        notes = [self.detail] if self.detail else []
        if self.reps:
            notes.append(f"{self.reps:,} replicates")
        head = f"{self.target} = {self.estimate:.6g}, {100 * self.level:g} % {self.method} interval"
        ends = f"[{self.low:.6g}, {self.high:.6g}]" + (f" ({', '.join(notes)})" if notes else "")
        return "\n".join([f"{head} {ends}", *map(str, self.findings)])


def check_request(level: float, method: str, side: str) -> None:
    """Refuse a level, method or side that does not exist."""
    check_level(level)
    for value, choices, option in ((method, METHODS, "method"), (side, SIDES, "side")):
        if value not in choices:
            raise ModelError(f"An interval has no {option} {value!r}.{suggestion(str(value), choices)}")


@progress("Finding intervals")
def intervals(
    optimum: Optimum,
    targets: Mapping[str, Expr],
    level: float,
    method: str,
    side: str = "both",
    resampling: Resampling | None = None,
    *,
    in_passing: bool = False,
) -> list[Interval]:
    """Intervals for several expressions at once. `side="lower"` gives a lower limit, with the upper end open.

    Those that are found `in_passing`, as for printing, spend less on simulation.
    """
    check_request(level, method, side)
    plan, z = resampling or Resampling(), normal_deviates(level, side)
    plan.check(method)
    estimates = optimum.values(list(targets.values())).tolist() if targets else []
    label = "profile" if method == "auto" else method
    found = {
        name: _with(Interval(name, value, value, value, level, label), z, value, inherited(optimum, expr, name))
        for (name, expr), value in zip(targets.items(), estimates, strict=True)
    }
    varying = {name: expr for name, expr in targets.items() if expr.has_parameters}
    if optimum.likelihood.is_restricted and method not in ("sandwich", "bootstrap") and not optimum.degenerate:
        fixed = dict(compress(varying.items(), of_fixed_effects(optimum.likelihood, list(varying.values()))))
        found |= _by_satterthwaite(optimum, fixed, found, z, wald=method == "wald")
        varying = {name: expr for name, expr in varying.items() if name not in fixed}
        method = "wald" if method == "wald" else "profile"  # the calibrations are those of maximum likelihood
    exprs = list(varying.values())
    if not varying or optimum.degenerate:
        found |= {name: _with(found[name], z, math.nan) for name in varying}
    elif method in ("wald", "sandwich"):
        errors = optimum.errors(exprs, sandwich(optimum, plan.cluster) if method == "sandwich" else None)
        for name, error in zip(varying, without_flat(optimum, exprs, errors), strict=True):
            with np.errstate(invalid="ignore"):
                found[name] = _with(found[name], z, found[name].estimate + z * error)
    elif method == "bootstrap" and _replicates_can_spread(optimum, exprs):
        replicates = bootstrap(optimum, plan)
        for name, expr in varying.items():
            ends, failed = replicates.interval(expr, z)
            if ends[0] == ends[1] and optimum.has(Status.BOUNDARY):  # all the replicates lie on the bound
                found[name] = intervals(optimum, {name: expr}, level, "calibrated", side, Resampling(seed=plan.seed))[0]
            else:
                interval = _with(found[name], z, ends, failures(name, failed, replicates.reps))
                found[name] = replace(interval, detail=replicates.kind, reps=replicates.reps, failed=failed)
    else:
        options = None
        if method != "profile":
            options = CalibrationOptions(method != "auto", plan.reps, plan.seed, in_passing=in_passing)
        for name, profile in zip(varying, profile_intervals(optimum, exprs, z, options), strict=True):
            extra = (_AT_POLE,) if profile.at_pole else beaten(optimum, name, profile.excess)
            if profile.out_of_range:
                extra += (_out_of_range(name, level),)
            extra += failures(name, profile.failed, profile.reps, quiet=USUAL_FAILURES, grave=1.0)
            found[name] = replace(
                _with(found[name], z, profile.ends, extra),
                method="profile" if profile.calibration is Calibration.NONE else "calibrated",
                detail=profile.calibration.value,
                reps=profile.reps,
                failed=profile.failed,
            )
    return [_explained(interval) for interval in found.values()]


def parameter_intervals(optimum: Optimum, level: float, frame: str) -> dict[str, Interval]:
    """Wald intervals for all the free parameters, within their bounds. Their cost is linear in the number of levels."""
    transform, values = optimum.likelihood.transform, optimum.parameters()
    unknowns = transform.parameters.values()
    errors = np.nan if optimum.degenerate else optimum.parameter_errors()
    low, high = (np.concatenate([getattr(unknown, side) for unknown in unknowns]) for side in ("low", "high"))
    with np.errstate(invalid="ignore"):
        ends = np.clip(values + normal_deviates(level, "both")[:, None] * errors, low, high)
    owners = [unknown.name for unknown in unknowns for _ in range(unknown.size)]
    # A finding about thousands of levels is repeated in each interval, so there it goes without their names.
    named = [(replace(f, names=()) if len(f.names) > _MOST_NAMES else f, set(f.names)) for f in optimum.findings]
    found = {}
    rows = zip(transform.labels, owners, values.tolist(), *ends.tolist(), strict=True)
    for name, owner, value, lower, upper in compress(rows, optimum.free):
        findings = tuple(finding for finding, names in named if _bears_on(finding, names, {name, owner}))
        found[name] = _explained(Interval(name, value, lower, upper, level, "wald", findings, frame=frame))
    return found


def _with(interval: Interval, z: Array, ends: Array | float, extra: tuple[Finding, ...] = ()) -> Interval:
    """The interval with these ends, but open where z is infinite, and with further findings."""
    low, high = np.where(np.isinf(z), z, ends).tolist()
    return replace(interval, low=low, high=high, findings=interval.findings + extra)


def _by_satterthwaite(
    optimum: Optimum, targets: Mapping[str, Expr], found: Mapping[str, Interval], z: Array, wald: bool
) -> dict[str, Interval]:
    """Student's intervals for targets in a REML fit's fixed effects. Nonlinear ones are profiled unless `wald`."""
    exprs = list(targets.values())
    if not exprs:
        return {}
    errors = without_flat(optimum, exprs, optimum.errors(exprs))
    dfs = degrees_of_freedom(optimum, optimum.gradients(exprs))
    result = {}
    for (name, expr), error, df in zip(targets.items(), errors, dfs, strict=True):
        if wald or len(linear_names(expr, names_in(expr))) == len(names_in(expr)):
            method = "wald"
            with np.errstate(invalid="ignore"):
                ends = found[name].estimate + t_deviates(df, z) * error
        else:
            method = "profile"
            ends = profile_intervals(optimum, [expr], t_roots(df, z), None)[0].ends
        result[name] = replace(_with(found[name], z, ends), method=method, detail=f"Satterthwaite's t on {df:.4g} df")
    return result


def _replicates_can_spread(optimum: Optimum, exprs: list[Expr]) -> bool:
    """Replicates never pass the largest value, and they are as separated or as undetermined as the data are."""
    if optimum.has(Status.SEPARATED | Status.UNIDENTIFIED) and optimum.undetermined(optimum.gradients(exprs)).any():
        return False
    return not (optimum.has(Status.NONREGULAR) and any(each.edge for each in optimum.likelihood.row_term.constraints))


def inherited(optimum: Optimum, expr: Expr, name: str) -> tuple[Finding, ...]:
    """The fit's findings that bear on a target."""
    own = {name, *names_in(expr)}
    return tuple(finding for finding in optimum.findings if _bears_on(finding, set(finding.names), own))


def _bears_on(finding: Finding, its_names: set[str], names: set[str]) -> bool:
    return finding.grave or finding.kind == "multimodal" or not names.isdisjoint(its_names)


def beaten(optimum: Optimum, name: str, excess: float) -> tuple[Finding, ...]:
    """The finding for a profile that rose above the supposed maximum by `excess`, if that is more than rounding."""
    if not beats_maximum(excess, optimum.value):
        return ()
    if optimum.has(Status.UNBOUNDED):
        message = f"The profile of {name} ran into the infinite likelihood. A lower bound on the scales prevents that."
        return (Finding("unbounded", (name,), message),)
    message = (
        f"The profile of {name} met a point {excess:.3g} higher in log-likelihood, so the fit is not the best one. "
        "Try start values or another seed."
    )
    return (Finding("not_converged", (name,), message, grave=True),)


def _out_of_range(name: str, level: float) -> Finding:
    message = (
        f"The exact limit for {name} lies outside its range, so the bound is given instead. Counts this extreme have a "
        f"chance below {100 * (1 - level):g} % at every allowed value, so the limit overstates what they show. "
        "Check the model's known terms, such as a background, or use a two-sided interval or a posterior."
    )
    return Finding("boundary", (name,), message)


def _explained(interval: Interval) -> Interval:
    """An unknown end never goes without a reason."""
    if not (math.isnan(interval.low) or math.isnan(interval.high)) or not interval.ok:
        return interval
    name = interval.target
    if math.isnan(interval.estimate):
        message = f"{name} is not defined at the estimate. Check the expression."
    elif interval.method == "wald" and interval.detail:
        message = f'{name} has no standard error here, which an interval by REML needs. Fit with method="ml".'
    elif interval.method in ("wald", "sandwich"):
        message = f"{name} has no standard error here, so it has no {interval.method} interval. Use the default method."
    else:
        message = f'An end of the interval for {name} could not be found. Try bounds, priors or method="bootstrap".'
    return replace(interval, findings=(*interval.findings, Finding("not_converged", (name,), message, grave=True)))
