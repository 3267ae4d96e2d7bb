"""Reading a call such as mean(y, x=1) or quantile(t, 0.5): which response it is about, and at which covariates."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from thetahat.engine.graph import CONSTANT, ONE, Expr, column, column_names, substitute, walk
from thetahat.errors import listing, suggestion
from thetahat.families.traits import Event
from thetahat.language.competing import compete
from thetahat.language.dates import at_date
from thetahat.language.events import of_events
from thetahat.language.factor import RECORDINGS, Factor, Recording, expressions_of
from thetahat.language.forward_filter import over_chains
from thetahat.language.summaries import RESPONSE, ResponseSummary, SummaryFunction
from thetahat.language.syntax import Node
from thetahat.tables.data import codes_of

if TYPE_CHECKING:
    from thetahat.language.expressions import ExpressionReader


class _ResponseName(NamedTuple):
    """What a response may be called, with its `~` statement and the position of its factor there."""

    statement: Node
    name: Node
    position: int


def read_summary(reader: ExpressionReader, node: Node, ordered: list[Node], named: dict[str, Node]) -> Expr:
    """The graph of such a call, given its arguments."""
    function = SummaryFunction(node.text)
    count = 1 if function.is_moment else 2
    usage = f"Write {function.signature}, and name only the covariates."
    if len(ordered) < count:
        raise reader.error(usage, node)
    given = {leaf: value for setting in named.values() for leaf, value in _covariate(reader, *setting.children)}
    factors, value = _described(reader, ordered[0], function, given)
    events = ordered[count:]
    if len(events) > 1 or (events and not factors[0].is_censored):
        raise reader.error(usage, node)
    cause = _cause(reader, factors, events, given, node)
    for header in reader.binding.joins if given else ():
        if codes_of(header) in column_names(expressions_of(factors)):
            given[column(codes_of(header))] = reader.joined_codes(header, given, node)
    argument = substitute([value], given)[0] if function.is_moment else reader.expr(ordered[1])
    if function is SummaryFunction.QUANTILE and argument.op is CONSTANT and not 0 <= argument.number <= 1:
        raise reader.error(f"A quantile's probability lies between 0 and 1, not at {argument.number:g}.", ordered[1])
    alone = (each.distribution.marginal if reader.given_past else each.distribution.stationary for each in factors)
    settled = (distribution.map(lambda expr: substitute([expr], given)[0]) for distribution in alone)
    predicted = reader.recursions.of_chains if reader.given_past else {}
    causes = tuple(over_chains(reader.binding.chains, predicted, distribution) for distribution in settled)
    return reader.summarise(ResponseSummary(function, argument, causes, cause))


def _cause(
    reader: ExpressionReader, factors: list[Factor], events: list[Node], given: Mapping[Expr, Expr], node: Node
) -> int | None:
    """The competing cause that a call names: by its event as written, or by a value for the event's column."""
    seen = [factor.seen for factor in factors]
    if events:
        found = [at for at, event in enumerate(seen) if event is reader.expr(events[0])]
    elif len(factors) > 1 and (settled := substitute(seen, given)) != seen:
        found = [at for at, event in enumerate(settled) if event is ONE]
    else:
        return None
    if len(found) != 1:
        known = listing(factor.event_label for factor in factors)
        raise reader.error(f"This names no event of {factors[0].label}. The model has {known}.", node)
    return found[0]


def _described(
    reader: ExpressionReader, node: Node, function: SummaryFunction, given: Mapping[Expr, Expr]
) -> tuple[list[Factor], Expr]:
    """The factors of the response that a call is about, and the call's first argument in terms of `RESPONSE`."""
    observations = [s for s in reader.binding.factor_statements if not reader.binding.is_prior(s)]
    names = [each for statement in observations for each in _response_names(statement)]
    wanted = reader.header(node) or str(node)
    found = {s: position for s, name, position in names if wanted == (reader.header(name) or str(name))}
    value = RESPONSE
    if not found and function.is_moment and not reader.header(node):
        value = reader.expr(node)
        inside = set(walk([value])) - given.keys()
        of_values = [each for each in names if not each.name.calls(*RECORDINGS) and each.name.kind != "number"]
        held = [each for each in of_values if reader.expr(each.name) in inside]
        found = {statement: position for statement, _, position in held}
        value = substitute([value], {reader.expr(name): RESPONSE for _, name, _ in held})[0]
        if len({reader.factors(statement)[position].response for statement, _, position in held}) > 1:
            raise reader.error(f"{function}() takes an expression of one response. Give the others values.", node)
    factors = [of_events(reader.factors(statement)[position]) for statement, position in found.items()]
    if not factors:
        responses = listing([str(statement.children[0]) for statement in observations])
        hint = " For a column's own mean, write average(...)." if reader.header(node) else ""
        raise reader.error(f"{function}() describes a response ({responses}), not {node}.{hint}", node)
    if factors[0].distribution.event is Event.LABEL:
        raise reader.error(f"{wanted} holds labels, which have no {function}.", node)
    return [factors[0], *(other for other in factors if compete(factors[0], other))], value


def _covariate(reader: ExpressionReader, name: Node, value: Node) -> list[tuple[Expr, Expr]]:
    """The leaves that a setting such as x=1 replaces, each with its value."""
    if name.text in reader.binding.chains:
        return [(reader.binding.chains[name.text].codes(), reader.level(value, reader.labels(name.text), name.text))]
    header = reader.header(name)
    if header is None and (dated := at_date(name, value, reader.binding.numeric, reader.text)):
        return dated
    if header is None:
        raise reader.error(
            f"The model uses no column {name.text}.{suggestion(name.text, reader.binding.columns)}", name
        )
    settings = [(column(header), reader.expr(value))] if header in reader.binding.numeric else []
    if header in reader.levels:
        settings.append((column(codes_of(header)), reader.level(value, reader.levels[header], header)))
    return settings


def _response_names(statement: Node) -> list[_ResponseName]:
    """Those of a `~` statement. A bin goes by either of its ends."""
    left = statement.children[0]
    if left.kind == "tuple":
        return [_ResponseName(statement, name, position) for position, name in enumerate(left.children)]
    names = [left]
    if left.calls(Recording.BETWEEN):
        names += left.children[:2]
    elif left.calls(*RECORDINGS):
        names += left.children[:1]
    return [_ResponseName(statement, name, 0) for name in names]
