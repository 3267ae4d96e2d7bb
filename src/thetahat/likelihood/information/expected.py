"""The expected Fisher information of a model: the variance of its score over the data that it could give.

Covariates keep their values, responses are averaged over, and priors play no part. Each row's information is found
about the arguments of its distribution, and carried to the coordinates by the chain rule.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.graph import COLUMN, CONSTANT, ONE, ZERO, Expr, column_names, lift, unknowns
from thetahat.engine.implicit import frozen, variable
from thetahat.engine.ops import gap, times, where
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import FitError, listing
from thetahat.families.derived import Derived
from thetahat.families.fisher import CLOSED_FORMS
from thetahat.families.member import Member
from thetahat.families.traits import Fisher, diagonal
from thetahat.families.vector import Categorical, VectorPart
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.information.expectation import USUAL, points
from thetahat.likelihood.information.schemes import EXACT, CensoringDesign, schemes
from thetahat.likelihood.information.score_variance import ScoreVariance
from thetahat.numerics.arrays import Array, Index

#: Rows that one data set may become when responses that feed other lines are averaged over.
MAX_POINTS = 5_000_000
#: The points that stand for one value of such a response.
_SPREAD = len(USUAL.logits)


class InformationTerm(NamedTuple):
    """Part of the information: the sum over `rows` of Jᵀ·entries·J, where J is the Jacobian of the inputs."""

    fisher: Fisher
    rows: Rows
    #: The lines, in order, whose responses the graph reads. They are to be averaged over.
    feeding: tuple[Factor, ...] = ()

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
    dataset_index = np.zeros(len(theta), dtype=np.intp) if dataset_index is None else dataset_index
    return total_information(likelihood, information_terms(likelihood, rows or likelihood.rows), theta, dataset_index)


def total_information(
    likelihood: LogLikelihood, parts: Sequence[InformationTerm], theta: Array, dataset_index: Index
) -> Array:
    """`expected_information`, for shares that are already at hand."""
    size = likelihood.transform.size
    total = np.zeros((len(theta), size, size))
    with np.errstate(all="ignore"):
        for term in parts:
            summed = assembler(_quadratic(term.fisher), likelihood.transform.layout)
            if not term.feeding:
                total += summed(theta, term.rows, term.dataset_index(dataset_index), size)[2]
                continue
            for at, rows, _ in _averaged(likelihood, term, theta, term.dataset_index(dataset_index)):
                total[at] += summed(theta[at], rows, np.arange(rows.n_datasets), size)[2]
    return total


def row_information(likelihood: LogLikelihood, theta: Array, rows: Rows) -> Array:
    """Factors F, shape (rows, rank, coordinates), such that FᵀF is what one measurement of each row adds at `theta`."""
    term = _information_term([law for law in likelihood.observations if law.by_row], Rows(rows.size, rows.columns))
    if not term.fisher.entries:
        return np.zeros((rows.size, 1, len(theta)))
    if not term.feeding:
        return _factors(likelihood, term.fisher, theta, term.rows)
    _, spread, origin = next(_averaged(likelihood, term, theta[None], np.zeros(1, dtype=np.intp)))
    factors = _factors(likelihood, term.fisher, theta, spread.single(0))
    matrices = np.zeros((rows.size, len(theta), len(theta)))
    weights = spread.frequencies
    np.add.at(matrices, origin[0], weights[:, None, None] * (factors.swapaxes(1, 2) @ factors))
    return _roots(matrices)


def _factors(likelihood: LogLikelihood, fisher: Fisher, theta: Array, rows: Rows) -> Array:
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
    finite = np.isfinite(matrices).all(axis=(1, 2), keepdims=True)
    matrices = np.where(finite, matrices, 0.0)
    scale = np.sqrt(np.abs(np.einsum("rii->ri", matrices)))
    safe = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(matrices / safe[:, None] / safe[..., None])
    return np.where(finite, np.sqrt(np.maximum(values, 0))[..., None] * vectors.swapaxes(1, 2) * scale[:, None], np.nan)


def information_terms(likelihood: LogLikelihood, rows: Rows) -> list[InformationTerm]:
    """The information of the table's rows and of any outside measurements, as graphs."""
    if not likelihood.factorises:
        raise FitError(
            f"The expected information has no formula once {listing(likelihood.model.latents)} is integrated out. "
            "Use the observed information or the bootstrap, or th.information, which simulates it."
        )
    found = [
        _information_term([law for law in likelihood.observations if law.by_row == by_row], own)
        for by_row, own in ((True, rows), (False, NO_ROWS))
    ]
    return [_collapsed(term) for term in found if term.fisher.entries]


def _information_term(laws: Sequence[Factor], rows: Rows) -> InformationTerm:
    added: dict[str, Array] = {}
    recorded = []
    for law in laws:
        found, columns = schemes(law, rows)
        recorded.append((law, tuple(found)))
        added |= columns
    rows = Rows(rows.size, {**rows.columns, **added}, rows.weights) if added else rows
    fisher = _joined(tuple(recorded))
    return InformationTerm(fisher, rows, _feeding(laws, _columns(fisher), rows))


def _columns(fisher: Fisher) -> set[str]:
    """The columns on which the information depends."""
    return set(column_names([*fisher.inputs, *map(lift, fisher.entries.values())]))


