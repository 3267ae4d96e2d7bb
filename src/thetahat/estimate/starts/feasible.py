"""Moves start values inside the bounds that are no side of a box, such as a + b < 3."""

import numpy as np

from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.likelihood.base import LogLikelihood
from thetahat.numerics.arrays import Array
from thetahat.optimize.subproblem import blocked

#: How far past a bound a step aims, as a share of the shortfall, and in relative length for a point on the bound.
_OVERSHOOT, _LEAST_STEP = 0.1, 1e-6


def into_bounds(likelihood: LogLikelihood, theta: Array, rows: Rows) -> Array:
    """Each row of `theta`, projected onto one broken bound after another (Agmon 1954). Some may stay outside."""
    transform = likelihood.transform
    slacks = [transform.rewrite(condition.slack) for condition in transform.conditions]
    theta = theta.copy()
    # Steps are relative to each coordinate's size, so that they do not depend on its units.
    sizes = np.where(transform.logged | (theta == 0), 1.0, np.abs(theta))
    for _ in range(40):
        moved = False
        for slack in slacks:
            on = rows if slack.by_row else NO_ROWS
            values = likelihood.evaluate([slack], theta, on)[0]
            at = np.flatnonzero(values.min(axis=1) <= 0)
            if not len(at):
                continue
            moved = True
            worst = values[at].argmin(axis=1)
            alone = Rows(1, {name: column[worst, None] for name, column in on.columns.items()})
            slope = likelihood.jacobian(slack, theta[at], alone, np.arange(len(at)) % alone.n_datasets)[:, 0]
            with np.errstate(all="ignore"):
                direction = np.where(
                    blocked(theta[at], slope, transform.low, transform.high), 0.0, slope * sizes[at] ** 2
                )
                rate = (direction * slope).sum(axis=1)
                gain = -(1 + _OVERSHOOT) * values[at, worst] + _LEAST_STEP * np.sqrt(rate)
                step = np.nan_to_num(direction * (gain / rate)[:, None], posinf=0.0, neginf=0.0)
            step = np.clip(step, -transform.max_step, transform.max_step)
            theta[at] = np.clip(theta[at] + step, transform.low, transform.high)
        if not moved:
            break
    return theta
