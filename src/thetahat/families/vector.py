"""The vector families, written as scalar distributions whose `event` says what is observed.

A label is one whole number. A vector of columns is one `VectorPart` per column, and a Dirichlet prior one row per
level.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np

from thetahat.engine import ops
from thetahat.engine.graph import COLUMN, CONSTANT, GATHER, ONE, ZERO, Expr, constant, gather, substitute, unknowns
from thetahat.engine.implicit import Integral, variable
from thetahat.engine.ops import equal, lgamma, log, polygamma, times, where
from thetahat.engine.special.stable import log_gamma_ratio
from thetahat.families.base import COUNT, NON_NEGATIVE, POSITIVE, Argument, Distribution, Sample, Support
from thetahat.families.member import Member
from thetahat.families.registry import FAMILIES
from thetahat.families.traits import CategoryWeights, Event, Fisher, VectorColumn, diagonal
from thetahat.families.vector_registry import VECTORS
from thetahat.numerics.arrays import Array
from thetahat.numerics.quadrature import counting

Evaluate = Callable[[Expr], Array]


def choose(options: Sequence[Expr], index: Expr, vectors: Collection[str] = ()) -> Expr:
    """options[index]. Options that differ only in their own element of the `vectors` share one expression."""
    forms = list(options)
    for j, option in enumerate(options if index.op is COLUMN else ()):
        own = [x for x in unknowns([option]) if x.op is GATHER and x.name in vectors and x.args[0] is constant(j)]
        forms[j] = substitute([option], {leaf: gather(leaf.name, index) for leaf in own})[0]
    usual, count = Counter(forms).most_common(1)[0]
    result = usual if count > 1 else options[0]
    for j, option in enumerate(options):
        if forms[j] is not usual:
            result = where(equal(index, j), option, result)
    return result


def _log_share(own: Expr, whole: Expr) -> Expr:
    """log(own / whole). A sum of exponentials, as in a multinomial logit, is taken in logarithms."""
    parts = ops.terms(whole)
    if len(parts) <= 8 and all(x.op is ops.exp or (x.op is CONSTANT and x.number > 0) for x in parts):
        return log(own) - reduce(ops.logaddexp, map(log, parts))
    return log(own) - log(whole)


def _log_ways(alpha: Expr, count: Expr) -> Expr:
    return lgamma(alpha + count) - lgamma(alpha) - lgamma(count + 1)


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    """A label, as its position 0, 1, … among the levels. Its probabilities are `weights` over their sum, `whole`."""

    weights: tuple[Expr, ...]
    whole: Expr
    #: The parameters that have one element per category.
    vectors: frozenset[str] = frozenset()

    name = "categorical"
    discrete = reliable = True
    event = Event.LABEL

    @cached_property
    def probabilities(self) -> list[Expr]:
        """Each category's probability."""
        return [weight / self.whole for weight in self.weights]

    def arguments(self) -> list[Argument]:
        return [Argument(weight, NON_NEGATIVE, "categorical's p") for weight in self.weights]

    def map(self, change: Callable[[Expr], Expr]) -> Categorical:
        return replace(self, weights=tuple(map(change, self.weights)), whole=change(self.whole))

    def support(self) -> Support:
        return Support(ZERO, constant(len(self.weights) - 1), True, True)

    def logpdf_inside(self, y: Expr) -> Expr:
        return choose([log(weight) for weight in self.weights], y, self.vectors) + _log_share(ONE, self.whole)

    def _log_mass(self, counted: Callable[[int], Expr]) -> Expr:
        return log(sum((counted(j) * weight for j, weight in enumerate(self.weights)), ZERO)) - log(self.whole)

    def logpdf(self, y: Expr) -> Expr:
        return self._log_mass(lambda j: equal(y, j))

    def logcdf(self, y: Expr) -> Expr:
        return ops.minimum(self._log_mass(lambda j: y >= j), 0)

    def logsf(self, y: Expr) -> Expr:
        return ops.minimum(self._log_mass(lambda j: y < j), 0)

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return self._log_mass(lambda j: (low < j) * (high >= j))

    def quantile(self, p: Expr) -> Expr:
        return sum((below < p for below in accumulate(self.probabilities[:-1])), ZERO)

    def mean(self) -> Expr:
        return sum((j * p for j, p in enumerate(self.probabilities)), ZERO)

    def variance(self) -> Expr:
        mean = self.mean()
        return sum((p * (j - mean) ** 2 for j, p in enumerate(self.probabilities)), ZERO)

    def draw(self, evaluate: Evaluate, rng: np.random.Generator) -> Array:
        whole = evaluate(self.whole)
        left, drawn = rng.random(whole.shape) * whole, np.zeros(whole.shape)
        for weight in self.weights[:-1]:
            left = left - evaluate(weight)
            drawn += left >= 0
        return drawn

    def linked_argument(self, sample: Sample) -> tuple[Expr, Array] | None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        counts = np.bincount(sample.values.astype(np.intp), sample.weights, len(self.weights)) + 0.5
        counts = counts if rng is None else counts * rng.exponential(size=len(counts))
        shares, known = counts / counts.sum(), [sample.known(weight) for weight in self.weights]
        scale = next((x.mean() / s for x, s in zip(known, shares, strict=True) if x is not None and x.mean() > 0), 1.0)
        return [(w, float(scale * s)) for w, s, x in zip(self.weights, shares, known, strict=True) if x is None]

    def category_weights(self) -> CategoryWeights:
        return CategoryWeights(self.weights, self.whole, concentrations=False)

    def fisher(self) -> Fisher:
        return diagonal(*((p, 1 / p) for p in self.probabilities))

    def compound(self, *prior: Expr) -> Categorical | None:
        return replace(self, weights=prior, whole=sum(prior, ZERO))


