"""The posterior's log density on the real line, up to the evidence: what the samplers and Laplace's method work on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, constant, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.program import Program, can_compile, program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.estimate.search import check_default_prior
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.unconstrained import UnconstrainedTransform
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import chunks
from thetahat.optimize.trust_region import first_dataset

if TYPE_CHECKING:
    from thetahat.engine.kernel.gradient import GradientKernel

#: A sum over rows.
Piece = tuple[Expr, Rows]
#: Up to this many rows, one call and one kernel cost less than two.
_FEW_ROWS = 256
#: Past this many rows a gradient is shared among threads by rows, and Python's part of the time no longer shows.
_MOST_FUSED_ROWS = 100_000


class Target:
    """Likelihood × prior × Jacobian as a function of v (see `UnconstrainedTransform`). It is an `Objective`."""

    def __init__(self, likelihood: LogLikelihood) -> None:
        check_default_prior(likelihood)
        self.likelihood = likelihood
        by_rows = likelihood.stepwise or likelihood
        is_graph = by_rows.factorises and not likelihood.is_recursive
        #: The part that is no graph: Jeffreys' prior, or a likelihood that is no product over rows.
        self._implicit = likelihood.default_prior if is_graph else _ImplicitLikelihood(likelihood)
        #: `tune` replaces it.
        self.transform = transform = UnconstrainedTransform(likelihood.transformed, separable=bool(self._implicit))
        self.size, self.layout, self.bounded = transform.size, transform.layout, transform.bounded
        self.low, self.high, self.max_step = transform.low, transform.high, transform.max_step

        explicit = [term for term in likelihood.terms if by_rows.factorises and not term.prior]
        data = explicit if is_graph else []
        priors = {name: likelihood.transformed.prior_term(name) for name in likelihood.priors}
        #: Whether the density drops to 0 at some limit that is not a bound.
        self.has_constraints = any(term.constraints for term in [*explicit, *priors.values()])
        self._data: list[Piece] = [(transform.rewrite_inner(term.guarded), term.rows) for term in data]
        #: Name -> its Jacobian and its prior.
        self._own: dict[str, list[Piece]] = {}
        for name, rows in transform.rows.items():
            self._own[name] = [(transform.stages(transform.leaf(name)).log_jacobian, rows)]
            if name in priors:
                self._own[name].append((transform.rewrite_inner(priors[name].guarded), self._free_levels(name)))
        self._pieces = _merged([*self._data, *(piece for pieces in self._own.values() for piece in pieces)])

    def _free_levels(self, name: str) -> Rows:
        """The rows of a prior. A fixed level is a given number, so its prior is left out."""
        model, rows = self.likelihood.model, self.transform.rows[name]
        unknown = self.likelihood.transform.parameters[name]
        if name in model.priors and not model.fixed.keys().isdisjoint(unknown.labels):
            return Rows(rows.size, rows.columns, (unknown.low < unknown.high).astype(float))
        return rows

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The log density at each row of v; -inf where there is none."""
        total = np.zeros(len(theta))
        with np.errstate(invalid="ignore"):
            for some in chunks(len(theta), self.transform.inputs(theta[:0]).shape[1]):
                inputs = self.transform.inputs(theta[some])
                for expr, rows in self._pieces:
                    total[some] += program([expr], self.layout).sums(inputs, rows)[:, 0]
                if self._implicit:
                    inner = self.transform.to_inner(theta[some])
                    total[some] += self._implicit.derivatives(inner, first_dataset(len(inner)), order=0)[0]
        return np.where(np.isfinite(total), total, -np.inf)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        """The log density, its gradient and minus its Hessian."""
        inputs = self.transform.inputs(theta)
        names = tuple(self._own)
        dataset_index = first_dataset(len(theta))
        parts: list[tuple[Array, ...]]
        parts = [
            assembler(e, self.layout, None, names)(inputs, rows, dataset_index, self.size) for e, rows in self._pieces
        ]
        with np.errstate(all="ignore"):
            if self._implicit:
                parts.append(self._expand_implicit(theta, order=2))
            value, score, information = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        return value, score, information

    @cached_property
    def _changes(self) -> list[tuple[Index, Program, Rows]]:
        """For each unknown whose coordinates are not v itself: where they are, and they with two derivatives by v."""
        changes = []
        for name, expr in self.transform.inner_coordinates.items():
            leaf = self.transform.leaf(name)
            if expr is not leaf:
                slope = gradient(expr, [leaf])[0]
                compiled = program([expr, slope, *gradient(slope, [leaf])], self.layout)
                changes.append((self.likelihood.transform.positions([name]), compiled, self.transform.rows[name]))
        return changes

    def _expand_implicit(self, v: Array, order: int) -> tuple[Array, ...]:
        """The part that is no graph is expanded in the coordinates and chained to v."""
        assert self._implicit is not None
        theta, slope, second_slope = v.copy(), np.ones(v.shape), np.zeros(v.shape)
        for at, compiled, rows in self._changes:
            theta[:, at], slope[:, at], second_slope[:, at] = compiled.values(self.transform.inputs(v), rows)
        value, score, *second = self._implicit.derivatives(theta, first_dataset(len(v)), order)
        if not second:
            return value, score * slope
        information = second[0] * slope[:, None] * slope[..., None] - (score * second_slope)[..., None] * np.eye(
            self.size
        )
        return value, score * slope, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """Edges and kinks are not smoothed, since a mode is only a place to start from."""

    @cached_property
    def _fused(self) -> GradientKernel | None:
        """The gradient of all the pieces in one call."""
        if sum(rows.size for _, rows in self._pieces) > _MOST_FUSED_ROWS or not can_compile():
            return None
        from thetahat.engine.kernel.gradient import GradientKernel

        width = self.transform.inputs(np.empty((0, self.size))).shape[1]
        return GradientKernel.of(self._pieces, self.layout, self.size, width)

    @property
    def compiled_gradient(self) -> GradientKernel | None:
        """`gradient_and_value` as machine code that needs no Python, if it has such a form."""
        return None if self._implicit else self._fused

    @cached_property
    def _gradients(self) -> list[_SumGradient]:
        pieces = sorted(self._pieces, key=lambda piece: (piece[1] is not NO_ROWS, piece[1].size))
        if len(pieces) > 1 and pieces[0][1] is NO_ROWS:  # shared out over another's rows, it needs no call of its own
            (single, _), (expr, rows) = pieces[:2]
            pieces[:2] = [(expr + single / float(rows.frequencies.sum()), rows)]
        return [_SumGradient(expr, rows, self.layout, self.size) for expr, rows in pieces]

    def gradient_and_value(self, v: Array) -> Array:
        """The gradient, with the log density as a last column. It is made for very many small calls."""
        inputs = self.transform.inputs(v)
        if self._fused is not None:
            out = self._fused(inputs)
        else:
            out = np.zeros((len(v), self.size + 1))
            for piece in self._gradients:
                piece.add(inputs, out)
        if self._implicit:
            value, score = self._expand_implicit(v, order=1)
            out += np.column_stack([score, value])
        return out

    def curvatures(self, v: Array, name: str, own: bool = True) -> tuple[Array, Array]:
        """The gradient and minus the Hessian's diagonal for one unknown, with or without its own prior."""
        pieces = [*self._data, *(p for other, ps in self._own.items() if own or other != name for p in ps)]
        count, inputs = self.transform.rows[name].size, self.transform.inputs(v)
        totals = np.zeros((2, len(v), count))
        for expr, rows in pieces:
            for leaf in (leaf for leaf in unknowns([expr]) if leaf.name == name):
                first = gradient(expr, [leaf])[0]
                values = program([first, -gradient(first, [leaf])[0]], self.layout).values(inputs, rows)
                level = np.broadcast_to(data_values(leaf.args[0], rows) if leaf.args else 0, rows.size).astype(np.intp)
                np.add.at(totals.T, level, (values * rows.frequencies).T)
        return totals[0], totals[1]

    def retune(self, v: Array) -> Array:
        """Tune at the best of some points, and give them all in the new coordinates."""
        z = self.transform.to_centred(v)
        self.tune(v[[self.value(v).argmax()]])
        return self.transform.from_centred(z)

    def tune(self, v: Array) -> None:
        """Non-centre each unknown by what the rest of the model says of it near these points. This redefines v."""
        z = self.transform.to_centred(v)
        for name in reversed(self.transform.noncentred):
            transform = self.transform
            with np.errstate(all="ignore"):
                v = transform.from_centred(z)
                width = transform.by_element(v, {name: transform.stages(transform.leaf(name)).width})
                score, information = self.curvatures(v, name, own=False)
                precision = np.median(information / width**2, axis=0)
                limit = 3 / np.sqrt(precision)  # Newton's step may be wild where the likelihood is nearly straight
                step = np.clip((score / width).mean(axis=0) / precision, -limit, limit)
                measured = z[:, transform.inner.positions([name])].mean(axis=0) + step
            usable = (precision > 0) & np.isfinite(precision + measured)
            self.transform = transform.with_measurement(name, *np.where(usable, [measured, precision], 0))


