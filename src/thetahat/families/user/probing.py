"""What a log density is like, learnt from its values: where it lives, what its arguments may be, and its traits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr
from thetahat.engine.implicit import blank, compute, fill, variable
from thetahat.engine.ops import exp, log
from thetahat.families.base import Domain
from thetahat.families.family import Family
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import IDENTITY, LOG, LocationScale, StandardLaw
from thetahat.numerics.arrays import Array, Mask
from thetahat.numerics.random_draws import log_uniform

#: A density whose integral is this near to 1 is normalised. Quadrature next to a pole is no more accurate.
_UNIT_MASS = 1e-4
#: Log densities that differ by less than this are equal but for rounding.
_SAME = 1e-9
#: Random sets of arguments, the sizes that they have, and how many of the valid ones are examined further.
_PROBES, _SIZES, _BASES = 32, (0.3, 6.0), 3
#: Large values of an argument, and the near neighbours of each on which rounding shows.
_LARGE, _JITTERS = 10.0 ** np.arange(4, 13), 8
#: A log density has a limit if it changes less than this between the least two of those.
_NEAR_LIMIT = 1e-2
#: It nears the limit as 1/argument, and rounding may be this share of that.
_MOST_NOISE = 2e-2
#: The family that has each standard law at location 0 and scale 1, or as its logarithm at arguments of 1.
STANDARD_FAMILIES = {
    StandardLaw.NORMAL: "normal",
    StandardLaw.LOGISTIC: "logistic",
    StandardLaw.LARGEST_EXTREME_VALUE: "gumbel",
}
_Z = np.array([-1.3, -0.4, 0.3, 0.9, 1.7])


def values_at(expr: Expr, probes: Array, given: Mapping[Expr, Array] | None = None) -> Array:
    """An expression in blanks at each probe (a row of arguments), with one column or those of the `given` leaves."""
    leaves = {blank(i): probes[:, i, None] for i in range(probes.shape[1])} | dict(given or {})
    return np.asarray(compute([expr], leaves)[0] + np.zeros((len(probes), 1)))


def is_normalised(log_mass: Array) -> Mask:
    """Which integrals are 1."""
    return np.abs(log_mass) < _UNIT_MASS


def random_probes(stated: Sequence[Domain | None]) -> Array:
    """Sets of arguments within any stated ranges. The others are mostly positive, and often below 1."""
    rng = np.random.default_rng(0)
    probes = log_uniform(rng, *_SIZES, (_PROBES, len(stated)))
    probes[::4] = rng.uniform(0.2, 0.9, probes[::4].shape)
    probes[1::4] *= rng.choice([-1, 1], probes[1::4].shape)
    for i, domain in enumerate(stated):
        if domain is not None:
            probes[:, i] = into_domain(domain, probes[:, i])
    return probes


def into_domain(domain: Domain, x: Array) -> Array:
    """Numbers of order 1, mapped into a domain."""
    size: Array = np.abs(x)
    if domain.whole:
        return np.ceil(2 * size) + max(domain.low, 0)
    if math.isfinite(domain.high - domain.low):
        return domain.low + (domain.high - domain.low) * size / (1 + size)
    if math.isfinite(domain.low):
        return domain.low + size
    return domain.high - size if math.isfinite(domain.high) else x


def varied(valid: Array, open_places: Sequence[int]) -> Array:
    """Valid sets with one, two or all of some arguments changed in sign or size. Two may have to keep their order."""
    found = []
    for base in valid[:_BASES]:
        for place, value in itertools.product(open_places, (-3.0, -0.5, 0.5, 3.0)):
            found.append(np.where(np.arange(len(base)) == place, value, base))
    for base in valid[:1]:
        for places in [*itertools.combinations(open_places, 2), open_places]:
            chosen = np.isin(np.arange(len(base)), places)
            moved = (base - 10, base + 10, -base, base / 10)
            found += [np.where(chosen, values, base) for values in moved]
    return np.array(found).reshape(len(found), valid.shape[1])


def apparent_domain(valid: Array) -> Domain:
    """The narrowest of the usual ranges that holds the values at which the function was a density."""
    low = max(end for end in (-math.inf, -1.0, 0.0, 1.0) if (valid > end).all())
    high = 1.0 if (valid < 1).all() else math.inf
    is_bounded = math.isfinite(high - low)
    return Domain(low, high, closed_low=is_bounded, closed_high=is_bounded)


def largest_accurate(logpdf: Expr, base: Array, position: int) -> float:
    """The largest value of an argument at which a formula is accurate, if the density has a limit as that grows.

    A textbook formula, such as a difference of lgamma, is all rounding far out. A fit would take that for a maximum.
    """
    probes = np.tile(base, (len(_LARGE) * _JITTERS, 1))
    probes[:, position] = np.outer(_LARGE, 1 + 1e-7 * np.arange(_JITTERS)).ravel()
    logs = values_at(logpdf, probes).reshape(len(_LARGE), _JITTERS)
    with np.errstate(invalid="ignore"):
        has_limit = abs(logs[1, 0] - logs[0, 0]) < _NEAR_LIMIT
        is_noisy = ~(np.abs(np.diff(logs, 2)).max(axis=1) < _MOST_NOISE / _LARGE)
    return float(_LARGE[max(is_noisy.argmax() - 1, 0)]) if has_limit and is_noisy.any() else math.inf


def is_linear_in_count(logpdf: Callable[..., Expr], probes: Array) -> bool:
    """Whether the log of the ratio of any two members' masses is a straight line in the count."""
    y = variable()
    logs = values_at(logpdf(y, *map(blank, range(probes.shape[1]))), probes, {y: np.arange(4.0)})
    with np.errstate(invalid="ignore"):
        return bool(len(probes) > 1 and (np.abs(np.diff(logs - logs[0], 2)) < _SAME).all())


