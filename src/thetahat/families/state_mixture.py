"""One row's distribution under a hidden Markov chain: a mixture over the states, weighted by their present chances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE, ZERO, Expr
from thetahat.engine.ops import exp, floor, log, times, where
from thetahat.engine.special.stable import greater
from thetahat.families.base import REAL, Argument, Distribution, Sample
from thetahat.families.combinators.mixture import Mixture
from thetahat.families.derived import MINUS_INF, Derived, is_finite
from thetahat.families.traits import StateChances
from thetahat.families.vector import Categorical


class ScaledTerms(NamedTuple):
    """The terms of Σ w·exp(l), each over exp(shift), and their sum."""

    terms: list[Expr]
    total: Expr
    shift: Expr


def scaled_terms(weights: Sequence[Expr], logs: Sequence[Expr]) -> ScaledTerms:
    """The shift follows the likeliest state that has any weight, so the sum is above 0 however far out a value lies."""
    top = MINUS_INF
    for weight, value in zip(weights, logs, strict=True):
        top = greater(top, where(weight > 0, value, MINUS_INF))
    shift = floor(where(is_finite(top), top, 0))  # it cancels, and floor has no derivative to carry
    terms = [times(weight, exp(value - shift)) for weight, value in zip(weights, logs, strict=True)]
    return ScaledTerms(terms, sum(terms, ZERO), shift)


def over_states(chances: StateChances, components: Sequence[Distribution]) -> Distribution:
    """The mixture of one distribution for each state."""
    numbers = [component for component in components if isinstance(component, Derived)]
    return StateMixture(chances, numbers) if numbers else LabelStateMixture(chances, components)


def _arguments(chances: StateChances, components: Sequence[Distribution]) -> list[Argument]:
    """The filter keeps the weights in range, so they are no constraints."""
    weights = [Argument(weight, REAL, f"the chance of a {chances.chain}") for weight in chances.given]
    return weights + [argument for component in components for argument in component.arguments()]


def _guess(
    components: Sequence[Distribution], sample: Sample, rng: np.random.Generator | None
) -> list[tuple[Expr, float]]:
    """Every state gets a guess from the whole sample. Which rows are its own depends on their order."""
    guesses: list[tuple[Expr, float]] = []
    named: set[str] = set()
    for component in components:
        if not named.issuperset(own := names_in(*(argument.expr for argument in component.arguments()))):
            guesses += component.guess(sample, rng)
            named.update(own)
    return guesses


class StateMixture(Mixture):
    """For families of numbers. Every weight is given, since 1 minus the others would lose a small one."""

    def __init__(self, chances: StateChances, components: Sequence[Derived]) -> None:
        super().__init__(chances.given[:-1], components)
        self.name = components[0].name
        self.is_semicontinuous = components[0].is_semicontinuous
        self.weights = chances.given
        self._chances = chances

    def arguments(self) -> list[Argument]:
        return _arguments(self._chances, self.components)

    def map(self, change: Callable[[Expr], Expr]) -> StateMixture:
        return StateMixture(self._chances.map(change), [component.map(change) for component in self.components])

    def state_chances(self) -> StateChances:
        return self._chances

    @property
    def marginal(self) -> Distribution:
        return over_states(self._chances.alone, [component.marginal for component in self.components])

    def logpdf_inside(self, y: Expr) -> Expr:
        scaled = scaled_terms(self.weights, [log_density_beside(part, self, y) for part in self.components])
        return scaled.shift + log(scaled.total)

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return _guess(self.components, sample, rng)


class LabelStateMixture(Categorical):
    """For families of labels, whose mixture is one too."""

    def __init__(self, chances: StateChances, components: Sequence[Distribution]) -> None:
        self.name = components[0].name
        self.reliable = False
        self._chances = chances
        self._components = tuple(components)
        by_state = [weights.probabilities for part in components if (weights := part.category_weights())]
        mixed = (sum(map(times, chances.given, of_label), ZERO) for of_label in zip(*by_state, strict=True))
        super().__init__(tuple(mixed), ONE)

    def arguments(self) -> list[Argument]:
        return _arguments(self._chances, self._components)

    def map(self, change: Callable[[Expr], Expr]) -> LabelStateMixture:
        return LabelStateMixture(self._chances.map(change), [component.map(change) for component in self._components])

    def state_chances(self) -> StateChances:
        return self._chances

    @property
    def marginal(self) -> Distribution:
        return LabelStateMixture(self._chances.alone, self._components)

    def mixture_components(self) -> Sequence[tuple[Expr, Distribution]]:
        return list(zip(self._chances.given, self._components, strict=True))

    def guess(self, sample: Sample, rng: np.random.Generator | None) -> list[tuple[Expr, float]]:
        return _guess(self._components, sample, rng)

    def compound(self, *prior: Expr) -> None:
        return None


def log_density_beside(component: Distribution, mixture: Distribution, y: Expr) -> Expr:
    """A component's log density, for y in the support of the whole mixture, which may be wider than its own."""
    return component.logpdf_inside(y) if component.support() == mixture.support() else component.logpdf(y)
