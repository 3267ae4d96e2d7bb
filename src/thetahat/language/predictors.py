"""The steps that a text's formulas take once the table, and then its levels and rows, are known."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from thetahat.engine.graph import Expr, walk
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.language.binder import bind
from thetahat.language.binding import Binding
from thetahat.language.covariance import BlockLabels
from thetahat.language.expressions import ExpressionReader
from thetahat.language.factor import Factor
from thetahat.language.known_covariance import with_known_matrices
from thetahat.language.linear.coding import Coder, labels_of
from thetahat.language.linear.formula import Role
from thetahat.language.linear.predictor import LinearPredictor
from thetahat.language.linear.smooths import SmoothBasis, place_smooth
from thetahat.language.linear.splines import place_knots
from thetahat.language.linear.statements import coefficients_index, grouping_name, parameter_names
from thetahat.language.series import rows_with_values
from thetahat.tables import Table
from thetahat.tables.data import IN_MEMORY, Levels


def bind_to_table(
    text: str, table: Table, headers: Sequence[str], reserved: Iterable[str], functions: Collection[str]
) -> Binding:
    """As `bind`, with the table to say which of the formulas' columns hold text."""
    binding = bind(text, headers, reserved, functions)
    factors = [header for header in binding.bare_columns if header in table.names and table.is_text(header)]
    if factors:
        binding = bind(text, headers, reserved, functions, factors)
    return with_known_matrices(binding, table.matrices)


def choices_of(binding: Binding) -> dict[str, Any]:
    """What the formulas took from the table, as plain values."""
    if not binding.formulas:
        return {}
    return {
        "headers": list(binding.table_headers),
        "reserved": sorted(binding.reserved),
        "text": sorted(binding.text_columns),
        "knots": {label: list(knots) for label, knots in binding.knots.items()},
        "smooths": {label: asdict(basis) for label, basis in binding.smooths.items()},
    }


def rebound(text: str, choices: Mapping[str, Any], functions: Collection[str]) -> Binding:
    """The binding whose `choices_of` these are."""
    binding = bind(text, choices["headers"], choices["reserved"], functions, choices["text"])
    knots = {label: tuple(map(float, knots)) for label, knots in choices["knots"].items()}
    smooths = {label: SmoothBasis.from_plain(basis) for label, basis in choices["smooths"].items()}
    return replace(binding, knots=knots, smooths=smooths)


def with_coefficients(binding: Binding, levels: Levels) -> Binding:
    """The binding with the parameters and latents of its formulas, which depend on the levels."""
    if binding.codings or not binding.formulas:
        return binding
    coder = Coder(binding.text, binding.columns, binding.text_columns, levels)
    indexed, groups, covariances = dict(binding.indexed), dict(binding.groups), dict(binding.covariances)
    codings = {}
    #: A name that stood in for unknowns -> those that there are.
    actual: dict[str, Sequence[str]] = {}
    for name, formula in {formula.name: formula for formula in binding.formulas.values()}.items():
        stand_ins = [grouping_name(name, grouping) for grouping in formula.groupings]
        coding = codings[name] = coder.coding(formula, [binding.indexed[each][0] for each in stand_ins])
        actual |= dict.fromkeys([*stand_ins, *parameter_names(name)[: 3 if formula.has_latents else 1]], ())
        if coding.terms:
            actual[name] = [name]
            groups[coefficients_index(name)] = tuple(labels_of(coding.terms))
        blocks: list[BlockLabels] = []
        for coded in coding.groupings:
            own = grouping_name(name, coded.grouping)
            actual[own] = [*actual[own], *coded.latents]
            indexed |= dict.fromkeys(coded.latents, (coded.header,))
            together = [coded.labels] if coded.grouping.correlated else [[label] for label in coded.labels]
            blocks += [(labels, f"|{coded.grouping.label}") for labels in together]
        blocks += [([smooth.label], "") for smooth in formula.smooths]
        if blocks:
            covariances[name] = blocks
    for unknown in replace(binding, covariances=covariances).covariance_parameters.values():
        actual[unknown.name] = [unknown.name]
        groups[unknown.name] = unknown.levels or ()
    return replace(
        binding,
        unknowns=tuple(each for name in binding.unknowns for each in actual.get(name, [name])),
        indexed={name: headers for name, headers in indexed.items() if name in actual.get(name, [name])},
        groups=groups,
        covariances=covariances,
        codings=codings,
    )


def with_bases(reader: ExpressionReader, rows: Rows | None) -> Binding:
    """The binding with a basis for each spline and smooth: the one that it has, or else one that suits the rows."""
    binding = reader.binding
    knots, smooths = dict(binding.knots), dict(binding.smooths)
    for variable in (variable for formula in binding.formulas.values() for variable in formula.variables):
        label, name = variable.label, variable.basis_name
        if variable.role not in (Role.SPLINE, Role.SMOOTH) or name in knots or name in smooths:
            continue
        argument = reader.expr(variable.node)
        if argument.has_parameters or reader.recursions.holds_state(argument):
            raise reader.error(f"The argument of {label} must be data alone.", variable.node)
        if rows is None:
            raise ModelError(f"{label} needs all the rows at once, to place its knots. {IN_MEMORY}")
        own = rows_with_values(argument, rows)
        if variable.role is Role.SPLINE:
            knots[name] = place_knots(label, on_rows(argument, own), own.frequencies, variable.df)
        else:
            smooths[name] = place_smooth(label, on_rows(argument, own), own.frequencies, variable.df)
    #: The latent of a smooth indexes itself, and has a level for each basis function.
    levels = {
        latent: tuple(str(at + 1) for at in range(len(smooths[smooth.basis_name].functions)))
        for coding in binding.codings.values()
        for latent, smooth in coding.smooths.items()
    }
    return replace(
        binding,
        knots=knots,
        smooths=smooths,
        unknowns=tuple(dict.fromkeys([*binding.unknowns, *levels])),
        indexed=binding.indexed | {latent: (latent,) for latent in levels},
        groups=binding.groups | levels,
    )


def described_predictors(reader: ExpressionReader, factors: Sequence[Factor]) -> Mapping[str, LinearPredictor]:
    """Each formula's predictor, with the arguments of the factors that it feeds."""
    found = {}
    for name in reader.binding.codings:
        predictor = reader.predictor(name)
        feeds = [
            (factor.label, argument.label)
            for factor in factors
            for argument in factor.distribution.arguments()
            if _holds(argument.expr, predictor)
        ]
        found[name] = replace(predictor, feeds=tuple(dict.fromkeys(feeds)))
    return found


def _holds(expr: Expr, predictor: LinearPredictor) -> bool:
    """The sum itself may have been simplified away, so its leaves are looked for."""
    own = {node for node in walk([predictor.expr]) if node.has_parameters and node.name}
    return bool(own) and own <= set(walk([expr]))
