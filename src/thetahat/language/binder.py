"""Which names of a model text are columns. This needs only the table's headers."""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse

from thetahat.errors import suggestion
from thetahat.families.traits import Event
from thetahat.language.binding import AVERAGE, ROW, Binding
from thetahat.language.chains import CHAIN
from thetahat.language.covariance import BlockLabels, free_covariances
from thetahat.language.dates import DateFinder
from thetahat.language.equations import time_columns
from thetahat.language.joins import Join
from thetahat.language.linear.formula import Role
from thetahat.language.linear.statements import FormulaFinder, coefficients_index, parameter_names, refuse_notation
from thetahat.language.multi_normal import MATRIX, describes_latents, is_multi_normal
from thetahat.language.ordinal import check_cuts_name, cuts_index, cuts_name, is_ordinal
from thetahat.language.series import SeriesOrder
from thetahat.language.spelling import near_misses, power_of_e
from thetahat.language.statements import CONSTANTS, Statements, index_parts, references
from thetahat.language.summaries import SUMMARIES
from thetahat.language.syntax import Node
from thetahat.language.vocabulary import (
    group_of,
    is_vector,
    is_vector_prior,
    lone_name,
    named_labels,
    takes_response,
    vector_family,
)
from thetahat.tables.stack import is_presence, presence_of


def bind(
    text: str,
    headers: Sequence[str] | None,
    reserved: Iterable[str] = (),
    functions: Collection[str] | None = None,
    text_columns: Iterable[str] = (),
) -> Binding:
    """Match a text to a table's headers, less those `reserved` for another use.

    With no table (None), the columns are the declared, quoted, indexing and response names, as they are spelt.
    `functions` names the user's, if they are known. In a formula, the `text_columns` are factors.
    """
    known = None if functions is None else frozenset(functions)
    return _bind(text, None if headers is None else tuple(headers), frozenset(reserved), known, frozenset(text_columns))


@lru_cache(maxsize=128)
def _bind(
    text: str,
    headers: tuple[str, ...] | None,
    reserved: frozenset[str],
    functions: frozenset[str] | None,
    text_columns: frozenset[str],
) -> Binding:
    return _Binder(text, headers, reserved, functions, text_columns).binding()


def response_names(text: str) -> list[str]:
    """The names that must be columns because they are observed, and the declared ones."""
    return list(_response_names(text))


@lru_cache(maxsize=128)
def _response_names(text: str) -> dict[str, None]:
    return dict.fromkeys(node.text for node in Statements(text).required())


