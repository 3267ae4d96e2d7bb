"""The meaning of `~` statements: from syntax to observations."""

from __future__ import annotations

from thetahat import families
from thetahat.engine.graph import (
    COLUMN,
    CONSTANT,
    GATHER,
    ONE,
    ZERO,
    Expr,
    column,
    column_names,
    constant,
    parameter,
    substitute,
    walk,
)
from thetahat.errors import ModelError, listing, suggestion
from thetahat.families.base import Distribution
from thetahat.families.vector import VECTORS, Categorical, DirichletPrior, Part
from thetahat.language.expressions import BUILT_IN, Reader, is_family
from thetahat.language.factor import Factor, Kind
from thetahat.language.syntax import Node
from thetahat.language.vector_text import group_of, is_vector, named_labels
from thetahat.tables.data import codes_of

MAX_COMBINATORS = 5

#: A way of recording a value -> the names of its two arguments.
_RECORDED: dict[Kind, tuple[str, str]] = {
    "censored": ("t", "event"),
    "between": ("lo", "hi"),
    "rounded": ("y", "step"),
}
#: What other tools call the families.
_ELSEWHERE = {
    **dict.fromkeys(("n", "norm", "dnorm", "gauss", "gaussian"), "normal"),
    **dict.fromkeys(("t", "dt"), "student_t"),
    **dict.fromkeys(("nb", "negbin", "nbinom", "dnbinom"), "negative_binomial"),
    **dict.fromkeys(("exp", "expon", "dexp"), "exponential"),
    **dict.fromkeys(("u", "unif", "dunif"), "uniform"),
    "dpois": "poisson",
    "dlnorm": "lognormal",
    "genextreme": "gev",
    "genpareto": "gpd",
}


#: The families of a latent that may be held at no spread, which is their last argument.
SHRINKABLE = ("normal", "lognormal", "student_t", "cauchy", "logistic")


def _latent_law(
    name: str, args: list[Expr | Distribution], keywords: dict[str, Expr | Distribution], response: Expr
) -> Distribution:
    """As `families.build`, but the spread may be 0, which leaves every level at the centre."""
    spread, usual = parameter("#spread"), list(families.FAMILIES[name].arguments)
    if len(args) == len(usual) and args[-1] is ZERO:
        args = [*args[:-1], spread]
    elif keywords.get(usual[-1]) is ZERO:
        keywords = keywords | {usual[-1]: spread}
    return families.build(name, args, keywords, response).map(lambda expr: substitute([expr], {spread: ZERO})[0])


def no_family(name: str) -> str:
    """The message for an unknown family."""
    known = [*families.FAMILIES, *VECTORS, *families.COMBINATORS]
    return f"There is no family {name}.{suggestion(_ELSEWHERE.get(name.casefold(), name), known)}"


