"""The likelihood of columns whose rows have a known covariance matrix: generalised least squares (Aitken 1936)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy import linalg

from thetahat.engine.assembly import assembler
from thetahat.engine.graph import Expr, column
from thetahat.engine.rows import Rows, datasets_of
from thetahat.errors import FitError, ModelError, listing
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.vector import Evaluate
from thetahat.language.factor import Factor
from thetahat.language.known_covariance import MATRIX_ROW
from thetahat.language.model import Model
from thetahat.language.steps import uses_order
from thetahat.likelihood.base import LogLikelihood, Pilot, Simulator
from thetahat.likelihood.predictive import FactorPredictive, Predictive
from thetahat.likelihood.rows import RowSum
from thetahat.likelihood.simulation import RowSimulator
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.numerics.blas import blas_threads_for
from thetahat.numerics.chunks import chunks
from thetahat.optimize.trust_region import first_dataset
from thetahat.tables.units import UnitKind, Units

_MULTIPLIER = "#multiplier"
#: One pass over a row costs about as much as this many multiplications in a triangular solve.
_PRODUCTS_PER_PASS = 30
#: For each model, the last factor of each of its matrices, and the rows that it is for. Refits ask for it again.
_LAST_ROOTS: WeakKeyDictionary[Model, dict[str, tuple[Index, Array]]] = WeakKeyDictionary()


def _root(model: Model, matrix: str, positions: Index) -> Array:
    """The lower Cholesky factor for some of a matrix's rows, which marginalises the others."""
    last = _LAST_ROOTS.setdefault(model, {})
    known = last.get(matrix)
    if known is None or not np.array_equal(known[0], positions):
        with blas_threads_for(len(positions), len(positions)):
            root = linalg.cholesky(model.matrices[matrix][np.ix_(positions, positions)], lower=True)
        known = last[matrix] = positions, root
    return known[1]


def _solve(root: Array, values: Array, transposed: bool = False) -> Array:
    """L⁻¹ or L⁻ᵀ, applied along the last axis."""
    flat = values.reshape(-1, len(root))
    with blas_threads_for(len(root), len(flat)):
        solved = linalg.solve_triangular(root, flat.T, "T" if transposed else "N", lower=True, check_finite=False)
    return np.asarray(solved.T).reshape(values.shape)


def _residual(factor: Factor) -> Expr:
    return factor.response - factor.distribution.mean()


def _check_fitted(rows: Rows, what: str) -> None:
    if MATRIX_ROW not in rows.columns:
        raise FitError(f"The covariance matrix is known only for the fitted rows, so {what}.")


