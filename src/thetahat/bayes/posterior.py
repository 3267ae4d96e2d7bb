"""`posterior`: from a model with priors and data to draws, by the cheapest method that can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from thetahat.bayes.conjugacy import conjugate
from thetahat.bayes.diagnostics import tail_shape
from thetahat.bayes.discrete import summed_out, with_discrete_draws
from thetahat.bayes.draws import Evidence, PosteriorDraws, check_draws, shape_of
from thetahat.bayes.exact import Exact
from thetahat.bayes.importance import FEW, importance, laplace
from thetahat.bayes.metric import DENSE
from thetahat.bayes.modes import PosteriorMode, find_modes, log_masses
from thetahat.bayes.priors import cut_vectors, improper_names, log_allowed, log_flat, without_prior
from thetahat.bayes.propriety import improper
from thetahat.bayes.result import Posterior
from thetahat.bayes.sampling import sample
from thetahat.bayes.target import Target
from thetahat.engine.graph import ZERO
from thetahat.errors import FitError, ModelError, listing
from thetahat.estimate.adequacy.alternatives import Alternatives
from thetahat.estimate.adequacy.ties import find_collapse
from thetahat.estimate.diagnosis.impossible import why_impossible
from thetahat.findings import Finding, warn_of
from thetahat.language.model import Model
from thetahat.language.own_families import Families, with_families
from thetahat.language.prepare import prepare
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.build import make_likelihood
from thetahat.options import check_prior, is_thorough, one_of
from thetahat.tables.data import Data
from thetahat.tables.matrices import Matrices, with_matrices
from thetahat.work import progress

METHODS = ("auto", "exact", "laplace", "importance", "nuts")
MIN_DRAWS = 20
#: Past this many unknowns, importance sampling is not tried unasked.
_MOST_WEIGHED = 40
#: The k̂ of a quantity's draws past which its moments are doubted.
_HEAVY = 0.6
#: A mode with less than this share of the largest one's mass hardly moves a summary, and is not reported.
_MINOR_MODE = 0.01
#: Modes whose log densities differ by less than this are images of each other, but for the solver's tolerance.
_SAME_HEIGHT = 1e-5
#: Missed modes with the first share of the mass can move a 95 % interval, and with the second any summary.
_NOTABLE_MISS, _GRAVE_MISS = 0.02, 0.2
#: Draws × rows at which a mixture is checked for a collapse.
_CHECKED_DENSITIES = 200_000


def posterior(
    model: str,
    data: object,
    *,
    prior: str | None = None,
    method: str = "auto",
    draws: int = 4000,
    fixed: Mapping[str, float] | None = None,
    weights: str | None = None,
    functions: Mapping[str, Callable[..., object]] | None = None,
    seed: int = 0,
    search: str = "auto",
    matrices: Matrices | None = None,
    families: Families | None = None,
) -> Posterior:
    """The posterior of a model whose text has priors, such as "y ~ poisson(mu); mu ~ gamma(2, 2)".

    Args:
        model: The model text.
        data: A path (CSV, TSV, Excel, Parquet), a frame, a dict of columns, or a 1-D array.
        prior: "flat" or "jeffreys", for the parameters that have no prior in the text.
        method: "exact", "laplace", "importance" or "nuts". "auto" is exact if the priors are conjugate, else
            importance sampling if its weights leave no doubt, else NUTS.
        draws: The number of draws, over all chains.
        fixed: Parameters to hold at given values.
        weights: The name of a column of whole numbers that say how often each row occurred.
        functions: Python functions that the text calls, by name.
        families: The user's own families, by name: see `family`.
        seed: Seeds the draws, and any simulation that the result runs later.
        search: "thorough" looks for modes from several times as many starts.
        matrices: Known covariance matrices, by name, as for `fit`.

    Raises:
        ModelError: The text or an option is wrong, or a parameter has no prior.
        DataError: The data cannot be read, or cannot come from the model.
        FitError: No parameter values make the data possible, or the method asked for does not apply.
    """
    functions = with_families(functions, families)
    data = with_matrices(data, matrices)
    built, dataset = prepare(model, data, fixed=fixed, weights=weights, functions=functions)
    result = posterior_prepared(built, dataset, prior=prior, method=method, draws=draws, seed=seed, search=search)
    warn_of(result.findings)
    return result


@progress("Finding the posterior")
def posterior_prepared(
    model: Model,
    dataset: Data,
    *,
    prior: str | None = None,
    method: str = "auto",
    draws: int = 4000,
    seed: int = 0,
    search: str = "auto",
) -> Posterior:
    """As `posterior`, for a model that is already read. It does not warn."""
    one_of(method, "method", METHODS)
    thorough = is_thorough(search)
    likelihood = joint_problem(model, dataset, prior)
    _check_repeats(model, dataset)
    draws = check_draws(draws, MIN_DRAWS, seed, likelihood.transform.size)
    rng = np.random.default_rng(seed)
    summed = None if model.processes else summed_out(likelihood)
    exact = closed_form(likelihood) if method in ("auto", "exact") and summed is None and not model.processes else None
    if exact is None and method == "exact":
        raise FitError(
            "This posterior has no closed form: its priors are not conjugate, a bound cuts one, or it is improper. "
            'Use method="auto".'
        )
    if exact:
        outcome = exact.outcome(draws, rng)
    elif model.processes:
        from thetahat.bayes.processes import of_parameters, with_process_draws

        marginal = of_parameters(likelihood)
        outcome = _approximate(marginal, dataset, method, draws, rng, thorough)
        outcome = with_process_draws(outcome, marginal, likelihood, rng)
    elif summed is not None:
        outcome = _approximate(summed, dataset, method, draws, rng, thorough)
        outcome = with_discrete_draws(outcome, summed, likelihood, rng)
    else:
        outcome = _approximate(likelihood, dataset, method, draws, rng, thorough)
    outcome = replace(outcome, evidence=_normalised(outcome.evidence, likelihood, exact, rng))
    result = Posterior(likelihood, dataset, outcome, exact, prior, int(seed))
    if more := [finding for finding in (_heavy_tails(result), _collapse_on_ties(result)) if finding]:
        return replace(result, outcome=replace(outcome, findings=(*outcome.findings, *more)))
    return result


def joint_problem(model: Model, dataset: Data, prior: str | None) -> LogLikelihood:
    """The likelihood whose coordinates are the parameters and the latents, once each is known to have a prior."""
    check_prior(prior)
    model = model.with_uniform_correlations()
    for name, factor in model.latent_laws.items():
        if any(
            expr is ZERO and domain.low == 0 and not domain.closed_low
            for expr, domain, _ in factor.distribution.arguments()
        ):
            raise ModelError(f"fixed leaves {name} no spread, so it cannot be sampled. Write its centre in its place.")
    # A transition matrix is bounded, and is uniform on each row, as a correlation matrix is over its range.
    bare = [name for name in without_prior(model) if not model.parameters[name].n_states]
    if bare and prior is None:
        raise ModelError(
            f"{listing(bare)} {'has' if len(bare) == 1 else 'have'} no prior. Add one for each, such as "
            f'{_example_prior(model, bare[0])}, or pass prior="flat" or prior="jeffreys".'
        )
    likelihood = make_likelihood(model, dataset.rows, joint=True, jeffreys=prior == "jeffreys" and bool(bare))
    if not (likelihood.transform.low < likelihood.transform.high).any():
        raise ModelError("The model has no free parameter, so it has no posterior.")
    return likelihood


def _example_prior(model: Model, name: str) -> str:
    unknown = model.parameters[name]
    if unknown.remainder is not None:
        return f"{name} ~ dirichlet(1)"
    left = (
        name
        if unknown.levels is None or model.index_columns[name][0] in model.column_groups
        else f"{name}[{model.index_columns[name][0]}]"
    )
    if (unknown.high == 1).all():
        return f"{left} ~ beta(1, 1)"
    return f"{left} ~ normal(0, 10)" if (unknown.low < 0).all() else f"{left} ~ half_normal(10)"


def _check_repeats(model: Model, dataset: Data) -> None:
    """Each repeat of a row has a `u[row]` of its own, as in `fit`, but the coordinates hold one for the whole row."""
    weights = dataset.rows.weights
    if weights is None or not (weights > 1).any():
        return
    if names := [name for name in model.latents if name in model.per_row]:
        raise ModelError(
            f"A row of weight {weights.max():g} stands for as many rows, each with its own {names[0]}[row], which "
            "posterior cannot sample. Repeat the rows and drop weights, or use fit."
        )


def closed_form(likelihood: LogLikelihood) -> Exact | None:
    """The exact posterior, if there is one."""
    blocks = conjugate(likelihood)
    return None if blocks is None else Exact(likelihood, blocks)


def _approximate(
    likelihood: LogLikelihood, dataset: Data, method: str, draws: int, rng: np.random.Generator, thorough: bool
) -> PosteriorDraws:
    target = Target(likelihood)
    modes, missed = find_modes(target, rng, thorough)
    if not modes:
        raise why_impossible(likelihood, dataset)
    if finding := improper(target, modes, dataset, rng):
        theta = np.full((*shape_of(draws), target.size), np.nan)
        return PosteriorDraws("none", theta, Evidence(refusal="the posterior is improper."), (finding,))
    # With few unknowns the proposal finds its own shape, which suits a kink or a jump better than NUTS does.
    shaped = target.size <= FEW or all(mode.regular or mode.slices for mode in modes)
    if method == "laplace" and not modes[0].regular:
        cause = (
            f"has more than {DENSE} unknowns" if target.size > DENSE else "has its mode at an edge, a kink or a spike"
        )
        raise FitError(f'This posterior {cause}, so Laplace\'s method does not apply. Use method="auto".')
    outcome = None
    if method == "laplace":
        outcome = laplace(target, modes, draws, rng)
    elif method == "importance":
        outcome = importance(target, modes, draws, rng, forced=True)
    elif method == "auto" and shaped and not likelihood.has_latent_coordinates and target.size <= _MOST_WEIGHED:
        outcome = importance(target, modes, draws, rng, forced=False)
    several = _multimodality(target, modes)  # before NUTS changes what v means
    outcome = outcome or sample(target, modes, draws, rng)
    outcome = replace(outcome, findings=(*outcome.findings, *several))
    return _allowing_for(missed, outcome, likelihood.transform.labels)


def _multimodality(target: Target, modes: Sequence[PosteriorMode]) -> list[Finding]:
    """What to say of several modes. Those of a mixture's relabelled components leave the summaries meaningless."""
    modes = [mode for mode in modes if mode.regular] or modes
    masses = np.exp(log_masses(modes) - modes[0].log_mass)
    modes = [mode for mode, mass in zip(modes, masses, strict=True) if mass > _MINOR_MODE]
    if len(modes) < 2:
        return []
    labels = target.likelihood.transform.labels
    centres = np.array([mode.metric.centre for mode in modes])
    apart = np.ptp(centres, axis=0) / np.min([mode.metric.scales for mode in modes], axis=0)
    names = tuple(np.array(labels)[apart >= min(2, apart.max())].tolist())
    places = listing(dict.fromkeys(f"{x:.4g}" for x in target.transform.constrain(centres)[:, apart.argmax()]), 4)
    seen = f"The posterior has at least {len(modes)} modes, with {labels[apart.argmax()]} near {places}. "
    symmetric = (np.diff(np.sort([mode.value for mode in modes])) < _SAME_HEIGHT).any()
    if symmetric and any(factor.distribution.mixture_components() for factor in target.likelihood.observations):
        message = (
            f"{seen}They differ only in the labels of the mixture's components, so the summaries of {listing(names)} "
            "mix up the components. Order them with a bound such as m1 < m2."
        )
        return [Finding("poor_sampling", names, message, grave=True)]
    message = f"{seen}A mean or an interval of {listing(names)} says little then: look at plot(), or bound them to one."
    return [Finding("multimodal", names, message)]


