"""A Gaussian's estimate in the data's units, with its standard errors, findings and test of independence."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from thetahat.errors import DataError, FitError, listing
from thetahat.findings import Finding
from thetahat.learn.base import Floats, WeightedRows
from thetahat.learn.covariance import FLAT, ColumnScales, Ellipsoid, singular
from thetahat.learn.elliptical import (
    EllipticalEstimate,
    Incomplete,
    NormalInverseWishart,
    collapsed,
    information,
    maximise,
)
from thetahat.numerics.curvature import DenseCurvature
from thetahat.printable import encodable

_MOST_COLUMNS = 50  # for an information matrix, which has d⁴/4 entries
_MOST_NUMBERS = 5e7  # in the precision matrices of all patterns of missing cells


@dataclass(frozen=True)
class Independence:
    """A likelihood-ratio test of independence. `statistic` is χ² on `df` degrees of freedom if the groups are."""

    statistic: float
    df: int
    p_value: float

    def __str__(self) -> str:
        return encodable(f"χ² = {self.statistic:.4g} on {self.df} df, p = {self.p_value:.3g}")


@dataclass(frozen=True)
class GaussianSolution:
    """An estimate, and the standard errors of its mean, its covariance and its degrees of freedom."""

    estimate: EllipticalEstimate
    mean_se: Floats
    covariance_se: Floats
    df_se: float = math.nan
    findings: list[Finding] = field(default_factory=list)


def solve(
    sample: WeightedRows, df: float | None, prior: NormalInverseWishart | None, unbiased: bool, max_iter: int
) -> GaussianSolution:
    """Fit a normal (`df` infinite) or a t. Without a prior, constant columns are set aside with a token variance."""
    columns = ColumnScales.of(sample)
    d = len(columns.scale)
    centre, unit = _units(sample, columns, df)
    used = ~columns.constant
    if prior is not None or not used.any():
        used = np.ones(d, dtype=bool)
    block = np.ix_(used, used)
    data = Incomplete(((sample.rows - centre) / unit)[:, used])
    if len(data.patterns) * d * d > _MOST_NUMBERS and not data.complete:
        what = f"{len(data.patterns):,} patterns of missing cells in {d} columns are more than EM can hold"
        raise DataError(f"{what} (patterns × columns² up to {_MOST_NUMBERS:g}). Fit fewer columns at a time.")
    if prior is not None:
        prior = NormalInverseWishart(
            (prior.mean - centre) / unit, prior.rows, prior.scale / np.outer(unit, unit), prior.df
        )
    at = maximise(data, sample.weights, df, prior, max_iter)

    constant = columns.constant & (prior is None)
    dependent = np.zeros(d, dtype=bool)
    dependent[used] = Ellipsoid.of(at.scale).dependent
    findings = singular(sample, constant, dependent)
    if not findings and collapsed(at.scale).any():
        names = tuple(np.array(sample.names)[used][collapsed(at.scale)].tolist())
        what = f"So many values of {listing(names)} are tied that the t collapses onto them."
        findings.append(Finding("unbounded", names, f'{what} Fix a larger df, or use method="ml".', True))
    counts = sample.weights @ ~np.isnan(sample.rows)
    if unbiased and counts.min() <= 1:
        what = f"An unbiased variance needs more than one row, but n_samples = {counts.min():g} in some column."
        raise DataError(f"{what} Weights count rows, so do not normalise them.")
    inflation = np.sqrt(counts / (counts - 1)) if unbiased else np.ones(d)

    mean, scale = centre.copy(), np.diag(FLAT * unit**2)
    mean[used] += at.mean * unit[used]
    spread = (unit * inflation)[used]
    if prior is not None or not constant.all():
        scale[block] = at.scale * np.outer(spread, spread)
    mean_se = np.full(d, np.nan)
    covariance_se = np.full((d, d), np.nan)
    df_se = math.nan
    closed = data.complete and math.isinf(at.df)
    if closed or not (dependent.any() or collapsed(at.scale).any()):
        if closed:
            errors = _closed_form_errors(at, sample.n, prior, unbiased)
        else:
            errors = _observed_errors(data, sample.weights, at, prior, df)
        mean_se[used] = errors[0] * spread
        covariance_se[block] = errors[1] * np.outer(spread, spread)
        df_se = errors[2]
    mean_se[constant] = covariance_se[constant] = covariance_se[:, constant] = np.nan
    findings += _findings(sample, at, df, prior)
    return GaussianSolution(
        EllipticalEstimate(mean, scale, at.df, at.steps, at.converged), mean_se, covariance_se, df_se, findings
    )


def _units(sample: WeightedRows, columns: ColumnScales, df: float | None) -> tuple[Floats, Floats]:
    """Each column's centre and spread. For a t they are the median and its deviation, which outliers cannot move."""
    if df == math.inf:
        return columns.centre, columns.scale

    def medians(rows: Floats) -> Floats:
        seen = ~np.isnan(rows)
        each = zip(rows.T, seen.T, strict=True)
        return np.array([np.quantile(x[s], 0.5, weights=sample.weights[s], method="inverted_cdf") for x, s in each])

    centre = medians(sample.rows)
    deviation = medians(np.abs(sample.rows - centre))
    return centre, np.where((deviation > 0) & ~columns.constant, deviation, columns.scale)


