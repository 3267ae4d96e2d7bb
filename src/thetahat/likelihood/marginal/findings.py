"""Findings about latents that need no fit: too few groups, separation, and too little data for an approximation."""

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE, Expr, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm, codes_in
from thetahat.likelihood.marginal.plan import IntegrationPlan
from thetahat.numerics.arrays import Array

#: With fewer levels, a spread cannot be estimated.
_FEWEST_LEVELS = 3
#: With fewer levels, the estimate of a spread is well below the truth on average.
_ENOUGH_LEVELS = 5
#: Laplace's method understates a spread when a typical level holds fewer events (Breslow and Lin 1995).
_ENOUGH_EVENTS = 5


def group_findings(likelihood: LogLikelihood, plan: IntegrationPlan) -> list[Finding]:
    """What the groups lack, whatever the optimum."""
    integrand = plan.grouping.integrand
    grouped = [name for name in likelihood.model.latents if name not in likelihood.model.smooth_latents]
    few = [finding for name in grouped if (finding := _few_levels(likelihood, name))]
    if integrand.is_discrete:  # it has no spread to run off, and its sum is exact
        return few
    return few + (_separation(likelihood, integrand) or _approximation(likelihood, plan))


def _hyperparameters(likelihood: LogLikelihood, latent: str) -> tuple[str, ...]:
    """The labels of the free parameters in a latent's distribution that have no prior."""
    transform = likelihood.transform
    arguments = likelihood.model.latent_laws[latent].distribution.arguments()
    names = names_in(*(argument.expr for argument in arguments))
    at = transform.positions(name for name in names if name in transform.layout and name not in likelihood.priors)
    return tuple(transform.labels[i] for i in at if likelihood.free[i])


def _few_levels(likelihood: LogLikelihood, latent: str) -> Finding | None:
    model = likelihood.model
    count = round(likelihood.rows.frequencies.sum()) if latent in model.per_row else model.latents[latent].size
    names = _hyperparameters(likelihood, latent)
    if not names or count >= _ENOUGH_LEVELS:
        return None
    remedy = f"Give {listing(names)} a prior, or drop the family of {latent} so that each level has its own parameter."
    if count < _FEWEST_LEVELS:
        levels = "1 level" if count == 1 else f"{count} levels"
        message = f"{latent} has {levels}, too few to tell how groups vary. {remedy}"
        return Finding("too_few_data", names, message, grave=True)
    message = f"{latent} has only {count} levels, so their spread is poorly known and tends to be understated. {remedy}"
    return Finding("few_groups", names, message)


def levels_are_separated(successes: Array, trials: Array) -> bool:
    """Whether outcomes differ between levels but never within one, though a typical level has several trials."""
    all_alike = ((successes == 0) | (successes == trials)).all()
    return bool(all_alike and 0 < successes.sum() < trials.sum() and np.median(trials) > 1)


def _separation(likelihood: LogLikelihood, integrand: Integrand) -> list[Finding]:
    """Separated levels are best explained by an infinite spread."""
    rows = likelihood.rows
    factor, *others = integrand.observations
    binomial = factor.distribution.binomial_trials()
    if others or not factor.is_exact or binomial is None or binomial.p is None:
        return []
    for effect in integrand.effects:
        codes = codes_in(effect.leaf.args[0], rows)
        totals = [np.bincount(codes, data_values(x, rows) * rows.frequencies) for x in (factor.response, binomial.n)]
        names = _hyperparameters(likelihood, effect.name)
        if names and not effect.per_row and levels_are_separated(*np.array(totals, dtype=float)):
            message = (
                f"Within each level of {effect.name}, {factor.label} is always the same, so the spread of "
                f"{effect.name} has no finite estimate. Fit one row for each level without it, or give "
                f"{listing(names)} a prior."
            )
            return [Finding("separation", names, message, grave=True)]
    return []


def _approximation(likelihood: LogLikelihood, plan: IntegrationPlan) -> list[Finding]:
    """The latents that the method integrates only roughly."""
    integrand, method = plan.grouping.integrand, plan.method
    if method.is_exact or method.resolves_breaks:
        return []
    reasons = {}
    for effect in integrand.effects:
        if effect.z in unknowns(integrand.breaks):
            reasons[effect.name] = "the model has a kink or a jump in it"
        elif effect.distribution.tail_index() is not None:
            if plan.grouping.width > 1:
                reasons[effect.name] = "its family has heavy tails"
        elif method.approximates_by_normal:
            events = _typical_events(likelihood, integrand, effect)
            if events < _ENOUGH_EVENTS:
                reasons[effect.name] = f"a typical level holds only {events:.2g} informative outcomes"
    how = "Laplace's method" if method.approximates_by_normal else "A fixed quadrature rule"
    return [
        Finding(
            "approximate",
            _hyperparameters(likelihood, name),
            f"{how} integrates {name} out only roughly, since {reason}. Its spread may be biased, usually toward 0. "
            "Check with posterior, which needs no such approximation.",
        )
        for name, reason in reasons.items()
    ]


def _typical_events(likelihood: LogLikelihood, integrand: Integrand, effect: RandomEffectTerm) -> float:
    """The median over levels of their counts, or of the rarer of two outcomes. One uncensored value is enough."""
    rows = likelihood.rows
    codes = codes_in(effect.leaf.args[0], rows)

    def by_level(expr: Expr) -> Array:
        values = np.nan_to_num(np.broadcast_to(data_values(expr, rows), rows.size))
        if effect.per_row:
            return values
        return np.asarray(np.bincount(codes, values * rows.frequencies)[np.unique(codes)], dtype=float)

    def events(factor: Factor) -> Array:
        distribution, y = factor.distribution, factor.response
        if not distribution.discrete:
            return _ENOUGH_EVENTS * by_level(factor.seen if factor.is_censored else ONE)
        binomial = distribution.binomial_trials()
        trials = [binomial.n] if binomial else [each.expr for each in distribution.arguments() if each.domain.whole]
        return np.minimum(by_level(y), by_level(trials[0] - y)) if trials else by_level(y)

    factors = [f for f in integrand.observations if effect.z in unknowns(map(integrand.standard, f.expressions))]
    return float(np.median(sum(map(events, factors)))) if factors else np.inf
