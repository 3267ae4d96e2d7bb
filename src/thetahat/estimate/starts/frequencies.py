"""Candidate frequencies for a wave. The likelihood has a local maximum at every side lobe, so they must be close."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.random_draws import log_uniform

#: The most cycles over the data's span, which limits the periodogram's length.
_MOST_CYCLES = 30_000
#: Scattered times have no Nyquist limit. With no stated range they are searched to this multiple of the median gap's.
_BEYOND_NYQUIST = 24
#: The share of the candidates that comes from the periodogram, and how many of its local maxima are used.
_PERIODOGRAM_SHARE = 0.75
_MOST_MAXIMA = 16
#: How many of the strongest are tried in pairs as those of a product of waves.
_BEATING_MAXIMA = 3
#: Uneven times are put on a grid this many times finer than the highest frequency needs.
_OVERSAMPLING = 4
#: The grid is padded with zeros to at least this many times its length, which resolves each lobe.
_PADDING = 4


class FrequencyBand(NamedTuple):
    """A range of angular frequencies."""

    low: float
    high: float


def usual_band(time: Array) -> FrequencyBand | None:
    """From a small part of a cycle over the span, to Nyquist's frequency for the median gap. None for too few times."""
    times = np.unique(time)
    if len(times) < 3 or not np.isfinite(span := times[-1] - times[0]):
        return None
    return FrequencyBand(0.5 / span, min(np.pi / np.median(np.diff(times)), 2 * np.pi * _MOST_CYCLES / span))


def band_beyond(time: Array) -> FrequencyBand | None:
    """The frequencies above the usual band that the times can tell from those in it. None for even times."""
    usual = usual_band(time)
    if usual is None:
        return None
    gaps = np.diff(np.unique(time))
    steps = gaps / gaps.min()
    high = min(_BEYOND_NYQUIST * usual.high, 2 * np.pi * _MOST_CYCLES / gaps.sum())
    if np.abs(steps - np.rint(steps)).max() < 0.01:  # a lattice, perhaps with holes
        high = min(high, np.pi / gaps.min())
    return FrequencyBand(usual.high, high) if high > 1.1 * usual.high else None


def likely_frequencies(
    time: Array, signals: list[Array], band: FrequencyBand, count: int, rng: np.random.Generator, beats: bool = False
) -> tuple[Array, Index]:
    """Frequencies, mostly near maxima of the signals' periodograms; and the number of each one's maximum, or else 0.

    With `beats`, some are half the sum or the difference of two maxima, as a product of two waves has those two.
    """
    anywhere = log_uniform(rng, band.low, band.high, count)
    centres, chances = [], []
    for signal in signals:
        frequencies, power = periodogram(time, signal, band)
        maxima = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
        strongest = maxima[np.argsort(-power[maxima])[:_MOST_MAXIMA]]
        centres += frequencies[strongest].tolist()
        chances += (power[strongest] / power[strongest].sum()).tolist()
        if beats and len(strongest) > 1:  # two such draws must coincide, so they get as much chance as all the others
            one, other = np.array(list(combinations(strongest[:_BEATING_MAXIMA], 2))).T
            shares = power[other] ** 2 / np.sum(power[other] ** 2) / 2
            centres += [*(frequencies[one] + frequencies[other]) / 2, *abs(frequencies[one] - frequencies[other]) / 2]
            chances += [*shares, *shares]
    if not centres:
        return anywhere, np.zeros(count, dtype=np.intp)
    chosen = rng.choice(len(centres), count, p=np.array(chances) / sum(chances))
    near = np.array(centres)[chosen] + rng.normal(0, 0.5 / np.ptp(time), count)  # half a radian over the span
    from_periodogram = rng.random(count) < _PERIODOGRAM_SHARE
    return np.where(from_periodogram, near, anywhere), np.where(from_periodogram, 1 + chosen, 0)


def periodogram(time: Array, signal: Array, band: FrequencyBand) -> tuple[Array, Array]:
    """Frequencies in the band, and the share of the detrended signal's variance that a wave of each one explains.

    It is Lomb and Scargle's, with a free mean (Zechmeister and Kürster 2009), by FFT (Press and Rybicki 1989).
    """
    elapsed = time - time.min()
    centred = elapsed - elapsed.mean()
    detrended = signal - signal.mean() - centred * (centred @ signal) / (centred @ centred)
    highest = min(band.high, 2 * np.pi * _MOST_CYCLES / elapsed.max())
    width = np.pi / highest / _OVERSAMPLING
    cells = np.rint(elapsed / width).astype(np.intp)
    length = 1 << int(np.ceil(np.log2(_PADDING * max(cells.max(), 16))))
    spacing = 2 * np.pi / (length * width)
    steps = np.arange(max(1, int(min(band.low, highest) / spacing)), length // (2 * _OVERSAMPLING) + 1)
    window = np.fft.rfft(np.bincount(cells), length) / len(time)
    product = np.fft.rfft(np.bincount(cells, detrended), length)[steps] / len(time)
    # The variance and the pseudo-variance of exp(iωt) over the times give the normal equations of sine and cosine.
    variance = 1 - np.abs(window[steps]) ** 2
    pseudo = window[2 * steps] - window[steps] ** 2
    explained = 2 * (variance * np.abs(product) ** 2 - (pseudo.conj() * product**2).real)
    determinant = variance**2 - np.abs(pseudo) ** 2
    with np.errstate(all="ignore"):
        power = explained / np.maximum(determinant, 1e-6) / np.mean(detrended**2)
    return np.asarray(spacing * steps), np.nan_to_num(power).clip(0, 1)
