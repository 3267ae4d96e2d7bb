"""Expressions made ready to run on a batch of problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING, Literal

from thetahat.engine.graph import Expr, walk
from thetahat.engine.interpreter import Interpreter
from thetahat.engine.rows import Rows, datasets_of
from thetahat.numerics.arrays import Array, Index

if TYPE_CHECKING:
    from thetahat.engine.kernel.run import Kernel

Evaluator = Literal["auto", "interpreter", "kernel"]

# Costs in units of what a kernel saves on one node for one row, about a nanosecond.
_BUILD, _BUILD_PER_NODE, _LOAD_LLVM = 2_000_000, 150_000, 50_000_000
#: How often a solver calls for sums. Values by row are called for less, and gain less.
_CALLS = {True: 20, False: 3}
_BATCH_SIZE_HINT = ContextVar("batch_size_hint", default=(0, 0))


@contextmanager
def batch_size_hint(problems: int = 0, datasets: int = 0) -> Iterator[None]:
    """Choose evaluators as for at least this many problems and data sets.

    A solver then keeps its kernel as problems finish, and work on one data set of a batch uses the batch's kernels.
    """
    outer = _BATCH_SIZE_HINT.get()
    token = _BATCH_SIZE_HINT.set((max(problems, outer[0]), max(datasets, outer[1])))
    try:
        yield
    finally:
        _BATCH_SIZE_HINT.reset(token)


class Program:
    """Evaluates `outputs` for many problems at once.

    `theta` has one row per problem, and `layout` gives the position in that row of each parameter, and of the first
    element of each parameter vector. `dataset_index` names each problem's data set; None means the first.
    Invalid arithmetic gives NaN or an infinity, never a warning or an error.

    "auto" compiles a kernel when the size of the work repays it. "kernel" compiles whenever it can, which suits a
    caller that will make very many small calls. With `guarded`, the other sums mean nothing where the first is -inf.
    """

    def __init__(
        self, outputs: Sequence[Expr], layout: Mapping[str, int], evaluator: Evaluator = "auto", guarded: bool = False
    ) -> None:
        self.outputs, self.layout, self.evaluator, self._guarded = tuple(outputs), dict(layout), evaluator, guarded
        self._kernels: dict[bool, Kernel | None] = {}

    def sums(self, theta: Array, rows: Rows, dataset_index: Index | None = None) -> Array:
        """Each output's weighted sum over the rows, shape (problems, outputs)."""
        dataset_index = datasets_of(theta, dataset_index)
        if (kernel := self._kernel(len(theta), rows, True)) is None:
            return self._interpreter.sums(theta, rows, dataset_index)
        sums, doubtful = kernel.sums(theta, rows, dataset_index)
        if doubtful is not None:
            sums[doubtful] = self._interpreter.sums(theta[doubtful], rows, dataset_index[doubtful])
        return sums

    def values(self, theta: Array, rows: Rows, dataset_index: Index | None = None) -> Array:
        """Each output by row, unweighted, shape (outputs, problems, rows)."""
        return (self._kernel(len(theta), rows, False) or self._interpreter).values(
            theta, rows, datasets_of(theta, dataset_index)
        )

    def runs_on(self, problems: int, rows: Rows, summed: bool = True) -> Literal["interpreter", "kernel"]:
        """Which evaluator a call of this size to `sums` (or else `values`) uses. Builds the kernel if that is it."""
        return "interpreter" if self._kernel(problems, rows, summed) is None else "kernel"

    def _kernel(self, problems: int, rows: Rows, summed: bool) -> Kernel | None:
        if self.evaluator == "interpreter" or not (problems and rows.size and self.outputs):
            return None
        if self.evaluator == "auto" and not self._repays(problems, rows, summed):
            return None
        if summed not in self._kernels:
            self._kernels[summed] = _compile(self.outputs, self.layout, summed, self._guarded)
        return self._kernels[summed]

    def _repays(self, problems: int, rows: Rows, summed: bool) -> bool:
        """Large data will be passed over many times, however few problems are left. A large batch on small data, such
        as a search's start values, must repay loading LLVM as well."""
        build, saving = _BUILD + _BUILD_PER_NODE * self._size, rows.size * self._weight
        least_problems, least_datasets = _BATCH_SIZE_HINT.get()
        if summed and len(self.outputs) > 1:  # derivatives come from a solver's loop
            problems = _CALLS[summed] * max(problems, least_problems)
        return (
            _CALLS[summed] * max(rows.n_datasets, least_datasets) * saving > build
            or problems * saving > build + _LOAD_LLVM
        )

    @cached_property
    def _weight(self) -> int:
        heavy = (node for node in walk(self.outputs) if node.op.weight > 1 and node.by_row and node.has_parameters)
        return self._size + sum(node.op.weight - 1 for node in heavy)

    @cached_property
    def _size(self) -> int:
        return sum(node.by_row and node.has_parameters for node in walk(self.outputs)) + len(self.outputs)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.outputs, self.layout, self._guarded)


def _compile(outputs: Sequence[Expr], layout: Mapping[str, int], summed: bool, guarded: bool) -> Kernel | None:
    from thetahat.engine.kernel.plan import plan

    if (planned := plan(outputs, summed)) is None or not can_compile():
        return None
    from thetahat.engine.kernel.run import Kernel

    return Kernel(planned, layout, guarded)


@cache
def can_compile() -> bool:
    """False where llvmlite is absent, its library does not load, or the system would not run the code."""
    try:
        from thetahat.engine.kernel import jit

        jit.check_execution()
    except (ImportError, OSError):
        return False
    return True


def program(
    outputs: Sequence[Expr], layout: Mapping[str, int], evaluator: Evaluator = "auto", guarded: bool = False
) -> Program:
    """A Program, shared with earlier callers that asked for the same one, so that it is built once."""
    return _shared(tuple(outputs), tuple(layout.items()), evaluator, guarded)


@lru_cache(maxsize=512)
def _shared(
    outputs: tuple[Expr, ...], layout: tuple[tuple[str, int], ...], evaluator: Evaluator, guarded: bool
) -> Program:
    return Program(outputs, dict(layout), evaluator, guarded)
