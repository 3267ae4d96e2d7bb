"""Ways to fit many settings on many folds at once: in full, stopped early, or with noise on the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import column_names, unknowns
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.refit import refit
from thetahat.estimate.starts.candidates import behind_link
from thetahat.language.new_rows import covariates
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.bordered import require_dense
from thetahat.numerics.chunks import chunks
from thetahat.optimize.maximise import maximise
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.work import progress

_FEWEST_COPIES = 16
#: The most numbers in the table of noisy copies.
_MOST_NOISY = 100_000_000


def fit_settings(likelihood: LogLikelihood, rows: Rows, starts: Array, held: Mask | None = None) -> Estimates:
    """The maximum from each start on each of the data sets, which vary fastest. `held` coordinates do not move."""
    return refit(likelihood.on(rows), starts.repeat(rows.n_datasets, axis=0), partial(maximise, held=held))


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
    trials = [argument.expr for argument in arguments if argument.domain.whole]
    recording = [part for factor in model.observations for part in factor.parts]
    numeric = set(model.numeric_columns) - model.limit_columns - set(column_names([*trials, *recording]))
    known = [name for name in column_names(argument.expr for argument in arguments) if name in numeric]
    if isinstance(inputs, str):
        inputs = [inputs]
    chosen = known if inputs is None else list(dict.fromkeys(inputs))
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
        size = likelihood.rows.size
        half = max(_FEWEST_COPIES // 2, len(inputs))
        if size * 2 * half * len(likelihood.rows.columns) > _MOST_NOISY:
            raise ModelError(
                f"{2 * half} noisy copies of {size:,} rows are more than the limit of {_MOST_NOISY:,} numbers. "
                "Tune on fewer rows or inputs."
            )
        frames = np.linalg.qr(rng.standard_normal((size, half, len(inputs))))[0] * np.sqrt(half)
        draws = np.concatenate([frames, -frames], axis=1).reshape(-1, len(inputs))
        self._likelihood = likelihood
        self._copies = 2 * half
        self._slopes = slope_mask(likelihood)
        self._noise = dict(zip(inputs, draws.T, strict=True))

    def fit(self, rows: Rows, starts: Array, held: Mask, level: float) -> Array:
        """The estimates, shape (starts, data sets, coordinates). Intercepts and spreads come from the clean rows."""
        columns = {name: np.repeat(values, self._copies) for name, values in rows.columns.items()}
        columns |= {name: columns[name] + level * noise for name, noise in self._noise.items()}
        size = rows.size * self._copies
        parts = []
        for some in chunks(rows.n_datasets, size):
            weights = rows.counts(np.arange(rows.n_datasets)[some]).repeat(self._copies, axis=1) / self._copies
            noisy = fit_settings(self._likelihood, Rows(size, columns, weights), starts, held)
            theta = np.where(np.isfinite(noisy.value)[:, None], noisy.theta, np.nan)
            parts.append(theta.reshape(len(starts), len(weights), -1))
        theta = np.concatenate(parts, axis=1)
        solver = partial(maximise, held=held | self._slopes)
        clean = refit(self._likelihood.on(rows), theta.reshape(-1, len(held)), solver)
        return clean.theta.reshape(theta.shape)


def early_stopping(
    likelihood: LogLikelihood, rows: Rows, starts: Array, held: Mask, slopes: Mask, stops: Array
) -> Array:
    """Gradient ascent on the `slopes`, seen after each of `stops` steps: shape (stops, starts, data sets, coordinates).

    Each slope is measured in units of its own curvature, as when inputs are standardised, and the rate is 1 over the
    largest curvature. The other coordinates follow by Newton's method, so they are near their best all the way.
    """
    require_dense(len(slopes), len(slopes))
    first = fit_settings(likelihood, rows, starts, held | slopes)
    current = first.result
    if not np.isfinite(current.value).any():
        raise FitError("The likelihood is 0 with the weights near 0, where early stopping begins. Give `start`.")
    follow = partial(
        trust_region_newton, held=np.broadcast_to(held | slopes, current.theta.shape), iterations=10, tolerance=1e-3
    )
    # Steps are taken in the user's parameters: centring a polynomial would change the path.
    jacobian = likelihood.transform.jvp(np.zeros(len(slopes)), np.eye(len(slopes)))
    back = np.linalg.inv(jacobian[np.ix_(slopes, slopes)])
    scale = np.zeros((len(current), len(back)))
    rate = np.ones(len(current))
    path = []
    with progress("Descending", int(stops[-1])) as advance, np.errstate(all="ignore"):
        for count in np.diff(stops, prepend=0).astype(int):
            for _ in range(count):
                information = back.T @ np.nan_to_num(current.information[:, slopes][..., slopes]) @ back
                scale = np.fmax(np.sqrt(np.abs(np.einsum("bii->bi", information))), 0.9 * scale)
                unit = np.where(scale > 0, 1 / scale, 0.0)
                standardised = np.nan_to_num(information * unit[:, None] * unit[..., None])
                largest = np.abs(np.linalg.eigvalsh(standardised)).max(axis=1)
                step = current.score[:, slopes] @ back * unit**2 * (rate / np.fmax(largest, 1))[:, None]
                moved = current.theta.copy()
                moved[:, slopes] += step @ back.T
                trial = follow(first.likelihood, moved, first.dataset_index)
                accepted = trial.value >= current.value - 1e-12 * np.abs(current.value)
                current[accepted] = trial[accepted]
                rate = np.where(accepted, np.minimum(2 * rate, 1), rate / 4)
                advance(1)
            path.append(current.theta.reshape(len(starts), rows.n_datasets, -1).copy())
    return np.array(path)
