"""A fit as a saved file, and back.

The file holds only what is the user's: the text, the options, the used columns, and results in the parameters as
written. The solver's coordinates are rebuilt on loading, so they are free to change between releases.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from thetahat.errors import ModelError
from thetahat.fitting.fit import likelihood_for
from thetahat.fitting.restore import SavedOptimum, describe, rebuild
from thetahat.fitting.result import Fit
from thetahat.numerics.arrays import Array
from thetahat.plain import plain
from thetahat.report.files import FilePath, findings_from, from_lists, to_lists, write_saved
from thetahat.report.model_and_data import Functions, called_functions, model_entries, reopened

_OF_THE_FAMILY = ("misfit", "outliers", "ties")  # findings that a Fit holds, and its Solution does not
_OF_THE_DATA = ("skipped_rows", "possible_total", "row_names", "similar_labels")


def save(fit: Fit, path: FilePath) -> None:
    """Write the fit."""
    write_saved(path, "fit", content_of(fit), called_functions(fit.optimum.likelihood.model))


def content_of(fit: Fit) -> dict[str, Any]:
    """The fit as plain values."""
    likelihood, dataset, saved_optimum = fit.optimum.likelihood, fit.dataset, describe(fit.optimum)
    method = "ml" if likelihood.model.priors and not likelihood.priors else None
    prior = "jeffreys" if likelihood.has_default_prior else None
    return model_entries(likelihood.model, dataset, method=method, prior=prior, seed=int(fit.seed)) | {
        "estimate": plain(fit.estimate),
        "se": plain(fit.se),
        "loglik": plain(fit.loglik),
        "findings": plain(fit.findings),
        "optimum": {
            name: to_lists(x) if isinstance(x, np.ndarray) else plain(x) for name, x in vars(saved_optimum).items()
        },
    }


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


def restore(content: Mapping[str, Any], functions: Functions = None) -> Fit:
    """The fit that `content_of` described."""
    options, saved_optimum = content["options"], _saved_optimum(content["optimum"])
    model, dataset = reopened(content, functions)
    likelihood = likelihood_for(model, dataset.rows, options["method"], options["prior"])
    findings = findings_from(content["findings"])
    of_optimum = tuple(finding for finding in findings if finding.kind not in _OF_THE_FAMILY + _OF_THE_DATA)
    optimum, agrees = rebuild(likelihood, saved_optimum, float(from_lists(content["loglik"])), of_optimum)
    if functions and not agrees:
        raise ModelError("With these functions the model's likelihood is not the saved one. Give the same functions.")
    fit = Fit(optimum, dataset, int(options["seed"]))
    # What was reported stands as it was: found again, it could differ in the last digit.
    vars(fit).update(estimate=_by_name(content["estimate"]), se=_by_name(content["se"]), findings=findings)
    if saved_optimum.covariance is not None:
        at = [saved_optimum.names.index(name) for name in fit.names]
        vars(fit)["cov"] = matrix = np.where(np.isnan(fit.cov), np.nan, saved_optimum.covariance[np.ix_(at, at)])
        matrix.flags.writeable = False
    return fit


def _by_name(values: Mapping[str, Any]) -> dict[str, float]:
    numbers: Array = from_lists(list(values.values()))
    return dict(zip(values, numbers.tolist(), strict=True))
