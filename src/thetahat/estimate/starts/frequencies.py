"""Candidate frequencies for a wave. The likelihood has a local maximum at every side lobe, so they must be close."""

import numpy as np

from thetahat.numerics.arrays import Array

#: The most cycles over the data's span, which limits the periodogram's length when some times are very close.
_MOST_CYCLES = 30_000
#: The share of the candidates that comes from the periodogram, and how many of its local maxima are used.
_PERIODOGRAM_SHARE = 0.65
_MOST_MAXIMA = 12
#: Uneven times are put on a grid this many times finer than Nyquist's.
_OVERSAMPLING = 4
#: The grid is padded with zeros to at least this many times its length, which resolves each lobe.
_PADDING = 6


def likely_frequencies(time: Array, signal: Array | None, count: int, rng: np.random.Generator) -> Array:
    """Angular frequencies: mostly near maxima of the signal's periodogram, the rest anywhere up to Nyquist's."""
    times = np.unique(time)
    if len(times) < 3 or not np.isfinite(span := times[-1] - times[0]):
        return np.ones(count)
    nyquist = min(np.pi / np.median(np.diff(times)), 2 * np.pi * _MOST_CYCLES / span)
    resolution = 0.5 / span  # a change of frequency that shifts the phase by half a radian over the span
    anywhere = np.exp(rng.uniform(np.log(resolution), np.log(nyquist), count))
    if signal is None:
        return anywhere

    power, spacing = _periodogram(time - times[0], signal, nyquist)
    maxima = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    if not len(maxima):
        return anywhere
    strongest = maxima[np.argsort(-power[maxima])[:_MOST_MAXIMA]]
    chosen = spacing * rng.choice(strongest, count, p=power[strongest] / power[strongest].sum())
    from_periodogram = rng.random(count) < _PERIODOGRAM_SHARE
    return np.where(from_periodogram, chosen + rng.normal(0, resolution, count), anywhere)


def _periodogram(elapsed: Array, signal: Array, nyquist: float) -> tuple[Array, float]:
    """The power of the detrended signal at even steps of angular frequency from 0 to `nyquist`, and that step."""
    centred = elapsed - elapsed.mean()
    detrended = signal - signal.mean() - centred * (centred @ signal) / (centred @ centred)
    width = np.pi / nyquist / _OVERSAMPLING
    gridded = np.bincount(np.rint(elapsed / width).astype(np.intp), detrended)
    length = 1 << int(np.ceil(np.log2(_PADDING * len(gridded))))
    power = np.abs(np.fft.rfft(gridded, length)[: length // (2 * _OVERSAMPLING) + 1]) ** 2
    return power, 2 * np.pi / (length * width)
