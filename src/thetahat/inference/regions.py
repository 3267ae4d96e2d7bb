"""`Fit.region`: joint profile-likelihood confidence regions for two quantities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thetahat.engine.graph import Expr
from thetahat.errors import FitError, ModelError
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.inference.intervals import beaten, inherited
from thetahat.inference.normal_errors import normal_errors
from thetahat.inference.outlines import Edge, Outline, RegionTracer
from thetahat.inference.poles import clear_of_poles
from thetahat.inference.profiles import involved, targets_of
from thetahat.numerics.arrays import Array
from thetahat.numerics.curvature import DenseCurvature
from thetahat.options import check_level
from thetahat.tables.output import make_frame
from thetahat.work import progress

_MOST_LEVELS = 8


@dataclass(frozen=True)
class JointRegions:
    """For each level, the outlines of the pieces of its region."""

    names: tuple[str, ...]
    estimate: Array
    levels: tuple[float, ...]
    outlines: list[list[Outline]]
    findings: tuple[Finding, ...]

    def table(self, kind: str) -> Any:
        """The frame that `Fit.region` returns. A quantity that is named like another column keeps its name."""
        pieces = [
            (level, number, outline)
            for level, outlines in zip(self.levels, self.outlines, strict=True)
            for number, outline in enumerate(outlines, 1)
        ]
        levels, numbers, outlines = zip(*pieces, strict=True)
        sizes = [len(outline.edges) for outline in outlines]
        columns: dict[str, Any] = dict(zip(self.names, np.vstack([each.points for each in outlines]).T, strict=True))
        edges = [Edge(edge).name.lower() for outline in outlines for edge in outline.edges]
        for name, values in (
            ("level", np.repeat(levels, sizes)),
            ("piece", np.repeat(numbers, sizes)),
            ("edge", edges),
        ):
            while name in columns:
                name += "_"
            columns[name] = values
        return make_frame(columns, kind)


def checked_levels(level: float | Sequence[float]) -> tuple[float, ...]:
    """One level or several, in ascending order."""
    levels = list(level) if isinstance(level, list | tuple | np.ndarray) else [level]
    if not 0 < len(levels) <= _MOST_LEVELS:
        raise ModelError(f"level is one probability, or a list of up to {_MOST_LEVELS}, not {len(levels)} of them.")
    return tuple(sorted(set(map(check_level, levels))))


@progress("Tracing the region")
def joint_regions(
    optimum: Optimum, names: Sequence[str], level: float | Sequence[float], target: Callable[[str], Expr]
) -> JointRegions:
    """The regions of two names, whose graphs `target` gives."""
    if not isinstance(names, list | tuple) or len(names) != 2:
        raise ModelError(f'A region needs a list of two names, as in fit.region(["a", "b"]), not {names!r}.')
    levels = checked_levels(level)
    exprs = [target(name) for name in names]
    if optimum.degenerate or np.isnan(optimum.theta).any():
        raise FitError("The likelihood has no maximum, so it has no regions. The fit's findings say what to change.")
    _check_distinct(optimum, names, exprs)
    optimum = clear_of_poles(optimum)
    ratio = _f_ratio(optimum, exprs)
    tracer = RegionTracer(optimum, exprs, np.sqrt(-2 * np.log1p(-np.array(levels)) * (ratio or 1.0)))
    outlines = tracer.outlines()
    pair = f"{names[0]} and {names[1]}"
    if not all(outlines):
        raise FitError(f"The region of {pair} could not be traced at the level {levels[0]:g}. Try a higher level.")
    findings = [finding for name, expr in zip(names, exprs, strict=True) for finding in inherited(optimum, expr, name)]
    findings += beaten(optimum, pair, tracer.excess)
    if tracer.is_incomplete:
        message = (
            f"The region of {pair} could be traced only in part. It holds all the pieces that are given, and may be "
            "larger. Try other quantities that the data determine better, bounds, or a posterior."
        )
        findings.append(Finding("not_converged", tuple(names), message, grave=True))
    if optimum.has(Status.NONREGULAR):
        message = f"The fit is not regular, so the level of the region of {pair}, which rests on χ², is only nominal."
        findings.append(Finding("nonregular", tuple(names), message))
    return JointRegions(tuple(names), optimum.values(exprs), levels, outlines, tuple(dict.fromkeys(findings)))


def _check_distinct(optimum: Optimum, names: Sequence[str], exprs: Sequence[Expr]) -> None:
    """Refuse quantities that cannot vary apart."""
    likelihood = optimum.likelihood
    traced = targets_of(likelihood, exprs)[0]
    gradients = np.array([likelihood.jacobian(expr, optimum.theta[None])[0, 0] for expr in traced]) * optimum.free
    for name, gradient in zip(names, gradients, strict=True):
        if not np.abs(gradient).max(initial=0) > 0:
            raise ModelError(f"{name} is fixed, or does not vary at the estimate, so it has no region. Choose another.")
    # Each column is scaled to length 1, so that the units of the coordinates do not count.
    gradients = gradients / np.where(gradients.any(axis=0), np.linalg.norm(gradients, axis=0), 1.0)
    if DenseCurvature(gradients @ gradients.T).nullity:
        raise ModelError(f"{names[0]} determines {names[1]}, so their region is only a curve. Use fit.interval.")


def _f_ratio(optimum: Optimum, exprs: Sequence[Expr]) -> float | None:
    """n/df for quantities of a curve with normal errors, and otherwise None.

    The deviance n·log(1 + 2F/df), with F on 2 and df degrees of freedom, is distributed as that multiple of χ² on 2.
    A restricted likelihood has df in place of n, so it needs no correction.
    """
    errors = normal_errors(Estimates.of(optimum))
    if errors is None or not errors.df[0] > 0:
        return None
    rewrite = optimum.likelihood.transform.rewrite
    if any((involved(optimum.likelihood, rewrite(expr)) & errors.noise).any() for expr in exprs):
        return None
    return float(errors.n[0] / errors.df[0])
