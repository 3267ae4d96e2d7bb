"""`Model`: factors, parameters and definitions, as graphs in the parameters that the user wrote."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import GATHER, PARAMETER, Expr, constant, parameter
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.families.base import Domain
from thetahat.families.member import Member
from thetahat.language.binder import bind
from thetahat.language.binding import ROW, Binding, binding_of_graphs
from thetahat.language.builder import ModelBuilder, ModelParts
from thetahat.language.chains import HiddenChain
from thetahat.language.covariance import lkj_prior
from thetahat.language.factor import Constraint, Factor, arguments_of, expressions_of
from thetahat.language.factor_reader import FactorReader
from thetahat.language.functions import Functions, checked_functions
from thetahat.language.joins import Join
from thetahat.language.linear.predictor import LinearPredictor
from thetahat.language.multi_normal import describes_latents
from thetahat.language.ordinal import cut_labels, empty_levels
from thetahat.language.parameter import Parameter, numbers_by_name
from thetahat.language.predictors import choices_of, described_predictors, with_bases, with_coefficients
from thetahat.language.processes import process_names
from thetahat.language.read_only import ReadOnly
from thetahat.language.reading import declared_unknowns, idle_definitions, latent_averages, read_parts
from thetahat.language.series import SeriesOrder
from thetahat.language.summaries import SUMMARIES, ResponseSummary
from thetahat.language.syntax import Node
from thetahat.numerics.arrays import Array
from thetahat.tables.data import Levels


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A joint density, as a product of factors. It knows its columns' names and levels, but not their values.

    It never changes, so callers may share it and use it as a key. Make one with `from_text` or `from_factors`.
    """

    #: The unknowns that are estimated, and those that are integrated out.
    parameters: ReadOnly[Parameter]
    latents: ReadOnly[Parameter]
    #: The factors about data, about parameters (by name) and about latents (by name).
    observations: tuple[Factor, ...]
    priors: ReadOnly[Factor]
    latent_laws: ReadOnly[Factor]
    #: The bounds that are more than a constant limit on one parameter.
    conditions: tuple[Constraint, ...]
    #: The quantities that are reported beside the parameters.
    derived: ReadOnly[Expr]
    #: The values of the parameters, or single elements, that are held.
    fixed: ReadOnly[float]
    #: Gives the model's names their meaning in later expressions.
    _reader: FactorReader

    # Building

    @staticmethod
    def from_text(
        text: str,
        headers: Sequence[str],
        levels: Levels | None = None,
        fixed: Mapping[str, float] | None = None,
        functions: Functions | None = None,
        rows: Rows | None = None,
    ) -> Model:
        """Read a text about a table with these headers, and these levels in its columns of labels.

        `rows` serve only to choose each probability vector's remainder, which is otherwise its last element,
        to place the knots of splines, and for average(...). In a formula, the columns that have levels are factors.
        """
        binding = bind(text, headers, (), checked_functions(functions), levels or ())
        return Model.from_binding(binding, levels or {}, fixed, functions, rows)

    @staticmethod
    def from_binding(
        binding: Binding,
        levels: Levels,
        fixed: Mapping[str, float] | None = None,
        functions: Functions | None = None,
        rows: Rows | None = None,
    ) -> Model:
        """As `from_text`, for a caller that has bound the text already, in order to load the table."""
        binding = with_coefficients(binding, levels)
        if binding.ordinals:
            binding = replace(binding, groups=binding.groups | cut_labels(binding.ordinals, levels))
        if binding.optional and rows is not None:  # complete columns have simpler factors
            with_gaps = (header for header in binding.optional if np.isnan(rows.columns[header]).any())
            binding = replace(binding, optional=frozenset(with_gaps))
        declared = declared_unknowns(binding, levels)
        held = numbers_by_name(fixed, declared, "fixed")
        reader = FactorReader(binding.text, binding, ReadOnly(levels), held, ReadOnly(checked_functions(functions)))
        if binding.averages:
            reader = replace(reader, rows=rows)
        if binding.formulas:
            reader = replace(reader, binding=with_bases(reader, rows))
            declared = declared_unknowns(reader.binding, levels)
        model = _assembled(read_parts(reader, declared, rows), reader)
        notes = [*idle_definitions(reader), *latent_averages(reader, model.latents)]
        return model.with_notes(*notes, *empty_levels(binding.ordinals, levels, rows))

    @staticmethod
    def from_factors(
        factors: Iterable[Factor],
        ranges: Mapping[str, Domain] | None = None,
        *,
        conditions: Iterable[Constraint] = (),
        definitions: Mapping[str, Expr] | None = None,
        levels: Levels | None = None,
        text: str = "",
    ) -> Model:
        """Build a model from graphs, by the rules that hold for a text.

        Args:
            factors: One whose response is a parameter is its prior. An indexed parameter whose prior has parameters
                of its own is latent.
            ranges: The values that parameters may take. They are listed first, and the others as they appear.
            conditions: Any other bounds.
            definitions: Named quantities. Those that depend on no column and no latent are reported.
            levels: The labels of each column whose codes the graphs use.
            text: What a result prints as its model. It is not read.
        """
        factors, conditions = list(factors), list(conditions)
        ranges, definitions, levels = ranges or {}, definitions or {}, levels or {}
        roots = [*expressions_of(factors), *(condition.slack for condition in conditions), *definitions.values()]
        binding = binding_of_graphs(roots, list(ranges), levels, text)
        builder = ModelBuilder(declared_unknowns(binding, levels).values())
        for name, domain in ranges.items():
            builder.restrict(parameter(name), domain)
        for factor in factors:
            builder.restrict_arguments(factor)
            if factor.response.op in (PARAMETER, GATHER):
                hierarchical = any(argument.has_parameters for argument in arguments_of([factor]))
                builder.add_prior(factor, latent=factor.response.op is GATHER and hierarchical)
            else:
                builder.add_observation(factor)
        for condition in conditions:
            builder.add_condition(condition)
        reader = FactorReader(text, binding, ReadOnly(levels), {}, ReadOnly(), dict(definitions))
        return _assembled(builder.finish(definitions, {}, None), reader)

    # Changed copies

    def with_notes(self, *notes: str) -> Model:
        """The model with further notes."""
        new = [note for note in notes if note not in self.notes]
        if not new:
            return self
        binding = replace(self._reader.binding, notes=(*self.notes, *new))
        return replace(self, _reader=replace(self._reader, binding=binding))

    def with_parameters(self, *changed: Parameter) -> Model:
        """The model with these in place of the parameters or latents of the same names."""
        new = {unknown.name: unknown for unknown in changed}
        parameters = {name: new.get(name, unknown) for name, unknown in self.parameters.items()}
        latents = {name: new.get(name, unknown) for name, unknown in self.latents.items()}
        return replace(self, parameters=ReadOnly(parameters), latents=ReadOnly(latents))

    def with_known(self, names: Collection[str]) -> Model:
        """The model for a caller that will hold these parameters at known values.

        A latent whose distribution depends on no others becomes a parameter with a prior, unless it is declared latent.
        """
        statements = self._reader.binding.factor_statements
        declared = {statement.children[0].text for statement in statements if statement.kind == "latent"}
        declared |= {
            latent.text for each in filter(describes_latents, statements) for latent in each.children[0].children
        }
        moved = [
            name
            for name, factor in self.latent_laws.items()
            if name not in declared
            and name not in self.processes
            and not factor.distribution.discrete
            and set(names_in(*arguments_of([factor]))) <= set(names)
        ]
        return replace(
            self,
            parameters=ReadOnly(self.parameters | {name: self.latents[name] for name in moved}),
            priors=ReadOnly(self.priors | {name: self.latent_laws[name] for name in moved}),
            latents=ReadOnly({name: latent for name, latent in self.latents.items() if name not in moved}),
            latent_laws=ReadOnly({name: factor for name, factor in self.latent_laws.items() if name not in moved}),
        )

    def with_uniform_correlations(self) -> Model:
        """The model with an LKJ(1) prior on each free correlation matrix that has none."""
        added = {
            name: lkj_prior(unknown, 1, self.fixed)
            for name, unknown in self.parameters.items()
            if unknown.blocks and name not in self.priors and (unknown.low < unknown.high).any()
        }
        return replace(self, priors=ReadOnly(self.priors | added)) if added else self

    def with_definitions(self, values: Mapping[str, float], rows: Rows | None = None) -> Model:
        """The model of this text with a line such as `alpha = 0.1` added for each of these parameters."""
        if not self._reader.binding.factor_statements:
            raise ModelError("A model that was built from factors has no text to add definitions to.")
        old = self._reader
        text = "\n".join([self.text, *(f"{name} = {value!r}" for name, value in values.items())])
        binding = replace(
            old.binding,
            text=text,
            unknowns=tuple(name for name in old.binding.unknowns if name not in values),
            notes=tuple(note for note in self.notes if note.split()[0] not in values),
        )
        given = old.given | {name: constant(value) for name, value in values.items()}
        reader = FactorReader(text, binding, old.levels, old.fixed, old.functions, given, rows=old.rows)
        return _assembled(read_parts(reader, declared_unknowns(binding, old.levels), rows), reader)

    # The text

    @property
    def text(self) -> str:
        """The model as it was written."""
        return self._reader.text

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks on the text, such as a parameter that is spelt nearly like an unused column."""
        return self._reader.binding.notes

    @property
    def has_averages(self) -> bool:
        """Whether the text calls average(...), whose meaning depends on the rows that it was read with."""
        return self._reader.binding.averages

    @property
    def functions(self) -> Functions:
        """The Python functions that the text may call."""
        return self._reader.functions

    @property
    def members(self) -> tuple[Member, ...]:
        """Each use of one of the user's families."""
        return tuple(self._reader.members)

    @property
    def names(self) -> tuple[str, ...]:
        """Every name that is not a column: parameters (fixed ones too), latents and definitions."""
        return (*self._reader.binding.unknowns, *self._reader.binding.definitions, *self._reader.given)

    def statement(self, label: str, event_label: str = "") -> Node | None:
        """The syntax of the observation with these labels, for advice that quotes it. None if it has no text."""
        for statement in self._reader.binding.factor_statements:
            if any(
                factor.label == label and event_label in ("", factor.event_label)
                for factor in self._reader.factors(statement)
            ):
                return statement
        return None

    def expression(self, text: str, rows: Rows | None = None) -> Expr:
        """The graph of an expression in the model's names. It may bring in no new parameter.

        `rows` are those of an average(...).
        """
        return self.with_scans(replace(self._reader, rows=self._reader.rows or rows).expression(text))

    def with_scans(self, expr: Expr) -> Expr:
        """The expression with each state of a recursion replaced by its values along the rows."""
        recursions = self._reader.recursions
        return recursions.closer(self._reader, self.latents)(expr) if recursions.holds_state(expr) else expr

    def summarised(
        self,
        text: str,
        given: Mapping[str, Expr],
        summarise: Callable[[ResponseSummary], Expr],
        rows: Rows | None = None,
    ) -> Expr:
        """As `expression` before `with_scans`, with further names, and a graph for each function of a response."""
        old = self._reader
        kept = dict(old.definitions)
        for name, statement in old.binding.definitions.items():  # each comes after those that it uses
            stale = old.definitions.keys() - kept.keys()
            if any(node.calls(*SUMMARIES) or node.text in stale for node in statement.children[1].walk()):
                kept.pop(name, None)
        names = old.given | dict(given)
        reader = replace(old, given=names, definitions=kept, summarise=summarise, given_past=True)
        return replace(reader, rows=old.rows or rows).expression(text)

    def expand(self, node: Node, text: str, rows: Rows | None = None) -> list[Expr]:
        """The graph of a part of `text`; or one for each level, if it is an indexed name alone or with its column."""
        reader = replace(self._reader, text=text, rows=self._reader.rows or rows)
        whole = node.kind == "name" or (node.kind == "index" and reader.expr(node).by_row)
        if whole and node.text in self.index_columns:
            return reader.elements(node.text)
        return [self.with_scans(reader.expr(node))]

    # The columns

    @property
    def series(self) -> SeriesOrder | None:
        """The order of the rows, if the text gives one."""
        return self._reader.binding.series

    @property
    def columns(self) -> Mapping[str, str]:
        """The name of each column in the text -> its header in the table."""
        return ReadOnly(self._reader.binding.columns)

    @property
    def headers(self) -> tuple[str, ...]:
        """The headers of the columns that the model uses."""
        return tuple(dict.fromkeys(self._reader.binding.columns.values()))

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        """The headers that are read as numbers."""
        return self._reader.binding.numeric

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The headers that are read as labels."""
        return self._reader.binding.labelled

    @property
    def counts_column(self) -> str | None:
        """The header of the counts, if the rows are the bins of `extended`."""
        return self._reader.binding.counts

    @property
    def limit_columns(self) -> frozenset[str]:
        """The headers that give the ends of bins or of a truncation. They may hold infinities."""
        return self._reader.binding.limiting

    @property
    def open_ended_columns(self) -> frozenset[str]:
        """The headers in which an empty cell means a bin without that end."""
        return self._reader.binding.open_ended

    @property
    def optional_columns(self) -> frozenset[str]:
        """The headers of a multi_normal whose empty cells are integrated out."""
        return self._reader.binding.optional

    @property
    def column_groups(self) -> Mapping[str, tuple[str, ...]]:
        """A name such as "(a, b, c)" -> the headers that follow one vector family together."""
        return ReadOnly(self._reader.binding.groups)

    @property
    def matrices(self) -> Mapping[str, Array]:
        """The known covariance matrices, by name. Each has a row for each row of the table, used or not."""
        return ReadOnly(self._reader.binding.matrices)

    @property
    def chains(self) -> Mapping[str, HiddenChain]:
        """The hidden Markov chains, which the observations have summed out."""
        return ReadOnly(self._reader.binding.chains)

    @cached_property
    def processes(self) -> tuple[str, ...]:
        """The latents whose levels depend on each other: Gaussian processes and series."""
        return process_names(self.latent_laws, self.observations, self.per_row)

    def by_state(self, chain: HiddenChain) -> list[str]:
        """The parameters that have an element for each state of a chain."""
        return [name for name in self.parameters if self.index_columns.get(name) == (chain.name,)]

    # Formulas

    @cached_property
    def predictors(self) -> Mapping[str, LinearPredictor]:
        """Each `linear(...)`, by the name of its coefficients."""
        factors = [*self.observations, *self.latent_laws.values(), *self.priors.values()]
        return ReadOnly(described_predictors(self._reader, factors))

    @property
    def smooth_latents(self) -> frozenset[str]:
        """The latents whose levels are the basis functions of a smooth, and not groups of rows."""
        return frozenset(latent for coding in self._reader.binding.codings.values() for latent in coding.smooths)

    @property
    def factor_columns(self) -> tuple[str, ...]:
        """The headers that are factors in a formula."""
        return self._reader.binding.factor_columns

    @property
    def formula_choices(self) -> dict[str, Any]:
        """What the formulas took from the table, as plain values for `rebound`. It is empty if there are none."""
        return choices_of(self._reader.binding)

    # Levels

    @property
    def joins(self) -> Mapping[str, Join]:
        """The columns in `levels` that are made by joining the labels of others, such as wool,tension."""
        return ReadOnly(self._reader.binding.joins)

    @property
    def levels(self) -> Levels:
        """Header -> its labels, in the order of their codes."""
        return self._reader.levels

    @property
    def index_columns(self) -> Mapping[str, tuple[str, ...]]:
        """Each indexed parameter, latent or definition -> the headers that index it (ROW for `u[row]`)."""
        return ReadOnly(self._reader.binding.indexed)

    @property
    def per_row(self) -> tuple[str, ...]:
        """The names that have one element for each row, as `u[row]` has unless the table has a column called row."""
        if ROW in self.label_columns:
            return ()
        return tuple(name for name, headers in self.index_columns.items() if ROW in headers)

    def elements(self, name: str) -> list[Expr]:
        """An indexed parameter, latent or definition at each of its levels."""
        return self._reader.elements(name)


def _assembled(parts: ModelParts, reader: FactorReader) -> Model:
    return Model(
        parameters=ReadOnly(parts.parameters),
        latents=ReadOnly(parts.latents),
        observations=tuple(parts.observations),
        priors=ReadOnly(parts.priors),
        latent_laws=ReadOnly(parts.latent_laws),
        conditions=tuple(parts.conditions),
        derived=ReadOnly(parts.derived),
        fixed=ReadOnly(reader.fixed),
        _reader=reader,
    )
