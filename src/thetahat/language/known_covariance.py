"""`y ~ multi_normal(mu, C)`: the matrices that a text names, and the hidden columns that tie the rows to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from thetahat.engine.graph import Expr, column, column_names
from thetahat.errors import ModelError, listing
from thetahat.families.known_covariance import CorrelatedNormal
from thetahat.language.binding import Binding
from thetahat.language.factor import Factor, Recording
from thetahat.language.multi_normal import has_known_covariance
from thetahat.language.syntax import Node
from thetahat.numerics.arrays import Array, Index

#: The hidden column of each row's position in the matrices.
MATRIX_ROW = "#matrix row"


def sd_column(matrix: str) -> str:
    """The hidden column of the square roots of a matrix's diagonal."""
    return f"#sd {matrix}"


def with_known_matrices(binding: Binding, given: Mapping[str, Array]) -> Binding:
    """The binding with those of the given matrices that its text names."""
    if not given:
        return binding
    statements = filter(has_known_covariance, binding.factor_statements)
    names = [statement.children[1].children[1].text for statement in statements]
    for name in names:
        if name not in given:
            raise ModelError(f"The text names the matrix {name}, but matrices has only {listing(given)}.")
    if estimated := binding.covariances.keys() & given.keys():
        name = min(estimated)
        raise ModelError(
            f"{name} is estimated, as the covariance between several variables. A matrix in matrices is that between "
            f"the rows of one column: y ~ multi_normal(mu, {name}). Write a known one out, as in ((1, 0.5), (0.5, 2))."
        )
    return replace(binding, matrices={name: given[name] for name in names}) if names else binding


def matrix_columns(matrices: Mapping[str, Array], size: int, kept: Index | None) -> dict[str, Array]:
    """The hidden columns of the `size` rows that were kept of a table."""
    if not matrices:
        return {}
    positions = np.arange(size) if kept is None else kept
    sds = {sd_column(name): np.sqrt(matrix.diagonal()[positions]) for name, matrix in matrices.items()}
    return {MATRIX_ROW: positions.astype(float), **sds}


def correlated_factor(binding: Binding, statement: Node, label: str, response: Expr, mean: Expr) -> Factor:
    """The factor of a statement whose left side and mean have been read."""
    matrix = statement.children[1].children[1]
    if matrix.text not in binding.matrices:
        raise ModelError(
            f'With one column on the left, {matrix} is a known covariance matrix. Give it as matrices={{"{matrix}": '
            f"array or file}}, or with --matrix {matrix}=FILE. To estimate the covariance between columns, write "
            f"(a, b) ~ multi_normal((m1, m2), {matrix}).",
            binding.text,
            matrix.position,
        )
    if not response.by_row or response.has_parameters:
        raise ModelError(f"{label} is no column, so it has no known covariance.", binding.text, statement.position)
    if not set(column_names([response])).isdisjoint(column_names([mean])) and response.name:
        raise ModelError(f"{label} is on both sides of ~.", binding.text, statement.position)
    distribution = CorrelatedNormal(mean, column(sd_column(matrix.text)), matrix.text)
    return Factor(label, Recording.EXACT, (response,), distribution)
