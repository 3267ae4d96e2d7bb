"""Effect displays (Fox 2003): the fitted response along each term, with the other columns held."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.numerics.arrays import Array
from thetahat.predict.from_fit import FitPredictor
from thetahat.predict.views.covariates import CovariateView, Setting
from thetahat.predict.views.plot_data import Series
from thetahat.predict.views.regression import MOST_CURVES
from thetahat.tables.data import header_of

MOST_EFFECTS = 24
#: A number that splits a panel into curves takes all its values if it has this few, and else these quantiles.
_FEW_VALUES = 4
_QUANTILES = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class EffectPanel:
    """Curves along the column with the key `x`. If it is discrete they have `ticks`, and lie at 0, 1, ..."""

    x: str
    ticks: tuple[str, ...] | None
    title: str
    curves: tuple[Series, ...]


@dataclass(frozen=True)
class EffectsPlot:
    """The panels, and a note on what is held and what is left out."""

    y_label: str
    panels: tuple[EffectPanel, ...]
    note: str


class LabelView(CovariateView):
    """A response of labels, drawn as the probability of each."""

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The labels."""
        labels = self.dataset.levels[header_of(self.factor.response.name)]
        return tuple(labels[code] for code in self._codes)

    @property
    def _codes(self) -> list[int]:
        return list(np.argsort(self.dataset.ranks(header_of(self.factor.response.name))))

    def centres(self, rows: Rows, level: float) -> Array:
        predictor = FitPredictor(self.optimum, self.dataset, self.seed)
        return np.array([predictor.category_band(self.which, k, rows, level) for k in self._codes])


@dataclass(frozen=True)
class _PanelLayout:
    """The column along a panel, and the values of others: for the whole panel, and for each curve."""

    x: str
    common: Mapping[str, float]
    splits: Sequence[Mapping[str, float]]


def shown_terms(view: CovariateView) -> list[list[str]]:
    """The columns of each term that no other term contains. A column outside any formula is a term of its own."""
    moving = [view.parts(key) for key in view.covariates]
    keys = [key for parts in moving for key in parts]
    written = [
        [key for key in dict.fromkeys(keys) if view.name(key) in term.columns]
        for predictor in view.optimum.likelihood.model.predictors.values()
        for term in predictor.terms
    ]
    distinct = {frozenset(term): term for term in [*written, *moving] if term}
    return [view.by_detail(term) for own, term in distinct.items() if not any(own < other for other in distinct)]


def _values(view: CovariateView, key: str, given: Mapping[str, float]) -> list[float]:
    """The values at which a column splits a term."""
    if key in given:
        return [given[key]]
    column = view.rows.columns[key]
    values = view.distinct(key)
    if view.levels(key) is None and len(values) > _FEW_VALUES:
        values = np.unique(np.quantile(column, _QUANTILES, weights=view.rows.frequencies, method="inverted_cdf"))
    return list(values)


def _layouts(view: CovariateView, term: list[str], given: Mapping[str, float]) -> Iterator[_PanelLayout]:
    """A term's second column splits it into curves, unless those are the response's labels. Others make panels."""
    x, *rest = term
    splits: list[dict[str, float]] = [{}]
    if rest and not isinstance(view, LabelView):
        by = rest.pop(0)
        splits = [{by: value} for value in _values(view, by, given)]
    for values in product(*(_values(view, key, given) for key in rest)):
        for first in range(0, len(splits), MOST_CURVES):
            yield _PanelLayout(x, dict(zip(rest, values, strict=True)), splits[first : first + MOST_CURVES])


def _grid(view: CovariateView, x: str, cell: Mapping[str, float]) -> Array:
    """The values of x that occur with the cell's labels. The data say nothing of the others."""
    among = np.ones(view.rows.size, dtype=bool)
    for key, value in cell.items():
        if view.levels(key) is not None:
            among &= view.rows.columns[key] == value
    return view.grid(x, among)


def _text(view: CovariateView, values: Mapping[str, float]) -> str:
    return ", ".join(view.setting_text(key, value) for key, value in values.items())


def _panel(view: CovariateView, layout: _PanelLayout, grids: list[Array], found: list[Array]) -> EffectPanel:
    ticks = None
    if view.is_discrete(layout.x):
        values = view.grid(layout.x)
        ticks = tuple(view.value_text(layout.x, value) for value in values)
        grids = [np.flatnonzero(np.isin(values, grid)).astype(float) for grid in grids]
    curves = []
    for split, grid, outcomes in zip(layout.splits, grids, found, strict=True):
        names = view.outcomes if isinstance(view, LabelView) else [_text(view, split)]
        for name, (centre, low, high) in zip(names, outcomes, strict=True):
            curves.append(Series(grid, centre, (low, high), name=name))
    return EffectPanel(layout.x, ticks, _text(view, layout.common), tuple(curves))


def effects_of(view: CovariateView, level: float, x: str | None, at: Mapping[str, object] | None) -> EffectsPlot:
    """All the terms, or those that hold the column `x`. The numbers are those of `predict`."""
    terms = shown_terms(view)
    if not terms:
        raise FitError(f'{view.factor.label} depends on no covariate, so it has no effects. Leave the kind as "auto".')
    if x is not None:
        key = view.column_of(x, view.used)
        terms = [[key, *(other for other in term if other != key)] for term in terms if key in term] or [[key]]
    given = view.given(at)
    held = view.settings(at)
    every = (layout for term in terms for layout in _layouts(view, term, given))
    layouts = list(islice(every, MOST_EFFECTS))

    grids = [[_grid(view, layout.x, {**layout.common, **split}) for split in layout.splits] for layout in layouts]
    along: list[str] = []
    settings: list[Setting] = []
    for layout, own in zip(layouts, grids, strict=True):
        for split, grid in zip(layout.splits, own, strict=True):
            along.append(layout.x)
            settings.append({**held, **layout.common, **split, layout.x: grid})
    found = iter(view.centres_along(along, settings, level))
    panels = [_panel(view, each, own, list(islice(found, len(own)))) for each, own in zip(layouts, grids, strict=True)]

    notes = [f"Fitted values with {100 * level:g} % intervals."]
    others = {key: held[key] for key in view.used if any(key not in term for term in terms)}
    if others:
        notes.append(f"Columns that a panel does not show are held at {_text(view, others)}.")
    if view.new_groups:
        notes.append(f"Averaged over {', '.join(map(view.name, view.new_groups))}.")
    if next(every, None) is not None:
        notes.append(f"Only the first {MOST_EFFECTS} panels are drawn. Choose a column with x.")
    y_label = f"probability of {view.label}" if isinstance(view, LabelView) else view.label
    return EffectsPlot(y_label, tuple(panels), " ".join(notes))
