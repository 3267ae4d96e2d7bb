"""Start values for a family of which only the density is known: coordinate ascent among sizes that the data suggest."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from thetahat.families.base import Domain
from thetahat.families.summary import SampleSummary, Values
from thetahat.families.user.probing import into_domain
from thetahat.numerics.arrays import Array

#: The log density of values at arguments, all of which broadcast together.
LogDensity = Callable[..., Array]

#: The rows on which guesses are compared, and the random guesses for each unknown argument.
_ROWS, _GUESSES = 40, 80
#: Passes over the arguments. A random start gets few, so that such starts stay different.
_SWEEPS, _RANDOM_SWEEPS = 4, 1
_FACTORS = 2.0 ** np.array([-4, -2, -1, -0.5, 0, 0.5, 1, 2, 4])
_SHIFTS = np.array([-2, -0.7, -0.2, 0.2, 0.7, 2])
#: The weight of the whole sample beside one row, in that row's estimate. It keeps a count of 0 off a rate of 0.
_POOLING = 0.1


def _candidates(summary: SampleSummary, domain: Domain) -> Array:
    """Places, sizes, rates and pure numbers that an argument might be."""
    y, logs = summary.y, summary.logs()
    sd = summary.sd(y)
    sizes = np.array([summary.size(y), sd, summary.spread(y - summary.median(y)), sd**2, summary.log_sd(logs)])
    places = [*summary.quantiles(y, 0.25, 0.5, 0.75), summary.mean(logs)]
    ends = [y.min() - sd / 20, y.min() - sd, y.min() * 0.95, y.max() + sd / 20, y.max() + sd, np.ptp(y) * 1.2]
    numbers = into_domain(domain, np.array([-1, -0.2, 0.1, 0.5, 1, 2, 5, 20]))
    return _inside(domain, np.concatenate([sizes, 1 / sizes, places, ends, numbers]))


def _inside(domain: Domain, values: Array) -> Array:
    values = np.ceil(values) if domain.whole else values
    return values[(values > domain.low) & (values < domain.high)]


def guessed_arguments(logpdf: LogDensity, domains: Mapping[str, Domain], summary: SampleSummary) -> list[Values]:
    """A value for each argument. The known ones are as the summary gives them."""
    names = [name for name in domains if name not in summary.known]
    if not names:
        return [summary.known[name] for name in domains]
    order = np.argsort(summary.y)
    levels = (np.arange(_ROWS) + 0.5) / _ROWS
    # The extremes are there to be possible, and weigh as little as in the whole sample.
    rows = order[[0, -1, *np.searchsorted(np.cumsum(summary.weights[order]), levels).clip(max=len(order) - 1)]]
    weights = np.append(np.minimum(summary.weights[rows[:2]], 1 / _ROWS), np.full(_ROWS, 1 / _ROWS))

    def best_of(trials: Array) -> Array:
        given = {name: values[rows] for name, values in summary.known.items()}
        given |= {name: trials[:, i, None] for i, name in enumerate(names)}
        logs = np.broadcast_to(logpdf(summary.y[rows], *map(given.get, domains)), (len(trials), len(rows)))
        possible = np.isfinite(logs)
        return np.asarray(trials[np.lexsort((np.where(possible, logs, 0) @ weights, possible.sum(axis=1)))[-1]])

    rng = summary.rng or np.random.default_rng(0)
    pools = [_candidates(summary, domains[name]) for name in names]
    best = best_of(np.column_stack([rng.choice(pool, _GUESSES * len(names)) for pool in pools]))
    for _ in range(_SWEEPS if summary.rng is None else _RANDOM_SWEEPS):
        for i, name in enumerate(names):
            near = np.append(best[i] * _FACTORS, best[i] + summary.sd(summary.y) * _SHIFTS)
            values = np.append(pools[i], _inside(domains[name], near))
            best = best_of(np.where(np.arange(len(names)) == i, values[:, None], best))
    found = dict(zip(names, best.tolist(), strict=True))
    return [found[name] if name in found else summary.known[name] for name in domains]


def estimates_by_row(logpdf: LogDensity, y: Array, typical: list[Values], position: int, domain: Domain) -> Array:
    """For each row, the value of one argument that suits it best, on a grid about its typical value."""
    centre = float(np.median(typical[position]))
    steps = np.linspace(-8, 8, 49)
    grid = _inside(domain, np.concatenate([centre * 2**steps, centre + steps, into_domain(domain, 2**steps)]))
    args = [grid[:, None] if i == position else values for i, values in enumerate(typical)]
    logs = np.broadcast_to(logpdf(y, *args), (len(grid), len(y)))
    logs = np.where(np.isfinite(logs), logs, -1e100)
    return np.asarray(grid[(logs + _POOLING * logs.mean(axis=1, keepdims=True)).argmax(axis=0)])
