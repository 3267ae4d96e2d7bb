"""A Setting: a model at given values, with the rows that would be measured and how. It needs no observed response."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from thetahat.engine.graph import Expr, column, column_names, unknowns
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import DataError, ModelError, listing
from thetahat.families.member import holds
from thetahat.findings import Finding
from thetahat.fitting.result import Fit
from thetahat.language.binder import bind, response_names
from thetahat.language.binding import Binding
from thetahat.language.events import counts_as_response
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.loading import load
from thetahat.language.model import Model
from thetahat.language.new_rows import covariates, new_rows
from thetahat.language.parameter import numbers_by_name
from thetahat.language.predictors import bind_to_table
from thetahat.language.prepare import model_text
from thetahat.language.steps import uses_order
from thetahat.language.syntax import parse
from thetahat.language.vocabulary import is_vector
from thetahat.likelihood.base import LogLikelihood, Simulator
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.targets import target_of
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.options import whole_number
from thetahat.studies.censoring import recorded, state
from thetahat.studies.planned_series import order_name, planned_series
from thetahat.tables import Table, read
from thetahat.tables.data import Data, find_column, header_of, refuse_sample

MAX_N = 10**15
#: Rows that are spelt out one by one, as those with a latent each must be.
_MAX_SPELT = 1_000_000


@dataclass(frozen=True, eq=False)
class Setting:
    """`theta` is in the coordinates of `likelihood`, whose rows hold the covariates and any stated censoring."""

    likelihood: LogLikelihood
    dataset: Data
    theta: Array
    #: The grave findings of the fit that gave the values, if one did.
    findings: tuple[Finding, ...] = ()

    @property
    def n(self) -> int:
        """The number of rows, counted with their weights."""
        return round(float(self.likelihood.rows.frequencies.sum()))

    @property
    def free(self) -> Mask:
        """The coordinates that are not held."""
        return self.likelihood.free

    def within_free(self, matrix: Array) -> Array:
        """A matrix in the coordinates, with zeros in the rows and columns of those that are held."""
        return np.where(self.free & self.free[:, None], matrix, 0.0)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The free parameters."""
        return tuple(label for label, free in zip(self.likelihood.transform.labels, self.free, strict=True) if free)

    def target(self, text: str) -> Expr:
        """The graph, in the user's parameters, of a name or of an expression that does not vary by row."""
        return target_of(self.likelihood, text)

    def value(self, text: str) -> float:
        """A target at the given values."""
        return self.likelihood.evaluate([self.likelihood.transform.rewrite(self.target(text))], self.theta[None]).item()

    def gradient(self, text: str) -> Array:
        """A target's gradient in the coordinates."""
        with np.errstate(all="ignore"):
            slopes = self.likelihood.jacobian(self.likelihood.transform.rewrite(self.target(text)), self.theta[None])
        return np.where(self.free, slopes[0, 0], 0.0)

    def resized(self, n: int, order: Index | None = None) -> Setting:
        """The same with n rows: the present ones as nearly equally often as can be, at even steps in `order`."""
        self._refuse_series(f"be repeated or thinned to {n}")
        rows = self.likelihood.rows
        order = covariate_order([self]) if order is None else order
        totals = np.cumsum(rows.frequencies[order])
        counts = np.empty(rows.size)
        counts[order] = np.diff(np.round(totals / totals[-1] * whole_number(n, "n", MAX_N)), prepend=0.0)
        return replace(self, likelihood=self.likelihood.on(Rows(rows.size, rows.columns, counts)))

    def _refuse_series(self, change: str) -> None:
        if uses_order(self.likelihood.model):
            raise ModelError(
                f"The rows of a series cannot {change}. Give the model's text, with either n or data that have a row "
                "for each step."
            )

    @cached_property
    def simulator(self) -> Simulator:
        """Its `likelihood` is the one to fit to the rows of `draw`."""
        return self.likelihood.simulator()

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        """Data sets drawn at the given values, and censored as stated."""
        rows = self.simulator.rows(np.tile(self.theta, (count, 1)), rng)
        return recorded(self.simulator.likelihood.observations, rows)

    def moved(self, at: Mapping[str, float], option: str) -> Setting:
        """The same with other values for some parameters."""
        return replace(self, theta=_coordinates(self.likelihood, at, option, self.theta))

    def on(self, data: object) -> Setting:
        """The same model and values on the covariates of another table."""
        model = self.likelihood.model
        self._refuse_series("be exchanged for others")
        needed = needed_columns(model)
        dataset = new_rows(model, self.dataset, data, map(column, needed))
        dataset = replace(dataset, table=_named(dataset.table, [header_of(name) for name in needed]))
        if not dataset.rows.size:
            raise DataError("No rows are left: each has an empty cell in a column that the model uses.")
        moved = replace(self, likelihood=self.likelihood.on(dataset.rows), dataset=dataset)
        _check_arguments(moved)
        return moved

    def censored(self, censoring: object = None, bins: object = None) -> Setting:
        """The same, seen only between the limits of `censoring`, or only in `bins`."""
        return replace(self, likelihood=state(self.likelihood, self.dataset, censoring, bins))


