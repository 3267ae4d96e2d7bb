"""Doubts about a model with processes, whatever the optimum."""

from __future__ import annotations

from itertools import compress

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE
from thetahat.engine.interpreter import on_rows
from thetahat.errors import ModelError, listing
from thetahat.families.traits import Event, Trials
from thetahat.findings import Finding
from thetahat.language.factor import arguments_of
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.processes.system import LatentSystem
from thetahat.likelihood.recording import has_response

#: Laplace's method understates a spread when a typical node has fewer trials than this (Breslow and Lin 1995).
_ENOUGH_TRIALS = 5


def approximation_findings(likelihood: LogLikelihood, system: LatentSystem) -> list[Finding]:
    """Where Laplace's method is known to be rough: for few trials at each node, and for heavy tails."""
    density, rows = system.density, system.nodes.rows
    reasons = {}
    for factor in density.integrand.observations:
        binomial = (
            Trials(ONE, None) if factor.distribution.event is Event.LABEL else factor.distribution.binomial_trials()
        )
        for name in names_in(*factor.expressions):
            if binomial is None or name not in density.model.processes or binomial.n.has_parameters:
                continue
            nodes = system.nodes.latents[name].of_row
            assert nodes is not None
            trials = np.bincount(nodes, np.nan_to_num(on_rows(binomial.n, rows)) * rows.frequencies)
            if np.median(trials[trials > 0]) < _ENOUGH_TRIALS:
                reasons[name] = "each of its values has so few trials"
    for name, law in density.laws.items():
        if law.distribution.tail_index() is not None:
            reasons[name] = "its family has heavy tails"
    found = []
    for name, reason in reasons.items():
        transform = likelihood.transform
        own = transform.layout.keys() & set(names_in(*arguments_of([density.model.latent_laws[name]])))
        labels = tuple(transform.labels[at] for at in sorted(transform.positions(own)) if likelihood.free[at])
        message = (
            f"Laplace's method integrates {name} out only roughly, since {reason}. Its spread may be biased, usually "
            "toward 0. audit measures by how much."
        )
        found.append(Finding("approximate", labels, message))
    return found


def separation_findings(likelihood: LogLikelihood, system: LatentSystem) -> list[Finding]:
    """A series of counts that are all at one end says only that its level is far out, and a flat law has no limit."""
    factor, *others = system.density.integrand.observations
    if others or not (system.flat.any() and factor.is_exact and factor.distribution.discrete):
        return []
    rows, block = system.nodes.rows, system.terms[0].block
    if not has_response(factor, rows):
        return []
    responses = on_rows(factor.response, rows)
    for end in (end for end in factor.distribution.support()[:2] if not end.has_parameters):
        inside = (responses != on_rows(end, rows)) * rows.frequencies
        if not np.bincount(block, inside, system.n_blocks)[system.block_of_node[system.flat]].all():
            labels = tuple(compress(likelihood.transform.labels, likelihood.free))
            message = (
                f"In some series every value of {factor.label} is at the same end of its range, so under a flat law "
                "its first value runs off, and the likelihood is infinite. Give it a law: lag(level, first=start)."
            )
            return [Finding("too_few_data", labels, message, grave=True)]
    return []


def undetermined_start(system: LatentSystem) -> ModelError:
    """The error for flat first values that the rows do not determine."""
    names = [name for name, latent in system.nodes.latents.items() if system.flat[latent.numbers].any()]
    return ModelError(
        f"The first values of {listing(names)} have a flat law, and the data do not determine them all: a series has "
        f"too few responses, or two such latents only add up. Give one a first value: lag({names[-1]}, first=0)."
    )
