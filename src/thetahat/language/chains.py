"""`state ~ markov(K)` in a text: the statement, its transition matrix, and the paths that a row's factors read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from thetahat.engine.graph import ONE, ZERO, Expr, column, column_names, constant, gather, substitute
from thetahat.errors import ModelError
from thetahat.language.parameter import Parameter
from thetahat.language.series import LaggedColumn
from thetahat.language.syntax import Node
from thetahat.tables.data import codes_of

MARKOV = "markov"
#: The kind of node that such a statement becomes. It is no factor of its own.
CHAIN = "chain"
#: A chain of this many states has 56 chances to estimate.
MAX_CHAIN_STATES = 8
#: How far rounding may take a row of chances from a sum of 1.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class HiddenChain:
    """A Markov chain on the states 1 to `size`, which starts in its stationary distribution."""

    name: str
    size: int

    @property
    def matrix(self) -> str:
        """The name of its transition matrix, which also indexes that."""
        return f"{self.name}.p"

    @property
    def groups(self) -> dict[str, tuple[str, ...]]:
        """Its two indices -> their labels."""
        states = tuple(str(state) for state in range(1, self.size + 1))
        return {self.name: states, self.matrix: tuple(map(",".join, product(states, states)))}

    @property
    def parameter(self) -> Parameter:
        """The chances of moving, row by row."""
        return Parameter(self.matrix, self.groups[self.matrix], np.array(0.0), np.array(1.0), n_states=self.size)

    @property
    def transitions(self) -> list[list[Expr]]:
        """The chance of moving from each state to each."""
        return [[gather(self.matrix, i * self.size + j) for j in range(self.size)] for i in range(self.size)]

    def codes(self, steps: int = 0) -> Expr:
        """The leaf that stands for the state, counted from 0, that many rows earlier. No table has this column."""
        return column(LaggedColumn(codes_of(self.name), steps).name)

    def memory(self, exprs: Iterable[Expr]) -> int | None:
        """How many rows back some expressions read the state, or None if they never read it."""
        read = map(LaggedColumn.named, column_names(exprs))
        return max((steps for source, steps in read if source == codes_of(self.name)), default=None)

    def paths(self, memory: int) -> list[tuple[int, ...]]:
        """Every sequence of the states at a row and at that many rows before it, the latest first."""
        return list(product(range(self.size), repeat=memory + 1))

    def memory_of(self, n_paths: int) -> int:
        """The memory for which there are that many `paths`."""
        return round(math.log(n_paths, self.size)) - 1 if self.size > 1 else 0

    def moves(self, memory: int) -> dict[tuple[int, int], Expr]:
        """The positions of two `paths` -> the chance that the second follows the first, where it can."""
        transitions = self.transitions
        position = {path: at for at, path in enumerate(self.paths(memory))}
        return {
            (at, position[(latest, *path[:-1])]): transitions[path[0]][latest]
            for path, at in position.items()
            for latest in range(self.size)
        }

    def along(self, path: Sequence[int]) -> Callable[[Expr], Expr]:
        """The function that puts a path's states into an expression."""
        states = {self.codes(steps): constant(state) for steps, state in enumerate(path)}
        return lambda expr: substitute([expr], states)[0]

    def stationary(self, memory: int) -> list[Expr]:
        """The chance of each of the `paths` in the long run."""
        moves = self.transitions
        chances = stationary_distribution(moves)
        found = []
        for path in self.paths(memory):
            chance = chances[path[-1]]
            for earlier, later in pairwise(reversed(path)):
                chance *= moves[earlier][later]
            found.append(chance)
        return found


def stationary_distribution(transitions: Sequence[Sequence[Expr]]) -> list[Expr]:
    """By state reduction (Grassmann, Taksar and Heyman 1985), which never subtracts, so that no chance is below 0."""
    moves = [list(row) for row in transitions]
    leaving = {}
    for last in reversed(range(1, len(moves))):
        leaving[last] = sum(moves[last][:last], ZERO)
        for i, j in product(range(last), repeat=2):
            moves[i][j] += moves[i][last] * (moves[last][j] / leaving[last])
    weights = [ONE]
    for last in range(1, len(moves)):
        arriving = sum((weight * moves[i][last] for i, weight in enumerate(weights)), ZERO)
        weights = [*(weight * leaving[last] for weight in weights), arriving]
    total = sum(weights, ZERO)
    return [weight / total for weight in weights]


