"""Cut-offs from the signed root's simulated distribution, each tail apart (DiCiccio, Martin and Stern 2001)."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import special

from thetahat.engine.graph import unknowns
from thetahat.estimate.estimates import Estimates
from thetahat.estimate.refit import Simulated, replicate
from thetahat.inference.poles import regions_with_poles
from thetahat.inference.profiles import Profiles, involved
from thetahat.likelihood.base import Simulator
from thetahat.numerics.arrays import Array, Index, Mask
from thetahat.optimize.approximate import approximate_maxima
from thetahat.optimize.constrained import QuadraticPenalty

#: The penalty that holds a target near its true value, over the profile's curvature.
_RHO = 100.0
#: Roots closer than this are the same outcome, and a smaller one is 0.
_TIE = 0.01
#: With fewer usable replicates than this share, the rest say little.
_USABLE = 0.5
#: Replicates for a first round, which only finds the place at which to draw the rest.
_PILOT = 400
#: Outcomes that have less than this share of a tail's probability are too rare to move its cut-off.
_RARE = 0.25
#: For discrete data the tail probability is a staircase, so there are this many rounds, each with a shorter step.
_DISCRETE_ROUNDS, _DAMPING = 3, 0.25
#: A simulated tail probability is kept this far from 0 and 1, which is about what the replicates can resolve.
_LEAST_TAIL = 1e-4
#: Many runs stall at a shape of -1, so there they are given up after this many iterations.
_ITERATIONS_NEAR_POLES = 15


def simulate_cutoffs(
    profiles: Profiles, paths: Index, z: Array, reps: int, seed: int, *, pivotal: bool, rough: bool, one_sided: bool
) -> tuple[Mask, Index]:
    """Move the ends of traced paths to where the simulated tail probability is that of z.

    Data are drawn at each end, or just once at the estimate if the root is `pivotal`. Returns the paths for which that
    worked, and how many replicates failed on each. The others stay as they are.
    """
    estimates, ends = profiles.estimates, profiles.ends
    simulator = estimates.likelihood.simulator(estimates.rows)
    good, failed = np.ones(len(paths), dtype=bool), np.zeros(len(paths), dtype=np.intp)
    # What a tail cannot use, as when the truth is never below the largest value, goes to the other one.
    paired = np.isin(paths ^ 1, paths)
    discrete = any(factor.distribution.discrete or factor.is_binned for factor in estimates.likelihood.observations)
    if pivotal:
        rounds = [reps]
    elif discrete:
        rounds = [reps] * _DISCRETE_ROUNDS
    else:
        rounds = [min(reps, _PILOT), reps]
    for turn, count in enumerate(rounds):
        live = np.flatnonzero(good & (pivotal | (np.isfinite(ends.target[paths]) & (np.abs(ends.root[paths]) > _TIE))))
        cutoffs = np.empty(len(paths))
        groups = profiles.member[paths[live]] if pivotal else live
        for at in (live[groups == group] for group in np.unique(groups)):
            truth = estimates.theta[profiles.member[paths[at[0]]]] if pivotal else ends.theta[paths[at[0]]]
            _, first, back = np.unique(paths[at] // 2, return_index=True, return_inverse=True)
            drawn = _roots(profiles, simulator, paths[at][first], truth, count, seed, rough)
            for i, roots in zip(at, drawn[back], strict=True):
                side, usable = profiles.side[paths[i]], roots[~np.isnan(roots)]
                failed[i] = round(reps * (1 - len(usable) / count))
                good[i] = len(usable) >= _USABLE * count
                if good[i]:
                    here = side * ends.root[paths[i]] if discrete and not pivotal else None
                    cutoff = simulated_cutoff(side * usable, side * z[i], paired[i] and rough, here, turn, one_sided)
                    # From a bound, an exact interval can shrink to nothing when the data overshoot it.
                    on_bound = abs(ends.root[paths[i] ^ 1]) < _TIE or np.isinf(ends.target[paths[i] ^ 1])
                    cutoffs[i] = side * (max(cutoff, side * z[i]) if on_bound and not rough else cutoff)
        profiles.trace(paths[live[good[live]]], cutoffs[live[good[live]]])
    return good, failed


def is_rare(outcomes: Mask, tail: float) -> bool:
    """Whether the marked replicates are too few to matter to a tail of this probability."""
    return bool(np.mean(outcomes) < _RARE * tail)


def simulated_cutoff(roots: Array, z: float, paired: bool, here: float | None, turn: int, one_sided: bool) -> float:
    """One end's cut-off. For discrete data, `here` is the observed root, and later turns take shorter steps."""
    tail = special.ndtr(-z)
    if paired and is_rare(roots > _TIE, tail):
        return 0.0
    if paired and is_rare(roots < -_TIE, tail):
        tail *= 2
    if here is None or is_rare(np.abs(roots - here) < _TIE, tail):
        return float(np.quantile(roots, 1 - tail, method="weibull"))
    # The observed outcome has a mass of its own. All of it counts for a one-sided limit, and otherwise half (mid-p).
    tied = np.mean(np.abs(roots - here) <= _TIE)
    beyond = np.mean(roots > here + _TIE) + (tied if one_sided else tied / 2)
    gap = special.ndtri(np.clip(beyond, _LEAST_TAIL, 1 - _LEAST_TAIL)) - special.ndtri(tail)
    return float(here + gap / (1 + _DAMPING * turn))


def _roots(
    profiles: Profiles, simulator: Simulator, paths: Index, truth: Array, reps: int, seed: int, rough: bool
) -> Array:
    """The signed root at the true value of each path's target, shape (paths, reps): NaN where a fit failed."""
    estimates = profiles.estimates
    if regions_with_poles(estimates.likelihood):
        solver = partial(approximate_maxima, rough=rough, iterations=_ITERATIONS_NEAR_POLES)
    else:
        solver = partial(approximate_maxima, rough=rough, retry=False)

    @np.errstate(all="ignore")
    def signed_root(best: Estimates, path: int) -> Array:
        count, index = len(best), best.dataset_index
        start = np.tile(truth, (count, 1))
        targets, expr = profiles.targets(np.full(count, path)), profiles.exprs[profiles.which[path]]
        true = targets.value_grad(start, index)[0]
        if len(unknowns([expr])) == 1:
            null = solver(best.likelihood, start, index, involved(estimates.likelihood, expr))
            maximum = null.value
        else:
            rho = _RHO / profiles.scale[path] ** 2
            penalised = QuadraticPenalty(best.likelihood, index, targets, np.full(count, rho), true)
            null = solver(penalised, start, index, retry=True)
            # The penalty leaves the target a little off its true value. The profile's slope makes up for that.
            maximum = null.value - rho * (targets.value_grad(null.theta, index)[0] - true) ** 2 / 2
        sign = np.sign(true - targets.value_grad(best.theta, index)[0])
        return np.where(
            best.converged & null.converged, sign * np.sqrt(2 * np.maximum(best.value - maximum, 0)), np.nan
        )

    def roots(best: Estimates, _: np.random.Generator) -> Array:
        return np.array([signed_root(best, path) for path in paths])

    source = Simulated(simulator, truth, int(estimates.dataset_index[profiles.member[paths[0]]]))
    return np.concatenate(replicate(source, truth, roots, reps, seed, solver=solver), axis=1)
