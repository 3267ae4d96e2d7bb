"""Whether the family suits the data: the findings misfit, outliers and ties. Nothing is simulated."""

from __future__ import annotations

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from thetahat.engine import ops
from thetahat.engine.graph import ZERO, Expr, column
from thetahat.engine.interpreter import data_values
from thetahat.engine.opaque import needs_all_rows
from thetahat.engine.rows import Rows
from thetahat.errors import listing
from thetahat.estimate.diagnosis.alternatives import Alternatives
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.vector import Categorical, VectorPart
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.ranks import Ranks, has_ranks, ranks
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.trust_region import trust_region_newton
from thetahat.resolution import recorded_step
from thetahat.tables.data import Data

#: The nominal share of fits, on data from the model, in which a finding appears.
_ALARM = 0.002
_FEWEST, _FEWEST_FOR_MISFIT = 8, 20
#: Legendre polynomials of degree 1 to 4 in 2u - 1, as columns of coefficients, with variance 1 under the uniform.
_SHAPES = np.diag(np.sqrt(np.arange(1, 10, 2)))[:, 1:]
_NODES, _SAMPLED = 40, 100
#: A row is looked at as an outlier from this normal score on.
_SUSPECT = 2.5
#: Rounding matters once a step holds this much probability: about a third of a normal's sd.
_COARSE = 0.1
#: A kind of misfit -> how the values differ from the family.
_HOW = {
    "spread": "they are more spread out",
    "narrow": "they are more concentrated",
    "zeros": "too many of them are 0",
    "skew": "their skew is different",
    "tails": "they have heavier tails",
    "flat": "they have another shape",
}


def adequacy(optimum: Optimum, dataset: Data) -> tuple[Finding, ...]:
    """The findings about each line's family. A fit with latents, or with a grave finding, gets none."""
    likelihood, found = optimum.likelihood, list[Finding]()
    if likelihood.model.latents or optimum.has(Status.GRAVE | Status.CONSTANT_RESPONSE) or dataset.n < _FEWEST:
        return ()
    for line, law in enumerate(likelihood.observations):
        family = law.distribution
        if not law.response.by_row or not has_ranks(family) or isinstance(family, VectorPart | Categorical):
            continue
        instead = Alternatives(likelihood, line, dataset.table.names)
        with np.errstate(all="ignore"):
            tied, coarse = _ties(optimum, law, instead)
            placed = Ranks(*(part[0] for part in ranks(likelihood, law, optimum.theta[None], likelihood.rows)))
            # Ranks in a few clumps say nothing of the family until the rounding is in the model.
            judged = [] if coarse else _misfit(optimum, law, placed, dataset.n, instead)
            found += [*judged, *_outliers(optimum, dataset, law, placed, instead), *tied]
    return tuple(found)


def _weights(optimum: Optimum) -> Array:
    return np.asarray(optimum.likelihood.rows.frequencies)


def _density(optimum: Optimum, law: Factor, y: Expr) -> Array:
    """The fitted density or mass at y, on each row."""
    likelihood = optimum.likelihood
    return np.asarray(
        np.exp(likelihood.evaluate([law.distribution.logpdf(y)], optimum.theta[None], likelihood.rows)[0, 0])
    )


def _ties(optimum: Optimum, law: Factor, instead: Alternatives) -> tuple[list[Finding], bool]:
    """The finding for rounded or heaped values of a density, and whether they are all rounded coarsely."""
    likelihood = optimum.likelihood
    if law.distribution.discrete or law.kind != "exact":
        return [], False
    y = data_values(law.response, likelihood.rows)
    dense = y != 0 if law.distribution.hurdle else np.full(len(y), True)
    (values, where), weights = np.unique(y[dense], return_inverse=True), _weights(optimum)[dense]
    counts, n = np.bincount(where, weights), weights.sum()
    if len(values) < 2 or counts.max() < 3:
        return [], False
    step = recorded_step(values)
    masses = step * _density(optimum, law, law.response)[dense]
    if np.average(masses, weights=weights) > _COARSE and len(values) < 0.75 * n:
        message = (
            f"The {n:,.0f} values of {law.label} take only {len(values):,} different ones, in steps of {step:.6g}, "
            f"which is coarse beside their scatter. {instead.for_ties(step)}"
        )
        return [Finding("ties", (), message)], True
    chance = n * np.bincount(where, masses * weights) / np.maximum(counts, 1)
    heaped = (counts >= max(5, 0.03 * n)) & (counts > 3 * chance) & (special.pdtrc(counts - 2, chance) < 1e-5 / n)
    if not heaped.any():
        return [], False
    top = int(np.argmax(counts * heaped))
    message = f"{counts[top]:,.0f} of the {n:,.0f} values of {law.label} are exactly {values[top]:.6g}. "
    if heaped.sum() > 1:
        message += instead.for_ties(float(np.diff(values[heaped]).min()))
    else:
        message += instead.for_heap()
    return [Finding("ties", (), message)], False


