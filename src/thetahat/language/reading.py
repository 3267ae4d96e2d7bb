"""From a bound text to a model's parts: each kind of statement is read, and handed to a `ModelBuilder`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import GATHER, ZERO, Expr, column, column_names, gather, walk
from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.families.base import POSITIVE
from thetahat.language.arma import is_arma, read_arma
from thetahat.language.binding import AVERAGE, Binding
from thetahat.language.builder import ModelBuilder, ModelParts
from thetahat.language.chains import HiddenChain, check_transitions
from thetahat.language.covariance import normal_chain
from thetahat.language.equations import names_in_equations
from thetahat.language.factor import Constraint, Factor
from thetahat.language.factor_reader import FactorReader
from thetahat.language.forward_filter import filtered
from thetahat.language.linear.statements import coefficients_index
from thetahat.language.multi_normal import describes_latents, is_multi_normal
from thetahat.language.ordinal import cut_orderings
from thetahat.language.parameter import Parameter
from thetahat.language.statements import references
from thetahat.language.syntax import Node
from thetahat.language.vocabulary import is_vector_prior
from thetahat.tables.data import Levels, codes_of, header_of

MAX_NAMED = 2_000
MAX_CATEGORIES = 1_000


def declared_unknowns(binding: Binding, levels: Levels) -> dict[str, Parameter]:
    """The parameters and latents that a text names, as yet without bounds."""
    if len(binding.unknowns) > MAX_NAMED:
        raise ModelError(f"The model names {len(binding.unknowns):,} parameters, and the limit is {MAX_NAMED:,}.")
    labels = {**levels, **binding.groups}
    own = {*map(coefficients_index, binding.codings), *binding.covariance_parameters}
    for index in (*binding.categories, *(group for group in binding.groups if group not in own)):
        if len(labels[index]) > MAX_CATEGORIES:
            raise ModelError(
                f"There are {len(labels[index]):,} categories in {index[:60]}, and the limit is {MAX_CATEGORIES:,}. "
                "Merge the rare ones, or use a family for numbers."
            )
    declared = {
        name: Parameter(name, labels[binding.indexed[name][0]] if name in binding.indexed else None)
        for name in binding.unknowns
    }
    matrices = {chain.matrix: chain.parameter for chain in binding.chains.values()}
    return declared | binding.covariance_parameters | matrices


def read_parts(reader: FactorReader, unknowns: Mapping[str, Parameter], rows: Rows | None) -> ModelParts:
    """Read every statement of the reader's text."""
    binding = reader.binding
    for name in sorted({*binding.simplexes, *(chain.matrix for chain in binding.chains.values())}):
        if name in reader.fixed:
            raise ModelError(f"fixed holds a probability vector by its elements, such as {unknowns[name].labels[0]}.")
    builder = ModelBuilder(
        (unknown for name, unknown in unknowns.items() if name not in reader.fixed), binding.simplexes
    )
    for name in binding.definitions:  # in their order, so that reading one never recurses far
        reader.defined(name)
    overriding = [statement for statement in binding.factor_statements if _overrides_prior(binding, statement)]
    for statement in binding.factor_statements:
        for factor in reader.factors(statement) if statement not in overriding else ():
            with _pointing_at(statement, reader.text):
                _add_factor(builder, reader, factor, statement)
    _add_element_priors(builder, reader, overriding)
    for name in binding.codings:
        _add_formula_latents(builder, reader, name)
    for name in binding.ordinals.values():
        if name in reader.fixed:
            raise ModelError(f"fixed holds cuts one by one, such as {unknowns[name].labels[0]}.")
        for ordering in cut_orderings(unknowns[name]):
            builder.add_condition(ordering)
    for statement in binding.bounds:
        with _pointing_at(statement, reader.text):
            for left, symbol, right in statement.comparisons():
                _add_bound(builder, reader, left, symbol, right)
    return _with_scans(builder.finish(_defined_quantities(reader), reader.fixed, rows), reader)


def _with_scans(parts: ModelParts, reader: FactorReader) -> ModelParts:
    """The parts with a scan in place of each state."""
    if reader.binding.series is None:
        return parts
    for chain in reader.binding.chains.values():
        parts = _summed_over(chain, parts, reader, reader.binding.series.seen)
    close = reader.recursions.closer(reader, parts.latents)
    for law in [*parts.priors.values(), *parts.latent_laws.values()]:
        if any(map(reader.recursions.holds_state, law.expressions)):
            raise ModelError(f"The family of {law.label} cannot depend on a recursion. Only the data's families can.")
    return parts._replace(
        observations=[factor.map(close) for factor in parts.observations],
        conditions=[condition._replace(slack=close(condition.slack)) for condition in parts.conditions],
    )