class FactorBuilder(Reader):
    """Reads the `~` statements of a model's own text."""

    def laws(self, statement: Node) -> list[Factor]:
        """One observation, or one for each column of a group."""
        left, right = statement.children
        if is_vector(statement):
            return self._vector(statement)
        kind, nodes = self._recording(left)
        parts = tuple(self.expr(self.all_levels(node)) for node in nodes)
        label = str(left) if kind == "between" else self.header(nodes[0]) or str(nodes[0])
        distribution = self._distribution(right, parts[0])
        held = [argument.expr for argument in distribution.arguments()]
        if kind == "exact" and parts[0].op is COLUMN and parts[0].name in column_names(held):
            raise self.error(f"{label} is on both sides of ~. If one is a parameter, give it another name.", right)
        return [Factor(label, kind, parts, distribution)]

    def _recording(self, left: Node) -> tuple[Kind, list[Node]]:
        for kind, names in _RECORDED.items():
            if left.kind == "call" and left.text == kind:
                ordered, named = self.arguments(left)
                if len(ordered) > 2 or named.keys() != set(names[len(ordered) :]):
                    raise self.error(f"Write {kind}({', '.join(names)}).", left)
                return kind, [*ordered, *(named[name].children[1] for name in names[len(ordered) :])]
        if left.kind == "call" and left.text not in (*BUILT_IN, *self.scope.functions):
            message = f"{left.text}(...) cannot be on the left of ~, where censored, between and rounded can."
            raise self.error(message + " truncated(f, low, high) goes on the right." * is_family(left), left)
        return "exact", [left]

    def _distribution(self, node: Node, response: Expr, depth: int = 0) -> Distribution:
        if node.kind == "call" and node.text in _RECORDED:
            raise self.error(f"{node.text}(...) goes on the left of ~: censored(t, event) ~ weibull(k, s).", node)
        if depth > MAX_COMBINATORS:
            raise self.error(f"Combinators nest more than {MAX_COMBINATORS} deep, which is the limit.", node)
        if not is_family(node):
            if node.kind == "call" and (node.text not in BUILT_IN or node.text == "exp"):
                raise self.error(no_family(node.text), node)
            example = (
                families.FAMILIES[node.text].signature if node.text in families.FAMILIES else "normal(a + b*x, sd)"
            )
            raise self.error(f"The right of ~ is a family with its arguments, such as {example}.", node)

        def argument(child: Node) -> Expr | Distribution:
            unknown = child.kind == "call" and child.text not in (*BUILT_IN, *self.scope.functions)
            nested = is_family(child) or (unknown and node.text in families.COMBINATORS and node.text != "density")
            own = child.text in self.scope.functions
            return self._distribution(child, response, depth + 1) if nested and not own else self.expr(child)

        ordered, named = self.arguments(node)
        args, keywords = list(map(argument, ordered)), {k: argument(n.children[1]) for k, n in named.items()}
        shape = next(iter(args), keywords.get("expr")) if node.text == "density" else None
        if isinstance(shape, Expr) and shape.op is not CONSTANT:
            self._check_density(shape, response, node)
        try:
            if response.op is GATHER and not depth and node.text in SHRINKABLE and self._holds_fixed(node):
                return _latent_law(node.text, args, keywords, response)
            return families.build(node.text, args, keywords, response)
        except ModelError as error:
            constant_pi = "3.14159" in error.message and any(n.kind == "name" and n.text == "pi" for n in node.walk())
            hint = " pi is that constant: give the parameter another name." * constant_pi
            raise self.error(error.message + hint, node) from None

    def _check_density(self, shape: Expr, response: Expr, node: Node) -> None:
        """The integral runs over the response as a whole, so a column of it that stands apart would be held fixed."""
        outside, headers = set(walk([shape], stop=[response])) - {response}, column_names([response])
        if response not in walk([shape]):
            name = response.name or "the left of ~"
            raise self.error(f"density takes an expression of {name}, but this one does not contain it.", node)
        if len(headers) == 1 and not response.has_parameters and column(headers[0]) in outside:
            raise self.error(
                f"density integrates over the left of ~, so {headers[0]} cannot also stand apart from it. "
                f"Write the expression in terms of the left alone, or put {headers[0]} itself on the left.",
                node,
            )

    def _holds_fixed(self, node: Node) -> bool:
        return not self.binding.names_under(node).isdisjoint(self.scope.fixed)

    def _vector(self, statement: Node) -> list[Factor]:
        left, call = statement.children
        if left.kind != "tuple" and call.text == "dirichlet":
            response = self.expr(self.all_levels(left))
            weights = self._weights(statement, self.binding.indexed[left.text][0])
            prior = DirichletPrior(tuple(weights), column(codes_of(self.binding.indexed[left.text][0])))
            return [Factor(left.text, "exact", (response,), prior)]

        headers = [self.binding.columns[name.text] for name in left.children or (left,)]
        index = group_of(headers) if left.kind == "tuple" else headers[0]
        weights = self._weights(statement, index)
        if clash := {index, codes_of(index), *headers}.intersection(column_names(weights)):
            raise self.error(f"{min(clash).strip('[]')} is on both sides of ~. Give the parameter another name.", call)
        whole = sum(weights, ZERO)
        if weights[0].name in self.binding.simplexes and weights == self.scope.elements(weights[0].name):
            whole = ONE
        if call.text == "categorical":
            vectors = frozenset(name for name, by in self.binding.indexed.items() if index in by)
            return [Factor(index, "exact", (column(codes_of(index)),), Categorical(tuple(weights), whole, vectors))]
        trials = ONE if call.text == "dirichlet" else sum(map(column, headers), ZERO)
        return [
            Factor(header, "exact", (column(header),), Part(call.text, index, j, weights[j], whole, trials))
            for j, header in enumerate(headers)
        ]

    def _weights(self, statement: Node, index: str) -> list[Expr]:
        """A vector family's probability or concentration for each level of `index`."""
        call, labels = statement.children[1], self.scope.labels(index)
        if len(labels) < 2:
            raise self.error(f"{call.text} needs two or more categories, but {index} is always {labels[0]}.", call)
        nodes = self._listed(statement, labels)
        if len(nodes) == len(labels):
            weights = [self.expr(node) for node in nodes]
        elif nodes[0].kind == "name" and nodes[0].text in self.binding.indexed:
            weights = self.scope.elements(nodes[0].text)
            if self.scope.levels_of(nodes[0].text) != labels and not (
                index in self.binding.groups and len(weights) == len(labels)
            ):
                raise self.error(f"The levels of {nodes[0]} are not the categories {listing(labels)}.", nodes[0])
        else:
            expr, codes = self.expr(nodes[0]), column(codes_of(index))
            weights = [substitute([expr], {codes: constant(j)})[0] for j in range(len(labels))]
            if weights[0] is weights[1] and expr.op is not CONSTANT and "dirichlet" not in call.text:
                raise self.error(
                    f"{nodes[0]} is the same for every category. Write {VECTORS[call.text].signature} with a new name, "
                    "or one expression for each category. For a vector in each group, fit the groups apart.",
                    nodes[0],
                )
        least = "above 0" if "dirichlet" in call.text else "0 or more, and not all 0"
        for weight in weights:
            if weight.op is CONSTANT and not (
                0 < weight.number < float("inf")
                or (weight is ZERO and "dirichlet" not in call.text and len(set(weights)) > 1)
            ):
                raise self.error(f"{call.text}'s arguments must be finite and {least}, not {weight.number:g}.", call)
        return weights

    def _listed(self, statement: Node, labels: tuple[str, ...]) -> list[Node]:
        """A vector family's arguments: one for all the categories, or one for each in their order."""
        call = statement.children[1]
        (nodes, named), signature = self.arguments(call), VECTORS[call.text].signature
        if named_labels(statement):
            if nodes or named.keys() != set(labels):
                raise self.error(f"Name each of the categories once: {listing(labels)}.", call)
            return [named[label].children[1] for label in labels]
        for name, node in named.items():
            if name != VECTORS[call.text].argument:
                raise self.error(f"{call.text} has no argument called {name}. Write {signature}.", node)
            nodes = [node.children[1]]
        if "multinomial" in call.text and len(nodes) == 2 and nodes[1].kind in ("name", "tuple"):
            total = nodes[0].text.casefold() in ("n", "total", "size", "trials")
            if total or (nodes[0].kind == "number" and float(nodes[0].text) > 1):
                raise self.error(f"The total is the sum of each row's counts. Write {signature}.", nodes[0])
        if len(nodes) == 1 and nodes[0].kind == "tuple":
            nodes = list(nodes[0].children)
        if len(nodes) not in (1, len(labels)):
            raise self.error(
                f"{call.text} has {len(nodes)} arguments for the {len(labels)} categories {listing(labels)}. "
                f"Write {signature}, or one expression for each category.",
                call,
            )
        return nodes