class _ImplicitLikelihood:
    """A likelihood without the text's priors, in the form of a `DefaultPrior`."""

    def __init__(self, likelihood: LogLikelihood) -> None:
        self._likelihood = likelihood.with_model(replace(likelihood.transformed, priors={}))

    def derivatives(self, theta: Array, dataset_index: Index, order: int) -> tuple[Array, ...]:
        if order == 0:
            return (self._likelihood.value(theta, dataset_index),)
        if order == 1:
            return self._likelihood.value_grad(theta, dataset_index)
        return self._likelihood.value_grad_hess(theta, dataset_index)


def _merged(pieces: Sequence[Piece]) -> list[Piece]:
    """One sum for each set of rows, as each costs a kernel and a call. Single rows all become constants."""
    sums: dict[Rows, Expr] = {}
    for expr, rows in pieces:
        if rows.size == 1 and rows.weights is None:
            values = {column(name): constant(float(values[0])) for name, values in rows.columns.items()}
            expr, rows = substitute([expr], values)[0], NO_ROWS
        sums[rows] = sums.get(rows, ZERO) + expr
    return [(expr, rows) for rows, expr in sums.items() if expr is not ZERO]


class _SumGradient:
    """One sum over rows and its gradient, compiled."""

    def __init__(self, expr: Expr, rows: Rows, layout: dict[str, int], size: int) -> None:
        leaves = sorted((leaf for leaf in unknowns([expr]) if layout[leaf.name] < size), key=lambda leaf: leaf.by_row)
        outputs = [expr, *gradient(expr, leaves)]
        places = [np.full(rows.size, size)]
        for leaf in leaves:
            level = data_values(leaf.args[0], rows) if leaf.args else 0
            places.append(layout[leaf.name] + np.broadcast_to(level, rows.size).astype(np.intp))
        single = len(outputs) - sum(leaf.by_row for leaf in leaves)
        if single < len(outputs) and rows.size <= _FEW_ROWS:
            single = 0
        self._rows, self._width = rows, size + 1
        self._summed = program(outputs[:single], layout, "kernel") if single else None
        self._by_row = program(outputs[single:], layout, "kernel") if outputs[single:] else None
        self._at = np.array([place[0] for place in places[:single]], dtype=np.intp)
        self._places = np.array(places[single:], dtype=np.intp).reshape(-1, 1, rows.size)
        self._flat: dict[int, Index] = {}

    def add(self, inputs: Array, out: Array) -> None:
        count = len(inputs)
        if self._summed:
            out[:, self._at] += self._summed.sums(inputs, self._rows)
        if self._by_row:
            values = self._by_row.values(inputs, self._rows)
            if self._rows.weights is not None:
                values = np.where(self._rows.weights == 0, 0.0, values * self._rows.weights)
            if count not in self._flat:
                self._flat[count] = (self._places + self._width * np.arange(count)[:, None]).ravel()
            out += np.bincount(self._flat[count], values.ravel(), out.size).reshape(out.shape)
