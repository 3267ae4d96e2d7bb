"""Pictures of a fit's estimates: shares, latents, profiles and joint regions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from thetahat.errors import FitError, ModelError, listing
from thetahat.findings import warn_of
from thetahat.inference.regions import joint_regions
from thetahat.predict.views.parameters import ProfilePlot, SharesPlot, latent_levels, profile_of
from thetahat.predict.views.processes import process_view
from thetahat.report import canvas, contour_plots, effect_plots
from thetahat.report.process_plots import process_panels
from thetahat.report.sheets import MOST_PANELS, Panel, Sheet

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit

#: The quantities whose pairs get contours: by default, and at most.
_USUAL_PAIRED, _MOST_PAIRED = 3, 5


def draw_shares(axes: Axes, shares: SharesPlot) -> None:
    """Each category's observed and fitted share."""
    places = range(len(shares.labels))
    axes.bar(places, shares.observed, color=canvas.legible(axes, canvas.FILL), label="data")
    axes.plot(places, shares.fitted, "o", color=canvas.legible(axes, canvas.MODEL), label="fit")
    canvas.categories(axes.xaxis, shares.labels)
    canvas.label(axes, shares.name, "share")
    canvas.legend(axes)


def latents_sheet(fit: Fit, most_named: int, level: float = 0.95) -> Sheet:
    """For each latent: its sorted levels, or the curve or the map of a process."""
    if not fit.optimum.likelihood.model.latents:
        raise FitError("The model has no latents. They are written as u[group] ~ normal(0, tau).")
    latents = list(fit.optimum.likelihood.model.latents.values())
    panels: list[Panel] = []
    height = canvas.levels_height(0)
    for latent in latents[:MOST_PANELS]:
        if (view := process_view(fit.optimum, fit.dataset, latent.name, level)) is not None:
            panels += process_panels(view, level)
        else:
            found = latent_levels(latent, fit.latent)
            height = max(height, canvas.levels_height(len(found.levels)))
            panels.append(partial(effect_plots.draw_latents, found=found, most=most_named))
    note = f"Only the first {MOST_PANELS} of {len(latents)} latents are drawn." if len(latents) > MOST_PANELS else ""
    return Sheet(panels, note, height=height)


def profile_panels(fit: Fit, names: str | Sequence[str] | None, level: float) -> list[Panel]:
    """A profile for each name, by default for the first parameters and definitions."""
    everything = list(dict.fromkeys([*fit.names, *fit.optimum.likelihood.model.derived]))
    chosen = everything[:MOST_PANELS] if names is None else list(names) if isinstance(names, list | tuple) else [names]
    targets = {name: fit.target(name) for name in chosen}  # type: ignore[arg-type]
    targets = {name: expr for name, expr in targets.items() if expr.has_parameters}
    if not everything:
        raise ModelError("This fit has no free parameter, so it has no profile to draw.")
    if not 0 < len(targets) <= MOST_PANELS:
        raise ModelError(
            f"names holds 1 to {MOST_PANELS} quantities that are not fixed. There are: {listing(everything)}."
        )
    if not np.isfinite(fit.loglik):
        raise FitError("The likelihood has no maximum, so it has no profile.")
    found = {name: profile_of(fit.optimum, expr, level) for name, expr in targets.items()}
    return [partial(_draw_profile, name=str(name), found=each, level=level) for name, each in found.items()]


def contour_sheet(fit: Fit, names: str | Sequence[str] | None, level: float | Sequence[float]) -> Sheet:
    """A panel for each pair of the names."""
    if names is None:
        names = fit.names[:_USUAL_PAIRED]
    if not isinstance(names, list | tuple) or not 2 <= len(names) <= _MOST_PAIRED:
        raise ModelError(
            f"A contour needs names, a list of 2 to {_MOST_PAIRED} parameters or expressions, not {names!r}. "
            'For one, plot "profile".'
        )
    found = [joint_regions(fit.optimum, pair, level, fit.target) for pair in combinations(names, 2)]
    findings = tuple(dict.fromkeys(f for each in found for f in each.findings if f not in fit.optimum.findings))
    warn_of(findings)
    panels = [partial(contour_plots.draw_regions, regions=each, with_legend=each is found[0]) for each in found]
    return Sheet(panels, "Joint profile-likelihood regions", findings=findings)


def _draw_profile(axes: Axes, name: str, found: ProfilePlot, level: float) -> None:
    axes.plot(
        found.profile.x, found.profile.y, "o-", color=canvas.MODEL, markersize=2.5, linewidth=1.6, label="profile"
    )
    if np.isfinite(found.wald.x).all():
        axes.plot(found.wald.x, found.wald.y, "--", color=canvas.GUIDE, linewidth=1, label="Wald")
    axes.axhline(-found.cutoff, color=canvas.colour(1), linewidth=1, label=f"{100 * level:g} % χ² cut-off")
    sides = [side for side, is_open in zip(("below", "above"), found.open, strict=True) if is_open]
    axes.set_ylim(-1.75 * found.cutoff, 0.08 * found.cutoff)
    axes.locator_params(axis="x", nbins=5)
    canvas.label(axes, name, "log-likelihood, from the top", f"no limit {' or '.join(sides)}" if sides else None)
    canvas.legend(axes, loc="lower center")
