"""A conjugate posterior in closed form: its draws, its evidence, its marginals and its predictive distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.bayes.conjugacy import Block, Proportions, Rates, Regression, Shares, is_linear_in, power_of
from thetahat.bayes.marginals import Affine, Beta, GammaPower, Marginal, Student
from thetahat.bayes.outcome import Evidence, Outcome, shape_of
from thetahat.bayes.priors import without_prior
from thetahat.engine.algebra import names_in
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ONE, ZERO, Expr, column, constant, parameter, substitute, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.families import FAMILIES
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.families.vector import Categorical, VectorPart
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index


class Predictive(NamedTuple):
    """The distribution of new observations, which reads no unknown, the rows that it reads, and its mean's marginal."""

    law: Distribution
    rows: Rows
    mean: Marginal | None


class Exact:
    """The independent blocks of a conjugate posterior."""

    def __init__(self, likelihood: LogLikelihood, blocks: Sequence[Block]) -> None:
        self.likelihood = likelihood
        self._regression = next((block for block in blocks if isinstance(block, Regression)), None)
        single = [block.precision if isinstance(block, Regression) else block for block in blocks]
        self._named = {block.name: block for block in single if block is not None}
        precision = self._regression.precision if self._regression else None
        #: The coefficients are Student's t with these degrees of freedom, and their root times this as its scale.
        self._df = 2 * float(precision.shape[0]) if precision else math.inf
        self._spread = math.sqrt(precision.rate[0] / precision.shape[0]) if precision else 1.0

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Independent draws, in the coordinates."""
        transform = self.likelihood.transform
        values = np.zeros((count, transform.size))
        for name, block in self._named.items():
            shape = count, len(at := transform.positions([name]))
            if isinstance(block, Proportions):
                values[:, at] = rng.beta(block.a, block.b, shape)
            elif isinstance(block, Shares):
                values[:, at] = rng.dirichlet(block.alpha, count)
            else:
                values[:, at] = np.maximum(rng.gamma(block.shape, 1 / block.rate, shape), 1e-300) ** (1 / block.power)
        theta = transform.unconstrain(values)
        if fit := self._regression:
            noise = rng.standard_normal((count, len(fit.mean))) @ fit.root.T
            if fit.precision:
                noise /= values[:, [transform.layout[fit.precision.name]]] ** (fit.precision.power / 2)
            theta[:, fit.positions] = fit.mean + noise
        return theta

    def outcome(self, draws: int, rng: np.random.Generator) -> Outcome:
        """Draws and the evidence."""
        shape = shape_of(draws)
        return Outcome("exact", self.draw(math.prod(shape), rng).reshape(*shape, -1), Evidence(self._evidence(), 0.0))

    def _evidence(self) -> float:
        """Likelihood × prior / posterior, which is the same at every point. Flat priors count as 1."""
        transform, log_posterior = self.likelihood.transform, 0.0
        values = np.zeros(transform.size)
        for name, block in self._named.items():
            at = transform.positions([name])
            if isinstance(block, Rates):
                rate = block.shape / block.rate
                values[at] = rate ** (1 / block.power)
                density = block.shape * (np.log(block.shape) - 1) - special.gammaln(block.shape)
                log_posterior += (density + np.log(abs(block.power) / values[at])).sum()
                continue
            alpha = np.array([block.a, block.b]) if isinstance(block, Proportions) else block.alpha[:, None]
            shares = alpha / alpha.sum(axis=0)
            values[at] = shares[0] if isinstance(block, Proportions) else shares[:, 0]
            log_posterior += _log_dirichlet(alpha, shares)
            if name in self.normalised:
                log_posterior -= _log_dirichlet(np.full(alpha.shape, 0.5), shares)
        theta = transform.unconstrain(values)
        if fit := self._regression:
            theta[fit.positions] = fit.mean
            log_posterior -= np.log(np.abs(np.diag(fit.root)) * self._spread * math.sqrt(math.tau)).sum()
        return float(self.likelihood.without_default_prior().value(theta[None])[0] - log_posterior)

    @property
    def normalised(self) -> list[str]:
        """The parameters whose Jeffreys prior is a beta or a Dirichlet, and so is proper."""
        covered = without_prior(self.likelihood.model) if self.likelihood.has_default_prior else []
        return [name for name in covered if isinstance(self._named.get(name), Proportions | Shares)]

    def block_of(self, name: str) -> str:
        """One name for all the unknowns that are not independent of this one."""
        fit = self._regression
        return "" if fit and (name in fit.names or self._named[name] is fit.precision) else name

    def elements(self) -> tuple[Array, Array]:
        """The mean and the variance of each of the user's parameters."""
        transform = self.likelihood.transform
        moments = np.zeros((2, transform.size))
        if fit := self._regression:
            directions = np.zeros((transform.size, 1 + len(fit.mean)))
            directions[fit.positions] = np.column_stack([fit.mean, fit.root])
            pushed = transform.jvp(np.zeros(transform.size), directions)
            moments[:] = Student(self._df, pushed[:, 0], self._spread * np.linalg.norm(pushed[:, 1:], axis=1)).moments()
        for name in self._named:
            moments[:, transform.positions([name])] = self._element(name, slice(None), 1.0).moments()
        return moments[0], moments[1]

    def _element(self, name: str, at: Index | slice, power: float) -> Marginal:
        block = self._named[name]
        if isinstance(block, Rates):
            return GammaPower(block.shape[at], block.rate[at], power / block.power)
        if isinstance(block, Shares):
            return Beta(block.alpha[at], block.alpha.sum() - block.alpha[at])
        return Beta(block.a[at], block.b[at])

    def marginal(self, expr: Expr, rows: Rows = NO_ROWS) -> Marginal | None:
        """The posterior of an expression on each row, if it is linear in the coefficients or in one element."""
        likelihood, leaves = self.likelihood, unknowns([expr])
        if (fit := self._regression) and leaves and is_linear_in(expr, fit.names):
            theta, internal = np.zeros((1, likelihood.transform.size)), likelihood.transform.rewrite(expr)
            theta[0, fit.positions] = fit.mean
            spread = np.linalg.norm(likelihood.jacobian(internal, theta, rows)[0][:, fit.positions] @ fit.root, axis=1)
            return Student(self._df, likelihood.evaluate([internal], theta, rows)[0, 0], self._spread * spread)
        if len(leaves) != 1 or (name := leaves[0].name) not in self._named:
            return None
        leaf = leaves[0]
        at = _levels(leaf, rows)
        if is_linear_in(expr, [name]):
            factor, shift = gradient(expr, [leaf])[0], substitute([expr], {leaf: ZERO})[0]
            return Affine(self._element(name, at, 1.0), on_rows(factor, rows), on_rows(shift, rows))
        if isinstance(self._named[name], Rates) and (power := power_of(expr, leaf)):
            return Affine(self._element(name, at, power), on_rows(substitute([expr], {leaf: ONE})[0], rows))
        return None

    def predictive(self, line: Factor, rows: Rows) -> Predictive | None:
        """For a line of the model, in the user's parameters. None for a lognormal, whose log is the Student's t."""
        law, names = line.distribution, names_in(*line.expressions)
        if not names:
            return None
        if isinstance(block := self._named.get(names[0]), Shares):
            alpha, whole = tuple(map(constant, block.alpha)), constant(block.alpha.sum())
            if isinstance(law, Categorical):
                return Predictive(replace(law, weights=alpha, whole=whole), rows, None)
            assert isinstance(law, VectorPart)
            polya = VectorPart("dirichlet_multinomial", law.group, law.position, alpha[law.position], whole, law.trials)
            return Predictive(polya, rows, self.marginal(law.mean(), rows))
        if not isinstance(law, Member) or law.name == "lognormal":
            return None
        mean = self.marginal(law.mean(), rows)
        family, args = self._compound(law, rows, mean)
        columns = {f"#{i}": np.ascontiguousarray(np.broadcast_to(x, rows.size)) for i, x in enumerate(args)}
        compound = Member(FAMILIES[family], [column(name) for name in columns])
        return Predictive(compound, Rows(rows.size, {**rows.columns, **columns}), mean)

    def _compound(self, law: Member, rows: Rows, mean: Marginal | None) -> tuple[str, list[Array | float]]:
        if law.name == "normal":
            assert self._regression is not None
            precision = self._regression.precision
            sd = on_rows(substitute([law.args[1]], {parameter(precision.name): ONE} if precision else {})[0], rows)
            loc, doubt = (mean.loc, mean.scale) if isinstance(mean, Student) else (on_rows(law.args[0], rows), 0.0)
            scale = np.hypot(doubt, self._spread * sd)
            return ("student_t", [self._df, loc, scale]) if precision else ("normal", [loc, scale])
        leaf = unknowns(law.args)[0]
        block, at = self._named[leaf.name], _levels(leaf, rows)
        if isinstance(block, Proportions):
            trials = on_rows(law.args[0] if law.name == "binomial" else ONE, rows)
            return "beta_binomial", [trials, block.a[at], block.b[at]]
        assert isinstance(block, Rates)
        shape, scale = block.shape[at], on_rows(substitute(law.args, {leaf: ONE})[0], rows) / block.rate[at]
        return ("negative_binomial", [shape * scale, shape]) if law.name == "poisson" else ("lomax", [shape, 1 / scale])


def _levels(leaf: Expr, rows: Rows) -> Index:
    """Which of an unknown's elements each row reads."""
    return on_rows(leaf.args[0] if leaf.args else ZERO, rows).astype(np.intp)


def _log_dirichlet(alpha: Array, shares: Array) -> float:
    """Summed over independent vectors, which are the columns."""
    terms = (alpha - 1) * np.log(shares) - special.gammaln(alpha)
    return float(terms.sum() + special.gammaln(alpha.sum(axis=0)).sum())
