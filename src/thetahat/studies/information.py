"""`information`: the expected Fisher information at given values, and the Cramér-Rao bounds that follow."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.engine.rows import NO_ROWS
from thetahat.errors import FitError, ModelError, listing
from thetahat.estimate.diagnosis.ridges import determined_combinations
from thetahat.findings import Finding, warn_of
from thetahat.fitting.result import Fit
from thetahat.language.functions import Functions
from thetahat.language.own_families import Families, with_families
from thetahat.likelihood.information.expected import expected_information, why_no_information
from thetahat.numerics.arrays import Array
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.options import check_seed, number_above, whole_number
from thetahat.result import Result
from thetahat.studies.censoring import Censoring
from thetahat.studies.precision import Precision, parameter_gradients, standard_errors, target_gradients
from thetahat.studies.setting import MAX_N, Setting, setting
from thetahat.tables.matrices import Matrices, with_matrices
from thetahat.work import progress

MAX_PARAMETERS = 2_000
#: Where rows are dependent: the fewest and the most data sets to simulate, and the most rows × cost in all.
_FEWEST = 200
_MOST = 4_000
_WORK = 20_000_000
#: The relative error at which the simulation stops.
_ENOUGH = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Information(Result):
    """What `n` rows can tell about a model's parameters. `setting`, `per_row` and `outside` are internal."""

    _exported = ("model", "n", "names", "at", "matrix", "cov", "se", "simulation_error", "findings")

    setting: Setting
    n: int
    #: In the coordinates: the average row's information, and that of measurements that do not grow with the rows.
    per_row: Array
    outside: Array
    #: The relative Monte Carlo error of the matrix's diagonal. It is 0 unless the model has latents.
    simulation_error: float = 0.0

    def _at_size(self, n: float) -> Precision:
        return Precision(self.setting, n * self.per_row + self.outside)

    @cached_property
    def _precision(self) -> Precision:
        return self._at_size(self.n)

    @property
    def model(self) -> str:
        """The model text."""
        return self.setting.likelihood.model.text

    @property
    def names(self) -> tuple[str, ...]:
        """The free parameters, in the order of `matrix` and `cov`."""
        return self.setting.names

    @cached_property
    def at(self) -> dict[str, float]:
        """Name -> value, for the free parameters and the derived quantities."""
        likelihood = self.setting.likelihood
        values = likelihood.transform.constrain(self.setting.theta)[self.setting.free].tolist()
        return dict(zip(self.names, values, strict=True)) | {x: self.setting.value(x) for x in likelihood.model.derived}

    @cached_property
    def matrix(self) -> Array:
        """The expected Fisher information of all the rows together, in the parameters as written."""
        free = np.ix_(self.setting.free, self.setting.free)
        back = np.linalg.inv(parameter_gradients(self.setting)[:, self.setting.free])
        result = back.T @ self._precision.matrix[free] @ back
        return _frozen((result + result.T) / 2)

    @cached_property
    def cov(self) -> Array:
        """The inverse of `matrix`: the least covariance of unbiased estimates. NaN for unidentified parameters."""
        half = parameter_gradients(self.setting) @ self._precision.root
        half[np.isin(self.names, self._precision.unidentified)] = np.nan
        return _frozen(half @ half.T)

    @cached_property
    def se(self) -> dict[str, float]:
        """Name -> the square root of its bound."""
        return standard_errors(self._precision, list(self.setting.likelihood.model.derived))

    def bound(self, target: str) -> float:
        """The Cramér-Rao bound: the least variance of an unbiased estimate of a parameter or of any expression.

        It is infinite for a target that the rows cannot determine.
        """
        return float(self._precision.variances(target_gradients(self.setting, [target]))[0])

    def standardised(self, scores: Array) -> Array:
        """Internal: scores in the coordinates, one a row, in units in which their covariance is the identity."""
        with np.errstate(all="ignore"):
            return np.asarray(np.where(self.setting.free, scores, 0.0) @ self._precision.root)

    def sample_size(self, target: str, se: float) -> int:
        """The fewest rows like these with which the bound on the target's standard error is at most `se`."""
        se = number_above(se, "se")
        gradient = target_gradients(self.setting, [target])

        def enough(n: int) -> bool:
            return bool(self._at_size(n).variances(gradient)[0] <= se * se * (1 + 1e-12))

        high = 1
        while not enough(high):
            if high > MAX_N:
                raise FitError(
                    f"No number of rows like these brings the standard error of {target} down to {se:g}. "
                    "It needs other covariates or an outside measurement."
                )
            high *= 2
        return bisect_left(range(high), True, lo=high // 2 + 1, key=enough)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The doubts about these bounds."""
        found = [*self.setting.findings]
        if names := self._precision.unidentified:
            known = _combinations(self._precision)
            message = f"These rows cannot determine {listing(names)}, so no unbiased estimate has a finite variance."
            message += f" They do determine {listing(known)}." if known else ""
            advice = " Remove a parameter, hold it with `fixed`, or vary the covariates."
            found.append(Finding("unidentified", tuple(names), message + advice, grave=True))
        if names := _on_bounds(self.setting):
            message = f"{listing(names)} lies on a bound, where an estimate is biased and may vary less than this."
            found.append(Finding("boundary", tuple(names), message))
        return tuple(found)

    def table(self) -> Any:
        """A frame with the columns name, value, bound and se."""
        values, se = np.array(list(self.at.values())), np.array([self.se[name] for name in self.at])
        return self.setting.dataset.table.frame({"name": list(self.at), "value": values, "bound": se**2, "se": se})

    def plot(self, target: str | None = None) -> Any:
        """A matplotlib figure: standard errors against the number of rows, and the estimates' correlations."""
        from thetahat.report.planning_plots import plot_information

        names = list(self.at) if target is None else [target]
        names = [name for name in names if target is not None or 0 < self.se[name] < math.inf][:8]
        sizes = np.geomspace(max(1.0, self.n / 10), max(100.0, 10.0 * self.n), 41)
        gradients = target_gradients(self.setting, names)
        errors = np.sqrt([self._at_size(n).variances(gradients) for n in (self.n, *sizes)]).T
        return plot_information(self, sizes, dict(zip(names, errors, strict=True)))

    def _text(self) -> str:
        from thetahat.report.planning_text import information_text

        return information_text(self)


def _frozen(matrix: Array) -> Array:
    matrix.flags.writeable = False
    return matrix


def _on_bounds(found: Setting) -> list[str]:
    on_bound = found.free & ~found.likelihood.interior(found.theta)
    return [label for label, on in zip(found.likelihood.transform.labels, on_bound, strict=True) if on]


def _combinations(precision: Precision) -> tuple[str, ...]:
    """The sums or products of the unidentified parameters that are determined."""
    found = precision.setting
    unit = conditional_errors(precision.matrix)
    likelihood, transform = found.likelihood, found.likelihood.transform
    if not likelihood.factorises:
        return ()
    sizes = np.where(transform.logged, 1.0, np.where(found.theta == 0, unit, found.theta)) * found.free
    perturbations = np.random.default_rng(0).uniform(0.02, 0.1, (2, len(unit)))
    others = np.clip(found.theta + perturbations * sizes, transform.low, transform.high)
    ridges = [Precision(found, matrix).ridges for matrix in expected_information(likelihood, others)]
    if any(there.shape != precision.ridges.shape for there in ridges):  # a singularity of these values alone
        return ()
    named = np.isin(transform.labels, precision.unidentified)
    texts = determined_combinations(likelihood, named, list(zip(others, ridges, strict=True)), unit)
    return tuple(text for text in texts if "(" not in text)  # the others hold only near the perturbed values


def checked(found: Setting, matrix: Array, use: str) -> Array:
    """An information matrix within the free coordinates, or a refusal that says why there is none."""
    matrix = found.within_free(matrix)
    diagonal = dict(zip(found.likelihood.transform.labels, np.diagonal(matrix), strict=True))
    if names := [name for name in _on_bounds(found) if not 0 < diagonal[name] < math.inf]:
        raise FitError(f"{use} does not apply with {listing(names)} on the end of its range. Give a value inside it.")
    if not np.isfinite(matrix).all():
        raise why_no_information(found.likelihood, matrix, use)
    return matrix


def check_size(found: Setting) -> None:
    """Refuse a model with nothing to estimate, or too much."""
    if not found.names:
        raise ModelError("The model has no free parameter, so there is nothing to learn about.")
    if len(found.theta) > MAX_PARAMETERS:
        raise ModelError(f"The model has {len(found.theta):,} parameters, and the limit here is {MAX_PARAMETERS:,}.")


@progress("Finding the information")
def information_of(found: Setting, n: int | None = None, seed: int = 0) -> Information:
    """The information of a setting, scaled to n rows like its own. It does not warn."""
    check_size(found)
    likelihood = found.likelihood
    use = "The Cramér-Rao bound"
    if not likelihood.factorises:
        total, error = _simulated(found, np.random.default_rng(seed))
        return Information(found, n or found.n, checked(found, total, use) / found.n, np.zeros_like(total), error)
    own = likelihood.with_observations(factor for factor in likelihood.observations if factor.by_row)
    others = likelihood.on(NO_ROWS).with_observations(factor for factor in likelihood.observations if not factor.by_row)
    rows, outside = (expected_information(part, found.theta[None])[0] for part in (own, others))
    checked(found, rows + outside, use)
    return Information(found, n or found.n, found.within_free(rows) / found.n, found.within_free(outside))


def _simulated(found: Setting, rng: np.random.Generator) -> tuple[Array, float]:
    """The mean observed information of simulated data sets, within the directions in which their scores vary."""
    likelihood = found.simulator.likelihood.on(found.simulator.base).without_priors()
    for factor in likelihood.observations:
        moving = [edge.label for edge in factor.edges() if edge.slack.has_parameters]
        if moving and factor.distribution.may_jump_at_ends and not factor.distribution.regular_regions():
            raise FitError(f"The Cramér-Rao bound does not apply: the parameters move {moving[0]}.")
    size = len(found.theta)
    fewest = max(_FEWEST, 2 * size)
    most = int(np.clip(_WORK / (found.n * likelihood.on(found.draw(1, rng)).cost), fewest, _MOST))
    count = min(found.simulator.chunk, _FEWEST)
    total, outer = np.zeros((2, size, size))
    squares = np.zeros(size)
    done = 0
    error = math.inf
    while done < most and (done < fewest or error > _ENOUGH):
        drawn = likelihood.on(found.draw(count, rng))
        _, score, matrix = drawn.value_grad_hess(np.tile(found.theta, (count, 1)), np.arange(count))
        total += matrix.sum(axis=0)
        outer += score.T @ score
        squares += (np.einsum("bii->bi", matrix) ** 2).sum(axis=0)
        done += count
        with np.errstate(all="ignore"):
            error = math.sqrt(np.fmax(squares / np.diagonal(total) ** 2 - 1 / done, 0)[found.free].max())
    if np.isfinite(outer).all() and DenseCurvature(np.stack([outer, total]), found.free).is_singular.any():
        return outer / done, math.sqrt(2 / done)
    return total / done, error


def information(
    model: str | Fit,
    at: Mapping[str, float] | None = None,
    n: int | None = None,
    data: object = None,
    *,
    censoring: Censoring = None,
    bins: Sequence[float] | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    seed: int = 0,
    matrices: Matrices | None = None,
    families: Families | None = None,
) -> Information:
    """The expected Fisher information of a model at given values. It needs no observed response, and ignores priors.

    Args:
        model: The model text, a family's name, or a fit, which brings its own values and rows.
        at: The value of each parameter. For an indexed one, "b" sets all levels and "b[north]" one.
        n: The number of rows, by default those of `data`, or 1. With `data`, it means n rows like those.
        data: A table of covariates. Censored responses in it show how the study is censored.
        censoring: The time at which values are right-censored, a column of such times, or a pair (low, high).
        bins: The edges of the bins in which the response is counted.
        fixed: Parameters that are known, with their values.
        weights: The name of a column that says how often each row occurs.
        functions: Python functions that the text calls, by name.
        families: The user's own families, by name: see `family`.
        seed: Seeds the simulation that a model with latents needs.
        matrices: Known covariance matrices, by name, as for `fit`.

    Raises:
        ModelError: The text or an option is wrong.
        DataError: The covariates cannot be read.
        FitError: The model is not regular, as `uniform(0, t)` is not, so the bound does not apply.
    """
    functions = with_families(functions, families)
    size = None if n is None else whole_number(n, "n", MAX_N)
    seed = check_seed(seed)
    data = with_matrices(data, matrices)
    found = setting(model, at, None, data, fixed=fixed, weights=weights, functions=functions)
    if size and data is None and isinstance(model, str) and (not found.likelihood.factorises or functions):
        found = setting(model, at, min(size, 200), fixed=fixed, functions=functions)
    if size and found.likelihood.has_random_size:
        raise ModelError("The yields of extended set the number of events. Leave out n, and give other yields in at.")
    result = information_of(found.censored(censoring, bins), size, seed)
    warn_of(result.findings)
    return result