def _allowing_for(missed: float, outcome: PosteriorDraws, labels: Sequence[str]) -> PosteriorDraws:
    """With the mass of the modes that were missed, as a multiple of the rest, in the evidence's error and a finding."""
    evidence = outcome.evidence._replace(se=math.hypot(outcome.evidence.se, math.log1p(missed)))
    outcome = replace(outcome, evidence=evidence)
    share = missed / (1 + missed)
    if not share > _NOTABLE_MISS:
        return outcome
    message = (
        "The posterior has so many modes that some are likely to be missing from the draws and the evidence, with "
        f"perhaps {share:.0%} of the mass. Narrow the priors, such as that of a period, or order like parts."
    )
    finding = Finding("missed_modes", tuple(labels), message, grave=share > _GRAVE_MISS)
    return replace(outcome, findings=(*outcome.findings, finding))


@np.errstate(all="ignore")
def _collapse_on_ties(post: Posterior) -> Finding | None:
    """A mixture's component may pile up on tied values in some of the draws, although the modes are regular."""
    likelihood, model = post.likelihood, post.likelihood.model
    if not likelihood.factorises or not np.isfinite(post.theta).all():
        return None
    theta = post.theta[:: 1 + len(post.theta) * likelihood.rows.size // _CHECKED_DENSITIES]
    for factor in likelihood.observations:
        if factor.distribution.mixture_components():
            alternatives = Alternatives(model, factor, post.dataset.table.names)
            if finding := find_collapse(likelihood, factor, theta, alternatives):
                return finding
    return None


def _heavy_tails(post: Posterior) -> Finding | None:
    """Draws always have a mean and an sd, even where the posterior has none."""
    model = post.likelihood.model
    if not post.ok or len(post.theta) < 1_000 or (post.exact and not model.derived):
        return None
    drawn = [name for name, expr in model.derived.items() if not (post.exact and post.exact.marginal(expr))]
    drawn += [] if post.exact else [name for name in post.names if "[" not in name]
    if not (names := tuple(name for name in drawn if tail_shape(post.draws[name]) > _HEAVY)):
        return None
    message = (
        f"The posterior of {listing(names)} has so heavy a tail that its sd, and perhaps its mean, may not exist, and "
        "those of the draws change with the seed. Intervals and probabilities hold."
    )
    return Finding("heavy_tails", names, message)


def _normalised(
    evidence: Evidence, likelihood: LogLikelihood, exact: Exact | None, rng: np.random.Generator
) -> Evidence:
    """The evidence under a prior of mass 1, or the reason why there is none."""
    if evidence.refusal:
        return evidence
    if names := [name for name in improper_names(likelihood) if not exact or name not in exact.normalised]:
        fault = "Jeffreys' prior has no known mass" if likelihood.has_default_prior else "a flat prior is improper"
        return Evidence(
            refusal=f"{fault} for {listing(names)}, so the evidence would hold an arbitrary constant. "
            "Give each a proper prior in the text."
        )
    if names := cut_vectors(likelihood.model):
        return Evidence(refusal=f"the prior of {listing(names)} is cut by bounds or fixed levels to an unknown mass.")
    allowed, error = log_allowed(likelihood, rng)
    if math.isnan(allowed):
        conditions = listing(condition.label for condition in likelihood.model.conditions)
        return Evidence(refusal=f"the priors give {conditions} too little probability to measure.")
    flat = 0.0 if likelihood.has_default_prior else log_flat(likelihood)
    return Evidence(evidence.value + flat - allowed, math.hypot(evidence.se, error))
