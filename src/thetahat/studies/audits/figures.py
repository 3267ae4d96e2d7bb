"""The figures of an audit, each with its Monte Carlo error (Morris, White and Crowther 2019)."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from thetahat.numerics.arrays import Array

Row = dict[str, Any]
_NONE = (math.nan, math.nan)
#: With fewer successes the mean is a conditional one, for which the Cramér-Rao inequality does not hold.
_NEARLY_ALL = 0.99
#: An error that falls more slowly than n to minus this power is taken not to fall at all.
_LEAST_RATE = 0.1


def _mean(values: Array) -> tuple[float, float]:
    """A mean and its standard error."""
    if len(values) < 2:
        return float(values[0]) if len(values) else math.nan, math.nan
    scale = float(np.abs(values).max()) or 1.0  # squared errors would overflow when squared again
    return float(values.mean()), float((values / scale).std(ddof=1) * scale / math.sqrt(len(values)))


def _with_errors(**figures: tuple[float, float]) -> Row:
    return {key: x for name, pair in figures.items() for key, x in zip((name, f"{name}_se"), pair, strict=True)}


@np.errstate(all="ignore")
def accuracy(estimates: Array, errors: Array | None, truth: float, bound: float, scores: Array | None) -> Row:
    """An estimator's figures. `scores` are at the true values, in units in which their covariance is the identity."""
    good = np.isfinite(estimates)
    misses = estimates[good] - truth
    bias, mse = _mean(misses), _mean(misses**2)
    efficiency = float(np.divide(bound, mse[0])) if math.isfinite(bound) else math.nan
    pulls = np.empty(0) if errors is None else misses / errors[good]
    pulls = pulls[np.isfinite(pulls)]
    pull = _mean(pulls)
    spread = _mean((pulls - pull[0]) ** 2)
    complete = scores is not None and good.mean() >= _NEARLY_ALL and math.isfinite(bound)
    return {
        "truth": truth,
        **_with_errors(bias=bias, variance=_mean((misses - bias[0]) ** 2), mse=mse),
        "bound": bound,
        **_with_errors(
            efficiency=(efficiency, float(efficiency * np.divide(mse[1], mse[0]))),
            biased_bound=_biased_bound(misses, scores[good]) if complete and scores is not None else _NONE,
        ),
        "failed": int(np.count_nonzero(~good)),
        "failed_se": math.sqrt(len(good) * good.mean() * (1 - good.mean())),
        **_with_errors(
            pull_mean=pull, pull_sd=(math.sqrt(spread[0]), float(np.divide(spread[1], 2 * math.sqrt(spread[0]))))
        ),
        **_shape(misses),
    }


def _biased_bound(values: Array, scores: Array) -> tuple[float, float]:
    """∇mᵀI⁻¹∇m, the least variance of any estimator whose mean m changes with the parameters as this one's does.

    ∇m is the covariance of the estimate with the score. As the slope of a regression on the score it has far less
    noise, and none for an estimator that attains the bound.
    """
    count, size = scores.shape
    if count < 10 * (size + 1) or not np.isfinite(scores).all():
        return _NONE
    scores, values = scores - scores.mean(axis=0), values - values.mean()
    weights = np.linalg.pinv(scores)
    slopes = weights @ values
    influence = weights * (values - scores @ slopes)
    return max(0.0, float(slopes @ slopes - (influence**2).sum())), 2 * float(np.linalg.norm(slopes @ influence))


def _shape(values: Array) -> Row:
    """Skewness and excess kurtosis, and the largest gap between the cdf and that of the normal with these moments."""
    if len(values) < 4 or not 0 < values.std() < math.inf:
        return _with_errors(skewness=_NONE, kurtosis=_NONE, nonnormality=_NONE)
    z = np.sort(values - values.mean()) / values.std()
    square = z * z
    third, fourth = float(square @ z) / len(z), float(square @ square) / len(z)
    normal = special.ndtr(z)
    gaps = np.abs(normal - (np.arange(len(z)) + 0.5) / len(z))
    at = z[gaps.argmax()]
    height = math.exp(-at * at / 2) / math.sqrt(math.tau)
    return _with_errors(  # each error is that of the figure's influence function
        skewness=(third, _mean(square * z - 3 * z - 1.5 * third * square)[1]),
        kurtosis=(fourth - 3, _mean(square * square - 4 * third * z - 2 * fourth * square)[1]),
        nonnormality=(float(gaps.max()) + 0.5 / len(z), _mean((z <= at) + height * (z + at * square / 2))[1]),
    )


@np.errstate(all="ignore")
def coverage(ends: Array, truth: float) -> Row:
    """An interval's figures. The shares are of all replicates: one that gave no interval does not cover."""
    good = ~np.isnan(ends).any(axis=1)
    below, above = good & (truth < ends[:, 0]), good & (truth > ends[:, 1])
    above &= ~below
    widths = np.sort(ends[good, 1] - ends[good, 0])
    middle: tuple[float, float] = _NONE
    if len(widths):
        # The order statistics one binomial sd to either side of the median lie a standard error from it.
        shares = np.clip(0.5 + np.array([-0.5, 0, 0.5]) / math.sqrt(len(widths)), 0, 1)
        low, median, high = np.quantile(widths, shares, method="nearest").tolist()
        middle = median, (high - low) / 2
    return {
        "truth": truth,
        **_with_errors(
            coverage=_mean((good & ~below & ~above).astype(float)),
            miss_below=_mean(below.astype(float)),
            miss_above=_mean(above.astype(float)),
            width=_mean(widths),
            median_width=middle,
        ),
        "failed": int(np.count_nonzero(~good)),
    }


@np.errstate(all="ignore")
def convergence(rows: Sequence[Mapping[str, Any]]) -> Row:
    """From one estimator's rows, in order of n: the r of rmse ∝ n^-r, and whether the error looks set to vanish."""
    n, mse, mse_se, bias, bias_se = (
        np.array([row[key] for row in rows], dtype=float) for key in ("n", "mse", "mse_se", "bias", "bias_se")
    )
    x = np.log(n)
    y = -np.log(mse) / 2
    noise = mse_se / mse / 2
    weights = (x - x.mean()) / ((x - x.mean()) ** 2).sum()
    rate = float(weights @ y)
    step = x[-1] - x[-2]
    verdict = None
    if math.isfinite(rate) and bias_persists(bias[-2:], bias_se[-2:], step):
        verdict = False
    elif math.isfinite(rate):
        verdict = error_falls((y[-1] - y[-2]) / step, math.hypot(*noise[-2:]) / step)
    return {
        "rate": rate,
        "rate_se": float(np.linalg.norm(weights * noise)),
        "consistent": verdict,
        "nonnormality_first": rows[0]["nonnormality"],
        "nonnormality_last": rows[-1]["nonnormality"],
    }


def bias_persists(bias: Array, errors: Array, log_ratio: float) -> bool:
    """Whether a bias is four standard errors from 0 at two sizes, whose ratio has this log, and has hardly shrunk."""
    return bool((np.abs(bias) > 4 * errors).all() and abs(bias[1]) > abs(bias[0]) * math.exp(-_LEAST_RATE * log_ratio))


def error_falls(rate: float, error: float) -> bool | None:
    """Whether rmse ∝ n^-rate vanishes. None if the rate is above the least, but not by two standard errors."""
    if rate < _LEAST_RATE:
        return False
    return True if rate > _LEAST_RATE + 2 * error else None
