"""A test of the whole family: Anderson and Darling's statistic, against its values on data simulated and refitted."""

from functools import partial

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.refit import Simulated, replicate
from thetahat.estimate.status import Status
from thetahat.families.member import Member
from thetahat.inference.bootstrap import Resampling
from thetahat.inference.calibration import affordable_reps, evaluation_cost
from thetahat.inference.sequential import between_checks, is_quick, rank_suffices
from thetahat.inference.test_result import Test, doubts, simulated
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.ranks import Ranks, has_ranks, ranks
from thetahat.numerics.arrays import Array, Index
from thetahat.optimize.approximate import approximate_maxima
from thetahat.optimize.trust_region import first_dataset
from thetahat.work import progress

_CELLS = 400
#: The most replicates in one chunk.
_AT_ONCE = 1000
#: A narrower range of ranks is a point.
_POINT = 1e-8


@progress("Testing")
def goodness(optimum: Optimum, plan: Resampling) -> Test:
    """Test whether the data could have come from the fitted model. Several responses add their statistics."""
    likelihood, found = optimum.likelihood, doubts(optimum)
    factors = [factor for factor in likelihood.observations if factor.by_row]
    if not optimum.stepwise.likelihood.factorises:
        raise FitError(
            "Rows that share a latent or a covariance matrix are dependent, so goodness cannot test them. Use compare."
        )
    if not factors or not all(has_ranks(factor.distribution) for factor in factors):
        raise FitError("goodness needs rows whose values have an order, which these lack. Use compare.")
    simulator = likelihood.simulator_of_same_size()

    def statistics(estimates: Estimates, _: np.random.Generator) -> Array:
        totals = _total(estimates.likelihood, estimates.theta, estimates.rows, estimates.dataset_index)
        return np.where(estimates.converged, totals, np.nan)

    statistic = _total(simulator.likelihood, optimum.theta[None], simulator.observed, first_dataset(1)).item()
    reps, cost = plan.reps or affordable_reps(simulator.base.size), evaluation_cost(Estimates.of(optimum))
    sequential = plan.reps is None and not is_quick(cost, reps)
    at_once = max(1, min(simulator.chunk // 4, between_checks(cost) if sequential else _AT_ONCE))
    drawn = replicate(
        Simulated(simulator, optimum.theta),
        optimum.theta,
        statistics,
        reps,
        plan.seed,
        solver=partial(approximate_maxima, rough=optimum.has(Status.NONREGULAR)),
        most=at_once,
        until=partial(rank_suffices, statistic, reps) if sequential else None,
    )
    null = "; ".join(
        f"{factor.label} ~ {factor.distribution.name}{'' if isinstance(factor.distribution, Member) else '(…)'}"
        for factor in factors
    )
    return simulated(
        "Anderson-Darling", null, statistic, None, np.concatenate(drawn), found, reps if sequential else None
    )


def _total(likelihood: LogLikelihood, theta: Array, rows: Rows, dataset_index: Index) -> Array:
    total = np.zeros(len(theta))
    for factor in (factor for factor in likelihood.observations if factor.by_row):
        own = factor.own(rows)
        found = ranks(likelihood, factor, theta, own, dataset_index)
        if own.weights is not None:  # the gaps of a series
            found = Ranks(*(part[:, own.frequencies > 0] for part in found))
        exact = factor.is_exact and not (factor.distribution.discrete or factor.distribution.is_semicontinuous)
        on_edge = exact and any(end.has_parameters for end in factor.distribution.support()[:2])
        with np.errstate(all="ignore"):
            total += _of_points(found, on_edge) if exact else _of_ranges(found)
    return total


def _of_points(found: Ranks, on_edge: bool) -> Array:
    """A² itself. An estimated end of the support may lie on a value, which then counts as half a row inside it."""
    n = found.below.shape[1]
    lower, upper = np.sort(found.below, axis=1), np.sort(found.above, axis=1)
    if on_edge:
        lower, upper = (np.where(x < np.log(0.01 / n), np.log(0.5 / n), x) for x in (lower, upper))
    return np.asarray(-n - (lower + upper) @ np.arange(1, 2 * n, 2) / n)


def _of_ranges(found: Ranks) -> Array:
    """n·∫(F - u)²/(u(1 - u)) du, with each rank spread evenly over its range (Czado, Gneiting and Held 2009)."""
    count, n = found.below.shape
    angles = np.linspace(0, np.pi / 2, 2 * _CELLS + 1)
    u, widths = np.sin(angles[1::2]) ** 2, np.diff(np.sin(angles[::2]) ** 2)
    low, high = np.exp(found.below), np.exp(found.up_to)
    steep = np.where(high - low > _POINT, 1 / (high - low), 0.0)

    def beyond(places: Array, amounts: Array) -> Array:
        cells = np.searchsorted(u, places) + (_CELLS + 1) * np.arange(count)[:, None]
        totals = np.bincount(cells.ravel(), amounts.ravel(), count * (_CELLS + 1))
        return totals.reshape(count, -1).cumsum(axis=1)[:, :-1]

    slope = beyond(low, steep) - beyond(high, steep)
    share = (slope * u - beyond(low, steep * low) + beyond(high, steep * low + 1)) / n
    return np.asarray(n * ((share - u) ** 2 / (u * (1 - u))) @ widths)
