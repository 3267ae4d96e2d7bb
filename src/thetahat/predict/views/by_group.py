"""Each group's own fitted curve, beside the population's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from thetahat.errors import FitError
from thetahat.numerics.arrays import Index
from thetahat.predict.views.covariates import Setting
from thetahat.predict.views.plot_data import Series
from thetahat.predict.views.regression import RegressionView

MOST_GROUPS = 36


@dataclass(frozen=True)
class GroupPanel:
    """A group's rows and its curve. Where it has latents of its own, also the average over all groups."""

    title: str
    rows: Index
    curve: Series
    population: Series | None


@dataclass(frozen=True)
class GroupsPlot:
    """Panels along the column with the key `x`, and a note on what is held and what is left out."""

    x: str
    panels: tuple[GroupPanel, ...]
    note: str


def _is_settled_by(view: RegressionView, key: str, by: str) -> bool:
    """Whether a column has one value in each group."""
    columns = view.rows.columns
    return len(np.unique([columns[by], columns[key]], axis=1).T) == len(np.unique(columns[by]))


def _x_column(view: RegressionView, by: str) -> str:
    """The best covariate that varies within the groups, or else between them."""
    keys = view.by_detail([part for key in view.covariates for part in view.parts(key) if part != by])
    if not keys:
        raise FitError(
            f"{view.factor.label} has no covariate but {view.name(by)}, so the groups have no curves. "
            'Plot "latents", or leave out by.'
        )
    return min(keys, key=lambda key: _is_settled_by(view, key, by))


def curves_by_group(
    view: RegressionView, name: str, level: float, x: str | None, at: Mapping[str, object] | None
) -> GroupsPlot:
    """A panel for each value of the column `name`. The numbers are those of `predict`."""
    by = view.column_of(name, [*view.used, *view.new_groups])
    x = _x_column(view, by) if x is None else view.column_of(x, view.used)
    given = view.given(at)
    if by == x or by in given:
        raise FitError(f"{view.name(by)} makes the panels, so it cannot also be in x or at.")
    averaged = {key: code for key, code in view.new_groups.items() if not _is_settled_by(view, key, by)}
    has_latents = len(averaged) < len(view.new_groups)
    values = view.distinct(by)
    members = [view.rows.columns[by] == value for value in values[:MOST_GROUPS]]
    grids = [view.grid(x, among) for among in members]
    settings: list[Setting] = [
        {**view.typical(among), **averaged, **given, x: grid} for among, grid in zip(members, grids, strict=True)
    ]
    if has_latents:
        settings += [{**setting, **view.new_groups} for setting in settings]
    found = view.centres_along([x] * len(settings), settings, level)

    panels = []
    for k, (among, grid) in enumerate(zip(members, grids, strict=True)):
        centre, low, high = found[k][0]
        places = view.places(x, grid)
        population = Series(places, found[len(members) + k][0, 0]) if has_latents else None
        curve = Series(places, centre, (low, high))
        panels.append(GroupPanel(view.setting_text(by, values[k]), np.flatnonzero(among), curve, population))

    notes = []
    if given:
        notes.append(f"Held at {', '.join(view.setting_text(key, value) for key, value in given.items())}.")
    if others := [view.name(key) for key in view.covariates if not {x, by, *given}.issuperset(view.parts(key))]:
        notes.append(f"Held at each group's median or commonest label: {', '.join(others)}.")
    if averaged:
        notes.append(f"Averaged over {', '.join(map(view.name, averaged))}.")
    if len(values) > MOST_GROUPS:
        notes.append(f"Only the first {MOST_GROUPS} of {len(values):,} groups are drawn.")
    return GroupsPlot(x, tuple(panels), " ".join(notes))
