"""What all plots share: figures, axes, colours, and labels that stay text. It changes no global setting.

plot_numbers.py says how a plot's numbers reach `plot_data`.
"""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import Colormap, ListedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from thetahat.errors import DataError, ModelError, listing
from thetahat.findings import Finding
from thetahat.numerics.arrays import Array
from thetahat.predict.views.scales import AxisScale, Spacing
from thetahat.report.files import FilePath, as_path, write_atomically
from thetahat.report.plot_numbers import axis_note, note_legend_entry, record
from thetahat.report.text import printable
from thetahat.work import ignore_warnings

#: Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#8C6D31")
#: Colours for a light background. Pass one through `legible` to suit it to the axes that it is drawn on.
MODEL = PALETTE[0]
DATA = "#2B2B2B"
FILL = "#D4D4D4"  # areas of data, such as a histogram
GUIDE = "#8A8A8A"  # guide lines
ALARM = "#B3261E"
_GRID = "#ECECEC"
#: What takes their place on a dark background. The other colours show on both.
_ON_DARK = {MODEL: "#3D9BDB", DATA: "#E6E6E6", FILL: "#484848", ALARM: "#FF8A80", _GRID: "#303030"}

_offscreen: ContextVar[bool] = ContextVar("offscreen", default=False)
_MANY_POINTS = 2_000
_MOST_TICKS = 40
#: A figure of sorted levels grows until it names this many.
MOST_LEVELS = 200
_PICTURES = ("png", "svg", "pdf", "eps", "jpg", "jpeg", "webp", "tif", "tiff")


def colour(index: int) -> str:
    """The colour of a group or a component."""
    return PALETTE[index % len(PALETTE)]


def _is_dark(color: Any) -> bool:
    red, green, blue, _ = to_rgba(color)
    return 0.299 * red + 0.587 * green + 0.114 * blue < 0.5  # the luma of ITU-R BT.601


def _has_dark_background(on: Axes | Figure) -> bool:
    background = to_rgba(on.get_facecolor())
    if background[3] == 0:  # a transparent style shows by the colour of its text what it is meant to lie on
        return not _is_dark(matplotlib.rcParams["text.color"])
    return _is_dark(background)


def legible(on: Axes | Figure, color: str) -> str:
    """One of this module's colours, or its counterpart if the axes or the figure have a dark background."""
    return _ON_DARK.get(color, color) if _has_dark_background(on) else color


def opacity(axes: Axes, alpha: float) -> float:
    """That of a tint. A faint one needs more on a dark background."""
    return max(alpha, min(1.6 * alpha, 0.45)) if _has_dark_background(axes) else alpha


def shades(axes: Axes) -> Colormap:
    """The colour map for values on points: viridis, less its darkest part on a dark background."""
    viridis = matplotlib.colormaps["viridis"]
    return ListedColormap(viridis(range(80, viridis.N))) if _has_dark_background(axes) else viridis


@contextmanager
def offscreen() -> Iterator[None]:
    """Figures made in here are unknown to pyplot, so they open no window and need no closing."""
    token = _offscreen.set(True)
    try:
        yield
    finally:
        _offscreen.reset(token)


