"""The sampler's coordinates v: the solver's `Transform`, followed by a stage that maps its box to the real line.

    parameters = inner(theta),    theta = box(z),    z = centre + width·v

`box` is exp or expit towards an unknown's bounds, or softmax for a vector of probabilities. The last step is partial
non-centring, for an unknown whose distribution has free arguments, as in u[g] ~ normal(0, tau). Its centre and width
are the conditional mean and sd given one normal measurement of z (Kleppe 2019, "Dynamically rescaled Hamiltonian Monte
Carlo"). A measurement of precision 0 gives the non-centred form, and a precise one the centred form.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE, ZERO, Expr, column, constant, gather, parameter, substitute, unknowns
from thetahat.engine.program import program
from thetahat.engine.rows import Rows
from thetahat.engine.special.stable import LOG_ROOT_2PI
from thetahat.language.factor import expressions_of
from thetahat.likelihood.transform import LOG_STEP, Coordinates
from thetahat.likelihood.transformed import TransformedModel
from thetahat.numerics.arrays import Array, Mask

#: The index of the rows that have one level each.
_LEVEL = "#level"


class Stages(NamedTuple):
    """An element of an unknown, in terms of v. `value` is the solver's coordinate, or its exp if that is a log."""

    z: Expr
    width: Expr
    value: Expr
    #: The log of d(value)/dv.
    log_jacobian: Expr


