"""Findings that need no fit: too few values, no exact values, a constant response."""

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE, Expr
from thetahat.engine.interpreter import data_values
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.families.base import Distribution
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Mask

#: Two values have a single difference, which is no basis for an estimate of their scatter.
_FEWEST_FOR_SCATTER = 3


def count_data(likelihood: LogLikelihood) -> list[Finding]:
    """What the data lack, whatever the optimum."""
    names = _without_prior(likelihood)
    if not names:
        return []
    count = int(_n_values(likelihood)[0])
    if count < fewest_values(likelihood, len(names)):
        values = "1 value" if count == 1 else f"{count} values"
        parameters = "1 parameter" if len(names) == 1 else f"{len(names)} parameters"
        advice = "Collect more data, fix some parameters, or give them priors."
        message = f"{values} cannot determine {parameters} and the errors too. {advice}"
        return [Finding("too_few_data", names, message, grave=True)]
    for factor, rows in _samples(likelihood):
        if _is_censored_on_one_side(factor, rows)[0]:
            message = (
                f"Every value of {factor.label} is censored on the same side, so the data give only a limit for it. "
                "Check that 1 marks the values that were seen. Otherwise fix all parameters but one, or add priors."
            )
            return [Finding("too_few_data", names, message, grave=True)]
        if _is_constant(factor, rows)[0]:
            value = _values(factor.response, rows)[_used(rows)][0]
            message = f"All values of {factor.label} are {value:g}, so they say nothing of its scatter."
            by_chance = factor.distribution.discrete
            kind = "misfit" if by_chance else "too_few_data"
            return [Finding(kind, names, f"{message} Check the column.", grave=not by_chance)]
    return []


def are_plenty(likelihood: LogLikelihood) -> Mask:
    """The data sets of a batch in which `count_data` finds nothing."""
    plenty = np.ones(likelihood.rows.n_datasets, dtype=bool)
    if names := _without_prior(likelihood):
        plenty &= _n_values(likelihood) >= fewest_values(likelihood, len(names))
        for factor, rows in _samples(likelihood):
            plenty &= ~(_is_censored_on_one_side(factor, rows) | _is_constant(factor, rows))
    return plenty


def fewest_values(likelihood: LogLikelihood, n_parameters: int) -> int:
    """One for each parameter, and some to spare if the scatter must be estimated."""
    if any(has_free_scatter(factor.distribution) for factor in likelihood.observations):
        return max(n_parameters + 1, _FEWEST_FOR_SCATTER)
    return n_parameters


def has_free_scatter(distribution: Distribution) -> bool:
    """Whether the scatter has a parameter of its own. If not, as for a Poisson, each value tells its own precision."""
    unknown = [argument.expr for argument in distribution.arguments() if argument.expr.has_parameters]
    form = distribution.location_scale()
    if form is None:
        return len(unknown) > 1
    return not set(names_in(form.scale, *unknown)) <= set(names_in(form.location))


def _without_prior(likelihood: LogLikelihood) -> tuple[str, ...]:
    """The free parameters that the data alone must determine."""
    if likelihood.has_default_prior:
        return ()
    transform = likelihood.transform
    free = dict(zip(transform.labels, likelihood.free, strict=True))
    unknowns = (unknown for name, unknown in transform.parameters.items() if name not in likelihood.priors)
    return tuple(label for unknown in unknowns for label in unknown.labels if free[label])


def _n_values(likelihood: LogLikelihood) -> Array:
    """How many values each data set has. A count of successes stands for all its trials."""
    total = np.zeros(likelihood.rows.n_datasets)
    for factor in likelihood.observations:
        rows = factor.counted(likelihood.rows)
        wholes = (argument.expr for argument in factor.distribution.arguments() if argument.domain.whole)
        trials = next((expr for expr in wholes if not expr.has_parameters), ONE)
        if trials.by_row or rows.weights is not None:
            total += (_values(trials, rows) * rows.counts(np.arange(rows.n_datasets))).sum(axis=1)
        else:
            total += rows.size * data_values(trials, rows)
    return total.round()


def _samples(likelihood: LogLikelihood) -> list[tuple[Factor, Rows]]:
    """The factors with their rows. An outside measurement is no sample, unless it is all that there is."""
    factors = likelihood.observations
    if len(factors) == 1 and not factors[0].by_row:
        return [(factors[0], NO_ROWS)]
    return [(factor, factor.counted(likelihood.rows)) for factor in factors if factor.by_row]


def _values(expr: Expr, rows: Rows) -> Array:
    return np.broadcast_to(data_values(expr, rows), (rows.n_datasets, rows.size))


def _used(rows: Rows) -> Mask:
    return np.broadcast_to(True if rows.weights is None else rows.weights > 0, (rows.n_datasets, rows.size))


def _is_censored_on_one_side(factor: Factor, rows: Rows) -> Mask:
    if not (factor.is_censored or factor.is_between):
        return np.zeros(rows.n_datasets, dtype=bool)
    unseen = _values(factor.seen, rows) == 0
    below, above = ((unseen & np.isinf(_values(end, rows))).all(axis=1, where=_used(rows)) for end in factor.ends)
    return np.asarray(below | above)


def _is_constant(factor: Factor, rows: Rows) -> Mask:
    """Whether there are several rows, and all have the same record."""
    if not factor.response.by_row:
        return np.zeros(rows.n_datasets, dtype=bool)
    used = _used(rows)
    first = np.arange(rows.n_datasets), used.argmax(axis=1)
    constant: Mask = np.count_nonzero(used, axis=1) > 1
    for part in factor.parts:
        values = _values(part, rows)
        constant &= ((values == values[first][:, None]) | ~used).all(axis=1)
    return constant
