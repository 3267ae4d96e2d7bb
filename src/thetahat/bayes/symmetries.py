"""Points at which the likelihood may well be the same: with signs flipped, or with like parts exchanged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from thetahat.bayes.target import Target
from thetahat.engine.algebra import names_in, whole_sums
from thetahat.engine.graph import PARAMETER, Expr
from thetahat.engine.ops import terms
from thetahat.estimate.starts.labels import with_states_in_order
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

#: Signs are flipped in pairs among so many parameters, and in so many of the points.
_MOST_PAIRED, _MOST_FLIPPED = 8, 8


def images_of(target: Target, v: Array) -> Array:
    """The images of some points, the most important of which come first. Their density shows which are real."""
    likelihood = target.likelihood
    values = target.transform.constrain(v)
    images = [
        *_relabelled(likelihood, values),
        *_with_states_exchanged(likelihood, values),
        *_with_terms_exchanged(likelihood, values),
        *_flipped(likelihood, values[:_MOST_FLIPPED]),
    ]
    return target.transform.unconstrain(np.concatenate(images)) if images else v[:0]


def _flipped(likelihood: LogLikelihood, values: Array) -> Iterator[Array]:
    """The user's parameters with the signs of one or two of them changed."""
    transform = likelihood.transform
    signed = [name for name, unknown in transform.parameters.items() if (unknown.low < 0).all()]
    for names in [*combinations(signed, 1), *combinations(signed[:_MOST_PAIRED], 2)]:
        image = values.copy()
        image[:, transform.positions(names)] *= -1
        yield image


def _relabelled(likelihood: LogLikelihood, values: Array) -> Iterator[Array]:
    """With two components of a mixture exchanged, for each pair."""
    transform = likelihood.transform
    for factor in likelihood.model.observations:
        components = factor.distribution.mixture_components()
        if not components or any(weight.by_row for weight, _ in components):
            continue
        weights = [weight for weight, _ in components]
        parts = [[argument.expr for argument in component.arguments()] for _, component in components]
        rewritten = [transform.rewrite(weight) for weight in weights]
        shares = likelihood.evaluate(rewritten, transform.unconstrain(values))[:, :, 0]
        for i, j in combinations(range(len(weights)), 2):
            image = _exchanged(likelihood, values, parts[i], parts[j])
            if image is None:
                continue
            for own, other in ((i, j), (j, i)):
                if weights[own].op is PARAMETER:
                    image[:, transform.layout[weights[own].name]] = shares[other]
            yield image


def _with_states_exchanged(likelihood: LogLikelihood, values: Array) -> Iterator[Array]:
    """With two states of a hidden chain exchanged, for each pair."""
    for chain in likelihood.model.chains.values():
        for i, j in combinations(range(chain.size), 2):
            order = list(range(chain.size))
            order[i], order[j] = j, i
            yield with_states_in_order(likelihood, chain, values, order)


def _with_terms_exchanged(likelihood: LogLikelihood, values: Array) -> Iterator[Array]:
    """With two terms of a sum exchanged, as in a*exp(-k*t) + b*exp(-l*t). A term of one parameter has no twin."""
    for node in whole_sums(arguments_of(likelihood.model.observations)):
        curves = [term for term in terms(node) if len(names_in(term)) > 1]
        for first, second in combinations(curves, 2):
            if (image := _exchanged(likelihood, values, [first], [second])) is not None:
                yield image


def _exchanged(likelihood: LogLikelihood, values: Array, first: Sequence[Expr], second: Sequence[Expr]) -> Array | None:
    """With the parameters that only one of two parts has given to the other. None if their numbers differ."""
    in_first, in_second = names_in(*first), names_in(*second)
    left = likelihood.transform.positions(name for name in in_first if name not in in_second)
    right = likelihood.transform.positions(name for name in in_second if name not in in_first)
    if len(left) != len(right):
        return None
    image = values.copy()
    image[:, left] = values[:, right]
    image[:, right] = values[:, left]
    return image
