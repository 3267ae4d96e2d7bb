"""The change of variables that spreads every unknown over the whole real line, written into the graph.

    coordinate = box(z),    z = centre + width·v

`box` is exp or expit towards an unknown's bounds. The second step is only for an unknown whose law has free arguments,
as in u[g] ~ normal(0, tau). Its centre and width are the conditional mean and sd that the law would give together with
one normal measurement of z (Kleppe 2019, "Dynamically rescaled Hamiltonian Monte Carlo"). With no information in the
data that is the non-centred form, with much it is the centred one, and each level finds its own place between them.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from thetahat.engine import ops
from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE, ZERO, Expr, column, constant, gather, parameter, substitute, unknowns
from thetahat.engine.special.stable import LOG_ROOT_2PI
from thetahat.families.member import Member
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array

#: The index of the rows that have one level each.
LEVEL = "#level"


class Element(NamedTuple):
    """An element of an unknown at each stage. `value` is the coordinate, or its exp if that is a logarithm."""

    z: Expr
    width: Expr
    value: Expr
    log_jacobian: Expr


class UnconstrainingTransform:
    """Rewrites expressions in a problem's coordinates as expressions in v, which has the same names and positions."""

    def __init__(self, likelihood: LogLikelihood) -> None:
        self.likelihood, transform = likelihood, likelihood.transform
        self.logged = transform.logged
        ends = np.array([transform.low, transform.high])
        for name, unknown in transform.parameters.items():
            if self.logged[(at := transform.positions([name]))[0]]:
                ends[:, at] = unknown.low, unknown.high
        self.low, self.high = ends
        #: Name -> one number a level that the graph reads as a parameter, so that a change needs no new kernel.
        self.hyperparameters: dict[str, Array] = {}
        #: Name -> the location and scale of z under its law, for the unknowns that are rescaled.
        self.rescaled: dict[str, tuple[Expr, Expr]] = {}
        self._elements: dict[Expr, Element] = {}
        #: Name -> the position of the element that is the rest, for probability vectors that have no other bounds.
        self.simplexes = {name: j for name in transform.parameters if (j := self._remainder(name)) is not None}
        # Jeffreys' prior is chained to v one coordinate at a time, so under it no coordinate may depend on another.
        for name in () if likelihood.has_default_prior else likelihood.priors:
            if (found := self._location_scale(name)) and name not in self._reach(names_in(*found)):
                self.rescaled[name] = found
                self.hyperparameters |= {
                    f"#{role} {name}": np.zeros(len(self._ends(name)[0])) for role in ("weight", "aim")
                }
        for name in transform.parameters:
            low, high = self._ends(name)
            if (low != low[0]).any() or (high != high[0]).any():
                self.hyperparameters |= {f"#low {name}": low, f"#high {name}": high}

    def _ends(self, name: str) -> tuple[Array, Array]:
        at = self.likelihood.transform.positions([name])
        return self.low[at], self.high[at]

    def _remainder(self, name: str) -> int | None:
        at = self.likelihood.transform.parameters[name].remainder
        if at is None or self.likelihood.has_default_prior:
            return None
        return at if (np.delete(self._ends(name), at, axis=1).T == (0, 1)).all() else None

    def _reach(self, names: list[str]) -> set[str]:
        """The names, and all those on which their rescaling depends."""
        return set(names).union(*(self._reach(names_in(*self.rescaled[n])) for n in names if n in self.rescaled))

    def own_leaf(self, name: str) -> Expr:
        """The leaf of an unknown as its own law has it."""
        model = self.likelihood.model
        return (model.priors | model.latent_laws)[name].response

    def _location_scale(self, name: str) -> tuple[Expr, Expr] | None:
        law, leaf = self.likelihood.priors[name], self.own_leaf(name)
        family, (low, high) = law.distribution, self._ends(name)
        if not isinstance(family, Member) or not any(arg.has_parameters for arg in family.args):
            return None
        args = dict(zip(family.family.arguments, family.args, strict=True))
        found = None
        if np.isinf([low, high]).all() and family.name in ("normal", "student_t", "cauchy", "laplace", "logistic"):
            found = family.args[-2] - substitute([law.response], {leaf: ZERO})[0], family.args[-1]
        elif (low == 0).all() and (high == 1).all() and family.name == "beta":
            found = ops.log(args["a"] / args["b"]), ops.sqrt(_trigamma(args["a"]) + _trigamma(args["b"]))
        elif (low == 0).all() and np.isinf(high).all():
            if family.name == "lognormal":
                found = args["meanlog"], args["sdlog"]
            elif family.name == "gamma":
                found = ops.log(args["shape"] / args["rate"]), ops.sqrt(_trigamma(args["shape"]))
            elif family.name in ("half_normal", "half_cauchy", "exponential"):
                found = ops.log(args["scale"]) if "scale" in args else -ops.log(args["rate"]), ONE
        if found and any(part.by_row for part in found):
            # The columns of a law hold for its own index alone, not for s[away] where the law is about s[home].
            model = self.likelihood.model
            laws = [*model.observations, *model.priors.values(), *model.latent_laws.values()]
            used = unknowns([*(e for law in laws for e in law.expressions), *(c.slack for c in model.conditions)])
            if any(other.name == name and other is not leaf for other in used):
                return None if found[1].by_row else (ZERO, found[1])
        return found

    def element(self, leaf: Expr) -> Element:
        """One coordinate, or one a row, in terms of v."""
        if leaf not in self._elements:
            z, width = leaf, ONE
            if leaf.name in self.rescaled:
                location, scale = map(self.apply, self.rescaled[leaf.name])
                ratio = _knob("weight", leaf) * scale * scale
                width = scale / ops.sqrt(1 + ratio)
                z = (location + ratio * _knob("aim", leaf)) / (1 + ratio) + width * leaf
            if f"#low {leaf.name}" in self.hyperparameters:
                low, high = _knob("low", leaf), _knob("high", leaf)
            else:
                low, high = (constant(ends[0]) for ends in self._ends(leaf.name))
            value, slope = self._simplex(leaf, low, high) if leaf.name in self.simplexes else _box(z, low, high)
            self._elements[leaf] = Element(z, width, value, slope + ops.log(width))
        return self._elements[leaf]

    def _simplex(self, leaf: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """Log odds against the remainder. The Jacobian is the product of all the probabilities."""
        others = (j for j in range(len(self._ends(leaf.name)[0])) if j != self.simplexes[leaf.name])
        total, held = ops.log(sum((ops.exp(gather(leaf.name, j)) for j in others), ONE)), ops.equal(low, high)
        return ops.where(held, low, ops.exp(leaf - total)), ops.where(held, _idle(leaf), leaf) - total

    def apply(self, expr: Expr) -> Expr:
        """An expression in the coordinates, as one in v."""
        layout, replacements = self.likelihood.transform.layout, dict[Expr, Expr]()
        for leaf in unknowns([expr]):
            value = self.element(leaf).value
            logged = self.logged[layout[leaf.name]]
            replacements |= {leaf: ops.log(value), ops.exp(leaf): value} if logged else {leaf: value}
        return substitute([expr], replacements)[0]

    def leaf(self, name: str) -> Expr:
        """The leaf that runs over an unknown's elements: on the rows of its law, or on those of LEVEL."""
        if self.likelihood.transform.parameters[name].levels is None:
            return parameter(name)
        return self.own_leaf(name) if name in self.likelihood.priors else gather(name, column(LEVEL))

    def to_line(self, theta: Array, margin: Array) -> Array:
        """z for the coordinates. One on a bound is moved inside by `margin`."""
        with np.errstate(all="ignore"):
            value = np.where(self.logged, np.exp(theta), theta)
            margin = np.minimum(np.where(self.logged, value * margin, margin), (self.high - self.low) / 10)
            gaps = (value - self.low, self.high - value)
            below, above = (np.where(np.isinf(gap), 0, np.log(np.where(gap > 0, gap, margin))) for gap in gaps)
            z = np.where(np.isinf(self.low) & np.isinf(self.high), value, below - above)
            for name in self.simplexes:
                at = self.likelihood.transform.positions([name])
                shares = np.where(self.low[at] < self.high[at], np.maximum(value[:, at], margin[..., at]), 0)
                z[:, at] = np.log(shares / np.maximum(1 - shares.sum(axis=1, keepdims=True), 1 / len(at) ** 2))
        return np.where(self.low == self.high, 0.0, z)


def _knob(role: str, leaf: Expr) -> Expr:
    name = f"#{role} {leaf.name}"
    return gather(name, leaf.args[0]) if leaf.args else parameter(name)


def _trigamma(x: Expr) -> Expr:
    """Roughly: it has the right limits, and any width gives the right posterior."""
    return (1 + 1 / x) / x


def _idle(z: Expr) -> Expr:
    """The z of a fixed element is a standard normal that nothing reads, and so adds nothing to the evidence."""
    return -z * z / 2 - LOG_ROOT_2PI


def _box(z: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr]:
    """A value between the bounds, and the log of its slope."""
    below, above, held = low > -math.inf, high < math.inf, ops.equal(low, high)
    both = low + (high - low) * ops.expit(z)
    slope = ops.log(high - low) + ops.log_expit(z) + ops.log_expit(-z)
    value = ops.where(below, ops.where(above, both, low + ops.exp(z)), ops.where(above, high - ops.exp(-z), z))
    slope = ops.where(below, ops.where(above, slope, z), ops.where(above, -z, 0))
    return value, ops.where(held, _idle(z), slope)
