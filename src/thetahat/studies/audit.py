"""`audit`: how estimators and intervals do on data simulated from a known truth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from thetahat.errors import ModelError
from thetahat.estimate.status import Status
from thetahat.findings import warn_of
from thetahat.fitting.result import Fit
from thetahat.language.functions import Functions
from thetahat.language.own_families import Families, with_families
from thetahat.options import check_prior
from thetahat.studies.audits.estimators import audit_estimators
from thetahat.studies.audits.plan import make_plan
from thetahat.studies.audits.result import Audit, CurveAudit
from thetahat.studies.censoring import Censoring
from thetahat.tables.matrices import Matrices, with_matrices
from thetahat.work import Workers

Truth = Mapping[str, float] | str | None
Sizes = int | Sequence[int] | None


@overload
def audit(
    model: str | Fit, truth: Truth = ..., n: Sizes = ..., *args: Any, curve: Literal["density", "mean"], **options: Any
) -> CurveAudit: ...
@overload
def audit(model: str | Fit, truth: Truth = ..., n: Sizes = ..., *args: Any, **options: Any) -> Audit: ...
def audit(  # type: ignore[misc]
    model: str | Fit,
    truth: Truth = None,
    n: Sizes = None,
    estimators: object = None,
    intervals: object = None,
    reps: int = 2000,
    seed: int = 0,
    *,
    data: object = None,
    true_model: str | None = None,
    targets: str | Sequence[str] | None = None,
    level: float = 0.95,
    prior: str | None = None,
    curve: str | None = None,
    grid: object = None,
    censoring: Censoring = None,
    bins: Sequence[float] | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
    workers: Workers = None,
    matrices: Matrices | None = None,
    families: Families | None = None,
) -> Audit | CurveAudit:
    """Simulate data sets, apply estimators and intervals to each, and measure how far they fall from the truth.

    A replicate that fails is counted, and never drawn again.

    Args:
        model: The model text, a family's name, or a fit, which brings its own values, rows and method.
        truth: The true value of each parameter. A text here is taken as `true_model`.
        n: The number of rows, or a list of them. By default that of `data` or of the fit, or else 15.
        estimators: Name -> "ml" (the default), "map", "posterior_mean", or a function of the data. The function gets
            a 1-D array if there is one column, else a dict of columns. It returns a dict of target -> number, or one
            number. That estimates the target in a pair (function, target), the target that has the estimator's name,
            or the only target; failing those, the one whose ML estimate it follows most closely, as a note then says.
        intervals: Methods of `fit.interval`, "credible", or functions that return (low, high). A regular fit has
            "wald" and "profile" by default.
        reps: The number of data sets for each n.
        seed: Seeds them.
        data: A table of covariates, whose rows are repeated or thinned evenly to make n.
        true_model: Another model from which to draw the data. `truth` gives its values too. A parameter of `model`
            that `truth` leaves out has the value of the member that is closest in Kullback-Leibler divergence.
        targets: Names or expressions to estimate. By default the parameters and the derived quantities.
        level: The level of the intervals.
        prior: "flat" or "jeffreys", for the parameters that have no prior in the text.
        curve: "density" or "mean" audits estimates of that curve, and splits their integrated squared error. An
            estimator is then "ml", "map", another model text, a scikit-learn estimator, or a function of the data
            that returns a function of the grid.
        grid: Where to compare curves: values of the response for a density, a table of covariates for a mean.
        censoring: The time at which values are right-censored, a column of such times, or a pair (low, high).
        bins: The edges of the bins in which the response is counted.
        fixed: Parameters that are known, with their values.
        weights: The name of a column that says how often each row occurs.
        functions: Python functions that the text calls, by name.
        families: The user's own families, by name: see `family`.
        workers: A number of workers, an executor or a Dask client. The result is the same for any.
        matrices: Known covariance matrices, by name, as for `fit`.

    Raises:
        ModelError: The text or an option is wrong.
        DataError: The covariates cannot be read.
        FitError: There are no true values to compare with.
    """
    functions = with_families(functions, families)
    if isinstance(truth, str) and true_model is None:
        truth, true_model = None, truth
    check_prior(prior)
    if curve not in (None, "density", "mean"):
        raise ModelError(f'curve is "density" or "mean", not {curve!r}.')
    if (curve is None and grid is not None) or (curve is not None and (intervals or targets) is not None):
        raise ModelError("grid goes with curve, and intervals and targets go without it.")
    likelihood = model.optimum.likelihood if isinstance(model, Fit) else None
    if estimators is None:
        estimators = "map" if (likelihood and likelihood.has_prior) or prior == "jeffreys" else "ml"
    if likelihood and likelihood.has_default_prior:
        prior = prior or "jeffreys"
    data = with_matrices(data, matrices)
    plan = make_plan(model, truth, true_model, n, data, reps, seed, (censoring, bins), fixed, weights, functions)  # type: ignore[arg-type]
    result: Audit | CurveAudit
    if curve is None:
        regular = isinstance(model, Fit) and not model.optimum.has(Status.NONREGULAR)
        wanted = intervals if intervals is not None else ("wald", "profile") if regular else ()
        result = audit_estimators(plan, estimators, wanted, targets, level, prior, workers)
    else:
        from thetahat.studies.audits.curves import audit_curves

        result = audit_curves(plan, estimators, curve, grid, prior, workers)
    warn_of(result.findings)
    return result
