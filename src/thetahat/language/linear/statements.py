"""Formulas within a text: finding the calls of linear, and refusing their notation anywhere else."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from thetahat.errors import ModelError
from thetahat.language.linear.formula import Formula, Grouping, Role, name_of, read_formula
from thetahat.language.syntax import BAR_ADVICE, Node
from thetahat.language.vocabulary import absorbs_intercept, is_family

#: What to say of a formula's notation outside one.
_MISPLACED = {
    "interaction": "Syntax error: unexpected ':'. An interaction a:b stands inside linear(...).",
    "dot": "Syntax error: unexpected '.'. A dot for the other columns stands inside linear(...).",
    "bar": f"Syntax error: unexpected '|'. {BAR_ADVICE}",
}


def coefficients_index(name: str) -> str:
    """What indexes a formula's parameter, as a header indexes others."""
    return f"{name} term"


def grouping_name(name: str, grouping: Grouping) -> str:
    """What stands in for the latents of a group term until the levels, and so their number, are known."""
    return f"{name}|{grouping.label}"


def parameter_names(name: str) -> tuple[str, str, str]:
    """The parameters that a formula may have: its coefficients, and its latents' sds and correlations."""
    return name, f"{name}.sd", f"{name}.cor"


def declared_by(node: Node) -> set[str]:
    """The parameters that calls of linear under a node may have."""
    return {name for call in node.walk() if call.calls("linear") for name in parameter_names(name_of(call))}


def refuse_notation(statements: Sequence[Node], text: str) -> None:
    """Refuse a bare formula, and : | . outside linear(...)."""
    for statement in statements:
        is_bare = statement.kind == "follows" and not any(map(is_family, statement.children[1].walk()))
        if is_bare and _looks_like_formula(statement.children[1]):
            left, right = statement.children
            formula = right.text if right.kind == "linear" else f"linear({right})"
            raise ModelError(
                "The right of ~ is a family with its arguments, such as normal(a + b*x, sd). For a formula, write "
                f"{left} ~ normal({formula}, sigma), or bernoulli(expit(linear(...))) for 0 and 1, "
                "or poisson(exp(linear(...))) for counts.",
                text,
                right.position,
            )
        for node in _outside_indices(statement):
            if node.kind in _MISPLACED:
                raise ModelError(_MISPLACED[node.kind], text, node.position)


def _looks_like_formula(right: Node) -> bool:
    """A call alone is more likely a misspelt family, and so is a family's name."""
    if right.kind == "name":
        return not is_family(replace(right, kind="call"))
    return right.kind != "call" or right.calls("factor", "spline", "smooth", "I", "log")


def _outside_indices(node: Node) -> Iterator[Node]:
    yield node
    if node.kind != "index" and not node.calls("linear"):
        for child in node.children:
            yield from _outside_indices(child)


class FormulaFinder:
    """Replaces each call of linear by a node of kind "linear", whose children are the names that it depends on.

    The binder then treats those like any others. With None for `functions`, it is not known whether linear is the
    user's function, and a call that is no formula of the `headers` is left as it is.
    """

    def __init__(
        self,
        text: str,
        definitions: dict[str, Node],
        functions: Collection[str] | None,
        headers: Sequence[str] | None,
        others: Sequence[str],
    ) -> None:
        self.text = text
        self.definitions = definitions
        self.functions = functions
        self.headers = headers
        self.others = others
        self.formulas: dict[Node, Formula] = {}
        #: The names in formulas that must be columns.
        self.columns: list[Node] = []
        self._absorbed: set[Node] = set()

    def rewrite(self, statements: Sequence[Node]) -> tuple[Node, ...]:
        """The statements with their formulas found."""
        for node in (node for statement in statements for node in statement.walk()):
            if absorbs_intercept(node) and node.children:
                self._absorbed |= self._calls_under(node.children[0])
        return tuple(map(self._rewritten, statements))

    def _calls_under(self, root: Node) -> set[Node]:
        found = {node for node in root.walk() if node.calls("linear")}
        for node in root.walk():
            if node.kind == "name" and node.text in self.definitions:
                found |= self._calls_under(self.definitions[node.text].children[1])
        return found

    def _rewritten(self, node: Node) -> Node:
        if node.calls("linear") and (formula := self._formula(node)):
            return self._node(node, replace(formula, intercept_absorbed=node in self._absorbed))
        children = tuple(map(self._rewritten, node.children))
        return node if children == node.children else replace(node, children=children)

    def _formula(self, call: Node) -> Formula | None:
        if self.functions is not None:
            return None if "linear" in self.functions else read_formula(call, self.text, self.functions, self.others)
        try:
            formula = read_formula(call, self.text, (), self.others)
        except ModelError:
            return None
        names = [name for variable in formula.variables for name in self._names(variable.node)]
        is_of_table = self.headers is None or all(name.text in self.headers for name in names)
        return formula if is_of_table else None

    def _names(self, root: Node) -> list[Node]:
        """The names in a variable that are not defined, nor the keywords of a call, nor constants."""
        keywords = {node.children[0] for node in root.walk() if node.kind == "assign"}
        names = [node for node in _outside_indices(root) if node.is_name and node not in keywords]
        known = {*self.definitions, *({"pi", "inf"} - set(self.headers or ()))}
        return [name for name in names if name.kind == "quoted" or name.text not in known]

    def _node(self, call: Node, formula: Formula) -> Node:
        for other, earlier in self.formulas.items():
            if earlier.name == formula.name and other.text != str(call):
                raise ModelError(
                    f"Two formulas call their coefficients {formula.name}. Give one another name: linear(..., name=c).",
                    self.text,
                    call.position,
                )
        for name in parameter_names(formula.name):
            if name in self.definitions:
                message = f"{name} is defined, so it cannot name the coefficients. Write linear(..., name=beta)."
                raise ModelError(message, self.text, call.position)
        for variable in formula.variables:
            self.columns += self._names(variable.node)
            if variable.role is Role.FACTOR and not self._names(variable.node):
                raise ModelError(f"factor takes a column, but {variable.label} is defined.", self.text, call.position)

        def indexed(name: str, index: Node) -> Node:
            return Node("index", name, call.position, (index,))

        every = Node("string", "", call.position)
        children = [indexed(name, every) for name in parameter_names(formula.name)[: 3 if formula.has_latents else 1]]
        children += dict.fromkeys(variable.node for variable in formula.variables)
        for grouping in formula.groupings:
            joined = Node("interaction", " ".join(":" * (len(grouping.columns) - 1)), call.position, grouping.columns)
            index = joined if len(grouping.columns) > 1 else grouping.columns[0]
            children.append(indexed(grouping_name(formula.name, grouping), index))
        node = Node("linear", str(call), call.position, tuple(children), call.depth)
        self.formulas[node] = formula
        return node
