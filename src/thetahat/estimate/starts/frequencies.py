"""Candidate frequencies for a wave. The likelihood has a local maximum at every side lobe, so they must be close."""

import numpy as np

from thetahat.numerics.arrays import Array

_MOST_CYCLES = 30_000
_PEAKS = 12


def likely_frequencies(time: Array, signal: Array | None, count: int, rng: np.random.Generator) -> Array:
    """Angular frequencies: mostly peaks of the signal's periodogram, the rest anywhere up to Nyquist's."""
    distinct = np.unique(time)
    if len(distinct) < 3 or not np.isfinite(span := distinct[-1] - distinct[0]):
        return np.ones(count)
    nyquist = min(np.pi / np.median(np.diff(distinct)), 2 * np.pi * _MOST_CYCLES / span)
    spread = np.exp(rng.uniform(np.log(0.5 / span), np.log(nyquist), count))
    if signal is None:
        return spread

    # Uneven times are put on a grid four times finer than Nyquist's, and padding resolves each lobe.
    offset, width = time - distinct[0], np.pi / nyquist / 4
    centred = offset - offset.mean()
    level = signal - signal.mean() - centred * (centred @ signal) / (centred @ centred)
    grid = np.bincount(np.rint(offset / width).astype(np.intp), level)
    length = 1 << int(np.ceil(np.log2(6 * len(grid))))
    power = np.abs(np.fft.rfft(grid, length)[: length // 8 + 1]) ** 2
    peaks = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    if not len(peaks := peaks[np.argsort(-power[peaks])[:_PEAKS]]):
        return spread
    chosen = 2 * np.pi / (length * width) * rng.choice(peaks, count, p=power[peaks] / power[peaks].sum())
    return np.where(rng.random(count) < 0.65, chosen + rng.normal(0, 0.5 / span, count), spread)
