"""Standardised columns, and covariance matrices that may be singular."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thetahat.errors import DataError, listing
from thetahat.findings import Finding
from thetahat.learn.base import EPS, Floats, WeightedRows
from thetahat.numerics.blas import eigh
from thetahat.resolution import recorded_step

FLAT = 1e-12  # a direction with less than this share of its columns' variance counts as having none
LOG_2PI = math.log(2 * math.pi)
INVOLVED = 1e-8  # a column takes part in a linear relation if it has this share of its unit vector
_SIZES = (1e-140, 1e140)  # between these, variances and their floors are floats


@dataclass(frozen=True)
class ColumnScales:
    """Each column's mean and standard deviation. A constant column takes its own size as its scale."""

    centre: Floats
    scale: Floats
    constant: NDArray[np.bool_]

    @classmethod
    def of(cls, sample: WeightedRows) -> "ColumnScales":
        """Measure the cells that are present."""
        counts = sample.weights @ ~np.isnan(sample.rows)
        if empty := sample.named(counts == 0):
            raise DataError(f"Column {empty[0]} has no values. Drop it.", empty[0])
        low, high = np.nanmin(sample.rows, axis=0), np.nanmax(sample.rows, axis=0)
        size = np.maximum(np.abs(low), np.abs(high))
        if extreme := sample.named((size > 0) & ((size < _SIZES[0]) | (size > _SIZES[1]))):
            what = f"Column {extreme[0]} is outside the sizes whose variance fits a float"
            raise DataError(f"{what} ({_SIZES[0]:g} to {_SIZES[1]:g}). Rescale it.", extreme[0])
        constant = high - low <= 4 * EPS * size
        centre = low + sample.weights @ np.nan_to_num(sample.rows - low) / counts
        spread = np.sqrt(sample.weights @ np.nan_to_num(sample.rows - centre) ** 2 / counts)
        own_size = np.where(size > 0, size, 1.0)
        return cls(centre, np.where(constant, own_size, spread), constant)

    def standardise(self, rows: Floats) -> Floats:
        """Rows in standard deviations from the mean."""
        return (rows - self.centre) / self.scale

    def steps(self, rows: Floats) -> Floats:
        """The step to which each column was recorded. A constant one gets the step at which it costs no bits."""
        steps = [recorded_step(column) for column in rows.T]
        return np.where(self.constant, math.sqrt(2 * math.pi * FLAT) * self.scale, steps)


@dataclass(frozen=True)
class Ellipsoid:
    """A covariance as standard deviations and the spectrum of its correlations, lifted clear of zero."""

    sd: Floats
    variances: Floats
    axes: Floats

    @classmethod
    def of(cls, covariance: Floats) -> "Ellipsoid":
        """Factor a covariance whose diagonal is positive."""
        sd = np.sqrt(np.diag(covariance))
        variances, axes = eigh(covariance / np.outer(sd, sd))
        return cls(sd, np.maximum(variances, FLAT), axes)

    @property
    def flat(self) -> NDArray[np.bool_]:
        """The axes along which there is no variance."""
        return self.variances <= 4 * FLAT

    @property
    def dependent(self) -> NDArray[np.bool_]:
        """The columns that take part in an exact linear relation."""
        return np.asarray((self.axes[:, self.flat] ** 2).sum(axis=1) > INVOLVED)

    @property
    def whitener(self) -> Floats:
        """The matrix that takes centred rows to uncorrelated ones of unit variance."""
        return np.asarray(self.axes / np.sqrt(self.variances) / self.sd[:, None])

    @property
    def root(self) -> Floats:
        """The matrix that takes standard normal rows to ones with this covariance."""
        return np.asarray((self.axes * np.sqrt(self.variances)) @ self.axes.T * self.sd)

    @property
    def precision(self) -> Floats:
        """The inverse of the covariance."""
        return self.whitener @ self.whitener.T

    @property
    def log_det(self) -> float:
        """The log determinant of the covariance."""
        return float(2 * np.log(self.sd).sum() + np.log(self.variances).sum())

    def log_density(self, residuals: Floats) -> Floats:
        """The normal log density of centred rows."""
        white = residuals @ self.whitener
        return np.asarray(-(np.einsum("ij,ij->i", white, white) + self.log_det + len(self.sd) * LOG_2PI) / 2)


def scatter(residuals: Floats, weights: Floats) -> Floats:
    """The weighted sum of the rows' outer products."""
    scaled = residuals * np.sqrt(weights)[:, None]
    return scaled.T @ scaled


def singular(sample: WeightedRows, constant: NDArray[np.bool_], dependent: NDArray[np.bool_]) -> list[Finding]:
    """The findings for columns that are constant, or exactly determined by others."""
    findings = []
    outcome = "so the covariance is singular and the likelihood has no maximum"
    if names := sample.named(constant):
        findings.append(
            Finding("unbounded", names, f"There is no variation in {listing(names)}, {outcome}. Drop it.", True)
        )
    names = sample.named(dependent & ~constant)
    if names and len(sample.rows) <= (~constant).sum():
        message = f"{len(sample.rows)} distinct rows cannot span {len(sample.names)} columns, {outcome}."
        findings.append(Finding("too_few_data", names, f'{message} Try Gaussian("map") or a few factors.', True))
    elif names:
        message = f"An exact linear relation ties {listing(names)}, {outcome}. Drop one of these columns."
        findings.append(Finding("unbounded", names, message, True))
    return findings