def new_figure(width: float = 6.4, height: float = 4.2) -> Figure:
    """An empty figure, in inches, that `pyplot.show()` shows."""
    if _offscreen.get():
        return Figure(figsize=(width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def style(axes: Axes) -> Axes:
    """Give axes the project's look."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GUIDE)
    axes.tick_params(which="both", color=GUIDE, labelsize=9)
    axes.grid(color=legible(axes, _GRID), linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def single(ax: Axes | None = None, width: float = 6.4, height: float = 4.2) -> tuple[Figure, Axes]:
    """The user's axes as they are, or else styled ones on a new figure."""
    if ax is None:
        figure = new_figure(width, height)
        return figure, style(figure.add_subplot())
    if not isinstance(ax, Axes):
        raise ModelError(f"ax is one matplotlib Axes, not a {type(ax).__name__}.")
    return ax.figure.figure, ax


def panels(count: int, columns: int = 3, width: float = 3.6, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """A new figure with a grid of `count` styled axes, each of the given size."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = new_figure(width * columns, height * rows)
    return figure, [style(figure.add_subplot(rows, columns, at + 1)) for at in range(count)]


def short(text: object, most: int = 48) -> str:
    """Users' text on one line, cut to a length that leaves room for the plot."""
    line = printable(str(text)).replace("\n", " ")
    return line if len(line) <= most else line[: most - 1] + "…"


def label(axes: Axes, x: str | None = None, y: str | None = None, title: str | None = None) -> None:
    """Name the axes. A $ is a dollar, not the start of a formula."""
    for axis, name in ((axes.xaxis, x), (axes.yaxis, y)):
        if name is not None:
            axis.set_label_text(short(name), parse_math=False, usetex=False)
        if name:
            axis_note(axis).name = name
    if title is not None:
        axes.set_title(short(title, 70), parse_math=False, usetex=False, fontsize=10)


def heading(figure: Figure, text: str, findings: Iterable[Finding] = (), note: str = "") -> None:
    """Title a figure, with a note on what it shows, and name any grave findings under it."""
    width = int(12 * figure.get_figwidth())
    lines = textwrap.wrap(printable(note).replace(" = ", "\0=\0"), width)  # a setting stays on one line
    figure.set_figheight(figure.get_figheight() + 0.17 * len(lines))
    title = "\n".join([short(text, width), *lines]).replace("\0", " ")
    figure.suptitle(title, parse_math=False, usetex=False, fontsize=10)
    if grave := list(dict.fromkeys(finding.kind for finding in findings if finding.grave)):
        warning = f"Do not rely on this result: {listing(grave)}."
        figure.supxlabel(warning, color=legible(figure, ALARM), fontsize=9, parse_math=False)


def legend(axes: Axes, entries: Sequence[tuple[Artist, str]] | None = None, **options: Any) -> None:
    """A legend of (artist, text) pairs, by default the labelled artists. Give pairs for users' text."""
    pairs = list(zip(*axes.get_legend_handles_labels(), strict=True)) if entries is None else entries
    if pairs:
        look: dict[str, Any] = {"fontsize": 8, "edgecolor": "none", "framealpha": 0.7} | options
        box = axes.legend([artist for artist, _ in pairs], ["-"] * len(pairs), **look)
        for text, (artist, name) in zip(box.get_texts(), pairs, strict=True):
            note_legend_entry(artist, name)
            text.set(text=short(name, 36), parse_math=False, usetex=False)


def categories(axis: Axis, names: Sequence[str], most: int = _MOST_TICKS, room: int = 56) -> None:
    """Put up to `most` names at the positions 0, 1, ... of an axis. They slant if they need over `room` letters."""
    axis_note(axis).labels = list(names)
    shown = range(0, len(names), max(1, math.ceil(len(names) / most)))
    texts = [short(names[at], 24) for at in shown]
    crowded = axis is axis.axes.xaxis and len(texts) * max(map(len, texts), default=0) > room
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(list(shown), texts, parse_math=False, usetex=False, **slant)


def levels_height(count: int) -> float:
    """The height in inches of a panel of sorted levels."""
    return max(3.2, 1.2 + 0.16 * count) if count <= MOST_LEVELS else 4.4


def ranked_levels(axes: Axes, names: Sequence[str], most: int = MOST_LEVELS) -> None:
    """Name every level on the y axis, or say that there are more than `most`."""
    if len(names) > most:
        axis_note(axes.yaxis).labels = list(names)
        label(axes, y="rank", title=f"{len(names):,} levels: over {most}, so not named")
    else:
        categories(axes.yaxis, names, most)
        axes.set_ylim(-0.8, len(names) - 0.2)


def log_axis(axis: Axis, low: float, high: float) -> None:
    """Make an axis logarithmic, with plain numbers that suit about this range."""
    (axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale)("log")
    plain_ticks(axis, low, high)


def plain_ticks(axis: Axis, low: float, high: float) -> None:
    """Mark an axis that is already logarithmic with plain numbers that suit about this range."""
    decades = math.log10(high / low) if 0 < low < high else 0
    are_long = axis is axis.axes.xaxis and (high >= 1e4 or low < 1e-3)
    steps = (1.0,) if decades > (2.2 if are_long else 3.2) else (1.0, 2.0, 5.0)
    locator = LogLocator(subs=steps, numticks=20 if decades < 7 else 7) if decades > 0.8 else MaxNLocator(6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def padded(values: Array, logged: bool = False, margin: float = 0.06) -> tuple[float, float]:
    """Limits that hold the finite values with a margin."""
    scaled = np.log(values[values > 0]) if logged else values
    scaled = scaled[np.isfinite(scaled)]
    if not len(scaled):
        return 0.5, 2.0
    pad = margin * np.ptp(scaled) or 0.1 * abs(scaled[0]) or 1.0
    ends = np.array([scaled.min() - pad, scaled.max() + pad])
    low, high = np.exp(np.clip(ends, -600, 600)) if logged else ends
    return float(low), float(high)


def spaced_ticks(axis: Axis, values: Array, positions: Array, span: tuple[float, float], most: int) -> None:
    """Mark those of the values, in order of preference, whose positions are in the span and leave room for `most`."""
    chosen: dict[float, float] = {}
    for value, position in zip(values, positions, strict=True):
        if span[0] <= position <= span[1] and all(abs(position - other) > np.ptp(span) / most for other in chosen):
            chosen[position] = value
    is_transformed = axis.get_scale() == "function"
    axis.set_ticks(list(chosen.values() if is_transformed else chosen), [f"{value:g}" for value in chosen.values()])


def covariate_axis(axes: Axes, name: str, scale: AxisScale, values: Array, most: int = 12) -> None:
    """Scale and name the x axis for these values. Its ticks are in the covariate's own units."""
    low, high = values.min(), values.max()
    if scale.spacing is Spacing.LOGARITHMIC and not scale.shift and low > 0:
        log_axis(axes.xaxis, low, high)
    elif scale.spacing is Spacing.LOGARITHMIC and not scale.shift:  # a dose of 0 has its place left of the logarithms
        least = 10 ** np.floor(np.log10(values[values > 0].min()))
        axes.set_xscale("symlog", linthresh=least, linscale=0.6)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.set_xlim(-least / 3, 1.3 * high)
    elif scale.spacing is not Spacing.LINEAR:
        first, last = scale.forward(np.array([low, high]))
        margin = 0.04 * (last - first)
        span = first - margin, min(last + margin, float(scale.forward(2 * high + scale.shift)))
        axes.set_xscale("function", functions=(scale.forward, scale.back))
        left, right = scale.back(np.array(span))
        ticks = _round_numbers(left, right, is_wide=high + scale.shift > 4 * (low + scale.shift))
        spaced_ticks(axes.xaxis, ticks, scale.forward(ticks), span, most)
        axes.set_xlim(left, right)
    label(axes, name)
    if scale.spacing is Spacing.RECIPROCAL:
        axes.xaxis.set_label_text(f"{short(name, 28)}, on a reciprocal scale")


def _round_numbers(low: float, high: float, is_wide: bool) -> Array:
    """Ticks for a range, the roundest first: by powers of ten if it is wide, and else in even steps."""
    even = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
    if not is_wide or high <= 0:
        return even
    powers = 10.0 ** (np.floor(np.log10(high)) - np.arange(7))
    return np.concatenate([[0], powers, 5 * powers, 2 * powers, 3 * powers, even])


def dots(axes: Axes, x: Any, y: ArrayLike, color: str = DATA, name: str = "data", **options: Any) -> Artist:
    """Data points, smaller and fainter the more there are. `plot_data` gives their label, or else `name`."""
    if len(x) <= 150:
        size, alpha = 4.5, 0.8
    elif len(x) <= _MANY_POINTS:
        size, alpha = 3.0, 0.5
    else:
        size, alpha = 1.8, 0.25
    color = legible(axes, color)
    look: dict[str, Any] = {"marker": "o", "markersize": size, "alpha": alpha, "markeredgewidth": 0, "zorder": 3}
    (points,) = axes.plot(x, y, linestyle="none", color=color, rasterized=len(x) > _MANY_POINTS, **look | options)
    return record(points, options.get("label", name))


def band(
    axes: Axes,
    x: Any,
    low: Any,
    high: Any,
    color: str = MODEL,
    alpha: float = 0.22,
    *,
    window: tuple[float, float] = (-math.inf, math.inf),
    sideways: bool = False,
    **options: Any,
) -> Artist:
    """A shaded band, drawn only within the `window` so that it may be open. A `sideways` one runs along the y axis."""
    fill = axes.fill_betweenx if sideways else axes.fill_between
    ends = np.clip(low, *window), np.clip(high, *window)
    area = fill(x, *ends, color=legible(axes, color), alpha=opacity(axes, alpha), linewidth=0, **options)
    if sideways:
        return record(area, mark="band", y=x, x_low=low, x_high=high)
    return record(area, mark="band", x=axes.convert_xunits(x), y_low=low, y_high=high)  # type: ignore[no-untyped-call]


def picture(figure: Figure, kind: str = "svg") -> bytes:
    """A figure as the bytes of a file. An SVG keeps its text as text, and is the same on every run."""
    buffer = io.BytesIO()
    if kind == "svg":
        settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "thetahat"})
        with settings, ignore_warnings(message="Glyph .* missing"):  # the viewer's fonts draw the text
            figure.savefig(buffer, format=kind, dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    else:
        figure.savefig(buffer, format=kind, dpi=150)
    return buffer.getvalue()


def picture_kind(path: FilePath) -> str:
    """The format that a path's ending asks for."""
    kind = as_path(path).suffix.lower().removeprefix(".")
    if kind not in _PICTURES or kind not in FigureCanvasBase.get_supported_filetypes():
        raise DataError(f"Cannot tell a picture format from the name {path}. End it in .png, .svg, .pdf or .csv.")
    return kind


def save_figure(figure: Figure, path: FilePath) -> None:
    """Write a figure atomically, in the format of the path's ending."""
    write_atomically(path, picture(figure, picture_kind(path)))
