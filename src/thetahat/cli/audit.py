"""`thetahat audit`."""

from typing import Any

import numpy as np

from thetahat.cli.cluster import connected
from thetahat.cli.common import DataPath, Limits, Settings, Switch, matrix_files, model_text, settings, show
from thetahat.cli.outputs import check_outputs
from thetahat.cli.planning import limits, model_or_fit
from thetahat.cli.reading import INFERRED, ReadFlags
from thetahat.errors import ModelError, suggestion
from thetahat.studies.audit import audit as run_audit
from thetahat.studies.audits.estimators import ESTIMATORS


def _variance(values: Any) -> Any:
    return np.var(values, ddof=1)


def _sd(values: Any) -> Any:
    return np.std(values, ddof=1)


_STATISTICS = {"mean": np.mean, "median": np.median, "variance": _variance, "sd": _sd, "min": np.min, "max": np.max}


def audit(
    model: DataPath,
    /,
    *data: DataPath,
    truth: Settings = None,
    n: Settings = None,
    estimator: Settings = None,
    interval: Settings = None,
    target: Settings = None,
    true_model: str | None = None,
    curve: str | None = None,
    reps: int = 2000,
    level: float = 0.95,
    prior: str | None = None,
    censoring: Limits = None,
    bins: Limits = None,
    fixed: Settings = None,
    weights: str | None = None,
    matrix: Settings = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    plot: str | None = None,
    json: Switch = False,
    reading: ReadFlags = INFERRED,
) -> int:
    """Simulate data sets, and measure the bias, variance and efficiency of estimators and the coverage of intervals.

    Args:
        model: The model text, a file that holds it, or a saved fit (.json).
        data: One or more tables of covariates, if the model has any, or - for standard input.
        truth: A parameter's true value, as NAME=VALUE. May be repeated.
        n: The number of rows, or several between commas.
        estimator: ml, map, posterior_mean, or the response's mean, median, variance, sd, min or max, with its target
            after a colon if need be (median:mu). With --curve: ml, map or a model text. May be repeated.
        interval: wald, profile, calibrated, auto, sandwich, bootstrap or credible. May be repeated.
        target: A name or an expression to estimate. May be repeated. By default all parameters.
        true_model: Another model, or a file that holds it, from which to draw the data.
        curve: density or mean: split the integrated squared error of that curve into bias and variance.
        reps: The number of data sets for each n.
        level: The level of the intervals.
        prior: flat or jeffreys, for parameters without a prior in the text.
        censoring: The time of right-censoring, a column of times, or LOW,HIGH with either left empty.
        bins: The edges of the bins in which the response is counted, between commas.
        fixed: A known parameter, as NAME=VALUE. May be repeated.
        matrix: A known covariance matrix, as NAME=FILE. The file has no header. May be repeated.
        weights: A column that says how often each row occurs.
        seed: Seeds the data sets.
        workers: How many workers share the replicates. The result is the same for any.
        scheduler: The address of a Dask scheduler, whose workers then share the replicates.
        plot: Write a picture: .png, .svg or .pdf.
        json: Print JSON.
    """
    check_outputs([model, *data, true_model or ""], plot=plot)
    try:
        sizes = [int(size) for size in _items(n)] or None
    except ValueError:
        raise ModelError(f"--n takes whole numbers between commas, not {','.join(n or ())!r}.") from None
    with connected(workers, scheduler) as pool:
        result = run_audit(
            model_or_fit(model),
            settings(truth, "--truth"),
            sizes,
            {name: name if curve else _estimator(name) for name in _items(estimator)} or None,
            _items(interval) or None,
            reps,
            seed,
            data=reading.optional_tables(data),
            true_model=None if true_model is None else model_text(true_model),
            targets=target,
            level=level,
            prior=prior,
            curve=curve,
            fixed=settings(fixed, "--fixed"),
            weights=weights,
            matrices=matrix_files(matrix),
            workers=pool,
            **limits(censoring, bins),
        )
    return show(result, json, plot=plot)


def _items(texts: list[str] | None) -> list[str]:
    """The items between commas. A model text is one item, and a comma in brackets belongs to its target."""
    items: list[str] = []
    for text in texts or ():
        depth = 0
        for piece in [text] if "~" in text else text.split(","):
            items.append(f"{items.pop()},{piece}" if depth else piece)
            depth += piece.count("(") + piece.count("[") - piece.count(")") - piece.count("]")
    return [item.strip() for item in items]


def _estimator(text: str) -> object:
    name, _, target = (part.strip() for part in text.partition(":"))
    if name in _STATISTICS:
        return (_STATISTICS[name], target) if target else _STATISTICS[name]
    if text not in ESTIMATORS:
        raise ModelError(f"There is no estimator {text!r}.{suggestion(name, [*ESTIMATORS, *_STATISTICS])}")
    return text
