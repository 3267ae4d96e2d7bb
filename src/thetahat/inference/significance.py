"""Likelihood-ratio tests, of constraints or of a nested fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import Simulated, replicate
from thetahat.estimate.status import Status
from thetahat.findings import Finding
from thetahat.inference import sequential
from thetahat.inference.asymptotic_tails import TailLaw, log_chi2_tail
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.calibration import BUDGET, SMALL_SAMPLE, affordable_reps, evaluation_cost, rows_per_parameter
from thetahat.inference.hypothesis import best_under, read_hypothesis
from thetahat.inference.nesting import check_same_data, embedding, joint_rows
from thetahat.inference.normal_errors import f_tail, normal_errors
from thetahat.inference.null_shape import NullShape, null_shape
from thetahat.inference.profiles import beats_maximum
from thetahat.inference.restricted import check_comparable, constrained_coordinates, wald_test
from thetahat.inference.test_result import Test, doubts, in_sigmas, simulated
from thetahat.likelihood.base import Simulator
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.approximate import approximate_maxima
from thetahat.optimize.objective import Objective
from thetahat.optimize.result import OptimizeResult
from thetahat.work import progress

METHODS = ("auto", "chi2", "simulation", "asymptotic")
#: Below this many informative rows per parameter, a regular statistic is scaled to its simulated mean.
_TINY_SAMPLE = 10
_BARTLETT_REPS = 2000
#: Constraints whose unit gradients are this near to dependent are one constraint, written twice.
_DEPENDENT = 1e-8
#: A null fit that stopped with a smaller Newton decrement has the statistic right to a hundredth.
_CLOSE_ENOUGH = 1e-2
#: Replicates in one chunk. A search holds many starts for each, so then they are fewer.
_AT_ONCE, _AT_ONCE_WITH_SEARCH = 2000, 250
_NAME = "Likelihood-ratio"


@dataclass(frozen=True)
class _FittedNull:
    """A null hypothesis at its best fit."""

    text: str
    df: int
    value: float
    #: The coordinates of the full model that it restricts, and that model's shape there, if it is known.
    tested: Mask
    shape: NullShape | None
    #: What draws data from it, at which point, and what fits it to them.
    simulator: Callable[[], Simulator]
    theta: Array
    refit: Callable[[Objective, Array, Index, bool], OptimizeResult]
    findings: tuple[Finding, ...]


def independent_constraints(gradients: Array) -> int:
    """The rank of the constraints' gradients, whatever the size of each."""
    sizes = np.abs(gradients).max(axis=1, keepdims=True)
    return int(np.linalg.matrix_rank(gradients / np.where(sizes > 0, sizes, 1.0), _DEPENDENT))


def stopped_short(converged: bool, decrement: float) -> bool:
    """Whether the fit under the null may have enough left to gain to change the statistic."""
    return not converged and decrement > _CLOSE_ENOUGH


def suits_bartlett(optimum: Optimum, budget: float = BUDGET) -> bool:
    """Whether the sample is small enough to need Bartlett's correction, and the budget allows for it."""
    estimates = Estimates.of(optimum)
    if rows_per_parameter(estimates)[0] >= _TINY_SAMPLE or evaluation_cost(estimates) * _BARTLETT_REPS > budget:
        return False
    return not (optimum.likelihood.has_prior or optimum.has(Status.SEPARATED))


@progress("Testing")
def of_constraints(optimum: Optimum, null: object, method: str, plan: Resampling) -> Test:
    """Test equalities among the parameters."""
    found = doubts(optimum)
    constraints = read_hypothesis(optimum, null)
    if (
        optimum.likelihood.is_restricted
        and optimum.likelihood.fixed_effects[constrained_coordinates(constraints)].any()
    ):
        return wald_test(optimum, constraints, method)
    best = best_under(optimum, constraints, plan.seed)
    theta = best.theta[0]
    gradients = np.nan_to_num(constraints.gradients(theta)) * optimum.free
    scaled = gradients * np.where(optimum.likelihood.transform.logged, 1.0, optimum.unit)
    df = independent_constraints(scaled)
    tested = (gradients != 0).any(axis=0)
    shape = null_shape(optimum, theta, tested) if np.isfinite(best.value[0]) else None
    if shape is not None and not df:  # as for a^2 = 0, whose gradient vanishes
        shape = replace(shape, on_boundary=True)
    if shape is not None and not shape.needs_search and stopped_short(best.converged[0], best.decrement[0]):
        message = f"The fit under {constraints.text} did not converge, so the statistic may be too large."
        found += (Finding("not_converged", (), message, grave=True),)
    hypothesis = _FittedNull(
        constraints.text,
        max(df, 1),
        float(best.value[0]),
        tested,
        shape,
        optimum.likelihood.simulator,
        theta,
        constraints.maximise,
        found,
    )
    return _test(optimum, hypothesis, method, plan)


