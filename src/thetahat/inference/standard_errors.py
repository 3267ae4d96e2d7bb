"""Standard errors, by each method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.assembly import assembler
from thetahat.engine.graph import Expr
from thetahat.engine.rows import Rows
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.optimum import Optimum
from thetahat.estimate.status import Status
from thetahat.families.traits import IDENTITY
from thetahat.findings import Finding
from thetahat.inference.bootstrap import Resampling, bootstrap, failures
from thetahat.inference.nonsmooth import without_flat
from thetahat.inference.normal_errors import sole_factor
from thetahat.likelihood.transform import Transform
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.blas import eigh
from thetahat.numerics.bordered import BorderedMatrix, dense, require_dense
from thetahat.numerics.covariance import Covariance, FactoredCovariance, SandwichCovariance
from thetahat.numerics.curvature import DenseCurvature
from thetahat.optimize.trust_region import first_dataset
from thetahat.work import progress


def expected(optimum: Optimum) -> Array:
    """The inverse of the expected information. A prior adds its own curvature, as it does to the observed one."""
    from thetahat.likelihood.information.expected import expected_information

    likelihood, theta = optimum.likelihood, optimum.theta[None]
    require_dense(theta.size, theta.size)
    information = expected_information(likelihood, theta)[0]
    if likelihood.has_prior:
        bare = likelihood.without_priors()
        information = information + optimum.information - bare.value_grad_hess(theta)[2][0]
    # Bounds, edges and ridges rule out the same directions as they do in the observed covariance.
    sizes, directions = eigh(optimum.covariance / np.outer(optimum.unit, optimum.unit))
    basis = optimum.unit[:, None] * (directions * np.sqrt(np.abs(sizes)))[:, sizes > 1e-14 * sizes.max(initial=0)]
    reduced = basis.T @ np.nan_to_num(information, posinf=0, neginf=0) @ basis
    return np.asarray(basis @ DenseCurvature(reduced).inverse() @ basis.T)


def sandwich(optimum: Optimum, cluster: Index | None = None) -> Array | SandwichCovariance:
    """H⁻¹·Σ score·scoreᵀ·H⁻¹ (White 1982), which holds even if the family is wrong. Clusters sum their scores first."""
    likelihood = optimum.likelihood
    if likelihood.stepwise is not None:  # scores one step ahead are uncorrelated (Bollerslev and Wooldridge 1992)
        likelihood.units.clustered(cluster)
        return sandwich(optimum.stepwise, cluster)
    if cluster is not None or not likelihood.factorises:
        count = likelihood.units.clustered(cluster).n
        if count <= (1 if cluster is not None else optimum.free.sum()):
            raise FitError(f"The sandwich needs more independent groups than the {count} here. Use the default method.")
    outer, bread = likelihood.compact_outer_product(optimum.theta[None])[0], optimum.compact_covariance
    if isinstance(outer, BorderedMatrix) and isinstance(bread, FactoredCovariance):
        return _sandwich_of_levels(optimum, bread, outer, cluster)
    meat = np.nan_to_num(dense(outer))
    if cluster is not None:
        single, summed = (np.nan_to_num(optimum.unit_scores(units)) for units in (None, cluster))
        meat = meat + summed.T @ summed - (single.T * likelihood.units.counts) @ single
    return np.asarray(optimum.covariance @ meat @ optimum.covariance)


def _sandwich_of_levels(
    optimum: Optimum, bread: FactoredCovariance, outer: BorderedMatrix, cluster: Index | None
) -> SandwichCovariance:
    meat = outer.sparse()
    meat.data = np.nan_to_num(meat.data)
    if cluster is None:
        return SandwichCovariance(bread, meat, meat[:0])
    single = optimum.sparse_unit_scores()
    of_rows = single.T @ single.multiply(optimum.likelihood.units.counts[:, None])
    return SandwichCovariance(bread, (meat - of_rows).tocsr(), optimum.sparse_unit_scores(cluster))


def _squares(residual: Expr, names: Sequence[str], transform: Transform, theta: Array, rows: Rows) -> list[Array]:
    """The sum of the squared residuals, and JᵀJ for their Jacobian in the named parameters."""
    squares = assembler(residual**2, transform.layout, residual, names)
    chi_square, _, gram = squares(theta, rows, first_dataset(1), transform.size)
    return [chi_square[0], gram[0]]


def least_squares(optimum: Optimum) -> Array:
    """(JᵀWJ)⁻¹·χ²/(n - p), with J the curve's Jacobian. The noise parameters keep their observed covariance."""
    likelihood, theta = optimum.likelihood.unrestricted.without_default_prior(), optimum.theta[None]
    factor, transform = sole_factor(likelihood), likelihood.transform
    form = factor.distribution.gaussian() if factor else None
    if not factor or not form or form.link != IDENTITY:
        message = "Least-squares errors need one line y ~ normal(curve, sd), without censoring, priors or latents."
        raise FitError(message)
    if set(names_in(form.mean)) & set(names_in(form.sd)):
        raise FitError("Least-squares errors need an sd that does not depend on the curve's parameters.")
    require_dense(transform.size, transform.size)
    residual = (factor.response - form.mean) / form.sd
    chi_square, gram = likelihood.sum_over_rows(partial(_squares, residual, names_in(form.mean), transform, theta))
    in_curve = np.isin(np.arange(transform.size), transform.positions(names_in(form.mean)))
    varying = in_curve & (np.diag(optimum.covariance) > 0)
    spare = likelihood.rows.frequencies.sum() - varying.sum()
    curve = DenseCurvature(gram, varying).inverse() * (chi_square / spare if spare > 0 else np.nan)
    return np.where(in_curve | in_curve[:, None], curve, optimum.covariance)