def covariate_order(settings: Sequence[Setting]) -> Index:
    """The rows that these settings share, sorted by their labels and then by their other covariates.

    Even steps through the rows as they were typed could meet only one of the groups a, b, c, a, b, c, ...
    """
    columns = {name: x.likelihood.rows.columns[name] for x in settings for name in needed_columns(x.likelihood.model)}
    names = sorted(columns, key=lambda name: header_of(name) == name)
    return np.lexsort([np.arange(settings[0].likelihood.rows.size), *(columns[name] for name in reversed(names))])


def setting(
    model: str | Fit,
    at: Mapping[str, float] | None = None,
    n: int | None = None,
    data: object = None,
    *,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    option: str = "at",
    unvalued: bool = False,
) -> Setting:
    """A model text at the values `at`, or a fit at its estimates but for those. `option` is their name in messages.

    The rows are those of `data`, or else the fit's, or else `n` (by default 1) without covariates.
    With `unvalued`, a text's values are yet to be found, and `theta` is NaN.
    """
    if at is not None and not isinstance(at, Mapping):
        raise ModelError(f"{option} maps parameters' names to numbers, as in {{'a': 1.0}}.")
    if isinstance(model, Fit):
        if fixed or weights or functions:
            raise ModelError("A fit has its own fixed, weights and functions. Leave them out, or give the model text.")
        optimum = model.optimum
        if not optimum.likelihood.has_all_rows:
            refuse_sample("A study of this fit")
        grave = tuple(finding for finding in optimum.findings if finding.grave and finding.kind != "unidentified")
        theta = _coordinates(optimum.likelihood, at, option, optimum.theta) if at else optimum.theta
        found = Setting(optimum.likelihood, model.dataset, theta, grave)
        found = found if data is None else found.on(data)
    elif order_name(text := model_text(model, None, (), functions)) and weights is None:
        size = None if n is None else whole_number(n, "n", _MAX_SPELT)
        built, dataset = planned_series(text, None if data is None else read(data), size, fixed, functions)
        found = _at_values(built, dataset, at, option, unvalued)
    else:
        table = None if data is None else read(data)
        weights = None if weights is None else find_column(table or Table((), 1, []), weights, "weights")
        valued = {str(name).partition("[")[0] for name in (*(at or ()), *(fixed or ()))}
        if table is not None and table.unnamed:
            table = _named(table, [name for name in bind(text, None).unknowns if name not in valued])
        binding, absent = _bind(text, table, weights, valued, checked_functions(functions))
        if table is not None:
            binding, weights = counts_as_response(binding, table, weights)
        if table is None:
            spelt = n is not None and (functions or binding.indexed.keys() - binding.simplexes)
            table = Table((), whole_number(n, "n", _MAX_SPELT) if spelt else 1, [])
        dataset = _load(binding, absent, table, weights, at or {})
        built = Model.from_binding(
            binding, dataset.levels, fixed, functions, dataset.rows if binding.formulas else None
        )
        for header in (header_of(name) for name in needed_columns(built) if name not in dataset.rows.columns):
            counted = any(header in group for group in binding.groups.values())
            hint = "Give data with all the counts: only each row's total matters." if counted else ""
            raise DataError(f"The model needs the values of {header}. {hint or 'Give data with that column.'}", header)
        found = _at_values(built, dataset, at, option, unvalued)
    if not unvalued:
        _check_arguments(found)
    return found if n is None or n == found.n else found.resized(n)


def _at_values(model: Model, dataset: Data, at: Mapping[str, float] | None, option: str, unvalued: bool) -> Setting:
    likelihood = make_likelihood(model, dataset.rows)
    theta = np.full(likelihood.transform.size, np.nan) if unvalued else _coordinates(likelihood, at, option)
    return Setting(likelihood, dataset, theta)


def _named(table: Table, wanted: list[str]) -> Table:
    """A bare sequence of values is the one covariate that is wanted."""
    return replace(table, names=tuple(wanted), unnamed=False) if table.unnamed and len(wanted) == 1 else table


def _bind(
    text: str, table: Table | None, weights: str | None, valued: set[str], functions: Functions
) -> tuple[Binding, set[str]]:
    """The binding, and the headers in it that are not to be read: the missing ones, and numeric responses."""
    headers = list(table.names) if table else []
    folded = {header.casefold() for header in headers}
    # A name that follows a family with parameters, and is given no value, is a response that feeds another factor.
    feeding = [
        left.text
        for left, right in (statement.children for statement in parse(text) if statement.kind == "follows")
        if left.kind == "name" and left.text not in valued and any(node.text in valued for node in right.walk())
    ]
    absent = [name.strip() for name in dict.fromkeys(response_names(text) + feeding)]
    absent = [name for name in absent if name.casefold() not in folded]
    binding = bind_to_table(text, table or Table((), 1, []), headers + absent, [weights] if weights else [], functions)
    lefts = [statement.children[0] for statement in binding.factor_statements if not is_vector(statement)]
    responses = {binding.columns.get(left.text, "") for left in lefts if left.kind in ("name", "quoted")}
    responses = responses.union(*binding.joint)
    return replace(binding, optional=frozenset()), {*absent, *(responses - set(binding.labelled))}