@progress("Testing")
def of_nested(one: Optimum, other: Optimum, method: str, plan: Resampling) -> Test:
    """Test the fit with fewer parameters against the other, which must contain it."""
    found = doubts(one, other)
    if one.likelihood.has_prior or other.likelihood.has_prior:
        raise FitError('Fits with priors cannot be tested against each other. Test a constraint, or use method="ml".')
    small, large = sorted((one, other), key=lambda optimum: optimum.n_determined)
    check_same_data(small.likelihood, large.likelihood)
    check_comparable(small.likelihood, large.likelihood)
    if small.n_determined == large.n_determined:
        raise FitError("The fits have equally many parameters, so neither is nested in the other. Use compare.")
    theta, tested = embedding(small, large)
    errors = normal_errors(Estimates.of(large))
    if errors and normal_errors(Estimates.of(small)):
        tested &= ~errors.noise  # free in both, whatever its names
    shape = null_shape(large, theta, tested)
    if small.likelihood.model.latents.keys() != large.likelihood.model.latents.keys():
        shape = replace(shape, on_boundary=True)
    hypothesis = _FittedNull(
        "; ".join(line.strip() for line in small.likelihood.model.text.strip().splitlines()),
        large.n_determined - small.n_determined,
        small.value,
        tested,
        shape,
        lambda: small.likelihood.simulator(joint_rows(small.likelihood, large.likelihood)),
        small.theta,
        lambda objective, start, dataset_index, rough: approximate_maxima(objective, start, dataset_index, rough=rough),
        found,
    )
    return _test(large, hypothesis, method, plan)


def _test(optimum: Optimum, null: _FittedNull, method: str, plan: Resampling) -> Test:
    if method not in METHODS:
        raise ModelError(f"A test has no method {method!r}.{suggestion(str(method), METHODS)}")
    statistic, found = 2 * (optimum.value - null.value), null.findings
    if null.shape is not None and null.shape.needs_search:  # that a weak signal is undetermined is what is tested
        found = tuple(finding for finding in found if finding.kind != "unidentified")
    if beats_maximum(-statistic, optimum.value):
        message = (
            f"The null fits {-statistic / 2:.3g} better in log-likelihood than the full model, whose fit is therefore "
            "not the best one. Try start values or another seed."
        )
        found += (Finding("not_converged", (), message, grave=True),)
    statistic = max(statistic, 0.0)
    estimates = Estimates.of(optimum)
    asymptotic = Test(_NAME, null.text, statistic, null.df, float(special.chdtrc(null.df, statistic)), "chi2", found)
    if method == "chi2" or null.shape is None or (method == "asymptotic" and null.shape.is_regular):
        return _with_logarithm(asymptotic)
    if method == "auto" and null.shape.is_regular and not optimum.likelihood.priors:
        size, errors = rows_per_parameter(estimates)[0], normal_errors(estimates)
        if size < SMALL_SAMPLE and errors is not None and errors.df[0] > 0 and not (null.tested & errors.noise).any():
            return replace(asymptotic, pvalue=f_tail(statistic, null.df, errors.n[0], errors.df[0]), method="f")
        if not suits_bartlett(optimum):
            return _with_logarithm(asymptotic)
        return _by_bartlett(optimum, null, null.shape, asymptotic, plan)
    return _irregular(optimum, null, null.shape, asymptotic, method, plan)


def _by_bartlett(optimum: Optimum, null: _FittedNull, shape: NullShape, chi2: Test, plan: Resampling) -> Test:
    """The statistic scaled to its simulated mean, unless that would take long and could not change the verdict."""
    until = None
    if plan.reps is None and not sequential.is_quick(evaluation_cost(Estimates.of(optimum)), _BARTLETT_REPS):
        if not sequential.may_change_verdict(chi2.pvalue):
            return _with_logarithm(chi2)
        until = partial(sequential.mean_suffices, chi2.statistic, null.df)
    drawn = _simulate(optimum, null, shape, plan.reps or _BARTLETT_REPS, plan.seed, until)
    result = simulated(_NAME, null.text, chi2.statistic, null.df, drawn, chi2.findings)
    if not np.isfinite(result.pvalue) or np.nanmean(drawn) <= 0:
        return chi2
    pvalue = sequential.bartlett_pvalue(chi2.statistic, null.df, float(np.nanmean(drawn)))
    return replace(result, pvalue=float(pvalue), method="bartlett")