def as_chain(statement: Node, text: str) -> Node:
    """A statement of the kind CHAIN, if it has markov(...) on its right. Any other is left as it is."""
    if statement.kind not in ("follows", "latent") or not statement.children[1].calls(MARKOV):
        return statement
    left, call = statement.children
    if left.kind != "name":
        message = "A hidden chain goes by a new name alone, as in state ~ markov(2). It has a value in every row."
        raise ModelError(message, text, left.position)
    if len(call.children) != 1 or call.children[0].kind != "number" or not call.children[0].text.isdigit():
        raise ModelError("markov takes the number of states, as in markov(2).", text, call.position)
    if not 1 <= int(call.children[0].text) <= MAX_CHAIN_STATES:
        message = f"A hidden chain has from 1 to {MAX_CHAIN_STATES} states, not {call.children[0].text}."
        raise ModelError(message, text, call.position)
    return replace(statement, kind=CHAIN)


def declared_chains(statements: Sequence[Node], text: str) -> dict[str, HiddenChain]:
    """The text's chains, by name."""
    chains: dict[str, HiddenChain] = {}
    for statement in (each for each in statements if each.kind == CHAIN):
        name, call = statement.children
        if not any(other.kind == "order" for other in statements):
            raise ModelError("markov needs the order of the rows. Add a line such as: order year", text, call.position)
        chain = chains[name.text] = HiddenChain(name.text, int(call.children[0].text))
        for other in statements:
            if other is not statement:
                _check_other_statement(chain, other, text)
    return chains


def _check_other_statement(chain: HiddenChain, statement: Node, text: str) -> None:
    name = chain.name
    declared = statement.children if statement.kind in ("data", "order") else ()
    if statement.kind in ("follows", "latent", "assign", CHAIN):
        declared = statement.children[:1]
    for node in declared:
        if node.text == name and node.kind != "call":
            message = f"{name} is the hidden chain, so it can name nothing else. Give the chain another name."
            raise ModelError(message, text, node.position)
        if node.text == chain.matrix:
            raise ModelError(
                f"{chain.matrix} is estimated with the chain. Its prior is uniform on each of its rows, `fixed` "
                f"holds single chances, and knowledge of one is written as a count: 2 ~ binomial(20, {name}.p[1,2]).",
                text,
                node.position,
            )
    for node in statement.walk():
        index = node.children[0] if node.kind == "index" else node
        if node.kind == "index" and node.text == name:
            raise ModelError(f"{name} has a value in every row, so it takes no index.", text, node.position)
        if node.kind == "index" and index.kind in ("tuple", "interaction") and name in (x.text for x in index.children):
            message = f"{name} stands alone in square brackets. For groups, write where({name} == 1, a[g], b[g])."
            raise ModelError(message, text, index.position)


def check_transitions(matrix: Parameter) -> None:
    """Refuse bounds and fixed values that leave no valid row, or that keep the chain from ever reaching a state."""
    low, high = (bounds.reshape(matrix.n_states, -1) for bounds in (matrix.low, matrix.high))
    for state, (least, most) in enumerate(zip(low.sum(axis=1), high.sum(axis=1), strict=True), 1):
        if least > 1 + _ROUNDING or most < 1 - _ROUNDING:
            raise ModelError(
                f"The chances {matrix.name}[{state},...] add up to 1, which their bounds and fixed values do not allow."
            )
    can_move = np.minimum(high, 1 - low.sum(axis=1, keepdims=True) + low) > 0
    can_reach = np.linalg.matrix_power(can_move + np.eye(len(low)), len(low)) > 0
    if not can_reach.all():
        start, end = np.argwhere(~can_reach)[0] + 1
        raise ModelError(
            f"The fixed values of {matrix.name} leave no way from state {start} to state {end}. The chain starts in "
            "its long-run distribution, so it must be able to return to every state. For one lasting change, "
            "write where(t < change, before, after)."
        )
