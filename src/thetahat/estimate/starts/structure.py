"""Whether a fit's residuals still show structure, which is the sign of a missed optimum or of a wrong model."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from thetahat.engine.graph import Expr, column_names
from thetahat.estimate.starts.frequencies import FrequencyBand, band_beyond, periodogram, usual_band
from thetahat.families.traits import IDENTITY, Event
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.ranks import has_ranks, ranks
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.serial import neighbour_score

#: A normal score that noise passes about once in a thousand fits. Fitting makes it rarer still.
_SERIAL_SCORE = 3.0
#: The score that suffices where large residuals lie together. Noise of unequal variance passes it once in 25 fits.
_LOCAL_SCORE = 1.75
#: Residuals are clipped at this many times their median size, or a few large ones would drown all the others.
_CLIPPED_AT = 3.0
#: The chance that noise shows as strong a wave, anywhere in the periodogram.
_WAVE_LEVEL = 1e-3
#: About the chance that uniform values show as strong a cluster; and the fewest that make one, where fewer are ties.
_CLUSTER_LEVEL, _FEWEST_CLUSTERED = 1e-3, 4
#: The most values that are scanned for a cluster, and the share of them that must be distinct.
_MOST_SCANNED, _LEAST_DISTINCT = 200_000, 0.75
#: A mixture of fewer components has so few maxima that a search does not miss one.
_FEWEST_COMPONENTS = 3


def has_serial_structure(residual: Array, columns: Sequence[Array]) -> bool:
    """Whether residuals resemble their neighbours along some column. The test allows for unequal variances."""
    limit = _CLIPPED_AT * np.median(np.abs(residual))
    clipped = residual.clip(-limit, limit)
    for values in columns:
        order = np.argsort(values, kind="stable")
        score = neighbour_score(clipped[order])
        if score > _SERIAL_SCORE:
            return True
        # A curve may fail along a short stretch, whose few rows cannot give a high score. They are large too, though.
        sizes = clipped[order] ** 2 - np.mean(clipped**2)
        if score > _LOCAL_SCORE and neighbour_score(sizes) > _SERIAL_SCORE:
            return True
    return False


def leaves_structure(likelihood: LogLikelihood, theta: Array) -> bool:
    """Whether the residuals of some normal response, at one point, resemble their neighbours along a covariate."""
    rows = likelihood.rows
    for standardised, covariates in _normal_residuals(likelihood):
        residual = likelihood.evaluate([standardised], theta[None], rows)[0, 0]
        if has_serial_structure(residual, [rows.columns[name] for name in covariates]):
            return True
    return False


def serial_scores(likelihood: LogLikelihood, theta: Array, dataset_index: Index) -> Array:
    """For each problem, the highest `neighbour_score` of a normal response's residuals along a covariate, or -inf."""
    rows, counted = likelihood.rows, likelihood.rows.counts(dataset_index) > 0
    scores = np.full(len(theta), -np.inf)
    for standardised, covariates in _normal_residuals(likelihood):
        residuals = np.where(counted, likelihood.evaluate([standardised], theta, rows, dataset_index)[0], 0.0)
        for name in covariates:
            values = rows.columns[name][dataset_index] if rows.columns[name].ndim == 2 else rows.columns[name]
            order = np.argsort(np.where(counted, values, np.inf), axis=1, kind="stable")
            scores = np.fmax(scores, neighbour_score(np.take_along_axis(residuals, order, axis=1)))
    return scores


def _normal_residuals(likelihood: LogLikelihood) -> Iterator[tuple[Expr, list[str]]]:
    """Each normal response's standardised residual, and the columns of its mean."""
    for factor in likelihood.observations:
        gaussian = factor.distribution.gaussian()
        if factor.by_row and factor.is_exact and gaussian is not None and gaussian.link == IDENTITY:
            yield (factor.response - gaussian.mean) / gaussian.sd, list(column_names([gaussian.mean]))


def leaves_clusters(likelihood: LogLikelihood, theta: Array, rng: np.random.Generator) -> bool:
    """Whether a mixture of several components, at one point, leaves a cluster of values or a gap unexplained."""
    rows = likelihood.rows
    for factor in likelihood.observations:
        distribution = factor.distribution
        if len(distribution.mixture_components()) < _FEWEST_COMPONENTS or distribution.event is not Event.NUMBER:
            continue
        repeats = factor.counted(rows).frequencies.astype(np.intp)
        if factor.by_row and has_ranks(distribution) and repeats.sum() <= _MOST_SCANNED:
            found = ranks(likelihood, factor, theta[None], rows)
            low, high = (np.repeat(np.exp(part[0]), repeats) for part in (found.below, found.up_to))
            if has_cluster(low + (high - low) * rng.random(len(low))):
                return True
    return False


def has_cluster(uniform: Array) -> bool:
    """Kulldorff's scan statistic: whether some stretch holds far more or fewer of the values than a uniform would."""
    n = len(uniform)
    ordered = np.concatenate([[0.0], np.unique(uniform), [1.0]])
    if not np.isfinite(uniform).all() or len(ordered) < _LEAST_DISTINCT * n:  # rounding makes clusters of its own
        return False
    size = len(ordered) - 1
    for count in 2 ** np.arange(int(np.log2(max(size / 2, 1))) + 1):
        shares = (ordered[count:] - ordered[:-count]).clip(0, 1)
        if count < _FEWEST_CLUSTERED:
            shares = shares[shares > count / size]
        ratios = special.rel_entr(count, size * shares) + special.rel_entr(size - count, size * (1 - shares))
        if ratios.max(initial=0.0) > np.log(size / _CLUSTER_LEVEL):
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
