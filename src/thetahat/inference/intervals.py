"""Confidence intervals."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import Expr
from thetahat.errors import ModelError, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.inference.bootstrap import Resampling, bootstrap, failures
from thetahat.inference.calibration import Effort, bounds_of, normal_deviates
from thetahat.inference.nonsmooth import without_flat
from thetahat.inference.standard_errors import sandwich
from thetahat.numerics.arrays import Array
from thetahat.options import check_level
from thetahat.result import Result
from thetahat.tables.output import make_frame

METHODS = ("auto", "wald", "profile", "calibrated", "sandwich", "bootstrap")
SIDES = ("both", "lower", "upper")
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
        notes = [self.detail] * bool(self.detail) + [f"{self.reps:,} replicates"] * bool(self.reps)
        head = f"{self.target} = {self.estimate:.6g}, {100 * self.level:g} % {self.method} interval"
        ends = f"[{self.low:.6g}, {self.high:.6g}]" + (f" ({', '.join(notes)})" if notes else "")
        return "\n".join([f"{head} {ends}", *map(str, self.findings)])


def check_request(level: float, method: str, side: str) -> None:
    """Refuse a level, method or side that does not exist."""
    check_level(level)
    for value, choices, option in ((method, METHODS, "method"), (side, SIDES, "side")):
        if value not in choices:
            raise ModelError(f"An interval has no {option} {value!r}.{suggestion(str(value), choices)}")


def intervals(
    optimum: Optimum,
    targets: Mapping[str, Expr],
    level: float,
    method: str,
    side: str = "both",
    resampling: Resampling | None = None,
    budget: float = Effort.budget,
) -> list[Interval]:
    """Intervals for several expressions at once. `side="lower"` gives a lower limit, with the upper end open."""
    check_request(level, method, side)
    plan, z = resampling or Resampling(), normal_deviates(level, side)
    plan.check(
        method, *(("cluster",) if method == "sandwich" else ("reps",) if method in ("auto", "calibrated") else ())
    )
    estimates = optimum.values(list(targets.values())).tolist() if targets else []
    label = "profile" if method == "auto" else method
    found = {
        name: Interval(name, value, *_ends(z, value, value), level, label, _inherited(optimum, expr, name))
        for (name, expr), value in zip(targets.items(), estimates, strict=True)
    }
    varying = {name: expr for name, expr in targets.items() if expr.has_parameters}
    exprs = list(varying.values())
    if not varying:
        pass
    elif optimum.degenerate:
        found |= {name: _with(found[name], *_ends(z, math.nan, math.nan)) for name in varying}
    elif method in ("wald", "sandwich"):
        errors = optimum.errors(exprs, sandwich(optimum, plan.cluster) if method == "sandwich" else None)
        errors = without_flat(optimum, exprs, errors)
        for name, error in zip(varying, errors.tolist(), strict=True):
            low, high = (found[name].estimate + deviate * error for deviate in z.tolist())
            found[name] = _with(found[name], *_ends(z, low, high))
    elif method == "bootstrap" and not _stuck(optimum, exprs):
        replicates = bootstrap(optimum, plan)
        for name, expr in varying.items():
            (low, high), failed = replicates.interval(expr, z)
            if low == high and optimum.has(Status.BOUNDARY):  # all the replicates lie on the bound
                usual = Resampling(seed=plan.seed)
                found[name] = intervals(optimum, {name: expr}, level, "calibrated", side, usual)[0]
                continue
            extra = failures(name, failed, replicates.reps)
            found[name] = _with(
                found[name], low, high, extra, detail=replicates.kind, reps=replicates.reps, failed=failed
            )
    else:
        effort = None if method == "profile" else Effort(method != "auto", plan.reps, plan.seed, budget)
        bounds = bounds_of(optimum, exprs, z, effort)
        for i, name in enumerate(varying):
            how, reps, failed = str(bounds.calibration[0, i]), int(bounds.reps[0, i]), int(bounds.failed[0, i])
            extra = (_AT_POLE,) if bounds.at_pole[0, i] else _beaten(optimum, name, bounds.excess[0, i])
            extra += failures(name, failed, reps, quiet=0.02, grave=1.0)
            low, high = bounds.ends[0, i].tolist()
            label = "calibrated" if how else "profile"
            found[name] = _with(found[name], low, high, extra, method=label, detail=how, reps=reps, failed=failed)
    return [_explained(interval) for interval in found.values()]


def _ends(z: Array, low: float, high: float) -> tuple[float, float]:
    return -math.inf if math.isinf(z[0]) else low, math.inf if math.isinf(z[1]) else high


def _with(interval: Interval, low: float, high: float, extra: tuple[Finding, ...] = (), **fields: Any) -> Interval:
    return replace(interval, low=low, high=high, findings=interval.findings + extra, **fields)


def _stuck(optimum: Optimum, exprs: list[Expr]) -> bool:
    """Whether replicates cannot spread around the estimate, so that the calibrated profile must stand in for them.

    They never pass the largest value, and they are as separated or as undetermined as the data are.
    """
    if optimum.has(Status.SEPARATED | Status.UNIDENTIFIED) and optimum.undetermined(optimum.gradients(exprs)).any():
        return True
    return optimum.has(Status.NONREGULAR) and any(limit.edge for limit in optimum.likelihood.row_term.constraints)


def _inherited(optimum: Optimum, expr: Expr, name: str) -> tuple[Finding, ...]:
    """The fit's findings that bear on a target."""
    own = {name, *names_in(expr)}
    return tuple(f for f in optimum.findings if f.grave or f.kind == "multimodal" or not own.isdisjoint(f.names))


def _beaten(optimum: Optimum, name: str, excess: float) -> tuple[Finding, ...]:
    if excess <= 1e-3 + 1e-9 * abs(optimum.value):
        return ()
    if optimum.has(Status.UNBOUNDED):
        message = f"The profile of {name} ran into the infinite likelihood. A lower bound on the scales prevents that."
        return (Finding("unbounded", (name,), message),)
    message = (
        f"The profile of {name} met a point {excess:.3g} higher in log-likelihood, so the fit is not the best one. "
        "Try start values or another seed."
    )
    return (Finding("not_converged", (name,), message, grave=True),)


def _explained(interval: Interval) -> Interval:
    """An unknown end never goes without a reason."""
    if not (math.isnan(interval.low) or math.isnan(interval.high)) or not interval.ok:
        return interval
    name = interval.target
    if math.isnan(interval.estimate):
        message = f"{name} is not defined at the estimate. Check the expression."
    elif interval.method in ("wald", "sandwich"):
        message = f"{name} has no standard error here, so it has no {interval.method} interval. Use the default method."
    else:
        message = f'An end of the interval for {name} could not be found. Try bounds, priors or method="bootstrap".'
    return replace(interval, findings=(*interval.findings, Finding("not_converged", (name,), message, grave=True)))
