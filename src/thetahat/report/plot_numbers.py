"""`plot_data`: the numbers of any plot as a frame. They are read from the figure, so they are what it shows.

A new plot joins by drawing with matplotlib's lines, points, bars, stairs, images and contours, and `canvas.band`:

- Name each series: by its `label`, in `canvas.legend`, or with `record`. `canvas.dots` calls its points "data".
- Where what is drawn is not the number itself, as when an open end is cut at the frame, give the number to `record`.
- List the plot in tests/report/test_every_result.py, which checks that all of it is in the frame under a name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import Collection, LineCollection, PathCollection, QuadMesh
from matplotlib.container import BarContainer, Container
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle, StepPatch
from numpy.typing import ArrayLike

from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array
from thetahat.options import one_of
from thetahat.tables.output import make_frame

_NUMBERS = ("x", "y", "x_low", "x_high", "y_low", "y_high", "value")
_COLUMNS = ("panel", "title", "series", "part", "mark", *_NUMBERS, "x_label", "y_label", "x_axis", "y_axis")

_Drawn = TypeVar("_Drawn", bound=Artist | Container)
#: One line, set of points or other mark: its kind, and those of the `_NUMBERS` that it has.
_Part = tuple[str, dict[str, Any]]


@dataclass
class _SeriesNote:
    name: str | None = None
    #: Numbers that replace or add to those of the drawing, and whole parts that replace it.
    numbers: dict[str, ArrayLike] = field(default_factory=dict)
    parts: list[_Part] | None = None


@dataclass
class AxisNote:
    """What an axis stands for, which may be more than it has room to show."""

    name: str = ""
    #: The labels at the positions 0, 1, ...
    labels: Sequence[str] = ()
    #: The text for each position, on an axis of dates.
    texts: Callable[[Array], list[str]] | None = None
    #: The value at each position, if its ticks say something other than the position.
    values: Callable[[Array], Array] | None = None


_SERIES: WeakKeyDictionary[Artist, _SeriesNote] = WeakKeyDictionary()
_AXES: WeakKeyDictionary[Axis, AxisNote] = WeakKeyDictionary()


def axis_note(axis: Axis) -> AxisNote:
    """The record of an axis, to be filled in."""
    return _AXES.setdefault(axis, AxisNote())


def record(drawn: _Drawn, name: str | None = None, mark: str | None = None, **numbers: ArrayLike) -> _Drawn:
    """Name what was drawn, or correct some of its columns. With a `mark`, the given columns are all that it has."""
    for artist in drawn.get_children() if isinstance(drawn, Container) else [drawn]:
        found = _SERIES.setdefault(artist, _SeriesNote())
        if name is not None:
            found.name = name
        if mark is None:
            found.numbers.update(numbers)
        else:
            found.parts = [(mark, dict(numbers))]
    return drawn


def note_legend_entry(artist: Artist, name: str) -> None:
    """Name a series as its legend does, unless it has a name."""
    if not isinstance(artist, Container) and _SERIES.get(artist, _SeriesNote()).name is None:
        record(artist, name)


def note_contours(lines: ContourSet, name: str) -> None:
    """Keep contours whole, before their labels cut gaps in them."""
    _SERIES[lines] = _SeriesNote(name, parts=list(_contours(lines)))


def plot_data(figure: Figure | Axes, *, frame: str = "polars") -> Any:
    """The numbers of a plot, with a row for each point, so that it can be drawn again in any style or program.

    Args:
        figure: What any result's `plot` returned, or one of its axes.
        frame: The library of the frame: "polars" or "pandas".
    """
    if not isinstance(figure, Figure | Axes):
        raise ModelError(f"plot_data takes a figure, not a {type(figure).__name__}. Write th.plot_data(result.plot()).")
    one_of(frame, "frame", ("polars", "pandas"))
    every = figure.axes if isinstance(figure, Figure) else [figure]
    panels = [axes for axes in every if axes.get_visible() and axes.get_label() != "<colorbar>"]
    blocks = [_block(axes, place, 0, "", ("", {"x": []})) for place, axes in enumerate(panels[:1], 1)]
    for place, axes in enumerate(panels, 1):
        for number, (name, part) in enumerate(_named_parts(axes), 1):
            blocks.append(_block(axes, place, number, name, part))
    return make_frame({key: np.concatenate([block[key] for block in blocks] or [[]]) for key in _COLUMNS}, frame)


def _block(axes: Axes, panel: int, number: int, name: str, part: _Part) -> dict[str, Any]:
    """The rows of one part."""
    mark, given = part
    arrays = np.broadcast_arrays(
        *(np.ma.filled(np.ma.asarray(given.get(key, np.nan), float), np.nan) for key in _NUMBERS)
    )
    block: dict[str, Any] = {key: np.ravel(values) for key, values in zip(_NUMBERS, arrays, strict=True)}
    size = len(block["x"])
    texts = {"title": axes.get_title(), "series": name, "mark": mark}
    for key, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        about = axis_note(axis)
        texts[f"{key}_axis"] = about.name or axis.get_label_text()
        places = np.nan_to_num(np.round(block[key]), nan=-1)
        known = (places >= 0) & (places < len(about.labels))
        block[f"{key}_label"] = np.array([*about.labels, ""], dtype=object)[np.where(known, places, -1).astype(np.intp)]
        if about.texts is not None:
            block[f"{key}_label"] = np.array(about.texts(block[key]), dtype=object)
        if about.values is not None:
            block |= {each: about.values(block[each]) for each in (key, f"{key}_low", f"{key}_high")}
    block |= {key: np.full(size, text, dtype=object) for key, text in texts.items()}
    return block | {"panel": np.full(size, panel), "part": np.full(size, number)}


def _named_parts(axes: Axes) -> Iterator[tuple[str, _Part]]:
    """All that the axes show, in the order in which it was drawn. Text counts only if it has noted numbers."""
    bars = {each[0]: each for each in axes.containers if isinstance(each, BarContainer) and len(each)}
    later_bars = {patch for each in bars.values() for patch in each[1:]}
    drawn = {*axes.lines, *axes.collections, *axes.patches, *axes.images, *axes.texts} - later_bars
    for artist in filter(drawn.__contains__, axes.get_children()):
        noted = _SERIES.get(artist, _SeriesNote())
        label = str(bars.get(artist, artist).get_label() or "")
        name = noted.name or ("" if label.startswith("_") else label)
        if noted.parts is not None:
            parts = noted.parts
        else:
            parts = [_bars(bars[artist])] if artist in bars else list(_parts(axes, artist))
        for mark, numbers in parts:
            yield name, (mark, numbers | noted.numbers)


def _parts(axes: Axes, artist: Artist) -> Iterator[_Part]:
    if isinstance(artist, Line2D):
        yield _line(axes, artist)
    elif isinstance(artist, ContourSet):
        yield from _contours(artist)
    elif isinstance(artist, LineCollection):
        yield _ranges(artist)
    elif isinstance(artist, PathCollection):
        x, y = np.ma.asarray(artist.get_offsets()).T
        values = artist.get_array()
        yield "points", {"x": x, "y": y, "value": np.nan if values is None else values}
    elif isinstance(artist, QuadMesh | AxesImage):
        yield _cells(artist)
    elif isinstance(artist, StepPatch):
        heights, edges, _ = artist.get_data()
        yield "bars", {"x": (edges[:-1] + edges[1:]) / 2, "y": heights, "x_low": edges[:-1], "x_high": edges[1:]}
    elif isinstance(artist, Rectangle) and artist.get_data_transform() is axes.get_xaxis_transform():
        yield "band", {"x_low": artist.get_x(), "x_high": artist.get_x() + artist.get_width()}
    elif isinstance(artist, Patch):
        x, y = artist.get_patch_transform().transform(artist.get_path().vertices).T
        yield "area", {"x": x, "y": y}
    elif isinstance(artist, Collection):
        for path in artist.get_paths():
            x, y = np.asarray(path.vertices).T
            yield "area", {"x": x, "y": y}


def _line(axes: Axes, line: Line2D) -> _Part:
    """A line across the panel, or a mark on its edge, has only one coordinate."""
    x, y = np.asarray(line.get_xydata()).T
    joined = line.get_linestyle() != "None"
    mark = "line" if joined else "points"
    if line.get_transform() is axes.get_xaxis_transform():
        return mark, {"x": x[:1] if joined else x}
    if line.get_transform() is axes.get_yaxis_transform():
        return mark, {"y": y[:1] if joined else y}
    return mark if line.get_drawstyle() == "default" else str(line.get_drawstyle()), {"x": x, "y": y}


def _contours(lines: ContourSet) -> Iterator[_Part]:
    heights = np.asarray(lines.levels)
    for height, pieces in zip(heights, lines.allsegs, strict=False):
        for piece in pieces:
            yield "area" if lines.filled else "line", {"x": piece[:, 0], "y": piece[:, 1], "value": height}


def _ranges(lines: LineCollection) -> _Part:
    """Straight segments, which are usually all upright or all level."""
    ends = np.array([np.asarray(path.vertices)[[0, -1]] for path in lines.get_paths()]).reshape(-1, 2, 2)
    numbers: dict[str, Any] = {}
    for key, (low, high) in zip("xy", ends.T, strict=True):
        is_one_place = np.array_equal(low, high, equal_nan=True)
        numbers |= {key: low} if is_one_place else {f"{key}_low": low, f"{key}_high": high}
    return "ranges", numbers


def _bars(bars: BarContainer) -> _Part:
    """A bar's length is its y, or its x if it lies on its side."""
    left, bottom, width, height = np.array([(*bar.get_xy(), bar.get_width(), bar.get_height()) for bar in bars]).T
    ends = {"x_low": left, "x_high": left + width, "y_low": bottom, "y_high": bottom + height}
    if bars.orientation == "horizontal":
        return "bars", {"x": width, "y": bottom + height / 2, **ends}
    return "bars", {"x": left + width / 2, "y": height, **ends}


def _cells(picture: QuadMesh | AxesImage) -> _Part:
    """The middle of each cell, and the value that its colour shows."""
    values: Any = np.ma.asarray(picture.get_array())
    if isinstance(picture, QuadMesh):
        corners = np.asarray(picture.get_coordinates())
        is_at_corners = values.size == corners[..., 0].size
        middles = corners if is_at_corners else (corners[:-1, :-1] + corners[1:, 1:]) / 2
        return "cells", {"x": middles[..., 0].ravel(), "y": middles[..., 1].ravel(), "value": values.ravel()}
    left, right, bottom, top = picture.get_extent()
    first, last = (top, bottom) if picture.origin == "upper" else (bottom, top)
    down, across = ((np.arange(size) + 0.5) / size for size in values.shape[:2])
    return "cells", {
        "x": left + (right - left) * across,
        "y": (first + (last - first) * down)[:, None],
        "value": values,
    }
