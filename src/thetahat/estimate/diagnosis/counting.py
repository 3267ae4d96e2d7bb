"""Findings that need no fit: too few rows, no exact values, a constant response."""

import numpy as np

from thetahat.engine.graph import ONE, Expr
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask


def count_data(likelihood: LogLikelihood) -> list[Finding]:
    """What the data lack, whatever the optimum."""
    transform = likelihood.transform
    held = dict(zip(transform.labels, transform.low == transform.high, strict=True))
    bare = (unknown for name, unknown in transform.parameters.items() if name not in likelihood.priors)
    names = tuple(label for unknown in bare for label in unknown.labels if not held[label])
    if not names or likelihood.has_default_prior:
        return []
    count = round(sum(_total(likelihood, o, _trials(o)) for o in likelihood.observations))
    # With known error bars, each value tells its own precision. Otherwise some are needed to judge the scatter.
    known_errors = all(
        o.distribution.name == "normal" and not o.distribution.variance().has_parameters
        for o in likelihood.observations
    )
    if count < (len(names) if known_errors else max(len(names), 2) + 1):
        message = (
            f"{count} value{'s' * (count != 1)} cannot determine {len(names)} parameter{'s' * (len(names) != 1)} and "
            "the errors too. Collect more data, fix some parameters, or give them priors."
        )
        return [Finding("too_few_data", names, message, grave=True)]
    return [finding for o in likelihood.observations if o.by_row for finding in _sameness(likelihood, o, names)][:1]


def are_plenty(likelihood: LogLikelihood) -> Mask:
    """The sets of a batch in which `count_data` would plainly find nothing."""
    rows = likelihood.rows
    counts = rows.counts(np.arange(rows.n_datasets))
    plenty = counts.sum(axis=1) > max(likelihood.transform.size, 2)
    for observation in (o for o in likelihood.observations if o.by_row):
        values = np.broadcast_to(data_values(observation.response, rows), counts.shape)
        plenty &= (values != values[:, :1]).any(axis=1)
        if observation.kind in ("censored", "between"):
            low, high = (np.broadcast_to(data_values(end, rows), counts.shape) for end in observation.ends)
            seen = data_values(observation.seen, rows) != 0
            plenty &= (seen | np.isfinite(low)).any(axis=1) & (seen | np.isfinite(high)).any(axis=1)
    return np.asarray(plenty)


def _by_row(likelihood: LogLikelihood, expr: Expr) -> Array:
    values = np.broadcast_to(data_values(expr, likelihood.rows), likelihood.rows.size)
    return values if likelihood.rows.weights is None else values[likelihood.rows.weights > 0]


def _total(likelihood: LogLikelihood, observation: Factor, expr: Expr) -> float:
    rows = likelihood.rows if observation.by_row else NO_ROWS
    if not expr.by_row and rows.weights is None:
        return rows.size * float(data_values(expr, rows))
    return float(np.sum(data_values(expr, rows) * rows.frequencies))


def _trials(observation: Factor) -> Expr:
    """How many values a row stands for: a binomial count sums up its n trials."""
    return next((argument.expr for argument in observation.distribution.arguments() if argument.domain.whole), ONE)


def _sameness(likelihood: LogLikelihood, observation: Factor, names: tuple[str, ...]) -> list[Finding]:
    if observation.kind in ("censored", "between") and not _by_row(likelihood, observation.seen).any():
        low, high = (_by_row(likelihood, end) for end in observation.ends)
        if np.isinf(low).all() or np.isinf(high).all():
            message = (
                f"Every value of {observation.label} is censored on the same side, so the data give only a limit for "
                "it. Check that 1 marks the values that were seen. Otherwise fix all parameters but one, or add priors."
            )
            return [Finding("too_few_data", names, message, grave=True)]
    values = [_by_row(likelihood, part) for part in observation.parts]
    if len(values[0]) == 1 or not observation.response.by_row or any((part != part[0]).any() for part in values):
        return []
    message = (
        f"All values of {observation.label} are {values[0][0]:g}, so they say nothing of its scatter. Check the column."
    )
    if observation.distribution.discrete:  # counts can agree by chance
        return [Finding("misfit", names, message)]
    return [Finding("too_few_data", names, message, grave=True)]