class VectorElement(Distribution):
    """One element of a vector. As a distribution it is the marginal; `share` gives its part of the joint density."""

    @property
    @abstractmethod
    def marginal(self) -> Distribution:
        """The distribution of this element alone."""

    @abstractmethod
    def share(self, y: Expr) -> Expr:
        """A term in this element's value alone. The terms of all elements add up to the joint log density."""

    def support(self) -> Support:
        return self.marginal.support()

    def logpdf_inside(self, y: Expr) -> Expr:
        return self.marginal.logpdf_inside(y)

    def logpdf(self, y: Expr) -> Expr:
        return self.marginal.logpdf(y)

    def logcdf(self, y: Expr) -> Expr:
        return self.marginal.logcdf(y)

    def logsf(self, y: Expr) -> Expr:
        return self.marginal.logsf(y)

    def log_between(self, low: Expr, high: Expr) -> Expr:
        return self.marginal.log_between(low, high)

    def quantile(self, p: Expr) -> Expr:
        return self.marginal.quantile(p)

    def mean(self) -> Expr:
        return self.marginal.mean()

    def variance(self) -> Expr:
        return self.marginal.variance()

    def draw(self, evaluate: Evaluate, rng: np.random.Generator) -> Array:
        return self.marginal.draw(evaluate, rng)

    def linked_argument(self, sample: Sample) -> None:
        return None

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return []


class VectorPart(VectorElement):
    """One column of a `group`. `own` is its probability or concentration, and `whole` the sum of those of all.

    `trials` is the sum of the group's counts, or 1 in a composition. The first part holds the terms that all share.
    """

    def __init__(self, name: str, group: str, position: int, own: Expr, whole: Expr, trials: Expr) -> None:
        self.name = name
        self.group = group
        self.position = position
        self.own = own
        self.whole = whole
        self.trials = trials
        self.event = VECTORS[name].event
        self.concentrations = VECTORS[name].concentrations
        self.discrete = self.event is Event.COUNTS
        self.reliable = not (self.discrete and self.concentrations)

    @cached_property
    def marginal(self) -> Member:
        if not self.concentrations:
            return Member(FAMILIES["binomial"], [self.trials, self.own / self.whole])
        shapes = [self.own, self.whole - self.own]
        if self.discrete:
            return Member(FAMILIES["beta_binomial"], [self.trials, *shapes])
        return Member(FAMILIES["beta"], shapes)

    def share(self, y: Expr) -> Expr:
        own, whole = self.own, self.whole
        if self.discrete:
            term, shared = y * _log_share(own, whole), lgamma(self.trials + 1)
            if self.concentrations:  # these ratios go to 0 as the concentrations grow, and do not cancel
                term += log_gamma_ratio(own, y)
                shared -= log_gamma_ratio(whole, self.trials)
            term = where(y > 0, term, 0) - lgamma(y + 1)
        else:
            term, shared = (own - 1) * log(y) - lgamma(own), lgamma(whole)
        return term + shared if self.position == 0 else term

    def fisher(self) -> Fisher:
        """This column's terms of one row's expected information."""
        own, whole, n = self.own, self.whole, self.trials
        if not self.concentrations:
            return diagonal((own / whole, n * whole / own))
        if self.discrete:
            y = variable()
            # The marginal's own form is more accurate, but takes seconds to differentiate.
            mass = _log_ways(own, y) + _log_ways(whole - own, n - y) - _log_ways(whole, n)
            summand = mass + log(polygamma(1, own) - polygamma(1, own + y))
            mean = ops.exp(Integral(summand, y, ONE, n, counting, [], (n, own, whole)).log_total())
            about_own = where(n > 0, mean, 0)
            about_whole = polygamma(1, whole + n) - polygamma(1, whole)
        else:
            about_own = polygamma(1, own)
            about_whole = -polygamma(1, whole)
        if self.position == 0:
            return diagonal((own, about_own), (whole, about_whole))
        return diagonal((own, about_own))

    def arguments(self) -> list[Argument]:
        domain, label = (POSITIVE, "alpha") if self.concentrations else (NON_NEGATIVE, "p")
        own = Argument(self.own, domain, f"{self.name}'s {label}")
        return [own, Argument(self.trials, COUNT, f"{self.name}'s total")] if self.discrete else [own]

    def map(self, change: Callable[[Expr], Expr]) -> VectorPart:
        return VectorPart(
            self.name, self.group, self.position, change(self.own), change(self.whole), change(self.trials)
        )

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        if (trials := sample.known(self.trials)) is None or sample.known(self.own) is not None:
            return []
        share = (sample.values @ sample.weights + 0.5) / (trials @ sample.weights + 1)
        if not self.concentrations:
            return [(self.own, float(share if rng is None else rng.random()))]
        return [(self.own, float(5 * share * (1 if rng is None else rng.lognormal(0, 2))))]

    def vector_column(self) -> VectorColumn:
        return VectorColumn(self.group, self.position, self.own, self.whole, self.concentrations, self.trials)

    def compound(self, *prior: Expr) -> VectorPart | None:
        if self.concentrations:
            return None
        whole = sum(prior, ZERO)
        return VectorPart("dirichlet_multinomial", self.group, self.position, prior[self.position], whole, self.trials)


