"""The expected Fisher information of a model: the variance of its score over the data that it could give.

Covariates keep their values, responses are averaged over, and priors play no part. Each row's information is found
about the arguments of its distribution, and carried to the coordinates by the chain rule.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, cast

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.graph import COLUMN, CONSTANT, ONE, ZERO, Expr, column_names, lift, unknowns
from thetahat.engine.implicit import frozen, variable
from thetahat.engine.ops import gap, times, where
from thetahat.engine.rows import NO_ROWS, Rows, datasets_of
from thetahat.errors import FitError, listing
from thetahat.families.derived import Derived
from thetahat.families.traits import Fisher
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.events import processes
from thetahat.likelihood.information.expectation import USUAL, points
from thetahat.likelihood.information.schemes import EXACT, CensoringDesign, schemes
from thetahat.likelihood.information.score_variance import ScoreVariance
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks
from thetahat.numerics.curvature import DenseCurvature, conditional_errors
from thetahat.tables.data import header_of, refuse_sample

#: Rows that one data set may become when responses that other factors read are averaged over.
MAX_POINTS = 5_000_000
#: The points that stand for one value of such a response.
_POINTS_PER_VALUE = len(USUAL.logits)


class InformationTerm(NamedTuple):
    """Part of the information: the sum over `rows` of Jᵀ·entries·J, where J is the Jacobian of the inputs."""

    fisher: Fisher
    rows: Rows
    #: The factors, in order, whose responses the graph reads. They are to be averaged over.
    parents: tuple[Factor, ...] = ()

    def dataset_index(self, dataset_index: Index) -> Index:
        """The data set that each problem runs on."""
        return dataset_index if self.rows.n_datasets > 1 else np.zeros_like(dataset_index)


def expected_information(
    likelihood: LogLikelihood, theta: Array, rows: Rows | None = None, dataset_index: Index | None = None
) -> Array:
    """The information in the coordinates, shape (problems, coordinates, coordinates).

    It is not finite where it does not exist or the arguments are out of range: `why_no_information` says which.
    The rows need not hold the responses.
    """
    if rows is None and not likelihood.has_all_rows:
        return _over_partitions(likelihood, theta)
    dataset_index = datasets_of(theta, dataset_index)
    return total_information(likelihood, information_terms(likelihood, rows or likelihood.rows), theta, dataset_index)


def _over_partitions(likelihood: LogLikelihood, theta: Array) -> Array:
    by_row = [factor for factor in likelihood.observations if factor.by_row]
    if any(factor.is_censored or factor.is_between for factor in by_row):  # their design is estimated from all the rows
        refuse_sample("The expected information of censored or binned values")
    detached = likelihood.on(NO_ROWS)
    outside = detached.with_observations(factor for factor in likelihood.observations if not factor.by_row)
    (summed,) = likelihood.sum_over_rows(partial(_of_partition, detached.with_observations(by_row), theta))
    return summed + expected_information(outside, theta)


def _of_partition(likelihood: LogLikelihood, theta: Array, rows: Rows) -> list[Array]:
    return [expected_information(likelihood, theta, rows)]


def total_information(
    likelihood: LogLikelihood, terms: Sequence[InformationTerm], theta: Array, dataset_index: Index
) -> Array:
    """`expected_information`, for terms that are already at hand."""
    size = likelihood.transform.size
    total = np.zeros((len(theta), size, size))
    with np.errstate(all="ignore"):
        for term in terms:
            summed = assembler(_quadratic(term.fisher), likelihood.transform.layout)
            if not term.parents:
                total += summed(theta, term.rows, term.dataset_index(dataset_index), size)[2]
                continue
            for at, rows, _ in _averaged(likelihood, term, theta, term.dataset_index(dataset_index)):
                total[at] += summed(theta[at], rows, np.arange(rows.n_datasets), size)[2]
    return total


def row_information(likelihood: LogLikelihood, theta: Array, rows: Rows) -> Array:
    """Roots F, shape (rows, rank, coordinates), such that FᵀF is what one measurement of each row adds at `theta`."""
    term = _information_term(
        [factor for factor in likelihood.observations if factor.by_row], Rows(rows.size, rows.columns)
    )
    if not term.fisher.entries:
        return np.zeros((rows.size, 1, len(theta)))
    if not term.parents:
        return _row_roots(likelihood, term.fisher, theta, term.rows)
    _, expanded, origin = next(_averaged(likelihood, term, theta[None], np.zeros(1, dtype=np.intp)))
    roots = _row_roots(likelihood, term.fisher, theta, expanded.single(0))
    matrices = np.zeros((rows.size, len(theta), len(theta)))
    weights = expanded.frequencies
    np.add.at(matrices, origin[0], weights[:, None, None] * (roots.swapaxes(1, 2) @ roots))
    return _roots(matrices)


def _row_roots(likelihood: LogLikelihood, fisher: Fisher, theta: Array, rows: Rows) -> Array:
    matrices = np.zeros((rows.size, len(fisher.inputs), len(fisher.inputs)))
    values = likelihood.evaluate([lift(entry) for entry in fisher.entries.values()], theta[None], rows)
    for (i, j), value in zip(fisher.entries, values[:, 0], strict=True):
        matrices[:, i, j] = matrices[:, j, i] = value
    jacobian = np.stack([likelihood.jacobian(x, theta[None], rows)[0] for x in fisher.inputs], axis=1)
    silent = (np.einsum("rii->ri", matrices) == 0) | ~jacobian.any(axis=2)
    matrices[silent[:, :, None] | silent[:, None]] = 0.0
    with np.errstate(all="ignore"):
        return _roots(matrices) @ np.where(silent[..., None], 0.0, jacobian)


def _roots(matrices: Array) -> Array:
    """R with RᵀR equal to each matrix, which may be singular; NaN for one that is not finite."""
    values, vectors = DenseCurvature(matrices).spectrum
    unit = conditional_errors(matrices)[:, None]
    roots = np.sqrt(np.maximum(values, 0))[..., None] * vectors.swapaxes(1, 2) / unit / unit
    return np.where(np.isfinite(matrices).all(axis=(1, 2), keepdims=True), roots, np.nan)


def information_terms(likelihood: LogLikelihood, rows: Rows) -> list[InformationTerm]:
    """The information of the table's rows and of any outside measurements, as graphs."""
    if not likelihood.factorises:
        latents = likelihood.model.latents
        cause = f"once {listing(latents)} is integrated out" if latents else "unless the rows are independent"
        raise FitError(
            f"The expected information has no formula {cause}. "
            "Use the observed information or the bootstrap, or th.information, which simulates it."
        )
    factors = list(likelihood.observations)
    found = []
    for process, expected in processes(factors):
        marks = [factor for factor in factors if factor.by_row and factor.present is process.present]
        factors = [factor for factor in factors if factor not in marks]
        found += _event_terms(marks, expected, process.counted(rows))
    for by_row, own in ((True, rows), (False, NO_ROWS)):
        found.append(_information_term([factor for factor in factors if factor.by_row == by_row], own))
    return [_collapsed(term) for term in found if term.fisher.entries]


