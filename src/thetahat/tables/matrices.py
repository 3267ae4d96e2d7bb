"""Known covariance matrices, which go with a table: each has a row and a column for each of the table's rows."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from thetahat.errors import DataError
from thetahat.numerics.arrays import Array
from thetahat.numerics.curvature import singular_below
from thetahat.tables.sources import dask_collection, read
from thetahat.tables.table import Table

#: The option as a user gives it: name -> an array, a frame, or the path of a file without a header.
Matrices = Mapping[str, object]

#: The largest matrix takes 200 MB, and its factorisation some seconds.
MAX_ROWS = 5_000
#: Mirrored entries may differ by this much on the scale of a correlation, as they do in a file of five digits.
_ASYMMETRY = 1e-4


def with_matrices(data: object, matrices: Matrices | None) -> object:
    """The data as a table that holds the checked matrices. Without any, the data as they are."""
    if matrices is None:
        return data
    if not isinstance(matrices, Mapping) or not all(isinstance(name, str) for name in matrices):
        raise DataError('matrices maps each name in the text to an array or a file, as in {"C": "covariance.csv"}.')
    if not matrices:
        return data
    if data is None:
        raise DataError("matrices needs data, with a row for each row of the matrix. A fit has its own matrices.")
    if dask_collection(data) is not None:
        raise DataError("A known covariance matrix ties all the rows together. Give frame.compute(), not a Dask frame.")
    table = read(data)
    if table.size > MAX_ROWS:
        raise DataError(
            f"The data have {table.size:,} rows, and the limit for a known covariance matrix is {MAX_ROWS:,}. "
            "Bin the data, or write the matrix's diagonal as a column of errors: y ~ normal(mu, err)."
        )
    checked = {name: _for_rows_of(table, name, _numbers(name, given)) for name, given in matrices.items()}
    return replace(table, matrices=checked)


def _numbers(name: str, given: object) -> Array:
    if isinstance(given, str | os.PathLike):
        try:
            file = read(given, header=False, totals=False)
            return np.column_stack([file.numbers(header) for header in file.names])
        except DataError as error:
            raise DataError(f"The matrix {name} is a file of numbers alone, without a header. {error}") from None
    try:
        return np.asarray(given).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        kind = type(given).__name__
        raise DataError(f"The matrix {name} is a square array of numbers or a file's path, not this {kind}.") from None


def _for_rows_of(table: Table, name: str, matrix: Array) -> Array:
    """Among several tables, a matrix may be for one. It serves each of its size, and other rows get zeros."""
    spans = [slice(*ends) for ends in pairwise([*table.starts, table.size])]
    suited = [span for span in spans if matrix.shape == (span.stop - span.start,) * 2]
    if not suited:
        return _checked(name, matrix, table.size)
    whole = np.zeros((table.size, table.size))
    for span in suited:
        whole[span, span] = _checked(name, matrix, len(matrix))
    return whole


def _checked(name: str, matrix: Array, size: int) -> Array:
    """The matrix, made exactly symmetric."""
    if matrix.shape != (size, size):
        shape = " by ".join(f"{length:,}" for length in matrix.shape) or "one number"
        hint = "It needs a row and a column for each row of the data, also for those with an empty cell."
        if matrix.size == size:
            hint = "For independent errors, put their standard deviations in a column: y ~ normal(mu, err)."
        raise DataError(f"The data have {size:,} rows, but the matrix {name} is {shape}. {hint}")
    if not np.isfinite(matrix).all():
        i, j = np.argwhere(~np.isfinite(matrix))[0] + 1
        raise DataError(f"The matrix {name} has no finite number in row {i}, column {j}. Give all its entries.")
    variances = matrix.diagonal()
    if not (variances > 0).all():
        i = int(np.argmin(variances > 0))
        raise DataError(
            f"The matrix {name} is not positive definite: the variance in row {i + 1} is {variances[i]:g}. "
            "Add the squared statistical errors to its diagonal, if it holds only the systematic ones."
        )
    correlations = matrix / np.sqrt(variances) / np.sqrt(variances)[:, None]
    asymmetry = np.abs(correlations - correlations.T)
    if asymmetry.max() > _ASYMMETRY:
        i, j = np.unravel_index(asymmetry.argmax(), matrix.shape)
        raise DataError(
            f"The matrix {name} is not symmetric: row {i + 1}, column {j + 1} has {matrix[i, j]:g}, and row {j + 1}, "
            f"column {i + 1} has {matrix[j, i]:g}. Give the whole covariance matrix, not a triangle or a factor of it."
        )
    if row := first_dependent_row((correlations + correlations.T) / 2):
        raise DataError(
            f"The matrix {name} is not positive definite: given the rows before it, row {row} has no variance left. "
            "Add the squared statistical errors to its diagonal, or give its entries with more digits."
        )
    return np.asarray((matrix + matrix.T) / 2)


def first_dependent_row(correlations: Array) -> int:
    """The row, counted from 1, at which Cholesky's method finds no variance left. 0 if there is none."""
    from scipy.linalg.lapack import dpotrf

    root, failed_at = dpotrf(correlations, lower=True)
    vanished = root.diagonal() ** 2 <= singular_below(len(root))
    return int(failed_at or (vanished.argmax() + 1 if vanished.any() else 0))