def _resampled_edge(names: tuple[str, ...]) -> Finding:
    message = (
        f"An end of the support lies on an observed value, which most resamples keep and none can pass. So they give "
        f'no reliable error for {", ".join(names)}. Use resample="parametric".'
    )
    return Finding("nonregular", names, message, grave=True)


METHODS = ("observed", "expected", "sandwich", "bootstrap", "least_squares")
_COVARIANCES: dict[str, Callable[[Optimum], Covariance]] = {
    "observed": lambda optimum: optimum.compact_covariance,
    "expected": expected,
    "least_squares": least_squares,
}


@progress("Finding standard errors")
def standard_errors(optimum: Optimum, method: str, plan: Resampling) -> tuple[dict[str, float], tuple[Finding, ...]]:
    """Name -> standard error for the parameters and the derived quantities, and any finding about the replicates."""
    if method not in METHODS:
        raise ModelError(f"There is no method {method!r} for standard errors.{suggestion(str(method), METHODS)}")
    plan.check(method)
    model, transform = optimum.likelihood.model, optimum.likelihood.transform
    derived = list(model.derived.values())
    findings: tuple[Finding, ...] = ()
    if method == "bootstrap":
        on_edge = optimum.where(Status.ON_EDGE)
        if on_edge.any() and plan.resample is None and plan.cluster is None:
            plan = replace(plan, resample="parametric")
        replicates = bootstrap(optimum, plan)
        exprs = [*map(transform.leaf, range(transform.size)), *derived]
        lost = np.isnan(optimum.errors(exprs)) & optimum.has(Status.UNIDENTIFIED | Status.SEPARATED | Status.UNBOUNDED)
        with np.errstate(all="ignore"):
            spreads = [float(x.std(ddof=1)) if len(x) > 1 else np.nan for x in map(replicates.values, exprs)]
        errors = np.where(lost, np.nan, spreads).tolist()
        findings = failures("some parameters", replicates.failed, replicates.reps, grave=0.0)
        if on_edge.any() and replicates.kind != "parametric":
            findings += (_resampled_edge(tuple(compress(transform.labels, on_edge))),)
    else:
        covariance = sandwich(optimum, plan.cluster) if method == "sandwich" else _COVARIANCES[method](optimum)
        errors = optimum.parameter_errors(covariance).tolist()
        errors += without_flat(optimum, derived, optimum.errors(derived, covariance)).tolist() if derived else []
    found = dict(zip(transform.labels, errors, strict=False)) | dict.fromkeys(model.fixed, 0.0)
    return found | dict(zip(model.derived, errors[transform.size :], strict=True)), findings