class FoundForm(NamedTuple):
    """A location and a scale in blanks, the position of the location's argument, and that as a function of it."""

    form: LocationScale
    position: int
    argument_of: Callable[[Array], Array]

    def at(self, args: Sequence[Expr]) -> LocationScale:
        """The form for these arguments."""
        location, scale = fill(self.form[:2], args)
        return self.form._replace(location=location, scale=scale)


def _reciprocal_exp(x: Array) -> Array:
    return np.exp(-x)


def _candidate_forms(count: int, logarithmic: bool) -> Iterator[tuple[FoundForm, list[int]]]:
    """The usual ways to write a location and a scale, each with the positions of the arguments in it."""
    link = LOG if logarithmic else IDENTITY
    scales = [(scale, [j]) for j in range(count) for scale in (blank(j), 1 / blank(j))]
    for (scale, used), i in itertools.product([*scales, (ONE, [])], range(count)):
        locations: list[tuple[Expr, Callable[[Array], Array]]] = [(blank(i), np.positive)]
        if logarithmic:
            locations += [(log(blank(i)), np.exp), (-log(blank(i)), _reciprocal_exp)]
        for location, argument_of in locations if i not in used else ():
            yield FoundForm(LocationScale(location, scale, link), i, argument_of), [i, *used]


def find_location_scale(logpdf: Callable[..., Expr], probes: Array, logarithmic: bool) -> FoundForm | None:
    """The form under which the standardised value has one density, whatever the location and the scale."""
    z, count = variable(), probes.shape[1]
    for found, used in _candidate_forms(count, logarithmic) if len(probes) > 1 else ():
        linear = found.form.location + found.form.scale * z
        density = logpdf(found.form.link.inverse(linear), *map(blank, range(count))) + log(found.form.scale)
        same_shapes = np.where(np.isin(np.arange(count), used), probes, probes[0])
        logs = values_at(density + linear if logarithmic else density, same_shapes, {z: _Z})
        if np.isfinite(logs).all() and np.allclose(logs, logs[0], rtol=_SAME, atol=_SAME):
            standard = _standard_law(logs[0]) if len(used) == count else StandardLaw.OTHER
            return found._replace(form=found.form._replace(standard=standard))
    return None


def standard_member(law: StandardLaw, z: Expr) -> tuple[Family, Expr, tuple[Expr, Expr]]:
    """The family, its value and its arguments that stand for z under a law other than OTHER."""
    if law is StandardLaw.SMALLEST_EXTREME_VALUE:
        return FAMILIES["weibull"], exp(z), (ONE, ONE)
    return FAMILIES[STANDARD_FAMILIES[law]], z, (ZERO, ONE)


def _standard_law(logs: Array) -> StandardLaw:
    z = variable()
    for law in [*STANDARD_FAMILIES, StandardLaw.SMALLEST_EXTREME_VALUE]:
        family, value, args = standard_member(law, z)
        density = family.logpdf(value, *args) + (ZERO if value is z else z)
        if np.allclose(compute([density], {z: _Z})[0], logs, rtol=_SAME, atol=_SAME):
            return law
    return StandardLaw.OTHER