def _event_terms(factors: Sequence[Factor], expected: Expr, rows: Rows) -> list[InformationTerm]:
    """The information of a Poisson process: that of an average event times their expected number, and the count's."""
    term = _information_term(factors, rows)
    weights = np.ones(rows.size) if term.rows.weights is None else term.rows.weights
    totals = weights.sum(axis=-1, keepdims=True)
    shares = np.where(totals > 0, weights / np.maximum(totals, 1), 1 / rows.size)
    entries = {place: expected * lift(entry) for place, entry in term.fisher.entries.items()}
    events = term._replace(fisher=Fisher(term.fisher.inputs, entries), rows=Rows(rows.size, term.rows.columns, shares))
    count = Fisher((expected,), {(0, 0): 1 / expected} if expected.has_parameters else {})
    return [events, InformationTerm(count, NO_ROWS, ())]


def _information_term(factors: Sequence[Factor], rows: Rows) -> InformationTerm:
    added: dict[str, Array] = {}
    recorded = []
    for factor in factors:
        found, columns = schemes(factor, factor.counted(rows) if factor.is_partial else rows)
        recorded.append((factor, tuple(found)))
        added |= columns
    rows = Rows(rows.size, {**rows.columns, **added}, rows.weights) if added else rows
    fisher = _summed_fisher(tuple(recorded))
    return InformationTerm(fisher, rows, _parents(factors, _columns(fisher), rows))


