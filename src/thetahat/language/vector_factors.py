"""The meaning of `~` statements about categories: labels, counts in several columns, shares, and their priors."""

import math

from thetahat.engine.graph import CONSTANT, ONE, ZERO, Expr, column, column_names, constant, substitute
from thetahat.errors import listing
from thetahat.families.ordinal import Ordinal
from thetahat.families.traits import Event
from thetahat.families.vector import Categorical, DirichletPrior, VectorPart
from thetahat.language.expressions import ExpressionReader
from thetahat.language.factor import Factor, Recording
from thetahat.language.ordinal import cuts_name
from thetahat.language.syntax import Node
from thetahat.language.vocabulary import group_of, is_vector_prior, named_labels, vector_family
from thetahat.tables.data import codes_of, header_of

#: Names that other tools give a multinomial's total, which is no argument here.
_TOTALS = ("n", "total", "size", "trials")


def ordinal_factor(reader: ExpressionReader, statement: Node) -> Factor:
    """The factor of a statement about ordered labels."""
    left, call = statement.children
    header = reader.binding.columns[left.text]
    eta = reader.expr(call.children[0])
    if not {header, codes_of(header)}.isdisjoint(column_names([eta])):
        raise reader.error(f"{header} is on both sides of ~. Give the parameter another name.", call)
    distribution = Ordinal(call.text, eta, reader.elements(cuts_name(statement)))
    return Factor(header, Recording.EXACT, (column(codes_of(header)),), distribution)


def vector_factors(reader: ExpressionReader, statement: Node) -> list[Factor]:
    """One factor for a column of labels or for a prior, and one for each column of a group."""
    left, call = statement.children
    if is_vector_prior(statement):
        response = reader.all_levels(left)
        index = reader.binding.indexed[left.text][0]
        prior = DirichletPrior(tuple(_weights(reader, statement, index)), column(codes_of(index)))
        return [Factor(left.text, Recording.EXACT, (response,), prior)]

    headers = [reader.binding.columns[name.text] for name in left.children or (left,)]
    index = group_of(headers) if left.kind == "tuple" else headers[0]
    weights = _weights(reader, statement, index)
    on_both_sides = {codes_of(index), *headers}.intersection(column_names(weights))
    if on_both_sides:
        header = header_of(min(on_both_sides))
        raise reader.error(f"{header} is on both sides of ~. Give the parameter another name.", call)
    name = weights[0].name
    add_up_to_one = name in reader.binding.simplexes and weights == reader.elements(name)
    whole = ONE if add_up_to_one else sum(weights, ZERO)
    if vector_family(statement).event is Event.LABEL:
        vectors = frozenset(name for name, by in reader.binding.indexed.items() if index in by)
        distribution = Categorical(tuple(weights), whole, vectors)
        return [Factor(index, Recording.EXACT, (column(codes_of(index)),), distribution)]
    trials = ONE if vector_family(statement).event is Event.COMPOSITION else sum(map(column, headers), ZERO)
    return [
        Factor(header, Recording.EXACT, (column(header),), VectorPart(call.text, index, j, weights[j], whole, trials))
        for j, header in enumerate(headers)
    ]


def _weights(reader: ExpressionReader, statement: Node, index: str) -> list[Expr]:
    """A vector family's probability or concentration for each level of `index`."""
    call = statement.children[1]
    labels = reader.labels(index)
    if len(labels) < 2:
        raise reader.error(f"{call.text} needs two or more categories, but {index} is always {labels[0]}.", call)
    nodes = _listed(reader, statement, labels)
    if len(nodes) == len(labels):
        weights = [reader.expr(node) for node in nodes]
    else:
        weights = _at_each_level(reader, statement, nodes[0], index)
    probabilities = not vector_family(statement).concentrations
    may_be_zero = probabilities and len(set(weights)) > 1
    for weight in weights:
        if weight.op is CONSTANT and not (0 < weight.number < math.inf or (weight is ZERO and may_be_zero)):
            least = "0 or more, and not all 0" if probabilities else "above 0"
            raise reader.error(f"{call.text}'s arguments must be finite and {least}, not {weight.number:g}.", call)
    return weights


def _at_each_level(reader: ExpressionReader, statement: Node, node: Node, index: str) -> list[Expr]:
    """The values of one argument that stands for all the categories."""
    labels = reader.labels(index)
    if node.kind == "name" and node.text in reader.binding.indexed:
        levels = reader.levels_of(node.text)
        by_position = index in reader.binding.groups and len(levels) == len(labels)
        if levels != labels and not by_position:
            raise reader.error(f"The levels of {node} are not the categories {listing(labels)}.", node)
        return reader.elements(node.text)
    expr, codes = reader.expr(node), column(codes_of(index))
    weights = [substitute([expr], {codes: constant(j)})[0] for j in range(len(labels))]
    family = vector_family(statement)
    if weights[0] is weights[1] and expr.op is not CONSTANT and not family.concentrations:
        raise reader.error(
            f"{node} is the same for every category. Write {family.signature} with a new name, "
            "or one expression for each category. For a vector in each group, fit the groups apart.",
            node,
        )
    return weights


def _listed(reader: ExpressionReader, statement: Node, labels: tuple[str, ...]) -> list[Node]:
    """A vector family's arguments: one for all the categories, or one for each in their order."""
    call = statement.children[1]
    family = vector_family(statement)
    nodes, named = reader.arguments(call)
    if named_labels(statement):
        if nodes or named.keys() != set(labels):
            raise reader.error(f"Name each of the categories once: {listing(labels)}.", call)
        return [named[label].children[1] for label in labels]
    for name, node in named.items():
        if name != family.argument:
            raise reader.error(f"{call.text} has no argument called {name}. Write {family.signature}.", node)
        nodes = [node.children[1]]
    of_counts = family.event is Event.COUNTS
    if of_counts and len(nodes) == 2 and _is_total(nodes[0]) and nodes[1].kind in ("name", "tuple"):
        raise reader.error(f"The total is the sum of each row's counts. Write {family.signature}.", nodes[0])
    if len(nodes) == 1 and nodes[0].kind == "tuple":
        nodes = list(nodes[0].children)
    if len(nodes) not in (1, len(labels)):
        raise reader.error(
            f"{call.text} has {len(nodes)} arguments for the {len(labels)} categories {listing(labels)}. "
            f"Write {family.signature}, or one expression for each category.",
            call,
        )
    return nodes


def _is_total(node: Node) -> bool:
    return node.text.casefold() in _TOTALS or (node.kind == "number" and float(node.text) > 1)
