"""`Fit.predict`: the mean and a new observation at new rows, each with a band."""

from __future__ import annotations

from typing import Any

import numpy as np

from thetahat.engine.graph import ONE, ZERO, column_names
from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.vector import Categorical
from thetahat.findings import warn, warn_of
from thetahat.inference.intervals import intervals
from thetahat.language.new_rows import aligned, choose_response, covariates, new_rows
from thetahat.numerics.arrays import Array, Mask
from thetahat.options import check_level
from thetahat.predict.factor_bands import FactorBands
from thetahat.predict.simulation import check_recording, log_density
from thetahat.tables.data import Data
from thetahat.tables.output import indexed_like

COLUMNS = ("mean", "mean_low", "mean_high", "low", "high", "noise_variance", "parameter_variance")
_CHUNK = 1 << 18  # rows


def predict(optimum: Optimum, fitted: Data, new: object, level: float, response: str | None, seed: int) -> Any:
    """The frame that `Fit.predict` returns."""
    check_level(level)
    model = optimum.likelihood.model
    which = choose_response(model, response)
    dataset = new_rows(model, fitted, new, covariates([model.observations[which], *model.latent_laws.values()]))
    if isinstance(model.observations[which].distribution, Categorical):
        columns = category_bands(optimum, which, dataset.rows, level)
    else:
        columns = predict_rows(optimum, fitted, dataset, which, level, seed)
    warn_of(optimum.findings)
    frame = dataset.table.frame({name: aligned(dataset, fitted, values) for name, values in columns.items()})
    return indexed_like(frame, new)


def predict_rows(optimum: Optimum, fitted: Data, new: Data, which: int, level: float, seed: int) -> dict[str, Array]:
    """The columns of a prediction, for the observation at position `which`."""
    likelihood, rows = optimum.likelihood, new.rows
    if not rows.size:
        return {name: np.empty(0) for name in COLUMNS}
    if not likelihood.factorises:
        from thetahat.predict.predictive_bands import impossible_rows, predict_latent

        found = predict_latent(optimum, fitted, new, which, level, seed)
        impossible = impossible_rows(optimum, fitted, new, likelihood.observations[which].distribution)
        return _emptied({name: found[name] for name in COLUMNS}, impossible)
    law = likelihood.model.observations[which]
    if not (used := column_names(covariates([law]))):
        found = _columns(FactorBands(optimum, which, Rows(1), level), seed)
        if law.distribution.name != "normal":
            found |= _default_interval(optimum, which, level, found)
        return {name: np.repeat(found[name], rows.size) for name in COLUMNS}
    rows = Rows(rows.size, {name: rows.columns[name] for name in used})
    chunks = (rows.take(np.arange(at, min(at + _CHUNK, rows.size))) for at in range(0, rows.size, _CHUNK))
    parts = [_columns(FactorBands(optimum, which, chunk, level), seed) for chunk in chunks]
    return {name: np.concatenate([part[name] for part in parts]) for name in COLUMNS}


def _columns(bands: FactorBands, seed: int) -> dict[str, Array]:
    found = bands.moments()
    found["mean_low"], found["mean_high"] = bands.for_mean()
    found["low"], found["high"] = bands.for_observation(seed)
    return _emptied(found, bands.impossible)


def _emptied(found: dict[str, Array], impossible: dict[str, Mask]) -> dict[str, Array]:
    """The columns with NaN, and a warning, where an argument is out of its range."""
    for label, bad in impossible.items():
        count = np.count_nonzero(bad)
        message = f"{label} is out of its range on {count:,} of the rows, so the model predicts nothing there."
        warn(message)
        found = {name: np.where(bad, np.nan, values) for name, values in found.items()}
    return found


def _default_interval(optimum: Optimum, which: int, level: float, found: dict[str, Array]) -> dict[str, Array]:
    """With no covariates the mean is one number, and its band is what `fit.interval` gives."""
    if not np.isfinite(found["mean"][0]) or np.isnan(found["mean_low"][0]):
        return {}
    mean = optimum.likelihood.model.observations[which].distribution.mean()
    ends = zip(("mean_low", "mean_high"), intervals(optimum, {"mean": mean}, level, "auto")[0], strict=True)
    return {name: np.array([end]) for name, end in ends if not np.isnan(end)}


def category_bands(optimum: Optimum, which: int, rows: Rows, level: float) -> dict[str, Array]:
    """For a categorical response: p[label], low[label] and high[label], each category's probability and its band."""
    likelihood = optimum.likelihood
    law, written = likelihood.observations[which], likelihood.model.observations[which]
    assert isinstance(law.distribution, Categorical)
    if not likelihood.factorises:
        raise FitError("A categorical response with latents cannot be predicted. Use simulate or log_predictive.")
    labels = likelihood.model.scope.levels[written.response.name[1:-1]]
    found: dict[str, Array] = {}
    for label, share in zip(labels, law.distribution.probabilities, strict=True):
        columns = [np.empty(0)] * 3
        if rows.size:
            own = rows if share.by_row else Rows(1)
            bands = FactorBands(optimum, which, own, level, Member(FAMILIES["binomial"], [ONE, share]))
            columns = [np.array(np.broadcast_to(x, rows.size)) for x in (bands.moments()["mean"], *bands.for_mean())]
        found |= {f"{name}[{label}]": values for name, values in zip(("p", "low", "high"), columns, strict=True)}
    return found


def log_predictive(optimum: Optimum, fitted: Data, new: object) -> Array:
    """Each row's log density or probability at the estimate: -inf if it is impossible, NaN if a cell is empty."""
    likelihood, model = optimum.likelihood, optimum.likelihood.model
    held = covariates([*model.observations, *model.latent_laws.values()])
    dataset = new_rows(model, fitted, new, [*held, *(part for law in model.observations for part in law.parts)])
    check_recording(likelihood, dataset)
    if not likelihood.factorises and dataset.rows.size:
        from thetahat.predict.predictive_bands import log_predictive_latent

        values = log_predictive_latent(optimum, fitted, dataset)
    else:
        total = sum((log_density(law) for law in [f for f in likelihood.observations if f.by_row]), ZERO)
        values = (
            likelihood.evaluate([total], optimum.theta[None], dataset.rows)[0, 0] if dataset.rows.size else np.empty(0)
        )
    warn_of(optimum.findings)
    return aligned(dataset, fitted, values)
