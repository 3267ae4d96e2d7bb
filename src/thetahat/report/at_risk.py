"""The table of numbers at risk under a time axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, MaxNLocator

from thetahat.numerics.arrays import Array
from thetahat.report import canvas
from thetahat.report.plot_numbers import record

#: In points: from the axis down to the table's heading, and from row to row, and left to the names.
_DROP, _ROW, _BESIDE = 40, 12, 24


class RiskRow(NamedTuple):
    """A group, and the function that counts it at some times."""

    name: str
    color: str
    numbers: Callable[[Array], Array]


def table_height(rows: int) -> float:
    """The inches that a table takes."""
    return _ROW * (rows + 1) / 72


def draw_at_risk(axes: Axes, rows: Sequence[RiskRow]) -> None:
    """A number under each tick of the x axis, whose limits must be set. The ticks are then fixed."""
    low, high = axes.get_xlim()
    is_linear = axes.get_xscale() == "linear"
    times = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high) if is_linear else axes.get_xticks())
    times = times[(times >= low) & (times <= high)]
    axes.xaxis.set_major_locator(FixedLocator(times.tolist()))
    look: dict[str, Any] = {"textcoords": "offset points", "fontsize": 8, "va": "center", "annotation_clip": False}
    look |= {"parse_math": False, "usetex": False}
    beside: dict[str, Any] = look | {"xycoords": "axes fraction", "ha": "right"}
    under: dict[str, Any] = look | {"xycoords": ("data", "axes fraction"), "ha": "center"}
    has_names = any(row.name for row in rows)
    axes.annotate("at risk", (0, 0), (-_BESIDE, -_DROP), fontweight="bold", **beside)
    for place, row in enumerate(rows, int(has_names)):
        height = -_DROP - _ROW * place
        axes.annotate(canvas.short(row.name, 22), (0, 0), (-_BESIDE, height), color=row.color, **beside)
        counts = row.numbers(times)
        known = ~np.isnan(counts)
        cells = [
            axes.annotate(f"{count:,.0f}", (time, 0), (0, height), color=row.color, **under)
            for time, count in zip(times[known], counts[known], strict=True)
        ]
        if cells:
            record(
                cells[0], f"at risk: {row.name}" if row.name else "at risk", "text", x=times[known], value=counts[known]
            )
