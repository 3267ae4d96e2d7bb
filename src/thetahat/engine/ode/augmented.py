"""A system together with its forward sensitivity equations, as the formulas that a solver calls.

Sensitivities jump at a switch whose time depends on the arguments (Galán, Feehery and Barton 1999). The states are
continuous there, and differentiating that fact along the moving time gives the jumps of every order.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from itertools import combinations_with_replacement
from operator import mul

from thetahat.engine import ops
from thetahat.engine.algebra import ARITHMETIC
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import CONSTANT, ZERO, Expr, parameter, substitute, walk
from thetahat.engine.implicit import dependents, free_parts
from thetahat.engine.ode.switches import CLOCK, Switch, SwitchedRates
from thetahat.engine.ode.system import ELAPSED, By, Component, OdeSystem, components_in, leaf_of
from thetahat.engine.routine import Formulas

#: 1 for times after the initial time, and -1 for those before it.
DIRECTION = parameter("@direction")
_DIAGONAL = parameter("@diagonal")
#: A sensitivity is negligible below this share of the state's largest size over the argument's.
_NEGLIGIBLE_ELASTICITY = 1e-3


class AugmentedSystem:
    """The states and their derivatives by the arguments `wanted`, up to an order."""

    def __init__(self, system: OdeSystem, wanted: By, order: int) -> None:
        self.system = system
        self._indices = [by for count in range(order + 1) for by in combinations_with_replacement(wanted, count)]
        every = ((state, by) for by in self._indices for state in range(len(system.rates)))
        #: Lower orders come first.
        self.components: list[Component] = list(filter(system.has, every))
        self.position = {component: at for at, component in enumerate(self.components)}
        self.leaves = tuple(map(leaf_of, self.components))

        self.switched = _switched(system)
        self.modes = tuple(switch.mode for switch in self.switched.switches)
        #: What stays the same along a stretch between switches.
        self.settings = (*system.blanks, DIRECTION, *self.modes)
        rates = [system.differentiate(self.switched.rates[state], by) for state, by in self.components]
        if _is_rational(self.switched.rates):
            rates = _with_plain_products(rates)
        self._rates = dict(zip(self.leaves, rates, strict=True))
        self.rates = self._at_point(rates)
        self.initial = Formulas((self.settings,), tuple(map(system.start, self.components)))

    def _at_point(self, outputs: Sequence[Expr]) -> Formulas:
        return Formulas(((CLOCK,), self.leaves, self.settings), tuple(outputs))

    @cached_property
    def negligible(self) -> Formulas:
        """Given the largest size of each component, the size below which its accuracy does not matter."""
        inverses = [ops.where(blank, 1 / abs(blank), 0) for blank in self.system.blanks]
        sizes = []
        for state, by in self.components:
            natural = reduce(mul, (inverses[argument] for argument in by), leaf_of((state, ())))
            sizes.append(_NEGLIGIBLE_ELASTICITY * natural if by else ZERO)
        return Formulas((self.leaves, self.settings), tuple(sizes))

    @cached_property
    def denominators(self) -> Formulas:
        """Those of the states' rational functions. No solution passes through a zero of one."""
        nodes = dependents(self.switched.rates, self.system.states)
        quotients = (node for node in nodes if node.op is ops.divide and node.args[1] in nodes)
        return self._at_point([node.args[1] for node in quotients if _is_rational(node.args)])

    # Switches

    @cached_property
    def violations(self) -> Formulas:
        """How many of the watched margins are negative or undefined at a point."""
        return self._at_point([sum((1 - (margin >= 0) for margin in self.switched.watched), ZERO)])

    @cached_property
    def due_modes(self) -> Formulas:
        """The modes that hold at a point."""
        values: dict[Expr, Expr] = {}
        for switch in self.switched.switches:
            values[switch.mode] = substitute([switch.value], values)[0]
        return self._at_point(list(values.values()))

    @cached_property
    def stops(self) -> Formulas:
        """The times at which a mode may end, or a pulse have its centre."""
        return self._at_point(self.switched.stops)

    @cached_property
    def followers(self) -> list[list[int]]:
        """For each switch: itself, and the others that it sets off."""
        values = [switch.value for switch in self.switched.switches]
        found = []
        for first, mode in enumerate(self.modes):
            moved = {first: mode}
            for later in range(first + 1, len(values)):
                if dependents([values[later]], list(moved.values())):
                    moved[later] = self.modes[later]
            found.append(list(moved))
        return found

    @cached_property
    def jumps(self) -> list[Formulas | None]:
        """For each switch, the components just after it, from the point before it and the next modes. None if equal."""
        return [self._jump(switch) for switch in self.switched.switches]

    def _jump(self, switch: Switch) -> Formulas | None:
        margin = switch.margins[0]
        speed = self._along_time(margin)
        slowness = ops.where(speed, 1 / speed, 0)
        arguments = (by[0] for by in self._indices if len(by) == 1)
        # The derivative of the switch's time by each argument, by the implicit function theorem.
        delays = {argument: -self.system.sensitivity(margin, argument) * slowness for argument in arguments}
        if all(delay is ZERO for delay in delays.values()):
            return None
        next_modes = tuple(parameter(f"{mode.name} next") for mode in self.modes)
        after = dict(zip(self.modes, next_modes, strict=True))
        for (state, by), leaf in zip(self.components, self.leaves, strict=True):
            if not by:
                after[leaf] = leaf
                continue
            lower, argument = leaf_of((state, by[:-1])), by[-1]
            change = self._along_time(after[lower]) - substitute([self._rates[lower]], after)[0]
            after[leaf] = self.system.sensitivity(after[lower], argument) + ops.times(delays[argument], change)
        return Formulas((*self.rates.inputs, next_modes), tuple(after[leaf] for leaf in self.leaves))

    def _along_time(self, expr: Expr) -> Expr:
        """The derivative by the time, along the solution."""
        leaves = list(components_in(expr))
        *slopes, direct = gradient(expr, [*leaves, CLOCK])
        return sum((ops.times(slope, self._rates[leaf]) for leaf, slope in zip(leaves, slopes, strict=True)), direct)

    # For a Rosenbrock method

    @cached_property
    def time_slopes(self) -> Formulas:
        """The partial derivative of each rate by the time."""
        return self._at_point([gradient(rate, [CLOCK])[0] for rate in self.rates.outputs])

    @cached_property
    def linear_solver(self) -> tuple[Formulas, Formulas]:
        """Two stages that solve (d·I - J)x = r, with J the Jacobian: coefficients from a point and d, then x.

        J is block triangular, and each block on its diagonal is the states' own Jacobian, so that is factorised once.
        """
        states = self.system.states
        jacobian = [gradient(self._rates[state], states) for state in states]
        factors = _factorised(jacobian, _DIAGONAL)
        right_sides = tuple(parameter(f"@right {at}") for at in range(len(self.leaves)))
        solution: dict[Expr, Expr] = {}
        for by in self._indices:
            block = {leaf_of((state, by)): (state, by) for state in range(len(states))}
            known = [ZERO] * len(states)
            for leaf, component in block.items():
                if component in self.position:
                    lower = [other for other in components_in(self._rates[leaf]) if other not in block]
                    coupled = map(mul, gradient(self._rates[leaf], lower), (solution[other] for other in lower))
                    known[component[0]] = sum(coupled, right_sides[self.position[component]])
            solution.update(zip(block, _substituted(factors, known), strict=True))
        outputs = [solution[leaf] for leaf in self.leaves]
        parts = free_parts(outputs, right_sides)
        coefficients = tuple(parameter(f"@coefficient {at}") for at in range(len(parts)))
        outputs = substitute(outputs, dict(zip(parts, coefficients, strict=True)))
        first = Formulas((*self.rates.inputs, (_DIAGONAL,)), tuple(parts))
        return first, Formulas((coefficients, right_sides), tuple(outputs))