def _with_logarithm(test: Test) -> Test:
    """A χ² test whose significance is finite even if its p-value underflows."""
    if test.pvalue > 0 or test.df is None:
        return test
    return replace(test, log_pvalue=float(log_chi2_tail(test.df, np.asarray(test.statistic))))


def _tail_law(optimum: Optimum, null: _FittedNull, shape: NullShape) -> TailLaw | None:
    """The law that holds in large samples, if one is known. With a search, it is yet to be calibrated."""
    if shape.singular or optimum.has(Status.NONREGULAR) or optimum.likelihood.priors:
        return None
    df = max(null.df - int((shape.vanished & null.tested).sum()), 1)
    if shape.vanished.any():
        return TailLaw(df, shape.on_boundary and df == 1, int(shape.vanished.sum()))
    others_are_regular = not (optimum.doubtful & ~null.tested).any()
    return TailLaw(1, True) if shape.on_boundary and df == 1 and others_are_regular else None


def _irregular(
    optimum: Optimum, null: _FittedNull, shape: NullShape, chi2: Test, method: str, plan: Resampling
) -> Test:
    """The test by simulation; or by an asymptotic law, if that is asked for or the statistic is out of reach."""
    law = None if method == "simulation" else _tail_law(optimum, null, shape)
    if method == "asymptotic" and law is None:
        raise FitError(f'No asymptotic law is known for the statistic under {null.text}. Use method="simulation".')
    cost = evaluation_cost(Estimates.of(optimum)) * shape.cost
    reps = plan.reps or affordable_reps(cost)
    saves_time = method == "auto" and plan.reps is None and not sequential.is_quick(cost, reps)
    if law is not None and not law.searched:
        by_law = _by_law(replace(chi2, one_sided=True), law)
        if method == "asymptotic" or (saves_time and sequential.is_far_below_levels(by_law.pvalue)):
            return by_law
    until = partial(sequential.rank_suffices, chi2.statistic, reps) if saves_time else None
    drawn = _simulate(optimum, null, shape, reps, plan.seed, until)
    result = simulated(_NAME, null.text, chi2.statistic, null.df, drawn, chi2.findings, reps if saves_time else None)
    result = replace(result, one_sided=shape.on_boundary)
    drawn = drawn[~np.isnan(drawn)]
    if law is not None and law.searched:
        law = law.calibrated(drawn)
    if law is None or not len(drawn) or chi2.statistic <= law.reference or not law.agrees_with(drawn):
        return result
    is_out_of_reach = chi2.statistic > drawn.max()
    return _by_law(result, law) if is_out_of_reach or method == "asymptotic" else result


def _by_law(test: Test, law: TailLaw) -> Test:
    statistic = np.asarray(test.statistic)
    logarithm = float(law.log_tail(statistic))
    test = replace(test, pvalue=math.exp(logarithm), log_pvalue=logarithm, method="chernoff")
    if not law.searched:
        return test
    return replace(
        test, method="look_elsewhere", local_sigma=in_sigmas(float(law.log_local(statistic)), test.one_sided)
    )


def _simulate(
    optimum: Optimum,
    null: _FittedNull,
    shape: NullShape,
    reps: int,
    seed: int,
    until: Callable[[list[Array]], bool] | None,
) -> Array:
    """The statistic on data drawn under the null, `until` the chunks so far suffice: NaN where a fit failed."""
    at_once = _AT_ONCE_WITH_SEARCH if shape.needs_search else _AT_ONCE
    if until is not None:
        at_once = min(at_once, sequential.between_checks(evaluation_cost(Estimates.of(optimum)) * shape.cost))
    rough, full = optimum.has(Status.NONREGULAR), optimum.likelihood.simulator().likelihood

    def statistics(under_null: Estimates, rng: np.random.Generator) -> Array:
        highest = shape.maximum(full.on(under_null.rows), under_null.dataset_index, rng, rough)
        with np.errstate(invalid="ignore"):
            return np.where(under_null.converged, 2 * np.maximum(highest - under_null.value, 0), np.nan)

    drawn = replicate(
        Simulated(null.simulator(), null.theta),
        null.theta,
        statistics,
        reps,
        seed,
        solver=lambda objective, start, dataset_index: null.refit(objective, start, dataset_index, rough),
        most=at_once,
        until=until,
        label="Simulating the null",
    )
    return np.concatenate(drawn)