def _collapsed(term: InformationTerm) -> InformationTerm:
    """Rows that are all alike count as one."""
    arguments = [argument.expr for law in term.feeding for argument in law.distribution.arguments()]
    if (_columns(term.fisher) | set(column_names(arguments))) - {law.response.name for law in term.feeding}:
        return term
    rows = term.rows
    weights = np.array([float(rows.size)]) if rows.weights is None else rows.weights.sum(axis=-1, keepdims=True)
    return term._replace(rows=Rows(1, {}, weights))


@lru_cache(maxsize=64)
def _joined(recorded: tuple[tuple[Factor, tuple[CensoringDesign, ...]], ...]) -> Fisher:
    """The sum over lines, without the inputs that hold no parameter."""
    places: dict[Expr, int] = {}
    entries: dict[tuple[int, int], Expr] = {}
    for law, options in recorded:
        valid = _in_range(law)
        for inputs, own in _fishers(law, options):
            for (i, j), entry in own.items():
                if inputs[i].has_parameters and inputs[j].has_parameters:
                    first, second = sorted(places.setdefault(inputs[k], len(places)) for k in (i, j))
                    count = (2 if i != j and first == second else 1) / len(options)
                    entries[first, second] = entries.get((first, second), ZERO) + count * where(valid, entry, math.nan)
    return Fisher(tuple(places), entries)


def _fishers(law: Factor, options: Sequence[CensoringDesign]) -> list[Fisher]:
    distribution = cast(Derived, law.distribution)
    if not any(argument.expr.has_parameters for argument in distribution.arguments()):
        return []
    if tuple(options) == (EXACT,):
        if isinstance(distribution, Member) and distribution.name in CLOSED_FORMS:
            return [CLOSED_FORMS[distribution.name](*distribution.args)]
        if isinstance(law.distribution, Categorical | VectorPart):
            return [diagonal(*((expr, weight) for weight, expr in law.distribution.information()))]
    variance = ScoreVariance(distribution, options[0].watched)
    return [variance.fisher(scheme) for scheme in options]


def _in_range(law: Factor) -> Expr:
    valid = ONE
    for expr, domain, _ in law.distribution.arguments():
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


def _feeding(laws: Sequence[Factor], read: set[str], rows: Rows) -> tuple[Factor, ...]:
    """The lines whose responses are among the columns read, and those that they need in turn, the latter first.

    A response that is censored or transformed keeps its observed values, as a covariate does.
    """
    plain = {law.response.name: law for law in laws if law.kind == "exact" and law.response.op is COLUMN}
    plain = {name: law for name, law in plain.items() if not isinstance(law.distribution, VectorPart)}
    order: list[Factor] = []

    def visit(name: str, path: tuple[str, ...]) -> None:
        if name in path:
            raise FitError(f"{name} and {path[-1]} each depend on the other, so they have no expected information.")
        if name not in plain:
            if name not in rows.columns:
                raise FitError(f"The information depends on the values of {name.strip('[]')}. Give them as a column.")
        elif plain[name] not in order:
            for other in column_names(argument.expr for argument in plain[name].distribution.arguments()):
                visit(other, (*path, name))
            order.append(plain[name])

    for name in sorted(read):
        visit(name, ())
    return tuple(order)


def _averaged(
    likelihood: LogLikelihood, term: InformationTerm, theta: Array, dataset_index: Index
) -> Iterator[tuple[slice, Rows, Index]]:
    """Some problems at a time: rows whose weights average over the feeding responses, and each one's original row."""
    height = max(1, 500_000 // (term.rows.size * _SPREAD ** len(term.feeding)))
    for first in range(0, len(theta), height):
        at = slice(first, first + height)
        weights = term.rows.counts(dataset_index[at])
        columns = {name: x[dataset_index[at]] if x.ndim == 2 else x for name, x in term.rows.columns.items()}
        rows, origin = Rows(term.rows.size, columns, weights), np.indices(weights.shape)[1]
        for law in term.feeding:
            rows, source = _spread(likelihood, law, theta[at], rows)
            origin = np.take_along_axis(origin, source, axis=1)
        yield at, rows, origin


def _spread(likelihood: LogLikelihood, law: Factor, theta: Array, rows: Rows) -> tuple[Rows, Index]:
    """Each row as one row for each value that the line's response may take."""
    if rows.size * _SPREAD > MAX_POINTS:
        raise FitError(
            f"Averaging over {law.label}, which other lines use, needs more than {MAX_POINTS:,} points. "
            "Use the observed information, or leave that line out and treat it as a covariate."
        )
    blanks, each = {ZERO: variable()}, np.arange(len(theta))
    blank = law.distribution.map(lambda x: x if x.op is CONSTANT else blanks.setdefault(x, variable()))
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
    return Rows(shape[1], columns | {law.response.name: drawn}, weights), source


def why_no_information(likelihood: LogLikelihood, information: Array, use: str) -> FitError:
    """The error for a matrix that is not finite. `use` is what needed it, such as "Jeffreys' prior"."""
    edges = [limit for law in likelihood.observations for limit in law.edges() if limit.slack.has_parameters]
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