@lru_cache(maxsize=128)
def augmented(system: OdeSystem, wanted: By, order: int) -> AugmentedSystem:
    """An AugmentedSystem, shared with earlier callers, so that it is derived and compiled once."""
    return AugmentedSystem(system, wanted, order)


@lru_cache(maxsize=128)
def _switched(system: OdeSystem) -> SwitchedRates:
    rates = substitute(system.rates, {ELAPSED: DIRECTION * CLOCK})
    return SwitchedRates([DIRECTION * rate for rate in rates], system.states)


def _is_rational(exprs: Sequence[Expr]) -> bool:
    """Whether they hold only arithmetic, whose derivatives are finite wherever its values are."""
    for node in walk(exprs):
        is_whole_power = node.op is ops.power and node.args[1].op is CONSTANT and node.args[1].number.is_integer()
        if node.args and node.op not in ARITHMETIC and not is_whole_power:
            return False
    return True


def _with_plain_products(exprs: Sequence[Expr]) -> list[Expr]:
    """The expressions with `multiply` for `times`, which takes four instructions."""
    new: dict[Expr, Expr] = {}
    for node in walk(exprs):
        operation = ops.multiply if node.op is ops.times else node.op
        new[node] = operation(*(new[arg] for arg in node.args)) if node.args else node
    return [new[expr] for expr in exprs]


def _factorised(jacobian: list[list[Expr]], diagonal: Expr) -> list[list[Expr]]:
    """L and U of diagonal·I - jacobian in one matrix, with the reciprocals of the pivots on the diagonal.

    Rows are not exchanged, as is usual in chemical kinetics (Sandu et al. 1996). A poor pivot fails the error test, and
    the shorter step that follows has a heavier diagonal.
    """
    rows = [[-entry for entry in row] for row in jacobian]
    for k, pivot_row in enumerate(rows):
        pivot_row[k] = 1 / (diagonal + pivot_row[k])
        for row in rows[k + 1 :]:
            row[k] *= pivot_row[k]
            for j in range(k + 1, len(rows)):
                row[j] -= row[k] * pivot_row[j]
    return rows


def _substituted(factors: list[list[Expr]], right: list[Expr]) -> list[Expr]:
    """The solution of a factorised system, by forward and back substitution."""
    x = list(right)
    for i, row in enumerate(factors):
        x[i] -= sum(map(mul, row[:i], x[:i]), ZERO)
    for i, row in reversed(list(enumerate(factors))):
        x[i] = (x[i] - sum(map(mul, row[i + 1 :], x[i + 1 :]), ZERO)) * row[i]
    return x
