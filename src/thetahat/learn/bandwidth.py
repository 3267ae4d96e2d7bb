"""Choosing a kernel's width."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, optimize
from scipy.spatial.distance import pdist

from thetahat.findings import Finding
from thetahat.learn.base import Floats
from thetahat.learn.covariance import FLAT
from thetahat.learn.kernels import bin_ascending, runs
from thetahat.resolution import recorded_step

RULES = ("auto", "sheather-jones", "silverman", "scott", "cv")
_ROUGHNESS = 1 / (2 * math.sqrt(math.pi))  # of the normal kernel: the integral of its square
_STEPS = 0.6  # kernels this many recording steps wide leave a ripple of 0.2 %
_CELLS = 128  # of the lattice, per reference bandwidth
_MOST_CELLS = 2**18
_NORMAL_IQR = 1.349  # in standard deviations
_HEAVY_TAIL = 3  # a standard deviation of this many times what the quartiles suggest
_MASS_ROWS = 10  # a point mass has at least this many rows,
_MASS_SHARE = 0.01  # and this share of all rows,
_MASS_RATIO = 5  # and this many times the count of the values around it
_CV_ROWS = 1500


@dataclass(frozen=True)
class ValueCounts:
    """One column's distinct values in ascending order, with their counts."""

    values: Floats
    counts: Floats
    #: Whether every count is known to be 1, which spares passes over a long column.
    single: bool = False

    @classmethod
    def of(cls, values: Floats, weights: Floats | None = None) -> "ValueCounts":
        """Merge equal values. All weights must be positive."""
        single = weights is None
        if weights is None:
            values, weights = np.sort(values), np.broadcast_to(1.0, len(values))
        elif (values[1:] < values[:-1]).any():
            order = np.argsort(values)
            values = values[order]
            weights = weights[order]
        differs = values[1:] != values[:-1]
        if differs.all():
            return cls(values, weights, single)
        firsts = np.flatnonzero(np.r_[True, differs])
        return cls(values[firsts], np.add.reduceat(weights, firsts))

    @cached_property
    def _cumulative(self) -> Floats:
        return np.cumsum(self.counts)

    @cached_property
    def n(self) -> float:
        """The sum of the counts."""
        return float(len(self.values) if self.single else self.counts.sum())

    @cached_property
    def largest_count(self) -> float:
        """The greatest count."""
        return 1.0 if self.single else float(self.counts.max())

    @property
    def constant(self) -> bool:
        """Whether the values differ by no more than rounding."""
        low, high = self.values[[0, -1]]
        return bool(high - low <= 4 * np.spacing(max(abs(low), abs(high))))

    def quantile(self, p: Floats | list[float]) -> Floats:
        """NumPy's default quantiles of the repeated values."""
        rank = np.asarray(p) * max(self.n - 1, 0)
        places = np.floor([rank, rank + 1]).astype(np.intp)
        if not self.single:
            places = np.searchsorted(self._cumulative, places, "right")
        below, above = self.values[np.minimum(places, len(self.values) - 1)]
        return np.asarray(below + (above - below) * (rank % 1))

    @cached_property
    def median(self) -> float:
        """The middle value."""
        return float(self.quantile([0.5])[0])

    @cached_property
    def sd(self) -> float:
        """The standard deviation, with n - 1."""
        span = self.values[-1] - self.values[0]
        first = 0.0
        second = 0.0
        for run in runs(len(self.values)):  # about the median, which is within one sd of the mean, so little cancels
            unit = self.values[run] - self.median
            unit *= 1 / span
            weighted = unit * self.counts[run]
            first, second = first + weighted.sum(), second + float(weighted @ unit)
        return float(span * math.sqrt((second - first**2 / self.n) / max(self.n - 1, self.n / 2)))

    @cached_property
    def scale(self) -> float:
        """A spread that ignores long tails, and the empty space between clusters that lie very far apart."""
        quantiles = self.quantile(np.linspace(0, 1, 21))
        shortest_quarter = float(np.min(quantiles[5:] - quantiles[:-5])) if self.n >= 40 else 0.0
        by_quartiles = float(quantiles[15] - quantiles[5]) / _NORMAL_IQR
        return min(spread for spread in (self.sd, by_quartiles, 20 * shortest_quarter) if spread > 0)

    @cached_property
    def step(self) -> float:
        """The usual gap between neighbouring values, if most rows share their value with another row. Else 0."""
        if len(self.values) < 2 or self.largest_count < 2:
            return 0.0
        tied = self.counts >= 2
        if 2 * self.counts[tied].sum() < self.n:
            return 0.0
        gaps = np.diff(self.values)
        nearest = np.minimum(np.r_[gaps, np.inf], np.r_[np.inf, gaps])
        return ValueCounts.of(nearest[tied], self.counts[tied]).median

    def without_point_masses(self) -> tuple["ValueCounts", Floats]:
        """The tally with point masses cut down to the counts around them, and the values at which they lie."""
        if min(len(self.counts), self.largest_count) < _MASS_ROWS:
            return self, self.values[:0]
        usual_counts = {}
        for i in np.flatnonzero(self.counts >= max(_MASS_ROWS, _MASS_SHARE * self.n)):
            around = np.r_[self.counts[max(i - 5, 0) : i], self.counts[i + 1 : i + 6]]
            usual = np.sort(around)[-2]  # not the largest, which may be another point mass
            if self.counts[i] > _MASS_RATIO * usual + _MASS_RATIO:
                usual_counts[i] = usual
        if not usual_counts:
            return self, self.values[:0]
        places = list(usual_counts)
        counts = self.counts.copy()
        counts[places] = list(usual_counts.values())
        return ValueCounts(self.values, counts), self.values[places]

    @property
    def has_heavy_tail(self) -> bool:
        """Whether the standard deviation is far above that of a normal with the same quartiles."""
        lower, upper = self.quantile([0.25, 0.75])
        return bool(upper > lower and self.sd > _HEAVY_TAIL * (upper - lower) / _NORMAL_IQR)


