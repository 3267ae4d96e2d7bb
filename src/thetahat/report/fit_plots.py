"""`Fit.plot`: which picture suits a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thetahat.engine.opaque import needs_all_rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.families.traits import Event
from thetahat.language.competing import causes_of
from thetahat.language.new_rows import choose_response
from thetahat.language.steps import uses_order
from thetahat.options import check_level, number_above
from thetahat.predict.views.by_group import curves_by_group
from thetahat.predict.views.covariates import CovariateView
from thetahat.predict.views.effects import LabelView, effects_of
from thetahat.predict.views.events import counts_plot
from thetahat.predict.views.lifetimes import LifetimeView, may_never_fail
from thetahat.predict.views.marginal import MarginalView, marginal_of
from thetahat.predict.views.parameters import category_shares
from thetahat.predict.views.regression import RegressionView
from thetahat.predict.views.series import SeriesView, residuals_along
from thetahat.report import canvas, effect_plots, lifetime_plots, marginal_plots, regression_plots, series_plots
from thetahat.report.event_plots import counts_sheet
from thetahat.report.parameter_plots import contour_sheet, draw_shares, latents_sheet, profile_panels
from thetahat.report.sheets import MOST_PANELS, Panel, Sheet, draw_sheet
from thetahat.report.text import model_title
from thetahat.work import progress

if TYPE_CHECKING:
    from thetahat.fitting.result import Fit

_MARGINAL: dict[str, Callable[..., None]] = {
    "density": marginal_plots.draw_density,
    "qq": marginal_plots.draw_qq,
    "probability": marginal_plots.draw_paper,
    "survival": marginal_plots.draw_survival,
    "return_levels": marginal_plots.draw_return_levels,
}
KINDS: tuple[str, ...] = (
    "auto",
    *_MARGINAL,
    "hazard",
    "incidence",
    "curve",
    "effects",
    "fitted",
    "residuals",
    "shares",
    "latents",
)
KINDS += ("series", "autocorrelation", "states", "profile", "contour")
_SPELLINGS = {"return_level": "return_levels", "return": "return_levels", "profiles": "profile", "paper": "probability"}
_SPELLINGS |= {"contours": "contour", "region": "contour", "hazards": "hazard", "cumulative_incidence": "incidence"}
_SPELLINGS |= {"acf": "autocorrelation", "forecast": "series", "memberships": "states"}
_OPTIONS = ("ax", "level", "response", "x", "at", "names", "by", "rate", "at_risk", "ahead")
_CONTOUR_LEVELS = (0.68, 0.95)
#: The levels that can be named in a panel of the usual height.
_FEW_LEVELS = 20


def spelt_kind(kind: object) -> str:
    """One of `KINDS`, from any of its spellings."""
    found = _SPELLINGS.get(str(kind), str(kind))
    if found not in KINDS:
        raise ModelError(f"There is no plot {found!r}.{suggestion(found, KINDS)}")
    return found


@progress("Drawing")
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
    at_risk: bool | None = None,
    ahead: object = None,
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
    if ahead is not None and (kind not in ("auto", "series") or fit.optimum.likelihood.model.series is None):
        raise ModelError('ahead is the forecast of the plot "series", for a model with a line such as `order year`.')
    if np.isnan(fit.optimum.theta).any():
        raise FitError("This fit has no estimates, so there is nothing to draw.")
    if by is not None and kind not in ("auto", "curve", *lifetime_plots.KINDS):
        raise ModelError(f'by draws the curve of each group, so it does not go with "{kind}". Leave out one of them.')
    if kind == "profile":
        sheet = Sheet(profile_panels(fit, names, level))
    elif kind == "contour":
        sheet = contour_sheet(fit, names, _CONTOUR_LEVELS if level is None else level)
    elif kind == "latents":
        sheet = latents_sheet(fit, canvas.MOST_LEVELS, level)
    else:
        request = _PlotOptions(
            level, response, x, at, by, rate, ax is None if at_risk is None else bool(at_risk), ahead
        )
        chosen = [_Pictures(fit, which, request) for which in _responses(fit, response)]
        if len(chosen) > 1 and (by is not None or kind == "effects"):
            raise ModelError("The model has several responses, and this plot shows one. Choose it with `response`.")
        sheets = [each.sheet(kind) for each in chosen]
        notes = " ".join(dict.fromkeys(each.note for each in sheets))
        sheet = sheets[0] if len(sheets) == 1 else Sheet([each.panels[0] for each in sheets], notes)
    return draw_sheet(sheet, ax, model_title(fit.model), fit.optimum.findings)


def _responses(fit: Fit, response: str | None) -> list[int]:
    """The responses to draw. The columns of one vector count as one, as do competing causes."""
    model = fit.optimum.likelihood.model
    shown = []
    for which, factor in enumerate(model.observations):
        column = factor.distribution.vector_column()
        is_first_cause = causes_of(model.observations, which)[0] == which
        if factor.response.by_row and is_first_cause and not (column and column.position):
            shown.append(which)
    return shown[:MOST_PANELS] if shown and response is None else [choose_response(model, response, events=True)]


@dataclass(frozen=True)
class _PlotOptions:
    """The options of a plot of a response."""

    level: float
    response: str | None
    x: str | None
    at: Mapping[str, object] | None
    by: str | None
    rate: float | None
    at_risk: bool
    ahead: object


class _Pictures:
    """The panels that can be drawn of one response."""

    def __init__(self, fit: Fit, which: int, request: _PlotOptions) -> None:
        self.fit, self.which, self.request = fit, which, request
        self.level, self.x, self.at = request.level, request.x, request.at
        self.factor = fit.optimum.likelihood.observations[which]
        event = self.factor.distribution.event
        self.vector = event is Event.LABEL or (event.is_vector and request.response is None)
        self.has_labels = event is Event.LABEL
        #: Whether a formula's terms are the natural picture of several covariates.
        self.has_formula = bool(fit.optimum.likelihood.model.predictors)

    def _view(self) -> RegressionView:
        return RegressionView(self.fit.optimum, self.fit.dataset, self.which, self.fit.seed)

    def _effects(self, view: CovariateView) -> Sheet:
        plot = effects_of(view, self.level, self.x, self.at)
        draw = partial(effect_plots.draw_effect, view=view, plot=plot)
        return Sheet([partial(draw, panel=panel) for panel in plot.panels], plot.note)

    def _lifetime_kinds(self, kind: str) -> list[str]:
        """The plots that `LifetimeView` is to draw. One plain distribution has sharper bands of its own."""
        observations = self.fit.optimum.likelihood.observations
        has_rivals = len(causes_of(observations, self.which)) > 1
        if has_rivals and kind not in ("auto", *lifetime_plots.KINDS):
            if self._is_one_cause:
                return []
            raise FitError(f'"{kind}" shows one cause. Name its event, as in response="{self.factor.event_label}".')
        if self.vector or self.x is not None or kind not in ("auto", *lifetime_plots.KINDS):
            return []
        is_defective = not self.factor.distribution.discrete and may_never_fail(self.factor.distribution)
        if kind == "auto":
            if has_rivals and not self._is_one_cause:
                return ["incidence"]
            if has_rivals or is_defective:
                return ["survival", "hazard"]
            return []
        marginal = marginal_of(self.fit.optimum, self.which)
        is_plain = marginal is not None and not (has_rivals or is_defective or self.request.by)
        return [] if is_plain and kind in _MARGINAL else [kind]

    @property
    def _is_one_cause(self) -> bool:
        return self.request.response is not None and self.factor.has_event(self.request.response)

    def _lifetimes(self, kinds: Sequence[str]) -> Sheet:
        fit, request = self.fit, self.request
        if (
            self._is_one_cause
            and "incidence" in kinds
            and len(causes_of(fit.optimum.likelihood.observations, self.which)) > 1
        ):
            raise FitError(
                'The incidence of a cause depends on the others, so "incidence" shows all. Leave out response.'
            )
        options: dict[str, Any] = {"by": request.by, "at": request.at, "one_cause": self._is_one_cause}
        view = LifetimeView(fit.optimum, fit.dataset, self.which, fit.seed, **options)
        return lifetime_plots.lifetime_sheet(view, kinds, self.level, request.at_risk)

    def _is_series(self, kind: str) -> bool:
        """Whether the plot runs along the model's `order`. Rows that do not depend on it have the other plots too."""
        model, request = self.fit.optimum.likelihood.model, self.request
        is_along_order = request.x is None and request.at is None and request.by is None
        if uses_order(model) and not is_along_order:
            raise ModelError("The plots of this model run along its order, so they take no x, at or by.")
        if kind in ("series", "states") or uses_order(model):
            return True
        return model.series is not None and is_along_order and kind in ("auto", "autocorrelation")

    def _autocorrelation(self) -> Sheet:
        """For independent rows: in the order of the table, or along x."""
        fit = self.fit
        values = residuals_along(fit.optimum, fit.dataset, self.which, fit.seed, self.x)
        along = "in the order of the table" if self.x is None else f"along {self.x}"
        return Sheet(
            [series_plots.autocorrelation_panel(values, np.zeros(len(values)), self.level, f"residuals {along}")]
        )

    def _by_group(self, by: str) -> Sheet:
        if self.vector:
            raise FitError(f'by needs a response that is one number, and {self.factor.label} is not. Plot "effects".')
        view = self._view()
        plot = curves_by_group(view, by, self.level, self.x, self.at)
        draw = partial(effect_plots.draw_group, view=view, plot=plot, level=self.level)
        return Sheet([partial(draw, panel=panel) for panel in plot.panels], plot.note, trellis=True)

    def sheet(self, kind: str) -> Sheet:
        fit, name, rate = self.fit, self.factor.distribution.name, self.request.rate
        if self._is_series(kind):
            steps = SeriesView(fit.optimum, fit.dataset, self.which, fit.seed)
            return series_plots.series_sheet(steps, kind, self.level, self.request.ahead)
        if kind == "autocorrelation":
            return self._autocorrelation()
        if kinds := self._lifetime_kinds(kind):
            return self._lifetimes(kinds)
        if self.x is not None and kind in lifetime_plots.KINDS:
            raise ModelError(
                f'"{kind}" runs along {self.factor.label}, so it takes no x. Use by for a curve per group.'
            )
        if self.request.by is not None:
            return self._by_group(self.request.by)
        if self.has_labels and kind in ("auto", "effects"):
            labels = LabelView(fit.optimum, fit.dataset, self.which, fit.seed)
            if kind == "effects" or (self.has_formula and labels.covariates):
                return self._effects(labels)
        if self.has_labels and kind not in ("auto", "shares"):
            raise FitError(f'The plots for a response of labels are "effects" and "shares". This is {name}.')
        if self.vector or kind == "shares":
            if not self.vector or kind not in ("auto", "shares"):
                raise FitError(f'"shares" is the plot for a vector family, and the only one. This is {name}.')
            return Sheet([partial(draw_shares, shares=category_shares(fit.optimum, fit.dataset, self.which))])
        if kind == "effects":
            return self._effects(self._view())
        if kind in ("auto", "density") and self.x is None and (counts := counts_plot(fit.optimum, self.which)):
            return counts_sheet(counts)
        marginal = marginal_of(fit.optimum, self.which)
        if rate is not None and kind == "auto" and not (marginal and marginal.distribution.is_extreme_value):
            kind = "return_levels"
        if marginal is not None and kind in ("auto", *_MARGINAL) and self.x is None:
            kinds = _suited(marginal) if kind == "auto" else [kind]
            if kind == "density" and not (marginal.complete or marginal.bins):
                raise FitError('A histogram of censored data would mislead. Plot "survival" or "probability".')
            return Sheet([self._marginal_panel(each, marginal) for each in kinds])
        if kind in _MARGINAL and kind != "qq":
            raise FitError(
                f'"{kind}" shows one distribution, but that of {self.factor.label} differs from row to row. '
                'Plot "curve", "fitted", "residuals" or "qq".'
            )
        view = self._view()
        if kind == "auto" and self.x is None and len(set(view.point_columns)) == 1:
            self.x = view.point_columns[0]
        elif kind == "auto" and self.x is None and fit.optimum.likelihood.model.processes:
            own = latents_sheet(fit, _FEW_LEVELS, self.level).panels
            fitted = partial(regression_plots.draw_fitted, view=view, level=self.level)
            return Sheet([*own, fitted, partial(regression_plots.draw_residual_qq, view=view, level=self.level)])
        return self._regression(kind, view)

    def _marginal_panel(self, kind: str, view: MarginalView) -> Panel:
        if kind == "survival" and view.entry is not None and not view.distribution.discrete:
            return self._lifetimes([kind]).panels[0]
        at_risk = self.request.at_risk and self.factor.is_censored
        options: dict[str, Any] = {"return_levels": {"rate": self.request.rate}, "survival": {"at_risk": at_risk}}
        return partial(_MARGINAL[kind], view=view, level=self.level, **options.get(kind, {}))

    def _regression(self, kind: str, view: RegressionView) -> Sheet:
        x, _, rest = view.layout(None if self.x is None else view.column_of(self.x))
        along = x if not rest or self.x is not None or kind == "curve" else None

        def panel(draw: Callable[..., None], **options: object) -> Panel:
            return partial(draw, view=view, level=self.level, **options)

        qq, residuals = panel(regression_plots.draw_residual_qq), panel(regression_plots.draw_residuals, x=along)
        fitted = panel(regression_plots.draw_fitted)
        if kind in ("qq", "residuals", "fitted"):
            return Sheet([{"qq": qq, "residuals": residuals, "fitted": fitted}[kind]])
        if along is not None:
            return Sheet([panel(regression_plots.draw_curve, x=along, at=self.at), residuals], stacked=True)
        if kind == "curve":
            raise FitError(
                f'{self.factor.label} depends on no covariate, so it has no curve. Leave the kind as "auto".'
            )
        model = self.fit.optimum.likelihood.model
        factorises = self.fit.optimum.likelihood.factorises
        has_groups = not factorises and model.latents.keys() != model.smooth_latents
        second = latents_sheet(self.fit, _FEW_LEVELS).panels[0] if has_groups else residuals
        if x and self.has_formula and not needs_all_rows(self.factor.expressions):
            effects = self._effects(view)
            return Sheet([*effects.panels, second, qq], effects.note)
        if x or not factorises:
            return Sheet([fitted, second, qq])
        return Sheet([panel(regression_plots.draw_rows), qq])


def _suited(view: MarginalView) -> list[str]:
    if view.bins and view.distribution.mixture_components():
        return ["density"]
    if not view.complete:
        return ["survival", "probability"]
    if view.distribution.discrete:
        return ["density"]
    return ["return_levels", "density"] if view.distribution.is_extreme_value else ["density", "qq"]
