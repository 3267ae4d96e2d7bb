"""A weighted mixture of distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from thetahat.engine.graph import ZERO, Expr
from thetahat.engine.ops import (
    exp,
    log1mexp,
    sqrt,
    times,
    where,
)
from thetahat.engine.special.stable import (
    LOG_ROOT_2PI,
    greater,
    lesser,
    ln,
)
from thetahat.errors import ModelError
from thetahat.families.base import PROBABILITY, Argument, Sample, Support
from thetahat.families.combinators.call import Call, Combinator, Named, Positional
from thetahat.families.derived import INF, LOG_HALF, MINUS_INF, Derived, is_constant, log_weighted_sum
from thetahat.families.summary import SampleSummary
from thetahat.families.traits import (
    RegularRegion,
    Standardised,
    WrittenHazard,
)
from thetahat.numerics.arrays import Array

#: Among more values than this, a component may be too small and narrow for a random split to come near it.
_MANY = 2_000
#: The log-likelihood ratio of a bump over its surroundings that chance does not reach.
_STANDS_OUT = 15.0
#: With this many components, bands of random widths seldom give each cluster of values one of its own.
_FEWEST_CLUSTERED = 4


def _cluster_shares(sample: Sample, count: int, rng: np.random.Generator) -> Array:
    """The shares of the sample in `count` bands, by Ward's (1963) merging of neighbours, on one of several scales."""
    order = np.argsort(sample.values)
    values = sample.values[order]
    if values[0] >= 0:  # the spread of positive values often grows with their size
        values = [values, np.sqrt(values), np.log(values + 1e-3 * values.mean())][rng.choice(3, p=[0.6, 0.2, 0.2])]
    # The merging begins from evenly spaced quantiles, each of which has a random weight for variety.
    size = 15 * count
    places = np.cumsum(sample.weights[order]) / sample.weights.sum()
    means = values[np.searchsorted(places, (np.arange(size) + 0.5) / size)]
    weights, members = rng.exponential(size=size), np.ones(size)
    while len(means) > count:
        totals = weights[1:] + weights[:-1]
        at = np.argmin(weights[1:] * weights[:-1] / totals * np.diff(means) ** 2)
        means[at] += (means[at + 1] - means[at]) * weights[at + 1] / totals[at]
        weights[at] = totals[at]
        members[at] += members[at + 1]
        means, weights, members = (np.delete(each, at + 1) for each in (means, weights, members))
    return members / size