def _dirichlet_draws(alpha: Array, rng: np.random.Generator) -> Array:
    """Along the last axis. A gamma(a) is a gamma(a + 1) times U^(1/a), whose logarithm does not underflow."""
    with np.errstate(all="ignore"):
        logs = np.log(rng.gamma(np.where(alpha >= 0, alpha + 1, np.nan))) - rng.exponential(size=alpha.shape) / alpha
        drawn = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return np.asarray(np.clip(drawn / drawn.sum(axis=-1, keepdims=True), np.finfo(float).tiny, np.nextafter(1, 0)))


def draw_parts(
    parts: Sequence[VectorColumn], event: Event, evaluate: Evaluate, rng: np.random.Generator
) -> list[Array]:
    """Random values for all the columns of a group together. Counts keep each row's total."""
    weights = np.stack([evaluate(part.weight) for part in parts], axis=-1)
    with np.errstate(all="ignore"):
        drawn = _dirichlet_draws(weights, rng) if parts[0].concentrations else weights / weights.sum(-1, keepdims=True)
    if event is Event.COUNTS:
        trials = evaluate(parts[0].trials)
        valid = ((drawn >= 0).all(axis=-1) & (trials >= 0) & (trials < 2**62))[..., None]
        counts = rng.multinomial(np.where(valid[..., 0], trials, 0).astype(np.int64), np.where(valid, drawn, 0))
        drawn = np.where(valid, counts, np.nan)
    return [np.ascontiguousarray(drawn[..., j]) for j in range(len(parts))]


@dataclass(frozen=True, eq=False)
class DirichletPrior(VectorElement):
    """The prior of a probability vector, on one row per level. `index` is the column of the levels' positions."""

    concentrations: tuple[Expr, ...]
    index: Expr

    name = "dirichlet"
    discrete = False
    reliable = True
    event = Event.COMPOSITION

    @cached_property
    def _shapes(self) -> tuple[Expr, Expr]:
        return choose(self.concentrations, self.index), sum(self.concentrations, ZERO)

    @cached_property
    def marginal(self) -> Member:
        own, whole = self._shapes
        return Member(FAMILIES["beta"], [own, whole - own])

    def share(self, y: Expr) -> Expr:
        own, whole = self._shapes
        return times(own - 1, log(y)) - lgamma(own) + lgamma(whole) / len(self.concentrations)

    def support(self) -> Support:
        return Support(ZERO, ONE, True, True)

    def arguments(self) -> list[Argument]:
        return [Argument(alpha, POSITIVE, "dirichlet's alpha") for alpha in dict.fromkeys(self.concentrations)]

    def map(self, change: Callable[[Expr], Expr]) -> DirichletPrior:
        return replace(self, concentrations=tuple(map(change, self.concentrations)))

    def draw(self, evaluate: Evaluate, rng: np.random.Generator) -> Array:
        return _dirichlet_draws(evaluate(self._shapes[0]), rng)

    def category_weights(self) -> CategoryWeights:
        return CategoryWeights(self.concentrations, self._shapes[1], concentrations=True)
