"""The names of a model, and what each stands for."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from thetahat.engine.graph import Expr, column, constant, gather, substitute
from thetahat.errors import ModelError
from thetahat.language.binding import Binding
from thetahat.language.expressions import Reader
from thetahat.language.factor import Factor
from thetahat.language.factor_builder import FactorBuilder
from thetahat.language.syntax import Node, parse
from thetahat.tables.data import Levels, codes_of


class Scope:
    """Gives a model's names their meaning, in the model's own text and in later expressions about it."""

    def __init__(
        self,
        binding: Binding,
        levels: Levels,
        fixed: Mapping[str, float],
        functions: Mapping[str, Callable[..., object]],
    ) -> None:
        self.binding, self.levels, self.fixed, self.functions = binding, levels, fixed, functions
        self._defined: dict[str, Expr] = {}
        self._laws: dict[Node, list[Factor] | None] = {}

    def expression(self, text: str) -> Expr:
        """An expression in the model's names. It may bring in no new parameter."""
        statements = parse(text)
        if len(statements) != 1 or statements[0].kind in ("follows", "latent", "data", "assign"):
            raise ModelError(f"Expected one name or expression, not {text!r}.")
        return self.read(statements[0], text)

    def read(self, node: Node, text: str | None = None) -> Expr:
        """The graph of a node of `text`, by default the model's own."""
        return Reader(self, text or self.binding.text).expr(node)

    def defined(self, name: str) -> Expr:
        """The graph of a definition."""
        if name not in self._defined:
            self._defined[name] = self.read(self.binding.definitions[name].children[1])
        return self._defined[name]

    def laws(self, statement: Node) -> list[Factor]:
        """A `~` statement: one observation, or one for each column of a group."""
        if statement not in self._laws:
            self._laws[statement] = None
            self._laws[statement] = FactorBuilder(self, self.binding.text).laws(statement)
        law = self._laws[statement]
        if law is None:
            raise ModelError(
                "This family's arguments depend on the family itself.", self.binding.text, statement.position
            )
        return law

    def levels_of(self, name: str) -> tuple[str, ...]:
        """The labels of an indexed name."""
        return self.labels(self.binding.indexed[name][0])

    def labels(self, index: str) -> tuple[str, ...]:
        """The levels of a column, or the columns of a group."""
        return self.binding.groups.get(index) or self.levels[index]

    def elements(self, name: str) -> list[Expr]:
        """An indexed parameter or definition at each of its levels."""
        return [self.element(name, constant(j)) for j in range(len(self.levels_of(name)))]

    def element(self, name: str, index: Expr) -> Expr:
        """An indexed parameter or definition at a level's position, or at a column of positions."""
        if name in self.binding.definitions:
            own = column(codes_of(self.binding.indexed[name][0]))
            return substitute([self.defined(name)], {own: index})[0]
        return constant(self.fixed[name]) if name in self.fixed else gather(name, index)
