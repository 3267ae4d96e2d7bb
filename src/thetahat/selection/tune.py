"""`tune`: the strength of a prior or penalty, the number of optimiser steps, or the noise on the inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from thetahat.engine.rows import Rows
from thetahat.errors import DataError, FitError, ModelError
from thetahat.estimate.search import is_unimodal, plausible_points
from thetahat.findings import Finding, warn_of
from thetahat.fitting.fit import fit_prepared, likelihood_for
from thetahat.fitting.result import Fit
from thetahat.language.functions import Functions
from thetahat.language.model import Model
from thetahat.language.own_families import Families, with_families
from thetahat.language.parameter import numbers_by_name
from thetahat.language.prepare import model_text
from thetahat.language.statements import without_definitions
from thetahat.language.sums import range_names, with_sizes
from thetahat.language.validation import check_rows
from thetahat.numerics.arrays import Array
from thetahat.optimize.objective import best_of
from thetahat.optimize.trust_region import first_dataset
from thetahat.options import check_seed
from thetahat.selection import settings
from thetahat.selection.candidates import Candidate, on_common_rows, unknown_names
from thetahat.selection.folds import Folds, Splitting
from thetahat.selection.laplace import log_evidences
from thetahat.selection.scoring import check_criterion
from thetahat.selection.series_folds import on_own_rows, split_rows
from thetahat.selection.settings import NOISE, STEPS, by_label
from thetahat.selection.training import NoisyInputs, early_stopping, fit_settings, input_names, slope_mask
from thetahat.selection.tuning import Tuning
from thetahat.selection.validation import Validation, leakage, validate
from thetahat.tables import read
from thetahat.tables.data import Data, find_column
from thetahat.tables.matrices import Matrices, with_matrices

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
    functions: Functions | None = None,
    seed: int = 0,
    matrices: Matrices | None = None,
    families: Families | None = None,
) -> Tuning:
    """Choose the setting with which a model predicts best, and fit all the rows with it.

    Args:
        model: The model text.
        data: A path, a frame, a dict of columns, or a 1-D array.
        grid: Name -> the values to try; several names give every combination. A name is a constant of the model, such
            as alpha in `b[j] ~ normal(0, alpha)` or K in `sum(..., k=1:K)`; or "steps", the number of gradient
            steps; or "noise", the sd of normal noise added to the inputs.
        criterion: "cv", "holdout" or, for constants, "evidence".
        folds: As for `compare`, and so are `holdout`, `groups` and `order`.
        inputs: The columns that get the noise. By default all numeric covariates.
        start: As for `fit`, and so are `fixed`, `weights`, `functions` and `families`.
            With "steps" the descent begins there.
        seed: Seeds the folds, the search and the noise.
        matrices: Known covariance matrices, by name, as for `fit`.

    Raises:
        ModelError: The text, the grid or an option is wrong.
        DataError: The data cannot be read, or cannot come from the model.
        FitError: No setting has a finite score.
    """
    functions = with_families(functions, families)
    criterion = check_criterion(criterion, ("cv", "holdout", "evidence"))
    table = read(with_matrices(data, matrices))
    check_seed(seed)
    axes = settings.read_grid(grid)
    splitting = Splitting.read(table, criterion, folds, holdout, groups, order)
    weights = None if weights is None else find_column(table, weights, "weights")
    reserved = [*splitting.columns(table), *filter(None, [weights])]
    text = without_definitions(model_text(model, table, reserved, functions), axes)
    sizes = settings.combinations({name: axes.pop(name) for name in list(axes) if name in range_names(text)})
    if sizes and criterion == "evidence":
        raise ModelError('Tune a number of terms by "cv" or "holdout". For its evidence, use compare.')
    count = max(map(len, sizes.values()), default=1)
    texts = [with_sizes(text, {name: values[at] for name, values in sizes.items()}) for at in range(count)]
    candidates = [Candidate(each, each, fixed, functions, weights, splitting.columns(table)) for each in texts]
    known = unknown_names(texts[-1], table, reserved)
    special = [name for name in axes if name not in known]
    for name in special:
        settings.check_special(name, axes[name], known)
    if len(special) > 1 or (special and criterion == "evidence"):
        raise ModelError('Tune steps or noise one at a time, by "cv" or "holdout": neither has an evidence.')
    if inputs is not None and special != [NOISE]:
        raise ModelError('inputs names the columns that get noise, but the grid has no "noise".')

    prepared, dropped = on_common_rows(candidates, table, splitting.usable(table))
    models = []
    for each in prepared:
        if isinstance(each, DataError):
            raise each
        models.append(each)
    tuners = [_Tuner(*each, axes, next(iter(special), ""), inputs, start, seed) for each in models]
    split = None
    if criterion == "evidence":
        training, scores, se, findings = tuners[0].by_evidence()
    else:
        split = split_rows(splitting, [model for model, _ in models], tuners[0].dataset, seed)
        folds_of = [on_own_rows(split, model, dataset) for model, dataset in models]
        training, scores, se, findings = _by_folds(tuners, folds_of)
    if not np.isfinite(scores).any():
        cause = "has a smooth maximum inside its bounds" if split is None else "makes all the held-out rows possible"
        raise FitError(f"No setting {cause}. Try another grid or criterion.")
    best = int(np.nanargmin(scores))
    per_size = len(scores) // len(tuners)
    tuner = tuners[best // per_size]
    theta, fit = tuner.final(best % per_size)
    tried = {name: np.repeat(values, per_size) for name, values in sizes.items()}
    tried |= {name: np.tile(values, len(tuners)) for name, values in tuner.grid.items()}
    findings += (*_at_ends(tuner.likelihood.model, tried, best), *(fit.optimum.findings if fit else ()))
    result = Tuning(
        criterion=criterion,
        grid=tried,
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


def _by_folds(tuners: Sequence[_Tuner], folds: Sequence[Folds]) -> tuple[Array, Array, Array, tuple[Finding, ...]]:
    """The training and the validation error of each setting, and the latter's error against the best."""
    by_tuner = [tuner.validations(own) for tuner, own in zip(tuners, folds, strict=True)]
    found = [each for validations in by_tuner for each in validations]
    scores = np.array([each.losses.total / each.tested for each in found])
    best = int(np.nanargmin(np.fmin(scores, np.inf)))
    se = np.array([each.losses.error(found[best].losses) / each.tested for each in found])
    chosen = best // len(by_tuner[0])
    return np.array([each.training for each in found]), scores, se, tuners[chosen].leakage(folds[chosen])