def _summed_over(chain: HiddenChain, parts: ModelParts, reader: FactorReader, seen: Expr) -> ModelParts:
    """The parts with a hidden chain summed out of the observations."""
    check_transitions(parts.parameters[chain.matrix])
    observations, recursions = filtered(chain, parts.observations, seen)
    if chain.memory(reader.recursions.bodies()) is not None:
        raise ModelError(
            f"A recursion or an arma that depends on {chain.name} would depend on its whole history, which cannot be "
            f"summed out. Use lags of the data: y ~ normal(m[{chain.name}] + phi*lag(y - m[{chain.name}]), s)."
        )
    for law in parts.latent_laws.values():
        if chain.memory(law.expressions) is not None:
            raise ModelError(f"The latent {law.label} cannot depend on the hidden chain {chain.name}.")
    reader.recursions.declare(*recursions)
    reader.recursions.of_chains[chain.name] = [recursion.state for recursion in recursions]
    return parts._replace(observations=observations)


@contextmanager
def _pointing_at(statement: Node, text: str) -> Iterator[None]:
    """Put a caret under the statement in an error that has none."""
    try:
        yield
    except ModelError as error:
        if error.text is not None:
            raise
        raise ModelError(error.message, text, statement.position) from None


def _add_factor(builder: ModelBuilder, reader: FactorReader, factor: Factor, statement: Node) -> None:
    left = statement.children[0]
    builder.restrict_arguments(factor)
    for node in walk(factor.expressions) if reader.densities else ():
        if node in reader.densities:
            builder.restrict_arguments(replace(factor, distribution=reader.densities[node]))
    for variance in reader.written_variances(statement) if is_multi_normal(statement) else ():
        builder.restrict(variance, POSITIVE)
    if is_arma(statement):
        process = read_arma(reader, statement.children[1])
        builder.restrict(process.sd, POSITIVE)
        for polynomial in process.polynomials:
            builder.keep_roots_outside(polynomial)
    if describes_latents(statement):
        _add_joint_latent(builder, factor)
    elif reader.binding.is_prior(statement):
        if left.text not in reader.fixed:
            _add_prior(builder, reader.binding, factor, statement)
    elif any(part.has_parameters for part in factor.parts) or statement.kind == "latent":
        raise ModelError(
            "The left of ~ is data or one parameter. For outside knowledge of an expression, "
            "write the measured value there: 3.1 ~ normal(a/b, 0.2)."
        )
    else:
        builder.add_observation(factor)


def _overrides_prior(binding: Binding, statement: Node) -> bool:
    """Whether a statement is the prior of one coefficient of a formula, or of one sd of a covariance matrix."""
    left = statement.children[0]
    names = {*binding.codings, *(name for name, each in binding.covariance_parameters.items() if not each.blocks)}
    return left.kind == "index" and left.text in names


def _add_element_priors(builder: ModelBuilder, reader: FactorReader, statements: list[Node]) -> None:
    by_name: dict[str, list[Node]] = {}
    for statement in statements:
        by_name.setdefault(statement.children[0].text, []).append(statement)
    for name, own in by_name.items():
        factors = [factor for statement in own for factor in reader.factors(statement)]
        if name not in reader.fixed:
            with _pointing_at(own[-1], reader.text):
                builder.add_element_priors(factors, column(codes_of(reader.binding.indexed[name][0])))


def _add_formula_latents(builder: ModelBuilder, reader: FactorReader, name: str) -> None:
    """The latents of each block of a formula's covariance matrix are jointly normal about 0."""
    predictor = reader.predictor(name)
    headers = {latent: group.header for group in predictor.groups for latent in group.latents}
    headers |= {smooth.latent: smooth.latent for smooth in predictor.smooths}
    leaves = (gather(latent, column(codes_of(header))) for latent, header in headers.items())
    for root in reader.free_roots(name) if headers else ():
        block = [next(leaves) for _ in root]
        if any(leaf.name in reader.fixed for leaf in block):
            raise ModelError("fixed cannot hold the latents of a group term. Leave the term out of the formula.")
        for factor in normal_chain(block, [ZERO] * len(block), root):
            builder.add_prior(factor, latent=True)


