"""`tune`: the strength of a prior or penalty, the number of optimiser steps, or the noise on the inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from thetahat.engine.rows import Rows
from thetahat.errors import DataError, FitError, ModelError, listing
from thetahat.estimate.search import is_unimodal, plausible_points
from thetahat.findings import Finding, warn_of
from thetahat.fitting.fit import fit_prepared, likelihood_for
from thetahat.fitting.result import Fit
from thetahat.language.model import Model
from thetahat.language.parameter import numbers_by_name
from thetahat.language.prepare import model_text
from thetahat.language.statements import without_definitions
from thetahat.language.validation import check_rows
from thetahat.numerics.arrays import Array
from thetahat.optimize.objective import best_of
from thetahat.optimize.result import OptimizeResult
from thetahat.optimize.trust_region import first_dataset
from thetahat.options import check_seed
from thetahat.selection import settings
from thetahat.selection.candidates import Candidate, Functions, on_common_rows, unknown_names
from thetahat.selection.folds import Folds, Splitting
from thetahat.selection.laplace import log_evidences
from thetahat.selection.scoring import check_criterion
from thetahat.selection.settings import NOISE, STEPS
from thetahat.selection.training import NoisyInputs, climb, descend, input_names, slope_mask
from thetahat.selection.tuning import Tuning
from thetahat.selection.validation import unlearnt, validate
from thetahat.tables import read
from thetahat.tables.data import Data, find_column

#: A model that may have several maxima is searched in full at this many settings.
_SEARCHED = 3
#: A network's weights begin at about this share of a plausible size.
_SMALL = 0.1


def tune(
    model: str,
    data: object,
    grid: Mapping[str, ArrayLike],
    criterion: str = "cv",
    *,
    folds: int | str | None = None,
    holdout: float | str | None = None,
    groups: str | None = None,
    order: str | None = None,
    inputs: Sequence[str] | None = None,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions = None,
    seed: int = 0,
) -> Tuning:
    """Choose the setting with which a model predicts best, and fit all the rows with it.

    Args:
        model: The model text.
        data: A path, a frame, a dict of columns, or a 1-D array.
        grid: Name -> the values to try; several names give every combination. A name is a constant of the model, such
            as alpha in `b[j] ~ normal(0, alpha)`; or "steps", the number of gradient steps; or "noise", the sd of
            normal noise added to the inputs.
        criterion: "cv", "holdout" or, for constants, "evidence".
        folds: As for `compare`, and so are `holdout`, `groups` and `order`.
        inputs: The columns that get the noise. By default all numeric covariates.
        start: As for `fit`, and so are `fixed`, `weights` and `functions`. With "steps" the descent begins there.
        seed: Seeds the folds, the search and the noise.

    Raises:
        ModelError: The text, the grid or an option is wrong.
        DataError: The data cannot be read, or cannot come from the model.
        FitError: No setting has a finite score.
    """
    criterion, table = check_criterion(criterion, ("cv", "holdout", "evidence")), read(data)
    check_seed(seed)
    axes, splitting = settings.read_grid(grid), Splitting.read(table, criterion, folds, holdout, groups, order)
    weights = None if weights is None else find_column(table, weights, "weights")
    reserved = [*splitting.columns(table), *filter(None, [weights])]
    text = without_definitions(model_text(model, table, reserved), axes)
    candidate = Candidate(text, text, fixed, functions, weights, splitting.columns(table))
    known = unknown_names(text, table, reserved)
    for name in (special := [name for name in axes if name not in known]):
        settings.check_special(name, axes[name], known)
    if len(special) > 1 or (special and criterion == "evidence"):
        raise ModelError('Tune steps or noise one at a time, by "cv" or "holdout": neither has an evidence.')
    if inputs is not None and special != [NOISE]:
        raise ModelError('inputs names the columns that get noise, but the grid has no "noise".')

    (prepared,), dropped = on_common_rows([candidate], table, splitting.usable(table))
    assert not isinstance(prepared, DataError)
    tuner = _Tuner(*prepared, axes, next(iter(special), ""), inputs, start, seed)
    split = None if criterion == "evidence" else splitting.split(tuner.dataset, seed)
    training, scores, se, findings = tuner.by_evidence() if split is None else tuner.by_folds(split)
    if not np.isfinite(scores).any():
        cause = "has a smooth peak inside its bounds" if split is None else "makes all the held-out rows possible"
        raise FitError(f"No setting {cause}. Try another grid or criterion.")
    best = int(np.nanargmin(scores))
    theta, fit = tuner.final(best)
    findings += (*_at_ends(tuner.likelihood.model, tuner.grid, best), *(fit.optimum.findings if fit else ()))
    result = Tuning(
        criterion=criterion,
        grid=tuner.grid,
        training=training,
        scores=scores,
        se=se,
        position=best,
        fit=fit,
        likelihood=tuner.likelihood,
        theta=theta,
        dataset=tuner.dataset,
        dropped=dropped,
        splitting=split.description if split else "",
        findings=findings + table.findings(),
    )
    warn_of(result.findings)
    return result


def _at_ends(model: Model, grid: Mapping[str, Array], best: int) -> Iterator[Finding]:
    """A finding for each name whose best value is at an end of its grid, unless its range ends there too."""
    for name, values in grid.items():
        value, unknown = values[best], model.parameters.get(name)
        bounds = (0.0, math.inf) if unknown is None else (unknown.low[0], unknown.high[0])
        if np.ptp(values) > 0 and value in (values.min(), values.max()) and value not in bounds:
            message = f"The best {name}, {value:g}, is at the end of its grid. Extend the grid that way."
            yield Finding("boundary", (name,), message)


class _Tuner:
    """Settings are in the order of `grid`: `special` (steps, noise or none) varies slowest, then the constants."""

    def __init__(
        self,
        model: Model,
        dataset: Data,
        axes: Mapping[str, Array],
        special: str,
        inputs: Sequence[str] | None,
        start: Mapping[str, float] | None,
        seed: int,
    ) -> None:
        own = {name: values for name, values in axes.items() if name != special}
        self.model = model
        model = settings.with_constants(model, own)
        if special and model.latents:
            raise ModelError(f"{special} cannot be tuned in a model with latents ({listing(model.latents)}).")
        self.dataset, self.special, self.seed = dataset, special, seed
        self.start = {k: x for k, x in numbers_by_name(start, model.parameters, "start").items() if k not in own}
        self.likelihood, rng = likelihood_for(model, dataset.rows, None, None), np.random.default_rng(seed)
        self.constants, self.count = settings.combinations(own), math.prod(map(len, own.values()))
        self.levels = axes[special] if special else np.zeros(1)
        self.grid = settings.combinations(({special: self.levels} if special else {}) | own)
        self.held = settings.constant_mask(self.likelihood, list(own))
        self.noisy = (
            NoisyInputs(self.likelihood, input_names(self.likelihood, inputs), rng) if special == NOISE else None
        )
        if special == STEPS:
            transform = self.likelihood.transform
            self.slopes = slope_mask(self.likelihood) & ~self.held & np.isinf([transform.low, transform.high]).all(0)
            self.slopes &= ~transform.logged
            self.starts = self._small(rng)
        else:
            self.peaks = self._peaks()
            self.starts = self.peaks.theta

    def _fit(self, setting: int, start: Mapping[str, float]) -> Fit:
        values = {name: float(x[setting]) for name, x in self.constants.items()}
        model = self.model.with_definitions(values, self.dataset.rows)
        check_rows(model, self.dataset)
        return fit_prepared(model, self.dataset, start=start, seed=self.seed)

    def _peaks(self) -> OptimizeResult:
        """Each setting's fit to all the rows, from the best of a few that were searched in full."""
        fits = [self._fit(self.count // 2, self.start)]
        if not is_unimodal(fits[0].optimum.likelihood):
            others = set(np.linspace(0, self.count - 1, _SEARCHED).astype(int).tolist()) - {self.count // 2}
            fits += [self._fit(setting, self.start) for setting in sorted(others)]
        if not (finite := [fit.optimum for fit in fits if math.isfinite(fit.loglik)]):
            raise FitError(f"The model cannot be tuned. {fits[0].optimum.findings[-1].message}")
        points = [
            dict(zip(s.likelihood.transform.labels, s.likelihood.transform.constrain(s.theta), strict=True))
            for s in finite
        ]
        options = np.array([settings.placed(self.likelihood, point, self.constants, self.count) for point in points])
        starts = best_of(self.likelihood, options, first_dataset(self.count))[0]
        return climb(self.likelihood, self.likelihood.rows, starts, self.held)

    def _small(self, rng: np.random.Generator) -> Array:
        """Where a descent begins: with slopes of 0 in a linear predictor, and small random ones in any other."""
        if not self.slopes.any():
            raise ModelError(
                "Early stopping needs coefficients or weights that multiply inputs, and the model has none."
            )
        transform = self.likelihood.transform
        plausible = transform.constrain(plausible_points(self.likelihood, rng))
        values = plausible[0]
        size = 0.0 if is_unimodal(self.likelihood) else _SMALL * np.median(np.abs(plausible), axis=0)
        values = np.where(self.slopes, size * rng.standard_normal(len(values)), values)
        point = dict(zip(transform.labels, values.tolist(), strict=True))
        point |= {
            label: self.start[name]
            for name, x in transform.parameters.items()
            if name in self.start
            for label in x.labels
        }
        return settings.placed(self.likelihood, point | self.start, self.constants, self.count)

    def _train(self, rows: Rows, starts: Array, levels: Array) -> Array:
        if self.special == STEPS:
            return descend(self.likelihood, rows, starts, self.held, self.slopes, levels)
        if self.noisy is not None:
            return np.array([self.noisy.fit(rows, starts, self.held, level) for level in levels])
        return climb(self.likelihood, rows, starts, self.held).theta

    def by_folds(self, folds: Folds) -> tuple[Array, Array, Array, tuple[Finding, ...]]:
        """The training and the validation error of each setting, and the latter's error against the best."""
        count, integrated = self.count * len(self.levels), not self.likelihood.factorises
        found = validate(
            self.likelihood, folds, lambda rows: self._train(rows, self.starts, self.levels), count, integrated
        )
        scores = np.array([each.losses.total / each.tested for each in found])
        best = found[int(np.nanargmin(np.fmin(scores, np.inf)))]
        se = np.array([each.losses.error(best.losses) / each.tested for each in found])
        transform = self.likelihood.transform
        free = ~self.held & (transform.low < transform.high)
        findings = () if self.special else unlearnt(self.likelihood, self.starts[self.count // 2], free, folds)
        return np.array([each.training for each in found]), scores, se, findings

    def by_evidence(self) -> tuple[Array, Array, Array, tuple[Finding, ...]]:
        """As `by_folds`, with minus the log evidence per row in place of the validation error."""
        if any(term.kinks for term in self.likelihood.terms):
            raise ModelError('The evidence needs a smooth peak, and this model has kinks (abs, laplace). Use "cv".')
        training = -self.likelihood.loglik(self.peaks.theta) / self.dataset.n
        scores = -log_evidences(self.likelihood, self.peaks, self.held) / self.dataset.n
        message = f"{np.isnan(scores).sum()} settings have no smooth peak inside the bounds, and so no evidence."
        findings = (Finding("nonregular", tuple(self.constants), message),) if np.isnan(scores).any() else ()
        return training, scores, np.full(self.count, np.nan), findings

    def final(self, best: int) -> tuple[Array, Fit | None]:
        """The estimate from all the rows at one setting, and the Fit if it is one."""
        level, setting = divmod(best, self.count)
        if self.special:
            return self._train(self.likelihood.rows, self.starts[[setting]], self.levels[[level]]).ravel(), None
        transform, theta = self.likelihood.transform, self.starts[setting]
        values = zip(transform.labels, transform.constrain(theta).tolist(), self.held, strict=True)
        return theta, self._fit(setting, {label: x for label, x, held in values if not held and math.isfinite(x)})
