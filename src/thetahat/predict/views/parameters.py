"""Profiles of a fit's quantities, and the shares of a vector response."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import Expr
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.language.parameter import Parameter
from thetahat.numerics.arrays import Array
from thetahat.predict.links import inner_part, outer_part
from thetahat.predict.row_profiles import profile_rows
from thetahat.predict.views.plot_data import LevelPlot, Series
from thetahat.tables.data import Data, header_of

_ROOTS = np.array([0.12, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.15, 1.3])  # as multiples of the cut-off


@dataclass(frozen=True)
class ProfilePlot:
    """The objective less its maximum, the same under a normal approximation, and the χ² cut-off."""

    profile: Series
    wald: Series
    cutoff: float
    #: Whether the profile levels off before the cut-off, on the left and on the right.
    open: tuple[bool, bool]


@dataclass(frozen=True)
class SharesPlot:
    """The observed and the fitted share of each category, over all rows."""

    name: str
    labels: tuple[str, ...]
    observed: Array
    fitted: Array


def profile_of(optimum: Optimum, expr: Expr, level: float) -> ProfilePlot:
    """The profile of an expression in the user's parameters."""
    z, internal = float(special.ndtri((1 + level) / 2)), optimum.likelihood.transform.rewrite(expr)
    roots, inner = z * np.concatenate([-_ROOTS[::-1], _ROOTS]), inner_part(internal, (ops.exp,))
    ends = profile_rows(optimum, inner, Rows(1), roots).target
    values = outer_part(internal, inner, np.where(np.isfinite(ends), ends, np.nan), Rows(len(ends)))
    estimate, error = optimum.values([expr])[0], optimum.errors([expr])[0]
    values, drops = np.insert(values, len(_ROOTS), estimate), np.insert(roots**2 / 2, len(_ROOTS), 0)
    # At a bound the profile stops short of the wanted drop, and all further ends are the same point.
    inward = np.concatenate([values[1 : len(_ROOTS) + 1], [np.nan], values[len(_ROOTS) : -1]])
    reached, steps = np.isfinite(values) & (values != inward), np.linspace(roots[0], roots[-1], 81)
    at_cutoff = np.isinf(ends[np.abs(roots) == z])
    with np.errstate(invalid="ignore"):
        wald = Series(estimate + error * steps, -(steps**2) / 2)
    profile = Series(values[reached], -drops[reached])
    return ProfilePlot(profile, wald, z * z / 2, (bool(at_cutoff[0]), bool(at_cutoff[1])))


def category_shares(optimum: Optimum, dataset: Data, which: int) -> SharesPlot:
    """The shares of a response that is a label, or a column of a vector."""
    likelihood = optimum.likelihood
    factor = likelihood.observations[which]
    rows = factor.own(likelihood.rows)
    if categories := factor.distribution.category_weights():
        name = factor.label
        labels = likelihood.model.levels[header_of(factor.response.name)]
        means = list(categories.probabilities)
        observed = np.bincount(on_rows(factor.response, rows).astype(np.intp), rows.frequencies, len(labels))
    else:
        groups = [
            column.group if (column := each.distribution.vector_column()) else "" for each in likelihood.observations
        ]
        name = groups[which]
        parts = [each for each, group in zip(likelihood.observations, groups, strict=True) if group == name]
        labels = tuple(part.label for part in parts)
        means = [part.distribution.mean() for part in parts]
        observed = np.array([on_rows(part.response, rows) @ rows.frequencies for part in parts])
    if likelihood.factorises:
        by_row = likelihood.evaluate(means, optimum.theta[None], rows)[:, 0]
    elif categories:
        predictive = likelihood.predictive(optimum.theta, rows)
        by_row = np.array([predictive.category_moments(which, k).mean for k in range(len(labels))])
    else:
        raise FitError('"shares" is the only plot for a vector of columns, and needs a model without latents.')
    fitted = by_row @ rows.frequencies
    order = np.argsort(dataset.ranks(header_of(factor.response.name))) if categories else np.arange(len(labels))
    total = observed.sum()
    return SharesPlot(name, tuple(labels[at] for at in order), observed[order] / total, fitted[order] / total)


def latent_levels(latent: Parameter, found: Mapping[str, tuple[float, float]]) -> LevelPlot:
    """A latent's conditional estimates, ± 2 standard errors."""
    estimates, errors = np.array([tuple(found[label]) for label in latent.labels]).T
    order = np.argsort(estimates, kind="stable")
    levels = latent.levels or latent.labels
    interval = (estimates - 2 * errors)[order], (estimates + 2 * errors)[order]
    return LevelPlot(latent.name, [levels[at] for at in order], estimates[order], [interval])