def _columns(fisher: Fisher) -> set[str]:
    """The columns on which the information depends."""
    return set(column_names([*fisher.inputs, *map(lift, fisher.entries.values())]))


def _collapsed(term: InformationTerm) -> InformationTerm:
    """Rows that are all alike count as one."""
    arguments = [argument.expr for factor in term.parents for argument in factor.distribution.arguments()]
    averaged = {factor.response.name for factor in term.parents if factor.is_exact}
    if (_columns(term.fisher) | set(column_names(arguments))) - averaged:
        return term
    rows = term.rows
    weights = np.array([float(rows.size)]) if rows.weights is None else rows.weights.sum(axis=-1, keepdims=True)
    return term._replace(rows=Rows(1, {}, weights))


@lru_cache(maxsize=64)
def _summed_fisher(recorded: tuple[tuple[Factor, tuple[CensoringDesign, ...]], ...]) -> Fisher:
    """The sum over factors, without the inputs that hold no parameter."""
    places: dict[Expr, int] = {}
    entries: dict[tuple[int, int], Expr] = {}
    for factor, designs in recorded:
        valid = _in_range(factor)
        for inputs, own in _fishers(factor, designs):
            for (i, j), entry in own.items():
                if inputs[i].has_parameters and inputs[j].has_parameters:
                    first, second = sorted(places.setdefault(inputs[k], len(places)) for k in (i, j))
                    entry = where(valid, entry, math.nan)
                    entry = where(factor.seen, entry, 0) if factor.is_optional else entry
                    entry = where(factor.present, entry, 0)
                    count = (2 if i != j and first == second else 1) / len(designs)
                    entries[first, second] = entries.get((first, second), ZERO) + count * entry
    return Fisher(tuple(places), entries)


def _fishers(factor: Factor, designs: Sequence[CensoringDesign]) -> list[Fisher]:
    distribution = cast(Derived, factor.distribution)
    if not any(argument.expr.has_parameters for argument in distribution.arguments()):
        return []
    if tuple(designs) == (EXACT,) and (closed_form := distribution.fisher()) is not None:
        return [closed_form]
    variance = ScoreVariance(distribution, designs[0].watched)
    return [variance.fisher(design) for design in designs]


def _in_range(factor: Factor) -> Expr:
    valid = ONE
    for expr, domain, _ in factor.distribution.arguments():
        if expr.has_parameters:
            above = expr >= domain.low if domain.low > -math.inf else ONE
            below = expr <= domain.high if domain.high < math.inf else ONE
            valid *= above * below
    return valid


def _quadratic(fisher: Fisher) -> Expr:
    """A function that is flat where it is evaluated, and whose Hessian there is minus the information."""
    moves = [gap(x, frozen(x)) for x in fisher.inputs]
    terms = (
        (0.5 if i == j else 1.0) * times(frozen(entry), times(moves[i], moves[j]))
        for (i, j), entry in fisher.entries.items()
    )
    return -sum(terms, ZERO)


def _parents(factors: Sequence[Factor], read: set[str], rows: Rows) -> tuple[Factor, ...]:
    """The factors whose responses are among the columns read, and those that they need in turn, the latter first.

    A response that is censored or transformed keeps its observed values, as a covariate does.
    """
    exact = [factor for factor in factors if factor.is_exact or factor.is_optional]
    scalar = [factor for factor in exact if not factor.distribution.event.is_vector]
    by_response = {factor.response.name: factor for factor in scalar if factor.response.op is COLUMN}
    order: list[Factor] = []

    def visit(name: str, path: tuple[str, ...]) -> None:
        if name in path:
            raise FitError(f"{name} and {path[-1]} each depend on the other, so they have no expected information.")
        if name not in by_response:
            if name not in rows.columns:
                raise FitError(f"The information depends on the values of {header_of(name)}. Give them as a column.")
        elif by_response[name] not in order:
            for other in column_names(argument.expr for argument in by_response[name].distribution.arguments()):
                visit(other, (*path, name))
            order.append(by_response[name])

    for name in sorted(read):
        visit(name, ())
    return tuple(order)


