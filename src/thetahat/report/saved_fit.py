"""A fit as a saved file, and back.

The file holds only what is the user's: the text, the options, the used columns, and results in the parameters as
written. The solver's coordinates are rebuilt on loading, so they are free to change between releases.

Of a Dask frame it holds only the sample, and so also the curvature and the printed intervals, which need all rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np

from thetahat.engine.rows import Rows
from thetahat.errors import ModelError
from thetahat.estimate.tally import Starts
from thetahat.fitting.fit import likelihood_for
from thetahat.fitting.restore import SavedCurvature, SavedOptimum, describe, describe_curvature, rebuild
from thetahat.fitting.result import Fit, Reported
from thetahat.inference.intervals import Interval
from thetahat.language.functions import Functions
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.partitioned.sample import SampledSum
from thetahat.plain import plain
from thetahat.report.files import FilePath, findings_from, from_lists, to_lists, write_saved
from thetahat.report.model_and_data import called_functions, model_entries, reopened
from thetahat.tables.data import PLACE

#: The findings that a Fit holds, and its Optimum does not.
_OF_THE_FAMILY = ("misfit", "outliers", "ties")
_OF_THE_DATA = ("skipped_rows", "possible_total", "row_names", "similar_labels", "empty_cells")


def save(fit: Fit, path: FilePath) -> None:
    """Write the fit."""
    version = 1 if fit.dataset.whole is None else 2
    write_saved(path, "fit", content_of(fit), called_functions(fit.optimum.likelihood.model), version)


def content_of(fit: Fit) -> dict[str, Any]:
    """The fit as plain values."""
    likelihood = fit.optimum.likelihood
    method = "ml" if likelihood.model.priors and not likelihood.priors else None
    if likelihood.is_restricted:
        method = "reml"
    prior = "jeffreys" if likelihood.has_default_prior else None
    content = model_entries(likelihood.model, fit.dataset, method=method, prior=prior, seed=int(fit.seed)) | {
        "estimate": plain(fit.estimate),
        "se": plain(fit.se),
        "loglik": plain(fit.loglik),
        "findings": plain(fit.findings),
        "starts": plain(fit.starts),
        "optimum": _fields(describe(fit.optimum)),
    }
    if not likelihood.has_all_rows:
        random = likelihood.with_random_rows().rows
        places = random.columns[PLACE].astype(int) + 1
        content["random"] = {"rows": places.tolist(), "weights": to_lists(random.frequencies)}
        content["curvature"] = _fields(describe_curvature(fit.optimum))
        content["intervals"] = plain(fit.intervals)
    return content


def _fields(record: SavedOptimum | SavedCurvature) -> dict[str, Any]:
    return {name: to_lists(x) if isinstance(x, np.ndarray) else plain(x) for name, x in vars(record).items()}


def restore(content: Mapping[str, Any], functions: Functions | None = None) -> Fit:
    """The fit that `content_of` described."""
    options = content["options"]
    model, dataset = reopened(content, functions)
    likelihood = likelihood_for(model, dataset.rows, options["method"], options["prior"])
    curvature = intervals = None
    if "random" in content:
        likelihood = _as_sample(likelihood, content["random"])
        curvature = SavedCurvature(**{name: from_lists(x) for name, x in content["curvature"].items()})
        intervals = {name: _interval(x, dataset.table.kind) for name, x in content["intervals"].items()}

    saved = _saved_optimum(content["optimum"])
    findings = findings_from(content["findings"])
    of_optimum = tuple(finding for finding in findings if finding.kind not in _OF_THE_FAMILY + _OF_THE_DATA)
    optimum, agrees = rebuild(likelihood, saved, float(from_lists(content["loglik"])), of_optimum, curvature)
    if functions and not agrees:
        raise ModelError("With these functions the model's likelihood is not the saved one. Give the same functions.")

    cov = None
    if saved.covariance is not None:
        at = [saved.names.index(name) for name in compress(likelihood.transform.labels, likelihood.free)]
        cov = saved.covariance[np.ix_(at, at)]
    reported = Reported(_by_name(content["estimate"]), _by_name(content["se"]), findings, cov, intervals)
    starts = content.get("starts") and Starts(int(content["starts"]["reached"]), int(content["starts"]["tried"]))
    return Fit(optimum, dataset, int(options["seed"]), reported, starts)


def _as_sample(likelihood: LogLikelihood, random: Mapping[str, Any]) -> SampledSum:
    chosen = likelihood.rows.take(np.isin(likelihood.rows.columns[PLACE] + 1, random["rows"]))
    weights = from_lists(random["weights"]).reshape(chosen.size)
    return SampledSum(likelihood.transformed, likelihood.rows, Rows(chosen.size, chosen.columns, weights))


def _interval(stored: Mapping[str, Any], frame: str) -> Interval:
    estimate, low, high, level = from_lists([stored[key] for key in ("estimate", "low", "high", "level")]).tolist()
    findings = findings_from(stored["findings"])
    return Interval(
        stored["target"], estimate, low, high, level, stored["method"], findings, stored["detail"], frame=frame
    )


def _saved_optimum(stored: Mapping[str, Any]) -> SavedOptimum:
    size = len(stored["names"])
    return SavedOptimum(
        names=list(stored["names"]),
        point=from_lists(stored["point"]),
        objective=float(from_lists(stored["objective"])),
        covariance=None if stored["covariance"] is None else from_lists(stored["covariance"]).reshape(size, size),
        on_bound=dict(stored["on_bound"]),
        tends_to=_by_name(stored["tends_to"]),
        without_error=list(stored["without_error"]),
        ridges=from_lists(stored["ridges"]),
        rivals=from_lists(stored["rivals"]),
    )


def _by_name(values: Mapping[str, Any]) -> dict[str, float]:
    return dict(zip(values, from_lists(list(values.values())).tolist(), strict=True))