@dataclass(frozen=True, eq=False)
class KnownCovariance(LogLikelihood):
    """The whole table is one unit. A row of weight 0 is marginalised. Any other factors are a sum over the rows."""

    expects_structure = True

    @staticmethod
    def of(transformed: TransformedModel, rows: Rows) -> KnownCovariance:
        """The likelihood of a model that has `matrices`, unless it has something else that does not go with them."""
        if latents := transformed.model.latents:
            raise ModelError(
                f"A known covariance matrix does not go with latents ({listing(latents)}). Add their covariance to the "
                "matrix, or drop their families, so that each level has its own parameter."
            )
        if uses_order(transformed.model):
            raise ModelError("A known covariance matrix already ties the rows together, so it does not go with lags.")
        return KnownCovariance(transformed, rows)

    def __post_init__(self) -> None:
        if self.rows.weights is not None and (self.rows.weights > 1).any():
            raise ModelError(
                "A known covariance matrix has one row for each row of the data, so no row can be repeated. "
                "Leave out weights, and any n other than the number of rows."
            )

    @cached_property
    def _correlated(self) -> dict[Factor, str]:
        """Each factor that has a known covariance -> the name of its matrix."""
        named = {factor: factor.distribution.known_covariance for factor in self.observations}
        for factor, matrix in named.items():
            if matrix and not factor.is_exact:
                raise ModelError(f"{factor.label} has a known covariance matrix, so it cannot be censored or binned.")
        return {factor: matrix for factor, matrix in named.items() if matrix}

    @cached_property
    def _rest(self) -> LogLikelihood:
        others = (factor for factor in self.observations if factor not in self._correlated)
        return RowSum(self.transformed, self.rows).with_observations(others)

    def _parts(
        self, factor: Factor, theta: Array, dataset_index: Index | None, each: int
    ) -> Iterator[tuple[Index, Index, Index]]:
        """Some problems that use the same rows, their data sets, and those rows. Each holds `each` numbers a row."""
        _check_fitted(self.rows, "these rows have no likelihood")
        index = datasets_of(theta, dataset_index)
        counted = factor.counted(self.rows)
        differ = counted.weights is not None and counted.weights.ndim == 2
        kinds = index if differ else np.zeros_like(index)
        for kind in np.unique(kinds):
            problems = np.flatnonzero(kinds == kind)
            used = np.flatnonzero(counted.counts(index[problems[:1]])[0])
            for some in chunks(len(problems), each * self.rows.size) if len(used) else ():
                yield problems[some], index[problems[some]], used

    def _whitened(self, factor: Factor, theta: Array, index: Index, used: Index) -> tuple[Array, Array]:
        """The Cholesky factor for the used rows, and the residuals that it makes independent."""
        root = _root(self.model, self._correlated[factor], self.rows.columns[MATRIX_ROW][used].astype(np.intp))
        return root, _solve(root, self.evaluate([_residual(factor)], theta, self.rows, index)[0][:, used])

    @np.errstate(all="ignore")
    def _own_value(self, theta: Array, dataset_index: Index | None) -> Array:
        total = np.zeros(len(theta))
        for factor in self._correlated:
            for at, index, used in self._parts(factor, theta, dataset_index, 1):
                total[at] += _log_density(*self._whitened(factor, theta[at], index, used))
        return total

    @np.errstate(all="ignore")
    def _own_derivatives(self, theta: Array, dataset_index: Index | None) -> tuple[Array, Array, Array]:
        size = theta.shape[1]
        value, score, information = np.zeros(len(theta)), np.zeros(theta.shape), np.zeros((len(theta), size, size))
        for factor in self._correlated:
            mean = factor.distribution.mean()
            # The mean's slopes and second derivatives enter with the weights C⁻¹·residuals.
            weighted = assembler(column(_MULTIPLIER) * mean, self.transform.layout)
            for at, index, used in self._parts(factor, theta, dataset_index, max(size, 1)):
                root, whitened = self._whitened(factor, theta[at], index, used)
                multipliers = np.zeros((len(at), self.rows.size))
                multipliers[:, used] = _solve(root, whitened, transposed=True)
                columns = self.rows.for_problems(index).columns
                weights = (
                    None if len(used) == self.rows.size else np.bincount(used, minlength=self.rows.size).astype(float)
                )
                rows = Rows(self.rows.size, {**columns, _MULTIPLIER: multipliers}, weights)
                _, slope, bend = weighted(theta[at], rows, np.arange(len(at)), size)
                design = _solve(root, self.jacobian(mean, theta[at], self.rows, index)[:, used].swapaxes(1, 2))
                value[at] += _log_density(root, whitened)
                score[at] += slope
                information[at] += design @ design.swapaxes(1, 2) + bend
        return value, score, information

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._own_value(theta, dataset_index) + self._rest.value(theta, dataset_index)

    def loglik(self, theta: Array, dataset_index: Index | None = None) -> Array:
        return self._own_value(theta, dataset_index) + self._rest.loglik(theta, dataset_index)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        own = self._own_derivatives(theta, dataset_index)
        rest = self._rest.value_grad_hess(theta, dataset_index)
        with np.errstate(invalid="ignore"):
            return own[0] + rest[0], own[1] + rest[1], own[2] + rest[2]

    def pointwise(self, theta: Array, dataset_index: Index | None = None) -> Array:
        others = self._rest.pointwise(theta, dataset_index).sum(axis=1)
        return np.asarray(self._own_value(theta, dataset_index) + others)[:, None]

    def scores(self, theta: Array, dataset_index: Index | None = None) -> Array:
        others = self._rest.scores(theta, dataset_index).sum(axis=1)
        return np.asarray(self._own_derivatives(theta, dataset_index)[1] + others)[:, None]

    def score_outer_product(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """A single draw is no sample either, so it adds its information."""
        return self._own_derivatives(theta, dataset_index)[2] + self._rest.score_outer_product(theta, dataset_index)

    @cached_property
    def units(self) -> Units:
        return Units(self.rows, UnitKind.BLOCKS, (np.zeros(self.rows.size, dtype=np.intp), np.ones(1)))

    @property
    def cost(self) -> float:
        return 3.0 + self.rows.size / _PRODUCTS_PER_PASS

    def _own_rows(self, factor: Factor) -> Index:
        return np.flatnonzero(factor.counted(self.rows).frequencies)

    def whitened_residuals(self, theta: Array) -> dict[str, Array] | None:
        return {
            factor.label: self._whitened(factor, theta[None], first_dataset(1), self._own_rows(factor))[1][0]
            for factor in self._correlated
        }

    def _precisions(self, factor: Factor) -> Array:
        """For each of a factor's rows: 1 over its variance given all the others."""
        positions = self.rows.columns[MATRIX_ROW][self._own_rows(factor)].astype(np.intp)
        root = _root(self.model, self._correlated[factor], positions)
        return np.asarray((_solve(root, np.eye(len(root))) ** 2).sum(axis=1))

    def terms_by_row(self, theta: Array) -> Array:
        total = np.array(self._rest.pointwise(theta))
        for factor in self._correlated:
            own, precisions = self._own_rows(factor), self._precisions(factor)
            root, whitened = self._whitened(factor, theta, first_dataset(len(theta)), own)
            squares = _solve(root, whitened, transposed=True) ** 2 / precisions
            total[:, own] += (np.log(precisions / (2 * math.pi)) - squares) / 2
        return total

    def pilot(self) -> Pilot:
        """Independent rows, each with its variance given all the others: an error that they share hides no feature."""
        columns = dict(self.rows.columns)
        factors = list(self._rest.observations)
        for factor in self._correlated:
            sd = column(f"#conditional sd of {factor.label}")
            columns[sd.name] = np.ones(self.rows.size)
            columns[sd.name][self._own_rows(factor)] = self._precisions(factor) ** -0.5
            factors.append(replace(factor, distribution=Member(FAMILIES["normal"], [factor.distribution.mean(), sd])))
        rows = Rows(self.rows.size, columns, self.rows.weights)
        return _IndependentPilot(RowSum(self.transformed, rows).with_observations(factors))

    def predictive(self, theta: Array, rows: Rows, seed: int = 0) -> Predictive:
        return _MarginalPredictive(self.transformed, theta, rows)

    def simulator(self, rows: Rows | None = None) -> Simulator:
        _check_fitted(rows or self.rows, "no others can be simulated. Give no new rows")
        return _CorrelatedSimulator(self, rows or self.rows)


def _log_density(root: Array, whitened: Array) -> Array:
    constant = np.log(root.diagonal()).sum() + len(root) * math.log(2 * math.pi) / 2
    return np.asarray(-(whitened**2).sum(axis=1) / 2 - constant)


@dataclass(frozen=True)
class _IndependentPilot:
    """It has all the parameters, so its points are starts as they are."""

    likelihood: LogLikelihood

    def starts(self, maxima: Array, variants: int, rng: np.random.Generator) -> Array:
        return maxima

    def scattered(self, points: Array, rng: np.random.Generator) -> Array:
        return points


class _MarginalPredictive(FactorPredictive):
    """Each row on its own. The variance of a new row is not known, and is NaN."""

    def is_normal(self, which: int) -> bool:
        return self.transformed.observations[which].distribution.known_covariance is not None

    def out_of_range(self, which: int) -> dict[str, Mask]:
        return {} if self.is_normal(which) else super().out_of_range(which)

    def log_density(self) -> Array:
        _check_fitted(self.rows, "others have no density. To test on some rows, use compare")
        return super().log_density()


class _CorrelatedSimulator(RowSimulator):
    def _draw_factor(self, factor: Factor, evaluate: Evaluate, rng: np.random.Generator) -> dict[str, Array]:
        matrix = factor.distribution.known_covariance
        if matrix is None:
            return super()._draw_factor(factor, evaluate, rng)
        own = factor.describes(self.base)
        root = _root(self.likelihood.model, matrix, self.base.columns[MATRIX_ROW][own].astype(np.intp))
        drawn = np.array(evaluate(self._rewritten(factor).distribution.mean()))
        drawn[:, own] += rng.standard_normal((len(drawn), len(root))) @ root.T
        return {factor.label: drawn}
