"""Python functions that are called as they are, and differentiated by central differences.

Each step adapts until the function changes well above its rounding and is still nearly straight. So it suits any units,
an argument of exactly 0, and a narrow peak far from 0.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from thetahat.engine.broadcasting import BroadcastCaller
from thetahat.engine.graph import COLUMN, CONSTANT, GATHER, Expr, Primitive, substitute, walk
from thetahat.engine.implicit import blank, compute
from thetahat.engine.whole_table import TableCaller, WholeTable, rows_as_given
from thetahat.errors import ModelError
from thetahat.numerics.arrays import Array
from thetahat.numerics.differences import Stencil, adaptive_stencil, largest_where_finite
from thetahat.work import ignore_warnings

#: The first step to try, as a share of the argument's usual size.
_FIRST_STEP = 1e-4
#: Levels are tested at the first few points that are differenced, and then now and again.
_FIRST_TESTS, _TEST_EVERY = 8, 50
#: A solver's shared steps couple its rows a little, and at absurd values a lot. So a leak must be large, and recur.
_LEAK, _MOST_LEAKS = 0.01, 2

_isolating: ContextVar[bool] = ContextVar("isolating", default=False)
_searching: ContextVar[bool] = ContextVar("searching", default=False)


@contextmanager
def isolating_failed_rows() -> Iterator[None]:
    """Within this, a function that raises is NaN only on the rows that make it raise, unless it mixes its rows.

    Finding them takes many calls, which a search does not need: one undefined row spoils its whole sum.
    """
    token = _isolating.set(True)
    try:
        yield
    finally:
        _isolating.reset(token)


@contextmanager
def calling_in_batches() -> Iterator[None]:
    """Within this, values are not remembered, and a function may get many points at once. It suits a search."""
    token = _searching.set(True)
    try:
        yield
    finally:
        _searching.reset(token)


def _size(args: Sequence[Array]) -> int:
    return max(map(len, args), default=1)


def _take(args: Sequence[Array], rows: slice) -> list[Array]:
    return [arg[rows] if len(arg) > 1 else arg for arg in args]


class Opaque:
    """A function of arrays by row (where `by_row` is true) and of floats. Where it raises, its value is NaN.

    `indexed` maps the position of each indexed parameter to its name and the position of its rows' levels.
    `caller` gives a function that may read across rows the whole fitted table.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        by_row: Sequence[bool],
        rowwise: bool,
        indexed: Mapping[int, tuple[str, int]] | None = None,
        caller: TableCaller | None = None,
    ) -> None:
        self.name, self.function, self.by_row, self.rowwise = name, function, tuple(by_row), rowwise
        self.indexed = dict(indexed or {})
        self.caller = caller
        self._differenced: Counter[int] = Counter()
        self._leaks = 0
        #: What the function last raised, and whether it ever returned, to explain a fit that found no possible point.
        self.failure: Exception | None = None
        self.has_returned = False
        #: The arguments of the latest of the longest calls that succeeded: as a rule, the fitted rows.
        self._example: Sequence[Array] = ()
        self._point = lru_cache(maxsize=512)(lambda key: _Neighbourhood(self, [np.frombuffer(arg) for arg in key]))
        self._primitives: dict[tuple[int, ...], Primitive] = {}
        self._batches = BroadcastCaller(function, self.by_row, self._attempt)

    def __reduce__(self) -> tuple[type[Opaque], tuple[Any, ...]]:
        return Opaque, (self.name, self.function, self.by_row, self.rowwise, self.indexed, self.caller)

    def primitive(self, by: tuple[int, ...] = ()) -> Primitive:
        """The function, or its derivative by the arguments at the given positions."""
        if by not in self._primitives:

            def partials(out: Expr, *args: Expr) -> list[Expr]:
                if len(by) == 2:
                    raise ModelError(f"This needs third derivatives of {self.name}. Write it with NumPy's ufuncs.")
                return [self.primitive(tuple(sorted((*by, i))))(*args) for i in range(len(args))]

            self._primitives[by] = Primitive(
                self.name,
                Derivative(self, by),
                partials,
                rowwise=self.rowwise,
                costly=True,
                origin=(Opaque.primitive, (self, by)),
            )
        return self._primitives[by]

    def call(self, args: Sequence[Array]) -> Array:
        """The function at one point, as a flat array."""
        values = self._attempt(args) if self.caller is None else self.caller.values(self._attempt, args)
        if values is None and _isolating.get() and (self.rowwise or self._acts_row_by_row()):
            return self._by_halves(args)
        return np.full(1, np.nan) if values is None else values

    def call_batch(self, grids: Sequence[Array]) -> Array | None:
        """The function at many points, or None if each needs a `call` of its own."""
        if not any(self.by_row) or not (self.caller is None or self.caller.needs_no_other_rows(grids)):
            return None
        with rows_as_given():
            return self._batches.values(grids)

    def _attempt(self, args: Sequence[Array]) -> Array | None:
        """The function's values, or None if it raises."""
        size = _size(args)
        try:
            result = np.asarray(
                self.function(*(a.copy() if row else a[0] for a, row in zip(args, self.by_row, strict=True)))
            )
            if result.dtype.kind not in "biuf" or (any(self.by_row) and result.size not in (1, size)):
                raise ValueError(f"it returned {result.dtype} values of shape {result.shape} for {size} rows")
        except Exception as error:  # the search tries absurd values, at which a user's code may raise anything
            self.failure = error
            return None
        self.has_returned = True
        if size >= _size(self._example):
            self._example = args
        return result.astype(float).ravel()

    def _acts_row_by_row(self) -> bool:
        """Whether the first, middle and last rows of a call that succeeded have the same values on their own."""
        example = self._example
        size = _size(example)
        whole = self._attempt(example) if size > 1 else None
        if whole is None or len(whole) != size:
            return False
        for row in (0, size // 2, size - 1):
            alone = self._attempt(_take(example, slice(row, row + 1)))
            if alone is None or not np.allclose(alone, whole[row], rtol=1e-12, atol=0):
                return False
        return True

    def _by_halves(self, args: Sequence[Array]) -> Array:
        """For arguments at which the function raises: its values, with NaN on each row that raises on its own."""
        size = _size(args)
        if size == 1:
            return np.full(1, np.nan)
        parts = []
        for rows in (slice(0, size // 2), slice(size // 2, size)):
            half = _take(args, rows)
            values = self._attempt(half)
            parts.append(self._by_halves(half) if values is None else np.broadcast_to(values, _size(half)))
        return np.concatenate(parts)

    def check_levels(self, i: int, leaks: Callable[[Array], bool | None], args: Sequence[Array]) -> None:
        """Refuse a function whose rows depend on other levels than their own, as all levels are differenced at once."""
        name, position = self.indexed[i]
        count = self._differenced[i] + 1
        if count <= _FIRST_TESTS or count % _TEST_EVERY == 0:
            found = leaks(args[position])
            if found is None:  # a search passes many absurd points, which must not use up the tests
                return
            self._leaks += found
        self._differenced[i] = count
        if self._leaks > _MOST_LEAKS:
            raise ModelError(
                f"The function {self.name} mixes the levels of {name}: a row of its result depends on another level "
                f"than its own, so its derivatives would be wrong. Give it the levels one by one, as in "
                f'{self.name}(x, {name}["north"], {name}["south"]), or keep each level\'s rows apart inside it.'
            )


class Derivative:
    """The NumPy form of an opaque function's primitive."""

    def __init__(self, owner: Opaque, by: tuple[int, ...]) -> None:
        self.owner, self.by = owner, by

    def __call__(self, *args: Any) -> Array:
        grids = [np.atleast_2d(np.asarray(arg, dtype=float)) for arg in args]
        with ignore_warnings():
            rows = self.owner.call_batch(grids) if _searching.get() and not self.by else None
            if rows is None:
                keys = (tuple(grid[i % len(grid)].tobytes() for grid in grids) for i in range(_size(grids)))
                rows = np.array(np.broadcast_arrays(*(self.owner._point(key).derivative(self.by) for key in keys)))
        shape = np.broadcast_shapes(*map(np.shape, args))
        return rows.reshape(*shape[:-1], -1) if shape or rows.size > 1 else rows.reshape(())


def absorb_arguments(call: Expr, table: WholeTable | None = None) -> Expr:
    """An opaque call as a function of the parameters and the columns apart. Any other node is returned as it is.

    Differencing moves all the rows of an argument alike. If the function mixes rows, as a convolution does, the chain
    rule cannot carry that to a parameter that moves each row differently, so such arguments go inside the function.
    Given the fitted table, so does all arithmetic on columns, and the function is called on that table's rows.
    """
    if call.op.rowwise or not isinstance(derivative := call.op.function, Derivative):
        return call
    nodes = list(walk(call.args))
    names = {node.name for node in nodes if node.op is COLUMN}
    if table is None or not names or not names <= table.columns.keys():
        table = None
        apart = {node for node in nodes if node.op is GATHER or not (node.by_row and node.has_parameters)}
    else:
        apart = {node for node in nodes if node.op in (GATHER, COLUMN) or not node.by_row}
    inputs = [node for node in walk(call.args, stop=apart) if node in apart and node.op is not CONSTANT]
    gathers = {i: node for i, node in enumerate(inputs) if node.op is GATHER and node.by_row}
    if apart.issuperset(call.args) and not gathers and table is None:
        return call
    bodies = substitute(call.args, {node: blank(i) for i, node in enumerate(inputs)})
    name, function = derivative.owner.name, derivative.owner.function
    if list(call.args) != inputs or gathers:
        function = partial(_composed, function, bodies)
    indexed = {i: (node.name, len(inputs) + k) for k, (i, node) in enumerate(gathers.items())}
    inputs += [node.args[0] for node in gathers.values()]
    caller = None
    if table is not None:
        columns = {i: node.name for i, node in enumerate(inputs) if node.op is COLUMN}
        caller = TableCaller(name, table, columns, {i: levels for i, (_, levels) in indexed.items()})
    whole = Opaque(name, function, [node.by_row for node in inputs], rowwise=False, indexed=indexed, caller=caller)
    return whole.primitive()(*inputs)


def _composed(function: Callable[..., object], bodies: Sequence[Expr], *values: object) -> object:
    return function(*compute(bodies, {blank(i): value for i, value in enumerate(values)}))


class _Neighbourhood:
    """The function's values around one set of arguments. Derivatives of both orders share them."""

    def __init__(self, owner: Opaque, args: list[Array]) -> None:
        self.owner, self.args = owner, args
        self._stencils: dict[int, Stencil] = {}

    @cached_property
    def value(self) -> Array:
        return self.owner.call(self.args)

    def _moved(self, steps: Mapping[int, float | Array]) -> Array:
        return self.owner.call([arg + steps.get(i, 0.0) for i, arg in enumerate(self.args)])

    def _stencil(self, i: int) -> Stencil:
        if i not in self._stencils:
            typical = float(np.where(np.isfinite(self.args[i]), np.abs(self.args[i]), 0).mean())
            first_step = _FIRST_STEP * (typical or 1.0)
            stencil = adaptive_stencil(lambda step: self._moved({i: step}), self.value, first_step)
            if i in self.owner.indexed:
                # Shares stay as they are when all levels move alike, and the step has then grown without limit.
                step = min(float(stencil.step), first_step)
                self.owner.check_levels(i, partial(self._leaks, i, step), self.args)
            self._stencils[i] = stencil
        return self._stencils[i]

    def _leaks(self, i: int, step: float, levels: Array) -> bool | None:
        """Whether moving some levels moves the rows of others, or None if it moves no row, as where shares saturate.

        Any two levels differ in one of their binary digits.
        """
        codes = np.unique(levels, return_inverse=True)[1]
        largest = partial(largest_where_finite, centre=self.value)
        rounding = 1e-10 * largest(self.value)
        responds = False
        for digit in range(int(codes.max()).bit_length()):
            for moving in (codes >> digit & 1 == 0, codes >> digit & 1 == 1):
                up = self._moved({i: step * moving})
                down = self._moved({i: -step * moving})
                leak = largest(np.where(moving, 0.0, up - down))
                bend = largest(np.where(moving, 0.0, up + down - 2 * self.value))
                if leak > max(_LEAK * largest(up - down), rounding, 10 * bend):
                    return True
                responds |= bool(largest(up - down) > rounding)
        return False if responds else None

    def derivative(self, by: tuple[int, ...]) -> Array:
        if not by or not np.isfinite(self.value).any():
            return self.value
        stencil = self._stencil(by[0])
        if len(by) == 1:
            return stencil.first()
        if by[0] == by[1]:
            return stencil.second()
        other = self._stencil(by[1])
        both_up = self._moved({by[0]: stencil.step, by[1]: other.step})
        both_down = self._moved({by[0]: -stencil.step, by[1]: -other.step})
        mixed = stencil.mixed(other, both_down, both_up)
        return np.where(np.isfinite(mixed), mixed, 0.0)


def opaque_functions(roots: Iterable[Expr]) -> list[Opaque]:
    """The functions under the roots that could not be traced."""
    found = (node.op.function.owner for node in walk(roots) if isinstance(node.op.function, Derivative))
    return list(dict.fromkeys(found))


def needs_all_rows(roots: Iterable[Expr]) -> bool:
    """Whether a row's value may depend on the other rows, so that they cannot be sampled, padded or reordered."""
    return _needs_all_rows(tuple(roots))


@lru_cache(maxsize=256)
def _needs_all_rows(roots: tuple[Expr, ...]) -> bool:
    return not all(node.op.rowwise for node in walk(roots))
