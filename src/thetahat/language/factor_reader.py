"""The meaning of `~` statements: from syntax to factors."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import combinations

from thetahat import families
from thetahat.engine import ops
from thetahat.engine.graph import (
    COLUMN,
    CONSTANT,
    GATHER,
    ZERO,
    Expr,
    column,
    column_names,
    parameter,
    substitute,
    unknowns,
    walk,
)
from thetahat.errors import ModelError
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.families.ordinal import LINKS
from thetahat.families.vector_registry import VECTORS
from thetahat.language.arma import ARMA, check_constant_along, is_arma, order_for_arma, read_arma
from thetahat.language.built_in import BUILT_IN
from thetahat.language.chains import MARKOV
from thetahat.language.covariance import Triangle, cholesky, free_covariances, lkj_prior, normal_chain, normal_columns
from thetahat.language.densities import density_at
from thetahat.language.events import as_events
from thetahat.language.expressions import ExpressionReader
from thetahat.language.factor import RECORDINGS, Factor, Recording, arguments_of
from thetahat.language.kalman_filter import kalman_filter
from thetahat.language.known_covariance import correlated_factor
from thetahat.language.multi_normal import LKJ, MATRIX, describes_latents, has_known_covariance, is_multi_normal
from thetahat.language.ordinal import is_ordinal
from thetahat.language.own_families import own_families
from thetahat.language.process_laws import is_process_law, process_law
from thetahat.language.several_tables import presence
from thetahat.language.syntax import Node
from thetahat.language.vector_factors import ordinal_factor, vector_factors
from thetahat.language.vocabulary import HAZARD, is_family, is_vector, no_family, takes_response

MAX_COMBINATORS = 5


@dataclass(frozen=True, eq=False)
class FactorReader(ExpressionReader):
    """Reads `~` statements as well as expressions. Each may refer to the other, so both are read on demand."""

    #: The statements that have been read. None marks one that is being read.
    statements: dict[Node, list[Factor] | None] = field(default_factory=dict)
    #: The graph of each pdf(f, x) that has been read, with its f.
    densities: dict[Expr, Distribution] = field(default_factory=dict)
    #: The uses of the user's own families that have been read.
    members: list[Member] = field(default_factory=list)

    def factors(self, statement: Node) -> list[Factor]:
        """One factor, or one for each column of a group."""
        if statement not in self.statements:
            self.statements[statement] = None
            own = replace(self, text=self.binding.text)
            present = presence(self.binding, statement)
            self.statements[statement] = [replace(factor, present=present) for factor in own._read_factors(statement)]
        factors = self.statements[statement]
        if factors is None:
            message = "This family's arguments depend on the family itself."
            raise ModelError(message, self.binding.text, statement.position)
        return factors

    def _read_factors(self, statement: Node) -> list[Factor]:
        left, right = statement.children
        if is_process_law(statement, self.binding):
            return [process_law(self, statement)]
        if is_multi_normal(statement):
            return self._multi_normal(statement)
        if has_known_covariance(statement):
            label = self.header(left) or str(left)
            return [correlated_factor(self.binding, statement, label, self.expr(left), self.expr(right.children[0]))]
        if is_ordinal(statement):
            return [ordinal_factor(self, statement)]
        if is_arma(statement):
            return [self._arma(statement)]
        matrices = self.binding.covariance_parameters
        if right.calls(LKJ) or (left.text in matrices and matrices[left.text].blocks):
            return [self._lkj(statement)]
        return vector_factors(self, statement) if is_vector(statement) else [self._scalar(statement)]

    # Covariance matrices

    def _multi_normal(self, statement: Node) -> list[Factor]:
        left, call = statement.children
        variables = [self.expr(variable) for variable in left.children]
        means = [self.expr(mean) for mean in call.children[0].children]
        matrix = call.children[1]
        root = self._cholesky(matrix)
        if describes_latents(statement):
            return normal_chain(variables, means, root)
        read = column_names([*means, *(entry for row in root for entry in row)])
        for variable in variables:
            if variable.name in read:
                raise self.error(f"{variable.name} is on both sides of ~. The covariance ties the columns.", call)
        if matrix.kind == MATRIX:
            sds = self.elements(matrix.children[0].text)
        else:
            sds = [ops.sqrt(variance) for variance in self.written_variances(statement)]
        return normal_columns(variables, means, sds, root, self.binding.optional)

    def free_roots(self, name: str) -> list[Triangle]:
        """The Cholesky factor of each free covariance matrix of this name, at any fixed values."""
        roots = free_covariances(name, self.binding.covariances[name]).roots
        leaves = unknowns(entry for root in roots for row in root for entry in row)
        held = {leaf: self.element(leaf.name, leaf.args[0]) for leaf in leaves}
        return [[substitute(row, held) for row in root] for root in roots]

    def _cholesky(self, matrix: Node) -> Triangle:
        if matrix.kind == MATRIX:
            root = self.free_roots(matrix.text)[0]
        else:
            rows = [[self.expr(element) for element in row.children] for row in matrix.children]
            for i, j in combinations(range(len(rows)), 2):
                if rows[i][j] is not rows[j][i]:
                    above, below = matrix.children[i].children[j], matrix.children[j].children[i]
                    raise self.error(f"A covariance matrix is symmetric: write {above} in place of {below}.", below)
            root = cholesky(len(rows), lambda i, j: rows[i][j])
        if any(row[-1].op is CONSTANT and not row[-1].number > 0 for row in root):
            raise self.error(f"This covariance matrix is not positive definite{self.at_fixed_values}.", matrix)
        return root

    def written_variances(self, statement: Node) -> list[Expr]:
        """The diagonal of a multi_normal's covariance matrix, if the text gives its elements."""
        matrix = statement.children[1].children[1]
        return [] if matrix.kind == MATRIX else [self.expr(row.children[i]) for i, row in enumerate(matrix.children)]

    def _lkj(self, statement: Node) -> Factor:
        left, call = statement.children
        correlations = self.binding.covariance_parameters.get(left.text)
        if left.kind != "name" or correlations is None or not correlations.blocks or not call.calls(LKJ):
            raise self.error("lkj is the prior of a whole correlation matrix, and its only one: S.cor ~ lkj(2).", left)
        ordered, named = self.arguments(call)
        given = [self.expr(node) for node in [*ordered, *(node.children[1] for node in named.values())]]
        if len(given) != 1 or given[0].op is not CONSTANT or named.keys() - {"eta"}:
            raise self.error("lkj takes one number, eta, as in lkj(2). lkj(1) is uniform.", call)
        return lkj_prior(correlations, given[0].number, self.fixed)

    # Families of one number

    def _arma(self, statement: Node) -> Factor:
        left, call = statement.children
        series = order_for_arma(self, call)
        if self._recording(left)[0] is not Recording.EXACT or not (y := self.expr(left)).by_row or y.has_parameters:
            raise self.error(
                "arma describes a column of exact values, or a latent. For values that are censored, rounded or "
                "counted, write u[row] ~ arma(0, sd, ar=(phi)), and put u[row] in their family.",
                left,
            )
        process = read_arma(self, call)
        label = self.header(left) or str(left)
        if y.op is COLUMN and y.name in column_names(process.expressions):
            raise self.error(f"{label} is on both sides of ~. If one is a parameter, give it another name.", call)
        check_constant_along(self, call, process, series)
        distribution, recursions = kalman_filter(process, y, series.seen)
        self.recursions.declare(*recursions)
        return Factor(label, Recording.EXACT, (y,), distribution)

    def _scalar(self, statement: Node) -> Factor:
        left, right = statement.children
        kind, nodes = self._recording(left)
        parts = tuple(map(self.all_levels, nodes))
        label = str(left) if kind is Recording.BETWEEN else self.header(nodes[0]) or str(nodes[0])
        event = str(nodes[1]) if kind is Recording.CENSORED else ""
        factor = Factor(label, kind, parts, self._distribution(right, parts[0]), event_label=event)
        if factor.is_between and not factor.is_optional:
            self._check_time(factor, nodes, right)
        if factor.is_exact and parts[0].op is COLUMN and parts[0].name in column_names(arguments_of([factor])):
            raise self.error(f"{label} is on both sides of ~. If one is a parameter, give it another name.", right)
        try:
            return as_events(self.binding, factor)
        except ModelError as error:
            raise self.error(error.message, right) from None

    def density(self, call: Node) -> Expr:
        ordered, named = self.arguments(call)
        if named or len(ordered) != 2 or ordered[0].kind != "call" or ordered[0].calls(*VECTORS):
            raise self.error("pdf takes a distribution of one number, and a value: pdf(normal(m, s), x).", call)
        x = self.expr(ordered[1])
        distribution = self._distribution(ordered[0], x, depth=1)
        if distribution.expected_events() is not None:
            raise self.error("extended has no density of its own. Write n1*pdf(f1, x) + n2*pdf(f2, x).", call)
        graph = density_at(distribution, x)
        self.densities[graph] = distribution
        return graph

    def _check_time(self, factor: Factor, ends: list[Node], call: Node) -> None:
        """Refuse a hazard in terms of a bin's upper end, which would be held fixed as a covariate."""
        hazards = [hazard.value for hazard in factor.distribution.written_hazards(parameter("#time"))]
        if factor.parts[1].by_row and factor.parts[1] in set(walk(hazards)):
            raise self.error(
                f"In the hazard of a bin the time is called {ends[0]}. Write it in place of {ends[1]}.", call
            )

    def _recording(self, left: Node) -> tuple[Recording, list[Node]]:
        """How the left of a `~` was recorded, and the nodes of its parts."""
        if left.calls(*RECORDINGS):
            names = RECORDINGS[left.text]
            ordered, named = self.arguments(left)
            remaining = names[len(ordered) :]
            if len(ordered) > len(names) or named.keys() != set(remaining):
                raise self.error(f"Write {left.text}({', '.join(names)}).", left)
            return Recording(left.text), [*ordered, *(named[name].children[1] for name in remaining)]
        if left.kind == "call" and not self.is_function(left.text):
            message = f"{left.text}(...) cannot be on the left of ~, where censored, between and rounded can."
            if is_family(left):
                message += " truncated(f, low, high) goes on the right."
            raise self.error(message, left)
        return Recording.EXACT, [left]

    def _distribution(self, node: Node, response: Expr, depth: int = 0) -> Distribution:
        self._check_family(node, depth)
        ordered, named = self.arguments(node)
        args = [self._argument(node, child, response, depth) for child in ordered]
        keywords = {name: self._argument(node, child.children[1], response, depth) for name, child in named.items()}
        if takes_response(node):
            height = args[0] if args else keywords.get("expr")
            if isinstance(height, Expr) and height.op is not CONSTANT:
                self._check_density(height, response, node)
        try:
            if own := own_families(self.functions).get(node.text):
                built = families.build(node.text, args, keywords, response, own)
                assert isinstance(built, Member)
                self.members.append(built)
                return built
            if response.op is GATHER and depth == 0 and node.text in families.FAMILIES and self._holds_fixed(node):
                return _possibly_degenerate(node.text, args, keywords, response)
            return families.build(node.text, args, keywords, response)
        except ModelError as error:
            message = error.message
            if "3.14159" in message and any(part.kind == "name" and part.text == "pi" for part in node.walk()):
                message += " pi is that constant: give the parameter another name."
            raise self.error(message, node) from None

    def _check_family(self, node: Node, depth: int) -> None:
        if node.calls(*RECORDINGS):
            raise self.error(f"{node.text}(...) goes on the left of ~: censored(t, event) ~ weibull(k, s).", node)
        if depth > MAX_COMBINATORS:
            raise self.error(f"Combinators nest more than {MAX_COMBINATORS} deep, which is the limit.", node)
        if node.calls(*LINKS, ARMA, MARKOV):
            raise self.error(f"{node.text} stands alone on the right of ~. No combinator takes it.", node)
        if is_family(node) or self.is_own_family(node):
            return
        if node.kind == "call" and (node.text not in BUILT_IN or node.text == "exp"):  # R's name for a family
            raise self.error(no_family(node.text, own_families(self.functions)), node)
        example = families.FAMILIES[node.text].signature if node.text in families.FAMILIES else "normal(a + b*x, sd)"
        raise self.error(f"The right of ~ is a family with its arguments, such as {example}.", node)

    def _argument(self, call: Node, node: Node, response: Expr, depth: int) -> Expr | Distribution:
        """An argument of a family or combinator. Where a family may stand, an unknown call is a misspelt one."""
        takes_families = call.text in families.COMBINATORS and not takes_response(call)
        misspelt = takes_families and node.kind == "call" and not self.is_function(node.text)
        if misspelt or self.is_own_family(node) or (is_family(node) and node.text not in self.functions):
            return self._distribution(node, response, depth + 1)
        return self.expr(node)

    def _check_density(self, height: Expr, response: Expr, call: Node) -> None:
        """The integral runs over the response as a whole, so a column of it that stands apart would be held fixed."""
        nodes = set(walk([height], stop=[response]))
        if response not in nodes and not call.calls(HAZARD):  # a hazard may be constant
            name = response.name or "the left of ~"
            raise self.error(f"{call.text} takes an expression of {name}, but this one does not contain it.", call)
        for coding in self.binding.codings.values() if call.calls(HAZARD) else ():
            for smooth in coding.smooths.values():
                if response in set(walk([self.expr(smooth.node)])) and self.predictor(coding.name).expr in nodes:
                    message = f"A hazard cannot integrate {smooth.label}. Write spline({smooth.node}, 4) in its place."
                    raise self.error(message, call)
        headers = column_names([response])
        if len(headers) == 1 and not response.has_parameters and column(headers[0]) in nodes - {response}:
            raise self.error(
                f"{call.text} integrates over the left of ~, so {headers[0]} cannot also stand apart from it. "
                f"Write the expression in terms of the left alone, or put {headers[0]} itself on the left.",
                call,
            )

    def _holds_fixed(self, node: Node) -> bool:
        return not self.binding.names_under(node).isdisjoint(self.fixed)


def _possibly_degenerate(
    name: str, args: list[Expr | Distribution], keywords: dict[str, Expr | Distribution], response: Expr
) -> Distribution:
    """As `families.build`, but a scale that can vanish may be 0, which leaves every level of a latent at the centre."""
    family = families.FAMILIES[name]
    scale = parameter("#scale")  # stands in for 0 while the family checks its arguments
    args = list(args)
    for position, (argument, given) in enumerate(zip(family.arguments, args, strict=False)):
        if argument == family.vanishing_scale and given is ZERO:
            args[position] = scale
    if family.vanishing_scale and keywords.get(family.vanishing_scale) is ZERO:
        keywords = keywords | {family.vanishing_scale: scale}
    return families.build(name, args, keywords, response).map(lambda expr: substitute([expr], {scale: ZERO})[0])
