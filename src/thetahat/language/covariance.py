"""Covariance matrices as parameters, and jointly normal variables as a chain of conditional normal ones.

A free matrix is its standard deviations and its correlations. Graphs read it through its Cholesky factor, whose entries
the solver's coordinates rewrite into forms that are valid everywhere (likelihood/correlations.py).
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import ONE, ZERO, Expr, column, gather
from thetahat.errors import ModelError
from thetahat.families.base import Distribution
from thetahat.families.conditional_normal import ConditionalNormal
from thetahat.families.lkj import Lkj
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import IDENTITY
from thetahat.language.factor import Factor, Recording
from thetahat.language.parameter import CorrelationBlock, Parameter
from thetahat.tables.data import codes_of

#: A lower triangular or a symmetric matrix: row i holds the entries 0 to i.
Triangle: TypeAlias = list[list[Expr]]
#: The labels of one matrix's variables, and what follows them in the reported names, such as "|subject".
BlockLabels: TypeAlias = tuple[Sequence[str], str]


class FreeCovariances(NamedTuple):
    """The parameters `prefix.sd` and, if any block has two variables, `prefix.cor`; and each block's Cholesky root."""

    parameters: list[Parameter]
    roots: list[Triangle]


def free_covariances(prefix: str, blocks: Sequence[BlockLabels]) -> FreeCovariances:
    """Independent covariance matrices that share their parameters' names."""
    sd_name, cor_name = f"{prefix}.sd", f"{prefix}.cor"
    sd_labels: list[str] = []
    cor_labels: list[str] = []
    places, roots = [], []
    for variables, suffix in blocks:
        block = CorrelationBlock(len(variables), len(cor_labels), sd_name, len(sd_labels))
        sd_labels += [f"{variable}{suffix}" for variable in variables]
        cor_labels += [f"{first},{second}{suffix}" for first, second in combinations(variables, 2)]
        rows = enumerate(correlation_root(cor_name, block), block.first_sd)
        roots.append([[gather(sd_name, at) * entry for entry in row] for at, row in rows])
        if block.size > 1:
            places.append(block)
    parameters = [Parameter(sd_name, tuple(sd_labels), low=np.array(0.0), positive=True)]
    if places:
        parameters.append(Parameter(cor_name, tuple(cor_labels), np.array(-1.0), np.array(1.0), blocks=tuple(places)))
    return FreeCovariances(parameters, roots)


def dot(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    """The sum of products, as far as the shorter one goes."""
    return sum((a * b for a, b in zip(first, second, strict=False)), ZERO)


def cholesky(size: int, entry: Callable[[int, int], Expr]) -> Triangle:
    """The lower triangular L for which L·Lᵀ has these entries. It is NaN where they are not positive definite."""
    root: Triangle = []
    for i in range(size):
        row: list[Expr] = []
        for j in range(i):
            row.append((entry(i, j) - dot(row, root[j])) / root[j][j])
        root.append([*row, ops.sqrt(entry(i, i) - dot(row, row))])
    return root


def correlation_root(name: str, block: CorrelationBlock) -> Triangle:
    """The Cholesky factor of one correlation matrix, in terms of the correlations."""
    return cholesky(block.size, lambda i, j: ONE if i == j else gather(name, block.position(i, j)))


def normal_chain(leaves: Sequence[Expr], means: Sequence[Expr], root: Triangle) -> list[Factor]:
    """One factor for each of some jointly normal latents: its distribution given those before it."""
    factors = []
    scores: list[Expr] = []
    for leaf, mean, row in zip(leaves, means, root, strict=True):
        conditional = Member(FAMILIES["normal"], [mean + dot(row, scores), row[-1]])
        factors.append(Factor(leaf.name, Recording.EXACT, (leaf,), conditional))
        score = standard_score(leaf, conditional)
        assert score is not None
        scores.append(score)
    return factors


def normal_columns(
    columns: Sequence[Expr], means: Sequence[Expr], sds: Sequence[Expr], root: Triangle, optional: Collection[str]
) -> list[Factor]:
    """One factor for each of some jointly normal columns: its distribution given the filled cells before it.

    The columns named in `optional` may have empty cells, each of which is a bin without ends.
    """
    factors = []
    #: The earlier columns' share in each mean. The complete columns at the front act through the Cholesky factor.
    centres = list(means)
    complete = next((j for j, y in enumerate(columns) if y.name in optional), len(columns))
    covariance = [[dot(row[complete:], other[complete:]) for other in root[: i + 1]] for i, row in enumerate(root)]
    for j, y in enumerate(columns):
        sd = root[j][j] if j <= complete else ops.sqrt(covariance[j][j])
        distribution = ConditionalNormal([centres[j], sd], [means[j], sds[j]])
        kind, parts = (Recording.BETWEEN, (y, y)) if y.name in optional else (Recording.EXACT, (y,))
        factors.append(Factor(y.name, kind, parts, distribution))
        seen = factors[-1].seen
        score = ops.where(seen, (y - centres[j]) / sd, 0)
        loadings = {i: root[i][j] if j <= complete else covariance[i][j] / sd for i in range(j + 1, len(columns))}
        for i, loading in loadings.items():
            centres[i] += loading * score
            for k in range(j + 1, i + 1) if j >= complete else ():
                covariance[i][k] -= seen * (loading * loadings[k])
    return factors


def standard_score(leaf: Expr, distribution: Distribution) -> Expr | None:
    """(leaf - mean)/sd, if the distribution is normal. It is the form in which a chain reads its earlier members.

    Whoever makes the leaf from a standard normal z should put z in its place, since it is 0/0 as the sd vanishes.
    """
    form = distribution.gaussian()
    return (leaf - form.mean) / form.sd if form is not None and form.link == IDENTITY else None


def lkj_prior(correlations: Parameter, eta: float, fixed: Collection[str] = ()) -> Factor:
    """The LKJ prior of each block of a parameter. `fixed` has the labels of any elements that are held."""
    if not 0 < eta < np.inf:
        raise ModelError(f"lkj's eta must be finite and above 0, but it is {eta:g}. lkj(1) is uniform.")
    name, index = correlations.name, column(codes_of(correlations.name))
    diagonal = [row[-1] for block in correlations.blocks for row in correlation_root(name, block)]
    log_determinant = 2 * sum(map(ops.log, diagonal), ZERO)
    first_free = next((at for at, label in enumerate(correlations.labels) if label not in fixed), 0)
    sizes = tuple(block.size for block in correlations.blocks)
    return Factor(name, Recording.EXACT, (gather(name, index),), Lkj(eta, sizes, log_determinant, index, first_free))