def _misfit(optimum: Optimum, law: Factor, placed: Ranks, n: int, instead: Alternatives) -> list[Finding]:
    """Neyman's smooth test, less what the estimated parameters can absorb (Thomas and Pierce 1979).

    A count or a censored row stands for the average over its range of ranks, which only lowers the variance.
    """
    if n < _FEWEST_FOR_MISFIT:
        return []
    weights = _weights(optimum)
    low, high = 2 * np.exp(placed.below) - 1, 2 * np.exp(placed.up_to) - 1
    # Three Gauss points average a polynomial of degree 4 exactly.
    nodes, shares = ([0.0], [2.0]) if np.array_equal(low, high) else legendre.leggauss(3)
    sums = np.sum(
        [
            share / 2 * legendre.legval((low + high + node * (high - low)) / 2, _SHAPES) @ weights
            for node, share in zip(nodes, shares, strict=True)
        ],
        axis=0,
    )
    if not np.isfinite(sums).all():
        return []
    # The floor allows for the quadrature, and for the terms of second order that remain where the first vanish.
    variance = n * np.add(_unexplained(optimum, law), (0.02 + 2 / n) * np.eye(len(sums)))
    statistic = sums @ np.linalg.solve(variance, sums)
    if not (pvalue := special.chdtrc(len(sums), statistic)) < _ALARM:
        return []
    shape = _shape(optimum, law, sums / np.sqrt(np.diag(variance)))
    chance = "p < 1e-06" if pvalue < 1e-6 else f"p = {pvalue:.1g}"
    message = f"The values of {law.label} do not look like {law.distribution.name}: {_HOW[shape]} ({chance})."
    return [Finding("misfit", (), f"{message} {instead.for_misfit(shape)}")]


def _shape(optimum: Optimum, law: Factor, scores: Array) -> str:
    """The kind of a misfit, from the normal scores of the four polynomials."""
    _, spread, skew, tails = scores
    if not law.distribution.discrete:
        skewed = abs(skew) > max(abs(spread), abs(tails)) and tails > -4
        return "skew" if skewed else "tails" if tails > 0 else "flat"
    if spread > 0:
        return "spread"
    # Where 0 is the usual count, its ranks are the middle ones, so extra zeros also crowd the ranks together.
    zeros, weights = data_values(law.seen * ops.equal(law.response, 0), optimum.likelihood.rows), _weights(optimum)
    seen, expected = (np.average(share, weights=weights) for share in (zeros, _density(optimum, law, ZERO)))
    return "zeros" if seen > max(expected, 0.5) else "narrow"


