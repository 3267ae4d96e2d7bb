"""A solver's loop as data, so that it is written once and runs both on NumPy and as compiled code.

A register holds some numbers for each trajectory of a batch, and stands in expressions as a leaf. No statement
branches: all trajectories take each step together, and `where` leaves alone those that have nothing to do.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from thetahat.engine.graph import Expr, parameter, unknowns
from thetahat.engine.implicit import compute
from thetahat.numerics.arrays import Array

#: The time at which the solution is wanted next, and the place for it.
STOP, OUTPUT = parameter("@stop"), parameter("@output")


@dataclass(frozen=True, eq=False)
class Formulas:
    """A function from some registers to another. `inputs` has, for each register, a leaf for each of its numbers."""

    inputs: tuple[tuple[Expr, ...], ...]
    outputs: tuple[Expr, ...]

    def __call__(self, *arrays: Array) -> Array:
        """Each array, and the result, has shape (numbers, trajectories)."""
        given: dict[Expr, Any] = {}
        for leaves, array in zip(self.inputs, arrays, strict=True):
            given.update(zip(leaves, array, strict=True))
        result = np.empty((len(self.outputs), arrays[0].shape[1]))
        for at, value in enumerate(compute(self.outputs, given)):
            result[at] = value
        return result


class Assign(NamedTuple):
    """target = value, number by number. A register of one number goes with any other."""

    target: Expr
    value: Expr


class AssignSum(NamedTuple):
    """target = the sum of the numbers of value."""

    target: Expr
    value: Expr


class AssignCall(NamedTuple):
    """target = formulas(*registers), where the target is none of those."""

    target: Expr
    formulas: Formulas
    registers: tuple[Expr, ...]


Instruction = Assign | AssignSum | AssignCall


@dataclass(frozen=True, eq=False)
class Routine:
    """Run `begin`. Then, for each STOP in turn, run `step` while any trajectory is `running`, and then `record`."""

    #: The registers that come from the caller's memory and go back to it, in their order there, with their sizes.
    kept: Mapping[Expr, int]
    begin: Sequence[Instruction]
    running: Expr
    step: Sequence[Instruction]
    record: Sequence[Instruction]

    @property
    def instructions(self) -> list[Instruction]:
        """All of them."""
        return [*self.begin, *self.step, *self.record]

    @cached_property
    def sizes(self) -> dict[Expr, int]:
        """How many numbers each register holds."""
        sizes = {**self.kept, STOP: 1}
        for instruction in self.instructions:
            if isinstance(instruction, AssignCall):
                size = len(instruction.formulas.outputs)
            elif isinstance(instruction, AssignSum):
                size = 1
            else:
                size = max((sizes.get(leaf, 1) for leaf in unknowns([instruction.value])), default=1)
            sizes.setdefault(instruction.target, size)
        return sizes

    def expressions(self) -> Iterator[Expr]:
        """Everything that it computes."""
        yield self.running
        for each in self.instructions:
            yield from each.formulas.outputs if isinstance(each, AssignCall) else [each.value]

    def __call__(self, memory: Array, stops: Array, outputs: Array) -> None:
        """Run on NumPy, in place. The arrays' first axes are the kept numbers, the stops, and the stops and numbers."""
        places = spans(self.kept)
        registers = {register: np.zeros((size, memory.shape[1])) for register, size in self.sizes.items()}
        registers |= {register: memory[place] for register, place in places.items()}
        _execute(self.begin, registers)
        for stop, output in zip(stops, outputs, strict=True):
            registers[STOP] = stop[None]
            while compute([self.running], registers)[0].any():
                _execute(self.step, registers)
            registers[OUTPUT] = output
            _execute(self.record, registers)


def spans(sizes: Mapping[Expr, int]) -> dict[Expr, slice]:
    """Where registers of these sizes lie, one after another."""
    ends = np.cumsum(list(sizes.values())).tolist()
    return {register: slice(end - size, end) for (register, size), end in zip(sizes.items(), ends, strict=True)}


def _execute(instructions: Sequence[Instruction], registers: dict[Expr, Array]) -> None:
    for each in instructions:
        if isinstance(each, AssignCall):
            value = each.formulas(*(registers[register] for register in each.registers))
        else:
            value = compute([each.value], registers)[0]
        registers[each.target][:] = value.sum(axis=0) if isinstance(each, AssignSum) else value
