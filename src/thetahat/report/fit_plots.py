"""`Fit.plot`: which picture suits a model, and how its panels are laid out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.errors import FitError, ModelError, listing, suggestion
from thetahat.families.traits import Event
from thetahat.language.new_rows import choose_response
from thetahat.options import check_level
from thetahat.predict.views.marginal import MarginalView, marginal_of
from thetahat.predict.views.parameters import ProfilePlot, SharesPlot, category_shares, latent_levels, profile_of
from thetahat.predict.views.plot_data import LevelPlot
from thetahat.predict.views.regression import RegressionView
from thetahat.report import canvas, marginal_plots, regression_plots
from thetahat.report.text import model_title

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit

Panel = Callable[[Axes], None]

_MARGINAL = {
    "density": marginal_plots.draw_density,
    "qq": marginal_plots.draw_qq,
    "probability": marginal_plots.draw_paper,
    "survival": marginal_plots.draw_survival,
    "return_levels": marginal_plots.draw_return_levels,
}
KINDS = ("auto", *_MARGINAL, "curve", "fitted", "residuals", "shares", "latents", "profile")
_SPELLINGS = {"return_level": "return_levels", "return": "return_levels", "profiles": "profile", "paper": "probability"}
_OPTIONS = ("ax", "level", "response", "x", "at", "names")
_MOST_PANELS = 12


def plot_fit(
    fit: Fit,
    kind: str = "auto",
    *,
    ax: Axes | None = None,
    level: float = 0.95,
    response: str | None = None,
    x: str | None = None,
    at: Mapping[str, object] | None = None,
    names: str | Sequence[str] | None = None,
    **unknown: object,
) -> Figure:
    """The figure. On given axes only its first panel is drawn."""
    for option in unknown:
        raise ModelError(f"plot has no option {option}.{suggestion(option, _OPTIONS)}")
    kind = _SPELLINGS.get(str(kind), str(kind))
    if kind not in KINDS:
        raise ModelError(f"There is no plot {kind!r}.{suggestion(kind, KINDS)}")
    check_level(level)
    if np.isnan(fit.optimum.theta).any():
        raise FitError("This fit has no estimates, so there is nothing to draw.")
    stacked = False
    if kind == "profile":
        panels = _profiles(fit, names, level)
    elif kind == "latents":
        panels = _latents(fit)
    else:
        chosen = [_Pictures(fit, which, level, x, at, response is not None) for which in _responses(fit, response)]
        panels = [pictures.panels(kind)[0] for pictures in chosen] if len(chosen) > 1 else chosen[0].panels(kind)
        stacked = len(chosen) == 1 and chosen[0].stacked
    figure, axes = _arrange(len(panels), stacked) if ax is None else (canvas.single(ax)[0], [ax])
    with np.errstate(all="ignore"):
        for draw, target in zip(panels, axes, strict=False):
            draw(target)
    if ax is None:
        if stacked:
            axes[0].set_xlabel("")
            axes[0].tick_params(labelbottom=False)
        canvas.heading(figure, model_title(fit.model), fit.optimum.findings)
    return figure


def _arrange(count: int, stacked: bool) -> tuple[Figure, list[Axes]]:
    if stacked:
        figure = canvas.new_figure(7.2, 5.4)
        return figure, [canvas.style(axes) for axes in figure.subplots(2, sharex=True, height_ratios=[3, 1])]
    width, height = {1: (6.4, 4.4), 2: (4.8, 3.9), 4: (4.2, 3.1)}.get(count, (3.6, 3.2))
    return canvas.panels(count, 2 if count == 4 else 3, width, height)


def _responses(fit: Fit, response: str | None) -> list[int]:
    """The responses to draw. The columns of one vector count as one."""
    model = fit.optimum.likelihood.model
    shown = []
    for which, factor in enumerate(model.observations):
        column = factor.distribution.vector_column()
        if factor.response.by_row and not (column and column.position):
            shown.append(which)
    return shown[:_MOST_PANELS] if shown and response is None else [choose_response(model, response)]


class _Pictures:
    """The panels that can be drawn of one response."""

    def __init__(
        self, fit: Fit, which: int, level: float, x: str | None, at: Mapping[str, object] | None, named: bool
    ) -> None:
        self.fit, self.which, self.level, self.x, self.at = fit, which, level, x, at
        self.factor = fit.optimum.likelihood.observations[which]
        event = self.factor.distribution.event
        self.vector = event is Event.LABEL or (event.is_vector and not named)
        #: Whether the panels last asked for share their x axis, one above the other.
        self.stacked = False

    def panels(self, kind: str) -> list[Panel]:
        fit, name = self.fit, self.factor.distribution.name
        if self.vector or kind == "shares":
            if not self.vector or kind not in ("auto", "shares"):
                raise FitError(f'"shares" is the plot for a vector family, and the only one. This is {name}.')
            return [partial(_draw_shares, shares=category_shares(fit.optimum, self.which))]
        marginal = marginal_of(fit.optimum, self.which)
        if marginal is not None and kind in ("auto", *_MARGINAL) and self.x is None:
            kinds = _suited(marginal) if kind == "auto" else [kind]
            if kind == "density" and not marginal.complete:
                raise FitError('A histogram of censored data would mislead. Plot "survival" or "probability".')
            return [partial(_MARGINAL[each], view=marginal, level=self.level) for each in kinds]
        if kind in _MARGINAL and kind != "qq":
            raise FitError(
                f'"{kind}" shows one distribution, but that of {self.factor.label} differs from row to row. '
                'Plot "curve", "fitted", "residuals" or "qq".'
            )
        return self._regression(kind, RegressionView(fit.optimum, fit.dataset, self.which, fit.seed))

    def _regression(self, kind: str, view: RegressionView) -> list[Panel]:
        x, _, rest = view.layout(None if self.x is None else view.column_of(self.x))
        along = x if not rest or self.x is not None or kind == "curve" else None

        def panel(draw: Callable[..., None], **options: object) -> Panel:
            return partial(draw, view=view, level=self.level, **options)

        qq, residuals = panel(regression_plots.draw_residual_qq), panel(regression_plots.draw_residuals, x=along)
        if kind in ("qq", "residuals", "fitted"):
            return [{"qq": qq, "residuals": residuals, "fitted": panel(regression_plots.draw_fitted)}[kind]]
        if along is not None:
            self.stacked = True
            return [panel(regression_plots.draw_curve, x=along, at=self.at), residuals]
        if kind == "curve":
            raise FitError(
                f'{self.factor.label} depends on no covariate, so it has no curve. Leave the kind as "auto".'
            )
        if not self.fit.optimum.likelihood.factorises:
            return [panel(regression_plots.draw_fitted), _latents(self.fit)[0], qq]
        return [panel(regression_plots.draw_fitted), residuals, qq] if x else [panel(regression_plots.draw_rows), qq]


def _suited(view: MarginalView) -> list[str]:
    if not view.complete:
        return ["survival", "probability"]
    if view.distribution.discrete:
        return ["density"]
    return ["return_levels", "density"] if view.distribution.is_extreme_value else ["density", "qq"]


def _draw_shares(axes: Axes, shares: SharesPlot) -> None:
    places = range(len(shares.labels))
    axes.bar(places, shares.observed, color=canvas.legible(axes, canvas.FILL), label="data")
    axes.plot(places, shares.fitted, "o", color=canvas.legible(axes, canvas.MODEL), label="fit")
    canvas.categories(axes.xaxis, shares.labels)
    canvas.label(axes, shares.name, "share")
    canvas.legend(axes)


def _latents(fit: Fit) -> list[Panel]:
    if fit.optimum.likelihood.factorises:
        raise FitError("The model has no latents. They are written as u[group] ~ normal(0, tau).")
    latents = list(fit.optimum.likelihood.model.latents.values())[:_MOST_PANELS]
    return [partial(_draw_latents, found=latent_levels(latent, fit.latent)) for latent in latents]


def _draw_latents(axes: Axes, found: LevelPlot) -> None:
    places = np.arange(len(found.levels))
    few = len(places) <= 25
    axes.hlines(places, *found.intervals[0], canvas.MODEL, alpha=0.5, rasterized=not few)
    canvas.dots(axes, found.estimates, places, canvas.MODEL)
    if few:
        canvas.categories(axes.yaxis, found.levels)
    canvas.label(axes, f"{found.name}, ± 2 standard errors", None if few else "rank")


def _profiles(fit: Fit, names: str | Sequence[str] | None, level: float) -> list[Panel]:
    everything = list(dict.fromkeys([*fit.names, *fit.optimum.likelihood.model.derived]))
    chosen = everything[:_MOST_PANELS] if names is None else list(names) if isinstance(names, list | tuple) else [names]
    targets = {name: fit.target(name) for name in chosen}  # type: ignore[arg-type]
    targets = {name: expr for name, expr in targets.items() if expr.has_parameters}
    if not everything:
        raise ModelError("This fit has no free parameter, so it has no profile to draw.")
    if not 0 < len(targets) <= _MOST_PANELS:
        raise ModelError(
            f"names holds 1 to {_MOST_PANELS} quantities that are not fixed. There are: {listing(everything)}."
        )
    if not np.isfinite(fit.loglik):
        raise FitError("The likelihood has no maximum, so it has no profile.")
    found = {name: profile_of(fit.optimum, expr, level) for name, expr in targets.items()}
    return [partial(_draw_profile, name=str(name), found=each, level=level) for name, each in found.items()]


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
