"""Standard errors, by each method."""

from collections.abc import Callable

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.assembly import expansion
from thetahat.errors import FitError, ModelError, suggestion
from thetahat.estimate.optimum import Solution
from thetahat.findings import Finding
from thetahat.inference.bootstrap import Resampling, bootstrap, failures
from thetahat.inference.nonsmooth import without_flat
from thetahat.inference.units import independent_units, unit_scores
from thetahat.likelihood.build import criterion
from thetahat.numerics.arrays import Array, Index
from thetahat.numerics.curvature import invert
from thetahat.optimize.trust_region import first_set


def expected(solution: Solution) -> Array:
    """The inverse of the expected information. A prior adds its own curvature, as it does to the observed one."""
    from thetahat.likelihood.information.expected import expected_information

    problem, theta = solution.problem, solution.theta[None]
    information = expected_information(problem, theta)[0]
    if problem.has_prior:
        bare = problem.without_priors()
        information = information + solution.information - criterion(bare).expand(theta, first_set(1))[2][0]
    # Bounds, edges and ridges rule out the same directions as they do in the observed covariance.
    sizes, directions = np.linalg.eigh(solution.covariance / np.outer(solution.unit, solution.unit))
    basis = solution.unit[:, None] * (directions * np.sqrt(np.abs(sizes)))[:, sizes > 1e-14 * sizes.max(initial=0)]
    reduced = basis.T @ np.nan_to_num(information, posinf=0, neginf=0) @ basis
    return np.asarray(basis @ invert(reduced, np.ones(len(reduced), dtype=bool)) @ basis.T)


def sandwich(solution: Solution, cluster: Index | None = None) -> Array:
    """H⁻¹·Σ score·scoreᵀ·H⁻¹ (White 1982), which holds even if the family is wrong. Clusters sum their scores first."""
    problem = solution.problem
    meat = np.nan_to_num(solution.objective.outer(solution.theta[None], first_set(1))[0])
    if cluster is not None or problem.integrated:
        count = round(independent_units(problem, cluster)[1].sum())
        if count <= (1 if cluster is not None else solution.free.sum()):
            raise FitError(f"The sandwich needs more independent groups than the {count} here. Use the default method.")
    if cluster is not None:
        single, summed = (np.nan_to_num(unit_scores(solution, units)) for units in (None, cluster))
        meat = meat + summed.T @ summed - (single.T * independent_units(problem, None)[1]) @ single
    return np.asarray(solution.covariance @ meat @ solution.covariance)


def least_squares(solution: Solution) -> Array:
    """(JᵀWJ)⁻¹·χ²/(n - p), with J the curve's Jacobian. The noise parameters keep their observed covariance."""
    problem, theta = solution.problem, solution.theta[None]
    observation, coordinates = problem.observations[0], problem.coordinates
    normal = observation.kind == "exact" and observation.distribution.name == "normal"
    if not normal or len(problem.observations) > 1 or problem.priors or problem.model.latents:
        raise FitError(
            "Least-squares errors need one line y ~ normal(curve, sd), without censoring, priors or latents."
        )
    mean, variance = observation.distribution.mean(), observation.distribution.variance()
    if set(names_in(mean)) & set(names_in(variance)):
        raise FitError("Least-squares errors need an sd that does not depend on the curve's parameters.")
    residual = (observation.response - mean) / variance**0.5
    squares = expansion(residual**2, coordinates.layout, residual, names_in(mean))
    chi_square, _, gram = (part[0] for part in squares(theta, problem.rows, first_set(1), coordinates.size))
    in_curve = np.isin(np.arange(coordinates.size), coordinates.positions(names_in(mean)))
    varying = in_curve & (np.diag(solution.covariance) > 0)
    spare = problem.rows.frequencies.sum() - varying.sum()
    curve = invert(gram, varying) * (chi_square / spare if spare > 0 else np.nan)
    return np.where(in_curve | in_curve[:, None], curve, solution.covariance)


METHODS = ("observed", "expected", "sandwich", "bootstrap", "least_squares")
_COVARIANCES: dict[str, Callable[[Solution], Array]] = {
    "observed": lambda solution: solution.covariance,
    "expected": expected,
    "least_squares": least_squares,
}


def standard_errors(solution: Solution, method: str, plan: Resampling) -> tuple[dict[str, float], tuple[Finding, ...]]:
    """Name -> standard error for the parameters and the derived quantities, and any finding about the replicates."""
    if method not in METHODS:
        raise ModelError(f"There is no method {method!r} for standard errors.{suggestion(str(method), METHODS)}")
    plan.check(method, *(("cluster",) if method == "sandwich" else ()))
    model, coordinates = solution.problem.model, solution.problem.coordinates
    derived, findings = list(model.derived.values()), tuple[Finding, ...]()
    if method == "bootstrap":
        replicates = bootstrap(solution, plan)
        exprs = [*map(coordinates.leaf, range(coordinates.size)), *derived]
        lost = np.isnan(solution.errors(exprs)) & solution.has("unidentified", "separation", "unbounded")
        with np.errstate(all="ignore"):
            spreads = [float(x.std(ddof=1)) if len(x) > 1 else np.nan for x in map(replicates.values, exprs)]
        errors = np.where(lost, np.nan, spreads).tolist()
        findings = failures("some parameters", replicates.failed, replicates.reps, grave=0.0)
    else:
        covariance = sandwich(solution, plan.cluster) if method == "sandwich" else _COVARIANCES[method](solution)
        with np.errstate(invalid="ignore"):
            errors = np.sqrt(np.diag(solution.parameter_covariance(covariance))).tolist()
        errors += without_flat(solution, derived, solution.errors(derived, covariance)).tolist() if derived else []
    found = dict(zip(coordinates.labels, errors, strict=False)) | dict.fromkeys(model.fixed, 0.0)
    return found | dict(zip(model.derived, errors[coordinates.size :], strict=True)), findings
