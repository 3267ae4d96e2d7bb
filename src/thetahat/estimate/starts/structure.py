"""Whether a curve's residuals still show structure, which is the sign of a missed optimum or of a wrong curve."""

from collections.abc import Sequence

import numpy as np

from thetahat.engine.graph import column_names
from thetahat.estimate.starts.frequencies import FrequencyBand, band_beyond, periodogram, usual_band
from thetahat.families.traits import IDENTITY
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.numerics.serial import neighbour_score

#: A normal score that noise passes about once in a thousand fits. Fitting makes it rarer still.
_SERIAL_SCORE = 3.0
#: Residuals are clipped at this many times their median size, or a few large ones would drown all the others.
_CLIPPED_AT = 3.0
#: The chance that noise shows as strong a wave, anywhere in the periodogram.
_WAVE_LEVEL = 1e-3


def has_serial_structure(residual: Array, columns: Sequence[Array]) -> bool:
    """Whether residuals resemble their neighbours along some column. The test allows for unequal variances."""
    limit = _CLIPPED_AT * np.median(np.abs(residual))
    clipped = residual.clip(-limit, limit)
    return any(neighbour_score(clipped[np.argsort(values, kind="stable")]) > _SERIAL_SCORE for values in columns)


def leaves_structure(likelihood: LogLikelihood, theta: Array) -> bool:
    """Whether the residuals of some normal response, at one point, resemble their neighbours along a covariate."""
    rows = likelihood.rows
    for factor in likelihood.observations:
        gaussian = factor.distribution.gaussian()
        if factor.by_row and factor.is_exact and gaussian is not None and gaussian.link == IDENTITY:
            residual = likelihood.evaluate([(factor.response - gaussian.mean) / gaussian.sd], theta[None], rows)[0, 0]
            if has_serial_structure(residual, [rows.columns[name] for name in column_names([gaussian.mean])]):
                return True
    return False


def has_wave(residual: Array, columns: Sequence[Array]) -> bool:
    """Whether the residuals hold a wave along some column. One that is shorter than the gaps looks like noise."""
    for values in columns:
        if usual := usual_band(values):
            band = FrequencyBand(usual.low, (band_beyond(values) or usual).high)
            strongest = periodogram(values, residual, band)[1].max(initial=0.0)
            n_independent = band.high * np.ptp(values)
            if n_independent * (1 - strongest) ** ((len(residual) - 4) / 2) < _WAVE_LEVEL:
                return True
    return False
