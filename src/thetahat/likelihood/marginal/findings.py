"""Findings about latents that need no fit: too few groups, and too little data in each for an approximate integral."""

import numpy as np

from thetahat.engine.algebra import names_in
from thetahat.engine.graph import ONE, Expr, unknowns
from thetahat.engine.interpreter import data_values
from thetahat.errors import listing
from thetahat.findings import Finding
from thetahat.language.factor import Factor
from thetahat.likelihood.base import LogLikelihood
from thetahat.likelihood.marginal.integrand import Integrand, RandomEffectTerm, codes_in
from thetahat.likelihood.marginal.panels import Panels
from thetahat.likelihood.marginal.plan import IntegrationPlan
from thetahat.numerics.arrays import Array

#: With fewer levels than these, a spread cannot be estimated; and its estimate is well below the truth on average.
_FEWEST, _FEW = 3, 5
#: Laplace's method understates a spread when a typical level holds fewer events than this.
_EVENTS = 5


def group_findings(likelihood: LogLikelihood, plan: IntegrationPlan) -> list[Finding]:
    """What the groups lack, whatever the optimum."""
    integrand = plan.grouping.integrand
    counted = [finding for name in likelihood.model.latents if (finding := _too_few(likelihood, integrand, name))]
    return counted + (_unanimous(likelihood, integrand) or _rough(likelihood, plan))


def _law_parameters(likelihood: LogLikelihood, *latents: str) -> tuple[str, ...]:
    """The labels of the free parameters in the latents' families that have no prior."""
    transform, laws = likelihood.transform, likelihood.model.latent_laws
    names = names_in(*(argument.expr for name in latents for argument in laws[name].distribution.arguments()))
    at = transform.positions(name for name in names if name in transform.layout and name not in likelihood.priors)
    return tuple(transform.labels[i] for i in at if transform.low[i] < transform.high[i])


def _too_few(likelihood: LogLikelihood, integrand: Integrand, name: str) -> Finding | None:
    count, names = len(likelihood.model.latents[name].low), _law_parameters(likelihood, name)
    if any(effect.per_row for effect in integrand.effects if effect.name == name):
        count = round(likelihood.rows.frequencies.sum())
    if not names or count >= _FEW:
        return None
    remedy = f"Give {listing(names)} a prior, or drop the family of {name} so that each level has its own parameter."
    if count < _FEWEST:
        message = f"{name} has {count} level{'s' * (count != 1)}, too few to tell how groups vary. {remedy}"
        return Finding("too_few_data", names, message, grave=True)
    message = f"{name} has only {count} levels, so their spread is poorly known and tends to be understated. {remedy}"
    return Finding("few_groups", names, message)


def _unanimous(likelihood: LogLikelihood, integrand: Integrand) -> list[Finding]:
    """Binary outcomes that differ between levels but never within one are best explained by an endless spread."""
    rows = likelihood.rows
    (observation, *others), weights = integrand.observations, rows.frequencies
    law = observation.distribution
    if others or observation.kind != "exact" or law.name not in ("bernoulli", "binomial"):
        return []
    trials = law.arguments()[0].expr if law.name == "binomial" else ONE
    for effect in integrand.effects:
        codes, names = codes_in(effect.leaf.args[0], rows), _law_parameters(likelihood, effect.name)
        yes, total = (np.bincount(codes, data_values(x, rows) * weights) for x in (observation.response, trials))
        alike = ((yes == 0) | (yes == total)).all() and 0 < yes.sum() < total.sum()
        if names and alike and np.median(total) > 1 and not effect.per_row:
            message = (
                f"Within each level of {effect.name}, {observation.label} is always the same, so the "
                f"spread of {effect.name} "
                f"has no finite estimate. Fit one row for each level without it, or give {listing(names)} a prior."
            )
            return [Finding("separation", names, message, grave=True)]
    return []


def _rough(likelihood: LogLikelihood, plan: IntegrationPlan) -> list[Finding]:
    integrand = plan.grouping.integrand
    method = plan.method
    if method.name == "exact" or isinstance(method, Panels):
        return []
    reasons = {}
    for effect in integrand.effects:
        if any(effect.z in unknowns([gap]) for gap in integrand.breaks):
            reasons[effect.name] = "the model has a kink or a jump in it"
        elif effect.law.name in ("student_t", "cauchy"):
            if plan.grouping.width > 1:
                reasons[effect.name] = "its family has heavy tails"
        elif method.name == "laplace" and (events := _events(likelihood, integrand, effect)) < _EVENTS:
            reasons[effect.name] = f"a typical level holds only {events:.2g} informative outcomes"
    how = "Laplace's method" if method.name == "laplace" else "A fixed quadrature rule"
    return [
        Finding(
            "approximate",
            _law_parameters(likelihood, name),
            f"{how} integrates {name} out only roughly, since {reason}. Its spread may be biased, usually toward 0. "
            "Check with posterior, which needs no such approximation.",
        )
        for name, reason in reasons.items()
    ]


def _events(likelihood: LogLikelihood, integrand: Integrand, effect: RandomEffectTerm) -> float:
    """The median over levels of what each has to go on: counts, the rarer of two outcomes, or values not censored."""
    rows = likelihood.rows
    codes, weights = codes_in(effect.leaf.args[0], rows), rows.frequencies

    def by_level(expr: Expr) -> Array:
        values = np.nan_to_num(np.broadcast_to(data_values(expr, rows), rows.size))
        if effect.per_row:
            return values
        return np.asarray(np.bincount(codes, values * weights)[np.unique(codes)], dtype=float)

    def events(observation: Factor) -> Array:
        law, y = observation.distribution, observation.response
        if not law.discrete:
            return _EVENTS * by_level(observation.seen if observation.kind == "censored" else ONE)
        if law.name == "bernoulli":
            return np.minimum(by_level(y), by_level(1 - y))
        trials = [argument.expr for argument in law.arguments() if argument.domain.whole]
        return np.minimum(by_level(y), by_level(trials[0] - y)) if trials else by_level(y)

    used = [o for o in integrand.observations if effect.z in unknowns(map(integrand.standard, o.expressions))]
    return float(np.median(sum(map(events, used)))) if used else np.inf
