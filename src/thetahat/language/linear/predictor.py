"""What a Model tells about each of its linear predictors, for tables of tests, marginal means and effect plots."""

from __future__ import annotations

from dataclasses import dataclass

from thetahat.engine.graph import Expr


@dataclass(frozen=True, eq=False)
class DesignBlock:
    """Coefficients that share a numeric multiplier. Each belongs to one cell of some factors."""

    #: The headers of the factors, their numbers of levels, and the multiplier.
    factors: tuple[str, ...]
    shape: tuple[int, ...]
    multiplier: Expr
    #: For each coefficient: the codes of its cell, and its position in the parameter.
    cells: tuple[tuple[int, ...], ...]
    positions: tuple[int, ...]
    #: The coefficient of each row's cell, and 1 or 0 for whether that cell has one.
    leaf: Expr
    present: Expr


@dataclass(frozen=True)
class FixedTerm:
    """A term of the fixed effects, such as race:smoke. The intercept is the term without variables."""

    label: str
    #: Its variables as they are written, and the headers of the columns that they use.
    variables: tuple[str, ...]
    columns: tuple[str, ...]
    #: The positions of its coefficients in the predictor's parameter.
    positions: tuple[int, ...]
    #: The labels of the terms that have all its variables and more. It is empty for the intercept.
    contained_in: tuple[str, ...]
    #: Its part of the predictor.
    expr: Expr


@dataclass(frozen=True)
class GroupTerm:
    """`(terms | g)`. Each of the `coefficients` has a latent, and an element of the parameter `name.sd`."""

    #: The grouping as it is written, the header in `Model.levels` that indexes the latents, and the table's headers.
    label: str
    header: str
    columns: tuple[str, ...]
    coefficients: tuple[str, ...]
    latents: tuple[str, ...]
    #: What multiplies each latent.
    multipliers: tuple[Expr, ...]
    correlated: bool


@dataclass(frozen=True)
class SmoothTerm:
    """`smooth(x)` less its straight line, which is a fixed term. It has an element of the parameter `name.sd`."""

    label: str
    columns: tuple[str, ...]
    #: The levels of the latent are basis functions, not groups of rows. `expr` is their weighted sum.
    latent: str
    expr: Expr
    #: Whether every distinct value has a knot, so that more knots would change nothing.
    complete: bool


@dataclass(frozen=True)
class LinearPredictor:
    """One `linear(...)`. Its coefficients are the parameter `name`, unless there are none or `fixed` holds them all."""

    name: str
    coefficients: tuple[str, ...]
    terms: tuple[FixedTerm, ...]
    groups: tuple[GroupTerm, ...]
    smooths: tuple[SmoothTerm, ...]
    #: The sum of the fixed terms, and that sum with the group terms and the smooths.
    fixed_part: Expr
    expr: Expr
    blocks: tuple[DesignBlock, ...]
    #: Whether the family's own parameters take the place of the intercept.
    intercept_absorbed: bool
    #: Where it is used: the label of a factor, and that of one of its distribution's arguments.
    feeds: tuple[tuple[str, str], ...] = ()