def _averaged(
    likelihood: LogLikelihood, term: InformationTerm, theta: Array, dataset_index: Index
) -> Iterator[tuple[slice, Rows, Index]]:
    """Some problems at a time: rows whose weights average over the parent responses, and each one's original row."""
    for at in chunks(len(theta), term.rows.size * _POINTS_PER_VALUE ** len(term.parents), budget=500_000):
        weights = term.rows.counts(dataset_index[at])
        columns = {name: x[dataset_index[at]] if x.ndim == 2 else x for name, x in term.rows.columns.items()}
        rows, origin = Rows(term.rows.size, columns, weights), np.indices(weights.shape)[1]
        for factor in term.parents:
            rows, source = _expanded(likelihood, factor, theta[at], rows)
            origin = np.take_along_axis(origin, source, axis=1)
        yield at, rows, origin


def _expanded(likelihood: LogLikelihood, factor: Factor, theta: Array, rows: Rows) -> tuple[Rows, Index]:
    """Each row as one row for each value that the factor's response may take."""
    if rows.size * _POINTS_PER_VALUE > MAX_POINTS:
        raise FitError(
            f"Averaging over {factor.label}, which other lines use, needs more than {MAX_POINTS:,} points. "
            "Use the observed information, or leave that line out and treat it as a covariate."
        )
    blanks, each = {ZERO: variable()}, np.arange(len(theta))
    blank = factor.distribution.map(lambda x: x if x.op is CONSTANT else blanks.setdefault(x, variable()))
    values = likelihood.evaluate(list(blanks), theta, rows, each).reshape(len(blanks), -1)
    with np.errstate(all="ignore"):
        found = points(blank, dict(zip(blanks.values(), values, strict=True)))
    case, value, weight = (x[np.argsort(found.case, kind="stable")] for x in found)
    owner, row = np.divmod(case.astype(np.intp), rows.size)
    place = np.arange(len(case)) - np.searchsorted(owner, owner)
    shape = len(theta), int(place.max(initial=0)) + 1
    source, drawn, weights = np.zeros(shape, dtype=np.intp), np.zeros(shape), np.zeros(shape)
    source[owner, place], drawn[owner, place] = row, value
    weights[owner, place] = weight * rows.counts(each)[owner, row]
    columns = {name: x[each[:, None], source] if x.ndim == 2 else x[source] for name, x in rows.columns.items()}
    if factor.is_optional and factor.response.name in columns:  # the empty cells stay empty
        drawn = np.where(np.isnan(columns[factor.response.name]), np.nan, drawn)
    return Rows(shape[1], columns | {factor.response.name: drawn}, weights), source


def why_no_information(likelihood: LogLikelihood, information: Array, use: str) -> FitError:
    """The error for a matrix that is not finite. `use` is what needed it, such as "Jeffreys' prior"."""
    edges = [edge for factor in likelihood.observations for edge in factor.edges() if edge.slack.has_parameters]
    infinite = np.isinf(np.diagonal(information))
    labels = np.array(likelihood.transform.labels)[infinite].tolist()
    names, bare = listing(labels), {label.partition("[")[0] for label in labels}
    if not infinite.any():
        return FitError(
            f"{use} needs the expected information, which cannot be computed at these values: an argument of a family "
            "is out of its range, or too extreme. Check the values, and the model's bounds."
        )
    moved = [edge.label for edge in edges if any(leaf.name in bare for leaf in unknowns([edge.slack]))]
    return FitError(
        f"{use} does not apply: the support of the data depends on {names}"
        + (f", through {listing(dict.fromkeys(moved))}" if moved else "")
        + ", so the model is not regular and has no finite Fisher information. Estimates of such an edge converge "
        "faster than 1/√n. Hold it with `fixed`, give it a prior of its own, or simulate its precision with th.audit."
    )
