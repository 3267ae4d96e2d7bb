"""A conjugate posterior in closed form: its draws, its evidence, its marginals and its predictive distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from thetahat.bayes.conjugacy import (
    BetaPosterior,
    Block,
    DirichletPosterior,
    GammaPosterior,
    RegressionPosterior,
    at_value,
    is_linear_in,
)
from thetahat.bayes.draws import Evidence, PosteriorDraws, shape_of
from thetahat.bayes.marginals import AffineMarginal, BetaMarginal, ExactMarginal, GammaPowerMarginal, StudentMarginal
from thetahat.bayes.priors import without_prior
from thetahat.engine.algebra import power_of
from thetahat.engine.derivatives import gradient
from thetahat.engine.graph import ZERO, Expr, column, constant, parameter, unknowns
from thetahat.engine.interpreter import on_rows
from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.families import FAMILIES
from thetahat.families.base import Distribution
from thetahat.families.member import Member
from thetahat.families.traits import IDENTITY, Event, GaussianForm
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array, Index


class ExactPredictive(NamedTuple):
    """The distribution of new observations, which reads no unknown, the rows that it reads, and its mean's marginal."""

    law: Distribution
    rows: Rows
    mean: ExactMarginal | None


class Exact:
    """The independent blocks of a conjugate posterior."""

    def __init__(self, likelihood: LogLikelihood, blocks: Sequence[Block]) -> None:
        self.likelihood = likelihood
        self._regression = next((block for block in blocks if isinstance(block, RegressionPosterior)), None)
        single = [block.precision if isinstance(block, RegressionPosterior) else block for block in blocks]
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
            at = transform.positions([name])
            shape = count, len(at)
            if isinstance(block, BetaPosterior):
                values[:, at] = rng.beta(block.a, block.b, shape)
            elif isinstance(block, DirichletPosterior):
                values[:, at] = rng.dirichlet(block.alpha, count)
            else:
                gamma = np.maximum(rng.gamma(block.shape, 1 / block.rate, shape), 1e-300)
                values[:, at] = block.sign * gamma ** (1 / block.power)
        theta = transform.unconstrain(values)
        if fit := self._regression:
            noise = rng.standard_normal((count, len(fit.mean))) @ fit.root.T
            if fit.precision:
                noise /= np.abs(values[:, [transform.layout[fit.precision.name]]]) ** (fit.precision.power / 2)
            theta[:, fit.positions] = fit.mean + noise
        return theta

    def outcome(self, draws: int, rng: np.random.Generator) -> PosteriorDraws:
        """Draws and the evidence."""
        shape = shape_of(draws)
        return PosteriorDraws(
            "exact", self.draw(math.prod(shape), rng).reshape(*shape, -1), Evidence(self._evidence(), 0.0)
        )

    def _evidence(self) -> float:
        """Likelihood × prior / posterior, which is the same at every point. Flat priors count as 1."""
        transform = self.likelihood.transform
        log_posterior = 0.0
        values = np.zeros(transform.size)
        for name, block in self._named.items():
            at = transform.positions([name])
            if isinstance(block, GammaPosterior):
                values[at] = block.sign * (block.shape / block.rate) ** (1 / block.power)
                density = block.shape * (np.log(block.shape) - 1) - special.gammaln(block.shape)
                log_posterior += (density + np.log(np.abs(block.power / values[at]))).sum()
                continue
            alpha = np.array([block.a, block.b]) if isinstance(block, BetaPosterior) else block.alpha[:, None]
            shares = alpha / alpha.sum(axis=0)
            values[at] = shares[0] if isinstance(block, BetaPosterior) else shares[:, 0]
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
        return [name for name in covered if isinstance(self._named.get(name), BetaPosterior | DirichletPosterior)]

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
            moments[:] = StudentMarginal(
                self._df, pushed[:, 0], self._spread * np.linalg.norm(pushed[:, 1:], axis=1)
            ).moments()
        for name in self._named:
            moments[:, transform.positions([name])] = self._element(name, slice(None), 1.0).moments()
        return moments[0], moments[1]

    def _element(self, name: str, at: Index | slice, power: float) -> ExactMarginal:
        """Of sign·|element|^power."""
        block = self._named[name]
        if isinstance(block, GammaPosterior):
            magnitude = GammaPowerMarginal(block.shape[at], block.rate[at], power / block.power)
            return magnitude if block.sign > 0 else AffineMarginal(magnitude, np.array(block.sign))
        if isinstance(block, DirichletPosterior):
            return BetaMarginal(block.alpha[at], block.alpha.sum() - block.alpha[at])
        return BetaMarginal(block.a[at], block.b[at])

    def marginal(self, expr: Expr, rows: Rows = NO_ROWS) -> ExactMarginal | None:
        """The posterior of an expression on each row, if it is linear in the coefficients or in one element."""
        likelihood, leaves = self.likelihood, unknowns([expr])
        if (fit := self._regression) and leaves and is_linear_in(expr, fit.names):
            theta, internal = np.zeros((1, likelihood.transform.size)), likelihood.transform.rewrite(expr)
            theta[0, fit.positions] = fit.mean
            spread = np.linalg.norm(likelihood.jacobian(internal, theta, rows)[0][:, fit.positions] @ fit.root, axis=1)
            return StudentMarginal(self._df, likelihood.evaluate([internal], theta, rows)[0, 0], self._spread * spread)
        if len(leaves) != 1 or (name := leaves[0].name) not in self._named:
            return None
        leaf = leaves[0]
        at = _levels(leaf, rows)
        if is_linear_in(expr, [name]):
            factor, shift = gradient(expr, [leaf])[0], at_value(expr, leaf, 0)
            return AffineMarginal(self._element(name, at, 1.0), on_rows(factor, rows), on_rows(shift, rows))
        block = self._named[name]
        if isinstance(block, GammaPosterior) and (power := power_of(expr, leaf)):
            factor = block.sign * at_value(expr, leaf, block.sign)
            return AffineMarginal(self._element(name, at, power), on_rows(factor, rows))
        return None

    def predictive(self, observation: Factor, rows: Rows) -> ExactPredictive | None:
        """For one of the model's observations. None for a lognormal, whose log is the Student's t."""
        distribution = observation.distribution
        leaves = unknowns(observation.expressions)
        form = distribution.gaussian()
        if not leaves or (form and form.link != IDENTITY):
            return None
        mean = None if distribution.event is Event.LABEL else self.marginal(distribution.mean(), rows)
        if form:
            return self._normal_predictive(form, rows, mean)
        leaf = leaves[0]
        block = self._named[leaf.name]
        if isinstance(block, DirichletPosterior):
            prior = [constant(alpha) for alpha in block.alpha]
        else:
            at = _levels(leaf, rows)
            a, b = (block.a, block.b) if isinstance(block, BetaPosterior) else (block.shape, block.rate)
            prior, rows = _as_columns([a[at], b[at]], rows)
        if isinstance(block, GammaPosterior):
            distribution = distribution.map(lambda expr: at_value(expr, leaf, block.sign))
        compound = distribution.compound(*prior)
        return None if compound is None else ExactPredictive(compound, rows, mean)

    def _normal_predictive(self, form: GaussianForm, rows: Rows, mean: ExactMarginal | None) -> ExactPredictive:
        precision = self._regression.precision if self._regression else None
        sd = at_value(form.sd, parameter(precision.name), precision.sign) if precision else form.sd
        centre = (
            mean
            if isinstance(mean, StudentMarginal)
            else StudentMarginal(self._df, on_rows(form.mean, rows), np.zeros(()))
        )
        args, rows = _as_columns([centre.loc, np.hypot(centre.scale, self._spread * on_rows(sd, rows))], rows)
        if precision:
            return ExactPredictive(Member(FAMILIES["student_t"], [constant(self._df), *args]), rows, mean)
        return ExactPredictive(Member(FAMILIES["normal"], args), rows, mean)


def _as_columns(values: Sequence[Array], rows: Rows) -> tuple[list[Expr], Rows]:
    """Leaves that read these values, and the rows with their columns added."""
    added = {f"#{i}": np.ascontiguousarray(np.broadcast_to(x, rows.size)) for i, x in enumerate(values)}
    return [column(name) for name in added], Rows(rows.size, {**rows.columns, **added})


def _levels(leaf: Expr, rows: Rows) -> Index:
    """Which of an unknown's elements each row reads."""
    return on_rows(leaf.args[0] if leaf.args else ZERO, rows).astype(np.intp)


def _log_dirichlet(alpha: Array, shares: Array) -> float:
    """Summed over independent vectors, which are the columns."""
    terms = (alpha - 1) * np.log(shares) - special.gammaln(alpha)
    return float(terms.sum() + special.gammaln(alpha.sum(axis=0)).sum())