class _Binder(Statements):
    """Binds the names in the order of how surely they are columns: responses, then indices, then the rest."""

    def __init__(
        self,
        text: str,
        headers: Sequence[str] | None,
        reserved: frozenset[str],
        functions: Collection[str] | None,
        text_columns: frozenset[str],
    ) -> None:
        super().__init__(text)
        self.has_table = headers is not None
        self.headers = headers or ()
        self.reserved = reserved
        self.text_columns = text_columns
        calls_average = any(node.calls(AVERAGE) for statement in self.statements for node in statement.walk())
        self.averages = calls_average and AVERAGE not in (functions or ())
        others = self._other_columns()
        self.table_headers = tuple(self.headers)
        self.headers = [header for header in self.headers if header not in self.chains]
        self.dates = DateFinder(text, headers, functions)
        self._replace_statements(tuple(map(self.dates.rewrite, self.statements)))
        self.headers = list(dict.fromkeys([*self.headers, *(name.text for name in self.dates.found)]))
        self.finder = FormulaFinder(text, self.definitions, functions, headers, others)
        self._replace_statements(self.finder.rewrite(self.statements))
        refuse_notation(self.statements, text)
        self.joins: dict[str, Join] = {}
        read = [statement for statement in self.statements if statement.kind not in ("data", "order", CHAIN)]
        roots = [statement.children[1] if statement.kind == "assign" else statement for statement in read]
        self.nodes = [node for root in roots for node in root.walk()]
        self.names = [name for root in roots for name in references(root)]
        self.columns: dict[str, str] = {}
        #: Indexed name -> its index columns, as an ordered set.
        self.indexed: dict[str, dict[str, None]] = {}
        #: Each statement in which a vector family describes data -> its column of labels, or its group of columns.
        self.vector_responses: dict[Node, str] = {}

    def binding(self) -> Binding:
        self._bind_responses()
        series = self._bind_order()
        self._bind_vectors()
        covariances, elements = self._bind_covariances()
        self._bind_formulas()
        elements |= self._bind_chains()
        self._bind_indices()
        simplexes = self._simplexes()
        names = self._value_names()
        self._bind_covariates(names)
        unknowns = self._unknowns(names)
        notes = self._notes_on_spelling(unknowns)
        self._check_used(unknowns)
        hidden = [name for name in self.chains if name in self.table_headers]
        notes += [f"{name} is a hidden chain, so the column of that name is not used." for name in hidden]

        bare, factors = self._formula_columns()
        as_labels = self._label_names() + factors
        not_numbers = {*as_labels, *self._summarised_labels()}
        indices = [header for headers in self.indexed.values() for header in headers if header in self.columns.values()]
        indices += [header for join in self.joins.values() for header in join.headers]
        indices += series.by if series else ()
        bin_ends = [end for call in self._calls("between") for end in call.children]
        limits = [limit for call in self._calls("truncated") for limit in call.children[1:]]
        groups = {s: group for s, group in self.vector_responses.items() if vector_family(s).event is not Event.LABEL}
        joint = [s.children[0] for s in self.factor_statements if is_multi_normal(s) and not describes_latents(s)]
        responses = self._headers_under(statement.children[0] for statement in self.factor_statements)
        partial = sorted(header for header in responses if presence_of(header) in self.headers)
        numeric = [*self._headers(name for name in names if name not in not_numbers), *map(presence_of, partial)]
        return Binding(
            text=self.text,
            columns=self.columns,
            unknowns=(*unknowns, *(chain.matrix for chain in self.chains.values())),
            indexed={name: tuple(headers) for name, headers in self.indexed.items()},
            numeric=tuple(dict.fromkeys(numeric)),
            partial=frozenset(partial),
            labelled=tuple(dict.fromkeys(indices + self._headers(as_labels))),
            factor_statements=self.factor_statements,
            bounds=self.of("compare"),
            definitions=self.definitions,
            open_ended=frozenset(self._headers_under(bin_ends) - self._used_as_values()),
            limiting=frozenset(self._headers_under(bin_ends + limits)),
            notes=tuple(notes),
            groups={group: tuple(self._headers(s.children[0].children)) for s, group in groups.items()} | elements,
            compositions=tuple(group for s, group in groups.items() if vector_family(s).event is Event.COMPOSITION),
            categories=self._categories(),
            ordinals={header: cuts_name(s) for s, header in self.vector_responses.items() if is_ordinal(s)},
            simplexes=simplexes,
            covariances=covariances,
            joint=tuple(tuple(self._headers(left.children)) for left in joint),
            optional=self._only_within(joint).difference(self._headers(bare)),
            joins=self.joins,
            averages=self.averages,
            series=series,
            chains=self.chains,
            formulas=self.finder.formulas,
            table_headers=self.table_headers,
            reserved=self.reserved,
            bare_columns=tuple(dict.fromkeys(self._headers(bare))),
            text_columns=self.text_columns,
            factor_columns=tuple(dict.fromkeys(self._headers(factors))),
        )

    # Which names are columns

    def _require(self, name: Node, hint: str = "") -> None:
        """Bind a name that must be a column, ignoring case and outer spaces."""
        wanted = name.text.strip()
        if not self.has_table or wanted in self.headers:
            self.columns[name.text] = wanted
            return
        matches = [header for header in self.headers if header.casefold() == wanted.casefold()]
        if len(matches) > 1:
            raise self.error(f"{wanted} could be the column {' or '.join(matches)}. Spell it as one of them.", name)
        if not matches:
            raise self.error(f"The data have no column {wanted}.{suggestion(wanted, self.headers)}{hint}", name)
        self.columns[name.text] = matches[0]

    def _bind_responses(self) -> None:
        """Bind the declared, observed and quoted names."""
        for name in time_columns(self.definitions.values()):
            self._require(name, " What follows /d is a column.")
        lefts = [statement.children[0] for statement in self.factor_statements]
        formulas = [left for left in lefts if left.kind in ("sum", "product") or left.text in self.definitions]
        in_formula = self.dependencies(formulas)
        quoted = [name for name in self.names if name.kind == "quoted"]
        for name in self.required() + quoted + self.dates.found:
            hint = " The left of ~ holds data alone: parameters go on the right." if name in in_formula else ""
            self._require(name, hint)

    def _bind_order(self) -> SeriesOrder | None:
        names = [name for statement in self.of("order") for name in statement.children]
        for name in names:
            self._require(name, " To keep the rows as they stand, write: order row")
        headers = self._headers(names)
        if len(set(headers)) < len(headers):
            raise self.error("order names a column twice.", names[-1])
        return SeriesOrder(headers[0], tuple(headers[1:])) if names else None

    def _bind_vectors(self) -> None:
        """Bind the columns that vector families describe. They index a name that is the family's only argument."""
        for statement in self.factor_statements:
            if not is_vector(statement) or is_vector_prior(statement):
                continue
            left, right = statement.children
            responses = left.children or (left,)
            for response in responses:
                self._require(response)
            headers = self._headers(responses)
            if len(set(headers)) < len(headers):
                raise self.error(f"{left} names a column twice.", left)
            index = group_of(headers) if left.kind == "tuple" else headers[0]
            self.vector_responses[statement] = index
            if is_ordinal(statement):
                check_cuts_name(statement, self.statements, self.columns if self.declared else self.headers, self.text)
                self._index(cuts_name(statement), cuts_index(index))
            name = lone_name(statement)
            if name is None or name.text in self.definitions or name.text in CONSTANTS:
                continue
            if name.text in (self.columns if self.declared else self.headers):
                raise self.error(f"{name} is a column, but {right.text} needs a new name for its vector.", name)
            self._index(name.text, index)

    def _bind_covariances(self) -> tuple[dict[str, list[BlockLabels]], dict[str, tuple[str, ...]]]:
        """The variables of each free matrix, as its first statement names them, and the labels of its parameters."""
        covariances: dict[str, list[BlockLabels]] = {}
        elements = {}
        for statement in self.factor_statements:
            left, right = statement.children
            for variable in left.children if is_multi_normal(statement) and not describes_latents(statement) else ():
                self._require(variable)
            for matrix in (node for node in right.children if node.kind == MATRIX):
                variables = [self.columns.get(variable.text, variable.text) for variable in left.children]
                blocks = covariances.setdefault(matrix.text, [(variables, "")])
                if len(blocks[0][0]) != len(variables):
                    raise self.error(f"{matrix} is the name of a matrix of another size.", matrix)
                if any(name.text == matrix.text and name.text not in self.headers for name in self.names):
                    raise self.error(f"{matrix} is a matrix. Its elements go by {matrix}.sd and {matrix}.cor.", matrix)
                for unknown in free_covariances(matrix.text, blocks).parameters:
                    elements[unknown.name] = unknown.levels or ()
                    self._index(unknown.name, unknown.name)
        return covariances, elements

    def _bind_chains(self) -> dict[str, tuple[str, ...]]:
        """A chain indexes parameters as a column does, and its matrix indexes itself. Gives the labels of both."""
        defined = [statement.children[0] for statement in self.definitions.values()]
        for node in self.names + defined:
            if node.kind == "index" and node.children[0].kind == "name" and node.children[0].text in self.chains:
                self._index(node.text, node.children[0].text)
        for chain in self.chains.values():
            self._index(chain.matrix, chain.matrix)
        return {index: labels for chain in self.chains.values() for index, labels in chain.groups.items()}

    def _bind_indices(self) -> None:
        """Bind the columns in square brackets. Any other name there is a level, as in b[north]."""
        defined = [statement.children[0] for statement in self.definitions.values()]
        picks = [node for node in self.names + defined if node.kind == "index"]
        picks = [node for node in picks if all(part.is_name for part in index_parts(node))]
        # In a vector over a group of columns, p[a] is the category a. So is b[x] a coefficient.
        over_groups = {name for name, by in self.indexed.items() if not by.keys() <= set(self.columns.values())}

        def names_columns(node: Node) -> bool:
            return all(part.text in self.columns or part.text in self.headers for part in index_parts(node))

        for node in sorted(picks, key=lambda node: any(part.text not in self.headers for part in index_parts(node))):
            parts = index_parts(node)
            if node.text in over_groups:
                continue
            if node.children[0].text == ROW and ROW not in self.headers:
                self._index(node.text, ROW)
            elif names_columns(node) or node.text not in self.indexed:
                for part in parts:
                    self._require(part)
                join = Join(tuple(self._headers(parts)), "," if node.children[0].kind == "tuple" else ":")
                if len(parts) > 1:
                    self.joins[join.header] = join
                self._index(node.text, join.header)

    def _other_columns(self) -> list[str]:
        """What a dot in a formula stands for: the columns that are neither responses nor reserved."""
        lefts = self.dependencies(statement.children[0] for statement in self.factor_statements)
        taken = {name.text.strip().casefold() for name in lefts if name.kind != "index"}
        listed = [name.text for name in self.declared] or filterfalse(is_presence, self.headers)
        return [header for header in listed if header.casefold() not in taken and header not in self.reserved]

    def _bind_formulas(self) -> None:
        """Bind the columns in formulas. Their parameters index themselves, as those of a matrix do."""
        for name in self.finder.columns if self.has_table else ():
            self._require(name, " The names in linear(...) are columns.")
        for formula in self.finder.formulas.values():
            for variable in formula.removed if self.has_table else ():
                if variable.node.is_name and variable.label not in [*self.headers, *self.columns, *self.definitions]:
                    message = f"The data have no column {variable.label}.{suggestion(variable.label, self.headers)}"
                    raise self.error(message, variable.node)
            self._index(formula.name, coefficients_index(formula.name))
            for matrix in parameter_names(formula.name)[1:] if formula.has_latents else ():
                self._index(matrix, matrix)
            self._check_coefficients_name(formula.name)

    def _check_coefficients_name(self, name: str) -> None:
        """A column may share the coefficients' name, unless a prior or a bound could be about either."""
        if name not in (self.columns if self.declared else self.headers):
            return
        for statement in self.of("follows", "compare"):
            is_regression = any(node.kind == "linear" for node in statement.walk())
            sides = statement.children if statement.kind == "compare" else statement.children[:1]
            if not is_regression and any(side.kind == "name" and side.text == name for side in sides):
                message = f"{name} is a column, and names the coefficients too. Write linear(..., name=beta)."
                raise self.error(message, statement)

    def _formula_columns(self) -> tuple[list[Node], list[Node]]:
        """The columns that stand alone in formulas, and those that are factors."""
        variables = [variable for formula in self.finder.formulas.values() for variable in formula.variables]
        columns = set(self.finder.columns)
        bare = [variable.node for variable in variables if variable.role is Role.COLUMN and variable.node in columns]
        factors = [variable.node for variable in variables if variable.role is Role.FACTOR]
        return bare, factors + [name for name in bare if self.columns.get(name.text) in self.text_columns]

    def _index(self, name: str, header: str) -> None:
        self.indexed.setdefault(name, {})[header] = None

    def _value_names(self) -> list[Node]:
        """The names that stand for a column's value, an unknown or a constant: neither indices nor definitions."""
        indices = {part for name in self.names if name.kind == "index" for part in index_parts(name)}
        names = [name for name in self.names if name not in indices]
        return [name for name in names if name.kind == "quoted" or name.text not in self.definitions]

    def _bind_covariates(self, names: list[Node]) -> None:
        """Without a `data` line, a name that is spelt as a header is that column."""
        for name in names:
            if not self.declared and name.kind == "name" and name.text in self.headers:
                self.columns.setdefault(name.text, name.text)
        indexed = self.indexed.keys() - {formula.name for formula in self.finder.formulas.values()}
        for name in names:
            if name.kind != "index" and name.text in indexed and name.text in self.columns:
                raise self.error(f"{name.text} is both a column and an indexed parameter. Rename the parameter.", name)

    # The unknowns

    def _unknowns(self, names: list[Node]) -> dict[str, Node]:
        """Each unknown, and where it first appears."""
        known = self.columns.keys() | CONSTANTS.keys()
        of_chains = {index for chain in self.chains.values() for index in chain.groups}
        found: dict[str, Node] = {}
        for name in names:
            if name.text not in of_chains and (name.kind == "index" or name.text not in known):
                found.setdefault(name.text, name)
        return found

    def _simplexes(self) -> frozenset[str]:
        """The vectors that stand alone as a family's probabilities, or have a vector family as their prior."""
        names = []
        for statement in filter(is_vector, self.factor_statements):
            left, right = statement.children
            if is_vector_prior(statement):
                if left.text not in self.indexed:
                    raise self.error(
                        f"{right.text} describes a vector, and {left} is none. "
                        f"Write {vector_family(statement).example} for columns, "
                        f"or p ~ {right.text}(1) beside x ~ categorical(p) for a prior.",
                        left,
                    )
                names.append(left.text)
            elif not vector_family(statement).concentrations and (name := lone_name(statement)):
                names.append(name.text)
        return frozenset(name for name in names if name in self.indexed and name not in self.definitions)

    def _notes_on_spelling(self, unknowns: dict[str, Node]) -> list[str]:
        """With a `data` line, no other column can have been meant."""
        taken = self.reserved | set(self.columns.values())
        unused = [] if self.declared else [header for header in self.headers if header not in taken]
        return [*near_misses(unknowns.values(), unused, self.columns, self.text), *power_of_e(unknowns, self.nodes)]

    def _check_used(self, unknowns: dict[str, Node]) -> None:
        rights = [statement.children[1] for statement in self.factor_statements]
        used = {name.text for name in self.dependencies(rights)}
        for name, node in unknowns.items():
            if name not in used:
                known = [*(other for other in unknowns if other in used), *self.definitions, *self.headers]
                message = f"{name} is not a column, and no family's arguments depend on it, so it cannot be estimated."
                raise self.error(message + suggestion(name, known), node)

    # How the columns are read

    def _label_names(self) -> list[Node]:
        """The names whose labels are used: those compared with text, and the responses that hold labels."""
        found = []
        for node in self.nodes:
            if node.kind == "compare" and any(side.kind == "string" for side in node.children):
                found += [side for side in node.children if side.is_name]
        return found + [s.children[0] for s in self.vector_responses if vector_family(s).event is Event.LABEL]

    def _summarised_labels(self) -> list[Node]:
        """Responses of labels inside mean(...) and its kin. They are refused later, and are not read as numbers."""
        responses = [response for call in self._calls(*SUMMARIES) for response in call.children[:1]]
        return [name for name in responses if self.columns.get(name.text) in self.vector_responses.values()]

    def _categories(self) -> dict[str, tuple[str, ...]]:
        """Each response of labels, with the labels that its statement and its vector's prior name."""
        found = {
            header: named_labels(s)
            for s, header in self.vector_responses.items()
            if vector_family(s).event is Event.LABEL
        }
        for statement in filter(is_vector_prior, self.factor_statements):
            header = next(iter(self.indexed[statement.children[0].text]))
            if header in found:
                found[header] += named_labels(statement)
        return {header: tuple(labels) for header, labels in found.items()}

    def _used_as_values(self) -> set[str]:
        """The headers whose values are used as they are, and not only as the ends of a bin."""
        found: set[str] = set()
        for statement in self.factor_statements:
            left, right = statement.children
            on_left, on_right = self._headers_under([left]), self._headers_under([right])
            if not left.calls("between"):
                found |= on_left | on_right
            elif any(map(takes_response, right.walk())):  # there the left side is the variable of integration
                found |= on_right - on_left
            else:
                found |= on_right
        return found

    def _only_within(self, lefts: list[Node]) -> frozenset[str]:
        """The headers on these left sides that no other part of a `~` statement uses."""
        others = [side for statement in self.factor_statements for side in statement.children if side not in lefts]
        return frozenset(self._headers_under(lefts) - self._headers_under(others))

    def _calls(self, *names: str) -> list[Node]:
        return [node for node in self.nodes if node.calls(*names)]

    def _headers(self, names: Iterable[Node]) -> list[str]:
        return [self.columns[name.text] for name in names if name.kind != "index" and name.text in self.columns]

    def _headers_under(self, roots: Iterable[Node]) -> set[str]:
        return set(self._headers(self.dependencies(roots)))