def _load(binding: Binding, absent: set[str], table: Table, weights: str | None, at: Mapping[str, float]) -> Data:
    present = replace(
        binding,
        numeric=tuple(header for header in binding.numeric if header not in absent),
        labelled=tuple(header for header in binding.labelled if header not in absent),
        open_ended=binding.open_ended - absent,
        categories={header: labels for header, labels in binding.categories.items() if header not in absent},
        compositions=(),
        indexed={name: headers for name, headers in binding.indexed.items() if absent.isdisjoint(headers)},
    )
    dataset = load(present, table, weights)
    levels = dict(dataset.levels)
    for header in absent.intersection(binding.labelled):
        vectors = tuple(f"{name}[" for name, headers in binding.indexed.items() if header in headers)
        named = [str(key).partition("[")[2][:-1].strip('"') for key in at if str(key).startswith(vectors)]
        levels[header] = tuple(dict.fromkeys([*named, *binding.categories.get(header, ())]))
        if header not in binding.categories or len(levels[header]) < 2:
            raise DataError(f"The labels of {header} are not known. Give data with that column.", header)
    return replace(dataset, levels=levels)


def needed_columns(model: Model) -> list[str]:
    """The columns that a plan must hold: those that the model reads, and does not itself give values to."""
    factors = model.observations
    drawn = {factor.response.name for factor in factors if factor.is_exact and not factor.distribution.event.is_vector}
    steps = [factor.parts[1] for factor in factors if factor.is_rounded]
    indices = [factor.response for factor in model.latent_laws.values()]
    read = column_names(
        [*covariates([*factors, *model.latent_laws.values()]), *steps, *indices, *(f.present for f in factors)]
    )
    return [name for name in read if name not in drawn]


def _coordinates(likelihood: LogLikelihood, at: object, option: str, base: Array | None = None) -> Array:
    transform, model = likelihood.transform, likelihood.model
    if isinstance(at, Mapping):
        at = {name: value for name, value in at.items() if model.fixed.get(name, math.nan) != value}
    values = np.full(transform.size, np.nan) if base is None else transform.constrain(base)
    given = numbers_by_name(at, model.parameters, option)
    for name, value in sorted((given | model.fixed).items(), key=lambda item: "[" in item[0]):
        if name in transform.layout:
            values[transform.positions([name])] = value
        elif name in transform.labels:
            values[transform.labels.index(name)] = value
    for last, whole in transform.simplexes.items():
        name = transform.leaf(last).name
        if base is not None and transform.labels[last] not in given:
            values[last] = np.nan
        unset = whole[np.isnan(values[whole])]
        if len(unset) == 1:
            values[unset] = 1 - np.nansum(values[whole])
        if abs(values[whole].sum() - 1) > 1e-9:
            raise ModelError(f"{option} makes the probabilities {name} add up to {values[whole].sum():g}, not 1.")
    labels = np.array(transform.labels, dtype=object)
    if missing := labels[np.isnan(values)].tolist():
        raise ModelError(
            f"{option} gives no value for {listing(missing)}. Give every parameter one, as in "
            f"{option}={{{missing[0]!r}: 1.0}}. If {missing[0]} is a covariate, give data with that column."
        )
    for unknown in model.parameters.values():
        for i, value in enumerate(values[transform.positions([unknown.name])].tolist()):
            if not unknown.allows(value, i):
                raise ModelError(f"{option} puts {unknown.labels[i]} at {value:g}, outside its range.")
    theta = transform.unconstrain(values)
    for condition in model.conditions:
        rows = likelihood.rows if condition.slack.by_row else NO_ROWS
        if not likelihood.evaluate([transform.rewrite(condition.holds)], theta[None], rows).all():
            raise ModelError(f"{condition.label} does not hold at the values of {option}.")
    return np.asarray(np.clip(theta, transform.low, transform.high))


def _check_arguments(found: Setting) -> None:
    """Refuse values at which a family's argument is out of its range on some row."""
    likelihood = found.likelihood
    for factor in likelihood.observations:
        for expr, domain, label in factor.distribution.arguments():
            known = set(column_names([expr])) <= likelihood.rows.columns.keys()
            if not known or any(leaf.name in likelihood.model.latents for leaf in unknowns([expr])):
                continue
            values = likelihood.evaluate([expr], found.theta[None], likelihood.rows if expr.by_row else NO_ROWS)[0, 0]
            counted = likelihood.rows.frequencies > 0 if expr.by_row and likelihood.model.series else True
            if (bad := ~holds(domain, values).astype(bool) & counted).any():
                row = int(bad.argmax())
                where = f" in {found.dataset.table.place(found.dataset.original(row))}" if expr.by_row else ""
                raise ModelError(f"At these values {label} is {values[row]:g}{where}, outside its range.")
