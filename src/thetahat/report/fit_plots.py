"""`Fit.plot`: which picture suits a model, and how its panels are laid out."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.engine.opaque import needs_all_rows
from thetahat.errors import FitError, ModelError, listing, suggestion
from thetahat.families.traits import Event
from thetahat.findings import Finding, warn_of
from thetahat.inference.regions import joint_regions
from thetahat.language.new_rows import choose_response
from thetahat.options import check_level, number_above
from thetahat.predict.views.by_group import curves_by_group
from thetahat.predict.views.covariates import CovariateView
from thetahat.predict.views.effects import LabelView, effects_of
from thetahat.predict.views.marginal import MarginalView, marginal_of
from thetahat.predict.views.parameters import ProfilePlot, SharesPlot, category_shares, latent_levels, profile_of
from thetahat.predict.views.regression import RegressionView
from thetahat.report import canvas, contour_plots, effect_plots, marginal_plots, regression_plots
from thetahat.report.text import model_title

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit

Panel = Callable[[Axes], None]

_MARGINAL: dict[str, Callable[..., None]] = {
    "density": marginal_plots.draw_density,
    "qq": marginal_plots.draw_qq,
    "probability": marginal_plots.draw_paper,
    "survival": marginal_plots.draw_survival,
    "return_levels": marginal_plots.draw_return_levels,
}
KINDS = ("auto", *_MARGINAL, "curve", "effects", "fitted", "residuals", "shares", "latents", "profile", "contour")
_SPELLINGS = {"return_level": "return_levels", "return": "return_levels", "profiles": "profile", "paper": "probability"}
_SPELLINGS |= {"contours": "contour", "region": "contour"}
_OPTIONS = ("ax", "level", "response", "x", "at", "names", "by", "rate")
_MOST_PANELS = 12
#: The quantities whose pairs get contours: by default, and at most.
_USUAL_PAIRED, _MOST_PAIRED = 3, 5
_CONTOUR_LEVELS = (0.68, 0.95)
#: The levels that can be named in a panel of the usual height.
_FEW_LEVELS = 20


@dataclass(frozen=True)
class _Sheet:
    """The panels of a figure, and how they are laid out."""

    panels: Sequence[Panel]
    note: str = ""
    #: Whether they share their x axis, one above the other; and whether they are small ones that all look alike.
    stacked: bool = False
    trellis: bool = False
    #: The height of each in inches, if it is not the usual one.
    height: float | None = None
    #: Doubts about what is drawn, beyond those of the fit.
    findings: tuple[Finding, ...] = ()


def spelt_kind(kind: object) -> str:
    """One of `KINDS`, from any of its spellings."""
    found = _SPELLINGS.get(str(kind), str(kind))
    if found not in KINDS:
        raise ModelError(f"There is no plot {found!r}.{suggestion(found, KINDS)}")
    return found


def plot_fit(
    fit: Fit,
    kind: str = "auto",
    *,
    ax: Axes | None = None,
    level: Any = None,
    response: str | None = None,
    x: str | None = None,
    at: Mapping[str, object] | None = None,
    names: str | Sequence[str] | None = None,
    by: str | None = None,
    rate: float | None = None,
    **unknown: object,
) -> Figure:
    """The figure. On given axes only its first panel is drawn."""
    for option in unknown:
        raise ModelError(f"plot has no option {option}.{suggestion(option, _OPTIONS)}")
    kind = spelt_kind(kind)
    if kind != "contour":
        level = check_level(0.95 if level is None else level)
    if rate is not None:
        rate = number_above(rate, "rate, the number of observations in a year,")
        if kind not in ("auto", "return_levels"):
            raise ModelError(f'rate puts return periods in years, so it goes with "return_levels", not with "{kind}".')
    if np.isnan(fit.optimum.theta).any():
        raise FitError("This fit has no estimates, so there is nothing to draw.")
    if by is not None and kind not in ("auto", "curve"):
        raise ModelError(f'by draws the curve of each group, so it does not go with "{kind}". Leave out one of them.')
    if kind == "profile":
        sheet = _Sheet(_profiles(fit, names, level))
    elif kind == "contour":
        sheet = _contours(fit, names, _CONTOUR_LEVELS if level is None else level)
    elif kind == "latents":
        sheet = _latents(fit, canvas.MOST_LEVELS)
    else:
        chosen = [
            _Pictures(fit, which, level, x, at, response is not None, rate) for which in _responses(fit, response)
        ]
        if len(chosen) > 1 and (by is not None or kind == "effects"):
            raise ModelError("The model has several responses, and this plot shows one. Choose it with `response`.")
        sheets = [each.sheet(kind) if by is None else each.by_group(by) for each in chosen]
        notes = " ".join(dict.fromkeys(each.note for each in sheets))
        sheet = sheets[0] if len(sheets) == 1 else _Sheet([each.panels[0] for each in sheets], notes)
    figure, axes = _arrange(sheet) if ax is None else (canvas.single(ax)[0], [ax])
    with np.errstate(all="ignore"):
        for draw, target in zip(sheet.panels, axes, strict=False):
            draw(target)
    if ax is None:
        if sheet.stacked or sheet.trellis:
            _label_outer(axes, _trellis_columns(len(axes)) if sheet.trellis else 1)
        if sheet.trellis and (box := axes[0].get_legend()):  # small panels have no room for it
            names = [text.get_text() for text in box.get_texts()]
            handles = [handle for handle in box.legend_handles if handle is not None]
            figure.legend(handles, names, loc="outside right center", fontsize=8, frameon=False)
            box.remove()
        canvas.heading(figure, model_title(fit.model), fit.optimum.findings + sheet.findings, sheet.note)
    return figure


def _trellis_columns(count: int) -> int:
    rows = 1 if count <= 4 else max(2, math.ceil(count / 6))
    return math.ceil(count / rows)


def _arrange(sheet: _Sheet) -> tuple[Figure, list[Axes]]:
    count = len(sheet.panels)
    if sheet.stacked:
        figure = canvas.new_figure(7.2, 5.4)
        return figure, [canvas.style(axes) for axes in figure.subplots(2, sharex=True, height_ratios=[3, 1])]
    if sheet.trellis and count > 2:
        columns = _trellis_columns(count)
        return canvas.panels(count, columns, max(2.0, 9.6 / columns), 3.2 if count == columns else 2.0)
    width, height = {1: (6.4, 4.4), 2: (4.8, 3.9), 4: (4.2, 3.1)}.get(count, (3.6, 3.2))
    return canvas.panels(count, 2 if count == 4 else 3, width, sheet.height or height)


def _label_outer(grid: list[Axes], columns: int) -> None:
    """Keep the axis labels only at the left and at the foot of a grid, whose last row may be short."""
    for place, axes in enumerate(grid):
        if place + columns < len(grid):
            axes.set_xlabel("")
            axes.tick_params(labelbottom=False)
        if place % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=False)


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
        self,
        fit: Fit,
        which: int,
        level: float,
        x: str | None,
        at: Mapping[str, object] | None,
        named: bool,
        rate: float | None,
    ) -> None:
        self.fit, self.which, self.level, self.x, self.at = fit, which, level, x, at
        self.rate = rate
        self.factor = fit.optimum.likelihood.observations[which]
        event = self.factor.distribution.event
        self.vector = event is Event.LABEL or (event.is_vector and not named)
        self.has_labels = event is Event.LABEL
        #: Whether a formula's terms are the natural picture of several covariates.
        self.has_formula = bool(fit.optimum.likelihood.model.predictors)

    def _view(self) -> RegressionView:
        return RegressionView(self.fit.optimum, self.fit.dataset, self.which, self.fit.seed)

    def _effects(self, view: CovariateView) -> _Sheet:
        plot = effects_of(view, self.level, self.x, self.at)
        draw = partial(effect_plots.draw_effect, view=view, plot=plot)
        return _Sheet([partial(draw, panel=panel) for panel in plot.panels], plot.note)

    def by_group(self, by: str) -> _Sheet:
        if self.vector:
            raise FitError(f'by needs a response that is one number, and {self.factor.label} is not. Plot "effects".')
        view = self._view()
        plot = curves_by_group(view, by, self.level, self.x, self.at)
        draw = partial(effect_plots.draw_group, view=view, plot=plot, level=self.level)
        return _Sheet([partial(draw, panel=panel) for panel in plot.panels], plot.note, trellis=True)

    def sheet(self, kind: str) -> _Sheet:
        fit, name = self.fit, self.factor.distribution.name
        if self.has_labels and kind in ("auto", "effects"):
            labels = LabelView(fit.optimum, fit.dataset, self.which, fit.seed)
            if kind == "effects" or (self.has_formula and labels.covariates):
                return self._effects(labels)
        if self.has_labels and kind not in ("auto", "shares"):
            raise FitError(f'The plots for a response of labels are "effects" and "shares". This is {name}.')
        if self.vector or kind == "shares":
            if not self.vector or kind not in ("auto", "shares"):
                raise FitError(f'"shares" is the plot for a vector family, and the only one. This is {name}.')
            return _Sheet([partial(_draw_shares, shares=category_shares(fit.optimum, fit.dataset, self.which))])
        if kind == "effects":
            return self._effects(self._view())
        marginal = marginal_of(fit.optimum, self.which)
        if self.rate is not None and kind == "auto" and not (marginal and marginal.distribution.is_extreme_value):
            kind = "return_levels"
        if marginal is not None and kind in ("auto", *_MARGINAL) and self.x is None:
            kinds = _suited(marginal) if kind == "auto" else [kind]
            if kind == "density" and not (marginal.complete or marginal.bins):
                raise FitError('A histogram of censored data would mislead. Plot "survival" or "probability".')
            draws = _MARGINAL | {"return_levels": partial(marginal_plots.draw_return_levels, rate=self.rate)}
            return _Sheet([partial(draws[each], view=marginal, level=self.level) for each in kinds])
        if kind in _MARGINAL and kind != "qq":
            raise FitError(
                f'"{kind}" shows one distribution, but that of {self.factor.label} differs from row to row. '
                'Plot "curve", "fitted", "residuals" or "qq".'
            )
        return self._regression(kind, self._view())

    def _regression(self, kind: str, view: RegressionView) -> _Sheet:
        x, _, rest = view.layout(None if self.x is None else view.column_of(self.x))
        along = x if not rest or self.x is not None or kind == "curve" else None

        def panel(draw: Callable[..., None], **options: object) -> Panel:
            return partial(draw, view=view, level=self.level, **options)

        qq, residuals = panel(regression_plots.draw_residual_qq), panel(regression_plots.draw_residuals, x=along)
        fitted = panel(regression_plots.draw_fitted)
        if kind in ("qq", "residuals", "fitted"):
            return _Sheet([{"qq": qq, "residuals": residuals, "fitted": fitted}[kind]])
        if along is not None:
            return _Sheet([panel(regression_plots.draw_curve, x=along, at=self.at), residuals], stacked=True)
        if kind == "curve":
            raise FitError(
                f'{self.factor.label} depends on no covariate, so it has no curve. Leave the kind as "auto".'
            )
        model = self.fit.optimum.likelihood.model
        factorises = self.fit.optimum.likelihood.factorises
        has_groups = not factorises and model.latents.keys() != model.smooth_latents
        second = _latents(self.fit, _FEW_LEVELS).panels[0] if has_groups else residuals
        if x and self.has_formula and not needs_all_rows(self.factor.expressions):
            effects = self._effects(view)
            return _Sheet([*effects.panels, second, qq], effects.note)
        if x or not factorises:
            return _Sheet([fitted, second, qq])
        return _Sheet([panel(regression_plots.draw_rows), qq])


def _suited(view: MarginalView) -> list[str]:
    if view.bins and view.distribution.mixture_components():
        return ["density"]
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


def _latents(fit: Fit, most_named: int) -> _Sheet:
    if not fit.optimum.likelihood.model.latents:
        raise FitError("The model has no latents. They are written as u[group] ~ normal(0, tau).")
    latents = list(fit.optimum.likelihood.model.latents.values())
    found = [latent_levels(latent, fit.latent) for latent in latents[:_MOST_PANELS]]
    note = f"Only the first {_MOST_PANELS} of {len(latents)} latents are drawn." if len(latents) > len(found) else ""
    height = max(canvas.levels_height(len(each.levels)) for each in found)
    panels = [partial(effect_plots.draw_latents, found=each, most=most_named) for each in found]
    return _Sheet(panels, note, height=height)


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


def _contours(fit: Fit, names: str | Sequence[str] | None, level: float | Sequence[float]) -> _Sheet:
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
    return _Sheet(panels, "Joint profile-likelihood regions", findings=findings)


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