def _at_ends(model: Model, grid: Mapping[str, Array], best: int) -> Iterator[Finding]:
    """A finding for each name whose best value is at an end of its grid, unless its range ends there too."""
    for name, values in grid.items():
        value = values[best]
        unknown = model.parameters.get(name)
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
        self.dataset = dataset
        self.special = special
        self.seed = seed
        self.start = {k: x for k, x in numbers_by_name(start, model.parameters, "start").items() if k not in own}
        self.likelihood = likelihood = likelihood_for(model, dataset.rows, None, None)
        if special and not likelihood.factorises:
            raise ModelError(
                f"{special} cannot be tuned in a model whose rows are dependent, as they are with latents."
            )
        self.constants = settings.combinations(own)
        self.count = math.prod(map(len, own.values()))
        self.levels = axes[special] if special else np.zeros(1)
        self.grid = settings.combinations(({special: self.levels} if special else {}) | own)
        self.held = settings.constant_mask(likelihood, list(own))
        rng = np.random.default_rng(seed)
        self.noisy = NoisyInputs(likelihood, input_names(likelihood, inputs), rng) if special == NOISE else None
        if special == STEPS:
            unbounded = np.isinf(likelihood.low) & np.isinf(likelihood.high) & ~likelihood.transform.logged
            self.slopes = slope_mask(likelihood) & unbounded & ~self.held
        #: A point for each setting of the constants, from which its folds are fitted.
        self.starts = self._small_weights(rng) if special == STEPS else self._maxima()

    def _fit(self, setting: int, start: Mapping[str, float]) -> Fit:
        values = {name: float(x[setting]) for name, x in self.constants.items()}
        model = self.model.with_definitions(values, self.dataset.rows)
        check_rows(model, self.dataset)
        return fit_prepared(model, self.dataset, start=start, seed=self.seed)

    def _maxima(self) -> Array:
        """Each setting's fit to all the rows, from the best of a few that were searched in full."""
        fits = [self._fit(self.count // 2, self.start)]
        if not is_unimodal(fits[0].optimum.likelihood):
            others = set(np.linspace(0, self.count - 1, _SEARCHED).astype(int).tolist()) - {self.count // 2}
            fits += [self._fit(setting, self.start) for setting in sorted(others)]
        points = [by_label(fit.optimum.likelihood, fit.optimum.theta) for fit in fits if math.isfinite(fit.loglik)]
        if not points:
            raise FitError(f"The model cannot be tuned. {fits[0].optimum.findings[-1].message}")
        options = np.array([settings.placed(self.likelihood, point, self.constants, self.count) for point in points])
        starts = best_of(self.likelihood, options, first_dataset(self.count))[0]
        return fit_settings(self.likelihood, self.likelihood.rows, starts, self.held).theta

    def _small_weights(self, rng: np.random.Generator) -> Array:
        """Where a descent begins: with slopes of 0 in a linear predictor, and small random ones in any other."""
        if not self.slopes.any():
            raise ModelError(
                "Early stopping needs coefficients or weights that multiply inputs, and the model has none."
            )
        transform = self.likelihood.transform
        plausible = transform.constrain(plausible_points(self.likelihood, rng))
        size = 0.0 if is_unimodal(self.likelihood) else _SMALL * np.median(np.abs(plausible), axis=0)
        values = np.where(self.slopes, size * rng.standard_normal(transform.size), plausible[0])
        point = dict(zip(transform.labels, values.tolist(), strict=True))
        for name in self.start.keys() & transform.parameters.keys():
            point |= dict.fromkeys(transform.parameters[name].labels, self.start[name])
        return settings.placed(self.likelihood, point | self.start, self.constants, self.count)

    def _train(self, rows: Rows, starts: Array, levels: Array) -> Array:
        if self.special == STEPS:
            return early_stopping(self.likelihood, rows, starts, self.held, self.slopes, levels)
        if self.noisy is not None:
            return np.array([self.noisy.fit(rows, starts, self.held, level) for level in levels])
        return fit_settings(self.likelihood, rows, starts, self.held).theta

    def validations(self, folds: Folds) -> list[Validation]:
        """How each setting does on the held-out rows."""
        train = partial(self._train, starts=self.starts, levels=self.levels)
        return validate(self.likelihood, folds, train, self.count * len(self.levels))

    def leakage(self, folds: Folds) -> tuple[Finding, ...]:
        """The findings of `leakage`, at the middle setting."""
        free = self.likelihood.free & ~self.held
        return () if self.special else leakage(self.likelihood, self.starts[self.count // 2], free, folds)

    def by_evidence(self) -> tuple[Array, Array, Array, tuple[Finding, ...]]:
        """As `_by_folds`, with minus the log evidence per row in place of the validation error."""
        if any(term.kinks for term in self.likelihood.terms):
            raise ModelError('The evidence needs a smooth maximum, and this model has kinks (abs, laplace). Use "cv".')
        training = -self.likelihood.loglik(self.starts) / self.dataset.n
        scores = -log_evidences(self.likelihood, self.starts, self.held) / self.dataset.n
        message = f"{np.isnan(scores).sum()} settings have no smooth maximum inside the bounds, and so no evidence."
        findings = (Finding("nonregular", tuple(self.constants), message),) if np.isnan(scores).any() else ()
        return training, scores, np.full(self.count, np.nan), findings

    def final(self, best: int) -> tuple[Array, Fit | None]:
        """The estimate from all the rows at one setting, and the Fit if it is one."""
        level, setting = divmod(best, self.count)
        if self.special:
            return self._train(self.likelihood.rows, self.starts[[setting]], self.levels[[level]]).ravel(), None
        theta = self.starts[setting]
        values = by_label(self.likelihood, theta)
        start = {label: x for label, x in values.items() if label not in self.constants and math.isfinite(x)}
        return theta, self._fit(setting, start)
