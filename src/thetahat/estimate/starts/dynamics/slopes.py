"""Slope matching (Varah 1982): right sides are fitted to the slopes of the smoothed data, and nothing is solved."""

from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import Expr, column, column_names, substitute
from thetahat.engine.ode.states import solved_in
from thetahat.engine.rows import Rows
from thetahat.estimate.starts.dynamics.squares import ConcentratedSquares, WorkingCurve, series_of, times_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index

#: The numbers of neighbouring times to which a parabola may be fitted.
_WINDOWS = (4, 5, 7, 10, 15, 23, 35)
#: Smoothed slopes are at best this close, as a share of their spread.
_LEAST_NOISE = 0.05


def smoothed(times: Array, values: Array) -> tuple[Array, Array]:
    """The values and slopes of local parabolas, with the window that predicts a value left out best.

    The times are distinct, in order, and at least four.
    """
    count = len(times)
    fits = []
    for window in (window for window in _WINDOWS if window <= count):
        firsts = np.clip(np.arange(count) - window // 2, 0, count - window)
        near = firsts[:, None] + np.arange(window)
        offsets = times[near] - times[:, None]
        widths = np.abs(offsets).max(axis=1)
        inverse = np.linalg.pinv((offsets / widths[:, None])[..., None] ** np.arange(3))
        level, slope, _ = (inverse @ values[near][..., None])[..., 0].T
        leverage = inverse[np.arange(count), 0, np.arange(count) - firsts]
        fits.append((np.median(np.abs((values - level) / (1 - leverage))), level, slope / widths))
    return min(fits, key=lambda fit: fit[0])[1:]


def slope_squares(likelihood: LogLikelihood, rows: Rows, curves: Sequence[WorkingCurve]) -> ConcentratedSquares | None:
    """The misfit of the equations whose states are all observed directly. None if there are none with parameters."""
    observed = {curve.unlinked: curve for curve in curves}
    columns = dict(rows.columns)
    stand_ins: dict[Expr, Expr] = {}
    equations = []
    for solved in solved_in(observed):
        for state, body in zip(solved.states, solved.system.rates, strict=True):
            if state in observed:
                stand_ins[state] = column(f"#smoothed {len(stand_ins)}")
                levels, slopes = _along_series(observed[state], times_of(solved, rows), series_of(solved, rows))
                columns[stand_ins[state].name] = levels
                equations.append((solved.fill(body), slopes))
    smoothed_rows = Rows(rows.size, columns, rows.weights)
    found = []
    for written, slopes in equations:
        rate = substitute([written], stand_ins)[0]
        if rate.has_parameters and not solved_in([rate]):
            usable = np.isfinite(sum((columns[name] for name in column_names([rate])), slopes))
            if usable.any():
                found.append(WorkingCurve(rate, np.where(usable, slopes, 0.0), usable * rows.frequencies, rate, slopes))
    return ConcentratedSquares(likelihood, smoothed_rows, found, _LEAST_NOISE) if found else None


def _along_series(curve: WorkingCurve, times: Array, series: Index) -> Array:
    """By row, the smoothed value and its slope. They are NaN in a series of too few times."""
    found = np.full((2, len(times)), np.nan)
    for number in np.unique(series):
        own = (series == number) & (curve.weights > 0)
        distinct, position = np.unique(times[own], return_inverse=True)
        if len(distinct) >= _WINDOWS[0]:
            means = np.bincount(position, curve.values[own]) / np.bincount(position)
            levels, slopes = smoothed(distinct, means)
            # Another state may be observed at other times.
            found[0, series == number] = np.interp(times[series == number], distinct, levels, np.nan, np.nan)
            found[1, own] = slopes[position]
    return found