class _PairSums:
    """Sums over all pairs of values of a normal kernel, or of its derivatives, from the binned values' spectrum.

    Lengths are in units of the tally's scale. Values far out in a tail wrap round the lattice, where they add a
    negligible background, so the cells stay fine whatever the range. Mirror images keep a bound from counting as a
    jump in the density.
    """

    def __init__(self, tally: ValueCounts, low: float, high: float) -> None:
        self.n = tally.n
        self.reference = tally.n**-0.2
        cell = self.reference / _CELLS
        margin = 12.0
        places, counts = bin_ascending(tally.values, tally.counts, tally.median, tally.scale * cell)
        size = fft.next_fast_len(int(min(float(np.ptp(places)) + 3 * margin / cell, _MOST_CELLS)), real=True)
        own = both = self._spectrum(places, counts, size)
        for bound in (low, high):
            mirror = (bound - tally.median) / (tally.scale * cell)
            near = np.abs(places - mirror) < margin / cell
            if near.any():
                both = both + self._spectrum(2 * mirror - places[near], counts[near], size)
        self._squares = (2 * np.pi * fft.rfftfreq(size, cell)) ** 2
        self._power = 2 * (own * both.conj()).real / (size * cell * self.n**2)
        self._power[0] /= 2

    @staticmethod
    def _spectrum(places: Floats, counts: Floats, size: int) -> np.ndarray:
        floors = np.floor(places)
        cells = (floors % size).astype(np.intp)
        upper = (places - floors) * counts
        binned = np.bincount(cells, counts - upper, size) + np.roll(np.bincount(cells, upper, size), 1)
        return np.asarray(fft.rfft(binned))

    def roughness(self, order: int, width: float) -> float:
        """The integral of the squared `order`-th derivative of the density, by a kernel of this width."""
        squares = self._squares[: np.searchsorted(self._squares, 100 / width**2)]
        return float(self._power[: len(squares)] @ (squares**order * np.exp(-squares * width**2 / 2)))


def _sheather_jones(pairs: _PairSums, widths: Floats) -> float:
    """The largest root of the equation of Sheather and Jones (1991)."""
    n = pairs.n
    second, third = pairs.roughness(2, 1.241 * n ** (-1 / 7)), pairs.roughness(3, 1.230 * n ** (-1 / 9))
    if min(second, third) <= 0:
        return float(widths[-1])
    pilot = 1.357 * (second / third) ** (1 / 7)

    def excess(width: float) -> float:
        return n * width**5 * pairs.roughness(2, pilot * width ** (5 / 7)) / _ROUGHNESS - 1

    below = next((i for i in reversed(range(len(widths))) if excess(widths[i]) < 0), None)
    if below is None or below == len(widths) - 1:
        return float(widths[below or 0])
    return float(optimize.brentq(excess, widths[below], widths[below + 1], xtol=1e-14))


def _cross_validation(pairs: _PairSums, widths: Floats, own: float) -> float:
    """The width of least integrated squared error, as estimated by leaving out the `own` pairs."""
    total = pairs.n**2

    def risk(width: float) -> float:
        others = (total * pairs.roughness(0, width) - own / (width * math.sqrt(2 * math.pi))) / (total - own)
        return pairs.roughness(0, math.sqrt(2) * width) - 2 * others

    return _parabolic_minimum(widths, np.array([risk(width) for width in widths]))


