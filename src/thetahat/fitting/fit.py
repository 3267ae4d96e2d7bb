"""`fit`: from a model and data to the best estimates."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import ModelError
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.diagnosis.impossible import why_impossible
from thetahat.estimate.search import check_default_prior, search
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.language.factor import arguments_of
from thetahat.language.model import Model
from thetahat.language.parameter import numbers_by_name
from thetahat.language.prepare import prepare
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.options import check_seed
from thetahat.tables.data import Data
from thetahat.tables.sources import dask_collection


def fit(
    model: str,
    data: object,
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Mapping[str, Callable[..., object]] | None = None,
    method: str | None = None,
    prior: str | None = None,
    seed: int = 0,
) -> Fit:
    """Estimate a model's parameters by maximum likelihood, or by maximum a posteriori if the text has priors.

    Args:
        model: The model text, such as "y ~ normal(a + b*x, sd)", or a family's name for data of one column.
        data: A path (CSV, TSV, Excel, Parquet), a frame, a dict of columns, or a 1-D array. A Dask DataFrame is
            fitted partition by partition, and never gathered.
        start: Start values for some or all parameters. The search runs anyway, and the given start wins ties.
        fixed: Parameters to hold at given values.
        weights: The name of a column of whole numbers that say how often each row occurred.
        functions: Python functions that the text calls, by name.
        method: "ml" ignores the priors in the text.
        prior: "flat" or "jeffreys", for the parameters that have no prior in the text.
        seed: Seeds the search, and any simulation that the result runs later.

    Raises:
        ModelError: The text or an option is wrong.
        DataError: The data cannot be read, or cannot come from the model.
        FitError: No parameter values make the data possible.
    """
    reading: dict[str, Any] = {"fixed": fixed, "weights": weights, "functions": functions}
    solving: dict[str, Any] = {"start": start, "method": method, "prior": prior, "seed": seed}
    if (frame := dask_collection(data)) is None:
        result = fit_prepared(*prepare(model, data, **reading), **solving)
    else:
        from thetahat.fitting.partitioned import fit_partitions

        check_seed(seed)
        _check_estimator(method, prior)
        result = fit_partitions(model, frame, **reading, **solving)
    warn_of(result.optimum.findings)
    return result


def fit_prepared(
    model: Model,
    dataset: Data,
    *,
    start: Mapping[str, float] | None = None,
    method: str | None = None,
    prior: str | None = None,
    seed: int = 0,
) -> Fit:
    """As `fit`, for a model that is already read. It does not warn."""
    check_seed(seed)
    likelihood = likelihood_for(model, dataset.rows, method, prior)
    ends = search(likelihood, np.random.default_rng(seed), numbers_by_name(start, model.parameters, "start"))
    if not np.isfinite(ends.value).any():
        raise why_impossible(likelihood, dataset)
    return Fit(diagnose(likelihood, ends), dataset, seed)


def likelihood_for(model: Model, rows: Rows, method: str | None, prior: str | None) -> LogLikelihood:
    """The problem that `fit`'s options ask for."""
    _check_estimator(method, prior)
    priors, jeffreys = method != "ml", prior == "jeffreys" and method != "ml"
    if model.binding.indexed or model.scope.functions or any(x.by_row for x in arguments_of(model.observations)):
        likelihood = make_likelihood(model, rows, priors=priors, jeffreys=jeffreys)
    else:
        likelihood = _without_covariates(model, priors, jeffreys).on(rows)
    check_default_prior(likelihood)
    return likelihood


@lru_cache(maxsize=128)
def _without_covariates(model: Model, priors: bool, jeffreys: bool) -> LogLikelihood:
    """Such a problem's coordinates and likelihood are the same on any rows, so they are built once."""
    return make_likelihood(model, NO_ROWS, priors=priors, jeffreys=jeffreys)


def _check_estimator(method: str | None, prior: str | None) -> None:
    if method not in (None, "ml", "map"):
        raise ModelError(f'method is "ml" or "map", not {method!r}.')
    if prior not in (None, "flat", "jeffreys"):
        raise ModelError(f'prior is "flat" or "jeffreys", not {prior!r}.')