class UnconstrainedTransform(Coordinates):
    """v has the names and positions of the solver's coordinates. Arrays of points have shape (points, size).

    With `separable`, no coordinate may depend on another, which rules out non-centring and softmax.
    """

    def __init__(self, transformed: TransformedModel, *, separable: bool = False) -> None:
        self._transformed = transformed
        self.inner = inner = transformed.transform
        self.size = inner.size
        self.low = np.full(self.size, -np.inf)
        self.high = np.full(self.size, np.inf)
        self._box = inner.unlogged_box()
        #: The positions that have a bound, and so are logarithms or logits.
        self.bounded: Mask = np.asarray(np.isfinite(self._box).any(axis=0))
        self.max_step = np.where(self.bounded, LOG_STEP, np.inf)
        #: Name -> one row for each of its elements, on which `leaf(name)` runs over them.
        self.rows = {name: self._level_rows(name) for name in inner.parameters}
        self._simplexes = [name for name in inner.parameters if not separable and self._is_whole_simplex(name)]
        #: Name -> the location and scale of z under its distribution, for the unknowns that are non-centred.
        self.noncentred: dict[str, tuple[Expr, Expr]] = {}
        for name in () if separable else transformed.priors:
            form = self._location_scale(name)
            if form and name not in self._with_ancestors(names_in(*form)):
                self.noncentred[name] = form

        # Graphs read these numbers as parameters that follow v, so that a change of them needs no new kernel.
        settings = {}
        for name in self.noncentred:
            settings[f"#precision {name}"] = settings[f"#measured {name}"] = np.zeros(inner.parameters[name].size)
        for name in inner.parameters:
            low, high = self._ends(name)
            if (low != low[0]).any() or (high != high[0]).any():
                settings |= {f"#low {name}": low, f"#high {name}": high}
        starts = np.cumsum([self.size, *map(len, settings.values())]).tolist()
        self.layout = inner.layout | dict(zip(settings, starts, strict=False))
        self._settings = np.concatenate([np.empty(0), *settings.values()])
        self._stages: dict[Expr, Stages] = {}

    def _ends(self, name: str) -> Array:
        return self._box[:, self.inner.positions([name])]

    def _level_rows(self, name: str) -> Rows:
        if name in self._transformed.priors:
            return self._transformed.prior_term(name).rows
        count = self.inner.parameters[name].size
        return Rows(count, {_LEVEL: np.arange(count, dtype=float)})

    def _is_whole_simplex(self, name: str) -> bool:
        remainder = self.inner.parameters[name].remainder
        return remainder is not None and bool((np.delete(self._ends(name), remainder, axis=1).T == (0, 1)).all())

    def _with_ancestors(self, names: list[str]) -> set[str]:
        """The names, and all those on which their non-centring depends."""
        parents = (names_in(*self.noncentred[name]) for name in names if name in self.noncentred)
        return set(names).union(*map(self._with_ancestors, parents))

    def _location_scale(self, name: str) -> tuple[Expr, Expr] | None:
        prior, leaf = self._transformed.priors[name], self.leaf(name)
        form = prior.distribution.unconstrained_form()
        if form is None or np.not_equal(self._ends(name).T, [form.low, form.high]).any():
            return None
        if not any(argument.expr.has_parameters for argument in prior.distribution.arguments()):
            return None
        location = form.location
        if math.isinf(form.low):  # centring may have shifted the coordinate
            location = location - substitute([prior.response], {leaf: ZERO})[0]
        if (location.by_row or form.scale.by_row) and self._has_other_index(leaf):
            return None if form.scale.by_row else (ZERO, form.scale)
        return location, form.scale

    def _has_other_index(self, leaf: Expr) -> bool:
        """Whether the model reads s[away], say, where the columns of its distribution hold for s[home] alone."""
        model = self._transformed.model
        factors = [*model.observations, *model.priors.values(), *model.latent_laws.values()]
        used = unknowns([*expressions_of(factors), *(condition.slack for condition in model.conditions)])
        return any(other.name == leaf.name and other is not leaf for other in used)

    def with_measurement(self, name: str, measured: Array, precision: Array) -> UnconstrainedTransform:
        """The transform that is non-centred by this measurement of each element's z. Its graphs are the same."""
        other = copy.copy(self)
        other._settings = self._settings.copy()
        for role, values in (("measured", measured), ("precision", precision)):
            start = self.layout[f"#{role} {name}"] - self.size
            other._settings[start : start + len(values)] = values
        return other

    # Graphs

    def leaf(self, name: str) -> Expr:
        """The leaf that runs over an unknown's elements on `rows[name]`."""
        model = self._transformed.model
        if self.inner.parameters[name].levels is None:
            return parameter(name)
        if name in self._transformed.priors:
            return (model.priors | model.latent_laws)[name].response
        return gather(name, column(_LEVEL))

    def stages(self, leaf: Expr) -> Stages:
        """One coordinate, or one a row, in terms of v."""
        if leaf not in self._stages:
            z, width = leaf, ONE
            if leaf.name in self.noncentred:
                location, scale = map(self.rewrite_inner, self.noncentred[leaf.name])
                ratio = _setting("precision", leaf) * scale * scale
                width = scale / ops.sqrt(1 + ratio)
                z = (location + ratio * _setting("measured", leaf)) / (1 + ratio) + width * leaf
            if f"#low {leaf.name}" in self.layout:
                low, high = _setting("low", leaf), _setting("high", leaf)
            else:
                low, high = map(constant, self._ends(leaf.name)[:, 0])
            value, log_slope = self._softmax(leaf, low, high) if leaf.name in self._simplexes else _box(z, low, high)
            block = self.inner.joint.get(leaf.name)
            if block is not None and not leaf.args:  # a single number's share of the Jacobian holds no other
                log_slope += substitute([block.log_jacobians[leaf.name]], {leaf: value})[0]
            elif block is not None and leaf.by_row:  # the rows share that of the whole vector
                joint = self.rewrite_inner(block.log_jacobians[leaf.name])
                log_slope += joint / self.rows[leaf.name].size
            self._stages[leaf] = Stages(z, width, value, log_slope + ops.log(width))
        return self._stages[leaf]

    def _softmax(self, leaf: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """The leaf is the log odds against the remainder. The Jacobian is the product of all the probabilities."""
        vector = self.inner.parameters[leaf.name]
        odds = (ops.exp(gather(leaf.name, j)) for j in range(vector.size) if j != vector.remainder)
        total = ops.log(sum(odds, ONE))
        held = ops.equal(low, high)
        return ops.where(held, low, ops.exp(leaf - total)), ops.where(held, _unused(leaf), leaf) - total

    def rewrite_inner(self, expr: Expr) -> Expr:
        """An expression in the solver's coordinates, rewritten in v."""
        replacements: dict[Expr, Expr] = {}
        for leaf in unknowns([expr]):
            value = self.stages(leaf).value
            logged = self.inner.logged[self.layout[leaf.name]]
            replacements |= {leaf: ops.log(value), ops.exp(leaf): value} if logged else {leaf: value}
        return substitute([expr], replacements)[0]

    def rewrite(self, expr: Expr) -> Expr:
        return self.rewrite_inner(self.inner.rewrite(expr))

    @cached_property
    def inner_coordinates(self) -> dict[str, Expr]:
        """Name -> the solver's coordinate on `rows[name]`, in terms of v."""
        return {name: self.rewrite_inner(self.leaf(name)) for name in self.rows}

    # Points

    def inputs(self, v: Array) -> Array:
        """What a graph in `layout` reads: v, then the settings."""
        if not len(self._settings):
            return v
        inputs = np.empty((len(v), self.size + len(self._settings)))
        inputs[:, : self.size] = v
        inputs[:, self.size :] = self._settings
        return inputs

    def by_element(self, v: Array, exprs: Mapping[str, Expr]) -> Array:
        """Each unknown's expression on its `rows`, side by side."""
        inputs = self.inputs(v)
        parts = [program([expr], self.layout).values(inputs, self.rows[name])[0] for name, expr in exprs.items()]
        return np.concatenate(parts, axis=1)

    def to_inner(self, v: Array) -> Array:
        """The solver's coordinates."""
        return self.by_element(v, self.inner_coordinates)

    def to_centred(self, v: Array) -> Array:
        """z, which means the same whatever the measurements are."""
        return self.by_element(v, {name: self.stages(self.leaf(name)).z for name in self.rows})

    def from_centred(self, z: Array) -> Array:
        """The inverse of `to_centred`."""
        v = z.copy()
        with np.errstate(all="ignore"):
            for _ in self.noncentred:  # each pass settles one more level of the hierarchy
                for name in self.noncentred:
                    leaf, at = self.leaf(name), self.inner.positions([name])
                    stages = self.stages(leaf)
                    centre = self.by_element(v, {name: substitute([stages.z], {leaf: ZERO})[0]})
                    v[:, at] = (z[:, at] - centre) / self.by_element(v, {name: stages.width})
        return v

    def from_inner(self, theta: Array, margin: Array | None = None) -> Array:
        """The inverse of `to_inner`. A point on a bound is moved inside by `margin`, by default 1 % of its size."""
        logged, (low, high) = self.inner.logged, self._box
        if margin is None:
            margin = np.where(logged | (theta == 0), 1.0, np.abs(theta)) / 100
        with np.errstate(all="ignore"):
            value = np.where(logged, np.exp(theta), theta)
            margin = np.minimum(np.where(logged, value * margin, margin), (high - low) / 10)
            gaps = np.array([value - low, high - value])
            below, above = np.where(np.isinf(gaps), 0, np.log(np.where(gaps > 0, gaps, margin)))
            z = np.where(self.bounded, below - above, value)
            for name in self._simplexes:
                at = self.inner.positions([name])
                shares = np.where(value[:, at] > 0, value[:, at], margin[..., at]) * (low[at] < high[at])
                remainder = 1 - shares.sum(axis=1, keepdims=True)
                z[:, at] = np.log(shares / np.where(remainder > 0, remainder, 1 / len(at) ** 2))
        return self.from_centred(np.where(low == high, 0.0, z))

    def constrain(self, theta: Array) -> Array:
        return self.inner.constrain(self.to_inner(theta))

    def unconstrain(self, values: Array) -> Array:
        return self.from_inner(self.inner.unconstrain(values))


def _setting(role: str, leaf: Expr) -> Expr:
    name = f"#{role} {leaf.name}"
    return gather(name, leaf.args[0]) if leaf.args else parameter(name)


def _unused(z: Expr) -> Expr:
    """The z of a fixed element is a standard normal that nothing reads, and so adds nothing to the evidence."""
    return -z * z / 2 - LOG_ROOT_2PI


def _box(z: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """A value between the bounds, and the log of its slope."""
    has_low, has_high = low > -math.inf, high < math.inf

    def by_bounds(both: Expr, only_low: Expr, only_high: Expr, neither: Expr) -> Expr:
        return ops.where(has_low, ops.where(has_high, both, only_low), ops.where(has_high, only_high, neither))

    value = by_bounds(low + (high - low) * ops.expit(z), low + ops.exp(z), high - ops.exp(-z), z)
    log_slope = by_bounds(ops.log(high - low) + ops.log_expit(z) + ops.log_expit(-z), z, -z, ZERO)
    return value, ops.where(ops.equal(low, high), _unused(z), log_slope)
