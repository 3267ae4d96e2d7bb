"""The forward filter of a hidden Markov chain (Hamilton 1989; Zucchini and MacDonald 2009, chapter 3).

Its states are the chances of the chain's states at a row, given the rows before it. Each observed line is a mixture
with those weights, which it then updates by Bayes' rule for the next line. If the lines read earlier states too, as in
lag(y - m[state]), the chances are those of the paths that reach so far back.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from thetahat.engine.graph import ZERO, Expr, substitute
from thetahat.engine.ops import where
from thetahat.engine.scan import new_state
from thetahat.engine.sweep import Recursion
from thetahat.errors import ModelError
from thetahat.families.base import Distribution
from thetahat.families.state_mixture import log_density_beside, over_states, scaled_terms
from thetahat.families.traits import StateChances
from thetahat.language.chains import HiddenChain
from thetahat.language.factor import Factor, expressions_of

#: The most paths, each of which is a component of every row's mixture.
MAX_PATHS = 32


def filtered(chain: HiddenChain, factors: Sequence[Factor], seen: Expr) -> tuple[list[Factor], list[Recursion]]:
    """The factors with the chain summed out of them, and the recursions of the chances that they then hold."""
    memory = chain.memory(expressions_of(factors))
    if memory is None:
        raise ModelError(
            f"No observed line depends on the hidden chain {chain.name}. Index a parameter by it, as in "
            f"y ~ normal(m[{chain.name}], s). For states that were observed, regress them on their own lag."
        )
    if chain.size == 1:
        return [factor.map(chain.along([0] * (memory + 1))) for factor in factors], []
    if chain.size ** (memory + 1) > MAX_PATHS:
        raise ModelError(
            f"With a lag of {memory} in {chain.name}, the filter follows {chain.size}^{memory + 1} paths, and the "
            f"limit is {MAX_PATHS}. Lag the data alone, as in normal(c[{chain.name}] + phi*lag(y), s)."
        )
    paths = chain.paths(memory)
    predicted = chances = tuple(new_state() for _ in paths)
    found = []
    for factor in factors:
        if chain.memory(factor.expressions) is not None:
            _check_factor(chain, factor)
            components = [factor.distribution.map(chain.along(path)) for path in paths]
            mixture = over_states(StateChances(chain.name, chances, predicted), components)
            factor = replace(factor, distribution=mixture)
            chances = _updated(chances, factor, seen)
        found.append(factor)
    following = [ZERO] * len(paths)
    for (origin, target), chance in chain.moves(memory).items():
        following[target] += chances[origin] * chance
    return found, list(map(Recursion, predicted, chain.stationary(memory), following))


def state_logliks(factor: Factor) -> list[Expr]:
    """The log-likelihood of a row under each component of a factor's mixture."""
    logs = []
    for _, component in factor.distribution.mixture_components():
        loglik = replace(factor, distribution=component).loglik()
        guarded = log_density_beside(component, factor.distribution, factor.response)
        logs.append(substitute([loglik], {component.logpdf_inside(factor.response): guarded})[0])
    return logs


def _updated(chances: Sequence[Expr], factor: Factor, seen: Expr) -> tuple[Expr, ...]:
    """The chances given the factor's own value too, on the rows where that is `seen`."""
    scaled = scaled_terms(chances, state_logliks(factor))
    return tuple(where(seen, term / scaled.total, chance) for term, chance in zip(scaled.terms, chances, strict=True))


def _check_factor(chain: HiddenChain, factor: Factor) -> None:
    if chain.memory(factor.parts) is not None:
        raise ModelError(f"{chain.name} is hidden, so it cannot stand on the left of ~, as it does in {factor.label}.")
    if factor.distribution.state_chances() is not None:
        raise ModelError(
            f"{factor.label} depends on two hidden chains. Give one chain a state for each of their combinations."
        )
    if factor.distribution.event.is_vector:
        raise ModelError(
            f"{factor.distribution.name} cannot depend on the hidden chain {chain.name}. For counts in several "
            f"columns, write a line for each: a ~ poisson(rate_a[{chain.name}])."
        )
    if not any(part.by_row for part in factor.parts):
        raise ModelError(f"The measurement {factor.label} is in no row. Name one state in it, as in m[1].")


def over_chains(
    chains: Mapping[str, HiddenChain], predicted: Mapping[str, Sequence[Expr]], distribution: Distribution
) -> Distribution:
    """A distribution that reads a chain, averaged over the `predicted` chances of its paths, or the stationary ones."""
    for name, chain in chains.items():
        if (memory := chain.memory(argument.expr for argument in distribution.arguments())) is not None:
            chances = tuple(predicted.get(name) or chain.stationary(memory))
            paths = chain.paths(max(memory, chain.memory_of(len(chances))))
            components = [distribution.map(chain.along(path)) for path in paths]
            distribution = over_states(StateChances(name, chances, chances), components)
    return distribution
