"""The posterior's log density on the real line, up to the evidence: what the samplers and Laplace's method work on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from thetahat.bayes.unbounding import LEVEL, UnconstrainingTransform
from thetahat.engine.assembly import assembler
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, constant, substitute, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.engine.program import Program, program
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.estimate.search import check_default_prior
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.terms import Term
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.chunks import slices
from thetahat.optimize.trust_region import first_dataset

_BLOCK = 1 << 21  # numbers held at once
_FEW_ROWS = 256
_LOG_REACH = 3.0

Piece = tuple[Expr, Rows]


def prior_term(likelihood: LogLikelihood, name: str) -> Term:
    """The term of a prior or a latent's law. A fixed level is a given number, so its prior is left out."""
    term, unknown = likelihood.transformed.prior_term(name), likelihood.transform.parameters[name]
    if name in likelihood.model.priors and not likelihood.model.fixed.keys().isdisjoint(unknown.labels):
        return replace(term, rows=Rows(term.rows.size, term.rows.columns, (unknown.low < unknown.high).astype(float)))
    return term


class Target:
    """Likelihood × prior × Jacobian as a function of v (see `UnconstrainingTransform`), and an Objective."""

    def __init__(self, likelihood: LogLikelihood) -> None:
        self.likelihood, self.map, transform = likelihood, UnconstrainingTransform(likelihood), likelihood.transform
        self.size = transform.size
        self.low, self.high = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        #: The positions that have a bound, and so are logarithms or logits.
        self.bounded = np.isfinite(self.map.low) | np.isfinite(self.map.high)
        self.max_step: Array = np.where(self.bounded, _LOG_REACH, np.inf)
        starts = np.cumsum([self.size, *map(len, self.map.hyperparameters.values())]).tolist()
        self.layout = transform.layout | dict(zip(self.map.hyperparameters, starts, strict=False))
        self._hyperparameters = np.concatenate([np.empty(0), *self.map.hyperparameters.values()])

        data = [term for term in likelihood.terms if not term.prior]
        laws = {name: prior_term(likelihood, name) for name in likelihood.priors}
        #: Whether the density drops to 0 at some limit that is not a bound.
        self.walled = any(term.constraints for term in [*data, *laws.values()])
        check_default_prior(likelihood)
        self._jeffreys = likelihood.default_prior
        self._data: list[Piece] = [(self.map.apply(term.guarded), term.rows) for term in data]
        self._rows: dict[str, Rows] = {}
        self._own: dict[str, list[Piece]] = {}
        for name, unknown in transform.parameters.items():
            count, law = len(unknown.low), laws.get(name)
            rows = law.rows if law else Rows(count, {LEVEL: np.arange(count, dtype=float)})
            self._rows[name] = rows if rows.weights is None else Rows(count, rows.columns)
            self._own[name] = [(self.map.element(self.map.leaf(name)).log_jacobian, self._rows[name])]
            if law:
                self._own[name].append((self.map.apply(law.guarded), rows))
        self._pieces = _merged([*self._data, *(piece for pieces in self._own.values() for piece in pieces)])

    def _inputs(self, v: Array) -> Array:
        if not len(self._hyperparameters):
            return v
        inputs = np.empty((len(v), self.size + len(self._hyperparameters)))
        inputs[:, : self.size], inputs[:, self.size :] = v, self._hyperparameters
        return inputs

    def _each(self, v: Array, exprs: dict[str, Expr]) -> Array:
        """One expression an unknown, on its levels, side by side."""
        inputs = self._inputs(v)
        parts = [program([expr], self.layout).values(inputs, self._rows[name])[0] for name, expr in exprs.items()]
        return np.concatenate(parts, axis=1)

    @cached_property
    def _coordinates(self) -> dict[str, Expr]:
        return {name: self.map.apply(self.map.leaf(name)) for name in self._rows}

    def theta(self, v: Array) -> Array:
        """The problem's coordinates."""
        return self._each(v, self._coordinates)

    def z(self, v: Array) -> Array:
        """The point on the real line before any rescaling, which `tune` leaves where it is."""
        return self._each(v, {name: self.map.element(self.map.leaf(name)).z for name in self._rows})

    def from_z(self, z: Array) -> Array:
        """The inverse of `z`."""
        v = z.copy()
        with np.errstate(all="ignore"):
            for _ in self.map.rescaled:  # each pass settles one more level of the hierarchy
                for name in self.map.rescaled:
                    element = self.map.element(leaf := self.map.leaf(name))
                    at, centre = self.likelihood.transform.positions([name]), substitute([element.z], {leaf: ZERO})[0]
                    v[:, at] = (z[:, at] - self._each(v, {name: centre})) / self._each(v, {name: element.width})
        return v

    def value(self, theta: Array, dataset_index: Index | None = None) -> Array:
        """The log density at each row of v; -inf where there is none."""
        step, total = max(1, _BLOCK // (self.size + len(self._hyperparameters))), np.zeros(len(theta))
        with np.errstate(invalid="ignore"):
            for some in slices(len(theta), step):
                inputs = self._inputs(theta[some])
                for expr, rows in self._pieces:
                    total[some] += program([expr], self.layout).sums(inputs, rows)[:, 0]
                if self._jeffreys:
                    total[some] += self._jeffreys.derivatives(
                        self.theta(theta[some]), first_dataset(len(inputs)), order=0
                    )[0]
        return np.where(np.isfinite(total), total, -np.inf)

    def value_grad_hess(self, theta: Array, dataset_index: Index | None = None) -> tuple[Array, Array, Array]:
        """The log density, its gradient and minus its Hessian."""
        inputs, names = self._inputs(theta), tuple(self._rows)
        dataset_index = first_dataset(len(theta))
        parts: list[tuple[Array, ...]]
        parts = [
            assembler(e, self.layout, None, names)(inputs, rows, dataset_index, self.size) for e, rows in self._pieces
        ]
        with np.errstate(all="ignore"):
            if self._jeffreys:
                parts.append(self._expand_jeffreys(theta, order=2))
            value, score, information = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        return value, score, information

    @cached_property
    def _changes(self) -> list[tuple[Index, Program, Rows]]:
        """For each unknown whose coordinates are not v itself: where they are, and they with two derivatives by v."""
        changes = []
        for name, expr in self._coordinates.items():
            if expr is not (leaf := self.map.leaf(name)):
                slope = gradient(expr, [leaf])[0]
                compiled = program([expr, slope, *gradient(slope, [leaf])], self.layout)
                changes.append((self.likelihood.transform.positions([name]), compiled, self._rows[name]))
        return changes

    def _expand_jeffreys(self, v: Array, order: int) -> tuple[Array, ...]:
        """Jeffreys' prior is no graph, so it is expanded in the coordinates and chained to v."""
        assert self._jeffreys is not None
        theta, slope, bend = v.copy(), np.ones(v.shape), np.zeros(v.shape)
        for at, compiled, rows in self._changes:
            theta[:, at], slope[:, at], bend[:, at] = compiled.values(self._inputs(v), rows)
        value, score, *second = self._jeffreys.derivatives(theta, first_dataset(len(v)), order)
        if not second:
            return value, score * slope
        information = second[0] * slope[:, None] * slope[..., None] - (score * bend)[..., None] * np.eye(self.size)
        return value, score * slope, information

    def smoothed(self, barrier_mu: float, theta: Array, dataset_index: Index) -> None:
        """There is no smooth stand-in: a mode is only a place to start from."""

    @cached_property
    def _slopes(self) -> list[_Slopes]:
        pieces = sorted(self._pieces, key=lambda piece: (piece[1] is not NO_ROWS, piece[1].size))
        if len(pieces) > 1 and pieces[0][1] is NO_ROWS:  # shared out over another's rows, it needs no call of its own
            (single, _), (expr, rows) = pieces[:2]
            pieces[:2] = [(expr + single / float(rows.frequencies.sum()), rows)]
        return [_Slopes(expr, rows, self.layout, self.size) for expr, rows in pieces]

    def slope(self, v: Array) -> Array:
        """The gradient, with the log density as a last column. It is made for very many small calls."""
        inputs, out = self._inputs(v), np.zeros((len(v), self.size + 1))
        for piece in self._slopes:
            piece.add(inputs, out)
        if self._jeffreys:
            value, score = self._expand_jeffreys(v, order=1)
            out += np.column_stack([score, value])
        return out

    def curvatures(self, v: Array, name: str, own: bool = True) -> tuple[Array, Array]:
        """The gradient and minus the Hessian's diagonal for one unknown, with or without its own law."""
        pieces = [*self._data, *(p for other, ps in self._own.items() if own or other != name for p in ps)]
        count, inputs = self._rows[name].size, self._inputs(v)
        totals = np.zeros((2, len(v), count))
        for expr, rows in pieces:
            for leaf in (leaf for leaf in unknowns([expr]) if leaf.name == name):
                first = gradient(expr, [leaf])[0]
                values = program([first, -gradient(first, [leaf])[0]], self.layout).values(inputs, rows)
                level = np.broadcast_to(data_values(leaf.args[0], rows) if leaf.args else 0, rows.size).astype(np.intp)
                np.add.at(totals.T, level, (values * rows.frequencies).T)
        return totals[0], totals[1]

    def retune(self, v: Array) -> Array:
        """Tune at the best of some points, and give them all as they are then written."""
        z = self.z(v)
        self.tune(v[[self.value(v).argmax()]])
        return self.from_z(z)

    def tune(self, v: Array) -> None:
        """Set each rescaling by what the rest of the model says of its unknown near these points. This redefines v."""
        z = self.z(v)
        for name in reversed(self.map.rescaled):
            with np.errstate(all="ignore"):
                v, at = self.from_z(z), self.likelihood.transform.positions([name])
                width = self._each(v, {name: self.map.element(self.map.leaf(name)).width})
                score, information = self.curvatures(v, name, own=False)
                weight = np.median(information / width**2, axis=0)
                limit = 3 / np.sqrt(weight)  # Newton's step may be wild where the likelihood is nearly straight
                aim = z[:, at].mean(axis=0) + np.clip((score / width).mean(axis=0) / weight, -limit, limit)
            usable = (weight > 0) & np.isfinite(weight + aim)
            for role, values in (("weight", weight), ("aim", aim)):
                self._hyperparameters[self.layout[f"#{role} {name}"] - self.size + np.arange(len(at))] = np.where(
                    usable, values, 0
                )


def _merged(pieces: Sequence[Piece]) -> list[Piece]:
    """One sum for each set of rows, as each costs a kernel and a call. Single rows all become constants."""
    sums: dict[Rows, Expr] = {}
    for expr, rows in pieces:
        if rows.size == 1 and rows.weights is None:
            values = {column(name): constant(float(values[0])) for name, values in rows.columns.items()}
            expr, rows = substitute([expr], values)[0], NO_ROWS
        sums[rows] = sums.get(rows, ZERO) + expr
    return [(expr, rows) for rows, expr in sums.items() if expr is not ZERO]


class _Slopes:
    """One sum over rows and its gradient, compiled."""

    def __init__(self, expr: Expr, rows: Rows, layout: dict[str, int], size: int) -> None:
        leaves = sorted((leaf for leaf in unknowns([expr]) if layout[leaf.name] < size), key=lambda leaf: leaf.by_row)
        outputs = [expr, *gradient(expr, leaves)]
        places = [np.full(rows.size, size)]
        for leaf in leaves:
            level = data_values(leaf.args[0], rows) if leaf.args else 0
            places.append(layout[leaf.name] + np.broadcast_to(level, rows.size).astype(np.intp))
        single = len(outputs) - sum(leaf.by_row for leaf in leaves)
        if single < len(outputs) and rows.size <= _FEW_ROWS:  # one call and one kernel cost less than two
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
