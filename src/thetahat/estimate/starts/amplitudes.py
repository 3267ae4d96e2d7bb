"""The amplitudes of a curve, however it is written: parameters that enter linearly after a change of variables.

Multiplied out, C*(1 - a*f - b*g) is linear in C, C*a and C*b. A positive a, whose coordinate is log a, and a divisor V
are amplitudes too. Least squares gives the products, and the parameters follow from those. The same holds
level by level for a[g]*(x - b[g]).
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import linear_names, multiplied_out, names_in
from thetahat.engine.graph import GATHER, ONE, PARAMETER, ZERO, Expr, unknowns
from thetahat.numerics.arrays import Array, Mask


@dataclass(frozen=True, eq=False)
class Amplitudes:
    """`curve` is linear in `names`, each of which stands there for a coefficient and not for its own coordinate.

    Coefficient j is the product over i of factor i to the power `powers[j, i]`. Factor i is the coordinate `names[i]`,
    or its exponential where `logged`.
    """

    curve: Expr
    names: list[str]
    powers: Array
    logged: Mask

    def coordinates(self, coefficients: Array) -> Array:
        """The coordinates that give each row of coefficients."""
        factors = np.prod(coefficients[..., None, :] ** np.rint(np.linalg.inv(self.powers)), axis=-1)
        factors[(coefficients == 0).all(axis=-1)] = 0.0  # as for a level that has no rows
        return np.asarray(np.where(self.logged, np.log(np.maximum(factors, np.finfo(float).tiny)), factors))

    def box(self, low: Array, high: Array) -> Array:
        """The least and the greatest value of each coefficient, as two rows, given those of the coordinates."""
        ends = np.where(self.logged, np.exp([low, high]), [low, high])
        box = np.ones((2, len(self.names)))
        for j, i in np.argwhere(self.powers):
            factor = ends[:, i]
            if self.powers[j, i] < 0:
                factor = np.array([-np.inf, np.inf]) if factor[0] < 0 <= factor[1] else 1 / factor
            corners = np.nan_to_num(np.outer(box[:, j], factor), posinf=np.inf, neginf=-np.inf)
            box[:, j] = corners.min(), corners.max()
        return box


@lru_cache(maxsize=256)
def find_amplitudes(curve: Expr, among: tuple[str, ...]) -> Amplitudes | None:
    """A change of variables that makes more parameters linear than are so as the curve is written, if there is one."""
    if found := _amplitudes_by(curve, among, ()):
        return found
    # Draws serve a parameter with many levels badly, since all its levels must be near their values at once.
    for index in dict.fromkeys(leaf.args for leaf in unknowns([curve]) if leaf.op is GATHER and leaf.by_row):
        found = _amplitudes_by(curve, among, index)
        if found and len(found.names) > 1 and len(linear_names(found.curve, among)) == len(among):
            return found
    return None


def _amplitudes_by(curve: Expr, among: tuple[str, ...], index: tuple[Expr, ...]) -> Amplitudes | None:
    """The change of variables among the parameters that have this index, or have none if it is empty."""
    linear = linear_names(curve, among)
    terms = multiplied_out(curve, among)
    candidates = _plain_factors(terms, among, index)
    if candidates.keys() <= set(linear):
        return None
    chosen = [name for name in linear if name in candidates]
    for name in candidates:
        if name not in chosen and _powers(terms, [candidates[each] for each in [*chosen, name]]) is not None:
            chosen.append(name)
    # Other sums stay in their brackets, as x - c may cancel to many digits.
    terms = multiplied_out(curve, chosen)
    bases = [candidates[name] for name in chosen]
    powers = _powers(terms, bases)
    if powers is None:
        return None
    rewritten = _with_coefficients(terms, bases, dict(zip(map(tuple, powers), map(_leaf, bases), strict=True)))
    now_linear = linear_names(rewritten, among)
    if len(now_linear) <= len(linear) or not set(chosen) <= set(now_linear):
        return None
    return Amplitudes(rewritten, chosen, powers, np.array([base.op is ops.exp for base in bases]))


def _leaf(base: Expr) -> Expr:
    return base.args[0] if base.op is ops.exp else base


def _plain_factors(
    terms: Sequence[dict[Expr, float]], among: Collection[str], index: tuple[Expr, ...]
) -> dict[str, Expr]:
    """Each parameter p that occurs only as the factor p, or only as the factor exp(p) -> that factor."""
    bases = dict.fromkeys(base for term in terms for base in term)
    uses = Counter(name for base in bases for name in names_in(base))
    leaves = {base: _leaf(base) for base in bases}
    plain = {leaf.name: base for base, leaf in leaves.items() if leaf.op in (PARAMETER, GATHER) and leaf.args == index}
    return {name: base for name, base in plain.items() if name in among and uses[name] == 1}


def _powers(terms: Sequence[dict[Expr, float]], bases: Sequence[Expr]) -> Array | None:
    """The distinct products of the bases among the terms, as rows of powers, if they and the bases map one to one."""
    products = dict.fromkeys(tuple(term.get(base, 0.0) for base in bases) for term in terms)
    powers = np.array([product for product in products if any(product)])
    if powers.shape != (len(bases), len(bases)) or np.abs(powers).max() > 1:
        return None
    if round(abs(np.linalg.det(powers))) != 1:
        return None
    # Each product takes the place of a base that is in it, so that a bound on the one holds the other.
    places = np.full(len(bases), -1)
    for row in np.argsort(np.count_nonzero(powers, axis=1), kind="stable"):
        vacant = np.flatnonzero((powers[row] != 0) & (places < 0))
        if not len(vacant):
            return None
        places[vacant[0]] = row
    return np.asarray(powers[places])


def _with_coefficients(
    terms: Sequence[dict[Expr, float]], bases: Sequence[Expr], leaf_of: dict[tuple[float, ...], Expr]
) -> Expr:
    """The sum of the terms, with one parameter in place of each product of the bases."""
    curve = ZERO
    for term in terms:
        product = tuple(term.get(base, 0.0) for base in bases)
        rest = math.prod((base**power for base, power in term.items() if base not in bases), start=ONE)
        curve = curve + (leaf_of[product] * rest if any(product) else rest)
    return curve