def _add_joint_latent(builder: ModelBuilder, factor: Factor) -> None:
    """The members of a multi_normal are latents, whatever its arguments are."""
    if factor.response.op is not GATHER or not factor.response.by_row:
        raise ModelError("The latents of a multi_normal cover all levels of a column, and none can be fixed.")
    builder.add_prior(factor, latent=True)


def _add_prior(builder: ModelBuilder, binding: Binding, factor: Factor, statement: Node) -> None:
    """An indexed name is latent if it is declared so, or if its distribution names an unknown, even a fixed one."""
    leaf = factor.response
    simplex = leaf.name in binding.simplexes
    if simplex and not is_vector_prior(statement):
        raise ModelError(f"{leaf.name} adds up to 1, so its prior is a dirichlet, such as dirichlet(1).")
    if leaf.op is GATHER and not leaf.by_row:
        raise ModelError(f"A prior covers all levels: write {leaf.name}[{binding.indexed[leaf.name][0]}].")
    hierarchical = not binding.names_under(statement.children[1]).isdisjoint(binding.unknowns)
    is_declared = statement.kind == "latent" or factor.distribution.process_form() is not None
    latent = is_declared or (leaf.op is GATHER and hierarchical and not simplex)
    builder.add_prior(factor, latent)


def _add_bound(builder: ModelBuilder, reader: FactorReader, left: Node, symbol: str, right: Node) -> None:
    label = f"{left} {symbol} {right}"
    smaller, larger = (left, right) if symbol.startswith("<") else (right, left)
    low, high = reader.all_levels(smaller), reader.all_levels(larger)
    columns = column_names([low, high])
    if low.has_parameters or high.has_parameters:
        if builder.add_condition(Constraint(high - low, True, label)):
            return
        for group in sorted(reader.binding.groups):
            if codes_of(group) in columns:
                raise reader.error(f"In {label}, name single elements of the vector over {group}.", left)
    elif columns:
        raise reader.error(
            f"{label} bounds no parameter: {columns[0]} is a column. If it is meant as a parameter, rename it, "
            "or list the true columns in a `data` line.",
            left,
        )
    elif (low <= high) is ZERO:
        raise reader.error(f"{label} does not hold{reader.at_fixed_values}.", left)


def _defined_quantities(reader: FactorReader) -> dict[str, Expr]:
    """The definitions in the order of the text. One that varies with its index alone is listed level by level."""
    binding = reader.binding
    found = {}
    for name, statement in sorted(binding.definitions.items(), key=lambda item: item[1].position):
        expr = reader.defined(name)
        if statement.children[0].kind == "name" and not expr.by_row:
            found[name] = expr
        elif name in binding.indexed and set(column_names([expr])) <= {codes_of(binding.indexed[name][0])}:
            for level, element in zip(reader.levels_of(name), reader.elements(name), strict=True):
                found[f"{name}[{level}]"] = element
    return found | reader.given


def idle_definitions(reader: FactorReader) -> list[str]:
    """Notes on the definitions that are neither used nor reported."""
    binding = reader.binding
    if not binding.definitions:
        return []
    right_sides = [statement.children[1] for statement in binding.definitions.values()]
    roots = [*binding.factor_statements, *binding.bounds, *right_sides]
    used = {name.text for root in roots for name in references(root)} | binding.indexed.keys()
    used |= names_in_equations(binding.definitions.values())
    notes = []
    for name in binding.definitions:
        columns = [] if name in used else column_names([reader.defined(name)])
        if columns and columns[0][0] in "#@":
            notes.append(f"{name} varies along the series, so it is not reported.")
        elif columns:
            notes.append(f"{name} varies with {header_of(columns[0])}, so it is not reported. Give that a value.")
    return notes


def latent_averages(reader: FactorReader, latents: Collection[str]) -> list[str]:
    """Notes on the definitions that take an average, but are not reported because they hold a latent."""
    notes = []
    for name, statement in reader.binding.definitions.items() if reader.binding.averages else ():
        expr = reader.defined(name)
        held = [latent for latent in names_in(expr) if latent in latents]
        if held and not expr.by_row and any(node.calls(AVERAGE) for node in statement.walk()):
            notes.append(f"{name} depends on the latent {held[0]}, so it is not reported. fit.means averages over it.")
    return notes