def _closed_form_errors(
    at: EllipticalEstimate, n: float, prior: NormalInverseWishart | None, unbiased: bool
) -> tuple[Floats, Floats, float]:
    variances = np.diag(at.scale)
    if prior is None:
        mean_rows, scale_rows = n, n - 1 if unbiased else n
    else:
        mean_rows, scale_rows = n + prior.rows, n + prior.power
    covariance_se = np.sqrt((at.scale**2 + np.outer(variances, variances)) / scale_rows)
    return np.sqrt(variances / mean_rows), covariance_se, math.nan


def _observed_errors(
    data: Incomplete, weights: Floats, at: EllipticalEstimate, prior: NormalInverseWishart | None, df: float | None
) -> tuple[Floats, Floats, float]:
    """Standard errors from the observed information. NaN where there is none."""
    d = len(at.mean)
    free_df = df is None and math.isfinite(at.df)
    mean_se, covariance_se = np.full(d, np.nan), np.full((d, d), np.nan)
    if d > _MOST_COLUMNS:
        return mean_se, covariance_se, math.nan
    i, j = np.triu_indices(d)
    all_pairs_seen = prior is not None or (data.patterns.T @ data.patterns).all()
    basis = Ellipsoid.of(at.scale).root.T if all_pairs_seen else np.eye(d)
    matrix = information(data, weights, at, prior, free_df, basis)
    known = np.diag(matrix) > 0  # not so for a pair of columns that no row has
    curvature = DenseCurvature(matrix, free=known)
    cov = np.full_like(matrix, np.nan)
    if not curvature.is_singular:
        cov = np.where(np.outer(known, known), curvature.inverse(), np.nan)
    if all_pairs_seen:
        products = (basis[i][:, i] * basis[j][:, j] + basis[i][:, j] * basis[j][:, i]) / (1 + (i == j))
        jacobian = block_diag(basis, products, np.eye(int(free_df)))
        cov = jacobian @ cov @ jacobian.T
    entries = slice(d, d + len(i))
    variances = np.diag(cov)[entries] * (variance_factor(at.df) ** 2 if at.df > 2 else np.nan)
    if free_df and at.df > 2:  # the delta method for Σ·df/(df - 2)
        slopes = -2 * at.scale[i, j] / (at.df - 2) ** 2
        variances += 2 * variance_factor(at.df) * slopes * cov[entries, -1] + slopes**2 * cov[-1, -1]
    covariance_se[i, j] = covariance_se[j, i] = np.sqrt(variances)
    return np.sqrt(np.diag(cov)[:d]), covariance_se, math.sqrt(cov[-1, -1]) if free_df else math.nan


def variance_factor(df: float) -> float:
    """A t's covariance over its scale matrix."""
    return 1 / (1 - 2 / df) if df > 2 else math.inf


def _findings(
    sample: WeightedRows, at: EllipticalEstimate, df: float | None, prior: NormalInverseWishart | None
) -> list[Finding]:
    findings = []
    seen = (~np.isnan(sample.rows)).astype(float)
    names = sample.named((seen.T @ seen == 0).any(axis=1))
    if prior is None and names:
        what = f"Some pairs among {listing(names)} are never present in one row, so their covariance is arbitrary."
        findings.append(Finding("unidentified", names, f"{what} Add rows that have both.", True))
    if not at.converged:
        what = f"EM was still moving after {at.steps} steps."
        findings.append(Finding("not_converged", sample.names, f"{what} Raise max_iter, or drop sparse columns.", True))
    if df is None and math.isinf(at.df):
        findings.append(Finding("boundary", ("df",), "The tails are no heavier than a normal's, so df is infinite."))
    if at.df <= 2:
        what = f"With df = {at.df:.3g} the tails are too heavy for a covariance, so covariance_ is infinite."
        findings.append(Finding("outliers", ("covariance_",), f"{what} Use scale_, or fix df above 2."))
    return findings


def independence(sample: WeightedRows, groups: list[list[int]], df: float | None, max_iter: int) -> Independence:
    """Wilks's test that the covariances between groups of columns are zero, with Box's (1949) correction."""
    used = [column for group in groups for column in group]
    sample = sample.marginal(used)
    columns = ColumnScales.of(sample)
    centre, unit = _units(sample, columns, df)
    data = Incomplete((sample.rows - centre) / unit)
    sizes = np.array([len(group) for group in groups])
    labels = np.repeat(np.arange(len(groups)), sizes)
    between = labels[:, None] != labels
    joint = maximise(data, sample.weights, df, None, max_iter)
    together = (data.seen.T * sample.weights) @ data.seen
    squares, cubes = (len(used) ** power - int((sizes**power).sum()) for power in (2, 3))
    correction = 0.0
    if together.all():
        correction = 1 - (2 * cubes + 9 * squares) / (6 * squares * together[between].mean())
    regular = not (columns.constant.any() or collapsed(joint.scale).any() or Ellipsoid.of(joint.scale).flat.any())
    if correction <= 0 or not regular:
        what = f"The rows do not determine a regular covariance of {listing(sample.names)}, so there is no test."
        raise FitError(f"{what} Leave out the columns that the findings name, or add rows.")
    apart = maximise(data, sample.weights, df, None, max_iter, ~between)
    if not (joint.converged and apart.converged):
        raise FitError(f"EM was still moving after {max_iter} steps, so there is no test. Raise max_iter.")
    statistic = max(0.0, 2 * float(correction * sample.weights @ (data.log_density(joint) - data.log_density(apart))))
    return Independence(statistic, squares // 2, float(chdtrc(squares // 2, statistic)))
