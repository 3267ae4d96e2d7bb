"""What the data and the text suggest to the draws for a curve: where to look, and at which frequencies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thetahat.estimate.starts.frequencies import FrequencyBand, band_beyond, likely_frequencies, usual_band
from thetahat.estimate.starts.ranges import StatedRanges
from thetahat.numerics.arrays import Array, Index, Mask

#: Among more rows than this, a feature of the curve may be too narrow and faint for random rows to meet it.
_MANY_ROWS = 2_000


class Hints(NamedTuple):
    """What guides the draws for a curve."""

    #: By row, what the drawn terms should explain. Rows with a large one are more often reference rows, and its
    #: spectrum suggests frequencies, as does that of the residual which is left without the wave that is being drawn.
    residual: Array | None = None
    without_wave: Array | None = None
    ranges: StatedRanges | None = None
    #: Whether frequencies come from above the usual band.
    short_waves: bool = False
    #: Whether several waves are drawn together, which may multiply each other.
    beats: bool = False

    def reference_rows(
        self, size: int, columns: Sequence[Array], count: int, rng: np.random.Generator
    ) -> tuple[Index, Mask]:
        """Random ones of `size` rows, and which of them are salient.

        With a residual, half are drawn in proportion to its square, and a quarter among the salient rows.
        """
        chosen, is_salient = rng.integers(size, size=count), np.zeros(count, dtype=bool)
        if self.residual is None:
            return chosen, is_salient
        total = np.sum(self.residual**2)
        if 0 < total < np.inf:
            chosen[1::2] = rng.choice(size, count // 2, p=self.residual**2 / total)
        if size > _MANY_ROWS and len(salient := _salient_rows(columns, self.residual)):
            is_salient[::4] = True
            chosen[::4] = rng.choice(salient, is_salient.sum())
        return chosen, is_salient

    def frequencies(
        self, time: Array, count: int, rng: np.random.Generator, stated: FrequencyBand | None = None
    ) -> tuple[Array, Index] | None:
        """`likely_frequencies`, within any `stated` band. None for too few times."""
        usual = usual_band(time)
        if usual is None:
            return None
        beyond = band_beyond(time)
        band = usual
        if beyond and self.short_waves:  # of the two lines that a product of waves has, only one need be short
            band = FrequencyBand(usual.low, beyond.high) if self.beats else beyond
        # Even times cannot tell a frequency from its aliases, so of those that are allowed the lowest are taken.
        if stated and (beyond or stated.high < usual.high):
            band = FrequencyBand(max(stated.low, min(usual.low, stated.high / 10)), stated.high)
        elif stated and stated.low > usual.low:
            band = FrequencyBand(stated.low, min(stated.high, usual.high * np.ceil(stated.low / usual.high + 1)))
        signals = [signal for signal in (self.residual, self.without_wave) if signal is not None]
        return likely_frequencies(time, signals, band, count, rng, self.beats)


NO_HINTS = Hints()


def _salient_rows(columns: Sequence[Array], residual: Array) -> Index:
    """A scan statistic: along each column and for each window length, the middle of the largest sum of residuals."""
    salient = []
    for values in columns:
        order = np.argsort(values)
        totals = np.cumsum((residual - residual.mean())[order])
        for window in 2 ** np.arange(2, int(np.log2(len(values) / 20))):
            sums = totals[window:] - totals[:-window]
            salient.append(order[np.abs(sums).argmax() + window // 2])
    return np.array(salient, dtype=np.intp)
