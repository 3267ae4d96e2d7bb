"""What `Fit.memberships` and `Fit.latent` give for hidden Markov chains: their smoothed states."""

from __future__ import annotations

import numpy as np

from thetahat.estimate.optimum import Optimum
from thetahat.language.factor import expressions_of
from thetahat.language.new_rows import new_rows
from thetahat.likelihood.predictive import LatentEstimate
from thetahat.likelihood.series.smoothing import smoothed_states
from thetahat.numerics.arrays import Array
from thetahat.predict.driver import check_recording
from thetahat.tables.data import Data


def state_memberships(optimum: Optimum, fitted: Data, new: object) -> tuple[Data, dict[str, Array]]:
    """The rows, and a column of chances for each state. New rows have them even where their response is empty."""
    likelihood, model = optimum.likelihood, optimum.likelihood.model
    dataset = new_rows(model, fitted, new, expressions_of(model.observations), responses=True)
    assert dataset.kept is not None
    check_recording(model.observations, dataset.counted())
    columns: dict[str, Array] = {}
    for chain in model.chains.values():
        chances = smoothed_states(likelihood, chain, optimum.theta, dataset.rows)
        if dataset is fitted:
            values = fitted.in_table_order(chances)
        else:
            values = np.full((chain.size, dataset.table.size), np.nan)
            values[:, dataset.kept[dataset.kept >= 0]] = chances[:, dataset.kept >= 0]
        prefix = "component" if len(model.chains) == 1 else chain.name
        columns |= {f"{prefix}_{state}": column for state, column in enumerate(values, 1)}
    return dataset, columns


def state_estimates(optimum: Optimum, fitted: Data) -> dict[str, LatentEstimate]:
    """Label, such as "state[17]" for the table's 17th row -> the mean and the sd of the state's number there."""
    found = {}
    for chain in optimum.likelihood.model.chains.values():
        assert fitted.kept is not None
        chances = smoothed_states(optimum.likelihood, chain, optimum.theta, fitted.rows)
        numbers = np.arange(1, chain.size + 1)[:, None]
        means = (numbers * chances).sum(axis=0)
        sds = np.sqrt(((numbers - means) ** 2 * chances).sum(axis=0))
        for at in np.argsort(fitted.kept):
            found[f"{chain.name}[{fitted.kept[at] + 1}]"] = LatentEstimate(float(means[at]), float(sds[at]))
    return found
