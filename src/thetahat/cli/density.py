"""`thetahat density`."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from thetahat.cli.common import DataPath, Switch, json_text, number_or_text, say, tell
from thetahat.cli.outputs import check_outputs, write_csv, write_outputs
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import DataError, ModelError, listing
from thetahat.learn.curve_views import bulk
from thetahat.learn.kde import KDE
from thetahat.report.plug_in import density_text
from thetahat.studies.observed import observe
from thetahat.tables import make_frame

_SHARES = np.array([0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99])
_MOST_POINTS = 10_000


def density(
    data: DataPath,
    column: str | None = None,
    /,
    *,
    bandwidth: str = "sheather-jones",
    low: float = -math.inf,
    high: float = math.inf,
    weights: str | None = None,
    level: float = 0.95,
    points: int = 512,
    output: str | None = None,
    plot: str | None = None,
    seed: int = 0,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Estimate a column's density without a family.

    Args:
        data: A CSV, TSV, Excel or Parquet file, or - for standard input.
        column: The column, if the table has several.
        bandwidth: The kernel's standard deviation, or a rule: sheather-jones, silverman, scott or cv.
        low: The least possible value, such as 0.
        high: The greatest possible value.
        weights: A column that says how often each row occurred.
        level: The probability of the bootstrap band.
        points: The size of the grid in --output and --json.
        output: Write x, density, low, high and cdf on the grid to this CSV file.
        plot: Write a picture to this file: .png, .svg or .pdf.
        seed: Seeds the bootstrap.
        json: Print JSON.
    """
    check_outputs([data], output=output, plot=plot)
    if not 2 <= points <= _MOST_POINTS:
        raise ModelError(f"--points is from 2 to {_MOST_POINTS:,}, not {points}.")
    table = reading.table(data)
    tell(table.notes)
    seen = observe([table] if column is None else [table, column], weights)
    if len(seen.names) > 1:
        raise DataError(f"The data have the columns {listing(seen.names)}. Name one after the file.")
    (name,) = seen.names
    rule = number_or_text(bandwidth)
    if not low < high:
        raise ModelError(f"--low must be below --high, but they are {low:g} and {high:g}.")
    if (outside := seen.values[(seen.values < low) | (seen.values > high)]).size:
        message = f"{name} has {outside.size:,} values outside {low:g} to {high:g}, such as {outside[0]:.10g}."
        raise DataError(f"{message} Widen --low and --high, or drop those rows.", name, value=float(outside[0]))
    kde = KDE(rule, bounds=(low, high), random_state=seed)
    kde.fit(make_frame({name: seen.values[0]}), sample_weight=seen.counts)

    grid = _curve(kde, bulk(kde, points), level)
    facts: dict[str, Any] = {
        "column": name,
        "n": seen.n,
        "dropped": seen.dropped,
        "bandwidth": kde.bandwidth_,
        "rule": rule if isinstance(rule, str) else "given",
        "bounds": [low, high],
        "binning_error": kde.binning_error_,
        "mode": _mode(kde),
        "level": level,
        "quantiles": {"p": _SHARES} | _curve(kde, kde.quantile(_SHARES), level),
        "grid": grid | {"cdf": kde.cdf(grid["x"])},
        "findings": (*kde.findings, *table.findings()),
        "ok": kde.ok,
    }
    if output is not None:
        write_csv(make_frame(facts["grid"]), output)
    write_outputs(SimpleNamespace(plot=lambda: kde.plot(level=level)), plot=plot)
    say(json_text(facts) if json else density_text(facts))
    return 0 if kde.ok else 3


def _curve(kde: KDE, x: np.ndarray, level: float) -> dict[str, np.ndarray]:
    return {"x": x, "density": kde.pdf(x), **kde.band(x, level)._asdict()}


def _mode(kde: KDE) -> float:
    """The highest of the percentiles, which crowd where the density is high, refined within a few bandwidths."""
    x = kde.quantile(np.arange(0.005, 1, 0.01))
    x = x[kde.pdf(x).argmax()] + kde.bandwidth_ * np.linspace(-3, 3, 601)
    x = x.clip(*kde.quantile([0, 1]))
    return float(x[kde.pdf(x).argmax()])
