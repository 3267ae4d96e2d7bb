"""Ways to fit many settings on many folds at once: in full, stopped early, or with noise on the inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.starts.candidates import behind_link
from thetahat.language.new_rows import covariates
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.optimize.maximise import maximise
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.work import progress

#: Each row is copied at least this often, and the noisy table holds at most this many numbers.
_COPIES, _MOST_NOISY = 16, 100_000_000
_BLOCK = 1 << 22  # numbers held at once


def _spread(starts: Array, rows: Rows) -> tuple[Array, np.ndarray]:
    """Each start on each of the sets."""
    return np.repeat(starts, rows.n_datasets, axis=0), np.tile(np.arange(rows.n_datasets), len(starts))


def climb(likelihood: LogLikelihood, rows: Rows, starts: Array, held: Mask | None = None) -> OptimizeResult:
    """The maximum from each start on each of the sets, the sets varying fastest."""
    return maximise(likelihood.on(rows), *_spread(starts, rows), held=held)


def slope_mask(likelihood: LogLikelihood) -> Mask:
    """The coordinates whose effect varies by row: a regression's slopes or a network's weights, but no intercept."""
    found = np.zeros(likelihood.transform.size, dtype=bool)
    for argument in map(behind_link, covariates(likelihood.model.observations)):
        leaves = unknowns([argument])
        for leaf, slope in zip(leaves, gradient(argument, leaves), strict=True):
            if leaf.by_row or slope.by_row:
                found[likelihood.transform.positions([leaf.name])] = True
    return found


def input_names(likelihood: LogLikelihood, inputs: Sequence[str] | None) -> list[str]:
    """The numeric covariates that get noise: all, or the named ones. Limits and numbers of trials are no inputs."""
    model = likelihood.model
    arguments = [argument for factor in model.observations for argument in factor.distribution.arguments()]
    given = [a.expr for a in arguments if a.domain.whole] + [
        part for factor in model.observations for part in factor.parts
    ]
    other = {*column_names(given), *model.binding.limiting}
    known = [x for x in column_names(a.expr for a in arguments) if x in model.binding.numeric and x not in other]
    chosen = known if inputs is None else [inputs] if isinstance(inputs, str) else list(dict.fromkeys(inputs))
    for name in chosen:
        if name not in known:
            raise ModelError(f"The model has no numeric input {name}.{suggestion(str(name), known)}")
    if not chosen:
        raise ModelError("The model has no numeric inputs to add noise to.")
    return chosen


class NoisyInputs:
    """Fits the mean likelihood over noisy copies of each row.

    A row's noise has exactly mean 0 and the identity as its covariance, so a linear model gets exactly ridge regression
    (Bishop 1995), and other models are spared most of the sampling error.
    """

    def __init__(self, likelihood: LogLikelihood, inputs: Sequence[str], rng: np.random.Generator) -> None:
        size, half = likelihood.rows.size, max(_COPIES // 2, len(inputs))
        if size * 2 * half * len(likelihood.rows.columns) > _MOST_NOISY:
            raise ModelError(
                f"{2 * half} noisy copies of {size:,} rows are more than the limit of {_MOST_NOISY:,} numbers. "
                "Tune on fewer rows or inputs."
            )
        frames = np.linalg.qr(rng.standard_normal((size, half, len(inputs))))[0] * np.sqrt(half)
        draws = np.concatenate([frames, -frames], axis=1).reshape(-1, len(inputs))
        self._likelihood, self._copies, self._slopes = likelihood, 2 * half, slope_mask(likelihood)
        self._noise = dict(zip(inputs, draws.T, strict=True))

    def fit(self, rows: Rows, starts: Array, held: Mask, level: float) -> Array:
        """The estimates, shape (starts, sets, coordinates). Intercepts and spreads then come from the clean rows."""
        columns = {name: np.repeat(values, self._copies) for name, values in rows.columns.items()}
        columns |= {name: columns[name] + level * noise for name, noise in self._noise.items()}
        size, dataset_index = rows.size * self._copies, np.arange(rows.n_datasets)
        parts = []
        for some in np.array_split(dataset_index, min(len(dataset_index), 1 + len(dataset_index) * size // _BLOCK)):
            noisy = Rows(size, columns, np.repeat(rows.counts(some), self._copies, axis=1) / self._copies)
            ends = climb(self._likelihood, noisy, starts, held)
            reached = np.where(np.isfinite(ends.value)[:, None], ends.theta, np.nan)
            parts.append(reached.reshape(len(starts), len(some), -1))
        theta = np.concatenate(parts, axis=1).reshape(len(starts) * len(dataset_index), -1)
        ends = maximise(self._likelihood.on(rows), theta, np.tile(dataset_index, len(starts)), held=held | self._slopes)
        return ends.theta.reshape(len(starts), len(dataset_index), -1)


def descend(likelihood: LogLikelihood, rows: Rows, starts: Array, held: Mask, slopes: Mask, stops: Array) -> Array:
    """Gradient ascent on the `slopes`, seen after each of `stops` steps: shape (stops, starts, sets, coordinates).

    Each slope is measured in units of its own curvature, as when inputs are standardised, and the rate is 1 over the
    largest curvature. The other coordinates follow by Newton's method, so they are near their best all the way.
    """
    objective, (theta, dataset_index), transform = likelihood.on(rows), _spread(starts, rows), likelihood.transform
    pinned, block = np.broadcast_to(held | slopes, theta.shape), np.ix_(slopes, slopes)
    # Steps are taken in the user's parameters: centring a polynomial would change the path.
    back = np.linalg.inv(transform.jvp(np.zeros(transform.size), np.eye(transform.size))[block])
    now = maximise(objective, theta, dataset_index, held=pinned)
    if not np.isfinite(now.value).any():
        raise FitError("The likelihood is 0 with the weights near 0, where early stopping begins. Give `start`.")
    scale, rate, seen = np.zeros((len(theta), len(back))), np.ones(len(theta)), []
    with progress("Descending", int(stops[-1])) as advance, np.errstate(all="ignore"):
        for count in np.diff(stops, prepend=0).astype(int):
            for _ in range(count):
                information = back.T @ np.nan_to_num(now.information[:, slopes][..., slopes]) @ back
                scale = np.fmax(np.sqrt(np.abs(np.einsum("bii->bi", information))), 0.9 * scale)
                unit = np.where(scale > 0, 1 / scale, 0.0)
                standardised = np.nan_to_num(information * unit[:, None] * unit[..., None])
                top = np.abs(np.linalg.eigvalsh(standardised)).max(axis=1)
                moved = now.theta.copy()
                moved[:, slopes] += (now.score[:, slopes] @ back * unit**2 * (rate / np.fmax(top, 1))[:, None]) @ back.T
                trial = trust_region_newton(objective, moved, dataset_index, held=pinned, iterations=10, tolerance=1e-3)
                gains = trial.value >= now.value - 1e-12 * np.abs(now.value)
                now[gains], rate = trial[gains], np.where(gains, np.minimum(2 * rate, 1), rate / 4)
                advance(1)
            seen.append(now.theta.reshape(len(starts), rows.n_datasets, -1).copy())
    return np.array(seen)
