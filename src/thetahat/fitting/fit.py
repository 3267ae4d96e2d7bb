"""`fit`: from a model and data to the best estimates."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from thetahat.engine.rows import NO_ROWS, Rows
from thetahat.errors import ModelError
from thetahat.estimate.diagnosis.diagnose import diagnose
from thetahat.estimate.diagnosis.impossible import why_impossible
from thetahat.estimate.partitioned import search_partitions
from thetahat.estimate.search import as_failed_search, check_default_prior, counted_search
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.language.factor import arguments_of
from thetahat.language.functions import Functions
from thetahat.language.model import Model
from thetahat.language.own_families import Families, with_families
from thetahat.language.parameter import numbers_by_name
from thetahat.language.prepare import prepare
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.likelihood.events import processes
from thetahat.options import check_prior, check_seed, is_thorough, one_of
from thetahat.tables.data import Data
from thetahat.tables.matrices import Matrices, with_matrices
from thetahat.tables.sources import dask_collection
from thetahat.work import progress


def fit(
    model: str,
    data: object,
    *,
    start: Mapping[str, float] | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    method: str | None = None,
    prior: str | None = None,
    seed: int = 0,
    search: str = "auto",
    matrices: Matrices | None = None,
    families: Families | None = None,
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
        families: The user's own families, by name: see `family`.
        method: "ml" ignores the priors in the text. So does "reml", restricted maximum likelihood, which is for
            normal responses and latents with a mean that is linear in the fixed effects.
        prior: "flat" or "jeffreys", for the parameters that have no prior in the text.
        seed: Seeds the search, and any simulation that the result runs later.
        search: "thorough" tries several times as many starts, for a model that may have many local maxima.
        matrices: The known covariance matrix C of `y ~ multi_normal(mu, C)`, as in {"C": array}, with a row for each
            row of the data. A path stands for a file of numbers without a header.

    Raises:
        ModelError: The text or an option is wrong.
        DataError: The data cannot be read, or cannot come from the model.
        FitError: No parameter values make the data possible.
    """
    functions = with_families(functions, families)
    check_seed(seed)
    thorough = is_thorough(search)
    data = with_matrices(data, matrices)
    frame = dask_collection(data)
    if frame is None:
        built, dataset = prepare(model, data, fixed=fixed, weights=weights, functions=functions)
        likelihood = likelihood_for(built, dataset.rows, method, prior)
    else:
        from thetahat.likelihood.partitioned.prepare import prepare_partitions

        if method == "reml":
            raise ModelError('method="reml" needs all the rows in memory. Use frame.compute(), or method="ml".')
        priors, jeffreys = _priors_in_force(method, prior)
        likelihood, dataset = prepare_partitions(
            model, frame, fixed=fixed, weights=weights, functions=functions, priors=priors, jeffreys=jeffreys, seed=seed
        )
    result = _estimated(likelihood, dataset, start, seed, thorough)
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
    search: str = "auto",
) -> Fit:
    """As `fit`, for a model that is already read. It does not warn."""
    check_seed(seed)
    return _estimated(likelihood_for(model, dataset.rows, method, prior), dataset, start, seed, is_thorough(search))


@progress("Fitting")
def _estimated(
    likelihood: LogLikelihood, dataset: Data, start: Mapping[str, float] | None, seed: int, thorough: bool
) -> Fit:
    """Search for the maxima, and diagnose the best."""
    given = numbers_by_name(start, likelihood.model.parameters, "start")
    if likelihood.has_all_rows:
        found = counted_search(likelihood, np.random.default_rng(seed), given, thorough=thorough)
    else:
        likelihood, found = search_partitions(likelihood, seed, given, thorough)
        dataset = dataset.with_sample(likelihood.rows)
    if not np.isfinite(found.maxima.value).any():
        raise why_impossible(likelihood.on(dataset.rows), dataset)
    optimum = diagnose(likelihood, found.maxima)
    if likelihood.model.members:
        from thetahat.estimate.diagnosis.normalisation import normalisation_findings

        optimum = optimum.with_findings(normalisation_findings(optimum))
    starts = found.starts(optimum.value)
    if found.likely_miss:
        optimum = as_failed_search(optimum, starts, thorough)
    return Fit(optimum, dataset, seed, starts=starts)


def likelihood_for(model: Model, rows: Rows, method: str | None, prior: str | None) -> LogLikelihood:
    """The likelihood that `fit`'s options ask for."""
    priors, jeffreys = _priors_in_force(method, prior)
    if (
        processes(model.observations)
        or model.index_columns
        or model.functions
        or any(x.by_row for x in arguments_of(model.observations))
    ):
        likelihood = make_likelihood(model, rows, priors=priors, jeffreys=jeffreys)
    else:
        likelihood = _without_covariates(model, priors, jeffreys).on(rows)
    if method == "reml":
        from thetahat.likelihood.restricted.likelihood import restricted

        return restricted(likelihood)
    check_default_prior(likelihood)
    return likelihood


@lru_cache(maxsize=128)
def _without_covariates(model: Model, priors: bool, jeffreys: bool) -> LogLikelihood:
    """Such a model's coordinates and formula are the same on any rows, so they are built once."""
    return make_likelihood(model, NO_ROWS, priors=priors, jeffreys=jeffreys)


def _priors_in_force(method: str | None, prior: str | None) -> tuple[bool, bool]:
    """Whether the options ask for the priors of the text, and whether for Jeffreys' prior."""
    check_prior(prior)
    if method is not None and one_of(method, "method", ("ml", "map", "reml")) != "map":
        return False, False
    return True, prior == "jeffreys"