def _parabolic_minimum(widths: Floats, risks: Floats) -> float:
    """The vertex of the parabola through the lowest of evenly spaced log widths and its neighbours."""
    i = int(np.argmin(risks))
    if i in (0, len(widths) - 1):
        return float(widths[i])
    left, middle, right = risks[i - 1 : i + 2]
    return float(widths[i] * (widths[i + 1] / widths[i]) ** ((left - right) / (2 * (left - 2 * middle + right))))


def _by_rule(tally: ValueCounts, rule: str, low: float, high: float, d: int) -> float:
    n = max(tally.n, 1.0)
    if rule == "scott":
        return float(tally.sd * n ** (-1 / (d + 4)))
    if d > 1 and rule != "sheather-jones":
        return float(tally.scale * (4 / ((d + 2) * n)) ** (1 / (d + 4)))
    if rule == "silverman" or n < 3:
        return float(0.9 * tally.scale * n**-0.2)
    pairs = _PairSums(tally, low, high)
    widths = pairs.reference * np.geomspace(2 / _CELLS, 3, 80 if rule == "cv" else 16)
    if rule != "cv":
        return float(tally.scale * _sheather_jones(pairs, widths) * n ** (0.2 - 1 / (d + 4)))
    # Rounding makes ties of independent rows. Other ties are copies, which must be left out together.
    copies = tally.largest_count >= 2 and recorded_step(tally.values) < np.diff(tally.values).min() / 2
    least = min(_STEPS * tally.step / tally.scale, widths[-1])
    own = max(float(tally.counts @ tally.counts), n) if copies else n
    allowed = widths[widths >= least]
    width = _cross_validation(pairs, allowed, own)
    if least >= widths[0] and width <= allowed[0]:
        return 0.0  # it would go below the recording step, to which the caller then raises it
    return tally.scale * width


def choose(tally: ValueCounts, rule: str, name: str, low: float, high: float, d: int) -> tuple[float, list[Finding]]:
    """A bandwidth for one of `d` columns, and what stood in its way."""
    if tally.constant:
        message = f"{name} is {tally.median:.10g} in every row, so it has no density. Drop it, or give a bandwidth."
        return math.sqrt(FLAT) * (abs(tally.median) or 1.0), [Finding("unbounded", (name,), message, grave=True)]
    findings = []
    smooth, masses = tally.without_point_masses()
    if masses.size:
        share = 1 - smooth.n / tally.n
        places = ", ".join(f"{value:.6g}" for value in masses[:3])
        message = (
            f"{share:.0%} of {name} is piled on single values ({places}). The bandwidth suits the other values, and "
            "a pile shows as a bump of that width. Consider estimating its share apart."
        )
        findings.append(Finding("ties", (name,), message))
    width = _by_rule(smooth, rule, low, high, d)
    if width < _STEPS * smooth.step:
        width = _STEPS * smooth.step
        message = (
            f"{name} takes values about {smooth.step:.3g} apart, so the bandwidth is held at {width:.3g} to bridge "
            "them. If they are counts or codes, their frequencies say more than a density."
        )
        findings.append(Finding("ties", (name,), message))
    if smooth.has_heavy_tail:
        message = (
            f"{name} has a heavy tail. The bandwidth suits the bulk, so far values show as separate bumps with next "
            "to no density between them. For the tail, estimate the density of a logarithm, or fit a family."
        )
        findings.append(Finding("outliers", (name,), message))
    return min(width, (high - low) / 3), findings


def common_factor(white: Floats, counts: Floats) -> float:
    """The multiple of a unit kernel with the least cross-validated squared error, for several columns.

    Of many distinct rows a random selection is used, and the factor is carried to the full number at the usual rate.
    """
    size, d = white.shape
    some = np.random.default_rng(0).choice(size, _CV_ROWS, replace=False) if size > _CV_ROWS else np.arange(size)
    shares = counts[some] / counts[some].sum()
    rate = (size / len(some)) ** (1 / (d + 4))
    own = float(shares @ shares)
    if len(some) < 3:
        return 1.0
    squares = pdist(white[some], "sqeuclidean")
    products = 2 * np.outer(shares, shares)[np.triu_indices(len(some), 1)]
    factors = rate * np.geomspace(0.1, 2.5, 24)
    risks = []
    for factor in factors:
        wide = np.exp(-squares / (4 * factor**2))
        risk = (own + products @ wide) * 2 ** (-d / 2) - 2 * (products @ (wide * wide)) / (1 - own)
        risks.append(risk * math.exp(min(-d * math.log(factor / rate), 700)))
    return float(_parabolic_minimum(factors, np.array(risks)) / rate)
