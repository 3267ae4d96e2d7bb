"""The independent units of a data set (rows, clusters, or the groups that share latents) and their scores."""

import math

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import FitError
from thetahat.estimate.optimum import Optimum
from thetahat.likelihood.simulation import row_latents
from thetahat.likelihood.transformed import Problem
from thetahat.numerics.arrays import Array, Index


def independent_units(problem: Problem, cluster: Index | None) -> tuple[Index, Array]:
    """Each row's unit, and how often each unit occurred: a row as often as its weight says, a group once."""
    if problem.integrated:
        from thetahat.likelihood.marginal import block_copies, blocks_of

        units, counts = blocks_of(problem), block_copies(problem)
    else:
        units, counts = np.arange(problem.rows.size), np.array(problem.rows.frequencies)
    if cluster is None:
        return units, counts
    if problem.integrated and not lie_within(units, cluster):
        raise FitError("Rows that share a latent must be in the same cluster. Choose a coarser cluster, or none.")
    return cluster, np.ones(cluster.max() + 1)


def lie_within(units: Index, groups: Index) -> bool:
    """Whether all the rows of each unit are in one group."""
    return bool(np.unique([units, groups], axis=1).shape[1] == units.max() + 1)


def group_totals(problem: Problem, values: Array, groups: Index) -> Array:
    """Sums over each group of rows, given the values (units, ...) for one occurrence of each unit within it."""
    units, counts = independent_units(problem, None)
    totals = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(totals, groups[np.unique(units, return_index=True)[1]], (values.T * counts).T)
    return totals


def scores_at(problem: Problem, theta: Array) -> Array:
    """The score of one occurrence of each row, or with latents of each block: shape (units, coordinates)."""
    if problem.integrated:
        from thetahat.likelihood.marginal import block_scores

        return block_scores(problem, theta)
    return np.asarray(problem.jacobian(problem.likelihood().terms[0].formula, theta[None], problem.rows)[0])


def unit_scores(optimum: Optimum, cluster: Index | None) -> Array:
    """The same at the estimate, summed within any clusters."""
    scores = scores_at(optimum.problem, optimum.theta)
    return scores if cluster is None else group_totals(optimum.problem, scores, cluster)


def fewest_levels(problem: Problem, rows: Rows, dataset_index: Index) -> Array:
    """For each set: how many levels the latent with the fewest has, or infinity if there is no latent."""
    per_row = row_latents(problem.model)
    grouped = [len(latent.low) for name, latent in problem.model.latents.items() if name not in per_row]
    fewest = np.full(len(dataset_index), min(grouped, default=math.inf), dtype=float)
    return np.minimum(fewest, rows.counts(dataset_index).sum(axis=1)) if per_row else fewest