def _unexplained(optimum: Optimum, law: Factor) -> Array:
    """The covariance that the polynomials keep after regression on the scores, for one row, by quadrature."""
    likelihood, size, rows = optimum.likelihood, _SHAPES.shape[1], optimum.likelihood.rows
    estimated = optimum.free & ~optimum.doubtful
    if likelihood.has_prior or not estimated.any() or needs_all_rows(law.expressions):
        return np.eye(size)
    varies = any(argument.expr.by_row for argument in law.distribution.arguments())
    count = min(rows.size, max(_SAMPLED, 10 * len(estimated))) if varies else 1
    if count * len(estimated) > 50_000:
        return np.eye(size)
    chosen = np.random.default_rng(0).choice(rows.size, count, replace=False)
    nodes, shares = legendre.leggauss(_NODES)
    grid = Rows(count * _NODES, {**rows.take(chosen.repeat(_NODES)).columns, "#u": np.tile((nodes + 1) / 2, count)})
    values = likelihood.evaluate([law.distribution.quantile(column("#u"))], optimum.theta[None], grid)[0, 0]
    grid = Rows(grid.size, {**grid.columns, "#value": values})
    scores = likelihood.jacobian(law.distribution.logpdf_inside(column("#value")), optimum.theta[None], grid)[0]
    scores = np.nan_to_num(scores, posinf=0, neginf=0).reshape(count, _NODES, -1)
    scores -= (shares / 2 @ scores)[:, None]
    weights = _weights(optimum)[chosen]
    weighted = scores * np.outer(weights / weights.sum(), shares / 2)[..., None]
    crossed = legendre.legval(nodes, _SHAPES) @ weighted.sum(axis=0)
    information = weighted.reshape(grid.size, -1).T @ scores.reshape(grid.size, -1)
    return np.asarray(np.eye(size) - crossed @ DenseCurvature(information, estimated).inverse(1e-10) @ crossed.T)


def _normal_scores(placed: Ranks) -> Array:
    """How far out each row is at the least, as the size of a normal deviate."""
    return np.asarray(-special.ndtri_exp(np.fmin(np.fmin(placed.up_to, placed.from_), np.log(0.5))))


def _outliers(optimum: Optimum, dataset: Data, law: Factor, placed: Ranks, instead: Alternatives) -> list[Finding]:
    """Leave out the farthest rows one by one, and test each against the fit to the rest (as Rosner 1983 does).

    A row's squared normal score, plus twice what the rest gain without it, is the normal test for a shift.
    """
    likelihood, weights, n = optimum.likelihood, _weights(optimum), dataset.n
    scores, size = _normal_scores(placed), int(optimum.free.sum())
    limit = special.chdtri(1, _ALARM / n)
    if law.distribution.name == "student_t":  # its df is there to answer far values
        return []
    if not scores.max() > (_SUSPECT if n < 500 else np.sqrt(limit) - 1) or optimum.has(Status.NONREGULAR) or not size:
        return []
    order: Index = np.argsort(-scores)[: 10 if likelihood.rows.size <= 20_000 else 1]
    order = order[(np.cumsum(weights[order]) <= min(n / 5, n - 2 * size - 2)) & (scores[order] > 1.5)]
    if not (count := len(order)):
        return []
    kept = np.tile(weights, (count, 1))
    kept[:, order] *= ~np.tri(count, dtype=bool)
    objective, dataset_index = (
        likelihood.on(Rows(likelihood.rows.size, likelihood.rows.columns, kept)),
        np.arange(count),
    )
    without = trust_region_newton(
        objective, np.tile(optimum.theta, (count, 1)), dataset_index, iterations=40, tolerance=1e-4
    )
    before = np.concatenate([optimum.theta[None], without.theta[:-1]])
    gains = 2 * (without.value - objective.value(before, dataset_index)) / weights[order]
    own = _normal_scores(ranks(likelihood, law, before, likelihood.rows))[dataset_index, order]
    left = n - np.cumsum(weights[order])
    statistic = (own**2 + gains) * (left - size + 0.5) / left
    sound = np.logical_and.accumulate(without.converged)
    if not (far := sound & (statistic > limit + 2 * np.log1p(dataset_index))).any():
        return []
    last = int(np.flatnonzero(far)[-1])
    moves = np.abs(likelihood.transform.constrain(without.theta[last]) - optimum.parameters())
    errors = np.sqrt(np.diag(optimum.parameter_covariance()))
    if 2 * (without.value[last] - objective.value(optimum.theta[None], dataset_index[[last]])[0]) < 1:
        return []
    moved = np.nan_to_num(moves / errors, posinf=0)
    names = tuple(likelihood.transform.labels[at] for at in np.argsort(-moved) if moved[at] >= min(1, moved.max()))
    places = listing(dataset.table.place(dataset.original(row)) for row in sorted(order[: last + 1].tolist()))
    message = (
        f"{law.label} is far out in {places}. Without {'them' if last else 'it'}, {names[0]} moves by "
        f"{moved.max():.2g} standard errors. Check the data there. {instead.for_outliers()}"
    )
    return [Finding("outliers", names, message)]