def _bump(values: Array) -> tuple[float, float] | None:
    """The centre and the share of the run of values that is most crowded beside its neighbours, if any stands out."""
    y = np.unique(values)
    found = None
    most = _STANDS_OUT
    if 2 * len(y) < len(values):  # ties are crowded anyway
        return None
    for run in 2 ** np.arange(4, int(np.log2(len(y) / 10))):
        first = np.arange(2 * run, len(y) - 3 * run, run // 4)
        inner, outer = y[first + run] - y[first], y[first + 3 * run] - y[first - 2 * run]
        share = np.minimum(inner / outer, 0.2)  # of the width, where a fifth of the values lie
        ratios = np.nan_to_num(run * (np.log(0.2 / share) + 4 * np.log(0.8 / (1 - share))))
        best = ratios.argmax()
        if ratios[best] > most:
            found = float(y[first[best] + run // 2]), float(run / len(y))
            most = ratios[best]
    return found


class Mixture(Derived):
    """A value from one of the components, chosen by the weights. The last weight is what the others leave."""

    name = "mixture"
    reliable = False

    def __init__(self, written: Sequence[Expr], components: Sequence[Derived]) -> None:
        self.written, self.components = tuple(written), tuple(components)
        last = 1 - sum(written, ZERO)
        # Numbers that add up to 1 on paper may not quite in binary.
        self.weights = (*written, ZERO if is_constant(last) and -1e-15 < last.number < 0 else last)
        self.discrete = all(component.discrete for component in components)
        self.is_circular = any(component.is_circular for component in components)

    def arguments(self) -> list[Argument]:
        weights = [Argument(w, PROBABILITY, f"mixture's weight {i + 1}") for i, w in enumerate(self.written)]
        if len(weights) > 1:
            weights.append(Argument(self.weights[-1], PROBABILITY, "mixture's last weight (1 minus the others)"))
        return weights + [argument for component in self.components for argument in component.arguments()]

    def map(self, change: Callable[[Expr], Expr]) -> Mixture:
        return type(self)([change(w) for w in self.written], [component.map(change) for component in self.components])

    def support(self) -> Support:
        supports = [component.support() for component in self.components]
        low, high = reduce(lesser, (s.low for s in supports)), reduce(greater, (s.high for s in supports))
        closed_low = any(s.closed_low and (s.low is low or not is_constant(low)) for s in supports)
        closed_high = any(s.closed_high and (s.high is high or not is_constant(high)) for s in supports)
        return Support(low, high, closed_low, closed_high)

    def span(self) -> tuple[Expr, Expr]:
        lows, highs = zip(*(component.span() for component in self.components), strict=True)
        return reduce(lesser, lows), reduce(greater, highs)

    def logpdf_inside(self, y: Expr) -> Expr:
        whole = self.support()
        logs = [part.logpdf_inside(y) if part.support() == whole else part.logpdf(y) for part in self.components]
        return log_weighted_sum(self.weights, logs)

    def logcdf(self, y: Expr) -> Expr:
        below, above = self._tails(y)
        return where(above < LOG_HALF, log1mexp(above), below)

    def logsf(self, y: Expr) -> Expr:
        below, above = self._tails(y)
        return where(below < LOG_HALF, log1mexp(below), above)

    def _tails(self, y: Expr) -> tuple[Expr, Expr]:
        below = log_weighted_sum(self.weights, [component.logcdf(y) for component in self.components])
        return below, log_weighted_sum(self.weights, [component.logsf(y) for component in self.components])

    def log_mass_at_infinity(self) -> Expr:
        logs = [component.log_mass_at_infinity() for component in self.components]
        return MINUS_INF if all(x is MINUS_INF for x in logs) else log_weighted_sum(self.weights, logs)

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return log_weighted_sum(self.weights, [component.log_between(low, high) for component in self.components])

    def quantile_start(self, lower: Expr, upper: Expr) -> Expr:
        return sum(
            (w * part.quantile_start(lower, upper) for w, part in zip(self.weights, self.components, strict=True)), ZERO
        )

    def moments_between(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        shares: Sequence[Expr] = self.weights
        if low is not MINUS_INF or high is not INF:
            total, masses = self.log_between(low, high), [part.log_between(low, high) for part in self.components]
            shares = [times(w, exp(mass - total)) for w, mass in zip(self.weights, masses, strict=True)]
        parts = [(share, *part.moments_between(low, high)) for share, part in zip(shares, self.components, strict=True)]
        mean = sum((times(share, centre) for share, centre, _ in parts), ZERO)
        variance = sum((times(share, spread + (centre - mean) ** 2) for share, centre, spread in parts), ZERO)
        return mean, where(mean * mean >= INF, INF, variance)

    def draw(self, evaluate: Callable[[Expr], Array], rng: np.random.Generator) -> Array:
        weights = np.array([evaluate(w) for w in self.weights])
        chosen = (rng.random(weights.shape[1:]) >= np.cumsum(weights[:-1], axis=0)).sum(axis=0)
        drawn = np.array([component.draw(evaluate, rng) for component in self.components])
        valid = (weights > -1e-12).all(axis=0)
        return np.where(valid, np.take_along_axis(drawn, np.asarray(chosen)[None], axis=0)[0], np.nan)

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        for component in self.components:
            linked = component.linked_argument(sample)
            if linked and linked[0].by_row and linked[0].has_parameters:
                return linked
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        """Each component is guessed from a part of the sample: a band of the values, or a shell around some centre."""
        size = len(self.components)
        with np.errstate(all="ignore"):
            given = {i: x for i, w in enumerate(self.written) if (x := sample.known(w)) is not None}
            known = {i: float(np.clip(np.nan_to_num(np.sum(x) / np.size(x)), 0, 1)) for i, x in given.items()}
            shares = np.ones(size) if rng is None else rng.dirichlet(np.full(size, 1.5)) + 0.03
            free = [i for i in range(size) if i not in known]
            shares[free] *= max(1 - sum(known.values()), 0) / shares[free].sum()
            shares[list(known)] = list(known.values())
            key, order = self._split(sample, rng)
            if rng and len(key) > _MANY and not known and rng.random() < 0.2 and (bump := _bump(sample.values)):
                key, order = np.abs(sample.values - bump[0]), rng.permutation(size).tolist()
                shares[order[0]] = 0.0
                shares *= (1 - bump[1]) / shares.sum()
                shares[order[0]] = bump[1]
            elif size >= _FEWEST_CLUSTERED and not known and key is sample.values and rng and rng.random() < 0.5:
                shares[order] = _cluster_shares(sample, size, rng)
            ranked = np.argsort(key, kind="stable")
            place = np.empty(len(key))
            place[ranked] = (np.cumsum(sample.weights[ranked]) - sample.weights[ranked] / 2) / sample.weights.sum()
        part = np.array(order)[np.minimum(np.searchsorted(np.cumsum(shares[order]), place), size - 1)]
        found = [(self.written[i], float(shares[i])) for i in free[:-1]]
        for i, component in enumerate(self.components):
            weights = np.where(part == i, sample.weights, 0)
            found += component.guess(replace(sample, weights=weights) if weights.any() else sample, rng)
        return found

    def _split(self, sample: Sample, rng: np.random.Generator | None) -> tuple[Array, list[int]]:
        """A key by which to sort the rows, and the order in which the components take their parts of them."""
        order = list(range(len(self.components)))
        fixed = [all(sample.known(expr) is not None for expr in held) for held in self._held]
        key = sample.values
        shared = self.components[0].linked_argument(sample) if self._shares_linked_argument else None
        if shared and (centre := sample.known(shared[0])) is not None:
            key = np.abs(shared[1] - centre)
        elif shared or (any(fixed) if rng is None else rng.random() < (0.7 if any(fixed) else 0.25)):
            summary = SampleSummary(sample.values, sample.weights, {}, None if shared else rng)
            key = np.abs(key - summary.locate(summary.y))
            order.sort(key=fixed.__getitem__)  # a known background takes what is far from the centre
        if rng is not None and rng.random() < 0.4:
            rng.shuffle(order)
        return key, order

    @cached_property
    def _held(self) -> list[list[Expr]]:
        return [[argument.expr for argument in component.arguments()] for component in self.components]

    @cached_property
    def _shares_linked_argument(self) -> bool:
        """Whether all components have the same linked argument, as when they differ only in their spread."""
        anything = Sample(np.ones(1), np.ones(1), lambda _: None)
        found = (component.linked_argument(anything) for component in self.components)
        arguments = {linked and linked[0] for linked in found}
        return len(arguments) == 1 and None not in arguments

    def standardised(self, z: Expr) -> Standardised:
        if self.support()[:2] != (MINUS_INF, INF):
            return super().standardised(z)
        # The quantile function leaps from mode to mode, so a linear map serves better.
        value = self.mean() + sqrt(self.variance()) * z
        return Standardised(value, self.logpdf_inside(value) + ln(self.variance()) / 2 + LOG_ROOT_2PI)

    def written_hazards(self, y: Expr) -> list[WrittenHazard]:
        return [hazard for component in self.components for hazard in component.written_hazards(y)]

    def regular_regions(self) -> list[RegularRegion]:
        return [region for component in self.components for region in component.regular_regions()]

    def kinks(self) -> list[Expr]:
        return [kink for component in self.components for kink in component.kinks()]

    def mixture_components(self) -> Sequence[tuple[Expr, Derived]]:
        return list(zip(self.weights, self.components, strict=True))


def _build(args: Positional, named: Named, response: Expr) -> Mixture:
    count = (len(args) + 1) // 2
    if named or len(args) < 3 or len(args) % 2 == 0:
        raise ModelError(
            "mixture takes a weight before each distribution but the last, whose weight is the remainder, "
            "and no names. Write mixture(w, f1, f2), or mixture(w1, f1, w2, f2, f3)."
        )
    names = [f"{letter}{i}" for i in range(1, count) for letter in "wf"] + [f"f{count}"]
    call = Call(MIXTURE.signature, args, {}, names)
    written = [call.expression(f"w{i}") for i in range(1, count)]
    components = [call.distribution(f"f{i + 1}") for i in range(count)]
    if len(kinds := {component.discrete: component.name for component in components}) > 1:
        raise ModelError(
            f"mixture cannot join {kinds[True]}, which has masses, with {kinds[False]}, which has a density. "
            "For exact zeros among continuous values, write zero_inflated(f, p_zero)."
        )
    return Mixture(written, components)


MIXTURE = Combinator(
    "mixture", "mixture(w1, f1, w2, f2, ..., fk)", "f1 with probability w1, and so on; fk takes the remainder", _build
)
